import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.extractors.metabase import Metabase
from meteor_tasks.extractors.metabase.native import with_clauses
from meteor_tasks.plugin import Permanent
from meteor_tasks.testing import run_extractor, run_removals
from tests.support.contract import check_extractor
from tests.support.servers import reference

KEY, PASSWORD, SESSION = "mb_s3cret-key", "mb-s3cret-pw", "s3cret-session"
DASHBOARD = "urn:metabase:test:collection:1"
USER = "urn:metabase:test:user:5"
LONE = "metabase::bi/card/9"
TABLE = "urn:postgres:prod:table:shop."
DETAILS = {"host": "db", "port": 5432, "dbname": "shop", "password": "db-s3cret"}


def stages(*stages):
    return {"lib/type": "mbql/query", "database": 2, "stages": list(stages)}


def native(sql, **tags):
    return stages({"lib/type": "mbql.stage/native", "native": sql, "template-tags": tags})


def legacy(query):
    return {"type": "query", "database": 2, "query": query}


def card(id, query):
    return {"id": id, "name": f"Card {id}", "display": "bar", "dataset_query": query}


def lone(query):
    """As the list of cards gives it, whose fingerprints hold values of rows."""
    fingerprints = [{"name": "total", "fingerprint": {"type": {"type/Number": {"max": 31415926}}}}]
    return card(9, query) | {"creator_id": 5, "result_metadata": fingerprints}


@pytest.fixture
def replies():
    database = {"id": 2, "name": "Shop", "engine": "postgres", "details": dict(DETAILS)}
    creator = {"id": 5, "email": "analyst@example.com", "first_name": None, "last_name": None}
    places = [
        {"id": 1, "card": card(1, stages({"source-table": 10})), "series": [card(2, stages({"source-table": 11}))]},
        {"id": 2, "card_id": None, "card": {"query_average_duration": None}},
        {"id": 3, "card": card(1, stages({"source-table": 10}))},
    ]
    dashboard = {"id": 1, "name": "Sales", "creator_id": 5, "created_at": "2026-01-02T03:04:05.678+02:00"}
    return {
        "/api/dashboard": [{"id": 1, "creator": creator}],
        "/api/dashboard/1": {**dashboard, "collection_id": None, "dashcards": places},
        "/api/card": [],
        "/api/database/2": database,
        "/api/table/10": {"name": "orders", "schema": "public", "db_id": 2, "db": database},
        "/api/table/11": {"name": "Users", "schema": "crm", "db_id": 2},
        "/api/field/70": {"table_id": 11},
        "/api/card/7": card(7, stages({"source-table": 10})),
        "/api/card/8": card(8, stages({"source-card": 8, "joins": [{"stages": [{"source-card": 7}]}]})),
        "/api/card/6": card(6, stages({"source-table": 10, "filters": [["segment", {}, 2]]})) | {"type": "metric"},
        "/api/segment/1": {"definition": {"filter": ["not-null", ["field", 60, None]]}},
        "/api/segment/2": {"definition": {"filter": ["not-null", ["field", 70, {"source-field": 1}]]}},
        "/api/measure/1": {"definition": stages({"aggregation": [["max", {}, ["field", {"source-field": 1}, 70]]]})},
        "/api/native-query-snippet/3": {"content": "JOIN orders ON {{snippet: paid}}"},
    }


@pytest.fixture
def server(serve, replies):
    def answer(request):
        if request.path == "/api/session":
            return {"id": SESSION} if request.json == {"username": "me", "password": PASSWORD} else 401
        if request.headers["X-API-Key"] != KEY and request.headers["X-Metabase-Session"] != SESSION:
            return 401
        reply = replies.get(request.path, 404)
        return reply(request) if callable(reply) else reply

    return serve(answer)


@pytest.fixture
def config(server):
    """For tests of tables. Those of columns turn `column_lineage` on again."""
    warehouses = [{"connection": "Shop", "service": "postgres", "scope": "prod"}]
    return {
        "host": server.url,
        "instance_label": "bi",
        "api_key": KEY,
        "warehouses": warehouses,
        "column_lineage": False,
    }


