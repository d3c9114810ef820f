"""What a worker's main process does besides feeding its pool: it signs in, checks that it fits, and runs recovery."""

import logging
import multiprocessing
import os
import queue
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from billiard.exceptions import TimeLimitExceeded, WorkerLostError
from celery import Celery, bootsteps, signals
from celery.worker import state

from meteor_tasks.fleet import outbox, pool, roster
from meteor_tasks.fleet.broker import AclDenied, Broker, BrokerError, logging_errors
from meteor_tasks.fleet.fleet import Fleet
from meteor_tasks.fleet.key import load_key
from meteor_tasks.fleet.queues import KOMBU_PREFIX
from meteor_tasks.fleet.recovery import TICK_SECONDS, Recovery
from meteor_tasks.fleet.stamp import Stamp
from meteor_tasks.fleet.tasks import LEAVING, holder
from meteor_tasks.pipeline import heap, telemetry
from meteor_tasks.pipeline.telemetry import logs
from meteor_tasks.plugin import Context, Permanent, PluginError
from meteor_tasks.plugin.host import name_worker
from meteor_tasks.plugin.http import HttpClient
from meteor_tasks.plugin.work import Work
from meteor_tasks.recipe import registry, vault
from meteor_tasks.recipe.problems import Invalid
from meteor_tasks.recipe.settings import Settings, load_settings

log = logging.getLogger(__name__)

#: How often a worker looks whether Vault's token is due to be renewed.
_VAULT_SECONDS = 5


def install(app: Celery) -> None:
    heap.tune()
    heap.keep_what_is_loaded()
    app.steps["consumer"].update((pool.Intake, Membership))
    signals.worker_init.connect(_set_up)
    signals.worker_init.connect(pool.size_pool)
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

    requires = ("meteor_tasks.fleet.pool:Intake",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._settings = settings_or_exit()
        self._fleet = fleet_or_exit(consumer.app)
        self._recovery = Recovery(self._fleet, self._settings)
        self._lost: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
        self._has_left = threading.Event()
        self._consumer = consumer
        self._me: roster.Worker | None = None
        self._complaint = ""
        # In a child that then ends, or this process would keep every plugin's module for life.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            self._drivers = child.submit(_drivers).result()
        signals.task_failure.connect(self._on_failure)
        self._exit_if_denied()

    def start(self, consumer: Any) -> None:
        if self._me is None:
            stamp, intake = Stamp.ours(), consumer.intake
            self._me = roster.Worker(
                consumer.hostname,
                os.getpid(),
                intake.queues,
                intake.slots.count,
                stamp.version,
                stamp.key,
                True,
                self._drivers,
            )
            with suppress(BrokerError):
                self._sign_in(self._me)
            threading.Thread(target=self._serve, args=(self._me,), daemon=True).start()
            outbox.serve(self._fleet.broker, self._has_left)
            if vault.uses_approle():
                threading.Thread(target=self._keep_vault_token, daemon=True).start()

    def shutdown(self, consumer: Any) -> None:
        self._has_left.set()
        if self._me:
            with suppress(BrokerError):
                roster.sign_out(self._fleet.broker, self._me)

    def _exit_if_denied(self) -> None:
        """Celery would reconnect for ever, and never say why."""
        try:
            self._fleet.running()
            self._fleet.broker.call(lambda db: db.publish(f"{KOMBU_PREFIX}probe", ""))
        except AclDenied as error:
            raise SystemExit(str(error)) from None
        except BrokerError:
            return

    def _serve(self, me: roster.Worker) -> None:
        while not self._has_left.wait(TICK_SECONDS):
            LEAVING[0] = state.should_stop is not None
            with logging_errors("recovery"):
                if self._sign_in(me):
                    self._recovery.tick()
                while not self._lost.empty():
                    self._recovery.worker_lost(*self._lost.get())

    def _keep_vault_token(self) -> None:
        while not self._has_left.wait(_VAULT_SECONDS):
            try:
                vault.keep_token_alive(Context(Work(HttpClient), scope=""))
            except (PluginError, OSError) as error:
                log.warning("Vault's token could not be renewed: %s", error)

    def _sign_in(self, me: roster.Worker) -> bool:
        """Whether its key and version are the fleet's, so that it takes work."""
        theirs = self._fleet.stamp_in_use() or me.stamp
        self._consumer.intake.is_open = fits = theirs == me.stamp
        roster.sign_in(self._fleet.broker, replace(me, takes_work=fits))
        complaint = "" if fits else me.stamp.difference(theirs)
        if complaint and complaint != self._complaint:
            log.error("This worker takes no work: %s", complaint)
        self._complaint = complaint
        return fits

    def _on_failure(self, task_id: str, exception: BaseException, **_: Any) -> None:
        name = self._consumer.hostname
        if isinstance(exception, WorkerLostError):
            self._lost.put((holder(name, task_id), f"on {name}: {exception}"))
        elif isinstance(exception, TimeLimitExceeded):
            self._lost.put(
                (holder(name, task_id), f"Celery's --time-limit of {exception.args[0]:g} s ended it on {name}")
            )


def _drivers() -> list[str]:
    plugins = [(name, plugin) for kind in registry.KINDS for name, plugin in registry.installed(kind).items()]
    return sorted(
        {name for name, plugin in plugins if plugin.drivers and all(map(registry.has_module, plugin.drivers))}
    )


def _set_up(sender: Any, **_: Any) -> None:
    # Workers need no word from each other, and waiting for it would delay each start and reconnection.
    sender.options.update(without_gossip=True, without_mingle=True)
    name_worker(sender.hostname)


def _guard_logs(logger: logging.Logger, **_: Any) -> None:
    for handler in logger.handlers:
        logs.guard(handler, settings_or_exit().log_format)


def _flush_telemetry(**_: Any) -> None:
    telemetry.flush()
