import base64
import json
import os
import re
import traceback
from datetime import datetime
from urllib.parse import quote_plus

import pytest
import requests
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given
from hypothesis import strategies as st
from marshmallow import ValidationError

from meteor_tasks.extractors.snowflake import Snowflake, dsn
from meteor_tasks.extractors.snowflake.unloads import unloads
from meteor_tasks.plugin import ConfigError, Missing, Permanent, SecretUrl, Transient
from meteor_tasks.plugin.tables import Logged, TableName
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.extractors.snowflake_fake import LIMIT, FakeAccount, body_of
from tests.support.contract import check_extractor
from tests.support.servers import TOOLS, free_port, module, serving, tool
from tests.support.stall import stalling
from tests.support.web import web_server

PASSWORD = "p@ss/w:rd#1%"
URN = "urn:snowflake:test:table:"
SHOP = [
    "CREATE DATABASE shop",
    "CREATE SCHEMA IF NOT EXISTS shop.public",
    "CREATE SCHEMA shop.sales",
    "USE DATABASE shop",
    """CREATE TABLE shop.public.orders (id INT PRIMARY KEY, note VARCHAR(20),
        amount NUMBER(10, 2) DEFAULT 0) COMMENT = 'Every order'""",
    "INSERT INTO shop.public.orders VALUES (1, 'private-value', 2)",
    "CREATE TABLE shop.sales.orders (other DATE)",
    'CREATE TABLE shop.sales."Items.eu 100%" ("unit.price" FLOAT)',
    "CREATE VIEW shop.sales.notes AS SELECT note FROM shop.public.orders",
]


@pytest.fixture(autouse=True)
def _own_snowflake_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SNOWFLAKE_HOME", str(tmp_path))


class WithoutLog(Snowflake):
    """For the contract on the fake, which keeps no log."""

    entities = {"table": Snowflake.entities["table"]}
    edges = {name: Snowflake.edges[name] for name in ("references", "derived_from")}


def dsn_for(port, password=PASSWORD, database=""):
    return f"me:{quote_plus(password)}@127.0.0.1:{port}/{database}?account=test&protocol=http"


@pytest.fixture(scope="module")
def fakesnow(tmp_path_factory):
    connector, port = module("snowflake.connector"), free_port()
    command = [tool("fakesnow", TOOLS / "warehouses/bin"), "--server", "--host", "127.0.0.1", "--port", port]

    empty = FakeAccount(PASSWORD)

    def relay(request):
        """Adds what version 5 of the connector requires of a login, and fakesnow leaves out."""
        # It has no streams, tasks or procedures either.
        if re.search(r"SHOW (STREAMS|TASKS)|\.procedures", body_of(request).get("sqlText", "")):
            return empty(request)
        url = f"http://127.0.0.1:{port}{request.target}"
        reply = requests.request(request.method, url, data=request.body, headers=dict(request.headers), timeout=60)
        if not request.path.endswith("/login-request"):
            return reply.status_code, reply.content, {"Content-Type": "application/json"}
        return {"success": True, "data": reply.json()["data"] | {"masterToken": "master-token", "sessionId": 1}}

    with serving(command, port, tmp_path_factory.mktemp("fakesnow") / "log"), web_server(relay) as front:
        with connector.connect(**dsn.parse(SecretUrl(dsn_for(front.server_port)))) as admin:
            for statement in SHOP:
                admin.cursor().execute(statement)
        yield dsn_for(front.server_port)


@pytest.fixture
def account(serve):
    module("snowflake.connector")
    fake = FakeAccount(PASSWORD)
    fake.port = serve(fake).server_port
    fake.config = {"connection_url": dsn_for(fake.port), "include": {"databases": "SHOP"}}
    return fake


def edges_of(record):
    return [(edge.type, edge.target_urn.removeprefix(URN)) for edge in record.edges]


def test_tables_and_views_on_the_emulator(fakesnow):
    outcome = run_extractor(Snowflake, {"connection_url": fakesnow, "part_size": "3"})
    found = {urn.removeprefix(URN): record for urn, record in outcome.by_urn.items()}
    assert list(found) == ["SHOP.ORDERS", 'SHOP.SALES."Items.eu 100%"', "SHOP.SALES.NOTES", "SHOP.SALES.ORDERS"]
    assert not outcome.errors + outcome.warnings
    orders = found["SHOP.ORDERS"]
    assert (orders.entity.description, orders.edges) == ("Every order", [])
    assert orders.entity.properties == {
        "database": "SHOP",
        "schema": "PUBLIC",
        "kind": "table",
        "columns": [
            {"name": "ID", "data_type": "NUMBER", "full_type": "NUMBER(38,0)", "is_nullable": False},
            {"name": "NOTE", "data_type": "TEXT", "full_type": "VARCHAR(20)", "is_nullable": True, "length": 20},
            {"name": "AMOUNT", "data_type": "NUMBER", "full_type": "NUMBER(10,2)", "is_nullable": True, "default": "0"},
        ],
        "primary_key": ["ID"],
        "owner": "SYSADMIN",
        "profile": {"total_rows": 1, "last_modified": "1970-01-01T00:00:00Z"},  # As all of fakesnow's times are.
    }
    assert [column["name"] for column in found["SHOP.SALES.ORDERS"].entity.properties["columns"]] == ["OTHER"]
    assert edges_of(found["SHOP.SALES.NOTES"]) == [("derived_from", "SHOP.ORDERS")]


