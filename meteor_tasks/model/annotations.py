"""Reads what people added to a record with the `annotate` processor."""

from collections.abc import Iterable

from meteor_tasks.model.columns import flat_columns, terms_in
from meteor_tasks.model.record import Entity
from meteor_tasks.model.values import map_in, text_in

#: The `source` of an edge that people stated, and that no extractor saw.
STATED = "annotate"


def glossary_of(entity: Entity) -> dict[str, str]:
    """The terms that it or its columns have, each with its description, which may be empty."""
    return {term: text_in(text) for term, text in map_in(entity.properties.get("glossary")).items() if term}


def terms_of(entity: Entity) -> dict[str | None, list[str]]:
    """By the path of each column that has terms of the glossary. The entity's own are under None."""
    if not (glossary := glossary_of(entity)):
        return {}
    return {
        path: terms
        for path, described in [(None, entity.properties), *flat_columns(entity.properties)]
        if (terms := [term for term in terms_in(described) if term in glossary])
    }


class LooseNames:
    """Finds what an edge with `loose_names` names, among the tables of a schema or the columns of a table."""

    def __init__(self, names: Iterable[str]) -> None:
        self._alike: dict[str, list[str]] = {}
        for name in names:
            self._alike.setdefault(_loosely(name), []).append(name)

    def get(self, name: str) -> str | None:
        """The same name, or else the only one that differs from it in case and underscores alone."""
        alike = self._alike.get(_loosely(name), [])
        return name if name in alike else alike[0] if len(alike) == 1 else None


def _loosely(name: str) -> str:
    return name.replace("_", "").casefold()
