import base64
import json
from urllib.parse import urlsplit

import pytest

from meteor_tasks.extractors.lake.files import Files
from meteor_tasks.extractors.lake.glue import Glue
from meteor_tasks.plugin import ConfigError, Permanent, Transient
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.extractors.lake.support import by_name, properties, targets, text_of, types
from tests.support.contract import check_extractor
from tests.support.project import FILE, plugin
from tests.support.servers import module
from tests.support.stall import stalling

URN = "urn:glue:test:table:"
OURS, THEIRS = "123456789012", "210987654321"
FILES = "urn:files:s3:table:glue/shop/orders"
ORDERS = {
    "Name": "orders",
    "Description": "All orders",
    "Owner": "hadoop",
    "TableType": "EXTERNAL_TABLE",
    "Parameters": {"recordCount": "12", "sizeKey": "3400", "numFiles": "-1", "connection.password": "hidden"},
    "PartitionKeys": [{"Name": "day", "Type": "date"}],
    "StorageDescriptor": {
        "Location": "s3a://glue/shop/orders/",
        "SerdeInfo": {"SerializationLibrary": "org.apache.hadoop.hive.serde2.OpenCSVSerde"},
        "InputFormat": "org.apache.hadoop.mapred.TextInputFormat",
        "Columns": [
            {"Name": "id", "Type": "bigint", "Comment": "The key"},
            {"Name": "items", "Type": "array<struct<sku:string,n:int>>"},
            {"Name": "was", "Type": "int", "Parameters": {"iceberg.field.current": "false"}},
        ],
    },
}


def presto_view(sql, catalog="awsdatacatalog", **columns):
    listed = [{"name": name, "type": kind} for name, kind in columns.items()]
    definition = {"originalSql": sql, "catalog": catalog, "schema": "shop", "columns": listed}
    return f"/* Presto View: {base64.b64encode(json.dumps(definition).encode()).decode()} */"


def view(name, text, **more):
    storage = {"Columns": [{"Name": "id", "Type": "bigint"}]}
    return {"Name": name, "TableType": "VIRTUAL_VIEW", "ViewOriginalText": text, "StorageDescriptor": storage, **more}


@pytest.fixture(scope="module")
def config(moto):
    client = module("boto3").client("glue", endpoint_url=moto, region_name="eu-west-1")
    views = [
        view("totals", presto_view('SELECT * FROM "orders"', id="bigint", items="array(varchar)", day="date")),
        view("mixed", presto_view("SELECT o.id FROM orders o JOIN pg.shop.users u ON u.id = o.id", id="bigint")),
        view("torn", "/* Presto View: e30 */"),
    ]
    for database, tables in {"shop": [ORDERS, {"Name": 'a.b "c"'}], "reports": views, "empty": []}.items():
        client.create_database(DatabaseInput={"Name": database})
        for table in tables:
            client.create_table(DatabaseName=database, TableInput=table)
    return {"endpoint": moto, "region": "eu-west-1", "access_key_id": "testkey", "secret_access_key": "glue-hidden"}


def test_the_contract(config):
    config = config | {"column_lineage": True}
    outcome = check_extractor(Glue, config | {"part_size": 1}, secrets=["glue-hidden"])
    assert outcome.records == run_extractor(Glue, config).records
    records = by_name(outcome)
    orders = records["orders"].entity
    assert types(orders.properties) == {"id": "bigint", "items": "array<struct<sku:string,n:int>>", "day": "date"}
    assert (orders.description, orders.properties.pop("columns")[0]["description"]) == ("All orders", "The key")
    assert orders.properties == {
        "database": "shop",
        "kind": "table",
        "location": "s3a://glue/shop/orders/",
        "table_type": "EXTERNAL_TABLE",
        "owner": "hadoop",
        "format": "csv",
        "partition_keys": ["day"],
        "profile": {"total_rows": 12, "size_bytes": 3400},
    }
    assert "hidden" not in text_of(outcome)
    assert outcome.by_urn[URN + 'shop."a.b ""c"""'].unknown == ["columns"]

    assert targets(records["totals"])[URN + "shop.orders"]["uses"] == ["day", "id", "items"]
    assert (records["totals"].entity.properties["sql"], records["totals"].unknown) == ('SELECT * FROM "orders"', [])
    # `pg.shop.users` is a table of another catalog, and no `shop.users` of this one.
    assert (list(targets(records["mixed"])), "lineage" in records["mixed"].unknown) == ([URN + "shop.orders"], True)
    assert any("left unlinked: they are in 'pg'" in warning for warning in outcome.warnings)
    assert records["torn"].unknown == ["columns", "lineage"]


