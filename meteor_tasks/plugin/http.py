"""The one HTTP client. It owns timeouts, TLS, redirects, logins, rate limits, paging and what a status means."""

import itertools
import socket
import ssl
import threading
import time
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Self
from urllib.parse import urljoin, urlsplit

import orjson
import requests
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict

from meteor_tasks import __version__
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.errors import HttpError, Permanent, Transient
from meteor_tasks.plugin.paging import Page, PageRequest, Paging, dig
from meteor_tasks.plugin.secrets import SecretText, SecretUrl

MAX_REPLY_BYTES = 256 * 2**20
MAX_REDIRECTS = 10
#: A reply may take this many times the timeout in all, however steadily it trickles in.
_SLOWEST_REPLY = 10


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    content: bytes
    links: dict[str, dict[str, str]]
    #: The request, in words that are safe to show.
    asked: str

    def json(self) -> Any:
        """None for an empty body."""
        try:
            return orjson.loads(self.content) if self.content.strip() else None
        except orjson.JSONDecodeError:
            kind = self.headers.get("Content-Type", "no content type")
            raise Permanent(f"{self.asked} did not answer with JSON ({kind})") from None


class HttpClient:
    """Keeps connections alive, and may be shared between threads. Get one from `ctx.http`.

    `base_url` is what paths are relative to. `headers` add to those of the config. `login` is called
    before the first request and again after a 401, and returns the headers that prove the login.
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
        self._verify = str(config["ca_file"]) if config.get("ca_file") else None
        self._interval = 1 / config["requests_per_second"] if config.get("requests_per_second") else 0
        self._next_turn = 0.0
        self._login = login
        self._proof: Mapping[str, str] | None = None
        self._logging_in = False
        self._login_lock = threading.RLock()
        self._turn_lock = threading.Lock()
        self._environments: dict[tuple[str, ...], Any] = {}
        self._session = requests.Session()
        self._session.trust_env = False  # Proxies are looked up once a host, and `.netrc` never.
        self._session.headers["User-Agent"] = f"meteor-tasks/{__version__}"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=128))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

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
        own = dict(headers or {})
        if json is not None:
            data, own = orjson.dumps(json), {"Content-Type": "application/json", **own}

        def send(proof: Mapping[str, str]) -> Reply:
            trusted = not self._base_url or _origin(url) == _origin(self._base_url)
            merged = CaseInsensitiveDict({**own, **self._headers, **proof, **own} if trusted else own)
            request = requests.Request(method, url, _encoded(merged), data=data, params=params)
            if "Authorization" in merged:
                request.auth = lambda prepared: prepared  # Else a user in the URL would replace the header.
            elif trusted:
                request.auth = self._auth
            return self._exchange(request, asked, ok, timeout or self._timeout)

        def attempt() -> Reply:
            proof = self._logged_in()
            reply = send(proof)
            if reply.status == 401 and proof:
                reply = send(self._logged_in(expired=proof))
            if reply.status not in ok:
                raise self._error_for(reply)
            return reply

        return self._with_retries(attempt)

    def items(self, path: str, paging: Paging, params: Mapping[str, Any] | None = None) -> Iterator[Any]:
        """Every item of a paged list. Raises if the server goes round in circles or stops short."""
        request: PageRequest | None = paging.first()
        seen: set[int] = set()
        pages_read = items_read = 0
        while request:
            query = None if request.url else {**(params or {}), **request.params}
            target = urljoin(self._base_url + path, request.url) if request.url else path
            reply = self.request("GET", target, params=query)
            body = reply.json()
            if not isinstance(items := dig(body, paging.items), list):
                raise Permanent(f"{reply.asked} answered with no list at '{paging.items or '.'}'")
            mark = hash(orjson.dumps(items)) if items else hash(repr(request))
            if mark in seen:
                raise Permanent(f"{reply.asked} gave the same page twice")
            seen.add(mark)
            yield from items
            pages_read, items_read = pages_read + 1, items_read + len(items)
            request = paging.after(Page(body, reply.links, pages_read, items_read, not items))

    def probe(self, url: SecretText | str = "") -> None:
        """Raise unless the server accepts a connection. No request is sent."""
        target = _revealed(url) or self._base_url
        scheme, host, port = _origin(target)
        try:
            if proxy := requests.utils.select_proxy(target, self._environment(target)["proxies"]):
                scheme, host, port = _origin(proxy)
            with socket.create_connection((host, int(port)), self._timeout) as connection:
                if scheme == "https":
                    trusted = self._environment(target)["verify"]
                    tls = ssl.create_default_context(
                        cafile=requests.utils.DEFAULT_CA_BUNDLE_PATH if trusted is True else trusted
                    )
                    tls.wrap_socket(connection, server_hostname=host).close()
        except OSError as error:
            raise Transient(f"cannot reach {SecretUrl(target)!r}: {error}") from None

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
            if self._proof is None or self._proof is expired:
                self._logging_in = True
                try:
                    self._proof = self._login(self)
                finally:
                    self._logging_in = False
                for value in self._proof.values():
                    self._ctx.hide(value.rpartition(" ")[2])
            return self._proof

    def _exchange(self, request: requests.Request, asked: str, ok: Container[int], timeout: float) -> Reply:
        """One request and its redirects."""
        try:
            prepared = self._session.prepare_request(request)
            for _ in range(MAX_REDIRECTS):
                self._wait_for_turn()
                url = str(prepared.url)
                adapter = self._session.get_adapter(url)
                with adapter.send(prepared, timeout=timeout, **self._environment(url)) as response:
                    self._session.cookies.update(response.cookies)
                    content = _read(response, asked, time.monotonic() + _SLOWEST_REPLY * timeout)
                if not response.is_redirect or response.status_code in ok:
                    return Reply(response.status_code, response.headers, content, response.links, asked)
                prepared = self._redirected(prepared, response, asked)
        except (
            requests.ConnectionError,
            requests.Timeout,
            requests.exceptions.ChunkedEncodingError,
        ) as error:
            cause = _root_cause(error)
            kind = Permanent if isinstance(cause, ssl.SSLCertVerificationError) else Transient
            raise kind(f"{asked} failed: {cause}") from None
        except (requests.RequestException, ValueError) as error:
            # Its message would quote the URL or the header.
            raise Permanent(f"{asked} could not be made: {type(error).__name__}") from None
        raise Permanent(f"{asked} was redirected more than {MAX_REDIRECTS} times")

    def _redirected(
        self, prepared: requests.PreparedRequest, response: requests.Response, asked: str
    ) -> requests.PreparedRequest:
        here = str(prepared.url)
        there = urljoin(here, response.headers["Location"])
        stays = _origin(there) in (_origin(here), ("https", _origin(here)[1], "443"))
        if prepared.method in ("GET", "HEAD") and not stays:
            return self._session.prepare_request(requests.Request(prepared.method, there))
        # Any other redirect turns a write into a GET, whose success would hide a lost record.
        if prepared.method not in ("GET", "HEAD") and not (stays and response.status_code in (307, 308)):
            raise Permanent(
                f"{asked} was redirected ({response.status_code}) to {SecretUrl(there)!r}; use the final URL"
            )
        following = prepared.copy()
        following.prepare_url(there, None)
        return following

    def _environment(self, url: str) -> Any:
        origin = _origin(url)
        if origin not in self._environments:
            with requests.Session() as session:
                self._environments[origin] = session.merge_environment_settings(url, {}, True, self._verify, None)
        return self._environments[origin]

    def _wait_for_turn(self) -> None:
        if self._interval:
            with self._turn_lock:
                turn = max(self._next_turn, time.monotonic())
                self._next_turn = turn + self._interval
            time.sleep(max(0, turn - time.monotonic()))

    def _error_for(self, reply: Reply) -> Exception:
        # Masked before it is cut, or half a secret would pass.
        excerpt = " ".join(self._ctx.mask(reply.content[:65536].decode(errors="replace")).split())[:200]
        message = f"{reply.asked} answered {reply.status}{': ' if excerpt else ''}{excerpt}"
        if reply.status in (408, 429) or reply.status >= 500:
            return Transient(message, _retry_after(reply.headers.get("Retry-After", "")))
        if reply.status in (401, 403, 407):
            return Permanent(f"{message} (check the credentials)")
        return HttpError(message, reply.status)


def _read(response: requests.Response, asked: str, deadline: float) -> bytes:
    content = bytearray()
    for piece in response.iter_content(65536):
        content += piece
        if len(content) > MAX_REPLY_BYTES:
            raise Permanent(f"{asked} answered with more than {MAX_REPLY_BYTES >> 20} MiB")
        if time.monotonic() > deadline:
            raise Transient(f"{asked} took too long to answer")
    return bytes(content)


def _retry_after(header: str) -> float | None:
    """RFC 9110 allows whole seconds or a date."""
    try:
        if header.replace(".", "", 1).isdecimal():
            return float(header)
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    except ValueError:
        return None


def _root_cause(error: BaseException) -> BaseException:
    """The outer errors of requests and urllib3 quote the URL's path and query."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error


def _origin(url: str) -> tuple[str, str, str]:
    pieces = urlsplit(url)
    return pieces.scheme, pieces.hostname or "", str(pieces.port or (443 if pieces.scheme == "https" else 80))


def _revealed(text: SecretText | str) -> str:
    return text.reveal() if isinstance(text, SecretText) else text


def _encoded(headers: Mapping[str, SecretText | str]) -> dict[str, bytes]:
    """As UTF-8, which Go sends. Python's own choice, Latin-1, cannot hold all text."""
    return {name: _revealed(value).encode() for name, value in headers.items()}
