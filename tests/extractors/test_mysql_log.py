"""Queries, procedures and usage from a real MariaDB, and under `make test-slow` from a real MySQL."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.extractors.mysql import MariaDb, MySql, digests, routines
from meteor_tasks.extractors.mysql.grants import Grants
from meteor_tasks.plugin import Permanent
from meteor_tasks.testing import run_extractor, run_removals, work_of
from tests.extractors.tables import told
from tests.support import mariadb
from tests.support.contract import check_extractor
from tests.support.mariadb import PASSWORD

LOG = "performance_schema.events_statements_summary_by_digest"
DIGESTS = 150
SCHEMA = """
CREATE TABLE customers (id int PRIMARY KEY, name text, region text);
CREATE TABLE orders (id int, customer_id int, total decimal(9, 2), day date,
  FOREIGN KEY (id) REFERENCES customers (id));
CREATE TABLE daily (day date, revenue decimal(9, 2));
CREATE TABLE wide (a text, b text, c text, d text, e text)"""
FILL = "INSERT INTO daily SELECT day, sum(total) FROM orders WHERE id > {} GROUP BY day"


@pytest.fixture(scope="module", params=mariadb.MAKES)
def server(request):
    options = ("--performance-schema=ON", f"--performance-schema-digests-size={DIGESTS}")
    with mariadb.server(*options, make=request.param) as running:
        yield running


class Shop:
    def __init__(self, server):
        self.server, self.name = server, server.create(statements=SCHEMA)
        self.config = {"connection_url": server.url(), "include": {"databases": [self.name]}, "query_log": True}
        self.run(f"TRUNCATE {LOG}")

    def run(self, *statements):
        return self.server.sql(self.name, *statements)

    def account(self, *grants):
        """The config for a new account that may read the tables and the log, and has these grants too."""
        user = f"u{len(grants)}{self.name}"
        grants = (f"SELECT, TRIGGER ON {self.name}.*", "SELECT ON performance_schema.*", *grants)
        self.run(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'", *(f"GRANT {it} TO {user}" for it in grants))
        return {"connection_url": self.server.url(user=user)}

    def collect(self, type, **config):
        self.result = run_extractor(MySql, self.config | config)
        return [record for record in self.result.records if record.entity.type == type]

    def short(self, urn):
        return urn.split(":", 4)[4].removeprefix(f"{self.name}.")

    def lineage(self, record):
        """`table.column<table.column` for each column, then `<read` and `>written` tables, and what is unknown."""
        columns = [
            f"{self.short(column['into'])}.{column['name']}<{self.short(edge.target_urn)}.{source}"
            for edge in record.edges
            for column in edge.properties.get("columns", ())
            for source in column["from"]
        ]
        tables = [{"derived_from": "<", "generates": ">"}[it.type] + self.short(it.target_urn) for it in record.edges]
        return " ".join([*sorted(columns), *tables, *record.unknown])

    def queries(self, **config):
        return sorted(map(self.lineage, self.collect("query", **config)))


@pytest.fixture
def shop(server):
    return Shop(server)


@pytest.mark.parametrize("kind", [MySql, MariaDb])
def test_it_keeps_the_contract(shop, kind):
    shop.run(FILL.format(1), "CREATE FUNCTION n() RETURNS int READS SQL DATA RETURN (SELECT count(*) FROM customers)")
    shop.run("CREATE TRIGGER t BEFORE INSERT ON wide FOR EACH ROW SET NEW.a = n()")
    check_extractor(kind, shop.config | {"part_size": 2}, whole=shop.config, secrets=[PASSWORD])


def test_a_statement_that_fills_a_table_is_one_query_whatever_its_values(shop):
    shop.run(FILL.format(1), FILL.format(2.5).lower(), "INSERT INTO customers VALUES (1, 'a', 'b')")
    with pytest.raises(Exception, match="Unknown column"):
        shop.run("INSERT INTO daily SELECT day, nothing FROM orders")
    (query,) = shop.collect("query")
    assert shop.lineage(query) == "daily.day<orders.day daily.revenue<orders.total <orders >daily"
    assert query.edges[0].properties["uses"] == ["day", "id", "total"]
    assert query.entity.properties["profile"]["last_used"] and not shop.result.warnings
    assert shop.queries(exclude={"tables": ["daily"]}) == []


def test_a_statement_is_found_whichever_database_it_ran_in(shop, server):
    other = server.create(statements="CREATE TABLE source (total int); CREATE TABLE t (n int)")
    server.sql(None, f"INSERT INTO {shop.name}.daily (revenue) SELECT total FROM {other}.source")
    server.sql(other, "INSERT INTO t SELECT total FROM source; DROP TABLE t")
    assert shop.queries() == [f"daily.revenue<{other}.source.total <{other}.source >daily"]
    assert not shop.result.warnings


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("INSERT INTO wide SELECT 1, 2, 3, name, 4 FROM customers", "wide.d<customers.name <customers >wide"),
        ("INSERT INTO wide SELECT (1), (2), (3), name, 4 FROM customers", "wide.d<customers.name <customers >wide"),
        ("INSERT INTO wide SELECT 1, 2, name, 3, 4 FROM customers", "<customers >wide column_lineage"),
        (
            "REPLACE LOW_PRIORITY wide (a, b) SELECT DISTINCT replace('a', 'b', 'c'), "
            "concat(_utf8mb4'x', N'y', 0x41, 'a' 'b', cast(day + INTERVAL 1 DAY AS char(3)), current_date, user()) "
            "FROM orders WHERE (id, total) IN ((1, 2), (3, 4)) AND id <> ANY (SELECT @x) LIMIT 1, 2",
            "wide.b<orders.day <orders >wide",
        ),
        (
            "INSERT INTO wide (a) SELECT x FROM customers, json_table(name, '$[*]' COLUMNS (x int PATH '$')) j",
            "wide.a<customers.name <customers >wide",
        ),
        ("UPDATE IGNORE wide JOIN customers ON a = id SET b = region", "wide.b<customers.region <customers >wide"),
        ("CREATE TABLE copy SELECT total FROM orders", "copy.total<orders.total <orders >copy"),
    ],
)
def test_a_digest_has_the_lineage_of_its_statement(shop, statement, expected):
    shop.run(statement)
    assert shop.queries() == [expected]


def test_names_that_are_keywords_keep_their_spelling(shop):
    shop.run(
        "CREATE TABLE user (id int, month int); CREATE TABLE Events (value int); CREATE TABLE columns (id int)",
        "INSERT INTO Events SELECT month FROM user JOIN columns USING (id)",
    )
    assert shop.queries() == ["Events.value<user.month <columns <user >Events"]
    shop.run("CREATE TABLE fields (id int)")
    assert (
        "<columns" not in (lineage := shop.queries()[0]) and "<fields" not in lineage and "lineage" in lineage.split()
    )


def test_an_invisible_column_shifts_no_edge(shop):
    shop.run("CREATE TABLE t (hidden int INVISIBLE, a int, b int)", "INSERT INTO t SELECT id, 3 FROM orders")
    assert shop.queries() == ["<orders >t column_lineage"]


def test_a_temporary_table_is_not_taken_for_a_table_of_its_name(shop):
    shop.run(
        "CREATE TEMPORARY TABLE customers SELECT total FROM orders", "INSERT INTO wide (a) SELECT * FROM customers"
    )
    assert "<customers" not in (lineage := shop.queries()[0]) and "lineage" in lineage.split()


@pytest.mark.parametrize(
    ("filler", "lengths"),
    [("day", range(200, 260)), ("total", range(70, 100)), ("é" + "x" * 58 + ".id", range(1, 20))],
    ids=["keyword", "name", "long name"],
)
def test_a_digest_that_was_cut_off_is_never_read(shop, filler, lengths):
    """Each statement would still parse without its end, and lose a table."""
    alias = filler.partition(".")[0] if "." in filler else "o"
    start, end = f"INSERT INTO daily (revenue) SELECT total FROM orders {alias} WHERE ", " UNION SELECT a FROM wide"
    shop.run(*(start + " OR ".join([filler] * n) + end for n in lengths))
    found = shop.queries()
    assert set(found) == {"daily.revenue<orders.total daily.revenue<wide.a <orders <wide >daily"}
    (warning,) = shop.result.warnings
    assert "raise max_digest_length" in warning


def test_a_long_insert_of_values_draws_no_warning(shop):
    shop.run("INSERT INTO daily VALUES " + ", ".join(["(curdate(), 1)"] * 200))
    assert (shop.queries(), shop.result.warnings) == ([], [])


def test_a_full_log_is_a_warning_and_removes_no_query(shop):
    shop.run(FILL.format(1), *(f"DO (SELECT 1 AS n{n})" for n in range(DIGESTS)))
    assert len(shop.queries()) == 1
    assert "performance_schema_digests_size" in shop.result.warnings[0]
    assert work_of(shop.result.ctx).tally.spared == ["urn:mysql:test:query:"]


def test_a_long_log_is_read_in_pages_and_parsed_in_groups(shop, monkeypatch):
    monkeypatch.setattr(digests, "_DIGESTS_AT_ONCE", 2)
    monkeypatch.setattr("meteor_tasks.plugin.tables.linking._CHARACTERS_AT_ONCE", 80)
    shop.run(*(f"INSERT INTO wide ({column}) SELECT name FROM customers" for column in "abcde"))
    assert len(shop.queries()) == 5


def test_a_log_that_is_closed_or_not_filled_gives_the_cure(shop):
    login = shop.account()
    shop.run(f"REVOKE SELECT ON performance_schema.* FROM u0{shop.name}")
    with pytest.raises(Permanent, match=rf"GRANT SELECT ON performance_schema\.\* TO 'u0{shop.name}'@'%'"):
        shop.queries(**login)
    switch = "UPDATE performance_schema.setup_consumers SET enabled = '{}' WHERE name = 'statements_digest'"
    shop.run(switch.format("NO"))
    try:
        with pytest.raises(Permanent, match="logs no statement") as raised:
            shop.queries()
        shop.run(str(raised.value).partition("; run ")[2], FILL.format(1))
        assert shop.queries()
    finally:
        shop.run(switch.format("YES"))


def test_privileges_may_come_from_several_roles(shop):
    user, role = f"actor{shop.name}", f"role{shop.name}"
    shop.run(FILL.format(1), f"CREATE PROCEDURE p() {FILL.format(1)}", f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'")
    for n, grant in enumerate(
        [
            f"SELECT, TRIGGER, EVENT ON {shop.name}.*",
            "SELECT ON performance_schema.*",
            bodies(shop.server),
            "SELECT ON mysql.*",
        ]
    ):
        shop.run(f"CREATE ROLE {role}{n}; GRANT {grant} TO {role}{n}; GRANT {role}{n} TO {user}")
    expected = run_extractor(MySql, shop.config).records
    shop.collect("query", connection_url=shop.server.url(user=user))
    assert (shop.result.records, shop.result.warnings) == (expected, [])


def bodies(server):
    return "SELECT ON mysql.proc" if server.make == "mariadb" else "SHOW_ROUTINE ON *.*"


def test_routines_have_the_edges_of_their_statements(shop):
    shop.run(
        """CREATE PROCEDURE refresh(IN day date, OUT n decimal(9, 0)) COMMENT 'It''s (daily) \\\\' main: BEGIN
            DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;
            CREATE TEMPORARY TABLE staged LIKE daily;
            INSERT INTO staged SELECT day, total--1 FROM orders;
            INSERT INTO daily SELECT * FROM staged;
        END main""",
        "CREATE FUNCTION refresh(x int) RETURNS text READS SQL DATA RETURN (SELECT name FROM customers WHERE id = x)",
        "CREATE PROCEDURE run(q text) BEGIN SET @q = q; PREPARE s FROM @q; EXECUTE s; END",
    )
    found = shop.collect("procedure", **shop.account(bodies(shop.server)))
    assert {shop.short(it.entity.urn): (it.entity.properties["kind"], shop.lineage(it)) for it in found} == {
        "refresh": ("procedure", "daily.revenue<orders.total <orders >daily"),
        "refresh()": ("function", "<customers"),
        "run": ("procedure", "lineage"),
    }
    assert found[0].entity.description == "It's (daily) \\"


@pytest.mark.parametrize(
    ("mode", "table", "values"),
    [
        ("", "wide", r"""'it''s s3cr', 'a\' s3cr', 'a\\', ' s3cr ', "s3cr", "a\" s3cr" /* s3cr' */ # s3cr'""" + "\n"),
        ("ANSI_QUOTES", '"wide"', r"""'a\' s3cr', '"', ' s3cr ' -- s3cr" """ + "\n"),
        ("NO_BACKSLASH_ESCAPES", "wide", r"""'a\', ' s3cr ', 'b\', "c\", " s3cr ", "d\" """),
        ("ANSI,NO_BACKSLASH_ESCAPES", '"wide"', r"""'a\', ' s3cr ', 'b\'"""),
    ],
)
def test_no_literal_or_comment_leaves_in_any_sql_mode(shop, mode, table, values):
    statement = f"INSERT INTO {table} (a) SELECT concat({values}, name) FROM customers"
    shop.run(f"SET sql_mode = '{mode}'", f"CREATE PROCEDURE p() BEGIN {statement}; END", statement)
    shop.collect("query")
    found = [shop.lineage(it) for it in shop.result.records if it.entity.type != "table"]
    assert found == ["wide.a<customers.name <customers >wide"] * 2
    assert "s3cr" not in str(shop.result)


