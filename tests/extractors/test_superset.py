import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.extractors.superset import Superset
from meteor_tasks.extractors.superset.jinja import variants
from meteor_tasks.plugin import Permanent
from meteor_tasks.testing import run_extractor, run_removals
from tests.extractors.recorded_superset import PASSWORD, RecordedSuperset, listed_chart
from tests.support.contract import check_extractor

REVENUE, CUSTOMERS, EMPTY = (f"urn:superset:test:dashboard:{n}" for n in (1, 2, 3))
LONE = "urn:superset:test:chart:9"
TABLE = "urn:postgres:prod:table:shop."


@pytest.fixture
def superset():
    return RecordedSuperset()


@pytest.fixture
def server(serve, superset):
    return serve(superset)


@pytest.fixture
def config(server):
    """For tests of tables. Those of columns turn `column_lineage` on again."""
    warehouses = [{"connection": "Shop", "service": "postgres", "scope": "prod"}]
    return {
        "host": server.url,
        "username": "admin",
        "password": PASSWORD,
        "provider": "db",
        "warehouses": warehouses,
        "column_lineage": False,
    }


def tables(outcome, urn):
    return [edge.target_urn.removeprefix(TABLE) for edge in outcome.by_urn[urn].edges if edge.type == "derived_from"]


def add_dashboards(superset, reply):
    for id in range(4, 131):
        superset.dashboards.append({"id": id, "dashboard_title": "Same", "owners": None})
        superset.replies[f"/api/v1/dashboard/{id}/charts"] = reply
        superset.replies[f"/api/v1/dashboard/{id}"] = superset.replies["/api/v1/dashboard/1"]


def test_dashboards_have_their_charts_tables_and_owners(config, superset):
    superset.charts = [listed_chart(9)]
    outcome = check_extractor(Superset, config, secrets=[PASSWORD])
    properties = outcome.by_urn[REVENUE].entity.properties
    assert properties.pop("charts")[0] == {
        "urn": "urn:superset:test:chart:1",
        "name": "Revenue by customer",
        "source": "superset",
        "url": config["host"] + "/explore/?slice_id=1&form_data=%7B%22slice_id%22%3A%201%7D",
        "data_source": "1__table",
        "dashboard_urn": REVENUE,
        "description": "Net of tax.",
        "viz_type": "table",
        "upstreams": [TABLE + "marts.revenue"],
    }
    url = config["host"] + "/superset/dashboard/revenue/"
    assert properties == {"published": True, "url": url, "slug": "revenue", "changed_by": "Admin User"}
    assert tables(outcome, CUSTOMERS) == ["marts.revenue", "customers", 'marts."Order ""Items"""']
    owner = outcome.by_urn[outcome.by_urn[EMPTY].edges[0].target_urn].entity
    assert (owner.name, owner.properties, outcome.warnings) == ("Admin User", {"email": "admin@example.com"}, [])


def test_all_dashboards_arrive_from_a_server_that_caps_its_pages(config, superset):
    add_dashboards(superset, {"result": []})
    assert sum(record.entity.type == "dashboard" for record in run_extractor(Superset, config).records) == 130


def test_a_dataset_is_asked_for_once(config, server):
    run_extractor(Superset, {**config, "concurrency": 1})
    assert [request.path for request in server.requests].count("/api/v1/dataset/2") == 1


def test_an_expired_token_is_renewed(config, server, superset):
    def expire_midway(request):
        superset.token = "second-token" if request.path.endswith("/charts") else superset.token
        return superset(request)

    server.answer = expire_midway
    outcome = run_extractor(Superset, config)
    assert (len(outcome.records), outcome.errors) == (4, [])


def test_a_wrong_password_is_tried_once(config, server):
    with pytest.raises(Permanent, match="login failed"):
        run_extractor(Superset, {**config, "password": "wrong"})
    assert len(server.requests) == 1


