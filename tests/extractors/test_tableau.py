import json
import time

import pytest

from meteor_tasks.extractors.tableau import Tableau
from meteor_tasks.plugin import ConfigError, GaveUp, Permanent, Rejected, parallel_map
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.extractors.fake_tableau import (
    ORDERS,
    PASSWORD,
    SECRET,
    FakeTableau,
    column,
    error,
    published,
    table,
    workbook,
)
from tests.extractors.readme_recipes import run_readme_recipe
from tests.support.contract import check_extractor
from tests.support.project import FILE, plugin
from tests.support.servers import reference

SALES, OTHER = (f"urn:tableau:test:workbook:{id}" for id in "ab")
TABLE = "urn:postgres:prod:table:shop."
NO_LOGIN = {"username": None, "password": None}
TOKEN = NO_LOGIN | {"token_name": "meteor", "token_secret": SECRET}


@pytest.fixture
def tableau():
    return FakeTableau()


@pytest.fixture
def config(serve, tableau):
    """For tests of tables. Those of columns turn `column_lineage` on again."""
    login = {"host": serve(tableau).url, "version": "3.12", "username": "meteor_user", "password": PASSWORD}
    return login | {
        "warehouses": [{"connection": "db", "service": "postgres", "scope": "prod"}],
        "column_lineage": False,
    }


def tables(outcome):
    edges = [edge for edge in outcome.by_urn[SALES].edges if edge.type == "derived_from"]
    return {edge.target_urn.removeprefix(TABLE): edge.properties.get("uses") for edge in edges}


def test_a_workbook_has_its_sheets_tables_and_owner_and_every_session_is_ended(config, tableau):
    tableau.published = [published("0", [ORDERS], [column("0/Total", "orders", "total")])]
    outcome = check_extractor(Tableau, {**config, "dashboards_per_part": 1}, secrets=[PASSWORD], whole=config)
    owner = outcome.by_urn[outcome.by_urn[SALES].edges[-1].target_urn].entity
    assert (owner.urn, owner.name) == ("urn:user:analyst@example.com", "Analyst")
    assert (owner.properties, tables(outcome), outcome.warnings) == (
        {"email": "analyst@example.com"},
        {"orders": None},
        [],
    )
    assert tableau.sessions == {"given-s3cret"}


def test_meteors_recipe_runs(project, config):
    source = plugin("tableau", **{key: config[key] for key in ("host", "username", "password")}, version=3.12)
    project.run(project.recipe(source, [FILE])).ok()
    assert project.names() == ["Book a", "Book b", "Analyst"]


def test_meteors_recipe_with_a_site_signs_in_to_that_site(project, serve, tableau):
    source = """{name: tableau, config: {host: "https://server.tableau.com", version: "3.12", username: meteor_user,
        password: xxxxxxxxxx, sitename: testdev550928}}"""
    tableau.site = "testdev550928"
    names = run_readme_recipe(project, source, host=serve(tableau).url, password=PASSWORD)
    assert names == ["Book a", "Book b", "Analyst"]


def test_a_2021_servers_workbooks_are_those_that_meteor_gives(config, tableau):
    folder = reference("meteor/recordings/tableau")
    tableau.workbooks = json.loads((folder / "workbooks_by_project_response.json").read_text())["data"]["workbooks"]
    expected = json.loads((folder / "dashboards_proto.json").read_text())[: len(tableau.workbooks)]
    outcome = run_extractor(Tableau, config, "test-tableau")
    regional, superstore, user = outcome.records
    for properties in (regional.entity.properties, superstore.entity.properties):
        assert properties.pop("url") == f"{config['host']}/#/workbooks/{properties['uri'].split('/')[-1]}"
    assert [it.entity.to_dict() for it in (regional, superstore)] == [
        {k: v for k, v in it.items() if v} for it in expected
    ]
    assert "urn:excel-direct:Sample - Superstore.xls:bucket:Sample - Superstore.xls.Orders" in [
        it.target_urn for it in superstore.edges
    ]
    assert (user.entity.urn, user.entity.properties, outcome.warnings) == ("urn:user:meteor_user", {}, [])


def test_a_personal_access_token_signs_in_once_however_large_the_site(config, tableau):
    outcome = run_extractor(Tableau, config | TOKEN | {"dashboards_per_part": 1})
    assert (len(outcome.parts), len(outcome.records), tableau.sign_ins) == (2, 3, 1)
    assert tableau.sessions == {"given-s3cret"}