@given(st.lists(st.text("Z'\"`\\#-/* \n()", max_size=6), max_size=4), st.booleans(), st.sampled_from("'\""))
def test_a_body_keeps_nothing_of_its_literals(texts, has_escapes, mark):
    escaped = (
        text.replace("\\", "\\\\").replace(mark, f"\\{mark}") if has_escapes else text.replace(mark, 2 * mark)
        for text in texts
    )
    definition = (
        f"CREATE DEFINER=`a)`@`%` PROCEDURE `p`(x char(3)) DO f({', '.join(mark + it + mark for it in escaped)})"
    )
    blanks = ", ".join(["'0'"] * len(texts))
    assert routines.body(definition, "" if has_escapes else "NO_BACKSLASH_ESCAPES") == f" DO f({blanks})"


DEPENDENTS = [
    "CREATE FUNCTION Name_Of(k int) RETURNS text READS SQL DATA RETURN (SELECT name FROM customers WHERE id = k)",
    "CREATE VIEW named AS WITH c(n) AS (SELECT customer_id FROM orders) SELECT name_of(n) AS who FROM c",
    "CREATE PROCEDURE inner_load() INSERT INTO daily (revenue) SELECT total FROM orders",
    "CREATE PROCEDURE nightly() CALL Inner_Load",
    """CREATE TRIGGER `for each row` BEFORE UPDATE ON orders FOR EACH ROW BEGIN
        IF OLD.day < '2000-01-01 s3cr' THEN INSERT INTO wide (a) VALUES (NEW.total); END IF;
        SET NEW.customer_id = NEW.id, NEW.total = 0;
    END""",
]


