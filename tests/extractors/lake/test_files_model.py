"""Lakes from four real writers change at random, and each run of the real pipeline is held to a model of them."""

import os
import random
import re
import shutil
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import pytest

from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.local.runner import LocalRunner
from meteor_tasks.recipe.loader import load_recipe
from tests.extractors.lake.support import close_folders
from tests.support.project import FILE, plugin
from tests.support.servers import module

SEEDS, STEPS = int(os.getenv("LAKE_SEEDS", "4")), 12
#: Every planted value holds it, in some case.
MARK = "zqx"
VALUES = ["Zqx{} Smith", "Zqx{}", "zqx{}", "zqx{}@example.com", "cus_Zqx9Lm2Kp7{}"]
WRITERS = ["arrow", "arrow by directory", "duckdb parquet", "duckdb csv", "duckdb json", "delta", "iceberg"]


@dataclass
class Table:
    folder: Path
    writer: str
    value: str
    #: The columns of each partition.
    partitions: dict[str, list[str]] = field(default_factory=dict)

    @property
    def urn(self):
        return f"urn:files:file:table:{self.folder}"

    @property
    def is_managed(self):
        return self.writer in ("delta", "iceberg")

    @property
    def columns(self):
        key = [] if self.writer == "arrow by directory" else ["who"]
        return {*key, *(name for names in self.partitions.values() for name in names)}


class Lake:
    def __init__(self, folder, catalog, seed, closed):
        self.folder, self.catalog, self.random, self.closed = folder, catalog, random.Random(seed), closed
        self.tables, self.deleted, self.count = [], [], 0
        #: What undoes each thing that is hidden or emptied for one run.
        self.undo = []

    def word(self):
        self.count += 1
        return "".join(chr(ord("a") + int(digit)) for digit in f"{self.count:03}")

    def pick(self, plain=False):
        return self.random.choice([table for table in self.tables if not (plain and table.is_managed)])

    def write(self, table, who, names):
        pa = module("pyarrow")
        rows = pa.table({"who": [who], **{name: [f"{MARK} {self.count}"] for name in names}})
        table.partitions[who] = names
        table.folder.parent.mkdir(parents=True, exist_ok=True)
        if table.writer.startswith("arrow"):
            options = {"partitioning_flavor": "hive" if table.writer == "arrow" else None, "format": "parquet"}
            options["existing_data_behavior"] = "delete_matching"
            module("pyarrow.dataset").write_dataset(rows, table.folder, partitioning=["who"], **options)
        elif table.writer.startswith("duckdb"):
            with module("duckdb").connect(config={"autoinstall_known_extensions": False, "threads": 1}) as duck:
                duck.register("rows", rows)
                if (format := table.writer.split()[1]) == "json":
                    (folder := table.folder / f"who={who}").mkdir(parents=True, exist_ok=True)
                    duck.sql(f"COPY (SELECT * EXCLUDE who FROM rows) TO '{folder}/data_0.json'")
                else:
                    duck.sql(f"COPY rows TO '{table.folder}' (FORMAT {format}, PARTITION_BY who, OVERWRITE_OR_IGNORE)")
        elif table.writer == "delta":
            options = {"mode": "append", "schema_mode": "merge", "partition_by": ["who"]}
            module("deltalake").write_deltalake(table.folder, rows, **options)
        else:
            name, location = f"db.{table.folder.name}", f"file://{table.folder}"
            iceberg = self.catalog.create_table_if_not_exists(name, rows.schema, location)
            with iceberg.update_schema() as update:
                update.union_by_name(rows.schema)
            if not iceberg.spec().fields:
                with iceberg.update_spec() as update:
                    update.add_identity("who")
            iceberg.append(rows)

    def add_table(self, writer=None):
        folder = self.folder / self.random.choice(["north", "south"]) / f"table_{self.word()}"
        table = Table(folder, writer or self.random.choice(WRITERS), self.random.choice(VALUES))
        self.tables.append(table)
        # One partition with a plain name cannot be told from a table, so two stay in sight when one is closed.
        for _ in range(3 if table.value == "zqx{}" else self.random.randint(1, 3)):
            self.add_partition(table)

    def add_partition(self, table=None):
        table = table or self.pick()
        names = ["id", *(f"{table.folder.name}_{n}" for n in range(3))]
        self.write(table, table.value.format(self.word()), names + [f"new_{self.word()}"] * self.random.randint(0, 1))

    def grow_past_the_sample(self):
        table = self.pick(plain=True)
        file = self.random.choice(self.files_of(table))
        for n in range(70):
            shutil.copy(file, file.with_name(f"part-{self.count}{n:03}{file.suffix}"))
        self.add_partition(table)

    def add_clutter(self):
        folder = self.pick().folder
        (folder / "archive").mkdir(exist_ok=True)
        for name, content in self.random.sample([("schema.json", "{}"), ("_SUCCESS", ""), ("1_$folder$", "")], 2):
            (folder / name).write_text(content)

    def rewrite(self):
        table = self.pick()
        who = self.random.choice(list(table.partitions))
        self.write(table, who, table.partitions[who])

    def make_again(self):
        for table in (it for it in self.tables if it.writer == "iceberg"):
            self.catalog.drop_table(f"db.{table.folder.name}")
            table.partitions = {}
            self.write(table, table.value.format(self.word()), [f"again_{self.word()}"])

    def empty_a_file(self):
        file = self.random.choice(self.files_of(self.pick(plain=True)))
        content = file.read_bytes()
        file.write_bytes(b"")
        self.undo.append(lambda: file.write_bytes(content))

    def close_a_folder(self):
        table = self.pick()
        partitions = [] if table.is_managed else [file.parent for file in self.files_of(table)[:1]]
        self.closed.add(self.random.choice([table.folder, table.folder.parent, *partitions, *partitions]))
        self.undo.append(self.closed.clear)

    def unmount(self):
        table = self.pick()
        folder, away = self.random.choice([table.folder, table.folder.parent]), self.folder.with_name("away")
        folder.rename(away)
        folder.mkdir()
        self.undo.append(lambda: away.rename(folder))

    def delete_table(self):
        self.tables.remove(table := self.pick())
        self.deleted.append(table)
        shutil.rmtree(table.folder)
        self.add_table("arrow by directory")

    def delete_a_partition(self):
        table = self.pick(plain=True)
        self.add_partition(table)
        del table.partitions[who := next(iter(table.partitions))]
        shutil.rmtree(next(it for it in table.folder.iterdir() if unquote(it.name).removeprefix("who=") == who))

    def files_of(self, table):
        return sorted(table.folder.glob("*/*.*"))

    def is_in_sight(self, table):
        is_closed = not self.closed.isdisjoint([table.folder, table.folder.parent])
        return not is_closed and any(file.parent not in self.closed for file in self.files_of(table))


