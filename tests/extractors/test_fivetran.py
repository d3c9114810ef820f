import json

import pytest
from jsonschema import Draft4Validator

from meteor_tasks.extractors.fivetran import Fivetran
from meteor_tasks.plugin import Permanent
from meteor_tasks.testing import run_extractor, run_removals
from tests.extractors.fake_fivetran import KEY, PASSWORD, SECRET, FakeFivetran, connection, schema
from tests.extractors.fake_fivetran import table as synced
from tests.extractors.impacts import impact, table
from tests.support.contract import check_extractor
from tests.support.servers import reference

SHOP, CRM = (f"urn:fivetran:test:connection:dwh_id.{id}" for id in ("shop_id", "crm_id"))
ORDERS, PEOPLE = (f"urn:fivetran:test:sync:dwh_id.shop_id.public.{name}" for name in ("orders", "People"))
ACCOUNT = "urn:fivetran:test:sync:dwh_id.crm_id.salesforce.Account"
APP, RAW = "urn:postgres:app:table:shop.", "urn:snowflake:dwh:table:RAW."
TABLES = [
    table(APP + "orders", "id total"),
    table(APP + "People", "id email ssn"),
    table(RAW + "SHOP_PUBLIC.ORDERS", "ID TOTAL ORDER_DATE _FIVETRAN_SYNCED"),
    table(RAW + "SHOP_PUBLIC.PEOPLE", "ID EMAIL SSN"),
    table(RAW + "MARTS.TOTALS", "TOTAL", reads=RAW + "SHOP_PUBLIC.ORDERS"),
    table(RAW + "MARTS.DAYS", "ORDER_DATE", reads=RAW + "SHOP_PUBLIC.ORDERS"),
]
TABLES[0].entity.properties["columns"].append({"name": "Order Date"})


@pytest.fixture
def fivetran():
    return FakeFivetran()


@pytest.fixture
def server(serve, fivetran):
    return serve(fivetran)


@pytest.fixture
def config(server):
    ends = [{"connection": "shop", "service": "postgres", "scope": "app"}]
    ends += [{"connection": "Warehouse", "service": "snowflake", "scope": "dwh"}]
    return {"host": server.url, "api_key": KEY, "api_secret": SECRET, "warehouses": ends}


def ends(record):
    return [edge.target_urn for edge in record.edges]


@pytest.mark.parametrize("column_lineage", [False, True])
def test_each_enabled_table_is_a_sync_from_its_original_to_its_copy(config, fivetran, server, column_lineage):
    fivetran.most_a_page, config["column_lineage"] = 1, column_lineage
    outcome = check_extractor(Fivetran, config | {"connections_per_part": 1}, secrets=[KEY, SECRET], whole=config)
    assert {urn: ends(record) for urn, record in outcome.by_urn.items()} == {
        CRM: [],
        ACCOUNT: [RAW + "CRM.ACCOUNT"],
        SHOP: [],
        PEOPLE: [APP + "People", RAW + "SHOP_PUBLIC.PEOPLE"],
        ORDERS: [APP + "orders", RAW + "SHOP_PUBLIC.ORDERS"],
    }
    shop, people = (outcome.by_urn[urn].entity.properties for urn in (SHOP, PEOPLE))
    assert shop["profile"] == {"last_run": {"state": "success", "ended_at": "2026-02-02T03:04:05Z"}}
    assert (people["hashed_columns"], people["blocked_columns"]) == (["email"], ["ssn"])
    assert not any(PASSWORD in text for text in (str(outcome.records), str(outcome.parts)))
    assert any(it.path.endswith("/columns") for it in server.requests) == column_lineage


@pytest.mark.parametrize("column_lineage", [False, True])
def test_a_lost_column_changes_the_values_of_its_copy_and_of_what_reads_that(config, tmp_path, column_lineage):
    records = TABLES + run_extractor(Fivetran, config | {"column_lineage": column_lineage}).records
    effects, _ = impact(tmp_path, records, APP + "orders", "total")
    assert effects == {"shop_public.orders": "values", "ORDERS": "values", "TOTALS": "values"}


def test_column_lineage_follows_a_renamed_column_and_a_key_and_not_a_blocked_column(config, tmp_path):
    records = TABLES + run_extractor(Fivetran, config | {"column_lineage": True}).records
    renamed = {"shop_public.orders": "values", "ORDERS": "values", "DAYS": "values"}
    assert impact(tmp_path, records, APP + "orders", "Order Date") == (renamed, [])
    assert impact(tmp_path, records, APP + "orders", "id")[0]["TOTALS"] == "rows"
    assert impact(tmp_path, records, APP + "People", "ssn") == ({}, [])


def test_by_default_neither_a_renamed_nor_a_blocked_column_gets_a_certain_answer(config, tmp_path):
    records = TABLES + run_extractor(Fivetran, config).records
    assert impact(tmp_path, records, APP + "orders", "Order Date")[1] == [SHOP]
    assert impact(tmp_path, records, APP + "People", "ssn")[0]["PEOPLE"] == "rows?"


