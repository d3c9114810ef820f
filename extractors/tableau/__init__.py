from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast
from urllib.parse import quote

from marshmallow import fields, validate

from meteor_tasks.extractors.tableau import queries
from meteor_tasks.extractors.tableau.datasources import published
from meteor_tasks.extractors.tableau.records import datasource_record
from meteor_tasks.extractors.tableau.session import TableauClient
from meteor_tasks.extractors.tableau.workbooks import WorkbookLineage
from meteor_tasks.plugin import (
    Context,
    Missing,
    Part,
    Record,
    Secret,
    Selection,
    Unknown,
    chunks,
    parallel_map,
    present,
    selection_fields,
)
from meteor_tasks.plugin.dashboards import (
    Ask,
    Chart,
    Dashboard,
    DashboardConfig,
    DashboardExtractor,
    Listed,
    Owner,
    Reading,
    dashboards_per_part_field,
)
from meteor_tasks.plugin.http import HttpClient, JsonObject, RestConfig, as_email, dig, pick_times

#: Marks a published data source in the list, whose other items are workbooks.
_DATASOURCE = {"is_datasource": True}
#: Few, since Tableau limits a query's nodes and time.
_WORKBOOKS_AT_ONCE = 10


class Tableau(DashboardExtractor):
    """Workbooks and published data sources from Tableau Server or Cloud, with their owners and their lineage.

    A workbook is a `dashboard`, with `id`, `name`, `project_name`, `uri`, `owner_id`, `owner_name`, `owner_email`,
    `create_time`, `update_time`, `url` and `charts`. Each chart is a sheet, with `urn`, `id`, `name`, `dashboard_urn`,
    `source`, `create_time` and `update_time`. Every sheet is a chart, whether or not a dashboard of the workbook shows
    it. A user's URN holds their e-mail address, or else their username.

    A published data source is a `datasource`. It has a workbook's properties without the times and the charts, and
    `certified`. Its `columns` are its fields. A calculated field's `generated` is its formula, with `?` for each text,
    date and number, and no comment. `sql` is its custom SQL. `include.projects` and `exclude.projects` choose data
    sources too, and a recipe with `include.workbooks` collects none.

    In `warehouses`, `connection` is the `host:port` of the database's server, or its host for every server there.
    Without an entry, tables get Meteor's scope, `host:port`. Files, extracts and web connectors keep Meteor's URNs,
    which no extractor emits.

    ### Lineage

    Data flows from a table's column to a data source's field, and on to a sheet, so `meteor impact` on the column names
    both. A sheet reads its tables directly if its data source is embedded in the workbook, or is not collected. A
    workbook has an edge to every table behind it, and to each published data source that it uses.

    With `column_lineage`, a chart has `upstreams`, `uses`, and `columns`: those behind its fields, by the URN of their
    table. Its `uses` also has what its data source filters on, and all that custom SQL names. Custom SQL is traced here,
    so its tables are found even if Tableau cannot read it.

    | Marked as unknown | When |
    |---|---|
    | `lineage` | A table is hidden or on a linked server. Custom SQL cannot be parsed. A workbook's fields cannot be read. |
    | `column_lineage`, with no `uses` on the edges | A data source joins, relates or unites tables, or a sheet blends data sources: Tableau does not report the keys. A flow or a virtual connection lies between. A name in custom SQL could belong to two tables, or its `*` is not all that it selects from one table. |

    Such a data source, if it is published, still says which columns each field is made from. So `meteor impact` names
    the sheets that use the column for certain, and says that the others may be affected. On an embedded one, all its
    sheets may be affected.

    Ten workbooks share each request. If that fails, as at Tableau's limit on nodes or on time, each is asked for alone.

    ### Signing in

    Give a personal access token as `token_name` and `token_secret`, or `username` and `password`, or a session's
    `auth_token`. All the parts of a run share one session, whose token is passed between them encrypted with the
    token's secret or the password. Tableau ends a token's session when the token signs in again, so give each recipe a
    token of its own. A run signs out at its end, unless it is cut short, as by `--limit`.

    The Metadata API must be on. With the role **Site Administrator Explorer** the account sees everything. What
    Tableau hides from another account is counted in the result. Where a site is set to leave hidden things out
    of its replies, only an administrator can collect from it.

    `removals` removes a workbook or a data source only when Tableau tells an administrator that it is gone. With
    `auth_token`, the session must be on the site that `site_id` or `sitename` names. It removes no user, since other
    sources may use the same URN.

    ### From Meteor

    - Every workbook is read once, whatever its project is called, and `auth_token` works.
    - Throttling is waited out. A workbook whose reply has errors, or is cut short, is named and fails the run.
    - A table's URN is the one that its own extractor gives it, with its schema, and each has one edge.
    - Owners are emitted as `user` entities. A workbook without an owner has no `owned_by` edge.
    """  # noqa: E501

    tested_against = "workbooks recorded from a 2021 server, and a fake that follows the Metadata API's schema"
    entities = {
        "dashboard": "urn:tableau:{scope}:workbook:{id}",
        "datasource": "urn:tableau:{scope}:datasource:{id}",
        "user": "urn:user:{id}",
    }
    roles = {"datasource": "semantic_model"}
    edges = {
        "derived_from": "dashboard or datasource → table or datasource",
        "owned_by": "dashboard or datasource → user",
    }

    class Config(DashboardConfig, RestConfig):
        version = fields.String(
            required=True,
            validate=validate.Regexp(r"\d+\.\d+\Z", error="must be a version of the REST API, such as 3.22"),
            metadata={"doc": "The version of the REST API.", "example": "3.22"},
        )
        sitename = fields.String(
            load_default="",
            metadata={"doc": "The site's name as it appears in URLs, if it is not the default site.", "address": True},
        )
        token_name = fields.String(metadata={"doc": "The name of a personal access token.", "example": "meteor"})
        token_secret = Secret(metadata={"doc": "Its secret.", "example": "change-me"})
        username = fields.String(metadata={"doc": "The account to sign in as."})
        password = Secret(metadata={"doc": "Its password."})
        auth_token = Secret(metadata={"doc": "A session to use in place of signing in."})
        site_id = fields.String(metadata={"doc": "The id of the site of `auth_token`.", "address": True})
        include, exclude = selection_fields("projects", "workbooks")  # type: ignore[assignment]
        dashboards_per_part = dashboards_per_part_field()
        logins = [("auth_token",), ("token_name", "token_secret"), ("username", "password")]

    def connect(self, ctx: Context) -> HttpClient:
        return TableauClient(ctx, self.config)

    def after_parts(self, ctx: Context) -> None:
        with TableauClient(ctx, self.config) as api:
            api.sign_out()

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        super().confirm_removals(ctx, missing)
        self.after_parts(ctx)

    def list(self, api: HttpClient) -> Iterator[Listed]:
        selection = Selection(self.config, "projects", "workbooks")
        for item in queries.listed(api, "workbooks"):
            # One without a name is hidden, which `read` reports.
            if item["name"] is None or selection.allows(item["projectName"] or "", item["name"]):
                yield Listed(item["id"])
        for item in queries.listed(api, "publishedDatasources"):
            if item["name"] is None:
                api.ctx.warn_count("data sources are hidden from this account")
            elif self._collects(item, selection):
                yield Listed(item["id"], _DATASOURCE)
        selection.require_matches()

    def list_in_order(self, api: HttpClient) -> Sequence[Listed]:
        """Data sources come last, as they do in a part, so that the size of the parts does not change the order."""
        return sorted(super().list_in_order(api), key=lambda it: bool(it.data))

    def _collects(self, source: JsonObject, selection: Selection | None = None) -> bool:
        """Whether a published data source gets a record."""
        if source["name"] is None or self.config["include"].get("workbooks"):
            return False
        return (selection or Selection(self.config, "projects")).allows(source["projectName"] or "")

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        site, items = self.site(ctx, api), self.dashboards_in(api, part)
        for workbooks in chunks((it for it in items if not it.data), _WORKBOOKS_AT_ONCE * self.config["concurrency"]):
            self._read_ahead(site, [str(it.id) for it in workbooks])
            yield from self.dashboard_records(site, workbooks)
        for _, records in self.read_each(site, "datasource", self._read_datasource, [it for it in items if it.data]):
            yield from records

    def _read_ahead(self, site: Reading, ids: Sequence[str]) -> None:
        (ahead := queries.read_ahead(site)).clear()
        with TableauClient(site.ctx, self.config, is_patient=False) as api:
            ask = partial(queries.all_about, api, with_fields=site.wants_columns)
            for found in parallel_map(ask, chunks(ids, _WORKBOOKS_AT_ONCE), self.config["concurrency"]):
                ahead |= found

    def read(self, reading: Reading, listed: Listed) -> Dashboard | None:
        found = queries.by_ids(reading, "workbooks", [str(listed.id)])
        if not found or (workbook := found[0])["name"] is None:
            reading.ctx.warn_count("workbooks are hidden from this account, or were deleted during the run")
            return None
        lineage = WorkbookLineage(reading, workbook, self._collects)
        charts = [
            Chart(
                reading.ctx.urn("sheet", sheet["id"]),
                sheet["name"] or "",
                {"id": sheet["id"]} | _times(sheet) | lineage.sheets.get(sheet["id"], {}),
            )
            for sheet in sorted(workbook["sheets"], key=lambda sheet: sheet["id"])
        ]
        properties = _properties(workbook) | present(url=self._url("workbooks", workbook))
        owners, unknown = _owners(reading, workbook, "workbooks")
        description = workbook["description"]
        return Dashboard(workbook["name"], charts, properties, description, owners, lineage.upstreams, unknown=unknown)

    def _read_datasource(self, reading: Reading, listed: Listed) -> Sequence[Record]:
        if not (source := published(reading, str(listed.id))):
            reading.ctx.warn_count("data sources were deleted during the run")
            return []
        about = source.about
        properties = _properties(about) | present(url=self._url("datasources", about))
        owners, unknown = _owners(reading, about, "data sources")
        record = datasource_record(reading, source, properties, self._collects)
        return [*self.with_owners(reading.ctx, record.mark_unknown(*unknown), owners)]

    def _url(self, kind: str, item: JsonObject) -> str | None:
        """A page names its site, which a recipe that has only `site_id` does not tell."""
        site = self.config["sitename"]
        number = item.get("vizportalUrlId") or (item["uri"] or "").partition(f"/{kind}/")[2]
        if not number or (self.config.get("site_id") and not site):
            return None
        return f"{self.config['host'].public()}/#{site and f'/site/{quote(site)}'}/{kind}/{number}"

    def why_keep(self, ask: Ask, type: str, id: str) -> str | None:
        if type == "user":
            return self.why_keep_user(ask, id)
        api = cast(TableauClient, ask.api)
        if not api.is_administrator:
            return "Tableau tells hidden from deleted only to an administrator, and the account is not one"
        if not api.is_on_named_site:
            return "`auth_token` is not a session on the site that `site_id` or `sitename` names"
        kind, words = ("workbooks", "workbooks") if type == "dashboard" else ("publishedDatasources", "data sources")
        return f"Tableau still has these {words}" if queries.exists(api, kind, id) else None


def _properties(item: JsonObject) -> JsonObject:
    paths = {"id": "id", "name": "name", "project_name": "projectName", "uri": "uri"}
    paths |= {f"owner_{key}": f"owner.{key}" for key in ("id", "name", "email")}
    return {key: dig(item, path) or "" for key, path in paths.items()} | _times(item)


def _owners(reading: Reading, item: JsonObject, words: str) -> tuple[list[Owner], Sequence[Unknown]]:
    """Its owner, or what is unknown for want of one."""
    if login := dig(item, "owner.email") or dig(item, "owner.username"):
        return [Owner(login, item["owner"]["name"], as_email(login))], ()
    if item.get("owner", {}) is None:
        return [], ()
    reading.ctx.warn_count(f"{words} have no owner: the site hides its users from this account")
    return [], ("owners", "properties")


def _times(item: JsonObject) -> JsonObject:
    return pick_times(item, create_time="createdAt", update_time="updatedAt")
