"""Changes only: what a sink has accepted, and which records differ from it."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from meteor_tasks.pipeline.attempt import Attempt
from meteor_tasks.plugin import StreamingSink
from meteor_tasks.plugin.batch import Fate
from meteor_tasks.plugin.config import identity_of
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
    #: Of the record that it accepted. Empty while that is in doubt, and None if it has accepted none.
    digest: str | None
    #: The last run that saw the URN, and the source's config at that time.
    run: str
    config: str
    edges: list[Triple] = field(default_factory=list)
    #: Edges that it was sent and that the record no longer has.
    old_edges: list[Triple] = field(default_factory=list)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        entry = cls(**orjson.loads(text))
        entry.edges, entry.old_edges = [(*edge,) for edge in entry.edges], [(*edge,) for edge in entry.old_edges]
        return entry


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
        assert attempt.unit.sink is not None
        job = attempt.job
        self._attempt = attempt
        self._key = state_key(job.recipe, attempt.unit.sink)
        self._sent: dict[int, tuple[str, Entry, str, str]] = {}
        #: The positions of the records that are not to be sent.
        self.withheld: list[int] = []

        mark, sends_all = config_mark(job.recipe), job.options.full or not job.recipe.incremental
        seen = {position: _summary(line, job.id, mark) for position, line in lines.items()}
        known = attempt.changes.get(self._key, [urn for urn, _ in seen.values()])
        updates: dict[str, bytes | None] = {}
        for position, (urn, entry) in seen.items():
            old = Entry.from_json(known[urn]) if urn in known else None
            kind = (
                "added" if not old or old.digest is None else "unchanged" if old.digest == entry.digest else "changed"
            )
            if old and (old.old_edges or old.edges != entry.edges):
                entry.old_edges = sorted({*old.edges, *old.old_edges} - {*entry.edges})
            if job.options.dry_run or (kind == "unchanged" and not sends_all):
                self.withheld.append(position)
                attempt.outcome.tally.count(kind)
            else:
                self._sent[position] = (urn, entry, str(entry.digest), kind)
                entry.digest = None if kind == "added" else ""
            if job.recipe.removals or position in self._sent or (old and old.config != mark):
                updates[urn] = orjson.dumps(entry)
                attempt.outcome.tally.count("marked", job.recipe.removals and not (old and old.run == job.id))
        if job.options.dry_run:
            # A dry run saves nothing, so what it saw goes with the run's own data.
            attempt.outcome.blob = attempt.blob_name()
            urns = orjson.dumps([urn for urn, _ in seen.values()])
            attempt.outcome.size = attempt.store.put(attempt.outcome.blob, urns, staged=True)
        elif updates:
            attempt.ctx.remember()  # Raises if the unit has passed on: a worker that froze must not write old news.
            attempt.changes.put(self._key, updates)

    def save(self, fates: dict[int, Fate]) -> None:
        updates: dict[str, bytes | None] = {}
        for position, (urn, entry, digest, kind) in self._sent.items():
            if fates.get(position) == "delivered":
                entry.digest = digest
                updates[urn] = orjson.dumps(entry)
                self._attempt.outcome.tally.count(kind)
            elif position in fates and kind == "added":
                updates[urn] = None
                self._attempt.outcome.tally.count("unmarked")
        if updates:
            self._attempt.ctx.remember()
            self._attempt.changes.put(self._key, updates)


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
