from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from marshmallow import ValidationError

from meteor_tasks.extractors.clickhouse import ClickHouse
from meteor_tasks.extractors.clickhouse.catalog import split_key
from meteor_tasks.extractors.clickhouse.server import parse
from meteor_tasks.plugin import ConfigError, Permanent, SecretUrl, Transient
from meteor_tasks.testing import check_extractor, load, run_extractor
from tests.support.servers import TOOLS, free_port, listening, missing, module, program, serving, wait_for
from tests.support.tls import certificate

PASSWORD = "p@ss/w:rd#1%"
ESCAPED = quote(PASSWORD, safe="")
URN = "urn:clickhouse:test:table:"
SHOP = [
    "CREATE DATABASE shop",
    """CREATE TABLE shop.orders (id UInt64 COMMENT 'The key', day Date DEFAULT today(), note Nullable(String),
        twice UInt64 MATERIALIZED id * 2)
        ENGINE = MergeTree PARTITION BY toYYYYMM(day) ORDER BY (id, intDiv(id, 10))""",
    "INSERT INTO shop.orders (id, note) VALUES (1, 'private-value')",
    "CREATE TABLE shop.totals (day Date, n UInt64) ENGINE = Log",
    "CREATE VIEW shop.notes AS SELECT id AS key, note FROM shop.orders",
    "CREATE MATERIALIZED VIEW shop.filler TO shop.totals AS SELECT day, count() AS n FROM shop.orders GROUP BY day",
    "CREATE MATERIALIZED VIEW shop.kept ENGINE = Log AS SELECT id FROM shop.orders",
    "CREATE DATABASE `sales.eu`",
    'CREATE TABLE `sales.eu`.`Order "Items" 100%\'\\\\` (`unit.price` Float64) ENGINE = Log',
    "CREATE TABLE `sales.eu`.orders (other String) ENGINE = Log",
]
CONFIG = """<yandex><logger><console>1</console></logger><listen_host>127.0.0.1</listen_host>
<http_port>{http}</http_port><tcp_port>{tcp}</tcp_port><tcp_port_secure>{tls}</tcp_port_secure>
<openSSL><server><certificateFile>server.crt</certificateFile><privateKeyFile>server.key</privateKeyFile>
<verificationMode>none</verificationMode></server></openSSL>
<path>./</path><mark_cache_size>268435456</mark_cache_size><users_config>users.xml</users_config></yandex>"""
USER = (
    "<{0}><password>{1}</password><networks><ip>127.0.0.1</ip></networks><profile>{0}</profile><quota>q</quota></{0}>"
)
USERS = f"""<yandex><profiles><default/><reader><readonly>1</readonly></reader></profiles><quotas><q/></quotas>
<users>{USER.format("default", "")}{USER.format("reader", PASSWORD)}</users></yandex>"""


