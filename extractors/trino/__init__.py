import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any, ClassVar

from marshmallow import fields, validates_schema

from meteor_tasks.extractors.trino.client import Client, ConnectorFailed, Unsupported, check_options
from meteor_tasks.extractors.trino.lake import Lake, check_entries
from meteor_tasks.extractors.trino.reader import PrestoReader, TrinoReader, with_hidden_columns
from meteor_tasks.plugin import Context, Duration, Edge, GaveUp, Missing, Permanent, Record, Secret, selection_fields
from meteor_tasks.plugin.http import HttpConfig, url_field
from meteor_tasks.plugin.lineage import warehouses_field
from meteor_tasks.plugin.tables import (
    Ask,
    CatalogExtractor,
    Column,
    Defaults,
    Denied,
    Execute,
    Gone,
    Row,
    Syntax,
    Table,
    TableName,
    TablesConfig,
)

_LEVELS = ("catalogs", "schemas", "tables")
_FROM = "FROM {database:name}.information_schema"
_ASKED = "WHERE table_schema IN ({schemas}) AND table_name IN ({tables})"
# Asked for a table by name, the server opens it, and leaves it out if it cannot. With `||` it filters its listing.
_AMONG = "table_name || '' IN ({tables})"
#: Of the tables of one part that cannot be opened, so many are named with the reason. The rest are counted.
_MOST_NAMED = 10


