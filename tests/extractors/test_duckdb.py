import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from meteor_tasks.extractors.duckdb import DuckDb
from meteor_tasks.extractors.sql import Sql
from meteor_tasks.plugin import ConfigError, Permanent, Transient
from meteor_tasks.testing import load, run_extractor, run_removals
from tests.extractors.tables import columns, edges, tables, told
from tests.support.contract import check_extractor
from tests.support.servers import module

SHOP = """
CREATE SCHEMA sales;
CREATE TABLE Orders (day DATE, id INT, "Net, due" DECIMAL(10, 2) DEFAULT 0, twice INT GENERATED ALWAYS AS (id * 2),
    tags DECIMAL(3, 1)[], PRIMARY KEY (id, day), UNIQUE ("Net, due"));
INSERT INTO orders (day, id) VALUES ('2020-01-01', 1);
COMMENT ON TABLE orders IS 'Every order';
COMMENT ON COLUMN orders.id IS 'The key';
CREATE INDEX by_net ON orders ("net, DUE", (id + 1), DAY);
CREATE TABLE items (a DATE, b INT, FOREIGN KEY (B, a) REFERENCES ORDERS (ID, day));
CREATE TABLE sales."It's.100%" (x INT);
CREATE VIEW sales.keys (k) AS SELECT ID FROM orders;
COMMENT ON VIEW sales.keys IS 'Keys alone';
COMMENT ON COLUMN sales.keys.k IS 'A key';
"""


@pytest.fixture
def make(tmp_path):
    """Runs statements in shop.duckdb, and gives the config that reads it."""

    def run(statements):
        path, offline = tmp_path / "shop.duckdb", {"autoinstall_known_extensions": False}
        with module("duckdb").connect(path, config=offline) as db:
            db.execute(statements)
        return {"path": path}

    return run


def test_the_whole_record(make):
    whole = make(SHOP) | {"column_lineage": True}
    outcome = run_extractor(DuckDb, whole)
    found = tables(outcome)
    assert list(found) == ["shop.main.Orders", "shop.main.items", 'shop.sales."It\'s.100%"', "shop.sales.keys"]
    assert not outcome.warnings and not any(record.unknown for record in outcome.records)
    assert [record.entity.description for record in outcome.records] == ["Every order", "", "", "Keys alone"]
    number = {"data_type": "INTEGER", "full_type": "INTEGER"}
    assert found["shop.main.Orders"] == {
        "database": "shop",
        "schema": "main",
        "kind": "table",
        "columns": [
            {"name": "day", "data_type": "DATE", "full_type": "DATE", "is_nullable": False},
            {"name": "id", **number, "is_nullable": False, "description": "The key"},
            {
                "name": "Net, due",
                "data_type": "DECIMAL",
                "full_type": "DECIMAL(10,2)",
                "is_nullable": True,
                "default": "0",
            },
            {
                "name": "twice",
                **number,
                "is_nullable": True,
                "generated": "CAST((id * 2) AS INTEGER)",
                "generated_from": ["id"],
            },
            {"name": "tags", "data_type": "DECIMAL[]", "full_type": "DECIMAL(3,1)[]", "is_nullable": True},
        ],
        "primary_key": ["id", "day"],
        "indexes": [
            {"name": "Orders_net, due_key", "columns": ["Net, due"], "unique": True},
            {"name": "by_net", "columns": ["Net, due", "((id + 1))", "day"], "unique": False},
        ],
    }
    view = found["shop.sales.keys"]
    assert (view["kind"], view["sql"]) == ("view", "CREATE VIEW sales.keys (k) AS SELECT ID FROM orders;")
    assert view["columns"] == [{"name": "k", **number, "is_nullable": True, "description": "A key"}]
    key = {"name": "items_b_a_id_day_fkey", "columns": ["b", "a"], "target_columns": ["id", "day"]}
    assert edges(outcome, "references") == {("shop.main.items", "shop.main.Orders"): {"foreign_keys": [key]}}
    assert edges(outcome, "derived_from") == {
        ("shop.sales.keys", "shop.main.Orders"): {"columns": [{"name": "k", "from": ["id"]}], "uses": ["id"]}
    }


def test_the_urns_are_those_of_the_sql_extractor(make):
    module("duckdb_sqlalchemy")
    config = make(SHOP)
    ours, theirs = run_extractor(DuckDb, config), run_extractor(Sql, {"connection_url": f"duckdb:///{config['path']}"})
    assert len(ours.records) == 4 and list(ours.by_urn) == list(theirs.by_urn)
    assert edges(ours, "derived_from") == edges(theirs, "derived_from")