def test_a_table_meets_its_files(config, moto):
    s3 = module("boto3").client("s3", endpoint_url=moto)
    s3.create_bucket(Bucket="glue")
    s3.put_object(Bucket="glue", Key="shop/orders/day=2026-01-01/1.csv", Body=b"id,items\n")
    (files,) = run_extractor(Files, {"path": "s3://glue", "endpoint": moto}, "another").by_urn
    only = config | {"include": {"tables": ["shop.orders"]}}
    assert targets(run_extractor(Glue, only).records[0]) == {files: {"same_columns": True}}
    assert run_extractor(Glue, only | {"link_files": False}).records[0].edges == []


def test_meteor_runs_it(config, project):
    project.run(project.recipe(plugin("glue", **config, exclude={"databases": ["rep*"]}), [FILE])).ok()
    assert project.names() == ['a.b "c"', "orders"]


def test_a_misspelt_include_and_a_missing_region_are_errors(config, monkeypatch):
    with pytest.raises(ConfigError, match="nothing matches shpo"):
        run_extractor(Glue, config | {"include": {"databases": ["shpo"]}})
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_CONFIG_FILE", "/dev/null")
    with pytest.raises(ConfigError, match="set region"):
        run_extractor(Glue, {"endpoint": config["endpoint"]})


class FakeGlue:
    """Gives one item a page. moto does not page, and refuses nothing."""

    def __init__(self, **databases):
        self.databases, self.hidden, self.errors = databases, set(), []
        #: The target of each database that is a link; and by a table's name, what it is without a column filter.
        self.links, self.unfiltered = {}, {}

    def __call__(self, request):
        operation, asked = request.headers["X-Amz-Target"].partition(".")[2], request.json
        database = asked.get("DatabaseName")
        if self.errors:
            return 400, {"__type": self.errors.pop(), "Message": "no"}
        if operation == "GetDatabases":
            return self.page("DatabaseList", [*map(self.database, [*self.databases, *self.links])], asked)
        if operation == "GetUnfilteredTableMetadata":
            whole = self.unfiltered.get(asked["Name"])
            return {"Table": whole} if whole else (400, {"__type": "AccessDeniedException", "Message": "no"})
        if database in self.links:
            database = self.links[database]["DatabaseName"]
        if self.hidden & {database, asked.get("Name")}:
            return 400, {"__type": "AccessDeniedException", "Message": "Insufficient Lake Formation permission(s)"}
        tables = [it for it in self.databases.get(database, ()) if it["Name"] not in self.hidden]
        if operation == "GetTables":
            return self.page("TableList", tables, asked)
        for table in tables:
            if table["Name"] == asked["Name"]:
                return {"Table": table}
        return 400, {"__type": "EntityNotFoundException", "Message": "not found"}

    def database(self, name):
        return {"Name": name, "CatalogId": OURS} | ({"TargetDatabase": self.links[name]} if name in self.links else {})

    def page(self, key, items, asked):
        at = int(asked.get("NextToken", 0))
        return {key: items[at : at + 1]} | ({"NextToken": str(at + 1)} if at < len(items) else {})


