"""A run in this process's memory."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import orjson

from meteor_tasks.model.news import News
from meteor_tasks.pipeline.ledger.rules import Ledger
from meteor_tasks.pipeline.ledger.state import RunState
from meteor_tasks.pipeline.ledger.store import Change, Reading, RunStore, checkpoint_field, first_fields, in_order
from meteor_tasks.pipeline.ledger.units import Outcome, Unit, UnitId
from meteor_tasks.pipeline.result import Result
from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.errors import Stopped


class MemoryStore(RunStore):
    """Staged data goes to a temporary file."""

    def __init__(
        self,
        on_ready: Callable[[RunState, UnitId], object],
        on_end: Callable[[Result], object],
        clock: Callable[[], float] = time.monotonic,
        on_news: Callable[[dict[str, Any], News], bool] = lambda *_: False,
    ) -> None:
        super().__init__()
        self._on_ready, self._on_end, self._clock, self._on_news = on_ready, on_end, clock, on_news
        self._lock = threading.RLock()
        #: Empty once the run has ended.
        self._fields: dict[str, bytes] = {}
        self._blobs: dict[str, bytes] = {}
        self._outcomes: dict[UnitId, bytes] = {}
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        #: The size and the offset of each staged blob.
        self._spooled: dict[str, tuple[int, int]] = {}

    def start(self, run: RunState) -> None:
        self._fields, ledger = first_fields(run, self._clock())
        self._send(ledger, ledger.effects.ready)

    def put(self, blobs: Mapping[str, bytes], *, staged: bool = False) -> int:
        with self._lock:
            self._require_going()
            if staged:
                self._spooled |= {name: (len(data), self._to_spool(data)) for name, data in blobs.items()}
            else:
                self._blobs |= blobs
        return sum(map(len, blobs.values()))

    def find(self, name: str, *, staged: bool = False) -> bytes | None:
        with self._lock:
            self._require_going()
            return os.pread(self._spool.fileno(), *self._spooled[name]) if staged else self._blobs.get(name)

    def outcomes(self, under: UnitId | None = None) -> dict[UnitId, Outcome]:
        with self._lock:
            texts = dict(self._outcomes)
        wanted = [id for id in texts if not under or (id.step == under.step and under.part in (None, id.part))]
        return in_order({id: Outcome.from_json(texts[id]) for id in wanted})

    def outcome(self, unit: UnitId) -> Outcome | None:
        text = self._outcomes.get(unit)
        return Outcome.from_json(text) if text else None

    def announce(self, target: dict[str, Any], news: News) -> bool:
        return self._on_news(target, news)

    def end(self, result: Result) -> bool:
        with self._lock:
            was_going, self._fields = bool(self._fields), {}
            self._blobs.clear()
            self._spool.close()
        if was_going:
            self._on_end(result)
        return was_going

    def _read(self, names: Sequence[str]) -> Reading:
        with self._lock:
            self._require_going()
            fields = {name: self._fields[name] for name in names or self._fields if name in self._fields}
            return Reading(fields, self._clock(), names)

    def _save(self, change: Change, names: Sequence[str]) -> tuple[bool, Reading]:
        with self._lock:
            self._require_going()
            if any(self._fields.get(name, b"") != text for name, text in change.expected.items()):
                return False, self._read(names)
            totals = orjson.loads(self._fields["totals"])
            for name, added in change.added.items():
                is_list = isinstance(added, list)
                totals[name] = (
                    list(map(sum, zip(totals[name], added, strict=True))) if is_list else totals[name] + added
                )
            self._fields = {name: text for name, text in (self._fields | change.written).items() if text}
            self._fields["totals"] = orjson.dumps(totals)
            for id, outcome in change.effects.outcomes.items():
                if outcome:
                    self._outcomes[id] = outcome.to_json()
                else:
                    self._outcomes.pop(id, None)
            for blob in change.effects.unused_blobs:
                self._blobs.pop(blob, None)
            return True, self._read(names)

    def _renew(self, unit: UnitId, field: str, token: str, checkpoint: bytes, outcome: Outcome | None) -> None:
        with self._lock:
            if token.encode() not in self._fields.get(field, b""):
                raise Stopped
            self._fields[checkpoint_field(unit)] = b"[%f,%b]" % (self._clock(), checkpoint)
            if outcome:
                self._outcomes[unit] = outcome.to_json()

    def _send(self, ledger: Ledger, units: list[Unit]) -> None:
        for unit in units:
            self._on_ready(ledger.run, unit.id)

    def _to_spool(self, data: bytes) -> int:
        """Returns where it starts."""
        try:
            start, rest = self._spool.tell(), memoryview(data)
            while rest:
                rest = rest[self._spool.write(rest) :]
        except OSError as error:
            raise Permanent(f"cannot keep the output in {tempfile.gettempdir()}: {error.strerror}") from None
        return start

    def _require_going(self) -> None:
        if not self._fields:
            raise Stopped
