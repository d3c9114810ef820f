import json
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.extractors.dbt import Dbt, stream
from meteor_tasks.pipeline.changes.tracker import Summary
from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.catalogs import node_table
from meteor_tasks.testing import load, run_extractor
from tests.support.contract import check_extractor
from tests.support.servers import reference

TABLE_KINDS = ("model", "source", "seed", "snapshot")
PROD = [{"service": "postgres", "scope": "prod"}]
RAW, RATES, HISTORY = "source.shop.raw.orders", "seed.shop.rates", "snapshot.shop.history"
STAGED, ORDERS, REPORT = "model.shop.staged", "model.shop.orders", "exposure.shop.report"
SALES, REVENUE = "semantic_model.shop.sales", "metric.shop.revenue"


def urn(id):
    return f"urn:dbt:test:{id.split('.')[0]}:{id}"


def node(id, *depends_on, materialized="table", **keys):
    name = id.split(".")[-1]
    place = {"database": "shop", "schema": "marts", "alias": name, "relation_name": f'"shop"."marts"."{name}"'}
    basics = {"name": name, "path": f"{name}.sql", "config": {"materialized": materialized}}
    return place | basics | {"depends_on": {"nodes": list(depends_on)}} | keys


def artifact(kind, version, **sections):
    return {"metadata": {"dbt_schema_version": f"https://schemas.getdbt.com/dbt/{kind}/v{version}.json"}, **sections}


def listed(database, schema, name, **types):
    columns = {name: {"name": name, "type": type, "index": n} for n, (name, type) in enumerate(types.items())}
    return {"metadata": {"database": database, "schema": schema, "name": name}, "columns": columns}


@pytest.fixture
def manifest():
    staged = 'select id, net + tax as gross from "shop"."raw"."tbl_orders"'
    relationship = {"name": "relationships", "kwargs": {"model": "{{ get_where_subquery(source('raw', 'orders')) }}"}}
    data = artifact("manifest", 12)
    data["metadata"]["adapter_type"] = "postgres"
    data["nodes"] = {
        STAGED: node(STAGED, RAW, materialized="ephemeral", relation_name=None, compiled_code=staged, group="finance"),
        ORDERS: node(
            ORDERS,
            STAGED,
            RATES,
            compiled_code=f"with __dbt__cte__staged as ({staged}) "
            'select s.*, r.rate from __dbt__cte__staged s, "shop"."marts"."rates" r',
            extra_ctes=[{"id": STAGED}],
            language="sql",
            description="One row an order.",
            meta={"owner": "data-team"},
            columns={"id": {"name": "id", "description": "The key.", "data_type": "int"}},
        ),
        RATES: node(RATES, materialized="seed"),
        HISTORY: node(HISTORY, ORDERS, compiled_code='select id from "shop"."marts"."orders"'),
        "test.shop.fk": node("test.shop.fk", ORDERS, RAW, test_metadata=relationship, column_name="id"),
        "test.shop.sane": node("test.shop.sane", ORDERS, config={"severity": "WARN"}),
    }
    source = {"name": "orders", "source_name": "raw", "database": "shop", "schema": "raw", "identifier": "tbl_orders"}
    data["sources"] = {RAW: source}
    revenue = {"name": "revenue", "type": "simple", "type_params": {"measure": {"name": "taken"}}}
    data["metrics"] = {REVENUE: revenue | {"depends_on": {"nodes": [SALES]}}}
    taken = {"name": "taken", "agg": "sum", "expr": "gross * rate"}
    data["semantic_models"] = {SALES: {"name": "sales", "measures": [taken], "depends_on": {"nodes": [ORDERS]}}}
    owner = {"name": "Finance", "email": "finance@example.com"}
    data["groups"] = {"group.shop.finance": {"name": "finance", "owner": owner}}
    report = {"name": "report", "type": "dashboard", "owner": owner, "depends_on": {"nodes": [REVENUE]}}
    data["exposures"] = {REPORT: report}
    return data


@pytest.fixture
def config(tmp_path, manifest):
    """Saves the manifest as it is at the time of the call."""

    def save(catalog=None, **keys):
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        if catalog:
            (tmp_path / "catalog.json").write_text(json.dumps(artifact("catalog", 1, **{"nodes": {}} | catalog)))
            keys["catalog"] = str(tmp_path / "catalog.json")
        return {"manifest": str(tmp_path / "manifest.json"), "warehouses": PROD, **keys}

    return save


