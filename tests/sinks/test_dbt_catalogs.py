"""A real dbt project's lineage in the catalogs that have tables and no nodes."""

from meteor_tasks.extractors.dbt import Dbt
from meteor_tasks.plugin.catalogs import node_table
from meteor_tasks.testing import run_extractor
from tests.sinks.catalog_records import dataset
from tests.sinks.fake_datahub import FakeDataHub
from tests.sinks.fake_marquez import FakeMarquez
from tests.sinks.fake_openmetadata import FakeOpenMetadata
from tests.support.servers import reference


def test_each_dependency_joins_the_tables_of_its_nodes(serve):
    files = {name: str(reference(f"samples/dbt/v12-dbt1.12/{name}.json")) for name in ("manifest", "catalog")}
    nodes = run_extractor(Dbt, files | {"warehouses": [{"service": "duckdb", "scope": "s"}]}).records
    built = {node.entity.urn: table for node in nodes if (table := node_table(node))}
    edges = [edge for node in nodes for edge in node.edges if built.keys() >= {edge.source_urn, edge.target_urn}]
    expected = {(built[edge.target_urn].path[-1], built[edge.source_urn].path[-1]) for edge in edges}
    om, marquez = FakeOpenMetadata(serve), FakeMarquez(serve)
    columns = {built[it.entity.urn]: it.entity.properties["columns"] for it in nodes if it.entity.urn in built}
    for catalog in (om, marquez):
        run = catalog.send(*(dataset(str(table), columns=listed) for table, listed in columns.items()), *nodes)
        assert not any("edges" in warning for warning in run.warnings)
    assert len(expected) > 10 and om.lineage().keys() >= expected
    assert {(it, output) for inputs, output in marquez.lineage().values() for it in inputs.split()} >= expected


def test_metrics_and_semantic_models_reach_each_catalog_as_datasets(serve):
    files = {name: str(reference(f"samples/dbt/v12-dbt1.12/{name}.json")) for name in ("manifest", "catalog")}
    config = files | {"warehouses": [{"service": "duckdb", "scope": "s"}], "column_lineage": True}
    nodes = run_extractor(Dbt, config).records
    columns = {table: node.entity.properties["columns"] for node in nodes if (table := node_table(node))}
    tables = [dataset(str(table), columns=listed) for table, listed in columns.items()]
    datahub, om, marquez = FakeDataHub(serve), FakeOpenMetadata(serve), FakeMarquez(serve)
    for catalog in (datahub, om, marquez):
        run = catalog.send(*tables, *nodes)
        assert not run.errors and not [warning for warning in run.warnings if "edges" in warning]
    model, metric = "semantic_model.jaffle_shop.order_items", "metric.jaffle_shop.revenue"
    assert om.lineage().keys() >= {("order_items", model), (model, metric)}
    assert ("order_items", "revenue") in marquez.lineage().values()
    urn = "urn:li:dataset:(urn:li:dataPlatform:dbt,{},PROD)".format
    assert datahub.upstreams(urn(metric)) == [urn(model)]
    assert datahub.upstreams(urn(model)) == [urn("jaffle_shop.main.order_items")]
