"""The site's data files. Each is named after its content, so one that did not change stays, in caches too."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar
from zlib import crc32

import orjson

T = TypeVar("T")

# A page that is opened from disk may load nothing but scripts, so each file is one that hands over a text.
_START, _END = b"Data.receive`", b"`;\n"

#: By key, a value as JSON. A file of these is not parsed whole, neither by a browser nor by the next build.
Lines = dict[str, bytes]
#: Values by key, in files that are sorted by it: the first key and the name of each file.
Table = list[tuple[str, str]]


@dataclass(frozen=True)
class Files:
    folder: Path
    #: Those that an earlier build has finished writing.
    finished: frozenset[str]

    def write(self, text: bytes) -> str:
        """Returns its name. A backtick or a `$` may only stand inside a JSON string, where it can be escaped."""
        text = text.replace(b"`", b"\\u0060").replace(b"$", b"\\u0024")
        name = name_of(text)
        if name not in self.finished:
            # No page asks for a file before it is published, so a new one need not arrive whole.
            try:
                with open(f"{self.folder}/{name}.js", "xb") as file:  # noqa: PTH123 (quicker)
                    file.write(_START + text + _END)
            except FileExistsError:
                replace(self.folder / f"{name}.js", _START + text + _END)
        return name

    def write_json(self, value: object) -> str:
        return self.write(orjson.dumps(value))

    def write_lines(self, lines: Iterable[tuple[str, bytes]]) -> str:
        return self.write(b"\n".join([b"%b\t%b" % (orjson.dumps(key), value) for key, value in lines]))

    def write_table(self, values: Mapping[str, T], size: int, as_json: Callable[[T], bytes] = orjson.dumps) -> Table:
        groups = in_groups(sorted(values), size)
        return [(keys[0], self.write_lines([(key, as_json(values[key])) for key in keys])) for keys in groups]

    def read(self, name: str) -> bytes:
        return (self.folder / f"{name}.js").read_bytes()[len(_START) : -len(_END)]

    def read_lines(self, name: str) -> Lines:
        parts = self.read(name).replace(b"\t", b"\n").split(b"\n")
        return dict(zip(orjson.loads(b"[%b]" % b",".join(parts[::2])), parts[1::2], strict=True))

    def read_table(self, table: Table) -> Lines:
        found: Lines = {}
        for _, name in table:
            found |= self.read_lines(name)
        return found


def in_groups(keys: list[str], size: int) -> Iterator[list[str]]:
    """Of about this size. The keys themselves decide where a group starts, so a new key changes only its own."""
    starts = [0, *(at for at, key in enumerate(keys) if at and not crc32(key.encode()) % size), len(keys)]
    for start, stop in pairwise(starts):
        for first in range(start, stop, 3 * size):
            yield keys[first : min(stop, first + 3 * size)]


def name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def replace(path: Path, content: bytes) -> None:
    """A reader finds the whole file, or what was there before."""
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    unfinished.write_bytes(content)
    unfinished.replace(path)
