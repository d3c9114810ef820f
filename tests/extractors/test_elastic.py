import base64
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

from meteor_tasks.extractors.elastic import Elastic
from meteor_tasks.plugin import ConfigError, Missing, Permanent, Transient
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.support.contract import check_extractor
from tests.support.servers import TOOLS, free_port, missing, program, serving, wait_for

PASSWORD = "p@ss/wörd#1%"
URN = "urn:elasticsearch:test:index:"
ORDERS = {
    "_meta": {"description": "Every order"},
    "properties": {
        "title": {"type": "text", "fields": {"raw": {"type": "keyword"}}, "meta": {"description": "As typed"}},
        "to": {"properties": {"city": {"type": "keyword"}}},
        "items": {"type": "nested", "properties": {"sku": {"type": "keyword"}}},
    },
}


class Cluster:
    def __init__(self, url):
        self.url = url

    def send(self, method, path, body=None, **options):
        reply = requests.request(method, f"{self.url}/{path}", json=body, timeout=60, **options)
        assert reply.ok, reply.text

    def config(self, *indices, **more):
        return {"host": self.url, "include": {"indices": list(indices)}, **more}


@contextmanager
def real_opensearch():
    installed = TOOLS / "opensearch/libexec/opensearch"
    if not installed.exists():
        missing("OpenSearch is not installed")
    java = Path(program("java", *Path("/usr/lib/jvm").glob("java-17-*/bin"))).resolve()
    # OpenSearch refuses to run as root and writes in its home, so it gets a copy that another user can enter.
    owner = {"user": "nobody", "group": "nogroup"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="meteor-opensearch-") as name:
        home, port = Path(name), free_port()
        shutil.copytree(installed, home, dirs_exist_ok=True, ignore=shutil.ignore_patterns("modules"))
        shutil.copytree(installed / "modules/transport-netty4", home / "modules/transport-netty4")
        for path in [home, *home.rglob("*")] if owner else ():
            shutil.chown(path, **owner)
        settings = ["discovery.type=single-node", "network.host=127.0.0.1", f"http.port={port}"]
        settings += [f"transport.port={free_port()}", "cluster.routing.allocation.disk.threshold_enabled=false"]
        environment = {
            "PATH": os.environ["PATH"],
            "OPENSEARCH_JAVA_HOME": str(java.parents[1]),
            "OPENSEARCH_JAVA_OPTS": "-Xms256m -Xmx256m -XX:TieredStopAtLevel=1",
        }
        command = [home / "bin/opensearch", *(f"-E{setting}" for setting in settings)]
        with serving(command, port, home / "log", seconds=150, cwd=home, env=environment, **owner):
            running = Cluster(f"http://127.0.0.1:{port}")
            wait_for(lambda: requests.get(f"{running.url}/_cluster/health?wait_for_status=green", timeout=60).ok)
            yield running


@pytest.fixture(scope="module")
def cluster():
    with real_opensearch() as running:
        yield running


@pytest.fixture(scope="module")
def shop(cluster):
    settings = {"number_of_shards": 2, "number_of_replicas": 0}
    cluster.send("PUT", "shop-orders", {"mappings": ORDERS, "settings": settings, "aliases": {"orders": {}}})
    order = b'{"index":{}}\n{"title":"private-value","items":[{"sku":"a"},{"sku":"b"}]}\n'
    headers = {"Content-Type": "application/x-ndjson"}
    cluster.send("POST", "shop-orders/_bulk?refresh=true", data=order * 10_050, headers=headers)
    for name in ("shop-bare", "shop-closed", "shop-%C3%A9%2B100%25", ".shop-dotted"):
        cluster.send("PUT", name)
    cluster.send("PUT", "shop-hidden", {"settings": {"index.hidden": True}})
    cluster.send("POST", "shop-closed/_close")
    cluster.send("PUT", "_index_template/logs", {"index_patterns": ["shop-logs"], "data_stream": {}})
    cluster.send("POST", "shop-logs/_doc?refresh=true", {"@timestamp": "2024-01-01", "user": 7})
    cluster.send("POST", "shop-logs/_rollover")
    cluster.send("POST", "shop-logs/_doc?refresh=true", {"@timestamp": "2024-01-02", "took": 1})


