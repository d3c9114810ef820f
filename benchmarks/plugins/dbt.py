"""`dbt` with column lineage. Its floor parses the two files with orjson, and each model's SQL with sqlglot."""

from contextlib import contextmanager

from benchmarks.dbt_project import write_project
from benchmarks.plugins.rows import plugin_row, script, to_file
from tests.support.project import plugin

WAREHOUSES = [{"service": "postgres", "scope": "prod"}]
SOURCE = plugin("dbt", manifest="manifest.json", catalog="catalog.json", warehouses=WAREHOUSES)
_FLOOR = """
import orjson, sqlglot

manifest, catalog = (orjson.loads(open(name, "rb").read()) for name in ("manifest.json", "catalog.json"))
for node in manifest["nodes"].values():
    if node["resource_type"] == "model":
        sqlglot.parse_one(node["compiled_code"], "postgres")
"""


def dbt(rig):
    @contextmanager
    def sides(models):
        yield to_file(rig, SOURCE, write_project(rig.folder, models)), script(rig, _FLOOR)

    yield plugin_row(rig, "`dbt`, {:,} models", 50, sides)