def test_the_session_that_parts_share_is_encrypted(config):
    extractor, ctx = load(Tableau, config | TOKEN)
    extractor.parts(ctx)
    assert len(ctx.shared("session")) > 50 and b"s3cret" not in ctx.shared("session")


@pytest.mark.parametrize("is_ended_midway", [False, True])
def test_parts_that_run_side_by_side_share_a_tokens_session(either, serve, tableau, config, is_ended_midway):
    def answer(request):
        time.sleep(0.01)
        if is_ended_midway and b'"c050"' in request.body and tableau.sign_ins == 1:
            tableau.sessions.clear()
        return tableau(request)

    tableau.workbooks = [workbook(f"c{n:03}") for n in range(200)]
    login = {key: value for key, value in (config | TOKEN).items() if value} | {"host": serve(answer).url}
    either.run(either.recipe(plugin("tableau", **login, dashboards_per_part=20), [FILE])).ok()
    assert either.names() == [*(each["name"] for each in tableau.workbooks), "Analyst"]
    assert (tableau.sign_ins > 1, tableau.sessions - {"given-s3cret"}) == (is_ended_midway, set())


def test_parts_that_lose_their_session_together_sign_in_once(config, tableau):
    extractor, ctx = load(Tableau, config | TOKEN | {"dashboards_per_part": 1})
    tableau.workbooks = [workbook(f"c{n}") for n in range(6)]
    parts = extractor.parts(ctx)
    tableau.sessions.clear()
    assert len(list(parallel_map(lambda part: list(extractor.extract(ctx, part)), parts, 6))) == 6
    assert (tableau.sign_ins, work_of(ctx).tally.errors) == (2, [])


def test_a_sign_in_that_is_refused_midway_is_not_tried_by_the_other_parts(config, serve, tableau):
    server = serve(tableau)
    extractor, ctx = load(Tableau, config | {"host": server.url, "dashboards_per_part": 1})
    parts = extractor.parts(ctx)
    server.answer = lambda request: 401
    server.requests.clear()
    for part in parts:
        with pytest.raises(Permanent, match="the login failed"):
            list(extractor.extract(ctx, part))
    extractor.after_parts(ctx)
    assert sum(request.path.endswith("/signin") for request in server.requests) == 1


def test_a_check_that_fails_still_signs_out(config, tableau):
    extractor, ctx = load(Tableau, config | {"include": {"workbooks": ["misspelt"]}})
    with pytest.raises(ConfigError):
        extractor.check(ctx)
    assert (tableau.sign_ins, tableau.sessions) == (1, {"given-s3cret"})


def test_a_session_that_is_ended_again_and_again_fails_the_run_with_the_cause(config, tableau):
    tableau.faults["list_workbooks", None] = [(401, {"error": "ended"})] * 100
    with pytest.raises(GaveUp, match=r"ended.*another login to the same account"):
        run_extractor(Tableau, config | TOKEN)


def test_a_given_session_is_used_and_left_open(config, tableau):
    tableau.published = [published("p", [], [])]
    check_extractor(
        Tableau, config | NO_LOGIN | {"auth_token": "given-s3cret", "site_id": "s"}, secrets=["given-s3cret"]
    )
    assert (tableau.sessions, tableau.sign_ins) == ({"given-s3cret"}, 0)


def test_wrong_or_missing_credentials_are_refused(config):
    assert "auth_token" in Tableau.Config().validate(config | NO_LOGIN)
    assert not Tableau.Config().validate(config | {"password": None, "auth_token": "t"})
    assert "token_name" in Tableau.Config().validate(config | {"token_name": "meteor"})
    with pytest.raises(Permanent, match="login failed"):
        run_extractor(Tableau, {**config, "password": "wrong"})


def test_throttling_and_an_expired_session_are_outlasted_and_each_workbook_arrives_once(config, tableau):
    tableau.workbooks += [workbook(f"c{n}") | {"owner": None} for n in range(128)]
    timeout = {"errors": [{"message": "Execution canceled because timeout of 30000 millis was reached"}], "data": None}
    tableau.faults = {("list_workbooks", "50"): [error("RATE_EXCEEDED"), timeout], ("workbooks", "a"): [401, 429]}
    outcome = run_extractor(Tableau, config)
    assert (len(outcome.records), len(outcome.by_urn), outcome.errors) == (131, 131, [])
    assert (any(tableau.faults.values()), outcome.by_urn["urn:tableau:test:workbook:c0"].edges) == (False, [])


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("NODE_LIMIT_EXCEEDED", Rejected, "NODE_LIMIT_EXCEEDED"),
        ("BACKFILL_RUNNING", Permanent, "still building"),
        ("FEATURE_DISABLED", Permanent, "tsm maintenance"),
        ("SITE_DISABLED", Permanent, "off for this site"),
    ],
)
def test_a_list_that_is_not_whole_fails_the_run(config, tableau, code, kind, words):
    tableau.faults["list_workbooks", None] = [
        error(code, data={"page": {"nodes": [], "pageInfo": {"hasNextPage": False}}})
    ]
    with pytest.raises(kind, match=words):
        run_extractor(Tableau, config)


