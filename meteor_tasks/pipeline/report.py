"""A run's result, made from its ledger and the outcomes of its units."""

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from meteor_tasks.pipeline.ledger import Ledger
from meteor_tasks.pipeline.run_state import SinkEntry
from meteor_tasks.pipeline.units import Outcome
from meteor_tasks.plugin.tally import Tally

#: Messages of each kind that a result keeps for the source, and for each sink.
MAX_MESSAGES = 1000

Status = Literal["running", "succeeded", "failed", "cancelled"]


@dataclass
class SinkResult:
    name: str
    delivered: int = 0
    failed: int = 0
    retries: int = 0
    #: Records of a type that the sink has no form for.
    skipped: int = 0
    #: None unless the recipe tracks changes for this sink.
    added: int | None = None
    changed: int | None = None
    unchanged: int | None = None
    removed: int | None = None
    #: Where a snapshot was written.
    output: str | None = None
    #: The worker's host, when output meant for the user's own went there.
    host: str | None = None


@dataclass
class Result:
    id: str
    recipe: str
    status: Status
    records: int = 0
    duration_s: float = 0
    #: The first of `errors`.
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    sinks: list[SinkResult] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    started_at: float = field(default_factory=time.time)
    parts: int = 0
    parts_done: int = 0
    source_retries: int = 0
    dry_run: bool = False

    @classmethod
    def failure(cls, id: str, recipe: str, *errors: str) -> Self:
        """Of a run that never started, or of which nothing is left."""
        return cls(id, recipe, "failed", error=errors[0], errors=list(errors))

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return replace(cls(**data), sinks=[SinkResult(**sink) for sink in data["sinks"]])


def make_result(ledger: Ledger, outcomes: dict[str, Outcome], now: float) -> Result:
    """Also of a run that is still going."""
    source = Tally()
    by_sink: defaultdict[int, list[Outcome]] = defaultdict(list)
    for name in in_order(outcomes):
        if name.startswith(("sink.", "commit.", "remove.")):
            by_sink[int(name.rpartition(".")[2])].append(outcomes[name])
        else:
            source.add(outcomes[name].tally, MAX_MESSAGES)
    result = Result(
        ledger.id,
        ledger.recipe,
        "running",
        records=source.counts.get("records", 0),
        duration_s=round(max(0, now - ledger.started_at), 3),
        started_at=ledger.started_at,
        parts=ledger.parts,
        parts_done=ledger.parts_done,
        source_retries=ledger.source_retries + source.counts.get("retries", 0),
        dry_run=ledger.dry_run,
        errors=[ledger.aborted] if ledger.aborted else [],
    )
    _add_messages(result, source)
    for number, sink in enumerate(ledger.sinks):
        _add_sink(result, ledger, sink, by_sink[number])

    result.errors, result.warnings = list(dict.fromkeys(result.errors)), list(dict.fromkeys(result.warnings))
    result.error = result.errors[0] if result.errors else None
    if ledger.stage == "done":
        result.status = "cancelled" if ledger.cancelled else "failed" if result.errors else "succeeded"
    return result


def in_order(outcomes: dict[str, Outcome]) -> list[str]:
    """Names by part, then batch."""
    return sorted(outcomes, key=lambda name: ([int(number) for number in name.split(".")[1:]], name))


def _add_sink(result: Result, ledger: Ledger, sink: SinkEntry, outcomes: list[Outcome]) -> None:
    tally = Tally()
    for outcome in outcomes:
        tally.add(outcome.tally, MAX_MESSAGES)
    counts = defaultdict(int, tally.counts)
    entry = SinkResult(
        sink.name, counts["delivered"] + ledger.in_hand(sink), retries=sink.retries, skipped=counts["skipped"]
    )
    entry.output = next((outcome.location for outcome in outcomes if outcome.location), None)
    entry.host = next((outcome.host for outcome in outcomes if outcome.host), None)
    if sink.tracked:
        entry.added, entry.changed = counts["added"], counts["changed"]
        entry.unchanged, entry.removed = counts["unchanged"], counts["removed"]
    result.sinks.append(entry)
    if sink.stopped:
        result.errors.append(f"{sink.name}: {sink.stopped}")
    _add_messages(result, tally, f"{sink.name}: ")

    if ledger.stage != "done":
        entry.failed = counts["rejected"]
    elif not ledger.dry_run:
        is_trial = sink.snapshot and ledger.limit is not None and not ledger.failed
        is_written = not sink.snapshot or counts["committed"] or (is_trial and entry.output)
        entry.delivered = entry.delivered if is_written else 0
        # Worked out by subtraction, so that no record can drop out of the count.
        entry.failed = 0 if is_trial else result.records - entry.delivered - entry.skipped - counts["withheld"]
        if entry.failed:
            # A run that is cut short does not wait to hear of the last records that it sent.
            fate = "confirmed" if ledger.aborted and not sink.snapshot else "delivered"
            result.errors.append(f"{sink.name}: {entry.failed:,} of {result.records:,} records were not {fate}")
        elif not (is_written or is_trial or result.errors):
            result.errors.append(f"{sink.name}: nothing was written")
        if sink.snapshot and not counts["committed"] and (entry.output or is_trial):
            why = "--limit never replaces the output" if is_trial else "the output was left as it was"
            kept = f"what was collected is in {entry.output}" if entry.output else "nothing was written"
            result.warnings.append(f"{sink.name}: {why}; {kept}")


def _add_messages(result: Result, tally: Tally, label: str = "") -> None:
    for kind, kept, into in (("errors", tally.errors, result.errors), ("warnings", tally.warnings, result.warnings)):
        into += [label + message for message in kept]
        if (more := tally.counts.get(kind, 0) - len(kept)) > 0:
            into.append(f"{label}{more:,} more {kind}")
    result.warnings += [f"{label}{number:,} {words}" for words, number in sorted(tally.remarks.items())]
