"""Each sink and processor against its floor, and the formats of files against NDJSON.

The plugins' rows replay records from a file, so that a source's own time does not hide theirs. Each floor parses that
file too, unless it only repeats requests.
"""

import os
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import yaml

from benchmarks import catalogs
from benchmarks.plugins.rows import over_http, plugin_row, script
from benchmarks.plugins.varied_records import SCHEMAS, varied_records
from benchmarks.rig import Row, ratio
from benchmarks.scripts import PII
from meteor_tasks.sinks.azure_blob import AzureBlob
from meteor_tasks.sinks.catalog import Catalog
from meteor_tasks.sinks.gcs import Gcs
from meteor_tasks.sinks.s3 import S3
from meteor_tasks.testing import load
from tests.sinks.fake_compass import FakeCompass
from tests.sinks.fake_stencil import FakeStencil
from tests.support import emulators
from tests.support.kafka import client_settings
from tests.support.minio import ROOT
from tests.support.project import plugin
from tests.support.web import web_server

_READ = """
import orjson, os, sys
lines = open("in.ndjson", "rb").readlines()
urns = [orjson.loads(line)["entity"]["urn"] for line in lines]
"""
_COPY = """
with open("floor.out", "wb") as copy:
    copy.write(open("out", "rb").read())
    copy.flush()
    os.fsync(copy.fileno())
"""
_INSERT = """
import sqlite3
with sqlite3.connect("floor.db") as db:
    db.execute("CREATE TABLE records (urn TEXT PRIMARY KEY, content BLOB)")
    db.executemany("INSERT INTO records VALUES (?, ?)", zip(urns, lines))
os.remove("floor.db")
"""
_PRODUCE = """
from confluent_kafka import Producer
producer = Producer({"bootstrap.servers": sys.argv[1], "acks": "all", "enable.metrics.push": False})
for urn, line in zip(urns, lines):
    producer.produce("floor", line, urn)
assert producer.flush(60) == 0
"""


class _Counter:
    """The fake for the sink `http`."""

    def __init__(self):
        self.urns = set()

    def __call__(self, request):
        self.urns.add(request.json["entity"]["urn"])
        return 200


#: Each sink that writes the file `out`: its smaller size, and the text that it writes once for each record.
_FILES = {
    "`file`": (2000, plugin("file", path="out"), b'"entity":'),
    "`file` as YAML": (800, plugin("file", path="out", format="yaml"), b" entity:\n"),
    "the file of `datahub`": (600, plugin("datahub", path="out"), b'"schemaMetadata"'),
    "the file of `openlineage`": (800, plugin("openlineage", path="out"), b'/DatasetEvent"'),
}
_CONSOLES = {
    "`console`": (2000, plugin("console"), b'"entity":'),
    "`console` as Markdown": (600, plugin("console", format="markdown"), b"\n| URN |"),
}
#: Each sink that calls a server: its smaller size, and then as in `catalogs.SINKS`.
_SERVERS = {
    "http": (200, _Counter, lambda url: {"url": url}, lambda fake: len(fake.urns)),
    "stencil": (
        60,
        FakeStencil,
        lambda url: {"host": url, "namespace_id": "ware-house"},
        lambda fake: len(fake.versions),
    ),
    "compass": (30, partial(FakeCompass, insert_seconds=0), lambda url: {"host": url}, lambda it: len(it.entities())),
    "datahub": (150, *catalogs.SINKS["datahub"]),
    "openmetadata": (50, *catalogs.SINKS["openmetadata"]),
    "openlineage": (70, *catalogs.SINKS["openlineage"]),
}
#: Each object store: its sink, its emulator, its config for a URL, and Python that defines `create` and `put`.
_STORES = {
    "s3": (
        S3,
        emulators.moto,
        lambda url: {"bucket_url": "s3://bench", "endpoint": url, "region": "us-east-1", **ROOT},
        """
import boto3
client = boto3.client("s3", "us-east-1", endpoint_url=sys.argv[1])
create = lambda: client.create_bucket(Bucket="bench")
put = lambda data: client.put_object(Bucket="bench", Key="floor", Body=data)
""",
    ),
    "gcs": (
        Gcs,
        emulators.gcs_emulator,
        lambda url: {"url": "gcs://bench", "project_id": "test"},
        """
from google.cloud.storage import Client
client = Client("test")
create, put = lambda: client.create_bucket("bench"), client.bucket("bench").blob("floor").upload_from_string
""",
    ),
    "azure_blob": (
        AzureBlob,
        emulators.azurite,
        lambda url: {
            "storage_account_url": f"{url}/test",
            "container_name": "bench",
            "account_key": emulators.AZURE_KEY,
        },
        f"""
from azure.storage.blob import ContainerClient
login = dict(account_name="test", account_key="{emulators.AZURE_KEY}")
client = ContainerClient(sys.argv[1] + "/test", "bench", login)
create, put = client.create_container, lambda data: client.upload_blob("floor", data, overwrite=True)
""",
    ),
}
#: Each processor: its smaller size, its config, and text that shows that it has worked.
_PROCESSORS = {
    "labels": (2000, {"labels": {"env": "bench"}}, b'"env":"bench"'),
    "enrich": (2000, {"attributes": {"team": "data", "stewards": ["ann", "bo"]}}, b'"stewards"'),
    "script": (600, {"engine": "tengo", "script": PII}, b'"pii":true'),
    "annotate": (1000, {"path": "notes.yaml"}, b'"Subscriber"'),
    "classify": (600, {"rules": [{"tag": "money", "columns": ["*price*", "*amount*"]}]}, b'"pii.email"'),
}


