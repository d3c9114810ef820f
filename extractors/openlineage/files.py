"""Finds the files of events, and cuts each into JSON values."""

import gzip
import json
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TextIO

from meteor_tasks.extractors.openlineage.buckets import bucket_at
from meteor_tasks.plugin import Context, Permanent, Rejected, parallel_map
from meteor_tasks.plugin.storage import Location, open_text, read_start, unreadable

#: The most characters of one event, or of one JSON array of them.
MAX_VALUE_LENGTH = 2**28

_EVENTS = re.compile(r"[^.]+|.+\.(json|jsonl|ndjson|log|txt)(\.\d+)?(\.gz)?", re.I)
_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder()


def values_under(ctx: Context, config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each value with its file and line. What cannot be read is named, and the rest still come."""
    path = config["path"]
    files = _on_disk(ctx, path) if isinstance(path, Path) else _in_bucket(ctx, path, config)
    for name, file in files:
        try:
            with _open(file) as text:
                ctx.warn_count("files of events are empty", int(not file.stat().st_size))
                for line, chunk in _chunks(text):
                    ctx.check_cancelled()
                    yield from _values(ctx, name, line, chunk)
        except (Permanent, OSError, EOFError, UnicodeError, zlib.error) as error:
            ctx.skip(name, str(error).replace(str(file), "it"))


def _on_disk(ctx: Context, path: Path) -> Iterator[tuple[str, Path]]:
    if not path.is_dir():
        read_start(path, 1)  # A path that is wrong fails the run at once.
        yield str(path), path
        return
    walk = os.walk(path, onerror=lambda error: ctx.skip("a folder", unreadable(Path(error.filename), error)))
    inside = sorted(os.path.relpath(Path(folder, name), path) for folder, _, names in walk for name in names)
    yield from ((str(path / name), path / name) for name in _of_events(ctx, inside))


def _in_bucket(ctx: Context, url: str, config: Mapping[str, Any]) -> Iterator[tuple[str, Path]]:
    location = Location.parse(url)
    assert location
    bucket, prefix = bucket_at(ctx, location, config), location.path[1:]
    with closing(bucket.client), tempfile.TemporaryDirectory() as folder:

        def fetch(numbered: tuple[int, str]) -> tuple[str, Path | None]:
            name, file = str(location._replace(path=f"/{numbered[1]}")), Path(folder, str(numbered[0]))
            try:
                ctx.retry(lambda: bucket.fetch(numbered[1], file))
            except (Permanent, Rejected) as error:
                ctx.skip(name, error)
                return name, None
            return name, file

        keys, start = ctx.retry(lambda: sorted(bucket.keys(prefix))), f"{prefix}/".lstrip("/")
        inside = [key.removeprefix(start) for key in keys if key.startswith(start) and not key.endswith("/")]
        keys = [prefix] if prefix in keys else [start + name for name in _of_events(ctx, inside)]
        for name, file in parallel_map(fetch, enumerate(keys), config["concurrency"]):
            if file:
                yield name, file
                file.unlink()


def _of_events(ctx: Context, paths: Iterable[str]) -> Iterator[str]:
    for path in (path for path in paths if "/." not in f"/{path}"):
        if _EVENTS.fullmatch(path.rpartition("/")[2]):
            yield path
        else:
            ctx.warn_count("files were skipped, since their names do not end in .json, .jsonl, .ndjson, .log or .txt")


def _open(file: Path) -> TextIO:
    return gzip.open(file, "rt", encoding="utf-8-sig") if read_start(file, 2) == b"\x1f\x8b" else open_text(file)


def _chunks(text: TextIO) -> Iterator[tuple[int, str]]:
    """Runs of lines, each with the number of its first. A run ends before the next event, so a broken one is alone."""
    lines: list[str] = []
    first = length = indent = 0
    is_array = False
    for number, line in enumerate(iter(lambda: text.readline(MAX_VALUE_LENGTH + 1), ""), 1):
        start = _NOT_SPACE.search(line)
        if start and (not lines or (start[0] == "{" and start.start() <= indent and not is_array)):
            if lines:
                yield first, "".join(lines)
            lines, first, length, indent = [], number, 0, start.start()
            is_array = bool(re.match(r"\s*\[\s*([{\]]|\Z)", line))
        if start or lines:
            lines.append(line)
        if (length := length + len(line)) > MAX_VALUE_LENGTH:
            raise Permanent(f"the value at line {first} is longer than the limit of {MAX_VALUE_LENGTH:,} characters")
    if lines:
        yield first, "".join(lines)


def _values(ctx: Context, name: str, line: int, chunk: str) -> Iterator[tuple[str, Any]]:
    at = counted = 0
    while start := _NOT_SPACE.search(chunk, at):
        line, counted = line + chunk.count("\n", counted, start.start()), start.start()
        try:
            value, at = _DECODER.raw_decode(chunk, counted)
        except json.JSONDecodeError as error:
            line += chunk.count("\n", counted, min(error.pos, len(chunk.rstrip())))
            ctx.skip(f"{name}:{line}", f"it is not JSON: {error.msg.removesuffix(' at').lower()}")
            return
        except (RecursionError, ValueError):
            ctx.skip(f"{name}:{line}", "it is nested too deeply, or has too long a number")
            return
        if isinstance(value, list):
            yield from ((f"{name}:{line}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{name}:{line}", value