def named(*names):
    return [ORDERS | {"Name": name, "DatabaseName": "target"} for name in names]


def listings(server):
    return sum(it.headers["X-Amz-Target"].endswith("GetTables") for it in server.requests)


def test_a_part_stops_paging_at_its_last_table_even_if_one_is_listed_twice(serve):
    server = serve(FakeGlue(a=named(*"uuvwxyz")))
    extractor, ctx = load(Glue, {"endpoint": server.url, "include": {"tables": ["a.u", "a.v"]}})
    (part,) = extractor.parts(ctx)
    server.requests.clear()
    assert [record.entity.name for record in extractor.extract(ctx, part)] == ["u", "v"]
    assert listings(server) == 3


@pytest.mark.parametrize("order", ["stuvwxyz", "zyxwvuts", "wszuxtyv"])
def test_a_database_larger_than_a_part_is_paged_through_once_in_any_order(serve, order):
    server = serve(glue := FakeGlue(a=named(*order)))
    extractor, ctx = load(Glue, {"endpoint": server.url, "part_size": 2})
    (part,) = extractor.parts(ctx)
    server.requests.clear()
    glue.hidden.add("v")
    assert [record.entity.name for record in extractor.extract(ctx, part)] == list("stuwxyz")
    assert (listings(server), work_of(ctx).tally.warnings) == (8, ["a.v was dropped during the run"])


def test_a_listing_that_breaks_does_not_make_later_tables_look_dropped(serve):
    glue = FakeGlue(a=named(*"uvwx"))
    extractor, ctx = load(Glue, {"endpoint": serve(glue).url, "part_size": 2})
    (part,) = extractor.parts(ctx)
    glue.errors = ["FederationSourceException"]
    assert [record.entity.name for record in extractor.extract(ctx, part)] == ["w", "x"]
    assert (len(work_of(ctx).tally.errors), work_of(ctx).tally.warnings) == (2, [])


def test_pages_are_followed_and_throttling_is_waited_out(serve):
    glue = FakeGlue(a=named("z", "y", "x"), b=named("w"))
    glue.errors = ["ThrottlingException"] * 2
    server = serve(glue)
    outcome = run_extractor(Glue, {"endpoint": server.url, "catalog_id": "123456789012"})
    assert list(outcome.by_urn) == [URN + it for it in ("a.x", "a.y", "a.z", "b.w")]
    assert {request.json["CatalogId"] for request in server.requests} == {"123456789012"}
    glue.errors = ["UnrecognizedClientException"]
    with pytest.raises(Permanent, match="UnrecognizedClient"):
        run_extractor(Glue, {"endpoint": server.url})
    with pytest.raises(Permanent, match="same page"):
        run_extractor(Glue, {"endpoint": serve(lambda _: {"DatabaseList": [], "NextToken": "a"}).url})


@pytest.mark.lengthy
def test_unseen_is_not_gone(serve):
    glue = FakeGlue(a=named("dropped", "filtered", "stays"), closed=named("t"), dropped=named("t"))
    config = {"endpoint": serve(glue).url}
    before = run_extractor(Glue, config)
    del glue.databases["a"][0], glue.databases["dropped"]
    glue.hidden = {"filtered", "closed"}
    removed, kept = run_removals(Glue, config, before)
    assert (removed, set(kept)) == ([URN + "a.dropped", URN + "dropped.t"], {URN + "a.filtered", URN + "closed.t"})
    assert "Insufficient" in run_extractor(Glue, config | {"include": {"databases": ["closed"]}}).errors[0]


def link(name, catalog, target):
    return {"Name": name, "TargetTable": {"CatalogId": catalog, "DatabaseName": "target", "Name": target}}


