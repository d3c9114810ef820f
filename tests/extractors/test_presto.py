"""The tests that take `url` run on recorded replies, and under `-m slow` on a real Presto."""

import json
import os

import pytest

from meteor_tasks.extractors.trino import Presto
from meteor_tasks.plugin import Missing, Transient
from meteor_tasks.testing import load, run_extractor, run_removals
from tests.extractors import trino_server
from tests.extractors.presto_server import REPLIES, real_presto
from tests.extractors.tables import columns, edges, short, tables
from tests.support.contract import check_extractor

URN = "urn:presto:test:table:"
SHOP = {"catalogs": ["memory"], "schemas": ["shop"]}


@pytest.fixture(scope="module")
def real(tmp_path_factory, postgres):
    with real_presto(tmp_path_factory.mktemp("presto"), postgres) as url:
        yield url


@pytest.fixture(scope="module", params=["recorded", pytest.param("real", marks=pytest.mark.slow)])
def url(request):
    if request.param == "recorded":
        with trino_server.replayed(REPLIES) as server:
            yield server.url
    elif os.environ.get("METEOR_TEST_RECORD"):
        with trino_server.recording(request.getfixturevalue("real"), REPLIES) as server:
            yield server.url
    else:
        yield request.getfixturevalue("real")


def config(url, user="admin", **more):
    return {"connection_url": url, "user": user, "exclude": {"catalogs": ["down"]}, **more}


@pytest.fixture(scope="module")
def everything(url):
    return run_extractor(Presto, config(url))


def test_the_contract(url):
    memory = config(url, include={"catalogs": ["memory"]})
    outcome = check_extractor(Presto, memory | {"part_size": 2}, whole=memory)
    odd = [f'memory."sales.eu".{name}' for name in ('"it\'s ""items"""', "ｚ", "😀")]
    assert list(tables(outcome)) == [*odd, "memory.shop.noted", "memory.shop.orders"]


def test_a_table_has_its_own_columns_in_order(everything):
    assert [
        (it["name"], it["data_type"], it["full_type"]) for it in tables(everything)["memory.shop.orders"]["columns"]
    ] == [
        ("id", "bigint", "bigint"),
        ("customer", "varchar", "varchar(40)"),
        ("address", "row", 'row("city" varchar)'),
        ("tags", "array", "array(varchar)"),
    ]


def test_a_view_leads_to_what_it_reads_across_catalogs(everything):
    found = edges(everything, "derived_from")
    assert set(found) == {("memory.shop.noted", "memory.shop.orders"), ("memory.shop.noted", "pg.public.a")}
    assert found["memory.shop.noted", "pg.public.a"] == {
        "columns": [{"name": "note", "from": ["note"]}],
        "uses": ["id", "note"],
    }


def test_a_table_with_a_bare_numeric_is_named_and_the_rest_arrive(everything):
    found = {name: (list(columns(it)), it.get("unknown")) for name, it in tables(everything).items() if "pg." in name}
    assert found == {
        "pg.public.a": (["id", "note"], None),
        "pg.public.mixed": ([], ["columns"]),
        "pg.public.prices": ([], ["columns"]),
        "pg.public.z": (["id"], None),
    }
    mixed, prices = everything.warnings
    assert mixed.startswith("the columns of pg.public.mixed are unknown")
    assert prices.startswith("the columns of pg.public.prices are unknown") and "DECIMAL precision" in prices
    assert everything.errors == []


def test_a_catalog_that_goes_down_during_a_part_is_not_taken_for_broken_tables():
    down = {"data": [], "error": {"message": "refused", "errorName": "JDBC_ERROR", "errorType": "EXTERNAL"}}
    recorded, asked = json.loads(REPLIES.read_text()), []

    def page_for(user, sql):
        asked.append(sql)
        return down if any(".columns" in it for it in asked) else recorded[f"{user}: {sql}"]

    with trino_server.paging(page_for) as server, pytest.raises(Transient, match="JDBC_ERROR"):
        run_extractor(Presto, config(server.url, include={"catalogs": ["pg"]}))
    assert sum(".columns" in it for it in asked) == 1


def test_a_catalog_that_is_down_fails_the_run_and_the_others_are_read(url):
    outcome = run_extractor(Presto, config(url, include={"catalogs": ["down", "pg"]}, exclude={}))
    (error,) = outcome.errors
    assert error.startswith("catalog down: Presto answered JDBC_ERROR") and "pg.public.z" in tables(outcome)


def test_what_access_rules_hide_is_not_removed(url, everything):
    removed, kept = run_removals(Presto, config(url, "limited"), everything)
    assert (removed, [short(urn) for urn in kept]) == ([], [name for name in tables(everything) if "pg." in name])
    assert all("grant the account" in reason for reason in kept.values())


def test_only_a_table_that_does_not_exist_is_removed(url):
    gone = [URN + "memory.shop.gone", URN + "pg.public.gone"]
    kept = [URN + name for name in ("pg.public.z", "pg.public.prices", "pg.unseen.t", "unseen.public.t")]
    extractor, ctx = load(Presto, config(url))
    extractor.confirm_removals(ctx, missing := Missing([*gone, *kept]))
    assert list(missing) == gone


@pytest.mark.slow
def test_a_dropped_table_is_removed(real):
    trino_server.change(real, "CREATE TABLE memory.shop.brief (n integer)")
    before = run_extractor(Presto, config(real, include=SHOP))
    trino_server.change(real, "DROP TABLE memory.shop.brief")
    assert run_removals(Presto, config(real, include=SHOP), before) == ([URN + "memory.shop.brief"], {})
