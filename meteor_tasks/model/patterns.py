"""The one rule by which `include`, `annotate` and `meteor check` match a name or a glob. The last two take URNs too."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from itertools import combinations, pairwise
from typing import NamedTuple

from meteor_tasks.model.facts import table_path_of
from meteor_tasks.model.record import Entity
from meteor_tasks.model.urns import dotted, parse_urn

_WILDCARD = re.compile(r"[*?[]")
#: Globs, each with its pattern's number.
_Globs = list[tuple[int, re.Pattern[str]]]


class Names(NamedTuple):
    urn: str
    #: Its database and schema, as far as it has them.
    parents: tuple[str, ...]
    #: Its name and, where that is another, the name in its URN or the name of the table that it builds.
    own: set[str]

    @classmethod
    def of(cls, entity: Entity) -> "Names":
        if not ((urn := parse_urn(entity.urn)) and urn.describes_table):
            return cls.in_urn(entity.urn, entity.name)
        path = table_path_of(entity)
        return cls(entity.urn, path[:-1], {entity.name, path[-1]})

    @classmethod
    def in_urn(cls, urn: str, name: str) -> "Names":
        """For any entity but one that describes a table. The tables of a schema share the work of parsing."""
        start, dot, last = urn.rpartition(".")
        is_plain = dot and last.isidentifier()
        if not (path := _path_in(f"{start}.x" if is_plain else urn)):
            return cls(urn, (), {name})
        return cls(urn, path[:-1], {name, path[-1][:-1] + last if is_plain else path[-1]})


class Patterns:
    """Exact names are looked up, and the globs that could match are chosen once for each schema."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact: dict[str, list[int]] = {}
        self._name_globs: list[tuple[int, str]] = []
        self._urn_globs: list[tuple[int, str]] = []
        for number, pattern in enumerate(patterns):
            self._exact.setdefault(pattern, []).append(number)
            if is_glob(pattern):
                (self._urn_globs if pattern.startswith("urn:") else self._name_globs).append((number, pattern))
        self._last_names = {pattern.rpartition(".")[2] for pattern in self._exact}
        self._under = lru_cache(4096)(self._globs_under)
        self._after = lru_cache(4096)(self._globs_after)

    def matching(self, names: Names) -> list[int]:
        """The numbers of the patterns, in order."""
        urn, parents, own = names
        found = set(self._exact.get(urn, ()))
        if self._urn_globs:
            stem = urn[: max(urn.rfind("."), urn.rfind(":"), 0)]
            found.update(number for number, glob in self._after(stem) if glob.match(urn))
        for name in own:
            if name in self._last_names or not name.isidentifier():
                found.update(number for text in spellings_of((*parents, name)) for number in self._exact.get(text, ()))
            for number, glob in self._under(parents, "." in name):
                if glob.match(name):
                    found.add(number)
        return sorted(found)

    def _globs_under(self, parents: tuple[str, ...], has_dot: bool) -> _Globs:
        """What is left of each glob for the name itself. One that needs a dot is of no use for a name without."""
        return [
            (number, _compiled(last))
            for *outer, _ in _forms((*parents, ""))
            for number, pattern in self._name_globs
            for *globs, last in _cuts(pattern, len(outer) + 1)
            if (has_dot or "." not in last or "[" in last) and all(map(fnmatchcase, outer, globs))
        ]

    def _globs_after(self, stem: str) -> _Globs:
        """Those that a URN which starts so could match."""
        starts = ((number, pattern, _WILDCARD.split(pattern, 1)[0]) for number, pattern in self._urn_globs)
        return [(n, _compiled(glob)) for n, glob, start in starts if start.startswith(stem) or stem.startswith(start)]


def is_glob(pattern: str) -> bool:
    return bool(_WILDCARD.search(pattern))


@lru_cache(4096)
def _compiled(glob: str) -> re.Pattern[str]:
    return re.compile(translate(glob))


def _forms(path: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [path[start:] for start in range(len(path))] + ([(path[0], path[-1])] if len(path) > 2 else [])


def spellings_of(path: tuple[str, ...]) -> set[str]:
    return {join(*form) for form in _forms(path) for join in (dotted, lambda *names: ".".join(names))}


def patterns_matching(patterns: frozenset[str], path: tuple[str, ...]) -> set[str]:
    """A glob is matched level by level: `tmp*` is no table of a schema `tmp`, and `shop.*` takes `fs.files`."""
    exact = spellings_of(path) & patterns if patterns else set()
    return exact | {
        pattern
        for pattern in _globs_among(patterns)
        if any(all(map(fnmatchcase, form, globs)) for form in _forms(path) for globs in _cuts(pattern, len(form)))
    }


@lru_cache(64)
def _globs_among(patterns: frozenset[str]) -> list[str]:
    """A recipe may list thousands of exact names, which need only be looked up."""
    return list(filter(is_glob, patterns))


@lru_cache(4096)
def _cuts(pattern: str, levels: int) -> list[list[str]]:
    """Each way to read a glob as so many levels, since a name may hold dots too."""
    if not is_glob(pattern):
        return []
    dots = [at for at, char in enumerate(pattern) if char == "."]
    edges = [(-1, *cut, len(pattern)) for cut in combinations(dots, levels - 1)]
    return [[pattern[start + 1 : end] for start, end in pairwise(each)] for each in edges]


@lru_cache(4096)
def _path_in(urn: str) -> tuple[str, ...]:
    return parsed.path if (parsed := parse_urn(urn)) else ()
