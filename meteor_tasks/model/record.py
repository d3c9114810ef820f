"""Records, and their form as Meteor's Record JSON."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, Self

import orjson

#: What a record can leave open: its `LINEAGE_EDGES`, the columns on those, its `owned_by` edges, its name, or any or
#: one of its properties.
Unknown = Literal[
    "lineage", "column_lineage", "owners", "name", "properties", "columns", "created_by", "last_edited_by"
]
#: The types of the edges that say where data flows, each with whether it flows from the target to the source.
FLOWS_BACK = {"derived_from": True, "generates": False, "consumed_by": False}
LINEAGE_EDGES = frozenset(FLOWS_BACK)
#: What tells one edge from another: its type, source URN and target URN.
Triple = tuple[str, str, str]
_ENTITY_KEYS = ("urn", "type", "name", "description", "source", "properties", "create_time", "update_time")


@dataclass(slots=True)
class Entity:
    urn: str
    type: str
    name: str
    source: str = ""
    description: str = ""
    properties: dict[str, Any] = field(default_factory=dict)
    create_time: str = ""
    update_time: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Meteor's keys in Meteor's order, without the empty ones."""
        return {key: value for key in _ENTITY_KEYS if (value := getattr(self, key))}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**{"urn": "", "type": "", "name": "", **data})


@dataclass(slots=True)
class Edge:
    """An edge without a `source` takes that of its record's entity."""

    type: str
    source_urn: str
    target_urn: str
    properties: dict[str, Any] = field(default_factory=dict)
    source: str = ""

    @property
    def triple(self) -> Triple:
        return self.type, self.source_urn, self.target_urn

    def to_dict(self, default_source: str = "") -> dict[str, Any]:
        data: dict[str, Any] = {
            "source_urn": self.source_urn,
            "target_urn": self.target_urn,
            "type": self.type,
        }
        if self.properties:
            data["properties"] = self.properties
        if source := self.source or default_source:
            data["source"] = source
        return data


@dataclass(slots=True)
class Record:
    entity: Entity
    edges: list[Edge] = field(default_factory=list)

    @property
    def unknown(self) -> list[Unknown]:
        """What could not be worked out in full. A sink may add what the record has of it, and must remove none."""
        marks = self.entity.properties.get("unknown")
        return marks if isinstance(marks, list) else []

    def mark_unknown(self, *what: Unknown) -> Self:
        """The marks travel as `properties.unknown`, so that every sink and every reader of a file sees them."""
        if what:
            self.entity.properties["unknown"] = sorted({*self.unknown, *what})
        return self

    def to_dict(self) -> dict[str, Any]:
        entity = self.entity
        if not self.edges:
            return {"entity": entity.to_dict()}
        return {"edges": [edge.to_dict(entity.source) for edge in self.edges], "entity": entity.to_dict()}

    def to_json(self) -> bytes:
        """One line, without its newline. Raises `TypeError` for a value that JSON cannot hold."""
        # orjson's result keeps all the room that it reserved, up to eight times its length, so it is copied. Nested
        # `map`s run no Python code in between, so no other thread can reserve its own room before this is let go.
        views: Iterable[memoryview] = map(memoryview, map(orjson.dumps, [self.to_dict()], [_as_json]))
        (line,) = map(bytes, views)
        return line

    @classmethod
    def from_json(cls, line: bytes) -> Self:
        data = orjson.loads(line)
        return cls(Entity.from_dict(data["entity"]), [Edge(**edge) for edge in data.get("edges", ())])


def keep_one(held: dict[str, Record], record: Record, copy: Callable[[Record], Record] = lambda it: it) -> None:
    """The rule of `emits_once`: a URN's first record wins, unless it leaves something unknown and this one does not."""
    if not (earlier := held.get(record.entity.urn)) or (earlier.unknown and not record.unknown):
        held[record.entity.urn] = copy(record)


def present(**values: Any) -> dict[str, Any]:
    """The optional properties that have a value: an empty, false or zero one is left out."""
    return {key: value for key, value in values.items() if value}


def stamp(moment: datetime) -> str:
    """Meteor's spelling of a time, in UTC. A time with no zone is taken to be in UTC."""
    utc = moment.astimezone(UTC) if moment.tzinfo else moment
    return utc.replace(tzinfo=None).isoformat(timespec="seconds") + "Z"


def _as_json(value: object) -> object:
    if isinstance(value, Decimal):
        return orjson.Fragment(str(value)) if value.is_finite() else None
    raise TypeError
