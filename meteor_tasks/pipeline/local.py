"""Runs recipes in this process, on threads."""

import logging
import os
import queue
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TypeVar

from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.ledger import Ledger
from meteor_tasks.pipeline.local_state import SqliteChanges, exclusively
from meteor_tasks.pipeline.report import Result
from meteor_tasks.pipeline.run import Run, abort
from meteor_tasks.pipeline.session import Session
from meteor_tasks.pipeline.units import Outcome, Unit
from meteor_tasks.plugin import Part, Permanent
from meteor_tasks.plugin.errors import Stopped

T = TypeVar("T")
log = logging.getLogger(__name__)

RUNS_AT_ONCE = 4
#: Batches in flight for one run, each of which is held in memory.
WINDOW = 8


class LocalSession(Session):
    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__(jobs)
        self._waiting: deque[Job] = deque()
        self._stores: dict[str, MemoryStore] = {}
        self._ended: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._changes = SqliteChanges()

    def start(self) -> None:
        self._waiting.extend(self.checked())
        self._start_more()

    def poll(self, seconds: float) -> None:
        with suppress(queue.Empty):
            result = self._ended.get(timeout=seconds)
            self.results[result.id] = result
            self._stores.pop(result.id).close()
            self._start_more()

    def ledgers(self) -> list[Ledger]:
        return [store.peek() for store in self._stores.values()]

    def cancel(self) -> None:
        self._waiting.clear()
        self.cancel_unstarted(self._stores)
        for store in self._stores.values():
            abort(store, "cancelled", store.run.job.settings, cancelled=True)

    def close(self) -> None:
        self._changes.close()

    def _start_more(self) -> None:
        while self._waiting and len(self._stores) < RUNS_AT_ONCE:
            job = self._waiting.popleft()
            try:
                self._stores[job.id] = MemoryStore(job, self._changes, self._ended.put)
            except (Permanent, OSError) as error:
                self.refuse(job, str(error))
            else:
                self._stores[job.id].update(Ledger.start)


class MemoryStore:
    """A `RunStore` that gives each ready unit a thread. Staged data goes to a temporary file."""

    def __init__(self, job: Job, changes: SqliteChanges, on_end: Callable[[Result], None]) -> None:
        self._resources = ExitStack()
        if not job.options.dry_run:
            self._resources.enter_context(exclusively(job.recipe))
        ledger = job.new_ledger()
        ledger.client, ledger.window, ledger.started_at = "local", min(ledger.window, WINDOW), time.time()
        # The cap is there to keep Redis from filling up.
        ledger.max_staged = 2**62
        self._ledger = ledger.to_json()
        self._on_end = on_end
        self._has_ended = False
        self._lock = threading.Lock()
        self._blobs: dict[str, bytes] = {}
        self._parts: Sequence[Part] = ()
        self._outcomes: dict[str, Outcome] = {}
        self._spool = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._spooled: dict[str, tuple[int, int]] = {}
        self.run = Run(job, self, changes)

    def close(self) -> None:
        self.run.close()
        with self._lock:
            self._blobs.clear()
            self._resources.close()

    def peek(self) -> Ledger:
        ledger = Ledger.from_json(self._ledger)
        ledger.begin(time.monotonic())
        return ledger

    def read(self) -> Ledger:
        if self._has_ended:
            raise Stopped
        return self.peek()

    def update(self, change: Callable[[Ledger], T]) -> tuple[T, Ledger]:
        with self._lock:
            ledger = self.read()
            effects = ledger.begin(time.monotonic())
            value = change(ledger)
            self._ledger = ledger.to_json()
            for name, outcome in effects.outcomes.items():
                if outcome:
                    self._outcomes[name] = outcome
                else:
                    self._outcomes.pop(name, None)
            for blob in effects.unused_blobs:
                self._blobs.pop(blob, None)
        for unit in effects.ready:
            self.send(ledger, unit)
        return value, ledger

    def send(self, ledger: Ledger, unit: Unit, delay: float = 0) -> None:
        timer = threading.Timer(delay, self._work, [unit.name])
        timer.daemon = True
        timer.start()

    def put(self, name: str, data: bytes, *, staged: bool = False) -> int:
        with self._lock:
            if self._has_ended:
                raise Stopped
            if not staged:
                self._blobs[name] = data
                return len(data)
            try:
                self._spooled[name] = (len(data), self._spool.tell())
                self._spool.write(data)
                self._spool.flush()
            except OSError as error:
                raise Permanent(f"cannot keep the output in {tempfile.gettempdir()}: {error.strerror}") from None
        return len(data)

    def get(self, name: str, *, staged: bool = False) -> bytes:
        if staged and not self._has_ended:
            return os.pread(self._spool.fileno(), *self._spooled[name])
        if (data := self._blobs.get(name)) is None:
            raise Stopped
        return data

    def put_parts(self, plan: str, parts: Sequence[Part]) -> None:
        self._parts = parts

    def part(self, plan: str, number: int) -> Part:
        return self._parts[number]

    def outcomes(self, prefix: str = "") -> dict[str, Outcome]:
        with self._lock:
            return {name: outcome for name, outcome in self._outcomes.items() if name.startswith(prefix)}

    def outcome(self, name: str) -> Outcome | None:
        return self._outcomes.get(name)

    def end(self, result: Result) -> bool:
        with self._lock:
            is_first, self._has_ended = not self._has_ended, True
        if is_first:
            self._on_end(result)
        return is_first

    def _work(self, name: str) -> None:
        try:
            self.run.work_and_retry(name)
        except BaseException as error:
            # Nothing would ever take the unit over, so the run must end here.
            log.exception("%s ended unexpectedly", name)
            why = f"{name} ended with {type(error).__name__}"
            self.end(Result.failure(self.run.job.id, self.run.job.recipe.name, why))