def tables(outcome):
    edges = outcome.by_urn[DASHBOARD].edges
    return [edge.target_urn.removeprefix(TABLE) for edge in edges if edge.type == "derived_from"]


def test_a_dashboard_has_each_chart_once_with_its_tables_and_creator(config, replies):
    replies["/api/card"] = [lone(stages({"source-card": 7}))]
    outcome = check_extractor(Metabase, config, secrets=[KEY])
    dashboard, _, user = outcome.records
    assert dashboard.entity.properties.pop("url") == config["host"] + "/dashboard/1"
    properties = dashboard.entity.properties
    assert [chart["urn"] for chart in properties.pop("charts")] == ["metabase::bi/card/1", "metabase::bi/card/2"]
    assert properties == {"id": 1, "collection_id": 0, "creator_id": 5, "create_time": "2026-01-02T01:04:05Z"}
    assert (tables(outcome), outcome.warnings) == (["orders", "crm.Users"], [])
    assert dashboard.edges[-1].target_urn == user.entity.urn == "urn:metabase:test:user:5"
    assert user.entity.name == "analyst@example.com"


@pytest.mark.parametrize(
    ("engine", "details", "table"),
    [
        ("postgres", {"additional-options": "ssl=true&currentSchema=sales"}, "shop.sales.orders"),
        ("snowflake", {"dbname": "SHOP", "schema": "raw"}, "SHOP.RAW.ORDERS"),
        ("snowflake", {"dbname": "SHOP", "additional-options": "schema=RAW"}, "SHOP.RAW.ORDERS"),
    ],
)
def test_a_bare_name_is_in_the_connections_default_schema(config, replies, engine, details, table):
    replies["/api/database/2"] |= {"engine": engine, "details": DETAILS | details}
    replies["/api/dashboard/1"]["dashcards"] = [{"id": 1, "card": card(1, native("SELECT 1 FROM orders"))}]
    config["warehouses"][0]["service"] = engine
    assert run_extractor(Metabase, config).by_urn[DASHBOARD].edges[0].target_urn == f"urn:{engine}:prod:table:{table}"


@pytest.mark.parametrize("login", [{"username": "me", "password": PASSWORD}, {"session_id": SESSION}])
def test_a_password_or_a_session_serves_in_place_of_a_key(config, replies, login):
    replies["/api/card"] = [lone(stages({"source-card": 7}))]
    check_extractor(Metabase, {**config, "api_key": None, **login}, secrets=list(login.values())[-1:])


def test_wrong_or_missing_credentials_are_refused(config):
    assert "api_key" in Metabase.Config().validate({**config, "api_key": None})
    assert Metabase.Config().validate({**config, "api_key": None, "username": "me"}) == {
        "username": ["goes with password"]
    }
    with pytest.raises(Permanent, match="check the credentials"):
        run_extractor(Metabase, {**config, "api_key": "wrong"})


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (legacy({"source-query": {"source-table": 10}, "joins": [{"source-table": 11}]}), ["crm.Users", "orders"]),
        (legacy({"source-table": "card__7"}), ["orders"]),
        (legacy({"source-table": 10, "breakout": [["field", 70, {"source-field": 1}]]}), ["crm.Users", "orders"]),
        (stages({"source-table": 10, "breakout": [["field", {"source-field": 1}, 70]]}), ["crm.Users", "orders"]),
        (stages({"source-card": 8}), ["orders"]),
        (legacy({"source-table": 10, "filter": ["segment", 2]}), ["crm.Users", "orders"]),
        (legacy({"source-table": 10, "aggregation": [["metric", 6]]}), ["crm.Users", "orders"]),
        (stages({"source-table": 10, "aggregation": [["metric", {}, 6]]}), ["crm.Users", "orders"]),
        (stages({"source-table": 10, "aggregation": [["measure", {}, 1]]}), ["crm.Users", "orders"]),
        (native("WITH o AS (SELECT id::text FROM Orders) SELECT * FROM o WHERE {{a}} [[AND b = {{ b }}]]"), ["orders"]),
        (native("SELECT * FROM {{#7-paid}} p, b", **{"#7-paid": {"type": "card", "card-id": 7}}), ["b", "orders"]),
        (native("WITH p AS {{#7}} SELECT * FROM p", **{"#7": {"type": "card", "card-id": 7}}), ["orders"]),
        (native("SELECT 1 FROM b {{snippet:paid}}", **{"snippet: paid": {"snippet-id": 3}}), ["b", "orders"]),
        ({"type": "native", "database": 2, "native": {"query": "SELECT x[y[1]] FROM crm.b"}}, ["crm.b"]),
        (native("SELECT 1 FROM b WHERE d = [[ {{day}} --]] (SELECT max(d) FROM calendar)"), ["b", "calendar"]),
        (
            native(
                "SELECT 1 FROM b WHERE d = [[(SELECT d FROM a WHERE {{x}}) --]] 1 [[OR d IN (SELECT {{y}} FROM c)]]"
            ),
            list("abc"),
        ),
        (native("SELECT ARRAY[[1], [2]], ARRAY[ARRAY[1]], x[y[1]] FROM b [[WHERE a = ARRAY[{{a}}]]]"), ["b"]),
        ({}, []),
    ],
)
def test_tables_are_found_in_every_kind_of_query(config, replies, query, expected):
    replies["/api/dashboard/1"]["dashcards"] = [{"card": card(1, query)}]
    outcome = run_extractor(Metabase, config)
    assert (sorted(tables(outcome)), outcome.warnings, outcome.errors) == (expected, [], [])
    assert outcome.by_urn[DASHBOARD].unknown == ([] if query else ["lineage"])


