"""The ways in which APIs page. A plugin states which one its API uses; nothing is guessed.

Keys such as `items` and `total` are paths into the reply: `data.results`. An empty path is the reply itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from meteor_tasks.plugin.errors import Permanent, Transient


@dataclass(frozen=True)
class Page:
    """What has been read so far."""

    body: Any
    links: dict[str, dict[str, str]]
    pages_read: int
    items_read: int
    is_empty: bool
    first_body: Any = None
    #: How many of the items read had been on an earlier page.
    repeats: int = 0


@dataclass(frozen=True)
class PageRequest:
    params: dict[str, Any] = field(default_factory=dict)
    #: Replaces the first request's URL and parameters.
    url: str | None = None


class Paging(Protocol):
    @property
    def items(self) -> str: ...

    def first(self) -> PageRequest: ...

    def after(self, page: Page) -> PageRequest | None: ...


@dataclass(frozen=True, kw_only=True)
class _Counted:
    items: str = ""
    total: str | None = None
    size: int = 100
    #: Turns the paging parameters into those sent, for an API that wants them inside another.
    pack: Callable[[dict[str, Any]], dict[str, Any]] = dict

    def _is_last(self, page: Page) -> bool:
        """A short page is not the last: a server may give fewer items than were asked for."""
        total = dig(page.body, self.total) if self.total else None
        if not isinstance(total, int):
            return page.is_empty
        at_first = dig(page.first_body, self.total or "")
        at_first = at_first if isinstance(at_first, int) else total
        # An item that goes from an earlier page pulls an unread one across the boundary.
        if total < at_first or (page.items_read >= total and page.items_read - page.repeats < at_first):
            raise Transient("the server's list changed while its pages were read")
        if page.is_empty and page.items_read < total:
            raise Permanent(f"the server lists {total} items, but its pages end after {page.items_read}")
        return page.items_read >= total


@dataclass(frozen=True, kw_only=True)
class PageNumber(_Counted):
    param: str = "page"
    size_param: str = "page_size"
    start: int = 1

    def first(self) -> PageRequest:
        return self._request(self.start)

    def after(self, page: Page) -> PageRequest | None:
        return None if self._is_last(page) else self._request(self.start + page.pages_read)

    def _request(self, number: int) -> PageRequest:
        return PageRequest(self.pack({self.param: number, self.size_param: self.size}))


@dataclass(frozen=True, kw_only=True)
class Offset(_Counted):
    param: str = "offset"
    size_param: str = "limit"

    def first(self) -> PageRequest:
        return self._request(0)

    def after(self, page: Page) -> PageRequest | None:
        return None if self._is_last(page) else self._request(page.items_read)

    def _request(self, offset: int) -> PageRequest:
        return PageRequest(self.pack({self.param: offset, self.size_param: self.size}))


@dataclass(frozen=True, kw_only=True)
class Cursor:
    items: str = ""
    cursor: str = "next_cursor"
    param: str = "cursor"

    def first(self) -> PageRequest:
        return PageRequest()

    def after(self, page: Page) -> PageRequest | None:
        cursor = dig(page.body, self.cursor)
        return PageRequest({self.param: cursor}) if cursor else None


@dataclass(frozen=True, kw_only=True)
class LinkHeader:
    items: str = ""

    def first(self) -> PageRequest:
        return PageRequest()

    def after(self, page: Page) -> PageRequest | None:
        return PageRequest(url=page.links["next"]["url"]) if "next" in page.links else None


def dig(body: Any, path: str) -> Any:
    for key in filter(None, path.split(".")):
        body = body.get(key) if isinstance(body, dict) else None
    return body
