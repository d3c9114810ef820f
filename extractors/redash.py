import re
from collections.abc import Iterator
from urllib.parse import quote

from meteor_tasks.plugin import Permanent, PluginError, Rejected, Secret, Selection, selection_fields
from meteor_tasks.plugin.dashboards import (
    Ask,
    Chart,
    ChartsConfig,
    ChartsExtractor,
    Dashboard,
    Listed,
    Owner,
    Reading,
    dashboards_per_part_field,
    only,
)
from meteor_tasks.plugin.http import (
    ApiKey,
    Auth,
    HttpClient,
    JsonObject,
    PageNumber,
    Reply,
    dig,
    pick,
    pick_times,
    url_field,
)
from meteor_tasks.plugin.lineage import TEMPLATED, ToolConnection

_PAGES = PageNumber(items="results", total="count", size=250)
_PARAMETER = re.compile(r"\{\{[^{}]*\}\}\}?")
#: How SQL on the data source "Query Results" names another query.
_OTHER_QUERY = re.compile(r"(?:join|from)\s+(?:cached_|param_)?query_(\d+)", re.I)
_DATABASE_KEYS = ("dbname", "db", "database", "projectId", "catalog")
#: Redash's types of data source whose names no other tool uses.
_ENGINES = {"pg": "postgres", "rds_mysql": "mysql", "mssql_odbc": "mssql", "redshift_iam": "redshift"}
_ENGINES |= {"bigquery_gce": "bigquery"}


class Redash(ChartsExtractor):
    """Dashboards from Redash, with their widgets, their owners and the tables behind their queries.

    A dashboard has `user_id`, `version`, `slug`, `is_archived`, `is_draft`, `tags`, `created_at`, `updated_at`, `url`
    and `charts`, one for each widget that shows a query. A chart has `urn`, `dashboard_urn`, `source`, `name`, `type`,
    `query_id`, `query_name`, `url`, `description` and `upstreams`, the URNs of its tables. No SQL is emitted.

    Each published query is an entity of type `chart`, with `tags`, `created_at`, `updated_at` and `url`, and edges to
    its tables and its owner. A widget is only a place on a dashboard, so the query has its record whether or not a
    widget shows it. If something behind it is forbidden, the run only warns.

    Tables are read from each query's SQL, from the queries that fill its dropdowns, and from those that it reads
    through Query Results. In `warehouses`, `connection` is the data source's name or id. Only an admin is shown a
    data source's database, so for any other user give the `database` there too.

    With `column_lineage`, an edge to a table has `uses`, the columns that the SQL names. The edge has no `uses` if the
    SQL has a `SELECT *`, a column name that could belong to two tables, or an unquoted parameter, which could expand to
    any SQL. Each widget's chart has its own `uses`, by the URN of the table.

    Use the API key of a user, not of a query. The user's groups need **View Only** on the data sources. Redash lists
    another user's dashboard only if it is not a draft and has a widget on one of those data sources. A widget on
    another data source fails the run, and its dashboard is delivered with the widget's URN in `hidden_charts`. Lineage
    is marked unknown if a query is hidden, is not SQL, or is not understood.

    `removals` removes a dashboard that Redash 9 or later says is archived, a query that is archived or unpublished,
    and a user who is disabled.

    ### From Meteor

    - Every page of dashboards is read.
    - Dashboards have charts and lineage, and owners are emitted as `user` entities. Queries are `chart` entities.
    """

    tested_against = "a fake that follows Redash's source"
    entities = {
        "dashboard": "urn:redash:{scope}:dashboard:{id}",
        "chart": "urn:redash:{scope}:chart:query-{id}",
        "user": "urn:redash:{scope}:user:{id}",
    }
    id_pattern = r"\d+"
    url_key = "base_url"

    class Config(ChartsConfig):
        base_url = url_field()
        api_key = Secret(required=True, metadata={"doc": "A user's API key.", "example": "change-me"})
        include, exclude = selection_fields("dashboards")  # type: ignore[assignment]
        dashboards_per_part = dashboards_per_part_field()

    def auth(self) -> Auth:
        return ApiKey("Authorization", self.config["api_key"])

    def classify(self, reply: Reply) -> PluginError | None:
        if reply.status == 404 and b"Please login" in reply.content:
            return Permanent("Redash refused `api_key`; use the key on the profile page of a user who is not disabled")
        return None

    def list(self, api: HttpClient) -> Iterator[Listed]:
        found = _all_items(api, "/api/dashboards")
        for item in Selection(self.config, "dashboards").filter(found, lambda item: item["name"]):
            yield Listed(item["id"], {"slug": item["slug"]})

    def read(self, reading: Reading, listed: Listed) -> Dashboard | None:
        if not (dashboard := _dashboard(reading, listed)):
            return None
        charts, hidden, site = [], [], self.config["base_url"].public()
        for widget in sorted(dashboard["widgets"], key=lambda widget: widget["id"]):
            urn = reading.ctx.urn("widget", widget["id"])
            if widget.get("restricted"):
                hidden.append(urn)
                cure = "give the user's group View Only on its data source or, if that was deleted, remove the widget"
                reading.ctx.skip(f"{urn} of {reading.urn}", cure)
            elif shown := widget.get("visualization"):
                charts.append(reading.chart(_widget, site, urn, shown))
        properties = only("user_id", "version", "slug", "is_archived", "is_draft")(dashboard)
        properties |= pick(dashboard, "tags") | pick_times(dashboard, "created_at", "updated_at")
        properties["url"] = site + dashboard["page"]
        return Dashboard(dashboard["name"], charts, properties, owners=_owners(dashboard), hidden_charts=hidden)

    def list_charts(self, api: HttpClient) -> Iterator[Listed]:
        # A query is a draft until someone publishes it, so most drafts are scratch work.
        return (Listed(query["id"], query) for query in _all_items(api, "/api/queries") if not query["is_draft"])

    def read_chart(self, reading: Reading, listed: Listed) -> Chart:
        query = listed.data
        properties = pick(query, "tags") | pick_times(query, "created_at", "updated_at")
        properties["url"] = f"{self.config['base_url'].public()}/queries/{listed.id}"
        tables = [*_tables(reading, query)]
        return Chart(reading.urn, query["name"], properties, query.get("description"), tables, owners=_owners(query))

    def why_keep_chart(self, ask: Ask, id: str) -> str | None:
        query = ask.api.find(f"/api/queries/{id}")
        is_gone = query and (query["is_archived"] or query["is_draft"])
        return None if is_gone else "Redash does not say that these queries are archived or unpublished"

    def why_keep_dashboard(self, ask: Ask, id: str) -> str | None:
        # Redash archives a dashboard in place of deleting it. Before version 9 this path takes a slug.
        dashboard = ask.api.find(f"/api/dashboards/{id}")
        is_archived = dashboard and dashboard["id"] == int(id) and dashboard["is_archived"]
        return None if is_archived else "Redash does not say that these dashboards are archived"

    def why_keep_user(self, ask: Ask, id: str) -> str | None:
        is_disabled = dig(ask.api.find(f"/api/users/{id}"), "is_disabled")
        return None if is_disabled else "Redash does not say that these users are disabled"


