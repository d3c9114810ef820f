"""Starts the child processes that help with local runs, and answers their calls. `child.py` is the other side."""

import logging
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from meteor_tasks.pipeline.local.backlog import Backlog, Due, going
from meteor_tasks.pipeline.run import Run, abort

log = logging.getLogger(__name__)

#: A fork would copy locks that other threads hold, and `multiprocessing` would run the user's own script again.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from meteor_tasks.pipeline.local.child import main; main()"
#: One waits for the next unit and one for the end. The others carry the calls of the units that are running.
_CONNECTIONS = 5
_SECONDS_TO_END = 10


class Child:
    """`runs` has the runs that are going, by id. Raises `OSError` if no process can be started."""

    def __init__(self, backlog: Backlog, runs: dict[str, Run]) -> None:
        self._backlog, self._runs = backlog, runs
        #: False until it has asked for its first unit.
        self.is_up = False
        self._its_runs: set[str] = set()
        self._dismissed = threading.Event()
        ours, theirs = zip(*(socket.socketpair() for _ in range(_CONNECTIONS)), strict=True)
        for end in (*ours, *theirs):
            end.setblocking(True)  # whatever the user's program has set as the default timeout
        handles = [it.fileno() for it in theirs]
        command = [sys.executable, "-c", _PROGRAM, ",".join(map(str, handles)), *map(os.fspath, sys.path)]
        # In a session of its own, so that Ctrl-C reaches only this process, which then cancels the runs.
        self._process = subprocess.Popen(command, pass_fds=handles, start_new_session=True)
        for own, other in zip(ours, theirs, strict=True):
            other.close()
            threading.Thread(target=self._serve, args=[own], daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def dismiss(self) -> None:
        self._dismissed.set()

    def close(self) -> None:
        """After `dismiss`. A child that has done any work gets time to close its plugins."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END if self._its_runs else 0)
        self._process.kill()

    # What the child calls

    def drivers_in_use(self) -> list[str]:
        """Those modules of the sources' drivers that this process has imported."""
        sources = [plugin for run in list(self._runs.values()) for plugin in run.job.recipe.source.made]
        packages = {name.partition(".")[0] for plugin in sources for name in plugin.drivers}
        return [name for name in list(sys.modules) if name.partition(".")[0] in packages]

    def take(self) -> tuple[Due | None, list[str]]:
        """The next unit, and the ids of the runs that are still going."""
        self.is_up = True
        if due := self._backlog.take(self):
            self._its_runs.add(due[0])
        if due and self._process.poll() is not None:
            self._backlog.put(due)
        return due, list(self._runs)

    def end_part(self, due: Due) -> None:
        self._backlog.end_part(due)

    def wait_until_dismissed(self) -> None:
        self._dismissed.wait()

    def job(self, run_id: str) -> dict[str, Any]:
        return going(self._runs, run_id).job.to_data()

    def store(self, run_id: str, method: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return getattr(going(self._runs, run_id).store, method)(*args, **options)

    def log(self, fields: dict[str, Any]) -> None:
        if (logger := logging.getLogger(fields["name"])).isEnabledFor(fields["levelno"]):
            logger.handle(logging.makeLogRecord(fields))

    def _serve(self, own: socket.socket) -> None:
        from multiprocessing.connection import Connection  # the child starts up meanwhile

        reply: tuple[Any, BaseException | None]
        with Connection(own.detach()) as connection, suppress(EOFError, OSError):
            while True:
                method, args = connection.recv()
                try:
                    reply = getattr(self, method)(*args), None
                except BaseException as error:
                    reply = None, error
                connection.send(reply)

    def _watch(self) -> None:
        """Nothing would ever take a crashed child's units over, so the runs that it worked on must end here."""
        code = self._process.wait()
        if self._dismissed.is_set():
            return
        why = f"a child process crashed with {f'signal {-code}' if code < 0 else f'exit code {code}'}"
        log.error("%s", why)
        self._backlog.expect(1)
        for id, run in list(self._runs.items()):
            if id in self._its_runs:
                abort(run.store, f"{why}; if it lacked memory, lower METEOR_TASKS_PROCESSES", run.job.settings)
