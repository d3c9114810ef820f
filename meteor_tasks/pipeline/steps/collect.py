"""The steps that make batches: plan, extract and process. A batch is lines of Record JSON."""

import hashlib
import time
from collections.abc import Iterator
from itertools import islice

import orjson

from meteor_tasks.model.record import keep_one
from meteor_tasks.pipeline.changes.migration import migrate
from meteor_tasks.pipeline.changes.state import DAY, ChangeState, drop_unused
from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import Count, Emitted, UnitId
from meteor_tasks.pipeline.steps import closing
from meteor_tasks.pipeline.steps.attempt import Attempt
from meteor_tasks.plugin import Context, Edge, Permanent, PluginError, Record, Rejected, Transient

BATCH_RECORDS = 500
BATCH_BYTES = 4 * 2**20
MAX_RECORD_BYTES = 16 * 2**20
MAX_PROCESSED_BYTES = 128 * 2**20
MAX_PARTS = 100_000


def plan(attempt: Attempt) -> None:
    source = attempt.source()
    parts = list(islice(source.parts(attempt.ctx), MAX_PARTS + 1))
    if len(parts) > MAX_PARTS:
        raise Permanent(f"the source has more than the limit of {MAX_PARTS:,} parts")
    attempt.outcome.has_closing_part = closing.is_needed(source)
    attempt.outcome.has_heavy_parts = source.are_heavy(parts)
    attempt.outcome.blob, attempt.outcome.size = attempt.blob_name(), len(parts) + attempt.outcome.has_closing_part
    # Through JSON even in a local run, so that an extractor behaves the same on a fleet.
    blobs = {f"{attempt.outcome.blob}.{number}": orjson.dumps(part) for number, part in enumerate(parts)}
    # The ledger looks for the empty one, which proves that the others are there.
    attempt.store.put({attempt.outcome.blob: b"", **blobs})
    attempt.outcome.sinks_with_state = [n for n in range(len(attempt.job.recipe.sinks)) if _open_state(attempt, n)]


def extract(attempt: Attempt) -> None:
    run, unit = attempt.ledger.run, attempt.unit
    assert unit.part is not None
    wanted = None if run.limit is None else run.limit - (attempt.ledger.totals.records - unit.records)
    source, batcher = attempt.source(), _Batcher(attempt)
    if run.has_closing_part and unit.part == run.parts - 1:
        records, held_types = closing.records(attempt, source), set[str]()
    else:
        records = iter(source.extract(attempt.ctx, orjson.loads(attempt.store.get(f"{run.plan}.{unit.part}"))))
        held_types = set(source.emits_once)
    held: dict[str, Record] = {}
    attempt.position = batcher.records_read
    try:
        for line in islice(_lines(attempt.ctx, records, held_types, held), wanted):
            batcher.add(line)
    except Exception as error:
        # What was read is still delivered, unless the part is about to be read again.
        if not isinstance(error, Transient) or unit.retries >= attempt.job.settings.max_retries:
            attempt.last_batch = batcher.cut()
            closing.hold_back(attempt, held)
        raise
    finally:
        getattr(records, "close", lambda: None)()
    attempt.last_batch = batcher.cut()
    closing.hold_back(attempt, held)


def process(attempt: Attempt) -> None:
    ctx, processors = attempt.ctx, attempt.job.recipe.processors
    ready = []
    for attempt.plugin in processors:
        ready.append(attempt.plugin.ready(ctx))
    lines, size, origins = attempt.batch()[0], 0, []
    for position, line in enumerate(lines):
        ctx.check_cancelled()
        record = Record.from_json(line)
        urn, edges, unknown = record.entity.urn, record.edges, list(record.unknown)
        try:
            for attempt.plugin, processor in zip(processors, ready, strict=True):
                record = processor.process(ctx, record)
            if record.entity.urn != urn:
                origins.append((record.entity.urn, urn))
                _move_ends(edges, urn, record.entity.urn)
            lines[position] = _encoded(Record(record.entity, edges).mark_unknown(*unknown))
        except PluginError as error:
            raise Permanent(str(error) if urn in str(error) else f"{urn}: {error}") from None
        if (size := size + len(lines[position])) > MAX_PROCESSED_BYTES:
            raise Permanent(f"a processed batch is larger than the limit of {MAX_PROCESSED_BYTES >> 20} MiB")
    # Under a new name, so that a second attempt still finds the batch unprocessed.
    attempt.outcome.blob = attempt.blob_name()
    attempt.store.put({attempt.outcome.blob: b"\n".join([*lines, orjson.dumps(origins)] if origins else lines)})


