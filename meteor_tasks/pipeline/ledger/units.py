"""A run's pieces of work, and what each leaves behind."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Self

import orjson

from meteor_tasks.model.news import Violations
from meteor_tasks.pipeline.ledger.step import Step
from meteor_tasks.plugin import context
from meteor_tasks.plugin.tally import Tally


class UnitId(NamedTuple):
    """Names one step for one part, batch or sink. As text it is `sink.0.3.1`: part 0, batch 3, sink 1."""

    step: Step
    part: int | None = None
    batch: int | None = None
    sink: int | None = None

    def __str__(self) -> str:
        return ".".join(str(piece) for piece in self if piece is not None)

    @classmethod
    def parse(cls, text: str) -> "UnitId":
        name, *numbers = text.split(".")
        step = Step[name.upper()]
        return cls(step, sink=int(numbers[0])) if step.once_for == "sink" else cls(step, *map(int, numbers))

    @property
    def group(self) -> str:
        """The units of one batch are stored together, so that the last of them can tell that it is the last."""
        return str(self if self.batch is None else UnitId(Step.BATCH, self.part, self.batch))

    @property
    def place(self) -> tuple[int, int]:
        """Sorts by part and then by batch, with the plan first."""
        return -1 if self.part is None else self.part, -1 if self.batch is None else self.batch


@dataclass(slots=True)
class Unit:
    """One step for one part, batch or sink. It is open for as long as the ledger holds it."""

    step: Step
    part: int | None = None
    batch: int | None = None
    sink: int | None = None
    #: The stored data that it reads; for an extract, the last batch that it emitted.
    blob: str = ""
    #: The attempt that holds it, and who runs that attempt. The token is empty while it waits.
    token: str = ""
    holder: str = ""
    #: Numbers the latest message sent for it.
    message: int = 0
    #: For a process step: the sinks whose tasks Celery sends after it, as the rest of its chain.
    chain: list[int] = field(default_factory=list)
    not_before: float = 0
    #: When recovery should look at it: its first lease ends, or its message should have arrived.
    due: float = 0
    #: Whether recovery has already once failed to find its message.
    is_message_missing: bool = False
    #: Attempts that crashed since it last got further: near its furthest point, and well before that point.
    crashes: int = 0
    early_crashes: int = 0
    #: In records: the furthest that any attempt has got, and how far this one had got at its last batch.
    furthest: int = 0
    reached: int = 0
    #: Held back after several crashes, until it can be tried with no other such unit running.
    parked: bool = False
    #: Retries in a row, how far its source or sink had come at the last one, and the reason for that one.
    retries: int = 0
    progress: int = 0
    last_error: str = ""
    #: What an extract has emitted so far, or the records that a sink has settled.
    batches: int = 0
    records: int = 0

    @property
    def id(self) -> UnitId:
        return UnitId(self.step, self.part, self.batch, self.sink)

    @property
    def all_crashes(self) -> int:
        return self.crashes + self.early_crashes


@dataclass(slots=True)
class Checkpoint:
    """What an attempt saves each time that it renews its lease. It outlives the attempt's crash."""

    token: str
    #: The records that it has read or settled.
    position: int = 0
    memo: dict[str, Any] = field(default_factory=dict)
    #: The retries that it has made in place, and the reason for the one that it is waiting for.
    retries: int = 0
    waiting: str = ""
    #: By the store's clock.
    saved_at: float = 0


@dataclass(slots=True)
class Emitted:
    """A batch that an extract has stored."""

    number: int
    blob: str
    digest: str
    size: int
    #: Records in the part up to the end of this batch.
    total: int
    #: The last batch that the ledger should know of, which shows whether the store has lost a write.
    previous_blob: str = ""
    #: The size of each blob that was staged from the batches that it replaces.
    stale_pieces: dict[str, int] = field(default_factory=dict)


class Count(StrEnum):
    """What steps count in their tallies."""

    RECORDS = "records"
    EXTRACTED = "extracted"
    RETRIES = context.RETRIES
    #: Records that a sink is done with. Each also counts under one of the next five.
    SETTLED = "settled"
    DELIVERED = "delivered"
    DEFERRED = "deferred"
    REJECTED = "rejected"
    SKIPPED = "skipped"
    WITHHELD = "withheld"
    #: How records compare with the change state.
    ADDED = "added"
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    REMOVED = "removed"
    COMMITTED = "committed"
    #: Records of a snapshot's previous output that the run did not see.
    UNSEEN = "unseen"
    #: By a commit that had no review, and wrote nothing since there is something to decide.
    NEEDS_REVIEW = "needs_review"
    #: Batches of a snapshot in which a record leaves something unknown.
    MARKED = "marked"


@dataclass(slots=True)
class Outcome:
    """What an attempt at a unit came to. The run's result is made from these."""

    tally: Tally = field(default_factory=Tally)
    #: What the step stored: a plan's parts, the records that an extract held back, a processed batch, a snapshot's
    #: piece, or what is to be kept or removed.
    blob: str = ""
    #: How many: parts planned, batches extracted, or bytes staged.
    size: int = 0
    #: Of an emitted batch, so that a restarted part can tell that it is the same.
    digest: str = ""
    #: Of the URNs in a snapshot's piece.
    checksum: int = 0
    #: Where a snapshot was written, and by which host if not the user's own.
    location: str = ""
    host: str = ""
    #: Of a dry run: some URNs of each kind that it counted.
    named: dict[str, list[str]] = field(default_factory=dict)
    #: Of a plan: the sinks that have change state from earlier runs, and what `RunState` tells of its parts.
    sinks_with_state: list[int] = field(default_factory=list)
    has_closing_part: bool = False
    has_heavy_parts: bool = False
    #: Of a commit to a catalog that has rules.
    violations: Violations | None = None

    def to_json(self) -> bytes:
        return orjson.dumps(self)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        data = orjson.loads(text)
        return cls(**data | {"tally": Tally(**data["tally"]), "violations": Violations.in_data(data)})


@dataclass(frozen=True, slots=True)
class Failure:
    #: Masked already.
    message: str
    retryable: bool = False
    retry_after: float | None = None
