"""IAM tokens, against real servers on which the token is the account's password. Nothing here reaches AWS."""

import hashlib
import hmac
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from urllib.parse import parse_qsl

import pytest
from marshmallow import ValidationError

from meteor_tasks.extractors.mysql import MySql
from meteor_tasks.extractors.postgres import Postgres
from meteor_tasks.extractors.postgres.server import _required_tls
from meteor_tasks.plugin import ConfigError, Permanent, Transient
from meteor_tasks.plugin.clients import RdsLogin, rds
from meteor_tasks.testing import load, make_context, run_extractor
from tests.support import mariadb
from tests.support.postgres import cluster
from tests.support.servers import module
from tests.support.tls import certificate, server_tls
from tests.support.web import web_server

SESSION_TOKEN = "dummy/session+token" * 60


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    """A token depends on the time, which is this list's one item."""
    module("boto3")
    now = [datetime(2030, 1, 2)]
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: now[0])
    monkeypatch.setenv("AWS_SESSION_TOKEN", SESSION_TOKEN)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    return now


def token(host="127.0.0.1", port=5432, ctx=None, **config):
    return RdsLogin({"connect_timeout": 5, **config}, host, port, "iam", "").token(ctx or make_context())


def test_a_token_is_signed_for_the_endpoint_and_masked():
    host, ctx = "db.c1.eu-west-1.rds.amazonaws.com", make_context()
    address, _, query = token(host, ctx=ctx).partition("/?")
    signed, _, signature = query.partition("&X-Amz-Signature=")
    given = dict(parse_qsl(signed))
    assert (address, given["Action"], given["DBUser"], given["X-Amz-Expires"]) == (
        f"{host}:5432",
        "connect",
        "iam",
        "900",
    )

    # Signature Version 4, as RDS checks it.
    scope, key = "20300102/eu-west-1/rds-db/aws4_request", b"AWS4testsecret"
    request = [
        "GET",
        "/",
        "&".join(sorted(signed.split("&"))),
        f"host:{address}\n",
        "host",
        hashlib.sha256().hexdigest(),
    ]
    text = ["AWS4-HMAC-SHA256", "20300102T000000Z", scope, hashlib.sha256("\n".join(request).encode()).hexdigest()]
    for piece in (*scope.split("/"), "\n".join(text)):
        key = hmac.digest(key, piece.encode(), "sha256")
    assert signature == key.hex()
    assert signature not in ctx.mask(query) and "dummy" not in ctx.mask(query + SESSION_TOKEN)


@pytest.mark.parametrize(
    ("host", "config", "region"),
    [
        ("a.cluster-ro-c1.us-gov-west-1.rds.amazonaws.com", {}, "us-gov-west-1"),
        ("a.c1.rds.cn-north-1.amazonaws.com.cn", {}, "cn-north-1"),
        ("a.c1.eu-west-1.rds.amazonaws.com", {"rds_region": "eu-west-2"}, "eu-west-2"),
        ("127.0.0.1", {}, "us-east-1"),
    ],
)
def test_the_region_is_the_recipes_or_the_hosts_or_the_workers(host, config, region):
    assert f"%2F{region}%2Frds-db" in token(host, **config)


def test_what_the_worker_lacks_is_named(monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(ConfigError, match="set rds_region"):
        token()
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(Permanent, match="give the worker an IAM role"):
        token(rds_region="us-east-1")
    monkeypatch.setattr(rds, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"meteor-tasks\[aws\]"):
        token()


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [(403, "AccessDenied", Permanent), (400, "Throttling", Transient), (503, "", Transient), (403, "", Transient)],
)
def test_a_role_that_cannot_be_assumed_is_retried_only_if_aws_is_unwell(monkeypatch, tmp_path, status, code, expected):
    (tmp_path / "identity").write_text("dummy")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "identity"))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader")
    body = code and f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>"
    with web_server(lambda request: (status, body.encode())) as sts:
        monkeypatch.setenv("AWS_ENDPOINT_URL", sts.url)
        with pytest.raises(expected, match="no token could be made"):
            token()
        assert len(sts.requests) == 1


@pytest.mark.parametrize(
    ("kind", "url", "message"),
    [
        (Postgres, "postgres://iam@127.0.0.1:1/?sslmode=disable", "needs TLS"),
        (Postgres, "postgres://iam:word@127.0.0.1:1/", "takes the place of a password"),
        (Postgres, "postgres://127.0.0.1:1/", "with a user and one host"),
        (Postgres, "postgres://iam@127.0.0.1:1,127.0.0.1:2/", "with a user and one host"),
        (Postgres, "postgres://iam@/?host=/no/such/folder", "with a user and one host"),
        (MySql, "iam@tcp(127.0.0.1:1)/?tls=false", "needs TLS"),
        (MySql, "iam:word@tcp(127.0.0.1:1)/", "takes the place of a password"),
        (MySql, "iam@unix(/no/such/socket)/", "with a user and one host"),
    ],
)
def test_a_url_that_does_not_suit_a_token_is_refused(kind, url, message):
    with pytest.raises(ConfigError, match=message):
        run_extractor(kind, {"connection_url": url, "rds_iam": True})
    with pytest.raises(ValidationError, match="cannot be given with rds_iam"):
        load(kind, {"connection_url": url, "rds_iam": True, "password": "word"})