@pytest.mark.parametrize(
    ("written", "source"),
    [
        ("T", "s.t"),
        ("main.t", "main.t"),
        ("shop.main.t", "main.t"),
        ("shop.t", "s.t"),
        ("s.child.t", '"s.child".t'),
        ("ÄB", "main.Äb"),
    ],
)
def test_a_view_leads_to_the_table_that_duckdb_reads(make, written, source):
    places = {"s.t": "s.t", "main.t": "main.t", "s.child.t": '"s.child".t', "Äb": "main.Äb"}
    made = "".join(f"CREATE TABLE {name} AS SELECT '{label}' AS x;" for name, label in places.items())
    config = make(f"CREATE SCHEMA s; CREATE SCHEMA s.child; {made} CREATE VIEW s.v AS SELECT * FROM {written}")
    with module("duckdb").connect(config["path"], read_only=True) as db:
        assert db.execute("SELECT x FROM s.v").fetchall() == [(source,)]
    assert edges(run_extractor(DuckDb, config | {"column_lineage": True}), "derived_from") == {
        ("shop.s.v", f"shop.{source}"): {"columns": [{"name": "x", "from": ["x"]}], "uses": ["x"], "unnamed": ["x"]}
    }


def test_nested_schemas_of_one_name_stay_apart(make):
    config = make("".join(f"CREATE SCHEMA {s}; CREATE SCHEMA {s}.x; CREATE TABLE {s}.x.t ({s} INT);" for s in "ab"))
    found = tables(run_extractor(DuckDb, config))
    assert {name: list(columns(table)) for name, table in found.items()} == {
        'shop."a.x".t': ["a"],
        'shop."b.x".t': ["b"],
    }


def test_a_view_has_the_columns_of_today(make):
    config = make("CREATE TABLE t (a INT); CREATE VIEW v AS SELECT * FROM t; ALTER TABLE t ADD b INT")
    assert list(columns(tables(run_extractor(DuckDb, config))["shop.main.v"])) == ["a", "b"]