def edges(outcome, id):
    return [(edge.type, edge.target_urn) for edge in outcome.by_urn[urn(id)].edges]


def test_every_node_is_tied_to_its_parents_its_table_and_its_owners(config):
    whole = config(column_lineage=True)
    outcome = check_extractor(Dbt, {**whole, "nodes_per_part": 2}, whole=whole)
    finance = "urn:dbt:test:user:finance@example.com"
    assert edges(outcome, ORDERS) == [
        ("derived_from", urn(STAGED)),
        ("derived_from", urn(RATES)),
        ("generates", "urn:postgres:prod:table:shop.marts.orders"),
        ("owned_by", "urn:dbt:test:user:data-team"),
    ]
    assert edges(outcome, STAGED) == [("derived_from", urn(RAW)), ("owned_by", finance)]
    assert edges(outcome, RAW) == [("derived_from", "urn:postgres:prod:table:shop.raw.tbl_orders")]
    assert edges(outcome, REPORT) == [("derived_from", urn(REVENUE)), ("owned_by", finance)]
    user = outcome.by_urn[finance].entity
    assert (user.name, user.properties, outcome.warnings) == ("Finance", {"email": "finance@example.com"}, [])


def test_settings_that_are_only_under_config_are_read(config, manifest):
    settings = {"tags": ["daily", "core"], "meta": {"tier": 1}, "group": "finance", "access": "public"}
    column = {"name": "rate", "tags": [], "config": {"tags": "pii", "meta": {"unit": "%"}}}
    manifest["nodes"][RATES] |= {"tags": ["core"], "group": None, "config": settings, "columns": {"rate": column}}
    manifest["exposures"][REPORT]["config"] = {"tags": ["board"], "meta": {"owner": "cfo"}}
    outcome = run_extractor(Dbt, config())
    rates = outcome.by_urn[urn(RATES)].entity.properties
    assert {key: rates[key] for key in settings} == settings | {"tags": ["core", "daily"]}
    assert rates["columns"] == [{"name": "rate", "tags": ["pii"], "meta": {"unit": "%"}}]
    assert ("owned_by", "urn:dbt:test:user:finance@example.com") in edges(outcome, RATES)
    assert outcome.by_urn[urn(REPORT)].entity.properties["tags"] == ["board"]
    assert ("owned_by", "urn:dbt:test:user:cfo") in edges(outcome, REPORT)


def test_a_node_that_the_catalog_lacks_has_what_the_manifest_knows(config):
    outcome = run_extractor(Dbt, config({"nodes": {RATES: listed("shop", "marts", "rates", rate="numeric")}}))
    assert outcome.by_urn[urn(ORDERS)].entity.properties == {
        "database": "shop",
        "schema": "marts",
        "materialization": "table",
        "sql_path": "orders.sql",
        "adapter": "postgres",
        "alias": "orders",
        "language": "sql",
        "meta": {"owner": "data-team"},
        "columns": [{"name": "id", "description": "The key.", "data_type": "int"}],
        "tests": [{"name": "sane", "type": "singular", "severity": "warn"}],
        "unknown": ["column_lineage", "columns"],
    }
    assert outcome.warnings == ["3 nodes are not in the catalog, and have only their documented columns"]
    tests = outcome.by_urn[urn(RAW)].entity.properties["tests"]
    assert tests == [{"name": "fk", "type": "relationships", "column": "id"}]


def test_the_catalog_adds_columns_and_types_whatever_its_case(config):
    orders = listed("SHOP", "MARTS", "ORDERS", GROSS="FLOAT", ID="NUMBER")
    orders["stats"] = {"row_count": {"value": 9, "include": True}, "has_stats": {"value": True, "include": False}}
    properties = run_extractor(Dbt, config({"nodes": {ORDERS: orders}})).by_urn[urn(ORDERS)].entity.properties
    assert properties["columns"] == [
        {"name": "GROSS", "data_type": "FLOAT"},
        {"name": "ID", "description": "The key.", "data_type": "NUMBER"},
    ]
    assert properties["profile"] == {"stats": {"row_count": 9}}