@pytest.mark.parametrize(
    ("last_ddl", "last_altered", "more", "expected"),
    [
        ("09:00", "11:00", {}, "2026-01-02T10:00:00Z"),
        ("08:01", "08:01", {}, "2026-01-02T07:01:00Z"),
        ("11:00", "11:00", {}, None),
        ("09:00", "11:00", {"table_type": "EXTERNAL TABLE"}, None),
        ("09:00", "11:00", {"is_dynamic": "YES"}, None),
    ],
)
def test_last_modified_is_given_only_where_it_dates_the_data(last_ddl, last_altered, more, expected):
    times = {"created": "08:00", "last_ddl": last_ddl, "last_altered": last_altered}
    row = {key: datetime.fromisoformat(f"2026-01-02T{time}+01:00") for key, time in times.items()}
    extractor, _ = load(Snowflake, {"connection_url": dsn_for(1)})
    table = extractor.table(TableName("D", "S", "T"), row | {"table_type": "BASE TABLE", "table_owner": "O"} | more)
    assert table.extra["profile"].get("last_modified") == expected


def test_keys_and_the_views_of_other_owners(account):
    account.add("PUBLIC", "ORDERS", ["DAY", "ID"])
    account.add("PUBLIC", "it's \\ odd")
    account.add("SALES", "ITEMS", ["A", "B"])
    account.add("SALES", "FAST", sql="create materialized view fast as select a from items", kind="MATERIALIZED VIEW")
    account.add("SALES", "SECURE", sql="", kind="VIEW")
    account.add("SALES", "WIDE", ["DAY", "ID"], sql="create or replace view wide as select * from public.orders")
    for column, target, place in (("A", "DAY", 2), ("B", "ID", 1)):
        account.insert("show_primary", "PUBLIC", "ORDERS", target, place)
        account.insert("show_imported", "SALES", "ITEMS", column, "FK", place, "SHOP", "PUBLIC", "ORDERS", target)

    account.db.execute("UPDATE columns SET comment = 'When' WHERE column_name = 'DAY'")

    whole = account.config | {"column_lineage": "true"}
    outcome = check_extractor(WithoutLog, whole | {"part_size": "4"}, secrets=[PASSWORD], whole=whole)
    orders, odd, fast, items, secure, wide = outcome.records
    assert orders.entity.properties["primary_key"] == ["ID", "DAY"]
    assert orders.entity.properties["columns"][0]["description"] == "When"
    assert odd.entity.name == "it's \\ odd" and odd.entity.properties["columns"]
    assert items.entity.source == "Snowflake"
    assert items.to_dict()["edges"] == [
        {
            "source_urn": f"{URN}SHOP.SALES.ITEMS",
            "target_urn": f"{URN}SHOP.ORDERS",
            "type": "references",
            "properties": {"foreign_keys": [{"name": "FK", "columns": ["B", "A"], "target_columns": ["ID", "DAY"]}]},
            "source": "snowflake",
        }
    ]
    assert edges_of(fast) == [("derived_from", "SHOP.SALES.ITEMS")]
    assert (secure.entity.properties["kind"], secure.edges) == ("view", [])
    assert wide.edges[0].properties == {
        "columns": [{"name": name, "from": [name]} for name in ("DAY", "ID")],
        "uses": ["DAY", "ID"],
    }


@pytest.mark.lengthy
def test_12000_views_all_arrive_with_their_sql(account):
    for n in range(12_000):
        account.add("PUBLIC", f"V{n:05}", sql=f"select {n}")
    records = run_extractor(Snowflake, account.config | {"part_size": 7000}).records
    assert [record.entity.properties["sql"] for record in records] == [f"select {n}" for n in range(12_000)]


def test_what_is_too_much_at_once_is_asked_for_in_pieces(account):
    account.most_columns = 2
    for schema, name in (("A", "X"), ("A", "Y"), ("B", "X"), ("B", "Y")):
        account.add(schema, name, [schema, name])
        account.insert("show_primary", schema, name, name, 1)
    for n in range(LIMIT):
        account.insert("show_primary", "A", f"OTHER{n}", "ID", 1)
    properties = [record.entity.properties for record in run_extractor(Snowflake, account.config).records]
    assert ["".join(column["name"] for column in each["columns"]) for each in properties] == ["AX", "AY", "BX", "BY"]
    assert [each["primary_key"] for each in properties] == [["X"], ["Y"], ["X"], ["Y"]]


