"""A table and its dbt nodes are one asset, and a chart is one too."""

import pytest

from tests.catalog.company import answer, ask, company, owned, reads, record, short, write


def described():
    own = [{"name": "id", "data_type": "int"}, {"name": "email", "data_type": "text", "description": "Ours"}]
    theirs = [{"name": "ID", "description": "The key", "tags": ["key"], "data_type": "number"}, {"name": "gone"}]
    results = {"tests": [{"name": "unique_id", "status": "fail"}], "freshness": "error", "tags": ["raw"]}
    return [
        record("orders", own, profile={"total_rows": 5}, database="shop", schema="raw"),
        record("src", theirs, reads("orders"), owned("u"), type="source", source="dbt", description="Sales", **results),
        record("u", type="user", email="data@example.com"),
        record("paid", "id", reads("orders", "id", id="id"), kind="view"),
        record("paid_model", "id", reads("src"), ("generates", "paid", {}), type="model", source="dbt"),
    ]


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "all.ndjson", described())


@pytest.mark.parametrize("name", ["urn:x:s:orders", "urn:x:s:src", "shop.raw.orders", "src", "RAW.orders"])
def test_any_name_finds_the_facts_of_both(file, name):
    shown = answer("show", file, "--urn", name)
    assert (shown["urn"], shown["urns"]) == ("urn:x:s:orders", ["urn:x:s:orders", "urn:x:s:src"])
    assert (shown["description"], shown["owners"], shown["tags"]) == ("Sales", ["data@example.com"], ["raw"])
    columns = [(it["name"], it["type"], it["description"], it["tags"]) for it in shown["columns"]]
    assert columns == [("id", "int", "The key", ["key"]), ("email", "text", "Ours", [])]
    assert [it["status"] for it in shown["tests"]] == ["fail", "fail"] and shown["profile"] == {"total_rows": 5}
    assert [it["urns"] for it in shown["downstream"]] == [["urn:x:s:paid", "urn:x:s:paid_model"]]


def test_the_text_names_what_fails(file):
    text = ask("show", file, "--urn", "src").stdout
    assert "fail    unique_id" in text and "fail    src_freshness" in text and "size: 5 rows" in text


def test_the_counts_of_dbts_catalog_stand_in_for_those_that_the_table_lacks(tmp_path):
    stats = {"stats": {"row_count": 1200.0, "bytes": 5000, "last_modified": "2026-01-01"}}
    model = record("m", "id", ("generates", "orders", {}), type="model", source="dbt", profile=stats)
    alone, both = write(tmp_path / "a", [model]), write(tmp_path / "b", [model, described()[0]])
    assert "size: 1,200 rows, 5,000 bytes" in ask("show", alone, "--urn", "m").stdout
    assert answer("sql", both, "select total_rows, size_bytes from assets")["rows"] == [[5, 5000]]


def test_answers_list_it_once(file):
    for text, filters in (("sales email", ()), ("src", ()), ("orders", ("--type", "source")), ("", ("--tag", "raw"))):
        assert [it["urn"] for it in answer("search", text, file, *filters)["results"]] == ["urn:x:s:orders"]
    assert [it["name"] for it in answer("impact", file, "--urn", "src")["affected"]] == ["paid"]
    assert answer("sql", file, "select name from assets where role = 'dataset'")["rows"] == [["orders"], ["paid"]]


def test_a_view_tells_what_its_model_leaves_open(file):
    assert answer("impact", file, "--urn", "orders", "--column", "email")["affected"] == []


def test_a_change_that_both_records_show_is_listed_once(tmp_path):
    def both(columns):
        return [record("t", columns), record("s", columns.upper(), reads("t"), type="source", source="dbt")]

    (change,) = answer("diff", write(tmp_path / "old", both("a b")), write(tmp_path / "new", both("a")))["changes"]
    assert (change["column"], change["urns"]) == ("b", ["urn:x:s:t", "urn:x:s:s"])


def test_a_model_whose_table_was_not_collected_names_the_asset(tmp_path):
    shown = answer("show", write(tmp_path / "a", described()[1:]), "--urn", "urn:x:s:orders")
    assert shown["urns"] == ["urn:x:s:src", "urn:x:s:orders"] and [it["name"] for it in shown["columns"]] == [
        "ID",
        "gone",
    ]