@pytest.mark.parametrize(
    ("adapter", "relation", "table"),
    [
        ("snowflake", 'shop.marts."a.""b"', 'urn:snowflake:prod:table:SHOP.MARTS."a.""b"'),
        ("snowflake", None, "urn:snowflake:prod:table:SHOP.MARTS.RATES"),
        ("postgres", 'Shop.public."Rates"', "urn:postgres:prod:table:shop.Rates"),
        ("bigquery", "`my-p`.`Ds`.`T`", "urn:bigquery:my-p:table:my-p:Ds.T"),
        ("clickhouse", "`marts`.`rates`", "urn:clickhouse:prod:table:marts.rates"),
        ("trino", '"hive"."marts"."Rates"', "urn:trino:prod:table:hive.marts.rates"),
        ("presto", "hive.marts.rates", "urn:presto:prod:table:hive.marts.rates"),
        ("redshift", '"dev"."public"."rates"', "urn:redshift:prod:table:dev.rates"),
        ("sqlserver", '"Shop"."dbo"."Rates"', "urn:mssql:prod:table:Shop.Rates"),
        ("oracle", "marts.rates", "urn:oracle:prod:table:SHOP.MARTS.RATES"),
        ("hive", "marts.rates", "urn:hive:prod:table:marts.rates"),
        ("spark", "marts.Rates", "urn:hive:prod:table:marts.rates"),
        ("athena", '"awsdatacatalog"."marts"."rates"', "urn:glue:prod:table:marts.rates"),
        ("databricks", "`main`.`Marts`.`Rates`", "urn:databricks:prod:table:main.marts.rates"),
    ],
)
def test_a_table_is_named_as_its_warehouse_stores_it(config, manifest, adapter, relation, table):
    manifest["metadata"]["adapter_type"], manifest["nodes"][RATES]["relation_name"] = adapter, relation
    outcome = run_extractor(Dbt, config(warehouses=[{"service": table.split(":")[1], "scope": "prod"}]))
    assert edges(outcome, RATES) == [("generates", table)]


def test_without_warehouses_the_unlinked_tables_are_counted(config):
    outcome = run_extractor(Dbt, config(warehouses=[]))
    assert outcome.warnings == ["4 tables of the postgres connection 'shop' were left unlinked: add it to `warehouses`"]
    assert {edge.target_urn for record in outcome.records for edge in record.edges} <= set(outcome.by_urn)
    marked = {record.entity.urn for record in outcome.records if "lineage" in record.unknown}
    assert marked == set(map(urn, (ORDERS, RAW, RATES, HISTORY)))


def test_a_dependency_that_the_manifest_lacks_is_counted_and_has_no_edge(config, manifest):
    del manifest["nodes"][RATES]
    outcome = run_extractor(Dbt, config())
    assert ("derived_from", urn(RATES)) not in edges(outcome, ORDERS)
    assert outcome.warnings[0].startswith("1 dependencies")


def test_unknown_keys_change_nothing(config, manifest):
    before = run_extractor(Dbt, config()).records
    manifest["novel"] = manifest["nodes"][ORDERS]["novel"] = {"a": 1}
    assert run_extractor(Dbt, config()).records == before


def test_a_number_that_json_lacks_becomes_null(config, manifest):
    manifest["nodes"][RATES]["meta"] = {"ceiling": float("inf")}
    assert run_extractor(Dbt, config()).by_urn[urn(RATES)].entity.properties["meta"] == {"ceiling": None}


def columns(outcome, id):
    return {
        edge.target_urn: {column["name"]: column["from"] for column in edge.properties["columns"]}
        for edge in outcome.by_urn[urn(id)].edges
        if "columns" in edge.properties
    }


def test_column_lineage_stops_at_an_ephemeral_model_and_goes_on_from_it(config):
    outcome = run_extractor(Dbt, config(column_lineage=True))
    assert columns(outcome, ORDERS) == {urn(STAGED): {"id": ["id"], "gross": ["gross"]}, urn(RATES): {"rate": ["rate"]}}
    assert columns(outcome, STAGED) == {urn(RAW): {"id": ["id"], "gross": ["net", "tax"]}}
    assert columns(run_extractor(Dbt, config(column_lineage=False)), ORDERS) == {}


@pytest.mark.parametrize(("sql", "words"), [("select 'hunter2' from (", "cannot be parsed"), (None, "dbt compile")])
def test_a_model_without_readable_sql_is_a_warning_and_keeps_its_edges(config, manifest, sql, words):
    before = edges(run_extractor(Dbt, config()), ORDERS)
    manifest["nodes"][ORDERS]["compiled_code"] = sql
    outcome = run_extractor(Dbt, config(column_lineage=True))
    assert (edges(outcome, ORDERS), columns(outcome, ORDERS), outcome.errors) == (before, {}, [])
    assert [words in warning and "hunter2" not in warning for warning in outcome.warnings] == [True]
    assert "column_lineage" in outcome.by_urn[urn(ORDERS)].unknown