def dependents(shop, **config):
    shop.collect("table", **{"query_log": False, "column_lineage": True} | config)
    return {shop.short(it.entity.urn): said for it in shop.result.records if (said := told(it, shop.name))}


def test_views_procedures_and_triggers_have_the_edges_of_what_they_call(shop):
    shop.run(*DEPENDENTS)
    assert dependents(shop) == {
        "named": "<customers(id,name) who=name <orders(customer_id) who=customer_id calls:Name_Of()",
        "Name_Of()": "<customers(id,name)",
        "inner_load": "<orders(total) daily.revenue=total >daily(revenue)",
        "nightly": "<orders(total) daily.revenue=total >daily(revenue) calls:inner_load",
        "orders.for each row": "<orders(day,id,total) wide.a=total orders.customer_id=id >orders(customer_id,total) "
        ">wide(a) attached_to:orders:update",
    }
    assert "s3cr" not in str(shop.result) and not shop.result.warnings
    assert dependents(shop, column_lineage=False) == {"named": "<orders(?) lineage"}


def test_a_hidden_function_marks_its_view_and_a_hidden_trigger_is_not_removed(shop):
    shop.run(*DEPENDENTS)
    login = shop.account(f"SHOW VIEW, INSERT ON {shop.name}.*")
    assert dependents(shop, **login)["named"].endswith(" lineage")
    config, before = shop.config | login | {"query_log": False, "column_lineage": True}, shop.result
    shop.run(f"REVOKE TRIGGER ON {shop.name}.* FROM u1{shop.name}")
    assert dependents(shop, **login).get("orders.for each row", "lineage").endswith("lineage")
    table = next(it.entity for it in shop.result.records if it.entity.type == "table")
    assert "triggers" in table.properties["unseen_in_database"]
    shop.run("DROP TRIGGER `for each row`")
    removed, kept = run_removals(MySql, config, before)
    assert (removed, list(map(shop.short, kept))) == ([], ["orders.for each row"])
    shop.run(f"GRANT TRIGGER ON {shop.name}.* TO u1{shop.name}")
    assert list(map(shop.short, run_removals(MySql, config, before)[0])) == ["orders.for each row"]


