import base64
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from marshmallow import fields, validate

from meteor_tasks.plugin import (
    Batch,
    Context,
    Edge,
    HttpConfig,
    Permanent,
    PluginError,
    Record,
    Rejected,
    Transient,
    present,
)
from meteor_tasks.plugin.catalogs import Triple, merged_edge
from meteor_tasks.plugin.http import ApiSink, Reply, pick, url_field
from meteor_tasks.sinks.compass.merge import MARK, REMOVED, SOURCE_DESCRIPTION, as_stored, has_others_values, merged

_SERVICE = "/raystack.compass.v1beta1.CompassService/"
_CONCURRENCY = 8
#: PostgreSQL's limit for an index row is 2,704 bytes, and the row holds a little more than the URNs.
_LONGEST_KEY = 2600
#: Two workers that write one edge can keep undoing each other's work. After so many rounds the sink raises
#: `Transient`, and the random delay of the retry separates them.
_ROUNDS = 4
_ENTITY_FIELDS = ("urn", "type", "name", "description", "source", "properties")
_NEEDED = "the sink needs the entity API of a Compass newer than v0.7.1"


class Compass(ApiSink):
    """Writes entities and their edges to Raystack Compass.

    The sink needs a Compass newer than v0.7.1: its entity API dates from 29 March 2026 (commit `8c34130`).

    Compass adds a row for every `UpsertEdge`, so the sink reads an entity's current edges and writes only those that
    are missing, changed or duplicated. An edge is stored once, even after a second run, a retry, or two workers writing
    it.

    Choose a tenant with the header `x-namespace`, or with a bearer token's `namespace_id` claim.

    With `removals: true`, what is gone is deleted with `DeleteEntity` and `DeleteEdge`.

    Compass keeps numbers as doubles, so an integer above 2^53 is written as text.

    ### What people wrote stays

    An upsert replaces a whole entity, so the sink reads the entity first and changes only the values that it wrote
    itself. It recognises them by their digests, in the property `meteor_written`.

    - A name, description, tag, owner or other property that someone else added or changed stays, on a column
      too. Clear the value in Compass to get the source's again.
    - While an entity has a description that a person wrote, the source's description is in the property
      `source_description`.
    - On an entity with no `meteor_written`, every `description`, `tags` and `owners` is assumed to be written by a
      person, as is any key that the record lacks.
    - An edge is a person's when its `source` is not the record's. Compass deletes all edges of one type between
      two URNs together, so the sink neither changes nor deletes an edge that a person has drawn too.
    - An entity that is gone is not deleted if someone else has written any of its values or edges, since Compass cannot
      restore it. The sink deletes its own edges of that entity, and sets the property `meteor_removed: true` until it
      returns.
    - A record whose columns or lineage are unknown removes no column, SQL, chart's upstream or column lineage.

    ### From Meteor

    - Runs do not duplicate edges, and duplicates that Meteor made are reduced to one.
    - A record with no description and no properties keeps those that Compass has for its URN.
    - An entity with no name is named after the end of its URN. One with no name, description or properties
      gives only its edges, as in Meteor.
    - A NUL character, which Compass cannot store, becomes U+FFFD.
    - A refused call does not abandon the record's other edges. A record that is too large, or whose URN is
      too long, is refused without retries.
    - `max_concurrency` works at any `SINK_BATCH_SIZE` above 1, and 0 means 8. Header values are not split at commas.
    """

    tags = ("catalog", "http")
    tested_against = "a fake that keeps state and has the quirks found in Compass's source"

    class Config(HttpConfig):
        host = url_field("The server. A path prefix is kept.", example="https://compass.example.com")
        max_concurrency = fields.Integer(
            load_default=_CONCURRENCY,
            validate=validate.Range(0, 100),
            metadata={"doc": "How many records of one batch are written at a time.", "tuning": True},
        )

    def check(self, ctx: Context) -> None:
        self.open(ctx)
        self._call("GetAllEntities", size=1)

    def destination(self) -> object:
        tokens = [value.reveal() for name, value in self.config["headers"].items() if name.lower() == "authorization"]
        return [super().destination(), *filter(None, map(_namespace_claim, tokens))]

    def write(self, ctx: Context, batch: Batch) -> None:
        self._each(batch, lambda record: self._write(ctx, record))

    def remove(self, ctx: Context, batch: Batch) -> None:
        self._each(batch, lambda record: self._remove(ctx, record))

    def remove_edges(self, ctx: Context, batch: Batch) -> None:
        self._each(batch, self._remove_edges)

    def _each(self, batch: Batch, send: Callable[[Record], None]) -> None:
        # Compass would create two entities if two threads wrote the same new URN at once.
        locks = {record.entity.urn: threading.Lock() for record in batch}

        def send_locked(record: Record) -> None:
            with locks[record.entity.urn]:
                send(Record.from_json(json.dumps(_storable(json.loads(record.to_json()))).encode()))

        batch.each(send_locked, self.config["max_concurrency"] or _CONCURRENCY)

    def _write(self, ctx: Context, record: Record) -> None:
        refusals: list[Rejected] = []
        try:
            self._write_entity(ctx, record)
        except Rejected as refusal:
            refusals.append(refusal)
        refusals += self._write_edges(record)
        if refusals:
            raise refusals[0]

    def _write_entity(self, ctx: Context, record: Record) -> None:
        entity = record.entity
        if not (entity.name or entity.description or entity.properties):
            return
        entity = replace(entity, name=entity.name or entity.urn.split(":", 4)[-1] or entity.urn)
        stored = self._read(entity.urn) or {}
        values = merged(Record(entity), stored) | {"urn": entity.urn, "type": entity.type, "source": entity.source}
        message = present(**values)
        if as_stored(message) == as_stored(pick(stored, *_ENTITY_FIELDS)):
            return
        self._call("UpsertEntity", **message)
        if message.get("properties", {}).get(SOURCE_DESCRIPTION):
            ctx.warn_count(f"entities keep the description that Compass had; the source's is in `{SOURCE_DESCRIPTION}`")

    def _write_edges(self, record: Record) -> list[Rejected]:
        """Returns the refusals. What was written is read again, since another worker may have written it too."""
        refusals = []
        unconfirmed = {edge.triple: edge for edge in record.edges}
        for attempt in range(_ROUNDS):
            current = self._current_edges(record.entity.urn, unconfirmed)
            for triple, edge in list(unconfirmed.items()):
                rows = current[triple]
                edge = unconfirmed[triple] = _edge_to_write(record, edge, rows)
                is_shared = not all(_is_ours(row, record, edge) for row in rows)
                if is_shared or (len(rows) == 1 and (attempt or _same(rows[0], edge))):
                    del unconfirmed[triple]
                    continue
                try:
                    if rows:
                        self._delete_edge(edge)
                    self._call("UpsertEdge", **edge.to_dict())
                except Rejected as refusal:
                    refusals.append(Rejected(f"its {edge.type} edge to {edge.target_urn[:200]}: {refusal}"))
                    del unconfirmed[triple]
            if not unconfirmed:
                return refusals
        raise Transient(f"something else is writing the edges of {record.entity.urn}")

    def _current_edges(self, urn: str, triples: Iterable[Triple]) -> dict[Triple, list[dict[str, Any]]]:
        """Asks by the record's URN where it can: the other end may have very many edges, and replies are not paged."""
        ends = {(urn, "incoming") if target == urn != source else (source, "outgoing") for _, source, target in triples}
        rows: dict[Triple, list[dict[str, Any]]] = defaultdict(list)
        seen: dict[str, dict[str, Any]] = {}
        for end, direction in sorted(ends):
            if end:
                reply = self._call("GetEdges", urn=end, direction=direction, current_only=True)
                seen |= {row["id"]: row for row in reply.get("data", ())}
        for row in seen.values():
            rows[row["type"], row["sourceUrn"], row["targetUrn"]].append(row)
        return rows

    def _remove(self, ctx: Context, record: Record) -> None:
        """Compass cannot read a deleted entity, and deletes all its edges. So an entity that people have edited is not
        deleted.
        """
        urn = record.entity.urn
        self._remove_edges(record)
        if not (stored := self._read(urn)):
            return
        if has_others_values(stored) or self._has_drawn_edges(record):
            kept = pick(stored, *_ENTITY_FIELDS)
            self._call("UpsertEntity", **kept | {"properties": stored.get("properties", {}) | {REMOVED: True}})
            ctx.warn_count(
                f"entities are gone from the source but were kept, marked `{REMOVED}`, since people have added to them"
            )
            return
        try:
            self._call("DeleteEntity", urn=urn)
        except _StorageError:
            if self._search(urn):
                raise

    def _has_drawn_edges(self, record: Record) -> bool:
        """An edge is a recipe's if it has the mark, or the source of one of its ends."""
        urn = record.entity.urn
        for row in self._call("GetEdges", urn=urn, direction="both", current_only=True).get("data", ()):
            if row.get("source", "") == record.entity.source or MARK in row.get("properties", {}):
                continue
            other = self._read(row["targetUrn"] if row["sourceUrn"] == urn else row["sourceUrn"]) or {}
            if MARK not in other.get("properties", {}) or other.get("source") != row.get("source"):
                return True
        return False

    def _remove_edges(self, record: Record) -> None:
        edges = {edge.triple: edge for edge in record.edges}
        current = self._current_edges(record.entity.urn, edges)
        for triple, edge in edges.items():
            if current[triple] and all(_is_ours(row, record, edge) for row in current[triple]):
                self._delete_edge(edge)

    def _delete_edge(self, edge: Edge) -> None:
        self._call("DeleteEdge", source_urn=edge.source_urn, target_urn=edge.target_urn, type=edge.type)

    def _read(self, urn: str) -> dict[str, Any] | None:
        try:
            entity: dict[str, Any] | None = self._call("GetEntityContext", urn=urn).get("entity")
        except (_StorageError, Rejected):  # The reply lists the entity's neighbours too, and can be too large.
            return self._search(urn)
        return entity

    def _search(self, urn: str) -> dict[str, Any] | None:
        """Only a search can tell an unknown URN from a broken database. It asks for one large page, because pages
        shift.
        """
        text = max(urn.split("\\"), key=len)  # A backslash would be an escape in the server's LIKE.
        size = 50
        while True:
            reply = self._call("GetAllEntities", q=text, size=size)
            entities: list[dict[str, Any]] = reply.get("data", [])
            found = next((entity for entity in entities if entity["urn"] == urn), None)
            if found or len(entities) < size:
                return found
            size = 2 * max(size, reply.get("total", 0))

    def _call(self, method: str, **message: Any) -> dict[str, Any]:
        try:
            reply = self.api.request("POST", _SERVICE + method, json=message, ok=[200]).json()
        except _StorageError as error:
            key = "".join(message.get(name, "") for name in ("urn", "source_urn", "target_urn", "type"))
            if method.startswith("Upsert") and len(key.encode()) > _LONGEST_KEY:
                raise Rejected(f"{error} (the URN is too long for Compass's index)") from None
            raise
        if not isinstance(reply, dict):
            raise Permanent(f"{self.config['host']!r} did not answer {method} as Compass does; check `host`")
        return reply

    def classify(self, reply: Reply) -> PluginError | None:
        """Compass speaks the Connect protocol, whose error replies start with a code such as `internal`."""
        if reply.status == 200:
            return None
        error, start = self.api.error_for(reply), reply.content[:200]
        if reply.status == 404 and b'"not_found"' in start:
            return Permanent(f"{error} (check the namespace)")
        if reply.status in (404, 501):
            return Permanent(f"{error} ({_NEEDED}; otherwise check `host`)")
        if isinstance(error, Transient) and b'"resource_exhausted"' in start:
            return Rejected(f"{error} (the message is larger than Compass takes)")
        if isinstance(error, Transient) and b'"internal"' in start:
            return _StorageError(str(error))
        return error


