"""Shares out the units of local runs: a process takes the next one only while its core has time to spare.

Python's threads take turns on one core. So work that mostly waits all starts in one process, and work that keeps a core
busy stays in the backlog, for another process to take.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from meteor_tasks.pipeline.ledger.step import Step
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
#: How long a part is left for another process than the one that took the part before it.
_TURN_SECONDS = 0.1


def going(runs: dict[str, Run], id: str) -> Run:
    if not (run := runs.get(id)):
        raise Stopped
    return run


class Backlog:
    """Neighbouring parts go to different processes, unless that would hold one up for long.

    They tend to be alike, as when a schema of views fills several. Each first waits on its server, so one process would
    seem to have time for them all, and would then trace them alone while the others idle.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[float, Due]] = []
        self._changed = threading.Condition()
        self._is_closed = False
        self._is_shared = False
        #: The child that took the latest part, or None for the parent.
        self._last_taker: object = None

    def put(self, due: Due) -> None:
        with self._changed:
            self._waiting.append((time.monotonic(), due))
            self._changed.notify_all()

    def take(self, has_work: bool, child: object = None) -> Due | None:
        """Waits for a unit. None once the backlog is closed. A process that has no work leaves nothing for others."""
        with self._changed:
            self._is_shared |= child is not None
            while not self._is_closed:
                gives_way = has_work and self._is_shared and child is self._last_taker
                recent = time.monotonic() - _TURN_SECONDS
                for place, (since, (_, unit)) in enumerate(self._waiting):
                    if unit.step is Step.EXTRACT:
                        if gives_way and since > recent:
                            continue
                        self._last_taker = child
                        self._changed.notify_all()
                    return self._waiting.pop(place)[1]
                self._changed.wait(self._waiting[0][0] - recent if self._waiting else None)
            return None

    def waits(self) -> list[float]:
        """How many seconds each unit has waited."""
        with self._changed:
            return [time.monotonic() - since for since, _ in self._waiting]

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

    def take_all(self, take: Callable[[bool], Due | None], while_busy: Callable[[], None] = lambda: None) -> None:
        """Returns at once, and goes on until `take` gives None. That is told whether a unit is still running."""

        def loop() -> None:
            while due := take(bool(self._running)):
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
