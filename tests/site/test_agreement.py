"""The site gives the answers that the commands give."""

import json
import random

import pytest

from meteor_tasks import open_catalog
from meteor_tasks.catalog.assets.freshness import changed_at
from meteor_tasks.catalog.lineage.impact import Impact
from meteor_tasks.catalog.lineage.origins import Trace
from meteor_tasks.catalog.store.words import terms, words
from meteor_tasks.site import index
from tests.catalog.company import commit, company, owned, reads, record
from tests.site import shop
from tests.site.tangle import tangle
from tests.site.visitor import built
from tests.support.project import plugin
from tests.support.servers import reference

_WALK = """async places => {
    const named = it => [it.asset.urn, it.column];
    const columns = it => it.isWhole ? "all" : [...it.columns].sort().join();
    const answers = [];
    for (const [urn, column] of places) {
        const page = await Data.page(urn);
        const { steps, origins } = await Walks.trace(page, column);
        const { affected, blocked } = column ? await Walks.impact(page, column) : {affected: [], blocked: []};
        answers.push({
            steps: steps.map(it => [...named(it.to), ...named(it.from)]),
            origins: origins.map(it => [...named(it), it.isCertain]),
            affected: [...affected].map(([key, it]) => [key, it.effect, it.isCertain, columns(it)]),
            blocked: blocked.map(it => [it.urn]),
        });
    }
    return JSON.stringify(answers);
}"""
_SEARCH = """async given => Promise.all((await Search.find(given)).map(async number => {
    const page = await Columns.withInherited(await Data.pageAt(number));
    return [page.records?.[0][0] ?? page.urn, Search.columnsFound(page.columns, given).map(it => it.name)];
}))"""


def assert_same_paths(visitor, site, path, every=1):
    """Returns how many assets were affected in all."""
    visitor.open(site)
    total = 0
    with open_catalog(path).state() as state:
        assets = state.assets(sorted(state.keys())).values()
        # Foreign keys alone make no path. A page lists them by column.
        linked = [it for it in assets if {link.type for link in it.links} - {"references", "owned_by"}]
        places = [(it.key, name) for it in linked for name in it.column_names or [None] * (it.main.role == "chart")]
        answers = json.loads(visitor.page.evaluate(_WALK, places[::every]))
        for (key, column), answer in zip(places[::every], answers, strict=True):
            expected = _by_the_catalog(state, state.asset(key), column)
            assert {name: set(map(tuple, rows)) for name, rows in answer.items()} == expected, (key, column)
            total += len(expected["affected"])
    return total


def _by_the_catalog(state, asset, column):
    trace = Trace(state, asset, column)
    walked = column and Impact(state, asset, column)
    return {
        "steps": {(*made[:2], *source[:2]) for made, source in trace.steps},
        "origins": {(*place[:2], is_certain) for place, is_certain in trace.origins.items()},
        "blocked": {(it.key,) for it in walked.blocked()} if column else set(),
        "affected": {
            (key, it.effect, it.is_certain, "all" if it.is_whole else ",".join(sorted(it.columns)))
            for key, it in (walked.affected.items() if column else ())
        },
    }


def test_paths_are_those_of_impact_and_graph_on_random_catalogs(visitor, tmp_path):
    commit(tmp_path / "c.db", [it for seed in range(20) for it in tangle(seed)])
    assert assert_same_paths(visitor, built(tmp_path / "site", tmp_path / "c.db"), tmp_path / "c.db") > 2000


def test_a_materialized_view_behind_a_function_is_in_the_same_doubt(visitor, tmp_path):
    def chain(name, *calls):
        return [
            record(f"{name}_kept", "a", reads("base", "a", a="a"), *calls, kind="materialized_view"),
            record(f"{name}_reader", "a", reads(f"{name}_kept", "a", a="a"), kind="view"),
        ]

    records = [record("base", "a"), record("f", type="procedure"), *chain("plain"), *chain("f", ("calls", "f", {}))]
    commit(tmp_path / "c.db", records)
    affected = open_catalog(tmp_path / "c.db").impact("base", "a").affected
    assert [it.name for it in affected if not it.certain] == ["f_reader"]
    assert_same_paths(visitor, built(tmp_path / "site", tmp_path / "c.db"), tmp_path / "c.db")


def assert_same_results(visitor, site, path, queries):
    """Returns how many of the queries found something."""
    visitor.open(site)
    catalog, found = open_catalog(path), 0
    for query in queries:
        given = query if isinstance(query, dict) else {"q": query}
        filters = {f"{name}s": [given[name]] for name in ("type", "source", "tag", "owner") if name in given}
        results = catalog.search(given.get("q", ""), unused="unused" in given, **filters).results
        assert visitor.page.evaluate(_SEARCH, given) == [[it.urn, it.columns] for it in results], query
        found += bool(results)
    return found


QUERIES = [
    *("", "order", "orders", "order date", "orderdate", "OrderDate", "date order", "order header", "header", "invoic"),
    *("PayPal refunds", "paypal", "pay pal", "o", "or", "id", "customer id", "customerid", "email", "pii", "PII email"),
    *("finance", "finance revenue", "growth orders", "example.com", "raw orders", "shop.marts", "revenue", "takings"),
    *("客户", "订单金额", "户订", "größe", "GROSSE", "etat", "𠮷", "2024", "4", "q4 2024", "12", "v12", "http server"),
    *("httpserver", "city", "address city", "a b c d e f g", "abcdef", "abcdefg", "gold", "customer", "paid order"),
    *("nothing like it", "?!", "constructor", "__proto__", "mailing pii", "sales", "salesorder", "stg", "day"),
    *({"tag": "pii"}, {"tag": "PII.Email"}, {"tag": "pii", "q": "send"}, {"type": "view"}, {"type": "model"}),
    *({"type": "chart"}, {"source": "dbt", "q": "order"}, {"owner": "finance"}, {"unused": "yes"}, {"tag": "none"}),
]


