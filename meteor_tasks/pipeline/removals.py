"""Which entities and edges a sink holds that are gone from the source. In any doubt, they stay."""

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
        self._sort()
        kept_edges = self._edges_that_moved()

        def record(urn: str, entry: Entry, edges: list[Triple]) -> Record:
            return Record(
                Entity(urn, entry.type, entry.name, entry.source), [Edge(*e) for e in edges if e not in kept_edges]
            )

        self.entities = [record(urn, e, e.edges + e.old_edges) for urn, e in sorted(self._gone.items())]
        self.edges = [record(urn, entry, entry.old_edges) for urn, entry in sorted(self._trimmed.items())]

    def forget(self, urns: list[str], is_whole: bool) -> None:
        """The sink has removed these entities, or just their old edges."""
        if is_whole:
            self._attempt.changes.put(self._key, dict.fromkeys(urns))
            return
        for urn in urns:
            self._trimmed[urn].old_edges = []
        self._attempt.changes.put(self._key, {urn: orjson.dumps(self._trimmed[urn]) for urn in urns})

    def _sort(self) -> None:
        job, mark = self._attempt.job, config_mark(self._attempt.job.recipe)
        # Warnings and filters speak of the source's URNs, which say nothing once a script has changed them.
        renamed = bool(self._run.counts.get("renamed"))
        spared = ("",) if renamed and self._run.spared else tuple(self._run.spared)
        known, seen = set(), 0
        for urn, text in self._attempt.changes.scan(self._key):
            if hash(urn) in known:
                continue
            known.add(hash(urn))
            entry = Entry.from_json(text)
            is_seen = entry.run == job.id or urn in self._seen_in_dry_run
            seen += is_seen
            if urn.startswith(spared):
                continue
            if is_seen and entry.old_edges:
                self._trimmed[urn] = entry
            elif not is_seen and (entry.config == mark or (not renamed and self._is_still_selected(urn))):
                self._gone[urn] = entry

        counts = self._sink.counts
        if not job.options.dry_run and seen < counts.get("marked", 0) - counts.get("unmarked", 0):
            raise Permanent("part of the change state was lost during the run, so nothing was removed; run it again")
        before, gone = len(known) - (0 if job.options.dry_run else counts.get("added", 0)), len(self._gone)
        if gone > ALWAYS_ALLOWED and gone > before / 2 and not job.options.allow_removals:
            raise Permanent(
                f"{gone:,} of the {before:,} known entities are gone, so nothing was removed; "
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
