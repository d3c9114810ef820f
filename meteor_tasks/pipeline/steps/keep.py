"""How a snapshot keeps the records that a run was only denied.

The review finds the unseen records where the output is. The confirm step asks about them where the source can be
reached. The commit adds those that stay. They travel through the run's store, so each step can be done again anywhere.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain
from typing import Self

import orjson

from meteor_tasks.pipeline.changes.keeping import UNKNOWN_CONFIG, Keeping
from meteor_tasks.pipeline.changes.provenance import checksum_of
from meteor_tasks.pipeline.changes.state import Entry
from meteor_tasks.pipeline.changes.unseen import Seen, Sighting, refuse_mass_removal
from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import Count
from meteor_tasks.pipeline.steps.attempt import SIGHTING, Attempt
from meteor_tasks.plugin import Batch, Extractor, Permanent, Record, stamp
from meteor_tasks.plugin.storage.previous import record_in, urn_in

#: The property that marks a kept record, with the start of the first run that missed it.
UNSEEN_SINCE = "unseen_since"
DAMAGED = "entries of the previous output were not records, and are left out"
#: Ends the name of the blob that holds a batch's records, beside its piece of the output, if any of them is marked.
LINES = ".lines"

_BLOB_BYTES = 2**20
#: An end of an edge, as JSON. It also finds a property such as `table_urn`, which at worst keeps an owner.
_END = re.compile(rb'_urn":("(?:[^"\\]++|\\.)*+")')


@dataclass(slots=True)
class Carried:
    """What stays of the previous output, as one step hands it to the next."""

    #: False if the sink cannot read its output back. The records then have only their URNs.
    is_readable: bool = True
    #: Marks the source's config when they were written.
    config: str = UNKNOWN_CONFIG
    #: The names of the blobs that hold the unseen records, as lines of JSON.
    blobs: list[str] = field(default_factory=list)
    #: The URNs that the source gave, for those that a processor changed.
    origins: dict[str, str] = field(default_factory=dict)
    #: Of their URNs, once they are confirmed to stay.
    checksum: int = 0
    #: For the blob of each piece of the output that had something filled in, the blob that takes its place.
    pieces: dict[str, str] = field(default_factory=dict)
    #: How many records the previous output has, if any of them was not seen.
    known: int = 0
    #: The bytes that it has staged.
    size: int = 0

    @classmethod
    def of(cls, attempt: Attempt, step: Step) -> Self:
        """As this step left it. Most runs carry nothing, and then stage nothing."""
        data = attempt.staged_by(step)
        return cls(**orjson.loads(data)) if data else cls()

    def hand_on(self, attempt: Attempt) -> None:
        if self != Carried():
            attempt.stage(orjson.dumps(self))

    def batches(self, attempt: Attempt) -> Iterator[list[bytes]]:
        for blob in self.blobs:
            attempt.ctx.check_cancelled()
            yield attempt.store.get(blob, staged=True).split(b"\n")

    def lines(self, attempt: Attempt) -> Iterator[bytes]:
        return chain.from_iterable(self.batches(attempt))

    def store(self, attempt: Attempt, lines: Iterable[bytes]) -> None:
        for data in _joined(lines):
            self.blobs.append(self.put(attempt, data))

    def put(self, attempt: Attempt, data: bytes) -> str:
        """Returns the blob's name."""
        name = attempt.blob_name(f"carried.{len(self.blobs) + len(self.pieces)}")
        self.size += attempt.store.put({name: data}, staged=True)
        if attempt.ledger.totals.staged_bytes + self.size > attempt.ledger.run.max_staged:
            raise Permanent("what is kept from the previous output passes the limit of METEOR_TASKS_MAX_STAGED_MB")
        return name


