from contextlib import contextmanager

from benchmarks.plugins.rows import over_http, plugin_row, to_file
from benchmarks.plugins.warehouse import relations
from tests.extractors.fake_bigquery import field, serving
from tests.support.project import plugin


def bigquery(rig):
    @contextmanager
    def sides(size):
        with serving() as fake:
            for dataset, name, columns, sql in relations(size):
                view = {"view": {"query": sql, "useLegacySql": False}} if sql else {}
                fake.add(f"{dataset}.{name}", [field(it, "STRING") for it in columns], **view)
            yield over_http(rig, fake.server, to_file(rig, plugin("bigquery", **fake.config), size))

    yield plugin_row(rig, "`bigquery`: {:,} tables and views", 60, sides)
