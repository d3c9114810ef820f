"""What a piece of M is worth to lineage: not its data, but the warehouse's tables and columns that went into it.

A value is a `Data`, a `Function`, a text, a truth value, a list or a dict of values, or something that cannot be
followed, such as a server with no table chosen yet.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from meteor_tasks.plugin.dashboards import Use

T = TypeVar("T")
Value = Any


@dataclass(frozen=True, slots=True)
class Data:
    """A table, one of its rows, or a single value."""

    #: The URNs of the tables that were read to make it.
    tables: frozenset[str] = frozenset()
    #: Every column that was named on the way, and those that decide which rows there are.
    uses: frozenset[Use] = frozenset()
    filters: frozenset[Use] = frozenset()
    #: False if there may be more `tables`, and if there may be more `uses` or `origins`.
    is_whole: bool = True
    is_exact: bool = True
    #: Of a single value: the columns that it is made from.
    origins: frozenset[Use] = frozenset()
    #: Of a table: the columns that steps have made or removed, and the tables whose other columns it passes on.
    columns: Mapping[str, "Data"] = field(default_factory=dict)
    passes_on: frozenset[str] = frozenset()
    #: Whether it has no column besides `columns`.
    is_closed: bool = False

    def column(self, name: str) -> "Data":
        if name in self.columns:
            return self.columns[name]
        return ABSENT if self.is_closed else Data(origins=self.origins | {Use(it, name) for it in self.passes_on})

    def reading(self, *others: "Data") -> "Data":
        """The same value, which also needs all that these need."""
        return replace(
            self,
            tables=_union(self.tables, *(it.tables for it in others)),
            uses=_union(self.uses, *(it.uses for it in others), *(it.origins for it in others)),
            filters=_union(self.filters, *(it.filters for it in others)),
            is_whole=self.is_whole and all(it.is_whole for it in others),
            is_exact=self.is_exact and all(it.is_exact for it in others),
        )

    def filtered_by(self, value: "Data") -> "Data":
        return replace(self, filters=self.filters | value.origins).reading(value)

    def with_columns(self, columns: Mapping[str, "Data"]) -> "Data":
        made = (it for it in columns.values() if it is not ABSENT)
        return replace(self, columns={**self.columns, **columns}).reading(*made)


@dataclass(frozen=True)
class Function:
    call: Callable[[list[Value]], Value]


UNKNOWN = Data(is_whole=False)
#: A column that a table does not have. If a step names it, we have misread an earlier step.
ABSENT = Data(is_exact=False)


def blend(*values: Value) -> Data:
    """A single value that is computed from all of these in some way. A whole table or row hides its columns."""
    found, seen, pending = list[Data](), dict[int, Value](), list(values)
    while pending:
        value = pending.pop()
        if value is None or isinstance(value, str | bool) or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, list | dict):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, Function):
            # A function that returns a function may do so for ever, so that one is not called.
            pending.append(UNKNOWN if isinstance(result := value.call([]), Function) else result)
        else:
            found.append(value if isinstance(value, Data) else UNKNOWN)
    if any(it.passes_on or (it.columns and it.tables) for it in found):
        return Data(is_exact=False).reading(*found)
    return Data(origins=frozenset().union(*(it.origins for it in found))).reading(*found)


def _union(first: frozenset[T], *others: frozenset[T]) -> frozenset[T]:
    """Most steps add nothing, and then share the set of the step before."""
    return first if all(it <= first for it in others) else first.union(*others)


def appended(tables: Iterable[Value]) -> Data:
    """The rows of all these tables. Their columns are matched by name."""
    parts = [it if isinstance(it, Data) else blend(it) for it in tables]
    if len(parts) == 1:
        return parts[0]
    columns = {}
    for name in dict.fromkeys(name for it in parts for name in it.columns):
        present = [column for it in parts if (column := it.column(name)) is not ABSENT]
        columns[name] = blend(*present) if present else ABSENT
    passes_on = frozenset[str]().union(*(it.passes_on for it in parts))
    return Data(passes_on=passes_on, is_closed=all(it.is_closed for it in parts)).reading(*parts).with_columns(columns)
