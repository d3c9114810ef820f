"""The tests that take `url` run on recorded replies, and under `-m slow` on a real Trino."""

import base64
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from marshmallow import ValidationError

from meteor_tasks.extractors.trino import Presto, Trino
from meteor_tasks.extractors.trino.lake import location_in
from meteor_tasks.plugin import ConfigError, Missing, Permanent, Transient
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.extractors import trino_server
from tests.extractors.tables import columns, edges, short, tables
from tests.support.contract import check_extractor
from tests.support.tls import certificate, server_tls

WORKING = {"catalogs": ["down", "mixed", "pg"]}
SHOP = {"catalogs": ["memory"], "schemas": ["shop"]}
ITEMS = 'memory."sales.eu"."it\'s ""items"""'


@pytest.fixture(scope="module")
def real(tmp_path_factory, postgres):
    with trino_server.real_trino(tmp_path_factory.mktemp("trino"), postgres) as url:
        yield url


@pytest.fixture(scope="module", params=["recorded", pytest.param("real", marks=pytest.mark.slow)])
def url(request):
    if request.param == "recorded":
        with trino_server.replayed() as server:
            yield server.url
    elif os.environ.get("METEOR_TEST_RECORD"):
        with trino_server.recording(request.getfixturevalue("real")) as server:
            yield server.url
    else:
        yield request.getfixturevalue("real")


def config(url, user="admin", **more):
    return {"connection_url": url, "user": user, "exclude": WORKING, **more}


@pytest.fixture(scope="module")
def everything(url):
    return run_extractor(Trino, config(url))


def test_the_contract(url):
    check_extractor(Trino, config(url, part_size=6, password="s3cret-word"), secrets=["s3cret-word"], whole=config(url))


def test_parts_are_cut_in_the_order_that_the_server_compares_names_in(url):
    outcome = run_extractor(Trino, config(url, part_size=1, include={"catalogs": ["memory"], "schemas": ["sales.eu"]}))
    assert list(tables(outcome)) == [ITEMS, 'memory."sales.eu".ｚ', 'memory."sales.eu".😀']
    assert list(columns(tables(outcome)[ITEMS])) == ["unit.price"]


def test_every_catalog_is_read_but_the_servers_own(everything):
    kinds = {name: table["kind"] for name, table in tables(everything).items() if "sales.eu" not in name}
    assert kinds == {
        "ice.mart.facts": "table",
        "ice.mart.totals": "materialized_view",
        "lake.web.clicks": "table",
        "lake.web.pages": "view",
        "memory.default.customers": "table",
        "memory.default.elsewhere": "view",
        "memory.default.orders": "view",
        "memory.default.top": "view",
        "memory.shop.big_orders": "view",
        "memory.shop.customers": "table",
        "memory.shop.orders": "table",
    }


def test_a_table_has_its_own_columns_in_order_with_comments(everything):
    orders = everything.by_urn["urn:trino:test:table:memory.shop.orders"].entity
    assert (orders.name, orders.source, orders.description) == ("orders", "trino", "One row an order")
    assert [(it["name"], it["data_type"], it["full_type"]) for it in orders.properties["columns"]] == [
        ("id", "bigint", "bigint"),
        ("customer", "varchar", "varchar(40)"),
        ("total", "decimal", "decimal(12,2)"),
        ("placed", "timestamp with time zone", "timestamp(3) with time zone"),
        ("address", "row", "row(city varchar, zip integer)"),
        ("tags", "array", "array(varchar)"),
    ]
    assert columns(orders.properties)["id"]["description"] == "The order's number"
    assert columns(orders.properties)["customer"]["length"] == 40
    found = tables(everything)
    assert [it["is_nullable"] for it in found["ice.mart.facts"]["columns"]] == [False, True]
    assert [it.get("is_partition_key") for it in found["lake.web.clicks"]["columns"]] == [None, True]
    assert everything.by_urn["urn:trino:test:table:ice.mart.totals"].entity.description == "Sums"


def test_views_lead_to_what_they_read_across_catalogs(everything):
    found = edges(everything, "derived_from")
    assert set(found) == {
        ("ice.mart.totals", "ice.mart.facts"),
        ("lake.web.pages", "lake.web.clicks"),
        ("memory.shop.big_orders", "ice.mart.facts"),
        ("memory.shop.big_orders", "memory.shop.orders"),
        # Without a catalog, and without a schema too. Only one table fits each.
        ("memory.default.orders", "memory.shop.orders"),
        ("memory.default.top", "memory.shop.big_orders"),
    }
    assert found["memory.shop.big_orders", "ice.mart.facts"] == {
        "columns": [{"name": "amount", "from": ["amount"]}],
        "uses": ["amount", "id"],
    }
    assert len(found["memory.default.top", "memory.shop.big_orders"]["columns"]) == 7


