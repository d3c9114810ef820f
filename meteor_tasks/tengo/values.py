"""How each of Tengo's types is held.

int, float, bool and undefined are Python's `int`, `float`, `bool` and `None`. A string is `bytes`, since Tengo
measures, slices and orders strings by the byte, and bytes are a `bytearray`. A map is a `dict` with `bytes` keys,
and an immutable map a `MappingProxyType`. The rest are below. A script never holds any other object.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from types import MappingProxyType
from typing import Any

from meteor_tasks.tengo.clock import ZERO_TIME, Time
from meteor_tasks.tengo.limits import allow_array

Value = Any

MIN_INT = -(2**63)
MAX_INT = 2**63 - 1
SCRIPT_FUNCTION = "compiled-function"


class Rounded(float):
    """A number from outside that a float cannot hold. Unless the script computes with it, it leaves as it came."""

    __slots__ = ("exact",)
    exact: Any


@dataclass(frozen=True, slots=True)
class Char:
    code: int


@dataclass(eq=False, slots=True)
class Error:
    value: Value


@dataclass(eq=False, slots=True)
class Function:
    call: Callable[..., Value]
    least_arguments: int
    most_arguments: int
    type_name: str = SCRIPT_FUNCTION


class Array:
    """A window on a list, like a slice in Go. The list never shrinks, so other windows on it stay valid."""

    __slots__ = ("capacity", "items", "start", "stop")

    def __init__(self, items: list[Value], start: int = 0, stop: int | None = None, capacity: int = 0) -> None:
        self.items = items
        self.start = start
        self.stop = len(items) if stop is None else stop
        #: The length to which `extended` may grow the list in place.
        self.capacity = capacity

    def __len__(self) -> int:
        return self.stop - self.start

    def __iter__(self) -> Iterator[Value]:
        """The length is fixed now, and each element is read when its turn comes."""
        if not self.start:
            return islice(self.items, self.stop)
        return map(self.items.__getitem__, range(self.start, self.stop))

    def to_list(self) -> list[Value]:
        return self.items[self.start : self.stop]

    def extended(self, more: list[Value]) -> "Array":
        """A longer array, in amortised constant time for each element. It overwrites no other array's elements."""
        length = self.stop - self.start + len(more)
        allow_array(length)
        if self.stop == len(self.items) and self.start + length <= self.capacity:
            self.items += more
            return Array(self.items, self.start, None, self.capacity)
        return Array(self.to_list() + more, capacity=max(length, 2 * len(self)))


class ImmutableArray(Array):
    __slots__ = ()


_TYPE_NAMES: dict[type, str] = {
    int: "int",
    float: "float",
    Rounded: "float",
    bool: "bool",
    Char: "char",
    bytes: "string",
    bytearray: "bytes",
    Array: "array",
    ImmutableArray: "immutable-array",
    dict: "map",
    MappingProxyType: "immutable-map",
    Time: "time",
    Error: "error",
    type(None): "undefined",
}


def type_name(value: Value) -> str:
    return value.type_name if type(value) is Function else _TYPE_NAMES[type(value)]


def is_map(value: Value) -> bool:
    return type(value) is dict or type(value) is MappingProxyType


def truthy(value: Value) -> bool:
    if isinstance(value, float):
        return value == value
    kind = type(value)
    if kind is Char:
        return bool(value.code)
    if kind is Time:
        return bool(value.nanoseconds != ZERO_TIME)
    return kind is not Error and bool(value)


def wrapped(number: int, bits: int = 64) -> int:
    """The number as a signed integer of that width holds it."""
    half = 1 << (bits - 1)
    return (number + half) % (2 * half) - half
