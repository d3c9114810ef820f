import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from marshmallow import ValidationError, fields, validate, validates_schema

from meteor_tasks.extractors.redshift import catalog, data_api, direct
from meteor_tasks.extractors.redshift.reader import RedshiftReader
from meteor_tasks.extractors.redshift.transfers import add_transfers
from meteor_tasks.plugin import Context, Duration, Edge, Part, Permanent, Record, Secret, Url, dotted, split_table_urn
from meteor_tasks.plugin.lineage import TableRef, ToolConnection, Warehouses, warehouses_field
from meteor_tasks.plugin.tables import (
    PATHS_MANUAL,
    Ask,
    CatalogConfig,
    CatalogExtractor,
    Column,
    Defaults,
    Fills,
    Lookup,
    Row,
    Sessions,
    Syntax,
    Table,
    TableName,
    query_log_days_field,
    query_log_field,
    shadowed_in,
    usage_field,
    usage_profile,
)

_SIZE = re.compile(r"\((\d+)(, ?\d+)?\)$")
_ONLY_FOR_THE_DATA_API = ("workgroup_name", "db_name", "db_user", "secret_arn", "aws_region", "endpoint")


def _name(doc: str, **metadata: Any) -> fields.String:
    return fields.String(validate=validate.Length(min=1), metadata={"doc": doc, **metadata})


