"""The change state of local runs."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from meteor_tasks.pipeline.changes.store import FORMAT
from meteor_tasks.plugin import Permanent, chunks
from meteor_tasks.recipe.settings import state_folder

_PAGE = 500


class SqliteChanges:
    """A `ChangeStore` in the user's state folder. The file is made when something is first saved."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def get(self, table: str, keys: Sequence[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        # Many tables are empty, and asking that is far cheaper than looking up each key.
        if keys and self._select("SELECT 1 FROM entries WHERE key = ? LIMIT 1", table):
            for page in chunks(keys, _PAGE):
                query = f"SELECT urn, entry FROM entries WHERE key = ? AND urn IN ({','.join('?' * len(page))})"
                found.update(self._select(query, table, *page))
        return found

    def put(self, table: str, values: Mapping[str, bytes | None]) -> None:
        if not values:
            return
        with self._database() as database, database:
            kept = [(table, key, value) for key, value in values.items() if value]
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", kept)
            gone = [(table, key) for key, value in values.items() if not value]
            database.executemany("DELETE FROM entries WHERE key = ? AND urn = ?", gone)

    def scan(self, table: str) -> Iterator[tuple[str, bytes]]:
        query, last = f"SELECT urn, entry FROM entries WHERE key = ? AND urn > ? ORDER BY urn LIMIT {_PAGE}", ""
        while page := self._select(query, table, last):
            yield from page
            last = page[-1][0]

    def drop(self, table: str) -> None:
        with self._database() as database, database:
            database.execute("DELETE FROM entries WHERE key = ?", [table])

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
    if version < FORMAT:
        with database:
            database.execute("BEGIN IMMEDIATE")
            table = "entries (key TEXT, urn TEXT, entry BLOB NOT NULL, PRIMARY KEY (key, urn)) WITHOUT ROWID"
            database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            # Format 1 left its version out of its tables' names, which were hexadecimal.
            database.execute("UPDATE entries SET key = 'v1:' || key WHERE key NOT LIKE 'v%'")
            database.execute(f"PRAGMA user_version = {FORMAT}")
    return database
