"""What generated code calls: operators, indexing, iteration and calls."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import lru_cache
from time import monotonic
from types import MappingProxyType

from meteor_tasks.tengo.casts import display, to_int, to_string
from meteor_tasks.tengo.clock import Time
from meteor_tasks.tengo.errors import LimitError, ScriptError
from meteor_tasks.tengo.limits import Run, allow_string, deeper, tick
from meteor_tasks.tengo.spelling import valid_runes
from meteor_tasks.tengo.values import (
    MAX_INT,
    MIN_INT,
    SCRIPT_FUNCTION,
    Array,
    Char,
    Error,
    Function,
    ImmutableArray,
    Value,
    is_map,
    truthy,
    type_name,
    wrapped,
)

Operator = Callable[[Value, Value], Value]


def _invalid(left: Value, sign: str, right: Value) -> ScriptError:
    return ScriptError(f"invalid operation: {type_name(left)} {sign} {type_name(right)}")


def _are_numbers(left: Value, right: Value) -> bool:
    return (isinstance(left, float) or type(left) is int) and (isinstance(right, float) or type(right) is int)


def _codes(left: Value, right: Value) -> list[int]:
    """Both as numbers, if each is a char or an int."""
    if type(left) in (Char, int) and type(right) in (Char, int):
        return [side.code if type(side) is Char else side for side in (left, right)]
    return []


def _arithmetic(
    sign: str, on_ints: Operator, on_floats: Operator | None = None, other: Operator | None = None
) -> Operator:
    """`other` handles the remaining pairs, and returns None for those that it cannot."""

    def apply(left: Value, right: Value) -> Value:
        if type(left) is int and type(right) is int:
            result = on_ints(left, right)
            return result if MIN_INT <= result <= MAX_INT else wrapped(result)
        if other and (result := other(left, right)) is not None:
            return result
        if on_floats and _are_numbers(left, right):
            return on_floats(left, right)
        raise _invalid(left, sign, right)

    return apply


def _sum(left: Value, right: Value) -> Value:
    kind = type(left)
    if kind is bytes or (kind is bytearray and type(right) is bytearray):
        right = right if type(right) is kind else display(right)
        allow_string(len(left) + len(right))
        return left + right
    if isinstance(left, Array) and type(right) is kind:
        return left.extended(right.to_list())
    if kind is Time and type(right) is int:
        return Time(left.nanoseconds + right, left.zone)
    return Char(wrapped(sum(codes), 32)) if (codes := _codes(left, right)) else None


def _difference(left: Value, right: Value) -> Value:
    if type(left) is Time and type(right) is int:
        return Time(left.nanoseconds - right, left.zone)
    if type(left) is Time and type(right) is Time:
        return min(max(left.nanoseconds - right.nanoseconds, MIN_INT), MAX_INT)
    return Char(wrapped(codes[0] - codes[1], 32)) if (codes := _codes(left, right)) else None


def _quotient(left: int, right: int) -> int:
    if not right:
        raise ScriptError("division by zero")
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _float_quotient(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _ordering(sign: str, compare: Operator) -> Operator:
    def apply(left: Value, right: Value) -> Value:
        kind = type(left)
        if kind is type(right) and (kind is int or kind is bytes):
            return compare(left, right)
        if _are_numbers(left, right):
            return compare(float(left), float(right))
        if kind is Time and type(right) is Time:
            return compare(left.nanoseconds, right.nanoseconds)
        if codes := _codes(left, right):
            return compare(*codes)
        raise _invalid(left, sign, right)

    return apply


def equal(left: Value, right: Value, depth: int = 0) -> bool:
    kind = type(left)
    if kind is bytes or kind is int or kind is bytearray:
        if depth:
            tick()
        return type(right) is kind and left == right
    if isinstance(left, float):
        return isinstance(right, float) and left == right
    if isinstance(left, Array):
        if not isinstance(right, Array) or len(left) != len(right):
            return False
        depth = deeper(depth)
        return all(equal(mine, theirs, depth) for mine, theirs in zip(left, right, strict=True))
    if is_map(left):
        if not is_map(right) or left.keys() != right.keys():
            return False
        depth = deeper(depth)
        return all(equal(mine, right[key], depth) for key, mine in left.items())
    if kind is not type(right) or kind is Function:
        return False
    return bool(left.nanoseconds == right.nanoseconds if kind is Time else left == right)


def _negative(value: Value) -> Value:
    if type(value) is int:
        return wrapped(-value)
    if isinstance(value, float):
        return -value
    raise ScriptError(f"invalid operation: -{type_name(value)}")


def _complement(value: Value) -> Value:
    if type(value) is not int:
        raise ScriptError(f"invalid operation: ^{type_name(value)}")
    return ~value


def _immutable(value: Value) -> Value:
    if type(value) is Array:
        return ImmutableArray(value.items, value.start, value.stop)
    return MappingProxyType(value) if type(value) is dict else value


BINARY: dict[str, Operator] = {
    "+": _arithmetic("+", operator.add, operator.add, _sum),
    "-": _arithmetic("-", operator.sub, operator.sub, _difference),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _quotient, _float_quotient),
    "%": _arithmetic("%", lambda left, right: left - right * _quotient(left, right)),
    "&": _arithmetic("&", operator.and_),
    "|": _arithmetic("|", operator.or_),
    "^": _arithmetic("^", operator.xor),
    "&^": _arithmetic("&^", lambda left, right: left & ~right),
    "<<": _arithmetic("<<", lambda left, right: left << (right if 0 <= right < 64 else 64)),
    ">>": _arithmetic(">>", lambda left, right: left >> (right if 0 <= right < 64 else 64)),
    "<": _ordering("<", operator.lt),
    "<=": _ordering("<=", operator.le),
    ">": _ordering(">", operator.gt),
    ">=": _ordering(">=", operator.ge),
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
}

UNARY: dict[str, Callable[[Value], Value]] = {
    "+": lambda value: value,
    "-": _negative,
    "^": _complement,
    "!": lambda value: not truthy(value),
    "error": Error,
    "immutable": _immutable,
}


def index(target: Value, key: Value) -> Value:
    kind = type(target)
    if kind is dict or kind is MappingProxyType:
        return target.get(key if type(key) is bytes else _map_key(key))
    if kind is Array or kind is ImmutableArray or kind is bytes or kind is bytearray:
        if type(key) is not int:
            raise ScriptError(f"invalid index type: {type_name(target)} takes an int, not {type_name(key)}")
        if kind is bytes:
            text = _runes_of(target)
            return Char(ord(text[key])) if 0 <= key < len(text) else None
        if not 0 <= key < len(target):
            return None
        return target[key] if kind is bytearray else target.items[target.start + key]
    if target is None:
        return None
    if kind is Error and to_string(key) == b"value":
        return target.value
    raise ScriptError("an error has only .value" if kind is Error else f"not indexable: {type_name(target)}")


#: A loop that indexes a string or two would otherwise decode them at each turn.
_runes_of = lru_cache(maxsize=2)(valid_runes)


def store(target: Value, key: Value, value: Value) -> None:
    if type(target) is dict:
        target[key if type(key) is bytes else _map_key(key)] = value
    elif type(target) is not Array:
        raise ScriptError(f"cannot assign to an element of {type_name(target)}")
    elif (position := to_int(key)) is None:
        raise ScriptError(f"invalid index type: array takes an int, not {type_name(key)}")
    elif 0 <= position < len(target):
        target.items[target.start + position] = value
    else:
        raise ScriptError(f"index {position} is out of bounds for an array of {len(target)}")


def _map_key(key: Value) -> bytes:
    if (text := to_string(key)) is None:
        raise ScriptError("invalid index type: a map's key cannot be undefined")
    return text


def cut(target: Value, low: Value, high: Value) -> Value:
    if not isinstance(target, Array | bytes | bytearray):
        raise ScriptError(f"cannot slice {type_name(target)}")
    length = len(target)
    low, high = 0 if low is None else low, length if high is None else high
    if type(low) is not int or type(high) is not int:
        raise ScriptError(f"invalid slice index type: {type_name(high if type(low) is int else low)}")
    if low > high:
        raise ScriptError(f"invalid slice index: {low} > {high}")
    low, high = min(max(low, 0), length), min(max(high, 0), length)
    if isinstance(target, Array):
        capacity = target.capacity if type(target) is Array else 0
        return Array(target.items, target.start + low, target.start + high, capacity)
    tick()
    return target[low:high]


def pairs(target: Value) -> Iterable[tuple[Value, Value]]:
    if isinstance(target, (Array, bytearray)):
        return enumerate(target)
    if is_map(target):
        keys = list(target)
        return zip(keys, map(target.get, keys), strict=True)
    if type(target) is bytes:
        return enumerate(map(Char, map(ord, valid_runes(target))))
    if target is None:
        return ()
    raise ScriptError(f"not iterable: {type_name(target)}")


def spread(*arguments: Value) -> list[Value]:
    if not isinstance(arguments[-1], Array):
        raise ScriptError(f"only an array can be spread, not {type_name(arguments[-1])}")
    return [*arguments[:-1], *arguments[-1].to_list()]


def callee(run: Run, function: Value, count: int) -> Callable[..., Value]:
    """The Python function to call with that many arguments."""
    if type(function) is not Function:
        raise ScriptError(f"not callable: {type_name(function)}")
    if not function.least_arguments <= count <= function.most_arguments:
        raise _wrong_count(function, count)
    if function.type_name is not SCRIPT_FUNCTION:
        run.native_calls_left -= 1
        if run.native_calls_left < 0:
            raise LimitError(f"the script passed its max_allocs of {run.host.max_native_calls}")
    if monotonic() > run.alarm:
        run.check()
    return function.call


def _wrong_count(function: Function, count: int) -> ScriptError:
    least, most = function.least_arguments, function.most_arguments
    wanted = least if least == most else f"at least {least}" if count < least else f"at most {most}"
    name = function.type_name.partition(":")[2] or "the function"
    return ScriptError(f"wrong number of arguments: {name} takes {wanted}, not {count}")