@pytest.mark.parametrize(("status", "errors"), [(500, 1), (403, 1), (404, 0)])
def test_a_dashboard_that_fails_or_is_gone_is_named_and_the_rest_go_on(config, superset, status, errors):
    superset.replies["/api/v1/dashboard/1/charts"] = status
    outcome = run_extractor(Superset, config)
    assert [REVENUE in said for said in outcome.errors + outcome.warnings] == [True, False]
    assert "on no dashboard were not collected" in outcome.warnings[-1]
    assert len(outcome.errors) == errors
    assert {REVENUE, CUSTOMERS, EMPTY} - set(outcome.by_urn) == {REVENUE}


def test_dashboards_arrive_though_a_dataset_that_they_share_keeps_failing(config, superset):
    superset.replies["/api/v1/dataset/1"] = 500
    outcome = run_extractor(Superset, config)
    assert ({REVENUE, CUSTOMERS, EMPTY} - set(outcome.by_urn), outcome.by_urn[REVENUE].unknown) == (set(), ["lineage"])
    assert [error.partition(":")[0] for error in outcome.errors] == ["/api/v1/dataset/1"]


def test_a_query_on_sql_server_does_not_run_in_its_datasets_schema(config, superset):
    dataset = superset.replies["/api/v1/dataset/1"]["result"]
    dataset.update(catalog="Shop", schema="sales", sql="SELECT 1 FROM orders")
    dataset["database"].update(backend="mssql", database_name="Other")
    config["warehouses"].append({"service": "mssql", "scope": "s"})
    assert tables(run_extractor(Superset, config), REVENUE)[0] == "urn:mssql:s:table:Shop.orders"


def test_a_server_that_goes_down_is_not_asked_for_every_dashboard(config, server, superset):
    add_dashboards(superset, 503)
    with pytest.raises(Permanent, match="in a row"):
        run_extractor(Superset, config)
    assert len({request.path for request in server.requests}) < 40


def test_an_older_server_names_charts_by_slice_id_and_needs_the_database(config, superset):
    for chart in superset.replies["/api/v1/dashboard/1/charts"]["result"]:
        chart["slice_id"] = chart.pop("id")
    del superset.replies["/api/v1/dataset/1"]["result"]["catalog"]
    outcome = run_extractor(Superset, config)
    chart = outcome.by_urn[REVENUE].entity.properties["charts"][0]
    assert (chart["urn"], "upstreams" in chart) == ("urn:superset:test:chart:1", False)
    assert "give its `database`" in outcome.warnings[0]
    config["warehouses"][0]["database"] = "shop"
    assert run_extractor(Superset, config).warnings == []


@pytest.mark.parametrize(
    ("sql", "expected", "warning"),
    [
        ("SELECT 1 FROM a {# b #} {% if x %} WHERE d > '{{ day }}' AND e IN {{ f({'k': 1}) }}{% endif %}", ["a"], ""),
        ("SELECT 1 FROM a, orders_{{ year }}", ["a"], "a template names them"),
        ("SELECT 1 FROM a, information_schema.tables", ["a"], ""),
        ("SELECT 1 FROM {% if x %} a {% else %} b {% endif %}", ["a", "b"], ""),
        ("SELECT 1 FROM {% if x %}a{% elif y %}{% if z %}b{% else %}c{% endif %}{% else %}d{% endif %}", "abcd", ""),
        ("SELECT 1 FROM a {%- if x -%} _old {%- endif %}", ["a_old", "a"], ""),
        ("SELECT 1 {% for c in cs %}, {{ c }}{% endfor %} FROM a", ["a"], ""),
        ("SELECT 1 FROM a {% include 'joins.sql' %}", ["a"], "Jinja chooses"),
        ("SELECT 1 FROM (", [], "dataset 2 of " + REVENUE),
    ],
)
def test_a_virtual_dataset_links_only_the_tables_that_its_sql_is_sure_of(config, superset, sql, expected, warning):
    superset.replies["/api/v1/dataset/2"]["result"]["sql"] = sql
    outcome = run_extractor(Superset, config)
    assert tables(outcome, REVENUE) == [f"marts.{name}" for name in ("revenue", *expected)]
    assert warning in " ".join(outcome.warnings)
    assert bool(outcome.warnings) == bool(warning)
    assert outcome.by_urn[REVENUE].unknown == (["lineage"] if warning else [])