def names_of(outcome):
    return [record.entity.name for record in outcome.records]


def test_indices_and_data_streams(cluster, shop):
    whole = cluster.config("*shop*", user="me", password=PASSWORD)
    outcome = check_extractor(Elastic, whole | {"part_size": "2"}, secrets=[PASSWORD], whole=whole)
    assert names_of(outcome) == ["shop-bare", "shop-closed", "shop-logs", "shop-orders", "shop-é+100%"]
    assert not outcome.warnings
    assert outcome.by_urn[f"{URN}shop-orders"].entity.to_dict() == {
        "urn": f"{URN}shop-orders",
        "type": "table",
        "name": "shop-orders",
        "description": "Every order",
        "source": "elasticsearch",
        "properties": {
            "kind": "index",
            "columns": [
                {"name": "items", "data_type": "nested"},
                {"name": "items.sku", "data_type": "keyword"},
                {"name": "title", "data_type": "text", "description": "As typed", "fields": {"raw": "keyword"}},
                {"name": "to", "data_type": "object"},
                {"name": "to.city", "data_type": "keyword"},
            ],
            "number_of_shards": "2",
            "number_of_replicas": "0",
            "aliases": ["orders"],
            "profile": {"total_rows": 10_050},
        },
    }
    bare, closed, logs = (record.entity.properties for record in outcome.records[:3])
    assert (bare["columns"], bare["profile"]) == ([], {"total_rows": 0})
    assert closed["closed"] and "profile" not in closed
    assert (logs["kind"], logs["profile"]) == ("data_stream", {"total_rows": 2})
    assert [column["name"] for column in logs["columns"]] == ["@timestamp", "took", "user"]


def test_hidden_indices_are_read_and_removed_only_by_name(cluster, shop):
    named = run_extractor(Elastic, cluster.config(".shop-dotted", "shop-hidden"))
    assert names_of(named) == [".shop-dotted", "shop-hidden"]
    extractor, ctx = load(Elastic, cluster.config(exclude={"indices": "old-*"}))
    assert [name for name in ("shop-hidden", ".a", "old-1", "gone") if extractor.covers(ctx, URN + name)] == ["gone"]
    with pytest.raises(ConfigError, match="nothing matches shpo"):
        run_extractor(Elastic, cluster.config("shpo"))


def test_long_names_fit_the_request_line(cluster):
    names = [f"long-{n}-{'é' * 120}" for n in range(7)]
    for name in names:
        cluster.send("PUT", name)
    assert names_of(run_extractor(Elastic, cluster.config("long-*"))) == names


def test_an_index_dropped_during_the_run_is_a_warning(cluster):
    cluster.send("PUT", "brief")
    extractor, ctx = load(Elastic, cluster.config("brief"))
    (part,) = extractor.parts(ctx)
    cluster.send("DELETE", "brief")
    assert not list(extractor.extract(ctx, part))
    assert (work_of(ctx).tally.errors, work_of(ctx).tally.spared) == ([], [f"{URN}brief"])


def test_an_index_without_shards_is_named_and_hides_no_other(cluster, shop):
    nowhere = {"settings": {"index.routing.allocation.require._name": "no-such-node"}}
    cluster.send("PUT", "red?wait_for_active_shards=0", nowhere)
    outcome = run_extractor(Elastic, cluster.config("red", "shop-bare"))
    assert names_of(outcome) == ["shop-bare"]
    assert [error.partition(":")[0] for error in outcome.errors] == ["index red"]
    assert names_of(run_extractor(Elastic, cluster.config("red", count_documents="false"))) == ["red"]


