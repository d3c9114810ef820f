"""Shares the work of a large build between this process and a few more."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from meteor_tasks import room
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.errors import CatalogError
from meteor_tasks.catalog.heap import collect_rarely
from meteor_tasks.catalog.store.database import Database, reading
from meteor_tasks.site.files import Files

P = ParamSpec("P")
T = TypeVar("T")

#: With fewer records and edges, starting a process takes longer than it saves.
LEAST_ROWS = 3000
_MOST_PROCESSES = 4
#: Assets are read in the order of their URNs, from all over the file. This saves copying a page for each.
_MAP_THE_FILE = "PRAGMA mmap_size = 2000000000"

#: In a helper: the state to read, unless a run was committed after the build began, and the files to write.
_own: list[tuple[State, Files]] = []
_until_it_ends = ExitStack()


class Task(Generic[T]):
    def __init__(self, here: Callable[[], T], there: "Future[list[T]] | None") -> None:
        self._here, self._there, self._result = here, there, list[T]()

    def take_over(self) -> None:
        """Does it in this process, unless a helper has begun."""
        if not self._result and (self._there is None or self._there.cancel()):
            self._result = [self._here()]

    def result(self) -> T:
        self.take_over()
        if not self._result and self._there:
            self._result = self._there.result() or [self._here()]
        return self._result[0]


class Helpers:
    def __init__(self, state: State, files: Files, pool: ProcessPoolExecutor | None) -> None:
        self._state, self._files, self._pool = state, files, pool
        self._tasks: list[Task[Any]] = []

    def start(self, work: Callable[Concatenate[State, Files, P], T], *args: P.args, **kwargs: P.kwargs) -> Task[T]:
        there = self._pool.submit(_help, work, args, kwargs) if self._pool else None
        self._tasks.append(task := Task(lambda: work(self._state, self._files, *args, **kwargs), there))
        return task

    def join_in(self) -> None:
        """Helpers take the tasks from the first on, and this process from the last."""
        for task in reversed(self._tasks):
            task.take_over()


@contextmanager
def helpers_for(state: State, files: Files) -> Iterator[Helpers]:
    state.db.execute(_MAP_THE_FILE)
    path = state.db.value("SELECT file FROM pragma_database_list")
    count = min(room.cores(), _MOST_PROCESSES) - 1
    rows = state.db.value("SELECT (SELECT count(*) FROM records) + (SELECT count(*) FROM record_edges)")
    if not (path and count and rows >= LEAST_ROWS):
        yield Helpers(state, files, None)
        return
    # A connection to SQLite does not survive a fork.
    start = Path(path), _version(state.db), state.at, state.recipes, files
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _begin, start)
    try:
        yield Helpers(state, files, pool)
    except BrokenExecutor:
        raise CatalogError("a process that was writing the site crashed, perhaps for lack of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _version(db: Database) -> list[int]:
    return db.column("SELECT id FROM runs")


def _begin(path: Path, version: list[int], at: int, recipes: Sequence[int] | None, files: Files) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    collect_rarely()
    if (db := _until_it_ends.enter_context(reading(path))) and _version(db) == version:
        db.execute(_MAP_THE_FILE)
        _own.append((State(db, at, recipes), files))


def _end_with_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _help(work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]) -> list[T]:
    return [work(state, files, *args, **kwargs) for state, files in _own]
