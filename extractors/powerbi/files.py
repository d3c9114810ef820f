"""Reads a project's files. An error names the file, and quotes nothing of it."""

from collections.abc import Collection, Iterator
from pathlib import Path

import orjson

from meteor_tasks.plugin import Rejected, read_text
from meteor_tasks.plugin.http import JsonObject

MAX_FILE_BYTES = 256 * 2**20


def files_in(folder: Path, suffix: str, skipped: Collection[str] = ()) -> Iterator[Path]:
    """At any depth, outside the `skipped` folders. Unlike `rglob`, it raises for a folder that cannot be read."""
    for path in sorted(it for it in folder.iterdir() if not it.name.startswith(".")):
        if path.suffix == suffix:
            yield path
        elif path.is_dir() and path.name not in skipped:
            yield from files_in(path, suffix, skipped)


def read_json(path: Path) -> JsonObject:
    try:
        found = orjson.loads(read_text(path, MAX_FILE_BYTES))
    except orjson.JSONDecodeError as error:
        raise Rejected(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    if not isinstance(found, dict):
        raise Rejected(f"{path}: must hold a JSON object")
    return found
