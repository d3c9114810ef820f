"""Which of a batch's records a sink lacks, and what it then accepted."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from meteor_tasks.model.record import Triple, Unknown
from meteor_tasks.pipeline.changes.state import ChangeState, Entry
from meteor_tasks.pipeline.ledger.units import Count
from meteor_tasks.plugin.batch import Fate


@dataclass(slots=True)
class Summary:
    """All that change tracking needs of one record."""

    urn: str
    type: str
    name: str
    source: str
    digest: str
    edges: list[Triple]
    #: The URN that the source gave, if a processor changed it.
    origin: str
    unknown: list[Unknown]

    @classmethod
    def of(cls, line: bytes, origins: Mapping[str, str], salt: bytes) -> "Summary":
        """With another `salt`, every record counts as changed."""
        record = orjson.loads(line)
        entity: dict[str, Any] = record["entity"]
        properties = entity.get("properties", {})
        # A record without a profile is hashed as it came, as in the change state that users already have.
        if b'"profile":' in line and _drop_profiles(properties):
            if not properties:
                del entity["properties"]
            line = orjson.dumps(record)
        edges = [(edge["type"], edge["source_urn"], edge["target_urn"]) for edge in record.get("edges", ())]
        urn, kind, name, source = (entity.get(key, "") for key in ("urn", "type", "name", "source"))
        marks = marks if isinstance(marks := properties.get("unknown"), list) else []
        digest = hashlib.sha256(salt + line).hexdigest()[:32]
        return cls(urn, kind, name, source, digest, edges, origins.get(urn, ""), marks)

    @property
    def other_ends(self) -> list[str]:
        return [end for edge in self.edges for end in edge[1:] if end != self.urn]


def _drop_profiles(holder: object) -> bool:
    """Those of an entity's properties, of its columns, and of theirs. Returns whether there were any."""
    if not isinstance(holder, dict):
        return False
    had_any, columns = "profile" in holder, holder.get("columns")
    holder.pop("profile", None)
    for column in columns if isinstance(columns, list) else ():
        had_any |= _drop_profiles(column)
    return had_any


@dataclass
class Tracker:
    """Sorts some records for one sink, by their positions.

    A record is put in doubt before it is sent. If the worker then crashes, the sink may hold either version,
    and the next run sends the record whatever it looks like.
    """

    state: ChangeState
    records: dict[int, Summary]
    #: How each record compares with what the sink accepted last.
    kinds: dict[int, Count] = field(default_factory=dict)
    #: The entry that each record that is to be sent gets once the sink has accepted it.
    to_send: dict[int, Entry] = field(default_factory=dict)
    _before_sending: dict[str, Entry] = field(default_factory=dict)
    _removed: dict[str, bytes] = field(default_factory=dict)
    _returning: dict[str, bytes] = field(default_factory=dict)
    _new: set[str] = field(default_factory=set)

    def compare(self, *, sends_all: bool) -> None:
        """Reads the state, and changes none of it."""
        config = self.state.keys.config
        store, urns = self.state.store, [record.urn for record in self.records.values()]
        known, latest = self.state.entries(urns), store.get(self.state.latest, urns)
        self._new = set(urns) - known.keys()
        ends = {end for record in self.records.values() for end in record.other_ends}
        self._removed = store.get(self.state.removed, list(ends.union(urns)))
        self._returning = {urn: b"back" + self._removed[urn][4:] for urn in urns if self._is_gone(urn)}
        self._removed |= self._returning
        for position, record in self.records.items():
            old = known.get(record.urn)
            edges = list(dict.fromkeys([*(old.edges if old else ()), *record.edges]))
            entry = Entry(record.type, record.name, record.source, record.digest, config, edges, origin=record.origin)
            entry.returned_ends = self._returned_ends(record)
            if old is None or old.digest is None:
                self.kinds[position] = Count.ADDED
            else:
                self.kinds[position] = Count.UNCHANGED if old.digest == record.digest else Count.CHANGED
            # A sink that removes an entity drops the edges to it, so a record is sent again when an end returns.
            is_held = old and not old.in_doubt and old.digest == record.digest
            is_held = is_held and old and entry.returned_ends in ("", old.returned_ends)
            if sends_all or not is_held or latest.get(record.urn) != record.digest.encode():
                self.to_send[position] = entry
                entry = replace(entry, digest=old.digest if old else None, in_doubt=True)
            if entry != old:
                known[record.urn] = self._before_sending[record.urn] = entry

    def awaits_an_end(self, position: int) -> bool:
        """Whether it is withheld, and has an edge to a removed entity that may yet return in this run."""
        is_withheld = bool(self._removed) and position not in self.to_send
        return is_withheld and any(map(self._is_gone, self.records[position].other_ends))

    @property
    def has_writes(self) -> bool:
        return bool(self._before_sending or self.to_send)

    def begin(self) -> None:
        """Call it before anything is sent."""
        self.state.save(self._before_sending)
        sending = [self.records[position] for position in self.to_send]
        self.state.store.put(self.state.latest, {record.urn: record.digest.encode() for record in sending})
        self.state.store.put(self.state.removed, self._returning)

    def end(self, fates: Mapping[int, Fate]) -> None:
        entries: dict[str, Entry | None] = {}
        for position, entry in self.to_send.items():
            urn = self.records[position].urn
            if fates.get(position) in ("delivered", "deferred"):
                entries[urn] = replace(entry, in_doubt=fates[position] == "deferred")
            elif position in fates and urn in self._new:
                entries.setdefault(urn, None)
        self.state.save(entries)

    def abandon(self) -> None:
        """After a freeze, what this attempt sent may have landed on top of something newer."""
        self.state.doubt(self.records[position].urn for position in self.to_send)

    def _is_gone(self, urn: str) -> bool:
        return self._removed.get(urn, b"").startswith(b"gone")

    def _returned_ends(self, record: Summary) -> str:
        if not self._removed:
            return ""
        marks = [self._removed[end] for end in record.other_ends if self._removed.get(end, b"").startswith(b"back")]
        return hashlib.sha256(b"".join(marks)).hexdigest()[:12] if marks else ""