PLAIN = st.sampled_from([" a ", " x[y[1]] ", " ARRAY[[1], [2]] "]).map(lambda text: (text, text))
CLAUSE = st.recursive(
    st.just((" b ", " b ")), lambda inner: inner.map(lambda pair: (f"[[ c {pair[0]}]]", f" c {pair[1]}")), max_leaves=3
)


@given(st.lists(PLAIN | CLAUSE))
def test_only_the_brackets_of_optional_clauses_are_taken_out(pieces):
    written, expected = ("".join(pair[side] for pair in pieces) for side in (0, 1))
    assert with_clauses(written, shows_defaults=True) == expected


def test_sql_that_cannot_be_parsed_is_a_warning_that_names_the_card(config, replies):
    replies["/api/dashboard/1"]["dashcards"].append({"card": card(9, native("SELECT FROM ("))})
    outcome = run_extractor(Metabase, config)
    assert [f"card 9 of {DASHBOARD}" in warning for warning in outcome.warnings] == [True]
    assert (tables(outcome), outcome.by_urn[DASHBOARD].unknown) == (["orders", "crm.Users"], ["lineage"])


def test_what_the_account_may_not_read_fails_the_run_and_the_dashboard_stays(config, replies):
    replies["/api/dashboard/1"]["dashcards"].append({"card": {"id": 9}})
    replies["/api/table/11"] = 403
    outcome = run_extractor(Metabase, config)
    assert sorted(error.split(",")[0].split(" of ")[0] for error in outcome.errors) == ["/api/table/11", "card 9"]
    assert tables(outcome) == ["orders"]


def test_a_hidden_chart_is_listed_and_leaves_the_lineage_unknown(config, replies):
    replies["/api/dashboard/1"]["dashcards"].append({"card": {"id": 9}})
    properties = run_extractor(Metabase, config).by_urn[DASHBOARD].entity.properties
    assert (properties["hidden_charts"], properties["unknown"]) == (["metabase::bi/card/9"], ["lineage"])


def test_a_key_that_may_only_view_is_told_the_permission_that_it_lacks(config, replies):
    replies["/api/table/10"] = 403
    assert "Create queries" in run_extractor(Metabase, config).errors[0]


