"""Connecting to a server that limits its connections."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from meteor_tasks.plugin import Context, Transient

T = TypeVar("T")


class Full(Transient):
    """The server has no connection to spare."""


def connect_when_free(ctx: Context, connect: Callable[[], T], seconds: float) -> T:
    """Call `connect` until it stops raising `Full`.

    Our other parts hold a connection only briefly, so a short wait here saves the retries of the part.
    """
    deadline = time.monotonic() + seconds
    pause = 0.05
    while True:
        try:
            return connect()
        except Full as error:
            if time.monotonic() > deadline:
                raise Transient(f"{error}; a lower source.concurrency needs fewer connections") from error
        ctx.sleep(random.uniform(pause / 2, pause))
        pause = min(pause * 2, 1)