def test_no_query_names_what_is_excluded(account):
    for schema, name in (("PUBLIC", "KEPT"), ("PUBLIC", "LEFT"), ("SCRATCH", "T")):
        account.add(schema, name)
    exclude = {"databases": "LOCKED", "schemas": "SCRATCH", "tables": "SHOP.LEFT"}
    outcome = run_extractor(Snowflake, {"connection_url": dsn_for(account.port), "exclude": exclude})
    assert list(outcome.by_urn) == [f"{URN}SHOP.KEPT"]
    assert not any(name in query for query in account.queries for name in ("LOCKED", "SCRATCH", "LEFT", "SNOWFLAKE"))
    extractor, ctx = load(Snowflake, {"connection_url": dsn_for(account.port), "exclude": exclude})
    assert [name for name in ("SHOP.LEFT", "SNOWFLAKE.A.B", "SHOP.A.B") if extractor.covers(ctx, URN + name)] == [
        "SHOP.A.B"
    ]


def test_a_database_that_cannot_be_entered_fails_the_run_only_when_named(account):
    account.add("PUBLIC", "T")
    unnamed = run_extractor(Snowflake, {"connection_url": dsn_for(account.port)})
    assert (len(unnamed.records), unnamed.errors) == (1, [])
    assert set(work_of(unnamed.ctx).tally.spared) == {f"{URN}LOCKED.", "urn:snowflake:test:procedure:LOCKED."}
    named = run_extractor(Snowflake, {"connection_url": dsn_for(account.port, database="locked")})
    assert len(named.records) == 1 and named.errors[0].startswith("database LOCKED: ")


def test_what_snowflake_does_not_show_is_unknown(account):
    account.add("PUBLIC", "BARE", columns=())
    account.add("PUBLIC", "DYNAMIC")
    account.add("PUBLIC", "OPEN", sql="select id from bare")
    account.add("PUBLIC", "SECURE", sql="", kind="VIEW")
    account.db.execute("ALTER TABLE tables ADD is_dynamic AS (iif(table_name = 'DYNAMIC', 'YES', 'NO'))")
    outcome = run_extractor(Snowflake, account.config)
    assert [record.unknown for record in outcome.records] == [["columns"], ["lineage"], [], ["lineage"]]
    warning, dynamic = outcome.warnings
    assert dynamic == "1 dynamic tables have unknown lineage: grant the role MONITOR on them"
    assert "SHOP.PUBLIC.SECURE" in warning and "secure view" in warning


def test_a_table_is_removed_only_once_account_usage_says_that_it_was_dropped(account):
    for name in ("DROPPED", "KEPT", "NEW", "REPLACED", "REVOKED"):
        account.add("PUBLIC", name)
    before = run_extractor(Snowflake, account.config)
    account.db.execute("DELETE FROM tables WHERE table_name != 'KEPT'")
    removed, kept = run_removals(Snowflake, account.config, before)
    assert not removed and ["SNOWFLAKE.OBJECT_VIEWER" in reason for reason in kept.values()] == [True] * 4

    account.is_object_viewer = True
    for name, deleted in (("DROPPED", "today"), ("REPLACED", "today"), ("REPLACED", None), ("REVOKED", None)):
        account.insert("usage_tables", "SHOP", "PUBLIC", name, deleted)
    account.insert("usage_tables", "SHOP", "OTHER", "NEW", "today")
    removed, kept = run_removals(Snowflake, account.config, before)
    assert removed == [f"{URN}SHOP.DROPPED"]
    assert "no record" in kept.pop(f"{URN}SHOP.NEW")
    assert ["grant the role REFERENCES" in reason for reason in kept.values()] == [True] * 2


def test_the_tables_of_a_database_that_went_out_of_sight_are_kept(account):
    extractor, ctx = load(Snowflake, {"connection_url": dsn_for(account.port)})
    extractor.confirm_removals(ctx, missing := Missing([f"{URN}HR.STAFF"]))
    assert list(missing.kept) == [f"{URN}HR.STAFF"]


def test_the_sample_database_is_read_only_by_name(account):
    urn = f"{URN}SNOWFLAKE_SAMPLE_DATA.TPCH_SF1.ORDERS"
    for keys, is_read in (({}, False), ({"include": {"databases": "SNOWFLAKE_SAMPLE_DATA"}}, True)):
        extractor, ctx = load(Snowflake, {"connection_url": dsn_for(account.port), **keys})
        assert extractor.covers(ctx, urn) == is_read


@pytest.mark.lengthy
# The connector tries to cancel the query on a thread of its own, which meets the same stall.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("request_path", [b"/login-request", b"/query-request"])
def test_a_stalled_server_is_given_up_on(account, request_path):
    with stalling(account.port, at=request_path) as proxy, pytest.raises(Transient):
        run_extractor(Snowflake, {"connection_url": dsn_for(proxy.port), "timeout": "1s", "connect_timeout": "1s"})
    assert proxy.stalled.is_set()


def test_a_wrong_password_is_tried_once(account):
    with pytest.raises(Permanent, match="Incorrect username or password"):
        run_extractor(Snowflake, {"connection_url": dsn_for(account.port, "wrong")})
    assert len(account.logins) == 1