@pytest.mark.parametrize(
    ("service", "engine", "key", "reported", "original", "copy"),
    [
        ("aurora", "mysql", "sales", "shop_sales", "table:sales.Items", "SHOP_SALES"),
        ("azure_sql_db", "mssql", "dbo", "dbo", "table:shop.Items", "SHOP_DBO"),
        ("google_cloud_postgresql", "postgres", "shop_eu", "shop_eu", "table:shop.shop_eu.Items", "SHOP_SHOP_EU"),
        ("mongo_sharded", "mongodb", "docs", "shop_docs", "collection:docs.Items", "SHOP_DOCS"),
    ],
)
def test_tables_are_named_as_their_own_extractors_do(config, fivetran, service, engine, key, reported, original, copy):
    fivetran.connections = {"shop_id": connection("shop_id", "shop", service)}
    fivetran.schemas["shop_id"] = {key: schema(reported, Items=synced("items"))}
    config["warehouses"][0] |= {"service": engine, "database": "shop"}
    assert ends(run_extractor(Fivetran, config).records[1]) == [f"urn:{engine}:app:{original}", f"{RAW}{copy}.ITEMS"]


def test_a_dot_in_the_name_of_a_collection_is_not_quoted(config, fivetran):
    fivetran.connections = {"shop_id": connection("shop_id", "shop", "mongo")}
    fivetran.schemas["shop_id"] = {"docs": schema("shop_docs", **{"fs.files": synced("fs_files")})}
    config["warehouses"][0]["service"] = "mongodb"
    assert ends(run_extractor(Fivetran, config).records[1])[0] == "urn:mongodb:app:collection:docs.fs.files"


def test_source_naming_keeps_every_name(config, fivetran):
    fivetran.connections["shop_id"]["destination_schema_names"] = "SOURCE_NAMING"
    fivetran.schemas["shop_id"] = {"public": schema("public", orders=synced("orders"))}
    outcome = run_extractor(Fivetran, config)
    assert (ends(outcome.by_urn[ORDERS])[1], outcome.by_urn[SHOP].unknown) == (RAW + "public.orders", [])


def test_an_end_that_cannot_be_named_is_unknown(config, fivetran):
    fivetran.destination = None
    outcome = run_extractor(Fivetran, config | {"warehouses": []})
    assert (ends(outcome.by_urn[ORDERS]), outcome.by_urn[ORDERS].unknown) == ([], ["lineage"])
    assert "the tables of the destination dwh_id were left unlinked" in outcome.warnings[0]
    assert "2 tables of the postgres connection 'shop' were left unlinked: add it to `warehouses`" in outcome.warnings


def test_columns_that_cannot_be_listed_are_unknown(config, fivetran):
    del fivetran.columns["orders"]
    outcome = run_extractor(Fivetran, config | {"column_lineage": True})
    assert [outcome.by_urn[it].unknown for it in (ORDERS, PEOPLE, SHOP)] == [["column_lineage"], [], ["lineage"]]


def test_a_rate_limit_is_waited_out_and_an_unreadable_connection_is_named(config, fivetran, monkeypatch):
    waits = []
    monkeypatch.setattr("meteor_tasks.plugin.Context.sleep", lambda _, seconds: waits.append(seconds))
    fivetran.failures["/v1/connections/shop_id/schemas"] = [(429, b"", {"Retry-After": 1})]
    fivetran.schemas["crm_id"] = {"salesforce": {"enabled": True}}
    outcome = run_extractor(Fivetran, config)
    assert (list(outcome.by_urn), len(waits)) == ([SHOP, PEOPLE, ORDERS], 1)
    assert [it.partition(":")[0] for it in outcome.errors] == ["the connection crm"]


def test_a_wrong_secret_fails_the_run(config):
    with pytest.raises(Permanent, match="401"):
        run_extractor(Fivetran, config | {"api_secret": "wrong"})


def test_only_what_fivetran_confirms_is_removed(config, fivetran):
    before = run_extractor(Fivetran, config)
    fivetran.schemas["shop_id"]["public"]["tables"]["orders"]["enabled"] = False
    del fivetran.schemas["crm_id"]
    assert run_removals(Fivetran, config, before) == ([ORDERS], {ACCOUNT: "it drew a warning"})
    del fivetran.connections["crm_id"]
    assert run_removals(Fivetran, config, before) == ([CRM, ACCOUNT, ORDERS], {})
    fivetran.destination = None
    assert run_removals(Fivetran, config, before)[0] == [ORDERS]


def test_the_fake_fits_the_api_description(config, fivetran, server):
    description = json.loads(reference("samples/api-descriptions/fivetran.json").read_text())
    run_extractor(Fivetran, config | {"column_lineage": True})
    for request in server.requests:
        names = request.path.split("/")
        (path,) = (
            it
            for it in description["paths"]
            if it.count("/") + 1 == len(names)
            and all(ours == theirs or "{" in theirs for ours, theirs in zip(names, it.split("/"), strict=True))
        )
        forms = description["paths"][path]["get"]["responses"]["200"]["content"]
        (form,) = (it["schema"] for type, it in forms.items() if type.startswith("application/json"))
        errors = Draft4Validator(form | {"components": description["components"]}).iter_errors(fivetran(request))
        # The description makes this key an integer, and lists its values as text.
        assert [it.message for it in errors if it.json_path != "$.data.sync_frequency"] == []