def sight(attempt: Attempt, batch: Batch, origins: dict[str, str]) -> dict[str, bytes]:
    """What to stage beside the batch's piece. It runs for every record, so it parses only the few that it must."""
    urns = list(map(urn_in, batch.lines))
    skipped = [urns[position] for position, fate in batch.fates.items() if fate == "skipped"]
    sighting = Sighting(urns, origins, skipped=skipped)
    attempt.outcome.checksum = sum(map(checksum_of, sighting.written()))
    # For this text, `rfind` is three times as fast as `in`.
    for record in (Record.from_json(line) for line in batch.lines if line.rfind(b'"unknown":[') >= 0):
        if record.unknown:
            sighting.unknown[record.entity.urn] = record.unknown
    if types := attempt.job.facts.owner_types:
        ends = {end for line in batch.lines if line.startswith(b'{"edges"') for end in _END.findall(line)}
        sighting.ends = orjson.loads(b"[%b]" % b",".join(ends))
        for type in types:
            start = b',"type":%b' % orjson.dumps(type)
            lone = (Record.from_json(it).entity for it in batch.lines if it.startswith(b'{"entity"') and start in it)
            sighting.owners |= {entity.urn: type for entity in lone if entity.type == type}
    attempt.outcome.tally.count(Count.MARKED, bool(sighting.unknown))
    return {SIGHTING: orjson.dumps(sighting)} | ({LINES: b"\n".join(batch.lines)} if sighting.unknown else {})


def confirm(attempt: Attempt) -> None:
    ctx, source, unseen = attempt.ctx, attempt.source(), Carried.of(attempt, Step.REVIEW)
    seen, config = Seen(attempt.sightings), attempt.snapshot_keys.config
    keeping = Keeping(source, ctx, seen, config, attempt.spared(), attempt.job.facts.owner_types)
    entries = {urn: entry for urn, entry in _entries(attempt, source, unseen) if keeping.may_stay(urn, entry)}
    staying = keeping.decide(entries, needs_evidence=not attempt.job.options.allow_removals)
    if staying and not unseen.is_readable:
        raise Permanent(
            f"the output was left as it was: the run did not see {len(staying):,} of its entities, such as"
            f" {min(staying)}, which are not known to be gone, and the sink cannot read them back to keep them;"
            " to write it without them, run again with --allow-removals"
        )
    if attempt.sink_state.doubts_mass_removals:
        refuse_mass_removal(keeping.gone, unseen.known)
    for warning in keeping.warnings:
        ctx.warn(warning)
    origins = {urn: entry.origin for urn, entry in staying.items() if entry.origin}
    kept = replace(unseen, blobs=[], size=0, origins=origins, checksum=sum(map(checksum_of, staying)))
    if staying:
        places, now = {entries[urn].place for urn in staying}, stamp(ctx.started_at)
        kept.store(attempt, (_marked(it, now) for place, it in enumerate(unseen.lines(attempt)) if place in places))
    kept.hand_on(attempt)


@dataclass(slots=True)
class _Unseen(Entry):
    #: Among the carried lines. Of several with one URN, the last stays.
    place: int = 0


def _entries(attempt: Attempt, source: Extractor, unseen: Carried) -> Iterator[tuple[str, _Unseen]]:
    """With no more than the rules need, since a whole database may be among them."""
    for place, line in enumerate(unseen.lines(attempt)):
        try:
            record = record_in(line)
        except ValueError:
            attempt.ctx.warn_count(DAMAGED)
            continue
        entity, origin = record.entity, unseen.origins.get(record.entity.urn, "")
        entry = _Unseen(entity.type, "", "", None, unseen.config, origin=origin, place=place)
        if source.emits_once:
            entry.edges = [edge.triple for edge in record.edges]
        with suppress(ValueError):
            entry.unseen_since = datetime.fromisoformat(str(entity.properties.get(UNSEEN_SINCE))).timestamp()
        # What a source forgets by routine is no reason to refuse an output.
        if unseen.is_readable or not source.keeps_unseen_for(attempt.ctx, origin or entity.urn):
            yield entity.urn, entry


def _marked(line: bytes, now: str) -> bytes:
    record = record_in(line)
    record.entity.properties.setdefault(UNSEEN_SINCE, now)
    return record.to_json()


def _joined(lines: Iterable[bytes]) -> Iterator[bytes]:
    held: list[bytes] = []
    size = 0
    for line in lines:
        held.append(line)
        if (size := size + len(line)) >= _BLOB_BYTES:
            yield b"\n".join(held)
            held, size = [], 0
    if held:
        yield b"\n".join(held)
