"""All the assets, numbered in the order of their keys, and the sets of them that lists and filters show."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

from meteor_tasks.catalog.assets.asset import Member
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.search.finder import Filters, Search, is_unused
from meteor_tasks.model.values import JsonObject


class Sort(NamedTuple):
    """What many records have in common."""

    recipe: int
    type: str
    kind: str
    source: str
    scope: str
    role: str
    database: str
    schema: str
    is_part: bool


def place_of(it: Sort | Member) -> tuple[str, ...]:
    """Its system, and then its database and schema, or else its type."""
    system = f"{it.source or 'other'} · {it.scope}" if it.scope else it.source or "other"
    if it.database and it.role in ("dataset", "table_model", "table_source"):
        return (system, it.database, it.schema) if it.schema else (system, it.database)
    plural = f"{it.type[:-1]}ies" if it.type.endswith("ry") else f"{it.type}{'e' * it.type.endswith('x')}s"
    return system, plural.replace("_", " ")


def ranges(numbers: set[int]) -> list[int]:
    """A set of assets, as the first number of each unbroken range and the number after its last."""
    return sorted(numbers.symmetric_difference([number + 1 for number in numbers]))


class Listing:
    def __init__(self, state: State) -> None:
        self._state = state
        query = f"""SELECT json_array({", ".join(Sort._fields)}), describes IS NULL,
            json_group_array(id), json_group_array(coalesce(describes, urn)) FROM {state.records} GROUP BY 1, 2"""
        #: By the id of a record, the key of its asset.
        self.key_of: dict[int, str] = {}
        sorts, entities = list[tuple[Sort, list[str]]](), set[str]()
        for shared, are_own_keys, *lists in state.db.execute(query):
            sort, (ids, keys) = Sort(*orjson.loads(shared)), map(orjson.loads, lists)
            self.key_of.update(zip(ids, keys, strict=True))
            sorts.append((sort, keys))
            entities.update(keys if are_own_keys and not sort.is_part else ())
        #: The URNs of the models and sources that describe a table, each with that table's.
        self.aliases: dict[str, str] = dict(
            state.db.execute(f"SELECT urn, describes FROM {state.records} WHERE describes IS NOT NULL")
        )
        #: How many records were collected. `count` has a table and its models as one, and charts too.
        self.entities = len(entities.union(self.aliases))
        query = f"SELECT source_urn, target_urn FROM {state.edges} WHERE target_end IS NOT NULL"
        self._linked = {self._key(urn) for ends in state.db.execute(query) for urn in ends}
        collected = set(self.key_of.values())
        self.count = len(collected)
        #: Those that an edge names, and that were not collected. They have pages too.
        self.missing = self._linked - collected
        self.keys = sorted([*collected, *self.missing])
        self.numbers = {key: number for number, key in enumerate(self.keys)}
        self._sorts = [(sort, self.numbered(keys)) for sort, keys in sorts]

    def _key(self, urn: str) -> str:
        urn = self._state.meant.get(urn, urn)
        return self.aliases.get(urn, urn)

    def numbered(self, keys: Iterable[str]) -> set[int]:
        return set(map(self.numbers.__getitem__, keys))

    def most_read(self) -> list[int]:
        """In the order that `meteor search` gives to equally good matches. All the others follow by number."""
        query = f"SELECT DISTINCT target_urn FROM {self._state.edges} WHERE +type = 'derived_from'"
        keys = {self.aliases.get(urn, urn) for urn in self._state.db.column(query)} & self.numbers.keys()
        return [self.numbers[key] for key in Search(self._state, "", Filters()).ranked(keys - self.missing, None)]

    def unused(self, never_used: list[str]) -> list[str]:
        """Of those whose server counted no use. A table with no lineage has no reader, and need not be loaded."""
        datasets = set[int]().union(*(its for sort, its in self._sorts if sort.role == "dataset"))
        tables = {key for key in never_used if self.numbers[key] in datasets}
        linked = self._state.each(tables & self._linked)
        return [*tables - self._linked, *(it.key for it in linked if is_unused(self._state, it))]

    def facets(self) -> dict[str, dict[str, set[int]]]:
        """For each filter and each of its values, the assets. An asset has the values of all its records."""
        found: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for sort, numbers in self._sorts:
            for type in {sort.type.lower(), sort.kind} - {""}:
                found["type"][type] |= numbers
            found["source"][sort.source.lower()] |= numbers
            found["role"][sort.role] |= numbers
        return found

    def places(self) -> list[tuple[tuple[str, ...], set[int], int]]:
        """Each with its assets, and the oldest of its recipes' last runs.

        A table that dbt describes is both in its database and under dbt. People have a page of their own.
        """
        found, times = defaultdict[tuple[str, ...], set[int]](set), defaultdict(set)
        for sort, numbers in self._sorts:
            if sort.role not in ("person", "team"):
                found[place := place_of(sort)] |= numbers
                times[place].add(self._state.last_run(sort.recipe))
        return [(place, found[place], min(times[place])) for place in sorted(found)]

    def sources(self) -> list[JsonObject]:
        """Each system, with the oldest and the newest of its recipes' last runs."""
        times, counts = defaultdict(set), defaultdict[tuple[str, ...], set[int]](set)
        for sort, numbers in self._sorts:
            if sort.role not in ("person", "team"):
                times[system := (place_of(sort)[0], sort.source, sort.scope)].add(self._state.last_run(sort.recipe))
                counts[system] |= numbers
        return [
            {"name": it[0], "source": it[1], "scope": it[2], "count": len(counts[it])}
            | {"oldest": min(times[it]), "newest": max(times[it])}
            for it in sorted(times)
        ]

    def collected(self) -> dict[str, Any]:
        """By the number of each recipe, the time of its last run."""
        return {str(id): self._state.last_run(id) for id in sorted({sort.recipe for sort, _ in self._sorts})}
