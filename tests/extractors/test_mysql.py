import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from marshmallow import ValidationError

from meteor_tasks.extractors.mysql import MariaDb, MySql, catalog
from meteor_tasks.extractors.mysql.dsn import Dsn
from meteor_tasks.extractors.mysql.grants import Grants
from meteor_tasks.extractors.mysql.server import MySqlSession
from meteor_tasks.extractors.sql import Sql
from meteor_tasks.plugin import Missing, Permanent, Transient
from meteor_tasks.plugin.tables import TableName
from meteor_tasks.plugin.tables.mysql_access import quoted
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.extractors.tables import columns, edges, short, tables
from tests.support import mariadb
from tests.support.contract import check_extractor
from tests.support.mariadb import PASSWORD, MariaDbServer
from tests.support.servers import free_port, wait_for
from tests.support.stall import assert_cancellable, stalling
from tests.support.tls import certificate

CRM = "CREATE TABLE users (id int, region char(2), PRIMARY KEY (region, id)) COMMENT 'People ☃'"
SHOP = r"""
CREATE TABLE users (shop_only int);
CREATE TABLE Users (capital int);
CREATE TABLE `o'b.r\ien %s` (`unit.price` int);
CREATE TABLE `顧客` (`größe` int);
CREATE TABLE orders (
  no int PRIMARY KEY,
  user_id int,
  region char(2) NOT NULL COMMENT 'Where it''s "sold" \\ ☃',
  note varchar(20) DEFAULT 'it''s',
  word varchar(20) DEFAULT 'NULL',
  net decimal(12, 2) DEFAULT 1.5,
  gross decimal(12, 2) AS (net * 2) STORED,
  placed timestamp NULL DEFAULT current_timestamp,
  UNIQUE KEY by_note (note, net),
  CONSTRAINT buyer FOREIGN KEY (region, user_id) REFERENCES `my-crm`.users (region, id)
);
CREATE VIEW totals AS SELECT u.id, sum(o.gross) AS total
  FROM orders o JOIN `my-crm`.users u ON u.id = o.user_id GROUP BY 1;
CREATE VIEW large AS WITH big AS (SELECT * FROM totals WHERE total > 9) SELECT id FROM big"""


# For what only MariaDB does, and for what needs a server without TLS, which MySQL sets up by itself.
on_mariadb = pytest.mark.parametrize("server", ["mariadb"], indirect=True)


@pytest.fixture(scope="module", params=mariadb.MAKES)
def server(request):
    with mariadb.server(make=request.param) as running:
        running.create("my-crm", CRM)
        running.create("shop", SHOP)
        yield running


def config(server, *databases, user="admin", **more):
    return {"connection_url": server.dsn(user=user), "include": {"databases": databases or ["shop", "my-crm"]}, **more}


def account(server, name, privileges, password=PASSWORD, limit=""):
    server.sql(None, f"CREATE USER {name} IDENTIFIED BY '{password}' {limit}; GRANT {privileges} TO {name}")
    return name


def round_trips(monkeypatch):
    send, trips = MySqlSession._send, []
    monkeypatch.setattr(
        MySqlSession, "_send", lambda self, statements: trips.append(statements) or send(self, statements)
    )
    return trips


def unknown(outcome):
    return {short(record.entity.urn): record.unknown for record in outcome.records if record.unknown}


@pytest.fixture(scope="module")
def found(server):
    return run_extractor(MySql, config(server))


@pytest.mark.parametrize("kind", [MySql, MariaDb])
def test_contract(server, kind):
    class TablesOnly(kind):
        """The tests of the query log hold the other types to the contract."""

        entities, edges = {"table": ""}, {"references": "", "derived_from": ""}

    outcome = check_extractor(TablesOnly, config(server, part_size=1), whole=config(server), secrets=[PASSWORD])
    assert outcome.records[0].entity.urn == f"urn:{kind.service}:test:table:my-crm.users"
    assert not outcome.warnings


ALL_KINDS = ("routines", "triggers", "events")


def unseen(outcome):
    """Takes `unseen_in_database` out of the records."""
    return {tuple(it.entity.properties.pop("unseen_in_database")) for it in outcome.records}


