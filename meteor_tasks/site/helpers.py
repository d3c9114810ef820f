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
_own: list[tuple[State, Files, "_Claims"]] = []
_until_it_ends = ExitStack()
# A connection to SQLite does not survive a fork.
_SPAWN = multiprocessing.get_context("spawn")


class _Claims:
    """Helpers take the tasks from the first on, and this process from the last.

    Cancelling a task would not do: a pool queues some ahead for its workers, and those cannot be cancelled.
    """

    def __init__(self) -> None:
        #: The numbers of the first and the last task that nobody has.
        self._free = _SPAWN.Array("q", [0, 2**62])

    def take(self, number: int, *, from_the_last: bool) -> bool:
        with self._free.get_lock():
            first, last = self._free[:]
            is_free: bool = number >= first if from_the_last else number <= last
            if is_free:
                self._free[:] = [first, number - 1] if from_the_last else [max(first, number + 1), last]
            return is_free


class Task(Generic[T]):
    def __init__(self, here: Callable[[], T], there: "Future[list[T]] | None") -> None:
        self._here, self._there, self._result = here, there, list[T]()

    def do_here(self) -> None:
        if self._there:
            self._there.cancel()
        self._result = [self._here()]

    def result(self) -> T:
        """After `Helpers.join_in`."""
        self._result = self._result or (self._there and self._there.result()) or [self._here()]
        return self._result[0]


class Helpers:
    def __init__(self, state: State, files: Files, pool: ProcessPoolExecutor | None, claims: _Claims | None) -> None:
        self._state, self._files, self._pool, self._claims = state, files, pool, claims
        self._tasks: list[Task[Any]] = []

    def start(self, work: Callable[Concatenate[State, Files, P], T], *args: P.args, **kwargs: P.kwargs) -> Task[T]:
        there = self._pool.submit(_help, len(self._tasks), work, args, kwargs) if self._pool else None
        self._tasks.append(task := Task(lambda: work(self._state, self._files, *args, **kwargs), there))
        return task

    def join_in(self) -> None:
        """Does in this process the tasks that no helper has begun."""
        for number, task in reversed(list(enumerate(self._tasks))):
            if not self._claims or self._claims.take(number, from_the_last=True):
                task.do_here()


@contextmanager
def helpers_for(state: State, files: Files) -> Iterator[Helpers]:
    state.db.execute(_MAP_THE_FILE)
    path = state.db.value("SELECT file FROM pragma_database_list")
    count = min(room.cores(), _MOST_PROCESSES) - 1
    rows = state.db.value("SELECT (SELECT count(*) FROM records) + (SELECT count(*) FROM record_edges)")
    if not (path and count and rows >= LEAST_ROWS):
        yield Helpers(state, files, None, None)
        return
    claims = _Claims()
    start = Path(path), _version(state.db), state.at, state.recipes, files, claims
    pool = ProcessPoolExecutor(count, _SPAWN, _begin, start)
    try:
        yield Helpers(state, files, pool, claims)
    except BrokenExecutor:
        raise CatalogError("a process that was writing the site crashed, perhaps for lack of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _version(db: Database) -> list[int]:
    return db.column("SELECT id FROM runs")


def _begin(
    path: Path, version: list[int], at: int, recipes: Sequence[int] | None, files: Files, claims: _Claims
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    collect_rarely()
    if (db := _until_it_ends.enter_context(reading(path))) and _version(db) == version:
        db.execute(_MAP_THE_FILE)
        _own.append((State(db, at, recipes), files, claims))


def _end_with_the_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _help(number: int, work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]) -> list[T]:
    return [
        work(state, files, *args, **kwargs) for state, files, claims in _own if claims.take(number, from_the_last=False)
    ]