@pytest.mark.parametrize("hidden", [403, 404, "chart"])
def test_a_hidden_dataset_or_chart_leaves_the_lineage_unknown(config, superset, hidden):
    if hidden == "chart":
        del superset.replies["/api/v1/dashboard/1/charts"]["result"][0]["form_data"]
    else:
        superset.replies["/api/v1/dataset/1"] = hidden
    outcome = run_extractor(Superset, config)
    assert [outcome.by_urn[urn].unknown for urn in (REVENUE, EMPTY)] == [["lineage"], []]
    assert outcome.errors + outcome.warnings


ADMIN = {"result": {"roles": {"Admin": []}}}


@pytest.mark.parametrize(
    ("roles", "dashboard", "reason"),
    [
        (ADMIN, 404, ""),
        (ADMIN, {"result": {}}, "still has"),
        ({"result": {"roles": {"Alpha": []}}}, 404, "only to an Admin"),
        (401, 404, "only to an Admin"),
    ],
)
def test_a_dashboard_is_removed_only_when_an_admin_is_told_that_it_is_gone(config, superset, roles, dashboard, reason):
    before = run_extractor(Superset, config)
    superset.dashboards[:] = [listed for listed in superset.dashboards if listed["id"] != 2]
    superset.replies |= {"/api/v1/me/roles/": roles, "/api/v1/dashboard/2": dashboard}
    removed, kept = run_removals(Superset, config, before)
    assert (removed, list(kept)) == (([], [CUSTOMERS]) if reason else ([CUSTOMERS], []))
    assert reason in kept.get(CUSTOMERS, "")


def test_a_dashboard_that_is_hidden_during_the_run_stays(config, superset):
    before = run_extractor(Superset, config)
    superset.replies["/api/v1/dashboard/1/charts"] = 404
    removed, kept = run_removals(Superset, config, before)
    assert (removed, list(kept)) == ([], [REVENUE])


@pytest.mark.parametrize(("users", "user", "is_removed"), [(200, 404, True), (200, 200, False), (404, 404, False)])
def test_a_user_is_removed_only_when_deleted(config, superset, users, user, is_removed):
    before = run_extractor(Superset, config)
    for listed in superset.dashboards:
        listed["owners"] = []
    superset.replies |= {"/api/v1/me/roles/": ADMIN, "/api/v1/security/users/": users, "/api/v1/security/users/1": user}
    removed, kept = run_removals(Superset, config, before)
    assert (removed if is_removed else list(kept)) == ["urn:superset:test:user:1"]


def test_without_warehouses_each_table_is_counted_once(config):
    outcome = run_extractor(Superset, {**config, "warehouses": []})
    assert (tables(outcome, CUSTOMERS), outcome.by_urn[CUSTOMERS].unknown) == ([], ["lineage"])
    assert outcome.warnings[0].startswith("3 tables of the postgresql connection 'Shop' were left unlinked")


@pytest.mark.parametrize("is_virtual", [False, True])
@pytest.mark.parametrize(
    ("backend", "database", "names", "expected"),
    [
        ("snowflake", "other", ("ANALYTICS", "public", "orders"), "ANALYTICS.ORDERS"),
        ("snowflake", "other", ("analytics", "raw_2", "_orders"), "ANALYTICS.RAW_2._ORDERS"),
        ("snowflake", "other", ("ANALYTICS", "Marts", "my orders"), "ANALYTICS.Marts.my orders"),
        ("oracle", "ORCL", (None, "sales", "orders"), "ORCL.SALES.ORDERS"),
        ("sqlite", "shop", (None, "main", "orders"), "shop.orders"),
        ("sqlite", "Shop", (None, "main", "orders"), "Shop.orders"),
    ],
)
def test_a_table_is_spelt_as_its_own_extractor_spells_it(
    config, superset, backend, database, names, expected, is_virtual
):
    dataset = superset.replies["/api/v1/dataset/1"]["result"]
    dataset.update(zip(("catalog", "schema", "table_name"), names, strict=True))
    dataset["database"].update(backend=backend, database_name="Other")
    if is_virtual:
        dataset["sql"] = f'SELECT 1 FROM "{names[2]}"' if " " in names[2] else f"SELECT 1 FROM {names[2]}"
    config["warehouses"].append({"service": backend, "scope": "s", "database": database})
    if is_virtual and backend == "oracle":
        config["warehouses"][-1]["schema"] = "SALES"
    assert tables(run_extractor(Superset, config), REVENUE)[0] == f"urn:{backend}:s:table:{expected}"


