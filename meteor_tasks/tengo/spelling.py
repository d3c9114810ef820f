"""How Go spells strings and numbers, and reads them back. The readers raise `ValueError`, with Go's reason."""

import math
import re
import struct
from decimal import Decimal

from meteor_tasks.tengo.limits import bounded, tick

SYNTAX = "invalid syntax"
RANGE = "value out of range"

_ESCAPES = dict(zip("abfnrtv\\", "\a\b\f\n\r\t\v\\", strict=True))
_ESCAPED = {character: "\\" + letter for letter, character in _ESCAPES.items()}
_ESCAPE = re.compile(rb"\\(?:[0-3][0-7]{2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.?)|['\"\n]", re.DOTALL)
_INVALID_BYTES = dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd")
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_DECIMAL_FLOAT = re.compile(r"[+-]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?|inf|infinity)|nan", re.I | re.ASCII)
_HEX_FLOAT = re.compile(r"[+-]?0x(?:[\da-f]++\.?[\da-f]*+|\.[\da-f]++)p[+-]?\d++", re.I | re.ASCII)


def runes(text: bytes | bytearray) -> str:
    """One character for each rune. A byte that is not UTF-8 becomes a surrogate, which `utf8` turns back."""
    return text.decode("utf-8", "surrogateescape")


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def valid_runes(text: bytes | bytearray) -> str:
    """With U+FFFD for each byte that is not UTF-8."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return runes(text).translate(_INVALID_BYTES)


def character(code: int) -> str:
    return chr(code) if 0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF else "\ufffd"


def quote(text: bytes | bytearray, mark: str = '"', ascii_only: bool = False) -> bytes:
    def escaped(rune: str) -> str:
        code = ord(rune)
        if rune == mark or rune in _ESCAPED:
            return _ESCAPED.get(rune, "\\" + mark)
        if rune.isprintable() and (code < 128 or not ascii_only):
            return rune
        if code < 128 or code in _INVALID_BYTES:
            return f"\\x{code & 0xFF:02x}"
        return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

    decoded = runes(text)
    return bounded(utf8(mark + decoded.translate({ord(rune): escaped(rune) for rune in set(decoded)}) + mark))


def excerpt(text: bytes | bytearray) -> str:
    """A string as an error message shows it. A long one is left out: cut short, a secret in it could not be masked."""
    return quote(text).decode() if len(text) <= 200 else f"a string of {len(text):,} bytes"


def unquote(literal: bytes) -> bytes:
    mark, body = literal[:1], literal[1:-1]
    if len(literal) < 2 or mark not in b"\"'`" or literal[-1:] != mark or (mark == b"`" and mark in body):
        raise ValueError(SYNTAX)
    if mark == b"`":
        return body.replace(b"\r", b"")

    def unescaped(found: re.Match[bytes]) -> bytes:
        tick()
        whole = found[0]
        kind = whole[1:2].decode("latin-1")
        if len(whole) == 1 and whole not in (mark, b"\n", b"\\"):
            return whole
        if kind in _ESCAPES or whole[1:] == mark:
            return _ESCAPES.get(kind, kind).encode()
        if len(whole) == 4:
            return bytes([int(whole[2:], 16) if kind == "x" else int(whole[1:], 8)])
        if len(whole) > 4 and ord(rune := character(code := int(whole[2:], 16))) == code:
            return rune.encode()
        raise ValueError(SYNTAX)

    text = _ESCAPE.sub(unescaped, body)
    if mark == b"'" and len(runes(text)) > 1:
        raise ValueError(SYNTAX)
    return text


def parse_int(text: str, base: int = 10, bits: int = 64) -> int:
    """Base 0 reads a prefix, and allows `_` between digits."""
    if not (base == 0 or 2 <= base <= 36) or not 0 <= bits <= 64:
        raise ValueError("invalid base or bit size")
    digits = (text[1:] if text.startswith(("+", "-")) else text).lower()
    if base == 0:
        if "__" in digits or digits.strip("_") != digits:
            raise ValueError(SYNTAX)
        prefixed = {"0x": 16, "0o": 8, "0b": 2}.get(digits[:2])
        base = prefixed or (8 if digits.startswith("0") else 10)
        digits = digits[2 if prefixed else 0 :].replace("_", "")
    if not digits or not text.isascii() or digits.strip(_DIGITS[:base]):
        raise ValueError(SYNTAX)
    # Any 65 digits are out of range, so there is no need to read more.
    number = int(digits.lstrip("0")[:65] or "0", base) * (-1 if text[0] == "-" else 1)
    if not -(half := 1 << ((bits or 64) - 1)) <= number < half:
        raise ValueError(RANGE)
    return number


def format_int(number: int, base: int) -> str:
    digits, rest = "", abs(number)
    while rest:
        rest, digit = divmod(rest, base)
        digits = _DIGITS[digit] + digits
    return "-" * (number < 0) + (digits or "0")


def parse_float(text: str, bits: int = 64) -> float:
    if "_" in text:
        between = r"(?<=[\da-fx])_(?=[\da-f])" if "x" in text.lower() else r"(?<=\d)_(?=\d)"
        text = re.sub(between, "", text, flags=re.I)
    if _DECIMAL_FLOAT.fullmatch(text):
        number = float(text)
    elif _HEX_FLOAT.fullmatch(text):
        try:
            number = float.fromhex(text)
        except OverflowError:
            number = math.inf
    else:
        raise ValueError(SYNTAX)
    number = _float32(number) if bits == 32 else number
    if math.isinf(number) and "inf" not in text.lower():
        raise ValueError(RANGE)
    return number


def format_float(number: float, verb: str = "f", precision: int = -1, bits: int = 64) -> str:
    """A negative precision asks for the fewest digits that read back as the same number."""
    number = _float32(number) if bits == 32 else number
    if not math.isfinite(number):
        return "NaN" if number != number else "+Inf" if number > 0 else "-Inf"
    if math.copysign(1, number) < 0:
        return "-" + format_float(-number, verb, precision, bits)
    if verb in "EGX":
        return format_float(number, verb.lower(), precision, bits).upper()
    if verb == "b":
        digits, least = (24, -149) if bits == 32 else (53, -1074)
        exponent = max(math.frexp(number)[1] - digits, least) if number else least
        return f"{int(math.ldexp(number, -exponent))}p{exponent:+d}"
    if verb == "x":
        return _hex_float(number, precision)
    if verb not in "efg":
        return "%" + verb
    if precision >= 0:
        return format(number, f".{precision}{verb}")
    shortest = _shortest(number, bits)
    mantissa, _, power = format(shortest, "e").partition("e")
    if verb == "f" or (verb == "g" and -4 <= int(power) < 6):
        return format(shortest, "f")
    return f"{mantissa}e{int(power):+03d}"


def _shortest(number: float, bits: int) -> Decimal:
    if bits != 32:
        return Decimal(repr(number)).normalize()
    spellings = (f"{number:.{digits}e}" for digits in range(9))
    return Decimal(next(text for text in spellings if _float32(float(text)) == number)).normalize()


def _hex_float(number: float, precision: int) -> str:
    fraction, exponent = math.frexp(number)
    places = 13 if precision < 0 else min(precision, 13)
    digits = f"{round(math.ldexp(fraction, 1 + 4 * places)):0{places + 1}x}"
    if digits[0] == "2":
        digits, exponent = "1" + digits[1:], exponent + 1
    tail = digits[1:].rstrip("0").ljust(precision, "0")
    return f"0x{digits[0]}{'.' if tail else ''}{tail}p{exponent - 1 if number else 0:+03d}"


def _float32(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
