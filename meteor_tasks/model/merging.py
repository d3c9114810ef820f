"""The rule for two versions of one record: the newer wins, except in what it marks as unknown."""

from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from meteor_tasks.model.annotations import STATED
from meteor_tasks.model.facts import charts_of, kind_of, mask_credentials, sql_of
from meteor_tasks.model.record import LINEAGE_EDGES, Edge, Record
from meteor_tasks.model.values import JsonObject, maps_in, texts_in

T = TypeVar("T")

#: These say what one run could not see, or what its `annotate` said, so they are never carried to the next.
_ABOUT_THE_RUN = frozenset(("unknown", "unseen_since", "hidden_charts", "terms", "glossary", "removed_tags"))
#: The properties and the types of edge that each mark leaves open.
_OPEN_PROPERTIES = {
    "columns": ("columns", "primary_key", "indexes"),
    "lineage": ("sql",),
    "column_lineage": ("sql",),
    "created_by": ("created_by",),
    "last_edited_by": ("last_edited_by",),
}
_OPEN_EDGES = {"columns": {"references"}, "lineage": LINEAGE_EDGES, "owners": {"owned_by"}}


def merged(old: Record, new: Record) -> Record:
    """`new`, with its marks, and with what `old` has of all that they leave open. It may change `old`.

    Merging the result with `new` again gives the same record.
    """
    before, now = old.entity.properties, new.entity.properties
    is_another_kind = old.entity.type != new.entity.type or len({kind_of(before), kind_of(now)} - {""}) > 1
    if not new.unknown or is_another_kind:
        return new
    # An earlier release may have written it.
    mask_credentials(before)
    marks = set(texts_in(new.unknown))
    if sql_of(now) and sql_of(now) != sql_of(before):
        # What the old SQL read says nothing of what the new one reads.
        marks -= {"lineage", "column_lineage"}
    entity = replace(new.entity, properties=_properties(before, now, marks))
    if "name" in marks:
        entity.name = old.entity.name or entity.name
    if "properties" in marks:
        entity.description = entity.description or old.entity.description
    no_longer_read = _read_by_charts(before) - _read_by_charts(entity.properties)
    old_edges = [edge for edge in old.edges if edge.target_urn not in no_longer_read and edge.source != STATED]
    return Record(entity, _edges(old_edges, new.edges, marks))


def merged_edge(before: JsonObject, edge: Edge, marks: Container[str]) -> Edge:
    """`edge`, with what its earlier properties say of columns, if its record's marks leave that open."""
    if edge.type not in LINEAGE_EDGES or not ("lineage" in marks or "column_lineage" in marks):
        return edge
    return replace(edge, properties=before | edge.properties | _named_items(before, edge.properties, "columns"))


def open_properties(marks: Container[str]) -> set[str]:
    """The keys of the properties that a record with these marks may lack, though its entity has them."""
    return {key for mark, keys in _OPEN_PROPERTIES.items() if mark in marks for key in keys}


def open_edge_types(marks: Container[str]) -> set[str]:
    return {type for mark, types in _OPEN_EDGES.items() if mark in marks for type in types}


def _properties(old: JsonObject, new: JsonObject, marks: set[str]) -> JsonObject:
    open_keys = open_properties(marks)
    if "properties" in marks:
        open_keys |= old.keys() - _ABOUT_THE_RUN
    result = new | {key: value for key, value in old.items() if key in open_keys and _is_empty(new.get(key))}
    if "columns" in marks:
        result |= _named_items(old, new, "columns") | _named_items(old, new, "indexes")
    if "lineage" in marks and (charts := _charts(old, new)):
        result["charts"] = charts
    return result


def _named_items(old: JsonObject, new: JsonObject, key: str) -> JsonObject:
    """`{key: items}` for a list such as `columns`, whose items may hold such a list too. Empty if `old` adds none."""
    if old.get(key) == new.get(key) or not (earlier := maps_in(old.get(key))):
        return {}
    items = _union(
        earlier,
        maps_in(new.get(key)),
        lambda item: (str(item.get("name") or item), str(item.get("into"))),
        lambda was, item: item | _named_items(was, item, key),
    )
    return {key: items}


def _charts(old: JsonObject, new: JsonObject) -> list[JsonObject]:
    """A chart that is hidden stays. One that is seen keeps what it read, unless its query has changed."""

    def key(chart: JsonObject) -> str:
        return str(chart.get("urn") or chart.get("id") or chart.get("name"))

    def join(was: JsonObject, chart: JsonObject) -> JsonObject:
        if chart.get("raw_query") and chart["raw_query"] != was.get("raw_query"):
            return chart
        upstreams = list(dict.fromkeys(texts_in(was.get("upstreams")) + texts_in(chart.get("upstreams"))))
        kept = {"raw_query": was.get("raw_query"), "upstreams": upstreams}
        return chart | {name: value for name, value in kept.items() if value}

    seen = maps_in(new.get("charts"))
    still_there = {*map(key, seen), *texts_in(new.get("hidden_charts"))}
    return _union([chart for chart in maps_in(old.get("charts")) if key(chart) in still_there], seen, key, join)


def _read_by_charts(properties: JsonObject) -> set[str]:
    return {urn for chart in charts_of(properties) for urn in chart.upstreams}


def _edges(old: list[Edge], new: list[Edge], marks: set[str]) -> list[Edge]:
    open_types, seen = open_edge_types(marks), {edge.triple for edge in new}
    earlier = [edge for edge in old if edge.type in open_types or edge.triple in seen]
    return _union(earlier, new, lambda edge: edge.triple, lambda was, edge: merged_edge(was.properties, edge, marks))


def _union(old: Iterable[T], new: list[T], key: Callable[[T], Hashable], join: Callable[[T, T], T]) -> list[T]:
    """A run that saw only some of a list cannot give its order. So if any item is kept, the old order stays."""
    earlier = {key(item): item for item in old}
    result = [join(earlier[key(item)], item) if key(item) in earlier else item for item in new]
    if not (unseen := earlier.keys() - set(map(key, new))):
        return result
    places = {name: place for place, name in enumerate(earlier)}
    return sorted([*result, *(earlier[name] for name in unseen)], key=lambda it: places.get(key(it), len(places)))


def _is_empty(value: Any) -> bool:
    return value in (None, "", [], {})
