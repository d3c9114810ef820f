import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.extractors.grafana import Grafana
from meteor_tasks.extractors.grafana.sources import plain_sql
from meteor_tasks.plugin import Permanent, Rejected
from meteor_tasks.testing import run_extractor, run_removals
from tests.extractors.fake_grafana import METRICS, SHOP, SQL, TOKEN, V2_PATH, FakeGrafana, classic, current, panel, v2
from tests.support.contract import check_extractor
from tests.support.project import FILE, TAPE, plugin
from tests.support.servers import module, reference

URN = "urn:grafana:test:"
SALES = URN + "dashboard:sales"
TABLE = "urn:postgres:prod:table:shop."


@pytest.fixture
def grafana():
    return FakeGrafana()


@pytest.fixture
def config(serve, grafana):
    """For tests of tables. Those of columns turn `column_lineage` on again."""
    warehouses = [{"connection": "Shop", "service": "postgres", "scope": "prod"}]
    return {
        "base_url": serve(grafana).url,
        "api_key": f"Bearer {TOKEN}",
        "warehouses": warehouses,
        "column_lineage": False,
    }


def upstreams(outcome):
    edges = [edge for edge in outcome.by_urn[SALES].edges if edge.type == "derived_from"]
    return [edge.target_urn.removeprefix(TABLE).removeprefix(URN + "datasource:") for edge in edges]


@pytest.mark.parametrize(("file", "make"), [("grafana-dashboard", current), ("grafana-dashboard-v2", v2)])
def test_the_fakes_dashboards_are_as_grafanas_schemas_describe(file, make):
    definitions = json.loads(reference(f"samples/api-descriptions/{file}.json").read_text())["definitions"]
    schema = {"definitions": definitions, "$ref": "#/definitions/Dashboard"}
    module("jsonschema").Draft7Validator(schema).validate(make())


def test_dashboards_have_their_panels_data_sources_tables_and_creators(config):
    config["extract"] = ["dashboards", "datasources", "users"]
    outcome = check_extractor(Grafana, {**config, "dashboards_per_part": 1}, secrets=[TOKEN], whole=config)
    entity, url = outcome.by_urn[SALES].entity, config["base_url"] + "/d/sales/sales-slug"
    charts = entity.properties.pop("charts")
    about = {"title": "Sales", "url": url, "description": "By day.", "folder": "Shop", "tags": ["money"]}
    assert (entity.name, entity.properties) == ("sales-slug", about | {"created_by": "ops", "updated_by": "Anonymous"})
    assert charts[0] == {
        "urn": URN + "panel:sales.1",
        "dashboard_urn": SALES,
        "source": "grafana",
        "name": "Panel 1",
        "type": "table",
        "url": url + "?viewPanel=1",
        "dashboard_source": "grafana",
        "data_source": SHOP["type"],
        "raw_query": SQL,
        "upstreams": [URN + "datasource:pg", TABLE + "orders"],
    }
    assert [(chart["urn"][-7:], chart["name"]) for chart in charts[1:]] == [
        ("sales.3", "Panel 3"),
        ("sales.4", "Shared"),
    ]
    assert (upstreams(outcome), outcome.warnings) == (["pg", "orders", "prom", "crm.users"], [])
    others = {
        urn.removeprefix(URN): it.entity.properties for urn, it in outcome.by_urn.items() if ":dashboard:" not in urn
    }
    assert others == {
        "datasource:prom": {"type": "prometheus", "url": "http://prom:9090/a"},
        "datasource:pg": {"type": SHOP["type"], "url": "db:5432", "database": "shop", "is_default": True},
        "user:ops": {"email": "ops@example.com"},
        "org:1": {},
    }
    assert outcome.by_urn[SALES].edges[-1].target_urn == URN + "user:ops"


def test_meteors_recipe_runs(project, config):
    exclude = {"dashboards": ["empty", "dashboard_uid_2"], "panels": ["sales.3"]}
    source = plugin("grafana", base_url=config["base_url"], api_key=config["api_key"], exclude=exclude)
    source["config"]["extract"] = ["dashboards", "datasources"]
    project.run(project.recipe(source, [FILE])).ok()
    assert (project.names(), "sales.3" in (project / "out.ndjson").read_text()) == (
        ["Metrics", "Shop", "sales-slug", "Main Org."],
        False,
    )


