import base64
import gzip
import itertools
import socket
import threading
import time
from contextlib import contextmanager, suppress
from email.utils import formatdate

import pytest

from meteor_tasks.plugin import (
    Cursor,
    HttpConfig,
    HttpError,
    LinkHeader,
    Offset,
    PageNumber,
    Permanent,
    Transient,
    http,
    parallel_map,
)
from meteor_tasks.plugin.errors import Stopped
from meteor_tasks.plugin.http import Login
from meteor_tasks.testing import make_context, work_of
from tests.support.servers import free_port

ITEMS = [{"id": n} for n in range(130)]


def client(url, config=None, ctx=None, **options):
    return (ctx or make_context("test")).http(HttpConfig().load(config or {}), base_url=url, **options)


def in_turn(*answers):
    queue = list(answers)
    return lambda request: queue.pop(0)


@contextmanager
def raw_server(talk):
    """Answers one connection with whatever `talk` sends."""

    def answer():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            talk(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("total", ["count", None])
@pytest.mark.parametrize("kind", [PageNumber, Offset])
def test_all_items_arrive_from_a_server_that_caps_its_pages(serve, kind, total):
    def answer(request):
        start = int(request.query.get("offset") or 50 * (int(request.query["page"]) - 1))
        return {"data": {"rows": ITEMS[start : start + 50]}, "count": 130}

    server = serve(answer)
    assert list(client(server.url).items("/", kind(items="data.rows", total=total), {"f": "all"})) == ITEMS
    assert [request.query["f"] for request in server.requests] == ["all"] * (3 if total else 4)


def test_paging_parameters_can_be_packed_into_one(serve):
    server = serve(lambda request: [])
    list(client(server.url).items("/", PageNumber(start=0, pack=lambda page: {"q": f"p:{page['page']}"})))
    assert server.requests[0].query == {"q": "p:0"}


def test_a_cursor_is_followed_past_an_empty_page(serve):
    server = serve(in_turn({"r": [1], "next_cursor": "a"}, {"r": [], "next_cursor": "b"}, {"r": [2]}))
    assert list(client(server.url).items("/", Cursor(items="r"))) == [1, 2]
    assert [request.query.get("cursor") for request in server.requests] == [None, "a", "b"]


def test_a_link_is_relative_to_the_page_that_gave_it(serve):
    server = serve(in_turn((200, [1], {"Link": '</b/2>; rel="next"'}), (200, [2], {"Link": '<3>; rel="next"'}), [3]))
    assert list(client(server.url).items("/a/1", LinkHeader(), {"x": "1"})) == [1, 2, 3]
    assert [request.target for request in server.requests] == ["/a/1?x=1", "/b/2", "/b/3"]


def test_a_link_to_another_host_is_not_followed(serve):
    other = serve()
    server = serve(lambda request: (200, [1], {"Link": f'<{other.url}/2>; rel="next"'}))
    with pytest.raises(Permanent, match="another host"):
        list(client("", headers={"X-Key": "tok123"}).items(server.url, LinkHeader()))
    assert not other.requests


def page(ids, count):
    return {"r": [{"id": n} for n in ids], "count": count}


def test_an_item_pushed_onto_the_next_page_is_given_once(serve):
    server = serve(in_turn(page([1, 2], 3), page([2, 3], 4)))
    items = client(server.url).items("/", Offset(items="r", total="count"), key="id")
    assert [item["id"] for item in items] == [1, 2, 3]


@pytest.mark.parametrize(
    ("pages", "error", "words"),
    [
        ([page([1], 3), page([1], 3)], Permanent, "same page twice"),
        ([page([1], 3), page([], 3)], Permanent, "lists 3 items, but its pages end after 1"),
        ([page([1, 2], 4), page([4], 3)], Transient, "list changed"),
        ([page([1, 2], 4), page([2, 4], 4)], Transient, "list changed"),
        ([{"error": "no"}], Permanent, "no list at 'r'"),
        ([{"r": [{}]}], Permanent, "has no 'id'"),
        ([(200, b"<html>", {"Content-Type": "text/html"})], Permanent, r"JSON \(text/html\)"),
    ],
)
def test_a_list_that_is_not_whole_is_an_error(serve, pages, error, words):
    with pytest.raises(error, match=words):
        list(client(serve(in_turn(*pages)).url).items("/", Offset(items="r", total="count"), key="id"))


def log_in(api):
    return {"Authorization": "Bearer " + api.post("/login", {})["token"]}


def test_threads_share_one_login_and_one_renewal(serve):
    tokens, valid = itertools.count(), set()

    def answer(request):
        if request.path == "/login":
            valid.add(token := f"token-{next(tokens)}")
            return {"token": token}
        return {} if request.headers["Authorization"].split()[1] in valid else 401

    server, ctx = serve(answer), make_context("test")
    api = client(server.url, ctx=ctx, auth=Login(log_in))
    for logins in (1, 2):
        assert list(parallel_map(api.get, ["/"] * 16, 8)) == [{}] * 16
        assert sum(request.path == "/login" for request in server.requests) == logins
        valid.clear()
    assert ctx.mask("token-0 token-1") == "*** ***"


@pytest.mark.parametrize("status", [400, 401])
def test_a_refused_login_is_not_tried_again(serve, status):
    server = serve(lambda request: status)
    api = client(server.url, ctx=make_context("test", backoff=lambda *_: 0), auth=Login(log_in))
    for _ in range(2):
        with pytest.raises(Permanent, match="login failed"):
            api.get("/")
    assert len(server.requests) == 1


@pytest.mark.parametrize("in_url", [True, False])
def test_basic_auth_is_utf8_and_is_masked_when_echoed(serve, in_url):
    server = serve(lambda request: (400, request.headers["Authorization"].encode()))
    url = server.url.replace("//", "//me:p%40%E2%82%AC@") if in_url else server.url
    with pytest.raises(HttpError, match=r"Basic \*\*\*"):
        client(url, auth=None if in_url else ("me", "p@€")).get("/")
    assert base64.b64decode(server.requests[0].headers["Authorization"][6:]).decode() == "me:p@€"


def test_requests_take_turns_under_a_rate_limit(serve, monkeypatch):
    ctx, waits = make_context("test", backoff=lambda *_: None), []
    monkeypatch.setattr(ctx, "sleep", waits.append)
    api = client(serve().url, {"requests_per_second": "0.001"}, ctx)
    list(parallel_map(api.get, ["/"] * 4, 4))
    assert sorted(round(wait / 1000) for wait in waits) == [0, 1, 2, 3]


def test_a_stopped_run_does_not_wait_for_its_turn(serve):
    ctx = make_context("test", backoff=lambda *_: None)
    api = client(serve().url, {"requests_per_second": "0.001"}, ctx)
    api.get("/")
    work_of(ctx).watch.stop()
    with pytest.raises(Stopped):
        api.get("/")


@pytest.mark.parametrize("how", ["redirect", "whole URL"])
def test_no_credential_goes_to_another_host(serve, how):
    other = serve(lambda request: {"ok": True})

    def answer(request):
        if request.path == "/login":
            return 200, {"token": "s3cret-token"}, {"Set-Cookie": "session=s3cret-cookie"}
        return 302, b"", {"Location": other.url + "/there"}

    url = serve(answer).url.replace("//", "//me:s3cret-pw@")
    api = client(url, {"headers": {"X-A": "s3cret-a"}}, headers={"X-B": "s3cret-b"}, auth=Login(log_in))
    assert api.get("/here" if how == "redirect" else other.url) == {"ok": True}
    assert set(other.requests[0].headers) == {"Host", "User-Agent", "Accept", "Accept-Encoding", "Connection"}


def test_a_redirect_on_the_same_host_keeps_credentials_and_body(serve):
    server = serve(in_turn((307, b"", {"Location": "/new"}), {}))
    client(server.url, headers={"X-Key": "tok123"}).post("/old", [1])
    last = server.requests[1]
    assert (last.method, last.path, last.json, last.headers["X-Key"]) == ("POST", "/new", [1], "tok123")


@pytest.mark.parametrize(("status", "elsewhere"), [(302, False), (307, True)])
def test_a_write_follows_no_redirect_that_would_lose_or_leak_it(serve, status, elsewhere):
    other = serve()
    server = serve(lambda request: (status, b"", {"Location": other.url if elsewhere else "/new"}))
    with pytest.raises(Permanent, match="use the final URL"):
        client(server.url).post("/", [1])
    assert (len(server.requests), other.requests) == (1, [])


def wants_cookie(request):
    if "gate=open" in (request.headers["Cookie"] or ""):
        return {"cookies": request.headers["Cookie"]}
    return 302, b"", {"Location": request.target, "Set-Cookie": "gate=open"}


@pytest.mark.parametrize(("given", "sent"), [({}, "gate=open"), ({"Cookie": "a=b"}, "a=b; gate=open")])
def test_a_redirect_that_sets_a_cookie_is_followed_with_it(serve, given, sent):
    server = serve(wants_cookie)
    api = client(server.url, {"headers": given})
    assert ([api.get("/"), api.get("/")], len(server.requests)) == ([{"cookies": sent}] * 2, 3)


def test_each_server_on_the_way_gets_its_own_cookies_and_no_credential_comes_back(serve):
    other = serve(
        lambda it: (302, b"", {"Location": server.url + "/end"}) if it.headers["Cookie"] else wants_cookie(it)
    )
    start = 302, b"", {"Location": other.url, "Set-Cookie": "session=s3cret"}
    server = serve(in_turn((302, b"", {"Location": "/start"}), start, {}))
    client(server.url, headers={"X-Key": "tok123"}).get("/")
    sent = [(it.headers["Cookie"], it.headers["X-Key"]) for it in (*other.requests, server.requests[-1])]
    assert sent == [(None, None), ("gate=open", None), ("session=s3cret", None)]


@pytest.mark.parametrize(("elsewhere", "body"), [(False, b"[1]"), (True, b"")])
def test_the_body_of_a_get_follows_a_redirect_on_the_same_server_alone(serve, elsewhere, body):
    other = serve()
    server = serve(in_turn((307 if elsewhere else 301, b"", {"Location": other.url if elsewhere else "/new"}), 200))
    client(server.url).request("GET", "/", json=[1])
    assert (other if elsewhere else server).requests[-1].body == body


def test_the_body_of_a_redirect_is_held_to_the_limit_too(serve, monkeypatch):
    monkeypatch.setattr(http.client, "MAX_REPLY_BYTES", 2**20)
    with pytest.raises(Permanent, match="more than 1 MiB"):
        client(serve(lambda request: (302, bytes(2**21), {"Location": "/"})).url).get("/")


def test_endless_redirects_end(serve):
    with pytest.raises(Permanent, match="more than 10 times"):
        client(serve(lambda request: (302, b"", {"Location": "/"})).url).get("/")


@pytest.mark.parametrize(
    ("status", "error"),
    [(400, HttpError), (404, HttpError), (401, Permanent), (403, Permanent), (429, Transient), (503, Transient)],
)
def test_a_status_says_what_happens_next(serve, status, error):
    with pytest.raises(error, match=f"answered {status}"):
        client(serve(lambda request: status).url).get("/")


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (lambda: "120", 120),
        (lambda: formatdate(time.time() + 3600, usegmt=True), pytest.approx(3600, abs=60)),
        (lambda: "Sun Nov  6 08:49:37 1994", 0),
        (lambda: "soon", None),
        (lambda: "-1", None),
    ],
)
def test_retry_after_reaches_the_retry_policy(serve, header, seconds):
    asked = []
    ctx = make_context("test", backoff=lambda *arguments: asked.append(arguments) or 0)
    assert client(serve(in_turn((429, b"", {"Retry-After": header()}), [1])).url, ctx=ctx).get("/") == [1]
    assert (asked, work_of(ctx).tally.counts) == ([(0, seconds)], {"retries": 1})


