"""Lineage edges. OpenMetadata has one edge for a pair of entities, and several records may contribute to it."""

import html
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from meteor_tasks.plugin import Record, present
from meteor_tasks.plugin.catalogs import ColumnFlow, Flow, JsonObject, Urn, is_view, map_in, maps_in, sql_of
from meteor_tasks.plugin.http import pick
from meteor_tasks.sinks.openmetadata.api import CONNECTORS, Api, in_path
from meteor_tasks.sinks.openmetadata.merge import ByName
from meteor_tasks.sinks.openmetadata.names import Place, child_fqn, escaped

#: An edge's description: this line, and then the URN of each record that states the edge.
HEADING = "From meteor-tasks:"
_LOCKS = tuple(threading.Lock() for _ in range(64))


class Link(NamedTuple):
    source: Urn
    target: Urn
    columns: list[ColumnFlow]


def links_of(urn: Urn, flow: Flow) -> Iterator[Link]:
    """A query, procedure or dbt model joins tables directly. Anything else stands between its inputs and outputs."""
    if not (urn.role in ("query", "procedure") or urn.describes_table):
        yield from (Link(source, urn, columns) for source, columns in flow.inputs.items())
        yield from (Link(urn, output, []) for output in flow.outputs)
        return
    # With several outputs, only the columns say which input feeds which.
    direct = [
        Link(source, output, columns)
        for source in flow.inputs
        for output in flow.outputs
        if (columns := flow.columns(source, output)) or len(flow.outputs) == 1
    ]
    yield from (link for link in direct if link.source != link.target)
    yield from (Link(source, urn, []) for source in flow.inputs if all(source != link.source for link in direct))
    yield from (Link(urn, output, []) for output in flow.outputs if all(output != link.target for link in direct))


def details_of(record: Record, urn: Urn, procedure: JsonObject | None) -> JsonObject:
    """What the record says of each of its edges, besides their columns."""
    if urn.service == "dbt":
        source = "DbtLineage"
    elif urn.role in ("dashboard", "chart"):
        source = "DashboardLineage"
    elif urn.is_dataset:
        source = "ViewLineage" if is_view(record.entity) else "CrossDatabaseLineage"
    else:
        source = "QueryLineage" if urn.role in ("query", "procedure") else "PipelineLineage"
    by = procedure and {"id": procedure["id"], "type": "storedProcedure"}
    return present(source=source, sqlQuery=sql_of(record.entity.properties), pipeline=by)


def column_entries(link: Link, source: JsonObject, target: JsonObject, writer: str) -> tuple[list[JsonObject], bool]:
    """The entries, and whether both tables have all the columns. One missing column makes the server refuse the whole
    edge.
    """
    sources, targets = ByName(_flattened(source)), ByName(_flattened(target))
    entries, is_whole = [], True
    for column in link.columns:
        found = [sources.get(escaped(name)).get("fqn") for name in column.sources]
        into = targets.get(escaped(column.name)).get("fqn")
        is_whole = is_whole and bool(into) and all(found)
        if into and any(found):
            entries.append({"fromColumns": list(filter(None, found)), "toColumn": into, "function": writer})
    return entries, is_whole


def stated_ends(link: Link, source: Place, target: Place) -> tuple[JsonObject, JsonObject]:
    """Its two tables as far as the link itself tells of them, in the form that `column_entries` takes."""

    def table(place: Place, names: list[str]) -> JsonObject:
        return {"fullyQualifiedName": place.fqn, "columns": [{"name": escaped(name)} for name in names]}

    sources = [name for column in link.columns for name in column.sources]
    return table(source, sources), table(target, [column.name for column in link.columns])


@contextmanager
def incoming(api: Api, target: Place, writer: str) -> Iterator["Incoming"]:
    """No other thread changes the target's edges during the block."""
    with _LOCKS[hash(target) % len(_LOCKS)]:
        yield Incoming(api, target, writer)


