"""Cutting work into pieces, and doing those that wait on a network side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import islice
from typing import TypeVar

from meteor_tasks.plugin.errors import PluginError

T = TypeVar("T")
R = TypeVar("R")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, and a shorter one of the rest: a source's parts, or what one request may ask about."""
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


def in_halves(
    call: Callable[[list[T]], R], items: list[T], *errors: type[PluginError]
) -> Iterator[tuple[list[T], R | PluginError]]:
    """Pieces of `items`, each with its answer. A piece that fails is halved, so an error comes with only one item."""
    if not items:
        return
    answer: R | PluginError
    try:
        answer = call(items)
    except errors as error:
        answer = error
    if isinstance(answer, PluginError) and (half := len(items) // 2):
        yield from in_halves(call, items[:half], *errors)
        yield from in_halves(call, items[half:], *errors)
    else:
        yield items, answer


def parallel_map(function: Callable[[T], R], items: Iterable[T], concurrency: int) -> Iterator[R]:
    """Like `map`, on `concurrency` threads. Results keep their order, and few are held at once."""
    if concurrency <= 1:
        # Not `map`, which would take a stray StopIteration for the end of the items.
        yield from (function(item) for item in items)
        return
    pool = ThreadPoolExecutor(concurrency)
    ahead: deque[Future[R]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(copy_context().run, function, item))
            if len(ahead) >= 4 * concurrency:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
