"""Reading the wanted parts of a JSON file that is too large to hold whole."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from meteor_tasks.plugin import Permanent, read_text
from meteor_tasks.plugin.storage import open_text, too_large, unreadable

#: Which keys of an object to keep, each with the shape of its value. `*` stands for any key. None keeps all.
Shape = dict[str, "Shape"] | None

MAX_BYTES = 2**30
_CHUNK = 2**18
_SPACE = re.compile(r"[ \t\r\n]*")
#: What follows a whole value. Without it, `1.5` may be the start of `1.5e3`.
_END = re.compile(r"[ \t\r\n,:\]}]")
_SURROGATE = re.compile(r"\\u[dD]")
#: An escape of half a character, which no record can hold. The first group is an escape that is fine.
_HALF_CHARACTER = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")


def _integer(text: str) -> int | float:
    """A record's whole numbers have 64 bits."""
    return number if -(2**63) <= (number := int(text)) < 2**64 else float(text)


# dbt writes NaN and Infinity, though JSON has neither.
_DECODER = json.JSONDecoder(parse_int=_integer, parse_constant=lambda _: None)


def read_json(path: Path, shape: Shape) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large(path, MAX_BYTES)
        with open_text(path) as file:
            reader = _Reader(file)
            value = reader.value(shape)
            reader.take("")
            return value
    except OSError as error:
        raise unreadable(path, error) from None
    except RecursionError:
        raise Permanent(f"{path} is nested too deeply") from None
    except ValueError:
        raise _fault(path) from None


class _Reader:
    """Python's parser reads each value that fits in the text at hand. A larger one is read member by member."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at, self._is_all = file, "", 0, False

    def value(self, shape: Shape) -> Any:
        first = self._peek()
        while True:
            with suppress(json.JSONDecodeError):
                value, end = _DECODER.raw_decode(self._text, self._at)
                if self._is_all or _END.match(self._text, end):
                    start, self._at = self._at, end
                    return _kept(self._with_whole_characters(value, start, end), shape)
            if first == "{":
                return dict(self._members(shape))
            if first == "[":
                return [self.value(shape) for _ in self._items("]")]
            if self._is_all or (first != '"' and _END.search(self._text, self._at)):
                raise ValueError
            self._read(len(self._text))

    def take(self, sign: str) -> None:
        if self._peek() != sign:
            raise ValueError
        self._at += 1

    def _members(self, shape: Shape) -> Iterator[tuple[str, Any]]:
        for _ in self._items("}"):
            if not isinstance(key := self.value(None), str):
                raise ValueError
            self.take(":")
            if shape is None or key in shape or "*" in shape:
                yield key, self.value(shape and shape.get(key, shape.get("*")))
            else:
                self.value({})

    def _items(self, closing: str) -> Iterator[None]:
        """Stops before each item, for the caller to read it."""
        self._at += 1
        if self._peek() != closing:
            yield
            while self._peek() != closing:
                self.take(",")
                yield
        self._at += 1

    def _peek(self) -> str:
        """The next character that is not a space, with a chunk of text at hand after it. Empty at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._is_all or len(self._text) - self._at >= _CHUNK:
                return self._text[self._at : self._at + 1]
            self._read(_CHUNK)

    def _read(self, size: int) -> None:
        more = self._file.read(size)
        self._text, self._at, self._is_all = self._text[self._at :] + more, 0, not more

    def _with_whole_characters(self, value: Any, start: int, end: int) -> Any:
        if not _SURROGATE.search(self._text, start, end):
            return value
        return _DECODER.decode(_HALF_CHARACTER.sub(lambda found: found[1] or "?", self._text[start:end]))


def _kept(value: Any, shape: Shape) -> Any:
    if shape is None or not isinstance(value, dict):
        return [_kept(item, shape) for item in value] if shape is not None and isinstance(value, list) else value
    members, others = {}, shape.get("*")
    for key in value if "*" in shape else filter(shape.__contains__, value):
        inner = shape.get(key, others)
        # The parser makes the keys anew for each value that it reads.
        members[sys.intern(key)] = value[key] if inner is None else _kept(value[key], inner)
    return members


def _fault(path: Path) -> Permanent:
    """The reader does not count lines, so the whole file is parsed to find the position."""
    with suppress(MemoryError, RecursionError, ValueError):
        try:
            json.loads(read_text(path, MAX_BYTES), object_pairs_hook=lambda _: None)
        except json.JSONDecodeError as error:
            return Permanent(f"{path}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}")
    return Permanent(f"{path}: not valid JSON")
