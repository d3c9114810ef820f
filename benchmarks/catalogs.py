"""Tables into each catalog's fake, which answers in 20 ms. Run as a script, it times DataHub's own REST sink."""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.rig import Row
from tests.sinks import fake_datahub, fake_marquez, fake_openmetadata
from tests.support.project import plugin
from tests.support.servers import TOOLS
from tests.support.web import web_server

DELAY = 0.02
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
#: For each sink: its fake, its config for a server's URL, and how many tables and views a fake holds.
SINKS = {
    "datahub": (
        fake_datahub.FakeDataHub,
        lambda url: {"server": url, "token": fake_datahub.TOKEN},
        lambda fake: sum(aspect == "schemaMetadata" for _, aspect in fake.aspects),
    ),
    "openmetadata": (
        fake_openmetadata.FakeOpenMetadata,
        lambda url: {"host": url, "token": fake_openmetadata.TOKEN},
        lambda fake: len(fake.entities["tables"]),
    ),
    "openlineage": (
        fake_marquez.FakeMarquez,
        lambda url: {"url": f"{url}/api/v1/lineage", "token": fake_marquez.TOKEN},
        lambda fake: len(fake.datasets),
    ),
}
#: The most requests that a second run may make, for each 10,000 tables.
_SECOND_RUN = {"openmetadata": 13_769 // 5, "openlineage": 25_755 // 2}


def catalogs(rig, tables=10_000):
    """Each run is timed once, since only the first finds the catalog empty."""
    for name, (make_fake, config, count) in SINKS.items():
        with delayed(fake := make_fake()) as (url, requests):
            recipe = rig.user.recipe(rig.source(tables), [plugin(name, **config(url))], name=name)
            runs = []
            for _ in range(2):
                requests.clear()
                runs.append(f"{rig.meteor(recipe)()} and {len(requests):,} requests")
        if count(fake) != tables + tables // 10:
            raise RuntimeError(f"the fake of {name} has {count(fake)} tables and views")
        most = _SECOND_RUN.get(name, 0) * tables // 10_000
        target = (f"a second run of at most {most:,} requests", len(requests) <= most) if most else ()
        work = f"{tables:,} tables to `{name}` at 20 ms a reply: a first run, and a second"
        yield Row(work, "; ".join(runs), *target)


@contextmanager
def delayed(answer):
    """Yields the server's URL, and a list that gets each request's path."""
    paths = []

    def slowly(request):
        paths.append(request.path)
        time.sleep(DELAY)
        return answer(request)

    with web_server(slowly, keeps_requests=False) as server:
        yield server.url, paths


def datahubs_rest_sink(file):
    """Sends a file of DataHub's own. Call it in a network namespace of its own, whose loopback starts out down."""
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    about = fake_datahub.FakeDataHub().about | {"noCode": "true"}
    with delayed(lambda request: about if request.path == "/config" else {}) as (url, requests):
        source = {"type": "file", "config": {"path": str(file)}}
        recipe = file.with_name("datahub-rest.yml")
        recipe.write_text(json.dumps({"source": source, "sink": {"type": "datahub-rest", "config": {"server": url}}}))
        start = time.perf_counter()
        command = [TOOLS / "datahub/bin/datahub", "ingest", "-c", recipe, "--no-progress"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return f"{time.perf_counter() - start:.2f} s and {len(requests):,} requests"


if __name__ == "__main__":
    print(datahubs_rest_sink(Path(sys.argv[1])))
