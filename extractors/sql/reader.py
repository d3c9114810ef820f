"""SQLAlchemy's reflection, as tables of our model."""

import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, ClassVar, cast

from sqlalchemy import Connection, bindparam, exc, inspect, text
from sqlalchemy.engine.interfaces import ReflectedColumn, ReflectedForeignKeyConstraint
from sqlalchemy.engine.reflection import ObjectKind, ObjectScope
from sqlalchemy.types import NullType

from meteor_tasks.extractors.sql.deadlines import roll_back
from meteor_tasks.extractors.sql.server import classified_errors
from meteor_tasks.plugin import ConfigError, Context, Permanent, PluginError, in_halves, present
from meteor_tasks.plugin.tables import (
    Column,
    Defaults,
    ForeignKey,
    Inaccessible,
    Index,
    Reader,
    Table,
    TableName,
    service_named,
)

# The URL need not name the database, or spell it as the server does.
_CURRENT_DATABASE = {
    **dict.fromkeys(("postgres", "redshift", "duckdb", "snowflake"), "SELECT current_database()"),
    "mssql": "SELECT DB_NAME()",
    "oracle": "SELECT ora_database_name FROM dual",
    "trino": "SELECT current_catalog",
}
# The server's names for the types that a dialect has no class for.
# In capitals, which SQL Server needs under a case-sensitive collation.
_TYPE_NAMES = "SELECT TABLE_NAME, COLUMN_NAME, {} FROM INFORMATION_SCHEMA.COLUMNS"
_TYPE_COLUMN = {"postgres": "UDT_NAME"} | dict.fromkeys(
    ("mysql", "mariadb", "mssql", "redshift", "duckdb", "snowflake", "trino"), "DATA_TYPE"
)

_SIZE = re.compile(r"\s*\(.*\)| (CHARACTER SET|COLLATE) .*", re.S)

SYNONYM = "each is a synonym, on another server, or out of sight"

warnings.filterwarnings("ignore", "Did not recognize type", exc.SAWarning)


#: The kind of each table by its name, for each schema that has been listed.
Kinds = dict[TableName, dict[str, str]]


