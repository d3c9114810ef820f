import logging
import subprocess
import sys

import pytest
import sqlglot
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.plugin.lineage import MAX_SQL_LENGTH, Query, TableRef
from meteor_tasks.sql.parser import from_source
from meteor_tasks.testing import make_context, work_of

URN = "urn:postgres:test:table:shop.v"
ORDERS, USERS = TableRef("shop", "public", "orders"), TableRef("shop", "public", "users")
KNOWN = {ORDERS: ["id", "user_id", "net", "tax"], USERS: ["id", "name"]}


def read(sql, dialect="postgres", ctx=None, database="shop", schema="public"):
    return Query(ctx or make_context("test"), URN, sql, dialect, database=database, schema=schema)


def traced(sql, known=KNOWN, names=(), **options):
    ctx = make_context("test")
    found = read(sql, ctx=ctx, **options).column_lineage(known, names)
    assert not work_of(ctx).tally.warnings
    pairs = [
        (c["name"], f"{t.name}.{source}") for t in found for c in found[t].get("columns", ()) for source in c["from"]
    ]
    return {name: sorted(source for n, source in pairs if n == name) for name, _ in pairs}


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", 'SELECT 1 FROM Orders, "A.b"."C"', [("shop", "A.b", "C"), ORDERS]),
        ("postgres", "WITH users AS (SELECT 1 FROM orders) SELECT 1 FROM users; -- done", [ORDERS]),
        ("postgres", "WITH orders AS (SELECT * FROM orders) SELECT * FROM orders", [ORDERS]),
        ("postgres", "WITH users AS (SELECT 1) SELECT 1 FROM public.users", [USERS]),
        ("postgres", "SELECT 1 FROM (WITH users AS (SELECT 1) SELECT * FROM users) x, users", [USERS]),
        ("postgres", "WITH RECURSIVE r AS (SELECT id FROM users UNION SELECT id FROM r) SELECT * FROM r", [USERS]),
        ("postgres", "SELECT 1 FROM orders WHERE EXISTS (SELECT 1 FROM users)", [ORDERS, USERS]),
        ("postgres", "SELECT 1 FROM ((orders o JOIN users u ON true) JOIN orders p ON true)", [ORDERS, USERS]),
        ("postgres", "SELECT 1 FROM (orders JOIN users USING (id)) j", [ORDERS, USERS]),
        ("postgres", "SELECT 1 FROM orders, LATERAL (SELECT 1 FROM users) u", [ORDERS, USERS]),
        ("postgres", "SELECT 1 FROM orders, unnest((SELECT a FROM users)) u", [ORDERS, USERS]),
        ("postgres", "SELECT 1 FROM orders o FOR UPDATE OF o", [ORDERS]),
        ("postgres", "SELECT * FROM generate_series(1, 3)", []),
        ("postgres", "VALUES (1)", []),
        ("postgres", "CREATE VIEW v AS SELECT 1 FROM users", [USERS]),
        ("snowflake", 'SELECT 1 FROM raw.sales.orders, "x"', [("RAW", "SALES", "ORDERS"), ("shop", "public", "x")]),
        ("mariadb", "SELECT 1 FROM Orders JOIN `b`.`t`", [("b", None, "t"), ("shop", None, "Orders")]),
        ("mysql", "SELECT 1 FROM DUAL", []),
        ("clickhouse", "CREATE MATERIALIZED VIEW v TO w AS SELECT a FROM b.T", [("b", None, "T")]),
        ("bigquery", "SELECT 1 FROM `my-p.Ds.T` t, t.items, Ds.U", [("my-p", "Ds", "T"), ("shop", "Ds", "U")]),
        ("unheard-of", "SELECT 1 FROM orders", [ORDERS]),
    ],
)
def test_tables_are_named_as_the_dialect_names_them(dialect, sql, expected):
    query = read(sql, dialect)
    assert query.parsed
    assert query.tables == expected