@pytest.mark.parametrize(
    ("query", "changed"),
    [
        (stages({"source-table": 10}), {"/api/table/10": 403}),
        (stages({"source-table": 11}), {"/api/database/2": 403}),
        (stages({"source-card": 7}), {"/api/card/7": 404}),
        (stages({"source-table": 10, "filters": [["segment", {}, 2]]}), {"/api/segment/2": 403}),
        (legacy({"source-table": 10, "aggregation": [["metric", 7]]}), {}),
        (stages({"source-table": 10, "breakout": [["field", {"source-field": 1}, 70]]}), {"/api/field/70": 403}),
        (native("SELECT 1 FROM b WHERE {{snippet: x}}", **{"snippet: x": {"snippet-id": 4}}), {}),
        (native("SELECT 1 FROM b WHERE {{snippet: untagged}}"), {}),
        (native("SELECT 1 FROM {{#7-untagged}} q"), {}),
        (native("[]"), {"/api/database/2": {"id": 2, "name": "Docs", "engine": "mongo"}}),
    ],
)
def test_whatever_is_not_worked_out_leaves_the_lineage_unknown_and_is_reported(config, replies, query, changed):
    replies["/api/dashboard/1"]["dashcards"] = [{"card": card(1, query)}]
    replies |= changed
    outcome = run_extractor(Metabase, config)
    assert outcome.by_urn[DASHBOARD].unknown == ["lineage"]
    assert outcome.errors + outcome.warnings


@pytest.mark.parametrize(
    ("dashboard", "user", "expected"),
    [
        (404, 404, [DASHBOARD, USER]),
        ({"archived": True}, {"is_active": True}, [DASHBOARD]),
        (404, {"is_active": False}, [DASHBOARD, USER]),
        (403, 403, []),
        ({"archived": False}, 400, []),
    ],
)
def test_only_what_metabase_says_is_gone_is_removed(config, replies, dashboard, user, expected):
    before = run_extractor(Metabase, config)
    replies |= {"/api/dashboard": [], "/api/dashboard/1": dashboard, "/api/user/5": user}
    removed, kept = run_removals(Metabase, config, before)
    assert (removed, set(kept)) == (expected, {DASHBOARD, USER} - set(expected))


def test_without_warehouses_tables_have_meteors_scope(config):
    outcome = run_extractor(Metabase, {**config, "warehouses": []})
    assert tables(outcome) == ["urn:postgres:db:5432:table:shop.orders", "urn:postgres:db:5432:table:shop.crm.Users"]
    assert outcome.warnings[0].startswith("2 tables of the postgres connection 'Shop' link only to")


def test_an_account_that_is_shown_no_details_needs_the_database_in_warehouses(config, replies):
    del replies["/api/database/2"]["details"]
    assert "give its `database`" in run_extractor(Metabase, config).warnings[0]
    config["warehouses"][0]["database"] = "shop"
    assert tables(run_extractor(Metabase, config)) == ["orders", "crm.Users"]


def test_a_password_in_an_h2_address_stays_out_of_the_urn(config, replies):
    replies["/api/database/2"].update(engine="h2", name="Sample", details={"db": "file:/a/b.db;PASSWORD=x/s3cret"})
    assert tables(run_extractor(Metabase, config))[0] == "urn:h2:file:/a:table:b.db.orders"


def test_a_server_without_the_list_of_dashboards_is_read_by_collection(config, replies):
    listed = [{"id": id} for id in range(1, 131)]
    del replies["/api/dashboard"]
    replies["/api/collection"] = [{"id": "root"}, {"id": 4}]
    replies["/api/collection/root/items"] = {"data": [], "total": None}
    replies["/api/collection/4/items"] = lambda r: {"data": listed[int(r.query["offset"]) :][:50], "total": 130}
    replies |= {f"/api/dashboard/{id}": {"id": id, "name": "Same", "dashcards": []} for id in range(2, 131)}
    assert sum(record.entity.type == "dashboard" for record in run_extractor(Metabase, config).records) == 130


def test_a_2021_server_gives_what_meteor_gives_and_one_more_table(config, replies):
    folder = reference("meteor/recordings/metabase")
    replies.clear()
    for path in folder.glob("*.json"):
        replies["/api/" + path.stem.replace("dashboards", "dashboard").replace("_", "/")] = json.loads(path.read_text())
    (expected,) = replies["/api/expected"]
    expected["properties"]["charts"][-1]["upstreams"] = ["urn:postgres:postgres:5432:table:postgres.universe"]
    outcome = run_extractor(Metabase, {**config, "instance_label": "my-metabase", "warehouses": []}, "test-metabase")
    entity = outcome.records[0].entity.to_dict()
    for chart in (*entity["properties"]["charts"], *expected["properties"]["charts"]):
        chart["upstreams"].sort()
    for each in (entity["properties"], *entity["properties"]["charts"]):
        assert each.pop("url").startswith(config["host"])
    assert entity == {key: value for key, value in expected.items() if value}


