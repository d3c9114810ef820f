"""A large site for each service. Most are the tests' fakes."""

import json
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from meteor_tasks.plugin import stamp
from tests.extractors import fake_confluence, fake_grafana, fake_notion, fake_optimus, fake_redash, fake_tableau
from tests.extractors.fake_bigquery import service_account
from tests.support.servers import ROOT

ITEMS, OWNERS = 2000, 20
SQL = "SELECT day, sum(total) FROM orders_{} WHERE city = 'x' GROUP BY day"
WAREHOUSES = {"warehouses": [{"service": "postgres", "scope": "prod"}]}


class Site(NamedTuple):
    extractor: str
    what: str
    #: The entity type of its items, and the config key for the size of a part.
    type: str
    part_key: str
    answer: Callable
    #: Given the server's URL.
    config: Callable
    items: int = ITEMS
    #: What reading one request at a time takes, where that is fewer requests than the extractor makes in one part.
    fewest_requests: int | None = None


def tableau():
    fake, table = fake_tableau.FakeTableau(), fake_tableau.table("orders", "[public].[orders]", "public")
    fake.workbooks = [fake_tableau.workbook(str(n), table) for n in range(ITEMS)]
    login = {"version": "3.12", "token_name": "meteor", "token_secret": fake_tableau.SECRET}
    what = "Tableau workbooks, with a personal access token,"
    return Site(
        "tableau", what, "dashboard", "dashboards_per_part", fake, lambda url: {"host": url} | login | WAREHOUSES
    )


def grafana():
    fake, login = fake_grafana.FakeGrafana(), {"api_key": fake_grafana.TOKEN} | WAREHOUSES
    fake.dashboards = {f"d{n}": fake_grafana.classic(fake_grafana.panel(1, SQL.format(n))) for n in range(ITEMS)}
    what = "Grafana dashboards"
    return Site("grafana", what, "dashboard", "dashboards_per_part", fake, lambda url: {"base_url": url} | login)


def redash():
    widgets = {n: fake_redash.widget(n, fake_redash.query(n, SQL.format(n))) for n in range(1, ITEMS + 1)}
    fake = fake_redash.FakeRedash(*(fake_redash.dashboard(n, it, user=n % OWNERS) for n, it in widgets.items()))
    what, login = "Redash dashboards", {"api_key": fake_redash.KEY} | WAREHOUSES
    return Site("redash", what, "dashboard", "dashboards_per_part", fake, lambda url: {"base_url": url} | login)


def confluence():
    fake = fake_confluence.FakeConfluence([fake_confluence.space(1, "ENG")], map(fake_confluence.page, range(ITEMS)))
    return Site("confluence", "Confluence pages", "document", "documents_per_part", fake, fake.config)


def notion():
    fake = fake_notion.FakeNotion(*map(fake_notion.page, range(1000, 1000 + ITEMS)))
    return Site("notion", "Notion pages", "document", "documents_per_part", fake, fake.config)


