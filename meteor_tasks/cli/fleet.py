"""The commands that look at a fleet: `runs`, `status`, `forget`, `workers` and `key`."""

import sys
import time
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from meteor_tasks.cli.common import FAILED, broker_option, format_option, meteor, print_json, table
from meteor_tasks.text.printing import counted, printable

if TYPE_CHECKING:
    from meteor_tasks.fleet.fleet import Fleet
    from meteor_tasks.fleet.status import RecipeStatus
    from meteor_tasks.pipeline.result import Result

id_argument = click.argument("run")


@meteor.group()
def runs() -> None:
    """See and stop the runs on the workers. History is kept for 7 days."""


@runs.command("list")
@broker_option
@format_option()
@click.option(
    "--limit", type=click.IntRange(1), default=50, show_default=True, help="List at most this many finished runs."
)
@click.option("--recipe", help="Only the runs of the recipe with this name.")
@click.option("--status", type=click.Choice(["running", "succeeded", "failed", "cancelled"]))
def list_runs(broker: str | None, format: str, limit: int, recipe: str | None, status: str | None) -> None:
    """List runs, the newest first."""
    results = _connect(broker).history(limit, lambda it: recipe in (None, it.recipe) and status in (None, it.status))
    if format == "json":
        print_json({"runs": results})
        return
    rows = [
        (r.id, r.recipe, r.status + " (dry run)" * r.dry_run, _when(r.started_at), r.records, f"{r.duration_s:.1f} s")
        for r in results
    ]
    click.echo(table(["RUN", "RECIPE", "STATUS", "STARTED", "RECORDS", "TIME"], rows))


@runs.command()
@id_argument
@broker_option
@format_option()
def show(run: str, broker: str | None, format: str) -> None:
    """Show a run's progress, its retries, and what was not delivered and why.

    RUN is a run's id or the start of it. A recipe's name selects that recipe's latest run.
    """
    fleet = _connect(broker)
    result = _find(fleet, run)
    ledger = None if fleet.of_another_version(result.id) else fleet.ledgers([result.id]).get(result.id)
    if format == "json":
        print_json(asdict(result) | {"waiting": list(ledger.retries_waiting().values()) if ledger else []})
        return
    _print(result, format)
    if ledger:
        units = sorted(ledger.units.values(), key=lambda unit: unit.id.place)
        click.echo(f"\n{table(['OPEN WORK', 'STATE'], [(ledger.run.describe(it), ledger.status(it)) for it in units])}")


@runs.command()
@id_argument
@broker_option
@format_option()
def wait(run: str, broker: str | None, format: str) -> None:
    """Wait for a run to end. Exits 0 only if it succeeded."""
    fleet = _connect(broker)
    if (result := _find(fleet, run)).status == "running":
        result = fleet.wait(result.id)
    _print(result, format)
    sys.exit(0 if result.status == "succeeded" else FAILED)


@runs.command()
@id_argument
@broker_option
@format_option()
def cancel(run: str, broker: str | None, format: str) -> None:
    """Stop a run. A snapshot's previous output stays as it was."""
    fleet = _connect(broker)
    result = _find(fleet, run)
    _print(fleet.cancel(result.id) if result.status == "running" else result, format)


@meteor.command()
@broker_option
@format_option()
def status(broker: str | None, format: str) -> None:
    """List each recipe's last run, last success and next start. Exits 1 if any is failing or overdue."""
    from meteor_tasks.fleet.status import statuses

    found = statuses(_connect(broker))
    if format == "json":
        print_json({"recipes": found})
    else:
        rows = [
            (
                it.recipe,
                it.scope or "?",
                _state(it),
                f"{_when(it.last_run.started_at)} {it.last_run.status}" if it.last_run else "never",
                _when(it.last_success) if it.last_success else "never",
                _when(it.next_start) if it.next_start else "-",
            )
            for it in found
        ]
        click.echo(table(["RECIPE", "SCOPE", "STATE", "LAST RUN", "LAST SUCCESS", "NEXT START"], rows))
        for it in found:
            if it.failing and it.last_run:
                click.echo(printable(f"{it.recipe}: run {it.last_run.id}: {it.last_run.error}"))
            for line in it.violations.lines() if it.violations else ():
                click.echo(printable(f"{it.recipe}: {line}"))
            if it.missed_start:
                why = f"run {it.running} is still going" if it.running else "check that beat is running"
                click.echo(printable(f"{it.recipe}: it was due at {_when(it.missed_start)} and did not start; {why}"))
    sys.exit(FAILED if any(it.failing or it.overdue for it in found) else 0)


@meteor.command()
@click.argument("recipe")
@click.option("--scope", help="Only under this scope.")
@broker_option
def forget(recipe: str, scope: str | None, broker: str | None) -> None:
    """Remove a retired recipe from `meteor status`. Its history and its change state stay."""
    from meteor_tasks.fleet import status

    if not status.forget(_connect(broker), recipe, scope):
        raise click.UsageError(f"no recipe is named {recipe}; see `meteor status`")
    click.echo(f"{recipe} is forgotten.")


@meteor.command()
@broker_option
@format_option()
def workers(broker: str | None, format: str) -> None:
    """List the workers that are listening, with their queues, version and drivers."""
    from meteor_tasks.fleet import roster

    present = roster.workers(_connect(broker).broker)
    if format == "json":
        print_json({"workers": present})
        return
    keys, versions = {w.key for w in present if w.takes_work}, {w.version for w in present if w.takes_work}
    rows = [
        (
            w.name,
            ",".join(w.queues),
            w.slots,
            w.version if w.takes_work or w.version in versions else f"{w.version} (wrong)",
            w.key if w.takes_work or w.key in keys else f"{w.key} (wrong)",
            ",".join(w.drivers),
        )
        for w in present
    ]
    click.echo(table(["WORKER", "QUEUES", "SLOTS", "VERSION", "KEY", "DRIVERS"], rows))


@meteor.command()
def key() -> None:
    """Print this host's encryption key, to be set as METEOR_TASKS_KEY on the other hosts."""
    from meteor_tasks.fleet.key import load_key

    click.echo(load_key().reveal())


def _connect(broker: str | None) -> "Fleet":
    from meteor_tasks.fleet.broker import configured_url
    from meteor_tasks.fleet.dispatcher import connect

    return connect(configured_url(broker))


def _find(fleet: "Fleet", run: str) -> "Result":
    if not (found := fleet.find(run) if run else []):
        raise click.UsageError(f"no run has the id {run}, and no recipe that name; see `meteor runs list`")
    if len(found) > 1:
        raise click.UsageError(f"several ids start with {run}: {', '.join(f'{it.id} ({it.recipe})' for it in found)}")
    return found[0]


def _when(moment: float) -> str:
    return time.strftime("%F %T", time.localtime(moment))


def _print(result: "Result", format: str) -> None:
    from meteor_tasks.cli.results import summary

    if format == "json":
        print_json(result)
    else:
        click.echo(summary([result]))
        retries = result.source_retries + sum(sink.retries for sink in result.sinks)
        click.echo(f"{result.parts_done} of {result.parts} parts read, with {retries} retries")


def _state(it: "RecipeStatus") -> str:
    words = [name for name in ("failing", "overdue", "running") if getattr(it, name)]
    if it.violations and it.violations.count:
        words.append(counted(it.violations.count, "violation", "violations"))
    if it.violations and it.violations.unknown:
        words.append(f"{it.violations.unknown:,} not checked")
    return ", ".join(words) or "ok"
