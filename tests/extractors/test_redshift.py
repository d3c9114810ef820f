import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.extractors.redshift import Redshift
from meteor_tasks.extractors.redshift.catalog import grants
from meteor_tasks.extractors.redshift.errors import error_for
from meteor_tasks.plugin import ConfigError, Permanent, Transient, stamp
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.plugin.tables import Denied
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.extractors.redshift_fake import SETTINGS, STAND_INS, FakeDataApi, refusal
from tests.support.contract import check_extractor
from tests.support.postgres import PASSWORD, cluster
from tests.support.servers import free_port, module, reference
from tests.support.stall import assert_cancellable, stalling

URN = "urn:redshift:c1:table:c1."
SHOP = r"""
SET search_path = public, information_schema;
CREATE SCHEMA sales; CREATE SCHEMA lake;
CREATE TABLE customers (region int, id int, name varchar(20) UNIQUE, PRIMARY KEY (id, region));
CREATE TABLE sales.orders (id int NOT NULL, buyer int, region int, total numeric(10, 2) DEFAULT 0,
    CONSTRAINT placed FOREIGN KEY (buyer, region) REFERENCES customers (id, region));
COMMENT ON TABLE sales.orders IS 'Every order'; COMMENT ON COLUMN sales.orders.total IS 'With tax';
GRANT SELECT, INSERT ON sales.orders TO reader; GRANT SELECT ON sales.orders TO PUBLIC;
INSERT INTO layout VALUES ('sales.orders', 'id', false, 2), ('sales.orders', 'buyer', true, 0),
    ('sales.orders', 'region', false, -1);
CREATE TABLE sales.customers (other int);
CREATE TABLE sales."Order ""Items"" 100%'\" ("unit.price" point);
CREATE VIEW sales.named AS SELECT name, total FROM sales.orders o JOIN customers c ON c.id = buyer;
CREATE TABLE sales.mv_tbl__fast__0 (id int);
CREATE VIEW sales.fast AS SELECT id FROM sales.mv_tbl__fast__0;
CREATE VIEW sales.loose AS SELECT;
INSERT INTO written VALUES ('sales.fast', 'CREATE MATERIALIZED VIEW fast AUTO REFRESH YES AS SELECT id FROM orders;'),
    ('sales.loose', 'create view sales.loose as select * from lake.clicks with no schema binding;');
INSERT INTO late VALUES ('sales', 'loose', 'url', 'character varying(99)', 1);
INSERT INTO svv_external_tables VALUES ('shop', 'lake', 'clicks', 's3://b/clicks'), ('other', 'lake', 'far', '');
INSERT INTO svv_external_columns VALUES ('shop', 'lake', 'clicks', 'url', 'varchar(99)', 1, '');
"""


class WithoutLog(Redshift):
    """For the contract on a cluster whose log is empty."""

    entities = {"table": Redshift.entities["table"]}
    edges = {name: Redshift.edges[name] for name in ("references", "derived_from")}


