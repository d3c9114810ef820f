"""`incremental` and `removals`, with the state in SQLite and in Redis."""

import json
import signal
import sqlite3

import pytest

from meteor_tasks.pipeline.changes import Entry, state_key
from meteor_tasks.recipe.loader import load_recipe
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


def test_state_of_format_1_opens_and_a_newer_one_is_refused(project):
    """The key and the entry are spelled out: a change to either would orphan what users have stored."""
    catalog = Catalog(project)
    sinks = [plugin("http", url="http://127.0.0.1:1/catalog", headers={"Authorization": "x", "X-Tenant": "t"})]
    source = plugin("postgres", connection_url="postgres://u:p@db.invalid:5432/shop?sslmode=require")
    key = "ef60ddb5d52f9bc952c666aa395f5250:9585af31b69037d7948db0d09eefffc2"
    assert state_key(load_recipe(project.recipe(source, sinks), {}), 0) == key
    stored = b'{"type":"t","name":"n","source":"s","digest":"d","run":"r","config":"c",'
    stored += b'"edges":[["a","b","c"]],"old_edges":[],"in_doubt":false,"renamed":false}'
    assert Entry.from_json(stored) == Entry("t", "n", "s", "d", "r", "c", [("a", "b", "c")])

    catalog.run()
    with sqlite3.connect(project / ".state/meteor-tasks/changes.sqlite") as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("PRAGMA user_version = 2")
    catalog.run(code=1)
    assert "from a newer meteor-tasks" in catalog.result["error"]
