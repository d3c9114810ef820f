"""The extractors of a lake: its files and its catalogs. A floor reads the same schemas, and traces no view."""

import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.plugins.rows import over_http, plugin_row, script, to_file
from benchmarks.schemas import schema
from tests.support.project import plugin
from tests.support.web import web_server

_FILES = """
import orjson, sys
from pyarrow import fs, parquet

first = {}
for info in fs.LocalFileSystem().get_file_info(fs.FileSelector(sys.argv[1], recursive=True)):
    if info.is_file:
        first.setdefault(info.path.partition("/day=")[0], info.path)
for path in first.values():
    if path.endswith(".parquet"):
        parquet.read_schema(path)
    else:
        with open(path) as file:
            (orjson.loads if path.endswith(".json") else str.split)(file.readline())
"""
_HIVE = """
import sys
from pymetastore.hive_metastore import ThriftHiveMetastore
from thrift.protocol.TBinaryProtocol import TBinaryProtocolAccelerated
from thrift.transport import TSocket, TTransport

(transport := TTransport.TBufferedTransport(TSocket.TSocket("127.0.0.1", int(sys.argv[1])))).open()
client = ThriftHiveMetastore.Client(TBinaryProtocolAccelerated(transport))
names = client.get_all_tables("shop")
for start in range(0, len(names), 100):
    client.get_table_objects_by_name("shop", names[start : start + 100])
"""
_ICEBERG = """
import orjson, sqlite3, sys

for (location,) in sqlite3.connect(sys.argv[1]).execute("SELECT metadata_location FROM iceberg_tables"):
    with open(location.removeprefix("file://"), "rb") as file:
        orjson.loads(file.read())
"""
_HIVE_TYPES = ("bigint", "int", "varchar(40)", "string", "array<struct<sku:string,n:int>>", "decimal(18,4)", "date")
_HIVE_TYPES += ("map<string,int>",)
_ICEBERG_TYPES = ("long", "int", "string", "uuid", "timestamptz", "decimal(18, 4)", "date", "boolean")
_VALUES = (2**40, 1, "a", "b", "c", 1.5, "2026-01-01", True)


def lakes(rig):
    yield plugin_row(rig, "`files`, {:,} tables of Parquet, CSV and JSON", 100, partial(_files, rig))
    yield plugin_row(rig, "`glue`, {:,} tables of a fake", 300, partial(_glue, rig))
    yield plugin_row(rig, "`hive`, {:,} tables of a fake", 150, partial(_hive, rig))
    yield plugin_row(rig, "`iceberg`, {:,} tables of a SQL catalog", 50, partial(_iceberg, rig))


@contextmanager
def _files(rig, tables):
    import orjson
    import pyarrow
    from pyarrow import csv, parquet

    root = Path(tempfile.mkdtemp(dir=rig.folder))
    for number, made in enumerate(schema(tables)[:tables]):
        rows = [{f"{made.name}_{name}": value for name, value in made.typed(_VALUES)}] * 5
        extension, table = ("parquet", "parquet", "csv", "json")[number % 4], pyarrow.Table.from_pylist(rows)
        for day in range(1, 2 + number % 7):
            (folder := root / f"area{number % 5}/{made.name}_table/day=2026-01-{day:02}").mkdir(parents=True)
            if extension == "json":
                (folder / "part-0.json").write_bytes(b"\n".join(map(orjson.dumps, rows)))
            else:
                (csv.write_csv if extension == "csv" else parquet.write_table)(table, folder / f"part-0.{extension}")
    yield to_file(rig, plugin("files", path=str(root)), tables), script(rig, _FILES, root)


@contextmanager
def _glue(rig, tables):
    from tests.extractors.lake.test_glue import ORDERS, FakeGlue

    class WholePages(FakeGlue):
        def page(self, key, items, asked):
            end = (start := int(asked.get("NextToken", 0))) + asked["MaxResults"]
            page = items[start:end]
            shown = [{"Name": it["Name"]} for it in page] if "AttributesToGet" in asked else page
            return {key: shown} | ({"NextToken": str(end)} if end < len(items) else {})

    def stored(made):
        columns = [{"Name": name, "Type": kind} for name, kind in made.typed(_HIVE_TYPES)]
        storage = ORDERS["StorageDescriptor"] | {"Columns": columns, "Location": f"s3://lake/{made.name}"}
        table = ORDERS | {"Name": made.name, "DatabaseName": "shop", "StorageDescriptor": storage}
        view = {"TableType": "VIRTUAL_VIEW", "ViewOriginalText": made.sql, "PartitionKeys": []}
        return table | view if made.sql else table

    listed = [stored(made) for made in sorted(schema(tables))]
    with web_server(WholePages(shop=listed)) as server:
        login = {"region": "eu-west-1", "access_key_id": "testkey", "secret_access_key": "testsecret"}
        yield over_http(rig, server, to_file(rig, plugin("glue", endpoint=server.url, **login), len(listed)))


@contextmanager
def _hive(rig, tables):
    from pymetastore.hive_metastore import ThriftHiveMetastore, ttypes

    from tests.extractors.isolated import listening
    from tests.extractors.lake.metastore_server import Replay, Replayed

    def stored(made):
        columns = [ttypes.FieldSchema(*column) for column in made.typed(_HIVE_TYPES)]
        storage = ttypes.StorageDescriptor(columns, None if made.sql else f"s3://lake/{made.name}")
        kind = "VIRTUAL_VIEW" if made.sql else "EXTERNAL_TABLE"
        return ttypes.Table(made.name, "shop", sd=storage, tableType=kind, viewExpandedText=made.sql or None)

    listed = list(map(stored, schema(tables)))
    with listening(Replay, processor=ThriftHiveMetastore.Processor(Replayed({"shop": listed}))) as server:
        source = plugin("hive", uri=f"thrift://127.0.0.1:{server.port}")
        yield to_file(rig, source, len(listed)), script(rig, _HIVE, server.port)


@contextmanager
def _iceberg(rig, tables):
    from tests.extractors.lake import test_iceberg

    catalog, config = test_iceberg.sql_catalog(folder := Path(tempfile.mkdtemp(dir=rig.folder)))
    catalog.create_namespace("shop")
    for made in schema(tables)[:tables]:
        typed = enumerate(made.typed(_ICEBERG_TYPES), 1)
        fields = [{"id": id, "name": name, "type": kind, "required": id == 1} for id, (name, kind) in typed]
        catalog.create_table(f"shop.{made.name}", test_iceberg.schema(fields))
    yield to_file(rig, plugin("iceberg", **config), tables), script(rig, _ICEBERG, folder / "catalog.db")
