"""One entity's lineage as lines of a tree, of Mermaid or of DOT."""

import re
from collections.abc import Iterator

from meteor_tasks.graph.model import Lineage

_DEEPEST_INDENT = 200


def tree(lineage: Lineage) -> Iterator[str]:
    yield _label(lineage, lineage.urn)
    for title, onward in (("upstream", lineage.upstream), ("downstream", lineage.downstream)):
        yield f"{title}:" if onward else f"{title}: nothing"
        shown = {lineage.urn}
        pending = _branches(onward.get(lineage.urn, []), "")
        while pending:
            urn, indent, is_last = pending.pop()
            is_repeat = urn in shown and urn in onward
            yield f"{indent}{'└── ' if is_last else '├── '}{_label(lineage, urn)}{' (see above)' if is_repeat else ''}"
            if urn not in shown:
                shown.add(urn)
                pending += _branches(onward.get(urn, []), (indent + ("    " if is_last else "│   "))[:_DEEPEST_INDENT])


def mermaid(lineage: Lineage) -> Iterator[str]:
    yield "flowchart LR"
    ids = _ids(lineage)
    for urn, name in ids.items():
        label = re.sub(r"""["#&<>`\\]""", lambda char: f"#{ord(char[0])};", _label(lineage, urn))
        yield f'  {name}["{label}"]'
    yield from (f"  {ids[upper]} --> {ids[lower]}" for upper, lower in lineage.flows())


def dot(lineage: Lineage) -> Iterator[str]:
    yield "digraph lineage {\n  rankdir=LR;\n  node [shape=box];"
    ids = _ids(lineage)
    for urn, name in ids.items():
        label = _label(lineage, urn).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        yield f'  {name} [label="{label}"];'
    yield from (f"  {ids[upper]} -> {ids[lower]};" for upper, lower in lineage.flows())
    yield "}"


def _branches(urns: list[str], indent: str) -> list[tuple[str, str, bool]]:
    """Last first, to be popped in order."""
    return [(urn, indent, position == 0) for position, urn in enumerate(reversed(urns))]


def _ids(lineage: Lineage) -> dict[str, str]:
    urns = dict.fromkeys([lineage.urn, *(urn for flow in lineage.flows() for urn in flow)])
    return {urn: f"n{number}" for number, urn in enumerate(urns)}


def _label(lineage: Lineage, urn: str) -> str:
    label = f"{urn} ({lineage.types.get(urn, 'missing')})"
    return "".join(char if char.isprintable() else " " for char in label)
