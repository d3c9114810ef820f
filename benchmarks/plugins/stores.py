"""The extractors of Kafka, MongoDB and Elasticsearch, on real servers."""

import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.plugins import made_up
from benchmarks.plugins.rows import plugin_row, script, to_file
from tests.extractors.test_elastic import real_opensearch
from tests.extractors.test_mongodb import real_mongod
from tests.support.apache_kafka import apache_kafka
from tests.support.project import plugin

_KAFKA_FLOOR = """
import sys
from confluent_kafka.admin import AdminClient, ConfigResource

admin = AdminClient({"bootstrap.servers": sys.argv[1], "enable.metrics.push": False})
names = [name for name in admin.list_topics().topics if name.startswith(sys.argv[2])]
for future in admin.describe_configs([ConfigResource("topic", name) for name in names]).values():
    future.result()
"""
_MONGODB_FLOOR = """
import pymongo, sys

database = pymongo.MongoClient(sys.argv[1])[sys.argv[2]]
for collection in map(database.get_collection, database.list_collection_names()):
    collection.estimated_document_count(), list(collection.list_indexes()), list(collection.find(limit=100))
"""
_ELASTIC_FLOOR = """
import orjson, sys, urllib.request

for path in (sys.argv[2], f"{sys.argv[2]}/_stats/docs"):
    orjson.loads(urllib.request.urlopen(f"{sys.argv[1]}/{path}").read())
"""


def stores(rig):
    for row in (_kafka, _mongodb, _elastic):
        yield row(rig)


def _kafka(rig):
    @contextmanager
    def sides(size):
        prefix = f"of{size}."
        names = [prefix + made_up.name(n) for n in range(size)]
        broker.create(*names[::2])
        broker.create(*names[1::2], partitions=2, config={"retention.ms": "3600000", "cleanup.policy": "compact"})
        source = plugin("kafka", broker=broker.address, include={"topics": [f"{prefix}*"]})
        yield to_file(rig, source, size), script(rig, _KAFKA_FLOOR, broker.address, prefix)

    with apache_kafka(_folder(rig)) as broker:
        return plugin_row(rig, "`kafka`, {:,} topics", 100, sides)


def _mongodb(rig):
    @contextmanager
    def sides(size):
        database = server.client[f"of{size}"]
        for n in range(size):
            database[made_up.name(n)].insert_many(map(partial(made_up.document, n), range(100)))
        source = plugin("mongodb", **server.config(database.name))
        yield to_file(rig, source, size), script(rig, _MONGODB_FLOOR, server.url(), database.name)

    with real_mongod(_folder(rig)) as server:
        return plugin_row(rig, "`mongodb`, {:,} collections, with 100 documents sampled from each", 3, sides)


def _elastic(rig):
    def mapping(n):
        kinds = ({"type": "keyword"}, {"type": "date"}, {"type": "text", "fields": {"raw": {"type": "keyword"}}})
        inner = {name: kinds[k % len(kinds)] for k, name in enumerate(made_up.fields(n + 1))}
        return {"properties": {name: {"properties": inner} for name in made_up.fields(n)[:10]}}

    @contextmanager
    def sides(size):
        for n in range(size):
            index = {"mappings": mapping(n), "settings": {"number_of_replicas": 0}}
            cluster.send("PUT", f"of{size}-{made_up.name(n)}", index)
        source = plugin("elastic", **cluster.config(pattern := f"of{size}-*"))
        yield to_file(rig, source, size), script(rig, _ELASTIC_FLOOR, cluster.url, pattern)

    with real_opensearch() as cluster:
        return plugin_row(rig, "`elastic`, {:,} indices of OpenSearch", 10, sides)


def _folder(rig):
    return Path(tempfile.mkdtemp(dir=rig.folder))
