"""The memory settings of a process that runs recipes."""

import ctypes
import gc
from contextlib import suppress

_M_ARENA_MAX = -8


def tune() -> None:
    _share_one_heap()
    # A part makes many small objects that are freed with their batch. The default of 700 scans them too often.
    # Parsed SQL is full of cycles, and only a scan of the older objects frees those, so the two 1s must stay.
    gc.set_threshold(25_000, 1, 1)


def keep_what_is_loaded() -> None:
    """The modules and the recipes stay to the end, and scanning them again would be most of a full collection."""
    gc.freeze()


def _share_one_heap() -> None:
    """glibc reserves 64 MiB for each thread's own heap, which soon passes a limit such as `ulimit -v`.

    Python's threads mostly allocate one at a time anyway. Other C libraries have no such setting.
    """
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
