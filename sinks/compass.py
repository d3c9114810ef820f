import base64
import json
import re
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
    Entity,
    HttpConfig,
    HttpError,
    Permanent,
    Record,
    Rejected,
    Transient,
    Url,
)
from meteor_tasks.sinks._api import ApiSink

_SERVICE = "/raystack.compass.v1beta1.CompassService/"
_CONCURRENCY = 8
#: PostgreSQL's limit for an index row is 2,704 bytes, and the row holds a little more than the URNs.
_LONGEST_KEY = 2600
#: Writers of one edge that keep undoing each other's work leave it to the retry, whose delay has jitter.
_ROUNDS = 4
_NUL_OR_BACKSLASH = re.compile(rb"\\u0000|\\\\")

#: What Compass knows an edge by: source URN, target URN and type.
Triple = tuple[str, str, str]


class Compass(ApiSink):
    """Writes entities and their edges to Raystack Compass.

    Compass adds a row for every `UpsertEdge`, so the sink reads an entity's current edges and writes only
    those that are missing, changed or doubled. Running again, a retry, or two workers writing one edge
    leave it there once.

    Choose a tenant with the header `x-namespace`, or with a bearer token's `namespace_id` claim.

    With `removals: true`, what is gone is deleted with `DeleteEntity` and `DeleteEdge`. Compass then ends
    every edge into the entity too, whoever wrote it. Should the entity come back, `--full` restores the
    edges of incremental recipes that point at it.

    Compass keeps numbers as doubles, so integers above 2^53 lose digits there.

    ### From Meteor

    - Edges are not doubled by each run, and those that Meteor doubled are reduced to one.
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
        host = Url(
            schemes=("http", "https"),
            required=True,
            metadata={"doc": "The server. A path prefix is kept.", "example": "https://compass.example.com"},
        )
        max_concurrency = fields.Integer(
            load_default=_CONCURRENCY,
            validate=validate.Range(0, 100),
            metadata={"doc": "Records at a time for one batch.", "tuning": True},
        )

    def check(self, ctx: Context) -> None:
        self.open(ctx)
        self._call("GetAllEntities", size=1)

    def destination(self) -> object:
        tokens = [value.reveal() for name, value in self.config["headers"].items() if name.lower() == "authorization"]
        return [super().destination(), *filter(None, map(_namespace_claim, tokens))]

    def write(self, ctx: Context, batch: Batch) -> None:
        self._each(batch, self._write)

    def remove(self, ctx: Context, batch: Batch) -> None:
        self._each(batch, self._remove)

    def remove_edges(self, ctx: Context, batch: Batch) -> None:
        self._each(batch, lambda record: self._delete_edges(record.edges))

    def _each(self, batch: Batch, send: Callable[[Record], None]) -> None:
        # Two first writes of one URN at once would leave two entities.
        turns = {record.entity.urn: threading.Lock() for record in batch}

        def in_turn(record: Record) -> None:
            with turns[record.entity.urn]:
                send(_without_nul(record))

        batch.each(in_turn, self.config["max_concurrency"] or _CONCURRENCY)

    def _write(self, record: Record) -> None:
        refusals: list[Rejected] = []
        try:
            self._write_entity(record.entity)
        except Rejected as refusal:
            refusals.append(refusal)
        refusals += self._write_edges(record)
        if refusals:
            raise refusals[0]

    def _write_entity(self, entity: Entity) -> None:
        if not entity.description and not entity.properties:
            if not entity.name:
                return
            # An upsert clears the fields that it leaves out.
            known = self._read(entity.urn) or {}
            entity = replace(entity, description=known.get("description", ""), properties=known.get("properties", {}))
        name = entity.name or entity.urn.split(":", 4)[-1] or entity.urn
        self._call("UpsertEntity", **replace(entity, name=name, create_time="", update_time="").to_dict())

    def _write_edges(self, record: Record) -> list[Rejected]:
        """Returns the refusals. What was written is read again, since another worker may have written it too."""
        refusals = []
        unsure = {_triple(edge): edge for edge in record.edges}
        for attempt in range(_ROUNDS):
            rows = self._current_edges(record.entity.urn, unsure)
            for triple, edge in list(unsure.items()):
                if len(rows[triple]) == 1 and (attempt or _same(rows[triple][0], edge)):
                    del unsure[triple]
                    continue
                try:
                    if rows[triple]:
                        self._delete_edges([edge])
                    self._call("UpsertEdge", **edge.to_dict())
                except Rejected as refusal:
                    refusals.append(Rejected(f"its {edge.type} edge to {edge.target_urn[:200]}: {refusal}"))
                    del unsure[triple]
            if not unsure:
                return refusals
        raise Transient(f"something else is writing the edges of {record.entity.urn}")

    def _current_edges(self, urn: str, triples: Iterable[Triple]) -> dict[Triple, list[dict[str, Any]]]:
        """Asks at the record's own end where it can: the other end may be a hub, and replies are not paged."""
        ends = {(urn, "incoming") if target == urn != source else (source, "outgoing") for source, target, _ in triples}
        rows: dict[Triple, list[dict[str, Any]]] = defaultdict(list)
        seen: dict[str, dict[str, Any]] = {}
        for end, direction in sorted(ends):
            if end:
                reply = self._call("GetEdges", urn=end, direction=direction, current_only=True)
                seen |= {row["id"]: row for row in reply.get("data", ())}
        for row in seen.values():
            rows[row["sourceUrn"], row["targetUrn"], row["type"]].append(row)
        return rows

    def _remove(self, record: Record) -> None:
        urn = record.entity.urn
        self._delete_edges(record.edges)
        try:
            self._call("DeleteEntity", urn=urn)
        except _StorageError:
            if self._search(urn):
                raise

    def _delete_edges(self, edges: Iterable[Edge]) -> None:
        for source, target, kind in dict.fromkeys(map(_triple, edges)):
            self._call("DeleteEdge", source_urn=source, target_urn=target, type=kind)

    def _read(self, urn: str) -> dict[str, Any] | None:
        try:
            entity: dict[str, Any] | None = self._call("GetEntityContext", urn=urn).get("entity")
        except _StorageError:
            return self._search(urn)
        return entity

    def _search(self, urn: str) -> dict[str, Any] | None:
        """The one call that tells an unknown URN from a broken database. Pages shift, so it asks for all at once."""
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
            reply = self._client.request("POST", _SERVICE + method, json=message, ok=[200]).json()
        except HttpError as error:
            if error.status == 404:
                raise Permanent(f"{error} (check `host` and the namespace)") from None
            raise
        except Transient as error:
            # The message quotes the start of the reply, which is Connect's error code.
            if '"resource_exhausted"' in str(error):
                raise Rejected(f"{error} (the message is larger than Compass takes)") from None
            if '"internal"' not in str(error):
                raise
            key = "".join(message.get(name, "") for name in ("urn", "source_urn", "target_urn", "type"))
            if method.startswith("Upsert") and len(key.encode()) > _LONGEST_KEY:
                raise Rejected(f"{error} (the URN is too long for Compass's index)") from None
            raise _StorageError(str(error)) from None
        if not isinstance(reply, dict):
            raise Permanent(f"{self.config['host']!r} did not answer {method} as Compass does; check `host`")
        return reply


class _StorageError(Transient):
    """Compass's one answer to all that goes wrong in its database, an unknown URN included."""


def _triple(edge: Edge) -> Triple:
    return edge.source_urn, edge.target_urn, edge.type


def _same(row: dict[str, Any], edge: Edge) -> bool:
    def as_stored(properties: dict[str, Any]) -> str:
        return json.dumps(json.loads(json.dumps(properties), parse_int=float), sort_keys=True)

    return row.get("source", "") == edge.source and as_stored(row.get("properties", {})) == as_stored(edge.properties)


def _without_nul(record: Record) -> Record:
    line = record.to_json()
    if rb"\u0000" not in line:
        return record
    return Record.from_json(_NUL_OR_BACKSLASH.sub(lambda found: found[0].replace(b"0000", b"fffd"), line))


def _namespace_claim(authorization: str) -> object:
    with suppress(ValueError, LookupError, TypeError):
        return json.loads(base64.urlsafe_b64decode(authorization.split(".")[1] + "=="))["namespace_id"]
    return None