CHANGES = [
    Lake.add_table,
    Lake.add_partition,
    Lake.grow_past_the_sample,
    Lake.add_clutter,
    Lake.rewrite,
    Lake.make_again,
    Lake.empty_a_file,
    Lake.close_a_folder,
    Lake.close_a_folder,
    Lake.unmount,
    Lake.delete_table,
    Lake.delete_a_partition,
]


def run(recipe):
    with closing(LocalRunner([Job(load_recipe(recipe, {}))])) as runner:
        runner.start()
        while not runner.is_over:
            runner.poll(1)
    (result,) = runner.results.values()
    return result


@pytest.mark.lengthy
@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_value_leaves_and_no_live_table_or_column_is_lost(project, serve, monkeypatch, caplog, seed):
    monkeypatch.chdir(project.folder)
    close_folders(monkeypatch, closed := set())
    server = serve(lambda request: {})
    sinks = [plugin("http", url=server.url, method="POST"), FILE]
    recipe = project.recipe(plugin("files", path="lake"), sinks, name=f"lake{os.getpid()}", removals=True)
    options = {"type": "sql", "uri": f"sqlite:///{project / 'catalog.db'}"}
    with module("pyiceberg.catalog").load_catalog("lake", **options) as catalog:
        catalog.create_namespace("db")
        lake, held = Lake(project / "lake", catalog, seed, closed), set()
        for writer in WRITERS:
            lake.add_table(writer)
        for value in VALUES[:2]:  # With one partition, only its name shows that it is one.
            lake.tables.append(Table(project / f"lake/north/table_{lake.word()}", "arrow by directory", value))
            lake.add_partition(lake.tables[-1])
        # A table outside both areas, so that no run finds nothing.
        (project / "lake/codes.csv").write_text("code\n1\n")
        others = {f"urn:files:file:table:{project / 'lake/codes.csv'}"}

        for change in [lambda lake: None, *lake.random.sample(CHANGES * 2, STEPS)]:
            change(lake)
            server.requests.clear()
            result = run(recipe)
            bodies = [request.json for request in server.requests]
            sent = {it["entity"]["urn"]: it["entity"]["properties"] for it in bodies if not it.get("removed")}
            removed = {it["entity"]["urn"] for it in bodies if it.get("removed")}
            held = (held | sent.keys()) - removed

            assert result.status == "succeeded", (change, result)
            outputs = f"{bodies} {result} {caplog.text} {(project / 'out.ndjson').read_text()}"
            assert not re.findall(f"(?i).{{0,60}}{MARK}.{{0,60}}", outputs), change
            live = {table.urn for table in lake.tables}
            assert removed <= {table.urn for table in lake.deleted}, change
            assert live <= held and sent.keys() <= live | others, change
            for table in filter(lake.is_in_sight, lake.tables):
                names = {column["name"] for column in sent[table.urn]["columns"]}
                is_unknown = "columns" in sent[table.urn].get("unknown", ())
                assert names == table.columns or (is_unknown and names <= table.columns), (change, table)
                assert not is_unknown or lake.undo or len(lake.files_of(table)) > 64, (change, table)
            if not lake.undo:
                assert not [it for it in lake.deleted if it.urn in held and any(it.folder.parent.iterdir())], change
            while lake.undo:
                lake.undo.pop()()