def test_properties_list_each_column_with_its_sources():
    query = read("SELECT name, net + tax AS total, 1 AS one FROM orders o JOIN users u ON u.id = o.user_id")
    assert query.column_lineage(KNOWN) == {
        ORDERS: {"columns": [{"name": "total", "from": ["net", "tax"]}], "uses": ["net", "tax", "user_id"]},
        USERS: {"columns": [{"name": "name", "from": ["name"]}], "uses": ["id", "name"]},
    }


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("WITH a AS (SELECT * FROM users) SELECT * FROM a", {"id": ["users.id"], "name": ["users.name"]}),
        ("SELECT net FROM orders UNION ALL SELECT id FROM users", {"net": ["orders.net", "users.id"]}),
        ("SELECT (SELECT max(net) FROM orders) AS top FROM users", {"top": ["orders.net"]}),
        ("SELECT net FROM orders EXCEPT SELECT id FROM users", {"net": ["orders.net"]}),
        ("SELECT EXISTS (SELECT id FROM users) AS e FROM orders", {}),
        ("SELECT j.name FROM (orders JOIN users USING (id)) j", {"name": ["users.name"]}),
        ("SELECT x.v FROM orders o, LATERAL unnest(o.net) x (v)", {"v": ["orders.net"]}),
        ('SELECT "T".a, s."T".b, c FROM s."T"', {"a": ["T.a"], "b": ["T.b"], "c": ["T.c"]}),
        ('WITH "C" AS (SELECT net FROM orders) SELECT "C".net FROM "C"', {"net": ["orders.net"]}),
        ("SELECT count(*) AS n FROM orders WHERE net > 0", {}),
        ("SELECT shop.public.users.name FROM shop.public.users", {"name": ["users.name"]}),
        ("SELECT a FROM (SELECT * RENAME (b AS a) FROM other) s", {"a": ["other.b"]}),
        ("SELECT name FROM users AS u (name, id)", {"name": ["users.id"]}),
        ("SELECT x FROM (SELECT net FROM orders) AS s (x)", {"x": ["orders.net"]}),
        ("CREATE VIEW v (tax, net) AS SELECT net, tax FROM orders", {"tax": ["orders.net"], "net": ["orders.tax"]}),
        ("WITH s AS (SELECT * FROM other), t AS (SELECT 1) SELECT a AS b FROM s", {"b": ["other.a"]}),
        ('SELECT "a.""b" AS c FROM other', {"c": ['other.a."b']}),
    ],
)
def test_columns_are_followed_to_their_tables(sql, expected):
    assert traced(sql) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT a FROM one, two",
        "SELECT id FROM orders, users",
        "SELECT * FROM other",
        "SELECT a FROM (SELECT * FROM one, two) s",
        "SELECT (SELECT max(net) FROM other) AS top FROM orders",
        "SELECT a FROM other AS o (a, b)",
        "SELECT * FROM elsewhere.orders",
        "SELECT row_to_json(o) AS r FROM other o",
        "SELECT nothing FROM orders",
        "SELECT net AS a, tax AS a FROM orders",
        "SELECT net + 1 FROM orders",
    ],
)
def test_what_the_sql_leaves_open_is_not_guessed(sql):
    ctx = make_context("test")
    query = read(sql, ctx=ctx)
    assert not [edge for edge in query.column_lineage(KNOWN).values() if "columns" in edge]
    assert query.unknown == {"column_lineage"} and "could not be traced" in str(work_of(ctx).tally.remarks)


def test_tables_of_one_name_in_two_databases_are_told_apart():
    first, second = TableRef("a", None, "t"), TableRef("b", None, "t")
    query = read("select `a`.`t`.`x` AS `p`, `b`.`t`.`x` AS `q` from (`a`.`t` join `b`.`t`)", "mysql")
    assert query.column_lineage({first: ["x"], second: ["x"]}) == {
        first: {"columns": [{"name": "p", "from": ["x"]}], "uses": ["x"]},
        second: {"columns": [{"name": "q", "from": ["x"]}], "uses": ["x"]},
    }


def test_names_are_spelt_as_the_server_lists_them():
    known = {TableRef("shop", "Ds", "T"): ["UserId"]}
    assert traced("SELECT USERID FROM Ds.T", known, ["userID"], dialect="bigquery") == {"userID": ["T.UserId"]}
    known = {TableRef("shop", "dbo", "Orders"): ["Net"]}
    assert traced("SELECT net FROM DBO.ORDERS", known, dialect="mssql") == {"net": ["Orders.Net"]}


def test_tracing_can_stop_at_a_cte():
    query, step = (
        read("WITH c AS (SELECT net + tax AS gross FROM orders) SELECT * FROM c"),
        TableRef(None, None, "step"),
    )
    query.stop_at({"c": step})
    assert (query.behind, query.tables) == ({step: [ORDERS]}, [step])
    assert query.column_lineage(KNOWN) == {step: {"columns": [{"name": "gross", "from": ["gross"]}], "uses": ["gross"]}}


