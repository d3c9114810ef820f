import re
from typing import Any

from marshmallow import fields

from meteor_tasks.extractors._dashboards import DashboardConfig, DashboardExtractor, Json, Site
from meteor_tasks.extractors._properties import present
from meteor_tasks.plugin import Context, PageNumber, Permanent, Record, Secret
from meteor_tasks.plugin.lineage import Table
from meteor_tasks.plugin.paging import dig
from meteor_tasks.plugin.warehouses import TEMPLATED, Connection

# The default order is by last change, which moves a dashboard that is saved while the pages are read.
_PAGE = "(order_column:dashboard_title,order_direction:asc,page:{page},page_size:{page_size})"
_PAGES = PageNumber(items="result", total="count", start=0, pack=lambda page: {"q": _PAGE.format(**page)})
_JINJA = re.compile(r"\{\{(?:[^{}]|\{[^{}]*\})*\}\}|\{%(?:(?!\{%).)*?%\}|\{#(?:(?!\{#).)*?#\}", re.S)


class Superset(DashboardExtractor):
    """Dashboards from Apache Superset, with their charts, their owners and the tables behind them.

    A dashboard has `published`, `url`, `slug`, `changed_by` and `charts`. Each chart has `urn`, `name`, `source`,
    `url`, `data_source`, `dashboard_urn`, `description`, `viz_type` and `upstreams`, the URNs of its tables.

    A physical dataset is one table. A virtual dataset's tables are read from its SQL, whose Jinja is not run.
    Edges to tables need an entry in `warehouses`, whose `connection` is the database's name or id in Superset.
    Where a dataset has no catalog, as before Superset 4.1, the entry must give the `database` too.

    The account needs to read dashboards, charts and datasets. It sees others' draft dashboards only as an Admin.

    ### From Meteor

    - Every page of dashboards is read, and an expired token is renewed.
    - A chart's URN holds its id on every version, and its `dashboard_urn` is the dashboard's URN.
    - Owners are emitted as `user` entities, and dashboards have lineage.
    - A dashboard that cannot be read fails the run, but the others are still delivered.
    """

    tested_against = "replies recorded from a real Superset 6.1"
    entities = {"dashboard": "urn:superset:{scope}:dashboard:{id}", "user": "urn:superset:{scope}:user:{id}"}

    class Config(DashboardConfig):
        username = fields.String(required=True, metadata={"doc": "The account to read as.", "example": "meteor"})
        password = Secret(required=True, metadata={"doc": "Its password.", "example": "change-me"})
        provider = fields.String(load_default="db", metadata={"doc": "What checks the password: `db` or `ldap`."})

    def connect(self, ctx: Context) -> Site:
        return _Site(ctx, self.config, ctx.http(self.config, base_url=self.config["host"], login=self._log_in))

    def _log_in(self, api: Any) -> dict[str, str]:
        account = {key: self.config[key] for key in ("username", "provider")}
        reply = api.post("/api/v1/security/login", account | {"password": self.config["password"].reveal()})
        if not (token := dig(reply, "access_token")):
            raise Permanent("the reply holds no token; check that `host` is a Superset server")
        return {"Authorization": f"Bearer {token}"}


class _Site(Site):
    def dashboards(self) -> list[Json]:
        return list(self.api.items("/api/v1/dashboard/", _PAGES, key="id"))

    def urn(self, listed: Json) -> str:
        return self.ctx.urn("dashboard", listed["id"])

    def records(self, listed: Json) -> list[Record]:
        urn = self.urn(listed)
        if not (reply := self.find(f"/api/v1/dashboard/{listed['id']}/charts", urn)):
            return []
        charts = [self._chart(chart, urn) for chart in sorted(reply["result"], key=_chart_id)]
        properties = {"charts": charts, "published": bool(listed.get("published"))}
        properties |= present(url=listed.get("url"), slug=listed.get("slug"), changed_by=listed.get("changed_by_name"))
        name = listed.get("dashboard_title") or f"dashboard {listed['id']}"
        tables = [table for chart in charts for table in chart.get("upstreams", ())]
        return self.with_owners(self.ctx.record(urn, "dashboard", name, properties), tables, listed.get("owners") or [])

    def _chart(self, chart: Json, urn: str) -> Json:
        source = dig(chart, "form_data.datasource") or ""
        dataset = re.fullmatch(r"(\d+)__table", source)
        return {
            "urn": self.ctx.urn("chart", _chart_id(chart)),
            "name": chart.get("slice_name") or "",
            "source": "superset",
            "url": chart.get("slice_url") or "",
            "data_source": chart.get("datasource") or source,
            "dashboard_urn": urn,
        } | present(
            description=chart.get("description"),
            viz_type=dig(chart, "form_data.viz_type"),
            upstreams=dataset and self._tables(dataset[1], urn),
        )

    def _tables(self, id: str, urn: str) -> list[str]:
        if not (dataset := self.find(f"/api/v1/dataset/{id}", urn, keep=_dataset)):
            return []
        if dataset["sql"]:
            sql = _JINJA.sub(lambda tag: TEMPLATED if tag[0][1] == "{" else " ", dataset["sql"])
            return self.warehouses.read_by(dataset["connection"], sql, urn, f"dataset {id}")
        table = self.warehouses.urn(dataset["connection"], Table(None, None, dataset["name"]))
        return [table] if table else []


def _chart_id(chart: Json) -> int:
    return int(chart.get("id") or chart["slice_id"])


def _dataset(reply: Json) -> Json:
    dataset = reply["result"]
    database = dataset["database"]
    connection = Connection(
        database["database_name"],
        database.get("backend", ""),
        database["id"],
        dataset.get("catalog"),
        dataset["schema"],
    )
    return {"name": dataset["table_name"], "sql": dataset.get("sql"), "connection": connection}
