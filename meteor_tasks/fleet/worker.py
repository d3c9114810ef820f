"""What a worker's main process does besides feeding its pool: it signs in, checks its key, and runs recovery."""

import logging
import os
import queue
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from billiard.exceptions import WorkerLostError
from celery import Celery, bootsteps, signals
from celery.worker.state import maybe_shutdown

from meteor_tasks import __version__
from meteor_tasks.fleet import roster
from meteor_tasks.fleet.app import mend_kombu
from meteor_tasks.fleet.broker import Broker, BrokerError, surviving
from meteor_tasks.fleet.fleet import Fleet
from meteor_tasks.fleet.key import CURE, load_key
from meteor_tasks.fleet.recovery import TICK_SECONDS, Recovery
from meteor_tasks.fleet.tasks import holder, queues_of
from meteor_tasks.pipeline import logs, memory, telemetry
from meteor_tasks.plugin import Permanent
from meteor_tasks.recipe import registry
from meteor_tasks.recipe.problems import Invalid
from meteor_tasks.recipe.settings import Settings, load_settings

log = logging.getLogger(__name__)


def install(app: Celery) -> None:
    mend_kombu()
    memory.share_one_heap()
    app.steps["consumer"].add(Membership)
    signals.worker_init.connect(_keep_to_itself)
    signals.after_setup_logger.connect(_guard_logs)
    signals.after_setup_task_logger.connect(_guard_logs)
    signals.worker_process_shutdown.connect(_flush_telemetry)


def settings_or_exit() -> Settings:
    """A bad setting ends the process with its message, and no traceback."""
    try:
        return load_settings()
    except Invalid as error:
        raise SystemExit(str(error)) from None


def fleet_or_exit(app: Celery) -> Fleet:
    try:
        load_key()
        return Fleet(Broker(app.conf.broker_url), app)
    except Permanent as error:
        raise SystemExit(str(error)) from None


class Membership(bootsteps.StartStopStep):
    """Celery starts it once it is connected, before it takes any task, and again after each reconnection."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._settings = settings_or_exit()
        self._fleet = fleet_or_exit(consumer.app)
        self._recovery = Recovery(self._fleet, self._settings)
        self._lost: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
        self._leaving = threading.Event()
        self._hostname = consumer.hostname
        self._me: roster.Worker | None = None
        signals.task_failure.connect(self._on_failure)

    def start(self, consumer: Any) -> None:
        is_first = self._me is None
        self._me = roster.Worker(
            name=consumer.hostname,
            pid=os.getpid(),
            queues=queues_of(consumer.app),
            slots=consumer.pool.num_processes,
            version=__version__,
            key=self._fleet.key.fingerprint,
            takes_work=True,
            drivers=_drivers(),
        )
        self._wait_for_our_key(self._me)
        if is_first:
            threading.Thread(target=self._serve, args=(self._me,), daemon=True).start()

    def shutdown(self, consumer: Any) -> None:
        self._leaving.set()
        if self._me:
            with suppress(BrokerError):
                roster.sign_out(self._fleet.broker, self._me)

    def _wait_for_our_key(self, me: roster.Worker) -> None:
        said = None
        while True:
            with suppress(BrokerError):
                if (theirs := self._fleet.key_in_use()) in (None, me.key):
                    roster.sign_in(self._fleet.broker, me)
                    return
                roster.sign_in(self._fleet.broker, replace(me, takes_work=False))
                if said != theirs:
                    log.error(
                        "This worker takes no work: its key is %s and the fleet's is %s; %s", me.key, theirs, CURE
                    )
                    said = theirs
            time.sleep(TICK_SECONDS)
            maybe_shutdown()

    def _serve(self, me: roster.Worker) -> None:
        while not self._leaving.wait(TICK_SECONDS):
            with surviving("recovery"):
                roster.sign_in(self._fleet.broker, me)
                self._recovery.tick()
                while not self._lost.empty():
                    self._recovery.worker_lost(*self._lost.get())

    def _on_failure(self, task_id: str, exception: BaseException, **_: Any) -> None:
        if isinstance(exception, WorkerLostError):
            self._lost.put((holder(self._hostname, task_id), f"on {self._hostname}: {exception}"))


def _drivers() -> list[str]:
    plugins = [(name, plugin) for kind in registry.KINDS for name, plugin in registry.installed(kind).items()]
    return sorted(
        {name for name, plugin in plugins if plugin.drivers and all(map(registry.has_module, plugin.drivers))}
    )


def _keep_to_itself(sender: Any, **_: Any) -> None:
    """Workers need no word from each other, and waiting for it would delay each start and reconnection."""
    sender.options.update(without_gossip=True, without_mingle=True)


def _guard_logs(logger: logging.Logger, **_: Any) -> None:
    for handler in logger.handlers:
        logs.guard(handler, settings_or_exit().log_format)


def _flush_telemetry(**_: Any) -> None:
    telemetry.flush()