def test_a_bare_name_that_two_tables_fit_is_not_taken_for_the_one_beside_the_view(everything):
    assert {short(it.entity.urn): it.unknown for it in everything.records if it.unknown} == {
        "memory.default.elsewhere": ["lineage"]
    }
    assert everything.warnings == [
        "1 tables that views read were left unlinked: "
        "no table, or more than one, has that name; give its database and schema in the view"
    ]


def test_a_catalog_that_is_down_fails_the_run_and_the_others_are_read(url):
    outcome = run_extractor(Trino, config(url, include={"catalogs": ["down", "memory"]}, exclude={}))
    (error,) = outcome.errors
    assert error.startswith("catalog down: Trino answered JDBC_ERROR") and error.endswith("add it to exclude.catalogs")
    assert "memory.shop.orders" in tables(outcome)
    # The table that it means may lie in the catalog that is down.
    assert tables(outcome)["memory.default.top"]["unknown"] == ["lineage"]


def test_a_table_that_its_catalog_cannot_open_has_unknown_columns_and_no_edge(url):
    entry = {"connection": "mixed", "service": "hive", "scope": "prod"}
    only = {"catalogs": ["mixed"], "tables": ["facts"]}
    outcome = run_extractor(Trino, config(url, include=only, exclude={}, warehouses=[entry]))
    (facts,) = outcome.records
    assert (facts.unknown, facts.edges) == (["columns", "lineage"], [])
    assert outcome.warnings == [
        "the columns of mixed.mart.facts are unknown: "
        "Trino answered UNSUPPORTED_TABLE_TYPE: Cannot query Iceberg table 'mart.facts'"
    ]


def test_a_type_that_the_connector_does_not_know_costs_no_table(url):
    outcome = run_extractor(Trino, config(url, include={"catalogs": ["pg"]}, exclude={}))
    found = {name: list(columns(table)) for name, table in tables(outcome).items()}
    # No query on Trino can name `amount` either.
    assert found == {
        "pg.public.a": ["id", "note"],
        "pg.public.mixed": [],
        "pg.public.prices": ["id"],
        "pg.public.z": ["id"],
    }
    assert [warning.partition(":")[0] for warning in outcome.warnings] == ["the columns of pg.public.mixed are unknown"]


def test_columns_that_access_rules_hide_are_unknown(url):
    outcome = run_extractor(Trino, config(url, "partial"))
    hidden = [name for name, table in tables(outcome).items() if "columns" in table.get("unknown", ())]
    assert hidden == ["memory.default.top", "memory.shop.customers", "memory.shop.orders"]
    assert list(columns(tables(outcome)["memory.shop.customers"])) == ["name"]
    assert f"some columns of {hidden[1]} are hidden; grant the account SELECT on all of them" in outcome.warnings
    # These views only copy columns. A hidden one must not shift the others, or pass for unused.
    found = {ends: edge for ends, edge in edges(outcome, "derived_from").items() if ends[0].startswith("memory.")}
    assert len(found["memory.default.top", "memory.shop.big_orders"]["columns"]) == 6
    assert all(it["from"] == [it["name"]] for edge in found.values() for it in edge.get("columns", ()))
    assert "uses" not in found["memory.shop.big_orders", "memory.shop.orders"]


def twins(url, catalog, **entry):
    only = {"catalogs": [catalog]}
    outcome = run_extractor(
        Trino, config(url, include=only, warehouses=[{"connection": catalog, "scope": "p", **entry}])
    )
    same = [edge for it in outcome.records for edge in it.edges if edge.properties == {"same_columns": True}]
    assert all(edge.type == "derived_from" for edge in same)
    return {short(edge.source_urn): edge.target_urn for edge in same}, outcome


@pytest.mark.parametrize(
    ("entry", "urn"),
    [
        ({"service": "hive"}, "urn:hive:p:table:web.clicks"),
        ({"service": "glue"}, "urn:glue:p:table:web.clicks"),
        ({"service": "iceberg"}, "urn:iceberg:p:table:web.clicks"),
        ({"service": "databricks", "database": "main"}, "urn:databricks:p:table:main.web.clicks"),
        ({"service": "oracle", "database": "XE"}, "urn:oracle:p:table:XE.WEB.CLICKS"),
    ],
)
def test_a_warehouses_entry_joins_tables_and_not_views_to_their_service(url, entry, urn):
    assert twins(url, "lake", **entry)[0] == {"lake.web.clicks": urn}