def test_a_site_that_filters_its_replies_is_read_by_an_administrator_alone(config, tableau):
    config, tableau.filters = config | {"column_lineage": True}, True
    before = run_extractor(Tableau, config)
    assert (tables(before), before.errors, before.warnings) == ({"orders": ["day", "paid", "total"]}, [], [])
    del tableau.workbooks[1]
    assert run_removals(Tableau, config, before)[0] == [OTHER]
    tableau.role = "Explorer"
    with pytest.raises(Permanent, match="Site Administrator Explorer"):
        run_extractor(Tableau, config)


def test_a_workbook_whose_reply_is_cut_short_is_named_and_the_rest_arrive(config, tableau):
    errors = error("PERMISSIONS_MODE_SWITCHED")["errors"] + error("NODE_LIMIT_EXCEEDED")["errors"]
    tableau.faults["workbooks", "a"] = [{"errors": errors, "data": {"page": {"nodes": [workbook("a")]}}}] * 2
    outcome = run_extractor(Tableau, config)
    assert ([SALES in said for said in outcome.errors], SALES in outcome.by_urn, OTHER in outcome.by_urn) == (
        [True],
        False,
        True,
    )


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("upstream", "service", "expected"),
    [
        (table("Orders1", "[crm].[a.b]]]", "crm"), "postgres", 'postgres:s:table:shop.crm."a.b]"'),
        (table("t", "[orders]", engine="mysql"), "mysql", "mysql:s:table:shop.orders"),
        (table("t", "[Other].[dbo].[Lines]", engine="sqlserver"), "mssql", "mssql:s:table:Other.Lines"),
        (table("t", "raw.orders", name="SHOP", engine="snowflake"), "snowflake", "snowflake:s:table:SHOP.RAW.ORDERS"),
        (table("t", "[web].[t]", name="AwsDataCatalog", engine="athena"), "glue", "glue:s:table:web.t"),
        (table("t", "[web].[t]", name="hive", engine="trino_jdbc"), "trino", "trino:s:table:hive.web.t"),
        (table("t", "[p.d].[t]", engine="bigquery"), "bigquery", "bigquery:p:table:p:d.t"),
        (table("t", "`a.com:p.d.t`", engine="bigquery"), "bigquery", "bigquery:a.com:p:table:a.com:p:d.t"),
        (table("t", "[p].[t]", "d", engine="bigquery"), "bigquery", "bigquery:p:table:p:d.t"),
        (table("t", "[p:d.t]", "d", engine="bigquery"), "bigquery", "bigquery:p:table:p:d.t"),
        (table("t", "Other..Lines", engine="azure_sqldb"), "mssql", "mssql:s:table:Other.Lines"),
        (table("t", "[t]", engine="aurora"), "mysql", "mysql:s:table:shop.t"),
        (table("orders", "sales", "sales"), "postgres", "postgres:s:table:shop.sales.orders"),
        (table("t", "orders", "raw", engine="snowflake"), "snowflake", "snowflake:s:table:SHOP.RAW.ORDERS"),
        (table("t", "[t]", engine="web", connectorUrl="http://u:p@w/c?key=k"), "mysql", "web:http://w/c:table:shop.t"),
        (table("t", "[public].[t]"), "mysql", "postgres:db:5432:table:shop.t"),
        (table("t", "[t]", "shop", engine="maxcompute_jdbc"), "mysql", "maxcompute:shop:table:shop.default.t"),
        (table("t", "[t]", engine="google-sheets", provider="gdrive"), "mysql", "google-sheets:gdrive:bucket:shop/t"),
    ],
)
def test_a_table_gets_the_urn_of_its_own_extractor_or_else_meteors(config, tableau, upstream, service, expected):
    tableau.workbooks[0]["upstreamTables"] = [upstream, upstream | {"id": "again"}]
    outcome = run_extractor(Tableau, {**config, "warehouses": [{"service": service, "scope": "s"}]})
    assert [edge.target_urn for edge in outcome.by_urn[SALES].edges[:-1]] == [f"urn:{expected}"]


