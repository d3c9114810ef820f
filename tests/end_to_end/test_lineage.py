"""Lineage joins up from a dashboard, through a dbt project built on a real PostgreSQL, to a source table."""

import json
import os
import subprocess

import pytest
import yaml

from tests.extractors import recorded_superset
from tests.support import postgres as pg
from tests.support.project import Project, plugin
from tests.support.servers import TOOLS, tool
from tests.support.web import web_server

TABLE = "urn:postgres:prod:table:shop."
MODEL = "urn:dbt:analytics:model:model.shop."
DASHBOARD = "urn:superset:bi:dashboard:1"
OUTPUTS = ["postgres.ndjson", "dbt.ndjson", "superset.ndjson"]

WAREHOUSE = '''
CREATE SCHEMA raw; CREATE SCHEMA marts;
CREATE TABLE customers (id int, name text);
CREATE TABLE raw."Orders" (id int, customer_id int, net numeric, tax numeric);
CREATE TABLE marts."Order ""Items""" (id int);
'''
SQL = {
    "models/staged.sql": "{{ config(materialized='ephemeral') }} select * from {{ source('raw', 'orders') }}",
    "models/gross.sql": "select customer_id, (net + tax) * rate as amount from {{ ref('staged') }}, {{ ref('rates') }}",
    "models/revenue.sql": """{{ config(materialized='table', meta={'owner': 'finance'}) }}
        select name, sum(amount) as total
        from {{ ref('gross') }} join {{ source('app', 'customers') }} c on c.id = customer_id group by name""",
    "snapshots/history.sql": """{% snapshot history %}
        {{ config(target_schema='marts', unique_key='id', strategy='check', check_cols='all') }}
        select * from {{ source('app', 'customers') }} {% endsnapshot %}""",
    "seeds/rates.csv": "rate\n1.1\n",
}
FRESHNESS = {
    "loaded_at_field": "make_date(2020, 1, 1 + id)::timestamp",
    "freshness": {"warn_after": {"count": 1, "period": "day"}},
}
PROPERTIES = {
    "sources": [
        {"name": "raw", "tables": [{"name": "orders", "identifier": "Orders"}]},
        {"name": "app", "schema": "public", "tables": [{"name": "customers", "config": FRESHNESS}]},
    ],
    "models": [{"name": "revenue", "columns": [{"name": "name", "data_tests": ["unique"]}]}],
    "exposures": [
        {"name": "report", "type": "analysis", "owner": {"name": "finance"}, "depends_on": ["ref('revenue')"]}
    ],
}


def build_with_dbt(folder, port):
    dbt = tool("dbt", TOOLS / "dbt/bin")
    server = {"host": "127.0.0.1", "port": port, "user": "postgres", "password": pg.PASSWORD}
    output = {"type": "postgres", "dbname": "shop", "schema": "marts", **server}
    files = SQL | {
        "dbt_project.yml": yaml.safe_dump({"name": "shop", "profile": "shop"}),
        "profiles.yml": yaml.safe_dump({"shop": {"target": "dev", "outputs": {"dev": output}}}),
        "models/properties.yml": yaml.safe_dump(PROPERTIES),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    env = os.environ | {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1"}
    for command in (["build", "--target-path", "built"], ["source", "freshness"], ["docs", "generate"]):
        done = subprocess.run([dbt, *command], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    """In a cluster of its own, since the recorded dashboards read a database called `shop`."""
    project = Project(tmp_path_factory.mktemp("lineage"))
    with pg.cluster() as cluster, web_server(recorded_superset.RecordedSuperset()) as superset:
        cluster.create("shop", WAREHOUSE)
        build_with_dbt(project.folder, cluster.port)
        linked = {"warehouses": [{"service": "postgres", "scope": "prod"}]}
        artifacts = {"manifest": "target/manifest.json", "catalog": "target/catalog.json"}
        artifacts |= {"run_results": "built/run_results.json", "sources": "target/sources.json"}
        login = {"username": "admin", "password": recorded_superset.PASSWORD}
        sources = {
            "prod": plugin("postgres", connection_url=cluster.url("shop")),
            "analytics": plugin("dbt", **artifacts, **linked, nodes_per_part=3),
            "bi": plugin("superset", host=superset.url, **login, **linked),
        }
        (project / "recipes").mkdir()
        for (scope, source), path in zip(sources.items(), OUTPUTS, strict=True):
            project.recipe({**source, "scope": scope}, [plugin("file", path=path)], (), scope, f"recipes/{scope}.yaml")
        warnings = [[it.partition(":")[0] for it in run["warnings"]] for run in project.run("recipes").ok().runs]
        assert warnings == [[], ["5 edges to tables have no `uses`"], []]
    return project


def test_no_edge_has_a_missing_target(collected):
    summary = json.loads(collected.meteor("graph", *OUTPUTS, "--format", "json").ok().out)
    assert summary["missing"] == []
    counts = {"table": 7, "model": 3, "source": 2, "seed": 1, "snapshot": 1, "exposure": 1, "dashboard": 3, "user": 2}
    assert (summary["entities"], summary["edges"]["generates"]) == (counts, 4)


def test_the_graph_walks_from_the_dashboard_through_dbt_to_a_source_table(collected):
    tree = collected.meteor("graph", *OUTPUTS, "--urn", DASHBOARD).ok().out
    # A model and its table are one asset. The ephemeral model has no table.
    path = [TABLE + "marts.revenue", TABLE + "marts.gross", MODEL + "staged", TABLE + "raw.Orders"]
    depths = [next(line.index("── ") for line in tree.splitlines() if line.endswith(urn)) for urn in path]
    assert depths == sorted(set(depths)), tree


def test_dbts_own_results_give_each_tests_status_and_each_sources_freshness(collected):
    entities = [json.loads(line)["entity"] for line in (collected / "dbt.ndjson").read_text().splitlines()]
    by_name = {entity["name"]: entity.get("properties") for entity in entities}
    assert [test["status"] for test in by_name["revenue"]["tests"]] == ["pass"]
    assert (by_name["customers"]["freshness"], "freshness" in by_name["orders"]) == ("warn", False)
    assert set(by_name["customers"]["profile"]) == {"manifest_generated_at", "freshness_checked_at"}


def test_columns_are_traced_in_dbt_and_in_the_view_that_it_built(collected):
    records = [json.loads(line) for name in OUTPUTS for line in (collected / name).read_text().splitlines()]
    columns = {
        (edge["source_urn"], edge["target_urn"]): edge.get("properties", {}).get("columns")
        for record in records
        for edge in record.get("edges", ())
    }
    gross = [{"name": "customer_id", "from": ["customer_id"]}, {"name": "amount", "from": ["net", "tax"]}]
    assert columns[MODEL + "revenue", MODEL + "gross"] == [{"name": "total", "from": ["amount"]}]
    assert columns[MODEL + "gross", MODEL + "staged"] == gross
    assert columns[TABLE + "marts.gross", TABLE + "raw.Orders"] == gross
