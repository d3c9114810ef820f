"""Does a run's units: claims one, keeps its lease, calls its step, and tells the ledger how it went."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name

from meteor_tasks.pipeline import telemetry
from meteor_tasks.pipeline.changes.store import ChangeStore
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.ledger.rules import Ledger
from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.store import RunStore
from meteor_tasks.pipeline.ledger.units import Checkpoint, Emitted, Failure, Outcome, Unit, UnitId
from meteor_tasks.pipeline.report import make_result
from meteor_tasks.pipeline.retry import RetryPolicy
from meteor_tasks.pipeline.steps.attempt import Attempt
from meteor_tasks.pipeline.supervision import Silent, supervised
from meteor_tasks.pipeline.telemetry import logs
from meteor_tasks.plugin import Context, Plugin, PluginError, Transient, this_host
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.plugin.tally import MAX_MESSAGE_LENGTH
from meteor_tasks.plugin.watch import Watch
from meteor_tasks.recipe.configured import Configured
from meteor_tasks.recipe.settings import Settings

log = logging.getLogger(__name__)

FUNCTIONS = {step: resolve_name(f"meteor_tasks.pipeline.steps.{step.function}") for step in Step if step.function}

#: A heartbeat is also how work learns that its run was cancelled, so a long lease must not make them rare.
_LONGEST_HEARTBEAT = 1.5
#: For work that is waited for only as a courtesy: closing a plugin, and a commit or an extract that is to stop.
_COURTESY_SECONDS = 5


@dataclass(frozen=True)
class Done:
    """An attempt that the ledger accepted. All its text is masked."""

    ledger: Ledger
    unit: Unit
    counts: dict[str, int]
    error: str
    #: Seconds until the unit is to be tried again. It is for the caller to arrange that.
    retry_in: float | None


class Run:
    """One for each process that works on a run. Threads may share it.

    `is_leaving` says whether the process's worker is shutting down, and so does no more of the sinks' work.
    """

    def __init__(
        self, job: Job, store: RunStore, changes: ChangeStore, is_leaving: Callable[[], bool] = lambda: False
    ) -> None:
        self.job = job
        self.store = store
        self._changes = changes
        self._is_leaving = is_leaving
        self._opened: set[int] = set()
        self._opening = [threading.Lock() for _ in job.recipe.sinks]
        logs.hide(job.recipe.mask)

    def work(self, id: UnitId, holder: str = "") -> Done | None:
        """None if the unit is not ours to do, or ceased to be."""
        token, done = uuid.uuid4().hex[:16], None
        with suppress(Stopped), logs.about(self.job.id):
            unit, ledger = self.store.update(partial(Ledger.claim, id=id, token=token, holder=holder), id)
            done = self._attempt(ledger, unit) if unit else None
            finish(self.store, done.ledger if done else ledger, self.job.settings)
        return done

    def work_with_retries(self, id: UnitId, holder: str = "") -> None:
        """For a caller that is no Celery task, and so waits out each retry's delay on its own thread."""
        while (done := self.work(id, holder)) and done.retry_in is not None:
            time.sleep(done.retry_in)

    def close(self) -> None:
        close_plugins(self.job.recipe.plugins)

    def _attempt(self, ledger: Ledger, unit: Unit) -> Done:
        attempt = Attempt(
            self.job,
            self.store,
            self._changes,
            ledger,
            unit,
            emit=lambda batch: self._emit(attempt, batch),
            open_sink=lambda: self._open_sink(attempt),
        )
        with telemetry.span(self.job, ledger.run, unit) as span:
            log.debug("%s: %s", ledger.run.recipe, ledger.run.describe(unit))
            failure = self._supervise(attempt)
            checkpoint = attempt.checkpoint()
            # Else the batch would stay in memory until the garbage collector comes.
            attempt.position = lambda: 0
            close = partial(_close, unit.id, attempt.last_batch, checkpoint, attempt.outcome, failure, self.job.policy)
            retry_in, ledger = self.store.update(close, unit.id)
            errors = [failure.message] if failure else attempt.outcome.tally.errors
            done = Done(ledger, unit, attempt.outcome.tally.counts, "; ".join(errors[:3]), retry_in)
            span(done.counts, done.error)
        return done

    def _supervise(self, attempt: Attempt) -> Failure | None:
        """The heartbeat shares the fate of the process that does the work: it crashes or freezes with it."""
        try:
            error = supervised(
                partial(FUNCTIONS[attempt.unit.step], attempt),
                attempt.work.watch,
                silence=self.job.settings.silence_seconds,
                interval=min(attempt.ledger.run.lease / 10, _LONGEST_HEARTBEAT),
                heartbeat=partial(self._heartbeat, attempt),
            )
        except Silent as silent:
            error = silent
        if isinstance(error, Stopped):
            raise error
        return _failure(attempt, error) if error else None

    def _heartbeat(self, attempt: Attempt) -> None:
        is_stuck_commit = False
        with suppress(PluginError):
            attempt.renew()
            if attempt.unit.step is Step.COMMIT and attempt.work.watch.last_heard_ago() > _COURTESY_SECONDS:
                is_stuck_commit = self.store.read(attempt.unit.id).run.dropping == "everything"
        if is_stuck_commit:
            raise Silent("the run was stopped while the output was being written, which may or may not have ended")

    def _emit(self, attempt: Attempt, batch: Emitted) -> None:
        id, token = attempt.unit.id, attempt.unit.token
        ledger = self.store.emit(id, token, batch)
        started, pause = time.monotonic(), 0.005
        while ledger.totals.batches > ledger.run.window:
            if self._is_leaving() and time.monotonic() > started + _COURTESY_SECONDS:
                self.store.update(partial(Ledger.hand_back, id=id, token=token), id)
                raise Stopped
            attempt.ctx.sleep(pause := min(1.5 * pause, 0.1))
            ledger = self.store.read(id)

    def _open_sink(self, attempt: Attempt) -> None:
        number, plugin = attempt.sink_number, attempt.streaming_sink()
        with self._opening[number]:
            if number not in self._opened:
                # The sink keeps this context for later batches, so stopping this attempt must not stop it.
                plugin.open(self.job.context(replace(attempt.work, watch=Watch(), save_memo=lambda: None)))
                self._opened.add(number)


