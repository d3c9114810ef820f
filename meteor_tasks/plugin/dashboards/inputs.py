"""Gathers what an entity of a semantic model reads, and writes it as `derived_from` edges."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from meteor_tasks.model.record import Edge, Record, present
from meteor_tasks.plugin.http import JsonObject
from meteor_tasks.plugin.lineage import edge_columns


class Use(NamedTuple):
    """A column, by the URN of its table. A measure is the one column of its own entity."""

    urn: str
    column: str


@dataclass(slots=True)
class Used:
    values: set[Use] = field(default_factory=set)
    #: Those that are counted or joined on. They may be among `values` too.
    counted: set[Use] = field(default_factory=set)
    #: The URNs of the tables that are named without a column.
    tables: set[str] = field(default_factory=set)
    #: The URNs of the tables of which further columns may be used.
    doubtful: set[str] = field(default_factory=set)
    #: False if a name was not found.
    is_whole: bool = True

    @property
    def columns(self) -> set[Use]:
        return self.values | self.counted

    @property
    def urns(self) -> set[str]:
        return self.tables | self.doubtful | {it.urn for it in self.columns}

    @property
    def uses(self) -> dict[str, list[str]]:
        """The columns of each table, where they are all known."""
        columns = by_urn(self.columns)
        return {urn: columns.get(urn, []) for urn in sorted(self.urns - self.doubtful)}

    def add(self, other: "Used") -> None:
        self.values |= other.values
        self.counted |= other.counted
        self.tables |= other.tables
        self.doubtful |= other.doubtful
        self.is_whole &= other.is_whole


class SqlColumns:
    """What `Query.column_lineage` says of one table after another, by the columns of the query's result."""

    def __init__(self) -> None:
        self.origins: dict[str, set[Use]] = {}
        #: The columns without which the query fails, and those that decide which rows it gives.
        self.needed, self.deciding = set[Use](), set[Use]()

    def add(self, urn: str, edge: JsonObject) -> None:
        columns, uses = edge.get("columns", ()), set(edge.get("uses", ()))
        deciding = uses.difference(*(it["from"] for it in columns), edge.get("idle", ()))
        self.needed.update(Use(urn, name) for name in uses.difference(edge.get("unnamed", ())))
        self.deciding.update(Use(urn, name) for name in deciding.union(edge.get("filters", ())))
        for column in columns:
            self.origins.setdefault(column["name"], set()).update(Use(urn, name) for name in column["from"])


@dataclass
class _Input:
    uses: set[str] = field(default_factory=set)
    deciding: set[str] = field(default_factory=set)
    pairs: list[tuple[str, str, bool]] = field(default_factory=list)
    is_doubtful: bool = False


class Inputs:
    def __init__(self) -> None:
        self._by_urn = defaultdict[str, _Input](_Input)
        #: False if there may be more inputs, and if some column's sources are not known.
        self.is_whole = self.is_traced = True

    def read(self, used: Used, *, decides_rows: bool = False) -> None:
        for urn in used.urns:
            self._by_urn[urn].is_doubtful |= urn in used.doubtful
        for urn, column in used.columns:
            self._by_urn[urn].uses.add(column)
            if decides_rows:
                self._by_urn[urn].deciding.add(column)
        self.is_whole &= used.is_whole
        self.is_traced &= not used.doubtful

    def make(self, name: str, used: Used) -> None:
        """One of the entity's own columns is made from these."""
        self.read(used)
        for use in used.columns:
            self._by_urn[use.urn].pairs.append((name, use.column, use in used.values))

    def add_to(self, record: Record) -> Record:
        for urn, it in sorted(self._by_urn.items()):
            passed = {source for _, source, _ in it.pairs}
            properties: JsonObject = {"columns": edge_columns(it.pairs)} if it.pairs or self.is_traced else {}
            if not it.is_doubtful:
                idle = it.uses - passed - it.deciding if self.is_traced else ()
                properties |= {"uses": sorted(it.uses)} | present(idle=sorted(idle))
            properties |= present(filters=sorted(passed & it.deciding))
            record.edges.append(Edge("derived_from", record.entity.urn, urn, properties))
        if not self.is_whole:
            record.mark_unknown("lineage")
        return record.mark_unknown("column_lineage") if self._by_urn and not self.is_traced else record


def by_urn(uses: Iterable[Use]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for urn, column in sorted(uses):
        found.setdefault(urn, []).append(column)
    return found