def file_formats(rig):
    """From PostgreSQL, with column lineage."""
    source = rig.source(10_000)

    def side(number, sink, mark):
        file = f"out{number}"
        recipe = rig.user.recipe(source, [plugin(sink["name"], **sink["config"] | {"path": file})], name=file)
        return _checked(rig, rig.meteor(recipe), mark, 11_000, file)

    ndjson, *others = rig.in_turns(*(side(number, *each) for number, (_, *each) in enumerate(_FILES.values())))
    for name, took, most in zip(list(_FILES)[1:], others, (3, 2.5, 2.5), strict=True):
        yield ratio(f"10,000 tables to {name}, against NDJSON", took, ndjson, most)
    peak = others[0].megabytes
    yield Row("Peak memory of the run to YAML", f"{peak:.0f} MB", "at most 150 MB", peak <= 150)


def sinks(rig):
    for name, (small, sink, mark) in (_FILES | _CONSOLES).items():
        yield plugin_row(rig, f"{{:,}} tables to {name}", small, partial(_to_file, rig, sink, mark))
    yield plugin_row(rig, "{:,} tables to a new `catalog`", 1000, partial(_to_catalog, rig))
    yield plugin_row(rig, "{:,} tables to `kafka`, on librdkafka's mock broker", 2000, partial(_to_kafka, rig))
    for name, (small, *server) in _SERVERS.items():
        yield plugin_row(
            rig, f"{{:,}} tables to an empty fake of `{name}`", small, partial(_to_fake, rig, name, *server)
        )
    for name, store in _STORES.items():
        yield plugin_row(rig, f"{{:,}} tables to an emulator of `{name}`", 1000, partial(_to_store, rig, name, *store))


def processors(rig):
    for name, (small, config, mark) in _PROCESSORS.items():
        sides = partial(_through, rig, plugin(name, **config), mark)
        yield plugin_row(rig, f"{{:,}} tables through `{name}` to a file", small, sides)


def _recipe(rig, size, sink, *processors):
    (rig.folder / "in.ndjson").write_bytes(b"".join(record.to_json() + b"\n" for record in varied_records(size)))
    (rig.folder / "out").unlink(missing_ok=True)
    return rig.user.recipe(plugin("replayed", path="in.ndjson"), [sink], processors)


def _expect(found, size):
    if found != size:
        raise RuntimeError(f"{found} records arrived, not {size}")


