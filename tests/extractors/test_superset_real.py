"""What only a real Superset can judge: its rights, its paging, and the replies that the other tests assume."""

import json

import pytest
import requests

from meteor_tasks.extractors.postgres import Postgres
from meteor_tasks.extractors.superset import Superset
from meteor_tasks.plugin import Permanent
from meteor_tasks.testing import run_extractor, run_removals
from tests.extractors.superset_server import PASSWORD, SHOP, real_superset
from tests.support.contract import check_extractor

pytestmark = pytest.mark.slow

URN, TABLE = "urn:superset:test:", "urn:postgres:prod:table:superset_shop."
REVENUE, CUSTOMERS, EMPTY, CITIES, SAME_TITLE = DASHBOARDS = [f"{URN}dashboard:{id}" for id in range(1, 6)]
LONE = f"{URN}chart:5"


@pytest.fixture(scope="module")
def admin(postgres, tmp_path_factory):
    with real_superset(tmp_path_factory.mktemp("superset"), postgres.url(postgres.create("superset_shop", SHOP))) as it:
        yield it


@pytest.fixture
def config(admin):
    warehouses = [{"connection": "Shop", "service": "postgres", "scope": "prod"}]
    return {"host": admin.url, "username": "admin", "password": PASSWORD, "timeout": "300s", "warehouses": warehouses}


def uses(record):
    edges = [edge for edge in record.edges if edge.type == "derived_from"]
    return {edge.target_urn.removeprefix(TABLE): edge.properties.get("uses") for edge in edges}


def test_an_admin_gets_every_page_with_owners_and_the_urns_that_postgres_gives(config, postgres):
    outcome = check_extractor(Superset, config, secrets=[PASSWORD])
    assert (list(outcome.by_urn), outcome.warnings) == ([*DASHBOARDS, LONE, f"{URN}user:1"], [])
    owner = outcome.by_urn[outcome.by_urn[EMPTY].edges[0].target_urn].entity
    assert (owner.name, owner.properties) == ("Admin User", {"email": "admin@example.com"})
    source = {"connection_url": postgres.url("superset_shop"), "include": {"databases": ["superset_shop"]}}
    tables = {it.entity.urn for it in run_extractor(Postgres, source, "prod").records if it.entity.type == "table"}
    assert {edge.target_urn for it in outcome.records for edge in it.edges if edge.type == "derived_from"} == tables


def test_urls_lead_to_supersets_pages(config):
    found = run_extractor(Superset, config).by_urn
    properties = found[REVENUE].entity.properties
    for url in (properties["url"], properties["charts"][0]["url"], found[LONE].entity.properties["url"]):
        assert url.startswith(config["host"])
        assert "/login/" in requests.get(url, allow_redirects=False, timeout=300).headers["Location"]


def test_columns_are_found_through_virtual_datasets_jinja_and_filters(config):
    found = run_extractor(Superset, config | {"column_lineage": True}).by_urn
    assert uses(found[CITIES]) == {"cities": ["city"], "customers": ["city"]}
    assert uses(found[LONE]) == {"marts.revenue": ["tax"]}
    assert found[REVENUE].entity.properties["charts"][0]["uses"] == {TABLE + "marts.revenue": ["name", "total"]}
    assert uses(found[CUSTOMERS]) == {
        "marts.revenue": ["name", "total"],
        "customers": ["id", "name"],
        'marts."Order ""Items"""': [],
        "cities": ["country"],
    }


def test_the_columns_of_row_level_security_are_used_and_hidden_from_a_restricted_account(config, admin):
    query = json.dumps({"filters": [{"col": "table_name", "opr": "eq", "value": "cities"}]})
    rule = {"tables": admin.send("GET", f"dataset/?q={query}")["ids"], "roles": [], "filter_type": "Regular"}
    config |= {"column_lineage": True}
    ids = [admin.add("rowlevelsecurity", name=name, clause="city <> ''", **rule) for name in "abc"]
    try:
        found = run_extractor(Superset, config).by_urn
        assert (uses(found[CUSTOMERS])["cities"], uses(found[CITIES])["cities"]) == (["city", "country"], None)
        outcome = run_extractor(Superset, config | {"username": "viewer"})
        assert (outcome.errors, any("Row Level Security" in it for it in outcome.warnings)) == ([], True)
    finally:
        for id in ids:
            admin.send("DELETE", f"rowlevelsecurity/{id}")


