"""A Celery task for each step. They take names, return counts, and raise only masked text: Flower shows all three."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from celery import Celery, Task

from meteor_tasks.fleet.broker import Broker, BrokerError
from meteor_tasks.fleet.fleet import Fleet
from meteor_tasks.fleet.messages import DEFAULT_QUEUE, YOUNG, queue_of
from meteor_tasks.fleet.open_runs import OpenRuns
from meteor_tasks.pipeline.run import STEPS, Done, abort
from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.recipe.problems import Invalid
from meteor_tasks.recipe.settings import load_settings

log = logging.getLogger(__name__)

_GUEST_SECONDS = 2


class StepFailed(Exception):
    pass


class TryAgain(Exception):
    def __init__(self, message: str, delay: float = 0) -> None:
        super().__init__(message)
        self.delay = delay


class StepTask(Task):  # type: ignore[type-arg]
    autoretry_for = (TryAgain,)
    throws = (StepFailed,)
    # The ledger counts retries, since it knows when there was progress.
    max_retries = None

    def retry(self, *args: Any, **options: Any) -> Any:
        """With the delay of our retry policy. Celery's own knows nothing of Retry-After."""
        options["countdown"] = options["exc"].delay
        options["argsrepr"] = getattr(self.request, "argsrepr", None)
        return super().retry(*args, **options)


def register(app: Celery) -> None:
    def work(task: StepTask, /, run_id: str, unit: str) -> dict[str, int] | str:
        slot, me = _slot(app, os.getpid()), holder(str(task.request.hostname), str(task.request.id))
        with slot.sharing(run_id, me) if unit.startswith("extract.") else nullcontext():
            done = slot.work(run_id, unit, me)
        if done is None:
            return "nothing to do"
        if done.retry_in is not None:
            raise TryAgain(done.error, done.retry_in)
        if done.error:
            raise StepFailed(done.error)
        return done.counts

    for step in STEPS:
        app.task(name=f"meteor_tasks.{step}", base=StepTask, bind=True, shared=False)(work)


def holder(worker: str, task_id: str) -> str:
    return f"{worker} ({task_id})"


def queues_of(app: Celery) -> list[str]:
    return sorted(app.amqp.queues.consume_from)


class Slot:
    """One process of a worker's pool."""

    def __init__(self, app: Celery) -> None:
        self._settings = load_settings()
        self._queues = queues_of(app)
        self._fleet = Fleet(Broker(app.conf.broker_url, self._settings.outage_seconds), app)
        # A worker that only extracts for a routed recipe may be unable to reach the sinks.
        self._runs = OpenRuns(self._fleet, helps=DEFAULT_QUEUE in self._queues)

    def work(self, run_id: str, unit: str, holder: str) -> Done | None:
        try:
            with self._runs.use(run_id) as run:
                return run.work(unit, holder)
        except Stopped:
            return None
        except BrokerError as error:
            problem = str(error)
        except (Invalid, Permanent) as error:
            problem = f"the worker on {socket.gethostname()} cannot use the recipe: {error}"
            if all(run.key == self._fleet.key.fingerprint for run in self._fleet.running() if run.id == run_id):
                abort(self._fleet.store(run_id), problem, self._settings)
        raise StepFailed(problem)

    @contextmanager
    def sharing(self, run_id: str, holder: str) -> Iterator[None]:
        """While a long extract holds this slot, one more thread serves young runs that are kept waiting."""
        over = threading.Event()

        def serve() -> None:
            while not over.wait(_GUEST_SECONDS):
                with suppress(BrokerError, StepFailed):
                    for other in self._fleet.running():
                        if other.id != run_id:
                            self._serve(other.id, holder, over)

        guest = threading.Thread(target=serve, daemon=True)
        guest.start()
        try:
            yield
        finally:
            over.set()
            guest.join()

    def _serve(self, run_id: str, holder: str, over: threading.Event) -> None:
        while not over.is_set() and (ledger := self._fleet.ledgers([run_id]).get(run_id)):
            ready = [
                name
                for name, unit in ledger.units.items()
                if unit.message <= YOUNG and not unit.deaths and ledger.is_ready(unit)
                if queue_of(ledger, unit) in self._queues
            ]
            if not ready or not (done := self.work(run_id, ready[0], holder)):
                return
            if done.retry_in is not None:
                self._fleet.messages.send(done.ledger, done.unit, done.retry_in)


@cache
def _slot(app: Celery, pid: int) -> Slot:
    return Slot(app)
