"""Shares out the units of local runs: a process takes the next one only while its core has time to spare.

Python's threads take turns on one core. So work that mostly waits all starts in one process, and work that keeps a core
busy stays in the backlog, for another process to take.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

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
#: Rather than read more heavy parts than this at once, a process waits for another to start.
_HEAVY_PARTS_EACH = 2


def going(runs: dict[str, Run], id: str) -> Run:
    if not (run := runs.get(id)):
        raise Stopped
    return run


class _Waiting(NamedTuple):
    due: Due
    since: float
    #: Whether it is a part that will keep a core busy, once its server has answered.
    is_heavy: bool


class Backlog:
    """A part first waits for its server, so one process would seem to have time for them all. It would then do their
    work alone while the other cores idle. So a process that is reading a run's parts leaves some for the others.

    `while_leaving_parts` is called in the parent again and again while it does so, and may start children.
    """

    def __init__(self, while_leaving_parts: Callable[[], None] = lambda: None) -> None:
        self._while_leaving_parts = while_leaving_parts
        self._waiting: list[_Waiting] = []
        self._changed = threading.Condition()
        self._is_closed = False
        #: A process is known by its `Child`, and the parent by None.
        self._processes: set[object] = {None}
        self._most_processes = 1
        #: Who reads each part, and since when. The latest comes last.
        self._readers: dict[Due, tuple[object, float]] = {}

    def expect(self, processes: int) -> None:
        """So many may come to take units, the parent included."""
        with self._changed:
            self._most_processes = processes
            self._changed.notify_all()

    def put(self, due: Due, *, is_heavy: bool = False) -> None:
        with self._changed:
            self._waiting.append(_Waiting(due, time.monotonic(), is_heavy))
            self._changed.notify_all()

    def take(self, child: object = None) -> Due | None:
        """Waits for a unit. None once the backlog is closed."""
        with self._changed:
            self._processes.add(child)
            while not self._is_closed:
                if found := next((it for it in self._waiting if not self._is_left_for_others(it, child)), None):
                    self._waiting.remove(found)
                    if found.due[1].step is Step.EXTRACT:
                        self._readers[found.due] = child, time.monotonic()
                        self._changed.notify_all()
                    return found.due
                if self._waiting and not child:
                    self._while_leaving_parts()
                self._changed.wait(_LOOK_SECONDS if self._waiting else None)
            return None

    def end_part(self, due: Due) -> None:
        with self._changed:
            self._readers.pop(due, None)
            self._changed.notify_all()

    def _is_left_for_others(self, waiting: _Waiting, process: object) -> bool:
        run_id, unit = waiting.due
        readers = [it for (run, _), it in self._readers.items() if run == run_id]
        own, count = sum(reader is process for reader, _ in readers), len(self._processes)
        if unit.step is not Step.EXTRACT or not own:
            return False
        if waiting.is_heavy and count < self._most_processes and own >= min(count, _HEAVY_PARTS_EACH):
            return True
        # Neighbouring parts tend to be alike, as when a schema of views fills several. So the processes take turns.
        latest, taken_at = readers[-1]
        return count > 1 and latest is process and time.monotonic() < max(waiting.since, taken_at) + _TURN_SECONDS

    def waits(self) -> list[float]:
        """How many seconds each unit has waited."""
        with self._changed:
            return [time.monotonic() - it.since for it in self._waiting]

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


class Taker:
    """One for each process. It gives each unit a thread. `run_of` raises `Stopped` for a run that has ended."""

    def __init__(self, run_of: Callable[[str], Run], end_part: Callable[[Due], None]) -> None:
        self._run_of, self._end_part = run_of, end_part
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
        if unit.step is Step.EXTRACT:
            self._end_part((run_id, unit))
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
