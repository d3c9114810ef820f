"""Shares out the units of local runs: a process takes the next one only while its core has time to spare.

Python's threads take turns on one core. So work that mostly waits all starts in one process, and work that keeps a core
busy stays in the backlog, for another process to take.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from meteor_tasks.pipeline.ledger.units import UnitId
from meteor_tasks.pipeline.result import Result
from meteor_tasks.pipeline.run import Run
from meteor_tasks.plugin.errors import Stopped

log = logging.getLogger(__name__)

#: A run's id, and one of its units.
Due = tuple[str, UnitId]

_LOOK_SECONDS = 0.01
#: A busy process still takes a unit this often. What keeps it busy may be a thread of the user's own program.
_LONGEST_BUSY_SECONDS = 3


def going(runs: dict[str, Run], id: str) -> Run:
    if not (run := runs.get(id)):
        raise Stopped
    return run


class Backlog:
    def __init__(self) -> None:
        self._waiting: deque[tuple[float, Due]] = deque()
        self._changed = threading.Condition()
        self._is_closed = False

    def put(self, due: Due) -> None:
        with self._changed:
            self._waiting.append((time.monotonic(), due))
            self._changed.notify()

    def take(self) -> Due | None:
        """Waits for a unit. None once the backlog is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            return None if self._is_closed else self._waiting.popleft()[1]

    def older_than(self, seconds: float) -> int:
        """How many units have waited so long."""
        with self._changed:
            return sum(since < time.monotonic() - seconds for since, _ in self._waiting)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


class Taker:
    """One for each process. It gives each unit a thread. `run_of` raises `Stopped` for a run that has ended."""

    def __init__(self, run_of: Callable[[str], Run]) -> None:
        self._run_of = run_of
        self._running = 0
        self._changed = threading.Condition()

    def take_all(self, take: Callable[[], Due | None], while_busy: Callable[[], None] = lambda: None) -> None:
        """Returns at once, and goes on until `take` gives None."""

        def loop() -> None:
            while due := take():
                self.start(due)
                latest = time.monotonic() + _LONGEST_BUSY_SECONDS
                while self._is_busy() and time.monotonic() < latest:
                    while_busy()

        threading.Thread(target=loop, daemon=True).start()

    def start(self, due: Due) -> None:
        with self._changed:
            self._running += 1
        threading.Thread(target=self._work, args=due, daemon=True).start()

    def _work(self, run_id: str, unit: UnitId) -> None:
        with suppress(Stopped):
            _work_until_closed(self._run_of(run_id), unit)
        with self._changed:
            self._running -= 1
            self._changed.notify()

    def _is_busy(self) -> bool:
        used = time.process_time()
        with self._changed:
            is_idle = self._changed.wait_for(lambda: not self._running, _LOOK_SECONDS)
        return not is_idle and time.process_time() - used > _LOOK_SECONDS / 2


def _work_until_closed(run: Run, unit: UnitId) -> None:
    try:
        run.work_with_retries(unit)
    except BaseException as error:
        # Nothing would ever take the unit over, so the run must end here.
        log.error("%s ended unexpectedly", unit, exc_info=not isinstance(error, MemoryError))
        run.store.end(Result.failure(run.job.id, run.job.recipe.name, f"{unit} ended with {type(error).__name__}"))
