"""`kafka_connect` on a fake cluster. Each Debezium source has a sink, and half of them route their topics."""

from contextlib import contextmanager

from benchmarks.plugins.rows import over_http, plugin_row, to_file
from tests.extractors import test_kafka_connect as fake
from tests.support.project import plugin
from tests.support.web import serving_web


def _add_pair(cluster, n):
    """Returns how many records the two connectors give."""
    tables = [f"public.t{t}" for t in range(1 + n % 20)]
    source, topics = fake.debezium(",".join(tables)) | {"topic.prefix": f"cdc{n}"}, [f"cdc{n}.{it}" for it in tables]
    if n % 2:
        source |= fake.transforms(fake.UNWRAP, fake.router(r"cdc\d+\.public\.(.*)", f"app{n}_$1"))
        topics = [it.replace("public.", f"app{n}_") for it in tables]
    sink = (fake.SNOWFLAKE, fake.BIGQUERY, fake.S3, fake.DEBEZIUM_SINK)[n % 4]
    cluster.add(f"source{n}", source, *topics).add(f"sink{n}", sink | {"topics": ",".join(topics)}, *topics)
    return 2 + 2 * len(tables)


def kafka_connect(rig):
    @contextmanager
    def sides(connectors):
        with serving_web() as serve:
            cluster = fake.FakeConnect(serve)
            records = sum(_add_pair(cluster, n) for n in range(connectors // 2))
            yield over_http(rig, cluster.server, to_file(rig, plugin("kafka_connect", **cluster.config), records))

    yield plugin_row(rig, "`kafka_connect`, {:,} connectors", 60, sides)
