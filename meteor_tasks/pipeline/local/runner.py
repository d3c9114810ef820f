"""Runs recipes on this host: on threads, and also in child processes once there is more work than one core can do."""

import logging
import queue
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial

from meteor_tasks import room
from meteor_tasks.pipeline.changes.sqlite import SqliteChanges
from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.ledger.rules import Ledger
from meteor_tasks.pipeline.ledger.state import RunState
from meteor_tasks.pipeline.ledger.units import Unit, UnitId
from meteor_tasks.pipeline.local import notices
from meteor_tasks.pipeline.local.backlog import Backlog, Taker, going
from meteor_tasks.pipeline.local.children import Child
from meteor_tasks.pipeline.local.lock import exclusively
from meteor_tasks.pipeline.local.store import MemoryStore
from meteor_tasks.pipeline.result import Result
from meteor_tasks.pipeline.run import Run, abort, change_run
from meteor_tasks.pipeline.runner import Runner
from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.errors import Stopped

log = logging.getLogger(__name__)

RUNS_AT_ONCE = 4
#: Batches in flight for one run, each of which is held in memory. With many cores, there are two for each.
WINDOW = 8
#: Units that have waited so long between them show that another process would have work.
_LONG_WAIT_SECONDS = 0.2


class LocalRunner(Runner):
    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__(jobs)
        self._waiting: deque[Job] = deque()
        self._going: dict[str, Run] = {}
        self._locks: dict[str, ExitStack] = {}
        self._ended: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._changes = SqliteChanges()
        self._backlog = Backlog(while_leaving_parts=self._add_children)
        self._taker = Taker(partial(going, self._going), self._backlog.end_part)
        self._processes = (jobs and jobs[0].settings.processes) or room.cores()
        self._children: list[Child] = []

    def start(self) -> None:
        self._waiting.extend(self.checked())
        self._backlog.expect(self._processes)
        self._taker.take_all(self._backlog.take, while_busy=self._add_children)
        self._start_more()

    def poll(self, seconds: float) -> None:
        for run in self._going.values():
            if run.job.recipe.timeout:
                change_run(run.store, Ledger.time_out, run.job.settings)
        with suppress(queue.Empty):
            result = self._ended.get(timeout=seconds)
            self.results[result.id] = result
            self._going.pop(result.id).close()
            self._locks.pop(result.id).close()
            self._start_more()

    def ledgers(self) -> list[Ledger]:
        ledgers = []
        for run in self._going.values():
            with suppress(Stopped):
                ledgers.append(run.store.read())
        return ledgers

    def cancel(self) -> None:
        self._waiting.clear()
        self.cancel_unstarted(self._going)
        for run in self._going.values():
            abort(run.store, "cancelled", run.job.settings, cancelled=True)

    def close(self) -> None:
        self._backlog.close()
        for child in self._children:
            child.dismiss()
        for job in self.jobs:
            if job.id in self.results:
                notices.tell(job, self.results[job.id], self._changes)
        self._changes.close()
        for child in self._children:
            child.close()

    def _start_more(self) -> None:
        while self._waiting and len(self._going) < RUNS_AT_ONCE:
            job = self._waiting.popleft()
            try:
                self._start(job)
            except Permanent as error:
                self.refuse(job, str(error))
            except OSError as error:
                self.refuse(
                    job, f"cannot keep the output in a temporary file ({tempfile.tempdir or 'TMPDIR'}): {error}"
                )

    def _start(self, job: Job) -> None:
        state = job.new_state()
        state.client, state.started_at = "local", time.time()
        state.window = min(state.window, max(WINDOW, 2 * self._processes))
        # The cap is there to keep Redis from filling up.
        state.max_staged = 2**62
        with ExitStack() as lock:
            if not job.options.dry_run:
                lock.enter_context(exclusively(job.recipe))
            store = MemoryStore(self._place, self._ended.put, on_news=partial(notices.tell_news, job))
            self._locks[job.id] = lock.pop_all()
        self._going[job.id] = Run(job, store, self._changes)
        store.start(state)

    def _place(self, run: RunState, unit: UnitId) -> None:
        """Any process can do a part or a batch, unless it is for this one's own output, such as the console."""
        if self._processes > 1 and unit.step.once_for in ("part", "batch") and not run.is_local(Unit(*unit)):
            self._backlog.put((run.id, unit), is_heavy=run.has_heavy_parts)
        else:
            self._taker.start((run.id, unit))

    def _add_children(self) -> None:
        """The processes double each time, and then the new ones get their turn at the backlog."""
        waits, count = self._backlog.waits(), 1 + len(self._children)
        if sum(waits) > _LONG_WAIT_SECONDS and count < self._processes and all(child.is_up for child in self._children):
            most = min(self._processes, room.processes_in_memory())
            try:
                for _ in range(min(len(waits), count, most - count)):
                    self._children.append(Child(self._backlog, self._going))
            except OSError as error:
                log.warning("no child process could be started, so the work goes on without it: %s", error)
                most = self._processes = count
            self._backlog.expect(most)