TEMPLATES = st.recursive(
    st.just(" ? "),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map("".join)
        | st.lists(inner, min_size=1, max_size=3).map(
            lambda its: "{% if x %}" + "{% elif y %}".join(its) + "{% endif %}"
        )
    ),
    max_leaves=16,
)


@given(TEMPLATES)
def test_each_branch_of_a_template_stands_in_some_text(template):
    words = [f"w{n}" for n in range(template.count("?"))]
    texts, is_whole = variants(template.replace("%", "%%").replace("?", "%s") % tuple(words))
    assert (is_whole, {word for text in texts for word in text.split()}) == (True, set(words))


def test_a_template_with_too_many_branches_is_not_whole():
    texts, is_whole = variants("{% if a %} t " + "".join(f"{{% elif a %}} t{n} " for n in range(500)) + "{% endif %}")
    assert (len(texts), is_whole) == (16, False)


def adhoc(sql, **keys):
    return {"expressionType": "SQL", "sqlExpression": sql, **keys}


def simple(**keys):
    return {"expressionType": "SIMPLE", **keys}


@pytest.fixture
def uses(config, superset):
    """What the dashboard uses of each table, if its one chart has this form data and its dataset this SQL."""
    dataset = superset.replies["/api/v1/dataset/1"]["result"]
    dataset["columns"] = [{"column_name": name, "expression": None} for name in ("id", "name", "net", "tax", "Day")]
    dataset["columns"].append({"column_name": "gross", "expression": "NET + tax"})
    dataset["metrics"] = [
        {"metric_name": "count", "expression": "COUNT(*)"},
        {"metric_name": "t", "expression": "SUM(tax)"},
    ]
    del superset.replies["/api/v1/dashboard/1/charts"]["result"][1:]
    superset.dashboards[:] = [listed for listed in superset.dashboards if listed["id"] == 1]

    def run(form_data, sql=None, filters=()):
        superset.replies["/api/v1/dashboard/1/charts"]["result"][0]["form_data"] |= form_data
        metadata = json.dumps({"native_filter_configuration": list(filters)})
        superset.replies["/api/v1/dashboard/1"], dataset["sql"] = {"result": {"json_metadata": metadata}}, sql
        outcome = run_extractor(Superset, {**config, "column_lineage": True})
        record = outcome.by_urn[REVENUE]
        found = {edge.target_urn.split(".")[-1]: edge.properties.get("uses") for edge in record.edges[:-1]}
        is_whole = None not in found.values()
        assert ("column_lineage" not in record.unknown, not outcome.warnings, outcome.errors) == (
            is_whole,
            is_whole,
            [],
        )
        return found

    return run


