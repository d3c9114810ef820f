"""Shows how the runs are going: live on a terminal, and otherwise as a log line now and then."""

import logging
import sys
import time
from typing import TYPE_CHECKING, Self

from meteor_tasks.pipeline.ledger import Ledger
from meteor_tasks.pipeline.session import Session
from meteor_tasks.recipe.settings import Settings

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 0.25
_LOG_SECONDS = 10
_ROWS = 12


class Progress:
    def __init__(self, session: Session, settings: Settings) -> None:
        self._session = session
        prints = any(sink.name == "console" for job in session.jobs for sink in job.recipe.sinks)
        # Records and a live display on one screen would overwrite each other.
        self._is_live = sys.stderr.isatty() and settings.log_format == "text" and not prints
        self._live: Live | None = None
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS
        self._next_log = time.monotonic() + _LOG_SECONDS
        self._retries_told: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def update(self) -> None:
        now = time.monotonic()
        if now < self._next_refresh:
            return
        self._next_refresh = now + (_REFRESH_SECONDS if self._is_live else 1)
        ledgers = self._session.ledgers()
        for ledger in ledgers:
            if ledger.last_retry != self._retries_told.get(ledger.id, ""):
                self._retries_told[ledger.id] = ledger.last_retry
                log.warning("%s: %s", ledger.recipe, ledger.last_retry, extra={"run_id": ledger.id})
        if self._is_live:
            self._draw(ledgers)
        elif now > self._next_log:
            self._next_log = now + _LOG_SECONDS
            for ledger in ledgers[:_ROWS]:
                log.info("%s: %s; %s", ledger.recipe, _extraction(ledger), _sinks(ledger), extra={"run_id": ledger.id})

    def _draw(self, ledgers: list[Ledger]) -> None:
        if not self._live:
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True, markup=False, highlight=False, emoji=False)
            # Room for the terminal to echo ^C without starting a line that the display knows nothing of.
            console.width -= 3
            self._live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
            self._live.start()
        self._live.update(self._rows(ledgers), refresh=True)

    def _rows(self, ledgers: list[Ledger]) -> "Table":
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        rows = Table.grid(padding=(0, 2))
        for ledger in ledgers[:_ROWS]:
            bar = ProgressBar(ledger.parts if ledger.parts > 1 else None, ledger.parts_done, width=16)
            rows.add_row(ledger.recipe, bar, _extraction(ledger), _sinks(ledger))
        if len(self._session.jobs) > 1:
            rows.add_row(f"{len(self._session.results)} of {len(self._session.jobs)} ended", style="dim")
        return rows


def _extraction(ledger: Ledger) -> str:
    if plan := ledger.units.get("plan"):
        return "planning" if plan.token else "waiting"
    return f"{ledger.records:,} records, {ledger.parts_done}/{ledger.parts} parts"


def _sinks(ledger: Ledger) -> str:
    counts = ["stopped" if sink.stopped else f"{sink.progress + ledger.in_hand(sink):,}" for sink in ledger.sinks]
    return ", ".join(f"{sink.name} {count}" for sink, count in zip(ledger.sinks, counts, strict=True))
