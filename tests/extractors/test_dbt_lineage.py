"""What a dbt model, a semantic model and a metric read, and the SQL that they show."""

import json

import pytest

from meteor_tasks.extractors.dbt import Dbt
from meteor_tasks.testing import run_extractor
from tests.extractors.test_dbt import PROD, artifact, listed, node, urn

A, B, MODEL, STEP = "source.shop.raw.a", "source.shop.raw.b", "model.shop.m", "model.shop.step"
HARD = "urn:postgres:prod:table:shop.raw.hard"


@pytest.fixture
def extract(tmp_path):
    """Runs on two sources, the model with these keys, and further nodes."""

    def run(sql, *depends_on, adapter="postgres", database="shop", others=None, recipe=None, **keys):
        sources = {id: {"name": id[-1], "source_name": "raw", "database": database, "schema": "raw"} for id in (A, B)}
        model = node(MODEL, *depends_on, compiled_code=sql, database=database, relation_name=None, **keys)
        manifest = artifact("manifest", 12, nodes={MODEL: model} | (others or {}), sources=sources)
        manifest["metadata"]["adapter_type"] = adapter
        tables = {id: listed(database, "raw", id[-1], id="int", x="int", y="int") for id in (A, B)}
        files = {"manifest": manifest, "catalog": artifact("catalog", 1, nodes={}, sources=tables)}
        for name, content in files.items():
            (tmp_path / name).write_text(json.dumps(content))
        config = {name: str(tmp_path / name) for name in files} | {"warehouses": PROD, "column_lineage": True}
        outcome = run_extractor(Dbt, config | (recipe or {}))
        assert not outcome.errors
        return outcome

    return run


def reads(outcome, key="uses", id=MODEL):
    edges = outcome.by_urn[urn(id)].edges
    return {edge.target_urn: edge.properties.get(key) for edge in edges if edge.type == "derived_from"}


def marks(outcome, id=MODEL):
    return set(outcome.by_urn[urn(id)].unknown) - {"columns"}


def test_the_sql_decides_which_source_has_the_columns(extract):
    outcome = extract("select x from shop.raw.b", A)
    assert reads(outcome, "columns") == {urn(A): None, urn(B): [{"name": "x", "from": ["x"]}]}
    assert (reads(outcome), marks(outcome)) == ({urn(A): None, urn(B): ["x"]}, set())


@pytest.mark.parametrize("column_lineage", [True, False])
def test_a_table_with_no_node_is_linked_through_warehouses(extract, column_lineage):
    sql = "select h.z from shop.raw.a join raw.hard h on h.id = a.id, pg_catalog.pg_class, marts.m"
    outcome = extract(sql, A, recipe={"column_lineage": column_lineage})
    expected = {urn(A): ["id"], HARD: ["id", "z"]} if column_lineage else {urn(A): None, HARD: None}
    assert (reads(outcome), marks(outcome)) == (expected, set())


@pytest.mark.parametrize(("table", "words"), [("other.raw.hard", "add it to `warehouses`"), ("b", "without a schema")])
def test_a_table_that_cannot_be_linked_is_marked(extract, table, words):
    outcome = extract(f"select 1 n from {table}", recipe={"warehouses": [PROD[0] | {"connection": "shop"}]})
    assert reads(outcome) == {} and "lineage" in marks(outcome)
    assert any(words in warning for warning in outcome.warnings)


def test_what_an_ephemeral_model_reads_is_its_own(extract):
    inner = "select a.x, h.z from raw.a, raw.hard h"
    step = node(STEP, A, materialized="ephemeral", compiled_code=inner)
    sql = f"with __dbt__cte__step as ({inner}) select s.z, a.y from __dbt__cte__step s, raw.a"
    outcome = extract(sql, STEP, A, others={STEP: step}, extra_ctes=[{"id": STEP}])
    assert reads(outcome) == {urn(STEP): ["z"], urn(A): ["y"]}
    assert reads(outcome, id=STEP) == {urn(A): ["x"], HARD: ["z"]}
    assert reads(outcome, "through_tables")[urn(STEP)] == ["urn:postgres:prod:table:shop.raw.a", HARD]


@pytest.mark.parametrize(
    ("adapter", "service", "database", "sql"),
    [
        ("synapse", "mssql", "shop", "select top 1 [x] from [shop].[raw].[a]"),
        ("fabric", "mssql", "Shop", "select X from SHOP.Raw.[A]"),
        ("fabricspark", "hive", None, 'select concat(`x`, "y") n from raw.a'),
        ("glue", "glue", "raw", 'select concat(`x`, "y") n from glue_catalog.raw.a'),
        ("athena", "glue", "lake", 'select x from "lake"."raw"."a"'),
        ("bigquery", "bigquery", "my-p", "select a.x from `my-p`.raw.a, `my-p`.raw.INFORMATION_SCHEMA.TABLES"),
    ],
)
def test_each_adapter_is_read_in_its_own_dialect(extract, adapter, service, database, sql):
    recipe = {"warehouses": [{"service": service, "scope": "prod"}]}
    outcome = extract(sql, A, adapter=adapter, database=database, recipe=recipe)
    assert (reads(outcome), marks(outcome)) == ({urn(A): ["x"]}, set())


