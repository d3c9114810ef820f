"""The fields that a routine takes from rows. tests/catalog/test_row_fields_judged.py runs them on a server."""

import random

import pytest

from meteor_tasks.plugin.lineage import RoutineBody

WRAPPERS = ["{}", "({})", "coalesce({}, NULL)", "CASE WHEN n > 1 THEN {} END", "nullif({}, NULL)"]


def named(sql, dialect="postgres"):
    """The columns of each table without which the routine fails, and what is unknown."""
    body = RoutineBody(None, "urn", sql, dialect, database="db")
    columns = ["A", "B"] if dialect == "snowflake" else ["a", "b"]
    edges = body.trace({table: columns for table in body.tables if table.name.lower() in ("t", "u")})
    found = {table.name: sorted({*it["uses"]} - {*it.get("unnamed", ())}) for table, it in edges.items()}
    return found, body.unknown


@pytest.mark.parametrize("seed", range(30))
def test_a_field_is_followed_through_any_chain_of_variables_in_any_order(seed):
    chance = random.Random(seed)
    count = chance.randint(1, 8)
    steps = [f"{own}{n + 1} := {chance.choice(WRAPPERS).format(f'{own}{n}')};" for own in "rs" for n in range(count)]
    steps += [f"n := r{count}.a;", f"n := (s{count}).b;", f"r1 := r{count};", "r1 := other(s0);"]
    chance.shuffle(steps)
    assert named(f"DECLARE r0 t; s0 u; BEGIN {' '.join(steps)} END") == ({"t": ["a"], "u": ["b"]}, set())


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("mysql", "BEGIN DECLARE q, r ROW TYPE OF t; SET r.a = 1; END", {"t": ["a"]}),
        ("mysql", "BEGIN DECLARE v, w TYPE OF t.b; DECLARE x TYPE OF v; END", {"t": ["b"]}),
        ("mysql", "BEGIN DECLARE c CURSOR FOR SELECT * FROM t; DECLARE r ROW TYPE OF c; DO r.a; END", {"t": ["a"]}),
        ("snowflake", "BEGIN LET c CURSOR FOR SELECT * FROM t; FOR r IN c DO n := r.a; END FOR; END", {"T": ["A"]}),
        ("postgres", "DECLARE r t; s r%TYPE; BEGIN RETURN s.a; END", {"t": ["a"]}),
        ("postgres", "DECLARE r t[]; BEGIN s := CASE WHEN r IS NULL THEN r[1].b END; x := s.a; END", {"t": ["b"]}),
        ("postgres", "DECLARE r not_a_table; BEGIN RETURN r.a; END", {}),
    ],
)
def test_other_kinds_of_variable(dialect, sql, expected):
    assert named(sql, dialect) == (expected, set())


@pytest.mark.parametrize(
    "sql",
    [
        "".join(f"r{n + 1} := r{n}; x := r{n}.a;" for n in range(700)),
        "x := " + "(" * 5000 + "r" + ").a" * 5000,
        "PERFORM " + "unnest(" * 5000 + "r" + ")" * 5000,
    ],
    ids=["chained", "nested", "unnested"],
)
def test_a_body_whose_fields_take_too_long_to_follow_is_marked_as_unknown(sql):
    assert named(f"BEGIN {sql}; END") == ({}, {"lineage"})
