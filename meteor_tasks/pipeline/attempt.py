"""One try at one unit, as a step sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from meteor_tasks.pipeline.job import Job
from meteor_tasks.pipeline.ledger import Ledger
from meteor_tasks.pipeline.store import ChangeStore, RunStore
from meteor_tasks.pipeline.units import Emitted, Outcome, Unit
from meteor_tasks.plugin import Context, Plugin, Sink
from meteor_tasks.recipe.model import Configured


@dataclass
class Attempt:
    job: Job
    store: RunStore
    changes: ChangeStore
    #: Both as they were when the unit was claimed.
    ledger: Ledger
    unit: Unit
    #: Hands a batch on at once, and returns when there is room for the next.
    emit: Callable[[Emitted], None]
    #: Opens the sink unless this process has done so.
    open_sink: Callable[[Context], None]
    #: The plugin that is at work, which gets the blame for an error.
    plugin: Configured[Plugin] = field(init=False)
    ctx: Context = field(init=False)
    outcome: Outcome = field(default_factory=Outcome)
    #: Goes to the ledger with the outcome, which saves a round trip for a part of one batch.
    last_batch: Emitted | None = None

    #: How many records it has delivered so far.
    in_hand: Callable[[], int] = lambda: 0

    def __post_init__(self) -> None:
        self.plugin = self.job.recipe.source if self.unit.sink is None else self.sink
        self.ctx = self.job.context(
            self.plugin, tally=self.outcome.tally, memo=dict(self.unit.memo), save_memo=self._save_memo
        )

    @property
    def sink(self) -> Configured[Sink]:
        assert self.unit.sink is not None
        return self.job.recipe.sinks[self.unit.sink]

    def blob_name(self, number: int = 0) -> str:
        """No other attempt uses it, so one that wakes up late cannot overwrite anything."""
        return f"{self.unit.token}.{number}"

    def lines(self) -> list[bytes]:
        return self.store.get(self.unit.blob).split(b"\n")

    def require_lease(self) -> None:
        """Raises `Stopped` if the unit has passed on. Call it before a write that the ledger does not guard."""
        delivered = self.in_hand()

        def renew(ledger: Ledger) -> None:
            ledger.renew(self.unit.name, self.unit.token).in_hand = delivered

        self.store.update(renew)

    def _save_memo(self, memo: dict[str, Any]) -> None:
        def save(ledger: Ledger) -> None:
            ledger.renew(self.unit.name, self.unit.token).memo = dict(memo)

        self.store.update(save)