@pytest.fixture
def catalog():
    tables = {ORDERS: ["id", "gross", "rate"], RATES: ["rate"], HISTORY: ["id"]}
    nodes = {
        id: listed("shop", "marts", id.split(".")[-1], **dict.fromkeys(names, "int")) for id, names in tables.items()
    }
    return {"nodes": nodes, "sources": {RAW: listed("shop", "raw", "tbl_orders", id="int", net="int", tax="int")}}


def unknown(config, catalog):
    outcome = run_extractor(Dbt, config(catalog, column_lineage=True))
    return {record.entity.urn.split(":")[-1]: record.unknown for record in outcome.records if record.unknown}


@pytest.mark.parametrize(
    ("change", "marks"),
    [
        ({}, []),
        ({"compiled_code": None}, ["column_lineage", "lineage"]),
        ({"compiled_code": "select from ("}, ["column_lineage", "lineage"]),
        ({"compiled_code": "select id from orders"}, ["column_lineage", "lineage"]),
        ({"language": "python"}, ["column_lineage", "lineage"]),
        ({"depends_on": {"nodes": ["model.other.gone"]}}, ["column_lineage", "lineage"]),
    ],
)
def test_only_what_could_not_be_worked_out_is_unknown(config, manifest, catalog, change, marks):
    manifest["nodes"][HISTORY] |= change
    assert unknown(config, catalog) == ({HISTORY: marks} if marks else {})


def test_a_table_that_the_catalog_lacks_leaves_its_readers_column_lineage_unknown(config, catalog):
    del catalog["sources"][RAW]
    assert unknown(config, catalog) == {RAW: ["columns"], STAGED: ["column_lineage"], ORDERS: ["column_lineage"]}


def test_the_columns_that_dbt_adds_to_a_snapshot_are_not_looked_for_in_its_sql(config, manifest, catalog):
    manifest["nodes"][HISTORY]["config"]["snapshot_meta_column_names"] = {"dbt_valid_to": "Ended", "dbt_scd_id": None}
    catalog["nodes"][HISTORY] = listed("shop", "marts", "history", id="int", dbt_scd_id="text", ended="date")
    assert unknown(config, catalog) == {}


def uses(outcome, id):
    edges = outcome.by_urn[urn(id)].edges
    return {edge.target_urn: edge.properties.get("uses") for edge in edges if edge.type == "derived_from"}


def test_an_edge_has_every_column_that_the_model_uses(config, manifest, catalog):
    manifest["nodes"][HISTORY]["compiled_code"] += " where gross > 0"
    outcome = run_extractor(Dbt, config(catalog, column_lineage=True))
    assert uses(outcome, HISTORY) == {urn(ORDERS): ["gross", "id"]}
    assert uses(outcome, ORDERS) == {urn(STAGED): ["gross", "id"], urn(RATES): ["rate"]}
    assert uses(outcome, REPORT) == {urn(REVENUE): None}


def test_a_star_without_the_catalog_has_no_uses_and_the_warning_names_the_cure(config, manifest, catalog):
    manifest["nodes"][HISTORY]["compiled_code"] = 'select * from "shop"."marts"."orders"'
    outcome = run_extractor(Dbt, config(column_lineage=True))
    assert uses(outcome, HISTORY) == {urn(ORDERS): None}
    assert ["give a `catalog`, from `dbt docs generate`" in warning for warning in outcome.warnings] == [True]
    outcome = run_extractor(Dbt, config(catalog, column_lineage=True))
    assert (uses(outcome, HISTORY), outcome.warnings) == ({urn(ORDERS): ["gross", "id", "rate"]}, [])


@pytest.fixture
def after_dbt(tmp_path, manifest, config):
    """Runs the extractor on the files that dbt wrote on a day of March."""

    def run(day, test="pass", failures=0, freshness="pass", command="build", loaded=None):
        manifest["metadata"]["generated_at"] = f"2026-03-0{day}T01:00:00.123456Z"
        tested = {"unique_id": "test.shop.sane", "status": test, "failures": failures, "message": "row hunter2"}
        loaded = loaded or f"2026-03-0{day}T02:00:00+02:00"
        checked = [{"unique_id": RAW, "status": freshness, "max_loaded_at": loaded}] if freshness else []
        files = {
            "run_results": artifact("run-results", 6, results=[tested], args={"which": command}),
            "sources": artifact("sources", 3, results=checked),
        }
        for hour, (key, content) in enumerate(files.items(), 2):
            content["metadata"]["generated_at"] = f"2026-03-0{day}T0{hour}:00:00Z"
            (tmp_path / key).write_text(json.dumps(content))
        return run_extractor(Dbt, config(**{key: str(tmp_path / key) for key in files}))

    return run


