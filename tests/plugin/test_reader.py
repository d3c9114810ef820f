"""The policy of `TablesExtractor`, on a reader that holds its tables in memory."""

import pytest

from meteor_tasks.plugin.tables import (
    CatalogConfig,
    Defaults,
    Denied,
    Full,
    Gone,
    Inaccessible,
    Reader,
    Table,
    TableName,
    TablesExtractor,
    error_kind,
    without_names,
)
from meteor_tasks.testing import load, run_extractor, work_of
from tests.extractors.tables import edges, tables

URN = "urn:duckdb:test:table:"
ID = {"name": "id", "data_type": "int", "full_type": "int", "is_nullable": True}


@pytest.fixture
def server():
    class InMemory(Reader):
        places_at_once, ignores_case = 10, True

        def databases(self):
            return ["db"]

        def schemas(self, database):
            return {path.split(".")[0] for path in Server.sql}

        def names(self, places):
            Server.listed += places
            self.fail(places)
            return [TableName("db", *path.split(".")) for path in Server.sql]

        def describe(self, names):
            self.fail(names)
            return {it: Table(it, columns=[ID], sql=Server.sql[".".join(it[1:])], defaults=Defaults()) for it in names}

        def search_path(self, view, written):
            return [TableName("db", written.schema or schema, written.table) for schema in (view.name.schema, "a")]

        def why_unlinked(self, written):
            return "not there"

        def fail(self, names):
            for name in filter(Server.errors.__contains__, map(str, names)):
                raise Server.errors[name]

    class Server(TablesExtractor):
        service, Config = "duckdb", CatalogConfig
        sql = dict.fromkeys(("a.One", "a.two", "b.one", "b.two", "c.one"), "")
        errors, listed = {}, []

        def reader(self, ctx):
            return InMemory(ctx, self.config)

    return Server


@pytest.mark.parametrize(
    ("error", "warnings", "errors"),
    [
        (Inaccessible("broken"), [], ["table db.b.one: broken"]),
        (Denied("no grant"), ["db.b.one was not read: no grant"], []),
        (Gone("no such table"), ["db.b.one was dropped during the run"], []),
    ],
)
def test_one_table_that_fails_the_question_about_all_costs_only_itself(server, error, warnings, errors):
    server.errors["db.b.one"] = error
    outcome = run_extractor(server, {})
    assert list(tables(outcome)) == ["db.a.One", "db.a.two", "db.b.two", "db.c.one"]
    assert (outcome.warnings, outcome.errors) == (warnings, errors)
    assert work_of(outcome.ctx).tally.spared == [f"{URN}db.b.one"] * len(warnings)


def test_a_denied_schema_fails_the_run_only_if_the_recipe_names_it_or_its_whole_database(server):
    server.errors["db.b"] = Denied("no grant")
    outcome = run_extractor(server, {"include": {"databases": "db"}})
    assert (list(tables(outcome)), outcome.errors) == (["db.a.One", "db.a.two", "db.c.one"], [])
    assert work_of(outcome.ctx).tally.spared == [f"{URN}db.b."]
    assert run_extractor(server, {"include": {"schemas": "a, b"}}).errors == ["schema db.b: no grant"]
    server.errors |= dict.fromkeys(("db.a", "db.c"), Denied("no grant"))
    assert run_extractor(server, {"include": {"databases": "db"}}).errors == ["database db: no grant"]


def test_a_reader_lists_each_schema_once(server):
    assert len(run_extractor(server, {"part_size": 1}).parts) == 5
    assert list(map(str, server.listed)) == ["db.a", "db.b", "db.c"]


def test_a_view_is_linked_to_the_first_table_on_its_path_as_that_is_stored(server):
    server.sql["c.v"] = "SELECT 1 FROM ONE, TWO, A.one, lost"
    outcome = run_extractor(server, {})
    assert [target for _, target in edges(outcome, "derived_from")] == ["db.a.One", "db.a.two", "db.c.one"]
    assert outcome.records[-1].unknown == ["lineage"]
    assert outcome.warnings == ["1 tables that views read were left unlinked: not there"]


@pytest.mark.parametrize(
    "said",
    [
        "User 'me' has exceeded the 'max_user_connections' resource (current value: 2)",
        "User me already has more than 'max_user_connections' active connections",
        'FATAL: too many connections for role "authentication failed"',
    ],
)
def test_a_full_server_is_recognised_without_the_names(said):
    assert error_kind(without_names(said)) is Full


@pytest.mark.parametrize(
    ("count", "config", "are_heavy"), [(1499, {}, False), (1500, {}, True), (1500, {"column_lineage": False}, False)]
)
def test_the_parts_of_many_tables_are_heavy_if_their_views_will_be_traced(server, count, config, are_heavy):
    server.sql = {f"a.t{number}": "" for number in range(count)}
    extractor, ctx = load(server, config)
    assert extractor.are_heavy(extractor.parts(ctx)) is are_heavy
