"""Dynamic tables, streams, tasks and procedures, on the fake."""

import pytest

from meteor_tasks.extractors.snowflake import Snowflake, show
from meteor_tasks.testing import run_extractor, run_removals
from tests.extractors.test_snowflake import URN, _own_snowflake_folder, account, edges_of  # noqa: F401
from tests.support.contract import check_extractor

PROCEDURE = "urn:snowflake:test:procedure:SHOP.SALES."
MERGE = """MERGE INTO totals t USING changes c ON t.id = c.id WHEN MATCHED AND c.METADATA$ACTION = 'DELETE' THEN DELETE
    WHEN NOT MATCHED THEN INSERT (id, total) VALUES (c.id, c.amount)"""
ROLL_UP = """DECLARE n INT; BEGIN SELECT max(amount) INTO :n FROM public.orders WHERE id > :since;
    UPDATE sales.totals SET total = :n; RETURN 's3cr'; END;"""


class WithoutQueries(Snowflake):
    """For the contract on the fake, which keeps no log."""

    entities = {kind: Snowflake.entities[kind] for kind in ("table", "procedure")}
    edges = {kind: Snowflake.edges[kind] for kind in ("derived_from", "generates", "calls")}


@pytest.fixture
def shop(account):  # noqa: F811
    account.add("PUBLIC", "ORDERS", ["ID", "AMOUNT"])
    account.add("SALES", "TOTALS", ["ID", "TOTAL"])
    account.insert("show_streams", "SALES", "CHANGES", "SHOP.PUBLIC.ORDERS", "Table")
    account.insert("show_tasks", "SALES", "LOAD", MERGE, "5 MINUTE")
    account.insert("show_tasks", "SALES", "LATER", "CALL shop.sales.roll_up(1)", None, '["SHOP.SALES.LOAD"]')
    account.insert("procedures", "SALES", "ROLL_UP", "(SINCE NUMBER)", ROLL_UP)
    account.config["column_lineage"] = True
    return account


def by_name(account):  # noqa: F811
    return {record.entity.name: record for record in run_extractor(Snowflake, account.config).records}


def test_a_column_goes_through_a_stream_and_a_task_into_a_dynamic_table(shop):
    shop.add("SALES", "FRESH", ["SUM"])
    shop.add("SALES", "RECENT", ["AMOUNT"], sql="create view recent as select amount from changes")
    shop.db.executescript("ALTER TABLE tables ADD is_dynamic; UPDATE tables SET is_dynamic = 'YES' WHERE rowid = 3")
    sql = "create or replace dynamic table FRESH(SUM) lag = '1 hour' warehouse = W as select sum(total) from totals"
    shop.insert("show_dynamic_tables", "SALES", "FRESH", sql, "1 hour")
    outcome = check_extractor(WithoutQueries, shop.config | {"part_size": 2}, whole=shop.config)
    found = {record.entity.name: record for record in outcome.records}
    assert not outcome.warnings and "s3cr" not in str(outcome.records)

    stream, both = found["CHANGES"], ["AMOUNT", "ID"]
    names = [column["name"] for column in stream.entity.properties["columns"]]
    assert names == ["ID", "AMOUNT", "METADATA$ACTION", "METADATA$ISUPDATE", "METADATA$ROW_ID"]
    assert (stream.entity.properties["kind"], edges_of(stream)) == ("stream", [("derived_from", "SHOP.ORDERS")])
    same = [{"name": name, "from": [name]} for name in both]
    assert stream.edges[0].properties == {"columns": same, "uses": both, "unnamed": both}
    assert found["RECENT"].edges[0].target_urn == stream.entity.urn

    load = found["LOAD"]
    assert edges_of(load) == [("derived_from", "SHOP.SALES.CHANGES"), ("generates", "SHOP.SALES.TOTALS")]
    assert {"name": "TOTAL", "into": f"{URN}SHOP.SALES.TOTALS", "from": ["AMOUNT"]} in load.edges[0].properties[
        "columns"
    ]
    assert [load.entity.properties[key] for key in ("kind", "schedule", "state")] == ["task", "5 MINUTE", "started"]
    assert not load.unknown

    fresh = found["FRESH"]
    assert (edges_of(fresh), fresh.unknown) == ([("derived_from", "SHOP.SALES.TOTALS")], [])
    assert fresh.edges[0].properties["columns"] == [{"name": "SUM", "from": ["TOTAL"]}]
    assert fresh.entity.properties["target_lag"] == "1 hour"


