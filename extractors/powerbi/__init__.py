from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from marshmallow import ValidationError, fields, validates_schema

from meteor_tasks.extractors.powerbi.m_sources import Sources
from meteor_tasks.extractors.powerbi.project import Project
from meteor_tasks.extractors.powerbi.scan import Scan, workspace_ids
from meteor_tasks.plugin import Context, LocalPath, Missing, Part, Record, Secret, TextMap, chunks, tuning_field
from meteor_tasks.plugin.http import Auth, HttpClient, HttpConfig, OAuth2, RestExtractor, url_field
from meteor_tasks.plugin.lineage import warehouses_field

_API, _SITE = "https://api.powerbi.com", "https://app.powerbi.com"


class PowerBi(RestExtractor):
    """Reports, semantic models and measures from Power BI's project files or its admin scan, with their lineage.

    | | With `path` | With a service principal |
    |---|---|---|
    | Reads | Every project (`.pbip`) under a folder: TMDL or `.bim`, and PBIR or the older `report.json` | The admin scan of all shared workspaces, or of `workspaces` |
    | A model's tables | Linked to the warehouse, column by column | Linked to the warehouse's tables; the scan names no source column |
    | A report | Its visuals are `charts`, each with `page`, `type`, `upstreams` and `uses` | It reads its whole model; the scan has no visuals |
    | Also | Relationships, as `references` | Dashboards with their tiles, owners, `workspace` and `url` |
    | The id in URNs | The folder's path under `path`, without `.Report` or `.SemanticModel` | The service's id |

    Data flows from a warehouse's table to a `model_table`, to a `measure`, to a visual. So `meteor impact` on a
    warehouse's column names the visuals that use it. Column lineage is always on. A `semantic_model` lists its `tables`
    and `measures`.

    A project's report may connect to a published model. If that model's files are under `path` too, say so, as in
    `published_models: {Sales: models/Sales}`. Otherwise the report's columns are unknown, and its edge goes to the URN
    that the scan gives that model, so give both recipes one `scope`.

    A visual uses its fields, the columns that sort them, the fields of its own, its page's and its report's filters,
    and the keys of the relationships between all their tables. A slicer's field counts for the slicer and the report,
    and not for the visuals that it filters. Bookmarks are not read, and a visual without a field is left out. One that
    names a field that its model lacks, as an old filter may, keeps its other `uses` and is marked unknown.

    No M is emitted, and no value of a filter. A measure's `sql` and a calculated column's `generated` hold their DAX,
    with `?` for each text and number, and no comment.

    ### Linking

    In `warehouses`, `connection` is the server as the query spells it, or its host alone. For ODBC it is the DSN, or
    else the server, and needs an entry of its own. Oracle needs `database`. Where a model names a Fabric lakehouse by
    its id, as with Direct Lake, that id is the `connection`, and its entry needs `database` too.

    ### Limits

    What is not followed is marked unknown, and counted in a warning.

    | Language | Followed | Unknown |
    |---|---|---|
    | M, sources | SQL Server, Direct Lake, PostgreSQL, MySQL, Oracle, Snowflake, BigQuery, Redshift, Athena, Databricks and ODBC, by navigation or SQL; other queries, functions, and parameters with their saved values | Files, web services, dataflows and other connectors; a name or SQL that is computed other than by joining texts with `&`; a query that is nested some 100 levels deep, or takes 200,000 steps |
    | Data sources, as Analysis Services has them | SQL Server's providers; in a `.bim`, structured ones for SQL Server, Oracle, PostgreSQL and MySQL; partitions of SQL on them | Other providers, and structured ones in TMDL |
    | M, columns | Steps that select, remove, rename, add, retype, replace, split, merge, filter, sort, group, append, join or expand. An appended column is taken to come from each table | The columns behind any other step, such as a pivot; the `uses` of SQL with a `*`, unless it reads one whole table |
    | DAX | Columns, measures, tables and user-defined functions, in measures, calculated columns and tables, calculation groups and row-level security. A table that is named alone uses none of its columns | A bare `[name]` that fits several tables; which column of a calculated table comes from which |
    | TMDL | Tabs, or up to four spaces for a level; tables that span files | A model with a file that cannot be read is skipped, and the error gives the file and line. A file may have 256 MiB |

    ### The service principal

    The app must have no Power BI permission that needs an admin's consent. It needs no role in any workspace. An admin
    turns on three tenant settings: read-only admin APIs for service principals, detailed metadata, and DAX and mashup
    expressions. Microsoft allows 30 lists of workspaces and 500 scans an hour, and a run waits when it meets a limit.

    A model that was not refreshed or republished since then has no tables in the scan. Its lineage is unknown, and the
    tables and measures that earlier runs saw are kept. `removals` removes no user.
    """  # noqa: E501

    tags = ("dashboard", "lineage")
    tested_against = "public project files, and a fake of the admin scan that follows Microsoft's API description"
    entities = {
        "report": "urn:powerbi:{scope}:report:{id}",
        "dashboard": "urn:powerbi:{scope}:dashboard:{id}",
        "semantic_model": "urn:powerbi:{scope}:semantic_model:{id}",
        "model_table": "urn:powerbi:{scope}:model_table:{model}.{table}",
        "measure": "urn:powerbi:{scope}:measure:{model}.{table}.{measure}",
        "user": "urn:powerbi:{scope}:user:{login}",
    }
    roles = {
        "report": "dashboard",
        "semantic_model": "semantic_model",
        "model_table": "semantic_model",
        "measure": "semantic_model",
    }
    edges = {
        "derived_from": "report, dashboard, semantic model, measure or model table → what it reads",
        "references": "model table → model table",
        "owned_by": "report or semantic model → user",
    }
    emits_once = ("user",)

    class Config(HttpConfig):
        path = LocalPath(metadata={"doc": "A folder of project files, at any depth.", "example": "powerbi"})
        published_models = TextMap(
            metadata={
                "doc": "By its name or id in the service, the id of a model under `path` that reports connect to."
            }
        )
        tenant_id = fields.String(metadata={"doc": "In place of `path`: the Entra tenant to scan.", "address": True})
        client_id = fields.String(metadata={"doc": "The service principal's application id."})
        client_secret = Secret(metadata={"doc": "Its secret."})
        workspaces = fields.List(fields.String(), metadata={"doc": "Scan only the workspaces with these ids."})
        warehouses = warehouses_field()
        host = url_field("The API's URL, for a national cloud.", default=_API)
        login_url = url_field("Entra's URL, for a national cloud.", default="https://login.microsoftonline.com")
        token_scope = fields.String(
            load_default="https://analysis.windows.net/powerbi/api/.default",
            metadata={"doc": "The scope of the token, for a national cloud."},
        )
        workspaces_per_part = tuning_field("How many workspaces one scan takes.", 100, 100)
        logins = [("path",), ("tenant_id", "client_id", "client_secret")]

        @validates_schema
        def _has_one_source(self, data: dict[str, Any], **_: Any) -> None:
            for key in ("tenant_id", "client_id", "client_secret", "workspaces"):
                if data.get("path") and data.get(key):
                    raise ValidationError("is for the scan, and does not go with `path`", field_name=key)

    def auth(self) -> Auth:
        config = self.config
        url = f"{config['login_url'].reveal().rstrip('/')}/{quote(config['tenant_id'], safe='')}/oauth2/v2.0/token"
        form = {"scope": config["token_scope"]}
        return OAuth2(url, config["client_id"], config["client_secret"], form, credentials_in_body=True)

    def parts(self, ctx: Context) -> Iterable[Part]:
        if self.config.get("path"):
            return Project(ctx, self.config).parts()
        with self.connect(ctx) as api:
            ids = self.config.get("workspaces") or workspace_ids(api)
        return [*chunks(sorted({id.lower() for id in ids}), self.config["workspaces_per_part"])]

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        if self.config.get("path"):
            return Project(ctx, self.config).records(part, Sources(ctx, self.config))
        return super().extract(ctx, part)

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        site = _SITE if self.config["host"].reveal().rstrip("/") == _API else ""
        return Scan(ctx, api, Sources(ctx, self.config), site).records(part)

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        for urn in missing:
            if ctx.split_urn(urn)[0] == "user":
                missing.keep(urn, "the scan does not say whether these users still exist")