def test_a_dashboard_in_the_v2_format_is_read_where_grafana_points(config, grafana):
    message = f"dashboard api version not supported, use {V2_PATH} instead"
    resource = {"metadata": {"annotations": {"grafana.app/createdBy": "user:u1"}}, "spec": v2()}
    grafana.replies |= {"/api/dashboards/uid/sales": (406, {"message": message}), V2_PATH: resource}
    outcome = run_extractor(Grafana, {**config, "extract": ["dashboards", "users"]})
    record = outcome.by_urn[SALES]
    assert (upstreams(outcome), outcome.errors + outcome.warnings) == (["pg", "orders", "crm.users", "cities"], [])
    assert (record.entity.name, record.edges[-1].target_urn) == ("sales-slug", URN + "user:ops")
    assert [(chart["name"], chart["type"]) for chart in record.entity.properties["charts"]] == [
        ("Panel 1", "table"),
        ("Shared", "table"),
    ]


MIXED = [{"datasource": METRICS}, {"datasource": SHOP, "rawSql": SQL}, {"datasource": {"uid": "__expr__"}}]


def choice(type, value):
    return {"type": "datasource", "name": "db", "query": type, "current": {"value": value}}


@pytest.mark.parametrize(
    ("dashboard", "expected"),
    [
        ({"rows": [{"panels": [panel(1, source="Shop")]}]}, ["pg", "orders"]),
        (classic(panel(None, source=None)), ["pg", "orders"]),
        (classic(panel(1, source={"type": "postgres"})), ["pg", "orders"]),
        (classic(panel(1, source="$db"), variables=[choice("postgres", "Shop")]), ["pg", "orders"]),
        (classic(panel(1, source={"uid": "-- Mixed --"}, targets=MIXED)), ["prom", "pg", "orders"]),
        (classic(panel(1, source=METRICS, targets=MIXED)), ["prom"]),
        (classic(panel(1, source="-- Dashboard --"), {"id": 2, "type": "text"}), []),
        (classic(panel(1, type="text"), panel(2, source=None, type="dashlist")), []),
        (classic(panel(1, source=None, targets=[{"datasource": METRICS}, {"rawSql": SQL}])), ["prom"]),
        (classic(panel(1, source="${db}"), variables=[choice("postgres", "default")]), ["pg", "orders"]),
        (classic(panel(1, "", targets=[{"rawSql": "SELECT 1 FROM $__table", "table": "hits"}])), ["pg", "hits"]),
        (
            classic(
                panel(1, "SELECT 1 FROM ${s:raw}.t"), variables=[{"type": "constant", "name": "s", "query": "crm"}]
            ),
            ["pg", "crm.t"],
        ),
        (
            classic(variables=[{"type": "query", "name": "c", "datasource": SHOP, "query": "SELECT 1 FROM t"}]),
            ["pg", "t"],
        ),
        (classic(annotations=[{"datasource": "Shop", "rawQuery": "SELECT $__time(at) FROM t"}]), ["pg", "t"]),
    ],
)
def test_data_sources_and_tables_are_found_however_a_dashboard_names_them(config, grafana, dashboard, expected):
    grafana.dashboards["sales"] = dashboard
    outcome = run_extractor(Grafana, config)
    assert (upstreams(outcome), outcome.by_urn[SALES].unknown, outcome.errors + outcome.warnings) == (expected, [], [])


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (SQL, ["day", "total"]),
        ("SELECT $__unixEpochGroup(coalesce(a, b), $__interval, NULL) FROM t WHERE c < $__timeTo()", ["a", "b", "c"]),
        ("SELECT a$b FROM t WHERE c = '$city' OR d LIKE '[[city]]%'", ["a$b", "c", "d"]),
        ("SELECT a FROM t WHERE b IN (${cities:sqlstring})", None),
    ],
)
def test_columns_are_read_past_macros_and_variables(config, grafana, sql, expected):
    grafana.dashboards["sales"] = classic(panel(1, sql))
    record = run_extractor(Grafana, {**config, "column_lineage": True}).by_urn[SALES]
    assert [edge.properties.get("uses") for edge in record.edges] == [None, expected]
    assert record.unknown == ([] if expected else ["column_lineage"])
    assert record.entity.properties["charts"][0].get("uses") == (expected and {record.edges[1].target_urn: expected})


@given(
    st.lists(st.sampled_from(["$__time(", "$__f(", "(", ")", ",", "$", "${", "}", "[[", "]]", "v", " "])).map("".join)
)
def test_text_before_and_after_macros_is_kept(text):
    plain = plain_sql(f"SELECT . {text} . FROM t", {})
    assert (plain[:9], plain[-9:]) == ("SELECT . ", " . FROM t")


