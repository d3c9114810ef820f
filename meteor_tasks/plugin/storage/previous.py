"""Reading a snapshot's output back, for `SnapshotSink.previous`. A record's URN is found without parsing it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import orjson
import yaml

from meteor_tasks.model.record import Record
from meteor_tasks.plugin.base import Stored
from meteor_tasks.plugin.errors import Permanent
from meteor_tasks.plugin.storage.files import decode, open_text, read_start, unreadable
from meteor_tasks.plugin.storage.output import holds_anything

#: No record that we write is longer, so a longer line or item is damage, and is not held whole.
_MAX_BYTES = 128 * 2**20
#: As we write it, unless it needs an escape or is not ASCII.
_JSON_URN = re.compile(rb'"entity":\{"urn":"([ !#-\[\]-~]*)"')
#: As the file sink writes it, unless it needs quotes or is folded.
_YAML_URN = re.compile(rb"\n    urn: (urn:[!-~]+)\n(?!     )")


def previous_records(path: Path) -> Iterator[Stored] | None:
    """`SnapshotSink.previous` for a local file of NDJSON or YAML, also as an editor has saved it."""
    if not holds_anything(path):
        return iter(())
    return _stored(_lines_of(path)) if os.access(path, os.R_OK) else None


def stored_in(file: IO[bytes]) -> Iterator[Stored]:
    """The records of an open file, which it closes."""
    with file:
        yield from _stored(iter(partial(file.readline, _MAX_BYTES), b""))


def _lines_of(path: Path) -> Iterator[bytes]:
    text = None
    try:
        # A file that is no text as a whole may still have lines that are.
        with suppress(Permanent):
            text = None if read_start(path, 2) in (b'{"', b"- ") else open_text(path)
        if text:
            with text:
                cast(TextIOWrapper, text).reconfigure(errors="replace")
                yield from map(str.encode, iter(partial(text.readline, _MAX_BYTES), ""))
        else:
            with path.open("rb", buffering=2**20) as file:
                yield from iter(partial(file.readline, _MAX_BYTES), b"")
    except OSError as error:
        raise unreadable(path, error) from None


def _stored(lines: Iterator[bytes]) -> Iterator[Stored]:
    """The lines are those of NDJSON, or of one YAML list."""
    first = next((line for line in lines if line.strip() and not line.startswith((b"#", b"---"))), b"")
    if first.startswith(b"- "):
        for item in _yaml_items(chain([first], lines)):
            load = partial(_record, _parse_yaml_item, item)
            yield Stored(found[1].decode() if (found := _YAML_URN.search(item)) else _urn_of(load), load)
    elif first:
        for line in chain([first], lines):
            if not line.isspace():
                yield Stored(urn_in(line), partial(record_in, line), line)


def urn_in(line: bytes) -> str:
    """Of a line of Record JSON. Empty if it has none."""
    found = _JSON_URN.search(line)
    # Edges come first, and the same text in their properties would be nested deeper.
    if found and line.count(b"{", 0, at := found.start()) == line.count(b"}", 0, at) + 1:
        return found[1].decode()
    return _urn_of(partial(record_in, line))


def record_in(line: bytes) -> Record:
    """Of a stored line, which may be damaged. Raises `ValueError` if it is."""
    return _record(orjson.loads, line)


def _urn_of(load: Callable[[], Record]) -> str:
    with suppress(ValueError):
        return load().entity.urn
    return ""


def _record(parse: Callable[[str], Any], data: bytes) -> Record:
    try:
        record = Record.from_json(orjson.dumps(parse(decode(data, "the output"))))
    except (Permanent, LookupError, TypeError, AttributeError, RecursionError, yaml.YAMLError):
        raise ValueError("not a record") from None
    entity, ends = record.entity, [end for it in record.edges for end in it.triple]
    is_text = all(isinstance(word, str) for word in (entity.urn, entity.type, *ends))
    if not (entity.urn and is_text and isinstance(entity.properties, dict)):
        raise ValueError("not a record")
    return record


def _yaml_items(lines: Iterable[bytes]) -> Iterator[bytes]:
    item = bytearray()
    for line in lines:
        if item and (line.startswith(b"- ") or len(item) > _MAX_BYTES):
            yield bytes(item)
            item.clear()
        item += line
    yield bytes(item)


def _parse_yaml_item(text: str) -> Any:
    return yaml.load(text, yaml.CSafeLoader)[0]
