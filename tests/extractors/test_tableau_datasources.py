"""Published data sources and custom SQL, from Tableau's replies to the answers of `impact`."""

import random

import pytest

from meteor_tasks.catalog.questions import Catalog
from meteor_tasks.extractors.tableau import Tableau
from meteor_tasks.extractors.tableau.records import without_values
from meteor_tasks.testing import run_extractor, run_removals
from tests.extractors.fake_tableau import (
    ORDERS,
    PASSWORD,
    FakeTableau,
    calculated,
    column,
    custom_sql,
    field,
    published,
    sheet,
    source,
    table,
    workbook,
    workbook_on,
)
from tests.support.contract import check_extractor

SOURCE, BOOK, SHOP = "urn:tableau:test:datasource:p", "urn:tableau:test:workbook:a", "urn:postgres:prod:table:shop."


@pytest.fixture
def tableau():
    fields = [column(f"p/{it.title()}", "orders", it) for it in ("net", "tax", "day", "paid", "note")]
    fields += [calculated("p/Gross", "[Net] + [Tax] * 0.2 // Ann's rule"), calculated("p/Total", "SUM([Gross])")]
    fields += [field("p/Orders", dataType="TABLE")]
    fake, sales = FakeTableau(), published("p", [ORDERS], fields, filters=["Paid"])
    fake.published, fake.workbooks = [sales], [workbook_on("a", sales, Revenue=["Total"], Days=["Day", "Orders"])]
    return fake


@pytest.fixture
def config(serve, tableau):
    login = {"host": serve(tableau).url, "version": "3.12", "username": "meteor_user", "password": PASSWORD}
    return login | {"warehouses": [{"service": "postgres", "scope": "prod"}]}


@pytest.fixture
def impact(config, tmp_path):
    def ask(table, name, **more):
        """What is affected, with its columns. `?` marks what is not certain, and `!` what fails with its source."""
        outcome, path = run_extractor(Tableau, config | more), tmp_path / f"{len([*tmp_path.iterdir()])}.ndjson"
        assert not outcome.errors
        path.write_bytes(b"\n".join(it.to_json() for it in outcome.records))
        answer = Catalog(path).impact(SHOP + table, name)
        found = {it.name + ("" if it.certain else "?"): sorted(it.columns) for it in answer.affected}
        return found | {f"{urn.rpartition(':')[2]}!": [] for urn in answer.blocked}

    return ask


def on_sql(tableau, query, names, *tables):
    fields = [column(f"p/{it}", "q", it, "CustomSQLTable") for it in names]
    tableau.custom_sql, unsupported = (
        [custom_sql("q", query, names, *tables)],
        {"containsUnsupportedCustomSql": not tables},
    )
    tableau.published = [published("p", tables, fields) | unsupported]
    tableau.workbooks = [workbook_on("a", tableau.published[0], **{it.title(): [it] for it in names}) | unsupported]


def reads(record):
    return {it.target_urn.removeprefix(SHOP): it.properties for it in record.edges if it.type == "derived_from"}


def test_a_data_source_has_its_fields_formulas_and_owner(config):
    outcome = check_extractor(Tableau, config | {"dashboards_per_part": 1}, secrets=[PASSWORD], whole=config)
    record = outcome.by_urn[SOURCE]
    columns = {it["name"]: it for it in record.entity.properties["columns"]}
    assert list(columns) == ["Day", "Gross", "Net", "Note", "Paid", "Tax", "Total"]
    assert (columns["Gross"]["generated"], columns["Gross"]["generated_from"]) == ("[Net] + [Tax] * ?", ["Net", "Tax"])
    assert record.entity.properties["url"] == f"{config['host']}/#/datasources/4"
    assert (record.edges[-1].target_urn, record.unknown, outcome.warnings) == ("urn:user:analyst@example.com", [], [])
    assert reads(outcome.by_urn[BOOK]) == {
        "orders": {"uses": ["day", "net", "paid", "tax"]},
        SOURCE: {"uses": ["Day", "Total"]},
    }


