"""Changes only: what a sink has accepted, and which records differ from it."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import orjson

from meteor_tasks.pipeline.attempt import Attempt
from meteor_tasks.pipeline.units import unit_name
from meteor_tasks.plugin import StreamingSink
from meteor_tasks.plugin.batch import Fate
from meteor_tasks.plugin.config import identity_of
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.recipe.model import Recipe, fingerprint

#: Of `Entry`, the keys and both stores' layouts. Users keep this state, so a change needs a migration.
FORMAT = 1

#: An edge's type, source URN and target URN.
Triple = tuple[str, str, str]


@dataclass(slots=True)
class Entry:
    """What one sink holds for one URN."""

    type: str
    name: str
    source: str
    #: Of the last record that it accepted, if any.
    digest: str | None
    #: The last run that saw the URN, and the source's config at that time.
    run: str
    config: str
    edges: list[Triple] = field(default_factory=list)
    #: Edges that it was sent and that the record no longer has.
    old_edges: list[Triple] = field(default_factory=list)
    #: Whether it may hold something else than `digest` says.
    in_doubt: bool = False
    #: Whether a processor may have changed the URN, so that the source's warnings and filters say nothing of it.
    renamed: bool = False

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        entry = cls(**orjson.loads(text))
        entry.edges, entry.old_edges = [(*edge,) for edge in entry.edges], [(*edge,) for edge in entry.old_edges]
        return entry

    def doubted(self) -> bytes:
        return orjson.dumps(replace(self, in_doubt=True))

    def follow(self, old: "Entry") -> None:
        """Carry over what is still open. A URN that comes twice in one run keeps the edges of both."""
        self.in_doubt = old.in_doubt
        if old.run == self.run:
            self.edges = list(dict.fromkeys(old.edges + self.edges))
        if old.old_edges or old.edges != self.edges:
            self.old_edges = sorted({*old.edges, *old.old_edges} - {*self.edges})


def state_key(recipe: Recipe, sink: int) -> str:
    def destination(number: int) -> object:
        plugin = recipe.sinks[number].plugin
        return (recipe.sinks[number].name, plugin.destination()) if isinstance(plugin, StreamingSink) else None

    # Two sinks that differ only in their tokens may well be two tenants.
    twins = sum(destination(number) == destination(sink) for number in range(sink))
    return f"{recipe.identity}:{fingerprint(destination(sink), twins)}"


def config_mark(recipe: Recipe) -> str:
    source = recipe.source.plugin
    return fingerprint(identity_of(source.config, source.Config()))[:12]


class Tracker:
    """Sorts one batch's records for one sink.

    A record is put in doubt before it is sent. If the worker then dies, the sink may hold either version,
    and the next run sends the record whatever it looks like.
    """

    def __init__(self, attempt: Attempt, lines: dict[int, bytes]) -> None:
        job, unit, tally = attempt.job, attempt.unit, attempt.outcome.tally
        assert unit.sink is not None
        self._attempt = attempt
        self._key = state_key(job.recipe, unit.sink)
        #: By position: the URN, its entry while in doubt, the record's digest, and how it counts.
        self._sent: dict[int, tuple[str, Entry, str | None, str]] = {}
        #: The positions of the records that are not to be sent.
        self.withheld: list[int] = []

        mark, sends_all = config_mark(job.recipe), job.options.full or not job.recipe.incremental
        processed = job.recipe.processors and attempt.store.outcome(unit_name("process", unit.part, unit.batch))
        renamed = bool(processed and processed.tally.counts.get("renamed"))
        seen = {position: _summary(line, job.id, mark) for position, line in lines.items()}
        known = self._entries([urn for urn, _ in seen.values()])
        updates: dict[str, bytes | None] = {}
        for position, (urn, entry) in seen.items():
            old, digest = known.get(urn), entry.digest
            entry.digest, entry.renamed = old.digest if old else None, renamed
            kind = "added" if entry.digest is None else "unchanged" if entry.digest == digest else "changed"
            if old:
                entry.follow(old)
            if job.options.dry_run or (kind == "unchanged" and not sends_all and not entry.in_doubt):
                self.withheld.append(position)
                tally.count(kind)
            else:
                self._sent[position], entry.in_doubt = (urn, entry, digest, kind), True
            if job.recipe.removals or entry.in_doubt or (old and old.config != mark):
                known[urn], updates[urn] = entry, orjson.dumps(entry)
                tally.count("marked", job.recipe.removals and not (old and old.run == job.id))
        if job.options.dry_run:
            # A dry run saves nothing, so what it saw goes with the run's own data.
            attempt.outcome.blob = attempt.blob_name()
            urns = orjson.dumps([urn for urn, _ in seen.values()])
            attempt.outcome.size = attempt.store.put(attempt.outcome.blob, urns, staged=True)
        elif updates:
            attempt.require_lease()
            attempt.changes.put(self._key, updates)

    def save(self, fates: dict[int, Fate]) -> None:
        if not self._sent:
            return
        tally = self._attempt.outcome.tally
        try:
            self._attempt.require_lease()
        except Stopped:
            self._doubt_again()
            raise
        updates: dict[str, bytes | None] = {}
        for position, (urn, entry, digest, kind) in self._sent.items():
            if fates.get(position) == "delivered":
                updates[urn] = orjson.dumps(replace(entry, digest=digest, in_doubt=False))
                tally.count(kind)
            elif position in fates and kind == "added":
                updates[urn] = None
                tally.count("unmarked")
        self._attempt.changes.put(self._key, updates)

    def _doubt_again(self) -> None:
        """After a freeze, what this attempt sent may have landed on top of something newer."""
        ours = {urn: entry for urn, entry, *_ in self._sent.values()}
        latest = ours | self._entries(list(ours))
        self._attempt.changes.put(self._key, {urn: entry.doubted() for urn, entry in latest.items()})

    def _entries(self, urns: list[str]) -> dict[str, Entry]:
        return {urn: Entry.from_json(text) for urn, text in self._attempt.changes.get(self._key, urns).items()}


def _summary(line: bytes, run: str, config: str) -> tuple[str, Entry]:
    record = orjson.loads(line)
    entity: dict[str, Any] = record["entity"]
    if "profile" in entity.get("properties", ()):
        del entity["properties"]["profile"]
        if not entity["properties"]:
            del entity["properties"]
        line = orjson.dumps(record)
    digest = hashlib.sha256(line).hexdigest()[:32]
    edges = [(edge["type"], edge["source_urn"], edge["target_urn"]) for edge in record.get("edges", ())]
    kind, name, source = (entity.get(key, "") for key in ("type", "name", "source"))
    return entity["urn"], Entry(kind, name, source, digest, run, config, edges)
