"""The memory setting of a process that reads a catalog."""

import atexit
import gc


def collect_rarely() -> None:
    """Python's collector would spend more time on the records than parsing them does."""
    gc.set_threshold(200_000, 2, 2)
    # Python would otherwise look through all of them once more as it exits.
    atexit.register(gc.freeze)
