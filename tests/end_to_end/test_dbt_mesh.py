"""Real dbt writes a downstream project's manifest, with a stub that a plugin gives it as dbt Mesh does."""

import os
import subprocess

import pytest

from meteor_tasks.extractors.dbt import Dbt
from meteor_tasks.testing import run_extractor
from tests.support.servers import TOOLS, tool

FILES = {
    "dbt_project.yml": "{name: shop, profile: shop}",
    "profiles.yml": """
shop:
  target: dev
  outputs: {dev: {type: postgres, host: 127.0.0.1, port: 1, user: u, password: p, dbname: dw, schema: marts}}
""",
    "dbt_upstream.py": """
from dbt.plugins.manager import dbt_hook, dbtPlugin
from dbt.plugins.manifest import ModelNodeArgs, PluginNodes

class Upstream(dbtPlugin):
    @dbt_hook
    def get_nodes(self):
        nodes = PluginNodes()
        nodes.add_model(ModelNodeArgs("customers", "core", "customers", "core", "dw", access="public"))
        return nodes

plugins = [Upstream]
""",
    "models/orders.sql": "select * from {{ ref('core', 'customers') }}, {{ source('raw', 'carts') }}",
    "models/properties.yml": """
groups: [{name: finance, owner: {email: finance@example.com}}]
models:
  - name: orders
    config: {tags: daily, meta: {tier: 1}, group: finance, access: public}
    columns: [{name: email, config: {tags: [pii], meta: {masked: true}}}]
sources:
  - name: raw
    config: {tags: [loaded], meta: {owner: loaders}}
    tables:
      - name: carts
        config: {tags: [web]}
        columns: [{name: ip, config: {tags: [pii]}}]
exposures:
  - name: board
    type: dashboard
    owner: {name: Finance}
    depends_on: ["ref('orders')"]
    config: {tags: [weekly], meta: {tier: 2}}
""",
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    (folder / "models").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    env = os.environ | {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "PYTHONPATH": str(folder)}
    done = subprocess.run(
        [tool("dbt", TOOLS / "dbt/bin"), "parse"], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    warehouses = [{"service": "postgres", "scope": "prod"}]
    return run_extractor(Dbt, {"manifest": str(folder / "target/manifest.json"), "warehouses": warehouses})


def test_another_projects_model_is_only_linked_to(outcome):
    customers = "urn:dbt:test:model:model.core.customers"
    orders = outcome.by_urn["urn:dbt:test:model:model.shop.orders"]
    assert customers not in outcome.by_urn
    (edge,) = [edge for edge in orders.edges if edge.target_urn == customers]
    assert edge.properties["target_table"] == "urn:postgres:prod:table:dw.core.customers"
    # `dbt parse` writes no compiled SQL, which may read further tables.
    assert orders.unknown == ["column_lineage", "columns", "lineage"]
    assert ["use the manifest of `dbt compile`" in warning for warning in outcome.warnings] == [True]


def test_what_is_written_under_config_is_collected(outcome):
    orders, carts, board = (record.entity.properties for record in outcome.records[:3])
    assert [sorted(it["tags"]) for it in (orders, carts, board)] == [["daily"], ["loaded", "web"], ["weekly"]]
    assert [it["meta"] for it in (orders, carts, board)] == [{"tier": 1}, {"owner": "loaders"}, {"tier": 2}]
    assert (orders["group"], orders["access"]) == ("finance", "public")
    assert orders["columns"] == [{"name": "email", "tags": ["pii"], "meta": {"masked": True}}]
    assert carts["columns"] == [{"name": "ip", "tags": ["pii"]}]
    assert [record.entity.name for record in outcome.records[3:]] == ["Finance", "finance@example.com", "loaders"]
