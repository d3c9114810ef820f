"""Tengo's conversions between its own types. Each gives None where there is none."""

from meteor_tasks.tengo.clock import LOCAL, SECOND, Time
from meteor_tasks.tengo.layouts import format_time
from meteor_tasks.tengo.limits import Output, deeper
from meteor_tasks.tengo.spelling import character, format_float, parse_float, parse_int, quote, runes
from meteor_tasks.tengo.values import MAX_INT, MIN_INT, Array, Char, Error, Value, is_map, wrapped


def to_string(value: Value) -> bytes | None:
    return value if value is None or type(value) is bytes else display(value)


def to_int(value: Value) -> int | None:
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return int(value) if MIN_INT <= value <= MAX_INT else MIN_INT
    if type(value) is Char:
        return value.code
    try:
        return parse_int(runes(value)) if type(value) is bytes else None
    except ValueError:
        return None


def to_float(value: Value) -> float | None:
    if isinstance(value, float) or type(value) is int:
        return float(value)
    try:
        return parse_float(runes(value)) if type(value) is bytes else None
    except ValueError:
        return None


def to_char(value: Value) -> Char | None:
    return Char(wrapped(value, 32)) if type(value) is int else value if type(value) is Char else None


def to_bytes(value: Value) -> bytearray | None:
    return bytearray(value) if type(value) is bytes else value if type(value) is bytearray else None


def to_time(value: Value) -> Time | None:
    return Time(value * SECOND, LOCAL) if type(value) is int else value if type(value) is Time else None


def display(value: Value) -> bytes:
    """The form that a value has inside an array or map, where strings are quoted."""
    if type(value) is int:
        return b"%d" % value
    output = Output()
    _display(value, output, 0)
    return bytes(output)


def _display(value: Value, output: Output, depth: int) -> None:
    if isinstance(value, Array):
        depth = deeper(depth)
        output.write(b"[")
        for n, item in enumerate(value):
            output.write(b", " if n else b"")
            _display(item, output, depth)
        output.write(b"]")
    elif is_map(value):
        depth = deeper(depth)
        output.write(b"{")
        for n, (key, item) in enumerate(value.items()):
            output.write((b", " if n else b"") + key + b": ")
            _display(item, output, depth)
        output.write(b"}")
    elif type(value) is Error:
        output.write(b"error: ")
        _display(value.value, output, deeper(depth))
    elif isinstance(value, bytes | bytearray):
        output.write(quote(value) if type(value) is bytes else value)
    else:
        output.write(_scalar(value).encode())


def _scalar(value: Value) -> str:
    if value is None:
        return "<undefined>"
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, float):
        return format_float(value)
    if type(value) is Char:
        return character(value.code)
    if type(value) is Time:
        return format_time(value, "2006-01-02 15:04:05.999999999 -0700 MST")
    return f"<{value.type_name.partition(':')[0]}>"
