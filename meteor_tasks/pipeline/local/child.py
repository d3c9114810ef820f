"""A child process of a local run. It does units as the parent does, and calls the parent for the ledger and the log."""

import logging
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, cast

from meteor_tasks.pipeline import heap, telemetry
from meteor_tasks.pipeline.changes.sqlite import SqliteChanges
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.ledger.store import RunStore
from meteor_tasks.pipeline.local.backlog import Due, Taker
from meteor_tasks.pipeline.run import Run
from meteor_tasks.pipeline.telemetry import logs


def main() -> None:
    # A service manager sends it to every process. The parent then cancels the runs.
    signal.signal(signal.SIGTERM, lambda *_: None)
    heap.tune()
    parent = _Parent([Connection(int(handle)) for handle in sys.argv[1].split(",")])
    logs.forward(lambda fields: parent.call("log", fields))
    # A driver can take half a second to import. A part that was taken first would wait, while the parent may be idle.
    for name in parent.call("drivers_in_use"):
        with suppress(Exception):
            import_module(name)
    runs = _Runs(parent)
    heap.keep_what_is_loaded()
    Taker(runs.built, partial(parent.call, "end_part")).take_all(runs.take)
    parent.call("wait_until_dismissed")
    runs.close_all_but([])
    telemetry.flush()
    # A cancelled plugin may still be waiting on its server, and a normal exit would wait with it.
    os._exit(0)


class _Parent:
    """Calls the methods of the parent's `Child`. Threads may share it."""

    def __init__(self, connections: list[Connection]) -> None:
        self._free: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        for connection in connections:
            # A program that a plugin starts must not keep it open.
            os.set_inheritable(connection.fileno(), False)
            self._free.put(connection)

    def call(self, method: str, *args: Any) -> Any:
        connection = self._free.get()
        try:
            connection.send((method, args))
            value, error = connection.recv()
        except (EOFError, OSError):
            os._exit(1)  # The parent is gone.
        finally:
            self._free.put(connection)
        if error:
            raise error
        return value


class _ParentsStore:
    """Stands for a run's store: each call is made in the parent."""

    def __init__(self, parent: _Parent, run_id: str) -> None:
        self._parent, self._run_id = parent, run_id

    def __getattr__(self, method: str) -> Any:
        return lambda *args, **options: self._parent.call("store", self._run_id, method, args, options)


class _Runs:
    """The runs that this process has built."""

    def __init__(self, parent: _Parent) -> None:
        self._parent, self._changes = parent, SqliteChanges()
        self._built: dict[str, Run] = {}
        self._lock = threading.Lock()

    def take(self) -> Due | None:
        due, going = self._parent.call("take")
        self.close_all_but(going)
        return cast(Due | None, due)

    def built(self, id: str) -> Run:
        with self._lock:
            try:
                if id not in self._built:
                    store = cast(RunStore, _ParentsStore(self._parent, id))
                    self._built[id] = Run(Job.from_data(self._parent.call("job", id)), store, self._changes)
            except Exception:
                logging.getLogger(__name__).exception("a child process cannot load the recipe")
                os._exit(1)
            return self._built[id]

    def close_all_but(self, going: list[str]) -> None:
        with self._lock:
            for id in self._built.keys() - going:
                self._built.pop(id).close()