def test_small_databases_share_a_part_and_same_named_tables_stay_apart(found):
    assert len(found.parts) == 2  # Of tables, and of routines.
    named = {name: list(columns(table)) for name, table in tables(found).items()}
    assert named["my-crm.users"] == ["id", "region"]
    assert (named["shop.users"], named["shop.Users"]) == (["shop_only"], ["capital"])
    assert (named[r'''shop."o'b.r\ien %s"'''], named["shop.顧客"]) == (["unit.price"], ["größe"])


def test_a_table_has_its_columns_keys_and_comments(found):
    orders = tables(found)["shop.orders"]
    assert columns(orders)["region"] == {
        "name": "region",
        "data_type": "char",
        "full_type": "char(2)",
        "is_nullable": False,
        "length": 2,
        "character_set": "utf8mb4",
        "description": 'Where it\'s "sold" \\ ☃',
    }
    defaults = {name: column["default"] for name, column in columns(orders).items() if "default" in column}
    assert defaults.pop("placed").upper().startswith("CURRENT_TIMESTAMP")
    assert defaults == {"note": "'it''s'", "word": "'NULL'", "net": "1.50"}
    assert "`net` * 2" in columns(orders)["gross"]["generated"]
    assert {"name": "by_note", "columns": ["note", "net"], "unique": True} in orders["indexes"]
    assert tables(found)["my-crm.users"]["primary_key"] == ["region", "id"]
    assert {record.entity.description for record in found.records} == {"", "People ☃"}


def test_edges_cross_databases(found):
    key = {"name": "buyer", "columns": ["region", "user_id"], "target_columns": ["region", "id"]}
    assert edges(found, "references") == {("shop.orders", "my-crm.users"): {"foreign_keys": [key]}}
    assert set(edges(found, "derived_from")) == {
        ("shop.totals", "shop.orders"),
        ("shop.totals", "my-crm.users"),
        ("shop.large", "shop.totals"),
    }


def test_column_lineage(server):
    derived = edges(run_extractor(MySql, config(server, column_lineage=True)), "derived_from")
    assert derived["shop.totals", "shop.orders"] == {
        "columns": [{"name": "total", "from": ["gross"]}],
        "uses": ["gross", "user_id"],
    }
    assert derived["shop.large", "shop.totals"] == {
        "columns": [{"name": "id", "from": ["id"]}],
        "uses": ["id", "total"],
    }


def test_the_sql_extractor_agrees(server, found):
    other = run_extractor(Sql, config(server) | {"connection_url": server.url()})
    assert (other.errors, list(other.by_urn)) == ([], list(found.by_urn))
    for kind in ("references", "derived_from"):
        assert edges(other, kind) == edges(found, kind)


def test_the_servers_own_databases_are_read_only_when_named(server):
    everything = run_extractor(MySql, {"connection_url": server.url("shop"), "exclude": {"tables": ["shop.users"]}})
    assert "my-crm.users" in tables(everything) and "shop.users" not in tables(everything)
    assert not {table["database"] for table in tables(everything).values()} & {"mysql", "sys", "information_schema"}
    assert "mysql.db" in tables(run_extractor(MySql, config(server, "mysql")))
    extractor, ctx = load(MySql, {"connection_url": server.dsn()})
    assert extractor.covers(ctx, "urn:mysql:test:table:shop.t")
    assert not extractor.covers(ctx, "urn:mysql:test:table:mysql.db")


def test_the_servers_settings_change_nothing(server, found):
    server.sql(None, "SET GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', GLOBAL sql_select_limit = 1")
    try:
        assert run_extractor(MySql, config(server)).records == found.records
    finally:
        server.sql(None, "SET GLOBAL sql_mode = DEFAULT, GLOBAL sql_select_limit = DEFAULT")


def test_a_part_takes_the_same_few_round_trips_however_many_tables(server, monkeypatch):
    extractor, ctx = load(MySql, config(server, server.create_catalog(30)))
    part, _routines = extractor.parts(ctx)
    trips = round_trips(monkeypatch)
    assert len(list(extractor.extract(ctx, part))) == 33
    # Only MariaDB is asked whether its routines may be read. MySQL's grants say that.
    assert list(map(len, trips)) == ([3, 10, 5, 1, 1] if server.make == "mariadb" else [3, 10, 5, 1])