def test_an_index_is_removed_only_if_it_no_longer_exists(cluster, shop):
    for name in ("r-dropped", "r-hidden", "r-kept", "r-now-an-alias"):
        cluster.send("PUT", name)
    before = run_extractor(Elastic, cluster.config("r-*"))
    cluster.send("DELETE", "r-dropped,r-now-an-alias")
    cluster.send("PUT", "r-kept/_alias/r-now-an-alias")
    cluster.send("PUT", "r-hidden/_settings", {"index.hidden": True})
    removed, kept = run_removals(Elastic, cluster.config("r-*"), before)
    assert (removed, list(kept)) == ([f"{URN}r-dropped", f"{URN}r-now-an-alias"], [f"{URN}r-hidden"])
    extractor, ctx = load(Elastic, cluster.config())
    extractor.confirm_removals(ctx, unseen := Missing([f"{URN}shop-logs", f"{URN}shop-closed"]))
    assert not list(unseen)


def test_an_index_that_the_account_may_not_view_is_kept(serve):
    server = serve(lambda request: 403 if request.path == "/denied" else 404)
    extractor, ctx = load(Elastic, {"host": server.url})
    extractor.confirm_removals(ctx, unseen := Missing([f"{URN}denied", f"{URN}gone"]))
    assert unseen.kept == {f"{URN}denied": "the account has no privilege to view the index"}


def fake(count):
    def answer(request):
        if request.path.startswith("/_resolve"):
            return {"indices": [{"name": name, "attributes": ["open"]} for name in ("kept", "left")]}
        return {"responses": [count]} if request.path == "/_msearch" else {"kept": {}}

    return answer


ONE = {"_shards": {"total": 2, "successful": 2}, "hits": {"total": {"value": 1}}}


@pytest.mark.parametrize(
    ("login", "header"),
    [
        ({"user": "me", "password": PASSWORD}, "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()),
        ({"api_key": "a2V5OnNlY3JldA=="}, "ApiKey a2V5OnNlY3JldA=="),
        ({"user": "", "password": ""}, None),
    ],
)
def test_every_request_logs_in_and_none_names_what_is_excluded(serve, login, header):
    server = serve(fake(ONE))
    assert names_of(run_extractor(Elastic, {"host": server.url, "exclude": {"indices": "left"}, **login})) == ["kept"]
    assert [request.headers["Authorization"] for request in server.requests] == [header] * 3
    assert not any("left" in request.target or b"left" in request.body for request in server.requests)


def test_a_frozen_index_has_no_count(serve):
    server = serve(fake({"_shards": {"total": 0, "successful": 0}, "hits": {"total": {"value": 0}}}))
    outcome = run_extractor(Elastic, {"host": server.url, "include": {"indices": "kept"}})
    assert "profile" not in outcome.records[0].entity.properties and not outcome.errors


def test_a_data_stream_with_a_frozen_index_has_no_count(serve):
    def answer(request):
        if not request.path.startswith("/_resolve"):
            return {"responses": [ONE, ONE]} if request.path == "/_msearch" else {".ds-cold-2": {}, ".ds-warm-2": {}}
        frozen = {"name": ".ds-cold-1", "attributes": ["frozen", "hidden", "open"], "data_stream": "cold"}
        streams = [{"name": name, "backing_indices": [f".ds-{name}-1", f".ds-{name}-2"]} for name in ("cold", "warm")]
        return {"indices": [frozen] * (request.query["expand_wildcards"] == "all"), "data_streams": streams}

    records = run_extractor(Elastic, {"host": serve(answer).url}).records
    assert [record.entity.properties.get("profile") for record in records] == [None, {"total_rows": 1}]


def test_a_count_from_some_of_the_shards_is_no_count(serve):
    server = serve(fake(ONE | {"_shards": {"total": 2, "successful": 1}}))
    outcome = run_extractor(Elastic, {"host": server.url, "include": {"indices": "kept"}})
    assert not outcome.records and "only 1 of 2 shards" in outcome.errors[0]


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        (lambda request: 401, Permanent, "check the credentials"),
        (lambda request: 400, Permanent, "Elasticsearch 7.9 or later"),
        (lambda request: {"hello": 1}, Permanent, "did not answer as Elasticsearch"),
        (fake({"status": 429, "error": {"type": "rejected_execution_exception"}}), Transient, "too busy"),
    ],
)
def test_errors_are_classified(serve, answer, kind, message):
    with pytest.raises(kind, match=message):
        run_extractor(Elastic, {"host": serve(answer).url, "include": {"indices": "kept"}})