class Presto(CatalogExtractor):
    """Tables and views from every catalog of a Presto cluster.

    It is the `trino` extractor with Presto's headers and with `presto` in its URNs: see that one for logins,
    privileges, properties, `warehouses` and `removals`. It reads `information_schema` alone, so it reports no comment
    of a table, and no SQL or lineage of a materialized view. A table that its connector cannot open, such as one of
    PostgreSQL with a `numeric` column that has no precision, is named in a warning and has its columns marked
    `unknown`. `is_nullable` is as Presto gives it, and version 0.284 gives true for every column.

    ### From Meteor

    - Each table has its own columns, in table order. `data_type` is the type without its size or its fields, and
      `full_type` is all of it.
    - The catalogs `system` and `jmx` and each `information_schema` are read only when `include` names them.
    - Views have lineage, and a name that holds `.` or `"` is quoted in the URN as in SQL.
    - An `https://` URL stays so. Its options may be `source`, `session_properties`, `catalog` and `schema`; as in
      Meteor, the last two do not narrow what is read.
    - A catalog that fails also fails the run, but the others are still collected.
    """

    service = "presto"
    product: ClassVar[str] = "Presto"
    tags = ("database", "sql")
    tested_against = "a real Presto 0.284 with its PostgreSQL and memory connectors; logins on a fake"
    entities = {"table": "urn:presto:{scope}:table:{catalog}.{schema}.{table}"}
    edges = {"derived_from": "view → table, or table → the same table in the service behind its catalog"}
    levels = _LEVELS

    class Config(TablesConfig, HttpConfig):
        connection_url = url_field(
            "The coordinator's URL.", example="https://user:password@localhost:8443", validate=check_options
        )
        user = fields.String(metadata={"doc": "The user, in place of the one in the URL.", "tuning": True})
        password = Secret(metadata={"doc": "The password as it is, in place of a percent-encoded one in the URL."})
        token = Secret(metadata={"doc": "A JWT or an OAuth 2 access token, in place of a password."})
        include, exclude = selection_fields(*_LEVELS)  # type: ignore[assignment]
        warehouses = warehouses_field()
        connect_timeout = Duration(
            load_default=30.0, metadata={"doc": "How long one request may take.", "tuning": True}
        )
        timeout = Duration(
            load_default=300.0, metadata={"doc": "How long one query may queue and run.", "tuning": True}
        )

        @validates_schema
        def _check_warehouses(self, config: dict[str, Any], **_: Any) -> None:
            check_entries(config["warehouses"])

    DATABASES = "SHOW CATALOGS"
    SCHEMAS = f"SELECT schema_name {_FROM}.schemata"
    NAMES = f"SELECT table_schema, table_name {_FROM}.tables WHERE table_schema IN ({{schemas}}) AND {{in_span}}"
    TABLES = (
        f"SELECT table_schema, table_name, table_type {_FROM}.tables WHERE table_schema IN ({{schemas}}) AND {_AMONG}"
    )
    COLUMNS = (
        "SELECT table_schema, table_name, column_name, ordinal_position, data_type, is_nullable, column_default,"
        f" comment, extra_info {_FROM}.columns {_ASKED}"
    )
    VIEWS = f"SELECT table_schema, table_name, view_definition {_FROM}.views {_ASKED}"
    NAMESAKES = f"SELECT table_schema, table_name {_FROM}.tables WHERE {_AMONG}"

    syntax = Syntax(literal=lambda text: "'" + text.replace("'", "''") + "'")

    @contextmanager
    def session(self, ctx: Context) -> Iterator[Execute]:
        with closing(Client(ctx, self.config, self.product)) as client:
            yield client.execute

    def reader(self, ctx: Context) -> PrestoReader:
        return PrestoReader(ctx, self)

    def names(self, ctx: Context) -> Iterator[TableName]:
        """A catalog whose connector fails does not cost the others."""
        with self.reader(ctx) as reader:
            catalogs = sorted(reader.databases())
            for entry in self.config["warehouses"]:
                if entry["connection"] not in catalogs:
                    ctx.warn(f"warehouses: the account sees no catalog named {entry['connection']}")
            for catalog in filter(self.enters, catalogs):
                yield from self._tables_of(ctx, reader, catalog)

    def tables(self, ctx: Context, ask: Ask, names: list[TableName]) -> dict[TableName, Table]:
        tables = super().tables(ctx, ask, names)
        self.describe(ask, tables)
        _report_unopened(ctx, ask, [name for name in sorted(tables) if not tables[name].columns])
        for name in self.partly_hidden(ask, {name: table.columns for name, table in tables.items()}):
            tables[name].unknown.add("columns")
            ctx.warn(f"some columns of {name} are hidden; grant the account SELECT on all of them")
        lake = Lake(ctx, self.config, ask)
        for table in tables.values():
            # The catalog and the schema of the session that made a view apply to it, and they are not shown.
            table.defaults = Defaults()
            table.extra["same_as"] = lake.source_of(table)
        return tables

    def select(self, ask: Ask, query: str, names: list[TableName]) -> dict[TableName, list[Row]]:
        """One table that its connector cannot open fails the whole query, so halve it until that table is left out."""
        try:
            return super().select(ask, query, names)
        except (ConnectorFailed, Unsupported):
            if query not in (self.COLUMNS, self.VIEWS):
                raise
        # This fails too if the catalog is down, and the part is then tried again.
        self.schemas(ask, names[0].database)
        half = len(names) // 2
        return self.select(ask, query, names[:half]) | self.select(ask, query, names[half:]) if half else {}

    def partly_hidden(self, ask: Ask, columns: Mapping[TableName, list[Column]]) -> Iterable[TableName]:
        """The tables that have more columns than these. Presto lists all of a table's columns, or none."""
        return ()

    def describe(self, ask: Ask, tables: dict[TableName, Table]) -> None:
        """Add what the listing and the columns do not say."""
        views = sorted(name for name, table in tables.items() if table.kind == "view")
        for name, (row, *_) in self.select(ask, self.VIEWS, views).items():
            tables[name].sql = (row["view_definition"] or "").strip()

    def column(self, row: Row) -> Column:
        column = super().column(row | _type_keys(row["data_type"]))
        if row["extra_info"] == "partition key":
            column["is_partition_key"] = True  # type: ignore[typeddict-unknown-key]
        return column

    def record(self, ctx: Context, table: Table) -> Record:
        source = table.extra.pop("same_as")
        record = super().record(ctx, table)
        if source:
            record.edges.append(Edge("derived_from", record.entity.urn, source, {"same_columns": True}))
        return record

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        """A connector that keeps a schema can still lose sight of every table in it, and then denies each."""
        super().confirm_removals(ctx, missing)

        def schema_of(urn: str) -> str:
            return f"the schema {self.name_in(ctx, urn)._replace(table='')}"

        lost = Counter(map(schema_of, missing))
        missing.keep_vanished(lambda urn: schema if lost[schema := schema_of(urn)] > 1 else None)

    def _tables_of(self, ctx: Context, reader: PrestoReader, catalog: str) -> list[TableName]:
        try:
            return ctx.retry(lambda: list(self.listing(ctx, reader, [catalog])), after=ConnectorFailed)
        except GaveUp as error:
            if not isinstance(error.__cause__, ConnectorFailed):
                raise
            ctx.skip(f"catalog {catalog}", f"{error}; repair it, or add it to exclude.catalogs")
            return []


@lru_cache(1024)
def _type_keys(full_type: str) -> Row:
    size = re.fullmatch(r"(?:var)?char\((\d+)\)", full_type)
    bare = re.sub(r"\(.*\)", "", full_type, flags=re.S)
    return {"data_type": bare, "full_type": full_type, "character_maximum_length": size and size[1]}


def _report_unopened(ctx: Context, ask: Ask, names: list[TableName]) -> None:
    for name in names[:_MOST_NAMED]:
        reason = "the server shows none"
        try:
            ask("SHOW COLUMNS FROM {table:name}", table=name)
        except (ConnectorFailed, Unsupported, Denied, Gone) as error:
            reason = str(error)
        ctx.warn(f"the columns of {name} are unknown: {reason}")
    if more := names[_MOST_NAMED:]:
        ctx.warn_count(f"more tables of the catalog {more[0].database} have unknown columns", len(more))


