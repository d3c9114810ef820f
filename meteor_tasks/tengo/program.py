"""A compiled script, and running it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from traceback import walk_tb
from types import MappingProxyType
from typing import Any

from meteor_tasks.tengo import operators
from meteor_tasks.tengo.codegen import Source
from meteor_tasks.tengo.errors import CompileError, Exit, LimitError, ScriptError
from meteor_tasks.tengo.lexer import tokenize
from meteor_tasks.tengo.limits import RUNNING, TOO_MANY_CALLS, Host, Run
from meteor_tasks.tengo.parser import parse
from meteor_tasks.tengo.resolver import Reach, Resolver
from meteor_tasks.tengo.values import Array, Function, Value, truthy

_FILE_NAME = "<tengo>"


class _Again(Exception):
    """Takes a function that calls itself last back to its start, so that such calls use no stack."""


#: With the constants, all that generated code can name.
_RUNTIME = {
    "__builtins__": {"type": type, "len": len, "RecursionError": RecursionError},
    "Again": _Again,
    "Array": Array,
    "Function": Function,
    "MAPS": frozenset((dict, MappingProxyType)),
    "callee": operators.callee,
    "clock": time.monotonic,
    "cut": operators.cut,
    "index": operators.index,
    "pairs": operators.pairs,
    "spread": operators.spread,
    "store": operators.store,
    "truthy": truthy,
}


class Program:
    """Keeps nothing from one run to the next, so threads may share it. Its `str` is the script."""

    def __init__(self, text: str, names: Sequence[str], extras: Sequence[str]) -> None:
        tree = parse(tokenize(text))
        resolver = Resolver(names, extras)
        resolver.visit(*tree)
        source = Source(tree, list(resolver.inputs.values()), resolver.globals)
        namespace: dict[str, Any] = _RUNTIME | source.constants
        exec(compile("\n".join(code for code, _ in source.lines), _FILE_NAME, "exec"), namespace)
        self._text = text
        self._main = namespace["main"]
        self._inputs = list(resolver.inputs)
        self._reach = resolver.reach
        self._lines = [line for _, line in source.lines]
        #: The line of each distinct number, string and char.
        self.constant_lines = sorted(source.literals.values())

    def __str__(self) -> str:
        return self._text

    def uses(self, name: str) -> bool:
        return name.encode() in self._reach

    def reach(self, name: str) -> Reach:
        """How much of one of the host's variables the script can get at, for `to_script` and `from_script`."""
        return self._reach.get(name.encode(), {})

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Return the last values of the host's variables. Call it under `running`. Raises `ScriptError`."""
        cells = {name: [inputs.get(name)] for name in self._inputs}
        try:
            self._main(RUNNING.get(), *cells.values())
        except Exit:
            pass
        except ScriptError as error:
            error.line = self._line_of(error)
            raise
        except RecursionError as error:
            overflow = LimitError(TOO_MANY_CALLS)
            overflow.line = self._line_of(error)
            raise overflow from None
        return {name: cell[0] for name, cell in cells.items()}

    def _line_of(self, error: Exception) -> int:
        lines = [line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == _FILE_NAME]
        return self._lines[lines[-1] - 1] if lines else 0


@lru_cache(maxsize=64)
def compile_script(text: str, names: tuple[str, ...] = (), extras: tuple[str, ...] = ()) -> Program:
    """`names` are the host's variables. So are `extras`, but a script may declare their names for itself.

    Raises `CompileError`.
    """
    try:
        return Program(text, names, extras)
    except RecursionError:
        raise CompileError("the script is nested too deeply", (1, 1)) from None


@contextmanager
def running(host: Host) -> Iterator[None]:
    """One run's limits. Read its results inside it too, since a small value may stand for an enormous one."""
    token = RUNNING.set(Run(host))
    try:
        yield
    finally:
        RUNNING.reset(token)