def test_a_generated_column_names_its_sources(shop):
    shop.run("CREATE TABLE g (d serial, `a``b` text, c text, made text AS (concat(`a``b`, '`d`', c, c)))")
    (table,) = shop.collect("table", include={"tables": [f"{shop.name}.g"]}, query_log=False)
    assert table.entity.properties["columns"][-1]["generated_from"] == ["a`b", "c"]
    assert [it.get("identity") for it in table.entity.properties["columns"]] == [True, None, None, None]


def test_statements_that_were_logged_apart_are_joined(shop):
    shop.run("CREATE TEMPORARY TABLE w SELECT total FROM orders", "INSERT INTO wide (a) SELECT total FROM w")
    shop.run("CREATE TABLE fresh LIKE daily", "INSERT INTO fresh SELECT day, total FROM orders")
    shop.run("RENAME TABLE daily TO stale, fresh TO daily", "DROP TABLE stale")
    assert shop.queries() == [
        "daily.day<orders.day daily.revenue<orders.total <orders >daily",
        "wide.a<orders.total <orders >wide",
    ]


def test_an_insert_by_position_is_unknown_once_its_table_was_altered(shop):
    shop.run("CREATE TABLE d (id int, ssn text)", "INSERT INTO d SELECT id, name FROM customers")
    time.sleep(1.1)  # The server keeps whole seconds.
    shop.run("ALTER TABLE d DROP ssn, ADD city text, ALGORITHM = COPY")
    assert shop.queries() == ["<customers >d column_lineage"]


