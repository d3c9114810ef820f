"""The wire under the HTTP client: connections, proxies, TLS, the rate limit and the size of a reply."""

import ipaddress
import os
import socket
import ssl
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.cookies import RequestsCookieJar

from meteor_tasks.plugin.errors import Permanent, Transient
from meteor_tasks.plugin.http.redirects import MAX_REDIRECTS, USUAL_HEADERS, Exchange
from meteor_tasks.plugin.http.reply import Reply
from meteor_tasks.plugin.http.urls import origin_of
from meteor_tasks.plugin.secrets import SecretUrl

_IN_MEMORY_BYTES = 16 * 2**20
_BROKEN_CONNECTION = (
    requests.ConnectionError,
    requests.Timeout,
    urllib3.exceptions.ProtocolError,
    urllib3.exceptions.ReadTimeoutError,
    urllib3.exceptions.SSLError,
)


class _Adapter(HTTPAdapter):
    """Trusts the certificates in `bundle`, a file or a folder; without one, the system's and certifi's."""

    def __init__(self, bundle: str) -> None:
        super().__init__(pool_maxsize=128)
        self._bundle = bundle
        self.tls_name: str | None = None

    @cached_property
    def tls(self) -> ssl.SSLContext:
        try:
            version = Path(self._bundle).stat().st_mtime_ns if self._bundle else ssl.get_default_verify_paths()
            return _trusting(self._bundle, version)
        except OSError as error:
            raise Permanent(f"the certificates in {self._bundle} cannot be used: {error.strerror or error}") from None

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, verify, cert)
        if host["scheme"] != "https":
            return host, options
        # urllib3 would otherwise overwrite the context's own mode.
        ours = {"ssl_context": self.tls, "cert_reqs": self.tls.verify_mode.name}
        return host, {**options, **ours, "server_hostname": self.tls_name}

    def cert_verify(self, *_: Any) -> None:
        """requests would add certifi's certificates to each connection, whatever `bundle` says."""


