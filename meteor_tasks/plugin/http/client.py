"""The one HTTP client. It owns credentials, logins, retries, paging and what a reply means."""

import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

import orjson

from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.errors import GaveUp, HttpError, Permanent, PluginError, Rejected, Transient
from meteor_tasks.plugin.http.auth import Auth, Basic
from meteor_tasks.plugin.http.paging import PageRequest, Paging, read_pages
from meteor_tasks.plugin.http.rate_limits import RateLimited, RateLimitWaits
from meteor_tasks.plugin.http.reply import Forbidden, Reply, error_for_status
from meteor_tasks.plugin.http.urls import is_whole_url, origin_of
from meteor_tasks.plugin.http.values import dig
from meteor_tasks.plugin.parallel import parallel_map
from meteor_tasks.plugin.secrets import SecretText, SecretUrl, revealed

if TYPE_CHECKING:
    from ssl import SSLContext

T = TypeVar("T")
R = TypeVar("R")

MAX_REPLY_BYTES = 256 * 2**20
#: A reply may take this many times the timeout in all, however steadily it trickles in.
_SLOWEST_REPLY = 10
#: After this many items in a row have failed despite retries, the server is assumed to be down.
MAX_FAILURES_IN_A_ROW = 5


class HttpClient:
    """Keeps connections alive, and may be shared between threads. `ctx.http(config, ...)` makes one too.

    `base_url` is the base of relative paths. If it is set, the client sends its headers and credentials to no other
    host. `headers` add to those of the config. `auth` may also be a user and a password. A login that was refused is
    not tried again, since repeated attempts lock accounts. `classify` sees every reply first, and may return an error
    for a reply whose status alone is misleading. With `wait_on_rate_limit`, the client waits out a rate limit for up to
    an hour without spending the run's retries. A rate limit is a 429, a 403 that `classify` calls `Transient`, or any
    reply that it calls `RateLimited`.

    Three options are for services whose own config files, such as a kubeconfig, say how to connect. `tls` replaces the
    config's `ca_file`, and may hold a client certificate. `tls_name` is the name to expect in the server's certificate,
    if not the URL's host. `proxy` replaces the proxies of the environment.
    """

    def __init__(
        self,
        ctx: Context,
        config: Mapping[str, Any],
        *,
        base_url: SecretText | str = "",
        headers: Mapping[str, SecretText | str] | None = None,
        auth: Auth | tuple[str, str] | None = None,
        classify: Callable[[Reply], PluginError | None] = lambda reply: None,
        wait_on_rate_limit: bool = False,
        tls: "SSLContext | None" = None,
        tls_name: str | None = None,
        proxy: str | None = None,
    ) -> None:
        from meteor_tasks.plugin.http.transport import Transport  # requests is slow to import

        self.ctx = ctx
        self._base_url = revealed(base_url).rstrip("/")
        self._headers = {**(headers or {}), **config.get("headers", {})}
        self._timeout: float = config.get("timeout", 30.0)
        self._auth = Basic(*auth) if isinstance(auth, tuple) else auth
        self._classify = classify
        self._wait_on_rate_limit = wait_on_rate_limit
        self._auth_headers: Mapping[str, str] | None = None
        self._refusal: Exception | None = None
        #: How many requests have failed inside `or_skip` since the server last answered one.
        self._unanswered = 0
        self._logging_in = False
        self._login_lock = threading.RLock()
        self._transport = Transport(config, ctx.sleep, max_bytes=MAX_REPLY_BYTES, slowest_reply=_SLOWEST_REPLY)
        self._transport.set_route(tls, tls_name, proxy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def get(self, path: str, params: Mapping[str, Any] | None = None) -> Any:
        return self.request("GET", path, params=params).json()

    def find(self, path: str, params: Mapping[str, Any] | None = None, *, absent: Iterable[int] = (403, 404)) -> Any:
        """As `get`, but None for a status that says that the thing is gone or hidden."""
        reply = self.request("GET", path, params=params, ok=(200, *absent))
        return reply.json() if reply.status == 200 else None

    def get_list(self, path: str) -> list[Any]:
        """As `get`, for a list that is not paged. Any other reply raises, so that it is never mistaken for an empty
        one.
        """
        return self.request("GET", path).json_list()

    def status(self, path: str, *also: int) -> int:
        """The status of a GET: 200, 403, 404 or one of `also`. Any other status raises."""
        return self.request("GET", path, ok=(200, 403, 404, *also)).status

    def post(self, path: str, json: Any) -> Any:
        return self.request("POST", path, json=json).json()

    def graphql(self, path: str, query: str, variables: Mapping[str, Any] | None = None) -> Any:
        """The reply's `data`. Its `errors` raise `Rejected`, unless `classify` returns another error for them."""
        return self._graphql(path, query, variables or {}).json()["data"]

    def request(
        self,
        method: str,
        path: str,
        *,
        params: Any = None,
        json: Any = None,
        data: bytes | None = None,
        headers: Mapping[str, SecretText | str] | None = None,
        ok: Container[int] = range(200, 300),
        timeout: float | None = None,
    ) -> Reply:
        """Send one request to a path or a whole URL. Quote any user's text that goes into `path`.

        A status outside `ok` raises: `Transient` for 408, 429 and 5xx, `Permanent` for 401, 403 and 407,
        else `HttpError`. An extractor's client waits out `Transient` errors itself, so that it keeps its place.
        """
        url, timeout = self._url(path), timeout or self._timeout
        asked = f"{method} {SecretUrl(url)!r}{'' if is_whole_url(path) else path}"
        if not origin_of(url)[1]:
            raise Permanent(f"{asked} could not be made: the URL has no valid host and port")
        own = dict(headers or {})
        if json is not None:
            data, own = orjson.dumps(json), {"Content-Type": "application/json", **own}
        trusted = not self._base_url or origin_of(url) == origin_of(self._base_url)
        renews = trusted and self._auth is not None and self._auth.renews
        limit_waits = RateLimitWaits()

        def send(auth_headers: Mapping[str, str]) -> Reply:
            # A header of the config wins over a fixed credential, and a login's headers win over both.
            ours = [self._headers, auth_headers] if renews else [auth_headers, self._headers]
            layers = [self._auth_headers_in(url), *(ours if trusted else ()), own]
            merged = {name.lower(): (name, revealed(text)) for layer in layers for name, text in layer.items()}
            with self.ctx.deadline(_SLOWEST_REPLY * timeout):
                return self._transport.exchange(
                    method, url, dict(merged.values()), params, data, asked, ok, timeout, trusted
                )

        def attempt() -> Reply:
            auth_headers = self._current_auth_headers() if trusted else {}
            reply = send(auth_headers)
            if reply.status == 401 and auth_headers and renews:
                reply = send(self._current_auth_headers(expired=auth_headers))
                if reply.status == 401 and self._auth and self._auth.is_shared:
                    raise Transient(
                        f"{self.error_for(reply)}; another login to the same account may have ended the session"
                    )
            if error := self._classify(reply) or (None if reply.status in ok else self.error_for(reply)):
                is_limit = reply.status in (403, 429) or isinstance(error, RateLimited)
                if self._wait_on_rate_limit and is_limit and isinstance(error, Transient):
                    limit_waits.allow_for(error)
                raise error
            self._unanswered = 0
            return reply

        return self.ctx.retry(attempt, progress=lambda: limit_waits.waits)

    def items(
        self,
        path: str,
        paging: Paging,
        params: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        json: Mapping[str, Any] | None = None,
    ) -> Iterator[Any]:
        """Every item of a paged list. Raises if the server repeats a page or stops early.

        With `key`, the path of an item's id, an item that turns up on two pages is given once.
        With `json`, each page is a POST of that body, to which the paging parameters are added.
        """
        return (item for _, items in self.pages(path, paging, params, key=key, json=json) for item in items)

    def items_twice(self, path: str, paging: Paging, params: Mapping[str, Any] | None = None, *, key: str) -> list[Any]:
        """As `items`, for pages by number or offset. If there are several, they are all read a second time.

        If an item is deleted from an earlier page, an unread one moves onto a page that was already read. Even the
        total does not show this, if another item is added meanwhile.
        """
        pages = [items for _, items in self.pages(path, paging, params, key=key)]
        again = self.items(path, paging, params, key=key) if len(pages) > 1 else ()
        return list({dig(item, key): item for item in chain(*pages, again)}.values())

    def pages(
        self,
        path: str,
        paging: Paging,
        params: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        json: Mapping[str, Any] | None = None,
    ) -> Iterator[tuple[PageRequest, list[Any]]]:
        """As `items`, but a page at a time, each with the request that fetches it again."""
        target = path

        def fetch(page: PageRequest) -> Reply:
            nonlocal target
            target = self._next_page(target, page.url) if page.url else path
            if json is not None:
                return self.request("POST", target, params=None if page.url else params, json={**json, **page.params})
            return self.request("GET", target, params=None if page.url else {**(params or {}), **page.params})

        return read_pages(fetch, paging, key)

    def graphql_items(
        self,
        path: str,
        query: str,
        paging: Paging,
        variables: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
    ) -> Iterator[Any]:
        """As `items`. The paging parameters are variables of the query, and the paging's paths start with `data`."""
        pages = read_pages(lambda page: self._graphql(path, query, {**(variables or {}), **page.params}), paging, key)
        return (item for _, items in pages for item in items)

    def read_each(
        self, read: Callable[[T], R], items: Iterable[T], name_of: Callable[[T], str], concurrency: int = 1
    ) -> Iterator[R]:
        """What `read` gives for each item of a list, in order, from `concurrency` threads.

        An item that cannot be read is reported and fails the run, but the other items are still read. A 404 is only a
        warning, since an item may be deleted after it was listed.
        """

        def attempt(item: T) -> tuple[T, R | PluginError]:
            try:
                return item, read(item)
            except (Permanent, Rejected) as error:
                return item, error

        failures = 0
        for item, result in parallel_map(attempt, items, concurrency):
            failures = failures + 1 if isinstance(result, Permanent) else 0
            if not isinstance(result, PluginError):
                yield result
            elif result is self._refusal:
                raise result
            elif failures == MAX_FAILURES_IN_A_ROW:
                raise Permanent(f"{failures} items in a row could not be read: {result}")
            elif isinstance(result, HttpError) and result.status == 404:
                self.ctx.warn(f"{name_of(item)} was listed, but the server no longer finds it")
            else:
                self.ctx.skip(name_of(item), result)

    @contextmanager
    def unless_hidden(self, lost: str, *, spare: str | Iterable[str] = ()) -> Iterator[None]:
        """Wrap requests for optional data, which the account may lack permission to read.

        A 403, 404 or 451 ends the block with a warning, which starts with `lost`. `spare` is as for `ctx.warn`.
        """
        try:
            yield
        except (HttpError, Forbidden) as error:
            if isinstance(error, HttpError) and error.status not in (403, 404, 451):
                raise
            self.ctx.warn(f"{lost}: {error}", spare=spare)

    @contextmanager
    def or_skip(self, what: str) -> Iterator[None]:
        """Wrap requests that later work does not depend on. If one fails, `what` is reported and the work continues."""
        try:
            yield
        except (Rejected, Forbidden, GaveUp) as error:
            self._unanswered += isinstance(error, GaveUp)
            if self._unanswered >= MAX_FAILURES_IN_A_ROW:
                raise
            self.ctx.skip(what, error)

    def probe(self, url: SecretText | str = "") -> None:
        """Raise unless the server accepts a connection. No request is sent."""
        self._transport.probe(revealed(url) or self._base_url, self._timeout)

    def error_for(self, reply: Reply) -> PluginError:
        """The error that the reply's status stands for, with the start of its body."""
        # Mask before truncating, or half of a secret would get through.
        excerpt = " ".join(self.ctx.mask(reply.content[:65536].decode(errors="replace")).split())[:200]
        message = f"{reply.asked} answered {reply.status}{': ' if excerpt else ''}{excerpt}"
        return error_for_status(reply.status, message, reply.retry_after)

    def auth_headers_of(self, auth: Auth) -> Mapping[str, str]:
        """The headers that `auth` gives. Their values are masked from now on."""
        auth_headers = auth.prove(self)
        for value in auth_headers.values():
            self.ctx.hide(value.rpartition(" ")[2])
        return auth_headers

    def _graphql(self, path: str, query: str, variables: Mapping[str, Any]) -> Reply:
        reply = self.request("POST", path, json={"query": query, "variables": variables})
        body = reply.json() if isinstance(reply.json(), dict) else {}
        if body.get("errors") or body.get("data") is None:
            said = "; ".join(str(dig(error, "message")) for error in body.get("errors") or ()) or "no data"
            raise Rejected(f"{reply.asked} answered: {self.ctx.mask(said)[:300]}")
        return reply

    def _url(self, path: str) -> str:
        return path if is_whole_url(path) else self._base_url + path

    def _next_page(self, page: str, link: str) -> str:
        here = self._url(page)
        if origin_of(link, here) != origin_of(here):
            raise Permanent(f"{SecretUrl(here)!r} says that its next page is on another host, {SecretUrl(link)!r}")
        return urljoin(here, link)

    def _auth_headers_in(self, url: str) -> Mapping[str, str]:
        pieces = urlsplit(url)
        if not (pieces.username or pieces.password) or pieces.password is None:
            return {}
        return self.auth_headers_of(Basic(unquote(pieces.username or ""), unquote(pieces.password)))

    def _current_auth_headers(self, expired: Mapping[str, str] | None = None) -> Mapping[str, str]:
        with self._login_lock:
            if not self._auth or self._logging_in:
                return {}
            if self._refusal:
                raise self._refusal
            if self._auth_headers is None or self._auth_headers is expired or time.monotonic() > self._auth.expires_at:
                self._logging_in = True
                try:
                    self._auth_headers = self.auth_headers_of(self._auth)
                except (Permanent, Rejected) as error:
                    self._refusal = Permanent(f"the login failed: {error}")
                    raise self._refusal from None
                finally:
                    self._logging_in = False
            return self._auth_headers
