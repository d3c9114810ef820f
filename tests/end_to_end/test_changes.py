"""`incremental` and `removals`, with the state in SQLite and in Redis."""

import json
import signal

import pytest

from tests.support.project import FILE, TAPE, plugin
from tests.support.servers import wait_for


class Catalog:
    """A source that a test edits, and a recipe that tracks it."""

    def __init__(self, project):
        self.project = project
        self.tables = {name: {"v": 1} for name in "abc"}

    def run(self, *flags, source=None, sinks=(TAPE,), processors=(), code=0, **keys):
        (self.project / "source.json").write_text(json.dumps(self.tables))
        (self.project / "tape").unlink(missing_ok=True)
        source = plugin("listed", **{"path": "source.json", **(source or {})})
        recipe = self.project.recipe(source, list(sinks), processors, **{"incremental": True, "removals": True} | keys)
        ran = self.project.run(recipe, *flags)
        assert ran.code == code, ran.err
        self.result = ran.run
        return tuple(ran.run["sinks"][0][count] for count in ("added", "changed", "unchanged", "removed"))

    def sent(self, verb="write"):
        return self.project.taped(verb)


@pytest.fixture
def catalog(either):
    return Catalog(either)


def test_only_what_changed_is_sent_and_only_what_is_gone_is_removed(catalog):
    catalog.tables |= {"a": {"edges": ["b", "c"]}, "e": {"profile": {"total_rows": 1}}}
    assert catalog.run() == (4, 0, 0, 0)
    assert (catalog.run(sinks=[TAPE, FILE]), catalog.sent()) == ((0, 0, 4, 0), [])
    assert catalog.project.names() == list("abce")

    catalog.tables = {"a": {"edges": ["b"]}, "b": {"v": 1}, "d": {}, "e": {"profile": {"total_rows": 2}}}
    assert (catalog.run("--dry-run"), catalog.sent(), catalog.sent("remove")) == ((1, 1, 2, 1), [], [])
    assert catalog.run() == (1, 1, 2, 1)
    assert (catalog.sent(), catalog.sent("remove"), catalog.sent("unlink")) == (["a", "d"], ["c"], ["a>c"])
    assert (catalog.run(), catalog.sent("unlink")) == ((0, 0, 4, 0), [])
    assert (catalog.run("--full"), catalog.sent()) == ((0, 0, 4, 0), list("abde"))
    assert catalog.run(processors=[plugin("mark")]) == (0, 4, 0, 0)


def test_a_refused_record_is_sent_again_and_a_new_token_changes_nothing(catalog, serve):
    refused = {"b"}
    server = serve(lambda request: 400 if request.json["entity"]["name"] in refused else 200)

    def run(token, path="/one", code=0):
        server.requests.clear()
        sink = plugin("http", url=f"{server.url}{path}?token={token}", headers={"Authorization": token})
        return catalog.run(sinks=[sink], code=code)

    assert run("first", code=1) == (2, 0, 0, 0)
    refused.clear()
    assert (run("second"), len(server.requests)) == ((1, 0, 2, 0), 1)
    del catalog.tables["c"]
    assert run("third") == (0, 0, 2, 1)
    entity = {"urn": "urn:listed:s:table:c", "type": "table", "name": "c", "source": "listed"}
    assert [request.json for request in server.requests] == [{"entity": entity, "removed": True}]
    assert run("third", "/two") == (2, 0, 0, 0)


def test_a_record_in_doubt_is_sent_again_even_if_it_changes_back(catalog):
    catalog.run()
    catalog.tables["a"] = {"v": 2}
    catalog.run(sinks=[plugin("tape", path="tape", trap=catalog.project.trap("a", "permanent"))], code=1)
    catalog.tables["a"] = {"v": 1}
    assert (catalog.run(), catalog.sent()) == ((0, 0, 3, 0), ["a"])


def test_nothing_is_removed_on_doubtful_grounds(catalog):
    catalog.run()
    failing = {"trap": catalog.project.trap("b", "permanent")}
    for flags, options in [
        ((), {"source": failing, "code": 1}),
        (("--limit", 1), {}),
        ((), {"source": {"exclude": ["b"]}}),
    ]:
        assert (catalog.run(*flags, **options)[3], catalog.sent("remove")) == (0, [])
    catalog.tables["c"] = {"warn": True}
    assert catalog.run() == (0, 0, 2, 0)
    del catalog.tables["c"]
    assert (catalog.run(removals=False)[3], catalog.run(source={"exclude": ["b"]})[3]) == (0, 1)
    assert catalog.sent("remove") == ["c"]


