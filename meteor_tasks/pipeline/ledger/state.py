"""What a ledger holds besides its units: the run's state, which seldom changes, and its totals, which always do."""

from dataclasses import dataclass, field
from typing import Literal

from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.pipeline.ledger.units import Unit

Stage = Literal["checking", "collecting", "reviewing", "committing", "removing", "done"]


@dataclass(slots=True)
class SinkState:
    name: str
    snapshot: bool = False
    local: bool = False
    #: Whether the recipe tracks changes for it; or, if not, whether it once did, so that its state must stay true.
    tracked: bool = False
    keeps_state: bool = False
    #: Why it takes nothing more in this run.
    stopped: str = ""
    has_refused: bool = False
    #: Whether it has records that wait for its link step.
    has_deferred: bool = False
    #: Whether it is a snapshot that takes the place of an earlier one, and so could lose what the run did not see.
    replaces: bool = False
    doubts_mass_removals: bool = False
    #: Whether its commit has found something for a review to decide.
    needs_review: bool = False
    #: That of the workers which have its disk.
    queue: str | None = None


@dataclass(slots=True)
class RunState:
    """Every change to a ledger depends on it, so each change to it makes the others in flight start again."""

    id: str
    recipe: str
    identity: str
    started_at: float
    sinks: list[SinkState]
    scope: str = ""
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
    #: The recipe's `timeout` in seconds, and when that is up by the store's clock.
    timeout: float | None = None
    deadline: float | None = None
    #: The waiting dispatcher, which takes the work of `local` sinks.
    client: str = ""
    #: Whether its batches travel as Celery chains, as they do on a fleet.
    has_chains: bool = False

    stage: Stage = "collecting"
    plan: str = ""
    parts: int = 0
    #: Whether the last of those is the runner's own, which waits for the others: see `Extractor.emits_once`.
    has_closing_part: bool = False
    #: See `Extractor.are_heavy`.
    has_heavy_parts: bool = False
    #: Whether what was collected may not be the whole source, so that no snapshot is replaced.
    incomplete: bool = False
    #: Whether anything at all went wrong.
    failed: bool = False
    cancelled: bool = False
    #: Why the run was cut short, and which of this stage's units are dropped for that.
    aborted: str = ""
    dropping: Literal["nothing", "streams", "everything"] = "nothing"

    def sink_of(self, unit: Unit) -> SinkState | None:
        return None if unit.sink is None else self.sinks[unit.sink]

    def takers(self) -> list[int]:
        """The sinks that a new batch goes to."""
        return [n for n, sink in enumerate(self.sinks) if not sink.stopped and (sink.tracked or not self.dry_run)]

    def is_local(self, unit: Unit) -> bool:
        """Whether this unit deals with output that belongs on one host."""
        sink = self.sink_of(unit) if unit.step.runs_at == "output" else None
        return sink is not None and sink.local and not (sink.snapshot and unit.step is Step.SINK)

    def disk_queue(self, unit: Unit) -> str | None:
        """The queue of the only workers that can do this unit of a `local` sink, if its recipe names one."""
        return sink.queue if (sink := self.sink_of(unit)) and self.is_local(unit) else None

    def is_for_client(self, unit: Unit) -> bool:
        return bool(self.client) and self.is_local(unit) and not self.disk_queue(unit)

    def reads_source(self, unit: Unit) -> bool:
        sink = self.sink_of(unit)
        return unit.step.runs_at == "source" or (unit.step is Step.REVIEW and sink is not None and sink.tracked)

    def wants(self, unit: Unit) -> bool:
        """False for an open unit that is to be dropped."""
        sink = self.sink_of(unit)
        if self.dropping == "everything":
            # A snapshot that is being written is left to end, so that the result can say whether it was written.
            return unit.step is Step.COMMIT and bool(unit.token)
        if sink and self.dropping == "streams" and not sink.snapshot:
            return False
        return not (sink and sink.stopped and unit.step is Step.SINK and not unit.token)

    def may_commit(self, sink: SinkState) -> bool:
        return not (self.incomplete or sink.stopped or sink.has_refused) and self.limit is None

    def describe(self, unit: Unit) -> str:
        """As users read it. Counted from 1."""
        words = [unit.step if unit.sink is None else f"{unit.step} {self.sinks[unit.sink].name}"]
        words += [] if unit.part is None else [f"part {unit.part + 1}"]
        words += [] if unit.batch is None else [f"batch {unit.batch + 1}"]
        return ", ".join(words)


@dataclass(slots=True)
class Totals:
    """A store adds each change's differences to these, so that changes to them never conflict."""

    #: What is open: all units, the extracts and the process steps among them, and the batches that they hold.
    units: int = 0
    reading: int = 0
    processing: int = 0
    batches: int = 0

    messages: int = 0
    #: The parts that have ended, and those of them that failed.
    parts_done: int = 0
    parts_failed: int = 0
    records: int = 0
    source_retries: int = 0
    staged_bytes: int = 0
    #: For each sink: records settled, which shows that it is alive, its retries, and the pieces staged for it.
    settled: list[int] = field(default_factory=list)
    retries: list[int] = field(default_factory=list)
    pieces: list[int] = field(default_factory=list)
