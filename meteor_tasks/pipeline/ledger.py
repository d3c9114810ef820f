"""A run's open work, and every rule on what happens next.

The ledger does no I/O. A store loads it, calls one method, and saves it together with its `effects`,
all or nothing. Threads and Celery workers therefore follow the very same rules.

Messages are only hints that a unit is ready. An attempt must claim its unit, and only the holder of
the claim can change anything, so a message that is doubled or late does no harm. One that is lost is
sent again.
"""

from dataclasses import dataclass

from meteor_tasks.pipeline.retry import RetryPolicy
from meteor_tasks.pipeline.run_state import SUSPECT_DEATHS, RunState, SinkEntry
from meteor_tasks.pipeline.units import Emitted, Failure, Outcome, Unit, unit_name
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.plugin.tally import Tally

MAX_DEATHS = 5


@dataclass  # orjson knows a dataclass only by its own decorator
class Ledger(RunState):
    # What an attempt does

    def start(self) -> None:
        self._open(Unit("plan"))

    def claim(self, name: str, token: str, holder: str) -> Unit | None:
        unit = self.units.get(name)
        # A retry's message is timed by a worker's clock, which may be a little ahead.
        if unit is None or not (unit.token == token or self.is_ready(unit, early=1)):
            return None
        unit.token, unit.holder, unit.due, unit.in_hand = token, holder, self._now + self.lease, 0
        return unit

    def renew(self, name: str, token: str) -> Unit:
        """Raises `Stopped` unless the attempt still holds the unit."""
        unit = self.units.get(name)
        if unit is None or unit.token != token:
            raise Stopped
        unit.due = self._now + self.lease
        return unit

    def emit(self, name: str, token: str, batch: Emitted) -> None:
        """Add a part's next batch. It replaces whatever an earlier attempt emitted from that place on."""
        unit = self.renew(name, token)
        if unit.blob == batch.blob:
            return
        if batch.number > unit.batches:
            # The store came back from a crash without the batches before it. The part must start again.
            raise Stopped
        self._truncate(unit, batch.number, batch.total)
        self._effects.unused_blobs += batch.stale_pieces
        self.staged -= sum(batch.stale_pieces.values())
        unit.batches, unit.blob = batch.number + 1, batch.blob
        if unit.batches > unit.furthest:
            unit.furthest, unit.deaths = unit.batches, 0
        outcome = Outcome(Tally({"records": batch.size}), digest=batch.digest)
        self._effects.outcomes[unit_name("batch", unit.part, batch.number)] = outcome
        if self.has_processors:
            self._open(Unit("process", unit.part, batch.number, blob=batch.blob))
        else:
            self._fan_out(unit.part, batch.number, batch.blob)

    def close(
        self, name: str, token: str, outcome: Outcome, failure: Failure | None, policy: RetryPolicy
    ) -> float | None:
        """End an attempt. Returns the seconds until the unit is to be tried again, if it is."""
        unit = self.renew(name, token)
        self._effects.outcomes[name] = outcome
        if sink := self.sink_of(unit):
            # A sink's outcome covers all of the unit's attempts.
            settled = outcome.tally.counts.get("settled", 0)
            sink.progress, unit.records = sink.progress + settled - unit.records, settled
        message = failure.message if failure else ""
        if failure and failure.retryable and not (sink and sink.stopped):
            if (delay := self._postpone(unit, failure, policy)) is not None:
                if sink and outcome.tally.errors:
                    self._sink_failed(sink, outcome.tally.errors[0])
                    self._advance()
                return delay
            message += f" (gave up after {unit.retries} retries)"
        if unit.step == "extract" and not failure:
            if outcome.size > unit.batches:
                raise Stopped
            self._truncate(unit, outcome.size, outcome.tally.counts.get("extracted", 0))
        self._drop([unit])
        if sink:
            self._close_sink_unit(sink, unit, outcome, message)
        else:
            self._close_source_unit(unit, outcome, message)
        self._advance()
        return None

    # What recovery and users do

    def resend(self, name: str, message: int) -> None:
        """The unit's message is nowhere to be found."""
        if (unit := self.units.get(name)) and unit.message == message and not unit.token:
            if unit.parked:
                unit.parked, unit.not_before = False, self._now
            self._open(unit)

    def expire(self, name: str) -> None:
        if (unit := self.units.get(name)) and self.is_overdue(unit):
            self.lose(name, unit.token, f"{unit.holder} fell silent")

    def lose(self, name: str, token: str, how: str) -> None:
        """The attempt's process has died."""
        if not (unit := self.units.get(name)) or not token or unit.token != token:
            return
        unit.token, unit.deaths = "", unit.deaths + 1
        if unit.deaths >= MAX_DEATHS:
            self._drop([unit])
            self.abort(f"{self.describe(unit)} lost its worker {unit.deaths} times; the last time, {how}")
        elif unit.deaths >= SUSPECT_DEATHS:
            unit.parked = True
        else:
            self._open(unit)

    def detach(self) -> None:
        """The dispatcher is gone, so workers take over its units."""
        if self.client:
            self.client = ""
            for unit in self.units.values():
                if self.is_local(unit) and self.is_ready(unit):
                    self._open(unit)

    def abort(self, why: str, *, cancelled: bool = False) -> None:
        """Drop all open work but for a snapshot that is being written at this moment."""
        if self.stage == "done":
            return
        if not self.aborted:
            self.aborted, self.cancelled = why, cancelled
        self.failed = True
        self.incomplete = self.incomplete or self.stage == "collecting"
        self._cut_short([unit for unit in self.units.values() if not (unit.step == "commit" and unit.token)])
        self._advance()

    # The rules

    def _close_source_unit(self, unit: Unit, outcome: Outcome, failure: str) -> None:
        if failure:
            outcome.tally.fail(failure)
        if outcome.tally.errors:
            self.incomplete = self.failed = True
        if unit.step == "extract":
            self.parts_done += 1
        elif failure:
            self.abort(failure)
        elif unit.step == "plan":
            self.plan, self.parts = outcome.blob, outcome.size
        else:
            self._fan_out(unit.part, unit.batch, outcome.blob)

    def _close_sink_unit(self, sink: SinkEntry, unit: Unit, outcome: Outcome, failure: str) -> None:
        if outcome.blob:
            sink.has_staged = True
            self.staged += outcome.size
        if failure:
            self._stop(sink, failure)
        if failure or outcome.tally.errors:
            self._sink_failed(sink, failure or outcome.tally.errors[0])
        if self.staged > self.max_staged and self.stage == "collecting":
            limit = f"{self.max_staged / 2**20:.4g} MiB"
            self.abort(f"the compressed output passed the limit of {limit}; see METEOR_TASKS_MAX_STAGED_MB")

    def _sink_failed(self, sink: SinkEntry, why: str) -> None:
        self.failed = sink.has_refused = True
        if not self.stop_on_sink_error or self.aborted:
            return
        why = f"stopped by STOP_ON_SINK_ERROR: {sink.name}: {why}"
        if self.parts_done < self.parts or any(unit.step == "process" for unit in self.units.values()):
            self.abort(why)
            return
        # Every record is collected, so the snapshots are whole and still get written.
        self.aborted = why
        self._cut_short([unit for each in self.sinks if not each.snapshot for unit in self._units_of(each)])

    def _stop(self, sink: SinkEntry, why: str) -> None:
        sink.stopped = sink.stopped or why
        self._drop([unit for unit in self._units_of(sink) if not unit.token])

    def _cut_short(self, units: list[Unit]) -> None:
        for unit in units:
            if (sink := self.sink_of(unit)) and unit.token:
                sink.cut_short += unit.in_hand
        self._drop(units)

    def _postpone(self, unit: Unit, failure: Failure, policy: RetryPolicy) -> float | None:
        """The count starts again when the source or sink has got anywhere, through this unit or another."""
        sink = self.sink_of(unit)
        progress = sink.progress if sink else self.parts_done
        if progress != unit.progress:
            unit.retries, unit.progress = 0, progress
        if (delay := policy.delay(unit.retries, failure.retry_after)) is None:
            return None
        unit.token, unit.deaths, unit.retries = "", 0, unit.retries + 1
        unit.not_before = self._now + delay
        unit.due = unit.not_before + self.lease / 3
        if sink:
            sink.retries += 1
        else:
            self.source_retries += 1
        self.last_retry = f"{self.describe(unit)}: {failure.message}; trying again in {delay:.1f} s"
        return delay

    def _fan_out(self, part: int | None, batch: int | None, blob: str) -> None:
        takers = [n for n, sink in enumerate(self.sinks) if not sink.stopped and (sink.tracked or not self.dry_run)]
        for number in takers:
            self._open(Unit("sink", part, batch, number, blob))
        if not takers:
            self._effects.unused_blobs.append(blob)

    def _truncate(self, unit: Unit, batches: int, records: int) -> None:
        """Forget a part's batches from this number on, with all that was done for them."""
        self.records, unit.records = self.records + records - unit.records, records
        if batches < unit.batches:
            self._drop(
                [u for u in self.units.values() if u.part == unit.part and u.batch is not None and u.batch >= batches]
            )
        for batch in range(batches, unit.batches):
            names = [unit_name("batch", unit.part, batch), unit_name("process", unit.part, batch)]
            names += [unit_name("sink", unit.part, batch, sink) for sink in range(len(self.sinks))]
            self._effects.outcomes.update(dict.fromkeys(names))

    def _advance(self) -> None:
        if self.stage == "collecting":
            self._release_parts()
        if self.stage == "collecting" and not self.units:
            self.stage = "committing"
            for number, sink in enumerate(self.sinks):
                wanted = sink.has_staged or self.may_commit(sink) or (self.limit is not None and not self.failed)
                if sink.snapshot and wanted and not self.dry_run:
                    self._open(Unit("commit", sink=number))
        if self.stage == "committing" and not self.units:
            self.stage = "removing"
            for number, sink in enumerate(self.sinks):
                if sink.tracked and self.removals and not self.failed and self.limit is None:
                    self._open(Unit("remove", sink=number))
        if self.stage == "removing" and not self.units:
            self.stage = "done"

    def _release_parts(self) -> None:
        """Parts go out as earlier ones drain. Under a limit they go one by one, so that their order decides."""
        reading = sum(unit.step == "extract" for unit in self.units.values())
        room = min(self.concurrency if self.limit is None else 1, self.window - self.open_batches) - reading
        if self.aborted or (self.limit is not None and self.records >= self.limit):
            return
        for _ in range(min(room, self.parts - self.parts_released)):
            self._open(Unit("extract", self.parts_released))
            self.parts_released += 1

    def _open(self, unit: Unit) -> None:
        self.messages += 1
        unit.message, unit.due = self.messages, self._now + self.lease / 3
        self.units[unit.name] = unit
        self._effects.ready.append(unit)

    def _drop(self, units: list[Unit]) -> None:
        for unit in units:
            del self.units[unit.name]
        self._effects.ready = [unit for unit in self._effects.ready if self.units.get(unit.name) is unit]
        needed = {unit.blob for unit in self.units.values() if unit.batch is not None}
        self._effects.unused_blobs += {unit.blob for unit in units if unit.batch is not None} - needed