class _StorageError(Transient):
    """The single error that Compass gives for every database failure, including an unknown URN."""


def _is_ours(row: dict[str, Any], record: Record, edge: Edge) -> bool:
    source = record.entity.source
    return row.get("source", "") in (source, edge.source or source) or row.get("properties", {}).get(MARK) == source


def _edge_to_write(record: Record, edge: Edge, rows: list[dict[str, Any]]) -> Edge:
    if edge.source not in ("", record.entity.source):
        # A removed record keeps only its entity's source. This mark lets `_is_ours` recognise the edge then.
        edge = replace(edge, properties=edge.properties | {MARK: record.entity.source})
    return merged_edge(rows[0].get("properties", {}), edge, record.unknown) if rows else edge


def _same(row: dict[str, Any], edge: Edge) -> bool:
    return row.get("source", "") == edge.source and as_stored(row.get("properties", {})) == as_stored(edge.properties)


def _storable(value: Any) -> Any:
    """Compass refuses a NUL, and keeps numbers as doubles."""
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_storable, value))
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    return str(value) if isinstance(value, int) and abs(value) > 2**53 else value


def _namespace_claim(authorization: str) -> object:
    with suppress(ValueError, LookupError, TypeError):
        return json.loads(base64.urlsafe_b64decode(authorization.split(".")[1] + "=="))["namespace_id"]
    return None
