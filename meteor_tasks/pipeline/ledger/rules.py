"""Every rule on what happens next in a run.

The ledger does no I/O. A store reads it, calls one method, and saves the result together with its `effects`,
all or nothing. Threads and Celery workers therefore follow the very same rules.

A change to one unit reads only that unit's batch, the run's state and the totals, so it conflicts with no change
to another batch. The totals may be out of date by then. Whatever depends on all units is therefore left to `advance`,
which the store calls afterwards with the new totals.

Messages are only hints that a unit is ready. An attempt must claim its unit, and only the holder of the claim can
change anything, so a message that is doubled or late does no harm. One that is lost is sent again.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import get_args

from meteor_tasks.pipeline.ledger.state import SinkState, Stage
from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import Checkpoint, Count, Emitted, Failure, Outcome, Unit, UnitId
from meteor_tasks.pipeline.ledger.view import PARK_AT_CRASHES, LedgerView
from meteor_tasks.pipeline.retry import RetryPolicy
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.plugin.tally import Tally

MAX_CRASHES = 5
#: Crashes at points that the unit has passed before are seldom its own fault, so it is allowed more of them.
MAX_EARLY_CRASHES = 20

_NEXT_STAGE: dict[Stage, Stage] = dict(pairwise(get_args(Stage)))


class NeedsWholeLedger(Exception):
    """The store is to read every unit, and make the change again."""


@dataclass(slots=True)
class Effects:
    #: The units to send a message for.
    ready: list[Unit] = field(default_factory=list)
    #: What to keep for each unit; None deletes it.
    outcomes: dict[UnitId, Outcome | None] = field(default_factory=dict)
    checkpoints: dict[UnitId, Checkpoint | None] = field(default_factory=dict)
    #: The change is refused if one of these is missing, as when Redis has lost its last writes.
    needed_blobs: list[str] = field(default_factory=list)
    unused_blobs: list[str] = field(default_factory=list)
    #: Whether units outside this view may have become unwanted.
    drops_units: bool = False


@dataclass
class Ledger(LedgerView):
    effects: Effects = field(default_factory=Effects)

    # What an attempt does

    def start(self) -> None:
        if self.run.timeout:
            self.run.deadline = self.now + self.run.timeout
        # A disk on another host is tried first, so that hours of extraction are not spent on an output that must fail.
        checks = [Unit(Step.CHECK, sink=n) for n, sink in enumerate(self.run.sinks) if sink.queue]
        self.run.stage = "checking" if checks else "collecting"
        for unit in checks or [Unit(Step.PLAN)]:
            self._open(unit)

    def claim(self, id: UnitId, token: str, holder: str) -> Unit | None:
        unit = self.units.get(id)
        if unit and not self.run.wants(unit):
            self._drop([unit])
            return None
        # A retry's message is timed by a worker's clock, which may be a little ahead.
        if unit is None or not (unit.token == token or self.is_ready(unit, early=1)):
            return None
        unit.token, unit.holder, unit.due, unit.reached = token, holder, self.now + self.run.lease, 0
        return unit

    def emit(self, id: UnitId, token: str, batch: Emitted) -> None:
        """Add a part's next batch. It replaces whatever an earlier attempt emitted from that place on."""
        unit = self._held(id, token)
        if unit.blob == batch.blob:
            return
        if unit.blob != batch.previous_blob:
            # The store came back from a crash without the batch before this one. The part must start again.
            raise Stopped
        self._truncate(unit, batch.number, batch.total)
        self.effects.needed_blobs.append(batch.blob)
        self.effects.unused_blobs += batch.stale_pieces
        self.totals.staged_bytes -= sum(batch.stale_pieces.values())
        unit.batches, unit.blob, unit.reached = batch.number + 1, batch.blob, batch.total
        outcome = Outcome(Tally({Count.RECORDS.value: batch.size}), digest=batch.digest)
        self.effects.outcomes[UnitId(Step.BATCH, unit.part, batch.number)] = outcome
        if self.run.has_processors:
            self._open(Unit(Step.PROCESS, unit.part, batch.number, blob=batch.blob))
        else:
            self._fan_out(unit.part, batch.number, batch.blob)

    def close(
        self, id: UnitId, checkpoint: Checkpoint, outcome: Outcome, failure: Failure | None, policy: RetryPolicy
    ) -> float | None:
        """End an attempt. Returns the seconds until the unit is to be tried again, if it is."""
        unit = self._held(id, checkpoint.token)
        self.effects.outcomes[id] = outcome
        if unit.sink is not None:
            # A sink's outcome covers all of the unit's attempts.
            settled = outcome.tally[Count.SETTLED]
            self.totals.settled[unit.sink] += settled - unit.records
            unit.records = settled
        sink, message = self.run.sink_of(unit), failure.message if failure else ""
        if failure and failure.retryable and not (sink and sink.stopped):
            if (delay := self._postpone(unit, failure, policy)) is not None:
                self.effects.checkpoints[id] = checkpoint
                if sink and outcome.tally.errors:
                    self._sink_failed(sink, outcome.tally.errors[0])
                return delay
            message += f" (gave up after {unit.retries} retries)"
        if outcome.blob and (not failure or unit.step is Step.EXTRACT):
            self.effects.needed_blobs.append(outcome.blob)
        if sink:
            self._close_sink_unit(unit, outcome, message)
        else:
            self._close_source_unit(unit, outcome, message)
        if not self.totals.units:
            # No other unit is left to conflict with, so this saves the store a round trip.
            self.advance()
        return None

    def hand_back(self, id: UnitId, token: str) -> None:
        """The attempt's worker is leaving, which is no fault of the unit's."""
        unit = self._held(id, token)
        unit.token = ""
        self._send(unit)

    # What recovery and users do

    def miss_message(self, id: UnitId, message: int) -> None:
        """The unit's message is in no queue. A worker may have taken it just now, so only a second miss counts."""
        if (unit := self.units.get(id)) and unit.message == message and not unit.token and self.is_overdue(unit):
            if unit.is_message_missing:
                self._send(unit)
            else:
                unit.is_message_missing, unit.due = True, self.now + self.run.lease / 5

    def unpark(self, id: UnitId) -> None:
        if (unit := self.units.get(id)) and unit.parked:
            unit.parked, unit.not_before = False, self.now
            self._send(unit)

    def expire(self, id: UnitId) -> None:
        if (unit := self.units.get(id)) and self.is_overdue(unit):
            self.lose(id, unit.token, f"{unit.holder} fell silent")

    def lose(self, id: UnitId, token: str, how: str) -> None:
        """The attempt's process has crashed."""
        if not (unit := self.units.get(id)) or not token or unit.token != token:
            return
        self._count_crash(unit)
        unit.token = ""
        if unit.crashes >= MAX_CRASHES or unit.early_crashes >= MAX_EARLY_CRASHES:
            self.abort(f"{self.run.describe(unit)} lost its worker {unit.all_crashes} times; the last time, {how}")
        elif unit.all_crashes >= PARK_AT_CRASHES:
            unit.parked = True
        else:
            self._send(unit)

    def detach(self) -> None:
        """The dispatcher is gone, so workers take over its units."""
        its_units = [unit for unit in self.units.values() if self.run.is_for_client(unit) and self.is_ready(unit)]
        self.run.client = ""
        for unit in its_units:
            self._send(unit)

    def time_out(self) -> None:
        if self.is_timed_out():
            self.abort(f"the run passed its timeout of {self.run.timeout:g} s: {self.standing()}")

    def abort(self, why: str, *, cancelled: bool = False) -> None:
        """Have all open work dropped, but for a snapshot that is being written at this moment."""
        run = self.run
        if run.stage == "done":
            return
        if not run.aborted:
            run.aborted, run.cancelled = why, cancelled
        run.failed, run.dropping = True, "everything"
        run.incomplete = run.incomplete or run.stage in ("checking", "collecting", "reviewing")
        self.effects.drops_units = True

    # What follows from any change

    def can_advance(self) -> bool:
        is_stage_over = not self.totals.units and self.run.stage != "done"
        return is_stage_over or self._room_for_parts() > 0 or not all(map(self.run.wants, self.units.values()))

    def advance(self) -> None:
        """Drop what is unwanted, release the parts that there is room for, and go on to the next stage."""
        in_place = self.retries_in_place()
        self._drop([unit for unit in self.units.values() if not self.run.wants(unit)])
        # A dropped attempt leaves no outcome that would count the retries it made.
        self.totals.source_retries += in_place - self.retries_in_place()
        for _ in range(self._room_for_parts()):
            self._open(Unit(Step.EXTRACT, self.parts_released))
            self.parts_released += 1
        while not self.totals.units and self.run.stage != "done":
            self.run.stage, self.run.dropping = _NEXT_STAGE[self.run.stage], "nothing"
            if self.run.stage == "collecting" and not self.run.aborted:
                self._open(Unit(Step.PLAN))
            for number, sink in enumerate(self.run.sinks):
                if step := self._step_for(number, sink):
                    self._open(Unit(step, sink=number))

    def _room_for_parts(self) -> int:
        """Parts go out as earlier ones drain. Under a limit they go one by one, so that their order decides."""
        run, totals = self.run, self.totals
        if run.stage != "collecting" or run.aborted or (run.limit is not None and totals.records >= run.limit):
            return 0
        room = min(run.concurrency if run.limit is None else 1, run.window - totals.batches) - totals.reading
        must_wait = run.has_closing_part and totals.parts_done < run.parts - 1
        return min(room, run.parts - must_wait - self.parts_released)

    def _step_for(self, number: int, sink: SinkState) -> Step | None:
        """What the stage that has just begun does for this sink."""
        run = self.run
        is_trusted = not run.failed and run.limit is None
        if run.stage == "committing" and sink.has_deferred:
            return None if sink.stopped or run.aborted else Step.LINK
        if sink.tracked and run.removals and is_trusted:
            return {"reviewing": Step.REVIEW, "removing": None if run.dry_run else Step.REMOVE}.get(run.stage)
        if not sink.snapshot or run.dry_run:
            return None
        if run.stage == "reviewing":
            # A step is much of what a run of one batch costs, so its commit looks whether a review is needed.
            may_skip = self.totals.pieces == [1] and self.totals.records and not sink.needs_review
            return Step.REVIEW if sink.replaces and run.may_commit(sink) and not may_skip else None
        has_output = self.totals.pieces[number] or run.may_commit(sink) or (run.limit is not None and not run.failed)
        return Step.COMMIT if run.stage == "committing" and has_output else None

    # The rules for one unit

    def _held(self, id: UnitId, token: str) -> Unit:
        """Raises `Stopped` unless the attempt still holds the unit."""
        unit = self.units.get(id)
        if unit is None or unit.token != token or not self.run.wants(unit):
            raise Stopped
        return unit

    def _close_source_unit(self, unit: Unit, outcome: Outcome, failure: str) -> None:
        if failure:
            tally = Tally()
            tally.add(outcome.tally)
            tally.fail(failure)
            self.effects.outcomes[unit.id] = Outcome(tally, outcome.blob)
        if failure or outcome.tally.errors:
            self.run.incomplete = self.run.failed = True
        if unit.step is Step.EXTRACT:
            self.totals.parts_done += 1
            self.totals.parts_failed += bool(failure)
            if not failure:
                self._truncate(unit, outcome.size, outcome.tally[Count.EXTRACTED])
        self._drop([unit])
        if failure and unit.step is not Step.EXTRACT:
            self.abort(failure)
        elif unit.step is Step.PLAN:
            self.run.plan, self.run.parts = outcome.blob, outcome.size
            self.run.has_closing_part, self.run.has_heavy_parts = outcome.has_closing_part, outcome.has_heavy_parts
            for number in outcome.sinks_with_state:
                self.run.sinks[number].keeps_state = True
        elif unit.step is Step.PROCESS:
            self._fan_out(unit.part, unit.batch, outcome.blob, after=unit)

    def _close_sink_unit(self, unit: Unit, outcome: Outcome, failure: str) -> None:
        assert unit.sink is not None
        run, sink = self.run, self.run.sinks[unit.sink]
        self._drop([unit])
        sink.has_deferred |= bool(outcome.tally[Count.DEFERRED])
        if outcome.blob and unit.step is Step.SINK:
            self.totals.pieces[unit.sink] += 1
            self.totals.staged_bytes += outcome.size
        if outcome.tally[Count.NEEDS_REVIEW] and not run.aborted:
            # The stage before the review's, which is then over again.
            sink.needs_review, run.stage = True, "collecting"
        if outcome.tally[Count.UNSEEN] and unit.step is Step.REVIEW and not failure:
            # The output may be on one host, and the source within reach of another.
            self._open(Unit(Step.CONFIRM, sink=unit.sink))
        if failure and unit.step is Step.CHECK:
            self.abort(f"{sink.name}: {failure}")
        if failure:
            sink.stopped, self.effects.drops_units = sink.stopped or failure, True
        if failure or outcome.tally.errors:
            # A review that fails has found that what was collected cannot be trusted.
            run.incomplete = run.incomplete or run.stage == "reviewing"
            self._sink_failed(sink, failure or outcome.tally.errors[0])
        if self.totals.staged_bytes > run.max_staged and run.stage == "collecting":
            limit = f"{run.max_staged / 2**20:.4g} MiB"
            self.abort(f"the compressed output passed the limit of {limit}; see METEOR_TASKS_MAX_STAGED_MB")

    def _sink_failed(self, sink: SinkState, why: str) -> None:
        run = self.run
        run.failed = sink.has_refused = True
        if not run.stop_on_sink_error or run.aborted:
            return
        why = f"stopped by STOP_ON_SINK_ERROR: {sink.name}: {why}"
        if self.totals.parts_done < run.parts or self.totals.processing:
            self.abort(why)
        else:
            # Every record is collected, so the snapshots are whole and still get written.
            run.aborted, run.dropping, self.effects.drops_units = why, "streams", True

    def _postpone(self, unit: Unit, failure: Failure, policy: RetryPolicy) -> float | None:
        """The count starts again when the source or sink has got anywhere, through this unit or another."""
        progress = self.totals.parts_done if unit.sink is None else self.totals.settled[unit.sink]
        if progress != unit.progress:
            unit.retries, unit.progress = 0, progress
        if unit.retries >= policy.max_retries and self._may_be_accepting_others(unit, policy):
            unit.retries -= 1
        if (delay := policy.delay(unit.retries, failure.retry_after)) is None:
            return None
        unit.token, unit.crashes, unit.early_crashes, unit.retries = "", 0, 0, unit.retries + 1
        unit.not_before, unit.last_error = self.now + delay, f"{failure.message}; trying again in {delay:.1f} s"
        if self.run.reads_source(unit):
            # Celery would start a delayed task even in the slot that is kept for sinks, so recovery sends this one.
            unit.due, unit.is_message_missing = unit.not_before, True
        else:
            unit.due, unit.is_message_missing = unit.not_before + self.run.lease / 3, False
        if unit.sink is None:
            self.totals.source_retries += 1
        else:
            self.totals.retries[unit.sink] += 1
        return delay

    def _may_be_accepting_others(self, unit: Unit, policy: RetryPolicy) -> bool:
        """What a sink accepts counts only when that attempt ends, so one that is under way must be waited for.

        An attempt that is at its own last retry does not count, or two could keep each other going for ever.
        """
        if unit.sink is None:
            return False
        if not self.is_whole:
            raise NeedsWholeLedger
        others = (other for other in self.units.values() if other.sink == unit.sink and other.token)
        return any(other.retries < policy.max_retries for other in others)

    def _count_crash(self, unit: Unit) -> None:
        """Work that kills its worker crashes at about the same point each time, and never gets further."""
        checkpoint = self.checkpoint_of_holder(unit)
        # Only an extract starts from the top each time.
        reached = max(
            unit.reached if unit.step is Step.EXTRACT else unit.furthest, checkpoint.position if checkpoint else 0
        )
        if reached > unit.furthest:
            unit.furthest, unit.crashes, unit.early_crashes = reached, 0, 0
        if reached >= 0.75 * unit.furthest:
            unit.crashes += 1
        else:
            unit.early_crashes += 1

    def _fan_out(self, part: int | None, batch: int | None, blob: str, after: Unit | None = None) -> None:
        takers = self.run.takers()
        for number in takers:
            unit = Unit(Step.SINK, part, batch, number, blob)
            if after and number in after.chain:
                self._add(unit)
                unit.message, unit.due = after.message, self.now + self.run.lease / 3
            else:
                self._open(unit)
        if not takers:
            self.effects.unused_blobs.append(blob)

    def _truncate(self, unit: Unit, batches: int, records: int) -> None:
        """Forget a part's batches from this number on, with all that was done for them."""
        if batches > unit.batches:
            # The store came back from a crash without the part's last batches.
            raise Stopped
        if batches < unit.batches:
            if not self.is_whole:
                raise NeedsWholeLedger
            self._drop([u for u in self.units.values() if u.part == unit.part and u.id.place[1] >= batches])
        self.totals.records += records - unit.records
        unit.records = records
        for batch in range(batches, unit.batches):
            ids = [UnitId(Step.BATCH, unit.part, batch), UnitId(Step.PROCESS, unit.part, batch)]
            ids += [UnitId(Step.SINK, unit.part, batch, sink) for sink in range(len(self.run.sinks))]
            self.effects.outcomes.update(dict.fromkeys(ids))

    def _open(self, unit: Unit) -> None:
        self._add(unit)
        self._send(unit)

    def _send(self, unit: Unit) -> None:
        run = self.run
        self.totals.messages += 1
        unit.message, unit.due, unit.is_message_missing = self.totals.messages, self.now + run.lease / 3, False
        if unit.step is Step.PROCESS and run.has_chains:
            # The dispatcher's own work is no Celery task.
            unit.chain = [n for n in run.takers() if not run.is_for_client(Unit(Step.SINK, sink=n))]
        self.effects.ready.append(unit)

    def _add(self, unit: Unit) -> None:
        self._count(unit, +1)
        self.units[unit.id] = unit

    def _drop(self, units: list[Unit]) -> None:
        for unit in units:
            del self.units[unit.id]
            self._count(unit, -1)
            self.effects.checkpoints[unit.id] = None
            if unit.batch is not None and not self._has_batch_of(unit):
                self.effects.unused_blobs.append(unit.blob)
        self.effects.ready = [unit for unit in self.effects.ready if self.units.get(unit.id) is unit]

    def _count(self, unit: Unit, sign: int) -> None:
        """Called while the unit is not among `units`."""
        self.totals.units += sign
        self.totals.reading += sign * (unit.step is Step.EXTRACT)
        self.totals.processing += sign * (unit.step is Step.PROCESS)
        self.totals.batches += sign * (unit.batch is not None and not self._has_batch_of(unit))

    def _has_batch_of(self, unit: Unit) -> bool:
        return any(UnitId(Step.SINK, unit.part, unit.batch, n) in self.units for n in range(len(self.run.sinks)))