@pytest.mark.parametrize(
    ("refusal", "kind", "message"),
    [
        (("000606", "No active warehouse selected in the current session."), Permanent, r"\?warehouse=NAME"),
        (("000630", "Statement reached its statement or warehouse timeout"), Transient, "timeout"),
    ],
)
def test_errors_are_classified(account, refusal, kind, message):
    account.refusal = refusal
    with pytest.raises(kind, match=message):
        run_extractor(Snowflake, account.config)


@pytest.mark.lengthy
def test_a_server_that_is_down_is_retried(serve):
    module("snowflake.connector")
    for port in (free_port(), serve(lambda request: 503).server_port):
        with pytest.raises(Transient):
            run_extractor(Snowflake, {"connection_url": dsn_for(port), "connect_timeout": "1s"})


def test_a_query_that_meets_an_outage_is_retried(account, serve):
    server = serve(lambda request: 503 if request.path.endswith("/query-request") else account(request))
    with pytest.raises(Transient):
        run_extractor(Snowflake, {"connection_url": dsn_for(server.server_port), "timeout": "1s"})


def test_a_key_pair_logs_in_from_a_key_a_file_or_the_dsn(account, tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.BestAvailableEncryption(b"phrase"))
    der = key.private_bytes(forms.Encoding.DER, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    (tmp_path / "key.p8").write_bytes(pem)
    bare = f"me@127.0.0.1:{account.port}?account=test&protocol=http"
    for config in (
        {"connection_url": bare, "private_key": pem.decode(), "private_key_passphrase": "phrase"},
        {"connection_url": bare, "private_key_file": str(tmp_path / "key.p8"), "private_key_passphrase": "phrase"},
        {"connection_url": f"{bare}&authenticator=SNOWFLAKE_JWT&privateKey={base64.urlsafe_b64encode(der).decode()}"},
    ):
        run_extractor(Snowflake, config | {"column_lineage": False})
    assert [login["AUTHENTICATOR"] for login in account.logins] == ["SNOWFLAKE_JWT"] * 3
    with pytest.raises(ConfigError, match="private_key_passphrase"):
        run_extractor(Snowflake, {"connection_url": bare, "private_key": pem.decode()})


def test_a_token_logs_in_from_a_key_a_file_or_the_dsn(account, tmp_path):
    account.password = token = "ver:1-hint:a+b/c=="
    (tmp_path / "token").write_text(f"{token}\n")
    bare = f"me@127.0.0.1:{account.port}?account=test&protocol=http"
    for config in (
        {"connection_url": bare, "token": token},
        {"connection_url": bare, "token_file": str(tmp_path / "token")},
        {"connection_url": f"{bare}&authenticator=oauth&token={token}"},
    ):
        assert run_extractor(Snowflake, config | {"column_lineage": False}).ctx.mask(token) == "***"
    assert [login["AUTHENTICATOR"] for login in account.logins] == [*["PROGRAMMATIC_ACCESS_TOKEN"] * 2, "OAUTH"]


def test_the_connector_is_told_not_to_ask_the_clouds_metadata_addresses(monkeypatch):
    """Version 5 asks from compiled code, which no test could intercept, so the connector is not called."""

    def connect(**_):
        raise LookupError(os.environ.get("SNOWFLAKE_DISABLE_PLATFORM_DETECTION"))

    monkeypatch.setattr(module("snowflake.connector"), "connect", connect)
    monkeypatch.delenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION")
    with pytest.raises(LookupError, match="true"):
        run_extractor(Snowflake, {"connection_url": dsn_for(free_port())})


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("xy1/db?region=eu-west-1", "xy1.eu-west-1.snowflakecomputing.com"),
        ("xy1?region=cn-north-1", "xy1.cn-north-1.snowflakecomputing.cn"),
        ("xy1?region=us-west-2", None),
        ("xy1.snowflakecomputing.com?region=eu-west-1", "xy1.eu-west-1.snowflakecomputing.com"),
        ("proxy:443?account=xy1&region=eu-west-1", "proxy"),
    ],
)
def test_the_region_is_in_the_host(text, host):
    parsed = dsn.parse(SecretUrl(f"me@{text}"))
    assert (parsed.get("host"), parsed["account"], "region" in parsed) == (host, "xy1", False)


@pytest.mark.parametrize(
    "option", ["private_key_file_pwd", "private_key_file", "token_file_path", "password", "passcode"]
)
def test_a_credential_never_becomes_a_session_parameter(option):
    (problem,) = Snowflake.Config().validate({"connection_url": f"me@a?{option}=hunter2"})["connection_url"]
    assert "token" in problem and "hunter2" not in problem


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("me:pw@org-account/db", {"account": "org-account", "database": "db"}),
        ("snowflake://me:pw@xy1.eu-west-1/db/s", {"account": "xy1.eu-west-1", "database": "db", "schema": "s"}),
        ("me:pw@xy1.snowflakecomputing.com", {"account": "xy1", "host": "xy1.snowflakecomputing.com", "port": 443}),
        ("me@example.com:a@b/c?d@xy1", {"account": "xy1", "user": "me@example.com", "password": "a@b/c?d"}),
        (
            "me:pw@xy1?role=R&loginTimeout=5&tracing=info&query_tag=t",
            {"account": "xy1", "role": "R", "login_timeout": 5, "session_parameters": {"QUERY_TAG": "t"}},
        ),
    ],
)
def test_the_forms_of_a_dsn(text, expected):
    assert dsn.parse(SecretUrl(text)) == {"user": "me", "password": "pw", "session_parameters": {}, **expected}