def test_a_resource_link_has_its_targets_columns_and_edges(serve):
    ids = view("ids", presto_view("SELECT id FROM orders", id="bigint"))
    links = [link("near", OURS, "orders"), link("far", THEIRS, "orders"), link("far_view", THEIRS, "ids")]
    # Glue has followed the first of these itself.
    links += [ORDERS | link("followed", THEIRS, "unlisted"), link("closed", THEIRS, "secret")]
    glue = FakeGlue(a=links, target=[*named("orders"), ids])
    glue.hidden = {"secret"}
    outcome = run_extractor(Glue, {"endpoint": serve(glue).url, "include": {"databases": ["a"]}})
    assert {
        name: (len(it.entity.properties["columns"]), [*targets(it)], it.unknown)
        for name, it in by_name(outcome).items()
    } == {
        "near": (3, [FILES, URN + "target.orders"], []),
        "far": (3, [FILES], []),
        "followed": (3, [FILES], []),
        "far_view": (1, [], ["lineage"]),
        "closed": (0, [], ["columns", "lineage"]),
    }
    assert outcome.warnings == ["1 resource links have unknown columns; grant the account DESCRIBE on their targets"]


def test_a_database_that_is_a_resource_link(serve):
    glue = FakeGlue(target=[*named("orders", "old"), view("ids", presto_view("SELECT id FROM orders", id="bigint"))])
    glue.links = {name: {"CatalogId": id, "DatabaseName": "target"} for name, id in [("near", OURS), ("far", THEIRS)]}
    config = {"endpoint": serve(glue).url, "exclude": {"databases": ["target"]}}
    before = run_extractor(Glue, config)
    found = {
        urn.removeprefix(URN): ([*targets(it)], it.unknown) for urn, it in before.by_urn.items() if "old" not in urn
    }
    assert found == {
        "near.orders": ([FILES, URN + "target.orders"], []),
        "near.ids": ([URN + "target.ids"], []),
        "far.orders": ([FILES], []),
        "far.ids": ([], ["lineage"]),
    }
    del glue.databases["target"][1]
    removed, kept = run_removals(Glue, config, before)
    assert (removed, list(kept)) == ([URN + "near.old"], [URN + "far.old"])


def test_columns_that_lake_formation_hides_are_unknown(serve):
    governed = ORDERS | {"IsRegisteredWithLakeFormation": True, "CatalogId": OURS}
    filtered = governed | {"Name": "filtered", "StorageDescriptor": {"Columns": [{"Name": "id", "Type": "bigint"}]}}
    glue = FakeGlue(a=[filtered, governed, governed | {"Name": "refused"}])
    glue.unfiltered = {"filtered": governed, "orders": governed}
    outcome = run_extractor(Glue, {"endpoint": serve(glue).url})
    assert {name: it.unknown for name, it in by_name(outcome).items()} == {
        "filtered": ["columns"],
        "orders": [],
        "refused": [],
    }
    assert list(types(properties(outcome)["filtered"])) == ["id", "day"]
    assert outcome.warnings == [
        "some columns of a.filtered are hidden; grant the account DESCRIBE with no column filter"
    ]


def test_a_view_for_several_engines(serve):
    texts = [
        {"Dialect": "REDSHIFT", "ViewOriginalText": "SELECT 1"},
        {"Dialect": "ATHENA", "ViewOriginalText": 'SELECT id FROM "b"."t"'},
    ]
    outcome = run_extractor(
        Glue, {"endpoint": serve(FakeGlue(a=[view("v", "", ViewDefinition={"Representations": texts})])).url}
    )
    assert (list(targets(outcome.records[0])), types(properties(outcome)["v"])) == ([URN + "b.t"], {"id": "bigint"})


def test_a_server_that_stalls_gives_a_transient_error(config):
    with stalling(urlsplit(config["endpoint"]).port, at=b"HTTP") as proxy:
        glue, ctx = load(Glue, config | {"endpoint": f"http://127.0.0.1:{proxy.port}", "timeout": "100ms"})
        work_of(ctx).backoff = None
        with pytest.raises(Transient, match="Read timeout"):
            glue.parts(ctx)