def test_a_view_over_what_the_file_lacks_has_no_edge(make, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    config = make(f"""CREATE TABLE gone (a INT); CREATE VIEW broken AS FROM gone; DROP TABLE gone;
        CREATE VIEW outside AS FROM '{tmp_path}/rows.csv'""")
    (tmp_path / "rows.csv").write_text("never,opened\n1,2\n")
    outcome = run_extractor(DuckDb, config)
    broken, outside = outcome.records
    assert broken.unknown == outside.unknown == ["columns", "lineage"] and broken.edges == outside.edges == []
    assert list(columns(outside.entity.properties)) == ["a", "b"]
    assert outcome.warnings == [
        "1 queries may use more tables than were found, through a function, a file or dynamic SQL",
        "1 tables that views read were left unlinked: they are not in the file",
    ]


@pytest.mark.parametrize("source", ['"My rows"()', "query_table('t')"])
def test_without_column_lineage_what_a_macro_reads_is_unknown(make, source):
    config = make(f'CREATE TABLE t (a INT); CREATE MACRO "My rows"() AS TABLE FROM t; CREATE VIEW v AS FROM {source}')
    outcome = run_extractor(DuckDb, config | {"column_lineage": False})
    assert [record.unknown for record in outcome.records] == [[], ["lineage"]] and outcome.warnings


DEPENDENTS = """
CREATE TABLE audit (x INT);
CREATE MACRO sales."Rows of"(k) AS TABLE SELECT ID AS n, day FROM shop.orders WHERE twice = k;
CREATE MACRO top(k) AS k + (SELECT max(b) FROM ITEMS), (k, j) AS k + j;
CREATE VIEW listed AS SELECT n FROM sales."rows of"(1);
CREATE VIEW chained AS SELECT x.top() AS y FROM audit;
CREATE TRIGGER log AFTER INSERT ON items REFERENCING NEW TABLE AS "Fresh" FOR EACH STATEMENT
    INSERT INTO audit SELECT b FROM fresh WHERE a > '2000-01-01';
"""


def test_macros_and_triggers(make):
    whole = make(SHOP + DEPENDENTS) | {"column_lineage": True}
    outcome = check_extractor(DuckDb, whole)
    assert run_extractor(DuckDb, whole | {"part_size": 1}).records == outcome.records
    found = {it.entity.name: told(it, "shop.main") for it in outcome.records}
    assert {name: found[name] for name in ("listed", "chained", "log")} == {
        "listed": "<Orders(day~,id,twice) n=id calls:shop.sales.Rows of",
        "chained": "<audit(x) y=x <items(b) y=b calls:top",
        "log": "<items(a,b) audit.x=b >audit(x) attached_to:items:insert",
    }
    assert not outcome.warnings and "2000" not in str(outcome.records)
    assert columns(tables(outcome)["shop.main.Orders"])["twice"]["generated_from"] == ["id"]
    plain = run_extractor(DuckDb, {"path": whole["path"], "column_lineage": False})
    marked = [it.entity.name for it in plain.records if it.unknown]
    assert marked == ["chained", "listed"]
    make("DROP TRIGGER log ON items")
    assert run_removals(DuckDb, whole, outcome) == (["urn:duckdb:test:trigger:shop.main.items.log"], {})


def test_a_renamed_table_still_points_at_itself(make):
    config = make("CREATE TABLE old (id INT PRIMARY KEY, up INT REFERENCES old (id)); ALTER TABLE old RENAME TO tree")
    assert list(edges(run_extractor(DuckDb, config), "references")) == [("shop.main.tree", "shop.main.tree")]


def test_include_and_exclude(make):
    config = make(SHOP)
    picked = run_extractor(DuckDb, config | {"include": {"schemas": "sales"}, "exclude": {"tables": "It*"}})
    assert list(tables(picked)) == ["shop.sales.keys"]
    assert list(edges(picked, "derived_from")) == [("shop.sales.keys", "shop.main.Orders")]
    with pytest.raises(ConfigError, match="nothing matches slaes"):
        run_extractor(DuckDb, config | {"include": {"schemas": "slaes"}})


def test_the_catalog_is_queried_as_often_for_many_tables_as_for_few(make):
    class Counting(DuckDb):
        def interrupter(self, cursor):
            queries.append(cursor)
            return super().interrupter(cursor)

    counts = []
    for numbers in (range(2), range(2, 600)):
        queries = []
        config = make(f"BEGIN; {''.join(f'CREATE TABLE t{n} (a INT);' for n in numbers)} COMMIT")
        assert len(run_extractor(Counting, config).records) == numbers.stop
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_a_dropped_schema_is_removed(make):
    before = run_extractor(DuckDb, make(SHOP))
    assert run_removals(DuckDb, make("DROP SCHEMA sales CASCADE"), before) == (list(before.by_urn)[2:], {})


def test_it_writes_nothing_and_gets_no_extension(make, tmp_path):
    config = make(SHOP)
    before = config["path"].read_bytes()
    run_extractor(DuckDb, config)
    extractor, ctx = load(DuckDb, config)
    with extractor.connected(ctx) as ask:
        with pytest.raises(Permanent, match="read-only"):
            ask("CREATE TABLE more (a INT)")
        for setting in ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access"):
            assert ask.column("SELECT value FROM duckdb_settings() WHERE name = {name}", name=setting) == ["false"]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == {config["path"]: before}


def test_a_writer_is_waited_for_and_its_log_is_read(make):
    config = make("CREATE TABLE a (x INT)")
    script = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); db.execute('CREATE TABLE b (x INT)'); input('up')"
    command = [sys.executable, "-c", script, config["path"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.read(2) == b"up"
        with pytest.raises(Transient, match="open for writing"):
            run_extractor(DuckDb, config)
        writer.kill()
    assert config["path"].with_suffix(".duckdb.wal").exists()
    assert list(tables(run_extractor(DuckDb, config))) == ["shop.main.a", "shop.main.b"]


def test_a_files_name_does_not_decide_the_kind_of_its_error(tmp_path):
    module("duckdb")
    with pytest.raises(Permanent, match="does not exist"):
        run_extractor(DuckDb, {"path": tmp_path / "Could not set lock.db"})


def test_a_slow_query_is_interrupted(make):
    extractor, ctx = load(DuckDb, make("SELECT 1") | {"timeout": "200ms"})
    with extractor.connected(ctx) as ask, pytest.raises(Transient, match=r"config\.timeout"):
        ask("SELECT sum(hash(range)) FROM range(100000000000)")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.db", "does not exist"),
        ("text.db", "not a valid DuckDB"),
        ("rows.csv", "not a DuckDB"),
        ("lite.db", "not a DuckDB"),
    ],
)
def test_another_kind_of_file_is_refused(tmp_path, name, message):
    module("duckdb")
    for text in ("text.db", "rows.csv"):
        (tmp_path / text).write_text("a,b\n1,2\n")
    with closing(sqlite3.connect(tmp_path / "lite.db")) as db:
        db.execute("CREATE TABLE t (a)")
    with pytest.raises(Permanent, match=message):
        run_extractor(DuckDb, {"path": tmp_path / name})
    assert not (tmp_path / "absent.db").exists()
