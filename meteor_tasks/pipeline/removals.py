"""Which entities and edges a sink holds that are gone from the source. In any doubt, they stay."""

from dataclasses import replace

import orjson

from meteor_tasks.pipeline.attempt import Attempt
from meteor_tasks.pipeline.changes import Entry, Triple, config_mark, state_key
from meteor_tasks.plugin import Edge, Entity, Permanent, Record
from meteor_tasks.plugin.tally import Tally

#: So few removals are never taken for an accident.
ALWAYS_ALLOWED = 10


class Removals:
    """Made only after a complete run. Raises `Permanent` if what it finds cannot be trusted."""

    def __init__(self, attempt: Attempt) -> None:
        number = attempt.unit.sink
        assert number is not None
        self._attempt = attempt
        self._key = state_key(attempt.job.recipe, number)
        self._gone: dict[str, Entry] = {}
        self._trimmed: dict[str, Entry] = {}
        self._run, self._sink = Tally(), Tally()
        self._seen_in_dry_run: set[str] = set()
        for name, outcome in attempt.store.outcomes().items():
            if not name.startswith("sink."):
                self._run.add(outcome.tally)
            elif name.endswith(f".{number}"):
                self._sink.add(outcome.tally)
                if outcome.blob:
                    self._seen_in_dry_run.update(orjson.loads(attempt.store.get(outcome.blob, staged=True)))
        self._known = 0
        self._sort()
        self._refuse_an_accident()
        kept_edges = self._edges_that_moved()

        def record(urn: str, entry: Entry, edges: list[Triple]) -> Record:
            return Record(
                Entity(urn, entry.type, entry.name, entry.source), [Edge(*e) for e in edges if e not in kept_edges]
            )

        self.entities = [record(urn, e, e.edges + e.old_edges) for urn, e in sorted(self._gone.items())]
        self.edges = [record(urn, entry, entry.old_edges) for urn, entry in sorted(self._trimmed.items())]

    def doubt(self, urns: list[str]) -> None:
        """Before the sink is asked. Should the answer be lost, a record that comes back is then sent again."""
        self._attempt.require_lease()
        self._attempt.changes.put(
            self._key, {urn: (self._gone.get(urn) or self._trimmed[urn]).doubted() for urn in urns}
        )

    def forget(self, urns: list[str]) -> None:
        """The sink has removed these entities, or just their old edges."""
        self._attempt.require_lease()
        trimmed = {urn: orjson.dumps(replace(self._trimmed[urn], old_edges=[])) for urn in urns if urn in self._trimmed}
        self._attempt.changes.put(self._key, {urn: trimmed.get(urn) for urn in urns})

    def conclude(self) -> None:
        """Keep the count that the next run's removals are weighed against."""
        self._attempt.changes.put(f"{self._key}:known", {"count": b"%d" % (self._known - len(self._gone))})

    def _sort(self) -> None:
        job, mark, spared = self._attempt.job, config_mark(self._attempt.job.recipe), tuple(self._run.spared)
        known, seen = set(), 0
        for urn, text in self._attempt.changes.scan(self._key):
            if hash(urn) in known:
                continue
            known.add(hash(urn))
            entry = Entry.from_json(text)
            is_seen = entry.run == job.id or urn in self._seen_in_dry_run
            seen += is_seen
            if urn.startswith(spared) or (entry.renamed and spared):
                continue
            if not is_seen:
                if entry.config == mark or (not entry.renamed and self._is_still_selected(urn)):
                    self._gone[urn] = entry
            elif entry.old_edges and not any(end.startswith(spared) for edge in entry.old_edges for end in edge[1:]):
                self._trimmed[urn] = entry
        self._known = len(known)
        if not job.options.dry_run and seen < self._sink.counts.get("marked", 0) - self._sink.counts.get("unmarked", 0):
            raise Permanent("part of the change state was lost during the run, so nothing was removed; run it again")

    def _refuse_an_accident(self) -> None:
        options, gone = self._attempt.job.options, len(self._gone)
        before = self._known - (0 if options.dry_run else self._sink.counts.get("added", 0))
        # What failed runs have added since must not make the same loss look smaller.
        before = min(before, int(self._attempt.changes.get(f"{self._key}:known", ["count"]).get("count", before)))
        if gone > ALWAYS_ALLOWED and gone > before / 2 and not options.allow_removals:
            raise Permanent(
                f"{gone:,} of the {max(gone, before):,} known entities are gone, so nothing was removed; "
                "if that is right, run again with --allow-removals"
            )

    def _is_still_selected(self, urn: str) -> bool:
        return self._attempt.job.recipe.source.plugin.covers(self._attempt.ctx, urn)

    def _edges_that_moved(self) -> set[Triple]:
        """Those that another record still carries."""
        doomed = {edge for entry in self._trimmed.values() for edge in entry.old_edges}
        doomed |= {edge for entry in self._gone.values() for edge in entry.edges + entry.old_edges}
        if not doomed:
            return set()
        kept: set[Triple] = set()
        for urn, text in self._attempt.changes.scan(self._key):
            if urn not in self._gone:
                kept |= doomed.intersection(Entry.from_json(text).edges)
        return kept
