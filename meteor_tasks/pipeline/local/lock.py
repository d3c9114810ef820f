"""Keeps one recipe from running twice at once on this host."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from meteor_tasks.plugin import Permanent
from meteor_tasks.recipe.model import Recipe


@contextmanager
def exclusively(recipe: Recipe) -> Iterator[None]:
    """Locks one byte of one file for each recipe, which the system frees however the process ends."""
    place = int(recipe.identity[:15], 16)
    try:
        fcntl.lockf(_lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
    except OSError as error:
        if isinstance(error, BlockingIOError):
            raise Permanent("this recipe is already running on this host") from None
        raise Permanent(f"cannot lock {error.filename or 'this recipe'}: {error.strerror}") from None
    try:
        yield
    finally:
        fcntl.lockf(_lock_file(), fcntl.LOCK_UN, 1, place)


@cache
def _lock_file() -> int:
    """Never closed: closing any handle on a file frees all of the process's locks on it."""
    path = Path(tempfile.gettempdir(), f"meteor-tasks-{os.getuid()}.lock")
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