def _checked(rig, run, mark, size, file="out"):
    def checked():
        took = run()
        _expect((rig.folder / file).read_bytes().count(mark), size)
        return took

    return checked


@contextmanager
def _to_file(rig, sink, mark, size):
    recipe = _recipe(rig, size, sink)
    run = rig.meteor(recipe, prefix=("/bin/sh", "-c", 'exec "$@" >out', "sh") if sink["name"] == "console" else ())
    yield _checked(rig, run, mark, size), script(rig, _READ + _COPY)


@contextmanager
def _through(rig, processor, mark, size):
    # A glob for each schema, and an entry for every hundredth table.
    notes = [{"match": f"dwh.{schema}.*", "owners": ["team:data"], "tags": [schema]} for schema in SCHEMAS]
    about = {"description": "Checked", "columns": {"id": {"terms": ["Subscriber"]}}}
    notes += [{"match": record.entity.name, **about} for record in list(varied_records(size))[::100]]
    (rig.folder / "notes.yaml").write_text(yaml.safe_dump([*notes, {"term": "Subscriber"}]))
    run = rig.meteor(_recipe(rig, size, plugin("file", path="out"), processor))
    yield _checked(rig, run, b'"entity":', size), script(rig, _READ + _COPY)
    if mark not in (rig.folder / "out").read_bytes():
        raise RuntimeError(f"{processor['name']} changed nothing")


@contextmanager
def _to_catalog(rig, size):
    run = rig.meteor(_recipe(rig, size, plugin("catalog", path="bench.db")))

    def anew():
        for file in rig.folder.glob("bench.db*"):
            file.unlink()
        return run()

    yield anew, script(rig, _READ + _INSERT)
    sink, ctx = load(Catalog, {"path": rig.folder / "bench.db"})
    sink.recipe, sink.scope = "demo", "s"
    _expect(sum(1 for _ in sink.previous(ctx)), size)


@contextmanager
def _to_kafka(rig, size):
    from confluent_kafka import Consumer, Producer, TopicPartition

    with Producer({"test.mock.num.brokers": 1, **client_settings("")}) as owner:
        (address,) = (f"{it.host}:{it.port}" for it in owner.list_topics(timeout=10).brokers.values())
        run = rig.meteor(_recipe(rig, size, plugin("kafka", brokers=address, topic="bench", key_path=".Urn")))
        with Consumer({**client_settings(address), "group.id": "bench"}) as consumer:

            def produced():
                # The mock gives a topic four partitions.
                return sum(consumer.get_watermark_offsets(TopicPartition("bench", n))[1] for n in range(4))

            def checked():
                before, took = produced(), run()
                _expect(produced() - before, size)
                return took

            owner.list_topics("bench", timeout=10)
            yield checked, script(rig, _READ + _PRODUCE, address)


@contextmanager
def _to_fake(rig, name, make_fake, config, count, size):
    def from_empty(side):
        server.answer = fake = make_fake()
        took = side()
        _expect(count(fake), size)
        return took

    with web_server() as server:
        run = rig.meteor(_recipe(rig, size, plugin(name, **config(server.url))))
        yield [partial(from_empty, side) for side in over_http(rig, server, run)]


@contextmanager
def _to_store(rig, name, kind, fixture, config, client, size):
    folders = SimpleNamespace(mktemp=lambda name: Path(tempfile.mkdtemp(dir=rig.folder)))
    with contextmanager(fixture.__wrapped__)(folders) as url:
        # No SDK may look for credentials, or probe a metadata address.
        env = {f"AWS_{key.upper()}": value for key, value in ROOT.items()}
        env |= {"STORAGE_EMULATOR_HOST": url, "AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
        with patch.dict(rig.user.env, env), patch.dict(os.environ, env):
            script(rig, f"import sys{client}create()", url)()
            run = rig.meteor(_recipe(rig, size, plugin(name, **config(url))))
            yield run, script(rig, f"{_READ}{client}put(b''.join(lines))", url)
            sink, ctx = load(kind, config(url))
            _expect(sum(1 for _ in sink.previous(ctx)), size)
