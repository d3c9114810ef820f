import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meteor_tasks.extractors.mongodb import MongoDb
from meteor_tasks.plugin import ConfigError, Permanent, Transient
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.support.contract import check_extractor
from tests.support.servers import TOOLS, free_port, module, serving, tool
from tests.support.stall import assert_cancellable, stalling
from tests.support.tls import certificate, server_tls

PASSWORD = "p@ss/w:rd#1%"
PRIVATE = "private-value"
URN = "urn:mongodb:test:collection:"


@dataclass
class Mongod:
    port: int
    client: object = None

    def url(self, user="root", password=PASSWORD):
        return f"mongodb://{user}:{quote(password, safe='')}@127.0.0.1:{self.port}"

    def config(self, *databases, user="root", **more):
        return {"connection_url": self.url(user), "include": {"databases": list(databases)}, **more}

    def add_user(self, name, *roles):
        self.client.admin.command("createUser", name, pwd=PASSWORD, roles=list(roles), mechanisms=["SCRAM-SHA-1"])


@contextmanager
def real_mongod(folder):
    pymongo, server = module("pymongo"), Mongod(free_port())
    command = [tool("mongod", TOOLS / "mongodb"), "--dbpath", folder, "--port", server.port, "--auth"]
    command += ["--bind_ip", "127.0.0.1", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
    command += ["--setParameter", "diagnosticDataCollectionEnabled=false", "--setParameter", "enableTestCommands=1"]
    with serving(command, server.port, folder / "log", seconds=120):
        with pymongo.MongoClient("127.0.0.1", server.port) as server.client:
            server.add_user("root", "root")
        with pymongo.MongoClient(server.url()) as server.client:
            yield server


@pytest.fixture(scope="module")
def mongod(tmp_path_factory):
    with real_mongod(tmp_path_factory.mktemp("mongod")) as server:
        yield server


@pytest.fixture
def db(mongod):
    return mongod.client[f"db_{uuid.uuid4().hex[:8]}"]


@pytest.fixture(scope="module")
def shop(mongod):
    shop = mongod.client.shop
    shop.orders.insert_many(
        [
            {"_id": 1, "note": PRIVATE, "to": {"city": PRIVATE}, "items": [{"sku": PRIVATE, "n": 1}, {"sku": "b"}]},
            {"_id": 2, "note": 7, "to": {"city": None}, "tags": ["a", ["b"]], "unit.price": 1.5},
        ]
    )
    shop.orders.create_index([("note", 1), ("to.city", -1)], unique=True, partialFilterExpression={"note": 7})
    shop.orders.create_index([("note", "text")])
    shop.create_collection("empty")
    shop["fs.files"].insert_one({"length": 1})
    shop.create_collection("readings", timeseries={"timeField": "at"})
    shop.readings.insert_one({"at": datetime(2024, 1, 1), "celsius": 1.5})
    joins = [{"$lookup": {"from": "empty", "as": "e", "pipeline": [{"$unionWith": "fs.files"}]}}]
    shop.create_collection("notes", viewOn="orders", pipeline=[*joins, {"$project": {"note": 1}}])
    shop.command("profile", 2)
    mongod.add_user("reader", {"role": "read", "db": "shop"})
    return shop


def types_of(record):
    return {column["name"]: column["full_type"] for column in record.entity.properties["columns"]}


def only_record(mongod, db, **config):
    (record,) = run_extractor(MongoDb, mongod.config(db.name, **config)).records
    return record


def test_an_account_with_only_the_read_role_gets_everything_but_system_collections(mongod, shop):
    whole = {"connection_url": mongod.url("reader")}
    outcome = check_extractor(MongoDb, whole | {"part_size": "2"}, secrets=[PASSWORD], whole=whole)
    assert {"system.views", "system.profile"} <= set(shop.list_collection_names())
    assert [r.entity.urn for r in outcome.records] == [
        f"{URN}shop.{name}" for name in ("empty", "fs.files", "notes", "orders", "readings")
    ]
    assert not outcome.warnings

    orders = outcome.by_urn[f"{URN}shop.orders"].entity
    assert (orders.type, orders.name, orders.source) == ("table", "orders", "mongodb")
    assert orders.properties["profile"] == {"total_rows": 2}
    assert [tuple(column.values()) for column in orders.properties["columns"]] == [
        ("_id", "int", "int", False),
        ("items", "array", "array<object>", True),
        ("items.n", "int", "int", True),
        ("items.sku", "string", "string", False),
        ("note", "int|string", "int|string", False),
        ("tags", "array", "array<array<string>|string>", True),
        ("to", "object", "object", False),
        ("to.city", "string", "string", True),
        ('"unit.price"', "double", "double", True),
    ]
    assert orders.properties["indexes"] == [
        {"name": "_id_", "columns": ["_id"], "unique": True},
        {"name": "note_1_to.city_-1", "columns": ["note", "to.city"], "unique": True, "where": '{"note": 7}'},
        {"name": "note_text", "columns": ["note"], "unique": False, "type": "text"},
    ]
    view = outcome.by_urn[f"{URN}shop.notes"]
    assert types_of(view) == {"_id": "int", "note": "int|string"}
    assert [edge.target_urn for edge in view.edges] == [f"{URN}shop.{n}" for n in ("empty", "fs.files", "orders")]
    assert types_of(outcome.by_urn[f"{URN}shop.readings"]) == {"_id": "objectId", "at": "date", "celsius": "double"}


def test_no_value_leaves_the_server(mongod, shop, monkeypatch):
    import bson
    from pymongo.collection import Collection

    replies, aggregate = [], Collection.aggregate

    def recorded(*arguments, **options):
        replies.append(list(aggregate(*arguments, **options)))
        return replies[-1]

    monkeypatch.setattr(Collection, "aggregate", recorded)
    run_extractor(MongoDb, mongod.config("shop"))
    sent = bson.encode({"replies": replies})
    assert b"city" in sent and PRIVATE.encode() not in sent


def test_what_is_excluded_is_not_touched(mongod, shop):
    mongod.add_user("choosy", {"role": "read", "db": "shop"})
    exclude = {"collections": "shop.orders, shop.fs.files, notes, read*"}
    outcome = run_extractor(MongoDb, mongod.config("shop", user="choosy", exclude=exclude))
    assert [record.entity.name for record in outcome.records] == ["empty"]
    touched = set(shop["system.profile"].distinct("ns", {"user": "choosy@admin"}))
    assert touched - {"shop.$cmd"} == {"shop.empty"}


def test_system_databases_are_read_only_by_name(mongod, shop):
    def planned(*databases):
        extractor, ctx = load(MongoDb, mongod.config(*databases))
        return {part["database"] for part in extractor.parts(ctx)}

    assert "shop" in planned() and not planned("*") & {"admin", "config", "local"}
    assert planned("local") == {"local"}
    with pytest.raises(ConfigError, match="nothing matches shpo"):
        planned("shpo")


def test_a_date_in_the_year_20000_is_a_date(mongod, db):
    far = module("bson").DatetimeMS(569_000_000_000_000)
    db.create_collection("events", validator={"at": {"$lte": far}}).insert_one({"_id": 1, "at": far})
    db.events.create_index("at", partialFilterExpression={"at": {"$lt": far}})
    assert types_of(only_record(mongod, db)) == {"_id": "int", "at": "date"}


def test_the_validator_wins_and_the_sample_adds_the_rest(mongod, db):
    tags = {"bsonType": "array", "items": {"bsonType": "object", "properties": {"on": {"type": "boolean"}}}}
    age = {"bsonType": ["int", "long"], "description": "In years"}
    schema = {"description": "People", "required": ["age"], "allOf": [{"properties": {"age": age, "tags": tags}}]}
    db.create_collection("people", validator={"$jsonSchema": schema}).insert_one({"_id": 1, "age": 3, "more": "x"})
    declared = {"age": "int|long", "tags": "array<object>", "tags.on": "bool"}
    record = only_record(mongod, db)
    assert types_of(record) == {"_id": "int", "more": "string", **declared}
    assert record.entity.description == "People"
    assert record.entity.properties["columns"][1] == {
        "name": "age",
        "data_type": "int|long",
        "full_type": "int|long",
        "is_nullable": False,
        "description": "In years",
    }
    assert types_of(only_record(mongod, db, sample_size="0")) == declared


def test_the_sample_is_the_two_ends_of_a_collection(mongod, db):
    db.log.insert_many([{"_id": n, f"f{n}": 1} for n in (5, 0, 9, 3, 1, 8, 4)])
    assert list(types_of(only_record(mongod, db, sample_size=4))) == ["_id", "f0", "f1", "f8", "f9"]


def test_keys_that_are_data_are_not_reported(mongod, db):
    seen = {"ann@example.com": {"n": 1}, "2024-01-31": {"n": 2}, "65f1c0ffee65f1c0ffee65f1": {"n": 3}}
    db.stats.insert_one({"_id": 1, "seen": seen, "by_name": {f"name{n}": 1.5 for n in range(201)}})
    assert types_of(only_record(mongod, db)) == {
        "_id": "int",
        "by_name": "object",
        "by_name.*": "double",
        "seen": "object",
        "seen.*": "object",
        "seen.*.n": "int",
    }


def test_names_and_secrets_as_keys_are_not_reported(mongod, db):
    db.keys.insert_one({"_id": 1, "sk_test_4eC39HqLyjWDarjt": "ann", "Ann Smith": "x", "by": {"Bob Ray": 1, "cy": 2}})
    db.keys.insert_one({"_id": 2, "by": {}})
    assert types_of(only_record(mongod, db)) == {"_id": "int", "*": "string", "by": "object", "by.*": "int"}


def test_the_deepest_sample_is_one_that_the_server_takes(mongod, db):
    document = 1
    for _ in range(50):
        document = {"a": document}
    db.deep.insert_one(document)
    assert list(types_of(only_record(mongod, db, sample_depth=20)))[-1] == ".".join("a" * 20)


KEYS = st.sampled_from(["a", "b", "é"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.just("x"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


def paths_in(value, path=()):
    if isinstance(value, list):
        return {found for item in value for found in paths_in(item, path)}
    inner = value.items() if isinstance(value, dict) else ()
    return {found for key, item in inner for found in {".".join((*path, key))} | paths_in(item, (*path, key))}


def fits(path, name):
    return len(path) == len(name) and all(ours in (theirs, "*") for ours, theirs in zip(name, path, strict=True))


@settings(max_examples=10)
@given(st.lists(st.dictionaries(KEYS, VALUES), min_size=1, max_size=8))
def test_every_path_of_any_documents_is_one_column(mongod, documents):
    db = mongod.client.generated
    db.any.delete_many({})
    db.any.insert_many([dict(document) for document in documents])
    names = [column["name"] for column in only_record(mongod, db, sample_depth=12).entity.properties["columns"]]
    # Keys that differ from document to document are a map's, and `*` stands for each of them.
    paths = {"_id"} | paths_in(documents)
    assert len(set(names)) == len(names)
    assert all(any(fits(path, name) for name in names) for path in paths)
    assert all(any(fits(path, name) for path in paths) for name in names)


def test_a_broken_view_is_named_without_its_values_and_hides_nothing_else(mongod, db):
    db.texts.insert_one({"text": PRIVATE})
    db.create_collection("numbers", viewOn="texts", pipeline=[{"$project": {"n": {"$toInt": "$text"}}}])
    outcome = run_extractor(MongoDb, mongod.config(db.name))
    assert [record.entity.name for record in outcome.records] == ["texts"]
    assert outcome.errors == [f"{db.name}.numbers: MongoDB answered ConversionFailure (code 241)"]
    assert len(run_extractor(MongoDb, mongod.config(db.name, sample_views="false")).records) == 2


def test_a_database_that_cannot_be_listed_fails_the_run_only_when_named(mongod, shop):
    mongod.add_user("watcher", "clusterMonitor")
    unnamed = run_extractor(MongoDb, mongod.config("sho*", user="watcher"))
    assert (unnamed.errors, work_of(unnamed.ctx).tally.spared) == ([], [f"{URN}shop."])
    named = run_extractor(MongoDb, mongod.config("shop", user="watcher"))
    assert named.errors == ["database shop: the account may not list its collections"]


def test_collections_dropped_during_the_run_are_warnings(mongod, db):
    for name in "abc":
        db.create_collection(name)
    extractor, ctx = load(MongoDb, mongod.config(db.name))
    (part,) = extractor.parts(ctx)
    db.b.drop()
    records = extractor.extract(ctx, part)
    assert next(records).entity.name == "a"
    db.c.drop()
    assert not list(records) and not work_of(ctx).tally.errors
    assert work_of(ctx).tally.spared == [f"{URN}{db.name}.b", f"{URN}{db.name}.c"]


def test_a_collection_is_removed_only_if_its_database_can_be_listed(mongod):
    for name in ("gone_hr.staff", "gone_solo.last", "gone_shop.dropped", "gone_shop.kept"):
        mongod.client[name.partition(".")[0]].create_collection(name.partition(".")[2])
    mongod.add_user("demoted", *({"role": "read", "db": name} for name in ("gone_hr", "gone_solo", "gone_shop")))
    config = {"connection_url": mongod.url("demoted")}
    before = run_extractor(MongoDb, config)
    mongod.client.gone_shop.dropped.drop()
    mongod.client.drop_database("gone_solo")
    mongod.client.admin.command("revokeRolesFromUser", "demoted", roles=[{"role": "read", "db": "gone_hr"}])
    assert run_removals(MongoDb, config, before) == (
        [f"{URN}gone_shop.dropped", f"{URN}gone_solo.last"],
        {f"{URN}gone_hr.staff": "the account may not read the database gone_hr"},
    )


def test_fields_that_were_not_seen_are_unknown(mongod, shop):
    def unknown(**keys):
        records = run_extractor(MongoDb, mongod.config("shop", **keys)).records
        return {record.entity.name: record.unknown for record in records if record.unknown}

    assert unknown() == {"empty": ["columns"]}
    assert unknown(sample_views="false") == {"empty": ["columns"], "notes": ["columns"]}


@pytest.mark.parametrize("command", [b"listDatabases", b"listCollections", b"aggregate"])
def test_a_stalled_server_is_given_up_on(mongod, shop, command):
    with stalling(mongod.port, at=command) as proxy, pytest.raises(Transient, match="did not answer within"):
        # With the driver's own timeout off, only the deadline can end the call.
        url = Mongod(proxy.port).url() + "/?socketTimeoutMS=0"
        run_extractor(MongoDb, mongod.config("shop", connection_url=url, timeout="1s", connect_timeout="3s"))


def test_a_cancelled_run_lets_go_of_a_stalled_server(mongod, shop):
    with stalling(mongod.port, at=b"listCollections") as proxy:
        extractor, ctx = load(MongoDb, {"connection_url": Mongod(proxy.port).url(), "connect_timeout": "60s"})
        assert_cancellable(proxy, ctx, lambda: extractor.parts(ctx))


def test_an_election_is_retried(mongod, shop):
    stepping_down = {"failCommands": ["aggregate"], "errorCode": 189, "appName": "meteor-tasks"}
    mongod.client.admin.command("configureFailPoint", "failCommand", mode={"times": 2}, data=stepping_down)
    with pytest.raises(Transient):
        run_extractor(MongoDb, mongod.config("shop", connection_url=mongod.url() + "/?heartbeatFrequencyMS=500"))


def test_logins(mongod, shop):
    bare = f"mongodb://reader@127.0.0.1:{mongod.port}"
    assert run_extractor(MongoDb, {"connection_url": bare, "password": PASSWORD}).records
    with pytest.raises(Permanent, match="Authentication failed"):
        run_extractor(MongoDb, {"connection_url": mongod.url(password="wrong")})
    with pytest.raises(Permanent, match="requires authentication"):
        run_extractor(MongoDb, {"connection_url": f"mongodb://127.0.0.1:{mongod.port}"})


def test_a_server_that_is_down_is_retried():
    module("pymongo")
    with pytest.raises(Transient, match="Connection refused"):
        run_extractor(MongoDb, {"connection_url": f"mongodb://127.0.0.1:{free_port()}", "connect_timeout": "50ms"})


def test_the_name_of_a_replica_set_does_not_make_an_outage_permanent(mongod):
    url = f"{mongod.url()}/?replicaSet=CERTIFICATE_VERIFY_FAILED"
    with pytest.raises(Transient, match="No replica set members"):
        run_extractor(MongoDb, {"connection_url": url, "connect_timeout": "2s"})


@pytest.mark.lengthy
def test_a_certificate_that_is_refused_is_not_retried(serve, tmp_path):
    module("pymongo")
    server = serve()
    server.socket = server_tls(*certificate(tmp_path, "server")).wrap_socket(server.socket, server_side=True)
    url = f"mongodb://127.0.0.1:{server.server_port}/?tls=true"
    with pytest.raises(Permanent, match="certificate verify failed"):
        run_extractor(MongoDb, {"connection_url": url, "connect_timeout": "2s"})


@pytest.mark.parametrize(
    ("failure", "kind"), [("LifetimeTimeout", Transient), ("NoNameservers", Transient), ("NXDOMAIN", ConfigError)]
)
def test_a_failed_lookup_is_retried_unless_the_name_does_not_exist(monkeypatch, failure, kind):
    resolver = module("dns.resolver")

    def resolve(*arguments, **options):
        raise getattr(resolver, failure)

    monkeypatch.setattr(resolver, "resolve", resolve)
    with pytest.raises(kind):
        run_extractor(MongoDb, {"connection_url": "mongodb+srv://db.cluster.invalid"})


def test_a_password_that_breaks_the_url_is_not_echoed():
    module("pymongo")
    with pytest.raises(ConfigError, match="percent-encode") as raised:
        run_extractor(MongoDb, {"connection_url": "mongodb://me:half/other@127.0.0.1"})
    assert "other" not in str(raised.value)


def test_only_what_the_config_selects_may_be_removed():
    extractor, ctx = load(MongoDb, {"connection_url": "mongodb://127.0.0.1", "exclude": {"collections": "a.fs.files"}})
    covered = [name for name in ("a.fs.files", "a.fs.chunks", "local.x") if extractor.covers(ctx, URN + name)]
    assert covered == ["a.fs.chunks"]
