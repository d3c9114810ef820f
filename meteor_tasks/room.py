"""How many processes this host has room for. A container sees all of its host's cores, whatever it may use."""

import math
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    seen = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([seen, *(math.ceil(quota / period) for quota, period in _limits("cpu.max"))])


def processes_in_memory() -> int:
    """Each may grow to twice the most that this one has used."""
    memory = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(it[0] for it in _limits("memory.max"))])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return memory // (2 * peak)


def _limits(name: str) -> Iterator[list[int]]:
    """The numbers in this file of our cgroup, and of those above it. Where it sets no limit, it has the word `max`."""
    with suppress(OSError):
        own = Path(OWN_CGROUP.read_text().rpartition("::/")[2].strip())
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):
                yield list(map(int, (CGROUPS / folder / name).read_text().split()))
