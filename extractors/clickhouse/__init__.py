import re
from contextlib import AbstractContextManager, suppress

from marshmallow import fields

from meteor_tasks.extractors.clickhouse import ddl, server
from meteor_tasks.extractors.clickhouse.reader import ClickHouseReader, switched_off
from meteor_tasks.extractors.clickhouse.server import NoGrant, NotKnown
from meteor_tasks.plugin import Context, Duration, Edge, LocalPath, Record, Secret, Url, selection_fields
from meteor_tasks.plugin.tables import (
    Ask,
    CatalogExtractor,
    Column,
    Execute,
    Row,
    Syntax,
    Table,
    TableName,
    TablesConfig,
    query_log_days_field,
    query_log_field,
    usage_field,
    usage_profile,
)

# Not `engine_full`, which can hold the password of another system.
_TABLE_FACTS = (
    "engine",
    "comment",
    "as_select",
    "primary_key",
    "sorting_key",
    "partition_key",
    "total_rows",
    "total_bytes",
)
_COLUMN_FACTS = ("default_kind", "default_expression", "comment", "position AS ordinal_position")
_KINDS = {"View": "VIEW", "LiveView": "VIEW", "WindowView": "VIEW", "MaterializedView": "MATERIALIZED VIEW"}
_IS_NULLABLE = re.compile(r"(LowCardinality\(|SimpleAggregateFunction\(\w+, )?Nullable\(|Variant\(|Dynamic")