def test_a_task_has_the_edges_of_the_procedure_that_it_calls(shop):
    found = by_name(shop)
    own = [("derived_from", "SHOP.ORDERS"), ("generates", "SHOP.SALES.TOTALS")]
    assert edges_of(found["ROLL_UP"]) == own
    assert edges_of(found["LATER"]) == [*own, ("calls", f"{PROCEDURE}ROLL_UP(NUMBER)")]
    assert found["LATER"].entity.properties["after"] == ["SHOP.SALES.LOAD"]
    assert found["ROLL_UP"].unknown == found["LATER"].unknown == ["column_lineage"]


def test_a_call_is_followed_into_another_database(shop):
    shop.insert("show_tasks", "SALES", "FAR", "CALL mirror.sales.roll_up(1)")
    shop.aliases = ["MIRROR"]
    callee = "urn:snowflake:test:procedure:MIRROR.SALES.ROLL_UP(NUMBER)"
    assert edges_of(by_name(shop)["FAR"])[-1] == ("calls", callee)


def test_what_cannot_be_followed_is_unknown_and_has_no_edge(shop):
    bodies = {
        "ELSEWHERE": "CALL other.sales.roll_up(1)",
        "DOTS": "CALL shop..roll_up(1)",
        "MOVED": "BEGIN USE DATABASE other; DELETE FROM sales.totals; END",
        "UNLOAD": "COPY INTO @out FROM totals",
        "TEXT": "EXECUTE IMMEDIATE 'DELETE FROM totals'",
    }
    for name, body in bodies.items():
        shop.insert("show_tasks", "SALES", name, body)
    shop.insert("procedures", "SALES", "SCRIPT", '("a, b" VARCHAR, V VECTOR(FLOAT, 3))', "return 1", "JAVASCRIPT")
    shop.insert("procedures", "SALES", "HIDDEN", "()", None)
    shop.insert("show_streams", "SALES", "ORPHAN", "No privilege or table dropped", "Table")
    found = by_name(shop)
    for name in (*bodies, "SCRIPT", "HIDDEN", "ORPHAN"):
        assert "lineage" in found[name].unknown and not found[name].edges, name
    assert found["SCRIPT"].entity.urn == f"{PROCEDURE}SCRIPT(VARCHAR, VECTOR(FLOAT, 3))"


def test_streams_that_fill_several_pages_all_arrive(shop, monkeypatch):
    monkeypatch.setattr(show, "_LIMIT", 5)
    for n in range(12):
        shop.insert("show_streams", ("PUBLIC", "SALES")[n % 2], f"S{n // 2}", "SHOP.PUBLIC.ORDERS", "Table")
    records = run_extractor(Snowflake, shop.config).records
    assert sum(record.entity.properties["kind"] == "stream" for record in records) == 13


def test_procedures_that_are_too_much_at_once_are_read_by_schema(shop):
    shop.insert("procedures", "PUBLIC", "OTHER", "()", "SELECT 1")
    shop.most_procedures = 1
    assert {"OTHER", "ROLL_UP"} <= by_name(shop).keys()


def test_a_part_lists_only_the_views_and_streams_near_its_own(shop, monkeypatch):
    def rows_sent(count):
        for n in range(count):
            shop.add(f"S{count}", f"V{n:03}", sql="select 1")
            shop.insert("show_streams", f"S{count}", f"W{n:03}", "SHOP.PUBLIC.ORDERS", "Table")
        shop.rows_sent = 0
        config = shop.config | {"part_size": 20, "include": {"databases": "SHOP", "schemas": f"S{count}"}}
        assert len(run_extractor(Snowflake, config).records) == 2 * count
        return shop.rows_sent

    monkeypatch.setattr(show, "_FEW", 25)
    assert rows_sent(40) * 6 > rows_sent(200)


def test_they_are_removed_only_once_the_account_says_that_they_were_dropped(shop):
    before = run_extractor(Snowflake, shop.config)
    shop.db.executescript("DELETE FROM show_streams; DELETE FROM show_tasks; DELETE FROM procedures")
    assert run_removals(Snowflake, shop.config, before)[0] == []
    shop.is_object_viewer = True
    shop.insert("usage_streams", "SHOP", "SALES", "CHANGES", "today")
    shop.insert("usage_procedures", "SHOP", "SALES", "ROLL_UP", "(SINCE NUMBER)", "today")
    shop.insert("usage_procedures", "SHOP", "SALES", "ROLL_UP", "(SINCE DATE)", None)
    for name, deleted in (("LOAD", "today"), ("LATER", "today"), ("LATER", None)):
        shop.insert("usage_tasks", "SHOP", "SALES", name, deleted)
    removed, kept = run_removals(Snowflake, shop.config, before)
    assert sorted(removed) == [f"{PROCEDURE}LOAD", f"{PROCEDURE}ROLL_UP(NUMBER)", f"{URN}SHOP.SALES.CHANGES"]
    assert list(kept) == [f"{PROCEDURE}LATER"]
