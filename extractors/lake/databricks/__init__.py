import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from marshmallow import ValidationError, fields, validates_schema

from meteor_tasks.extractors.lake.databricks import recorded
from meteor_tasks.extractors.lake.databricks.reader import UnityCatalog, classify
from meteor_tasks.extractors.lake.tables import (
    FILES_MANUAL,
    LakeConfig,
    LakeExtractor,
    concurrency_field,
)
from meteor_tasks.plugin import (
    Context,
    Duration,
    Edge,
    Ignored,
    Missing,
    Part,
    Record,
    Secret,
    SecretUrl,
    Url,
    chunks,
    present,
    selection_fields,
)
from meteor_tasks.plugin.http import Bearer, HttpClient, HttpConfig, OAuth2, url_field
from meteor_tasks.plugin.tables import (
    PATHS_MANUAL,
    Span,
    Table,
    TableName,
    query_log_days,
    query_log_days_field,
    set_tags,
    usage_field,
)

#: Entra's id for Azure Databricks, which is the same in every tenant.
_ENTRA_SCOPE = "2ff814a6-3304-4ab8-85cb-cd0e6f879c1d/.default"
_SERVICE_PRINCIPAL = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
#: What a pipeline keeps beside a materialized view or a streaming table: its rows, and the pipeline's log.
_INTERNAL_TABLE = re.compile(r"(__materialization_mat_).*|(event_log_)[\da-f]{8}(?:_[\da-f]{4}){3}_[\da-f]{12}")


