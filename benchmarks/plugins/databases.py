"""The extractors of databases, with column lineage. A floor reads the same catalog in bulk, and traces no view."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.plugins.rows import over_http, plugin_row, script, to_file
from benchmarks.rig import HERE, ratio
from benchmarks.schemas import schema, statements
from meteor_tasks.plugin import chunks
from tests.support import mariadb
from tests.support.project import BIN, FILE, plugin
from tests.support.web import web_server

_DUCKDB = """
import duckdb, sys

with duckdb.connect(sys.argv[1], read_only=True) as db:
    for name, fields in {
        "tables": "table_name, comment",
        "views": "view_name, comment, sql",
        "columns": "table_name, column_name, data_type, is_nullable, column_default, comment",
        "constraints": "table_name, constraint_type, constraint_column_names, referenced_table",
        "indexes": "table_name, index_name, is_unique, expressions",
    }.items():
        db.execute(f"SELECT {fields} FROM duckdb_{name}()").fetchall()
"""
_SQLITE = """
import sqlite3, sys

db = sqlite3.connect(sys.argv[1])
db.execute("SELECT * FROM sqlite_master").fetchall()
for pragma in ("table_xinfo(m.name)", "foreign_key_list(m.name)", "index_list(m.name) i, pragma_index_info(i.name)"):
    db.execute(f"SELECT m.name, p.* FROM sqlite_master m, pragma_{pragma} p WHERE m.type <> 'index'").fetchall()
"""
_CLICKHOUSE = """
import orjson, sys, urllib.request

for fields in ("name, engine, comment, as_select FROM system.tables", "table, name, type, comment FROM system.columns"):
    orjson.loads(urllib.request.urlopen(sys.argv[1], f"SELECT {fields} WHERE database = 'shop'".encode()).read())
"""
_CASSANDRA = """
import sys
from cassandra.cluster import Cluster
from cassandra.policies import RoundRobinPolicy

with Cluster(["127.0.0.1"], int(sys.argv[1]), protocol_version=4, load_balancing_policy=RoundRobinPolicy()) as cluster:
    cluster.connect()
"""
_REFLECTION = """
import sqlalchemy, sys

inspector, schema = sqlalchemy.inspect(sqlalchemy.create_engine(sys.argv[1])), sys.argv[2]
views = inspector.get_view_names(schema)
for reflect in (inspector.get_multi_columns, inspector.get_multi_foreign_keys):
    reflect(schema, filter_names=inspector.get_table_names(schema) + views)
for view in views:
    inspector.get_view_definition(view, schema)
"""
_CLICKHOUSE_TYPES = ("Int64", "Int32", "String", "Nullable(String)", "UUID", "Decimal(18, 4)", "Date", "Bool")
_CASSANDRA_TYPES = ("bigint", "int", "text", "list<text>", "uuid", "decimal", "date", "map<text, int>")


def databases(rig):
    def row(work, small, sides, *more):
        return plugin_row(rig, work, small, partial(sides, rig, *more))

    yield row("`postgres`, {:,} tables", 300, _postgres)
    with mariadb.server() as server:
        for name in ("mariadb", "mysql"):
            yield row(f"`{name}`, {{:,}} tables of MariaDB", 300, _mysql, server, name)
    yield row("`duckdb`, {:,} tables", 150, _duckdb)
    yield row("`sql`, {:,} tables of SQLite", 500, _sqlite)
    yield row("`clickhouse`, {:,} tables of chdb", 300, _clickhouse)
    yield row("`cassandra`, {:,} tables of a fake", 200, _cassandra)
    for name in ("trino", "presto"):
        yield row(f"`{name}`, {{:,}} tables of a fake", 300, _trino, name)
    for name, holder in (("mssql", "dbo"), ("oracle", "sales")):
        yield row(f"`{name}`, {{:,}} tables of a fake dialect", 300, _dialect, name, holder)


def database_ratios(rig):
    with _duckdb(rig, 10_000) as sides:
        took = rig.in_turns(*sides, rounds=3)
    yield ratio("`duckdb`, 10,000 tables, against reading its catalog functions once", *took, 3)
    plain, used = (
        rig.meteor(rig.user.recipe(rig.source(10_000, usage=on), [FILE], name=f"usage_{on}")) for on in (False, True)
    )
    with _sqlite(rig, 3000) as (small, _):
        postgres, with_usage, sqlite = rig.in_turns(plain, used, small)
    yield ratio("`sql` on 3,000 SQLite tables, against `postgres` on 10,000", sqlite, postgres, 2)
    yield ratio("`postgres` with `usage`, against without", with_usage, postgres, 1.3)


def _with_views(tables):
    return tables + tables // 10


def _scripts(tables):
    """Each is one transaction, with few enough tables for PostgreSQL's locks."""
    return [";".join(some) for some in chunks(statements(tables), 100)]