def _close(
    id: UnitId,
    last_batch: Emitted | None,
    checkpoint: Checkpoint,
    outcome: Outcome,
    failure: Failure | None,
    policy: RetryPolicy,
    ledger: Ledger,
) -> float | None:
    if last_batch:
        ledger.emit(id, checkpoint.token, last_batch)
    return ledger.close(id, checkpoint, outcome, failure, policy)


def _failure(attempt: Attempt, error: BaseException) -> Failure:
    message = explain(error, attempt.plugin, attempt.ctx)
    if attempt.unit.sink is None:
        of_many = attempt.unit.step is Step.EXTRACT and attempt.ledger.run.parts > 1
        message = f"{attempt.plugin.name}{f', part {(attempt.unit.part or 0) + 1}' if of_many else ''}: {message}"
    if isinstance(error, Transient):
        return Failure(message, retryable=True, retry_after=error.retry_after)
    return Failure(message)


def close_plugins(plugins: Iterable[Configured[Plugin]]) -> None:
    for name, plugin in [(configured.name, plugin) for configured in plugins for plugin in configured.made]:
        if type(plugin).close is not Plugin.close and (
            error := supervised(plugin.close, Watch(), silence=_COURTESY_SECONDS)
        ):
            log.warning("%s could not be closed: %r", name, error)


def finish(store: RunStore, ledger: Ledger, settings: Settings) -> None:
    """Write the result if no work is left. Anyone may call it, any number of times."""
    if ledger.run.stage == "done":
        with suppress(Stopped):
            result = make_result(ledger, store.outcomes(), time.time())
            if store.end(result):
                telemetry.finished(settings, result)


def change_run(store: RunStore, change: Callable[[Ledger], None], settings: Settings, id: UnitId | None = None) -> None:
    """A change to the whole run or to one unit, which may end the run. Does nothing to a run that has ended."""
    with suppress(Stopped):
        finish(store, store.update(change, id)[1], settings)


def abort(store: RunStore, why: str, settings: Settings, *, cancelled: bool = False) -> None:
    change_run(store, partial(Ledger.abort, why=why, cancelled=cancelled), settings)


def explain(error: BaseException, configured: Configured[Plugin], ctx: Context) -> str:
    """An error from a plugin, masked and in words for users. A bug's traceback goes to the log."""
    module = (error.name or "") if isinstance(error, ImportError) else ""
    drivers = [driver for plugin in configured.made for driver in plugin.drivers.items()]
    requirements = [requirement for name, requirement in drivers if name.split(".")[0] == module.split(".")[0]]
    if isinstance(error, PluginError):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = f"the process ran out of memory on {this_host()}"
    elif requirements:
        message = f"{module} is not installed on {this_host()}: pip install '{requirements[0]}'"
    else:
        log.error("%s has a bug", configured.name, exc_info=error)
        message = f"{type(error).__name__}: {error}"
    return ctx.mask(message)[:MAX_MESSAGE_LENGTH].encode(errors="backslashreplace").decode()