@on_mariadb
def test_a_part_of_a_thousand_tables_opens_no_others(server):
    db = server.create(None, "CREATE TABLE t (id int); CREATE TABLE other (id int)")
    extractor, ctx = load(MySql, config(server, db))
    server.sql(None, "FLUSH TABLES")
    with extractor.reader(ctx) as reader:
        reader.describe([TableName(db, "", name) for name in ("t", *map(str, range(1000)))])
    assert [row[1] for row in server.sql(None, f"SHOW OPEN TABLES FROM {db}")] == ["t"]


def test_a_wide_table_is_whole_whatever_the_server_limits_a_concatenation_to(server):
    many = ", ".join(f"c{n} int COMMENT '{n}☃{'x' * 900}'" for n in range(60))
    db = server.create(None, f"CREATE TABLE wide ({many}); SET GLOBAL group_concat_max_len = 4")
    try:
        found = tables(run_extractor(MySql, config(server, db)))[f"{db}.wide"]["columns"]
    finally:
        server.sql(None, "SET GLOBAL group_concat_max_len = DEFAULT")
    assert [it["description"] for it in found] == [f"{n}☃{'x' * 900}" for n in range(60)]


def test_a_view_whose_table_is_gone_is_reported_as_invalid(server):
    db = server.create(None, "CREATE TABLE t (id int); CREATE VIEW v AS SELECT id FROM t; DROP TABLE t")
    outcome = run_extractor(MySql, config(server, db))
    assert (tables(outcome)[f"{db}.v"]["invalid"], outcome.errors) == (True, [])
    assert unknown(outcome) == {f"{db}.v": ["columns"]}
    assert "cannot open the view" in outcome.warnings[0]


def test_a_table_dropped_while_it_is_read_is_a_warning(server, monkeypatch):
    db = server.create(None, "CREATE TABLE kept (id int); CREATE TABLE victim (id int)")
    details = catalog.Details
    monkeypatch.setattr(catalog, "Details", lambda *given: server.sql(db, "DROP TABLE victim") or details(*given))
    outcome = run_extractor(MySql, config(server, db))
    assert (list(tables(outcome)), outcome.errors) == ([f"{db}.kept"], [])
    assert work_of(outcome.ctx).tally.spared == [f"urn:mysql:test:table:{db}.victim"]


def test_a_locked_table_is_retried_rather_than_reported_without_columns(server):
    db = server.create(None, "CREATE TABLE a (id int); CREATE TABLE z (id int)")
    waiting = "SELECT 1 FROM information_schema.processlist WHERE state = 'Waiting for table metadata lock'"
    with ThreadPoolExecutor(1) as migration, server.connect(db) as reader:
        reader.query("LOCK TABLES z READ")
        # It holds `a` exclusively while it waits for `z`.
        migration.submit(server.sql, db, "RENAME TABLE a TO b, z TO y")
        wait_for(lambda: server.sql(None, waiting))
        if server.make == "mysql":  # Its data dictionary needs no lock.
            found = tables(run_extractor(MySql, config(server, db, lock_timeout=1)))
            assert [list(columns(table)) for table in found.values()] == [["id"], ["id"]]
            return
        with pytest.raises(Transient):
            run_extractor(MySql, config(server, db, lock_timeout=1))


def test_missing_privileges_are_not_silent(server):
    outcome = run_extractor(MySql, config(server, "shop", user=account(server, "reader", "SELECT ON shop.*")))
    assert (len(outcome.warnings), outcome.errors) == (2, [])
    assert "SHOW VIEW" in outcome.warnings[0]
    assert unknown(outcome) == {"shop.large": ["lineage"], "shop.totals": ["lineage"]}
    outcome = run_extractor(MySql, config(server, "shop", user=account(server, "wiper", "DELETE ON shop.orders")))
    assert "shop.orders" in outcome.errors[0]


def test_a_view_whose_columns_are_hidden_is_not_called_invalid(server):
    outcome = run_extractor(MySql, config(server, "shop", user=account(server, "peek", "SHOW VIEW ON shop.large")))
    assert "columns" in unknown(outcome)["shop.large"] and "invalid" not in tables(outcome)["shop.large"]


