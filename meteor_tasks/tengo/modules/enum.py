"""Loops over arrays and maps. Given anything else, each function returns undefined."""

from collections.abc import Callable, Iterator

from meteor_tasks.tengo.errors import ScriptError
from meteor_tasks.tengo.limits import current_run
from meteor_tasks.tengo.native import Library
from meteor_tasks.tengo.operators import callee, cut, index, pairs
from meteor_tasks.tengo.values import SCRIPT_FUNCTION, Array, Value, is_map, truthy, type_name

library = Library()

#: For each element in turn: its key, its value, and what the script's function made of them.
Results = Iterator[tuple[Value, Value, Value]]


def _results(items: Value, function: Value) -> Results:
    run = current_run()
    for key, value in pairs(items):
        yield key, value, callee(run, function, 2)(key, value)


def _add_loop(name: str, finish: Callable[[Results], Value], takes_maps: bool = True) -> None:
    def loop(items: Value, function: Value) -> Value:
        if isinstance(items, Array) or (takes_maps and is_map(items)):
            return finish(_results(items, function))
        return None

    library(loop, name)


def _drain(results: Results) -> None:
    for _ in results:
        pass


_add_loop("all", lambda results: all(truthy(result) for _, _, result in results))
_add_loop("any", lambda results: any(truthy(result) for _, _, result in results))
_add_loop("each", _drain)
_add_loop("map", lambda results: Array([result for _, _, result in results]))
_add_loop("filter", lambda results: Array([value for _, value, result in results if truthy(result)]), takes_maps=False)
_add_loop("find", lambda results: next((value for _, value, result in results if truthy(result)), None))
_add_loop("find_key", lambda results: next((key for key, _, result in results if truthy(result)), None))
library(lambda key, value: key, "key")
library(lambda key, value: value, "value")


@library
def chunk(items: Value, size: Value) -> Array | None:
    if not isinstance(items, Array) or not truthy(size):
        return None
    if type(size) is not int or size < 0:
        raise ScriptError(f"chunk: the size must be a positive int, not this {type_name(size)}")
    return Array([cut(items, start, start + size) for start in range(0, len(items), size)])


@library
def at(items: Value, key: Value) -> Value:
    fits = type(key) is int if isinstance(items, Array) else is_map(items) and type(key) is bytes
    return index(items, key) if fits else None


# Tengo's own `enum` is written in Tengo, which `type_name` and `is_function` reveal.
for _function in library.values():
    _function.type_name = SCRIPT_FUNCTION