def test_a_table_of_another_athena_catalog_is_not_taken_for_glues(extract):
    recipe = {"warehouses": [{"service": "glue", "scope": "prod"}]}
    outcome = extract("select 1 n from dynamo.raw.a, raw.hard", adapter="athena", database="lake", recipe=recipe)
    assert list(reads(outcome)) == ["urn:glue:prod:table:raw.hard"] and "lineage" in marks(outcome)


@pytest.mark.parametrize(
    ("config", "unnamed"),
    [
        ({"materialized": "table"}, ["id", "x", "y"]),
        ({"materialized": "table", "contract": {"enforced": True}}, None),
        ({"materialized": "incremental", "on_schema_change": "ignore"}, None),
        ({"materialized": "incremental", "on_schema_change": "sync_all_columns", "unique_key": ["ID"]}, ["x", "y"]),
    ],
)
def test_a_column_that_dbt_itself_names_is_not_unnamed(extract, config, unnamed):
    assert reads(extract("select * from raw.a", A, config=config), "unnamed") == {urn(A): unnamed}


def test_a_model_shows_the_sql_that_was_written_with_no_credential(extract):
    written = """{{ config(unique_key='id') }}{% set api_key = "hunter2" %}\r
select decrypt(x, 'hunter2') from {{ source('raw', 'a') }}\r
where y in ('{{ env_var("REGION", "eu") }}', {{ env_var('DB_PASSWORD', default='hunter2') }})"""
    outcome = extract("select x from raw.a where y = 'compiled-value'", A, raw_code=written)
    shown = outcome.by_urn[urn(MODEL)].entity.properties["sql"]
    assert shown.replace("'***'", "'hunter2'") == written.replace("\r", "").replace('"hunter2"', "'hunter2'")
    assert not any(word in it.to_json() for it in outcome.records for word in (b"hunter2", b"compiled-value"))
    python = extract(None, A, raw_code="token = 'hunter2'", language="python")
    assert "sql" not in python.by_urn[urn(MODEL)].entity.properties


SALES, PEOPLE = "semantic_model.shop.sales", "semantic_model.shop.people"
TOTAL, DOUBLE = "metric.shop.total", "metric.shop.double"


def semantics(where, is_inline=False):
    """Since dbt 1.12, a metric may hold its measure itself."""
    measure = {"name": "total", "agg": "sum", "expr": "x * 2 -- net"}
    sales = {
        "entities": [{"name": "person", "type": "foreign", "expr": "id"}],
        "dimensions": [{"name": "day", "expr": "y"}],
        "measures": [{"name": "people", "agg": "count_distinct", "expr": "id"}, *[measure] * (not is_inline)],
        "defaults": {"agg_time_dimension": "day"},
    }
    people = {"entities": [{"name": "person", "type": "primary", "expr": "id"}], "dimensions": [{"name": "y"}]}
    inline = {"expr": measure["expr"], "metric_aggregation_params": {"semantic_model": "sales", "agg": "sum"}}
    total = {
        "type_params": inline if is_inline else {"measure": {"name": "total"}},
        "filter": {"where_filters": [{"where_sql_template": where}]},
    }
    return {
        SALES: node(SALES, A, **sales),
        PEOPLE: node(PEOPLE, B, **people),
        TOTAL: node(TOTAL, SALES, type="simple", **total),
        DOUBLE: node(DOUBLE, TOTAL, type="derived", type_params={"expr": "total * 2"}),
    }


@pytest.mark.parametrize("is_inline", [False, True])
def test_a_metric_is_traced_through_its_semantic_model_and_the_dimensions_of_its_filter(extract, is_inline):
    outcome = extract("select 1 n", others=semantics("{{ Dimension('person__y') }} > 0", is_inline))
    assert reads(outcome, "columns", SALES)[urn(A)] == [
        {"name": "person", "from": ["id"]},
        {"name": "day", "from": ["y"]},
        {"name": "people", "from": ["id"], "counted": ["id"]},
        {"name": "total", "from": ["x"]},
    ]
    assert reads(outcome, id=TOTAL) == {urn(SALES): ["day", "person", "total"], urn(PEOPLE): ["person", "y"]}
    assert reads(outcome, "columns", DOUBLE) == {urn(TOTAL): [{"name": "double", "from": ["total"]}]}
    formulas = [outcome.by_urn[urn(id)].entity.properties["sql"] for id in (TOTAL, DOUBLE)]
    assert formulas == ["sum(x * 2 -- net)\nWHERE {{ Dimension('person__y') }} > 0", "total * 2"]
    assert not any(marks(outcome, id) for id in (SALES, PEOPLE, TOTAL, DOUBLE))


def test_a_filter_on_a_dimension_that_is_not_found_leaves_the_metrics_lineage_unknown(extract):
    outcome = extract("select 1 n", others=semantics("{{ Dimension('shop__size') }} > 0"))
    assert (reads(outcome, id=TOTAL), marks(outcome, TOTAL)) == ({urn(SALES): None}, {"lineage", "column_lineage"})
