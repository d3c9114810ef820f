"""What real projects have and the shop lacks: triggers, metrics, a model without its table, long chains of keys."""

import json
import re

import pytest

from meteor_tasks.catalog.times import DAY, now
from tests.catalog.company import commit, reads, record
from tests.site import shop
from tests.site.shop import entity, key, node, table, urn
from tests.site.visitor import built, expect

CHAIN = ["payments", "rentals", "inventories", "departments", "addresses", "districts", "countries"]
METRIC = "urn:powerbi:bi:measure:Takings"


def place(*names):
    return {"in": json.dumps(["postgres · production", *names])}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    def model(name, **properties):
        return entity(node(name), "model", name, ("generates", urn(f"raw.{name}"), {}), **properties)

    def trigger(on):
        return entity(f"urn:postgres:production:trigger:{on}", "trigger", "touch", database="shop", table=on)

    folder, statement = tmp_path_factory.mktemp("details"), {"into": "urn:x:s:copy", "name": "a", "from": ["a"]}
    records = [
        table(
            "raw.films",
            "id:int rating:public.mpaa_rating_of_the_film",
            primary_key=["id"],
            indexes=[{"name": "films_pkey", "columns": ["id"], "unique": True}],
            profile={"total_rows": 7},
        ),
        model("films"),
        model("dropped", profile={"stats": {"num_rows": 1200.0, "num_bytes": 5000}}),
        *map(trigger, ("films", "actors")),
        entity(
            METRIC,
            "measure",
            "Takings",
            shop.reads(urn("raw.films"), Takings="id"),
            columns=[{"name": "Takings"}],
            sql="SUM(films[id])",
        ),
        *(
            table(f"chain.{name}", f"id {to}_key_id", key(f"chain.{to}", f"{to}_key_id"), primary_key=["id"])
            for name, to in zip(CHAIN, [*CHAIN[1:], CHAIN[-1]], strict=True)
        ),
        record("original", "a"),
        record(
            "fill",
            "",
            ("derived_from", "original", {"columns": [statement], "uses": ["a"]}),
            ("generates", "copy", {}),
            type="procedure",
        ),
        record("copy", "a"),
        record("base", "a"),
        record("a_star", "a", ("derived_from", "base", {"uses": ["a"], "unnamed": ["a"]})),
        record("b_named", "a", reads("base", "a", a="a")),
        record("reader", "a", reads("copy", "a", a="a")),
    ]
    shop.commit_at(folder / "c.db", "archive", [table("archive.films", "id")], now() - 10 * DAY)
    for _ in range(2):
        commit(folder / "c.db", records)
    return built(folder / "site", folder / "c.db")


def test_a_type_breaks_between_words_and_a_primary_key_is_told_once(visitor, site):
    visitor.open(site, "entity", urn=urn("raw.films"))
    expect(visitor(".type", "mpaa").locator("wbr")).to_have_count(5)
    expect(visitor("#keys tbody tr")).to_have_text(["Primary keyidfilms_pkey"])
    expect(visitor("#columns")).not_to_contain_text("unique")
    expect(visitor(".note")).to_have_count(0)


def test_a_header_with_nothing_below_it_is_not_shown(visitor, site):
    visitor.open(site, "entity", urn=urn("raw.films"))
    sizes = visitor("#columns th").evaluate_all("all => all.map(it => getComputedStyle(it).fontSize)")
    assert sizes == ["12px", "12px", "0px"]


def test_a_count_that_never_changed_has_no_plot_and_a_short_last_section_can_be_current(visitor, site):
    visitor.open(site, "entity", urn=urn("raw.films"))
    expect(visitor("#history")).to_contain_text("It has had 7 rows in every run since")
    expect(visitor(".plot")).to_have_count(0)
    for name in ("History", "Details"):
        visitor(".contents a", name).click()
        expect(visitor(".contents [aria-current=true]")).to_have_text(name)


def test_a_model_says_that_its_table_is_gone_and_has_the_size_that_dbt_gives(visitor, site):
    visitor.open(site, "entity", urn=node("dropped"))
    expect(visitor(".note").first).to_contain_text("Its table shop.raw.dropped was not found in PostgreSQL.")
    expect(visitor(".cards > div", "Size")).to_have_text("Size1,200 rows5 kB")


def test_triggers_of_one_name_are_told_apart_by_their_tables(visitor, site):
    visitor.open(site, "search", q="touch")
    expect(visitor("a.result + small")).to_contain_text(["shop.actors", "shop.films"])
    visitor.open(site, "place", **place("triggers"))
    expect(visitor(".assets .brief")).to_contain_text(["shop.actors", "shop.films"])


def test_a_measure_starts_with_its_formula_and_says_where_it_starts(visitor, site):
    visitor.open(site, "entity", urn=METRIC)
    expect(visitor(".kind")).to_have_text("Power BI measure")
    expect(visitor(".contents a")).to_have_text(["Definition", "Lineage", "History", "Details"])
    expect(visitor("#lineage dd").first).to_have_text("films.id in shop.raw")
    visitor("#lineage dd a").last.click()
    expect(visitor(".about")).to_contain_text("Starts at")


def test_a_schema_says_when_its_own_recipes_ran(visitor, site):
    for names, age in ((["shop", "raw"], "just now|minute"), (["shop", "archive"], "10 days"), (["shop"], "10 days")):
        visitor.open(site, "place", **place(*names))
        expect(visitor(".lead time")).to_have_text(re.compile(age))


def test_a_diagram_is_drawn_closer_if_that_makes_it_fit(visitor, site):
    visitor.page.set_viewport_size({"width": 1300, "height": 800})
    visitor.open(site, "place", **place("shop", "chain"))
    assert len(visitor.boxes()) == len(CHAIN)
    assert visitor(".view").evaluate("it => it.scrollWidth <= it.clientWidth")


def test_a_column_lists_what_breaks_before_what_only_changes(visitor, site):
    visitor.open(site, "entity", urn="urn:x:s:base", column="a")
    expect(visitor("#affected tbody tr")).to_have_text([re.compile("b_named.*Breaks"), re.compile("a_star.*change")])


def test_a_statement_has_one_arrow_for_a_column_that_it_passes_on(visitor, site):
    visitor.open(site, "entity", urn="urn:x:s:fill")
    assert len(visitor.boxes()) == 4
    expect(visitor(".arrow")).to_have_count(3)