def test_the_options_of_a_dsn_reach_the_server(account, serve):
    server = serve(account)
    options = "&warehouse=W&role=R&query_tag=nightly&insecureMode=true&ocspFailOpen=true&clientTimeout=9&tracing=info"
    run_extractor(Snowflake, {"connection_url": dsn_for(server.server_port) + options})
    login = next(request for request in server.requests if request.path.endswith("/login-request"))
    assert (login.query["warehouse"], login.query["roleName"]) == ("W", "R")
    assert account.logins[0]["SESSION_PARAMETERS"]["QUERY_TAG"] == "nightly"


@pytest.mark.parametrize(
    "rest", ["", "h:1/db", "a?loginTimeout=soon", "a?tlsConfigName=x", "a?authenticator=externalbrowser"]
)
def test_lint_refuses_a_dsn_that_cannot_be_honoured_without_echoing_it(rest):
    (problem,) = Snowflake.Config().validate({"connection_url": f"me:hunter2@{rest}"})["connection_url"]
    assert "hunter2" not in problem


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_login_survives_the_dsn(user, password):
    parsed = dsn.parse(SecretUrl(f"{quote_plus(user)}:{quote_plus(password)}@account/db"))
    assert (parsed["user"], parsed["password"], parsed["account"]) == (user, password, "account")


@given(st.text("a1:/?@.=&%", max_size=20))
def test_any_dsn_is_read_or_refused(text):
    try:
        assert dsn.parse(SecretUrl(text))["account"]
    except ValidationError as error:
        assert "account" in str(error)


FILL = "insert into sales.totals select id, sum(amount) from orders where note <> '{}' group by 1 -- s3cr"
#: The text, type, hash, status and age in days of each statement.
HISTORY = [
    (FILL.format("s3cr"), "INSERT", "fill", "SUCCESS", 3),
    (FILL.format("s3cr-too"), "INSERT", "fill", "SUCCESS", 2),
    ("merge into sales.totals t using sales.staged s on t.id = s.id when matched then update set total = 1", "MERGE"),
    ("create temporary table sales.staged (id int)", "CREATE_TABLE"),
    ("insert into sales.staged select id from orders where 'failed'", "INSERT", None, "FAIL"),
    ("insert into sales.staged select id from orders where 'old'", "INSERT", None, "SUCCESS", 31),
    ("insert into sales.totals select id, 1 from orders".ljust(100_000), "INSERT"),
    ("insert into orders values (1, 's3cr', 2)", "INSERT"),
    ("create user u password = 's3cr' comment = 'from'", "CREATE_USER"),
    ("create or replace temporary view sales.daily__dbt_tmp as (select id from orders)", "CREATE_VIEW"),
    ("insert into sales.daily (select id from sales.daily__dbt_tmp)", "INSERT"),
    ("create table sales.aside as select id from orders", "CREATE_TABLE_AS_SELECT", None, "SUCCESS", 2),
    ("alter table sales.aside rename to sales.renamed", "RENAME_TABLE"),
    ("create table sales.next like sales.swapped", "CREATE_TABLE", None, "SUCCESS", 3),
    ("insert into sales.next select id from orders", "INSERT", None, "SUCCESS", 2),
    ("alter table sales.next swap with sales.swapped", "ALTER"),
    ("create table sales.cloned clone sales.daily", "CREATE_TABLE"),
    *(
        (f"/* s3cr */ copy into {text} credentials = (aws_secret_key = 's3cr')", "UNLOAD")
        for text in (
            "@out/ids/2026/01/ from (select id from orders where note = ')s3cr') header = true",
            "@shop.public.out/ids/day=2/ from (select id from sales.daily)",
            """'@sales."My stage"/all rows/' from sales.totals""",
            "'azure://acct.blob.core.windows.net/out/ids' from (select d.id from sales.daily d, gone)",
            *(f"@{stage} from orders" for stage in ("inside", "~/mine", "%orders", "dropped")),
        )
    ),
]


def used(table, *columns, domain="Table"):
    listed = [{"columnName": it} if isinstance(it, str) else it for it in columns]
    return {"objectDomain": domain, "objectName": f"SHOP.{table}", "columns": listed}


def filled(table, source):
    origins = [{"objectDomain": "Table", "objectName": f"SHOP.{source}", "columnName": "ID"}]
    origins.append({"objectDomain": "FUNCTION", "objectName": "SHOP.PUBLIC.F"})
    return used(f"SALES.{table}", {"columnName": "ID", "directSources": origins})


