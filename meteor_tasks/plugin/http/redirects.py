"""Our rules on credentials and writes, for the redirects that requests follows."""

from collections.abc import Callable, Container
from typing import Any

from requests import PreparedRequest, Response
from requests.cookies import RequestsCookieJar, extract_cookies_to_jar, get_cookie_header
from requests.sessions import SessionRedirectMixin
from requests.utils import default_headers

from meteor_tasks import __version__
from meteor_tasks.plugin.errors import Permanent
from meteor_tasks.plugin.secrets import SecretUrl

MAX_REDIRECTS = 10
#: These go to any server.
USUAL_HEADERS = {**default_headers(), "User-Agent": f"meteor-tasks/{__version__}"}


class Exchange(SessionRedirectMixin):
    """One request and its redirects. `send` makes each of them, and reads the body of its reply.

    `cookies` are those of the server that is asked. A redirect whose status is in `ok` is not followed.
    """

    max_redirects = MAX_REDIRECTS
    trust_env = False  # `send` chooses the proxies.

    def __init__(
        self,
        request: PreparedRequest,
        send: Callable[[PreparedRequest], Response],
        cookies: RequestsCookieJar,
        asked: str,
        ok: Container[int],
    ) -> None:
        self._first, self._send, self._asked, self._ok = request, send, asked, ok
        # One jar would give a cookie to every port and subdomain of the host that set it.
        self._own_cookies, self._other_cookies = cookies, RequestsCookieJar()
        self._has_left = False

    def run(self) -> Response:
        response = self.send(self._first)
        if self.get_redirect_target(response):
            # requests needs a jar of its own, though `rebuild_auth` drops the header that it makes from it.
            self.cookies = RequestsCookieJar()
            self._first.prepare_cookies(self.cookies)
            *_, response = self.resolve_redirects(response, self._first, proxies={})
        return response

    def get_redirect_target(self, resp: Response) -> str | None:
        return None if resp.status_code in self._ok else super().get_redirect_target(resp)

    def rebuild_method(self, prepared_request: PreparedRequest, response: Response) -> None:
        """Any redirect but a 307 or a 308 turns a write into a GET, whose success would hide a lost record."""
        is_safe = response.status_code in (307, 308) and not self._is_move(self._first, prepared_request)
        if self._first.method not in ("GET", "HEAD") and not is_safe:
            there = SecretUrl(str(prepared_request.url))
            raise Permanent(f"{self._asked} was redirected ({response.status_code}) to {there!r}; use the final URL")

    def rebuild_auth(self, prepared_request: PreparedRequest, response: Response) -> None:
        """requests strips only `Authorization` on a redirect to another server, but any header or the body may hold a
        credential.
        """
        self._has_left |= self._is_move(response.request, prepared_request)
        prepared_request.prepare_headers(USUAL_HEADERS if self._has_left else self._first.headers)
        prepared_request.body = None if self._has_left else self._first.body

    def send(self, request: PreparedRequest, **_: Any) -> Response:
        jar = self._other_cookies if self._is_move(self._first, request) else self._own_cookies
        if jar:
            request = request.copy()
            given = request.headers.pop("Cookie", "")
            stored = get_cookie_header(jar, request)  # type: ignore[no-untyped-call]
            cookies = [given.decode("latin-1") if isinstance(given, bytes) else given, stored]
            if any(cookies):
                request.headers["Cookie"] = "; ".join(filter(None, cookies))
        response = self._send(request)
        if "Set-Cookie" in response.headers:
            extract_cookies_to_jar(jar, request, response.raw)  # type: ignore[no-untyped-call]
        return response

    def _is_move(self, old: PreparedRequest, new: PreparedRequest) -> bool:
        """Whether the URLs are on different servers. Going from HTTP to HTTPS on the default ports does not count."""
        return old is not new and bool(self.should_strip_auth(old.url, new.url))  # type: ignore[no-untyped-call]