@pytest.fixture(scope="module")
def server():
    with cluster(*SETTINGS) as running:
        running.sql("template1", f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'; {STAND_INS}")
        running.create("dev")
        running.sql("dev", "DROP DATABASE postgres")
        running.sql("dev", "CREATE DATABASE shop")
        running.sql("shop", SHOP)
        yield running


@pytest.fixture
def database(server):
    """Makes databases that last for one test."""
    made = []

    def create(name, statements):
        server.sql("dev", f'CREATE DATABASE "{name}"')
        made.append(name)
        server.sql(name, f"SET search_path = public, information_schema; {statements}")

    yield create
    for name in made:
        server.sql("dev", f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')


@pytest.fixture
def direct(server):
    return {"connection_url": server.url("dev", "reader").replace("postgres:", "redshift:"), "cluster_id": "c1"}


@pytest.fixture
def api(server, serve, monkeypatch):
    module("boto3")
    fake = FakeDataApi(server)
    monkeypatch.setenv("AWS_ENDPOINT_URL_REDSHIFT_DATA", serve(fake).url)
    fake.config = {"cluster_id": "c1", "db_name": "dev", "db_user": "reader", "aws_region": "us-east-1"}
    yield fake
    assert not fake.violations


def by_name(outcome):
    return {urn.removeprefix(URN): record for urn, record in outcome.by_urn.items()}


def edges_of(record):
    return {(edge.type, edge.target_urn.removeprefix(URN)): edge.properties for edge in record.edges}


def test_the_full_record_of_each_kind_of_table(direct):
    whole = direct | {"column_lineage": "true"}
    outcome = check_extractor(WithoutLog, whole | {"part_size": 3}, secrets=[PASSWORD], whole=whole)
    found = by_name(outcome)
    assert list(found) == [
        "shop.lake.clicks",
        "shop.customers",
        'shop.sales."Order ""Items"" 100%\'\\"',
        *(f"shop.sales.{name}" for name in ("customers", "fast", "loose", "named", "orders")),
    ]
    assert not outcome.warnings and not any(record.unknown for record in outcome.records)
    assert outcome.records[2].entity.properties["columns"][0]["name"] == "unit.price"

    orders, number = found["shop.sales.orders"], {"data_type": "integer", "full_type": "integer", "is_nullable": True}
    assert (orders.entity.description, orders.entity.source) == ("Every order", "redshift")
    assert orders.entity.properties.pop("grants")[::2] == [
        {"user": "PUBLIC", "privilege_types": ["SELECT"]},
        {"user": "reader", "privilege_types": ["INSERT", "SELECT"]},
    ]
    total = {"data_type": "numeric", "full_type": "numeric(10,2)", "default": "0", "description": "With tax"}
    assert orders.entity.properties == {
        "database": "shop",
        "schema": "sales",
        "kind": "table",
        "owner": "postgres",
        "columns": [
            {"name": "id", **number, "is_nullable": False},
            {"name": "buyer", **number},
            {"name": "region", **number},
            {"name": "total", "is_nullable": True, **total},
        ],
        "distribution_key": "buyer",
        "sort_key": ["region", "id"],
    }
    key = {"name": "placed", "columns": ["buyer", "region"], "target_columns": ["id", "region"]}
    assert edges_of(orders) == {("references", "shop.customers"): {"foreign_keys": [key]}}
    customers = found["shop.customers"].entity.properties
    assert (customers["primary_key"], customers["columns"][2]["length"]) == (["id", "region"], 20)
    assert customers["indexes"] == [{"name": "customers_name_key", "columns": ["name"], "unique": True}]

    def same(name, *uses):
        return {"columns": [{"name": name, "from": [name]}], "uses": [*uses, name]}

    # The view's SQL has a bare `customers`, which is the one in `public` and not the one beside it.
    assert edges_of(found["shop.sales.named"]) == {
        ("derived_from", "shop.customers"): same("name", "id"),
        ("derived_from", "shop.sales.orders"): same("total", "buyer"),
    }
    assert edges_of(found["shop.sales.fast"]) == {("derived_from", "shop.sales.orders"): same("id")}
    assert edges_of(found["shop.sales.loose"]) == {("derived_from", "shop.lake.clicks"): same("url")}
    kinds = [found[f"shop.{name}"].entity.properties["kind"] for name in ("sales.fast", "sales.loose", "lake.clicks")]
    assert kinds == ["materialized_view", "view", "foreign_table"]
    assert found["shop.lake.clicks"].entity.properties["location"] == "s3://b/clicks"


def test_the_data_api_gives_the_same_records(api, direct):
    more = {"column_lineage": "true"}
    assert run_extractor(Redshift, api.config | more).records == run_extractor(Redshift, direct | more).records


@pytest.mark.parametrize(
    ("keys", "sent", "urn"),
    [
        ({"cluster_id": "c1", "db_user": "u"}, {"ClusterIdentifier": "c1", "DbUser": "u"}, f"{URN}shop.customers"),
        ({"workgroup_name": "group"}, {"WorkgroupName": "group"}, "urn:redshift:test:table:shop.customers"),
        (
            {"cluster_id": "c1", "secret_arn": "s"},
            {"ClusterIdentifier": "c1", "SecretArn": "s"},
            f"{URN}shop.customers",
        ),
    ],
)
def test_each_way_to_log_in(api, keys, sent, urn):
    api.is_slow = "db_user" in keys
    config = {"db_name": "dev", "include": {"databases": "shop", "schemas": "public"}, **keys}
    assert list(run_extractor(Redshift, config).by_urn) == [urn]
    for statement in api.statements.values():
        assert {k: v for k, v in statement["request"].items() if k not in ("Sql", "Database", "ClientToken")} == sent
    extractor, ctx = load(Redshift, config)
    others = [urn.replace("shop.", "shop.sales."), urn.replace("shop", "dev"), "urn:redshift:c2:table:c2.shop.t"]
    assert [extractor.covers(ctx, it) for it in (urn, *others)] == [True, False, False, False]


def test_meteors_recipe_gives_meteors_urns(api, database):
    recorded = json.loads(reference("meteor/recordings/redshift/expected-assets.json").read_text())[2:]
    tables = "".join(f"CREATE TABLE {it['name']} (column_name varchar(123) NOT NULL);" for it in recorded)
    database("testDB", "")
    database("test", tables)
    database("secondaryDB", tables)
    keys = {"cluster_id": "some-cluster-id", "db_name": "testDB", "db_user": "testUser", "aws_region": "us-east-1"}
    records = run_extractor(Redshift, keys | {"exclude": {"databases": ["secondaryDB", "shop"]}}).records
    for record, expected in zip(records, recorded, strict=True):
        assert all(getattr(record.entity, key) == expected[key] for key in ("urn", "type", "name", "source"))
        (ours,), (theirs,) = record.entity.properties["columns"], expected["properties"]["columns"]
        assert all(ours[key] == theirs[key] for key in ("name", "is_nullable", "length"))
    assert {statement["request"]["Database"] for statement in api.statements.values()} == {"testDB", "test", "dev"}


def test_what_cannot_be_worked_out_is_unknown(api, database):
    database(
        "odd",
        f"""CREATE SCHEMA a; CREATE TABLE t (id int); CREATE TABLE a.t (id int);
        CREATE VIEW either AS SELECT 1 AS id; CREATE VIEW broken AS SELECT; CREATE VIEW garbled AS SELECT 1 AS id;
        CREATE VIEW long AS SELECT '{"x" * 70_000}' AS id FROM t;
        INSERT INTO written VALUES ('either', 'CREATE MATERIALIZED VIEW either AS SELECT id FROM t'),
            ('broken', 'CREATE VIEW broken AS SELECT id FROM shop.public.gone WITH NO SCHEMA BINDING'),
            ('garbled', 'CREATE VIEW garbled AS SELECT FROM (((')""",
    )
    outcome = run_extractor(Redshift, api.config | {"include": {"databases": "odd"}})
    assert {record.entity.name: record.unknown for record in outcome.records if record.unknown} == {
        "broken": ["columns"],
        **{name: ["lineage"] for name in ("either", "garbled", "long")},
    }
    assert [list(edges_of(it)) for it in outcome.records if it.edges] == [[("derived_from", "shop.gone")]]
    assert len(outcome.warnings) == 3


@pytest.mark.parametrize("way", ["api", "direct"])
def test_a_closed_or_shared_database_is_a_warning_unless_the_recipe_names_it(request, way, database):
    config = request.getfixturevalue("api").config if way == "api" else request.getfixturevalue("direct")
    database("closed", "REVOKE CONNECT ON DATABASE closed FROM PUBLIC")
    database("home", "INSERT INTO svv_redshift_databases VALUES ('home', 'local'), ('theirs', 'shared')")
    key = "db_name" if way == "api" else "connection_url"
    config = config | {key: config[key].replace("dev", "home"), "exclude": {"databases": "shop"}}
    outcome = run_extractor(Redshift, config)
    starts = (URN, "urn:redshift:c1:procedure:")
    spared = {f"{start}{name}." for start in starts for name in ("closed", "theirs")}
    assert (outcome.errors, set(work_of(outcome.ctx).tally.spared)) == ([], spared)
    errors = run_extractor(Redshift, config | {"include": {"databases": "closed, theirs"}}).errors
    assert "datashare" in errors[0] and "permission denied for database" in errors[1]


ACCESS_CATALOG = """INSERT INTO svv_system_privileges VALUES ('ACCESS CATALOG', 7, 'role');
    INSERT INTO settings VALUES ('metadata_security', 'on'); INSERT INTO svv_user_grants VALUES ('{}', 7);"""


@pytest.mark.parametrize(
    ("user", "setup", "sees_all"),
    [
        ("reader", "", False),
        ("reader", "INSERT INTO settings VALUES ('metadata_security', 'off');", True),
        ("reader", ACCESS_CATALOG.format("reader"), True),
        ("reader", ACCESS_CATALOG.format("another"), False),
        ("postgres", "", True),
    ],
)
def test_tables_are_removed_only_if_the_user_sees_the_whole_catalog(database, server, user, setup, sees_all):
    tables = "".join(f"CREATE TABLE {it} (id int);" for it in ("kept", "dropped", "solo.last"))
    database(
        "work", f"SET search_path = information_schema; {setup} SET search_path = public; CREATE SCHEMA solo; {tables}"
    )
    database("other", "CREATE TABLE t (id int)")
    config = {"connection_url": server.url("work", user), "cluster_id": "c1", "exclude": {"databases": "shop"}}
    before = run_extractor(Redshift, config)
    server.sql("work", "DROP TABLE dropped; DROP SCHEMA solo CASCADE")
    server.sql("work", "DROP DATABASE other WITH (FORCE)")
    removed, kept = run_removals(Redshift, config, before)
    missing = [URN + name for name in ("other.t", "work.dropped", "work.solo.last")]
    assert (removed, list(kept)) == ((missing, []) if sees_all else ([], missing))
    assert all("GRANT ACCESS CATALOG" in reason for reason in kept.values())


def test_a_missing_external_table_is_kept(api, database, server):
    database(
        "work",
        """CREATE SCHEMA lake; CREATE TABLE t (id int); INSERT INTO settings VALUES ('metadata_security', 'off');
        INSERT INTO pg_external_schema VALUES ('lake'::regnamespace);
        INSERT INTO svv_external_tables VALUES ('work', 'lake', 'clicks', '')""",
    )
    config = api.config | {"db_name": "work", "include": {"databases": "work"}}
    before = run_extractor(Redshift, config)
    server.sql("work", "DELETE FROM svv_external_tables; DROP TABLE t")
    removed, kept = run_removals(Redshift, config, before)
    assert removed == [f"{URN}work.t"] and "USAGE on the schema" in kept[f"{URN}work.lake.clicks"]


def test_hidden_columns_are_unknown_and_dropped_ones_are_not(direct, database):
    database(
        "work",
        """CREATE TABLE partly (id int, hidden_by_metadata_security int);
        CREATE TABLE whole (id int, old int); ALTER TABLE whole DROP old""",
    )
    records = run_extractor(Redshift, direct | {"include": {"databases": "work"}}).records
    assert [record.unknown for record in records] == [["columns"], []]


def test_a_password_that_is_stored_as_sha_256_points_to_the_data_api():
    module("psycopg")

    def ask_for_a_digest():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(struct.pack(">cII", b"R", 8, 13))
            connection.recv(65536)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        pool.submit(ask_for_a_digest)
        url = f"redshift://me:word@127.0.0.1:{listener.getsockname()[1]}/dev?sslmode=disable&gssencmode=disable"
        with pytest.raises(Permanent, match=r"SHA-256.*use the Data API"):
            run_extractor(Redshift, {"connection_url": url})


def test_one_connection_at_a_time_will_do(direct, server):
    server.sql("dev", f"CREATE ROLE single LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 1")
    assert len(run_extractor(Redshift, {"connection_url": server.url("dev", "single")}).records) == 8


@pytest.mark.parametrize(
    ("old", "new", "kind", "message"),
    [
        (PASSWORD, "wrong", Permanent, "password authentication failed"),
        ("/dev", "/gone", Permanent, "does not exist"),
        ("?sslmode=disable", "", Permanent, "does not support SSL"),
        ("sslmode", "odd", ConfigError, "libpq does not know"),
    ],
)
def test_the_errors_of_a_connection_are_classified(direct, old, new, kind, message):
    with pytest.raises(kind, match=message):
        run_extractor(Redshift, {"connection_url": direct["connection_url"].replace(old, new)})


def test_a_server_that_is_down_or_stalls_is_retried_and_let_go_of(server):
    def config(port, timeout):
        return {"connection_url": server.url("dev").replace(str(server.port), str(port)), "timeout": timeout}

    with pytest.raises(Transient, match="Connection refused"):
        run_extractor(Redshift, config(free_port(), "1s"))
    with stalling(server.port, at=b"pg_namespace") as proxy, pytest.raises(Transient, match=r"source\.config\.timeout"):
        run_extractor(Redshift, config(proxy.port, "500ms"))
    with stalling(server.port, at=b"pg_namespace") as proxy:
        extractor, ctx = load(Redshift, config(proxy.port, "60s"))
        assert_cancellable(proxy, ctx, lambda: extractor.parts(ctx))


def test_a_busy_data_api_is_waited_out_in_place(api):
    replies = [refusal(400, "ThrottlingException", "Rate exceeded"), refusal(500, "InternalServerException", "Oops")]
    replies += [refusal(400, "ActiveStatementsExceededException", "Active statements exceeded the allowed quota")]
    api.fault = lambda *_: replies and replies.pop()
    extractor, ctx = load(Redshift, api.config)
    assert extractor.parts(ctx)[0]["database"] == "shop" and not replies


def test_an_account_that_lacks_meteors_new_permissions_is_told_which(api):
    api.fault = lambda *_: refusal(400, "AccessDeniedException", "not authorized to perform: redshift-data:Execute")
    with pytest.raises(Permanent, match="needs redshift-data:ExecuteStatement, DescribeStatement"):
        run_extractor(Redshift, api.config)


def test_a_statement_is_cancelled_when_its_time_is_up_or_the_run_is_stopped(api):
    api.fault = lambda operation, request: operation == "DescribeStatement" and request | {"Status": "STARTED"}
    with pytest.raises(Transient, match=r"source\.config\.timeout"):
        run_extractor(Redshift, api.config | {"timeout": "2s"})
    extractor, ctx = load(Redshift, api.config)
    api.fault = lambda operation, request: (
        operation == "DescribeStatement" and (work_of(ctx).watch.stop(), request | {"Status": "STARTED"})[1]
    )
    with pytest.raises(Stopped):
        extractor.parts(ctx)
    assert api.cancelled == list(api.statements) and len(api.cancelled) == 2


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({}, "cluster_id"),
        ({"cluster_id": "c", "workgroup_name": "w", "db_name": "d"}, "cluster_id"),
        ({"cluster_id": "c"}, "db_name"),
        ({"workgroup_name": "w", "db_name": "d", "db_user": "u"}, "db_user"),
        ({"cluster_id": "c", "db_name": "d", "password": "hunter2"}, "password"),
        ({"connection_url": "redshift://h/d", "db_name": "d"}, "db_name"),
        ({"connection_url": "redshift://me:a/hunter2@h/d"}, "connection_url"),
    ],
)
def test_lint_refuses_keys_that_do_not_go_together(keys, problem):
    problems = Redshift.Config().validate(keys)
    assert list(problems) == [problem] and "hunter2" not in str(problems)


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("ERROR: permission denied for relation cancelled", Permanent),
        ("ERROR: Relation deadlock does not exist in the database.", Permanent),
        ('ERROR: schema "result size" does not exist', Permanent),
        ('FATAL: database "connection limit" does not exist', Denied),
        ("ERROR: Query (1234) cancelled on user's request", Transient),
        ("ERROR: deadlock detected", Transient),
    ],
)
def test_a_name_in_an_error_does_not_decide_its_kind(said, kind):
    assert type(error_for(said)) is kind


