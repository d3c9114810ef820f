from collections import defaultdict
from typing import Any

from marshmallow import fields

from meteor_tasks.extractors.postgres.copies import Remote
from meteor_tasks.extractors.postgres.dependencies import RUNS_TEXT
from meteor_tasks.extractors.postgres.reader import PostgresReader
from meteor_tasks.extractors.postgres.server import Server, check_url
from meteor_tasks.plugin import Context, Duration, Edge, Record, Secret, Url, selection_fields
from meteor_tasks.plugin.clients import RdsConfig
from meteor_tasks.plugin.lineage import TableRef, ToolConnection, Warehouses, warehouses_field
from meteor_tasks.plugin.tables import (
    ROUTINE_EDGES,
    Denied,
    Table,
    TableName,
    TablesConfig,
    TablesExtractor,
    column_stats_field,
    merged,
    query_log_days_field,
    query_log_field,
    service_named,
    timeout_field,
    usage_field,
)

_OWN_SCHEMAS = {"pg_catalog", "information_schema", *service_named("postgres").system_schemas}


class Postgres(TablesExtractor):
    """Tables and views from every database of a PostgreSQL server.

    It reads `pg_catalog` in a few bulk queries for each part, and never a row of a table. Any role that may
    connect sees everything: it needs no grant. It needs PostgreSQL 12 or later, and works through
    PgBouncer in session or transaction mode.

    | Property | Holds |
    |---|---|
    | `database`, `schema`, `owner` | Names. |
    | `kind` | `table`, `view`, `materialized_view` or `foreign_table`. |
    | `columns` | `name`, `data_type`, `full_type`, `is_nullable`; and where set `length`, `default`, `generated`, `generated_from`, `identity`, `description`, `grants`, `readers`, `profile`. An enum has `enum_values`, a domain `base_type` and `checks`, and a composite its own `columns`. So does an array of one. |
    | `column_numbers` | The server's number for each column, if a dropped column has left a gap. |
    | `primary_key` | Column names, in the key's order. |
    | `indexes` | `name`, `columns`, `unique`; and where set `include`, `where`. |
    | `grants` | `user`, `privilege_types`. |
    | `readers` | The logins that can read it. |
    | `sql` | A view's query, with every name qualified. |
    | `partition_key`, `partition_of` | How a table is partitioned, and the URN of a partition's parent. |
    | `profile` | With `usage`: `total_rows` (the server's estimate), `size_bytes`, `usage_count`, `write_count`, `table_id`, and from PostgreSQL 16 `last_used`. |

    A `references` edge lists its `foreign_keys`, each with `name`, `columns` and `target_columns`.
    `derived_from` edges come from the server's own dependencies, so they are exact, and each has `uses`. Partitions are folded into
    their topmost parent, unless `include_partitions` is set: edges to them point there, and it has their foreign
    keys. TimescaleDB's own schemas, such as `_timescaledb_internal` with its chunks, are left out unless `include`
    names the schema or the table.

    Since the catalog hides nothing, `removals` takes away a dropped schema or database as it does a dropped table.

    A database that the role may not enter is a warning, unless the URL or `include.databases` names it. Each part
    uses one connection. When the server has none to spare, the part waits for `connect_timeout` and is then
    retried, as it is when a migration holds a lock for longer than `lock_timeout`, or the server does not answer within
    `timeout`. `source.concurrency` caps the connections at once.

    ### Readers

    A table's `readers` are the logins that can select all its columns, and a column's are the further ones that can
    select that column. A login needs `CONNECT`, and one role that has both `SELECT` and the schema's `USAGE`. That role is
    its own or one that it may `SET ROLE` to, with all that it inherits. `PUBLIC`, owners, superusers and
    `pg_read_all_data` count.

    | Counts as a reader | Does not |
    |---|---|
    | One that row security or a grant on a folded partition limits to some rows | One that reads the rows only through a view, a function or a parent table |
    | One that was granted a view, even if a table under the view refuses it | One that would first have to grant itself something |
    | One whose password has expired, or that `pg_hba.conf` keeps out | One with `CONNECTION LIMIT 0` |

    `readers` is left out if `SELECT` on `pg_roles` or `pg_auth_members` has been revoked from the role that collects.

    ### Column statistics

    `column_stats` gives a column's `profile` the `null_fraction` and `distinct_count` of the last `ANALYZE`, from
    `pg_stats`. That shows only the columns that the role may select, and no table whose row security applies to the
    role. No value in it is fetched. A parent's figures cover its partitions or children. Autovacuum never analyzes a
    partitioned table itself, so for its `distinct_count` run `ANALYZE` on it.

    ### Routines, triggers and copies

    With `column_lineage` or `query_log` it also reports [functions, procedures, triggers, rules and row
    policies](../../lineage.md#routines-triggers-and-policies), and a view has the edges of the functions that it calls.
    Without them, such a view's lineage is marked `unknown`. A routine that sets its own `search_path` is read by that
    path. `include.tables` and `exclude.tables` apply to the names of routines too, and a trigger goes with its table.

    A table has an `inherits` edge to each parent. A foreign table and a subscribed table are `derived_from` the
    [remote table](../../lineage.md#copies). For one on another server, give `warehouses` an entry whose `connection` is
    the name of the foreign server or of the subscription.

    ### The query log and usage

    `query_log` reports [queries](../../lineage.md#queries-and-procedures). The server must load
    `pg_stat_statements`, one database must have that extension, and the role needs `pg_read_all_stats`. This log has no
    times, and does not say in which schema a bare name was meant: such a name is linked only if one table of the
    database fits.

    `usage_count` is the number of scans of the table and its indexes since the statistics were last reset, on the server
    that the URL names. Building an index on a table that has rows counts as a scan.

    `write_count` is the number of rows inserted, updated and deleted since that reset, even if they were rolled back.
    `TRUNCATE` does not move it. It is left out on a standby, and with `track_counts` off. `table_id` is the table's oid,
    which changes when the table is made anew. PostgreSQL keeps no time of the last write, so there is no `last_modified`.

    ### Amazon RDS

    With `rds_iam: true` each connection logs in with a fresh IAM token, and the URL has a user and no password. The
    role must be granted `rds_iam`, and the worker's AWS credentials must allow `rds-db:connect` as that role. The host
    must be the endpoint that RDS gives, not an alias. TLS is required. To check the server's certificate too, add
    `sslmode=verify-full` and `sslrootcert` with Amazon's bundle.

    ### From Meteor

    - Every schema is read, not only `public`. Outside `public` the URN's id is `{database}.{schema}.{table}`, and a
      name that holds `.` or `"` is quoted as in SQL.
    - The databases `postgres` and `root` are read too. List them in `exclude.databases` to leave them out.
    - Materialized views are reported, and partitions are not.
    - Columns are in table order, not sorted by name.
    - `grants` lists every grant, not only those that involve the role that connects.
    - A database that fails for any reason but access fails the run.
    """  # noqa: E501

    service = "postgres"
    drivers = {"psycopg": "meteor-tasks[postgres]"}
    tags = ("database", "sql")
    tested_against = "real PostgreSQL 15, 17 and 18; for TimescaleDB, schemas of the same names; not Amazon RDS itself"
    entities = {
        "table": "urn:postgres:{scope}:table:{database}[.{schema}].{table}",
        "query": "urn:postgres:{scope}:query:{fingerprint}",
        "procedure": "urn:postgres:{scope}:procedure:{database}[.{schema}].{name}({types})",
        "trigger": "urn:postgres:{scope}:trigger:{database}[.{schema}].{table}.{name}",
        "rule": "urn:postgres:{scope}:rule:{database}[.{schema}].{table}.{name}",
        "policy": "urn:postgres:{scope}:policy:{database}[.{schema}].{table}.{name}",
    }
    roles = {"trigger": "procedure", "rule": "procedure", "policy": "other"}
    edges = (
        TablesExtractor.edges
        | ROUTINE_EDGES
        | {"attached_to": "trigger, rule or policy → table", "inherits": "table → its parent"}
        | {"calls": "view, table, query, procedure or trigger → procedure"}
    )
    lists_spans = True

    class Config(TablesConfig, RdsConfig):
        connection_url = Url(
            schemes=("postgres", "postgresql"),
            required=True,
            validate=check_url,
            metadata={
                "doc": "The server's URL, with any of libpq's options. Its database is only where reading starts.",
                "example": "postgres://user:password@localhost:5432/postgres?sslmode=require",
            },
        )
        password = Secret(metadata={"doc": "The password as it is, in place of a percent-encoded one in the URL."})
        include, exclude = selection_fields("databases", "schemas", "tables")  # type: ignore[assignment]
        include_partitions = fields.Boolean(
            load_default=False, metadata={"doc": "Report each partition as a table of its own."}
        )
        warehouses = warehouses_field()
        query_log = query_log_field("Report the statements in `pg_stat_statements` that fill tables.")
        query_log_days = query_log_days_field()
        usage = usage_field()
        column_stats = column_stats_field()
        timeout = timeout_field()
        lock_timeout = Duration(
            load_default=5.0, metadata={"doc": "How long to wait for a lock before trying again.", "tuning": True}
        )

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._server = Server(config)
        # What `covers` has learnt. The partitions are None for a database that is not read.
        self._partitions: dict[str, set[TableName] | None] = {}

    def reader(self, ctx: Context) -> PostgresReader:
        return PostgresReader(ctx, self._server, reads_template=self.is_named)

    def is_named(self, database: str) -> bool:
        return database == self._server.url_database or super().is_named(database)

    def enters_schema(self, database: str, schema: str) -> bool:
        """`wants` decides about TimescaleDB's own schemas, since `include.tables` may name a table in one."""
        return self.selection.allows(database, schema)

    def wants(self, name: TableName) -> bool:
        is_open = name.schema not in _OWN_SCHEMAS or self.selection.names(*name[:2]) or self.selection.names(*name)
        return is_open and super().wants(name)

    def record(self, ctx: Context, table: Table) -> Record:
        if parent := table.extra.get("partition_of"):
            table.extra["partition_of"] = self.urn(ctx, parent)
        if RUNS_TEXT.search(table.sql):
            table.unknown.add("lineage")
            ctx.warn_count("views have unknown lineage: they run SQL from a text")
        remotes = table.extra.pop("remotes", ())
        record, sources = super().record(ctx, table), defaultdict(list)
        for remote in remotes:
            if urn := self._remote_urn(ctx, remote):
                sources[urn].append(remote.edge_properties())
            else:
                record.mark_unknown("lineage")
        for urn, each in sorted(sources.items()):
            properties = each[0] if "same_columns" in each[0] else merged(each)
            record.edges.append(Edge("derived_from", record.entity.urn, urn, properties))
        return record

    def _remote_urn(self, ctx: Context, remote: Remote) -> str | None:
        if not remote.table:
            why = "only postgres_fdw says which table it reads"
            ctx.warn_count(f"tables of the foreign server '{remote.connection}' were left unlinked: {why}")
            return None
        warehouses, (database, schema, name) = Warehouses(ctx, self.config), remote.table
        connection = ToolConnection(remote.connection, "postgres", remote.address, database or None)
        if remote.is_here and database and not warehouses.has_own_entry(connection):
            return self.urn(ctx, remote.table)
        return warehouses.urn(connection, TableRef(None, schema, name))

    def covers(self, ctx: Context, urn: str) -> bool:
        """A partition that is no longer asked for still exists, and only the server can tell it from a table."""
        name = self.name_in(ctx, urn)
        if not (is_covered := super().covers(ctx, urn)) or not name.table:
            return is_covered
        if name.database not in self._partitions:
            self._partitions[name.database] = self._partitions_left_out(ctx, name.database)
        partitions = self._partitions[name.database]
        return partitions is not None and name not in partitions

    def _partitions_left_out(self, ctx: Context, name: str) -> set[TableName] | None:
        with self.reader(ctx) as reader:
            database = next((it for it in reader.every_database if it.name == name), None)
            if database and reader.is_left_out(database):
                return None
            try:
                return reader.partitions(name) if database and not self.config["include_partitions"] else set()
            except Denied:
                return set()  # The run has warned of this database, which keeps what the recipe still selects in it.