def test_a_table_is_preferred_to_the_queries_that_are_named_after_it(tmp_path):
    queries = [record(f"into marts.fct{n}.marts.fct", type="query") for n in range(2)]
    file = write(tmp_path / "a", [record("fct", database="dwh", schema="marts"), *queries])
    assert answer("show", file, "--urn", "marts.fct")["urn"] == "urn:x:s:fct"


@pytest.fixture
def charted(tmp_path):
    table = "urn:x:s:revenue"
    charts = [
        {"urn": "urn:x:s:c1", "name": "Weekly takings", "upstreams": [table], "uses": {table: ["revenue"]}},
        {"urn": "urn:x:s:c2", "name": "Days", "upstreams": [table], "uses": {table: ["OrderDate"]}},
        {"urn": "urn:x:s:c3", "name": "Untraced", "upstreams": [table]},
    ]
    boards = [record(it, "", reads("revenue", "revenue OrderDate"), type="dashboard", charts=charts) for it in "xy"]
    return write(tmp_path / "all.ndjson", company() + boards)


def test_a_chart_is_found_shown_and_affected(charted):
    (found,) = answer("search", "takings", charted, "--type", "chart")["results"]
    assert [it["name"] for it in answer("show", charted, "--urn", found["urn"])["dashboards"]] == ["x", "y"]
    affected = answer("impact", charted, "--urn", "revenue", "--column", "revenue")["affected"]
    assert {it["name"]: it["certain"] for it in affected if it["type"] == "chart"} == {
        "Weekly takings": True,
        "Untraced": False,
    }
    assert "chart" not in answer("graph", charted)["entities"] and ask("graph", charted, "--strict").stderr == ""


@pytest.mark.parametrize(
    "start", [("Weekly takings",), ("x", "--column", "weekly takings"), ("revenue", "--column", "revenue")]
)
def test_a_chart_or_a_column_is_traced_to_where_it_starts(charted, start):
    traced = answer("graph", charted, "--urn", *start)
    assert traced["origins"] == [{"urn": "urn:x:s:orders", "column": "total", "certain": True}]
    assert "It starts at:\n  total in orders (postgres table)" in ask("graph", charted, "--urn", *start).stdout


def test_a_trace_goes_through_a_statement_and_says_where_it_is_not_known(charted):
    steps = answer("graph", charted, "--urn", "archive", "--column", "amount")["columns"]
    assert [(short(it["from_urn"]), it["from_column"]) for it in steps] == [("load", "amount"), ("orders", "total")]
    assert answer("graph", charted, "--urn", "log", "--column", "amount")["columns"] == []
    traced = answer("graph", charted, "--urn", "Untraced")
    assert traced["origins"] == [{"urn": "urn:x:s:revenue", "column": None, "certain": False}] and traced["unknown"]


def test_a_copy_finds_its_original_whatever_the_case_and_underscores(tmp_path):
    kind, _, own = reads("", "user_email _loaded", user_email="user_email", _loaded="_loaded")
    copied = kind, "crm.order_items", own | {"loose_names": True}
    original = record("crm.OrderItems", [{"name": "UserEmail", "tags": ["pii"]}])
    file = write(tmp_path / "a", [original, record("copy", "user_email _loaded", copied)])
    (affected,) = answer("impact", file, "--urn", "OrderItems", "--column", "UserEmail")["affected"]
    assert affected["columns"] == ["user_email"] and answer("graph", file)["missing"] == []
    assert answer("search", "", file, "--tag", "pii")["total"] == 2


def test_a_trace_does_not_go_through_a_trigger_that_writes_another_column(tmp_path):
    trigger = record("touch", "", ("generates", "actor", {"writes": ["last_update"]}), type="procedure")
    file = write(tmp_path / "a", [record("actor", "first_name last_update"), trigger])
    starts = [
        answer("graph", file, "--urn", "actor", "--column", it)["origins"][0] for it in ("first_name", "last_update")
    ]
    assert [short(it["urn"]) for it in starts] == ["actor", "touch"]