class ClickHouse(CatalogExtractor):
    """Tables, views and dictionaries from every database of a ClickHouse server.

    It reads `system.tables` and `system.columns` in bulk, and never a row of a table. It sees what the user holds
    `SHOW TABLES` and `SHOW COLUMNS` on, and changes no setting, so a read-only user will do. A table of which the user
    may not see every column marks its columns as unknown, and a view whose SQL is hidden marks its lineage.
    With `removals`, a table is removed only when the server
    says that it does not exist: one that is detached, or that the user has lost the grant on, is kept.

    The system tables leave out a database whose engine is `DataLakeCatalog`, and that is a warning unless
    `include.databases` names it. To read it, add `show_data_lake_catalogs_in_system_tables=1` to the URL's options
    or to the user's profile.

    | `connection_url` | Protocol |
    |---|---|
    | `tcp://host:9000?username=…&password=…` | Native. Also takes `secure`, `skip_verify`, `alt_hosts` and `database`. |
    | `clickhouse://user:password@host:9000,other:9000` | The same. |
    | `https://user:password@host:8443` | HTTP, with `http://` for plain text. |

    The Go driver's options for its own workings, such as `debug` and `compress`, have no effect, and the keys
    `timeout` and `connect_timeout` take the place of its timeouts. Any other option goes to the server as a setting.

    | Property | Holds |
    |---|---|
    | `database`, `engine` | Names. An engine's arguments are left out, since they can hold a password. |
    | `kind` | `table`, `view` or `materialized_view`. |
    | `columns` | `name`, `data_type` and `full_type` (both as declared), `is_nullable`; and where set `default`, `generated`, `description`. |
    | `primary_key`, `sorting_key` | Lists of column names and expressions. |
    | `partition_key` | An expression. |
    | `profile` | `total_rows`, where the engine knows it without counting. With `usage` also `size_bytes`, `usage_count` and `last_used`. |
    | `sql` | A view's query. The passwords of table functions in it read `[HIDDEN]`. |

    `derived_from` edges are parsed from a view's SQL. A materialized view with `TO` also has a `generates` edge to
    the table that it fills.

    ### The query log and usage

    `query_log` reports the [queries](../../lineage.md#queries-and-procedures) that fill tables: each `INSERT ... SELECT`
    and `CREATE TABLE ... AS SELECT` that finished. It needs ClickHouse 21.8 or later, and `SELECT` on
    `system.query_log`. A statement that the log has cut off, at `log_queries_cut_to_length`, is counted in a warning.
    Each server logs only what it was sent. To read the logs of all, name their cluster in `query_log_cluster`
    (`default` in ClickHouse Cloud), which also needs the grant `REMOTE`.

    `usage_count` is the number of `SELECT`s of the last `query_log_days` that read the table, also through a view,
    and of statements that filled one table from another and had it at either end. If the log cannot be read, `usage`
    warns and gives only the sizes.

    ### From Meteor

    - A column's `description` is its comment, where Meteor gave the kind of its default.
    - `information_schema` is left out like `system`, unless `include.databases` names it. So are always the
      `.inner` tables of materialized views.
    - A name that holds `.` or `"` is quoted in the URN, as in SQL.
    """  # noqa: E501

    service = "clickhouse"
    parts_cross_databases = True
    drivers = {"clickhouse_driver": "meteor-tasks[clickhouse]"}
    tags = ("database", "sql")
    tested_against = (
        "a real ClickHouse 18.16 on both protocols, and the real 26.11 engine (chdb) behind an HTTP shim, with its"
        " query log. `query_log_cluster` has met only a cluster of one server"
    )
    entities = {
        "table": "urn:clickhouse:{scope}:table:{database}.{table}",
        "query": "urn:clickhouse:{scope}:query:{fingerprint}",
    }
    edges = {
        "derived_from": "view or query → table",
        "generates": "materialized view or query → the table that it fills",
    }

    class Config(TablesConfig):
        connection_url = Url(
            schemes=("tcp", "clickhouse", "http", "https"),
            required=True,
            validate=server.parse,
            metadata={"doc": "The server's URL.", "example": "tcp://localhost:9000?username=admin&password=secret"},
        )
        password = Secret(metadata={"doc": "The password as it is, in place of a percent-encoded one in the URL."})
        include, exclude = selection_fields("databases", "tables")  # type: ignore[assignment]
        query_log = query_log_field("Report the statements in `system.query_log` that fill tables.")
        query_log_days = query_log_days_field()
        query_log_cluster = fields.String(
            metadata={
                "doc": "For `query_log` and `usage`: read the log of every server in this cluster.",
                "tuning": True,
            }
        )
        usage = usage_field()
        timeout = Duration(load_default=120.0, metadata={"doc": "Longest wait for an answer.", "tuning": True})
        ca_file = LocalPath(
            metadata={"doc": "Certificates to trust in place of the system's.", "tuning": True, "address": False}
        )

    DATABASES = "SELECT name FROM system.databases"
    # Databases are always named: listing one with an engine such as MySQL connects to that system.
    NAMES = """SELECT database AS table_schema, name AS table_name FROM system.tables
        WHERE database IN ({schemas}) AND name NOT LIKE '.inner%' AND name NOT LIKE '.tmp.inner%'"""
    TABLES = """SELECT database AS table_schema, name AS table_name, {facts},
        if(engine LIKE '%View', create_table_query, '') AS view_ddl
        FROM system.tables WHERE database IN ({schemas}) AND (database, name) IN ({pairs}, ('', ''))"""
    COLUMNS = """SELECT database AS table_schema, table AS table_name, name AS column_name, type AS data_type, {facts}
        FROM system.columns WHERE database IN ({schemas}) AND (database, table) IN ({pairs}, ('', ''))"""

    syntax = Syntax(
        literal=lambda text: "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'",
        quote=lambda name: "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`",
    )

    def session(self, ctx: Context) -> AbstractContextManager[Execute]:
        return server.connected(ctx, self.config)

    def reader(self, ctx: Context) -> ClickHouseReader:
        return ClickHouseReader(ctx, self)

    def select(self, ask: Ask, query: str, names: list[TableName]) -> dict[TableName, list[Row]]:
        """Each release adds columns to the system tables, so `{facts}` takes those that this one has."""
        if not query or not names:
            return {}
        view, key, facts = (
            ("tables", "name", _TABLE_FACTS) if query == self.TABLES else ("columns", "table", _COLUMN_FACTS)
        )
        known, _ = ask.execute(f"SELECT * FROM system.{view} WHERE database = 'system' AND {key} = 'one'", [])
        listed = ", ".join(fact for fact in facts if fact.split()[0] in known)
        return super().select(ask, query.replace("{facts}", listed), names)

    def tables(self, ctx: Context, ask: Ask, names: list[TableName]) -> dict[TableName, Table]:
        tables = super().tables(ctx, ask, names)
        open_databases = {each for each in sorted({name.database for name in tables}) if _shows_all_columns(ask, each)}
        for name, table in tables.items():
            if table.columns and name.database not in open_databases and not _may_describe(ask, name):
                table.unknown.add("columns")
        remote = [table for table in tables.values() if ddl.REMOTE_FUNCTION.search(table.sql)]
        # Older releases lack this setting, and show the passwords.
        if remote and not switched_off(ask, ["format_display_secrets_in_show_and_select"]):
            for table in remote:
                table.sql = ddl.without_secrets(table.sql)
        return tables

    def table(self, name: TableName, row: Row) -> Table:
        table = super().table(name, row | {"table_type": _KINDS.get(row["engine"], "TABLE")})
        table.primary_key = ddl.split_key(row.get("primary_key", ""))
        table.extra = {
            "engine": row["engine"],
            "sorting_key": ddl.split_key(row.get("sorting_key", "")),
            "partition_key": row.get("partition_key"),
        }
        size = row.get("total_bytes") if self.config.get("usage") else None
        table.extra["profile"] = usage_profile(row.get("total_rows"), size)
        if row["view_ddl"]:
            table.sql = row.get("as_select") or ddl.query_of(row["view_ddl"])
            table.extra["writes_to"] = ddl.target_of(row["view_ddl"])
        return table

    def column(self, row: Row) -> Column:
        key = "generation_expression" if row.get("default_kind") in ("MATERIALIZED", "ALIAS") else "column_default"
        return super().column(
            row | {key: row.get("default_expression"), "is_nullable": _IS_NULLABLE.match(row["data_type"])}
        )

    def wants(self, name: TableName) -> bool:
        return self.enters(name.database) and super().wants(name)

    def record(self, ctx: Context, table: Table) -> Record:
        target = table.extra.pop("writes_to", None)
        record = super().record(ctx, table)
        if target:
            record.edges.append(Edge("generates", record.entity.urn, self.urn(ctx, target)))
        return record


def _shows_all_columns(ask: Ask, database: str) -> bool:
    """`system.columns` silently leaves out the columns that the user has no grant on."""
    with suppress(NotKnown):
        return bool(ask.column("CHECK GRANT SHOW COLUMNS ON {database:name}.*", database=database)[0])
    return False


def _may_describe(ask: Ask, name: TableName) -> bool:
    """`DESCRIBE` is refused unless the user may see every column."""
    with suppress(NoGrant, NotKnown):
        return bool(ask("DESCRIBE TABLE {table:name}", table=name))
    return False