def test_impact_names_the_fields_and_the_very_sheet(impact):
    assert impact("orders", "tax") == {"Source p": ["Gross", "Tax", "Total"], "Book a": [], "Revenue": []}
    assert impact("orders", "note") == {"Source p": ["Note"]}
    assert impact("orders", "paid").keys() == {"Source p", "Book a", "Revenue", "Days"}
    assert impact("orders", "unused") == {}


def test_a_workbooks_own_calculation_and_filter_lead_to_the_published_fields(impact, tableau):
    (embedded,) = tableau.workbooks[0]["embedded"]
    embedded["fields"] += [calculated("ea/Short", "LEFT([Note], 3)"), field("ea/Measure Names")]
    embedded["datasourceFilters"] = [{"field": {"id": "ea/Day"}}]
    tableau.workbooks[0]["sheets"].append(sheet("n", "Notes", "ea/Short", "ea/Measure Names"))
    assert impact("orders", "note").keys() == {"Source p", "Book a", "Notes"}
    assert impact("orders", "day").keys() == {"Source p", "Book a", "Notes", "Days", "Revenue"}


def test_any_column_may_be_the_key_of_a_join(impact, tableau):
    tableau.published[0]["upstreamTables"].append(table("users", "[users]"))
    assert {"Source p", "Revenue", "Days?"} <= impact("orders", "tax").keys()
    assert {"Source p?", "Revenue?", "Days?"} <= impact("orders", "unused").keys()


@pytest.mark.parametrize("why", ["project", "workbook", "hidden"])
def test_sheets_read_the_tables_of_a_data_source_that_is_not_collected(impact, tableau, why):
    tableau.published[0] |= {"name": None} if why == "hidden" else {"projectName": "HR"}
    chosen = {"project": {"exclude": {"projects": ["HR"]}}, "workbook": {"include": {"workbooks": ["Book a"]}}}
    assert impact("orders", "tax", **chosen.get(why, {})).keys() == {"Book a", "Revenue"}


def test_a_project_may_hold_only_data_sources(config, tableau):
    tableau.published[0]["projectName"] = "Certified"
    outcome = run_extractor(Tableau, config | {"include": {"projects": ["Certified"]}})
    assert [it.entity.type for it in outcome.records] == ["datasource", "user"]


@pytest.mark.parametrize("tables", [[ORDERS], []], ids=["Tableau read it", "Tableau could not"])
def test_custom_sql_is_traced(impact, config, tableau, tables):
    query = (
        "SELECT net + tax AS gross, day FROM orders WHERE n >> <[Parameters].[Least]> AND m <<>> <Parameters.My day>"
    )
    on_sql(tableau, query, ["gross", "day"], *tables)
    outcome = run_extractor(Tableau, config)
    assert (outcome.by_urn[SOURCE].entity.properties["sql"], outcome.warnings) == (query, [])
    assert reads(outcome.by_urn[BOOK])["orders"] == {"uses": ["day", "m", "n", "net", "tax"]}
    assert impact("orders", "tax") == {"Source p": ["gross"], "Book a": [], "Gross": [], "aDay!": []}
    assert impact("orders", "m").keys() >= {"Source p", "Book a", "Gross", "Day"}
    assert impact("orders", "unused") == {}


def test_custom_sql_with_a_star_still_runs_without_a_column(impact, tableau):
    on_sql(tableau, "SELECT * FROM orders o WHERE day > now()", ["net", "day"], ORDERS)
    assert impact("orders", "net") == {"Source p": ["net"], "Book a": [], "Net": []}
    assert "Net" in impact("orders", "day")
    on_sql(tableau, "SELECT *, 1 AS one FROM orders", ["net", "one"], ORDERS)
    assert impact("orders", "net").keys() == {"Source p", "Book a", "Net", "One?"}


def test_a_bare_name_in_custom_sql_has_the_schema_that_tableau_found(config, tableau):
    on_sql(tableau, "SELECT a FROM orders", ["a"], table("t", "orders", "sales"))
    assert list(reads(run_extractor(Tableau, config).by_urn[SOURCE])) == ["sales.orders"]