def test_servers_on_one_host_are_told_apart_by_their_ports(config, tableau):
    tableau.workbooks[0]["upstreamTables"] = [table(f"t{n}", "[t]", hostName="DB", port=n) for n in (5432, 5433)]
    config["warehouses"].append({"connection": "db:5433", "service": "postgres", "scope": "test"})
    assert list(tables(run_extractor(Tableau, config))) == ["t", "urn:postgres:test:table:shop.t"]


def test_an_owner_whom_the_site_hides_is_unknown(config, tableau):
    tableau.workbooks[0]["owner"] = {"id": "o"} | dict.fromkeys(("name", "username", "email"))
    outcome = run_extractor(Tableau, config)
    assert (outcome.by_urn[SALES].unknown, len(outcome.warnings)) == (["owners", "properties"], 1)


@pytest.mark.parametrize(
    "change",
    [
        {"containsUnsupportedCustomSql": True},
        {"upstreamTables": [table(None, None, name=None)]},
        {"upstreamTables": [table("t", "[Linked].[Other].[dbo].[t]", engine="sqlserver")]},
    ],
)
def test_custom_sql_that_tableau_cannot_read_or_a_hidden_table_leaves_the_lineage_unknown(config, tableau, change):
    tableau.workbooks[0] |= change
    outcome = run_extractor(Tableau, config)
    assert (outcome.by_urn[SALES].unknown, len(outcome.warnings)) == (["lineage"], 1)


def test_a_workbook_uses_the_columns_of_its_sheets_and_its_data_sources_filters(config):
    outcome = run_extractor(Tableau, {**config, "column_lineage": True})
    assert (tables(outcome), outcome.warnings) == ({"orders": ["day", "paid", "total"]}, [])
    assert outcome.by_urn[SALES].entity.properties["charts"][0]["columns"] == {TABLE + "orders": ["day", "total"]}
    assert outcome.by_urn[SALES].entity.properties["charts"][0]["uses"] == {TABLE + "orders": ["day", "paid", "total"]}


@pytest.mark.parametrize("doubt", ["join", "self-join", "flow", "virtual", "hidden", "null", "no column", "blend"])
def test_an_edge_has_no_uses_unless_tableau_tells_them_all(config, tableau, doubt):
    book, other = tableau.workbooks[0], workbook("c", ORDERS)
    (source,), total = book["embedded"], book["embedded"][0]["fields"][0]
    if doubt == "join":
        source["upstreamTables"].append(table("users", "[users]"))
    elif doubt == "self-join":
        source["fields"].append(column("ea/total (orders1)", "orders", "total"))
    elif doubt == "flow":
        source["upstreamFlows"] = [{"id": "f"}]
    elif doubt == "no column":
        source["fields"] = [it | {"upstreamColumns": []} for it in source["fields"]]
    elif doubt == "blend":
        book["embedded"] += other["embedded"]
        book["sheets"][0]["datasourceFields"] += other["sheets"][0]["datasourceFields"]
    elif doubt == "null":
        total["upstreamColumns"] = [None]
    elif doubt == "hidden":
        total["upstreamColumns"][0]["name"] = None
    else:
        total |= column("ea/total", "v", "total", "VirtualConnectionTable")
    outcome = run_extractor(Tableau, {**config, "column_lineage": True})
    (chart,) = outcome.by_urn[SALES].entity.properties["charts"]
    assert ("uses" in chart, chart["upstreams"][0]) == (False, TABLE + "orders")
    assert (tables(outcome)["orders"], outcome.by_urn[SALES].unknown, outcome.errors) == (None, ["column_lineage"], [])


@pytest.mark.parametrize("fault", [error("NODE_LIMIT_EXCEEDED"), error("TIME_LIMIT_EXCEEDED"), 403])
def test_a_workbook_whose_fields_cannot_be_read_keeps_its_tables(config, tableau, fault):
    tableau.faults["sheets", "a1"] = [fault] * 100
    outcome = run_extractor(Tableau, {**config, "column_lineage": True})
    assert (tables(outcome), outcome.errors) == ({"orders": None}, [])
    assert outcome.by_urn[SALES].unknown == ["column_lineage", "lineage"]


