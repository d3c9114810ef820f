"""Where data flows: what a lineage edge says, and which datasets a record reads and fills."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from meteor_tasks.model.record import Edge, Record
from meteor_tasks.model.roles import Role
from meteor_tasks.model.urns import Urn, parse_urn
from meteor_tasks.model.values import JsonObject, maps_in, text_in, texts_in


class ColumnFlow(NamedTuple):
    name: str
    #: The columns of one input that it is made from.
    sources: list[str]
    #: The URN of the output that has the column. Empty where there is no choice.
    into: str = ""
    #: Those of `sources` that are only counted or tested, so that their values do not reach it.
    counted: Sequence[str] = ()


@dataclass
class Flow:
    inputs: dict[Urn, list[ColumnFlow]] = field(default_factory=dict)
    outputs: list[Urn] = field(default_factory=list)
    #: The record's other edges, but for those to its owners.
    rest: list[Edge] = field(default_factory=list)
    #: False if there may be more inputs or outputs than these, so that a sink must remove none.
    is_whole: bool = True

    def columns(self, input: Urn, output: Urn) -> list[ColumnFlow]:
        return [column for column in self.inputs[input] if column.into in ("", str(output))]


def keeps_names(type: str, properties: JsonObject, role: Role) -> bool:
    """Whether each column crosses an edge under its own name. `role` is that of the edge's source."""
    says_so = bool(properties.get("same_columns") or properties.get("same_columns_in"))
    if type == "derived_from":
        return says_so or role == "table_source"
    return type == "generates" and (says_so or role in ("table_model", "query", "procedure", "dataset"))


def column_flows(properties: JsonObject) -> list[ColumnFlow]:
    """Those that a `derived_from` edge lists."""
    return [it for it in map(column_flow, maps_in(properties.get("columns"))) if it.sources]


def column_flow(item: JsonObject) -> ColumnFlow:
    counted = texts_in(item["counted"]) if "counted" in item else ()
    return ColumnFlow(str(item.get("name")), texts_in(item.get("from")), text_in(item.get("into")), counted)


def uses_on(properties: JsonObject) -> list[str] | None:
    """All the columns that a `derived_from` edge uses. None if it does not say."""
    return texts_in(uses) if isinstance(uses := properties.get("uses"), list) else None


def flow_of(record: Record) -> Flow:
    """A model that is read stands for its table, which the edge to it names."""
    flow, own = Flow(is_whole="lineage" not in record.unknown), record.entity.urn
    for edge in record.edges:
        if edge.type == "derived_from" and edge.source_urn == own:
            through = texts_in(edge.properties.get("through_tables"))
            ends = _datasets(*through or [str(edge.properties.get("target_table") or edge.target_urn)])
            for end in ends:
                flow.inputs.setdefault(end, []).extend([] if through else columns_on(record, edge))
            flow.is_whole &= bool(ends) or not _describes_table(edge.target_urn)
        elif edge.type == "consumed_by" and edge.target_urn == own:
            ends = _datasets(edge.source_urn)
            flow.inputs |= {end: [] for end in ends}
        elif edge.type == "generates" and edge.source_urn == own:
            ends = _datasets(edge.target_urn)
            flow.outputs += [end for end in ends if end not in flow.outputs]
        elif edge.type in ("owned_by", "calls", "attached_to") and edge.source_urn == own:
            # A caller has its callee's edges too, and a trigger those to its table.
            continue
        else:
            ends = []
        if not ends:
            flow.rest.append(edge)
    return flow


def table_edges(record: Record) -> list[Edge]:
    """The edges of a model to the table that it builds, or of a source to the table that it describes."""
    if not (urn := parse_urn(record.entity.urn)) or not urn.describes_table:
        return []
    type = "derived_from" if urn.role == "table_source" else "generates"
    return [edge for edge in record.edges if edge.type == type and not _describes_table(edge.target_urn)]


def node_table(record: Record) -> Urn | None:
    """The table at the end of its `table_edges`."""
    return next(iter(_datasets(*(edge.target_urn for edge in table_edges(record)))), None)


def columns_on(record: Record, edge: Edge) -> list[ColumnFlow]:
    """What a `derived_from` edge of the record says of its columns."""
    if edge.properties.get("same_columns") is True and not edge.properties.get("columns"):
        names = [str(column.get("name")) for column in maps_in(record.entity.properties.get("columns"))]
        return [ColumnFlow(name, [name]) for name in names]
    return column_flows(edge.properties)


def _datasets(*urns: str) -> list[Urn]:
    return [urn for urn in map(parse_urn, urns) if urn and urn.is_dataset]


def _describes_table(urn: str) -> bool:
    return bool((parsed := parse_urn(urn)) and parsed.describes_table)