def test_a_hidden_body_is_unknown(shop):
    shop.run(f"CREATE PROCEDURE p() {FILL.format(1)}")
    (procedure,) = shop.collect("procedure", **shop.account(f"EXECUTE ON {shop.name}.*"))
    assert shop.lineage(procedure) == "lineage" and "bodies are hidden" in shop.result.warnings[0]
    ordinary = shop.account()
    assert shop.collect("procedure", **ordinary) == []
    table, *_ = shop.collect("table", **ordinary)
    assert "routines" in table.entity.properties["unseen_in_database"]


@pytest.mark.parametrize("server", ["mariadb"], indirect=True)
def test_a_routine_in_oracle_mode_is_unknown_and_a_package_is_left_out(shop):
    procedure = f"CREATE PROCEDURE p AS day date; BEGIN {FILL.format(1)}; END"
    shop.run("SET sql_mode = 'ORACLE'", procedure, "CREATE PACKAGE k AS PROCEDURE q; END")
    assert list(map(shop.lineage, shop.collect("procedure"))) == ["lineage"]


def test_a_routine_that_is_dropped_while_it_is_read_costs_no_other(shop, monkeypatch):
    shop.run(*(f"CREATE PROCEDURE {name}() DO 0" for name in "abc"))
    ask_until = routines.MySqlSession.ask_until
    monkeypatch.setattr(
        routines.MySqlSession, "ask_until", lambda *given: shop.run("DROP PROCEDURE IF EXISTS b") or ask_until(*given)
    )
    assert [it.entity.name for it in shop.collect("procedure")] == ["a", "c"]