@pytest.mark.parametrize("path", ["/data/shop.db", "C:\\data\\shop.sqlite"])
@pytest.mark.parametrize("query", [stages({"source-table": 10}), native("SELECT 1 FROM main.orders")])
def test_a_sqlite_database_is_named_as_its_file(config, replies, path, query):
    replies["/api/database/2"].update(engine="sqlite", details={"db": path})
    replies["/api/table/10"]["schema"] = None
    replies["/api/dashboard/1"]["dashcards"] = [{"card": card(1, query)}]
    config["warehouses"] = [{"service": "sqlite", "scope": "s"}]
    assert tables(run_extractor(Metabase, config)) == ["urn:sqlite:s:table:shop.orders"]


@pytest.mark.parametrize("name", ["OrderLines", "orderlines", "SHOP.DBO.ORDERLINES", "[shop]..[orderLines]"])
def test_a_table_in_sql_is_spelt_as_sql_server_stores_it(config, replies, name):
    listed = [{"id": 20, "schema": "dbo", "name": "OrderLines"}, {"id": 21, "schema": "old", "name": "orderlines"}]
    replies["/api/database/2"].update(engine="sqlserver", details={"db": "Shop"}, tables=listed)
    replies["/api/dashboard/1"]["dashcards"] = [{"card": card(1, native(f"SELECT 1 FROM {name}"))}]
    config["warehouses"] = [{"service": "mssql", "scope": "s"}]
    assert tables(run_extractor(Metabase, config)) == ["urn:mssql:s:table:Shop.OrderLines"]


@pytest.mark.parametrize(
    ("engine", "details", "schema", "service", "expected"),
    [
        ("presto-jdbc", {"catalog": "hive"}, "web", "presto", "hive.web.orders"),
        ("athena", {"catalog": "AwsDataCatalog"}, "web", "glue", "web.orders"),
        ("databricks", {"catalog": "main"}, "other.web", "databricks", "other.web.orders"),
    ],
)
def test_a_table_of_a_lake_is_linked(config, replies, engine, details, schema, service, expected):
    replies["/api/database/2"].update(engine=engine, details=details)
    replies["/api/table/10"]["schema"] = schema
    config["warehouses"] = [{"service": service, "scope": "s"}]
    assert tables(run_extractor(Metabase, config))[0] == f"urn:{service}:s:table:{expected}"


ID, USER_ID, TOTAL, DAY, META = (["field", id, None] for id in range(60, 65))
COUNT = {"aggregation": [["count"]]}
ON = {"alias": "U", "source-table": 11, "condition": ["=", USER_ID, ["field", 71, {"join-alias": "U"}]]}


def named(name):
    return ["field", name, {"base-type": "type/Integer"}]


def query_metadata(fields, request):
    """Metabase gives hidden and sensitive fields only when asked."""
    left_out = [kind for kind in ("hidden", "sensitive") if request.query.get(f"include_{kind}_fields") != "true"]
    return {"fields": [field for field in fields if field.get("visibility_type") not in left_out]}


