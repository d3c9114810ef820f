import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from marshmallow import ValidationError
from sqlalchemy import Engine, event

from meteor_tasks.extractors.postgres import Postgres
from meteor_tasks.extractors.sql import Sql
from meteor_tasks.extractors.sql.sqlite import generated_columns
from meteor_tasks.plugin import ConfigError, Permanent, Transient
from meteor_tasks.testing import load, run_extractor, run_removals
from tests.extractors.tables import columns, edges, tables
from tests.support.contract import check_extractor
from tests.support.postgres import PASSWORD, Cluster
from tests.support.servers import free_port
from tests.support.stall import stalling

SHOP = """
CREATE TABLE Users (id INTEGER PRIMARY KEY, email VARCHAR(320) NOT NULL UNIQUE, anything);
CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer INTEGER REFERENCES users (id), net NUMERIC(12, 2) DEFAULT 0);
CREATE INDEX by_buyer ON orders (buyer, net);
CREATE TABLE "Order ""Items"".x" ("unit.price" REAL);
CREATE VIEW everyone AS SELECT * FROM main.USERS;
CREATE VIEW totals AS SELECT email, sum(net) AS total FROM orders JOIN users ON users.id = buyer GROUP BY 1;
"""


def sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return {"connection_url": f"sqlite:///{path}"}


@pytest.fixture
def shop(tmp_path):
    return sqlite(tmp_path / "shop.db", SHOP)


def test_contract_on_sqlite(shop):
    outcome = check_extractor(Sql, shop | {"part_size": 2}, whole=shop)
    assert outcome.records[0].entity.urn == 'urn:sqlite:test:table:shop."Order ""Items"".x"'
    assert outcome.records[0].entity.source == "sqlite"


def test_a_table_has_its_columns_keys_and_indexes(shop):
    found = tables(run_extractor(Sql, shop))
    users, orders = found["shop.Users"], found["shop.orders"]
    assert columns(users)["email"] == {
        "name": "email",
        "data_type": "varchar",
        "full_type": "VARCHAR(320)",
        "is_nullable": False,
        "length": 320,
    }
    assert columns(users)["anything"]["data_type"] == "unknown"
    assert users["indexes"] == [{"name": "sqlite_autoindex_Users_1", "columns": ["email"], "unique": True}]
    assert (orders["primary_key"], columns(orders)["net"]["default"]) == (["id"], "0")
    assert orders["indexes"] == [{"name": "by_buyer", "columns": ["buyer", "net"], "unique": False}]


def test_edges_spell_tables_as_the_database_does(shop):
    outcome = run_extractor(Sql, shop | {"column_lineage": True})
    assert list(edges(outcome, "references")) == [("shop.orders", "shop.Users")]
    assert edges(outcome, "derived_from") == {
        ("shop.everyone", "shop.Users"): {
            "columns": [{"name": c, "from": [c]} for c in ("id", "email", "anything")],
            "uses": ["anything", "email", "id"],
            "unnamed": ["anything", "email", "id"],
        },
        ("shop.totals", "shop.Users"): {
            "columns": [{"name": "email", "from": ["email"]}],
            "uses": ["email", "id"],
            "filters": ["email"],
        },
        ("shop.totals", "shop.orders"): {"columns": [{"name": "total", "from": ["net"]}], "uses": ["buyer", "net"]},
    }


def test_a_broken_view_or_virtual_table_has_unknown_columns(tmp_path):
    config = sqlite(
        tmp_path / "shop.db",
        f"""{SHOP} CREATE VIEW broken AS SELECT * FROM gone; PRAGMA writable_schema = on;
        INSERT INTO sqlite_master VALUES ('table', 'vec', 'vec', 0, 'CREATE VIRTUAL TABLE vec USING absent(a)')""",
    )
    outcome = run_extractor(Sql, config | {"column_lineage": False})
    assert (len(outcome.records), outcome.errors) == (7, [])
    assert outcome.warnings == [
        "no columns were read for shop.broken: no such table: main.gone",
        "no columns were read for shop.vec: no such module: absent",
    ]
    for name in ("shop.broken", "shop.vec"):
        assert (tables(outcome)[name]["columns"], tables(outcome)[name]["unknown"]) == ([], ["columns"])
    assert "FROM gone" in tables(outcome)["shop.broken"]["sql"]
    assert not run_extractor(Sql, config | {"exclude": {"tables": ["broken", "vec"]}}).warnings