def test_losing_more_than_half_needs_to_be_allowed(catalog):
    catalog.tables = {f"t{n}": {} for n in range(21)}
    catalog.run()
    catalog.tables = {f"t{n}": {} for n in range(10)} | {f"new{n}": {} for n in range(30)}
    assert (catalog.run(code=1)[3], catalog.sent("remove")) == (0, [])
    assert "11 of the 21 known entities are gone" in catalog.result["error"]
    assert (catalog.run(code=1)[3], catalog.sent("remove")) == (0, []), "a second try must not get past the guard"
    flaky = plugin("tape", path="tape", trap=catalog.project.trap("remove", "transient"))
    assert catalog.run("--allow-removals", sinks=[flaky]) == (0, 0, 40, 11)


def test_an_entity_whose_removal_went_unconfirmed_is_sent_when_it_returns(catalog):
    catalog.run()
    returning = catalog.tables.pop("b")
    catalog.run(sinks=[plugin("tape", path="tape", trap=catalog.project.trap("removed", "permanent"))], code=1)
    catalog.tables["b"] = returning
    assert (catalog.run()[3], catalog.sent()) == (0, ["b"])


def test_a_urn_that_comes_twice_keeps_the_edges_of_both(catalog):
    catalog.tables |= {"a": {"edges": ["b"]}, "a'": {"edges": ["c"]}}
    for _ in range(3):
        assert (catalog.run()[3], catalog.sent("unlink"), catalog.sent()[-1]) == (0, [], "a'")


def test_a_warning_spares_an_entity_that_a_script_renamed_and_the_edges_to_one(catalog):
    rename = plugin("script", engine="tengo", script='if entity.name == "c" { entity.urn = "urn:other" }')
    catalog.run(processors=[rename])
    catalog.tables["c"] = {"warn": True}
    assert catalog.run(processors=[rename])[3] == 0

    catalog.tables = {"a": {"edges": ["b"]}, "b": {}}
    catalog.run()
    catalog.tables = {"a": {}, "b": {"warn": True}}
    assert (catalog.run()[3], catalog.sent("unlink")) == (0, [])


def test_a_retry_does_not_turn_unchanged_into_changed(catalog):
    catalog.run()
    assert catalog.run("--full", sinks=[plugin("tape", path="tape", trap=catalog.project.trap("b", "transient"))]) == (
        0,
        0,
        3,
        0,
    )


def test_what_a_frozen_worker_sends_late_is_put_right_by_the_next_run(fleet, user):
    fleet.add_worker(count=2)
    catalog, sinks = Catalog(user), [plugin("tape", path="tape", trap=user.trap("a", "freeze"))]
    catalog.run(sinks=sinks)
    catalog.tables["a"] = {"v": 2}
    catalog.run(sinks=sinks)
    for worker in fleet.workers:
        worker.signal_all(signal.SIGCONT)
    wait_for(lambda: "'nothing to do'" in fleet.logs() and len(catalog.sent()) == 4)
    assert (catalog.run(sinks=sinks), catalog.sent()) == ((0, 0, 3, 0), ["a", "b", "c"])


def test_staging_and_production_keep_two_states(catalog):
    catalog.run()
    (catalog.project / "staging.json").write_text('{"a": {"v": 1}}')
    assert catalog.run(source={"path": "staging.json"}) == (1, 0, 0, 0)
    assert catalog.run() == (0, 0, 3, 0)


def test_lost_state_means_sending_again(project):
    catalog = Catalog(project)
    catalog.run()
    (project / ".state/meteor-tasks/changes.sqlite").unlink()
    del catalog.tables["c"]
    assert catalog.run() == (2, 0, 0, 0)


def test_a_hidden_entity_and_the_edges_to_it_stay_until_removals_are_allowed(catalog):
    catalog.tables["a"] = {"edges": ["b"]}
    catalog.run()
    catalog.tables = {"a": {}, "b": {"hidden": True}}
    assert (catalog.run()[3], catalog.sent("remove"), catalog.sent("unlink")) == (1, ["c"], [])
    assert "1 entity that was not seen is kept: the account may not see them" in catalog.result["warnings"][0]
    assert (catalog.run("--allow-removals")[3], catalog.sent("remove"), catalog.sent("unlink")) == (1, ["b"], ["a>b"])