class Trino(Presto):
    """Tables, views and materialized views from every catalog of a Trino cluster.

    It reads `information_schema` and `system.metadata` in bulk, and never a row of a table. The account needs access to
    the catalogs, any privilege on the tables, and `SELECT` on `table_comments` and `materialized_views` in
    `system.metadata`. The catalogs `system` and `jmx` and each `information_schema` are read only when `include` names
    them. A catalog whose connector fails also fails the run, but the others are still collected.

    Log in with a password or a `token`. Either is sent only to an `https://` URL, since Trino checks no login over
    plain HTTP. Set a role or a client tag in `headers`, as `X-Trino-Role` or `X-Trino-Client-Tags`.

    | Property | Holds |
    |---|---|
    | `database`, `schema` | The names of the catalog and of the schema. |
    | `kind` | `table`, `view` or `materialized_view`. |
    | `columns` | `name`, `data_type` (`row`), `full_type` (`row(city varchar)`), `is_nullable`; and where set `length`, `default`, `description`, `is_partition_key`. |
    | `sql` | A view's query, from which its `derived_from` edges are parsed. |

    Trino has no keys or indexes. A table that its connector lists but cannot open, such as an Iceberg table in a Hive
    catalog, is named in a warning and has its columns marked `unknown`. So does a table of which access rules hide some
    columns. To find those, the extractor sends one `EXPLAIN (TYPE VALIDATE)` for every 100 tables, which reads no data.

    A view may name a table without its catalog or schema. Trino does not show which ones were in use when the view was
    made, so such a name is linked only if exactly one table fits it in the catalogs that the recipe reads. Otherwise
    the view's lineage is marked `unknown`, with a warning.

    `removals` takes a table away when Trino says that it does not exist, and not when it answers "denied". A connector
    may lose sight of its own source too, so the tables of a schema that is out of sight, or in which several vanished
    and none is left, are kept until `--allow-removals`.

    ### Joining the lake

    A `warehouses` entry whose `connection` is a catalog gives each of its tables a `derived_from` edge, with
    `same_columns: true`, to the same table as another recipe collects it:

    ```
    warehouses:
      - {connection: lake, service: glue, scope: production}
      - {connection: delta, service: databricks, scope: production, database: main}
      - {connection: shop, service: postgres, scope: production, database: shop}
    ```

    A service with three levels needs `database`. Trino shows every name in lower case; for Oracle and Snowflake the
    edge has it in upper case. The `hive`, `glue`, `iceberg` and `databricks` extractors lead on to the files. Where
    none of them runs, `service: files` links straight to the `location` or `external_location` of each table. That
    takes one `SHOW CREATE TABLE` a table, and the right to run it.

    ### From Meteor

    Meteor has no such extractor. A `presto` recipe works here under the name `trino`, which is then also in its URNs.
    """  # noqa: E501

    service = "trino"
    product = "Trino"
    tested_against = "a real Trino 434 with its Hive, Iceberg, PostgreSQL and memory connectors; logins on a fake"
    entities = {"table": "urn:trino:{scope}:table:{catalog}.{schema}.{table}"}

    COMMENTS = (
        "SELECT schema_name AS table_schema, table_name, comment FROM system.metadata.table_comments"
        " WHERE catalog_name = {database} AND schema_name = {schemas} AND table_name IN ({tables})"
    )
    MATERIALIZED_VIEWS = (
        "SELECT schema_name AS table_schema, name AS table_name, comment, definition"
        " FROM system.metadata.materialized_views"
        " WHERE catalog_name = {database} AND schema_name = {schemas} AND name IN ({tables})"
    )

    def reader(self, ctx: Context) -> PrestoReader:
        return TrinoReader(ctx, self)

    def partly_hidden(self, ask: Ask, columns: Mapping[TableName, list[Column]]) -> Iterable[TableName]:
        return with_hidden_columns(ask, {name: len(columns[name]) for name in columns})

    def describe(self, ask: Ask, tables: dict[TableName, Table]) -> None:
        super().describe(ask, tables)
        # Given several schemas, these two tables would go through all of the catalog.
        schemas = defaultdict(list)
        for name in sorted(tables):
            schemas[name.schema].append(name)
        try:
            for names in schemas.values():
                for name, (row, *_) in self.select(ask, self.COMMENTS, names).items():
                    tables[name].description = row["comment"] or ""
                for name, (row, *_) in self.select(ask, self.MATERIALIZED_VIEWS, names).items():
                    tables[name].kind, tables[name].sql = "materialized_view", row["definition"].strip()
                    tables[name].description = row["comment"] or ""
        except (Denied, Gone) as error:
            # Without them, descriptions would be blanked and materialized views taken for tables.
            fix = "grant the account SELECT on table_comments and materialized_views in system.metadata"
            raise Permanent(f"{error}; {fix}") from error