def test_an_entry_without_the_database_that_its_service_needs_joins_nothing(url):
    found, outcome = twins(url, "lake", service="databricks")
    assert (found, tables(outcome)["lake.web.clicks"]["unknown"]) == ({}, ["lineage"])
    assert "give its `database` in `warehouses`" in outcome.warnings[0]


def test_a_table_is_joined_to_files_only_by_a_location_that_it_states(url):
    ((name, urn),) = twins(url, "ice", service="files")[0].items()
    assert name == "ice.mart.facts" and urn.startswith("urn:files:file:table:/") and urn.endswith("/data/facts")
    found, outcome = twins(url, "lake", service="files")
    assert (found, tables(outcome)["lake.web.clicks"]["unknown"]) == ({}, ["lineage"])
    assert "were not linked to files" in outcome.warnings[0]


def test_a_location_in_a_comment_is_not_the_tables():
    comment = "CREATE TABLE t (\n \"location = '\" int COMMENT 'old location = ''s3://old'''\n)"
    assert location_in(comment) == ""
    assert location_in(comment + "\nWITH (\n   external_location = 's3://b/it''s'\n)") == "s3://b/it's"
    assert (
        location_in("CREATE TABLE t (a int) WITH (data_location = 's3://b/data', location = 's3://b/t')") == "s3://b/t"
    )


def test_an_entry_for_no_catalog_is_a_warning(url):
    entry = {"connection": "lakes", "service": "hive", "scope": "p"}
    outcome = run_extractor(Trino, config(url, include={"catalogs": ["lake"]}, warehouses=[entry]))
    assert outcome.warnings == ["warehouses: the account sees no catalog named lakes"]


def test_a_misspelt_catalog_is_an_error(url):
    with pytest.raises(ConfigError, match=r"include\.catalogs: nothing matches lakes"):
        run_extractor(Trino, config(url, include={"catalogs": ["lakes"]}))


def test_an_account_that_may_not_read_comments_is_told_what_to_grant(url):
    with pytest.raises(Permanent, match="grant the account SELECT on table_comments"):
        run_extractor(Trino, config(url, "bare", include=SHOP))


def test_what_access_rules_hide_is_not_removed(url, everything):
    removed, kept = run_removals(Trino, config(url, "limited"), everything)
    assert removed == []
    reasons = {short(urn): reason for urn, reason in kept.items()}
    grant = "are hidden; grant the account access to the catalog, and SELECT on them"
    assert reasons["memory.shop.customers"] == f"these tables of memory.shop {grant}"
    assert reasons["ice.mart.facts"] == f"these tables of ice.mart {grant}"


def test_a_table_that_does_not_exist_is_removed(url):
    gone = ["urn:trino:test:table:memory.shop.gone", "urn:trino:test:table:memory.empty.last"]
    kept = ["lake.web.clicks", "mixed.mart.facts", "memory.unseen.t"]
    extractor, ctx = load(Trino, config(url))
    extractor.confirm_removals(ctx, missing := Missing([*gone, *(f"urn:trino:test:table:{name}" for name in kept)]))
    assert list(missing) == gone


@pytest.mark.slow
def test_a_dropped_table_is_removed(real):
    trino_server.change(real, "CREATE TABLE memory.shop.brief (n integer)")
    before = run_extractor(Trino, config(real, include=SHOP))
    trino_server.change(real, "DROP TABLE memory.shop.brief")
    assert run_removals(Trino, config(real, include=SHOP), before) == (["urn:trino:test:table:memory.shop.brief"], {})


def test_a_config_covers_what_it_selects():
    extractor, ctx = load(Trino, config("http://localhost"))
    ids = ["lake.web.clicks", "down.a.b", "system.runtime.nodes", "lake.information_schema.tables"]
    assert [id for id in ids if extractor.covers(ctx, f"urn:trino:test:table:{id}")] == ids[:1]


METEORS_RECIPE = """
connection_url: http://admin:pass@localhost:8080
exclude:
  catalogs: [memory, system, tpcds, tpch, down, mixed, pg]
"""


def test_presto_runs_meteors_recipe(url):
    given = yaml.safe_load(METEORS_RECIPE.replace("localhost:8080", url.removeprefix("http://")))
    outcome = check_extractor(Presto, given)
    names = ["ice.mart.facts", "ice.mart.totals", "lake.web.clicks", "lake.web.pages"]
    assert list(outcome.by_urn) == [f"urn:presto:test:table:{name}" for name in names]
    assert {record.entity.source for record in outcome.records} == {"presto"}
    assert list(columns(tables(outcome)["lake.web.clicks"])) == ["url", "day"]