@contextmanager
def _postgres(rig, tables):
    name = rig.postgres.create()
    for some in (*_scripts(tables), "VACUUM ANALYZE"):
        rig.postgres.sql(name, some)
    source = plugin("postgres", connection_url=rig.postgres.url(name), include={"databases": [name]})
    floor = partial(rig.time, BIN / "python", HERE / "floor.py", rig.postgres.url(name), "floor.out")
    yield to_file(rig, source, _with_views(tables)), floor


@contextmanager
def _mysql(rig, server, extractor, tables):
    if not server.sql(None, f"SHOW DATABASES LIKE '{(name := f'made{tables}')}'"):
        server.sql(server.create(name), *_scripts(tables))
    source = plugin(extractor, connection_url=server.url(), include={"databases": [name]})
    floor = partial(rig.time, BIN / "python", HERE / "mysql_floor.py", server.url(name), "floor.out")
    yield to_file(rig, source, _with_views(tables)), floor


def _new_folder(rig):
    return Path(tempfile.mkdtemp(dir=rig.folder))


@contextmanager
def _duckdb(rig, tables):
    import duckdb

    with duckdb.connect(path := _new_folder(rig) / "shop.duckdb") as db:
        db.execute(f"BEGIN; {';'.join(statements(tables))}; COMMIT")
    yield to_file(rig, plugin("duckdb", path=str(path)), _with_views(tables)), script(rig, _DUCKDB, path)


@contextmanager
def _sqlite(rig, tables):
    with closing(sqlite3.connect(path := _new_folder(rig) / "shop.db")) as db:
        db.executescript(f"BEGIN; {';'.join(statements(tables))}; COMMIT")
    source = plugin("sql", connection_url=f"sqlite:///{path}")
    yield to_file(rig, source, _with_views(tables)), script(rig, _SQLITE, path)


@contextmanager
def _clickhouse(rig, tables):
    from tests.extractors.test_clickhouse import chdb, execute

    def created(made):
        columns = ", ".join(map(" ".join, made.typed(_CLICKHOUSE_TYPES)))
        return (
            f"VIEW shop.{made.name} AS {made.sql}" if made.sql else f"TABLE shop.{made.name} ({columns}) ENGINE = Log"
        )

    with chdb(_new_folder(rig)) as url:
        execute(url, "CREATE DATABASE shop", *(f"CREATE {created(made)}" for made in schema(tables, "shop.")))
        source = plugin("clickhouse", connection_url=url, include={"databases": ["shop"]})
        yield to_file(rig, source, _with_views(tables)), script(rig, _CLICKHOUSE, url)


@contextmanager
def _cassandra(rig, tables):
    from tests.extractors.fake_cassandra import fake_node
    from tests.extractors.test_cassandra import add_table

    with fake_node() as node:
        replication = {"class": "SimpleStrategy", "replication_factor": "1"}
        node.add("keyspaces", "shop", durable_writes=True, replication=replication)
        for made in schema(tables)[:tables]:
            key, *rest = (f"{name} {kind.replace(' ', '')}" for name, kind in made.typed(_CASSANDRA_TYPES))
            add_table(node, "shop", made.name, f"{key} partition_key 0", *rest)
        source = plugin("cassandra", host=["127.0.0.1"], port=node.port)
        yield to_file(rig, source, tables), script(rig, _CASSANDRA, node.port)


@contextmanager
def _trino(rig, extractor, tables):
    from benchmarks.fake_engines import trino

    with web_server(trino(schema(tables, "shop.sales."))) as server:
        yield over_http(rig, server, to_file(rig, plugin(extractor, connection_url=server.url), _with_views(tables)))


@contextmanager
def _dialect(rig, name, holder, tables):
    from benchmarks.fake_engines import ENTRY_POINTS, write_dictionary

    (installed := _new_folder(rig) / "fakes-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: fakes\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(ENTRY_POINTS)
    write_dictionary(rig.folder, name, schema(tables))
    url, before = f"{name}+fake://localhost/shop", rig.user.env["PYTHONPATH"]
    rig.user.env["PYTHONPATH"] = f"{installed.parent}:{HERE.parent}"
    try:
        ours = to_file(rig, plugin(name, connection_url=url), _with_views(tables))
        yield ours, script(rig, _REFLECTION, url, holder)
    finally:
        rig.user.env["PYTHONPATH"] = before