def optimus():
    fake, jobs = fake_optimus.FakeOptimus(), [fake_optimus.job(f"job{n}") for n in range(10)]
    fake.projects = {f"project{n}": {f"namespace{m}": jobs for m in range(ITEMS // 100)} for n in range(10)}
    return Site(
        "optimus", "Optimus jobs in 200 namespaces", "job", "namespaces_per_part", fake, lambda url: {"host": url}
    )


def airflow(count=ITEMS):
    """Each DAG answers as one that was recorded from a real server."""
    recorded = json.loads((ROOT / "tests/extractors/airflow_replies.json").read_text())
    replies = {
        key.partition("?")[0].rpartition("/")[2]: body for key, (_, body) in recorded.items() if "/orders/" in key
    }
    replies["assets"] = {"assets": [], "total_entries": 0}
    dags = [{"dag_id": f"dag{n}", "is_stale": False} for n in range(count)]

    def answer(request):
        if request.path == "/api/v2/dags":
            return {"dags": dags[int(request.query["offset"]) :][:100], "total_entries": count}
        return replies[request.path.rpartition("/")[2]]

    login = {"token": "token"}
    return Site("airflow", "Airflow DAGs", "job", "dags_per_part", answer, lambda url: {"host": url} | login, count)


def github(count=ITEMS):
    """The tests' fake checks each reply against a schema, which would take longer than the extractor does."""
    about = {"html_url": "https://example.com", "default_branch": "main"}
    repos = [{"id": n, "node_id": f"R{n}", "name": f"r{n}", "full_name": f"acme/r{n}", **about} for n in range(count)]

    def answer(request):
        if request.path.endswith("/acme/repos"):
            page = int(request.query.get("page", 1))
            link = f'<http://{request.headers["Host"]}{request.path}?page={page + 1}>; rel="next"'
            return 200, repos[100 * (page - 1) :][:100], {"Link": link} if repos[100 * page :] else {}
        if "/git/trees/" in request.path:
            return {"tree": [], "truncated": False}
        return {"login": "acme"} if request.path.endswith("/acme") else []

    what, login = "GitHub repositories", {"org": "acme", "token": "token"}
    return Site("github", what, "repository", "items_per_part", answer, lambda url: {"host": url} | login, count)


def pagerduty(count):
    """The incidents are spread over 30 days, and a page has the 100 that PagerDuty allows."""
    now, step = datetime.now(UTC), timedelta(days=29) / count
    times = [stamp(now - step * (count - n)) for n in range(count)]
    incidents = [{"id": f"Q{n}", "created_at": time, "service": {"id": "P"}} for n, time in enumerate(times)]

    def answer(request):
        kind, query, items = request.path[1:], request.query, [{"id": "P", "teams": []}]
        if kind == "incidents":
            items = incidents[bisect_left(times, query["since"]) : bisect_right(times, query["until"])]
        start = int(query.get("offset", 0))
        stop = start + min(int(query["limit"]), 100)
        return {kind: items[start:stop], "more": stop < len(items), "total": len(items)}

    def config(url):
        return {"base_url": url, "api_key": "key"}

    what, requests = "PagerDuty incidents", count // 100 + 2  # With one for the services, and one for the teams.
    return Site("pagerduty", what, "incident", "incidents_per_part", answer, config, count, requests)


def kubernetes(names_namespaces, count=ITEMS):
    """Each object is a deployment that was recorded from a real server."""
    recorded = json.loads((ROOT / "tests/extractors/kubernetes_replies.json").read_text())
    lists = (body["items"] for _, body in recorded.values() if body.get("kind") == "DeploymentList" and body["items"])
    model, namespaces = next(lists)[0], [f"n{n}" for n in range(count // 10)]

    def named(**names):
        return model | {"metadata": {"creationTimestamp": model["metadata"]["creationTimestamp"], **names}}

    objects = {"namespaces": [named(name=name) for name in namespaces]}
    objects["deployments"] = [named(name=f"d{n}", namespace=name) for name in namespaces for n in range(10)]

    def answer(request):
        *_, before, last = request.path.split("/")
        if before == "namespaces":
            return named(name=last)
        items = [it for it in objects.get(last, ()) if before in ("v1", it["metadata"].get("namespace"))]
        stop = (start := int(request.query.get("continue", 0))) + 500
        return {"items": items[start:stop], "metadata": {"continue": str(stop)} if items[stop:] else {}}

    folder = tempfile.TemporaryDirectory()

    def config(url):
        file = {"clusters": [{"name": "c", "cluster": {"server": url}}]}
        file["contexts"] = [{"name": "c", "context": {"cluster": "c"}}]
        (path := Path(folder.name, "config")).write_text(json.dumps(file))
        return {"kubeconfig": str(path), "context": "c", "namespaces": namespaces if names_namespaces else []}

    what = "Kubernetes deployments" + (" in 200 named namespaces" if names_namespaces else " of a whole cluster")
    return Site("kubernetes", what, "deployment", "namespaces_per_part", answer, config, count)


def gsuite(count):
    """A user in full is 2 kB. A short reply comes no sooner."""
    about = {"name": {"fullName": "A User"}, "orgUnitPath": "/", "notes": {"value": "x" * 2000}}

    def answer(request):
        if request.path == "/token":
            return {"access_token": "token", "expires_in": 3599}
        stop = min((start := int(request.query.get("pageToken", 0))) + 500, count)
        more = {} if "fields" in request.query else about
        numbers = range(count)[:: -1 if request.query.get("sortOrder") == "DESCENDING" else 1][start:stop]
        users = [{"id": str(n), "primaryEmail": f"{n:06}@example.com", **more} for n in numbers]
        return {"users": users} | ({"nextPageToken": str(stop)} if stop < count else {})

    def config(url):
        key = json.dumps(service_account(f"{url}/token"))
        return {"service_account_json": key, "user_email": "admin@example.com", "base_url": url}

    what, requests = "Google Workspace users", count // 500 + 1  # With the login.
    return Site("gsuite", what, "user", "pages_per_part", answer, config, count, requests)


SITES = [tableau, grafana, redash, confluence, notion, optimus, airflow, github]
SITES += [partial(kubernetes, names_namespaces) for names_namespaces in (True, False)]
SITES += [partial(pagerduty, count) for count in (50_000, ITEMS)]
SITES += [partial(gsuite, count) for count in (100_000, ITEMS)]