@pytest.mark.parametrize(
    ("form_data", "expected"),
    [
        ({"metric": "count"}, []),
        ({"groupby": ["name"], "metrics": ["t"], "x_axis_title": "id"}, ["name", "tax"]),
        ({"x_axis": "Day", "groupby_b": ["gross"]}, ["Day", "net", "tax"]),
        ({"metrics": [simple(column={"column_name": "net"}), adhoc("count(DISTINCT r.id)")]}, None),
        ({"metrics": [simple(column={"column_name": "net"}), adhoc('max("Day")')]}, ["Day", "net"]),
        (
            {"metric": "count", "adhoc_filters": [simple(subject="id"), adhoc("name LIKE '{{ x }}' -- a")]},
            ["id", "name"],
        ),
        (
            {"query_mode": "raw", "all_columns": ["id"], "order_by_cols": ['["net", true]'], "metrics": ["t"]},
            ["id", "net"],
        ),
        ({"spatial": {"type": "latlong", "latCol": "net", "lonCol": "tax"}, "size": {"type": "fix"}}, ["net", "tax"]),
        ({}, None),
        ({"groupby": ["dropped"]}, None),
        ({"metric": adhoc("sum({{ column }})")}, None),
        ({"metric": adhoc("sum(")}, None),
        ({"metric": adhoc("(SELECT max(id) FROM other)")}, None),
        ({"metric": "count", "third_party_control": ["name"]}, None),
        ({"metric": "count", "annotation_layers": [{"sourceType": "line", "value": 7}]}, None),
    ],
)
def test_a_chart_uses_the_columns_of_its_controls_if_all_are_certain(uses, form_data, expected):
    assert uses(form_data) == {"revenue": expected}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT a AS name, b AS id FROM t WHERE c > '{{ day }}'", {"t": ["a", "b", "c"]}),
        ("SELECT * FROM t WHERE c > 0", {"t": ["c", "name"]}),
        (
            "WITH k AS (SELECT * FROM t) SELECT k.*, u.x AS id FROM k JOIN u ON u.y = k.z",
            {"t": ["name", "z"], "u": ["x", "y"]},
        ),
        ("SELECT {% if x %}a{% else %}b{% endif %} AS name FROM t", {"t": ["a", "b"]}),
        ("SELECT * FROM t JOIN u USING (id)", {"t": None, "u": None}),
        ("SELECT * FROM t UNION ALL SELECT * FROM u", {"t": None, "u": None}),
        ("SELECT DISTINCT * FROM t", {"t": None}),
        ("SELECT * FROM t ORDER BY 2", {"t": None}),
        ("WITH k (name) AS (SELECT * FROM t) SELECT name FROM k", {"t": None}),
        ("SELECT name FROM t WHERE {{ condition }}", {"t": None}),
    ],
)
def test_a_virtual_dataset_uses_what_it_names_and_what_a_chart_takes_from_its_star(uses, sql, expected):
    assert uses({"groupby": ["name"]}, sql) == expected


@pytest.mark.parametrize(("dataset", "scope", "expected"), [(3, [1], ["id"]), (3, [2], []), (1, [], ["id", "net"])])
def test_a_dashboards_filters_use_columns_too(uses, superset, dataset, scope, expected):
    superset.replies["/api/v1/dataset/3"]["result"]["columns"] = [{"column_name": "id"}, {"column_name": "net"}]
    targets = [{"datasetId": dataset, "column": {"name": "id"}}]
    filters = [
        {"targets": targets, "chartsInScope": scope, "adhoc_filters": [simple(subject="net")]},
        {"targets": [{}]},
    ]
    own = {'"Order ""Items"""': ["id", "net"]} if dataset == 3 else {}
    assert uses({"metric": "count"}, filters=filters) == {"revenue": expected, **own}


def test_columns_are_spelt_as_snowflake_stores_them(uses, config, superset):
    superset.replies["/api/v1/dataset/1"]["result"]["database"]["backend"] = "snowflake"
    config["warehouses"][0]["service"] = "snowflake"
    assert uses({"groupby": ["name", "Day", "gross"]}) == {"REVENUE": ["Day", "NAME", "NET", "TAX"]}


def test_no_edge_has_uses_while_a_chart_is_hidden(uses, superset):
    superset.replies["/api/v1/dashboard/1/charts"]["result"].append({"id": 9, "slice_name": "Hidden"})
    assert uses({"groupby": ["name"]}) == {"revenue": None}


