"""Finds a batch's datasets in Marquez's list of a namespace, ten with each request.

The list has no filter, and may be far longer than the batch. But it is sorted by name, and a batch's names are mostly
neighbours, so a binary search finds their pages. A dataset that the search misses is asked for by name.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from meteor_tasks.plugin import parallel_map
from meteor_tasks.plugin.catalogs import JsonObject, maps_in

#: Whatever the `limit`, Marquez 0.48 to 0.51 give facets for only the first 10 datasets of a page.
PAGE_SIZE = 10


class _Span(NamedTuple):
    """Some pages, by their offsets, and the sort keys of the names that should be on them."""

    offsets: range
    keys: list[str]

    @property
    def is_worth_searching(self) -> bool:
        """Whether finding a page takes fewer requests than asking for each name would."""
        return bool(self.offsets) and len(self.keys) > len(self.offsets).bit_length()


def find_listed(read_page: Callable[[int], JsonObject], names: set[str], concurrency: int) -> dict[str, JsonObject]:
    """By name, those of the datasets that it finds. `read_page` gives the reply for an offset."""
    found: dict[str, JsonObject] = {}

    def split(span: _Span, at: int, page: JsonObject) -> list[_Span]:
        """Takes the datasets from one of the span's pages, and returns what is left on either side of it."""
        if not (datasets := maps_in(page.get("datasets"))):
            return []
        found.update((it["name"], it) for it in datasets if it["name"] in names)
        first, last = _sort_key(datasets[0]["name"]), _sort_key(datasets[-1]["name"])
        return [
            _Span(span.offsets[:at], [key for key in span.keys if key < first]),
            _Span(span.offsets[at + 1 :], [key for key in span.keys if key > last]),
        ]

    def halve(span: _Span) -> list[_Span]:
        middle = len(span.offsets) // 2
        return split(span, middle, read_page(span.offsets[middle]))

    start = read_page(0) if len(names) >= PAGE_SIZE else {}
    spans = split(_Span(range(0, start.get("totalCount", 0), PAGE_SIZE), list(map(_sort_key, names))), 0, start)
    while spans := [span for span in spans if span.is_worth_searching]:
        spans = [half for halves in parallel_map(halve, spans, concurrency) for half in halves]
    return found


def _sort_key(name: str) -> str:
    """As PostgreSQL sorts in `en_US.UTF-8`, the locale of Marquez's own database image: by letters and digits alone."""
    return re.sub(r"[\W_]", "", name).casefold()