@pytest.mark.parametrize(
    ("added", "words"),
    [
        (panel(5, source={"uid": "deleted"}), "data source is gone"),
        (panel(5, source={"type": "loki"}), "data source is gone"),
        (panel(5, source="${DS_SHOP}"), "data source is gone"),
        (panel(5, "SELECT 1 FROM orders_$year"), "a template names them"),
        (panel(5, "SELECT 1 FROM orders $join"), "a template follows a table"),
        (panel(5, "SELECT 1 FROM (SELECT 1 FROM orders) ${join:raw} WHERE 1 = 1"), "a template follows a table"),
        (panel(5, targets=[{"queryText": "SELECT 1 FROM t"}]), "is not supported"),
        (panel(5, "SELECT FROM ("), "panel 5 of"),
        ({"id": 5, "libraryPanel": {"uid": "deleted"}}, "library-elements/deleted"),
    ],
)
def test_what_is_not_worked_out_is_reported_and_leaves_the_lineage_unknown(config, grafana, added, words):
    grafana.dashboards["sales"] = classic(panel(1), added)
    outcome = run_extractor(Grafana, config)
    assert (upstreams(outcome), outcome.by_urn[SALES].unknown) == (["pg", "orders"], ["lineage"])
    assert [words in warning for warning in outcome.warnings] == [True]


@pytest.mark.parametrize("variable", [choice("mysql", "default"), choice("postgres", "")])
def test_a_variable_that_chose_no_data_source_gives_no_edge_to_the_default_one(config, grafana, variable):
    grafana.dashboards["sales"] = classic(panel(1, source="$db"), variables=[variable])
    outcome = run_extractor(Grafana, config)
    assert (upstreams(outcome), outcome.by_urn[SALES].unknown) == ([], ["lineage"])


@pytest.mark.parametrize(
    ("type", "table"),
    [
        ("grafana-snowflake-datasource", "urn:snowflake:prod:table:SHOP.MARTS.ORDERS"),
        ("trino-datasource", "urn:trino:prod:table:shop.marts.orders"),
        ("vertamedia-clickhouse-datasource", "urn:clickhouse:prod:table:marts.orders"),
    ],
)
def test_a_data_sources_own_database_and_schema_complete_a_name(config, grafana, type, table):
    grafana.replies["/api/datasources"][0] |= {"type": type, "jsonData": {"database": "shop", "schema": "marts"}}
    grafana.dashboards["sales"], config["warehouses"][0]["service"] = classic(panel(1)), table.split(":")[1]
    assert upstreams(run_extractor(Grafana, config)) == ["pg", table]


def test_panels_that_share_an_id_get_urns_of_their_own(config, grafana):
    grafana.dashboards["sales"] = classic(panel(1), panel(1))
    charts = run_extractor(Grafana, config).by_urn[SALES].entity.properties["charts"]
    assert [chart["urn"].removeprefix(URN) for chart in charts] == ["panel:sales.1", "panel:sales.at-1"]


def test_owners_are_unknown_when_users_cannot_be_listed(config, grafana):
    grafana.replies["/api/org/users"] = 403
    outcome = run_extractor(Grafana, config | {"extract": ["dashboards", "users"]})
    assert (outcome.by_urn[SALES].unknown, ["org.users:read" in it for it in outcome.errors]) == (["owners"], [True])


def test_a_token_that_may_not_list_data_sources_is_told_the_cure_and_still_gets_lineage(config, grafana):
    grafana.replies["/api/datasources"] = 403
    assert ["datasources:read" in error for error in run_extractor(Grafana, config).errors] == [True]
    config["warehouses"][0] |= {"connection": "pg", "database": "shop"}
    outcome = run_extractor(Grafana, {**config, "extract": "dashboards", "api_key": TOKEN})
    assert (upstreams(outcome), outcome.errors + outcome.warnings) == (["pg", "orders", "prom", "crm.users"], [])


@pytest.mark.parametrize("reply", [500, 403, 406, {"dashboard": {"panels": [7]}, "meta": {}}])
def test_every_page_arrives_and_a_dashboard_that_cannot_be_read_is_named(config, grafana, reply):
    grafana.dashboards |= {f"d{n}": classic() for n in range(58)}
    grafana.replies["/api/dashboards/uid/sales"] = reply
    outcome = run_extractor(Grafana, config)
    assert (len(outcome.records), [SALES in error for error in outcome.errors]) == (3 + 59, [True])


def test_a_dashboard_that_is_deleted_between_pages_hides_no_other(config, grafana, serve):
    def delete_one(request):
        if request.query.get("page") == "2":
            grafana.dashboards.pop("empty", None)
        return grafana(request)

    grafana.dashboards |= {f"d{n}": classic() for n in range(58)}
    outcome = run_extractor(Grafana, config | {"base_url": serve(delete_one).url, "extract": "dashboards"})
    assert outcome.by_urn.keys() == {f"{URN}dashboard:{uid}" for uid in grafana.dashboards} | {URN + "org:1"}


