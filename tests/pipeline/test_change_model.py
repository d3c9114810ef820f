"""Whatever happens to a source, two recipes and the sink that they share, a run that succeeds leaves the sink right."""

import random
from dataclasses import dataclass, field, replace
from itertools import count

import pytest

from meteor_tasks.pipeline.job import Job, Options
from meteor_tasks.pipeline.local.runner import LocalRunner
from meteor_tasks.pipeline.steps import collect
from meteor_tasks.plugin import Edge, Extractor, Permanent, StreamingSink, Transient
from meteor_tasks.recipe.configured import Configured, Surroundings
from meteor_tasks.recipe.loader import load_recipe
from meteor_tasks.recipe.problems import Document
from meteor_tasks.recipe.settings import Settings
from tests.support.project import FILE, plugin

NAMES = "abcdef"


class Given(Configured):
    """A plugin that the test has made itself."""

    def __init__(self, kind, name, made):
        super().__init__(kind, name, {}, (), Surroundings(Document("", {}), None, None, {}))
        self._unread = made


@dataclass
class Table:
    #: The recipes whose source has it.
    folders: set
    version: int = 0
    reads: frozenset = frozenset()
    is_hidden: bool = False
    is_lineage_unknown: bool = False


@dataclass
class Setup:
    """One recipe as it is now, and which names the change state must, and may, credit it with."""

    name: str
    incremental: bool = True
    removals: bool = True
    exclude: frozenset = frozenset()
    has_state: bool = False
    surely_sends: set = field(default_factory=set)
    maybe_sends: set = field(default_factory=set)


class Source(Extractor):
    def __init__(self, world, setup):
        super().__init__({"folder": setup.name, "exclude": sorted(setup.exclude)})
        self.world, self.setup = world, setup

    def extract(self, ctx, part):
        for name, table in self.world.visible(self.setup).items():
            if self.world.faults.get(name) == "source fails":
                raise Permanent("down")
            edges = [Edge("derived_from", name, other) for other in sorted(table.reads) if not table.is_lineage_unknown]
            record = ctx.record(name, "table", name, {"version": table.version}, edges)
            yield record.mark_unknown(*["lineage"] * table.is_lineage_unknown)

    def covers(self, ctx, urn):
        return urn not in self.setup.exclude

    def confirm_removals(self, ctx, missing):
        for urn in missing:
            if urn in self.world.held_by(self.setup):
                missing.keep(urn, "denied")


class Catalog(StreamingSink):
    """Like Compass, it only adds edges when it is written to, and drops an entity's edges at both ends with it."""

    def __init__(self, world):
        super().__init__({})
        self.world, self.versions, self.edges = world, {}, set()

    def write(self, ctx, batch):
        for record in self._each(batch):
            self.versions[record.entity.urn] = record.entity.properties["version"]
            self.edges |= {(edge.source_urn, edge.target_urn) for edge in record.edges}

    def remove(self, ctx, batch):
        for record in self._each(batch):
            self.versions.pop(record.entity.urn, None)
            self.edges = {edge for edge in self.edges if record.entity.urn not in edge}

    def remove_edges(self, ctx, batch):
        for record in self._each(batch):
            self.edges -= {(edge.source_urn, edge.target_urn) for edge in record.edges}

    def _each(self, batch):
        for record in batch:
            fault = self.world.faults.pop(record.entity.urn, None)
            if fault == "sink refuses":
                batch.reject(record, "no")
                continue
            yield record
            if fault in ("answer is lost", "sink is busy"):
                raise Permanent("gone") if fault == "answer is lost" else Transient("busy")
            batch.accept(record)