NO_CATALOGS = {"id": "q", "columns": [{"name": "Catalog"}]}


@pytest.mark.parametrize(("kind", "prefix"), [(Trino, "X-Trino-"), (Presto, "X-Presto-")])
def test_a_password_is_not_sent_over_plain_http(serve, kind, prefix):
    server = serve(lambda _: NO_CATALOGS)
    address = server.url.replace("//", "//a%40b:s3cret@") + "?catalog=c&source=nightly&session_properties=a%3D1"
    run_extractor(kind, {"connection_url": address})
    (request,) = server.requests
    ours = {
        name.removeprefix(prefix): value for name, value in request.headers.items() if name.startswith(("X-", "Au"))
    }
    assert (request.target, ours) == ("/v1/statement", {"User": "a@b", "Source": "nightly", "Session": "a=1"})


@pytest.mark.parametrize(
    ("login", "keys", "user", "proof"),
    [
        ("me:p%40ss%2Fw%3Ard%231%25@", {}, "me", "Basic " + base64.b64encode(b"me:p@ss/w:rd#1%").decode()),
        ("me@", {"password": "p@ss/w:rd#1%"}, "me", "Basic " + base64.b64encode(b"me:p@ss/w:rd#1%").decode()),
        ("", {"token": "a.b.c"}, None, "Bearer a.b.c"),
    ],
)
def test_logins_over_tls(serve, tmp_path, login, keys, user, proof):
    files = certificate(tmp_path, "trino")
    server = serve(lambda _: NO_CATALOGS)
    server.socket = server_tls(*files).wrap_socket(server.socket, server_side=True)
    address = f"https://{login}127.0.0.1:{server.server_port}"
    run_extractor(Trino, {"connection_url": address, "ca_file": str(files[0]), **keys})
    (request,) = server.requests
    assert (request.headers["X-Trino-User"], request.headers["Authorization"]) == (user, proof)


def failure(name, kind):
    return {"id": "q", "error": {"message": "it failed", "errorName": name, "errorType": kind}}


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        (401, Permanent, "sent only to an https:// URL; if the server is Presto"),
        ({"hello": 1}, Permanent, "did not answer as Trino does"),
        (failure("SERVER_STARTING_UP", "INTERNAL_ERROR"), Transient, "SERVER_STARTING_UP: it failed"),
        (failure("QUERY_QUEUE_FULL", "INSUFFICIENT_RESOURCES"), Transient, "QUERY_QUEUE_FULL"),
        (failure("QUERY_REJECTED", "USER_ERROR"), Permanent, "QUERY_REJECTED"),
    ],
)
def test_errors_are_classified(serve, answer, kind, message):
    with pytest.raises(kind, match=message):
        run_extractor(Trino, {"connection_url": serve(lambda _: answer).url})


def test_a_busy_server_is_asked_for_the_same_page_and_a_lost_query_is_transient(serve):
    answers = [503, 410]
    server = serve(lambda it: {"id": "q", "nextUri": f"{server.url}/2"} if it.method == "POST" else answers.pop(0))
    with pytest.raises(Transient, match="lost a query"):
        run_extractor(Trino, {"connection_url": server.url})
    assert [request.path for request in server.requests] == ["/v1/statement", "/2", "/2"]


@pytest.fixture
def queue(serve):
    def answer(request):
        (server.cancelled if request.method == "DELETE" else server.asked).set()
        server.cancelled.wait(0.02)
        return {"id": "q", "nextUri": f"{server.url}/next"}

    server = serve(answer)
    server.asked, server.cancelled = threading.Event(), threading.Event()
    return server


def test_a_query_that_stays_queued_is_cancelled(queue):
    with pytest.raises(Transient, match=r"raise source\.config\.timeout"):
        run_extractor(Trino, {"connection_url": queue.url, "timeout": "100ms"})
    assert queue.cancelled.wait(30)


def test_a_stopped_run_cancels_its_query(queue):
    extractor, ctx = load(Trino, {"connection_url": queue.url})
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(extractor.parts, ctx)
        assert queue.asked.wait(30)
        work_of(ctx).watch.stop()
        with pytest.raises(Stopped):
            running.result(30)
    assert queue.cancelled.wait(30)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"connection_url": "https://localhost?SSLCertPath=x"}, "see `ca_file`"),
        ({"warehouses": [{"service": "hive", "scope": "p"}]}, "the name of a catalog"),
    ],
)
def test_a_config_that_cannot_work_is_refused(given, message):
    with pytest.raises(ValidationError, match=message):
        load(Trino, {"connection_url": "https://localhost"} | given)
