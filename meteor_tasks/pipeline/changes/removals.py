"""Which entities and edges a sink holds that are gone from the source. In any doubt, they stay."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import orjson

from meteor_tasks.model.merging import open_edge_types
from meteor_tasks.model.record import Triple
from meteor_tasks.pipeline.changes.state import ChangeState, Entry
from meteor_tasks.pipeline.changes.unseen import Evidence, Seen, Spared
from meteor_tasks.plugin import Context


@dataclass(slots=True)
class Removals:
    """What a review has decided, for the remove step to do."""

    #: By URN, the edges to remove: of the entities that are gone, and of those that stay.
    entities: dict[str, list[Triple]] = field(default_factory=dict)
    edges: dict[str, list[Triple]] = field(default_factory=dict)
    #: How many entities the recipe has, those that are gone included.
    known: int = 0
    #: Whether any batch has records that await an end.
    has_awaiting: bool = False

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        removals = cls(**orjson.loads(text))
        for by_urn in (removals.entities, removals.edges):
            by_urn.update({urn: [(*edge,) for edge in edges] for urn, edges in by_urn.items()})
        return removals


class Review:
    """Compares a complete run with the change state. It holds hashes of what was seen, to stay small."""

    def __init__(self, state: ChangeState, seen: Seen, spared: Iterable[str]) -> None:
        self._state, self._seen = state, seen
        self.removals = Removals()
        #: Entries to save, since the recipe no longer sends their entity or one of their edges.
        self.withdrawn: dict[str, Entry | None] = {}
        self._live_edges: set[int] = set()
        self._unknown_edges: set[int] = set()
        for sighting in seen.sightings():
            self._live_edges.update(hash((*edge,)) for edge in sighting.edges)
            self._unknown_edges.update(
                hash((urn, type)) for urn, marks in sighting.unknown.items() for type in open_edge_types(marks)
            )
            self.removals.has_awaiting |= bool(sighting.awaiting)
        texts = set(spared)
        known = state.entries(list(texts))
        self._spared = Spared(texts, lambda text: seen.was_given(text) or text in known)

    def decide(self, evidence: Evidence, ctx: Context, *, needs_evidence: bool) -> None:
        missing, trimmed = self._compare(ctx)
        staying = {urn: entry for urn, entry in missing.items() if self._spared.holds(entry.origin or urn)}
        for urn in missing.keys() - staying.keys():
            if not evidence.is_still_selected(urn, missing[urn]):
                staying[urn] = missing[urn]
                self._withdraw(urn, missing[urn])
        gone = {urn: entry for urn, entry in missing.items() if urn not in staying}
        if needs_evidence:
            staying |= {urn: gone.pop(urn) for urn in evidence.not_gone(gone)}
        hidden = [entry for urn, entry in staying.items() if urn not in self.withdrawn]
        staying |= {urn: gone.pop(urn) for urn in evidence.still_needed(gone, hidden)}
        self._leave_to_others(gone, trimmed)
        self._live_edges.update(hash(edge) for entry in staying.values() for edge in entry.edges)

        def is_removable(urn: str, edge: Triple) -> bool:
            if hash((urn, edge[0])) in self._unknown_edges:
                return False
            # An edge goes unseen with an end that is hidden.
            is_hidden = any(
                self._spared.holds(end) or (end in staying and end not in self.withdrawn) for end in edge[1:]
            )
            return hash(edge) not in self._live_edges and not is_hidden

        for urn, entry in sorted(gone.items()):
            self.removals.entities[urn] = [edge for edge in entry.edges if hash(edge) not in self._live_edges]
        for urn, entry in sorted(trimmed.items()):
            if edges := [edge for edge in entry.edges if is_removable(urn, edge)]:
                self.removals.edges[urn] = edges

    def _compare(self, ctx: Context) -> tuple[dict[str, Entry], dict[str, Entry]]:
        """The entries that the run did not see, and those that have an edge which it did not see."""
        missing, trimmed, known = {}, {}, set()
        for urn, entry in self._state.all_entries():
            ctx.check_cancelled()
            if not entry.is_withdrawn:
                known.add(hash(urn))
            if urn not in self._seen:
                missing[urn] = entry
            elif not self._live_edges.issuperset(map(hash, entry.edges)) and not self._spared.holds(
                entry.origin or urn
            ):
                trimmed[urn] = entry
        self.removals.known = len(known)
        withdrawn = [urn for urn, entry in missing.items() if entry.is_withdrawn]
        for urn in set(withdrawn) - self._state.store.get(self._state.latest, withdrawn).keys():
            # The recipe that took it over has removed it.
            self.withdrawn[urn] = None
            del missing[urn]
        return missing, trimmed

    def _leave_to_others(self, gone: dict[str, Entry], trimmed: dict[str, Entry]) -> None:
        """Take out what another recipe still sends to the same destination."""
        for urn, theirs in self._state.sent_by_others([*gone, *trimmed]):
            if urn in gone and is_independent(gone[urn], theirs):
                self._withdraw(urn, gone.pop(urn))
            elif urn in trimmed and is_independent(trimmed[urn], theirs):
                edges = [it for it in trimmed[urn].edges if hash(it) in self._live_edges or it not in theirs.edges]
                if edges != trimmed[urn].edges:
                    trimmed[urn] = self.withdrawn[urn] = replace(trimmed[urn], edges=edges)

    def _withdraw(self, urn: str, entry: Entry) -> None:
        self.withdrawn[urn] = replace(entry, is_withdrawn=True)


def is_independent(ours: Entry, theirs: Entry) -> bool:
    """False for a recipe that read the same source in the same way, such as this one under an earlier name."""
    return ours.config != theirs.config
