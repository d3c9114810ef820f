"""Where a run's ledger and data are kept: in this process, or in Redis for a fleet."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from meteor_tasks.pipeline.ledger import Ledger
from meteor_tasks.pipeline.report import Result
from meteor_tasks.pipeline.units import Outcome, Unit
from meteor_tasks.plugin import Part

T = TypeVar("T")


class RunStore(Protocol):
    """One run. Once it has ended, reading or changing its ledger raises `Stopped`."""

    def read(self) -> Ledger:
        """A copy."""

    def update(self, change: Callable[[Ledger], T]) -> tuple[T, Ledger]:
        """Apply `change` and its effects, all or nothing, and send the units that became ready.

        `change` may be called more than once, so it must touch nothing but the ledger.
        """

    def send(self, ledger: Ledger, unit: Unit, delay: float = 0) -> None: ...

    def put(self, name: str, data: bytes, *, staged: bool = False) -> int:
        """Returns the bytes that it takes up. `staged` data stays until the run ends, so it is kept compactly."""

    def get(self, name: str, *, staged: bool = False) -> bytes:
        """Raises `Stopped` if it is no longer there."""

    def put_parts(self, plan: str, parts: Sequence[Part]) -> None: ...

    def part(self, plan: str, number: int) -> Part: ...

    def outcomes(self, prefix: str = "") -> dict[str, Outcome]: ...

    def outcome(self, name: str) -> Outcome | None: ...

    def end(self, result: Result) -> bool:
        """Keep the result and delete the rest. False if the run had ended already."""


class ChangeStore(Protocol):
    """What each sink has accepted: under one `key` a sink, an entry for each URN."""

    def get(self, key: str, urns: Sequence[str]) -> dict[str, bytes]: ...

    def put(self, key: str, entries: dict[str, bytes | None]) -> None:
        """None deletes an entry."""

    def scan(self, key: str) -> Iterator[tuple[str, bytes]]:
        """May give an entry twice."""