def test_the_source_is_asked_under_its_own_urn_about_an_entity_that_a_script_renamed(catalog):
    rename = [plugin("script", engine="tengo", script='entity.urn = entity.urn + "-eu"')]
    catalog.run(processors=rename)
    catalog.tables = {"a": {"v": 1}, "b": {"hidden": True}}
    assert (catalog.run(processors=rename)[3], catalog.sent("remove")) == (1, ["c"])
    assert (catalog.run()[::3], catalog.sent("remove")) == ((1, 1), ["a"])


def test_lineage_that_is_unknown_stays_also_behind_a_processor_that_drops_the_mark(catalog):
    wipe = [plugin("script", engine="tengo", script="entity.properties = {}")]
    catalog.tables |= {"a": {"edges": ["b"], "edge_type": "derived_from"}, "c": {"edges": ["b"]}}
    catalog.run(processors=wipe)
    catalog.tables |= {"a": {"unknown": ["lineage"]}, "c": {"unknown": ["lineage"]}}
    assert (catalog.run(processors=wipe)[1], catalog.sent("unlink")) == (2, ["c>b"])
    catalog.tables["a"] = {}
    assert (catalog.run(processors=wipe)[1], catalog.sent("unlink")) == (1, ["a>b"])


def test_owners_that_are_unknown_stay_and_other_edges_do_not(catalog):
    catalog.tables |= {"a": {"edges": ["b"], "edge_type": "owned_by"}, "c": {"edges": ["b"]}}
    catalog.run()
    catalog.tables |= {"a": {"unknown": ["owners"]}, "c": {"unknown": ["owners"]}}
    assert (catalog.run()[1], catalog.sent("unlink")) == (2, ["c>b"])


def test_foreign_keys_stay_while_the_columns_are_unknown(catalog):
    catalog.tables |= {"a": {"edges": ["b"], "edge_type": "references"}, "c": {"edges": ["b"], "edge_type": "owned_by"}}
    catalog.run()
    catalog.tables |= {"a": {"unknown": ["columns"]}, "c": {"unknown": ["columns"]}}
    assert (catalog.run()[1], catalog.sent("unlink")) == (2, ["c>b"])
    catalog.tables["a"] = {}
    assert (catalog.run()[1], catalog.sent("unlink")) == (1, ["a>b"])


def test_many_warnings_spare_just_what_they_are_about(catalog):
    views = [f"v{n}" for n in range(150)]
    catalog.tables |= {name: {} for name in (*views, "v1_old")}
    catalog.run()
    catalog.tables = {"a": {"v": 1}, "b": {"v": 1}} | {name: {"warn": True} for name in views}
    assert (catalog.run()[3], catalog.sent("remove")) == (2, ["c", "v1_old"])


def test_a_run_that_the_guard_fails_or_that_finds_nothing_touches_nothing(catalog):
    catalog.tables = {f"t{n}": {} for n in range(30)}
    catalog.run(sinks=[TAPE, FILE])
    catalog.tables = {"t0": {}}
    assert (catalog.run(sinks=[TAPE, FILE], code=1)[3], len(catalog.project.names())) == (0, 30)
    assert "29 of the 30 known entities are gone" in catalog.result["error"]
    catalog.run("--allow-removals", sinks=[TAPE, FILE])
    catalog.tables = {}
    assert (catalog.run(code=1)[3], catalog.sent("remove")) == (0, []) and "gave no record" in catalog.result["error"]


def test_an_entity_that_moves_to_another_recipe_stays_until_neither_sends_it(catalog):
    def other(*names):
        (catalog.project / "other.json").write_text(json.dumps({name: {"v": 1} for name in names}))
        return catalog.run(source={"path": "other.json"}, name="other")

    catalog.run()
    other("x", "c")
    del catalog.tables["c"]
    assert (catalog.run()[3], other("x", "c"), catalog.sent()) == (0, (0, 0, 2, 0), [])
    assert (other("x")[3], catalog.sent("remove"), catalog.run()[3]) == (1, ["c"], 0)


def test_a_recipe_under_its_old_name_holds_back_no_removal(catalog):
    catalog.run(), catalog.run(name="renamed")
    del catalog.tables["c"]
    assert catalog.run(name="renamed")[3] == 1


def test_a_destination_is_all_but_its_credentials(catalog, serve):
    server = serve()
    added = [
        catalog.run(sinks=[plugin("http", url=f"{server.url}?{query}")])[0]
        for query in ("keyspace=staging&api_key=1", "keyspace=staging&api_key=2", "keyspace=prod&api_key=2")
    ]
    assert added == [3, 0, 3]