@given(st.lists(st.text('a ,=/"', min_size=1, max_size=5), unique=True, max_size=3))
def test_any_user_is_read_out_of_an_acl(users):
    quoted = ['"' + user.replace('"', '""') + '"' for user in users]
    acl = ",".join([*(f"{user}=r*a/{user}" for user in quoted), "group bi=r/x", "group bi=P/y"])
    expected = {user: ["INSERT", "SELECT"] for user in users} | {"group bi": ["SELECT", "TRUNCATE"]}
    assert {grant["user"]: grant["privilege_types"] for grant in grants(acl)} == expected


NOW = datetime.now(UTC).replace(microsecond=0)
WORK = """CREATE SCHEMA a; CREATE TABLE src (id int, note text); CREATE VIEW seen AS SELECT id FROM src;
    CREATE TABLE a.new (id int UNIQUE); CREATE TABLE a.out (id int REFERENCES a.new (id));
    CREATE TABLE twin (id int); CREATE TABLE a.twin (id int)"""
ROLE = "IAM_ROLE 'arn:aws:iam::1:role/s3cr'"
PROCEDURES = """
CREATE PROCEDURE a.fill(since int, INOUT done int) LANGUAGE plpgsql AS $$
BEGIN
    CREATE TEMP TABLE picked AS SELECT id FROM src WHERE id > since AND note <> 's3cr';
    INSERT INTO a.out SELECT id FROM picked;
    RAISE INFO 'done';
END $$;
CREATE PROCEDURE public.nightly() LANGUAGE plpgsql AS $$ DECLARE n int; BEGIN CALL a.fill(1, n); END $$;
COMMENT ON PROCEDURE nightly IS 'Every night'"""