@pytest.mark.parametrize(
    ("tables", "edges", "unknown"), [([ORDERS], {"orders": {}}, ["column_lineage"]), ([], {}, ["lineage"])]
)
def test_custom_sql_that_cannot_be_parsed_has_only_the_tables_that_tableau_found(
    config, tableau, tables, edges, unknown
):
    on_sql(tableau, "SELECT a FROM FROM (", ["a"], *tables)
    outcome = run_extractor(Tableau, config)
    assert (reads(outcome.by_urn[SOURCE]), outcome.by_urn[SOURCE].unknown) == (edges, unknown)
    assert set(unknown) <= set(outcome.by_urn[BOOK].unknown)


def test_a_sheet_on_embedded_custom_sql_uses_all_that_the_sql_names(impact, tableau):
    tableau.custom_sql = [custom_sql("q", "SELECT net AS a, tax AS b FROM orders", ["a", "b"])]
    embedded = source("e", [], [column(f"e/{it}", "q", it, "CustomSQLTable") for it in "ab"])
    own = {"embedded": [embedded], "sheets": [sheet("s", "A", "e/a")], "containsUnsupportedCustomSql": True}
    tableau.published, tableau.workbooks = [], [workbook("a") | own]
    assert impact("orders", "tax").keys() == {"Book a", "A"}
    assert impact("orders", "unused") == {}


def test_without_column_lineage_edges_say_nothing_of_columns(config):
    outcome = run_extractor(Tableau, config | {"column_lineage": False})
    assert (reads(outcome.by_urn[SOURCE]), reads(outcome.by_urn[BOOK])) == ({"orders": {}}, {"orders": {}, SOURCE: {}})
    assert (outcome.by_urn[SOURCE].unknown, outcome.warnings) == ([], [])


def test_every_data_source_and_field_arrives_whatever_the_limit_of_nodes(config, tableau):
    tableau.published[0]["fields"] += [column(f"p/c{n}", "orders", f"c{n}") for n in range(450)]
    tableau.published += [published(f"q{n}", [], []) for n in range(60)]
    tableau.most_nodes = 70
    outcome = run_extractor(Tableau, config)
    assert (len(outcome.records), len(reads(outcome.by_urn[SOURCE])["orders"]["columns"])) == (63, 457)


def test_a_data_source_that_cannot_be_read_is_named_and_the_rest_arrive(config, tableau):
    tableau.faults["publishedDatasources", "p"] = [403] * 2
    outcome = run_extractor(Tableau, config)
    assert ([SOURCE in it for it in outcome.errors], "lineage" in outcome.by_urn[BOOK].unknown) == ([True], True)
    assert list(reads(outcome.by_urn[BOOK])) == ["orders", SOURCE]


@pytest.mark.parametrize(("role", "removed"), [("SiteAdministratorExplorer", [SOURCE]), ("Explorer", [])])
def test_a_data_source_is_removed_only_when_an_administrator_is_told_that_it_is_gone(config, tableau, role, removed):
    before = run_extractor(Tableau, config)
    tableau.published, tableau.role = [], role
    assert run_removals(Tableau, config, before)[0] == removed


def test_no_value_and_no_comment_of_a_formula_is_emitted():
    names = ["[Q1 'x']", "[a]]//b]", "LOG10(", " AND ", "[#1]"]
    values = [
        "'s3cret'",
        '"s3cret ""7"" ]"',
        "'it''s s3cret'",
        "#2027-07-07#",
        "7.7e7",
        "// s3cret '\n",
        '/* " s3cret */',
    ]
    for seed in range(200):
        pieces = random.Random(seed).choices(names + values, k=8)
        masked = without_values(" ".join(pieces))
        assert not any(it in masked for it in ("s3cret", "7"))
        assert all(masked.count(it.strip()) == pieces.count(it) for it in names)
    assert without_values(r'[a] = "x\" s3cret" OR [b] = "\" + "s3cret"') == "[a] = ?"