def test_a_run_with_tracking_off_keeps_the_state_true(catalog):
    catalog.run()
    catalog.tables |= {"a": {"v": 2}, "d": {}}
    assert (catalog.run(incremental=False, removals=False), catalog.sent()) == ((None,) * 4, list("abcd"))
    catalog.tables = {name: {"v": 1} for name in "abc"}
    assert (catalog.run(), catalog.sent(), catalog.sent("remove")) == ((0, 1, 2, 1), ["a"], ["d"])


def test_parts_may_emit_the_same_entity(either):
    same = plugin("script", engine="tengo", script='entity.urn = "urn:owner"')
    recipe = either.recipe(plugin("numbers", parts=8, per_part=1), [TAPE], [same], incremental=True, removals=True)
    assert [either.run(recipe).ok().run["sinks"][0]["removed"] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("between", [0, 600])
def test_a_record_is_sent_again_when_the_end_of_its_edge_returns(catalog, between):
    rest = {"c": {"edges": ["p"]}} | {f"t{n}": {} for n in range(between)}
    for tables in (rest | {"p": {}}, rest, rest):
        catalog.tables = tables
        catalog.run()
    assert catalog.sent() == []
    catalog.tables = rest | {"p": {}}
    assert (catalog.run()[0], sorted(catalog.sent())) == (1, ["c", "p"])
    assert (catalog.run()[0], catalog.sent()) == (0, [])


def test_what_a_source_forgets_is_removed_only_after_its_time(catalog):
    brief = [f"forgotten_0.001_{n}" for n in range(12)]
    catalog.tables |= {name: {} for name in (*brief, "forgotten_9999_x")}
    catalog.run()
    catalog.tables = {name: {"v": 1} for name in "abc"}
    assert catalog.run() == (0, 0, 3, 0)
    assert any("may just have forgotten" in warning for warning in catalog.result["warnings"])
    # One that is seen again starts its time afresh, and the others are too many for an ordinary removal.
    catalog.tables[brief[0]] = {}
    assert (catalog.run()[3], sorted(catalog.sent("remove"))) == (11, sorted(brief[1:]))
    del catalog.tables[brief[0]]
    assert catalog.run()[3] == 0


def test_a_sink_links_after_all_its_batches_and_a_later_run_sends_what_had_to_wait(either):
    def run(name, tables, **trap):
        (either / f"{name}.json").write_text(json.dumps(tables))
        sink = plugin("strict", path="tape", **trap)
        recipe = either.recipe(plugin("listed", path=f"{name}.json"), [sink], name=name, incremental=True)
        return either.run(recipe).ok().run

    tables = {
        "first": {"edges": ["last"]},
        "open": {"edges": ["other"]},
        **{str(n): {} for n in range(600)},
        "last": {},
    }
    result = run("one", tables, trap=either.trap("link first", "transient"))
    assert (either.taped("link"), result["sinks"][0]["delivered"]) == (["first"], 603)
    assert result["warnings"] == ["strict: 1 edges wait for their other end"]
    run("two", {"other": {}})
    assert (run("one", tables)["sinks"][0]["delivered"], either.taped("link")) == (1, ["first", "open"])
    assert run("one", tables)["sinks"][0]["delivered"] == 0


def test_a_dry_run_names_what_it_counts(catalog):
    catalog.run()
    catalog.tables = {"a": {"v": 1}, "b": {"v": 2}, "d": {}}
    catalog.run("--dry-run")
    names = {kind: [urn[-1] for urn in urns] for kind, urns in catalog.result["sinks"][0]["urns"].items()}
    assert names == {"added": ["d"], "changed": ["b"], "removed": ["c"]}
    assert "tape: would be removed: urn:listed:s:table:c" in catalog.project.started[-1].err


def test_a_columns_profile_is_no_change(project):
    def columns(nulls, name="city"):
        return {
            "columns": [{"name": "address", "profile": {"n": nulls}, "columns": [{"name": name, "profile": nulls}]}]
        }

    catalog = Catalog(project)
    for table, counts in ((columns(1), (1, 0, 0, 0)), (columns(2), (0, 0, 1, 0)), (columns(2, "town"), (0, 1, 0, 0))):
        catalog.tables = {"a": table}
        assert catalog.run() == counts
