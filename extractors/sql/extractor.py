from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from marshmallow import ValidationError, validates_schema

from meteor_tasks.extractors.sql.server import DatabaseUrl, DatabaseUrlField, Server, sorted_errors
from meteor_tasks.plugin import Context, Permanent, Secret, selection_field, split_table_urn
from meteor_tasks.plugin.tables import Span, Table, TableName, TablesConfig, TablesExtractor, from_query

if TYPE_CHECKING:
    from meteor_tasks.extractors.sql.catalog import Catalog

_WITHOUT_SCHEMAS = {"mysql", "mariadb", "sqlite", "clickhouse", "starrocks", "doris"}
_SYSTEM_SCHEMAS = {
    "mysql": {"mysql", "performance_schema", "sys"},
    "mariadb": {"mysql", "performance_schema", "sys"},
    "mssql": {"sys"},
    "oracle": {"sys", "system", "xdb", "ctxsys", "mdsys", "wmsys", "audsys", "dbsnmp", "outln", "lbacsys", "dvsys"},
}


class Sql(TablesExtractor):
    """Tables and views from any database that has a SQLAlchemy dialect.

    That includes SQL Server, Oracle, Trino, Redshift, DuckDB and SQLite. Install the dialect and its driver, and
    give SQLAlchemy's URL: `mssql+pymssql://user:password@host/shop`, `oracle+oracledb://...`, `sqlite:///shop.db`.
    A file is opened read-only, and a relative one is found from where the command was typed. For DuckDB install
    `duckdb-sqlalchemy`; `duckdb-engine` 0.17 cannot reflect columns under SQLAlchemy 2.1. For PostgreSQL and MySQL,
    their own extractors are faster and give more.

    It reads every schema of the URL's database but the system's own, and never a row of a table. It asks
    SQLAlchemy for a part's tables in bulk; a dialect that cannot answer in bulk makes queries for each table, and
    every dialect makes one for each view's SQL.

    The `service` in URNs is the dialect, under Meteor's name where it has one: `postgres`, `mysql`, `mssql`,
    `oracle`. The id is `{database}.{schema}.{table}`, without the schema where the service has none or it is the
    usual one (`public`, `dbo`). A SQLite database is named as its file, without the extension.

    | Property | Holds |
    |---|---|
    | `database`, `schema` | Names. |
    | `kind` | `table`, `view`, `materialized_view` or `foreign_table`. |
    | `columns` | `name`, `data_type`, `full_type`, `is_nullable`, `length`, `default`, `generated`, `description`. |
    | `primary_key` | Column names, in the key's order. |
    | `indexes` | `name`, `columns`, `unique`. Unique constraints are among them. |
    | `sql` | A view's query, from which its `derived_from` edges are parsed. |

    Types are spelt as SQLAlchemy spells them, and are `unknown` where neither it nor `information_schema` has a
    name. A `references` edge lists its `foreign_keys`, each with `name`, `columns` and `target_columns`.

    ### From Meteor

    Meteor has no such extractor. In place of its `mssql`, `oracle`, `presto` and `redshift`:

    - One recipe reads one database.
    - URNs hold the schema. Those of SQL Server's `dbo` tables are the same as Meteor's; the others differ.
    """

    drivers = {"sqlalchemy": "meteor-tasks[sql]", "sqlglot": "meteor-tasks[sql]"}
    tags = ("database", "sql")
    tested_against = "real SQLite, PostgreSQL 15 and MariaDB 10.11; outside the test suite, DuckDB"
    entities = {"table": "urn:{dialect}:{scope}:table:{database}[.{schema}].{table}"}

    class Config(TablesConfig):
        connection_url = DatabaseUrlField(
            required=True,
            metadata={"doc": "A SQLAlchemy URL.", "example": "mssql+pymssql://user:password@localhost:1433/shop"},
        )
        password = Secret(metadata={"doc": "The password as it is, in place of a percent-encoded one in the URL."})
        include = selection_field("include", "databases", "schemas", "tables")
        exclude = selection_field("exclude", "databases", "schemas", "tables")  # type: ignore[assignment]

        @validates_schema
        def _check_levels(self, config: dict[str, Any], **_: Any) -> None:
            service = config["connection_url"].service
            for verb in ("include", "exclude"):
                if service in _WITHOUT_SCHEMAS and config[verb].get("schemas"):
                    raise ValidationError({verb: {"schemas": [f"{service} has no schemas: use databases"]}})

    # The schemas of one database, or the databases of a server without schemas.
    parts_cross_databases = True

    def __init__(self, config: dict[str, Any]) -> None:
        self._url: DatabaseUrl = config["connection_url"]
        self.service = self.dialect = self._url.service  # type: ignore[misc]
        if self.service in _WITHOUT_SCHEMAS:
            self.levels = ("databases", "tables")
        super().__init__(config)
        self._server = Server(config)

    def names(self, ctx: Context) -> Iterator[TableName]:
        with self._catalog(ctx) as catalog:
            for container in self._readable(catalog):
                yield from (container._replace(table=name) for name in sorted(catalog.kinds(container)))

    def read(self, ctx: Context, span: Span) -> Iterator[Table]:
        tables: list[Table] = []
        with self._catalog(ctx) as catalog:
            readable = self._readable(catalog)
            for container in readable:
                if span.touches(container.database, container.schema):
                    listed = (container._replace(table=name) for name in sorted(catalog.kinds(container)))
                    names = [name for name in listed if span.holds(name) and self.wants(name)]
                    tables += self._reflect(ctx, catalog, names)
            for table in tables:
                if table.sql:
                    self._find_sources(ctx, catalog, readable, table)
        yield from tables

    def covers(self, ctx: Context, urn: str) -> bool:
        path = split_table_urn(ctx.service, ctx.scope, urn) or ()
        return super().covers(ctx, urn) and self._opens(*path[:-1])

    @contextmanager
    def _catalog(self, ctx: Context) -> Iterator["Catalog"]:
        from meteor_tasks.extractors.sql.catalog import Catalog  # imports SQLAlchemy

        with self._server.connection(ctx) as connection:
            file = self._url.file.stem if self._url.file else None
            yield Catalog(connection, self.service, "schemas" in self.levels, file)

    def _readable(self, catalog: "Catalog") -> list[TableName]:
        return [container for container in catalog.containers() if self._opens(*filter(None, container))]

    def _opens(self, *path: str) -> bool:
        is_system = path[-1].lower() in {"information_schema", "pg_catalog", *_SYSTEM_SCHEMAS.get(self.service, ())}
        return (not is_system or self.selection.names(*path)) and self.selection.allows(*path)

    def _reflect(self, ctx: Context, catalog: "Catalog", names: Sequence[TableName]) -> list[Table]:
        """One table that cannot be read fails the call for all, so then each half is tried alone."""
        if not names:
            return []
        try:
            with sorted_errors():
                found = catalog.tables(names[0]._replace(table=""), [name.table for name in names])
        except Permanent as error:
            catalog.start_over()
            if half := len(names) // 2:
                return self._reflect(ctx, catalog, names[:half]) + self._reflect(ctx, catalog, names[half:])
            ctx.skip(f"table {names[0]}", error)
            return []
        for name in names:
            if name.table not in found:
                self.dropped(ctx, name)
        return list(found.values())

    def _find_sources(self, ctx: Context, catalog: "Catalog", readable: list[TableName], view: Table) -> None:
        """Find what a view reads. Its SQL may use another case, or leave out the default schema."""
        for read in map(from_query, self.parse(ctx, view).tables):
            schemas = ["" if self.service == "sqlite" else read.schema]
            if read.schema and read.schema.lower() == view.name.schema.lower():
                schemas.append(catalog.default_schema)
            places = (_container(readable, TableName(read.database, schema, "")) for schema in schemas)
            names = (catalog.spelt(place._replace(table=read.table)) for place in places if place)
            if name := next(filter(catalog.has, names), None):
                view.reported_as[read] = name
                if self.config["column_lineage"] and self.wants(name):
                    with suppress(Permanent), sorted_errors():
                        view.read_columns[read] = catalog.column_names(name)


def _container(containers: list[TableName], written: TableName) -> TableName | None:
    alike = (container for container in containers if str(container).lower() == str(written).lower())
    return written if written in containers else next(alike, None)