@pytest.mark.parametrize("using", ["fts5(body)", "FTS4(body)", "fts3", '/* using x */ "rtree"(id, low, high)'])
def test_a_virtual_table_comes_without_its_shadow_tables(tmp_path, using):
    config = sqlite(tmp_path / "x.db", f"CREATE VIRTUAL TABLE notes USING {using}; CREATE TABLE notes_archive (a)")
    assert list(tables(run_extractor(Sql, config))) == ["x.notes", "x.notes_archive"]


def test_the_users_table_that_a_full_text_table_indexes_is_no_shadow_table(tmp_path):
    script = "CREATE TABLE notes_content (body); CREATE VIRTUAL TABLE notes USING fts5(body, content='notes_content')"
    found = tables(run_extractor(Sql, sqlite(tmp_path / "x.db", script)))
    assert {name: list(columns(table)) for name, table in found.items()} == {
        "x.notes": ["body"],
        "x.notes_content": ["body"],
    }


def test_sqlite_types_and_generated_columns_are_as_declared(tmp_path):
    script = """CREATE TABLE t (u uuid, s string, a Decimal(9,2), b int generated always as (a+1), c int check (c>0),
        d int as (a*2), e as (cast(a AS text) || ',)') stored)"""
    found = columns(tables(run_extractor(Sql, sqlite(tmp_path / "x.db", script)))["x.t"])
    assert [column["data_type"] for column in found.values()] == ["uuid", "string", "decimal", *["int"] * 3, "unknown"]
    assert found["a"]["full_type"] == "Decimal(9,2)"
    generated = {name: column["generated"] for name, column in found.items() if "generated" in column}
    assert generated == {"b": "a+1", "d": "a*2", "e": "cast(a AS text) || ',)'"}


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "1", "'it''s, ('", "'--'", "[a]", "a /* ), as ( */ + 1", "cast(a AS varchar(9))"]),
    lambda inner: st.builds("coalesce({}, ({}))".format, inner, inner),
    max_leaves=4,
)
CLAUSES = st.sampled_from(["", "decimal(9, 2)", "CHECK (cast(a AS int) IN (1, 2))", "DEFAULT 'as ('", "-- as (, '\n"])


@given(
    st.lists(
        st.tuples(st.sampled_from(['"{} as (,"', "[{}')]", "`{}``(`", "c{}$as"]), CLAUSES, st.none() | EXPRESSIONS)
    )
)
def test_generated_columns_are_found_in_any_table_that_sqlite_accepts(parts):
    definitions, expected = ["a"], []
    for position, (name, clause, expression) in enumerate(parts, 1):
        if expression and "DEFAULT" not in clause:
            clause += f" aS /* , */ ( {expression} )"
            expected.append((position, expression))
        definitions.append(f"{name.format(position)} {clause}")
    sql = f'CREATE TABLE "t(" ({", ".join(definitions)}, UNIQUE (a))'
    sqlite(":memory:", sql)
    assert list(generated_columns(sql)) == expected


def test_sqlite_keys_spell_their_target_columns_as_the_table_does(tmp_path):
    script = """CREATE TABLE Parent (Id int PRIMARY KEY); CREATE TABLE Pair (A, B, PRIMARY KEY (B, A));
        CREATE TABLE c (x REFERENCES PARENT(ID), y REFERENCES parent, FOREIGN KEY (x, y) REFERENCES pair)"""
    found = edges(run_extractor(Sql, sqlite(tmp_path / "x.db", script)), "references")
    assert {target: [key["target_columns"] for key in edge["foreign_keys"]] for (_, target), edge in found.items()} == {
        "x.Parent": [["Id"], ["Id"]],
        "x.Pair": [["B", "A"]],
    }