def test_ten_workbooks_share_each_request(config, serve, tableau):
    tableau.workbooks = [workbook(f"w{n:02}", ORDERS) for n in range(50)]
    server = serve(tableau)
    outcome = run_extractor(Tableau, config | {"host": server.url, "column_lineage": True})
    assert [it.edges[0].properties["uses"] for it in outcome.records[:50]] == [["day", "paid", "total"]] * 50
    assert sum(b'"ids"' in request.body for request in server.requests) == 5 * 4


@pytest.mark.parametrize("code", ["NODE_LIMIT_EXCEEDED", "TIME_LIMIT_EXCEEDED"])
def test_a_shared_request_that_is_too_large_is_made_only_once(config, serve, tableau, code):
    def answer(request):
        is_shared = b"query sheets" in request.body and len(request.json["variables"]["ids"]) > 1
        refused.extend([request] * is_shared)
        return error(code) if is_shared else tableau(request)

    config, refused = config | {"column_lineage": True}, []
    outcome = run_extractor(Tableau, config | {"host": serve(answer).url})
    assert (tables(outcome), outcome.errors + outcome.warnings) == ({"orders": ["day", "paid", "total"]}, [])
    assert len(refused) == 1


def test_include_and_exclude_choose_projects_and_workbooks(config):
    chosen = {"include": {"projects": ['The "shop"']}, "exclude": {"workbooks": ["* a"]}}
    assert list(run_extractor(Tableau, config | chosen).by_urn) == [OTHER, "urn:user:analyst@example.com"]


@pytest.mark.parametrize(
    ("role", "is_hidden", "removed"),
    [("SiteAdministratorExplorer", False, [OTHER]), ("ServerAdministrator", True, []), ("Explorer", False, [])],
)
def test_a_workbook_is_removed_only_when_an_administrator_is_told_that_it_is_gone(
    config, tableau, role, is_hidden, removed
):
    before = run_extractor(Tableau, config)
    tableau.role, tableau.workbooks[1:] = role, [workbook("b") | {"name": None}] * is_hidden
    assert run_removals(Tableau, config, before)[0] == removed
    assert tableau.sessions == {"given-s3cret"}


@pytest.mark.parametrize(
    ("named", "removed"),
    [({"site_id": "s"}, [OTHER]), ({"sitename": "Shop"}, [OTHER]), ({"site_id": "other"}, []), ({}, [])],
)
def test_a_given_session_removes_nothing_unless_it_is_on_the_site_that_the_recipe_names(
    config, tableau, named, removed
):
    config, tableau.site = config | NO_LOGIN | {"auth_token": "given-s3cret"} | named, "shop"
    before = run_extractor(Tableau, config)
    del tableau.workbooks[1]
    assert run_removals(Tableau, config, before)[0] == removed


@pytest.mark.parametrize("query", [("list_workbooks", None), ("workbooks", "a"), ("sheets", "a1")])
def test_an_unexpected_error_under_the_status_200_is_tried_again(config, tableau, query):
    tableau.faults[query] = [{"errors": [{"message": "Unexpected error occurred", "extensions": None}], "data": None}]
    outcome = run_extractor(Tableau, config | {"column_lineage": True})
    assert (tables(outcome), outcome.errors + outcome.warnings) == ({"orders": ["day", "paid", "total"]}, [])
    assert not tableau.faults[query]


def test_a_reply_without_the_owners_key_leaves_the_owner_unknown(config, tableau):
    del tableau.workbooks[0]["owner"]
    assert "owners" in run_extractor(Tableau, config).by_urn[SALES].unknown


@pytest.mark.parametrize(
    ("entries", "urns"), [([], []), ([{"connection": "crm", "service": "mysql"}], ["urn:mysql:s:table:web.t"])]
)
def test_a_table_in_a_federated_catalog_of_athena_is_not_glues(config, tableau, entries, urns):
    tableau.workbooks[0]["upstreamTables"] = [table("t", "[web].[t]", name="crm", engine="athena")]
    warehouses = [entry | {"scope": "s"} for entry in ({"service": "glue"}, *entries)]
    record = run_extractor(Tableau, config | {"warehouses": warehouses}).by_urn[SALES]
    assert ([edge.target_urn for edge in record.edges[:-1]], record.unknown) == (urns, [] if urns else ["lineage"])


def test_by_default_edges_say_which_columns_are_used(config, tableau):
    tableau.published = [published("p", [ORDERS], [column("p/Total", "orders", "total")])]
    del config["column_lineage"]
    outcome = check_extractor(Tableau, config, secrets=[PASSWORD])
    assert any(edge.properties.get("uses") for record in outcome.records for edge in record.edges)
