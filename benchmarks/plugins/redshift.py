from contextlib import contextmanager

import psycopg

from benchmarks.plugins.rows import plugin_row, script, to_file
from benchmarks.plugins.warehouse import relations
from tests.extractors.redshift_fake import SETTINGS, STAND_INS
from tests.support.postgres import cluster
from tests.support.project import plugin

#: Every column and every view's SQL, in two queries.
_FLOOR = """
import psycopg, sys

with psycopg.connect(sys.argv[1]) as server:
    own = "relnamespace::regnamespace::text ~ '^(core|team_)'"
    server.execute(
        "SELECT relname, attname, format_type(atttypid, atttypmod), attnotnull, col_description(attrelid, attnum)"
        f" FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE attnum > 0 AND {own}"
    ).fetchall()
    server.execute(f"SELECT pg_get_viewdef(oid, true) FROM pg_class WHERE relkind = 'v' AND {own}").fetchall()
"""


def redshift(rig):
    @contextmanager
    def sides(size):
        made = list(relations(size))
        statements = [f"CREATE SCHEMA {schema}" for schema in sorted({it.schema for it in made})]
        for schema, name, columns, sql in made:
            table = f"TABLE {schema}.{name} ({', '.join(f'{it} varchar(40)' for it in columns)})"
            statements.append(f"CREATE VIEW {schema}.{name} AS {sql}" if sql else f"CREATE {table}")
        with cluster(*SETTINGS, "max_locks_per_transaction=512") as server:
            with psycopg.connect(url := server.url("postgres")) as admin:
                admin.execute(";".join([STAND_INS, *statements, "ANALYZE"]))
            yield to_file(rig, plugin("redshift", connection_url=url), size), script(rig, _FLOOR, url)

    yield plugin_row(rig, "`redshift`: {:,} tables and views", 200, sides)
