"""SQLAlchemy's reflection, as tables of our model."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, bindparam, exc, inspect, text
from sqlalchemy.engine.interfaces import ReflectedColumn, ReflectedForeignKeyConstraint
from sqlalchemy.engine.reflection import ObjectKind
from sqlalchemy.types import NullType

from meteor_tasks.plugin import ConfigError
from meteor_tasks.plugin.tables import Column, ForeignKey, Index, Table, TableName

# The URL need not name the database, or spell it as the server does.
_CURRENT_DATABASE = {
    **dict.fromkeys(("postgres", "redshift", "duckdb", "snowflake"), "SELECT current_database()"),
    "mssql": "SELECT DB_NAME()",
    "oracle": "SELECT ora_database_name FROM dual",
    "trino": "SELECT current_catalog",
}
_LISTINGS = {
    "get_table_names": "table",
    "get_foreign_table_names": "foreign_table",
    "get_view_names": "view",
    "get_materialized_view_names": "materialized_view",
}
# The server's names for the types that a dialect has no class for.
_TYPE_NAMES = "SELECT table_name, column_name, {} FROM information_schema.columns"
_TYPE_COLUMN = {"postgres": "udt_name"} | dict.fromkeys(
    ("mysql", "mariadb", "mssql", "redshift", "duckdb", "snowflake", "trino"), "data_type"
)

warnings.filterwarnings("ignore", "Did not recognize type", exc.SAWarning)


class Catalog:
    """One connection's view of a database.

    A container is what SQLAlchemy calls a schema: a `TableName` without its table. Names are as the server
    stores them, where SQLAlchemy turns the capitals of Oracle and Snowflake into lower case.
    """

    def __init__(self, connection: Connection, service: str, schemas: bool, file: str | None) -> None:
        self._connection, self._service, self._has_schemas = connection, service, schemas
        self._inspector = inspect(connection)
        self._dialect = connection.dialect
        self._listings: dict[TableName, dict[str, str]] = {}
        self.default_schema = self._stored(self._inspector.default_schema_name or "")
        if service in _CURRENT_DATABASE:
            self._database = connection.scalar(text(_CURRENT_DATABASE[service]))
        else:
            self._database = file or connection.engine.url.database
        if schemas and not self._database:
            raise ConfigError("connection_url must name a database")

    def containers(self) -> list[TableName]:
        if self._service == "sqlite":
            return [self._container(None)]
        names = self._inspector.get_schema_names()
        if self._service == "duckdb":
            # It lists the schemas of every attached database, as `database.schema`.
            paths = (self._dialect.identifier_preparer.unformat_identifiers(name) for name in names)
            names = [path[-1] for path in paths if path[0] == self._database or len(path) == 1]
        return sorted(map(self._container, names))

    def kinds(self, container: TableName) -> dict[str, str]:
        """The kind of each table in it, by name."""
        if container not in self._listings:
            kinds: dict[str, str] = {}
            for method, kind in _LISTINGS.items():
                if listing := getattr(self._inspector, method, None):
                    with suppress(NotImplementedError):
                        kinds |= dict.fromkeys(map(self._stored, listing(self._schema(container))), kind)
            self._listings[container] = kinds
        return self._listings[container]

    def has(self, name: TableName) -> bool:
        return name.table in self.kinds(name._replace(table=""))

    def spelt(self, name: TableName) -> TableName:
        """The table of this name, or else the one whose name differs only by case."""
        kinds = self.kinds(name._replace(table=""))
        if name.table in kinds:
            return name
        return name._replace(table=next((table for table in kinds if table.lower() == name.table.lower()), name.table))

    def column_names(self, name: TableName) -> list[str]:
        columns = self._inspector.get_columns(self._given(name.table), self._schema(name))
        return [self._stored(column["name"]) for column in columns]

    def start_over(self) -> None:
        """After an error, which may have spoilt the transaction."""
        self._connection.rollback()

    def tables(self, container: TableName, names: Sequence[str]) -> dict[str, Table]:
        """Those of `names` that are still there."""
        inspector, schema = self._inspector, self._schema(container)

        def reflect(method: Callable[..., Any], **options: Any) -> dict[str, Any]:
            try:
                found = method(schema, filter_names=list(map(self._given, names)), kind=ObjectKind.ANY, **options)
            except NotImplementedError:
                return {}
            return {self._stored(table): value for (_, table), value in found.items()}

        unreadable: dict[Any, Exception] = {}
        columns = reflect(inspector.get_multi_columns, unreflectable=unreadable)
        for error in unreadable.values():
            raise error
        primary, foreign = reflect(inspector.get_multi_pk_constraint), reflect(inspector.get_multi_foreign_keys)
        if self._service == "sqlite":
            # Its dialect parses unique constraints out of the DDL and misses some, but each has an index.
            indexes, uniques = reflect(inspector.get_multi_indexes, include_auto_indexes=True), {}
        else:
            indexes, uniques = reflect(inspector.get_multi_indexes), reflect(inspector.get_multi_unique_constraints)
        comments = reflect(inspector.get_multi_table_comment)
        type_names = self._type_names(container, columns)

        tables = {}
        for name in filter(columns.__contains__, names):
            table = tables[name] = Table(container._replace(table=name), self.kinds(container)[name])
            table.columns = [self._column(column, type_names.get(name, {})) for column in columns[name]]
            table.primary_key = [self._stored(key) for key in primary.get(name, {}).get("constrained_columns") or ()]
            keys = (self._foreign_key(container, key) for key in foreign.get(name, ()))
            table.foreign_keys = sorted(keys)
            table.indexes = self._indexes(indexes.get(name, []), uniques.get(name, []))
            if table.kind.endswith("view"):
                with suppress(NotImplementedError):
                    table.sql = (inspector.get_view_definition(self._given(name), schema) or "").strip()
            description = comments.get(name, {}).get("text") or ""
            # MySQL's comment on every view.
            table.description = "" if table.sql and description == "VIEW" else description
        return tables

    def _type_names(self, container: TableName, columns: Mapping[str, list[ReflectedColumn]]) -> dict[str, Any]:
        tables = [name for name, own in columns.items() if any(isinstance(c["type"], NullType) for c in own)]
        found: dict[str, dict[str, str]] = {}
        if tables and self._service in _TYPE_COLUMN:
            query = _TYPE_NAMES.format(_TYPE_COLUMN[self._service])
            statement = text(f"{query} WHERE table_schema = :schema AND table_name IN :tables").bindparams(
                bindparam("tables", tables, expanding=True), schema=container.schema or container.database
            )
            for table, column, type_name in self._connection.execute(statement):
                found.setdefault(table, {})[column] = type_name
        return found

    def _column(self, reflected: ReflectedColumn, type_names: Mapping[str, str]) -> Column:
        name, kind = self._stored(reflected["name"]), reflected["type"]
        try:
            full_type = type_names.get(name, "") if isinstance(kind, NullType) else kind.compile(self._dialect)
        except exc.CompileError:
            full_type = type(kind).__name__
        data_type = re.sub(r"\s*\(.*\)| (CHARACTER SET|COLLATE) .*", "", full_type, flags=re.S).lower()
        column: Column = {
            "name": name,
            "data_type": data_type or "unknown",
            "full_type": full_type or "unknown",
            "is_nullable": bool(reflected.get("nullable", True)),
        }
        if length := getattr(kind, "length", None):
            column["length"] = length
        if computed := reflected.get("computed"):
            column["generated"] = computed["sqltext"]
        elif (default := reflected.get("default")) is not None:
            column["default"] = str(default)
        if comment := reflected.get("comment"):
            column["description"] = comment
        return column

    def _foreign_key(self, container: TableName, key: ReflectedForeignKeyConstraint) -> ForeignKey:
        holder = self._container(key["referred_schema"]) if key["referred_schema"] else container
        target = holder._replace(table=self._stored(key["referred_table"]))
        if self._service == "sqlite":
            target = self.spelt(target)
        own, theirs = (list(map(self._stored, side)) for side in (key["constrained_columns"], key["referred_columns"]))
        return ForeignKey(self._stored(key["name"] or ""), own, target, theirs)

    def _indexes(self, indexes: list[dict[str, Any]], constraints: list[dict[str, Any]]) -> list[Index]:
        named = {index["name"] for index in indexes}
        unique = [{**constraint, "unique": True} for constraint in constraints if constraint["name"] not in named]
        result: list[Index] = [
            {
                "name": self._stored(index["name"] or ""),
                "columns": index.get("expressions") or [self._stored(name or "") for name in index["column_names"]],
                "unique": bool(index["unique"]),
            }
            for index in indexes + unique
        ]
        return sorted(result, key=lambda index: (index["name"], index["columns"]))

    def _container(self, schema: str | None) -> TableName:
        name = self._stored(schema or "")
        return TableName(self._database, name, "") if self._has_schemas else TableName(name or self._database, "", "")

    def _schema(self, name: TableName) -> str | None:
        return None if self._service == "sqlite" else self._given(name.schema or name.database)

    def _stored(self, name: str) -> str:
        return str(self._dialect.denormalize_name(name) if name and self._dialect.requires_name_normalize else name)

    def _given(self, name: str) -> str:
        return self._dialect.normalize_name(name) if self._dialect.requires_name_normalize else name
