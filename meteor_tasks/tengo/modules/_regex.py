"""Regular expressions: RE2 finds the matches, and Go's rules say what is made of them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import MappingProxyType
from typing import Any

import re2

from meteor_tasks.tengo.errors import LimitError, ScriptError
from meteor_tasks.tengo.limits import Output, allow_array, tick
from meteor_tasks.tengo.spelling import runes, utf8, valid_runes
from meteor_tasks.tengo.values import Array, Value

_LONGEST_PATTERN = 2**18
#: A search cannot be interrupted, and at worst takes the size of the compiled pattern times that of the text.
_MOST_STEPS = 10**9
_REFERENCE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)})")


class Regex:
    def __init__(self, pattern: bytes) -> None:
        if len(pattern) > _LONGEST_PATTERN:
            raise LimitError(f"a regular expression is longer than {_LONGEST_PATTERN:,} bytes")
        options = re2.Options()
        options.log_errors = False
        try:
            self._compiled = re2.compile(pattern, options)
        except re2.error as error:
            reason = error.args[0]
            raise ScriptError(
                f"bad regular expression: {valid_runes(reason) if type(reason) is bytes else reason}"
            ) from None
        self._groups: dict[bytes, int] = self._compiled.groupindex
        self._longest_text = _MOST_STEPS // self._compiled.programsize

    def match(self, text: bytes) -> bool:
        return self._search(text, 0) is not None

    def find(self, text: bytes, count: int = 1) -> Array | None:
        matches = islice(self._matches(text), None if count < 0 else count)
        found = [Array([_group(text, *match.span(n)) for n in range(self._compiled.groups + 1)]) for match in matches]
        return Array(found) if found else None

    def replace(self, text: bytes, template: bytes) -> bytes:
        pieces = self._pieces(runes(template))
        output, at = Output(), 0
        for match in self._matches(text):
            output.write(text[at : match.start()])
            for piece in pieces:
                output.write(piece if isinstance(piece, bytes) else match[piece] or b"")
            at = match.end()
        output.write(text[at:])
        return bytes(output)

    def split(self, text: bytes, count: int = -1) -> Array:
        if not count or not text:
            return Array([b""] if count and self._compiled.pattern else [])
        pieces: list[bytes] = []
        at = start = 0
        for match in islice(self._matches(text), None if count < 0 else count):
            if len(pieces) == count - 1:
                break
            start = match.start()
            if match.end():
                pieces.append(text[at:start])
                allow_array(len(pieces))
            at = match.end()
        return Array(pieces if start == len(text) else [*pieces, text[at:]])

    def _search(self, text: bytes, start: int) -> Any:
        if len(text) > self._longest_text:
            raise LimitError(f"this regular expression can search at most {self._longest_text:,} bytes")
        return self._compiled.search(text, start)

    def _matches(self, text: bytes) -> Iterator[Any]:
        """An empty match right after another match does not count."""
        at, last_end = 0, -1
        while at <= len(text) and (match := self._search(text, at)):
            tick()
            start, end = match.span()
            if end > start or start != last_end:
                yield match
            last_end = end
            at = end if end > start else end + (len(utf8(runes(text[end : end + 4])[:1])) or 1)

    def _pieces(self, template: str) -> list[bytes | int]:
        """The template as literal text and the numbers of groups. An unknown group stands for nothing."""
        pieces: list[bytes | int] = []
        at = 0
        for found in _REFERENCE.finditer(template):
            tick()
            pieces.append(utf8(template[at : found.start()] + (found[1] or "")))
            name, at = found[2] or found[3] or "", found.end()
            number = int(name) if re.fullmatch("0|[1-9][0-9]{0,7}", name) else self._groups.get(utf8(name))
            if number is not None and number <= self._compiled.groups:
                pieces.append(number)
        return [*pieces, utf8(template[at:])]


regex = lru_cache(maxsize=128)(Regex)


def _group(text: bytes, begin: int, end: int) -> Value:
    if begin < 0:
        raise ScriptError("a group of the regular expression took no part in the match")
    tick()
    return MappingProxyType({b"text": text[begin:end], b"begin": begin, b"end": end})
