import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from marshmallow import ValidationError

from meteor_tasks.extractors.postgres import Postgres, catalog
from meteor_tasks.extractors.postgres.server import Snapshot
from meteor_tasks.plugin import ConfigError, Permanent, Transient
from meteor_tasks.plugin.tables import Denied
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.extractors.tables import columns, edges, short, tables
from tests.support.contract import check_extractor
from tests.support.postgres import PASSWORD, VERSIONS, Cluster, cluster
from tests.support.servers import free_port, module, wait_for
from tests.support.stall import assert_cancellable, stalling


def config(postgres, database, user="postgres", **more):
    include = {"databases": [database], **more.pop("include", {})}
    return {"connection_url": postgres.url(user=user), "include": include, **more}


def read(postgres, database, **more):
    return run_extractor(Postgres, config(postgres, database, **more))


def connect(postgres, database, **login):
    return module("psycopg").connect(postgres.url(database, **login))


@pytest.fixture(scope="module", params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def postgres(version):
    with cluster(version=version) as running:
        yield running


@pytest.fixture(scope="module")
def awkward(postgres):
    return postgres.create_awkward()


@pytest.fixture(scope="module")
def found(postgres, awkward):
    return read(postgres, awkward)


@pytest.fixture(scope="module")
def own(version):
    """For tests that read every database of a server."""
    with cluster(version=version) as running:
        yield running


def test_contract(postgres, awkward):
    class TablesOnly(Postgres):
        """The tests of the query log hold the other types to the contract."""

        entities, edges = {"table": ""}, {"references": "", "derived_from": "", "inherits": ""}

    outcome = check_extractor(
        TablesOnly, config(postgres, awkward, part_size=2), whole=config(postgres, awkward), secrets=[PASSWORD]
    )
    assert (len(outcome.records), len(outcome.parts)) == (25, 13)


def test_a_role_without_grants_sees_the_same(postgres, awkward, found):
    assert read(postgres, awkward, user="awkward_nobody").records == found.records


def test_output_does_not_depend_on_the_roles_settings(postgres, awkward, found):
    settings = config(postgres, awkward)
    settings["connection_url"] += "&options=-csearch_path%3Dsales,archive%20-cquote_all_identifiers%3Don"
    assert run_extractor(Postgres, settings).records == found.records


def test_names_are_exact_and_never_collide(found):
    assert {
        'awkward."sales.eu".totals',
        'awkward.sales."eu.totals"',
        "awkward.Mixed Case.Users",
        "awkward.Mixed Case.users",
        "awkward.a/b:c,(d) 100%",
        "awkward.顧客_données",
        "awkward.pgboss.job",
    } < set(tables(found))
    assert list(columns(tables(found)["awkward.orders"])) == ["id", "public_only"]
    assert tables(found)["awkward.all_dropped"]["columns"] == []


def test_dots_quotes_and_backslashes_survive_as_the_bounds_of_parts(postgres):
    name = postgres.create(
        "sales.eu",
        r'''CREATE TABLE "Order ""Items""" ("unit.price" int); CREATE TABLE "a\'{b}%s" (); CREATE TABLE z ()''',
    )
    found = tables(read(postgres, name, part_size=1))
    assert list(found) == ['"sales.eu"."Order ""Items"""', r""""sales.eu".a\'{b}%s""", '"sales.eu".z']
    assert list(columns(found['"sales.eu"."Order ""Items"""'])) == ["unit.price"]


def test_meteors_column_keys_agree_with_information_schema(postgres, awkward, found):
    with connect(postgres, awkward) as connection:
        rows = connection.execute(
            "SELECT table_schema, table_name, column_name, data_type, is_nullable = 'YES', character_maximum_length"
            " FROM information_schema.columns ORDER BY ordinal_position"
        ).fetchall()
    for record in found.records:
        table = record.entity.properties
        if table["kind"] != "materialized_view":
            ours = [(c["name"], c["data_type"], c["is_nullable"], c.get("length")) for c in table["columns"]]
            assert ours == [row[2:] for row in rows if row[:2] == (table["schema"], record.entity.name)]


def test_a_table_has_its_keys_indexes_grants_and_comments(found):
    orders, customers = (tables(found)[f"awkward.sales.{name}"] for name in ("orders", "customers"))
    assert orders["primary_key"] == ["region", "order_no"]
    assert orders["indexes"][:2] == [
        {"name": "orders_expr_idx", "columns": ["lower(region::text)", "placed_at"], "unique": False},
        {
            "name": "orders_open_idx",
            "columns": ["customer_id"],
            "unique": False,
            "include": ["net"],
            "where": "status = 'new'::sales.order_status",
        },
    ]
    assert columns(orders)["status"]["default"] == "'new'::sales.order_status"
    assert columns(orders)["gross"]["generated"] == "(net * 1.2)"
    reader = {"user": "awkward_reader", "privilege_types": ["SELECT"]}
    assert reader in orders["grants"] and reader not in customers["grants"]
    assert columns(customers)["tags"]["grants"] == [reader]
    assert columns(customers)["email"]["description"] == "Customer's address"
    description = found.by_urn["urn:postgres:test:table:awkward.sales.customers"].entity.description
    assert description == 'People who buy.\nSecond line with "quotes", a \\ and ☃'


def test_every_type_keeps_the_servers_name(postgres):
    name = postgres.create(None, "CREATE EXTENSION ltree; CREATE TABLE t (a int4range, b point, c xml, d ltree)")
    (table,) = tables(read(postgres, name)).values()
    assert [column["full_type"] for column in table["columns"]] == ["int4range", "point", "xml", "public.ltree"]


@pytest.mark.parametrize("version", VERSIONS[-1:], indirect=True)
def test_virtual_columns_and_named_not_null_constraints(postgres):
    statements = """
    CREATE TABLE t (a int CONSTRAINT needed NOT NULL, b int GENERATED ALWAYS AS (a * 2) VIRTUAL, c int);
    ALTER TABLE t ADD CONSTRAINT later NOT NULL c NOT VALID"""
    (table,) = tables(read(postgres, postgres.create(statements=statements))).values()
    a, b, c = table["columns"]
    assert (a["is_nullable"], b["generated"], "default" in b, c["is_nullable"]) == (False, "(a * 2)", False, False)
    assert not table.keys() & {"primary_key", "indexes"}


def test_foreign_tables_and_tables_that_grant_nothing(postgres):
    name = postgres.create(
        None,
        "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;"
        "CREATE FOREIGN TABLE far (id int) SERVER s; REVOKE ALL ON far FROM postgres",
    )
    (table,) = tables(read(postgres, name)).values()
    assert (table["kind"], table.get("grants")) == ("foreign_table", None)


def test_foreign_keys_point_across_schemas(found):
    references = edges(found, "references")
    assert len(references) == 8
    assert ("awkward.archive.orders", "awkward.orders") in references
    assert references["awkward.sales.order_lines", "awkward.sales.orders"]["foreign_keys"] == [
        {"name": "fk_parent", "columns": ["line_region", "line_order"], "target_columns": ["region", "order_no"]}
    ]


def test_views_derive_from_what_they_read(found):
    assert set(edges(found, "derived_from")) == {
        ("awkward.sales.customer_orders", "awkward.sales.customers"),
        ("awkward.sales.customer_orders", "awkward.sales.orders"),
        ("awkward.sales.big_orders", "awkward.sales.customer_orders"),
        ("awkward.sales.customer_totals", "awkward.sales.big_orders"),
        ("awkward.archive.from_public", "awkward.orders"),
        ("awkward.Mixed Case.User Names", "awkward.Mixed Case.Users"),
    }
    totals = tables(found)["awkward.sales.customer_totals"]
    assert (totals["kind"], list(columns(totals))) == ("materialized_view", ["customer_id", "total"])
    assert "FROM sales.big_orders" in totals["sql"]


def test_column_lineage(postgres, awkward):
    outcome = read(postgres, awkward, column_lineage=True)
    derived = edges(outcome, "derived_from")
    assert not outcome.warnings and all(derived.values())
    assert derived["awkward.sales.customer_totals", "awkward.sales.big_orders"]["columns"] == [
        {"name": "customer_id", "from": ["customer_id"]},
        {"name": "total", "from": ["gross"]},
    ]


def test_sqlglot_is_not_imported_without_column_lineage(postgres, awkward):
    script = f"""
import sys
sys.modules["sqlglot"] = None
from meteor_tasks.extractors.postgres import Postgres
from meteor_tasks.testing import run_extractor
print(len(run_extractor(Postgres, {config(postgres, awkward) | {"column_lineage": False}!r}).records))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "25\n"


PARTITIONED = """
CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (9);
CREATE TABLE events_2 PARTITION OF events DEFAULT;
CREATE TABLE notes (event int REFERENCES events);
CREATE VIEW early AS SELECT id FROM events_1"""


def test_partitions_fold_into_their_parent_with_their_edges(postgres):
    db = postgres.create(None, PARTITIONED)
    outcome = read(postgres, db, column_lineage=True)
    assert list(tables(outcome)) == [f"{db}.early", f"{db}.events", f"{db}.notes"]
    assert tables(outcome)[f"{db}.events"]["partition_key"] == "RANGE (id)"
    assert edges(outcome, "derived_from") == {
        (f"{db}.early", f"{db}.events"): {"columns": [{"name": "id", "from": ["id"]}], "uses": ["id"]}
    }
    assert len(edges(outcome, "references")[f"{db}.notes", f"{db}.events"]["foreign_keys"]) == 1

    extractor, ctx = load(Postgres, config(postgres, db))
    assert extractor.covers(ctx, f"urn:postgres:test:table:{db}.gone")
    assert not extractor.covers(ctx, f"urn:postgres:test:table:{db}.events_1")


def test_partitions_are_reported_when_asked_for(postgres):
    db = postgres.create(None, PARTITIONED)
    outcome = read(postgres, db, include_partitions=True)
    assert tables(outcome)[f"{db}.events_2"]["partition_of"] == f"urn:postgres:test:table:{db}.events"
    assert list(edges(outcome, "derived_from")) == [(f"{db}.early", f"{db}.events_1")]
    assert list(edges(outcome, "references")) == [(f"{db}.notes", f"{db}.events")]


def test_a_parent_has_the_foreign_keys_of_its_partitions(postgres):
    db = postgres.create(
        None,
        """CREATE TABLE users (id int PRIMARY KEY); CREATE TABLE shops (id int PRIMARY KEY);
        CREATE TABLE pay (id int, buyer int, shop int CONSTRAINT own REFERENCES shops) PARTITION BY LIST (id);
        CREATE TABLE pay_1 (shop int, id int, buyer int CONSTRAINT a REFERENCES users);
        ALTER TABLE pay ATTACH PARTITION pay_1 FOR VALUES IN (1);
        ALTER TABLE pay_1 ADD CONSTRAINT again FOREIGN KEY (shop) REFERENCES shops;
        CREATE TABLE pay_2 PARTITION OF pay DEFAULT PARTITION BY LIST (shop);
        CREATE TABLE pay_2_1 PARTITION OF pay_2 DEFAULT;
        ALTER TABLE pay_2_1 ADD CONSTRAINT b FOREIGN KEY (buyer) REFERENCES users,
            ADD CONSTRAINT deep FOREIGN KEY (id) REFERENCES users""",
    )

    def keys(*pairs):
        return {"foreign_keys": [{"name": name, "columns": [own], "target_columns": ["id"]} for name, own in pairs]}

    assert edges(read(postgres, db), "references") == {
        (f"{db}.pay", f"{db}.shops"): keys(("own", "shop")),
        (f"{db}.pay", f"{db}.users"): keys(("a", "buyer"), ("deep", "id")),
    }
    assert (f"{db}.pay", f"{db}.users") not in edges(read(postgres, db, include_partitions=True), "references")


def test_timescales_chunks_are_left_out_unless_named(postgres):
    chunk = "_timescaledb_internal._hyper_1_1_chunk"
    db = postgres.create(
        None, f"CREATE TABLE m (at date); CREATE SCHEMA _timescaledb_internal; CREATE TABLE {chunk} () INHERITS (m)"
    )
    for include in ({}, {"schemas": ["*"]}):
        assert list(tables(read(postgres, db, include=include))) == [f"{db}.m"]
    for include in ({"schemas": ["_timescaledb_internal"]}, {"tables": [chunk]}):
        assert list(tables(read(postgres, db, include=include))) == [f"{db}.{chunk}"]
    extractor, ctx = load(Postgres, config(postgres, db))
    assert not extractor.covers(ctx, f"urn:postgres:test:table:{db}.{chunk}")


def test_a_dropped_schema_or_database_is_removed_and_an_unread_database_is_not(postgres):
    for name in ("rm_stays", "rm_dropped", "rm_closed", "rm_template"):
        postgres.create(name, "CREATE SCHEMA s; CREATE TABLE s.t ()")
    settings = config(postgres, "rm_*")
    before = run_extractor(Postgres, settings)
    postgres.sql("rm_stays", "DROP SCHEMA s CASCADE")
    postgres.sql("postgres", "DROP DATABASE rm_dropped")
    postgres.sql(
        "postgres", "ALTER DATABASE rm_closed ALLOW_CONNECTIONS false; ALTER DATABASE rm_template IS_TEMPLATE true"
    )
    removed, kept = run_removals(Postgres, settings, before)
    extractor, ctx = load(Postgres, settings)
    assert [short(urn) for urn in removed if extractor.covers(ctx, urn)] == ["rm_dropped.s.t", "rm_stays.s.t"]
    assert list(map(short, kept)) == ["rm_closed.s.t"]


def test_include_and_exclude_take_names_and_globs(postgres, awkward):
    chosen = {"include": {"schemas": ["sales", "empty"], "tables": ["order*"]}, "exclude": {"tables": ["*_lines"]}}
    assert list(tables(read(postgres, awkward, **chosen))) == ["awkward.sales.orders"]
    with pytest.raises(ConfigError, match="slaes"):
        read(postgres, awkward, include={"schemas": ["slaes"]})


def test_a_lock_is_retryable_and_an_excluded_object_is_not_touched(postgres):
    db = postgres.create(None, "CREATE TABLE t (id int); CREATE VIEW v AS SELECT * FROM t")
    with connect(postgres, db) as migration:
        migration.execute("LOCK TABLE t")
        with pytest.raises(Transient, match="lock timeout"):
            read(postgres, db, lock_timeout="50ms")
        assert list(tables(read(postgres, db, lock_timeout="50ms", exclude={"tables": ["v"]}))) == [f"{db}.t"]


@pytest.mark.parametrize(
    "victim",
    [
        "VIEW victim AS SELECT * FROM kept",
        "TABLE victim (a int, b int GENERATED ALWAYS AS (a + 1) STORED)",
        "TABLE victim (a int); CREATE INDEX ON victim ((a + 1))",
        "TABLE victim (a int); CREATE INDEX ON victim (a) WHERE a > 0",
        "TABLE victim (a int) PARTITION BY RANGE (a)",
    ],
)
def test_an_object_dropped_while_it_is_read_is_a_warning(postgres, monkeypatch, victim):
    db = postgres.create(None, f"CREATE TABLE kept (id int); CREATE {victim}")
    relations = catalog.relations

    def list_then_drop(*arguments):
        listed = relations(*arguments)
        postgres.sql(db, f"DROP {victim.split()[0]} IF EXISTS victim")
        return listed

    monkeypatch.setattr(catalog, "relations", list_then_drop)
    outcome = read(postgres, db)
    assert (list(tables(outcome)), outcome.errors) == ([f"{db}.kept"], [])
    assert outcome.warnings == [f"{db}.public.victim was dropped during the run"]
    assert work_of(outcome.ctx).tally.spared == [f"urn:postgres:test:table:{db}.victim"]


def test_a_table_dropped_after_planning_is_simply_gone(postgres):
    db = postgres.create(None, "CREATE TABLE a (); CREATE TABLE b ()")
    extractor, ctx = load(Postgres, config(postgres, db))
    part, _routines = extractor.parts(ctx)
    postgres.sql(db, "DROP TABLE b")
    assert [record.entity.name for record in extractor.extract(ctx, part)] == ["a"]
    assert not work_of(ctx).tally.spared


def test_a_table_replaced_after_planning_is_found(postgres):
    db = postgres.create(None, "CREATE TABLE a (); CREATE TABLE b (old int); CREATE TABLE c ()")
    extractor, ctx = load(Postgres, config(postgres, db, part_size=1))
    parts = extractor.parts(ctx)
    postgres.sql(db, "DROP TABLE b; CREATE TABLE b (new int)")
    (record,) = extractor.extract(ctx, parts[1])
    assert list(columns(record.entity.properties)) == ["new"]


def test_a_part_takes_three_round_trips_and_scans_no_whole_catalog(postgres, monkeypatch):
    db = postgres.create_catalog(60)
    extractor, ctx = load(Postgres, config(postgres, db, part_size=30))
    part = extractor.parts(ctx)[1]
    scans = "SELECT relname, seq_tup_read + idx_tup_fetch FROM pg_stat_xact_sys_tables WHERE relname = 'pg_attribute'"
    ask, trips = Snapshot.ask, []

    def counting(session, *statements, **options):
        *results, rows = ask(session, *statements, scans, **options)
        trips.append(next(rows)[1])
        return results

    monkeypatch.setattr(Snapshot, "ask", counting)
    assert len(list(extractor.extract(ctx, part))) == 30
    assert len(trips) == 3
    # One pass over the part's own 600 columns, and what a new session reads. The catalog has over 5,000.
    assert trips[2] - trips[0] < 2000


def test_a_database_without_an_encoding_is_read(postgres):
    postgres.sql("postgres", "CREATE DATABASE legacy ENCODING SQL_ASCII TEMPLATE template0")
    postgres.sql("legacy", r"CREATE TABLE t (größe int); COMMENT ON TABLE t IS E'caf\xe9'")
    (record,) = read(postgres, "legacy").records
    assert (record.entity.description, list(columns(record.entity.properties))) == ("café", ["größe"])


def test_every_database_is_read_and_a_closed_one_warns_unless_named(own):
    own.sql("postgres", "CREATE TABLE here ()")
    own.create("my-db", "CREATE TABLE there ()")
    own.create("closed", "CREATE TABLE hidden (); REVOKE CONNECT ON DATABASE closed FROM PUBLIC")
    own.sql("postgres", f"CREATE ROLE visitor LOGIN PASSWORD '{PASSWORD}'")
    settings = {"connection_url": own.url("", user="visitor"), "exclude": {"databases": ["many_*"]}}

    outcome = run_extractor(Postgres, settings)
    assert (list(tables(outcome)), outcome.errors) == (["my-db.there", "postgres.here"], [])
    assert "closed" in outcome.warnings[0]
    kinds = ("table", "procedure", "trigger", "rule", "policy")
    assert work_of(outcome.ctx).tally.spared == [f"urn:postgres:test:{kind}:closed." for kind in kinds]

    assert not run_extractor(Postgres, settings | {"include": {"databases": ["*"]}}).errors
    assert "closed" in run_extractor(Postgres, settings | {"include": {"databases": ["closed"]}}).errors[0]
    with pytest.raises(Permanent, match="permission denied"):
        run_extractor(Postgres, {"connection_url": own.url("closed", user="visitor")})


@pytest.mark.parametrize("name", ["too many clients", "timed out", "authentication failed"])
def test_a_databases_name_does_not_decide_the_kind_of_its_error(postgres, name):
    with pytest.raises(Denied, match="does not exist"):
        run_extractor(Postgres, {"connection_url": postgres.url(name.replace(" ", "%20"))})


def test_a_role_with_two_connections_serves_eight_workers(own):
    own.sql("postgres", f"CREATE ROLE scarce LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 2")
    own.create("many_0", "CREATE TABLE t ()")
    for number in range(1, 20):
        own.sql("postgres", f"CREATE DATABASE many_{number} TEMPLATE many_0")
    settings = config(own, "many_*", user="scarce")
    extractor, ctx = load(Postgres, settings)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda part: len(list(extractor.extract(ctx, part))), extractor.parts(ctx))) == 20
    wait_for(lambda: own.sql("postgres", "SELECT count(*) FROM pg_stat_activity WHERE usename = 'scarce'") == "0\n")

    with ExitStack() as held, pytest.raises(Transient, match="too many connections"):
        for _ in range(2):
            held.enter_context(connect(own, "postgres", user="scarce"))
        run_extractor(Postgres, settings | {"connect_timeout": "100ms"})


def test_a_password_is_decoded_exactly_once(postgres, awkward):
    password = "p@ss/w:rd#1%"
    postgres.sql("postgres", f"CREATE ROLE odd LOGIN PASSWORD '{password}'")
    in_url = {"connection_url": postgres.url(user="odd", password=password)}
    in_field = {"connection_url": postgres.url(user="odd", password=""), "password": password}
    for login in (in_url, in_field):
        assert run_extractor(Postgres, config(postgres, awkward) | login).records


def test_a_wrong_password_is_not_retried(postgres):
    with pytest.raises(Permanent, match="password authentication failed"):
        run_extractor(Postgres, {"connection_url": postgres.url(password="wrong")})


@pytest.mark.parametrize("password", ["hun%zzter2", "hun@ter2", "hun/ter2", "hun ter2", "12/ter2"])
def test_an_unescaped_password_is_not_echoed(password, monkeypatch):
    monkeypatch.setattr(module("psycopg"), "connect", lambda **_: pytest.fail("it tried to connect"))
    with pytest.raises((ConfigError, ValidationError)) as raised:
        run_extractor(Postgres, {"connection_url": f"postgres://user:{password}@127.0.0.1/db"})
    assert "ter2" not in str(raised.value)


@pytest.mark.lengthy
def test_a_server_that_is_down_or_silent_is_retryable():
    with pytest.raises(Transient, match="refused"):
        run_extractor(Postgres, {"connection_url": f"postgres://127.0.0.1:{free_port()}/db"})
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Transient, match="timeout"):
        url = f"postgres://127.0.0.1:{silent.getsockname()[1]}/db"
        run_extractor(Postgres, {"connection_url": url, "connect_timeout": 1})


@pytest.mark.parametrize("query", [b"pg_database", b"pg_attribute"])
def test_a_server_that_stalls_after_the_login_is_retryable(postgres, awkward, query):
    with stalling(postgres.port, at=query) as proxy:
        with pytest.raises(Transient, match=r"did not answer within 2 s.*config\.timeout"):
            read(Cluster(proxy.port), awkward, timeout=2)
        assert proxy.hung_up.wait(30)


def test_a_cancelled_run_leaves_a_stalled_query(postgres, awkward):
    with stalling(postgres.port, at=b"pg_database") as proxy:
        extractor, ctx = load(Postgres, config(Cluster(proxy.port), awkward))
        assert_cancellable(proxy, ctx, lambda: extractor.parts(ctx))


def test_a_column_says_what_its_type_is_made_of(postgres):
    name = postgres.create(
        statements="""
        CREATE TYPE mood AS ENUM ('sad', 'glad'); ALTER TYPE mood ADD VALUE 'calm' BEFORE 'glad';
        CREATE DOMAIN code AS varchar(9) NOT NULL CHECK (VALUE <> ''); CREATE DOMAIN zip AS code CHECK (VALUE > '1');
        CREATE DOMAIN moods AS mood[]; CREATE TYPE spot AS (x numeric(4, 1));
        CREATE TYPE address AS (zip zip, gone int, spots spot[]); ALTER TYPE address DROP ATTRIBUTE gone;
        CREATE TABLE t (m mood, ms moods, codes code[], home address, plain int[])"""
    )
    m, ms, codes, home, plain = tables(read(postgres, name))[f"{name}.t"]["columns"]
    assert m["enum_values"] == ms["enum_values"] == ["sad", "calm", "glad"] and "base_type" not in m
    assert (ms["base_type"], codes["base_type"]) == ("public.mood[]", "character varying(9)[]")
    zip, spots = home["columns"]
    assert (zip["name"], zip["full_type"], zip["base_type"]) == ("zip", "public.zip", "character varying(9)")
    assert zip["checks"] == ["CHECK (((VALUE)::text <> ''::text))", "CHECK (((VALUE)::text > '1'::text))", "NOT NULL"]
    assert spots["columns"] == [{"name": "x", "data_type": "numeric", "full_type": "numeric(4,1)", "is_nullable": True}]
    assert list(plain) == ["name", "data_type", "full_type", "is_nullable"]


def test_generated_columns_name_their_sources_and_a_dropped_column_leaves_a_gap(postgres):
    name = postgres.create(
        statements="""
        CREATE TABLE t (gone int, b int, a int, c text DEFAULT 'a', g int GENERATED ALWAYS AS (a + b * a) STORED);
        CREATE TABLE whole (a int GENERATED BY DEFAULT AS IDENTITY, last int);
        ALTER TABLE t DROP gone; ALTER TABLE whole DROP last"""
    )
    t, whole = tables(read(postgres, name)).values()
    assert [it.get("generated_from") for it in t["columns"]] == [None, None, None, ["b", "a"]]
    assert t["column_numbers"] == [2, 3, 4, 5] and "column_numbers" not in whole
    assert whole["columns"][0]["identity"] is True and not any("identity" in it for it in t["columns"])
