"""The extractors of HTTP APIs, on fakes that answer at once."""

import json
import re
from contextlib import contextmanager
from functools import partial

from benchmarks import service_sites
from benchmarks.plugins import made_up
from benchmarks.plugins.rows import over_http, plugin_row, to_file
from benchmarks.service_sites import OWNERS, WAREHOUSES
from tests.extractors import fake_confluence, fake_grafana, fake_notion, fake_optimus, fake_redash
from tests.support.project import plugin
from tests.support.web import web_server


def apis(rig, only=None):
    for extractor, (what, small, site) in SITES.items():
        if extractor in (only or SITES):
            yield plugin_row(rig, f"`{extractor}`, {{:,}} {what}", small, partial(_sides, rig, extractor, site))


@contextmanager
def _sides(rig, extractor, site, size):
    answer, config, records = site(size)
    with web_server(_remembered(answer)) as server:
        yield over_http(rig, server, to_file(rig, plugin(extractor, **config(server.url)), records))


def _remembered(answer):
    """A fake may search all its items for each request. So it answers each only once, in the round that warms up."""
    replies = {}

    def remembered(request):
        if (key := (request.target, request.body)) not in replies:
            reply = answer(request)
            is_json = isinstance(reply, dict | list)
            replies[key] = (200, json.dumps(reply).encode(), {"Content-Type": "application/json"}) if is_json else reply
        return replies[key]

    return remembered


# Each function below gives a fake, a function from its URL to the config, and the number of records.


def _shared(site, more_records):
    return site.answer, site.config, site.items + more_records


def _bigtable(size):
    def answer(request):
        *_, parent, name = request.path.split("/")
        if name == "instances":
            return {"instances": [{"name": f"instances/i{n}"} for n in range(10)]}
        if name == "tables":
            return {"tables": [{"name": f"tables/{made_up.name(n)}"} for n in range(int(parent[1:]), size, 10)]}
        families = enumerate(made_up.fields(int(name.rpartition("_")[2]))[:8], 1)
        return {"columnFamilies": {family: {"gcRule": {"maxNumVersions": k}} for k, family in families}}

    return answer, lambda url: {"endpoint": url, "project_id": "shop"}, size