def test_columns_that_a_grant_leaves_out_are_unknown(server):
    user = account(server, "narrow", "SELECT (no) ON shop.orders")
    server.sql(
        "shop", "GRANT SELECT, UPDATE (id) ON `my-crm`.users TO narrow; GRANT SELECT (capital) ON Users TO narrow"
    )
    outcome = run_extractor(MySql, config(server, user=user))
    assert (len(outcome.records), unknown(outcome)) == (3, {"shop.orders": ["columns"]})
    assert list(columns(tables(outcome)["shop.orders"])) == ["no"]
    assert work_of(outcome.ctx).tally.spared == ["urn:mysql:test:table:shop.orders"]


def test_the_sql_extractor_is_not_silent_about_missing_privileges(server):
    user = account(server, "generic", "SELECT (no) ON shop.orders")
    server.sql(None, "GRANT SELECT ON shop.large TO generic")
    outcome = run_extractor(Sql, config(server, "shop") | {"connection_url": server.url(user=user)})
    assert unknown(outcome) == {"shop.large": ["columns", "lineage"]}
    assert "shop.orders" in outcome.errors[0]


def test_every_granted_role_is_used(server):
    user = account(server, "actor", "USAGE ON *.*")
    for role, privileges in (
        ("`a b`", "SELECT (no) ON shop.orders"),
        ("shop_reader", "SELECT, SHOW VIEW ON shop.*"),
        ("crm_reader", "SELECT ON `my-crm`.*"),
        ("grants_reader", "SELECT ON mysql.*"),
    ):
        server.sql(None, f"CREATE ROLE {role}; GRANT {privileges} TO {role}; GRANT {role} TO actor")
    for default in ("NONE", "crm_reader"):
        server.sql(None, f"SET DEFAULT ROLE {default} {'FOR' if server.make == 'mariadb' else 'TO'} actor")
        outcome = run_extractor(MySql, config(server, user=user, part_size=3))
        assert unseen(outcome) == {("triggers", "events") if server.make == "mariadb" else ALL_KINDS}
        assert (outcome.records, outcome.warnings) == (run_extractor(MySql, config(server)).records, [])


@on_mariadb
@pytest.mark.parametrize(("version", "statement", "count"), [("9.1.0", "SET ROLE ALL", 7), ("5.7.44", "DO 0", 5)])
def test_mysql_is_asked_for_all_roles_and_may_refuse(server, monkeypatch, version, statement, count):
    # MariaDB stands in for MySQL. It refuses SET ROLE ALL, which costs one more round trip for each connection.
    monkeypatch.setattr("pymysql.connections.Connection.get_server_info", lambda _: version)
    trips = round_trips(monkeypatch)
    extractor, ctx = load(MySql, config(server))
    assert extractor.parts(ctx)
    assert (trips[0][1], len(trips)) == (statement, count)


@pytest.mark.parametrize("kind", [MySql, Sql])
def test_only_what_the_server_says_does_not_exist_is_removed(server, kind):
    p = f"rm{kind.__name__.lower()}"
    for name in ("shop", "hr", "old", "last", "single"):
        server.create(f"{p}{name}", "CREATE TABLE a (id int); CREATE TABLE `b%:c` (id int); CREATE TABLE z (id int)")
    account(server, p, f"REFERENCES ON {p}shop.*")
    grants = ("hr.*", "old.*", "last.*", "single.a", "single.`b%:c`", "single.z")
    server.sql(None, *(f"GRANT SELECT ON {p}{target} TO {p}" for target in grants))
    settings = config(server, f"{p}*") | {"connection_url": server.url(user=p)}
    before = run_extractor(kind, settings)
    server.sql(
        None,
        f"REVOKE ALL ON {p}hr.* FROM {p}; REVOKE ALL ON {p}single.a FROM {p}; DROP DATABASE {p}old",
        f"DROP TABLE {p}shop.a, {p}single.`b%:c`, {p}last.a, {p}last.`b%:c`, {p}last.z",
    )
    removed, kept = run_removals(kind, settings, before)
    whole = {name: {f"{p}{name}.{table}" for table in ("a", "b%:c", "z")} for name in ("hr", "old", "last")}
    assert set(map(short, removed)) == {f"{p}shop.a", f"{p}single.b%:c", *whole["old"], *whole["last"]}
    assert set(map(short, kept)) == {f"{p}single.a", *whole["hr"]}
    assert f"may not read them in the database {p}hr" in kept[f"urn:mysql:test:table:{p}hr.a"]
    assert kept[f"urn:mysql:test:table:{p}hr.a"].endswith(f"grant it SELECT ON `{p}hr`.*")


