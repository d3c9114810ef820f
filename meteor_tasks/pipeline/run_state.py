"""What a run's ledger holds, and what can be read off it. `Ledger` adds the rules by which it changes."""

from dataclasses import dataclass, field
from typing import Literal, Self

import orjson

from meteor_tasks.pipeline.units import Outcome, Unit

#: A unit that kills its worker takes its neighbours with it. From here on, suspects are tried one at a time.
SUSPECT_DEATHS = 3


@dataclass(slots=True)
class SinkEntry:
    name: str
    snapshot: bool = False
    local: bool = False
    tracked: bool = False
    #: Records settled so far, which shows that the sink is alive.
    progress: int = 0
    retries: int = 0
    #: Records known to be delivered by attempts that the end of the run cut short.
    cut_short: int = 0
    #: Why it takes nothing more in this run.
    stopped: str = ""
    has_staged: bool = False
    has_refused: bool = False


@dataclass(slots=True)
class Effects:
    ready: list[Unit] = field(default_factory=list)
    #: Outcomes to keep by name; None deletes one.
    outcomes: dict[str, Outcome | None] = field(default_factory=dict)
    unused_blobs: list[str] = field(default_factory=list)


@dataclass
class RunState:
    id: str
    recipe: str
    identity: str
    started_at: float
    sinks: list[SinkEntry]
    has_processors: bool = False
    removals: bool = False
    concurrency: int = 8
    queue: str | None = None
    dry_run: bool = False
    limit: int | None = None
    stop_on_sink_error: bool = False
    window: int = 32
    max_staged: int = 2**30
    lease: float = 15
    #: The waiting dispatcher, which takes the work of `local` sinks.
    client: str = ""

    stage: Literal["collecting", "committing", "removing", "done"] = "collecting"
    units: dict[str, Unit] = field(default_factory=dict)
    messages: int = 0
    plan: str = ""
    parts: int = 0
    parts_released: int = 0
    parts_done: int = 0
    records: int = 0
    staged: int = 0
    source_retries: int = 0
    last_retry: str = ""
    #: Whether something could not be extracted or processed.
    incomplete: bool = False
    #: Whether anything at all went wrong.
    failed: bool = False
    cancelled: bool = False
    #: Why the run was cut short.
    aborted: str = ""

    def __post_init__(self) -> None:
        # Neither is saved. The store sets `now` from one clock for all hosts.
        self._now = 0.0
        self._effects = Effects()

    def begin(self, now: float) -> Effects:
        """Called by a store before a change, whose effects then gather in what it returns."""
        self._now, self._effects = now, Effects()
        return self._effects

    def to_json(self) -> bytes:
        return orjson.dumps(self)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        data = orjson.loads(text)
        data["sinks"] = [SinkEntry(**sink) for sink in data["sinks"]]
        data["units"] = {name: Unit(**unit) for name, unit in data["units"].items()}
        return cls(**data)

    @property
    def open_batches(self) -> int:
        return len({(unit.part, unit.batch) for unit in self.units.values() if unit.batch is not None})

    def sink_of(self, unit: Unit) -> SinkEntry | None:
        return None if unit.sink is None else self.sinks[unit.sink]

    def is_local(self, unit: Unit) -> bool:
        """Whether this unit produces output that belongs where the command was typed."""
        sink = self.sink_of(unit)
        return sink is not None and sink.local and (unit.step == "commit" or not sink.snapshot)

    def is_ready(self, unit: Unit, early: float = 0) -> bool:
        return not unit.token and not unit.parked and unit.not_before <= self._now + early

    def is_overdue(self, unit: Unit) -> bool:
        return not unit.parked and unit.due < self._now

    def is_on_trial(self, unit: Unit) -> bool:
        """Other suspects wait for it, but not for long: it may run for hours, or be waiting for them."""
        return unit.deaths >= SUSPECT_DEATHS and not unit.parked and self._now < unit.not_before + 4 * self.lease

    def in_hand(self, sink: SinkEntry) -> int:
        """Records that it has taken, and that no outcome counts."""
        return sink.cut_short + sum(unit.in_hand for unit in self._units_of(sink) if unit.token)

    def may_commit(self, sink: SinkEntry) -> bool:
        return not (self.incomplete or sink.stopped or sink.has_refused) and self.limit is None

    def describe(self, unit: Unit) -> str:
        """As users read it. Counted from 1."""
        words = [unit.step if unit.sink is None else f"{unit.step} {self.sinks[unit.sink].name}"]
        words += [] if unit.part is None else [f"part {unit.part + 1}"]
        words += [] if unit.batch is None else [f"batch {unit.batch + 1}"]
        return ", ".join(words)

    def _units_of(self, sink: SinkEntry) -> list[Unit]:
        return [unit for unit in self.units.values() if self.sink_of(unit) is sink]
