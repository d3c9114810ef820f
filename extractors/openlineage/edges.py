"""A job's lineage as edges."""

from collections import defaultdict

from meteor_tasks.extractors.openlineage.events import Lineage, Use
from meteor_tasks.extractors.openlineage.names import Linker
from meteor_tasks.plugin import Edge, Record, present
from meteor_tasks.plugin.catalogs import JsonObject
from meteor_tasks.plugin.lineage import edge_columns


def add_lineage(record: Record, lineage: Lineage, linker: Linker) -> None:
    links = {name: linker.link(name) for name in sorted(lineage.inputs | lineage.outputs)}
    urns = {name: link.urns[0] for name, link in links.items() if link.urns}
    # Several names may stand for one dataset, as its partitions do.
    uses: dict[str, list[tuple[Use, str]]] = defaultdict(list)
    for use in (use for use in lineage.uses if use.input in urns):
        uses[urns[use.input]].append((use, urns.get(use.output, "")))
    inputs, outputs = ({urns[name] for name in names if name in urns} for names in (lineage.inputs, lineage.outputs))
    has_columns = {urns.get(use.output) for use in lineage.uses if use.made}
    is_traced = bool(lineage.outputs) and lineage.outputs <= lineage.traced and inputs <= uses.keys()
    own = record.entity.urn
    record.edges += [Edge("derived_from", own, urn, _columns(uses[urn], is_traced)) for urn in sorted(inputs)]
    record.edges += [Edge("generates", own, urn, present(same_columns=urn in has_columns)) for urn in sorted(outputs)]
    if not all(link.is_complete for link in links.values()):
        record.mark_unknown("lineage")
    if inputs and not is_traced:
        record.mark_unknown("column_lineage")


def _columns(uses: list[tuple[Use, str]], is_traced: bool) -> JsonObject:
    """The properties of the edge to one input. Each use comes with the URN of its output, if that has one."""
    pairs = defaultdict(list)
    for use, into in uses:
        if use.made and into:
            pairs[into].append((use.made, use.column, not use.is_counted))
    columns = [column for into in sorted(pairs) for column in edge_columns(sorted(pairs[into]), into)]
    passed = {source for column in columns for source in column["from"]}
    filters = sorted(passed.intersection(use.column for use, _ in uses if not use.made))
    return present(columns=columns, filters=filters, uses=is_traced and sorted({use.column for use, _ in uses}))
