"""The profiles of a table's columns, from the counts that writers keep of each data file."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

#: A column's name, after those of the structs that it is in.
Path = tuple[str, ...]


@dataclass(slots=True)
class Counts:
    """Of some files or row groups. A column, by its path or its id, is known only if each of them counted it."""

    rows: int = 0
    nulls: Mapping[Any, int] = field(default_factory=dict)
    distinct: Mapping[Any, int] = field(default_factory=dict)

    @classmethod
    def unknown(cls) -> "Counts":
        return cls(1)

    @classmethod
    def total(cls, each: Iterable["Counts"]) -> "Counts":
        return sum(each, cls())

    def __add__(self, other: "Counts") -> "Counts":
        """Counts of distinct values do not add up."""
        if not (self.rows and other.rows):
            return self if self.rows else other
        nulls = {key: count + other.nulls[key] for key, count in self.nulls.items() if key in other.nulls}
        return Counts(self.rows + other.rows, nulls)

    def profile(self, key: Hashable) -> dict[str, Any]:
        # The kit for databases is slow to import, and `files` needs nothing else of it.
        from meteor_tasks.plugin.tables import column_profile

        nulls = self.nulls[key] / self.rows if self.rows and key in self.nulls else None
        return column_profile(nulls, self.distinct.get(key))


def add_profiles(columns: list[Any], profiles: Mapping[Path, dict[str, Any]], parents: Path = ()) -> None:
    """What lies in an array or a map is skipped, since its counts are not counts of rows."""
    for column in columns:
        path = (*parents, column["name"])
        if profile := profiles.get(path):
            column["profile"] = profile
        if column["data_type"] == "struct":
            add_profiles(column.get("columns", []), profiles, path)
