"""Delivers a batch to a streaming sink, so that what the sink has settled survives a retry or a crash."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import orjson

from meteor_tasks.pipeline.changes.tracker import Summary, Tracker
from meteor_tasks.pipeline.changes.unseen import Sighting
from meteor_tasks.pipeline.ledger.units import Count
from meteor_tasks.pipeline.steps.attempt import Attempt
from meteor_tasks.pipeline.steps.collect import BATCH_RECORDS
from meteor_tasks.plugin import Batch, Context, StreamingSink, chunks
from meteor_tasks.plugin.batch import Fate
from meteor_tasks.plugin.errors import Stopped

T = TypeVar("T")

#: Besides each heartbeat, progress is saved after this many records; after each, once the batch has lost a worker.
_RECORDS_A_CHECKPOINT = 50


def stream(attempt: Attempt, plugin: StreamingSink) -> None:
    run, options, sink = attempt.ledger.run, attempt.job.options, attempt.sink_state
    lines, origins = attempt.batch()
    attempt.resume()
    attempt.note_host()
    delivery = _Delivery(attempt, lines)
    if not (sink.tracked or sink.keeps_state):
        delivery.send(plugin, delivery.pending())
        _stage_sighting(attempt, [], [], delivery.deferred())
        return
    salt = attempt.salt()
    records = [Summary.of(line, origins, salt) for line in lines]
    tracker = Tracker(attempt.change_state(), dict(enumerate(records)))
    tracker.compare(sends_all=options.full or not attempt.job.recipe.incremental)
    delivery.kinds, pending = tracker.kinds, set(delivery.pending())
    tracker.to_send = {n: entry for n, entry in tracker.to_send.items() if n in pending and not options.dry_run}
    delivery.withhold(pending - tracker.to_send.keys())
    if options.dry_run:
        for kind in (Count.ADDED, Count.CHANGED):
            attempt.outcome.named[kind.value] = [records[n].urn for n, its in tracker.kinds.items() if its == kind]
    else:
        with tracked(attempt, tracker, delivery.fates):
            delivery.send(plugin, list(tracker.to_send))
    awaiting = [line for position, line in enumerate(lines) if run.removals and tracker.awaits_an_end(position)]
    _stage_sighting(attempt, records if run.removals else [], awaiting, delivery.deferred())


def _stage_sighting(attempt: Attempt, records: list[Summary], awaiting: list[bytes], deferred: list[bytes]) -> None:
    if records or deferred:
        sighting = Sighting(
            urns=[record.urn for record in records],
            origins={record.urn: record.origin for record in records if record.origin},
            edges=[edge for record in records for edge in record.edges],
            unknown={record.urn: record.unknown for record in records if record.unknown},
            awaiting=[line.decode() for line in awaiting],
            deferred=[line.decode() for line in deferred],
        )
        attempt.stage(orjson.dumps(sighting))


@contextmanager
def tracked(attempt: Attempt, tracker: Tracker, fates: dict[int, Fate]) -> Iterator[None]:
    """Keeps the change state true while the block sends the tracker's records and fills in their `fates`."""
    if tracker.has_writes:
        attempt.renew()
        tracker.begin()
    try:
        yield
    finally:
        if tracker.to_send:
            try:
                attempt.renew()
            except Stopped:
                tracker.abandon()
                raise
            tracker.end(fates)


def call(attempt: Attempt, method: Callable[[Context, Batch], None], batch: Batch) -> None:
    attempt.ctx.check_cancelled()
    attempt.open_sink()
    batch.give_to(method)


def in_calls(attempt: Attempt, items: Iterable[T]) -> Iterator[list[T]]:
    """As many at a time as one call to a sink takes."""
    return chunks(items, attempt.job.settings.sink_batch_size or BATCH_RECORDS)


class _Delivery:
    """Keeps the fate of each record, by its position. In the memo, a bit for each says whether it is settled."""

    def __init__(self, attempt: Attempt, lines: list[bytes]) -> None:
        self._attempt, self._lines = attempt, lines
        self.fates: dict[int, Fate] = {}
        #: For a tracked sink, how each record counts once it is delivered or withheld.
        self.kinds: dict[int, Count] = {}
        self._settled = int(attempt.work.memo.get("settled", "0"), 16)
        self._deferred = int(attempt.work.memo.get("deferred", "0"), 16)
        self._call: tuple[Sequence[int], Batch] | None = None
        self._unsaved = 0
        attempt.position = self._catch_up

    def pending(self) -> list[int]:
        return [position for position in range(len(self._lines)) if not self._settled >> position & 1]

    def deferred(self) -> list[bytes]:
        return [line for position, line in enumerate(self._lines) if self._deferred >> position & 1]

    def withhold(self, positions: set[int]) -> None:
        with self._attempt.lock:
            self._settle(dict.fromkeys(positions, "withheld"))

    def send(self, plugin: StreamingSink, positions: list[int]) -> None:
        for some in in_calls(self._attempt, positions):
            batch = Batch(self._attempt.ctx, [self._lines[position] for position in some], self._save_now_and_then)
            self._call = (some, batch)
            try:
                call(self._attempt, plugin.write, batch)
            finally:
                before = len(self.fates)
                self._catch_up()
                self._call = None
            if some[-1] != positions[-1]:
                self._save_now_and_then(len(self.fates) - before)

    def _save_now_and_then(self, records: int = 1) -> None:
        self._attempt.work.watch.touch()
        self._unsaved += records
        if self._unsaved >= (1 if self._attempt.unit.all_crashes else _RECORDS_A_CHECKPOINT):
            self._unsaved = 0
            try:
                self._attempt.renew()
            except Stopped:
                # A driver's callback is no place to raise, so the sink learns of it when it next checks.
                self._attempt.work.watch.stop()

    def _catch_up(self) -> int:
        with self._attempt.lock:
            if self._call:
                some, batch = self._call
                self._settle({some[n]: fate for n, fate in batch.fates.copy().items() if some[n] not in self.fates})
            return self._settled.bit_count()

    def _settle(self, fates: dict[int, Fate]) -> None:
        self.fates.update(fates)
        self._settled |= sum(1 << position for position in fates)
        self._deferred |= sum(1 << position for position, fate in fates.items() if fate == "deferred")
        self._attempt.work.memo.update(settled=f"{self._settled:x}", deferred=f"{self._deferred:x}")
        kinds = [self.kinds[n] for n, fate in fates.items() if fate not in ("rejected", "skipped") and self.kinds]
        for name, number in Counter([*fates.values(), *kinds, *[Count.SETTLED] * len(fates)]).items():
            self._attempt.outcome.tally.count(name, number)
