import threading
import time

import pytest
from marshmallow import ValidationError

from meteor_tasks.plugin import Edge, Entity, Permanent, Record, Transient
from meteor_tasks.sinks.http import Http
from meteor_tasks.testing import check_plugin, load, run_sink


def records(count):
    return [Record(Entity(f"urn:{n}", "table", str(n), "x")) for n in range(count)]


def test_contract():
    check_plugin(Http)


def test_the_body_is_record_json_and_headers_are_sent_whole(serve):
    server = serve(lambda request: 204)
    record = Record(Entity("urn:a", "table", "é", "x", properties={"n": 2**60}), [Edge("references", "urn:a", "urn:b")])
    run_sink(Http, {"url": server.url, "method": "put", "headers": {"X-When": "Mon, 1 Jan"}}, [record])
    (request,) = server.requests
    assert (request.method, request.headers["Content-Type"]) == ("PUT", "application/json")
    assert request.headers.get_all("X-When") == ["Mon, 1 Jan"]
    assert request.body.decode() == (
        '{"edges":[{"source_urn":"urn:a","target_urn":"urn:b","type":"references","source":"x"}],'
        '"entity":{"urn":"urn:a","type":"table","name":"é","source":"x","properties":{"n":1152921504606846976}}}'
    )


@pytest.mark.parametrize(
    ("name", "escaped"), [("a/b?c#d e&%41", "a%2Fb%3Fc%23d%20e%26%2541"), ("{{ .Urn }}", "%7B%7B%20.Urn%20%7D%7D")]
)
def test_the_url_is_filled_for_each_record_and_escaped(serve, name, escaped):
    server = serve()
    run_sink(
        Http, {"url": server.url + "/{{ .Type }}/{{.Name}}?u={{ .Urn | urlquery }}"}, [Record(Entity("u:1", "t", name))]
    )
    assert server.requests[0].target == f"/t/{escaped}?u=u%3A1"


@pytest.mark.parametrize("name", [".", ".."])
def test_a_name_cannot_climb_the_path(serve, name):
    server = serve()
    outcome = run_sink(Http, {"url": server.url + "/a/b/{{ .Name }}"}, [Record(Entity("u", "t", name))])
    assert not server.requests and "cannot stand in a URL's path" in outcome.errors[0]


@pytest.mark.parametrize("url", ["http://{{ .Name }}/", "http://h/{{ .Owner }}"])
def test_a_bad_template_is_refused_before_any_record(url):
    with pytest.raises(ValidationError):
        load(Http, {"url": url})


def test_success_code_narrows_success(serve):
    outcome = run_sink(Http, {"url": serve(lambda request: 200).url, "success_code": 201}, records(1))
    assert not outcome.records and "answered 200" in outcome.errors[0]


@pytest.mark.parametrize(("status", "error"), [(500, Transient), (408, Transient), (429, Transient), (403, Permanent)])
def test_a_status_says_what_happens_next(serve, status, error):
    with pytest.raises(error):
        run_sink(Http, {"url": serve(lambda request: status).url}, records(1))


def test_a_server_that_does_not_answer_is_retried(serve):
    with pytest.raises(Transient, match="timed out"):
        run_sink(Http, {"url": serve(lambda request: time.sleep(1) or 200).url, "timeout": "50ms"}, records(1))


@pytest.mark.parametrize("status", [302, 307])
def test_a_write_does_not_follow_a_redirect_to_another_host(serve, status):
    elsewhere = serve()
    with pytest.raises(Permanent, match="was redirected"):
        run_sink(Http, {"url": serve(lambda request: (status, b"", {"Location": elsewhere.url})).url}, records(1))
    assert not elsewhere.requests


def test_connections_are_kept_alive_and_bounded(serve):
    together = threading.Barrier(3, timeout=20)
    server = serve(lambda request: together.wait() * 0 + 200)
    assert len(run_sink(Http, {"url": server.url, "concurrency": 3}, records(30)).records) == 30
    assert len({request.client_port for request in server.requests}) == 3