class Incoming:
    """The edges into one entity, as one record reads and changes them."""

    def __init__(self, api: Api, target: Place, writer: str) -> None:
        self._api, self._target, self._writer = api, target, writer
        #: By the full name of their source: a reference to it, and the edge's details.
        self._edges: dict[str, tuple[JsonObject, JsonObject]] = {}
        path = f"/lineage/{target.kind.type}/name/{in_path(target.fqn)}"
        graph = map_in(api.call("GET", path, absent=[404], upstreamDepth=1, downstreamDepth=0))
        self._id = map_in(graph.get("entity")).get("id")
        nodes = {node["id"]: node for node in maps_in(graph.get("nodes"))}
        self._deleted = {node["fullyQualifiedName"] for node in nodes.values() if node.get("deleted")}
        for edge in maps_in(graph.get("upstreamEdges")):
            details, node = map_in(edge.get("lineageDetails")), nodes[edge["fromEntity"]]
            # For a procedure or pipeline, the server also lists the edges between the tables that it joins.
            if map_in(details.get("pipeline")).get("id") != self._id:
                self._edges[node["fullyQualifiedName"]] = ({"id": node["id"], "type": node["type"]}, details)

    def has(self, place: Place, ours: JsonObject) -> bool:
        """Whether this record alone states the edge from `place`, with just these details.

        Its ends then need no reading, since the server takes a table's dropped columns off its edges.
        """
        if place.fqn not in self._edges or place.fqn in self._deleted:
            return False
        return _essence(self._edges[place.fqn][1]) == _essence(ours | {"description": _listing([self._writer])})

    def state(self, place: Place, source: JsonObject, target: JsonObject, ours: JsonObject, *, adds_only: bool) -> None:
        """`ours` are the edge's details. With `adds_only`, none of its columns are taken away."""
        reference = {"id": source["id"], "type": place.kind.type}
        held = self._edges[place.fqn][1] if place.fqn in self._edges else None
        if held is not None and not self._is_ours_to_change(held):
            return
        old, new = maps_in((held or {}).get("columnsLineage")), ours.get("columnsLineage", [])
        # An entry with no function is a connector's, and is replaced once we know the columns ourselves.
        replaced = () if adds_only else (self._writer, None) if new else (self._writer,)
        columns = {column["fqn"] for column in (*_flattened(source), *_flattened(target))}
        kept = [
            entry
            for entry in old
            if (entry.get("function") or None) not in replaced
            and entry not in new
            and columns.issuperset([entry.get("toColumn"), *entry.get("fromColumns", ())])
        ]
        writers = list(dict.fromkeys([*_writers(held or {}), self._writer]))
        about = ours if writers[0] == self._writer else held or {}
        self._put(reference, held, about, writers, sorted(kept + new, key=lambda entry: entry.get("function") or ""))

    @property
    def sources(self) -> set[str]:
        return set(self._edges)

    def withdraw(self, sources: set[str]) -> None:
        """Remove this record's contribution to the edges from these full names."""
        for fqn, (reference, held) in self._edges.items():
            if (
                self._writer not in (writers := _writers(held))
                or fqn not in sources
                or not self._is_ours_to_change(held)
            ):
                continue
            if others := [writer for writer in writers if writer != self._writer]:
                columns = [it for it in maps_in(held.get("columnsLineage")) if it.get("function") != self._writer]
                about = held if writers[0] != self._writer else {"source": held["source"]}
                self._put(reference, held, about, others, columns)
            else:
                ends = f"{reference['type']}/{reference['id']}/{self._target.kind.type}/{self._id}"
                self._api.call("DELETE", f"/lineage/{ends}", absent=[404])

    def _is_ours_to_change(self, details: JsonObject) -> bool:
        """An edge that a person drew or edited is left as it is."""
        return details.get("source", "Manual") != "Manual" and details.get("updatedBy") in (self._api.bot, CONNECTORS)

    def _put(
        self,
        source: JsonObject,
        held: JsonObject | None,
        about: JsonObject,
        writers: list[str],
        columns: list[JsonObject],
    ) -> None:
        details = _essence(about | {"description": _listing(writers), "columnsLineage": columns})
        if held is None or details != _essence(held):
            ends = {"fromEntity": source, "toEntity": {"id": self._id, "type": self._target.kind.type}}
            self._api.call("PUT", "/lineage", {"edge": {**ends, "lineageDetails": details}})


def _essence(details: JsonObject) -> JsonObject:
    """Without what the server adds."""
    pipeline = {key: value for key, value in map_in(details.get("pipeline")).items() if key in ("id", "type")}
    return pick(details, "source", "sqlQuery", "description", "columnsLineage") | present(pipeline=pipeline)


def _listing(writers: list[str]) -> str:
    return "\n".join([HEADING, *writers])


def _writers(details: JsonObject) -> list[str]:
    heading, *writers = html.unescape(str(details.get("description"))).split("\n")
    return writers if heading == HEADING else []


def _flattened(entity: JsonObject) -> list[JsonObject]:
    """A table's columns at all depths, each with its dotted `name` and its `fqn`."""

    def walk(columns: object, prefix: str, parent: str) -> Iterator[JsonObject]:
        for column in maps_in(columns):
            name, fqn = prefix + column["name"], child_fqn(parent, column["name"])
            yield {"name": name, "fqn": fqn}
            yield from walk(column.get("children"), f"{name}.", fqn)

    return list(walk(entity.get("columns"), "", entity["fullyQualifiedName"]))
