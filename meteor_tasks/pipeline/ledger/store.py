"""The base of the stores that keep a run's ledger and data: in this process, or in Redis for a fleet.

A ledger is stored as named fields of JSON. A change is saved only if the run's state, and each field that the change
writes, are still as they were read. Otherwise it is made again on the new values.
"""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import orjson

from meteor_tasks.model.news import News
from meteor_tasks.pipeline.ledger.rules import Effects, Ledger, NeedsWholeLedger
from meteor_tasks.pipeline.ledger.state import RunState, SinkState, Totals
from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import Checkpoint, Emitted, Outcome, Unit, UnitId
from meteor_tasks.pipeline.result import Result
from meteor_tasks.plugin.errors import Stopped

T = TypeVar("T")

_UNITS, _CHECKPOINT = "units:", "checkpoint:"


@dataclass(frozen=True)
class Reading:
    """Some of a ledger's fields, all as they were at one moment."""

    fields: Mapping[str, bytes]
    now: float
    #: The fields that were asked for; none stands for all.
    names: Sequence[str] = ()

    def ledger(self) -> Ledger:
        run = orjson.loads(self.fields["run"])
        run["sinks"] = [SinkState(**sink) for sink in run["sinks"]]
        totals, released = Totals(**orjson.loads(self.fields["totals"])), int(self.fields["parts_released"])
        ledger = Ledger(RunState(**run), totals, released, is_whole=not self.names, now=self.now)
        for name, text in self.fields.items():
            if name.startswith(_UNITS):
                units = (Unit(**data | {"step": Step[data["step"].upper()]}) for data in orjson.loads(text))
                ledger.units |= {unit.id: unit for unit in units}
            elif name.startswith(_CHECKPOINT):
                saved_at, values = orjson.loads(text)
                ledger.checkpoints[UnitId.parse(name.removeprefix(_CHECKPOINT))] = Checkpoint(*[*values, saved_at])
        return ledger


@dataclass(frozen=True)
class Change:
    """In `expected` and `written`, an empty value stands for a field that is absent."""

    expected: dict[str, bytes]
    written: dict[str, bytes]
    #: What to add to each of the totals.
    added: dict[str, Any]
    effects: Effects


class RunStore(ABC):
    """One run. Once it has ended, reading or changing its ledger raises `Stopped`."""

    def __init__(self) -> None:
        #: What each extract's last emit left, and when by this host's clock.
        self._after_emit: dict[UnitId, tuple[Reading, float]] = {}

    def read(self, unit: UnitId | None = None) -> Ledger:
        """The whole ledger; or, at a cost that does not grow with the run, what concerns one unit."""
        return self._read(_fields_for(unit)).ledger()

    def update(self, change: Callable[[Ledger], T], unit: UnitId | None = None) -> tuple[T, Ledger]:
        """Apply `change` to what `read(unit)` gives, all or nothing, and send the units that became ready.

        `change` may be called more than once, so it must touch nothing but the ledger. A local run's child process
        pickles it.
        """
        value, effects, reading = self._apply(change, self._read(_fields_for(unit)))
        if effects.drops_units and reading.names:
            reading = self._read(())
        if (ledger := reading.ledger()).can_advance():
            ledger = self._apply(Ledger.advance, reading)[2].ledger()
        return value, ledger

    def emit(self, unit: UnitId, token: str, batch: Emitted) -> Ledger:
        """`Ledger.emit`. A part's batches go out one after another, so it saves the round trip of a new reading."""
        reading, read_at = self._after_emit.pop(unit, None) or (None, 0)
        if reading and token.encode() in reading.fields.get(f"{_UNITS}{unit.group}", b""):
            reading = replace(reading, now=reading.now + time.monotonic() - read_at)
        else:
            reading = self._read(_fields_for(unit))
        reading = self._apply(lambda ledger: ledger.emit(unit, token, batch), reading, self._send_soon)[2]
        self._after_emit[unit] = (reading, time.monotonic())
        return reading.ledger()

    def renew(self, unit: UnitId, checkpoint: Checkpoint, outcome: Outcome | None = None) -> None:
        """Extend the lease, and save how far the attempt has got. Raises `Stopped` unless it still holds the unit.

        It writes only fields that no other attempt writes, so it never conflicts.
        """
        self._renew(unit, f"{_UNITS}{unit.group}", checkpoint.token, _checkpoint_json(checkpoint), outcome)

    def _apply(
        self, change: Callable[[Ledger], T], reading: Reading, send: Callable[[Ledger, list[Unit]], None] | None = None
    ) -> tuple[T, Effects, Reading]:
        pause = 0.001
        while True:
            ledger = reading.ledger()
            try:
                value = change(ledger)
            except NeedsWholeLedger:
                reading = self._read(())
                continue
            if not (difference := _difference(reading, ledger)).written:
                return value, ledger.effects, reading
            is_saved, reading = self._save(difference, reading.names)
            if is_saved:
                (send or self._send)(ledger, ledger.effects.ready)
                return value, ledger.effects, reading
            time.sleep(random.uniform(0, pause))
            pause = min(0.05, pause * 2)

    def _send_soon(self, ledger: Ledger, units: list[Unit]) -> None:
        """As `_send`, but it may return before they have gone out."""
        self._send(ledger, units)

    @abstractmethod
    def _read(self, names: Sequence[str]) -> Reading: ...

    @abstractmethod
    def _save(self, change: Change, names: Sequence[str]) -> tuple[bool, Reading]:
        """Whether it was saved, and a new reading. Raises `Stopped` if a blob that it needs is missing."""

    @abstractmethod
    def _renew(self, unit: UnitId, field: str, token: str, checkpoint: bytes, outcome: Outcome | None) -> None:
        """If `field` holds the token, store the outcome, and `[now, checkpoint]` under `checkpoint_field(unit)`."""

    @abstractmethod
    def _send(self, ledger: Ledger, units: list[Unit]) -> None: ...

    @abstractmethod
    def put(self, blobs: Mapping[str, bytes], *, staged: bool = False) -> int:
        """Returns the bytes that they take up. `staged` data stays until the run ends, so it may go to a disk."""

    @abstractmethod
    def find(self, name: str, *, staged: bool = False) -> bytes | None: ...

    def get(self, name: str, *, staged: bool = False) -> bytes:
        """Raises `Stopped` if it is no longer there."""
        if (data := self.find(name, staged=staged)) is None:
            raise Stopped
        return data

    @abstractmethod
    def outcomes(self, under: UnitId | None = None) -> dict[UnitId, Outcome]:
        """By part, then batch. `under` keeps those of one step, or of one step and part."""

    @abstractmethod
    def outcome(self, unit: UnitId) -> Outcome | None: ...

    @abstractmethod
    def announce(self, target: dict[str, Any], news: News) -> bool:
        """As `Webhook.send`. `target` is `Job.notify`."""

    @abstractmethod
    def end(self, result: Result) -> bool:
        """Keep the result and delete the rest. False if the run had ended already."""