@pytest.fixture
def uses(config, replies):
    """What the dashboard uses of each table, if it has one card with this query and these filters."""
    names = {10: dict(enumerate(["id", "user_id", "total", "day", "meta → a", "pin"], 60)), 11: {70: "city", 71: "id"}}
    more = {61: {"fk_target_field_id": 71}, 64: {"nfc_path": ["meta", "a"]}, 65: {"visibility_type": "sensitive"}}
    more[62] = {"visibility_type": "hidden"}
    for table, by_id in names.items():
        fields = {id: {"name": name, "table_id": table, **more.get(id, {})} for id, name in by_id.items()}
        replies.update({f"/api/field/{id}": field for id, field in fields.items()})
        replies[f"/api/table/{table}/query_metadata"] = partial(query_metadata, fields.values())
    replies["/api/database/2"]["tables"] = [{"id": id, **replies[f"/api/table/{id}"], "db": None} for id in names]
    replies["/api/card/9"] = card(9, native("SELECT * FROM orders WHERE day > {{day}}"))

    def run(query, *targets):
        mappings = [{"card_id": 1, "target": ["dimension", target]} for target in targets]
        replies["/api/dashboard/1"]["dashcards"] = [{"card": card(1, query), "parameter_mappings": mappings}]
        outcome = run_extractor(Metabase, {**config, "column_lineage": True})
        record = outcome.by_urn[DASHBOARD]
        found = {edge.target_urn.split(".")[-1]: edge.properties.get("uses") for edge in record.edges[:-1]}
        is_whole = None not in found.values()
        assert (record.unknown, len(outcome.warnings)) == (([], 0) if is_whole else (["column_lineage"], 1))
        return {table: columns if columns is None else " ".join(columns) for table, columns in found.items()}

    return run


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (legacy({"source-table": 10, **COUNT}), {"orders": ""}),
        (legacy({"source-table": 10}), {"orders": "day id meta total user_id"}),
        (legacy({"source-table": 10, "fields": [ID], "filter": ["=", META, "segment"]}), {"orders": "id meta"}),
        (stages({"source-table": 10, "aggregation": [["sum", {}, ["field", {}, 62]]]}), {"orders": "total"}),
        (
            legacy({"source-table": 10, "breakout": [["field", 70, {"source-field": 61}]]}),
            {"orders": "user_id", "Users": "city id"},
        ),
        (
            legacy({"source-table": 10, "joins": [ON | {"fields": "all"}], **COUNT}),
            {"orders": "user_id", "Users": "id"},
        ),
        (
            legacy({"source-table": 10, "joins": [ON | {"fields": "all"}], "fields": [ID]}),
            {"orders": "id user_id", "Users": "city id"},
        ),
        (
            stages({"source-table": 10, "breakout": [DAY], **COUNT}, {"filters": [[">", {}, named("count"), 1]]}),
            {"orders": "day"},
        ),
        (
            legacy(
                {
                    "source-query": {"source-table": 10, "expressions": {"x": ["*", TOTAL, 2]}},
                    "breakout": [named("x"), named("id")],
                }
            ),
            {"orders": "id total"},
        ),
        (stages({"source-card": 7, "breakout": [named("total")]}), {"orders": "total"}),
        (stages({"source-card": 9, "breakout": [named("total")]}), {"orders": "day total"}),
        (stages({"source-card": 9}), {"orders": "day id meta pin total user_id"}),
        (
            native(
                'SELECT city, total FROM orders o JOIN crm."Users" u ON u.id = user_id WHERE {{d}}',
                d={"dimension": DAY},
            ),
            {"orders": "day total user_id", "Users": "city id"},
        ),
        (native("SELECT b.a FROM b [[WHERE b.c = {{c}}]]"), {"b": "a c"}),
        (
            native("SELECT x FROM b, {{#7}} q", **{"#7": {"card-id": 7}}),
            {"b": None, "orders": "day id meta total user_id"},
        ),
        (native("SELECT * FROM b"), {"b": None}),
        (native("SELECT id FROM orders WHERE added_since_the_last_sync"), {"orders": None}),
        (stages({"source-card": 7, "breakout": [named("renamed")]}), {"orders": None}),
        (legacy({"source-table": 10, "filter": ["segment", 1], **COUNT}), {"orders": None}),
        (
            legacy(
                {"source-query": {"source-table": 10, "joins": [ON | {"fields": "all"}]}, "breakout": [named("id")]}
            ),
            {"orders": None, "Users": None},
        ),
    ],
)
def test_a_card_uses_the_columns_of_its_clauses_if_all_are_certain(uses, query, expected):
    assert uses(query) == expected