ORDERS, CUT = used("PUBLIC.ORDERS", "ID", "NOTE"), {"objectDomain": "TRUNCATED", "objectName": "TRUNCATED"}
OF_A_STREAM = [used("SALES.$SYS_VIEW_1", domain="View"), {"objectDomain": "Table"}]
BY_VARIABLE = "insert into sales.named select id from identifier(:source)"
#: The text of a statement, with what ACCESS_HISTORY says that it read and wrote.
RECORDED = [
    ("insert into sales.long select id from orders".ljust(100_000), [ORDERS], filled("LONG", "PUBLIC.ORDERS")),
    (BY_VARIABLE, [used("SALES.DAILY", "ID")], filled("NAMED", "SALES.DAILY")),
    (BY_VARIABLE, [used("SALES.CLONED", "TRUNCATED")], used("SALES.NAMED", "TRUNCATED")),
    (
        "insert into sales.odd select from from 's3cr'",
        [ORDERS, used("SALES.STAGED"), CUT],
        used("SALES.ODD", "ID"),
    ),
    (FILL.format("s3cr"), [ORDERS, *OF_A_STREAM], filled("TOTALS", "PUBLIC.ORDERS")),
    (BY_VARIABLE, [used("SALES.DAILY", "ID")], used("SALES.CHANGES", domain="Stream")),
]


@pytest.fixture(scope="module")
def history(fakesnow):
    """The emulator, with tables in place of the views of ACCOUNT_USAGE. It comes last, since it adds to the shop."""
    with module("snowflake.connector").connect(**dsn.parse(SecretUrl(fakesnow))) as admin:
        run, home = admin.cursor().execute, "snowflake.account_usage"
        run("CREATE TABLE shop.sales.totals (id INT, total INT)")
        for name in ("staged", "daily", "renamed", "swapped", "cloned", "loaded", "long", "odd", "named"):
            run(f"CREATE TABLE shop.sales.{name} (id INT)")
        run("CREATE VIEW shop.sales.unread AS SELECT 1 AS id")
        run("CREATE TABLE shop.sales.changes (id INT)")
        run("CREATE DATABASE snowflake")
        run(f"CREATE SCHEMA {home}")
        run("USE DATABASE shop")
        run(f"""CREATE TABLE {home}.query_history (query_id TEXT, query_text TEXT, query_type TEXT,
            query_parameterized_hash TEXT, execution_status TEXT, start_time TIMESTAMP_LTZ, database_name TEXT,
            schema_name TEXT)""")
        for n, row in enumerate(HISTORY):
            run(
                f"""INSERT INTO {home}.query_history
                SELECT %s, %s, %s, %s, %s, DATEADD(day, -%s, CURRENT_TIMESTAMP()), 'SHOP', 'PUBLIC'""",
                (str(n), *row, *(None, "SUCCESS", 1)[len(row) - 2 :]),
            )
        run(f"""CREATE TABLE {home}.access_history (query_id TEXT, query_start_time TIMESTAMP_LTZ,
            direct_objects_accessed ARRAY, base_objects_accessed ARRAY, objects_modified ARRAY)""")
        orders, notes = ("Table", "SHOP.PUBLIC.ORDERS"), ("View", "SHOP.SALES.NOTES")
        odd, stage = ("Table", 'SHOP.SALES."Items.eu 100%"'), ("Stage", "SHOP.SALES.ORDERS")
        reads = [(1, orders, orders), (2, notes, orders), (31, orders, orders), (1, odd, stage)]
        reads.append((1, ("Stream", "SHOP.SALES.CHANGES"), stage))
        for n, (age, *objects) in enumerate(reads):
            lists = [json.dumps([{"objectDomain": domain, "objectName": name}]) for domain, name in objects]
            run(
                f"""INSERT INTO {home}.access_history
                SELECT %s, DATEADD(day, -%s, CURRENT_TIMESTAMP()), PARSE_JSON(%s), PARSE_JSON(%s), NULL""",
                (f"read {n}", age, *lists),
            )
        for n, (text, accessed, modified) in enumerate(RECORDED):
            moment = "DATEADD(day, -2, CURRENT_TIMESTAMP())"
            run(
                f"""INSERT INTO {home}.query_history
                SELECT %s, %s, 'INSERT', NULL, 'SUCCESS', {moment}, 'SHOP', 'PUBLIC'""",
                (f"write {n}", text),
            )
            run(
                f"""INSERT INTO {home}.access_history
                SELECT %s, {moment}, PARSE_JSON(REPLACE(%s, '#', CHR(36))), NULL, PARSE_JSON(%s)""",
                # The emulator takes any `$` for a variable's.
                (f"write {n}", json.dumps(accessed).replace("$", "#"), json.dumps([modified])),
            )
        run(f"""CREATE TABLE {home}.stages AS SELECT 'SHOP' AS stage_catalog, column1 AS stage_schema,
            column2 AS stage_name, column3 AS stage_url, column4::DATE AS deleted
            FROM VALUES ('PUBLIC', 'OUT', 's3://out/shop/', NULL), ('PUBLIC', 'OUT', 's3://old/', '2026-01-01'),
                ('SALES', 'My stage', 'gcs://out', NULL), ('PUBLIC', 'INSIDE', NULL, NULL)""")
        run(f"""CREATE TABLE {home}.copy_history AS SELECT 'SHOP' AS table_catalog_name, 'SALES' AS table_schema_name,
            column1 AS table_name, column2 AS stage_location, column3 AS status, CURRENT_TIMESTAMP() AS last_load_time
            FROM VALUES ('LOADED', 's3://raw/shop/2026/01/', 'Loaded'), ('LOADED', 's3://raw/shop/day=2/', 'Loaded'),
                ('STAGED', 's3://raw/into_the_temporary_one/', 'Loaded'),
                ('LOADED', 'azure://acct.blob.core.windows.net/raw/shop/', 'Partially loaded'),
                ('DAILY', 'stages/1f0e/', 'Loaded'), ('DAILY', 's3://raw/bad/', 'Load failed'),
                ('DROPPED', 's3://raw/shop/', 'Loaded')""")
        run(f"""CREATE TABLE {home}.tag_references (domain TEXT, object_database TEXT, object_schema TEXT,
            object_name TEXT, column_name TEXT, tag_name TEXT, tag_value TEXT, object_deleted DATE)""")
        run(f"""INSERT INTO {home}.tag_references VALUES ('DATABASE', NULL, NULL, 'SHOP', NULL, 'TIER', 'low', NULL),
            ('SCHEMA', 'SHOP', NULL, 'PUBLIC', NULL, 'OPEN', '', NULL),
            ('TABLE', 'SHOP', 'PUBLIC', 'ORDERS', NULL, 'TIER', 'high', NULL),
            ('TABLE', 'SHOP', 'PUBLIC', 'ORDERS', NULL, 'OLD', 'version', '2026-01-01'),
            ('COLUMN', 'SHOP', 'PUBLIC', 'ORDERS', 'NOTE', 'PII', 'text', NULL)""")
    # The emulator has FLATTEN only in a session that has a database.
    return {"connection_url": fakesnow.replace("/?", "/shop/public?")}


