"""What one run of a script may use, and all that it can reach outside itself.

A script checks its own limits, at each turn of a loop and each call. So they hold on any thread, and need no signal.
"""

import random
import resource
import sys
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from meteor_tasks.tengo.errors import LimitError

MAX_SCRIPT_LENGTH = 2**18
#: Python refuses 100 levels of indentation, and one level of a script may take two.
MAX_SYNTAX_DEPTH = 45
#: Python refuses 20 nested blocks, and a function takes three for itself.
MAX_LOOP_DEPTH = 16
#: A call takes one Python frame, and Python allows a thread 1,000.
MAX_CALL_DEPTH = 800
MAX_VALUE_DEPTH = 200
MAX_STRING_BYTES = 32 * 2**20
MAX_ARRAY_LENGTH = 2_000_000
MAX_MEMORY_BYTES = 2**30

TOO_MANY_CALLS = f"calls are nested too deeply (the limit is {MAX_CALL_DEPTH}); does a function call itself for ever?"

_CHECK_EVERY = 0.02
#: Work on anything smaller is over too soon to be worth a look at the clock.
_SMALL = 4096


@dataclass(frozen=True)
class Host:
    """What the embedding program lends to scripts."""

    #: Given a URL and headers, the status and the body.
    get: Callable[[str, dict[str, str]], tuple[int, bytes]]
    #: Takes what `fmt` prints.
    print: Callable[[str], None]
    #: Also called with 0 while a script computes, so that the host can end it by raising.
    sleep: Callable[[float], None]
    #: Processor time, so that waiting for a server or for other threads costs nothing.
    seconds: float
    #: The longest sleep, in all, between two calls of `Run.extend`.
    sleep_seconds: float
    #: The most calls of functions that the script did not define.
    max_native_calls: int


class Run:
    """The state of one run, which stays on the thread that made it."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.depth = 0
        self.native_calls_left = host.max_native_calls
        #: When `check` is next due, by `time.monotonic`.
        self.alarm = time.monotonic() + _CHECK_EVERY
        # Both are set by the first check, which most runs never reach.
        self._deadline: float | None = None
        self._first_memory = 0
        self._slept = 0.0

    @cached_property
    def random(self) -> random.Random:
        return random.Random()

    def check(self) -> None:
        self.host.sleep(0)
        if self._deadline is None:
            self._deadline, self._first_memory = time.thread_time() + self.host.seconds, _memory_in_use()
        elif time.thread_time() > self._deadline:
            raise LimitError(f"the script passed its time_limit of {self.host.seconds:g}s; does a loop never end?")
        elif _memory_in_use() - self._first_memory > MAX_MEMORY_BYTES:
            raise LimitError(f"the script took more than {MAX_MEMORY_BYTES >> 20} MiB of memory")
        self.alarm = time.monotonic() + _CHECK_EVERY

    def extend(self, seconds: float) -> None:
        """Allow more time, because the script has been given more to work on."""
        if self._deadline is None:
            self._deadline, self._first_memory = time.thread_time() + self.host.seconds, _memory_in_use()
        now = time.thread_time()
        # Time that is left over is not saved up, or a loop could run away for hours after a long run.
        self._deadline = max(self._deadline, now + self.host.seconds + seconds)
        self._slept = 0

    def sleep(self, seconds: float) -> None:
        self._slept += max(seconds, 0.001)
        if self._slept > self.host.sleep_seconds:
            raise LimitError(f"the script would sleep for more than {self.host.sleep_seconds:g}s with no request")
        self.host.sleep(max(seconds, 0))


RUNNING: ContextVar[Run] = ContextVar("running")
current_run = RUNNING.get


def tick() -> None:
    """Call it in any loop whose length a script decides."""
    run = RUNNING.get(None)
    if run and time.monotonic() > run.alarm:
        run.check()


def deeper(depth: int) -> int:
    """Call it on entering an array or map. Shared parts can make a small value take for ever to walk."""
    if depth >= MAX_VALUE_DEPTH:
        raise LimitError(f"a value is nested more than {MAX_VALUE_DEPTH} deep, or holds itself")
    tick()
    return depth + 1


def allow_string(size: int) -> None:
    if size > _SMALL:
        if size > MAX_STRING_BYTES:
            raise LimitError(f"a string would be longer than {MAX_STRING_BYTES >> 20} MiB")
        tick()


def allow_array(length: int) -> None:
    if length > _SMALL:
        if length > MAX_ARRAY_LENGTH:
            raise LimitError(f"an array would have more than {MAX_ARRAY_LENGTH:,} elements")
        tick()


def bounded(text: bytes) -> bytes:
    """For a result that is at most a few times the size of its input, and so can be made before it is measured."""
    allow_string(len(text))
    return text


class Output(bytearray):
    """A string that is built piece by piece."""

    def write(self, piece: bytes | bytearray) -> None:
        allow_string(len(self) + len(piece))
        self.extend(piece)


def _memory_in_use() -> int:
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