@pytest.mark.parametrize("grant", ["EXECUTE ON {}.*", "bodies"])
def test_a_dropped_routine_is_removed_and_a_hidden_one_is_not(shop, grant):
    grant = bodies(shop.server) if grant == "bodies" else grant.format(shop.name)
    shop.run("CREATE PROCEDURE p() DO 0; CREATE FUNCTION p() RETURNS int DETERMINISTIC RETURN 1")
    config = shop.config | shop.account(grant)
    before = run_extractor(MySql, config)
    shop.run("DROP FUNCTION p")
    removed, kept = run_removals(MySql, config, before)
    assert (list(map(shop.short, removed)), kept) == (["p()"], {})
    shop.run(f"REVOKE {grant} FROM u1{shop.name}")
    removed, kept = run_removals(MySql, config, before)
    assert (list(removed), sorted(map(shop.short, kept))) == ([], ["p", "p()"])


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([r"GRANT EXECUTE ON `my\_s%`.* TO `u`"], True),
        ([r"GRANT EXECUTE ON `my\_s`.* TO `u`", "GRANT EXECUTE ON PROCEDURE `my_shop`.`p` TO `u`"], False),
        (["GRANT EXECUTE ON `my%`.* TO `u`", "GRANT SELECT ON `my_shop`.* TO `u`"], False),
        (["GRANT AUDIT_ADMIN,SHOW_ROUTINE ON *.* TO `u`"], True),
        (["GRANT EXECUTE ON *.* TO `u`", "REVOKE EXECUTE ON `my_shop`.* FROM `u`"], False),
    ],
)
def test_grants_cover_a_database_only_for_sure(lines, expected):
    assert Grants(lines).cover("my_shop", everywhere={"EXECUTE", "SHOW_ROUTINE"}, within={"EXECUTE"}) == expected


def test_usage_comes_from_the_statistics(shop):
    shop.run("CREATE VIEW v AS SELECT id FROM orders", "INSERT INTO wide (a) VALUES (1), (2), (3)")
    shop.run(*["SELECT * FROM wide"] * 2)
    profiles = {it.entity.name: it.entity.properties.get("profile") for it in shop.collect("table", usage=True)}
    assert profiles["wide"].pop("last_modified")
    assert profiles["wide"] == {"total_rows": 3, "size_bytes": 16384, "usage_count": 3, "write_count": 3}
    assert profiles["daily"]["total_rows"] == 0 and profiles["v"] is None
    login = shop.account()
    shop.run(f"REVOKE SELECT ON performance_schema.* FROM u0{shop.name}", "INSERT INTO wide (a) VALUES (4)")
    wide = shop.collect("table", usage=True, query_log=False, include={"tables": [f"{shop.name}.wide"]}, **login)[0]
    assert wide.entity.properties["profile"].pop("last_modified")
    assert wide.entity.properties["profile"] == {"total_rows": 4, "size_bytes": 16384}
    assert "no usage_count" in shop.result.warnings[0]


def test_a_server_that_ignores_case_links_any_spelling():
    with mariadb.server("--performance-schema=ON", "--lower-case-table-names=1") as folding:
        shop = Shop(folding)
        statement = f"INSERT INTO Daily (Revenue) SELECT Total FROM {shop.name.upper()}.OrDers"
        shop.run(statement, f"CREATE PROCEDURE p() {statement}")
        found = [*shop.collect("query"), *shop.collect("procedure")]
        assert list(map(shop.lineage, found)) == ["daily.revenue<orders.total <orders >daily"] * 2