def test_the_table_of_a_filter_and_the_layers_of_a_map_count_without_column_lineage(config, superset):
    filters = {"native_filter_configuration": [{"targets": [{"datasetId": 1, "column": {"name": "id"}}]}]}
    superset.replies["/api/v1/dashboard/3"] = {"result": {"json_metadata": json.dumps(filters)}}
    superset.replies["/api/v1/dashboard/1/charts"]["result"][0]["form_data"]["deck_slices"] = [3]
    outcome = run_extractor(Superset, config)
    assert (tables(outcome, EMPTY), outcome.by_urn[REVENUE].unknown) == (["marts.revenue"], ["lineage"])


@pytest.mark.parametrize(
    ("prefix", "path"),
    [("/bi", "/superset/dashboard/3/"), ("/bi", "/bi/superset/dashboard/3/"), ("/superset", "/superset/dashboard/3/")],
)
def test_a_url_holds_the_servers_prefix_once(config, server, superset, prefix, path):
    superset.dashboards[1]["url"], config["host"] = path, server.url + prefix
    server.answer = lambda request: superset(replace(request, target=request.target.removeprefix(prefix)))
    url = run_extractor(Superset, config).by_urn[EMPTY].entity.properties["url"]
    assert url == config["host"] + "/superset/dashboard/3/"


ANA, SALES = {"id": 40, "label": "Ana Lee", "type": 1}, {"id": 41, "label": "Sales", "type": 3}
PROFILE = {"secondary_label": "ana@example.com", "img": "/api/v1/user/7/avatar.png"}
EDITORS = {"7": ("Ana Lee", {"email": "ana@example.com"}), "subject-41": ("Sales", {})}


@pytest.mark.parametrize(
    ("listed", "in_full", "subject", "expected"),
    [
        ({"editors": [ANA, SALES]}, {"editors": [ANA | PROFILE, SALES]}, 403, EDITORS),
        ({"editors": [ANA, SALES]}, {}, {"result": ANA | PROFILE | {"user_id": 7}}, EDITORS),
        ({"editors": []}, {}, 403, {}),
        ({"editors": [ANA, SALES]}, {}, 403, None),
        ({}, {}, 403, None),
    ],
)
def test_editors_are_owners_and_without_either_key_they_are_unknown(
    config, superset, listed, in_full, subject, expected
):
    superset.dashboards[:] = [{"id": 3} | listed]
    superset.replies["/api/v1/dashboard/3"]["result"] |= in_full
    superset.replies["/api/v1/security/subject/40"] = subject
    outcome = run_extractor(Superset, config)
    owners = [outcome.by_urn[edge.target_urn].entity for edge in outcome.by_urn[EMPTY].edges]
    assert {it.urn.rpartition(":")[2]: (it.name, it.properties) for it in owners} == (expected or {})
    assert (outcome.by_urn[EMPTY].unknown, len(outcome.warnings)) == ((["owners"], 1) if expected is None else ([], 0))


@pytest.mark.parametrize(
    ("table", "clause", "sql", "expected"),
    [
        ((1, "revenue"), "tax > 0 AND id = '{{ current_username() }}'", None, {"revenue": ["id", "name", "tax"]}),
        ((1, "revenue"), "{{ condition }}", None, {"revenue": None}),
        ((1, "revenue"), "tax > 0", "SELECT * FROM t", {"t": ["name", "tax"]}),
        ((9, "t"), "tax > 0", None, {"revenue": ["name"]}),
        ((9, "t"), "tax > 0", "SELECT name FROM T", {"t": None}),
    ],
)
def test_the_columns_of_row_level_security_are_used(uses, superset, table, clause, sql, expected):
    rule = {"id": 1, "clause": clause, "tables": [{"id": table[0], "table_name": table[1]}]}
    superset.replies["/api/v1/rowlevelsecurity/"] = {"count": 1, "result": [rule]}
    assert uses({"groupby": ["name"]}, sql) == expected