def _confluence(size):
    def page(n):
        body = "".join(f"<p><b>{line}</b></p>" for line in re.findall(r"(?:\S+ ?){1,20}", made_up.text(n)))
        return fake_confluence.page(n, n % 5, body, made_up.fields(n)[:2], parentId=str(n // 10) if n > 9 else None)

    spaces = [fake_confluence.space(n, f"S{n}") for n in range(5)]
    fake = fake_confluence.FakeConfluence(spaces, map(page, range(size)))
    return fake, fake.config, size + len(spaces) + 1


def _couchdb(size):
    """The real server is built for x86 alone, and takes minutes to start under emulation."""

    def answer(request):
        database, _, call = request.path[1:].partition("/")
        if database == "_all_dbs":
            return list(map(made_up.name, range(size)))
        if call != "_all_docs":
            return {"doc_count": 300, "sizes": {"file": 4096}, "rows": [], "indexes": []}
        ids = [f"{k:03}" for k in range(300)][:: -1 if request.query["descending"] == "true" else 1]
        start = ids.index(json.loads(request.query["start_key"])) if "start_key" in request.query else 0
        n, page = int(database.rpartition("_")[2]), ids[start:][: int(request.query["limit"])]
        return {"rows": [{"id": id, "doc": made_up.document(n, int(id))} for id in page]}

    return answer, lambda url: {"connection_url": url}, size


def _gcs(size):
    times = {"timeCreated": "2026-01-02T03:04:05.678Z", "updated": "2026-02-03T04:05:06.789Z"}

    def answer(request):
        if request.path.endswith("/b"):
            return {"items": [{"name": made_up.name(n), "location": "EU", **times} for n in range(size)]}
        n = int(request.path.split("/")[-2].rpartition("_")[2])
        return {"items": [{"name": f"{key}.csv", "size": str(n), **times} for key in made_up.fields(n)]}

    return answer, lambda url: {"endpoint": url, "project_id": "shop", "extract_blob": True}, size


def _grafana(size):
    fake = fake_grafana.FakeGrafana()
    panels = [[fake_grafana.panel(k + 1, made_up.query(5 * n + k)) for k in range(1 + n % 5)] for n in range(size)]
    fake.dashboards = {f"d{n}": fake_grafana.classic(*panels[n]) for n in range(size)}
    return fake, lambda url: {"base_url": url, "api_key": fake_grafana.TOKEN} | WAREHOUSES, size + 3


_HTTP_SCRIPT = """
for page in response.body {
  for item in execute_request({url: request.URL + page})[0].body {
    emit({urn: "urn:shop:s:table:" + item.name, type: "table", name: item.name, properties: {columns: item.columns}})
  }
}
"""


def _http(size):
    def answer(request):
        if request.path == "/":
            return [str(start) for start in range(0, size, 20)]
        numbers = range(int(request.path[1:]), size)[:20]
        return [{"name": made_up.name(n), "columns": [{"name": it} for it in made_up.fields(n)]} for n in numbers]

    script = {"engine": "tengo", "source": _HTTP_SCRIPT}
    return answer, lambda url: {"request": {"url": f"{url}/"}, "script": script}, size


def _metabase(size):
    """Half of the cards are SQL, and half are built on one of 50 tables."""
    database = {"id": 2, "name": "Shop", "engine": "postgres", "details": {"host": "db", "dbname": "shop"}}

    def card(n):
        built = {"source-table": 1 + n % 50, "aggregation": [["count"]], "breakout": [["field", 1 + n % 50, None]]}
        stage = {"native": made_up.query(n)} if n % 2 else built
        return {"id": n, "name": made_up.name(n), "dataset_query": {"database": 2, "stages": [stage]}}

    def answer(request):
        kind, _, id = request.path.removeprefix("/api/").partition("/")
        if not id:
            return [{"id": n} for n in range(1, size + 1)] if kind == "dashboard" else []
        n = int(id)
        if kind == "dashboard":
            places = [{"id": k, "card": card(5 * n + k)} for k in range(1 + n % 5)]
            return {"id": n, "name": made_up.name(n), "creator_id": 1 + n % OWNERS, "dashcards": places}
        table = {"name": made_up.name(n), "schema": "public", "db_id": 2}
        return {"database": database, "table": table, "field": {"name": "day", "table_id": n}}[kind]

    return answer, lambda url: {"host": url, "api_key": "metabase-key"} | WAREHOUSES, size + OWNERS


def _notion(size):
    def page(n):
        lines = enumerate(re.findall(r"(?:\S+ ?){1,40}", made_up.text(n)))
        under = fake_notion.under("page", n)
        blocks = [fake_notion.block(100 * n + k, under, "paragraph", rich_text=fake_notion.rich(it)) for k, it in lines]
        return fake_notion.page(n, made_up.name(n)), blocks

    pages = {page["id"]: (page, blocks) for page, blocks in map(page, range(1000, 1000 + size))}
    fake = fake_notion.FakeNotion(*(page for page, _ in pages.values()))

    def answer(request):
        is_for_blocks = request.path.endswith("/children")
        return fake_notion.listing(pages[request.path.split("/")[3]][1], {}) if is_for_blocks else fake(request)

    return answer, fake.config, size + 1


def _optimus(size):
    def job(n):
        return fake_optimus.job(made_up.name(n)) | {"assets": {"query.sql": made_up.query(n)}}

    fake = fake_optimus.FakeOptimus()
    fake.projects = {"shop": {f"n{start}": list(map(job, range(start, start + 50))) for start in range(0, size, 50)}}
    return fake, lambda url: {"host": url}, size + 1


def _redash(size):
    def widgets(n):
        return [fake_redash.widget(k, fake_redash.query(k, made_up.query(k))) for k in range(5 * n, 5 * n + 1 + n % 5)]

    dashboards = (fake_redash.dashboard(n, *widgets(n), user=1 + n % OWNERS) for n in range(1, size + 1))
    login = {"api_key": fake_redash.KEY} | WAREHOUSES
    return fake_redash.FakeRedash(*dashboards), lambda url: {"base_url": url} | login, size + OWNERS


def _superset(size):
    """There is a dataset for every three dashboards, and every other dataset is virtual."""
    database = {"id": 1, "database_name": "Shop", "backend": "postgresql"}

    def chart(n):
        dataset = 1 + n // 15
        controls = {"datasource": f"{dataset}__table", "groupby": made_up.fields(dataset)[:1], "metrics": ["total"]}
        return {"id": n, "slice_name": made_up.name(n), "form_data": controls}

    def answer(request):
        kind, id, *rest = request.path.removeprefix("/api/v1/").split("/")
        if kind == "security":
            return {"access_token": "superset-token"}
        if not id:
            page, ids = int(re.search(r"page:(\d+)", request.query["q"])[1]), range(size if kind == "dashboard" else 0)
            listed = [{"id": 1 + n, "owners": [{"id": 1 + n % OWNERS}]} for n in ids[100 * page :][:100]]
            return {"count": len(ids), "result": listed}
        n, names = int(id), made_up.fields(int(id))
        if kind == "dashboard":
            return {"result": [chart(5 * n + k) for k in range(1 + n % 5)] if rest else {"json_metadata": None}}
        dataset = {"id": n, "database": database, "catalog": "shop", "schema": "public", "table_name": made_up.name(n)}
        dataset |= {"sql": made_up.query(n) if n % 2 else None, "columns": [{"column_name": it} for it in names]}
        return {"result": dataset | {"metrics": [{"metric_name": "total", "expression": f"SUM({names[1]})"}]}}

    login = {"username": "admin", "password": "superset-password"} | WAREHOUSES
    return answer, lambda url: {"host": url} | login, size + OWNERS


#: By extractor: what is counted, the smaller size, and the site.
SITES = {
    "airflow": ("DAGs", 100, lambda size: _shared(service_sites.airflow(size), 2)),
    "bigtable": ("tables", 200, _bigtable),
    "confluence": ("pages", 200, _confluence),
    "couchdb": ("databases, with 100 documents sampled from each", 20, _couchdb),
    "gcs": ("buckets with their objects", 200, _gcs),
    "github": ("repositories", 150, lambda size: _shared(service_sites.github(size), 1)),
    "grafana": ("dashboards, with 3 queries each", 50, _grafana),
    "gsuite": ("users", 5000, lambda size: _shared(service_sites.gsuite(size), 0)),
    "http": ("tables, in pages of 20", 1000, _http),
    "kubernetes": ("deployments", 3000, lambda size: _shared(service_sites.kubernetes(False, size), size // 10 + 1)),
    "metabase": ("dashboards, with 3 cards each", 50, _metabase),
    "notion": ("pages", 200, _notion),
    "optimus": ("jobs", 2000, _optimus),
    "pagerduty": ("incidents", 3000, lambda size: _shared(service_sites.pagerduty(size), 2)),
    "redash": ("dashboards, with 3 queries each", 50, _redash),
    "superset": ("dashboards, with 3 charts each", 50, _superset),
}
