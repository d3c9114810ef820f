import pytest

from meteor_tasks.extractors.redash import Redash
from meteor_tasks.plugin import ConfigError, Permanent
from meteor_tasks.testing import run_extractor, run_removals
from meteor_tasks.testing.harness import load
from tests.extractors.fake_redash import KEY, QUERY_KEY, FakeRedash, dashboard, query, widget
from tests.support.contract import check_extractor
from tests.support.project import FILE, plugin

SALES, OTHER = (f"urn:redash:test:dashboard:{n}" for n in (1, 2))
QUERY = "urn:redash:test:chart:query-7"
TABLE = "urn:postgres:prod:table:shop."


@pytest.fixture
def redash():
    sales = query(7, "SELECT day, sum(total) FROM orders WHERE city = '{{ city }}' GROUP BY day")
    return FakeRedash(dashboard(1, widget(1, sales), {"id": 2, "text": "A note"}), dashboard(2, user=2))


@pytest.fixture
def server(serve, redash):
    return serve(redash)


@pytest.fixture
def config(server):
    """For tests of tables. Those of columns turn `column_lineage` on again."""
    return {
        "base_url": server.url,
        "api_key": KEY,
        "warehouses": [{"service": "postgres", "scope": "prod"}],
        "column_lineage": False,
    }


def tables(outcome):
    edges = outcome.by_urn[SALES].edges[:-1]
    return {edge.target_urn.removeprefix(TABLE): edge.properties.get("uses") for edge in edges}


def test_a_dashboard_has_its_widgets_tables_and_owner(config, redash):
    redash.queries = {7: query(7, "SELECT 1 FROM orders")}
    outcome = check_extractor(Redash, {**config, "dashboards_per_part": 1}, secrets=[KEY], whole=config)
    record = outcome.by_urn[SALES]
    chart = {"urn": "urn:redash:test:widget:1", "dashboard_urn": SALES, "source": "redash", "name": "Bars"}
    chart |= {"type": "CHART", "query_id": 7, "query_name": "Query 7", "upstreams": [TABLE + "orders"]}
    chart["url"] = config["base_url"] + "/queries/7#51"
    assert record.entity.properties == {
        "user_id": 1,
        "version": 2,
        "slug": "sales_1",
        "is_archived": False,
        "is_draft": False,
        "tags": ["money"],
        "created_at": "2026-01-02T03:04:05Z",
        "updated_at": "2026-01-03T03:04:05Z",
        "url": config["base_url"] + "/dashboards/1",
        "charts": [chart],
    }
    owner = outcome.by_urn[record.edges[-1].target_urn].entity
    assert (owner.urn, owner.name, owner.properties) == (
        "urn:redash:test:user:1",
        "User 1",
        {"email": "user1@example.com"},
    )
    assert (tables(outcome), outcome.warnings, QUERY_KEY.encode() in record.to_json()) == ({"orders": None}, [], False)


def test_meteors_recipe_runs(project, server):
    project.run(project.recipe(plugin("redash", base_url=server.url, api_key=KEY), [FILE])).ok()
    assert project.names() == ["Sales 1", "Sales 2", "User 1", "User 2"]


@pytest.mark.parametrize("count", [0, 100, 130])
def test_every_page_is_read_and_none_past_the_end(config, redash, count):
    redash.dashboards, redash.most_a_page = {id: dashboard(id) for id in range(1, count + 1)}, 50
    assert sum(record.entity.type == "dashboard" for record in run_extractor(Redash, config).records) == count


def test_a_wrong_key_is_not_taken_for_a_missing_page(config):
    with pytest.raises(Permanent, match="refused `api_key`"):
        run_extractor(Redash, {**config, "api_key": "wrong"})


def test_a_rate_limit_is_waited_out(config, server, redash):
    refusals = [(429, b"", {"Retry-After": 0})] * 2
    server.answer = lambda request: refusals.pop() if refusals and request.path.endswith("s/1") else redash(request)
    outcome = run_extractor(Redash, config)
    assert (len(outcome.records), outcome.errors, refusals) == (4, [], [])


@pytest.mark.parametrize("reply", [500, 403, {"id": 1, "widgets": 5}])
def test_a_dashboard_that_cannot_be_read_is_named_and_the_rest_arrive(config, redash, reply):
    redash.replies |= {"/api/dashboards/1": reply, "/api/dashboards/sales_1": reply}
    outcome = run_extractor(Redash, config)
    assert ([SALES in error for error in outcome.errors], OTHER in outcome.by_urn) == ([True], True)