def test_a_throttled_page_is_asked_for_again_until_the_policy_gives_up(serve):
    server = serve(in_turn(page([1], 3), 429, page([2], 3), 503, 503))
    ctx = make_context("test", backoff=lambda retries, _: None if retries else 0)
    with pytest.raises(Permanent, match="gave up after 1 retries"):
        list(client(server.url, ctx=ctx).items("/", Offset(items="r", total="count")))
    assert [request.query["offset"] for request in server.requests] == ["0", "1", "1", "2", "2"]


def test_a_secret_that_the_server_echoes_is_masked_even_where_the_excerpt_ends(serve):
    ctx = make_context("test")
    ctx.hide("s3cret-token")
    with pytest.raises(HttpError) as caught:
        client(serve(lambda request: (400, b"x" * 192 + b"s3cret-token")).url, ctx=ctx).get("/")
    assert str(caught.value).endswith("x***")


@pytest.mark.parametrize(
    ("port", "headers", "error"),
    [(None, {}, Transient), (None, {"X-Key": "s3cret\nx"}, Permanent), ("99999", {}, Permanent)],
)
def test_a_failed_request_quotes_no_part_of_its_url_or_headers(port, headers, error):
    with pytest.raises(error) as caught:
        client("").request("GET", f"http://me:s3cret@127.0.0.1:{port or free_port()}/s3cret?k=s3cret", headers=headers)
    assert "s3cret" not in str(caught.value)