def test_confirming_removals_takes_no_round_trip_for_each_table(server, monkeypatch):
    extractor, ctx = load(MySql, config(server, user=account(server, "bulk", "SELECT ON shop.*")))
    urns = [f"urn:mysql:test:table:{database}.t{number}" for database in ("shop", "my-crm") for number in range(2000)]
    missing, trips = Missing([*urns, "urn:mysql:test:table:shop.orders"]), round_trips(monkeypatch)
    extractor.confirm_removals(ctx, missing)
    assert (list(missing), len(trips)) == (urns[:2000], 5)


@given(*[st.text("a`.() *,ONTé", min_size=1, max_size=8) | st.just("x` ON *.* TO ")] * 3)
def test_a_grant_is_read_whatever_its_names(database, table, column):
    name = TableName(database, "", table)
    by_column = Grants([f"GRANT SELECT ({quoted(column)}) ON {quoted(database, table)} TO `u`@`%`"])
    whole = Grants([f"GRANT SELECT, SHOW VIEW ON {quoted(database, table)} TO `u`@`%`"])
    assert (by_column.by_column([name]), whole.by_column([name])) == ([name], [])
    assert whole.name_table(name) and not whole.show_everything


@on_mariadb
@pytest.mark.parametrize(
    ("kind", "options", "timeout", "message"),
    [
        (MySql, "", 1, r"within 1 s.*config\.timeout"),
        (MySql, "&readTimeout=1s", 60, "timed out"),
        (MySql, "&readTimeout=1s", "1ms", "timed out|within 1 s"),
        (Sql, "", 1, r"within 1 s.*config\.timeout"),
    ],
)
def test_a_server_that_stalls_after_the_login_is_retryable(server, kind, options, timeout, message):
    with stalling(server.port, at=b"shop") as proxy, pytest.raises(Transient, match=message):
        url = f"{MariaDbServer(proxy.port).url()}?charset=utf8mb4{options}"
        run_extractor(kind, config(server) | {"connection_url": url, "timeout": timeout})


@pytest.mark.parametrize("kind", [MySql, Sql])
@on_mariadb
def test_a_cancelled_run_leaves_a_stalled_query(server, kind):
    with stalling(server.port, at=b"shop") as proxy:
        extractor, ctx = load(kind, config(server) | {"connection_url": MariaDbServer(proxy.port).url()})
        assert_cancellable(proxy, ctx, lambda: extractor.parts(ctx))


def test_the_documented_privileges_see_everything(server):
    user = account(server, "catalog", "SELECT, SHOW VIEW, TRIGGER, EVENT ON *.*")
    assert run_extractor(MySql, config(server, user=user)).records == run_extractor(MySql, config(server)).records


def test_the_least_privileges_draw_no_warning_and_the_tables_say_what_was_not_seen(server, found):
    outcome = run_extractor(MySql, config(server, "shop", user=account(server, "least", "SELECT, SHOW VIEW ON shop.*")))
    assert (outcome.warnings, outcome.errors, unknown(outcome)) == ([], [], {})
    assert unseen(outcome) == {ALL_KINDS}
    assert edges(outcome, "derived_from") == edges(found, "derived_from")


def test_an_account_with_one_connection_serves_eight_workers(server):
    user = account(server, "scarce", "SELECT ON *.*", limit="WITH MAX_USER_CONNECTIONS 1")
    extractor, ctx = load(MySql, config(server, user=user, part_size=1, connect_timeout=120))
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda part: len(list(extractor.extract(ctx, part))), extractor.parts(ctx))) == 8


def test_a_password_is_decoded_exactly_once(server):
    password = "p@ss/w:rd#1%é?(x)"
    user = account(server, "odd", "SELECT ON shop.*", password)
    for login in (
        {"connection_url": server.dsn(user=user, password=password)},
        {"connection_url": server.url(user=user, password=quote(password, safe=""))},
        {"connection_url": server.dsn(user=user, password=""), "password": password},
    ):
        assert run_extractor(MySql, login).records


@on_mariadb
def test_without_performance_schema_the_log_gives_the_cure_and_usage_has_sizes(server):
    with pytest.raises(Permanent, match="set performance_schema = ON"):
        run_extractor(MySql, config(server, query_log=True))
    outcome = run_extractor(MySql, config(server, usage=True))
    assert (list(tables(outcome)["shop.users"]["profile"]), outcome.warnings) == (["total_rows", "size_bytes"], [])