def test_an_old_server_is_asked_by_slug_and_one_slug_is_not_taken_for_two_dashboards(config, redash):
    redash.takes_ids, redash.dashboards[2]["slug"] = False, "sales_1"
    outcome = run_extractor(Redash, config)
    assert (tables(outcome), OTHER in outcome.by_urn) == ({"orders": None}, False)
    assert outcome.by_urn[SALES].entity.properties["url"] == config["base_url"] + "/dashboard/sales_1"
    assert [OTHER in error and "slug" in error for error in outcome.errors] == [True]


@pytest.mark.parametrize(
    ("shown", "expected", "warning"),
    [
        (query(7, "SELECT a FROM t WHERE d > '{{ range.start }}'"), {"t": ["a", "d"]}, ""),
        (query(7, "SELECT * FROM cached_query_8 JOIN query_7 USING (b)", 2), {"u": ["b"]}, ""),
        (query(7, "SELECT a FROM t", parameters=[{"type": "query", "queryId": 8}]), {"t": ["a"], "u": ["b"]}, ""),
        (query(7, "-- was query_9\nSELECT b AS query_2024 FROM query_8", 2), {"u": ["b"]}, ""),
        (query(7, "SELECT a FROM t", parameters=[{"type": "query"}]), {"t": ["a"]}, ""),
        (query(7, "SELECT {{ column }} FROM t"), {"t": None}, "no `uses`"),
        (query(7, "SELECT * FROM t"), {"t": None}, "no `uses`"),
    ],
)
def test_tables_and_columns_are_read_from_sql(config, redash, shown, expected, warning):
    redash.dashboards[1], redash.replies["/api/queries/8"] = dashboard(1, widget(1, shown)), query(8, "SELECT b FROM u")
    outcome = run_extractor(Redash, {**config, "column_lineage": True})
    assert (tables(outcome), [warning in said for said in outcome.warnings]) == (expected, [True] * bool(warning))
    assert outcome.by_urn[SALES].unknown == ["column_lineage"] * bool(warning)


@pytest.mark.parametrize(
    ("added", "words"),
    [
        ({"id": 3, "restricted": True}, "View Only"),
        (widget(3, query(8, "{}", 3)), "not SQL"),
        (widget(3, query(8, "SELECT 1 FROM t", None)), "data source is gone"),
        (widget(3, query(8, "SELECT 1 FROM t_{{ year }}")), "a template names them"),
        (widget(3, query(8, "SELECT FROM (")), "query 8 of"),
        (widget(3, query(8, "SELECT 1 FROM query_9", 2)), "/api/queries/9"),
    ],
)
def test_what_is_not_worked_out_is_reported_and_leaves_the_lineage_unknown(config, redash, added, words):
    redash.dashboards[1]["widgets"].append(added)
    outcome = run_extractor(Redash, config)
    assert (tables(outcome), outcome.by_urn[SALES].unknown) == ({"orders": None}, ["lineage"])
    assert [words in said for said in outcome.errors + outcome.warnings] == [True]


@pytest.mark.parametrize("reply", [403, {"view_only": True}])
def test_a_user_who_is_no_admin_needs_the_database_in_warehouses(config, redash, reply):
    redash.replies["/api/data_sources/1"] = reply
    assert "give its `database`" in run_extractor(Redash, config).warnings[0]
    config["warehouses"][0]["database"] = "shop"
    outcome = run_extractor(Redash, config)
    assert (tables(outcome), outcome.errors + outcome.warnings) == ({"orders": None}, [])


def test_a_snowflake_data_source_may_name_its_schema_with_its_database(config, redash):
    redash.replies["/api/data_sources"] = [{"id": 1, "name": "Lake", "type": "snowflake"}]
    redash.replies["/api/data_sources/1"] = {"options": {"database": "shop.marts"}}
    outcome = run_extractor(Redash, config | {"warehouses": [{"service": "snowflake", "scope": "prod"}]})
    assert list(tables(outcome)) == ["urn:snowflake:prod:table:SHOP.MARTS.ORDERS"]


