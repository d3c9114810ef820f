"""The `columns` of an edge, for a source that tells its column lineage one pair of columns at a time."""

from collections.abc import Iterable
from typing import Any

from meteor_tasks.model.record import present


def edge_columns(pairs: Iterable[tuple[str, str, bool]], into: str = "") -> list[dict[str, Any]]:
    """Each pair is a column, one that it is made from, and whether that one's values reach it.

    A source whose values never do is only `counted`. The columns keep their order. `into` is the URN of their table,
    where that is not the edge's own entity.
    """
    made: dict[str, dict[str, bool]] = {}
    for name, source, has_values in pairs:
        sources = made.setdefault(name, {})
        sources[source] = sources.get(source, False) or has_values
    return [
        {"name": name, **present(into=into), "from": sorted(sources)}
        | present(counted=sorted(it for it in sources if not sources[it]))
        for name, sources in made.items()
    ]
