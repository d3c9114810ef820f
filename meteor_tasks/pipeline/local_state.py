"""What local runs keep between them: the change state, and which recipes are running."""

import fcntl
import os
import sqlite3
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from meteor_tasks.pipeline.changes import FORMAT
from meteor_tasks.plugin import Permanent
from meteor_tasks.recipe.model import Recipe
from meteor_tasks.recipe.settings import state_folder

_PAGE = 500


class SqliteChanges:
    """A `ChangeStore` in the user's state folder. The file is made when something is first saved."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def get(self, key: str, urns: Sequence[str]) -> dict[str, bytes]:
        query = f"SELECT urn, entry FROM entries WHERE key = ? AND urn IN ({','.join('?' * len(urns))})"
        return dict(self._select(query, key, *urns))

    def put(self, key: str, entries: dict[str, bytes | None]) -> None:
        with self._database() as database, database:
            kept = [(key, urn, entry) for urn, entry in entries.items() if entry]
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", kept)
            gone = [(key, urn) for urn, entry in entries.items() if not entry]
            database.executemany("DELETE FROM entries WHERE key = ? AND urn = ?", gone)

    def scan(self, key: str) -> Iterator[tuple[str, bytes]]:
        query, last = f"SELECT urn, entry FROM entries WHERE key = ? AND urn > ? ORDER BY urn LIMIT {_PAGE}", ""
        while page := self._select(query, key, last):
            yield from page
            last = page[-1][0]

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _select(self, query: str, *values: str) -> list[tuple[str, bytes]]:
        if not os.path.exists(_path()):  # noqa: PTH110 (Path.exists raises for a folder that cannot be entered)
            return []
        with self._database() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                self._connection = self._connection or _connect()
                yield self._connection
        except (sqlite3.Error, OSError) as error:
            raise Permanent(f"the change state in {_path()} cannot be used: {error}") from None


def _path() -> Path:
    return state_folder() / "changes.sqlite"


def _connect() -> sqlite3.Connection:
    state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    database = sqlite3.connect(_path(), timeout=60, check_same_thread=False)
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise sqlite3.DatabaseError(f"it has format {version}, from a newer meteor-tasks")
    database.execute("PRAGMA journal_mode = WAL")
    if not version:
        table = "entries (key TEXT, urn TEXT, entry BLOB NOT NULL, PRIMARY KEY (key, urn)) WITHOUT ROWID"
        database.executescript(f"CREATE TABLE IF NOT EXISTS {table}; PRAGMA user_version = {FORMAT}")
    return database


@contextmanager
def exclusively(recipe: Recipe) -> Iterator[None]:
    """Locks one byte of one file for each recipe, which the system frees however the process ends."""
    place = int(recipe.identity[:15], 16)
    try:
        fcntl.lockf(_lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
    except OSError as error:
        if isinstance(error, BlockingIOError):
            raise Permanent("this recipe is already running on this host") from None
        raise Permanent(f"cannot lock {error.filename or 'this recipe'}: {error.strerror}") from None
    try:
        yield
    finally:
        fcntl.lockf(_lock_file(), fcntl.LOCK_UN, 1, place)


@cache
def _lock_file() -> int:
    """Never closed: closing any handle on a file frees all of the process's locks on it."""
    path = Path(tempfile.gettempdir(), f"meteor-tasks-{os.getuid()}.lock")
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