def test_an_unnamed_column_takes_the_name_at_its_place():
    assert traced("SELECT id, net + 1 FROM orders", names=["id", "f0"]) == {"id": ["orders.id"], "f0": ["orders.net"]}


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT 'hunter2' FROM\n(", "cannot be parsed at line 2"),
        ("SELECT 'hunter2", "cannot be understood"),
        ("DELETE FROM orders WHERE a = 'hunter2'", "not a query"),
        ("CREATE TEMP TABLE t AS SELECT 1; SELECT * FROM t", "not one statement"),
        ("", "not one statement"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "nested too deeply"),
        ("SELECT " + "struct(" * 25 + "1" + ")" * 25, "nested too deeply"),
        ("SELECT 1 FROM orders" + " " * MAX_SQL_LENGTH, "longer than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_unreadable_sql_is_a_warning_that_quotes_none_of_it(sql, reason, caplog):
    caplog.set_level(logging.DEBUG)
    ctx = make_context("test")
    query = read(sql, ctx=ctx)
    assert (query.parsed, query.tables, query.column_lineage(KNOWN)) == (False, [], {})
    (warning,) = work_of(ctx).tally.warnings
    assert reason in warning
    assert URN in warning
    assert "hunter2" not in warning + caplog.text
    assert (work_of(ctx).tally.spared, work_of(ctx).tally.errors) == ([URN], [])


@pytest.mark.parametrize("dialect", ["postgres", "mysql", "snowflake", "bigquery", "clickhouse", "athena"])
@pytest.mark.parametrize(
    "sql", ["SELECT " + "date(" * 40 + "1" + ")" * 40, "SELECT 1" + " FROM (SELECT 1" * 500], ids=["calls", "queries"]
)
def test_every_dialect_gives_up_on_deep_nesting(dialect, sql):
    ctx = make_context("test")
    assert not read(sql, dialect, ctx).parsed
    assert "nested too deeply" in work_of(ctx).tally.warnings[0]


@pytest.mark.parametrize("dialect", ["postgres", "redshift", "databricks", "bigquery"])
def test_a_parser_that_is_run_from_source_shares_no_class_with_the_installed_one(dialect):
    installed, sql = sqlglot.Dialect.get_or_raise(dialect), "SELECT a + 1 AS b FROM t JOIN u USING (id)"
    copy = getattr(from_source(installed.parser_class.__module__), installed.parser_class.__name__)
    assert set(copy.__mro__) & set(installed.parser_class.__mro__) == {object}
    assert copy(dialect=installed).parse(installed.tokenize(sql), sql) == installed.parse(sql)


@pytest.mark.parametrize(
    ("sql", "unknown", "warnings"),
    [
        ("SELECT net FROM orders", set(), 0),
        ("SELECT net FROM orders, my_rows() r", {"lineage"}, 0),
        ("DELETE FROM orders", {"lineage"}, 1),
    ],
)
def test_the_answers_are_the_same_in_whatever_order_they_are_asked_for(sql, unknown, warnings):
    def answers(known, *first):
        query = read(sql, ctx=(ctx := make_context("test")))
        for name in first:
            getattr(query, name)
        edges = query.column_lineage(known)
        return edges, query.tables, query.parsed, query.unknown, work_of(ctx).tally

    expected = answers(KNOWN, "tables")
    assert (expected[3] - {"column_lineage"}, len(expected[4].warnings)) == (unknown, warnings)
    assert answers(KNOWN) == answers(KNOWN, "unknown") == answers(KNOWN.__getitem__) == expected


def test_others_who_use_sqlglot_keep_its_log(caplog):
    read("SELECT 1")
    sqlglot.parse_one("VACUUM theirs")
    assert "theirs" in caplog.text


def test_stars_that_multiply_are_refused_and_the_tables_stay():
    steps = ", ".join(f"t{n + 1} AS (SELECT *, * FROM t{n})" for n in range(40))
    ctx = make_context("test")
    query = read(f"WITH t0 AS (SELECT * FROM orders), {steps} SELECT * FROM t40", ctx=ctx)
    assert (query.tables, query.column_lineage(KNOWN)) == ([ORDERS], {})
    assert "columns in all" in work_of(ctx).tally.warnings[0]


def test_paths_that_multiply_are_followed_once():
    steps = ", ".join(f"t{n + 1} AS (SELECT a + b AS a, a - b AS b FROM t{n})" for n in range(60))
    sql = f"WITH t0 AS (SELECT net AS a, tax AS b FROM orders), {steps} SELECT a FROM t60"
    assert traced(sql) == {"a": ["orders.net", "orders.tax"]}


WORDS = ["SELECT", "FROM", "orders", "net", "*", ",", "(", ")", "AS", "x", "WITH", "UNION", "JOIN", ".", "'", ";", "1"]


@given(st.lists(st.sampled_from(WORDS), max_size=12), st.sampled_from(["postgres", "bigquery", "clickhouse"]))
def test_any_text_gives_lineage_only_to_its_own_tables(words, dialect):
    query = read(" ".join(["SELECT", *words]), dialect)
    assert set(query.column_lineage(KNOWN)) <= set(query.tables)


def test_importing_it_does_not_import_sqlglot():
    code = "import sys, meteor_tasks.plugin.lineage; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