def test_uses_are_unknown_if_the_rules_of_row_level_security_are_hidden(uses, superset):
    superset.replies["/api/v1/rowlevelsecurity/"] = 403, {"message": "Forbidden"}
    assert uses({"groupby": ["name"]}) == {"revenue": None}
    assert uses({"groupby": ["name"]}, "SELECT name FROM t") == {"t": None}


def charts(outcome):
    return [record.entity.urn for record in outcome.records if record.entity.type == "chart"]


@pytest.mark.parametrize("left_out", [(), ("form_data", "slice_url")], ids=["current", "older"])
def test_a_chart_on_no_dashboard_is_an_entity_with_its_columns_and_owners(config, superset, left_out):
    superset.replies["/api/v1/dataset/1"]["result"]["columns"] = [{"column_name": "name"}, {"column_name": "tax"}]
    lone = listed_chart(9, groupby=["name"]) | {"url": "/explore/?slice_id=9"}
    superset.charts = [listed_chart(1), {key: value for key, value in lone.items() if key not in left_out}]
    outcome = run_extractor(Superset, {**config, "column_lineage": True})
    record, url = outcome.by_urn[LONE], config["host"] + "/explore/?slice_id=9"
    assert (charts(outcome), record.entity.name) == ([LONE], "Chart 9")
    assert record.entity.properties == {"url": url, "data_source": "1__table", "viz_type": "pie"}
    assert [(edge.type, edge.target_urn, edge.properties) for edge in record.edges] == [
        ("derived_from", TABLE + "marts.revenue", {"uses": ["name"]}),
        ("owned_by", "urn:superset:test:user:1", {"email": "admin@example.com"}),
    ]


def test_every_page_of_charts_is_read_unless_they_are_turned_off(config, superset):
    superset.charts = [listed_chart(id) for id in range(1, 131)]
    assert len(charts(run_extractor(Superset, config))) == 127
    assert charts(run_extractor(Superset, {**config, "charts": False})) == []


def test_a_forbidden_dataset_behind_such_a_chart_is_only_a_warning(config, superset):
    superset.charts, superset.replies["/api/v1/dataset/8"] = [listed_chart(9, dataset=8)], 403
    outcome = run_extractor(Superset, config)
    assert (outcome.errors, len(outcome.warnings), outcome.by_urn[LONE].unknown) == ([], 1, ["lineage"])


@pytest.mark.parametrize("hidden", ["/api/v1/chart/", "/api/v1/dashboard/1/charts"])
def test_charts_stay_and_none_is_added_when_their_list_or_a_dashboard_is_hidden(config, superset, hidden):
    superset.charts = [listed_chart(1), listed_chart(9)]
    before = run_extractor(Superset, config)
    superset.charts = None if hidden == "/api/v1/chart/" else superset.charts
    superset.replies |= {hidden: 404, "/api/v1/me/roles/": ADMIN}
    outcome = run_extractor(Superset, config)
    assert (charts(outcome), outcome.errors) == ([], [])
    assert LONE in run_removals(Superset, config, before)[1]


@pytest.mark.parametrize(
    ("roles", "reply", "is_removed"),
    [
        (ADMIN, 404, True),
        (403, 404, False),
        (ADMIN, 403, False),
        (ADMIN, {"result": {"dashboards": []}}, False),
        (403, {"result": {"dashboards": [{"id": 1}]}}, True),
    ],
)
def test_a_charts_record_goes_when_it_is_deleted_or_put_on_a_dashboard(config, superset, roles, reply, is_removed):
    superset.charts = [listed_chart(9)]
    before, superset.charts = run_extractor(Superset, config), []
    superset.replies |= {"/api/v1/me/roles/": roles, "/api/v1/chart/9": reply}
    assert run_removals(Superset, config, before)[0] == [LONE] * is_removed


def test_column_lineage_is_on_by_default(config):
    del config["column_lineage"]
    by_default = run_extractor(Superset, config).records
    assert by_default == run_extractor(Superset, config | {"column_lineage": True}).records
    assert by_default != run_extractor(Superset, config | {"column_lineage": False}).records