def test_an_excluded_dashboard_is_not_fetched(config, grafana):
    grafana.replies["/api/dashboards/uid/sales"] = 500
    outcome = run_extractor(Grafana, {**config, "extract": "dashboards", "exclude": {"folders": ["Sh*"]}})
    assert (outcome.records, outcome.errors) == ([], [])


@pytest.mark.parametrize("status", [404, 403, 200])
def test_only_what_grafana_does_not_find_is_removed(config, grafana, status):
    config["extract"] = ["dashboards", "datasources", "users"]
    del grafana.dashboards["empty"]
    before = run_extractor(Grafana, config)
    del grafana.dashboards["sales"], grafana.replies["/api/datasources"][1]
    grafana.replies |= {"/api/dashboards/uid/sales": status, "/api/datasources/uid/prom": status}
    grafana.replies["/api/org/users"] = [] if status == 404 else 403
    removed, kept = run_removals(Grafana, config, before)
    gone = [URN + "datasource:prom", SALES, URN + "user:ops"]
    assert (removed, list(kept)) == ((gone, []) if status == 404 else ([], gone))


@pytest.mark.parametrize(("first", "second"), [(1, 2), (1, None), (None, None)])
def test_a_token_that_may_be_another_organisations_removes_nothing(config, grafana, first, second):
    grafana.replies["/api/org"] = {"id": first} if first else 403
    before = run_extractor(Grafana, config)
    grafana.dashboards = {"theirs": classic(), "empty": classic()}
    grafana.replies |= {"/api/org": {"id": second} if second else 403, "/api/datasources": []}
    removed, kept = run_removals(Grafana, config, before)
    assert (removed, "another organisation" in kept[SALES]) == ([], True)


def test_a_data_source_without_a_name_goes_by_its_uid(config, grafana):
    del grafana.replies["/api/datasources"][1]["name"]
    outcome = run_extractor(Grafana, config)
    assert (outcome.by_urn[URN + "datasource:prom"].entity.name, outcome.errors) == ("prom", [])


@pytest.mark.parametrize("path", ["/api/datasources", "/api/org/users", "/api/search"])
@pytest.mark.parametrize("reply", [{}, [7]])
def test_a_reply_that_lacks_its_list_fails_the_run_with_a_message(config, grafana, path, reply):
    grafana.replies[path] = reply
    with pytest.raises((Permanent, Rejected), match=r"no list|not in a form|has no 'uid'"):
        run_extractor(Grafana, config | {"extract": ["dashboards", "datasources", "users"]})


def test_a_dashboard_whose_reply_names_no_creator_has_unknown_owners(config, grafana):
    grafana.replies["/api/dashboards/uid/sales"] = {"dashboard": classic(), "meta": {"url": "/d/sales"}}
    assert run_extractor(Grafana, config | {"extract": ["dashboards", "users"]}).by_urn[SALES].unknown == ["owners"]


@pytest.mark.parametrize(("chosen", "tables"), [("__default", []), ("AwsDataCatalog", ["urn:glue:s:table:web.t"])])
def test_a_query_on_athena_runs_in_the_catalog_that_it_chooses(config, grafana, chosen, tables):
    settings = {"catalog": "crm", "database": "web"}
    grafana.replies["/api/datasources"][0] |= {"type": "grafana-athena-datasource", "jsonData": settings}
    target = {"rawSQL": "SELECT 1 FROM t", "connectionArgs": {"catalog": chosen}}
    grafana.dashboards["sales"] = classic(panel(1, targets=[target]))
    outcome = run_extractor(Grafana, config | {"warehouses": [{"service": "glue", "scope": "s"}]})
    assert upstreams(outcome) == ["pg", *tables]


def test_runs_with_another_organisations_token_remove_nothing_until_that_is_allowed(project, config, grafana):
    recipe = project.recipe(plugin("grafana", **config), [TAPE], removals=True)
    project.run(recipe).ok()
    grafana.dashboards, grafana.replies["/api/org"] = {"empty": classic()}, {"id": 2}
    for _ in range(2):
        assert "another organisation" in project.run(recipe).ok().run["warnings"][0]
    assert project.taped("remove") == []
    project.run(recipe, "--allow-removals").ok()
    assert len(project.taped("remove")) == 2


def test_by_default_edges_say_which_columns_are_used(config):
    del config["column_lineage"]
    outcome = run_extractor(Grafana, config)
    assert any(edge.properties.get("uses") for record in outcome.records for edge in record.edges)
