"""Strings. Offsets and lengths are in bytes."""

import re
from collections.abc import Callable
from functools import partial
from types import MappingProxyType

from meteor_tasks.tengo import spelling
from meteor_tasks.tengo.casts import display, to_string
from meteor_tasks.tengo.errors import LimitError, ScriptError
from meteor_tasks.tengo.limits import allow_array, allow_string, bounded, tick
from meteor_tasks.tengo.modules._regex import regex
from meteor_tasks.tengo.native import Library, Strict, native
from meteor_tasks.tengo.operators import cut
from meteor_tasks.tengo.spelling import excerpt, runes, utf8, valid_runes
from meteor_tasks.tengo.values import Array, Error, Value

library = Library()

#: Python's idea of white space also takes in U+001C to U+001F.
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_FIELD = re.compile(f"[^{_SPACES}]+")
_FIRST_OF_WORD = re.compile(rf"(?<![^\0-/:-@\[-^`{{-\x7f{_SPACES}])\w")
_MOST_COMPARISONS = 10**10
_BOOLEANS = {b"1": True, b"0": False} | {
    spelt: truth
    for word, truth in ((b"true", True), (b"false", False))
    for spelt in (word, word.upper(), word.title(), word[:1], word[:1].upper())
}

# Searching

library.adopt(bytes, bytes, contains=bytes.__contains__, index=bytes.find)
library.adopt(bytes, bytes, has_prefix=bytes.startswith, has_suffix=bytes.endswith)


@library
def contains_any(s: bytes, chars: bytes) -> bool:
    return index_any(s, chars) >= 0


@library
def last_index(s: bytes, sub: bytes) -> int:
    # `rfind` can take quadratic time, and `find` cannot.
    at = s[::-1].find(sub[::-1])
    return at if at < 0 else len(s) - len(sub) - at


@library
def index_any(s: bytes, chars: bytes) -> int:
    wanted = set(valid_runes(chars))
    at = next((n for n, rune in enumerate(valid_runes(s)) if rune in wanted), -1)
    return at if at < 0 else len(utf8(runes(s)[:at]))


@library
def last_index_any(s: bytes, chars: bytes) -> int:
    wanted = set(valid_runes(chars))
    back = next((n for n, rune in enumerate(reversed(valid_runes(s)), 1) if rune in wanted), 0)
    return len(utf8(runes(s)[:-back])) if back else -1


@library
def count(s: bytes, sub: bytes) -> int:
    return s.count(sub) if sub else len(runes(s)) + 1


@library
def compare(a: bytes, b: bytes) -> int:
    return (a > b) - (a < b)


@library
def equal_fold(a: bytes, b: bytes) -> bool:
    return _mapped(a, _folded) == _mapped(b, _folded)


# Splitting and joining


@library
def fields(s: bytes) -> Array:
    found: list[bytes] = []
    for field in _FIELD.finditer(runes(s)):
        found.append(utf8(field[0]))
        allow_array(len(found))
    return Array(found)


@library
def split_n(s: bytes, sep: bytes, n: int) -> Array:
    length = s.count(sep) + 1 if sep else len(runes(s))
    length = length if n < 0 else min(n, length)
    allow_array(length)
    if not length:
        return Array([])
    if sep:
        return Array(s.split(sep, length - 1))
    text = runes(s)
    return Array([*map(utf8, text[: length - 1]), utf8(text[length - 1 :])])


@library
def split_after_n(s: bytes, sep: bytes, n: int) -> Array:
    pieces = split_n(s, sep, n).items
    return Array([piece + sep for piece in pieces[:-1]] + pieces[-1:])


library.adopt(bytes, bytes, split=partial(split_n, n=-1), split_after=partial(split_after_n, n=-1))


@library
def join(items: Array, sep: bytes) -> bytes:
    pieces, size = [], -len(sep)
    for n, item in enumerate(items):
        if (piece := to_string(item)) is None:
            raise ScriptError(f"join: element {n} is undefined")
        pieces.append(piece)
        allow_string(size := size + len(sep) + len(piece))
    return sep.join(pieces)


@library
def replace(s: bytes, old: bytes, new: bytes, n: int) -> bytes:
    times = count(s, old) if n < 0 else min(n, count(s, old))
    allow_string(len(s) + times * (len(new) - len(old)))
    return s.replace(old, new, times) if old else utf8(runes(s).replace("", runes(new), times))


@library
def repeat(s: bytes, n: int) -> bytes:
    if n < 0:
        raise ScriptError("repeat: the count is negative")
    allow_string(len(s) * n)
    return s * n


@library
def substr(s: bytes, low: int, high: int = 2**63) -> Value:
    return cut(s, low, None if high == 2**63 else high)


# Case. Go maps one rune to one rune, where Python may give several.


def _mapped(s: bytes, change: Callable[[str], str]) -> bytes:
    text = valid_runes(s)
    return bounded(text.translate({ord(rune): change(rune) for rune in set(text)}).encode())