def _move_ends(edges: list[Edge], old: str, new: str) -> None:
    for edge in edges:
        edge.source_urn, edge.target_urn = (new if end == old else end for end in (edge.source_urn, edge.target_urn))


def _open_state(attempt: Attempt, number: int) -> bool:
    """Whether the recipe has change state for this sink, which a tracked sink gets now if it has none."""
    is_tracked, is_dry_run = attempt.ledger.run.sinks[number].tracked, attempt.job.options.dry_run
    if not (keys := attempt.job.facts.state_keys[number]) or (is_dry_run and not is_tracked):
        return False
    state = ChangeState(attempt.changes, keys)
    try:
        sender = state.sender() or (state.sender() if migrate(state) else None)
    except Permanent:
        # A recipe that tracks nothing must not fail for a state file that it cannot open.
        if is_tracked:
            raise
        return False
    if is_tracked and not is_dry_run and (sender is None or time.time() - sender.used_at > DAY):
        state.register(sender.known if sender else None)
        drop_unused(attempt.changes)
    return sender is not None


class _Batcher:
    """A restarted part emits nothing for as long as its batches are the same as before."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._lines: list[bytes] = []
        self._size = self._total = 0
        self._earlier, self._last_blob = attempt.unit.batches, attempt.unit.blob

    def records_read(self) -> int:
        return self._total + len(self._lines)

    def add(self, line: bytes) -> None:
        is_full = self._lines and (len(self._lines) >= BATCH_RECORDS or self._size + len(line) > BATCH_BYTES)
        if is_full and (batch := self.cut()):
            self._attempt.emit(batch)
        elif is_full:
            # The batch was emitted by an earlier attempt, so only this tells the ledger how far this one has got.
            self._attempt.renew()
        self._lines.append(line)
        self._size += len(line)

    def cut(self) -> Emitted | None:
        if not self._lines:
            return None
        attempt, data, count = self._attempt, b"\n".join(self._lines), len(self._lines)
        number, digest = attempt.outcome.size, hashlib.sha1(data, usedforsecurity=False).hexdigest()
        self._lines, self._size, self._total = [], 0, self._total + count
        attempt.outcome.size += 1
        attempt.outcome.tally.count(Count.EXTRACTED, count)
        stale = {}
        if number < self._earlier:
            before = attempt.store.outcome(UnitId(Step.BATCH, attempt.unit.part, number))
            if before and before.digest == digest:
                return None
            staged = attempt.store.outcomes(UnitId(Step.SINK, attempt.unit.part))
            stale = {it.blob: it.size for id, it in staged.items() if it.blob and id.place[1] >= number}
        emitted = Emitted(number, attempt.blob_name(number), digest, count, self._total, self._last_blob, stale)
        attempt.store.put({emitted.blob: data})
        self._earlier, self._last_blob = 0, emitted.blob
        return emitted


def _lines(ctx: Context, records: Iterator[Record], held_types: set[str], held: dict[str, Record]) -> Iterator[bytes]:
    for record in records:
        ctx.check_cancelled()
        try:
            if record.entity.type in held_types:
                keep_one(held, record, lambda it: Record.from_json(_encoded(it)))
            else:
                yield _encoded(record)
        except Rejected as error:
            ctx.skip(record.entity.urn or f"the {record.entity.type} {record.entity.name}", error)


def _encoded(record: Record) -> bytes:
    if not record.entity.urn:
        raise Rejected("the entity has no URN")
    # The encoder reserves eight times a text's length, and crashes if it cannot, so top-level texts are measured first.
    values = (record.entity.description, *record.entity.properties.values())
    if sum(len(value) for value in values if isinstance(value, str)) <= MAX_RECORD_BYTES:
        try:
            line = record.to_json()
        except TypeError as error:
            raise Rejected(f"the record cannot be written as JSON: {error}") from None
        if len(line) <= MAX_RECORD_BYTES:
            return line
    raise Rejected(f"the record is larger than the limit of {MAX_RECORD_BYTES >> 20} MiB")
