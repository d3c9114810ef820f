"""What tracing knows of a table, a subquery or a join: its columns, and where each one's values come from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple, cast

from meteor_tasks.sql.reference import TableRef

#: A column of a table. None among a value's origins stands for a source that could not be worked out.
#: A third item, `COUNTED` or `PICKS`, says that the column's own values do not reach the value.
Origin = tuple[TableRef, str] | tuple[TableRef, str, str] | None
Origins = frozenset[Origin]

NONE: Origins = frozenset()
UNKNOWN: Origins = frozenset({None})
#: The column is only counted or tested, as in `count(a)` and `a IS NULL`.
COUNTED = "counted"
#: The column picks the rows of a subquery that the value is taken from.
PICKS = "picks"


class Value(NamedTuple):
    origins: Origins = NONE
    #: Its fields, if it is a row or a struct, or an array of those, that the query itself put together.
    fields: "Relation | None" = None

    def as_rows(self) -> "Relation":
        """Its fields as columns, whether or not they are known."""
        return self.fields or Relation.unlisted(self.origins)


@dataclass(slots=True)
class TracedColumn:
    """Never changed once it is made. It is not `frozen`, since that takes four times as long to make."""

    #: Empty if the query gives it no name.
    name: str
    key: str
    value: Value
    #: Whether it is a table's own column, so that a mention of it counts as a use. In SQL that is run again, it still
    #: is after a `*` has passed it on.
    is_stored: bool = False

    def joined_by(self, other: Value) -> "TracedColumn":
        """The column once it also holds the other value, as in a union."""
        return TracedColumn(self.name, self.key, either(self.value, other))


@dataclass(slots=True, frozen=True)
class Rest:
    """Columns whose names and number are not known: a table's, or those of a function of `origins`."""

    table: TableRef | None = None
    origins: Origins = NONE
    #: The keys of columns that it is known not to have.
    without: frozenset[str] = frozenset()


Item = TracedColumn | Rest


@dataclass(slots=True)
class Relation:
    items: list[Item]
    #: For a CTE, the columns that decide its rows. They count only where the CTE is read.
    deciding: Origins = field(default=NONE, compare=False)
    _by_key: dict[str, list[TracedColumn]] | None = field(default=None, compare=False)

    @classmethod
    def unlisted(cls, origins: Origins = UNKNOWN) -> "Relation":
        """Rows whose columns are not known, neither by name nor by number."""
        return cls([Rest(origins=origins)])

    def columns(self) -> list[TracedColumn]:
        return [item for item in self.items if isinstance(item, TracedColumn)]

    def named(self, key: str) -> list[TracedColumn]:
        if self._by_key is None:
            self._by_key = {}
            for column in self.items:
                if isinstance(column, TracedColumn) and column.key:
                    self._by_key.setdefault(column.key, []).append(column)
        return self._by_key.get(key, [])

    def rests(self, key: str = "") -> list[Rest]:
        """The groups of unknown columns that may include one with this key."""
        return [item for item in self.items if isinstance(item, Rest) and key not in item.without]

    def placed(self) -> list[TracedColumn]:
        """The columns whose position is known."""
        return cast(list[TracedColumn], list(takewhile(lambda item: isinstance(item, TracedColumn), self.items)))

    def origins(self) -> Origins:
        return union(
            item.value.origins if isinstance(item, TracedColumn) else item.origins | (UNKNOWN if item.table else NONE)
            for item in self.items
        )

    def mapped(self, change: Callable[[TracedColumn], TracedColumn]) -> "Relation":
        return Relation([change(item) if isinstance(item, TracedColumn) else item for item in self.items])

    def without(self, keys: Iterable[str]) -> "Relation":
        gone = frozenset(keys)
        return Relation(
            [
                replace(item, without=item.without | gone) if isinstance(item, Rest) else item
                for item in self.items
                if isinstance(item, Rest) or item.key not in gone
            ]
        )


def union(each: Iterable[Origins]) -> Origins:
    return NONE.union(*each)


def marked(origins: Iterable[Origin], mark: str) -> Origins:
    return frozenset(it and (it if it[2:] == (PICKS,) else (it[0], it[1], mark)) for it in origins)


def either(one: Value, other: Value) -> Value:
    fields = one.fields and other.fields and stacked(one.fields, other.fields)
    return Value(one.origins | other.origins, fields)


def stacked(top: Relation, bottom: Relation) -> Relation:
    """A union of two relations, by position. It has the names of the first."""
    lower, placed = bottom.placed(), len(top.placed())
    result: list[Item] = []
    for place, item in enumerate(top.items):
        if isinstance(item, Rest):
            result.append(replace(item, origins=item.origins | UNKNOWN))
        elif place < min(placed, len(lower)) and item == lower[place]:
            result.append(item)
        else:
            other = lower[place].value if place < min(placed, len(lower)) else Value(UNKNOWN)
            result.append(item.joined_by(other))
    # `SELECT *, a FROM x UNION SELECT *, b FROM y` can still be paired from its end.
    if placed < len(top.items) or len(lower) < len(bottom.items):
        for place, (ours, theirs) in enumerate(zip(reversed(top.items), reversed(bottom.items), strict=False), 1):
            if isinstance(ours, Rest) or isinstance(theirs, Rest):
                break
            result[-place] = ours.joined_by(theirs.value)
    return Relation(result)


def renamed(relation: Relation, names: list[tuple[str, str]]) -> Relation:
    """With an alias list, as in `t (a, b)`. Each name comes with its key."""
    placed = relation.placed()
    items: list[Item] = [
        replace(column, name=name, key=key) for column, (name, key) in zip(placed, names, strict=False)
    ]
    if len(names) <= len(placed):
        return Relation(items + relation.items[len(names) :])
    rests, later = relation.rests(), relation.items[len(placed) :]
    # Every column of a function has the same origins. For a table, it is not known which column got which name.
    is_function = len(later) == 1 and not rests[0].table
    value = Value(rests[0].origins if is_function else UNKNOWN)
    items += [TracedColumn(name, key, value) for name, key in names[len(placed) :]]
    return Relation(items + ([] if is_function or not later else [Rest(origins=UNKNOWN)]))
