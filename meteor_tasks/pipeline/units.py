"""A run's pieces of work, and what each leaves behind."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

import orjson

from meteor_tasks.plugin.tally import Tally

Step = Literal["plan", "extract", "process", "sink", "commit", "remove"]


@dataclass(slots=True)
class Unit:
    """One step for one part, batch or sink. It is open for as long as the ledger holds it."""

    step: Step
    part: int | None = None
    batch: int | None = None
    sink: int | None = None
    #: The stored batch that it reads; for an extract, the last one that it emitted.
    blob: str = ""
    #: The attempt that holds it, and who runs that attempt. Empty while it waits.
    token: str = ""
    holder: str = ""
    #: Numbers the latest message sent for it.
    message: int = 0
    not_before: float = 0
    #: When to look after it: its lease ends, or its message should have arrived.
    due: float = 0
    #: Attempts in a row that died without getting further, and the most batches that any has emitted.
    deaths: int = 0
    furthest: int = 0
    #: Held back after several deaths, until it can be tried with no other such unit running.
    parked: bool = False
    #: Retries in a row, and how far its source or sink had come at the last one.
    retries: int = 0
    progress: int = 0
    #: Records that the attempt in hand had delivered at its last heartbeat.
    in_hand: int = 0
    #: What an extract has emitted so far, or the records that a sink has settled.
    batches: int = 0
    records: int = 0
    memo: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return unit_name(self.step, self.part, self.batch, self.sink)


def unit_name(step: str, *numbers: int | None) -> str:
    return ".".join([step, *(str(number) for number in numbers if number is not None)])


@dataclass(slots=True)
class Emitted:
    """A batch that an extract has stored."""

    number: int
    blob: str
    digest: str
    size: int
    #: Records in the part up to the end of this batch.
    total: int
    #: The size of each blob that was staged from the batches that it replaces.
    stale_pieces: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class Outcome:
    """What an attempt at a unit came to. The run's result is made from these."""

    tally: Tally = field(default_factory=Tally)
    #: What the step stored: a plan's parts, a processed batch, or a snapshot's piece.
    blob: str = ""
    #: How many: parts planned, batches extracted, or bytes staged.
    size: int = 0
    #: Of an emitted batch, so that a restarted part can tell that it is the same.
    digest: str = ""
    #: Where a snapshot was written, and by which host if not the user's own.
    location: str = ""
    host: str = ""

    def copy(self) -> Self:
        return self.from_json(self.to_json())

    def to_json(self) -> bytes:
        return orjson.dumps(self)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        data = orjson.loads(text)
        return cls(**data | {"tally": Tally(**data["tally"])})


@dataclass(frozen=True, slots=True)
class Failure:
    #: Masked already.
    message: str
    retryable: bool = False
    retry_after: float | None = None