def test_sqlite_keys_have_their_names_and_texts_their_lengths(tmp_path):
    script = """CREATE TABLE p (a PRIMARY KEY); CREATE TABLE c (
        x Character Varying(9) CONSTRAINT positive CHECK (x > 'references') REFERENCES p, y POINT(3), z nchar(2),
        CONSTRAINT "to ""p"" FOREIGN" FOREIGN /* no */ KEY (y) REFERENCES p, FOREIGN KEY (z) REFERENCES p,
        constraint [last] foreign key (y) references P (A));
        CREATE INDEX computed ON c (x, y + 1); CREATE INDEX partial ON c (z, x) WHERE y"""
    outcome = run_extractor(Sql, sqlite(tmp_path / "x.db", script))
    keys = [(it["name"], *it["columns"]) for it in edges(outcome, "references")["x.c", "x.p"]["foreign_keys"]]
    assert keys == [("", "x"), ("", "z"), ("last", "y"), ('to "p" FOREIGN', "y")]
    assert [it.get("length") for it in tables(outcome)["x.c"]["columns"]] == [9, None, 2]
    assert tables(outcome)["x.c"]["indexes"] == [{"name": "partial", "columns": ["z", "x"], "unique": False}]


def test_sqlite_is_queried_as_often_for_many_tables_as_for_few(tmp_path):
    def note(*_):
        scans[-1] += 1

    scans = []
    each = "CREATE TABLE t{0} (a PRIMARY KEY, b REFERENCES t0, c AS (a + 1)); CREATE VIEW v{0} AS SELECT a FROM t{0};"
    event.listen(Engine, "before_cursor_execute", note)
    try:
        for count in (1, 20):
            scans.append(0)
            config = sqlite(tmp_path / f"{count}.db", "".join(map(each.format, range(count))))
            assert len(run_extractor(Sql, config).records) == 2 * count
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert scans[0] == scans[1] > 0


@pytest.mark.parametrize("name", ["deadlock", "timed out", "too many clients"])
def test_a_name_in_an_error_does_not_decide_its_kind(tmp_path, name):
    outcome = run_extractor(Sql, sqlite(tmp_path / "x.db", f'CREATE VIEW v AS SELECT * FROM "{name}"'))
    assert (outcome.warnings[0], outcome.errors) == (f"no columns were read for x.v: no such table: main.{name}", [])


def test_the_last_table_of_a_file_is_removed(tmp_path):
    config = sqlite(tmp_path / "x.db", "CREATE TABLE t (a)")
    before = run_extractor(Sql, config)
    sqlite(tmp_path / "x.db", "DROP TABLE t")
    assert run_removals(Sql, config, before) == (["urn:sqlite:test:table:x.t"], {})


def test_on_postgres_a_dropped_schema_is_removed_and_timescales_are_not_read(postgres):
    schemas = (f"CREATE SCHEMA {name} CREATE TABLE t ();" for name in ("s", "_timescaledb_internal"))
    db = postgres.create(None, "".join(schemas))
    config = {"connection_url": postgres.url(db)}
    before = run_extractor(Sql, config)
    postgres.sql(db, "DROP SCHEMA s, _timescaledb_internal CASCADE")
    assert run_removals(Sql, config, before) == ([f"urn:postgres:test:table:{db}.s.t"], {})


@pytest.mark.parametrize("query", [b"version()", b"SET LOCAL", b"pg_namespace", b"ROLLBACK"])
def test_a_server_that_stalls_after_the_login_is_retryable(postgres, query):
    with stalling(postgres.port, at=query) as proxy:
        with pytest.raises(Transient, match=r"did not answer within \d s.*config\.timeout"):
            run_extractor(Sql, {"connection_url": Cluster(proxy.port).url(), "timeout": 1, "connect_timeout": 2})
        assert proxy.hung_up.wait(30)


def test_a_relative_file_is_found_from_where_the_command_was_typed(tmp_path, monkeypatch):
    sqlite(tmp_path / "my 100% #1.db", SHOP)
    monkeypatch.chdir(tmp_path)
    extractor, ctx = load(Sql, {"connection_url": "sqlite:///my 100% #1.db"})
    monkeypatch.chdir("/")
    assert len(list(extractor.extract(ctx, *extractor.parts(ctx)))) == 5