def execute(url, *statements):
    for statement in statements:
        reply = requests.post(url, data=statement.encode(), timeout=60)
        assert reply.ok, reply.text


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A real server, for the protocols and logins."""
    module("clickhouse_driver")
    folder = tmp_path_factory.mktemp("clickhouse")
    server = SimpleNamespace(http=free_port(), tcp=free_port(), tls=free_port(), certificate=folder / "server.crt")
    (folder / "config.xml").write_text(CONFIG.format(**vars(server)))
    (folder / "users.xml").write_text(USERS)
    certificate(folder, "server")
    with serving([program("clickhouse-server"), "--config-file=config.xml"], server.tcp, folder / "log", cwd=folder):
        wait_for(lambda: listening(server.http))
        execute(f"http://127.0.0.1:{server.http}", *SHOP)
        server.url = f"tcp://127.0.0.1:{server.tcp}?username=reader&password={ESCAPED}&debug=true"
        yield server


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    """The URL of a current engine, for what the system tables hold today."""
    python, folder, port = TOOLS / "warehouses/bin/python", tmp_path_factory.mktemp("chdb"), free_port()
    if not python.exists():
        missing("chdb is not installed")
    with serving([python, Path(__file__).with_name("chdb_server.py"), port, folder / "data"], port, folder / "log"):
        execute(url := f"http://127.0.0.1:{port}", *SHOP)
        yield url


def shop_config(url, **more):
    return {"connection_url": url, "include": {"databases": ["shop", "sales.eu"]}, **more}


def edges_of(record):
    return [(edge.type, edge.target_urn.removeprefix(URN)) for edge in record.edges]


@pytest.mark.parametrize("engine", ["old", "current"])
def test_tables_views_and_their_edges(request, engine):
    server = request.getfixturevalue(engine)
    url, secrets = (server.url, [PASSWORD]) if engine == "old" else (server, [])
    whole = shop_config(url)
    outcome = check_extractor(ClickHouse, whole | {"part_size": "3"}, secrets=secrets, whole=whole)
    found = {urn.removeprefix(URN): record for urn, record in outcome.by_urn.items()}
    assert list(found) == [
        '"sales.eu"."Order ""Items"" 100%\'\\"',
        '"sales.eu".orders',
        *(f"shop.{name}" for name in ("filler", "kept", "notes", "orders", "totals")),
    ]
    assert not outcome.warnings
    assert [column["name"] for column in outcome.records[0].entity.properties["columns"]] == ["unit.price"]

    orders = found["shop.orders"].entity.properties
    assert orders["columns"] == [
        {"name": "id", "data_type": "UInt64", "full_type": "UInt64", "is_nullable": False, "description": "The key"},
        {"name": "day", "data_type": "Date", "full_type": "Date", "is_nullable": False, "default": "today()"},
        {"name": "note", "data_type": "Nullable(String)", "full_type": "Nullable(String)", "is_nullable": True},
        {"name": "twice", "data_type": "UInt64", "full_type": "UInt64", "is_nullable": False, "generated": "id * 2"},
    ]
    assert (orders["engine"], orders["partition_key"]) == ("MergeTree", "toYYYYMM(day)")
    assert orders["primary_key"] == orders["sorting_key"] == ["id", "intDiv(id, 10)"]
    assert orders.get("profile") == ({"total_rows": 1} if engine == "current" else None)
    assert found["shop.notes"].entity.properties["sql"].strip() == "SELECT id AS key, note FROM shop.orders"
    assert found["shop.kept"].entity.properties["kind"] == "materialized_view"
    assert edges_of(found["shop.notes"]) == edges_of(found["shop.kept"]) == [("derived_from", "shop.orders")]
    assert edges_of(found["shop.filler"]) == [("derived_from", "shop.orders"), ("generates", "shop.totals")]


def test_every_form_of_url_gives_the_same_records(old):
    expected = run_extractor(ClickHouse, {"connection_url": old.url}).records
    assert len(expected) == 7
    for config in (
        {"connection_url": f"clickhouse://reader:{ESCAPED}@127.0.0.1:{free_port()},127.0.0.1:{old.tcp}/shop"},
        {"connection_url": f"tcp://127.0.0.1:{free_port()}?alt_hosts=127.0.0.1:{old.tcp}&read_timeout=10"},
        {"connection_url": f"tcp://127.0.0.1:{old.tcp}?username=reader", "password": PASSWORD},
        {"connection_url": f"tcp://127.0.0.1:{old.tls}?secure=true", "ca_file": str(old.certificate)},
        {"connection_url": f"tcp://127.0.0.1:{old.tls}?secure=true&skip_verify=true"},
        {"connection_url": f"http://reader:{ESCAPED}@127.0.0.1:{old.http}"},
    ):
        assert run_extractor(ClickHouse, config).records == expected, config


@pytest.mark.parametrize(
    ("url", "kind", "message"),
    [
        ("tcp://127.0.0.1:{tcp}?username=reader&password=wrong-one", Permanent, "Wrong password"),
        ("http://reader:wrong-one@127.0.0.1:{http}", Permanent, "Wrong password"),
        ("tcp://127.0.0.1:{tcp}?database=gone", Permanent, "gone"),
        ("tcp://127.0.0.1:{tls}?secure=true", Permanent, "certificate"),
        ("tcp://127.0.0.1:{http}", Transient, "native protocol"),
        ("tcp://127.0.0.1:{closed}", Transient, "Connection refused"),
    ],
)
def test_errors_are_sorted(old, caplog, url, kind, message):
    with pytest.raises(kind, match=message):
        run_extractor(
            ClickHouse, {"connection_url": url.format(closed=free_port(), **vars(old)), "connect_timeout": "2s"}
        )
    assert "Traceback" not in caplog.text


def test_a_busy_server_is_retried(serve):
    server = serve(lambda request: (500, b"Code: 202. DB::Exception: Too many simultaneous queries."))
    with pytest.raises(Transient, match="Too many simultaneous queries"):
        run_extractor(ClickHouse, {"connection_url": server.url})


def test_no_query_names_what_is_excluded(current, serve):
    proxy = serve(lambda request: (200, requests.post(current, data=request.body, timeout=60).content))
    config = shop_config(proxy.url, exclude={"databases": "sales.eu", "tables": "shop.orders,kept"})
    outcome = run_extractor(ClickHouse, config | {"column_lineage": "true"})
    assert [record.entity.name for record in outcome.records] == ["filler", "notes", "totals"]
    assert not any(name in request.body for request in proxy.requests for name in (b"sales", b"orders", b"kept"))
    with pytest.raises(ConfigError, match="nothing matches shpo"):
        run_extractor(ClickHouse, {"connection_url": current, "include": {"databases": "shpo"}})


def test_system_databases_are_read_and_removed_only_by_name(current):
    databases = {
        r.entity.properties["database"] for r in run_extractor(ClickHouse, {"connection_url": current}).records
    }
    assert "shop" in databases and not databases & {"system", "information_schema", "INFORMATION_SCHEMA"}
    named = run_extractor(ClickHouse, {"connection_url": current, "include": {"databases": "system", "tables": "one"}})
    assert list(named.by_urn) == [f"{URN}system.one"]
    extractor, ctx = load(ClickHouse, {"connection_url": current})
    assert [extractor.covers(ctx, URN + name) for name in ("system.one", "shop.gone")] == [False, True]


def test_column_lineage_sees_through_a_star(current):
    execute(current, "CREATE DATABASE stars", "CREATE VIEW stars.v AS SELECT n AS m FROM (SELECT * FROM shop.totals)")
    config = {"connection_url": current, "column_lineage": "true", "part_size": 1}
    (edge,) = run_extractor(ClickHouse, config).by_urn[f"{URN}stars.v"].edges
    assert edge.properties == {"columns": [{"name": "m", "from": ["n"]}]}


def test_the_passwords_of_other_systems_stay_on_the_server(current):
    remote = f"'127.0.0.1:{free_port()}', 'db', 't', 'me', 'their-password'"
    execute(
        current,
        "CREATE DATABASE links",
        f"CREATE TABLE links.t (id UInt8) ENGINE = MySQL({remote}) COMMENT 'Lives elsewhere'",
        "CREATE VIEW links.v AS SELECT * FROM url('http://me:their-password@127.0.0.1/x', CSV, 'id UInt8')",
    )
    table, view = run_extractor(ClickHouse, {"connection_url": current, "include": {"databases": "links"}}).records
    assert table.entity.description == "Lives elsewhere"
    assert b"url(" in view.to_json() and b"their-password" not in table.to_json() + view.to_json()


@pytest.mark.parametrize(
    "url",
    ["tcp://me:half/other@host", "tcp://host?password=half#other", "tcp://h?tls_config=other", "tcp://h?secure=other"],
)
def test_lint_refuses_a_url_that_cannot_be_honoured_without_echoing_it(url):
    (problem,) = ClickHouse.Config().validate({"connection_url": url})["connection_url"]
    assert "other" not in problem


@given(st.text(min_size=1), st.text())
def test_any_login_survives_either_place_in_the_url(user, password):
    name, word = quote(user, safe=""), quote(password, safe="")
    for url in (f"tcp://host:9000?username={name}&password={word}", f"clickhouse://{name}:{word}@host:9000"):
        address = parse(SecretUrl(url))
        assert (address.user, address.password, address.hosts) == (user, password, ["host:9000"])


@given(st.text("a1:/?#@[],=&%", max_size=20))
def test_any_url_is_read_or_refused(rest):
    try:
        assert all(parse(SecretUrl(f"tcp://{rest}")).hosts)
    except ValidationError as error:
        assert "valid host" in str(error)


@given(st.lists(st.text("a ,()'`\\", min_size=1, max_size=6), max_size=4))
def test_a_key_splits_into_its_names_and_expressions(names):
    quoted = ["`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`" for name in names]
    assert split_key(", ".join([*quoted, "f(a, [1, 2], ',)')"])) == [*names, "f(a, [1, 2], ',)')"]
