"""The wire under the HTTP client: connections, proxies, TLS, redirects, the rate limit and the size of a reply."""

import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

import orjson
import requests
import urllib3
from requests.adapters import HTTPAdapter

from meteor_tasks import __version__
from meteor_tasks.plugin.errors import Permanent, Transient
from meteor_tasks.plugin.secrets import SecretUrl

MAX_REDIRECTS = 10
_BROKEN_CONNECTION = (
    requests.ConnectionError,
    requests.Timeout,
    urllib3.exceptions.ProtocolError,
    urllib3.exceptions.ReadTimeoutError,
    urllib3.exceptions.SSLError,
)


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


class Transport:
    """Keeps connections alive, and may be shared between threads. It judges no status but a redirect."""

    def __init__(
        self, config: Mapping[str, Any], sleep: Callable[[float], object], *, max_bytes: int, slowest_reply: float
    ) -> None:
        self._sleep, self._max_bytes, self._slowest_reply = sleep, max_bytes, slowest_reply
        self._verify = str(config["ca_file"]) if config.get("ca_file") else None
        self._interval = 1 / config["requests_per_second"] if config.get("requests_per_second") else 0
        self._next_turn = 0.0
        self._turn_lock = threading.Lock()
        self._environments: dict[tuple[str, ...], Any] = {}
        self._session = requests.Session()
        self._session.trust_env = False  # Proxies are looked up once a host, and `.netrc` never.
        self._session.headers["User-Agent"] = f"meteor-tasks/{__version__}"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=128))

    def close(self) -> None:
        self._session.close()

    def probe(self, target: str, timeout: float) -> None:
        """Raise unless the server accepts a connection. No request is sent."""
        scheme, host, port = origin_of(target)
        try:
            if proxy := requests.utils.select_proxy(target, self._environment(target)["proxies"]):
                scheme, host, port = origin_of(proxy)
            with socket.create_connection((host, int(port)), timeout) as connection:
                if scheme == "https":
                    trusted = self._environment(target)["verify"]
                    tls = ssl.create_default_context(
                        cafile=requests.utils.DEFAULT_CA_BUNDLE_PATH if trusted is True else trusted
                    )
                    tls.wrap_socket(connection, server_hostname=host).close()
        except OSError as error:
            kind = Permanent if isinstance(error, ssl.SSLCertVerificationError | FileNotFoundError) else Transient
            raise kind(f"cannot reach {SecretUrl(target)!r}: {error}") from None

    def exchange(
        self, request: requests.Request, asked: str, ok: Container[int], timeout: float, trusted: bool
    ) -> Reply:
        """One request and its redirects. Only a `trusted` one carries the session's cookies."""
        unrelated = sys.exception()
        try:
            prepared = self._session.prepare_request(request) if trusted else self._anonymous(request)
            for _ in range(MAX_REDIRECTS):
                self._wait_for_turn()
                url = str(prepared.url)
                adapter = self._session.get_adapter(url)
                with adapter.send(prepared, timeout=timeout, **self._environment(url)) as response:
                    self._session.cookies.update(response.cookies)
                    content = self._read(response, asked, time.monotonic() + self._slowest_reply * timeout)
                if not response.is_redirect or response.status_code in ok:
                    return Reply(response.status_code, response.headers, content, response.links, asked)
                prepared = self._redirected(prepared, response, asked)
        except _BROKEN_CONNECTION as error:
            cause = _root_cause(error, unrelated)
            kind = Permanent if isinstance(cause, ssl.SSLCertVerificationError) else Transient
            raise kind(f"{asked} failed: {cause}") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            # Its message would quote the URL or the header.
            raise Permanent(f"{asked} could not be made: {type(error).__name__}") from None
        except OSError as error:  # There is no such `ca_file`.
            raise Permanent(f"{asked} could not be made: {error}") from None
        raise Permanent(f"{asked} was redirected more than {MAX_REDIRECTS} times")

    def _redirected(
        self, prepared: requests.PreparedRequest, response: requests.Response, asked: str
    ) -> requests.PreparedRequest:
        here = str(prepared.url)
        there = urljoin(here, response.headers["Location"])
        host = origin_of(here)[1]
        move = origin_of(here), origin_of(there)
        stays = move[0] == move[1] or move == (("http", host, "80"), ("https", host, "443"))
        if prepared.method in ("GET", "HEAD") and not stays:
            return self._anonymous(requests.Request(prepared.method, there))
        # Any other redirect turns a write into a GET, whose success would hide a lost record.
        if prepared.method not in ("GET", "HEAD") and not (stays and response.status_code in (307, 308)):
            raise Permanent(
                f"{asked} was redirected ({response.status_code}) to {SecretUrl(there)!r}; use the final URL"
            )
        following = prepared.copy()
        following.prepare_url(there, None)
        return following

    def _anonymous(self, request: requests.Request) -> requests.PreparedRequest:
        """Without the session's cookies, which go to every port and subdomain of the host that set them."""
        request.headers = {**self._session.headers, **request.headers}
        return request.prepare()

    def _environment(self, url: str) -> Any:
        origin = origin_of(url)
        if origin not in self._environments:
            with requests.Session() as session:
                self._environments[origin] = session.merge_environment_settings(url, {}, True, self._verify, None)
        return self._environments[origin]

    def _wait_for_turn(self) -> None:
        if self._interval:
            with self._turn_lock:
                turn = max(self._next_turn, time.monotonic())
                self._next_turn = turn + self._interval
            self._sleep(max(0, turn - time.monotonic()))

    def _read(self, response: requests.Response, asked: str, deadline: float) -> bytes:
        content = bytearray()
        # `iter_content` would wait for a whole piece, however slowly it came.
        while piece := response.raw.read1(65536, decode_content=True):
            content += piece
            if len(content) > self._max_bytes:
                raise Permanent(f"{asked} answered with more than {self._max_bytes >> 20} MiB")
            if time.monotonic() > deadline:
                raise Transient(f"{asked} took too long to answer")
        return bytes(content)


def origin_of(url: str, base: str = "") -> tuple[str, str, str]:
    """Scheme, host and port. The host is empty if the URL is malformed."""
    try:
        pieces = urlsplit(urljoin(base, url))
        return pieces.scheme, pieces.hostname or "", str(pieces.port or (443 if pieces.scheme == "https" else 80))
    except ValueError:
        return "", "", "0"


def _root_cause(error: BaseException, unrelated: BaseException | None) -> BaseException:
    """The outer errors of requests and urllib3 quote the URL's path and query."""
    while (cause := error.__cause__ or error.__context__) and cause is not unrelated:
        error = cause
    return error