def test_include_and_exclude_choose_dashboards_by_name(config):
    chosen = {"include": {"dashboards": ["Sales *"]}, "exclude": {"dashboards": ["Sales 1"]}}
    assert list(run_extractor(Redash, config | chosen).by_urn) == [OTHER, "urn:redash:test:user:2"]
    with pytest.raises(ConfigError, match="nothing matches Slaes"):
        run_extractor(Redash, {**config, "include": {"dashboards": ["Slaes"]}})


@pytest.mark.parametrize(
    ("reply", "user", "removed"),
    [
        ({"id": 2, "is_archived": True}, {"is_disabled": True}, [OTHER, "urn:redash:test:user:2"]),
        ({"id": 2, "is_archived": False}, {"is_disabled": False}, []),
        ({"id": 9, "is_archived": True}, 403, []),
        (404, 404, []),
    ],
)
def test_only_what_is_archived_or_disabled_is_removed(config, redash, reply, user, removed):
    before = run_extractor(Redash, config)
    del redash.dashboards[2]
    redash.replies |= {"/api/dashboards/2": reply, "/api/users/2": user}
    assert run_removals(Redash, config, before)[0] == removed


@pytest.mark.parametrize(("keys", "owners", "unknown"), [(["user"], 1, []), (["user", "user_id"], 0, ["owners"])])
def test_an_owner_whom_the_reply_does_not_name_is_unknown(config, redash, keys, owners, unknown):
    for key in keys:
        del redash.dashboards[2][key]
    record = run_extractor(Redash, config).by_urn[OTHER]
    assert (len(record.edges), record.unknown) == (owners, unknown)


def test_a_dashboard_that_is_swapped_for_another_between_pages_hides_none(config, redash, server):
    def swap(request):
        if request.query.get("page") == "2":
            redash.dashboards[1]["is_archived"], redash.dashboards[3] = True, dashboard(3)
        return redash(request)

    redash.most_a_page, server.answer = 1, swap
    assert OTHER in run_extractor(Redash, config).by_urn


def test_every_published_query_is_a_chart_with_its_columns_and_owner(config, redash):
    redash.queries, redash.most_a_page = {id: query(id, "SELECT total FROM orders") for id in range(1, 31)}, 7
    redash.queries[1]["is_draft"] = True
    outcome = run_extractor(Redash, {**config, "column_lineage": True})
    record = outcome.by_urn[QUERY]
    assert sum(it.entity.type == "chart" for it in outcome.records) == 29
    assert (record.entity.name, record.entity.properties) == ("Query 7", {"url": config["base_url"] + "/queries/7"})
    assert [(it.target_urn, it.properties.get("uses")) for it in record.edges] == [
        (TABLE + "orders", ["total"]),
        ("urn:redash:test:user:1", None),
    ]
    widget_uses = outcome.by_urn[SALES].entity.properties["charts"][0]["uses"]
    assert widget_uses == {TABLE + "orders": ["city", "day", "total"]}


@pytest.mark.parametrize(
    ("keys", "is_collected"),
    [
        ({}, True),
        ({"charts": False}, False),
        ({"exclude": {"dashboards": ["Sales 2"]}}, False),
        ({"include": {"dashboards": ["Sales 1"]}, "charts": True}, True),
    ],
)
def test_a_recipe_that_selects_dashboards_gets_no_queries_unless_it_asks(config, redash, keys, is_collected):
    redash.queries = {7: query(7, "SELECT 1")}
    extractor, ctx = load(Redash, config | keys)
    assert (QUERY in run_extractor(Redash, config | keys).by_urn, extractor.covers(ctx, QUERY)) == (is_collected,) * 2
    assert extractor.covers(ctx, SALES) == keys.keys().isdisjoint(("include", "exclude"))


@pytest.mark.parametrize("change", ["is_archived", "is_draft", 403, 404])
def test_a_query_is_removed_when_archived_or_unpublished_and_kept_when_hidden(config, redash, change):
    redash.queries = {7: query(7, "SELECT 1")}
    before = run_extractor(Redash, config)
    hidden = isinstance(change, int)
    redash.replies["/api/queries/7"] = change if hidden else redash.queries[7] | {change: True}
    redash.queries.clear()
    assert run_removals(Redash, config, before)[0] == ([] if hidden else [QUERY])


def test_by_default_edges_say_which_columns_are_used(config):
    del config["column_lineage"]
    outcome = run_extractor(Redash, config)
    assert any(edge.properties.get("uses") for record in outcome.records for edge in record.edges)