def first_fields(run: RunState, now: float) -> tuple[dict[str, bytes], Ledger]:
    """The ledger of a run that starts now. Its creator stores the fields, and sends its ready unit."""
    zeros = [0] * len(run.sinks)
    ledger = Ledger(run, Totals(settled=[*zeros], retries=[*zeros], pieces=[*zeros]), now=now)
    ledger.start()
    return _fields_of(ledger) | {"totals": orjson.dumps(ledger.totals)}, ledger


def checkpoint_field(unit: UnitId) -> str:
    return f"{_CHECKPOINT}{unit}"


def in_order(outcomes: Mapping[UnitId, Outcome]) -> dict[UnitId, Outcome]:
    return {id: outcomes[id] for id in sorted(outcomes, key=lambda id: (id.place, id.step))}


def _fields_for(unit: UnitId | None) -> list[str]:
    return ["run", "totals", "parts_released", f"{_UNITS}{unit.group}", checkpoint_field(unit)] if unit else []


def _fields_of(ledger: Ledger) -> dict[str, bytes]:
    groups: dict[str, list[Unit]] = {}
    for id, unit in ledger.units.items():
        groups.setdefault(f"{_UNITS}{id.group}", []).append(unit)
    return {
        name: orjson.dumps(it)
        for name, it in {"run": ledger.run, "parts_released": ledger.parts_released, **groups}.items()
    }


def _difference(before: Reading, ledger: Ledger) -> Change:
    old = {name: text for name, text in before.fields.items() if name != "totals" and not name.startswith(_CHECKPOINT)}
    new = _fields_of(ledger)
    written = {name: new.get(name, b"") for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    expected = {name: old.get(name, b"") for name in ("run", *written)}
    for id, checkpoint in ledger.effects.checkpoints.items():
        written[checkpoint_field(id)] = b"[0,%b]" % _checkpoint_json(checkpoint) if checkpoint else b""
    added = {}
    for name, was in orjson.loads(before.fields["totals"]).items():
        if (now := getattr(ledger.totals, name)) != was:
            added[name] = [a - b for a, b in zip(now, was, strict=True)] if isinstance(was, list) else now - was
    return Change(expected, written, added, ledger.effects)


def _checkpoint_json(checkpoint: Checkpoint) -> bytes:
    return orjson.dumps(
        [checkpoint.token, checkpoint.position, checkpoint.memo, checkpoint.retries, checkpoint.waiting]
    )