def awkward_names():
    return [
        record("salesorderheader", "SalesOrderID OrderDate order_status", description="Invoices, and PayPal refunds."),
        record("order_date", "constructor", owned("u1")),
        record("date_of_order", "orderdate address address.city"),
        record("订单", "客户订单金额", description="每个客户的订单金额。𠮷野家"),
        record("Größe", "ÉtatCivil HTTPServerID", label="Body sizes"),
        record("sales_q4_2024", "v_1_2 v12 x124 a_b_c_d_e_f_g"),
    ]


def test_search_gives_the_results_of_meteor_search_in_their_order(visitor, tmp_path, monkeypatch):
    # Small files, and a second segment, as a large catalog has them.
    for name, value in (("_BYTES_IN_A_FILE", 300), ("_LEAST_KEPT", 10)):
        monkeypatch.setattr(index, name, value)
    path = shop.collect(tmp_path / "c.db", days=[shop.LAST_DAY])
    commit(path, [*company(), *awkward_names()[:3], record("order_gone", "email")])
    built(tmp_path / "site", path)
    commit(path, company() + awkward_names())
    assert assert_same_results(visitor, built(tmp_path / "site", path), path, QUERIES) > len(QUERIES) * 0.85
    assert visitor.page.evaluate("async () => (await Data.json(Data.summary.search)).segments.length") == 2


def test_search_agrees_on_random_names_and_texts(visitor, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_BYTES_IN_A_FILE", 200)
    rng, pieces = random.Random(1), ["a", "b", "ab", "ba", "abc", "cab", "bb", "1", "12", "2", "é", "客", "户"]
    # A common word is stored in another way than a rare one.
    weights = [1 / (at + 1) ** 1.5 for at in range(len(pieces))]

    def text(most, between):
        return between.join(rng.choices(pieces, weights, k=rng.randint(1, most)))

    records = [record(f"t{n}", f"{text(3, '_')} x{text(2, '')}", description=text(8, " ")) for n in range(80)]
    for it in records:
        it["entity"]["name"] = text(3, "_")
    records.append(record("long", description=f"{'a b ' * 2047}one two three\x1f"))
    commit(path := tmp_path / "c.db", records)
    queries = {f"{text(5, '')} {text(2, '') * (n % 3 == 0)}" for n in range(250)} | {"bonetwothr", "ab" * 4}
    assert assert_same_results(visitor, built(tmp_path / "site", path), path, sorted(queries)) > 50


def test_words_are_cut_alike(visitor, tmp_path):
    names = ["orderDate", "HTTPServerID", "userIDs", "a1_b22", "Größe (€)", "顧客_données", "İl", "ﬁle²", "ΟΔΟΣ", "ที่อยู่"]
    commit(tmp_path / "c.db", company())
    visitor.open(built(tmp_path / "site", tmp_path / "c.db"))
    cut = visitor.page.evaluate("names => names.map(it => [Words.words(it), Words.terms(it)])", names)
    assert cut == [[words(it), terms(it)] for it in names]


def test_an_asset_last_changed_when_meteor_show_says(visitor, tmp_path):
    path = tmp_path / "c.db"
    for run in range(4):
        records = [
            record("still", "a", profile={"total_rows": 5}),
            record("grew_once", "a b"[: 1 + run], profile={"total_rows": 5 + (run >= 2)}),
            record("counted", "a", profile={"total_rows": run, "write_count": min(run, 1)}),
            record("reset", "a", profile={"table_id": 1 + (run > 0), "write_count": 7 * (run < 3)}),
            record("stated", "a", profile={"total_rows": run, "last_modified": "2026-01-02T03:04:05Z"}),
            record("hidden_once", "a", profile={} if run == 2 else {"total_rows": min(run, 2)}),
        ]
        commit(path, records)
        if run != 1:
            built(tmp_path / "site", path)
    visitor.open(tmp_path / "site")
    with open_catalog(path).state() as state:
        expected = {key: changed_at(state, state.asset(key)) for key in state.keys()}  # noqa: SIM118
    script = "async key => Past.changedAt(await Data.page(key), await Data.figures(key)) ?? null"
    assert {key: visitor.page.evaluate(script, key) for key in expected} == expected
    assert len(set(expected.values())) == 5


@pytest.mark.parametrize("version", ["v7", "v12-dbt1.9", "v12-dbt1.12"])
def test_real_dbt_projects(visitor, project, version):
    folder = reference(f"samples/dbt/{version}")
    files = {it.stem: str(it) for it in folder.glob("*.json")}
    source = plugin("dbt", column_lineage=True, warehouses=[{"service": "duckdb", "scope": "dwh"}], **files)
    project.run(project.recipe(source, [plugin("catalog", path="c.db")])).ok()
    path, site = project / "c.db", built(project / "site", project / "c.db")
    assert assert_same_paths(visitor, site, path, every=2)
    assert assert_same_results(visitor, site, path, ["order", "customer id", "first", "stg pay", "amount", "usd"]) > 3
    with open_catalog(path).state() as state:
        for asset in list(state.assets(sorted(state.keys())).values())[-6:]:
            for given in ({}, *({"column": name} for name in list(asset.column_names)[:1])):
                visitor.open(site, "entity", urn=asset.urn, **given)
                assert asset.main.name in visitor("h1").inner_text()
