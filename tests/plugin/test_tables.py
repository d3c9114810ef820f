import pytest
from hypothesis import given
from hypothesis import strategies as st
from marshmallow import fields

from meteor_tasks.plugin import ConfigError, selection_field
from meteor_tasks.plugin.tables import ForeignKey, Table, TableName, TablesConfig, TablesExtractor
from meteor_tasks.testing import load, run_extractor


class Listed(TablesExtractor):
    service = "postgres"

    class Config(TablesConfig):
        paths = fields.Raw()
        include = selection_field("include", "databases", "schemas", "tables")
        exclude = selection_field("exclude", "databases", "schemas", "tables")

    def names(self, ctx):
        return sorted(TableName(*path) for path in self.config["paths"])

    def read(self, ctx, span):
        for name in self.names(ctx):
            is_inside = (span.start is None or span.start <= name) and (span.stop is None or name < span.stop)
            if name.database == span.database and is_inside and self.wants(name):
                yield Table(name)


def test_one_large_schema_is_cut_and_tiny_schemas_share_a_part():
    large = [("db", "public", f"t{n}") for n in range(1200)]
    tiny = [("db", f"s{n}", "t") for n in range(400)]
    assert len(run_extractor(Listed, {"paths": large}).parts) == 3
    assert len(run_extractor(Listed, {"paths": tiny}).parts) == 1


paths = st.sets(st.tuples(st.sampled_from("ab"), *[st.text('aA."é', min_size=1, max_size=2)] * 2), max_size=20)


@given(paths, paths, st.integers(1, 5))
def test_parts_hold_each_table_once_even_those_made_after_planning(planned, later, size):
    planner, ctx = load(Listed, {"paths": planned, "part_size": size})
    now = planned | {path for path in later if path[0] in {database for database, *_ in planned}}
    reader, _ = load(Listed, {"paths": now})
    urns = [record.entity.urn for part in planner.parts(ctx) for record in reader.extract(ctx, part)]
    assert urns == [reader.urn(ctx, TableName(*path)) for path in sorted(now)]
    assert len(set(urns)) == len(urns)


def test_an_include_that_matches_nothing_is_an_error():
    with pytest.raises(ConfigError, match="oders"):
        run_extractor(Listed, {"paths": [("db", "public", "orders")], "include": {"tables": ["orders", "oders"]}})


def test_covers_only_what_the_config_would_read():
    extractor, ctx = load(Listed, {"exclude": {"tables": ["public.b"]}})
    assert extractor.covers(ctx, "urn:postgres:test:table:db.a")
    assert extractor.covers(ctx, "urn:postgres:test:table:db.sales.b")
    assert not extractor.covers(ctx, "urn:postgres:test:table:db.b")
    assert not extractor.covers(ctx, "urn:postgres:other:table:db.a")


def test_two_keys_to_one_table_make_one_edge():
    extractor, ctx = load(Listed, {})
    users = TableName("db", "public", "users")
    keys = [ForeignKey("a", ["buyer"], users, ["id"]), ForeignKey("b", ["seller"], users, ["id"])]
    (edge,) = extractor.record(ctx, Table(TableName("db", "public", "deals"), foreign_keys=keys)).edges
    assert [key["columns"] for key in edge.properties["foreign_keys"]] == [["buyer"], ["seller"]]
