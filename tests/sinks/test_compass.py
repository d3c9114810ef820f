import base64
import copy
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.plugin import Edge, Entity, Permanent, Record, Transient
from meteor_tasks.sinks.compass import Compass
from meteor_tasks.sinks.compass.merge import MARK, REMOVED, merged
from meteor_tasks.testing import check_plugin, load, run_sink
from tests.sinks.fake_compass import INTERNAL, FakeCompass


def table(urn, *edges, **fields):
    fields = {"name": urn, "source": "postgres", "properties": {"kind": "table"}, **fields}
    return Record(Entity(urn, "table", **fields), list(edges))


def bearer(**claims):
    return "Bearer e30." + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=") + ".c2ln"


def shown(compass, urn):
    """The stored entity, less the digests."""
    stored = compass.entities()[urn]
    return stored | {"properties": {key: value for key, value in stored["properties"].items() if key != MARK}}


def columns(*names, **descriptions):
    return [{"name": name, "data_type": "text", "description": descriptions.get(name, "")} for name in names]


ORDERS = table(
    "orders",
    Edge("references", "orders", "users", {"columns": ["user_id"], "weight": 2**60 + 1}),
    Edge("reads", "report", "orders"),
    Edge("member_of", "ann", "team"),
    Edge("parent", "orders", "orders"),
)
ORDERS_EDGES = [
    ("ann", "member_of", "team", {}),
    ("orders", "parent", "orders", {}),
    ("orders", "references", "users", {"columns": ["user_id"], "weight": str(2**60 + 1)}),
    ("report", "reads", "orders", {}),
]


@pytest.fixture
def compass(serve):
    fake = FakeCompass(prefix="/catalog", max_bytes=100_000)
    fake.config = {"host": serve(fake).url + "/catalog/"}
    fake.send = lambda *records, method="write", **config: run_sink(Compass, fake.config | config, records, method)
    return fake


def test_it_keeps_the_plugin_contract():
    check_plugin(Compass)


def test_an_entity_arrives_with_its_fields_and_edges_take_its_source(compass):
    compass.send(table("a", Edge("references", "a", "b"), description="Sales", create_time="2026-01-01T00:00:00Z"))
    stored = shown(compass, "a")
    assert {key: stored[key] for key in stored.keys() - {"id", "namespace"}} == {
        "urn": "a",
        "type": "table",
        "name": "a",
        "description": "Sales",
        "source": "postgres",
        "properties": {"kind": "table"},
    }
    assert [row["source"] for row in compass.edge_rows] == ["postgres"]


def test_a_second_run_writes_no_edge(compass):
    compass.send(ORDERS)
    compass.send(ORDERS)
    assert compass.edges() == ORDERS_EDGES
    assert (compass.calls["UpsertEdge"], compass.calls["DeleteEdge"]) == (4, 0)


@pytest.mark.parametrize(("before", "after"), [({"n": 1}, {"n": 2}), ({"n": 1}, {}), ({"n": 1}, {"n": True})])
def test_changed_edge_properties_are_updated(compass, before, after):
    for properties in (before, after):
        compass.send(table("a", Edge("references", "a", "b", properties)))
    assert compass.edges() == [("a", "references", "b", after)]
    assert compass.calls["UpsertEdge"] == 2


def test_edges_that_meteor_doubled_become_one_and_others_stay(compass):
    for target in ("b", "b", "b", "theirs"):
        compass.UpsertEdge("default", {"sourceUrn": "a", "targetUrn": target, "type": "reads", "source": "postgres"})
    compass.send(table("a", Edge("reads", "a", "b"), Edge("reads", "a", "b")))
    assert compass.edges() == [("a", "reads", "b", {}), ("a", "reads", "theirs", {})]


@pytest.mark.parametrize("when", ["fault", "late_fault"])
def test_a_failure_at_any_call_and_a_retry_leave_each_edge_once(compass, when):
    stale = table("orders", Edge("references", "orders", "users", {"columns": ["old"]}))
    for failing in itertools.count():
        compass.entity_rows.clear()
        compass.edge_rows.clear()
        compass.send(stale)
        calls = itertools.count()
        setattr(compass, when, lambda method, calls=calls, failing=failing: next(calls) == failing and (503, b""))
        try:
            compass.send(ORDERS)
        except Transient:
            compass.send(ORDERS)
            assert compass.edges() == ORDERS_EDGES
        else:
            break
    assert failing == 12


