"""JSON, in which a number with no fraction and no exponent is an int."""

import json
import math
import re
from base64 import b64encode
from itertools import accumulate
from typing import Any, NoReturn

from meteor_tasks.tengo.casts import Nested
from meteor_tasks.tengo.clock import Time
from meteor_tasks.tengo.layouts import RFC3339_NANO, format_time
from meteor_tasks.tengo.limits import MAX_VALUE_DEPTH, Output, allow_array, bounded, deeper, tick
from meteor_tasks.tengo.native import Library
from meteor_tasks.tengo.spelling import format_float, valid_runes
from meteor_tasks.tengo.values import MAX_INT, MIN_INT, Array, Char, Error, Value

library = Library()

_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_TOKEN = re.compile(_STRING + rb"|\[\s*+]|\{\s*+}|[][{},:]|[^][{},:\s]+", re.DOTALL)
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)} | str.maketrans(
    {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "\\": "\\\\"}
)


@library
def decode(data: bytearray) -> Value:
    try:
        return _value(_parsed(data), 0)
    except ValueError as error:
        return Error(f"invalid JSON: {error}".encode())


def _parsed(data: bytearray) -> Any:
    # Python's parser recurses in C, so the depth is measured first.
    if data.count(b"[") + data.count(b"{") > MAX_VALUE_DEPTH:
        brackets = re.sub(_STRING + rb'|[^][{}"]++', b"", data, flags=re.DOTALL)
        deeper(max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0) - 1)
    return json.loads(valid_runes(data), parse_int=_saturated, parse_constant=_refuse)


def _saturated(digits: str) -> int:
    tick()
    return min(max(int(digits[:21]), MIN_INT), MAX_INT)


def _refuse(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _value(data: Any, depth: int) -> Value:
    if isinstance(data, str):
        try:
            return data.encode()
        except UnicodeEncodeError:
            return re.sub("[\ud800-\udfff]", "\ufffd", data).encode()
    if isinstance(data, list):
        allow_array(len(data))
        depth = deeper(depth)
        return Array([_value(item, depth) for item in data])
    if isinstance(data, dict):
        depth = deeper(depth)
        return {_value(key, depth): _value(item, depth) for key, item in data.items()}
    return data


@library
def encode(value: Value) -> bytearray | Error:
    try:
        return bytearray(_Encoder().add(value))
    except ValueError as error:
        return Error(str(error).encode())


class _Encoder(Nested):
    def label(self, key: bytes) -> bytes:
        return f"{_scalar(key)}:".encode()

    def add_other(self, value: Value, depth: int) -> None:
        self.write(_scalar(value).encode())


def _scalar(value: Value) -> str:
    """Functions and errors come out as nothing, as they do in Tengo."""
    if type(value) is bytes:
        return f'"{valid_runes(value).translate(_ESCAPES)}"'
    if value is None or isinstance(value, int | Char):
        return json.dumps(value.code if isinstance(value, Char) else value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("unsupported float value")
        return format_float(value, "f" if not value or 1e-6 <= abs(value) < 1e21 else "e").replace("e-0", "e-")
    if type(value) is bytearray:
        return f'"{b64encode(value).decode()}"'
    return f'"{format_time(value, RFC3339_NANO)}"' if type(value) is Time else ""


@library
def indent(data: bytearray, prefix: bytes, step: bytes) -> bytearray | Error:
    try:
        _parsed(data)
    except ValueError as error:
        return Error(f"invalid JSON: {error}".encode())
    output, depth = Output(), 0

    def new_line() -> None:
        for piece in (b"\n", prefix, *[step] * depth):
            output.write(piece)

    for found in _TOKEN.finditer(data):
        token = bytes(found[0])
        if token in (b"]", b"}"):
            depth -= 1
            new_line()
        output.write(b": " if token == b":" else b"".join(token.split()) if token[0] in b"[{" else token)
        if token in (b"[", b"{", b","):
            depth += token != b","
            new_line()
    return bytearray(output) + data[len(data.rstrip()) :]


@library
def html_escape(data: bytearray) -> bytearray:
    text = bytes(data)
    for rune in "<>&\u2028\u2029":
        text = bounded(text.replace(rune.encode(), b"\\u%04x" % ord(rune)))
    return bytearray(text)