def test_tests_have_their_outcome_and_sources_their_freshness(after_dbt):
    outcome = after_dbt(1, "warn", 7, "error")
    orders, raw = (outcome.by_urn[urn(id)].entity.properties for id in (ORDERS, RAW))
    made = {"manifest_generated_at": "2026-03-01T01:00:00Z"}
    assert orders["tests"] == [{"name": "sane", "type": "singular", "severity": "warn", "status": "warn"}]
    assert orders["profile"] == made | {"tested_at": "2026-03-01T02:00:00Z", "test_failures": {"sane": 7}}
    assert (raw["adapter"], raw["freshness"], "status" in raw["tests"][0]) == ("postgres", "error", False)
    checked = {"freshness_checked_at": "2026-03-01T03:00:00Z", "max_loaded_at": "2026-03-01T00:00:00Z"}
    assert raw["profile"] == made | checked
    assert outcome.warnings == ["1 tests are not in `run_results`, and have no status"]
    assert not any(b"hunter2" in record.to_json() for record in outcome.records)


def test_only_a_new_outcome_is_a_change(after_dbt):
    def changed(before, after):
        digests = [
            {Summary.of(it.to_json(), {}, b"").digest: it.entity.urn for it in run.records} for run in (before, after)
        ]
        return [urn for digest, urn in digests[1].items() if digest not in digests[0]]

    assert changed(after_dbt(1, "fail", 3), after_dbt(2, "fail", 4)) == []
    assert changed(after_dbt(1), after_dbt(2, "fail", 4)) == [urn(ORDERS)]
    assert changed(after_dbt(1), after_dbt(2, freshness="warn")) == [urn(RAW)]


def test_the_results_of_a_command_that_runs_no_test_are_refused(after_dbt):
    with pytest.raises(Permanent, match="written by `dbt docs generate`, which runs no test"):
        after_dbt(1, "success", command="generate")


def test_an_empty_source_has_no_time_of_loading(after_dbt):
    raw = after_dbt(1, freshness="error", loaded="0001-01-01T00:00:00+00:00").by_urn[urn(RAW)]
    assert "max_loaded_at" not in raw.entity.properties["profile"]


@pytest.mark.parametrize(("count", "warnings"), [(None, 0), (12, 1)])
def test_a_source_whose_check_left_no_result_is_counted(after_dbt, manifest, count, warnings):
    manifest["sources"][RAW]["freshness"] = {"warn_after": {"count": count, "period": "hour"}, "error_after": None}
    assert sum("not in `sources`" in warning for warning in after_dbt(1, freshness=None).warnings) == warnings


@pytest.mark.parametrize(
    ("key", "content", "words"),
    [
        ("run_results", artifact("sources", 3, results=[]), "not a dbt run_results.json"),
        ("sources", artifact("run-results", 6, results=[]), "not a dbt sources.json"),
        ("sources", artifact("sources", 3, results=[1]), "`results` must be a list"),
    ],
)
def test_a_file_of_another_kind_is_refused_as_results(config, tmp_path, key, content, words):
    (tmp_path / "other.json").write_text(json.dumps(content))
    with pytest.raises(Permanent, match=words):
        run_extractor(Dbt, config(**{key: str(tmp_path / "other.json")}))


@pytest.mark.parametrize("is_empty", [True, False])
def test_a_catalog_with_errors_fails_the_run(config, catalog, is_empty):
    failed = ({} if is_empty else catalog) | {"errors": ["Database Error\n  permission denied for schema raw"]}
    with pytest.raises(Permanent, match=r"catalog\.json is incomplete.*Database Error permission denied"):
        run_extractor(Dbt, config(failed))


def test_memory_follows_what_is_kept_of_a_manifest(config, manifest):
    manifest["macros"] = {f"macro.shop.m{n}": {"macro_sql": "x" * 10_000} for n in range(2000)}
    saved = config()
    tracemalloc.start()
    try:
        assert len(run_extractor(Dbt, saved).records) == 10
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