def test_two_workers_that_both_find_an_edge_missing_leave_it_once(compass):
    both, reads = threading.Barrier(2, timeout=10), itertools.count()
    compass.late_fault = lambda method: method == "GetEdges" and next(reads) < 2 and both.wait() is None

    def work(urn):
        while True:
            with suppress(Transient):
                return compass.send(table(urn, Edge("builds", "model", "table")))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, ["model", "table"]))
    assert compass.calls["UpsertEdge"] > 2
    assert compass.edges() == [("model", "builds", "table", {})]


def test_one_urn_many_times_in_a_batch_makes_one_entity(compass):
    compass.send(*(table("a") for _ in range(8)))
    assert list(compass.entities()) == ["a"]


def test_nul_is_replaced_everywhere_and_the_text_of_its_escape_is_not(compass):
    edge = Edge("reads", "a\0", "b", {"k": "\0"})
    record = table("a\0", edge, description="\\\0 \\u0000", properties={"preview\0": [["a\0b"]]})
    assert not compass.send(record).errors + compass.send(record).errors
    stored = shown(compass, "a\ufffd")
    assert (stored["description"], stored["properties"]) == ("\\\ufffd \\u0000", {"preview\ufffd": [["a\ufffdb"]]})
    assert compass.edges() == [("a\ufffd", "reads", "b", {"k": "\ufffd"})]


def test_an_entity_with_no_name_is_named_after_its_urn(compass):
    compass.send(table("urn:github:acme:user:U_1", name=""))
    assert compass.entities()["urn:github:acme:user:U_1"]["name"] == "U_1"


def test_an_empty_entity_gives_only_its_edges(compass):
    compass.send(table("a", Edge("reads", "a", "b"), name="", properties={}))
    assert (compass.entities(), compass.edges()) == ({}, [("a", "reads", "b", {})])


@pytest.mark.parametrize("lookup_fails", [False, True])
def test_a_thin_record_keeps_what_compass_knows(compass, lookup_fails):
    compass.send(table("a", description="Sales"))
    compass.fault = lambda method: lookup_fails and method == "GetEntityContext" and INTERNAL
    compass.send(table("a", name="renamed", properties={}), table("new", properties={}))
    assert [shown(compass, "a")[key] for key in ("name", "description", "properties")] == [
        "renamed",
        "Sales",
        {"kind": "table"},
    ]
    assert "new" in compass.entities()


def test_an_unchanged_entity_is_not_written_again(compass):
    for _ in range(2):
        compass.send(table("a", description="Sales", properties={"rows": 2**60 + 1, "columns": columns("id")}))
    assert compass.calls["UpsertEntity"] == 1


@pytest.mark.parametrize("properties", [{"kind": "table"}, {}])
def test_our_comment_changes_and_goes(compass, properties):
    for comment in ("One", "Two", "", "Three"):
        compass.send(table("a", description=comment, properties=properties))
        assert shown(compass, "a").get("description", "") == comment


def test_a_persons_description_stays_until_they_clear_it(compass):
    compass.send(table("a"))
    compass.entities()["a"]["description"] = "Theirs"
    for comment in ("", "Ours", "Changed", ""):
        outcome = compass.send(table("a", description=comment))
        stored = shown(compass, "a")
        assert (stored["description"], stored["properties"].get("source_description", "")) == ("Theirs", comment)
        assert len(outcome.warnings) == bool(comment)
    del compass.entities()["a"]["description"]
    compass.send(table("a", description="Ours"))
    assert shown(compass, "a")["description"] == "Ours"


def test_what_people_added_to_properties_and_columns_stays_while_ours_changes(compass):
    first = {"tags": ["old"], "labels": {"tier": "1", "team": "x"}, "sql": "s", "columns": columns(*"abc", a="A")}
    compass.send(table("t", properties=first))
    theirs = compass.entities()["t"]["properties"]
    theirs["tags"].append("pii")
    theirs["labels"] |= {"team": "y", "cost": 3}
    theirs["owners"] = [{"name": "ann"}]
    for column in theirs["columns"][1:]:
        column |= {"description": "Theirs", "tags": ["pii"]}
    for _ in range(2):
        second = {"tags": ["new"], "labels": {"team": "x"}, "columns": columns(*"dab")}
        compass.send(table("t", properties=second))
        assert shown(compass, "t")["properties"] == {
            "tags": ["new", "pii"],
            "labels": {"team": "y", "cost": 3},
            "owners": [{"name": "ann"}],
            "columns": [*columns(*"da"), columns("b", b="Theirs")[0] | {"tags": ["pii"]}],
        }