def test_a_restricted_account_gets_what_is_published_and_the_rest_is_unknown_and_kept(config):
    before, viewer = run_extractor(Superset, config), config | {"username": "viewer"}
    outcome = run_extractor(Superset, viewer)
    assert (list(outcome.by_urn), outcome.errors) == ([REVENUE, LONE, f"{URN}user:1"], [])
    assert (list(uses(outcome.by_urn[REVENUE])), outcome.by_urn[REVENUE].unknown) == (
        ["marts.revenue"],
        ["column_lineage", "lineage"],
    )
    removed, kept = run_removals(Superset, viewer, before)
    assert (removed, list(kept)) == ([], DASHBOARDS[1:])


def test_an_admin_removes_a_deleted_dashboard_and_then_its_deleted_owner(config, admin):
    user = admin.add_user("leaver", admin.role("Gamma"))
    dashboard = admin.add("dashboard", dashboard_title="Old", owners=[user])
    before = run_extractor(Superset, config)
    admin.send("DELETE", f"dashboard/{dashboard}")
    removed, kept = run_removals(Superset, config, before)
    assert (removed, list(kept)) == ([f"{URN}dashboard:{dashboard}"], [f"{URN}user:{user}"])
    admin.send("DELETE", f"security/users/{user}")
    assert run_removals(Superset, config, before)[0] == [f"{URN}dashboard:{dashboard}", f"{URN}user:{user}"]


def test_a_dashboard_that_is_swapped_for_another_between_pages_hides_none(config, admin, serve):
    early, late = [admin.add("dashboard", dashboard_title="A")], []

    def forward(request):
        if "page:1" in request.query.get("q", "") and early:
            late.append(admin.add("dashboard", dashboard_title="Z"))
            admin.send("DELETE", f"dashboard/{early.pop()}")
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url = admin.url + request.target
        reply = requests.request(request.method, url, data=request.body, headers=headers, timeout=300)
        return reply.status_code, reply.content

    outcome = run_extractor(Superset, config | {"host": serve(forward).url})
    admin.send("DELETE", f"dashboard/{late[0]}")
    assert list(outcome.by_urn) == [*DASHBOARDS, f"{URN}dashboard:{late[0]}", f"{URN}user:1"]
    # The deleted dashboard was listed and could not be read, so its charts are not known.
    assert "on no dashboard were not collected" in outcome.warnings[-1]


def test_a_charts_record_stays_while_hidden_and_goes_when_it_is_shown_or_deleted(config, admin):
    query = json.dumps({"filters": [{"col": "table_name", "opr": "eq", "value": "cities"}]})
    (dataset,) = admin.send("GET", f"dataset/?q={query}")["ids"]
    ids = [admin.add_chart("Same name", dataset, [], groupby=["city"]) for _ in range(2)]
    moved, deleted = urns = [f"{URN}chart:{id}" for id in ids]
    before = run_extractor(Superset, config)
    assert before.by_urn[moved].edges[-1].target_urn == f"{URN}user:1"
    removed, kept = run_removals(Superset, config | {"username": "viewer"}, before)
    assert (removed, {*urns} <= kept.keys()) == ([], True)
    admin.send("PUT", f"chart/{ids[0]}", dashboards=[3])
    admin.send("DELETE", f"chart/{ids[1]}")
    try:
        assert run_removals(Superset, config, before) == ([moved, deleted], {})
        assert run_extractor(Superset, config).by_urn[EMPTY].entity.properties["charts"][0]["urn"] == moved
    finally:
        admin.send("DELETE", f"chart/{ids[0]}")


def test_a_wrong_password_is_refused(config):
    with pytest.raises(Permanent, match="login failed"):
        run_extractor(Superset, config | {"password": "wrong"})