@pytest.fixture
def ran(server, database):
    """Logs a statement as Redshift does: escaped, and in pieces that may end anywhere."""
    database("work", f"{WORK}; INSERT INTO svv_user_info VALUES ('reader', false, 'UNRESTRICTED')")

    def ran(sql, kind, shape=None, days=1, status="success", scans=()):
        ran.count += 1
        text, when = sql.replace("\\", "\\\\").replace("\n", "\\n"), (NOW - timedelta(days)).replace(tzinfo=None)
        row = [ran.count, kind, status, when, shape, text[:4000]]
        admin.execute("INSERT INTO sys_query_history VALUES (%s, 100, 'work', %s, %s, %s, %s, %s)", row)
        pieces = [(ran.count, n, text[7 * n : 7 * n + 7]) for n in reversed(range(len(text) // 7 + 1))]
        admin.cursor().executemany("INSERT INTO sys_query_text VALUES (%s, %s, %s)", pieces)
        for table in scans:
            admin.execute("INSERT INTO sys_query_detail VALUES (%s, 'scan', %s::regclass::int)", [ran.count, table])

    with module("psycopg").connect(server.url("work", "postgres"), autocommit=True) as admin:
        ran.count, ran.sql = 0, admin.execute
        ran.config = {"connection_url": server.url("work", "reader"), "cluster_id": "c1"}
        ran.config["include"] = {"databases": "work"}
        yield ran


def queries_of(outcome):
    return {it.entity.name: it for it in outcome.records if it.entity.type == "query"}


def test_each_distinct_statement_that_succeeded_is_a_query(ran, api):
    fill = "INSERT INTO a.out -- s3cr\nSELECT id FROM src WHERE note <> 'it\\'s s3cr {}'"
    ran(fill.format(1), "INSERT", "fill", days=3)
    ran.sql(PROCEDURES)
    ran(fill.format(2), "INSERT", "fill", days=2)
    ran("CREATE TEMP TABLE stage AS SELECT id FROM public.src", "CTAS", days=4)
    ran("CREATE TABLE a.next AS SELECT id FROM stage", "CTAS", days=3)
    ran("ALTER TABLE a.next RENAME TO new", "DDL", days=2)
    ran("INSERT INTO a.twin SELECT id FROM src", "INSERT", status="failed")
    ran("INSERT INTO a.twin SELECT id FROM seen", "INSERT", days=31)
    ran("insert into src values (1, 's3cr')", "INSERT")
    ran("CREATE PROCEDURE p() AS $$ BEGIN CREATE TABLE a.twin AS SELECT id FROM src; END $$ LANGUAGE plpgsql", "DDL")
    whole = ran.config | {"query_log": True}
    outcome = check_extractor(Redshift, whole | {"part_size": 3}, secrets=[PASSWORD], whole=whole)
    found = queries_of(outcome)
    assert sorted(found) == ["query into work.a.new", "query into work.a.out"] and not outcome.warnings
    query, flow = found["query into work.a.out"], {"name": "id", "into": f"{URN}work.a.out", "from": ["id"]}
    assert edges_of(query) == {
        ("derived_from", "work.src"): {"columns": [flow], "uses": ["id", "note"]},
        ("generates", "work.a.out"): {"events": ["insert"], "writes": ["id"]},
    }
    assert query.entity.properties["profile"] == {"last_used": stamp(NOW - timedelta(2))}
    assert next(iter(edges_of(found["query into work.a.new"]))) == ("derived_from", "work.src")
    assert "s3cr" not in str(outcome.records)
    extractor, ctx = load(Redshift, whole)
    assert query.entity.urn.startswith("urn:redshift:c1:query:") and extractor.covers(ctx, query.entity.urn)
    by_api = api.config | {"db_name": "work", "include": {"databases": "work"}, "query_log": True}
    assert queries_of(run_extractor(Redshift, by_api)) == found


def test_copy_and_unload_meet_the_files_of_a_lake(ran):
    for path in ("events/2026/01/01/", "events/day=2/a.gz", "events/part_20260103.csv", "more/users.csv"):
        ran(f"/* load */ COPY src (id, note) FROM 's3://raw/{path}' {ROLE}", "COPY")
    ran(f"COPY a.out FROM 's3://lists/today' {ROLE} MANIFEST", "COPY")
    for path in ("s3://far/orders/0001_part_00", "s3://far/orders/day=1/a.gz", "s3://near/one.csv", "s3://lists/today"):
        ran.sql("INSERT INTO sys_load_detail VALUES (%s, %s)", [ran.count, path])
    ran(f"COPY a.twin FROM 's3://lists/long' {ROLE} MANIFEST", "COPY")
    ran.sql("INSERT INTO sys_load_detail VALUES (%s, %s)", [ran.count, "s3://far/".ljust(256, "x")])
    ran(f"COPY a.twin FROM 's3://lists/lost' {ROLE} MANIFEST", "COPY")
    ran(f"COPY twin FROM 's3://raw/either/' {ROLE}", "COPY")
    ran(f"COPY a.new FROM 'dynamodb://items' {ROLE}", "COPY")
    ran(f"UNLOAD ('SELECT id FROM src WHERE note = ''s3cr''') TO 's3://out/ids/1/' {ROLE}", "UNLOAD")
    ran(f"unload ($$SELECT o.id FROM a.out o, gone$$) to 's3://out/ids/2/' {ROLE}", "UNLOAD")
    outcome = run_extractor(Redshift, ran.config | {"query_log": True})
    found, files = queries_of(outcome), "urn:files:s3:table:"
    assert {name: [to for _, to in edges_of(it)] for name, it in found.items()} == {
        "copy into work.public.src": [f"{files}raw/events", f"{files}raw/more/users.csv", "work.src"],
        "copy into work.a.out": [f"{files}far/orders", f"{files}near/one.csv", "work.a.out"],
        "copy into work.a.twin": ["work.a.twin"],
        "unload to s3://out/ids": ["work.a.out", "work.src", f"{files}out/ids"],
    }
    unload = found["unload to s3://out/ids"]
    assert unload.edges[1].properties == {"columns": [{"name": "id", "from": ["id"]}], "uses": ["id", "note"]}
    assert "lineage" in unload.unknown and "s3cr" not in str(outcome.records) + str(outcome.warnings)
    assert [found[f"copy into work.a.{it}"].unknown for it in ("out", "twin")] == [["column_lineage"], ["lineage"]]
    assert any(it.startswith("2 loads by a manifest have unknown lineage") for it in outcome.warnings)
    assert "2 loads and unloads name a table that is gone, temporary or ambiguous" in outcome.warnings


@pytest.mark.parametrize(
    "body", ["DECLARE n int; BEGIN n := count(id) FROM src; END", "DECLARE n src.id%TYPE; BEGIN n := 1; END"]
)
def test_a_variable_reads_the_table_of_its_type_or_its_value(ran, api, body):
    ran.sql(f"CREATE PROCEDURE public.counts() LANGUAGE plpgsql AS $$ {body} $$")
    outcome = run_extractor(Redshift, api.config | {"db_name": "work", "include": {"databases": "work"}})
    (found,) = (it for it in outcome.records if it.entity.name == "counts")
    assert (list(edges_of(found)), found.edges[0].properties["uses"]) == ([("derived_from", "work.src")], ["id"])
    assert "lineage" not in found.unknown


def test_a_procedure_has_the_edges_of_its_body_and_of_what_it_calls(ran, api):
    bodies = {
        "text": "EXECUTE 'DELETE FROM src'",
        "load": f"COPY src FROM 's3://raw/a' {ROLE}",
        "export": f"UNLOAD ('SELECT 1 FROM src') TO 's3://out/a' {ROLE}",
        "append": "ALTER TABLE a.out APPEND FROM a.new",
        "long": f"DELETE FROM src WHERE note = '{'x' * 60_000}'",
    }
    ran.sql(f"{PROCEDURES}; SET check_function_bodies = off")
    for name, body in bodies.items():
        ran.sql(f"CREATE PROCEDURE public.{name}() LANGUAGE plpgsql AS $$ BEGIN {body}; END $$")
    outcome = run_extractor(Redshift, api.config | {"db_name": "work", "include": {"databases": "work"}})
    found = {it.entity.name: it for it in outcome.records if it.entity.type == "procedure"}
    assert {name for name, it in found.items() if it.unknown} == bodies.keys() and "s3cr" not in str(outcome.records)
    fill, flow = found["fill"], {"name": "id", "into": f"{URN}work.a.out", "from": ["id"]}
    assert fill.entity.urn == "urn:redshift:c1:procedure:work.a.fill(integer, integer)"
    own = [("derived_from", "work.src"), ("generates", "work.a.out")]
    assert list(edges_of(fill)) == own
    assert fill.edges[0].properties == {"columns": [flow], "uses": ["id", "note"], "filters": ["id"]}
    assert list(edges_of(found["nightly"])) == [*own, ("calls", fill.entity.urn)]
    assert found["nightly"].entity.description == "Every night"


def test_a_procedure_is_removed_only_if_it_is_known_to_be_gone(ran):
    ran.sql(PROCEDURES)
    before, nightly = run_extractor(Redshift, ran.config), "urn:redshift:c1:procedure:work.nightly()"
    ran.sql("DROP PROCEDURE nightly")
    assert list(run_removals(Redshift, ran.config, before)[1]) == [nightly]
    ran.sql("INSERT INTO settings VALUES ('metadata_security', 'off')")
    assert run_removals(Redshift, ran.config, before) == ([nightly], {})
    ran.sql("REVOKE SELECT ON pg_proc_info FROM PUBLIC")
    outcome = run_extractor(Redshift, ran.config)
    assert not outcome.errors and outcome.warnings[0].startswith("the procedures of work were not read")
    assert run_removals(Redshift, ran.config, before)[0] == []


def test_usage_and_what_it_takes(ran):
    def profiles():
        outcome = run_extractor(Redshift, ran.config | {"usage": True, "part_size": 4})
        return {it.entity.name: it.entity.properties.get("profile") for it in outcome.records}, outcome.warnings

    ran("SELECT 1", "SELECT", days=2, scans=["src", "src"])
    ran("SELECT 2", "SELECT", scans=["src"])
    ran.sql("INSERT INTO svv_table_info VALUES ('public', 'src', 3, 12)")
    found, warnings = profiles()
    used = {"usage_count": 2, "last_used": stamp(NOW - timedelta(1))}
    assert (found["src"], found["out"], found["seen"]) == (used, {"usage_count": 0}, None)
    assert warnings == ["5 tables have no size: run GRANT SELECT ON svv_table_info in their database"]
    ran.sql("GRANT SELECT ON svv_table_info TO reader; UPDATE svv_user_info SET syslog_access = 'RESTRICTED'")
    found, warnings = profiles()
    assert found["src"] == {"total_rows": 12, "size_bytes": 3 * 2**20} and "SYSLOG ACCESS" in warnings[0]
    with pytest.raises(Permanent, match="SYSLOG ACCESS UNRESTRICTED"):
        run_extractor(Redshift, ran.config | {"query_log": True})


def test_an_external_table_is_linked_to_its_catalog(database, direct):
    database(
        "work",
        """CREATE SCHEMA lake; CREATE SCHEMA old;
        INSERT INTO svv_external_schemas VALUES (1, 'lake', 'web'), (2, 'old', 'x');
        INSERT INTO svv_external_tables VALUES ('work', 'lake', 'clicks', ''), ('work', 'old', 'logs', '')""",
    )
    config = direct | {"include": {"databases": "work"}, "warehouses": [{"service": "glue", "scope": "aws"}]}
    clicks, logs = run_extractor(Redshift, config).records
    assert edges_of(clicks) == {("derived_from", "urn:glue:aws:table:web.clicks"): {"same_columns": True}}
    assert not logs.edges and "lineage" in logs.unknown