class World:
    def __init__(self, seed, template):
        self.chance, self.template, self.versions = random.Random(seed), template, count()
        self.tables, self.faults, self.sink, self.seed = {}, {}, Catalog(self), seed
        self.sink.destination = lambda: seed
        self.setups = [Setup("one"), Setup("two")]
        self.successes = 0

    def held_by(self, setup):
        return {name: table for name, table in self.tables.items() if setup.name in table.folders}

    def visible(self, setup):
        return {name: it for name, it in self.held_by(setup).items() if not it.is_hidden and name not in setup.exclude}

    def step(self):
        chance = self.chance
        name, setup, folders = (
            chance.choice(NAMES),
            chance.choice(self.setups),
            chance.choice(["one", "two", "one two"]),
        )
        table = self.tables.get(name)
        match chance.choice(["edit"] * 5 + ["recipe", "run", "run", "run", "run", "faulty run"]):
            case "edit" if not table:
                self.tables[name] = Table(set(folders.split()))
            case "edit":
                self.edit(name, table, folders)
            case "recipe":
                setup.incremental, setup.removals = chance.random() < 0.7, chance.random() < 0.7
                setup.exclude = frozenset(chance.sample(NAMES, chance.randrange(2)))
            case "run":
                self.run(setup)
            case "faulty run":
                self.faults = {name: chance.choice(["source fails", "sink refuses", "answer is lost", "sink is busy"])}
                self.run(setup)
                self.faults = {}

    def edit(self, name, table, folders):
        match self.chance.choice(["change", "relink", "relink", "rename", "move", "drop", "hide", "obscure"]):
            case "change":
                table.version = self.chance.randrange(3)
            case "relink":
                table.reads = frozenset(self.chance.sample(NAMES, 2)) - {name}
            case "rename":
                self.tables[self.chance.choice(NAMES)] = self.tables.pop(name)
            case "move":
                table.folders = set(folders.split())
            case "drop":
                del self.tables[name]
            case "hide":
                table.is_hidden = not table.is_hidden
            case "obscure":
                table.is_lineage_unknown = not table.is_lineage_unknown

    def run(self, setup):
        (other,) = (each for each in self.setups if each is not setup)
        seen, sink = self.visible(setup), self.sink
        had, had_edges = set(sink.versions), set(sink.edges)
        setup.has_state |= setup.incremental or setup.removals
        if setup.has_state:
            setup.maybe_sends |= seen.keys()
        succeeded = self.result_of(setup).status == "succeeded"

        removed = had - sink.versions.keys()
        assert not removed & self.held_by(setup).keys(), "a live entity was removed"
        assert not removed & other.surely_sends & self.visible(other).keys(), "the other recipe still sends it"
        for source, target in had_edges - sink.edges:
            is_unknown = source in seen and seen[source].is_lineage_unknown
            assert {source, target} & removed or not (is_unknown or target in getattr(seen.get(source), "reads", ()))
        if not succeeded:
            # A failed run may have got as far as giving up its claim to what it did not see.
            setup.surely_sends &= seen.keys()
            return
        self.successes += 1
        assert {name: sink.versions.get(name) for name in seen} == {name: it.version for name, it in seen.items()}
        if setup.removals:
            gone = setup.surely_sends - self.held_by(setup).keys() - setup.exclude
            assert not (gone - other.maybe_sends) & sink.versions.keys(), "an entity that is gone stayed"
            unseen = setup.maybe_sends - self.held_by(setup).keys()
            setup.maybe_sends -= unseen
            setup.surely_sends &= seen.keys() | (self.held_by(setup).keys() - setup.exclude)
        if setup.has_state:
            setup.surely_sends |= seen.keys()
        for name, table in seen.items() if setup.removals and other.has_state else ():
            wanted = set() if table.is_lineage_unknown else table.reads & seen.keys()
            assert {(name, target) for target in wanted} <= sink.edges, "an edge between live entities is missing"

    def result_of(self, setup):
        recipe = replace(
            self.template,
            name=f"{setup.name}{self.seed}",
            source=Given("extractor", "model", Source(self, setup)),
            sinks=[Given("sink", "catalog", self.sink)],
            incremental=setup.incremental,
            removals=setup.removals,
        )
        runner = LocalRunner([Job(recipe, Settings(retry_initial_interval_seconds=0, window=1), Options())])
        runner.start()
        while not runner.is_over:
            runner.poll(5)
        runner.close()
        (result,) = runner.results.values()
        assert all(
            any(word in error for word in ("down", ": no", "gone", "not delivered", "gave no record"))
            for error in result.errors
        )
        return result


@pytest.mark.lengthy
@pytest.mark.parametrize("seed", range(0, 40, 10))
def test_after_a_run_that_succeeds_the_sink_holds_what_is_live_and_nothing_that_is_gone(project, monkeypatch, seed):
    monkeypatch.setattr(collect, "BATCH_RECORDS", 2)
    template = load_recipe(project.recipe(plugin("csv", path="x"), [FILE]), {})
    for each in range(seed, seed + 10):
        world = World(each, template)
        for _ in range(150):
            world.step()
        assert world.successes > 20
