"""`openlineage` on a file of events: ten runs of each job. Its floor parses each line with orjson."""

from contextlib import contextmanager

import orjson

from benchmarks.plugins.rows import plugin_row, script, to_file
from tests.extractors.test_openlineage import SPARK, WAREHOUSES, event, source, traced
from tests.support.project import plugin

_FLOOR = """
import orjson

for line in open("events.jsonl", "rb"):
    orjson.loads(line)
"""


def _events(n):
    """Every other job is Spark's, and has column lineage."""
    made = {f"c{c}": [source(f"{'ab'[c % 2]}{n}.c{c}")] for c in range(3 + n % 20)}
    output = [traced(f"out{n}", [source(f"a{n}.id", "INDIRECT", "JOIN")], **made)] if n % 2 else f"out{n}"
    for day in range(1, 11):
        for type in ("START", "COMPLETE"):
            yield event(f"job{n}", f"a{n} b{n}", output, type, day, facets=SPARK if n % 2 else None)


def openlineage(rig):
    @contextmanager
    def sides(events):
        jobs = events // 20
        lines = (orjson.dumps(it) + b"\n" for n in range(jobs) for it in _events(n))
        (rig.folder / "events.jsonl").write_bytes(b"".join(lines))
        yield to_file(rig, plugin("openlineage", path="events.jsonl", **WAREHOUSES), jobs), script(rig, _FLOOR)

    yield plugin_row(rig, "`openlineage`, {:,} events", 1000, sides)