class Redshift(CatalogExtractor):
    __doc__ = f"""Tables, views and procedures from every database of an Amazon Redshift cluster or Serverless workgroup.

    It runs a few bulk queries on the catalog for each part, and never reads a row of a table. It connects in one of
    these ways:

    | Keys | Connects | The AWS account also needs |
    |---|---|---|
    | `cluster_id`, `db_name`, `db_user` | By the Data API, as that user. | `redshift:GetClusterCredentials` |
    | `cluster_id`, `db_name` | By the Data API, as the AWS identity. | `redshift:GetClusterCredentialsWithIAM` |
    | `workgroup_name`, `db_name` | By the Data API, to Serverless. | `redshift-serverless:GetCredentials` |
    | `cluster_id` or `workgroup_name`, `db_name`, `secret_arn` | By the Data API, as the user in that secret. | `secretsmanager:GetSecretValue` |
    | `connection_url` | Directly, with TLS unless the URL sets `sslmode`. | No AWS account is used. |

    The Data API is called with the worker's default AWS credentials, which need `ExecuteStatement`, `DescribeStatement`,
    `GetStatementResult` and `CancelStatement` of `redshift-data`. The database user needs no grant, but `USAGE` on an
    external schema to see its tables. With metadata security on, it sees only what it has a grant on, and a table of
    which it sees only some columns has them marked `unknown`. A user whose password is stored as SHA-256 can log in only
    by the Data API.

    | Property | Holds |
    |---|---|
    | `database`, `schema`, `owner` | Names. |
    | `kind` | `table`, `view`, `materialized_view` or `foreign_table` (an external table). |
    | `columns` | `name`, `data_type`, `full_type`, `is_nullable`; and where set `length`, `default`, `description`. |
    | `primary_key`, `sort_key` | Column names, in the key's order. |
    | `distribution_key` | A column's name. |
    | `indexes` | The unique keys: `name`, `columns`, `unique`. |
    | `grants` | `user`, `privilege_types`, for the grants made to users and groups. Those made to roles are not read. |
    | `sql` | A view's query; or, of a late-binding or materialized view, the statement that made it. |
    | `location` | Where an external table's files are. |

    A `references` edge lists its `foreign_keys`. An ordinary view's `derived_from` edges come from the server's own
    dependencies. Those of a late-binding or materialized view are parsed from its SQL, where a name without a schema is
    linked only if one table of the database fits. The Data API cannot return SQL of over 60,000 bytes: such a view is a
    warning, and marks its lineage as unknown.

    A database that the user may not enter is a warning, unless the recipe names it. So is one that comes from a
    datashare: collect that where it is produced.

    A missing table is removed only if the user sees the whole catalog: it is a superuser, it was granted a role that has
    `ACCESS CATALOG`, or the server says that metadata security is off. Otherwise the table is kept with a warning until
    `--allow-removals`. So is a table of an external schema, which Lake Formation can hide without Redshift knowing.

    With `cluster_id`, URNs are Meteor's, and the scope plays no part. Without it they are
    `urn:redshift:{{scope}}:table:{{database}}[.{{schema}}].{{table}}`. `cluster_id` may stand beside `connection_url`, so
    that a recipe keeps its URNs when it stops using the Data API.

    ### Procedures

    With `column_lineage` or `query_log`, each is a [`procedure`](../../lineage.md#routines-triggers-and-policies) with
    the edges of its SQL and of the procedures that it calls. They take one query on `PG_PROC_INFO` for each database, and
    no grant. A missing one is removed as a table is. A name without a schema is linked only if one table of the database
    fits. Its lineage is marked as unknown if it has `EXECUTE`, `COPY`, `UNLOAD` or `ALTER TABLE ... APPEND`, or is over 60,000 bytes long on the Data API. `query_log` has the statements that it ran.

    ### External tables

    With [`warehouses`](../../lineage.md#warehouses), an external table is `derived_from` its table in Glue or in a Hive
    metastore, with `same_columns`. An entry's `service` is `glue` or `hive`, and its `connection` an external schema.

    ### The query log and usage

    Both keys read the `SYS_` views, which keep about 7 days, so run the recipe more often than that. They need
    `ALTER USER ... SYSLOG ACCESS UNRESTRICTED` or the role `sys:monitor`. Without that `query_log` fails, and `usage` warns.

    `query_log` reports these [queries](../../lineage.md#queries-and-procedures):

    | Statements | Query |
    |---|---|
    | `INSERT`, `MERGE`, `UPDATE`, `CREATE TABLE ... AS` | One for each distinct statement, however long. |
    | `COPY` from S3 | One for each table, `derived_from` the files at each path. One into a temporary table is not followed. |
    | `COPY` by a manifest | The same, for the files that its last run read, from `SYS_LOAD_DETAIL`. If that has lost them, the lineage is unknown. |
    | `UNLOAD` | One for each path, which `generates` the files there. It has column lineage. |

    {PATHS_MANUAL}

    The log does not have the search path, so a name without a schema is linked only if one table of the database fits.
    `ALTER TABLE ... APPEND` is not followed.

    `usage` gives a stored table `usage_count` and `last_used`, from the queries that scanned it, also through a view. A
    query that was answered from the cache does not count. With `GRANT SELECT ON svv_table_info`, a table that is not
    empty also has `total_rows` and `size_bytes`.

    ### From Meteor

    - It runs SQL, where Meteor called `ListDatabases`, `ListTables` and `DescribeTable`. Add the permissions above.
    - Each database gives its own tables, and system schemas are left out. Outside `public` the URN has the schema, and
      a name that holds `.` or `"` is quoted as in SQL.
    - A column's `description` is its comment, and only a column of text has a `length`.
    - A database that fails for any reason but access fails the run.
    """  # noqa: E501

    service = "redshift"
    drivers = dict.fromkeys(("boto3", "psycopg", "sqlglot"), "meteor-tasks[redshift]")
    tags = ("database", "sql", "aws")
    tested_against = (
        "a real PostgreSQL 15 with stand-ins for Redshift's own system views, both directly and behind a fake Data API"
        " that is held to botocore's model; and Meteor's recorded output. Not Redshift itself. The stand-ins' columns"
        " were checked against Redshift's documentation and against the queries of DataHub, OpenMetadata and others."
        " Not confirmed: `obj_description` on `PG_PROC_INFO`, whose failure is only a warning"
    )
    entities = {
        "table": "urn:redshift:{cluster_id}:table:{cluster_id}.{database}[.{schema}].{table}",
        "query": "urn:redshift:{cluster_id}:query:{fingerprint}",
        "procedure": "urn:redshift:{cluster_id}:procedure:{database}[.{schema}].{procedure}({types})",
    }
    edges = {
        "references": "table → table",
        "derived_from": "view, external table, query or procedure → table",
        "generates": "query or procedure → table",
        "calls": "procedure → procedure",
    }
    system_databases = ("template0", "template1", "padb_harvest", "sys:internal", "awsdatacatalog")

    class Config(CatalogConfig):
        cluster_id = _name("A provisioned cluster's identifier.", example="my-cluster", address=True)
        workgroup_name = _name("A Serverless workgroup's name or ARN, in place of `cluster_id`.", address=True)
        db_name = _name("For the Data API: the database in which reading starts.", example="dev")
        db_user = _name("The cluster's user to get temporary credentials for.")
        secret_arn = _name("A secret in Secrets Manager that holds a user and a password, in place of `db_user`.")
        aws_region = fields.String(
            validate=validate.Regexp(r"[a-z0-9-]+\Z", error="must be a region such as us-east-1"),
            metadata={
                "doc": "By default, that of the worker's AWS environment.",
                "example": "us-east-1",
                "address": True,
            },
        )
        endpoint = Url(
            schemes=("http", "https"), metadata={"doc": "A private endpoint of the Data API.", "address": False}
        )
        connection_url = Url(
            schemes=("redshift", "postgres", "postgresql"),
            validate=direct.check_url,
            metadata={
                "doc": "In place of the Data API: `redshift://user:password@host:5439/dev`, with libpq's options."
            },
        )
        password = Secret(metadata={"doc": "The password as it is, in place of a percent-encoded one in the URL."})
        query_log = query_log_field("Report the statements in `SYS_QUERY_HISTORY` that fill tables.")
        query_log_days = query_log_days_field()
        usage = usage_field()
        warehouses = warehouses_field()
        timeout = Duration(load_default=300.0, metadata={"doc": "How long one query may take.", "tuning": True})

        @validates_schema
        def _one_way_in(self, config: dict[str, Any], **_: Any) -> None:
            if "connection_url" in config:
                if key := next(filter(config.__contains__, _ONLY_FOR_THE_DATA_API), None):
                    raise ValidationError("is for the Data API, and cannot be used together with connection_url", key)
            elif ("cluster_id" in config) == ("workgroup_name" in config):
                raise ValidationError("give one of cluster_id, workgroup_name and connection_url", "cluster_id")
            elif "db_name" not in config:
                raise ValidationError("is required for the Data API", "db_name")
            elif "password" in config:
                raise ValidationError("goes with connection_url; for the Data API, use secret_arn", "password")
            elif "db_user" in config and (
                key := next(filter(config.__contains__, ("workgroup_name", "secret_arn")), None)
            ):
                raise ValidationError(f"cannot be used together with {key}, which decides the user", "db_user")

    DATABASES, SCHEMAS, NAMES = catalog.DATABASES, catalog.SCHEMAS, catalog.NAMES
    TABLES, COLUMNS, NAMESAKES = catalog.TABLES, catalog.COLUMNS, catalog.NAMESAKES
    PRIMARY_KEYS, FOREIGN_KEYS, INDEXES = catalog.PRIMARY_KEYS, catalog.FOREIGN_KEYS, catalog.UNIQUE_KEYS

    # In Redshift, a backslash in a string always starts an escape.
    syntax = Syntax(literal=lambda text: "'" + text.replace("\\", "\\\\").replace("'", "''") + "'")
    # With names of 127 bytes, a statement stays under the Data API's 100 KB.
    names_at_once = 250

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._is_direct = "connection_url" in config
        self._home = (direct.database_in(config["connection_url"]) or "dev") if self._is_direct else config["db_name"]

    @contextmanager
    def connected(self, ctx: Context) -> Iterator[Ask]:
        """Each database has a catalog of its own, so a query goes to the database that it is about."""
        with ExitStack() as stack:
            if self._is_direct:
                sessions = Sessions(partial(direct.session, ctx, self.config), stack)
            else:
                sessions = Sessions(stack.enter_context(data_api.connected(ctx, self.config)).session, stack)
            yield Ask(lambda *statement: sessions.of(self._home)(*statement), self.syntax, sessions.of)

    def reader(self, ctx: Context) -> RedshiftReader:
        return RedshiftReader(ctx, self)

    def parts(self, ctx: Context) -> list[Part]:
        parts = super().parts(ctx)
        return parts + ([{"transfers": shadowed_in(parts)}] if self.config.get("query_log") else [])

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        if "transfers" in part:
            with self.reader(ctx) as reader:
                lookup = Lookup(reader.find_tables, self.collects)
                fills = Fills(self._own(ctx), lookup, partial(self.urn, ctx), part["transfers"])
                add_transfers(ctx, fills, reader.log())
            yield from fills.records()
        elif "start" not in part:
            yield from map(self._with_cluster_urns, super().extract(self._own(ctx), part))
        else:
            for record in super().extract(ctx, part):
                # The log names only the stored tables that were scanned.
                if "usage" in part and record.entity.properties["kind"] != "table":
                    del record.entity.properties["profile"]
                yield record

    def record(self, ctx: Context, table: Table) -> Record:
        elsewhere = table.extra.pop("elsewhere", None)
        record = super().record(ctx, table)
        if elsewhere:
            connection = ToolConnection(table.name.schema, elsewhere["service"])
            own = TableRef(None, elsewhere["databasename"], table.name.table)
            if target := Warehouses(ctx, self.config).urn(connection, own):
                record.edges.append(Edge("derived_from", record.entity.urn, target, {"same_columns": True}))
            else:
                record.mark_unknown("lineage")
        return record

    def keeps_unseen_for(self, ctx: Context, urn: str) -> timedelta | None:
        return super().keeps_unseen_for(self._own(ctx), urn)

    def is_named(self, database: str) -> bool:
        return database == self._home or super().is_named(database)

    def select(self, ask: Ask, query: str, names: list[TableName]) -> dict[TableName, list[Row]]:
        """`pg_catalog` has no external tables, and no columns of late-binding views."""
        queries = {
            self.TABLES: [query if self._is_direct else catalog.TABLES_WITHOUT_LONG_SQL, catalog.EXTERNAL_TABLES],
            self.COLUMNS: [query, catalog.EXTERNAL_COLUMNS, catalog.LATE_BINDING_COLUMNS],
        }
        found: dict[TableName, list[Row]] = {}
        for each in queries.get(query, [query]):
            found |= super().select(ask, each, [name for name in names if name not in found])
        return found

    def table(self, name: TableName, row: Row) -> Table:
        table = super().table(name, row)
        # A bare name need not be in the view's own schema.
        table.sql, table.defaults = table.sql.strip(), Defaults(name.database)
        if catalog.is_materialized(table.sql):
            table.kind = "materialized_view"
        if row.get("hides_columns"):
            table.unknown.add("columns")
        grants = catalog.grants(row.get("acl") or "")
        table.extra = {"owner": row.get("owner"), "grants": grants, "location": row.get("location")}
        return table

    def column(self, row: Row) -> Column:
        size, kind = _SIZE.search(row["full_type"]), _SIZE.sub("", row["full_type"])
        length = size[1] if size and "char" in kind else None
        return super().column(row | {"data_type": kind, "character_maximum_length": length})

    def tables(self, ctx: Context, ask: Ask, names: list[TableName]) -> dict[TableName, Table]:
        tables = super().tables(ctx, ask, names)
        stored = sorted(name for name in tables if tables[name].kind == "table")
        for name, rows in self.select(ask, catalog.LAYOUT, stored).items():
            tables[name].extra["distribution_key"] = next((it["column_name"] for it in rows if it["distributes"]), None)
            tables[name].extra["sort_key"] = [it["column_name"] for it in rows if it["ordinal_position"]]
        if self.config.get("usage"):
            self._add_sizes(ctx, ask, [tables[name] for name in stored])
        if self.config["warehouses"] and (external := [it for it in tables.values() if it.kind == "foreign_table"]):
            schemas = {it["schemaname"]: it for it in ask(catalog.EXTERNAL_SCHEMAS, database=names[0].database)}
            for table in external:
                table.extra["elsewhere"] = schemas.get(table.name.schema)
        # The server has no dependencies of the views that it keeps as written, so their SQL is parsed.
        views = sorted(name for name, table in tables.items() if table.sql and not catalog.is_as_written(table.sql))
        dependencies = self.select(ask, catalog.READS, views)
        for view in map(tables.__getitem__, views):
            for row in dependencies.get(view.name, ()):
                if not self._service.is_system_schema(row["target_schema"]):
                    read = TableName(view.name.database, row["target_schema"], row["target_table"])
                    view.reported_as[read._replace(schema="") if row["is_bare"] else read] = read
            view.reads = sorted(view.reported_as)
        return tables

    def _add_sizes(self, ctx: Context, ask: Ask, tables: list[Table]) -> None:
        try:
            sizes = self.select(ask, catalog.SIZES, [table.name for table in tables])
        except Permanent as error:
            if "permission denied for" not in str(error):
                raise
            ctx.warn_count("tables have no size: run GRANT SELECT ON svv_table_info in their database", len(tables))
            return
        for table in tables:
            for row in sizes.get(table.name, ()):
                table.extra["profile"] = usage_profile(row["total_rows"], row["blocks"] * 2**20)

    # Meteor's URN is PostgreSQL's, with the cluster as the scope and again before the database.

    def urn(self, ctx: Context, name: TableName, kind: str = "table") -> str:
        if "cluster_id" not in self.config or kind != "table":
            return super().urn(self._own(ctx), name, kind)
        return self._urn_start + dotted(name.database, None if name.schema == "public" else name.schema, name.table)

    def name_in(self, ctx: Context, urn: str, kind: str = "table") -> TableName:
        if "cluster_id" not in self.config or kind != "table":
            return super().name_in(self._own(ctx), urn, kind)
        path = split_table_urn("postgres", "", urn.replace(self._urn_start, "urn:postgres::table:", 1), kind) or ()
        return TableName(*path) if len(path) == 3 else TableName("", "", "")

    def _own(self, ctx: Context) -> Context:
        return replace(ctx, scope=self.config.get("cluster_id", ctx.scope))

    def _with_cluster_urns(self, record: Record) -> Record:
        """The kit has named its tables with the cluster as the scope alone."""
        if "cluster_id" in self.config:
            plain = f"urn:redshift:{self.config['cluster_id']}:table:"
            for edge in record.edges:
                edge.target_urn = edge.target_urn.replace(plain, self._urn_start, 1)
                for column in edge.properties.get("columns", ()):
                    column["into"] = column["into"].replace(plain, self._urn_start, 1)
        return record

    @property
    def _urn_start(self) -> str:
        return "urn:redshift:{0}:table:{0}.".format(self.config["cluster_id"])