class Transport:
    """Keeps connections alive, and may be shared between threads. It does not interpret statuses."""

    def __init__(
        self, config: Mapping[str, Any], sleep: Callable[[float], object], *, max_bytes: int, slowest_reply: float
    ) -> None:
        self._sleep, self._max_bytes, self._slowest_reply = sleep, max_bytes, slowest_reply
        bundle = config.get("ca_file") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        self._adapter = _Adapter(str(bundle or ""))
        self._interval = 1 / config["requests_per_second"] if config.get("requests_per_second") else 0
        self._next_turn = 0.0
        self._turn_lock = threading.Lock()
        self._proxies: dict[tuple[str, ...], dict[str, str]] = {}
        self._proxy: str | None = None
        self._cookies = RequestsCookieJar()

    def set_route(self, tls: ssl.SSLContext | None, tls_name: str | None, proxy: str | None) -> None:
        """Call it before the first request. `HttpClient` describes the arguments."""
        if tls:
            self._adapter.tls = tls
        self._adapter.tls_name, self._proxy = tls_name, proxy

    def close(self) -> None:
        self._adapter.close()

    def probe(self, target: str, timeout: float) -> None:
        """Raise unless the server accepts a connection. No request is sent."""
        scheme, host, port = origin_of(target)
        try:
            if proxy := requests.utils.select_proxy(target, self._proxies_for(target)):
                scheme, host, port = origin_of(proxy)
            with socket.create_connection((host, int(port)), timeout) as connection:
                if scheme == "https":
                    self._adapter.tls.wrap_socket(connection, server_hostname=self._adapter.tls_name or host).close()
        except OSError as error:
            kind = Permanent if isinstance(error, ssl.SSLCertVerificationError | FileNotFoundError) else Transient
            raise kind(f"cannot reach {SecretUrl(target)!r}: {error}") from None

    def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        params: Any,
        data: bytes | None,
        asked: str,
        ok: Container[int],
        timeout: float,
        trusted: bool,
    ) -> Reply:
        """One request and its redirects. Only a `trusted` one carries the cookies of earlier replies."""
        # As UTF-8, which Go sends. Python's own choice, Latin-1, cannot hold all text.
        encoded = {name: text.encode() for name, text in headers.items()}
        content = b""

        def send(request: requests.PreparedRequest) -> requests.Response:
            nonlocal content
            self._wait_for_turn()
            proxies = self._proxies_for(str(request.url))
            with self._adapter.send(request, stream=True, timeout=timeout, proxies=proxies) as response:
                content = self._read(response, asked, time.monotonic() + self._slowest_reply * timeout)
            return response

        unrelated = sys.exception()
        try:
            # A Session would add cookies, and a login from the URL or `.netrc`. It also takes longer than sending does.
            request = requests.PreparedRequest()
            request.prepare_method(method)
            request.prepare_url(url, params or "")
            request.prepare_headers(USUAL_HEADERS | encoded)
            request.prepare_body(data, None)
            response = Exchange(request, send, self._cookies if trusted else RequestsCookieJar(), asked, ok).run()
        except requests.TooManyRedirects:
            raise Permanent(f"{asked} was redirected more than {MAX_REDIRECTS} times") from None
        except _BROKEN_CONNECTION as error:
            cause = _root_cause(error, unrelated)
            # When a proxy refuses a tunnel, its status is only in the error's text.
            is_final = isinstance(cause, ssl.SSLCertVerificationError) or "Tunnel connection failed: 407" in str(cause)
            kind = Permanent if is_final else Transient
            raise kind(f"{asked} failed: {cause}") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            # Its message would quote the URL or the header.
            raise Permanent(f"{asked} could not be made: {type(error).__name__}") from None
        return Reply(response.status_code, response.headers, content, response.links, asked)

    def _proxies_for(self, url: str) -> dict[str, str]:
        if self._proxy:
            return {"all": self._proxy}
        origin = origin_of(url)
        if origin not in self._proxies:
            self._proxies[origin] = {} if _is_loopback(origin[1]) else requests.utils.get_environ_proxies(url)
        return self._proxies[origin]

    def _wait_for_turn(self) -> None:
        if self._interval:
            with self._turn_lock:
                turn = max(self._next_turn, time.monotonic())
                self._next_turn = turn + self._interval
            self._sleep(max(0, turn - time.monotonic()))

    def _read(self, response: requests.Response, asked: str, deadline: float) -> bytes:
        # A large reply is spooled to disk, so that several oversized replies cannot fill the memory.
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as content:
            # `iter_content` would wait for a whole piece, however slowly it came.
            while piece := response.raw.read1(65536, decode_content=True):
                try:
                    content.write(piece)
                except OSError as error:
                    raise Permanent(
                        f"the reply to {asked} cannot be kept in a temporary file: {error.strerror}"
                    ) from None
                if content.tell() > self._max_bytes:
                    raise Permanent(f"{asked} answered with more than {self._max_bytes >> 20} MiB")
                if time.monotonic() > deadline:
                    raise Transient(f"{asked} took too long to answer")
            content.seek(0)
            return content.read()


@lru_cache(8)
def _trusting(bundle: str, version: object) -> ssl.SSLContext:
    """Each part has its own client, and loading the usual certificates takes as long as a hundred requests."""
    if not bundle:
        context = ssl.create_default_context()
        context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
        return context
    is_folder = Path(bundle).is_dir()
    return ssl.create_default_context(cafile=None if is_folder else bundle, capath=bundle if is_folder else None)


def _is_loopback(host: str) -> bool:
    """A proxy would resolve a loopback host to itself, and would see the credentials needlessly."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def _root_cause(error: BaseException, unrelated: BaseException | None) -> BaseException:
    """The outer errors of requests and urllib3 quote the URL's path and query."""
    while (cause := error.__cause__ or error.__context__) and cause is not unrelated:
        error = cause
    return error
