"""Hands recipes to the workers, waits, and produces the output that belongs on this host."""

import logging
import queue
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from meteor_tasks.fleet import roster
from meteor_tasks.fleet.broker import DEFAULT_URL, Broker, BrokerError, logging_errors
from meteor_tasks.fleet.fleet import LOST, AlreadyRunning, Fleet
from meteor_tasks.fleet.messages import inbox_key
from meteor_tasks.fleet.recovery import TICK_SECONDS, Recovery
from meteor_tasks.fleet.store import client_key
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.ledger.rules import Ledger
from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import UnitId
from meteor_tasks.pipeline.run import Run, abort
from meteor_tasks.pipeline.runner import Runner
from meteor_tasks.pipeline.unstarted import Unstarted
from meteor_tasks.plugin import Permanent
from meteor_tasks.recipe.settings import Settings

log = logging.getLogger(__name__)

_COMMIT_THREADS = 4
_SHOWN = 20
_STAY = "redis.call('SET', KEYS[1], '', 'PX', ARGV[1])"


def connect(url: str | None) -> Fleet:
    """Raises `BrokerError` within seconds if Redis does not answer."""
    broker = Broker(url or DEFAULT_URL)
    broker.call(lambda db: db.ping())
    return Fleet(broker)


def find_fleet(url: str | None) -> Fleet | None:
    """None if no broker is configured, and no worker of ours listens at the default one."""
    if url:
        return connect(url)
    with suppress(BrokerError):
        fleet = connect(None)
        if roster.workers(fleet.broker):
            return fleet
    return None


class FleetRunner(Runner):
    """With `detach` it only starts the runs, and needs no polling."""

    def __init__(self, fleet: Fleet, jobs: Sequence[Job], settings: Settings, *, detach: bool = False) -> None:
        super().__init__(jobs)
        self._fleet = fleet
        self._settings = settings
        self._client = "" if detach else uuid.uuid4().hex[:12]
        self._going: dict[str, Run] = {}
        self._unheard: set[str] = set()
        self._next_look = 0.0
        self._over = threading.Event()
        # One thread prints, so that batches appear in the order in which they became ready.
        self._prints: queue.SimpleQueue[tuple[Run, UnitId]] = queue.SimpleQueue()
        self._commits: queue.SimpleQueue[tuple[Run, UnitId]] = queue.SimpleQueue()

    def start(self) -> None:
        """Call `Fleet.require_fit` first."""
        self._fleet.broker.outage_seconds = self._settings.outage_seconds
        self._say_who_is_missing(self.jobs)
        if self._client:
            self._stay()
            threading.Thread(target=self._keep_watch, daemon=True).start()
            threading.Thread(target=self._keep_staying, daemon=True).start()
            for work in (self._prints, *[self._commits] * _COMMIT_THREADS):
                threading.Thread(target=self._do, args=(work,), daemon=True).start()
        jobs = list(self.checked(has_queues=True)) if self._client else self.jobs
        for job in self.jobs:
            if job.id in self.results and job.options.is_real:
                self._fleet.fail_unstarted(Unstarted(self.results[job.id], job.recipe.scope, job.notify))
        for job in jobs:
            job = replace(job, started_at=time.time())
            self._going[job.id] = Run(job, self._fleet.store(job.id), self._fleet.changes)
            try:
                self._fleet.submit(job, self._client)
            except AlreadyRunning as error:
                del self._going[job.id]
                self.refuse(job, str(error))
            if self._client and len(self._going) % 50 == 0:
                self._read_inbox(0)

    def poll(self, seconds: float) -> None:
        try:
            self._read_inbox(seconds)
            if time.monotonic() > self._next_look:
                self._look_around()
                self._next_look = time.monotonic() + TICK_SECONDS
        except BrokerError as error:
            for run in self._going.values():
                self.refuse(run.job, f"{error}; the run may still end on the workers: see `meteor runs list`")
            self._going.clear()

    def ledgers(self) -> list[Ledger]:
        with suppress(BrokerError):
            return list(self._fleet.ledgers(list(self._going)[:_SHOWN]).values())
        return []

    def cancel(self) -> None:
        for run in self._going.values():
            abort(run.store, "cancelled", self._settings, cancelled=True)
        self.cancel_unstarted(self._going)

    def close(self) -> None:
        self._over.set()
        with suppress(BrokerError):
            self._fleet.broker.call(lambda db: db.delete(client_key(self._client), inbox_key(self._client)), 0)

    def _read_inbox(self, seconds: float) -> None:
        broker, inbox = self._fleet.broker, inbox_key(self._client)
        first = broker.call(lambda db: db.blpop(inbox, seconds)) if seconds else None
        for item in [*(first or ())[1:], *(broker.call(lambda db: db.lpop(inbox, 500)) or ())]:
            run_id, *unit = item.decode().split("-")
            if run_id in self._going and unit:
                id = UnitId.parse(unit[0])
                (self._prints if id.step is Step.SINK else self._commits).put((self._going[run_id], id))
            elif run_id in self._going:
                self._collect(run_id)

    def _look_around(self) -> None:
        """Word of a run's end can be lost like any message, and workers can leave."""
        unlisted = self._going.keys() - {run.id for run in self._fleet.running()}
        for run_id in unlisted - self._fleet.ledgers(list(unlisted)).keys():
            self._collect(run_id)
        try:
            self._fleet.require_fit()
        except BrokerError:
            raise
        except Permanent as error:
            for run in self._going.values():
                abort(run.store, str(error), self._settings)
        self._say_who_is_missing(run.job for run in self._going.values())

    def _collect(self, run_id: str) -> None:
        result = self._fleet.ended(run_id)
        run = self._going.pop(run_id)
        if result:
            self.results[run_id] = replace(result, recipe=run.job.recipe.name)
        else:
            self.refuse(run.job, LOST)
        run.close()

    def _say_who_is_missing(self, jobs: Iterable[Job]) -> None:
        unserved = self._fleet.unserved(queue for job in jobs for queue in job.recipe.queues)
        for name in sorted(unserved.keys() - self._unheard):
            log.error("%s", unserved[name])
        self._unheard = set(unserved)

    def _stay(self) -> None:
        self._fleet.broker.script_even_if_full(
            _STAY, [client_key(self._client)], int(self._settings.lease_seconds * 1000)
        )

    def _keep_staying(self) -> None:
        while not self._over.wait(self._settings.lease_seconds / 10):
            with suppress(BrokerError):
                self._stay()

    def _keep_watch(self) -> None:
        recovery = Recovery(Fleet(Broker(self._fleet.broker.url)), self._settings)
        while not self._over.wait(TICK_SECONDS):
            with logging_errors("recovery"):
                recovery.tick()

    def _do(self, work: queue.SimpleQueue[tuple[Run, UnitId]]) -> None:
        while True:
            run, unit = work.get()
            with logging_errors(str(unit)):
                run.work_with_retries(unit, "the dispatcher")