def test_a_missing_file_is_named_and_not_created(tmp_path):
    with pytest.raises(Permanent, match=r"typo\.db is not a file"):
        run_extractor(Sql, {"connection_url": f"sqlite:///{tmp_path}/typo.db"})
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_database_fails_for_good(tmp_path):
    (tmp_path / "a.db").write_text("id,name\n" * 100)
    with pytest.raises(Permanent, match="not a database"):
        run_extractor(Sql, {"connection_url": f"sqlite:///{tmp_path}/a.db"})


def test_a_locked_file_is_retryable(shop, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as writer, pytest.raises(Transient, match="locked"):
        writer.execute("BEGIN EXCLUSIVE")
        run_extractor(Sql, {"connection_url": shop["connection_url"] + "?timeout=0.05"})


@pytest.mark.filterwarnings("ignore:Did not recognize type")
def test_it_agrees_with_the_postgres_extractor(postgres, awkward):
    config = {"connection_url": postgres.url(awkward), "include": {"databases": [awkward]}}
    generic = check_extractor(Sql, config | {"part_size": 7}, whole=config, secrets=[PASSWORD])
    native = run_extractor(Postgres, config | {"include_partitions": True})

    def essence(record):
        table = record.entity.properties
        return (
            (record.entity.source, record.entity.description, table["kind"], table.get("sql")),
            [(c["name"], c["is_nullable"], c.get("description")) for c in table["columns"]],
            (table.get("primary_key"), record.edges),
        )

    assert len(generic.records) == 29
    # SQLAlchemy parses a key's columns out of its SQL, and misreads a name that holds a comma.
    (key,) = generic.by_urn["urn:postgres:test:table:awkward.顧客_données"].edges[0].properties["foreign_keys"]
    key["target_columns"] = ["x, y)"]
    for urn, record in native.by_urn.items():
        # Only the native extractor knows of inheritance.
        record.edges[:] = [edge for edge in record.edges if edge.type != "inherits"]
        assert essence(generic.by_urn[urn]) == essence(record)
    customers = columns(tables(generic)["awkward.sales.customers"])
    assert [customers[name]["data_type"] for name in ("location", "profile", "home")] == ["point", "xml", "address"]


def test_errors_are_classified(postgres):
    with pytest.raises(Permanent, match="authentication failed"):
        run_extractor(Sql, {"connection_url": postgres.url(password="wrong")})
    with pytest.raises(Transient, match="refused"):
        run_extractor(Sql, {"connection_url": f"postgresql://127.0.0.1:{free_port()}/db"})
    with pytest.raises(ConfigError, match="no SQLAlchemy dialect for nosuch://"):
        run_extractor(Sql, {"connection_url": "nosuch://127.0.0.1/db"})
    with pytest.raises(ConfigError, match="driver for mssql\\+mssqlpython:// is not installed"):
        run_extractor(Sql, {"connection_url": f"mssql+mssqlpython://127.0.0.1:{free_port()}/db"})


@pytest.mark.parametrize(
    ("scheme", "urn"),
    [
        ("postgresql+psycopg2", "urn:postgres:test:table:shop.orders"),
        ("mysql", "urn:mysql:test:table:shop.orders"),
        ("sqlserver", "urn:mssql:test:table:shop.orders"),
        ("oracle+oracledb", "urn:oracle:test:table:SHOP.SALES.ORDERS"),
    ],
)
def test_the_service_follows_the_dialect(scheme, urn):
    extractor, ctx = load(Sql, {"connection_url": f"{scheme}://host/shop"})
    assert extractor.covers(ctx, urn)


def test_a_password_in_an_odbc_string_is_masked():
    _, ctx = load(Sql, {"connection_url": "mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Dhunter2%3BServer%3Ddb"})
    assert ctx.mask("login hunter2 failed") == "login *** failed"


@pytest.mark.parametrize(
    "config",
    [
        {"connection_url": "shop.db"},
        {"connection_url": "sqlite://"},
        {"connection_url": "sqlite://shop.db"},
        {"connection_url": "mysql://host/", "include": {"schemas": ["sales"]}},
    ],
)
def test_a_config_that_could_read_nothing_is_refused(config):
    with pytest.raises(ValidationError):
        load(Sql, config)