WORDS = st.lists(st.sampled_from(["NaN", "-Infinity", '"', "\\", "é", " "]), max_size=4).map("".join)
JSON = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(JSON, JSON, st.integers(1, 20), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_streaming_gives_what_python_reads_wherever_chunks_end(tmp_path_factory, kept, skipped, size, encoding):
    path = tmp_path_factory.getbasetemp() / "streamed.json"
    path.write_text(json.dumps({"skipped": skipped, "kept": kept}), encoding)
    with patch.object(stream, "_CHUNK", size):
        found = stream.read_json(path, {"kept": None})
    assert found == {"kept": json.loads(json.dumps(kept), parse_constant=lambda _: None)}


@given(st.lists(st.sampled_from([*"{}[],: ", '"a"', "1", "1.5e3", "null", "NaN"]), max_size=8), st.integers(1, 6))
def test_streaming_refuses_what_python_refuses(tmp_path_factory, pieces, size):
    path = tmp_path_factory.getbasetemp() / "streamed.json"
    path.write_text(text := "".join(pieces))
    with patch.object(stream, "_CHUNK", size):
        try:
            expected = json.loads(text, parse_constant=lambda _: None)
        except ValueError:
            with pytest.raises(Permanent, match=r"streamed\.json:1:\d+: not valid JSON"):
                stream.read_json(path, None)
        else:
            assert stream.read_json(path, None) == expected


def test_values_that_no_record_can_hold_are_replaced(tmp_path):
    (tmp_path / "odd.json").write_text(json.dumps(["a\ud83d", "\ude00b", "\U0001f600", "\\ud83d", 2**64]))
    found = stream.read_json(tmp_path / "odd.json", None)
    assert found == ["a?", "?b", "\U0001f600", "\\ud83d", 2**64] and isinstance(found[-1], float)


def test_a_misshapen_node_is_named_and_the_rest_go_on(config, manifest):
    manifest["nodes"][RATES]["columns"] = ["rate"]
    outcome = run_extractor(Dbt, config())
    assert [RATES in error for error in outcome.errors] == [True]
    assert urn(HISTORY) in outcome.by_urn


def test_a_manifest_that_changes_between_parts_fails_the_run(config, manifest):
    planner, ctx = load(Dbt, config(column_lineage=True))
    (part,) = planner.parts(ctx)
    manifest["metadata"]["generated_at"] = "2026-01-01T00:00:00Z"
    with pytest.raises(Permanent, match="changed during the run"):
        next(load(Dbt, config(column_lineage=True))[0].extract(ctx, part))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"nodes": {', r"manifest\.json:2:\d+: not valid JSON"),
        ("", r"manifest\.json:1:1: not valid JSON"),
        ("{}\n{}", r"manifest\.json:2:1: not valid JSON"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(f"[{'9' * 5000}]", "not valid JSON", id="long number"),
        ("{}", "not a dbt manifest"),
        ("[]", "not a dbt manifest"),
        (json.dumps(artifact("catalog", 1, nodes={})), "not a dbt manifest"),
        (json.dumps(artifact("manifest", 6, nodes={})), "v6 manifest"),
        (json.dumps(artifact("manifest", 12, nodes=[1])), "`nodes` must map"),
    ],
)
def test_a_file_that_is_no_manifest_is_refused(tmp_path, text, words):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(Permanent, match=words):
        run_extractor(Dbt, {"manifest": str(tmp_path / "manifest.json")})


@pytest.mark.parametrize(
    ("version", "nodes", "tests"),
    [("v7", 8, 20), ("v9", 37, 21), ("v10", 9, 20), ("v12-dbt1.9", 39, 20), ("v12-dbt1.12", 25, 27)],
)
def test_real_manifests_give_a_closed_graph(version, nodes, tests):
    files = {path.stem: str(path) for path in reference(f"samples/dbt/{version}").glob("*.json")}
    warehouses = [{"service": "duckdb", "scope": "prod"}]
    outcome = run_extractor(Dbt, {**files, "column_lineage": True, "warehouses": warehouses})
    entities = [record.entity for record in outcome.records if record.entity.type in TABLE_KINDS]
    all_edges = [edge for record in outcome.records for edge in record.edges]
    assert (len(entities), outcome.errors) == (nodes, [])
    assert sum(len(entity.properties.get("tests", ())) for entity in entities) == tests
    assert {edge.target_urn for edge in all_edges if edge.target_urn.startswith("urn:dbt:")} <= set(outcome.by_urn)
    assert sum(map(bool, map(node_table, outcome.records))) == nodes
    assert any(edge.properties for edge in all_edges)
