"""The step that takes from a streaming sink what its review found gone."""

import time
from collections.abc import Sequence
from dataclasses import replace

from meteor_tasks.model.record import Triple
from meteor_tasks.pipeline.changes.removals import Removals, is_independent
from meteor_tasks.pipeline.changes.state import UNUSED_SECONDS, ChangeState, Entry
from meteor_tasks.pipeline.changes.tracker import Summary, Tracker
from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import Count
from meteor_tasks.pipeline.steps.attempt import Attempt
from meteor_tasks.pipeline.steps.streaming import call, in_calls, tracked
from meteor_tasks.plugin import Batch, Edge, Entity, Record, StreamingSink
from meteor_tasks.plugin.batch import Fate


def remove(attempt: Attempt) -> None:
    """What an earlier attempt has removed is no longer in the change state, so it is not removed again."""
    plugin, state = attempt.streaming_sink(), attempt.change_state()
    removals = Removals.from_json(attempt.staged_by(Step.REVIEW))
    attempt.resume()
    attempt.position = lambda: attempt.outcome.tally[Count.SETTLED]
    attempt.work.memo.setdefault("refused", [])
    if removals.has_awaiting:
        _restore_edges(attempt, plugin, state)
    for urns in in_calls(attempt, removals.edges):
        _remove_edges(attempt, plugin, state, {urn: removals.edges[urn] for urn in urns})
    for urns in in_calls(attempt, removals.entities):
        _remove_entities(attempt, plugin, state, {urn: removals.entities[urn] for urn in urns})
    if removals.entities:
        _forget_old_removals(state)
    state.register(known=removals.known - len(removals.entities))


def _remove_edges(attempt: Attempt, plugin: StreamingSink, state: ChangeState, gone: dict[str, list[Triple]]) -> None:
    entries = {urn: it for urn, it in _entries(attempt, state, list(gone)).items() if set(gone[urn]) & set(it.edges)}
    if not entries:
        return
    attempt.renew()
    # Should the sink's answer be lost, and the edges come back, the record is sent again.
    state.save({urn: replace(entry, in_doubt=True) for urn, entry in entries.items()})
    batch = _batch(attempt, entries, gone)
    try:
        call(attempt, plugin.remove_edges, batch)
    finally:
        done = _settle(attempt, batch)
        state.save({u: replace(entries[u], edges=[e for e in entries[u].edges if e not in gone[u]]) for u in done})


def _remove_entities(
    attempt: Attempt, plugin: StreamingSink, state: ChangeState, gone: dict[str, list[Triple]]
) -> None:
    entries = _entries(attempt, state, list(gone))
    # Another recipe may have begun to send one since the review.
    for urn, theirs in state.sent_by_others(list(entries)):
        if urn in entries and is_independent(entries[urn], theirs):
            state.save({urn: replace(entries.pop(urn), is_withdrawn=True)})
    if not entries:
        return
    attempt.renew()
    state.doubt(entries)
    state.store.put(state.removed, dict.fromkeys(entries, b"gone %f" % time.time()))
    batch = _batch(attempt, entries, gone)
    try:
        call(attempt, plugin.remove, batch)
    finally:
        attempt.outcome.tally.count(Count.REMOVED, list(batch.fates.values()).count("delivered"))
        # Also after the call, since another recipe's write may have landed just before the removal did.
        state.doubt(entries)
        done = _settle(attempt, batch)
        state.save(dict.fromkeys(done))
        state.store.put(state.latest, dict.fromkeys(done))


def _restore_edges(attempt: Attempt, plugin: StreamingSink, state: ChangeState) -> None:
    """Send again the unchanged records that have an edge to an entity which returned after their batch had passed."""
    salt = attempt.salt()
    for sighting in attempt.sightings():
        lines = [line.encode() for line in sighting.awaiting]
        tracker = Tracker(state, {n: Summary.of(line, sighting.origins, salt) for n, line in enumerate(lines)})
        tracker.compare(sends_all=False)
        fates: dict[int, Fate] = {}
        with tracked(attempt, tracker, fates):
            for some in in_calls(attempt, tracker.to_send):
                call(attempt, plugin.write, batch := Batch(attempt.ctx, [lines[position] for position in some]))
                fates |= {some[index]: fate for index, fate in batch.fates.items()}


def _entries(attempt: Attempt, state: ChangeState, urns: Sequence[str]) -> dict[str, Entry]:
    found, refused = state.entries(urns), set(attempt.work.memo["refused"])
    return {urn: found[urn] for urn in urns if urn in found and urn not in refused}


def _batch(attempt: Attempt, entries: dict[str, Entry], edges: dict[str, list[Triple]]) -> Batch:
    records = [
        Record(Entity(urn, entry.type, entry.name, entry.source), [Edge(*edge) for edge in edges[urn]])
        for urn, entry in entries.items()
    ]
    return Batch.of(attempt.ctx, records)


def _settle(attempt: Attempt, batch: Batch) -> list[str]:
    """The URNs that the sink is done with. Those that it refused stay in the state, and are not tried again."""
    fates = batch.fates_by_urn()
    attempt.work.memo["refused"] = attempt.work.memo["refused"] + [urn for urn in fates if fates[urn] == "rejected"]
    attempt.outcome.tally.count(Count.SETTLED, len(fates))
    attempt.renew()
    return [urn for urn, fate in fates.items() if fate != "rejected"]


def _forget_old_removals(state: ChangeState) -> None:
    long_ago = time.time() - UNUSED_SECONDS
    old = [urn for urn, mark in state.store.scan(state.removed) if float(mark.split()[1]) < long_ago]
    state.store.put(state.removed, dict.fromkeys(old))