def test_an_entity_with_no_digests_is_taken_over_but_for_what_people_write(compass):
    old = {"kind": "view", "steward": "ann", "tags": ["pii"], "columns": columns(*"abc", a="Theirs", b="Same")}
    compass.UpsertEntity("default", {"urn": "t", "type": "table", "name": "t", "description": "Theirs"})
    compass.entities()["t"]["properties"] = old
    for comment in ("Same", "Changed"):
        compass.send(table("t", properties={"kind": "table", "tags": ["x"], "columns": columns(*"ab", b=comment)}))
    stored = shown(compass, "t")
    assert stored["description"] == "Theirs"
    expected = columns(*"ab", a="Theirs", b="Changed")
    assert stored["properties"] == {"kind": "table", "steward": "ann", "tags": ["x", "pii"], "columns": expected}


def test_a_stand_in_replaces_no_name_and_removes_no_property(compass):
    def user(name, **properties):
        return Record(Entity("u", "user", name, "test", properties=properties))

    for name, unknown, expected in [("user 7", ["name", "properties"], {}), ("Ana", [], {"email": "a@example.com"})]:
        compass.send(user(name, **expected).mark_unknown(*unknown))
        assert shown(compass, "u")["name"] == name
    compass.send(user("user 7").mark_unknown("name", "properties"))
    assert (shown(compass, "u")["name"], shown(compass, "u")["properties"]["email"]) == ("Ana", "a@example.com")
    compass.send(user("Ana Silva", team="data"))
    assert (shown(compass, "u")["name"], shown(compass, "u")["properties"]) == ("Ana Silva", {"team": "data"})


def test_only_the_property_that_is_unknown_stays(compass):
    compass.send(table("t", properties={"created_by": "Ana", "tags": ["x"]}))
    compass.send(table("t", properties={}).mark_unknown("created_by"))
    assert shown(compass, "t")["properties"] == {"created_by": "Ana", "unknown": ["created_by"]}


def test_unknown_columns_stay_until_they_are_known_again(compass):
    compass.send(table("t", properties={"columns": columns(*"ab", b="B"), "primary_key": ["a"]}))
    for seen in ([], [{"name": "b", "data_type": ""}]):
        compass.send(table("t", properties={"columns": seen}).mark_unknown("columns"))
        expected = {"columns": columns(*"ab", b="B"), "primary_key": ["a"], "unknown": ["columns"]}
        assert shown(compass, "t")["properties"] == expected
    compass.send(table("t", properties={"columns": columns("b")}))
    assert shown(compass, "t")["properties"] == {"columns": columns("b")}


@pytest.mark.parametrize("unknown", ["lineage", "column_lineage"])
def test_unknown_column_lineage_stays_on_its_edge(compass, unknown):
    traced = {"columns": [{"name": "total", "from": ["net"]}]}
    compass.send(table("v", Edge("derived_from", "v", "t", traced)))
    compass.send(table("v", Edge("derived_from", "v", "t")).mark_unknown(unknown))
    assert (compass.edges(), compass.calls["DeleteEdge"]) == ([("v", "derived_from", "t", traced)], 0)
    compass.send(table("v", Edge("derived_from", "v", "t")))
    assert compass.edges() == [("v", "derived_from", "t", {})]


def test_unknown_column_lineage_stays_for_each_table_that_a_query_fills(compass):
    one, other = ({"name": "total", "from": ["net"], "into": urn} for urn in "ab")
    traced = {"columns": [one, other], "uses": ["net"]}
    compass.send(table("q", Edge("derived_from", "q", "t", traced)))
    compass.send(table("q", Edge("derived_from", "q", "t", {"columns": [other]})).mark_unknown("column_lineage"))
    assert compass.edges() == [("q", "derived_from", "t", traced)]