class Databricks(LakeExtractor):
    __doc__ = f"""Tables, views and their owners in Unity Catalog, through its REST API, and the lineage that it records.

    No SQL warehouse is started, unless `query_log`, `usage` or `tags` is on.

    It also reads the open-source Unity Catalog server. Catalogs are `databases` in `include` and `exclude`. The
    catalogs `system` and `samples` and each `information_schema` are read only when named. So are a pipeline's own
    tables, `__materialization_mat_*` and `event_log_<id>`: an entry of `include.tables` must spell out that prefix. The
    legacy `hive_metastore` is not part of the API.

    A table has `kind`, `table_type`, `format`, `location`, `columns`, `partition_keys`, `primary_key`, `create_time`,
    and a `profile` with the counts of its last `ANALYZE` and `last_altered`. That is when its definition changed: the
    API does not say when its data did. The fields of a struct are its column's own `columns`. A view has its `sql`, and
    is `derived_from` the tables that Unity Catalog says it depends on.
    {FILES_MANUAL}\
    Only external tables get this edge, since nothing but Databricks should read a managed table's files.

    ### Recorded lineage, usage and tags

    These come from the system tables, through the SQL warehouse `warehouse_id`, which is billed while it runs.

    | Key | Reads | Gives |
    |---|---|---|
    | `query_log` | `system.access.table_lineage` and `column_lineage` | A `query` for each job, notebook or pipeline and each table that it filled in the last `query_log_days`, in any language. A `dashboard` for each one that read a table of the recipe. |
    | `usage` | `system.access.table_lineage` | `usage_count` and `last_used`, from the recorded reads, also through a view. |
    | `tags` | `system.information_schema` | The `tags` of tables and columns, as `name` or `name.value`. Those of catalogs and schemas are not read. |

    - A query has `run_by`, such as `job`, and `run_by_id`. Statements that ran outside any of these share one query
      for each table.
    - Its edges have the `columns` that values come from, and no `uses`: Databricks does not record the columns that
      only join or filter. So `impact` says that it *may* break without any other column of its sources.
    - A dashboard's edges are alike, with the columns that it read. It is named `dashboard ID` unless the account may
      view it in this workspace. A legacy dashboard always is.
    - A source that is gone or hidden gets no edge, and marks the lineage as unknown.
    - Databricks records only what it can infer. A job, notebook or saved query that only reads is counted by `usage`,
      and is not reported.
    - A path on a volume is only listed, in `paths`.

    {PATHS_MANUAL}

    `query_log` runs two statements for each catalog, two for dashboards, and one more for each 100,000 rows.

    ### Privileges

    `BROWSE` on each catalog; or `USE CATALOG`, `USE SCHEMA` and `SELECT`. What a view's reply leaves out is marked
    `unknown`. `removals` takes away only the tables that Unity Catalog says do not exist, and keeps those of a catalog
    that vanished whole, which may only have been unbound from the workspace.

    `query_log`, `usage` and `tags` need `CAN USE` on the warehouse and `USE CATALOG` on `system`; the first two also
    `USE SCHEMA` and `SELECT` on `system.access`. Without them `usage` warns, and the others fail the run.

    A service principal of Microsoft Entra logs in with `tenant_id` too. It must have been added to the workspace.
    """  # noqa: E501

    service = "databricks"
    tags = ("lake", "warehouse")
    tested_against = (
        "a fake, whose replies Unity Catalog's own API description judges; no real workspace. The queries on the system"
        " tables have run only in DuckDB, on tables whose columns were checked against Databricks' documentation and"
        " DataHub's queries; `direct_access` only against other projects' copies of that table. The calls for"
        " statements, dashboards and Entra's login were checked against `databricks-sdk` 0.180"
    )
    entities = {
        "table": "urn:databricks:{scope}:table:{catalog}.{schema}.{table}",
        "user": "urn:databricks:{scope}:user:{e-mail address or application id}",
        "group": "urn:databricks:{scope}:group:{name}",
        "query": "urn:databricks:{scope}:query:{fingerprint}",
        "dashboard": "urn:databricks:{scope}:dashboard:{id}",
    }
    edges = {
        "derived_from": "view, query or dashboard → table; table → its files",
        "generates": "query → table",
        "references": "table → table",
        "owned_by": "table → user or group",
    }

    class Config(LakeConfig, HttpConfig):
        host = url_field("The workspace's URL.", example="https://example.cloud.databricks.com")
        token = Secret(metadata={"doc": "A personal access token."})
        client_id = fields.String(metadata={"doc": "A service principal's id, in place of `token`."})
        client_secret = Secret(metadata={"doc": "Its OAuth secret."})
        tenant_id = fields.String(metadata={"doc": "The Entra tenant, if Entra made `client_id` and its secret."})
        login_url = Url(
            schemes=("http", "https"),
            load_default=SecretUrl("https://login.microsoftonline.com"),
            metadata={"doc": "Entra's URL, for a national cloud.", "address": False, "tuning": True},
        )
        warehouse_id = fields.String(metadata={"doc": "The SQL warehouse that reads the system tables."})
        query_log = fields.Boolean(metadata={"doc": "Report the lineage that Unity Catalog recorded. Off by default."})
        query_log_days = query_log_days_field()
        usage = usage_field()
        tags = fields.Boolean(metadata={"doc": "Give tables and columns their `tags`. Off by default."})
        query_timeout = Duration(
            load_default=900.0,
            metadata={"doc": "How long a query may take, with the start of the warehouse.", "tuning": True},
        )
        include, exclude = selection_fields("databases", "schemas", "tables")  # type: ignore[assignment]
        concurrency = concurrency_field()
        connect_timeout = Ignored("`timeout` covers connecting too.")  # type: ignore[assignment]

        @validates_schema
        def _has_one_login(self, data: dict[str, Any], **_: Any) -> None:
            if bool(data.get("client_id")) != bool(data.get("client_secret")):
                raise ValidationError("and client_id must be given together", "client_secret")
            if data.get("token") and data.get("client_id"):
                raise ValidationError("cannot be given with client_id", "token")
            if data.get("tenant_id") and not data.get("client_id"):
                raise ValidationError("needs client_id and client_secret", "tenant_id")

        @validates_schema
        def _has_a_warehouse(self, data: dict[str, Any], **_: Any) -> None:
            for key in ("query_log", "usage", "tags"):
                if data.get(key) and not data.get("warehouse_id"):
                    raise ValidationError("needs warehouse_id", key)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._owner_of: dict[TableName, str] = {}

    @contextmanager
    def reader(self, ctx: Context) -> Iterator[UnityCatalog]:
        auth = _login(self.config)
        # A URL from the browser's address bar ends with the workspace's id.
        host = self.config["host"].reveal().partition("?")[0]
        with HttpClient(ctx, self.config, base_url=host, auth=auth, classify=classify, wait_on_rate_limit=True) as api:
            yield UnityCatalog(ctx, self.config, api, self._owner_of)

    def wants(self, name: TableName) -> bool:
        return super().wants(name) and not self._is_left_out(name.table)

    def parts(self, ctx: Context) -> list[Part]:
        """Owners come in parts of their own, since one may own tables of many parts."""
        parts, size = super().parts(ctx), self.config["part_size"]
        spans = [(part, Span.of(part)) for part in parts]
        if self.config.get("tags") and spans:
            with self.reader(ctx) as reader:
                tags = recorded.tags(reader.warehouse)
            for part, span in spans:
                part["tags"] = {self.urn(ctx, name): tags[name] for name in span.names or () if name in tags}
        if self.config.get("query_log"):
            parts += [{"lineage": catalog} for catalog in sorted({span.database for _, span in spans})]
            parts += [{"dashboards": True}] if spans else []
        owners = sorted({owner for name, owner in self._owner_of.items() if owner and self.wants(name)})
        return parts + [{"owners": some} for some in chunks(owners, size)]

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        if "lineage" in part or "dashboards" in part:
            yield from self._recorded(ctx, part)
        elif "owners" not in part:
            for record in super().extract(ctx, part):
                set_tags(record, part.get("tags", {}).get(record.entity.urn, {}), str.lower)
                yield record
        for owner in part.get("owners", ()):
            kind = _owner_kind(owner)
            yield ctx.record(ctx.urn(kind, owner), kind, owner, present(email="@" in owner and owner))

    def record(self, ctx: Context, table: Table) -> Record:
        record = super().record(ctx, table)
        if owner := table.extra["owner"]:
            record.edges.append(Edge("owned_by", record.entity.urn, ctx.urn(_owner_kind(owner), owner)))
        return record

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        super().confirm_removals(ctx, missing)
        if missing.kept:
            for urn in missing:
                if ctx.split_urn(urn)[0] in ("user", "group"):
                    missing.keep(urn, "they may own tables that are hidden from the account")

    def keeps_unseen_for(self, ctx: Context, urn: str) -> timedelta | None:
        """A dashboard is known only from the log, as a query is."""
        is_dashboard = urn.startswith(ctx.urn("dashboard", ""))
        return timedelta(query_log_days(self.config)) if is_dashboard else super().keeps_unseen_for(ctx, urn)

    def urn_prefixes(self, ctx: Context, place: TableName) -> list[str]:
        """The owners too, since one may own only tables that were not read."""
        return [*super().urn_prefixes(ctx, place), ctx.urn("user", ""), ctx.urn("group", "")]

    def _recorded(self, ctx: Context, part: Part) -> Iterator[Record]:
        def urn_of(name: TableName) -> str | None:
            """What the recipe leaves out is not looked for."""
            return self.urn(ctx, name) if not self.collects(name) or reader.lists(name) else None

        with self.reader(ctx) as reader:
            lineage, days = recorded.Lineage(ctx, self.collects, urn_of), query_log_days(self.config)
            if "lineage" in part:
                yield from lineage.records(reader.warehouse, part["lineage"], days)
                return
            every = recorded.dashboards(reader.warehouse, days)
            ids = sorted(id for id, shown in every.items() if lineage.collects_any(shown.sources))
            names = reader.dashboard_names() if ids else {}
            yield from (lineage.dashboard(id, names.get(id) or f"dashboard {id}", every[id]) for id in ids)

    def _is_left_out(self, table: str) -> bool:
        if not (internal := _INTERNAL_TABLE.fullmatch(table)):
            return False
        prefix = internal[1] or internal[2]
        return not any(prefix in pattern for pattern in self.config["include"].get("tables", ()))


def _login(config: dict[str, Any]) -> Bearer | OAuth2 | None:
    if not config.get("client_id"):
        return Bearer(config["token"]) if config.get("token") else None
    if not config.get("tenant_id"):
        return OAuth2("/oidc/v1/token", config["client_id"], config["client_secret"], {"scope": "all-apis"})
    url = f"{config['login_url'].reveal().rstrip('/')}/{quote(config['tenant_id'], safe='')}/oauth2/v2.0/token"
    return OAuth2(url, config["client_id"], config["client_secret"], {"scope": _ENTRA_SCOPE}, credentials_in_body=True)


def _owner_kind(owner: str) -> str:
    return "user" if "@" in owner or _SERVICE_PRINCIPAL.fullmatch(owner) else "group"
