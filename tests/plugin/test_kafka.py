import logging
import time

import pytest

from meteor_tasks.extractors.kafka import Kafka as Extractor
from meteor_tasks.plugin import ConfigError, Entity, Permanent, Record, Transient
from meteor_tasks.sinks.kafka import Kafka as Sink
from meteor_tasks.testing import load, run_extractor, run_sink
from tests.support.kafka import API_VERSIONS, METADATA, PASSWORD, TOKEN, USER, kafka_broker
from tests.support.servers import free_port, module
from tests.support.tls import certificate, server_tls

RECORD = Record(Entity("urn:a", "table", "a"))


@pytest.fixture
def broker(tmp_path):
    with kafka_broker(tmp_path) as broker:
        broker.create("orders")
        yield broker


def topics(address, **auth):
    config = {"broker": address, "auth_config": auth, "extract": "topics", "timeout": "10s"}
    return [record.entity.name for record in run_extractor(Extractor, config).records]


def tls(**keys):
    return {"enabled": "true", **{key: str(value) for key, value in keys.items()}}


def sasl(mechanism, folder, secret=None):
    if mechanism != "OAUTHBEARER":
        return {"enabled": "true", "mechanism": mechanism, "username": USER, "password": secret or PASSWORD}
    (folder / "token").write_text(f"{secret or TOKEN}\n")
    return {"enabled": "true", "mechanism": mechanism, "token_file": str(folder / "token")}


MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_both_plugins_log_in_over_tls(broker, tmp_path, mechanism):
    cert, key = certificate(tmp_path, "broker")
    broker.tls, broker.mechanism = server_tls(cert, key), mechanism
    auth = {"tls": tls(ca_file=cert), "sasl": sasl(mechanism, tmp_path)}
    assert topics(broker.address, **auth) == ["orders"]
    config = {"brokers": broker.address, "topic": "orders", "auth_config": auth}
    assert run_sink(Sink, config, [RECORD]).records == [RECORD]


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_login_is_not_retried_shown_or_printed(broker, tmp_path, mechanism, capfd, caplog):
    broker.mechanism = mechanism
    with caplog.at_level(logging.DEBUG), pytest.raises(Permanent, match="Authentication failed") as raised:
        topics(broker.address, sasl=sasl(mechanism, tmp_path, "not-the-secret"))
    assert "librdkafka" in caplog.text
    assert "not-the-secret" not in f"{raised.value}{caplog.text}"
    assert capfd.readouterr() == ("", "")


def test_a_mechanism_that_the_broker_lacks_names_those_it_has(broker, tmp_path):
    broker.mechanism = "SCRAM-SHA-512"
    with pytest.raises(Permanent, match="SCRAM-SHA-512"):
        topics(broker.address, sasl=sasl("plain", tmp_path))


@pytest.mark.parametrize("fault", ["unknown issuer", "other host"])
def test_a_bad_certificate_is_refused_unless_the_recipe_says_otherwise(broker, tmp_path, fault):
    cert, key = certificate(tmp_path, "broker", host="127.0.0.9" if fault == "other host" else "127.0.0.1")
    broker.tls = server_tls(cert, key)
    with pytest.raises(Permanent, match="certificate verify failed"):
        topics(broker.address, tls=tls(ca_file=cert) if fault == "other host" else tls())
    assert topics(broker.address, tls=tls(insecure_skip_verify="true")) == ["orders"]


def test_a_client_certificate_is_presented(broker, tmp_path):
    cert, key = certificate(tmp_path, "broker")
    own_cert, own_key = certificate(tmp_path, "client", password="key-phrase")
    broker.tls = server_tls(cert, key, client_certificate=own_cert)
    files = {"ca_file": cert, "cert_file": own_cert, "key_file": own_key}
    assert topics(broker.address, tls=tls(**files, key_password="key-phrase")) == ["orders"]
    with pytest.raises(ConfigError, match=r"ssl\.key\.pem"):
        topics(broker.address, tls=tls(**files, key_password="wrong"))
    with pytest.raises(ConfigError, match="key_password"):
        topics(broker.address, tls=tls(**files))


def test_a_certificate_saved_on_windows_is_read(broker, tmp_path):
    cert, key = certificate(tmp_path, "broker")
    broker.tls = server_tls(cert, key)
    cert.write_text(cert.read_text(), encoding="utf-16", newline="\r\n")
    assert topics(broker.address, tls=tls(ca_file=cert)) == ["orders"]


def test_a_file_that_cannot_serve_is_named(broker, tmp_path):
    (tmp_path / "ca.der").write_text("0 not pem")
    with pytest.raises(ConfigError, match=r"ca_file: .*ca\.der is not in PEM form"):
        topics(broker.address, tls=tls(ca_file=tmp_path / "ca.der"))
    with pytest.raises(ConfigError, match="must hold one bearer token"):
        topics(broker.address, sasl=sasl("OAUTHBEARER", tmp_path, "two words"))
    with pytest.raises(Permanent, match="absent on host"):
        topics(broker.address, sasl={**sasl("OAUTHBEARER", tmp_path), "token_file": str(tmp_path / "absent")})


def test_one_live_broker_among_several_is_enough(broker):
    assert topics(f"127.0.0.1:{free_port()}, {broker.address}") == ["orders"]


def test_a_distant_broker_is_waited_for(broker):
    broker.answers = dict.fromkeys([API_VERSIONS, METADATA], lambda _: time.sleep(0.25))
    assert topics(broker.address) == ["orders"]


def test_no_live_broker_is_worth_a_retry(capfd):
    module("confluent_kafka")
    with pytest.raises(Transient, match="Connection refused"):
        topics(f"127.0.0.1:{free_port()}")
    assert capfd.readouterr() == ("", "")


def test_the_client_sends_no_telemetry(broker):
    config = {"brokers": broker.address, "topic": "orders"}
    run_sink(Sink, config, [RECORD])
    get_telemetry_subscriptions = 71
    assert get_telemetry_subscriptions not in dict(broker.requests)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"broker": "user:secret@host:9092"}, "must be host:port"),
        ({"broker": "host:99999"}, "must be host:port"),
        ({"broker": " , "}, "must name a broker"),
        ({"auth_config": {"tls": {"ca_file": "ca.pem"}}}, "must be true or false"),
        ({"auth_config": {"tls": tls(cert_file="a.crt")}}, "must be given together"),
        ({"auth_config": {"sasl": {"enabled": "true", "mechanism": "GSSAPI"}}}, "must be one of PLAIN"),
        ({"auth_config": {"sasl": {"enabled": "true", "mechanism": "PLAIN", "username": "a"}}}, "is required"),
        ({"auth_config": {"sasl": {"enabled": "true", "mechanism": "OAUTHBEARER", "password": "a"}}}, "is not used"),
    ],
)
def test_lint_refuses_what_cannot_connect(config, problem):
    assert problem in str(Extractor.Config().validate({"broker": "host:9092", **config}))


def test_a_new_login_is_not_a_new_destination(tmp_path):
    config = {"brokers": "host:9092", "topic": "orders"}
    sink, ctx = load(Sink, {**config, "auth_config": {"sasl": sasl("PLAIN", tmp_path)}})
    assert sink.destination() == load(Sink, config)[0].destination()
    assert sink.destination() != load(Sink, {**config, "topic": "other"})[0].destination()
    assert ctx.mask(PASSWORD) == "***"