def test_unknown_column_lineage_keeps_the_sql(compass):
    compass.send(table("v", properties={"sql": "s"}))
    compass.send(table("v", properties={}).mark_unknown("column_lineage"))
    assert shown(compass, "v")["properties"] == {"sql": "s", "unknown": ["column_lineage"]}


def test_unknown_lineage_keeps_sql_upstreams_and_hidden_charts_but_not_a_chart_that_is_gone(compass):
    seen, hidden, gone = ({"urn": urn, "name": "Chart", "upstreams": ["t"]} for urn in "abc")
    compass.send(table("d", properties={"sql": "s", "charts": [seen, hidden, gone]}))
    now = {"charts": [{"urn": "a", "name": "Chart"}], "hidden_charts": ["b"]}
    compass.send(table("d", properties=now).mark_unknown("lineage"))
    stored = shown(compass, "d")["properties"]
    assert (stored["sql"], stored["charts"]) == ("s", [seen, hidden])


KEYS = st.sampled_from(["name", "urn", "description", "tags", "columns"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["", "a", "b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.tuples(st.sampled_from(["", "a", "b"]), st.dictionaries(KEYS, VALUES, min_size=1)), max_size=4))
def test_whatever_we_wrote_before_compass_holds_our_last_record_and_the_persons_note(versions):
    stored = merged(table("t"), {})
    stored["properties"]["note"] = "Theirs"
    for description, properties in versions:
        stored = merged(table("t", description=description, properties=properties), stored)
        assert stored["description"] == description
        assert stored["properties"] == properties | {"note": "Theirs", MARK: stored["properties"][MARK]}


@pytest.mark.parametrize("we_were_first", [True, False])
def test_an_edge_that_a_person_drew_too_is_neither_rewritten_nor_removed(compass, we_were_first):
    if we_were_first:
        compass.send(table("a", Edge("reads", "a", "b", {"n": 1})))
    compass.UpsertEdge("default", {"sourceUrn": "a", "targetUrn": "b", "type": "reads", "properties": {"why": "x"}})
    for method in ("write", "remove_edges"):
        compass.send(table("a", Edge("reads", "a", "b", {"n": 2})), method=method)
        assert ("a", "reads", "b", {"why": "x"}) in compass.edges()


def test_an_edge_of_ours_with_a_source_of_its_own_is_removed(compass):
    compass.send(table("a", Edge("reads", "a", "b", source="script")))
    assert [row["source"] for row in compass.edge_rows] == ["script"]
    compass.send(table("a", Edge("reads", "a", "b")), method="remove_edges")
    assert compass.edges() == []


def test_a_failed_read_is_not_taken_for_a_new_entity(compass):
    compass.send(table("a"))
    compass.fault = lambda method: method in ("GetEntityContext", "GetAllEntities") and INTERNAL
    with pytest.raises(Transient):
        compass.send(table("a", description="New"))
    assert compass.calls["UpsertEntity"] == 1


def test_records_that_compass_can_never_take_are_refused_without_a_retry(compass):
    huge, long = table("huge", description="x" * 100_000), table("u" * 3000)
    outcome = compass.send(huge, long, table("fine"), max_concurrency=1)
    assert list(outcome.by_urn) == ["fine"]
    assert len(outcome.errors) == 2
    assert "larger than Compass takes" in outcome.errors[0]


def test_a_refused_call_does_not_abandon_the_other_edges(compass):
    outcome = compass.send(table("a", Edge("reads", "a", ""), Edge("reads", "a", "x" * 3000), Edge("reads", "a", "b")))
    assert not outcome.records
    assert "invalid_argument" in outcome.errors[0]
    assert compass.edges() == [("a", "reads", "b", {})]


def test_a_proxys_rate_limit_is_waited_out(compass):
    compass.fault = lambda method: (429, b"slow down", {"Retry-After": "7"})
    with pytest.raises(Transient) as caught:
        compass.send(ORDERS)
    assert caught.value.retry_after == 7


@pytest.mark.parametrize("reply", [(200, b""), (200, b"<html>Log in</html>"), (404, b"")])
def test_another_server_is_not_taken_for_compass(compass, reply):
    compass.fault = lambda method: reply
    with pytest.raises(Permanent):
        compass.send(ORDERS)


@pytest.mark.parametrize("work", ["description", "column", "incoming", "outgoing", "same edge"])
def test_an_entity_that_is_removed_and_returns_keeps_what_a_person_added(compass, work):
    record = table("t", Edge("reads", "t", "u"), description="Ours", properties={"columns": columns("a")})
    compass.send(record)
    stored, ends = compass.entities()["t"], {"incoming": "wt", "outgoing": "tw", "same edge": "tu"}.get(work)
    if ends:
        compass.UpsertEdge("default", {"sourceUrn": ends[0], "targetUrn": ends[1], "type": "reads"})
    else:
        (stored if work == "description" else stored["properties"]["columns"][0])["description"] = "Ann's"
    compass.send(record)
    before = copy.deepcopy((shown(compass, "t"), compass.edges()))
    for _ in range(2):
        (warning,) = compass.send(table("t", *record.edges, properties={}), method="remove").warnings
    assert REMOVED in warning and shown(compass, "t")["properties"][REMOVED] is True
    assert (("t", "reads", "u", {}) in compass.edges()) == (work == "same edge")
    compass.send(record)
    assert (shown(compass, "t"), compass.edges()) == before


def test_the_edges_of_other_recipes_do_not_keep_an_entity(compass):
    compass.send(table("t"), table("board", Edge("reads", "board", "t"), source="metabase"))
    compass.send(table("job", Edge("fills", "job", "t", source="script"), source="airflow"))
    assert compass.send(table("t"), method="remove").warnings == []
    assert (sorted(compass.entities()), compass.edges()) == (["board", "job"], [])


def test_an_integer_that_a_double_cannot_hold_keeps_its_digits(compass):
    compass.send(table("t", properties={"ids": [2**53, -(2**53) - 1], "on": True}))
    assert shown(compass, "t")["properties"] == {"ids": [2**53, "-9007199254740993"], "on": True}


def test_a_compass_that_is_too_old_is_named(compass):
    compass.has_entities = False
    with pytest.raises(Permanent, match=r"newer than v0\.7\.1"):
        compass.send(table("t"))


def test_removing_twice_is_removing_once(compass):
    compass.send(ORDERS, table("orders_old"))
    for _ in range(2):
        assert compass.send(ORDERS, method="remove").records == [ORDERS]
    assert (list(compass.entities()), compass.edges()) == (["orders_old"], [])


@pytest.mark.parametrize("broken", [{"DeleteEntity"}, {"DeleteEntity", "GetAllEntities"}])
def test_a_failed_delete_is_not_taken_for_an_unknown_urn(compass, broken):
    compass.send(table("c:\\t"))
    compass.send(*(table(f"c:\\t{n}") for n in range(60)))
    compass.fault = lambda method: method in broken and INTERNAL
    with pytest.raises(Transient):
        compass.send(table("c:\\t"), method="remove")


def test_removing_edges_keeps_the_entity_and_its_other_edges(compass):
    compass.send(ORDERS)
    for _ in range(2):
        compass.send(table("orders", *ORDERS.edges[:2]), method="remove_edges")
    assert (list(compass.entities()), compass.edges()) == (["orders"], ORDERS_EDGES[:2])


@pytest.mark.parametrize("headers", [{"x-namespace": "sales"}, {"Authorization": bearer(namespace_id="sales")}])
def test_headers_choose_the_namespace(compass, headers):
    compass.send(table("a"), headers=headers)
    assert (list(compass.entities("sales")), compass.entities()) == (["a"], {})


def test_check_writes_nothing_and_finds_an_unknown_namespace(compass):
    sink, ctx = load(Compass, compass.config)
    sink.check(ctx)
    assert list(compass.calls) == ["GetAllEntities"]
    sink, ctx = load(Compass, compass.config | {"headers": {"x-namespace": "salse"}})
    with pytest.raises(Permanent, match="namespace"):
        sink.check(ctx)


def test_the_destination_follows_the_namespace_and_not_the_token():
    def destination(**headers):
        return load(Compass, {"host": "http://127.0.0.1:8080", "headers": headers})[0].destination()

    sales = destination(Authorization=bearer(namespace_id="sales", exp=1))
    assert sales == destination(Authorization=bearer(namespace_id="sales", exp=2))
    assert sales != destination(Authorization=bearer(namespace_id="ops", exp=1))
    assert destination(Authorization="Bearer opaque") == destination() != destination(**{"x-namespace": "sales"})
