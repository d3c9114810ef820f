"""DataHub and Amundsen on the same database, and dbt-colibri on the same project, each in its own environment."""

import json
import os
import shutil
import subprocess
import sys

from benchmarks.dbt_project import write_project
from benchmarks.plugins.dbt import SOURCE
from benchmarks.rig import HERE, Row
from tests.support.postgres import PASSWORD
from tests.support.project import FILE, plugin
from tests.support.servers import ROOT, TOOLS

REQUIREMENTS = {
    "datahub": ["acryl-datahub[postgres]>=1.7,<1.8"],
    "amundsen": ["amundsen-databuilder>=7.5,<8", "psycopg2-binary", "sqlalchemy<2", "setuptools"],
    "colibri": ["dbt-colibri==0.3.7"],
}
OFFLINE = (shutil.which("unshare"), "--net", "--map-root-user")


def install(name):
    """Returns the folder of its commands."""
    subprocess.run([sys.executable, "-m", "venv", TOOLS / name], check=True)
    subprocess.run([TOOLS / name / "bin/python", "-m", "pip", "install", "-q", *REQUIREMENTS[name]], check=True)
    return TOOLS / name / "bin"


def peers(rig):
    yield from on_postgres(rig)
    yield from on_dbt(rig)


def on_dbt(rig, models=1000):
    """Each side reads the manifest and the catalog, traces every column, and writes a site."""
    colibri, nodes = install("colibri") / "colibri", write_project(rig.folder, models)
    run = rig.meteor(rig.user.recipe(SOURCE, [plugin("catalog", path="dbt.db", site="dbt-site")]))

    def ours():
        shutil.rmtree(rig.folder / "dbt-site", ignore_errors=True)
        for file in rig.folder.glob("dbt.db*"):
            file.unlink()
        return run()

    def theirs():
        files = ("--manifest", "manifest.json", "--catalog", "catalog.json", "--output-dir", "colibri")
        return rig.time(*OFFLINE, colibri, "generate", *files, DO_NOT_TRACK="1", DBT_COLIBRI_NO_VERSION_CHECK="1")

    we, they = rig.in_turns(ours, theirs, rounds=1)
    report = json.loads((rig.folder / "colibri/colibri-manifest.json").read_text())
    if not (rig.folder / "dbt-site/index.html").exists() or len(report["nodes"]) < nodes:
        raise RuntimeError("a site is missing or incomplete")
    times = they.seconds / we.seconds
    measured = f"{we}, {we.megabytes:.0f} MB against {they}, {they.megabytes:.0f} MB: {times:.2f}× as fast"
    yield Row(f"{models:,} dbt models to a site, against dbt-colibri", measured, "at least 3× as fast", times >= 3)


def on_postgres(rig):
    commands = {name: install(name) for name in ("datahub", "amundsen")}
    database = rig.catalog(10_000)
    # DataHub's version check has no switch, so it runs with no network, and reaches the server by its socket file.
    url = f"postgresql+psycopg2://postgres:{PASSWORD}@/{database}?host={rig.sockets}&port={rig.postgres.port}"
    source = {"type": "postgres", "config": {"sqlalchemy_uri": url, "host_port": "", "database": database}}
    recipe = {"source": source, "sink": {"type": "file", "config": {"filename": "datahub.json"}}}
    (rig.folder / "datahub.yml").write_text(json.dumps(recipe))
    datahub = (*OFFLINE, commands["datahub"] / "datahub", "ingest", "-c", "datahub.yml", "--no-progress")
    sides = {
        "floor.py": rig.floor(10_000),
        "meteor-tasks": rig.meteor(rig.user.recipe(rig.source(10_000), [FILE])),
        "meteor-tasks without column lineage": rig.meteor(
            rig.user.recipe(rig.source(10_000, column_lineage=False), [FILE], name="plain")
        ),
        "Amundsen": lambda: rig.time(
            *OFFLINE, commands["amundsen"] / "python", HERE / "amundsen_job.py", url, "amundsen"
        ),
        "DataHub, with column lineage": lambda: rig.time(*datahub, DATAHUB_TELEMETRY_ENABLED="false"),
    }
    took = dict(zip(sides, rig.in_turns(*sides.values(), rounds=1), strict=True))
    rig.expect_lines("amundsen/nodes/Table_0.csv", 1 + 10_000)
    if (found := (rig.folder / "datahub.json").read_text().count("SchemaMetadata")) < 11_000:
        raise RuntimeError(f"DataHub found only {found} tables and views")
    for name, each in took.items():
        times = each.seconds / took["meteor-tasks"].seconds
        yield Row(f"10,000 tables to a file: {name}", f"{each}, {each.megabytes:.0f} MB: {times:.1f}× our time")
    yield rest_sink(rig.folder / "datahub.json")
    (ROOT / "docs/images/peers.svg").write_text(chart({name: each.seconds for name, each in took.items()}))


def rest_sink(file):
    """For comparison with `catalogs`. It sends what its source has collected already, and reads nothing back."""
    command = [*OFFLINE, sys.executable, "-m", "benchmarks.catalogs", file]
    env = os.environ | {"DATAHUB_TELEMETRY_ENABLED": "false", "NO_PROXY": "*", "no_proxy": "*"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"DataHub's REST sink failed:\n{done.stderr[-3000:]}")
    return Row("10,000 tables at 20 ms a reply: DataHub's own REST sink, from its file", done.stdout.strip())


def chart(seconds):
    """Bars from zero, on one linear scale."""
    scale, height = 430 / max(seconds.values()), 50 + 30 * len(seconds)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" style="font: 14px sans-serif">',
        f'<rect width="760" height="{height}" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">10,000 PostgreSQL tables to a file, in seconds</text>',
    ]
    for row, (name, value) in enumerate(seconds.items()):
        y, colour = 42 + 30 * row, "#1f6feb" if name.startswith("meteor-tasks") else "#8c959f"
        lines += [
            f'<text x="250" y="{y + 15}" text-anchor="end">{name}</text>',
            f'<rect x="260" y="{y}" width="{value * scale:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{266 + value * scale:.1f}" y="{y + 15}">{value:.1f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
