"""The `include` and `exclude` keys, which every extractor of a data store shares."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from marshmallow import fields

from meteor_tasks.model.patterns import patterns_matching, spellings_of
from meteor_tasks.plugin.config import BaseConfig
from meteor_tasks.plugin.errors import ConfigError

T = TypeVar("T")


def selection_fields(*levels: str) -> tuple[fields.Nested, fields.Nested]:
    """`include, exclude = selection_fields("databases", "schemas", "tables")`, outermost level first."""
    return selection_field("include", *levels), selection_field("exclude", *levels)


def selection_field(verb: str, *levels: str, **others: fields.Field[Any]) -> fields.Nested:
    """One of the two, where they differ."""
    outcome = "Only these" if verb == "include" else "Leave out these"
    lists: dict[str, fields.Field[Any]] = {}
    for level in levels:
        doc = f"{outcome} {level.replace('_', ' ')}, as names or globs."
        lists[level] = fields.List(fields.String(), metadata={"doc": doc})
    return fields.Nested(BaseConfig.from_dict(lists | others), load_default=dict)


class Selection:
    """Decides what is read. `exclude` wins over `include`, and names are case-sensitive.

    A pattern is tried against the bare name and against the name qualified by its parents, so `orders`,
    `sales.orders`, `shop.orders` and `shop.sales.orders` all match one table.
    """

    def __init__(self, config: Mapping[str, Any], *levels: str) -> None:
        self._levels = levels
        self._include = [frozenset(config["include"].get(level, ())) for level in levels]
        self._exclude = [frozenset(config["exclude"].get(level, ())) for level in levels]
        self._unmatched = [set(patterns) for patterns in self._include]

    def allows(self, *path: str) -> bool:
        """Whether to read a database `allows(db)`, a schema `allows(db, schema)`, and so on down."""
        for depth in range(len(path)):
            include, exclude = self._include[depth], self._exclude[depth]
            if not include and not exclude:
                continue
            matched = patterns_matching(include, path[: depth + 1])
            self._unmatched[depth] -= matched
            if (include and not matched) or patterns_matching(exclude, path[: depth + 1]):
                return False
        return True

    def filter(self, items: Iterable[T], path_of: Callable[[T], str | tuple[str, ...]]) -> Iterator[T]:
        """The items of a whole list whose name or path it `allows`. At their end it calls `require_matches`."""
        for item in items:
            path = path_of(item)
            if self.allows(*([path] if isinstance(path, str) else path)):
                yield item
        self.require_matches()

    def names(self, *path: str) -> bool:
        """Whether `include` asks for this by name, not by a glob."""
        return not self._include[len(path) - 1].isdisjoint(spellings_of(path))

    def require_matches(self) -> None:
        """Call it once all names have been through `allows`: a misspelt `include` must not look like success."""
        for level, patterns in zip(self._levels, self._unmatched, strict=True):
            if patterns:
                raise ConfigError(f"include.{level}: nothing matches {', '.join(sorted(patterns))}")
