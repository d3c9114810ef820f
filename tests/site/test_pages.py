"""What an analyst does on the site, in a browser that opens it from disk."""

import json
import re

import pytest

from meteor_tasks.catalog.store.database import OPEN, writing
from tests.catalog.company import commit, company, reads, record, write
from tests.site import shop
from tests.site.shop import FINANCE, node, urn
from tests.site.visitor import built, expect

HOSTILE = "<img src=x onerror=\"document.title='hacked'\"></script>\u2028#?&%`${1}\\"
ORDERS, FACTS, BOARD = urn("raw.orders"), urn("marts.fct_orders"), "urn:superset:bi:dashboard:1"
RAW = json.dumps(["postgres · production", "shop", "raw"])
_IN_VIEW = """it => {
    const box = it.getBoundingClientRect(), frame = (it.closest(".view") ?? document.body).getBoundingClientRect();
    return box.top >= Math.max(50, frame.top) && box.bottom <= Math.min(innerHeight, frame.bottom)
        && box.left >= frame.left && box.right <= Math.min(innerWidth, frame.right);
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with writing(shop.collect(folder / "c.db")) as db:
        row = urn("reports.mailing"), "reports are owned", urn("reports.mailing"), "It has no owner.", OPEN
        db.execute("INSERT INTO violations VALUES (?, ?, 'owner', '', 2, ?, ?, '[]', '[]', 0, ?)", row)
    return built(folder / "site", folder / "c.db")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    text = f"[a](javascript:alert(1)) ![b](https://example.com/b.png) {HOSTILE}"
    columns = [{"name": HOSTILE, "description": HOSTILE, "default": HOSTILE, "tags": [HOSTILE]}]
    chain = [f"stg_customer_orders_by_region_{n}" for n in range(12)]
    records = [
        record(HOSTILE, columns, reads("nowhere"), description=text, sql=HOSTILE, url="javascript:alert(1)"),
        record("origin", "a b"),
        record("hub", "a b", reads("origin", "a b", a="a", b="b")),
        *(record(f"reader_{n}", "a", reads("hub", "a", a="a")) for n in range(449)),
        record("odd_one", "b", reads("hub", "b", b="b")),
        record("ping", "a", reads("pong", "a", a="a")),
        record("pong", "a", reads("ping", "a", a="a")),
        record("self", "a", reads("self", "a", a="a")),
        record(chain[0], "a"),
        *(record(name, "a", reads(before, "a", a="a")) for before, name in zip(chain, chain[1:], strict=False)),  # noqa: RUF007
        record("puzzle", "", type="dashboard", source="superset", unknown=["lineage"]),
    ]
    return built(folder / "site", write(folder / "records", records))


def assert_in_view(*locators):
    for locator in locators:
        assert locator.count() and all(it.evaluate(_IN_VIEW) for it in locator.all()), locator


def test_the_first_screen_has_what_the_table_and_its_dbt_source_say(visitor, site):
    visitor.open(site, "entity", urn=node("orders", "source"))
    expect(visitor(".description strong")).to_have_text("order")
    expect(visitor(".description li")).to_have_count(2)
    expect(visitor(".title .chips > *")).to_have_text(["PostgreSQL table", "dbt source", "core"])
    expect(visitor(".note")).to_have_text(
        [
            "A test fails: not_null on customer_id, for 12 rows.",
            "Its data is stale. It is older than dbt expects. Its newest row was loaded 3 days ago.",
        ]
    )
    expect(visitor(".cards .figure")).to_contain_text(
        ["Growth team", "131K rows", "3 days ago", "2 failing", "2 readers"]
    )
    assert_in_view(
        visitor("h1"), visitor(".cards"), visitor(".contents"), visitor("[href='mailto:growth@example.com']")
    )
    visitor(".contents a", "History").click()
    assert_in_view(visitor("#history h2"))


def test_defaults_keys_and_a_partial_index_are_each_as_they_are(visitor, site):
    visitor.open(site, "entity", urn=ORDERS)
    expect(visitor("#columns tr", "status")).to_contain_text("Default 'open'::text")
    row = visitor("#columns tr", "customer_id")
    expect(row.locator(".detail")).to_have_text(["Foreign key to accounts.id", "Foreign key to customers.id"])
    expect(row).not_to_contain_text("unique")
    expect(visitor("#keys tr", "Unique in some rows")).to_contain_text("where status = 'open'")
    expect(visitor("#columns tr", "note")).to_contain_text("93% null")
    expect(visitor("#details")).not_to_contain_text("read by")


def test_a_table_and_its_dbt_nodes_are_one_box_with_arrows_from_column_to_column(visitor, site):
    visitor.open(site, "entity", urn=FACTS)
    boxes = visitor.boxes()
    assert visitor(".box").count() == len(boxes) == 7
    assert (boxes["customers"], boxes["mailing"]) == (["email"], ["send_to"])
    visitor(".box.focus .row", "revenue").hover()
    assert sorted(visitor(".row.lit").all_text_contents()) == ["amount", "revenue", "revenue", "total"]
    visitor.page.get_by_label("Columns", exact=True).and_(visitor("input")).uncheck()
    expect(visitor(".row")).to_have_count(0)
    visitor.open(site, "entity", urn=ORDERS)
    visitor(".box", "fct_orders").locator(".grow.down").click()
    expect(visitor(".box", "Sales overview")).to_have_count(1)
    visitor.page.get_by_label("All downstream").check()
    expect(visitor("#downstream .named a").first).to_have_text("Promotions")


def test_a_column_has_its_facts_and_its_whole_path_in_view_and_in_words(visitor, site):
    visitor.open(site, "entity", urn=node("fct_orders"), column="REVENUE")
    expect(visitor("h1")).to_have_text("fct_orders.revenue")
    assert visitor.boxes() == {
        "orders": ["total"],
        "stg_orders": ["amount"],
        "fct_orders": ["revenue"],
        "daily_revenue": ["revenue"],
        "mailing": [],
        "Sales overview": ["Best customers", "Takings by day"],
    }
    words = ["stg_orders.amount in shop.staging", "orders.total in shop.raw", "1 dashboard, 2 charts, 1 table, 1 view"]
    expect(visitor(".about dd")).to_have_text(words)
    assert_in_view(visitor("h1"), visitor(".type", "numeric"), visitor(".about", "What was paid"), visitor(".box"))
    expect(visitor("#affected tbody tr").first).to_contain_text(re.compile("Sales overview.*Breaks.*Finance team"))
    visitor("#column").select_option("email")
    expect(visitor(".about .inherited")).to_have_attribute("title", "Inherited from customers.email")


def test_a_link_to_what_is_gone_says_so(visitor, site):
    visitor.open(site, "entity", urn=ORDERS, column="discount")
    expect(visitor("h1")).to_have_text("No such column")
    expect(visitor(".lead")).to_contain_text("Column discount removed")
    expect(visitor(".picture")).to_have_count(0)
    for view, given in (("entity", {"urn": "x"}), ("entity", {}), ("place", {"in": "{"}), ("owner", {"id": "x"})):
        visitor.open(site, view, **given)
        expect(visitor("h1")).to_have_text("Not found")


def test_a_dashboard_lists_its_charts_and_a_chart_starts_a_path(visitor, site):
    visitor.open(site, "entity", urn=BOARD)
    expect(visitor("a", "Open in Superset")).to_have_attribute("href", "https://bi.example.com/dashboard/1")
    row = visitor("#charts tr", "Takings by day")
    expect(row).to_contain_text("daily_revenue: day, revenue")
    expect(row.get_by_role("link", name="Open")).to_have_attribute("href", "https://bi.example.com/chart/1")
    visitor.open(site, "search", q="takings")
    visitor("a.result").click()
    expect(visitor("#lineage dd").last).to_have_text("orders.ordered_at, orders.total in shop.raw")
    assert visitor.boxes()["orders"] == ["ordered_at", "total"]


def test_history_has_the_changes_and_a_plot_of_the_rows(visitor, site):
    visitor.open(site, "entity", urn=ORDERS, section="history")
    expect(visitor(".plot figcaption")).to_contain_text(re.compile("From 90,000 rows on .* to 130,500 on"))
    expect(visitor("#history .lines li").first).to_contain_text("affected 3, and may have affected 1")
    plot = visitor(".plot svg")
    plot.hover(position={"x": 52 + (plot.bounding_box()["width"] - 66) * 21.5 / 30, "y": 90})
    expect(visitor(".plot figcaption")).to_contain_text("49,845 rows")
    visitor.open(site, "entity", urn=FACTS)
    visitor("#history summary").click()
    expect(visitor("#history .removed")).to_contain_text("o.amount / 100")


def test_changes_lead_with_what_breaks_and_for_whom(visitor, site):
    visitor.open(site, "changes")
    expect(visitor(".change .lines")).to_have_text(
        ["BreakingColumn discount removed: numeric(12,2)", "BreakingColumn phone was likely renamed to phone_number"]
    )
    expect(visitor(".change .rows > li")).to_contain_text(
        [re.compile("PromotionsSuperset.*Growth team"), re.compile("Old reportMay be affected.*Finance team")]
    )
    visitor(".whom a", "Finance team").click()
    expect(visitor(".change")).to_have_count(1)


def test_a_renamed_table_is_one_row_when_older_records_are_compared(visitor, tmp_path):
    old, new = ([record(name, "a b c"), record("v", "a", reads(name, "a", a="a"))] for name in ("was", "now"))
    visitor.open(
        built(tmp_path / "site", write(tmp_path / "new", new), "--since", write(tmp_path / "old", old)), "changes"
    )
    expect(visitor(".change .lines li")).to_have_text(["BreakingLikely renamed to now"])
    visitor(".change .top a").click()
    expect(visitor(".lead")).to_contain_text("is no longer in the catalog")


def test_the_home_page_says_what_needs_attention_and_when_each_source_was_collected(visitor, site):
    visitor.open(site)
    expect(visitor("#sources li").first).to_contain_text(re.compile("staging.*Collected 2 months ago"))
    expect(visitor("#sources li", "production")).to_contain_text("Collected 1 hour ago")
    expect(visitor(".card")).to_contain_text(["breaking", "failing test", "stale", "breaks a rule", "not collected"])
    assert not re.search(r"[Ee]ntit|Role|Uses", visitor("body").inner_text())
    visitor(".card", "breaks a rule").click()
    visitor("a.result", "mailing").click()
    expect(visitor(".note")).to_have_text("It breaks the rule “reports are owned”. It has no owner.")


def test_a_schema_has_a_diagram_of_its_keys_and_a_list_that_sorts(visitor, site):
    visitor.open(site, "place", **{"in": RAW})
    assert visitor.boxes()["order_items"] == ["order_id", "product_id"] and visitor(".arrow").count() == 5
    for header, first in (
        ("Size", "order_items"),
        ("Size", "accounts"),
        ("Times used", "orders"),
        ("Last changed", "customers"),
    ):
        visitor("button.sort", header).click()
        expect(visitor(".assets .named a").first).to_have_text(first)


def test_owners_and_terms_have_pages(visitor, site):
    visitor.open(site, "owners")
    visitor("main a", "Finance team").click()
    expect(visitor(".lead a")).to_have_attribute("href", f"mailto:{FINANCE}")
    expect(visitor("a.result")).to_have_text(["Sales overview", "Old report", "daily_revenue", "fct_orders"])
    visitor.open(site, "entity", urn=shop.owner(FINANCE)[1])
    expect(visitor("h1")).to_have_text("Finance team")
    visitor("#places a", "Glossary").click()
    visitor("main a", "Customer").click()
    expect(visitor(".description strong")).to_have_text("at least one")
    expect(visitor(".found .name")).to_have_text(["email"])


def test_search_by_keyboard_and_the_scope_of_twins(visitor, site):
    visitor.open(site)
    visitor.page.keyboard.press("/")
    visitor.page.keyboard.type("orders")
    expect(visitor("a.result + small").nth(1)).to_have_text("PostgreSQL table · staging · shop.raw")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        visitor.page.keyboard.press(key)
        visitor.wait()
    expect(visitor(".trail")).to_contain_text("staging")
    visitor.page.go_back()
    expect(visitor("#query")).to_have_value("orders")
    visitor("#filter-tag").select_option("pii")
    expect(visitor("a.result")).to_have_text(["fct_orders"])
    visitor.open(site, "search", **{"in": RAW, "unused": "yes"})
    expect(visitor("a.result")).to_have_text(["accounts"])


def test_enter_at_once_opens_the_first_result_of_the_whole_text(visitor, site):
    visitor.open(site, "search", q="order")
    visitor("#query").evaluate("""box => {
        box.focus();
        box.value = "order items";
        box.dispatchEvent(new Event("input"));
        box.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
    }""")
    expect(visitor("h1")).to_have_text("order_items")


def test_a_few_tabs_reach_the_columns_and_one_passes_the_picture(visitor, site):
    visitor.open(site, "search", q="fct")
    visitor("a.result").first.press("Enter")
    expect(visitor("h1")).to_have_text("fct_orders")
    for key in ("Tab", "Enter", "Tab"):
        visitor.page.keyboard.press(key)
    expect(visitor(":focus")).to_have_text("order_id")
    visitor(".view").focus()
    for key in ("ArrowDown", "ArrowDown"):
        visitor.page.keyboard.press(key)
    expect(visitor(".box.focus :focus")).to_have_text("order_id")
    visitor.page.keyboard.press("Tab")
    expect(visitor("figcaption :focus")).to_have_count(1)


def test_nothing_is_cut_off_on_a_phone_and_dark_mode_is_dark(visitor, site):
    visitor.page.set_viewport_size({"width": 390, "height": 800})
    views = [("entity", {"urn": it}) for it in (ORDERS, FACTS, BOARD)] + [("entity", {"urn": FACTS, "column": "day"})]
    views += [
        ("place", {"in": RAW}),
        ("owner", {"id": FINANCE}),
        *((it, {}) for it in ("", "changes", "search", "glossary")),
    ]
    sticking_out = (
        "all => all.filter(it => it.getBoundingClientRect().right > 390).map(it => it.outerHTML.slice(0, 200))"
    )
    for view, given in views:
        visitor.open(site, view, **given)
        assert not visitor("main *:not(.contents *)").evaluate_all(sticking_out)
    visitor("#theme").click()
    expect(visitor("body")).to_have_css("background-color", "rgb(20, 22, 28)")
    visitor("#menu").click()
    visitor("#places a", "Owners").click()
    expect(visitor("#places")).to_be_hidden()


def test_back_returns_to_the_same_place_in_a_list(visitor, awkward):
    visitor.open(awkward, "search", q="reader")
    for count in (20, 40):
        visitor(".more").click()
        expect(visitor("a.result")).to_have_count(count)
    link = visitor("a.result").nth(35)
    link.scroll_into_view_if_needed()
    name, top = link.text_content(), link.bounding_box()["y"]
    link.click()
    expect(visitor("h1")).to_have_text(name)
    visitor.page.go_back()
    expect(visitor("a.result")).to_have_count(40)
    assert link.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(link).to_be_focused()


def test_many_readers_have_a_filter_and_do_not_cut_the_path(visitor, awkward):
    visitor.open(awkward, "entity", urn="urn:x:s:hub")
    visitor(".fold", "445 more").click()
    visitor("#downstream .filter").fill("reader_44")
    expect(visitor("#downstream .more")).to_have_text("Show more (2 left)")
    visitor.open(awkward, "entity", urn="urn:x:s:hub", column="a")
    assert visitor.boxes()["origin"] == ["a"]
    assert_in_view(visitor(".box", "origin"))
    expect(visitor(".fold")).to_have_text("444 more affected")
    boxes = visitor(".box").evaluate_all("all => all.map(it => it.getBoundingClientRect().toJSON())")
    assert not [
        a for a in boxes for b in boxes if a is not b and a["x"] == b["x"] and a["top"] <= b["top"] < a["bottom"]
    ]
    visitor.open(awkward, "entity", urn="urn:x:s:hub", column="b")
    expect(visitor("#affected .named a")).to_have_text(["odd_one"])
    expect(visitor(".note", "There may be more readers")).to_contain_text("puzzle")


def test_a_circle_and_a_table_that_fills_itself_are_drawn(visitor, awkward):
    for name, arrows in (("ping", 2), ("self", 1)):
        for given in ({}, {"column": "a"}):
            visitor.open(awkward, "entity", urn=f"urn:x:s:{name}", **given)
            expect(visitor(".arrow .tip")).to_have_count(arrows)
            assert all(
                visitor(".arrow path:first-child").evaluate_all("all => all.map(it => it.getTotalLength() > 25)")
            )


def test_a_long_path_stays_readable_and_names_break_between_words(visitor, awkward):
    visitor.open(awkward, "entity", urn="urn:x:s:stg_customer_orders_by_region_11", column="a")
    visitor("button", "Fit").click()
    frame = visitor(".view").bounding_box()
    for box in (it.bounding_box() for it in visitor(".box").all()):
        assert frame["x"] <= box["x"] <= frame["x"] + frame["width"] - box["width"] and box["height"] > 55
    visitor.open(awkward, "entity", urn="urn:x:s:stg_customer_orders_by_region_3")
    pieces = "all => all.flatMap(it => [...it.childNodes]).filter(it => it.data).map(it => { const range = new Range(); range.selectNode(it); return [...range.getClientRects()].filter(own => own.width).length; })"  # noqa: E501
    assert set(visitor(".box strong").evaluate_all(pieces)) == {1}


def test_collected_text_stays_text(visitor, awkward):
    visitor.open(awkward, "search", q="onerror")
    visitor("a.result").click()
    expect(visitor("pre")).to_have_text(HOSTILE)
    expect(visitor(".description a")).to_have_attribute("href", "https://example.com/b.png")
    assert not visitor("img, a[href^=javascript]").count()
    visitor("td a.name").click()
    expect(visitor(".about code")).to_have_text(HOSTILE)
    visitor(".about .tag").click()
    expect(visitor("a.result")).to_have_count(1)
    assert visitor.page.title() != "hacked"
    visitor.open(awkward, "entity", urn="urn:x:s:nowhere")
    expect(visitor(".note").first).to_contain_text("no recipe has collected it")


def test_logins_show_when_they_were_asked_for(visitor, tmp_path):
    commit(tmp_path / "c.db", [*company(), record("open", [{"name": "a", "readers": ["ann"]}], readers=["etl"])])
    visitor.open(built(tmp_path / "site", tmp_path / "c.db", "--readers"), "entity", urn="urn:x:s:open")
    expect(visitor("#details dd").first).to_have_text("etl")
    expect(visitor("#columns .detail")).to_have_text("Can also be read by ann")