def test_a_dashboards_filters_use_columns_and_tables_too(uses):
    found = uses(legacy({"source-table": 10, **COUNT}), DAY, ["field", 70, {"source-field": 61}])
    assert found == {"orders": "day user_id", "Users": "city id"}


@pytest.mark.parametrize("reply", [{}, {"id": 1, "name": "Sales"}])
def test_a_dashboard_whose_reply_lacks_its_cards_is_named_and_not_taken_for_empty(config, replies, reply):
    replies["/api/dashboard/1"] = reply
    outcome = run_extractor(Metabase, config)
    assert (outcome.records, [DASHBOARD in error for error in outcome.errors]) == ([], [True])


def test_a_missing_creator_or_card_is_unknown(config, replies):
    del replies["/api/dashboard"][0]["creator"], replies["/api/dashboard/1"]["creator_id"]
    replies["/api/dashboard/1"]["dashcards"].append({"id": 4, "card_id": 9})
    assert run_extractor(Metabase, config).by_urn[DASHBOARD].unknown == ["lineage", "owners"]


def test_a_reply_that_is_no_list_of_collections_is_not_an_empty_site(config, replies):
    replies |= {"/api/dashboard": 404, "/api/collection": {}}
    with pytest.raises(Permanent, match="no list"):
        run_extractor(Metabase, config)


def test_the_question_that_fills_a_filters_list_is_read_too(config, replies):
    filters = [{"values_source_type": "card", "values_source_config": {"card_id": 7}}, {"values_source_type": None}]
    replies["/api/dashboard/1"] |= {"dashcards": [], "parameters": filters}
    assert tables(run_extractor(Metabase, config)) == ["orders"]


def test_a_question_has_one_urn_on_a_dashboard_and_off_it(config, replies):
    question = lone(native("SELECT total FROM orders"))
    replies["/api/card"] = [card(1, {}), card(2, {}), question]
    outcome = run_extractor(Metabase, {**config, "column_lineage": True})
    (record,) = [it for it in outcome.records if it.entity.type == "chart"]
    assert (record.entity.urn, record.entity.properties["url"]) == (LONE, config["host"] + "/question/9")
    assert [(it.target_urn, it.properties) for it in record.edges] == [
        (TABLE + "orders", {"uses": ["total"]}),
        (USER, {}),
    ]
    assert b"31415926" not in record.to_json()
    replies["/api/dashboard/1"]["dashcards"].append({"id": 4, "card": question})
    found = run_extractor(Metabase, config).by_urn
    assert (LONE in found, found[DASHBOARD].entity.properties["charts"][-1]["urn"]) == (False, LONE)


@pytest.mark.parametrize(
    ("reply", "is_removed"),
    [(404, True), (403, False), ({"archived": True}, True), ({"dashboard_count": 1}, True), ({"id": 9}, False)],
)
def test_a_questions_record_goes_when_it_is_deleted_or_put_on_a_dashboard(config, replies, reply, is_removed):
    replies["/api/card"] = [lone(stages({"source-table": 10}))]
    before = run_extractor(Metabase, config)
    replies |= {"/api/card": [], "/api/card/9": reply}
    assert run_removals(Metabase, config, before)[0] == [LONE] * is_removed


def test_each_chart_has_its_own_uses_though_another_is_not_understood(config, replies):
    queries = [native("SELECT id FROM orders"), stages({"source-card": 404}), native("SELECT total FROM orders")]
    replies["/api/dashboard/1"]["dashcards"] = [{"id": n, "card": card(n, it)} for n, it in enumerate(queries, 1)]
    record = run_extractor(Metabase, {**config, "column_lineage": True}).by_urn[DASHBOARD]
    uses = [chart.get("uses") for chart in record.entity.properties["charts"]]
    assert uses == [{TABLE + "orders": ["id"]}, None, {TABLE + "orders": ["total"]}]
    assert (record.edges[0].properties, "lineage" in record.unknown) == ({}, True)


def test_column_lineage_is_on_by_default(config):
    del config["column_lineage"]
    by_default = run_extractor(Metabase, config).records
    assert by_default == run_extractor(Metabase, config | {"column_lineage": True}).records
    assert by_default != run_extractor(Metabase, config | {"column_lineage": False}).records