def test_a_stricter_sslmode_is_kept(monkeypatch):
    assert _required_tls({"sslmode": "prefer"}) == "require"
    assert _required_tls({"sslrootcert": "system"}) == "verify-full"
    monkeypatch.setenv("PGSSLMODE", "verify-ca")
    assert _required_tls({}) == "verify-ca"


def test_postgres_sends_a_fresh_token_for_each_connection(tmp_path, clock):
    with cluster("ssl=on", files=certificate(tmp_path, "server")) as server:
        server.sql("postgres", f"CREATE TABLE t (); CREATE ROLE iam LOGIN PASSWORD '{token(port=server.port)}'")
        extractor, ctx = load(Postgres, {"connection_url": f"postgres://iam@127.0.0.1:{server.port}/", "rds_iam": True})
        part = next(iter(extractor.parts(ctx)))
        clock[0] = datetime(2030, 1, 3)
        with pytest.raises(Permanent, match=r"granted rds_iam.*rds-db:connect as iam"):
            list(extractor.extract(ctx, part))
        server.sql("postgres", f"ALTER ROLE iam PASSWORD '{token(port=server.port)}'")
        assert len(list(extractor.extract(ctx, part))) == 1


def test_postgres_sends_no_token_without_tls(postgres):
    with pytest.raises(Permanent, match="SSL was required"):
        run_extractor(Postgres, {"connection_url": f"postgres://iam@127.0.0.1:{postgres.port}/", "rds_iam": True})


def test_mariadb_is_sent_a_fresh_token_for_each_connection(tmp_path, clock):
    cert, key = certificate(tmp_path, "db")
    with mariadb.server(f"--ssl-cert={cert}", f"--ssl-key={key}") as server:
        server.create("shop", "CREATE TABLE t (id int)")
        server.sql(None, f"GRANT SELECT ON shop.* TO iam IDENTIFIED BY '{token(port=server.port)}' REQUIRE SSL")
        extractor, ctx = load(MySql, {"connection_url": f"iam@tcp(127.0.0.1:{server.port})/", "rds_iam": True})
        part = next(iter(extractor.parts(ctx)))
        clock[0] = datetime(2030, 1, 3)
        with pytest.raises(Permanent, match="AWSAuthenticationPlugin"):
            list(extractor.extract(ctx, part))
        server.sql(None, f"ALTER USER iam IDENTIFIED BY '{token(port=server.port)}'")
        assert len(list(extractor.extract(ctx, part))) == 1


def ask_for_a_clear_password(listener, tls):
    """A login as RDS conducts it, which no server here can. Gives what the client answers, and then refuses it."""

    def send(number, payload):
        peer.sendall(len(payload).to_bytes(3, "little") + bytes([number]) + payload)

    def receive():
        with peer.makefile("rb", buffering=0 if peer is plain else -1) as stream:
            return stream.read(int.from_bytes(stream.read(4)[:3], "little"))

    peer = plain = listener.accept()[0]
    flags = 0x200 | 0x8000 | 0x80000 | (0x800 if tls else 0)  # Protocol 4.1, a salt, plugins and TLS.
    numbers = struct.pack("<HBHHB", flags & 0xFFFF, 45, 2, flags >> 16, 21)
    send(0, b"\n8.0.0\0" + bytes(4) + b"saltsalt\0" + numbers + bytes(10) + b"saltsaltsalt\0mysql_native_password\0")
    answer = receive()
    if tls:
        peer = tls.wrap_socket(plain, server_side=True)
        receive()
        send(3, b"\xfemysql_clear_password\0")
        answer = receive()
        send(5, b"\xff" + struct.pack("<H", 1045) + b"#28000Access denied")
    peer.close()
    return answer


@pytest.mark.parametrize("has_tls", [True, False])
def test_mysql_sends_the_token_as_it_is_but_only_over_tls(tmp_path, has_tls):
    tls = server_tls(*certificate(tmp_path, "db")) if has_tls else None
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(30)
        port, answer = listener.getsockname()[1], pool.submit(ask_for_a_clear_password, listener, tls)
        with pytest.raises(Permanent, match="Access denied" if has_tls else "SSL is required"):
            run_extractor(MySql, {"connection_url": f"iam@tcp(127.0.0.1:{port})/", "rds_iam": True})
        assert answer.result() == (token(port=port).encode() + b"\0" if has_tls else b"")
