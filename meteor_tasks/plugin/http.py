"""The one HTTP client. It owns credentials, logins, retries, paging and what a status means."""

import base64
import itertools
import threading
import time
from collections.abc import Callable, Container, Iterator, Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, Self
from urllib.parse import urljoin

import orjson
import requests
from requests.structures import CaseInsensitiveDict

from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.errors import HttpError, Permanent, Rejected, Transient
from meteor_tasks.plugin.paging import Page, PageRequest, Paging, dig
from meteor_tasks.plugin.secrets import SecretText, SecretUrl
from meteor_tasks.plugin.transport import Reply, Transport, origin_of

MAX_REPLY_BYTES = 256 * 2**20
#: A reply may take this many times the timeout in all, however steadily it trickles in.
_SLOWEST_REPLY = 10


class HttpClient:
    """Keeps connections alive, and may be shared between threads. Get one from `ctx.http`.

    `base_url` is what paths are relative to. `headers` add to those of the config. `login` is called
    before the first request and again after a 401, and returns the headers that prove the login. Once
    refused, it is not called again, since repeated attempts lock accounts.
    With a `base_url`, no header or credential of the client's is sent to any other host.
    """

    def __init__(
        self,
        ctx: Context,
        config: Mapping[str, Any],
        *,
        base_url: SecretText | str = "",
        headers: Mapping[str, SecretText | str] | None = None,
        auth: tuple[str, str] | None = None,
        login: Callable[["HttpClient"], Mapping[str, str]] | None = None,
    ) -> None:
        self._ctx = ctx
        self._base_url = _revealed(base_url).rstrip("/")
        self._headers = {**(headers or {}), **config.get("headers", {})}
        self._auth = auth
        self._timeout: float = config.get("timeout", 30.0)
        self._login = login
        self._proof: Mapping[str, str] | None = None
        self._refusal: Exception | None = None
        self._logging_in = False
        self._login_lock = threading.RLock()
        self._transport = Transport(config, self._wait, max_bytes=MAX_REPLY_BYTES, slowest_reply=_SLOWEST_REPLY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def get(self, path: str, params: Mapping[str, Any] | None = None) -> Any:
        return self.request("GET", path, params=params).json()

    def post(self, path: str, json: Any) -> Any:
        return self.request("POST", path, json=json).json()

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
        else `HttpError`. An extractor's client waits out `Transient` errors itself, so that it keeps
        its place.
        """
        is_url = path.lower().startswith(("http://", "https://"))
        url = path if is_url else self._base_url + path
        asked = f"{method} {SecretUrl(url)!r}{'' if is_url else path}"
        if not origin_of(url)[1]:
            raise Permanent(f"{asked} could not be made: the URL has no valid host and port")
        own = dict(headers or {})
        if json is not None:
            data, own = orjson.dumps(json), {"Content-Type": "application/json", **own}

        def send(proof: Mapping[str, str]) -> Reply:
            trusted = not self._base_url or origin_of(url) == origin_of(self._base_url)
            merged = CaseInsensitiveDict({**own, **self._headers, **proof, **own} if trusted else own)
            user = (self._auth if trusted else None) or requests.utils.get_auth_from_url(url)
            if any(user) and "Authorization" not in merged:
                merged["Authorization"] = self._basic(*user)
            request = requests.Request(method, url, _encoded(merged), data=data, params=params)
            request.auth = lambda prepared: prepared  # Else a user in the URL would replace the header.
            return self._transport.exchange(request, asked, ok, timeout or self._timeout, trusted)

        def attempt() -> Reply:
            proof = self._logged_in()
            reply = send(proof)
            if reply.status == 401 and proof:
                reply = send(self._logged_in(expired=proof))
            if reply.status not in ok:
                raise self._error_for(reply)
            return reply

        return self._with_retries(attempt)

    def items(
        self, path: str, paging: Paging, params: Mapping[str, Any] | None = None, *, key: str | None = None
    ) -> Iterator[Any]:
        """Every item of a paged list. Raises if the server goes round in circles or stops short.

        With `key`, the path of an item's id, an item that turns up on two pages is given once.
        """
        request: PageRequest | None = paging.first()
        target = path
        pages: set[int] = set()
        ids: set[Any] = set()
        items_read, first_body = 0, None
        while request:
            target = self._next_page(target, request.url) if request.url else path
            reply = self.request("GET", target, params=None if request.url else {**(params or {}), **request.params})
            body = reply.json()
            if not isinstance(items := dig(body, paging.items), list):
                raise Permanent(f"{reply.asked} answered with no list at '{paging.items or '.'}'")
            mark = hash(orjson.dumps(items)) if items else hash(repr(request))
            if mark in pages:
                raise Permanent(f"{reply.asked} gave the same page twice")
            first_body = first_body if pages else body
            pages.add(mark)
            for item in items:
                if key is None:
                    yield item
                elif (id := dig(item, key)) is None:
                    raise Permanent(f"{reply.asked} answered with an item that has no '{key}'")
                elif id not in ids:
                    ids.add(id)
                    yield item
            items_read += len(items)
            repeats = items_read - len(ids) if key else 0
            request = paging.after(Page(body, reply.links, len(pages), items_read, not items, first_body, repeats))

    def probe(self, url: SecretText | str = "") -> None:
        """Raise unless the server accepts a connection. No request is sent."""
        self._transport.probe(_revealed(url) or self._base_url, self._timeout)

    def _next_page(self, page: str, link: str) -> str:
        here = page if page.lower().startswith(("http://", "https://")) else self._base_url + page
        if origin_of(link, here) != origin_of(here):
            raise Permanent(f"{SecretUrl(here)!r} says that its next page is on another host, {SecretUrl(link)!r}")
        return urljoin(here, link)

    def _basic(self, user: str, password: str) -> str:
        token = base64.b64encode(f"{user}:{password}".encode()).decode()
        self._ctx.hide(token)
        return f"Basic {token}"

    def _with_retries(self, attempt: Callable[[], Reply]) -> Reply:
        for retries in itertools.count():
            try:
                return attempt()
            except Transient as error:
                if not self._ctx.backoff:
                    raise
                if (delay := self._ctx.backoff(retries, error.retry_after)) is None:
                    raise Permanent(f"{error} (gave up after {retries} retries)") from None
                self._ctx.log.warning("%s; trying again in %.1f s", self._ctx.mask(str(error)), delay)
                self._ctx.tally.count("retries")
                self._ctx.sleep(delay)
        raise AssertionError

    def _logged_in(self, expired: Mapping[str, str] | None = None) -> Mapping[str, str]:
        with self._login_lock:
            if not self._login or self._logging_in:
                return {}
            if self._refusal:
                raise self._refusal
            if self._proof is None or self._proof is expired:
                self._logging_in = True
                try:
                    self._proof = self._login(self)
                except (Permanent, Rejected) as error:
                    self._refusal = Permanent(f"the login failed: {error}")
                    raise self._refusal from None
                finally:
                    self._logging_in = False
                for value in self._proof.values():
                    self._ctx.hide(value.rpartition(" ")[2])
            return self._proof

    def _wait(self, seconds: float) -> None:
        # A sink's client outlives the work that opened it, so only an extractor's can be stopped here.
        sleep = self._ctx.sleep if self._ctx.backoff else time.sleep
        sleep(seconds)

    def _error_for(self, reply: Reply) -> Exception:
        # Masked before it is cut, or half a secret would pass.
        excerpt = " ".join(self._ctx.mask(reply.content[:65536].decode(errors="replace")).split())[:200]
        message = f"{reply.asked} answered {reply.status}{': ' if excerpt else ''}{excerpt}"
        if reply.status in (408, 429) or reply.status >= 500:
            return Transient(message, _retry_after(reply.headers.get("Retry-After", "")))
        if reply.status in (401, 403, 407):
            return Permanent(f"{message} (check the credentials)")
        return HttpError(message, reply.status)


def _retry_after(header: str) -> float | None:
    """RFC 9110 allows whole seconds or a date."""
    try:
        if header.replace(".", "", 1).isdecimal():
            return float(header)
        moment = parsedate_to_datetime(header)
        return max(0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _revealed(text: SecretText | str) -> str:
    return text.reveal() if isinstance(text, SecretText) else text


def _encoded(headers: Mapping[str, SecretText | str]) -> dict[str, bytes]:
    """As UTF-8, which Go sends. Python's own choice, Latin-1, cannot hold all text."""
    return {name: _revealed(value).encode() for name, value in headers.items()}