class DialectReader(Reader):
    """One connection's view of a database.

    A place is what SQLAlchemy calls a schema. Names are as the server stores them, where SQLAlchemy turns the capitals
    of Oracle and Snowflake into lower case. Subclasses hold what is particular to one database.
    """

    ignores_case = True
    #: Whether a name in a view may stand for a table of another name, or in another place.
    has_synonyms: ClassVar[bool] = False
    #: The inspector's methods that list tables, and the kind that each lists.
    listings: ClassVar[Mapping[str, str]] = {
        "get_table_names": "table",
        "get_foreign_table_names": "foreign_table",
        "get_view_names": "view",
        "get_materialized_view_names": "materialized_view",
    }

    def __init__(self, ctx: Context, config: Mapping[str, Any], connection: Connection, kinds: Kinds) -> None:
        """SQLAlchemy lists only whole schemas, so the parts on one worker share their listings in `kinds`."""
        super().__init__(ctx, config)
        url = config["connection_url"]
        self.connection, self._service, self._kinds = connection, url.service, kinds
        self._has_schemas, self.has_empty_tables = service_named(url.service).has_schemas, self.hides_nothing
        self._inspector = inspect(connection)
        self._dialect = connection.dialect
        self._answers: dict[tuple[str, ...], set[Any]] = {}
        self.default_schema = self._stored(self._inspector.default_schema_name or "")
        if url.service in _CURRENT_DATABASE:
            self._database = connection.scalar(text(_CURRENT_DATABASE[url.service]))
        else:
            self._database = url.file.stem if url.file else connection.engine.url.database
        if self._has_schemas and not self._database:
            raise ConfigError("connection_url must name a database")
        self._prepare()

    def databases(self) -> list[str]:
        return [self._database] if self._has_schemas else [place.database for place in self._places]

    def schemas(self, database: str) -> list[str]:
        return [place.schema for place in self._places]

    def names(self, places: list[TableName]) -> list[TableName]:
        return [place._replace(table=name) for place in places for name in self.kinds(place)]

    def describe(self, names: list[TableName]) -> dict[TableName, Table]:
        found: dict[TableName, Table] = {}
        for place, own in groupby(names, lambda name: name._replace(table="")):
            listed = [name.table for name in own if name.table in self.kinds(place)]
            try:
                with classified_errors():
                    found |= {table.name: table for table in self.tables(place, listed).values()} if listed else {}
            except Permanent as error:
                roll_back(self.connection)  # The error may have spoilt the transaction.
                if len(names) > 1 or not self.depends_on_others(names[0]):
                    raise Inaccessible(str(error)) from error
                return {names[0]: self._without_columns(names[0], str(error))}
        return found

    def columns(self, names: list[TableName]) -> dict[TableName, list[str]]:
        def ask(some: list[TableName]) -> dict[str, list[str]]:
            try:
                with classified_errors():
                    return self.column_names(some[0]._replace(table=""), [name.table for name in some])
            except Permanent:
                roll_back(self.connection)
                raise

        found: dict[TableName, list[str]] = {}
        for place, own in groupby(names, lambda name: name._replace(table="")):
            listed = [name for name in own if name.table in self._kinds.get(place, ())]
            for _, answer in in_halves(ask, listed, Permanent):
                if not isinstance(answer, PluginError):
                    found |= {place._replace(table=table): columns for table, columns in answer.items()}
        return found

    def search_path(self, view: Table, written: TableName) -> list[TableName]:
        """A name that was completed with the view's own schema may be in the default one."""
        if not self._has_schemas:
            return [written._replace(schema="")]
        is_beside = self.default_schema and written.schema.lower() == view.name.schema.lower()
        return [written, written._replace(schema=self.default_schema)] if is_beside else [written]

    def why_unlinked(self, written: TableName) -> str | None:
        is_link = "@" in str(written)  # Oracle's mark of a database link
        is_here = written.database.lower() == self._database.lower()
        return SYNONYM if self.has_synonyms and (is_link or is_here) else None

    def kinds(self, place: TableName) -> dict[str, str]:
        """The kind of each table in it, by name."""
        if place not in self._kinds:
            self._kinds[place] = self._list(place)
        return self._kinds[place]

    def depends_on_others(self, name: TableName) -> bool:
        """Whether it can exist and yet be unreadable, as a view is once its table has been dropped."""
        return self.kinds(name._replace(table=""))[name.table].endswith("view")

    def tables(self, place: TableName, names: list[str]) -> dict[str, Table]:
        """Those of `names` that are still there."""
        inspector = self._inspector
        unreadable: dict[Any, Exception] = {}
        reflected = self._reflect(inspector.get_multi_columns, place, names, unreflectable=unreadable)
        for error in unreadable.values():
            raise error
        columns = self._columns(place, reflected)
        primary = self._reflect(inspector.get_multi_pk_constraint, place, names)
        foreign = self._reflect(inspector.get_multi_foreign_keys, place, names)
        indexes = self._reflect(inspector.get_multi_indexes, place, names)
        uniques = self._reflect(inspector.get_multi_unique_constraints, place, names)
        comments = self._reflect(inspector.get_multi_table_comment, place, names)

        tables = {}
        for name in filter(columns.__contains__, names):
            table = tables[name] = Table(place._replace(table=name), self.kinds(place)[name])
            table.columns = columns[name]
            table.primary_key = [self._stored(key) for key in primary.get(name, {}).get("constrained_columns") or ()]
            keys = (self._foreign_key(place, key) for key in foreign.get(name, ()))
            table.foreign_keys = sorted(keys)
            table.indexes = self._indexes(indexes.get(name, []), uniques.get(name, []))
            table.description = comments.get(name, {}).get("text") or ""
            self._complete(table)
        return tables

    def column_names(self, place: TableName, names: list[str]) -> dict[str, list[str]]:
        reflected = self._reflect(self._inspector.get_multi_columns, place, names)
        return {table: [self._stored(column["name"]) for column in own] for table, own in reflected.items()}

    def view_sql(self, name: TableName) -> str:
        """Empty if it is not shown. SQL Server's dialect then says that there is no such view."""
        with suppress(NotImplementedError, exc.NoSuchTableError):
            return (self._inspector.get_view_definition(self._given(name.table), self._schema(name)) or "").strip()
        return ""

    @cached_property
    def _places(self) -> list[TableName]:
        return list(map(self._place, self._inspector.get_schema_names()))

    def _without_columns(self, name: TableName, why: str) -> Table:
        table = Table(name, self.kinds(name._replace(table=""))[name.table], why_columns_unknown=why)
        try:
            with classified_errors():
                self._complete(table)
        except Permanent:
            roll_back(self.connection)
        return table

    def _prepare(self) -> None:
        """Set up the session."""

    def values(self, query: str, **parameters: str) -> set[Any]:
        """The first column of a query's rows. The server is asked once, however many tables need the answer."""
        if (key := (query, *parameters.values())) not in self._answers:
            self._answers[key] = set(self.connection.scalars(text(query), parameters))
        return self._answers[key]

    def _list(self, place: TableName) -> dict[str, str]:
        kinds: dict[str, str] = {}
        for method, kind in self.listings.items():
            if listing := getattr(self._inspector, method, None):
                with suppress(NotImplementedError):
                    kinds |= dict.fromkeys(map(self._stored, listing(self._schema(place))), kind)
        return kinds

    def _reflect(
        self, method: Callable[..., Any], place: TableName, names: list[str], **options: Any
    ) -> dict[str, Any]:
        # With any other kind or scope, a dialect first lists the whole schema.
        options |= {"filter_names": list(map(self._given, names)), "kind": ObjectKind.ANY, "scope": ObjectScope.ANY}
        try:
            found = method(self._schema(place), **options)
        except NotImplementedError:
            return {}
        return {self._stored(table): value for (_, table), value in found.items()}

    def _complete(self, table: Table) -> None:
        if table.kind.endswith("view"):
            table.sql, table.defaults = self.view_sql(table.name), Defaults(*table.name[:2])
            if table.description == "VIEW":  # MySQL's comment on every view
                table.description = ""

    def _columns(self, place: TableName, reflected: Mapping[str, list[ReflectedColumn]]) -> dict[str, list[Column]]:
        type_names = self._type_names(place, reflected)
        return {
            table: [
                self._column(column, type_names.get(table, {}) if self._is_type_lost(column) else {}) for column in own
            ]
            for table, own in reflected.items()
        }

    def _is_type_lost(self, column: ReflectedColumn) -> bool:
        return isinstance(column["type"], NullType)

    def _type_names(self, place: TableName, columns: Mapping[str, list[ReflectedColumn]]) -> dict[str, Any]:
        tables = [name for name, own in columns.items() if any(map(self._is_type_lost, own))]
        found: dict[str, dict[str, str]] = {}
        if tables and self._service in _TYPE_COLUMN:
            query = _TYPE_NAMES.format(_TYPE_COLUMN[self._service])
            statement = text(f"{query} WHERE TABLE_SCHEMA = :schema AND TABLE_NAME IN :tables").bindparams(
                bindparam("tables", tables, expanding=True), schema=place.schema or place.database
            )
            for table, column, type_name in self.connection.execute(statement):
                found.setdefault(table, {})[column] = type_name
        return found

    def _column(self, reflected: ReflectedColumn, type_names: Mapping[str, str]) -> Column:
        """A name in `type_names` is the server's own, and wins over SQLAlchemy's."""
        name, kind = self._stored(reflected["name"]), reflected["type"]
        try:
            full_type = type_names.get(name) or ("" if isinstance(kind, NullType) else kind.compile(self._dialect))
        except exc.CompileError:
            full_type = type(kind).__name__
        keys = type_keys(full_type, getattr(kind, "length", None))
        column = cast(Column, {"name": name, **keys, "is_nullable": bool(reflected.get("nullable", True))})
        if computed := reflected.get("computed"):
            column["generated"] = computed["sqltext"]
        elif (default := reflected.get("default")) is not None:
            column["default"] = str(default)
        if comment := reflected.get("comment"):
            column["description"] = comment
        return column

    def _foreign_key(self, place: TableName, key: ReflectedForeignKeyConstraint) -> ForeignKey:
        holder = self._place(key["referred_schema"]) if key["referred_schema"] else place
        target = holder._replace(table=self._stored(key["referred_table"]))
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

    def _place(self, schema: str | None) -> TableName:
        name = self._stored(schema or "")
        return TableName(self._database, name, "") if self._has_schemas else TableName(name or self._database, "", "")

    def _schema(self, name: TableName) -> str | None:
        return self._given(name.schema or name.database)

    def _stored(self, name: str) -> str:
        return str(self._dialect.denormalize_name(name) if name and self._dialect.requires_name_normalize else name)

    def _given(self, name: str) -> str:
        return self._dialect.normalize_name(name) if self._dialect.requires_name_normalize else name


@lru_cache(1024)
def type_keys(full_type: str, length: int | None) -> dict[str, Any]:
    """The keys that a type gives a column, in the order of a record's."""
    data_type = _SIZE.sub("", full_type).lower()
    keys = {"data_type": data_type or "unknown", "full_type": full_type or "unknown", "is_nullable": True}
    return keys | present(length=length)