def _single(*candidates: str) -> str:
    return next(candidate for candidate in candidates if len(candidate) == 1)


def _titled(rune: str) -> str:
    return _single(rune.title(), rune)


def _folded(rune: str) -> str:
    return _single(rune.casefold(), rune.lower(), rune)


@library
def to_lower(s: bytes) -> bytes:
    return s.lower() if s.isascii() else _mapped(s, lambda rune: rune.lower()[0])


@library
def to_upper(s: bytes) -> bytes:
    return s.upper() if s.isascii() else _mapped(s, lambda rune: _single(rune.upper(), rune.title(), rune))


@library
def to_title(s: bytes) -> bytes:
    return _mapped(s, _titled)


@library
def title(s: bytes) -> bytes:
    def capital(first: re.Match[str]) -> str:
        tick()
        return _titled(first[0])

    return bounded(_FIRST_OF_WORD.sub(capital, valid_runes(s)).encode())


# Trimming and padding

library.adopt(bytes, bytes, trim_prefix=bytes.removeprefix, trim_suffix=bytes.removesuffix)


def _trimmed(strip: Callable[[str, str], str], s: bytes, chars: bytes) -> bytes:
    distinct = "".join(set(runes(chars)))
    if len(s) * len(distinct) > _MOST_COMPARISONS:
        raise LimitError("too many different characters to trim from so long a string")
    return utf8(strip(runes(s), distinct))


@library
def trim_space(s: bytes) -> bytes:
    return utf8(runes(s).strip(_SPACES))


for _name, _strip in {"trim": str.strip, "trim_left": str.lstrip, "trim_right": str.rstrip}.items():
    library.adopt(bytes, bytes, **{_name: partial(_trimmed, _strip)})


def _padding(s: bytes, n: int, pad: bytes) -> bytes:
    padding = repeat(pad, n // len(pad))
    if len(padding) + len(s) < n:
        raise ScriptError(f"whole copies of the padding do not fill {n} bytes")
    return padding


@library
def pad_left(s: bytes, n: int, pad: bytes = b" ") -> bytes:
    return (_padding(s, n, pad) + s)[-n:] if pad and len(s) < n else s


@library
def pad_right(s: bytes, n: int, pad: bytes = b" ") -> bytes:
    return (s + _padding(s, n, pad))[:n] if pad and len(s) < n else s


# Other types to and from strings

library.adopt(bytes, quote=spelling.quote)
library.adopt(int, itoa=display)
library.adopt(bool, format_bool=display)


@library
def unquote(s: bytes) -> bytes | Error:
    try:
        return spelling.unquote(s)
    except ValueError as error:
        return Error(str(error).encode())


@library
def atoi(s: bytes) -> int | Error:
    try:
        return spelling.parse_int(runes(s))
    except ValueError as error:
        return Error(b"strconv.Atoi: parsing %s: %s" % (spelling.quote(s), str(error).encode()))


@library
def format_int(number: Strict[int], base: int) -> bytes:
    if not 2 <= base <= 36:
        raise ScriptError("format_int: the base must be from 2 to 36")
    return spelling.format_int(number, base).encode()


@library
def format_float(number: Strict[float], verb: bytes, precision: int, bits: int) -> bytes:
    if not verb or bits not in (32, 64):
        raise ScriptError("format_float takes a verb, and 32 or 64 bits")
    allow_string(precision)
    return utf8(spelling.format_float(number, runes(verb[:1]), max(precision, -1), bits))


@library
def parse_bool(s: Strict[bytes]) -> bool:
    if s not in _BOOLEANS:
        raise ScriptError(f"parse_bool: parsing {excerpt(s)}: {spelling.SYNTAX}")
    return _BOOLEANS[s]


@library
def parse_int(s: Strict[bytes], base: int, bits: int) -> int:
    try:
        return spelling.parse_int(runes(s), base, bits)
    except ValueError as error:
        raise ScriptError(f"parse_int: parsing {excerpt(s)}: {error}") from None


@library
def parse_float(s: Strict[bytes], bits: int) -> float:
    try:
        return spelling.parse_float(runes(s), bits)
    except ValueError as error:
        raise ScriptError(f"parse_float: parsing {excerpt(s)}: {error}") from None


# Regular expressions


@library
def re_match(pattern: bytes, s: bytes) -> bool:
    return regex(pattern).match(s)


@library
def re_find(pattern: bytes, s: bytes, n: int = 1) -> Array | None:
    return regex(pattern).find(s, n)


@library
def re_replace(pattern: bytes, s: bytes, template: bytes) -> bytes:
    return regex(pattern).replace(s, template)


@library
def re_split(pattern: bytes, s: bytes, n: int = -1) -> Array:
    return regex(pattern).split(s, n)


@library
def re_compile(pattern: bytes) -> Value:
    compiled = regex(pattern)
    methods = (compiled.match, compiled.find, compiled.replace, compiled.split)
    return MappingProxyType({method.__name__.encode(): native(method) for method in methods})