def _all_items(api: HttpClient, path: str) -> list[JsonObject]:
    """Oldest first, so that a new item does not push an older one to another page."""
    return api.items_twice(path, _PAGES, {"order": "created_at"}, key="id")


def _owners(item: JsonObject) -> list[Owner] | None:
    user = item.get("user") or {"id": item.get("user_id")}
    return [Owner(**only("id", "name", "email")(user))] if user["id"] else None


def _widget(reading: Reading, site: str, urn: str, shown: JsonObject) -> Chart:
    query = shown["query"]
    about = {"type": shown["type"], "query_id": query["id"], "query_name": query["name"]}
    about["url"] = f"{site}/queries/{query['id']}#{shown['id']}"
    description = shown.get("description") or query.get("description")
    return Chart(urn, shown["name"] or query["name"], about, description, list(_tables(reading, query)))


def _dashboard(reading: Reading, listed: Listed) -> JsonObject | None:
    """With the path of its `page`.

    Before version 9 both paths take a slug, which dashboards may share. Later ones do that with `legacy`.
    """
    slug = quote(listed.data["slug"], safe="")
    for key, page in ((listed.id, f"/dashboards/{listed.id}"), (f"{slug}?legacy", f"/dashboard/{slug}")):
        reply = reading.api.request("GET", f"/api/dashboards/{key}", ok=(200, 403, 404))
        if reply.status == 200 and reply.json()["id"] == listed.id:
            return dict(reply.json(), page=page)
    if reply.status == 200:
        raise Rejected(
            f"Redash gives another dashboard for its slug, {listed.data['slug']}; upgrade to Redash 9 or later"
        )
    return reading.report(f"/api/dashboards/{listed.id}", reply.status, None)


def _tables(reading: Reading, first: JsonObject) -> Iterator[str]:
    queries, seen = [first], {first["id"]}
    for query in queries:
        dropdowns = [each for each in dig(query, "options.parameters") or () if each.get("type") == "query"]
        others = [each["queryId"] for each in dropdowns if each.get("queryId")]
        sources = reading.find_shared("/api/data_sources", lambda listed: {each["id"]: each for each in listed}) or {}
        if not (source := sources.get(query["data_source_id"])):
            reading.count_unknown("queries have no lineage: their data source is gone or hidden from this user")
        elif source["type"] == "results":
            others += map(int, _OTHER_QUERY.findall(query["query"]))
        elif source.get("syntax", "sql") != "sql":
            reading.count_unknown(f"queries of {source['type']} are not SQL, and give no lineage")
        else:
            sql = _PARAMETER.sub(TEMPLATED, query["query"])
            yield from reading.link_sql(_connection(reading, source), sql, f"query {query['id']}")
        for id in sorted(set(others) - seen):
            seen.add(id)
            keep = only("id", "query", "data_source_id", "options")
            queries += filter(None, [reading.find_shared(f"/api/queries/{id}", keep)])


def _connection(reading: Reading, source: JsonObject) -> ToolConnection:
    options = reading.try_shared(f"/api/data_sources/{source['id']}", lambda reply: reply.get("options")) or {}
    database = next((options[key] for key in _DATABASE_KEYS if options.get(key)), None)
    engine, schema = _ENGINES.get(source["type"]) or source["type"], options.get("schema")
    if engine == "snowflake" and database:
        database, _, schema = database.upper().partition(".")  # Redash puts it into `USE` without quotes.
    return ToolConnection(source["name"], engine, source["id"], database, schema or None)