@pytest.fixture(scope="module")
def logged(history):
    return run_extractor(Snowflake, history | {"query_log": "true"})


def queries_of(outcome, *starts):
    return {edges_of(it)[-1][1]: it for it in outcome.records if it.entity.name.startswith(starts)}


def test_each_distinct_statement_that_succeeded_and_is_whole_is_a_query(logged):
    outcome = logged
    queries = {name.removeprefix("SHOP.SALES."): it for name, it in queries_of(logged, "query ", "copy ").items()}
    merge, fill = [record for record in outcome.records if record.entity.name == "query into SHOP.SALES.TOTALS"]
    assert {name: [to for _, to in edges_of(it)[:-1]] for name, it in queries.items()} == {
        **{name: ["SHOP.ORDERS"] for name in ("TOTALS", "DAILY", "RENAMED", "SWAPPED")},
        "CLONED": ["SHOP.SALES.DAILY"],
        "LOADED": ["urn:files:az:table:raw@acct/shop", "urn:files:s3:table:raw/shop"],
    }
    assert edges_of(fill) == [("derived_from", "SHOP.ORDERS"), ("generates", "SHOP.SALES.TOTALS")]
    into = f"{URN}SHOP.SALES.TOTALS"
    assert fill.edges[0].properties == {
        "columns": [{"name": "ID", "into": into, "from": ["ID"]}, {"name": "TOTAL", "into": into, "from": ["AMOUNT"]}],
        "uses": ["AMOUNT", "ID", "NOTE"],
        "filters": ["ID"],
    }
    assert not fill.unknown and fill.entity.properties["profile"]["last_used"].endswith("Z")
    # STAGED is a table, and was also the name of a temporary one.
    assert edges_of(merge) == [("generates", "SHOP.SALES.TOTALS")] and "lineage" in merge.unknown
    assert "2 logged statements were cut off at 100,000 characters, so their SQL was not traced" in outcome.warnings
    assert "s3cr" not in str(outcome.records) + str(outcome.warnings)


def test_what_cannot_be_traced_has_the_lineage_that_snowflake_recorded(logged):
    def reads(table):
        return {it.target_urn.removeprefix(URN): it.properties for it in found[f"SHOP.SALES.{table}"].edges[:-1]}

    def flow(table):
        return [{"name": "ID", "into": f"{URN}SHOP.SALES.{table}", "from": ["ID"]}]

    found = queries_of(logged, "recorded ")
    assert {name: it.unknown for name, it in found.items()} == {
        "SHOP.SALES.LONG": ["column_lineage"],
        "SHOP.SALES.NAMED": ["column_lineage"],
        "SHOP.SALES.ODD": ["column_lineage", "lineage"],
    }
    assert reads("LONG") == {"SHOP.ORDERS": {"columns": flow("LONG"), "uses": ["ID", "NOTE"]}}
    assert reads("NAMED") == {"SHOP.SALES.CLONED": {}, "SHOP.SALES.DAILY": {"columns": flow("NAMED"), "uses": ["ID"]}}
    assert reads("ODD") == {"SHOP.ORDERS": {"uses": ["ID", "NOTE"]}}
    assert "1 logged statements could not be understood, so their lineage is missing" in logged.warnings


