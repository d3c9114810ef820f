"""The `include` and `exclude` keys, which every extractor of a data store shares."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from marshmallow import fields

from meteor_tasks.plugin.config import Config
from meteor_tasks.plugin.errors import ConfigError
from meteor_tasks.plugin.naming import dotted


def selection_field(verb: str, *levels: str, **others: fields.Field[Any]) -> fields.Nested:
    """`include = selection_field("include", "databases", "schemas", "tables")`, outermost level first."""
    outcome = "Only these" if verb == "include" else "Leave out these"
    lists: dict[str, fields.Field[Any]] = {
        level: fields.List(fields.String(), metadata={"doc": f"{outcome} {level}, as names or globs."})
        for level in levels
    }
    return fields.Nested(Config.from_dict(lists | others), load_default=dict)


class Selection:
    """Decides what is read. `exclude` wins over `include`, and names are case-sensitive.

    A pattern is tried against the bare name and against the name qualified by its parents, so `orders`,
    `sales.orders`, `shop.orders` and `shop.sales.orders` all match one table.
    """

    def __init__(self, config: Mapping[str, Any], *levels: str) -> None:
        self._levels = levels
        self._include = [config["include"].get(level, []) for level in levels]
        self._exclude = [config["exclude"].get(level, []) for level in levels]
        self._unmatched = [set(patterns) for patterns in self._include]

    def allows(self, *path: str) -> bool:
        """Whether to read a database `allows(db)`, a schema `allows(db, schema)`, and so on down."""
        for depth in range(len(path)):
            include, exclude = self._include[depth], self._exclude[depth]
            if not include and not exclude:
                continue
            spellings = _spellings(path[: depth + 1])
            matched = _matching(include, spellings)
            self._unmatched[depth] -= matched
            if (include and not matched) or _matching(exclude, spellings):
                return False
        return True

    def names(self, *path: str) -> bool:
        """Whether `include` asks for this by name, not by a glob."""
        return not _spellings(path).isdisjoint(self._include[len(path) - 1])

    def require_matches(self) -> None:
        """Call it once all names have been through `allows`: a misspelt `include` must not look like success."""
        for level, patterns in zip(self._levels, self._unmatched, strict=True):
            if patterns:
                raise ConfigError(f"include.{level}: nothing matches {', '.join(sorted(patterns))}")


def _spellings(path: tuple[str, ...]) -> set[str]:
    forms = [path[start:] for start in range(len(path))] + ([(path[0], path[-1])] if len(path) > 2 else [])
    return {".".join(form) for form in forms} | {dotted(*form) for form in forms}


def _matching(patterns: list[str], spellings: set[str]) -> set[str]:
    # A glob sees only the spellings with as many dots as it has: `tmp*` is no table of a schema `tmp`.
    bare = min(spellings, key=len)
    return {
        pattern
        for pattern in patterns
        if pattern in spellings
        or fnmatchcase(bare, pattern)
        or any(fnmatchcase(name, pattern) for name in spellings if name.count(".") == pattern.count("."))
    }