def test_a_failure_is_not_blamed_on_an_error_that_the_caller_is_handling():
    try:
        raise ValueError("unrelated")
    except ValueError:
        with pytest.raises(Transient, match="refused"):
            client(f"http://127.0.0.1:{free_port()}").get("/")


def test_a_missing_ca_file_is_named(tmp_path):
    api = client(f"https://127.0.0.1:{free_port()}", {"ca_file": str(tmp_path / "ca.pem")})
    with pytest.raises(Permanent, match=r"ca\.pem"):
        api.get("/")


def test_connections_are_kept_and_replies_unpacked(serve):
    server = serve(lambda request: (200, gzip.compress(b"[" + b"1," * 99_999 + b"1]"), {"Content-Encoding": "gzip"}))
    api = client(server.url)
    assert [len(api.get("/")) for _ in range(3)] == [100_000] * 3
    assert len({request.client_port for request in server.requests}) == 1


def test_a_reply_that_unpacks_past_the_limit_is_refused(serve, monkeypatch):
    monkeypatch.setattr(http.client, "MAX_REPLY_BYTES", 2**20)
    server = serve(lambda request: (200, gzip.compress(bytes(2**22)), {"Content-Encoding": "gzip"}))
    with pytest.raises(Permanent, match="more than 1 MiB"):
        client(server.url).get("/")


@pytest.mark.parametrize("rest", [b"Content-Length: 9\r\n\r\n[1]", b"Transfer-Encoding: chunked\r\n\r\n3\r\n[1]\r\n"])
def test_a_reply_that_is_cut_short_is_tried_again(rest):
    with raw_server(lambda peer: peer.sendall(b"HTTP/1.1 200 OK\r\n" + rest)) as url, pytest.raises(Transient):
        client(url).get("/")


def test_a_reply_that_trickles_for_ever_is_given_up(monkeypatch):
    def trickle(peer):
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 60000\r\n\r\n")
        while peer.send(b" "):
            time.sleep(0.02)

    monkeypatch.setattr(http.client, "_SLOWEST_REPLY", 0.01)
    with raw_server(trickle) as url, pytest.raises(Transient, match="too long"):
        client(url).get("/")