def test_an_unload_generates_the_files_at_its_stage(logged):
    found = {urn.removeprefix("urn:files:"): it for urn, it in queries_of(logged, "unload ").items()}
    assert {urn: ([to for _, to in edges_of(it)[:-1]], "lineage" in it.unknown) for urn, it in found.items()} == {
        "s3:table:out/shop/ids": (["SHOP.ORDERS", "SHOP.SALES.DAILY"], False),
        "gs:table:out/all rows": (["SHOP.SALES.TOTALS"], False),
        "az:table:out@acct/ids": (["SHOP.SALES.DAILY"], True),
    }
    ids = {"columns": [{"name": "ID", "from": ["ID"]}], "uses": ["ID", "NOTE"]}
    assert found["s3:table:out/shop/ids"].edges[0].properties == ids
    assert "1 unloads were left unlinked: their stages are gone, temporary or hidden" in logged.warnings


@given(st.lists(st.sampled_from(["f(a)", "((1))", "')'", r"'\')'", '")"', "$$)$$", "/* ) */", "-- )\n", "// (\n"])))
def test_an_unloads_query_ends_before_its_credentials(pieces):
    query = f"select {' '.join(pieces)}"
    logged = Logged(f"copy into 's3://b/a' from ({query}) credentials = (key = 's3cr')", "SHOP")
    _, ctx = load(Snowflake, {"connection_url": dsn_for(1)})
    assert list(unloads(ctx, [logged], dict)) == [(logged._replace(sql=query), "s3://b/a")]


@pytest.mark.parametrize("refusal", [None, ("000002", "Unsupported feature 'ACCESS_HISTORY'.")])
def test_an_account_without_access_history_works_and_says_so(account, refusal):
    account.add("PUBLIC", "T")
    account.history = {"query_history": None, "access_history": refusal}
    outcome = run_extractor(Snowflake, account.config | {"query_log": True, "usage": True})
    assert (len(outcome.records), outcome.errors) == (1, [])
    assert [it.partition(":")[0] for it in outcome.warnings if "Enterprise Edition" in it] == ["usage", "query_log"]
    assert any("SNOWFLAKE.USAGE_VIEWER" in it for it in outcome.warnings)


def test_usage_comes_from_the_access_history_in_whichever_part_a_table_is(history):
    records = run_extractor(Snowflake, history | {"usage": "true", "part_size": 3}).records
    profiles = {record.entity.urn.removeprefix(URN): record.entity.properties["profile"] for record in records}
    assert {name: it["usage_count"] for name, it in profiles.items() if "last_used" in it} == {
        "SHOP.ORDERS": 5,
        **{f"SHOP.SALES.{name}": 1 for name in ("CLONED", "STAGED", "CHANGES")},
        "SHOP.SALES.DAILY": 2,
        "SHOP.SALES.NOTES": 1,
        'SHOP.SALES."Items.eu 100%"': 1,
    }
    assert profiles["SHOP.SALES.ORDERS"]["usage_count"] == 0 and "usage_count" not in profiles["SHOP.SALES.UNREAD"]


def test_a_table_has_its_own_tags_and_those_of_its_schema_and_database(history):
    records = run_extractor(Snowflake, history | {"tags": "true", "include": {"tables": ["*.ORDERS"]}}).records
    orders, other = (record.entity.properties for record in records)
    assert (orders["tags"], other["tags"]) == (["OPEN", "TIER.high"], ["TIER.low"])
    assert [column.get("tags") for column in orders["columns"]] == [None, ["PII.text"], None]


def test_a_closed_history_is_an_error_for_query_log_and_a_warning_for_usage(account):
    account.add("PUBLIC", "T")
    account.db.execute("ALTER TABLE tables ADD bytes DEFAULT 512")
    with pytest.raises(Permanent, match=r"GRANT DATABASE ROLE SNOWFLAKE\.GOVERNANCE_VIEWER"):
        run_extractor(Snowflake, account.config | {"query_log": "true"})
    outcome = run_extractor(Snowflake, account.config | {"usage": "true"})
    assert outcome.records[0].entity.properties["profile"] == {"size_bytes": 512}
    assert "GOVERNANCE_VIEWER" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("refusal", "kind", "message"),
    [
        (("100144", "Invalid UTF8 detected in string 's3cr'"), Permanent, "number 100144"),
        (("000630", "Statement reached its statement or warehouse timeout"), Transient, "timeout"),
    ],
)
def test_an_error_from_the_log_quotes_no_value(account, refusal, kind, message):
    account.refusal = refusal
    extractor, ctx = load(Snowflake, account.config)
    with pytest.raises(kind, match=message) as raised:
        list(extractor.reader(ctx).logged(extractor.enters))
    assert "s3cr" not in "".join(traceback.format_exception(raised.value))
