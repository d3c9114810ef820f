"""A plugin's row: its time on a small input, on ten times as much, and against its floor, in each way to run it."""

import pickle
from functools import partial

from benchmarks.rig import Row
from tests.support.project import BIN, FILE

#: The floor of a plugin that speaks HTTP: the same requests, one at a time on one connection, and parsing each reply.
_REPLAY = """
import http.client, orjson, pickle, sys

server = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
for method, target, headers, body in pickle.load(open(sys.argv[2], "rb")):
    server.request(method, target, body or None, headers)
    reply = server.getresponse()
    content = reply.read()
    if content and "json" in reply.headers.get("Content-Type", ""):
        orjson.loads(content)
"""


def plugin_row(rig, work, small, sides):
    """`sides(size)` is a context manager that gives the plugin's run and its floor, as `Rig.in_turns` takes them.

    `work` has `{:,}` where the larger size goes. Each `sides` must check that the run gave all its records.
    """

    def each_way(ours):
        # `meteor run` comes last, since a floor may repeat its requests.
        return [partial(rig.through, way, ours) for way in ("fleet", "python", "run")]

    with sides(small) as (ours, _):
        few = rig.in_turns(*each_way(ours), rounds=1)
    with sides(small * 10) as (ours, floor):
        ours(), floor()
        *many, least = (side() for side in (*each_way(ours), floor))
    fleet, python, run = many
    growth = max(large.seconds / tenth.seconds for large, tenth in zip(many, few, strict=True))
    figures = [
        f"{run}, {run.megabytes:.0f} MB",
        f"{run.seconds / least.seconds:.1f}× its floor",
        f"from Python {python.seconds / run.seconds:.1f}×",
        f"on a fleet {fleet.seconds / run.seconds:.1f}×",
        f"{growth:.1f}× a tenth",
    ]
    return Row(work.format(small * 10), "; ".join(figures), "at most 12× a tenth, each way", growth <= 12)


def to_file(rig, source, records):
    """A run of `source` to NDJSON, which must give so many records."""
    # The records of the row before would look as if they were gone.
    (rig.folder / "out.ndjson").unlink(missing_ok=True)
    run = rig.meteor(rig.user.recipe(source, [FILE]))

    def checked():
        took = run()
        rig.expect_lines("out.ndjson", records)
        return took

    return checked


def script(rig, text, *arguments):
    """A floor that is written in Python."""
    return lambda: rig.time(BIN / "python", "-c", text, *arguments)


def over_http(rig, server, run):
    """The sides of a plugin that talks to `server`. Its floor repeats the requests of its last run."""

    def ours():
        server.requests.clear()
        took = run()
        requests = [(it.method, it.target, dict(it.headers), it.body) for it in server.requests]
        (rig.folder / "requests").write_bytes(pickle.dumps(requests))
        return took

    return ours, script(rig, _REPLAY, server.server_port, "requests")