def test_a_wrong_password_is_not_retried(server):
    with pytest.raises(Permanent, match="Access denied"):
        run_extractor(MySql, {"connection_url": server.dsn(password="wrong")})


def test_a_server_that_is_down_or_silent_is_retryable():
    with pytest.raises(Transient, match="refused"):
        run_extractor(MySql, {"connection_url": f"tcp(127.0.0.1:{free_port()})/"})
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Transient, match="timed out"):
        run_extractor(MySql, {"connection_url": f"tcp(127.0.0.1:{silent.getsockname()[1]})/?timeout=100ms"})


@pytest.mark.parametrize("mode", ["true", "skip-verify"])
@on_mariadb
def test_tls_that_is_asked_for_never_falls_back(server, mode):
    with pytest.raises(Permanent, match="SSL is required"):
        run_extractor(MySql, {"connection_url": f"{server.dsn()}?tls={mode}"})


def test_tls_is_used_when_offered_and_verified_when_asked(tmp_path):
    cert, key = certificate(tmp_path, "db")
    with mariadb.server(f"--ssl-cert={cert}", f"--ssl-key={key}", "--require-secure-transport=ON") as secure:
        secure.create("shop", "CREATE TABLE t (id int)")
        for options in ("", "tls=skip-verify", f"ssl-ca={cert}"):
            assert run_extractor(MySql, {"connection_url": f"{secure.url()}?{options}"}).records
        for options in ("tls=false", "tls=true"):
            with pytest.raises(Permanent):
                run_extractor(MySql, {"connection_url": f"{secure.url()}?{options}"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u:p@tcp(db:3307)/", {"user": "u", "password": "p", "host": "db", "port": 3307, "database": ""}),
        ("u@tcp([::1]:3307)/shop?parseTime=true&loc=Asia%2FTokyo", {"host": "::1", "database": "shop"}),
        ("u:p@unix(/run/mysqld/mysqld.sock)/shop", {"unix_socket": "/run/mysqld/mysqld.sock", "database": "shop"}),
        ("u:p@/", {"host": "127.0.0.1", "port": None}),
        ("u@azure:p@tcp(db)/?timeout=1m", {"user": "u@azure", "host": "db", "connect_timeout": 60}),
        ("mysql+pymysql://u:p%40@db", {"password": "p@", "host": "db", "database": ""}),
    ],
)
def test_dsn_forms(text, expected):
    assert expected.items() <= Dsn(text).target.options.items()


@given(st.text("p@:/?#%()= é", max_size=12).filter(lambda password: not password.startswith("//")))
def test_a_dsn_takes_any_password_as_it_is_and_hides_it(password):
    dsn = Dsn(f"user:{password}@tcp(db:3306)/shop?tls=true")
    assert dsn.target.options == {"user": "user", "password": password, "host": "db", "port": 3306, "database": "shop"}
    assert password in dsn.hidden()


@pytest.mark.parametrize(
    "text",
    [
        "u:hunter2@db:3306/shop",
        "u:hunter2@tcp(db:3306)",
        "u:hunter2@tcp(db:port)/",
        "mysql://u:hun/ter2@db/",
        "mysql://u:12?ter2@db/",
        "postgres://u:hunter2@db/",
        "u:hunter2@tcp(db)/?tls=custom",
        "u:hunter2@tcp(db)/?allowAllFiles=true",
    ],
)
def test_a_bad_dsn_is_refused_without_its_password(text):
    with pytest.raises(ValidationError) as raised:
        load(MySql, {"connection_url": text})
    assert "ter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("default", "data_type", "extra", "expected"),
    [
        ("it's", "varchar", "", "'it''s'"),
        ("", "varchar", "", "''"),
        ("1.50", "decimal", "", "1.50"),
        ("CURRENT_TIMESTAMP", "timestamp", "DEFAULT_GENERATED", "CURRENT_TIMESTAMP"),
        (r"concat(_utf8mb4\'a\')", "varchar", "DEFAULT_GENERATED", "concat(_utf8mb4'a')"),
    ],
)
def test_mysql_8_defaults_become_sql(default, data_type, extra, expected):
    assert catalog._as_sql(default, data_type, extra) == expected
