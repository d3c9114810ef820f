"""`dagster` on a fake server, whose assets are copies of one that a real server described."""

from contextlib import contextmanager

from benchmarks.plugins.rows import over_http, plugin_row, to_file
from tests.extractors.dagster_server import FakeDagster
from tests.support.project import plugin
from tests.support.web import web_server


def _asset(recorded, n):
    needs = [{"path": ["marts", f"t{it}"]} for it in sorted({n // 2, n // 3, max(n - 1, 0)} - {n})]
    names = [f"c{c}" for c in range(5 + n % 25)]
    made = [
        {"columnName": it, "columnDeps": [{"assetKey": key, "columnName": it} for key in needs[:2]]} for it in names
    ]
    entries = [
        {"label": "dagster/table_name", "text": f"shop.marts.t{n}"},
        {"label": "dagster/column_schema", "schema": {"columns": [{"name": it, "type": "int"} for it in names]}},
        {"label": "dagster/column_lineage", "lineage": made},
    ]
    latest = recorded["assetMaterializations"][0] | {"metadataEntries": entries if n % 5 else []}
    return recorded | {
        "assetKey": {"path": ["marts", f"t{n}"]},
        "dependencyKeys": needs,
        "assetMaterializations": [latest],
    }


def dagster(rig):
    @contextmanager
    def sides(assets):
        fake = FakeDagster()
        fake.nodes = {("marts", f"t{n}"): _asset(fake.nodes["marts", "revenue"], n) for n in range(assets)}
        with web_server(fake) as server:
            source = plugin("dagster", host=server.url, warehouses=[{"service": "postgres", "scope": "prod"}])
            yield over_http(rig, server, to_file(rig, source, assets + 2))

    yield plugin_row(rig, "`dagster`, {:,} assets", 300, sides)
