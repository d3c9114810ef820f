from collections.abc import Iterator
from datetime import timedelta
from functools import cache, partial
from typing import Any

from marshmallow import ValidationError, fields, validates_schema

from meteor_tasks.extractors.snowflake import activity, dsn, routines, server, show
from meteor_tasks.extractors.snowflake.reader import SnowflakeReader
from meteor_tasks.extractors.snowflake.recorded import add_recorded
from meteor_tasks.extractors.snowflake.unloads import unloads
from meteor_tasks.plugin import (
    Context,
    Duration,
    LocalPath,
    Part,
    Record,
    Secret,
    Url,
    present,
    selection_fields,
    stamp,
)
from meteor_tasks.plugin.tables import (
    PATHS_MANUAL,
    Ask,
    CatalogExtractor,
    Column,
    Fills,
    Lookup,
    Row,
    Span,
    Syntax,
    Table,
    TableName,
    TablesConfig,
    query_log_days_field,
    query_log_field,
    set_tags,
    shadowed_in,
    usage_field,
    usage_profile,
)

_FROM = "FROM {database:name}.information_schema"
_LISTED = "WHERE table_schema IN ({schemas})"
_ASKED = "WHERE table_schema IN ({schemas}) AND table_name IN ({tables})"


class Snowflake(CatalogExtractor):
    __doc__ = f"""Tables, views and streams from every database of a Snowflake account, and the tasks that fill them.

    It reads the information schema in bulk, on a warehouse, and never a row of a table. A database that the role may
    not enter is a warning, unless the DSN or `include.databases` names it. Names in `include` and `exclude` are as
    Snowflake stores them, which is mostly in upper case.

    | For | The role needs | Without it |
    |---|---|---|
    | Tables and views | `USAGE` on a warehouse and on the databases and schemas, and any privilege, such as `REFERENCES`, on the tables. | They are not seen. |
    | Streams, tasks, procedures | `SELECT` on a stream, `MONITOR` on a task, `USAGE` on a procedure. | They are not seen, and Snowflake gives no sign of them. |
    | A dynamic table's lineage | `MONITOR` on it. | A warning. |
    | `query_log`, `tags`, `usage` | The database role `SNOWFLAKE.GOVERNANCE_VIEWER`. | `usage` warns, and the others fail. |
    | Loads, in `query_log` | `SNOWFLAKE.USAGE_VIEWER`. | A warning. |
    | Unloads to a stage, and `removals` | `SNOWFLAKE.OBJECT_VIEWER`. | A warning. |

    `connection_url` is a DSN of the Go driver: `user@org-account/database?warehouse=W&role=R`. Options such as
    `query_tag` go to the session.

    | To log in with | Give |
    |---|---|
    | A key pair | `private_key_file` or `private_key`, and `private_key_passphrase` if the key is encrypted. |
    | A programmatic access token | `token`, or `token_file`, which is read again at each login. |
    | An OAuth token | The same, and `authenticator=oauth` in the DSN. |
    | Workload identity | `authenticator=workload_identity` and `workloadIdentityProvider` in the DSN. |
    | A password, where Snowflake still accepts one alone | `password`, or `user:password@` in the DSN. |

    Only a login by workload identity contacts a cloud's metadata address.

    | Property | Holds |
    |---|---|
    | `database`, `schema`, `owner` | Names. |
    | `kind` | `table`, `view`, `materialized_view`, `stream` or `foreign_table` (an external table). |
    | `columns` | `name`, `data_type`, `full_type`, `is_nullable`; and where set `length`, `default`, `description`. |
    | `primary_key` | Column names, in the key's order. |
    | `profile` | `total_rows` and `last_modified`. With `usage` also `size_bytes`, `usage_count` and `last_used`. |
    | `clustering_key`, `is_transient`, `is_dynamic`, `is_iceberg`, `is_hybrid` | Where set. |
    | `sql` | The statement that made a view or a dynamic table. A secure view shows it only to its owner. |
    | `target_lag` | A dynamic table's. |
    | `mode`, `is_stale` | A stream's. |
    | `tags` | With `tags: true`, of a table and of its columns, as `NAME.value`. A table also has those of its schema and database. |

    A `references` edge lists its `foreign_keys`. `derived_from` edges are parsed from the SQL of a view or a dynamic
    table. One whose SQL is hidden is a warning, and marks its lineage as unknown.

    A stream is `derived_from` its table or view, and has that one's columns and three `METADATA$` columns. Reading
    its definition does not consume it.

    `last_modified` is `LAST_ALTERED`, which Snowflake's own maintenance and a statement that changes no row also move.
    It is left out while the last change is DDL, such as a new comment, unless that came within 10 minutes of the
    table's creation. Views, external tables and dynamic tables have none.

    Snowflake gives one answer for a table that is gone and for one that the role may not see. So a missing table is
    removed only once `SNOWFLAKE.ACCOUNT_USAGE.TABLES` says that it was dropped, which takes up to 90 minutes and the
    database role `SNOWFLAKE.OBJECT_VIEWER`. Any other is kept with a warning until `--allow-removals`. That includes
    the old name of a renamed table, of which Snowflake keeps no record there.

    ### Tasks and procedures

    With `column_lineage` or `query_log`, each is a [`procedure`](../../lineage.md#routines-triggers-and-policies) with
    the edges of its SQL and of the procedures that it calls. A task has `kind: task`, `schedule`, `state`, and in `after`
    the tasks that it follows. They take one more query for each database, on the same warehouse. A missing one is removed
    once `ACCOUNT_USAGE` says that it was dropped. So is a stream, though Snowflake names no database role for that view.

    | Where | What is marked as unknown |
    |---|---|
    | The body is hidden or is not SQL, or has `USE DATABASE` or `USE SCHEMA`. | `lineage`, and it has no edges |
    | It has `COPY INTO`, `EXECUTE IMMEDIATE` or `IDENTIFIER(:name)`, or calls a procedure that is hidden. | `lineage` |
    | It has a `:variable`, or calls a procedure. | `column_lineage` |

    `query_log` shows what those did when they ran. Functions are not followed.

    ### The query log, usage and tags

    `query_log` reports the [queries](../../lineage.md#queries-and-procedures) that fill tables: each `INSERT`, `MERGE`,
    `UPDATE`, `CREATE TABLE ... AS` and `CLONE` that succeeded, also in a task or a procedure. They come from
    `SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY`, which lags by up to 45 minutes. Lineage passes through temporary tables and
    views, such as dbt's, and through a table that is renamed or swapped in. A statement that names a table marks its
    lineage as unknown if a temporary table in the log has the same name.

    It also reports these, one query for each target:

    | Query | Comes from | Has |
    |---|---|---|
    | `recorded queries into TABLE` | `ACCESS_HISTORY`, for statements that cannot be traced: those that were cut off at 100,000 characters, cannot be parsed, or take a table's name from a variable. | The tables and columns that Snowflake recorded. It does not record which columns filter, so `column_lineage` is marked as unknown. |
    | `copy into TABLE` | `COPY_HISTORY`, for `COPY` and Snowpipe. It lags by 2 hours, and for a small table by up to 2 days. | An edge from the files at each external stage's location. |
    | `unload to URL` | Each `COPY INTO` a bucket or an external stage, with the stage's present URL from `STAGES`. | Column lineage, and `generates` the files. An unload to an internal stage is not reported. |

    {PATHS_MANUAL}

    `ACCESS_HISTORY` lags by up to 3 hours and takes the Enterprise Edition. On an account without it, `query_log`
    reports all the rest and `usage` gives only the sizes, each with a warning.

    `usage_count` is the number of queries of the last `query_log_days` that read the table, also through a view.
    Snowflake does not record a view that is read only through another, so a view with no recorded read has no count.

    `tags` reads `TAG_REFERENCES`. It and `usage` run one query a run on the warehouse. `query_log` runs five, and
    looks up the columns of the tables that they name.

    ### From Meteor

    - Outside `PUBLIC` the URN's id is `{{database}}.{{schema}}.{{table}}`, and a name that holds `.` or `"` is quoted as
      in SQL.
    - Views are reported. The databases `SNOWFLAKE` and `SNOWFLAKE_SAMPLE_DATA` are read only when `include.databases`
      names them.
    - Columns are in table order, not sorted by name.
    - Logins that open a browser are refused, and so is a `passcode`, since a run logs in many times.
    """  # noqa: E501

    service, entity_source = "snowflake", "Snowflake"
    drivers = {"snowflake": "meteor-tasks[snowflake]", "sqlglot": "meteor-tasks[snowflake]"}
    tags = ("database", "sql")
    tested_against = (
        "the real connector (4.8 and 5.4) on fakesnow, and on a fake for keys, roles and limits; no real account."
        " The queries on `ACCOUNT_USAGE` have run only in fakesnow, on tables whose columns were checked against"
        " Snowflake's documentation and DataHub's connector. Streams, tasks, procedures and dynamic tables have been"
        " read only from the fake, checked likewise. Not confirmed: what `ACCESS_HISTORY` answers on the Standard"
        " Edition, where both no rows and a refusal are handled, and the `query_type` of `ALTER TABLE ... SWAP`"
    )
    entities = {
        "table": "urn:snowflake:{scope}:table:{database}[.{schema}].{table}",
        "query": "urn:snowflake:{scope}:query:{fingerprint}",
        "procedure": "urn:snowflake:{scope}:procedure:{database}[.{schema}].{task, or procedure(types)}",
    }
    edges = {
        "references": "table → table",
        "derived_from": "view, dynamic table, stream, query or procedure → table",
        "generates": "query or procedure → table",
        "calls": "procedure → procedure",
    }

    class Config(TablesConfig):
        connection_url = Url(
            required=True,
            validate=dsn.parse,
            metadata={"doc": "The account's DSN.", "example": "user@org-account?warehouse=COMPUTE_WH"},
        )
        password = Secret(metadata={"doc": "The password as it is, in place of a percent-encoded one in the DSN."})
        private_key = Secret(metadata={"doc": "The private key of a key pair, in PEM form."})
        private_key_file = LocalPath(
            metadata={"doc": "A file that holds that key.", "example": "rsa_key.p8", "tuning": True, "address": False}
        )
        private_key_passphrase = Secret(metadata={"doc": "What the private key is encrypted with."})
        token = Secret(metadata={"doc": "A programmatic access token, or one for the DSN's `authenticator`."})
        token_file = LocalPath(metadata={"doc": "A file that holds that token.", "tuning": True, "address": False})
        include, exclude = selection_fields("databases", "schemas", "tables")  # type: ignore[assignment]
        query_log = query_log_field("Report the statements in `ACCOUNT_USAGE.QUERY_HISTORY` that fill tables.")
        query_log_days = query_log_days_field()
        usage = usage_field()
        tags = fields.Boolean(metadata={"doc": "Give tables and columns their `tags`. Off by default."})
        connect_timeout = Duration(load_default=60.0, metadata={"doc": "How long a login may take.", "tuning": True})
        timeout = Duration(load_default=600.0, metadata={"doc": "How long one query may run.", "tuning": True})

        @validates_schema
        def _one_login(self, config: dict[str, Any], **_: Any) -> None:
            given = [key for key in ("private_key", "private_key_file", "token", "token_file") if key in config]
            if len(given) > 1:
                raise ValidationError(f"cannot be used together with {given[0]}", field_name=given[1])

    SCHEMAS = f"SELECT schema_name {_FROM}.schemata"
    NAMES = f"""SELECT table_schema, table_name {_FROM}.tables {_LISTED}
        UNION SELECT table_schema, table_name {_FROM}.views {_LISTED}"""
    # `*`, since the flags for newer kinds of table come with releases.
    TABLES = f"SELECT * {_FROM}.tables {_ASKED}"
    COLUMNS = f"""SELECT table_schema, table_name, column_name, ordinal_position, data_type, is_nullable, comment,
        character_maximum_length, numeric_precision, numeric_scale, column_default {_FROM}.columns {_ASKED}"""
    PRIMARY_KEYS = "SHOW PRIMARY KEYS"
    FOREIGN_KEYS = "SHOW IMPORTED KEYS"

    syntax = Syntax(literal=lambda text: "'" + text.replace("\\", "\\\\").replace("'", "''") + "'")
    names_at_once = 1000
    classify = staticmethod(server.classify)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._tasks: dict[TableName, Row] = {}

    def connect(self, ctx: Context) -> object:
        return server.connect(ctx, self.config)

    def timeouts(self) -> tuple[float, float]:
        return server.timeouts(self.config)

    def reader(self, ctx: Context) -> SnowflakeReader:
        return SnowflakeReader(ctx, self, self._tasks)

    def parts(self, ctx: Context) -> list[Part]:
        parts = super().parts(ctx)
        if self.config.get("tags"):
            spans = [(part, Span.of(part).names or []) for part in parts if "start" in part]
            tags = activity.tags(ctx, self.config, [name for _, names in spans for name in names])
            for part, names in spans:
                part["tags"] = {self.urn(ctx, name): tags[name] for name in names if tags[name]}
        kinds = ("transfers", "recorded") if self.config.get("query_log") else ()
        return parts + [{"fills": kind, "shadowed": shadowed_in(parts)} for kind in kinds]

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        if "fills" in part:
            yield from self._fills(ctx, part)
            return
        for record in super().extract(ctx, part):
            properties = record.entity.properties
            if "routines" in part:
                routines.complete(record, self._tasks.get(self.name_in(ctx, record.entity.urn, "procedure")))
            if tags := part.get("tags", {}).get(record.entity.urn):
                set_tags(record, tags)
            # A view that is read only through another view is not recorded.
            if "usage" in part and properties["kind"] == "view" and not properties["profile"]["usage_count"]:
                del properties["profile"]["usage_count"]
            yield record

    def record(self, ctx: Context, table: Table) -> Record:
        record = super().record(ctx, table)
        for edge in record.edges if table.kind == "stream" and table.uses else ():
            edge.properties["columns"] = [{"name": name, "from": [name]} for name in edge.properties["uses"]]
        return record

    def _fills(self, ctx: Context, part: Part) -> Iterator[Record]:
        with self.reader(ctx) as reader:
            lookup = Lookup(reader.find_tables, self.collects, reader.hides_qualified_names)
            fills = Fills(ctx, lookup, partial(self.urn, ctx), part["shadowed"])
            if part["fills"] == "recorded":
                add_recorded(ctx, fills, activity.writes(ctx, self.config))
            else:
                fills.add_loads(it for it in activity.loads(ctx, self.config) if self.collects(it[0]))
                stages = cache(partial(activity.stages, ctx, self.config))
                fills.add_unloads(unloads(ctx, activity.unloads(ctx, self.config), stages), self.dialect)
        return fills.records()

    def databases(self, ctx: Context, ask: Ask) -> list[str]:
        return [row["name"] for row in show.pages(ask, "DATABASES")]

    def select(self, ask: Ask, query: str, names: list[TableName]) -> dict[TableName, list[Row]]:
        if query in (self.PRIMARY_KEYS, self.FOREIGN_KEYS):
            return show.keys(ask, query, names)
        found = super().select(ask, query, names)
        if query == self.TABLES:
            views = [name for name in names if name not in found or found[name][0]["table_type"].endswith("VIEW")]
            for name, (view, *_) in super().select(ask, f"SELECT * {_FROM}.views {_ASKED}", views).items():
                (row, *_) = found.get(name) or [view | {"table_type": "VIEW"}]
                found[name] = [row | {"view_definition": view["view_definition"]}]
        return found

    def tables(self, ctx: Context, ask: Ask, names: list[TableName]) -> dict[TableName, Table]:
        tables = super().tables(ctx, ask, names)
        show.add_definitions(ask, tables)
        for table in tables.values():
            if table.extra["is_dynamic"] and not table.sql:
                table.unknown.add("lineage")
                ctx.warn_count("dynamic tables have unknown lineage: grant the role MONITOR on them")
        return tables

    def table(self, name: TableName, row: Row) -> Table:
        table = super().table(name, row)
        table.extra = {"owner": row["table_owner"], "clustering_key": row.get("clustering_key")}
        for flag in ("transient", "dynamic", "iceberg", "hybrid"):
            table.extra[f"is_{flag}"] = row.get(f"is_{flag}") == "YES"
        size = row.get("bytes") if self.config.get("usage") else None
        table.extra["profile"] = usage_profile(row.get("row_count"), size) | present(last_modified=_last_modified(row))
        return table

    def column(self, row: Row) -> Column:
        column, kind = super().column(row), row["data_type"]
        if "length" in column:
            column["full_type"] = f"{'VARCHAR' if kind == 'TEXT' else kind}({column['length']})"
        elif kind == "NUMBER" and row["numeric_precision"]:
            column["full_type"] = f"NUMBER({row['numeric_precision']},{row['numeric_scale']})"
        return column

    def is_named(self, database: str) -> bool:
        in_dsn = dsn.parse(self.config["connection_url"]).get("database", "")
        return database in (in_dsn.upper(), in_dsn.strip('"')) or super().is_named(database)


def _last_modified(row: Row) -> str:
    altered, ddl, created = row.get("last_altered"), row.get("last_ddl"), row.get("created")
    if row["table_type"] != "BASE TABLE" or row.get("is_dynamic") == "YES" or not (altered and ddl and created):
        return ""
    # Tools such as dbt make a table and then comment on it. Its data is no older than the table.
    return stamp(altered) if altered > ddl or altered - created <= timedelta(minutes=10) else ""
