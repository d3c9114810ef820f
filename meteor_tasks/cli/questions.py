"""The commands that ask about collected records, in a catalog or in NDJSON."""

import csv
import gc
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from meteor_tasks.catalog.heap import collect_rarely
from meteor_tasks.cli.common import FAILED, FILE, INVALID, Command, format_option, meteor, print_json, say, table
from meteor_tasks.text.printing import printable

if TYPE_CHECKING:
    from meteor_tasks.catalog.questions import Catalog

RECORDS = click.Path(exists=True, path_type=Path)
Paths = tuple[Path, ...]
_URN_HELP = "The asset's URN, its name, or the end of its URN."
_TIME_HELP = "ISO 8601, or an age such as 1d."

paths_argument = click.argument("paths", nargs=-1, required=True, type=RECORDS, metavar="PATH...")
at_option = click.option("--at", metavar="TIME", help=f"Ask of the past: {_TIME_HELP}")
urn_option = click.option("--urn", required=True, help=_URN_HELP)
fail_on_option = click.option(
    "--fail-on",
    type=click.Choice(["breaking", "unknown", "any"]),
    multiple=True,
    help="Exit 1 if something breaks; if it does or something is not known; or if anything is listed.",
)


class Question(Command):
    """Exits 2 if it cannot be answered."""

    def invoke(self, ctx: click.Context) -> Any:
        from meteor_tasks.catalog.errors import CatalogError

        thresholds = gc.get_threshold()
        collect_rarely()
        try:
            return super().invoke(ctx)
        except CatalogError as error:
            say(error)
            sys.exit(INVALID)
        finally:
            gc.set_threshold(*thresholds)


def catalog_of(paths: Iterable[Path]) -> "Catalog":
    from meteor_tasks.catalog.questions import Catalog

    return Catalog(*paths, warn=lambda message: say(f"warning: {printable(message)}"))


@meteor.command(cls=Question)
@paths_argument
@urn_option
@at_option
@format_option("text", "json")
def show(paths: Paths, urn: str, at: str | None, format: str) -> None:
    """Show everything about one asset: its columns, owners, tags, tests and neighbours."""
    from meteor_tasks.catalog.reports.text import show_lines

    shown = catalog_of(paths).show(urn, at=at)
    _print(format, shown, show_lines(shown))


@meteor.command(cls=Question)
@click.argument("text")
@paths_argument
@click.option("--type", "types", multiple=True, help="Such as table, view, model, dashboard or chart.")
@click.option("--source", "sources", multiple=True, help="Such as postgres or dbt.")
@click.option("--tag", "tags", multiple=True, help="A tag of the asset or of a column. pii also matches pii.email.")
@click.option("--owner", "owners", multiple=True, help="A part of a name or an e-mail address.")
@click.option("--unused", is_flag=True, help="Only tables with no reader and a usage count of 0.")
@click.option("--readers", is_flag=True, help="Also list the logins that can read what is found.")
@click.option("--limit", type=click.IntRange(1), help="Show at most this many. Default: 50 as text, all as JSON.")
@at_option
@format_option("text", "json")
def search(text: str, paths: Paths, limit: int | None, format: str, **options: Any) -> None:
    """Find assets by name, column, description, tag or owner. Give '' as TEXT to use only the filters."""
    from meteor_tasks.catalog.reports.text import search_lines

    found = catalog_of(paths).search(text, limit=limit or (None if format == "json" else 50), **options)
    _print(format, found, search_lines(found))


@meteor.command(cls=Question)
@paths_argument
@click.option("--urn", help=f"Show what is upstream and downstream of one asset. {_URN_HELP}")
@click.option("--column", help="Trace this column, or this chart of a dashboard, upstream to where it starts.")
@click.option("--strict", is_flag=True, help="Exit 1 if an edge's target is missing.")
@at_option
@format_option("text", "tree", "json", "mermaid", "dot")
def graph(paths: Paths, urn: str | None, column: str | None, strict: bool, at: str | None, format: str) -> None:
    """Count the entities and edges, and list the edges whose target is missing. With --urn, draw lineage."""
    from meteor_tasks.catalog.reports import drawing

    if urn is None and (column or format not in ("text", "json")):
        raise click.UsageError(f"{'--column' if column else f'--format {format}'} needs --urn")
    catalog = catalog_of(paths)
    if urn is not None:
        lineage = catalog.lineage(urn, column, at=at)
        _print(format, lineage, {"mermaid": drawing.mermaid, "dot": drawing.dot}.get(format, drawing.tree)(lineage))
    if urn and not strict:
        return
    overview = catalog.overview(at=at)
    if not urn and format == "json":
        print_json(overview)
    elif not urn:
        rows = [(it.title, it.source_urn, it.type, it.target_urn) for it in overview.missing]
        click.echo(table(["ENTITY TYPE", "COUNT"], overview.entities.items()) + "\n")
        click.echo(table(["EDGE TYPE", "COUNT"], overview.edges.items()) + "\n")
        click.echo(table(["FROM", "URN", "EDGE", "MISSING TARGET"], rows) if rows else "No edge has a missing target.")
    if strict and overview.missing:
        say(f"Error: {len(overview.missing):,} edges have a missing target")
        sys.exit(FAILED)


@meteor.command(cls=Question)
@paths_argument
@urn_option
@click.option("--column", help="Ask about this column, not the whole asset.")
@fail_on_option
@at_option
@format_option("text", "json")
def impact(paths: Paths, urn: str, column: str | None, fail_on: tuple[str, ...], at: str | None, format: str) -> None:
    """List what is affected if an asset or a column is dropped or changed, with the lineage and the owners."""
    from meteor_tasks.catalog.reports.text import impact_lines

    found = catalog_of(paths).impact(urn, column, at=at)
    _print(format, found, impact_lines(found))
    breaks = any(it.certain and it.effect == "breaks" for it in found.affected)
    _gate(fail_on, breaks, bool(found.unknown) or not all(it.certain for it in found.affected), bool(found.affected))


@meteor.command(cls=Question)
@click.argument("old", type=RECORDS)
@click.argument("new", type=RECORDS, required=False)
@click.option("--since", metavar="TIME", help=f"With one catalog in place of OLD and NEW: {_TIME_HELP}")
@click.option(
    "--with", "others", type=RECORDS, multiple=True, help="Other systems' records, to find what is affected there."
)
@fail_on_option
@at_option
@format_option("text", "json", "markdown")
def diff(
    old: Path, new: Path | None, since: str | None, others: Paths, fail_on: tuple[str, ...], at: str | None, format: str
) -> None:
    """List what changed from OLD to NEW, or in a catalog --since a time, and what each breaking change affects."""
    from meteor_tasks.catalog.reports.changes import diff_lines, diff_markdown

    if bool(new) == bool(since):
        raise click.UsageError("give either OLD and NEW, or one catalog and --since TIME")
    found = catalog_of([new or old]).diff(
        since or catalog_of([old]), others=catalog_of(others) if others else None, at=at
    )
    _print(format, found, (diff_markdown if format == "markdown" else diff_lines)(found))
    _gate(fail_on, any(it.breaking for it in found.changes), bool(found.unknown), bool(found.changes))


@meteor.command(cls=Question)
@paths_argument
@urn_option
@at_option
@format_option("text", "json")
def history(paths: Paths, urn: str, at: str | None, format: str) -> None:
    """List how an asset in a catalog has changed, and its row count and size over time."""
    from meteor_tasks.catalog.reports.changes import history_lines

    found = catalog_of(paths).history(urn, at=at)
    _print(format, found, history_lines(found))


@meteor.command(cls=Question)
@paths_argument
@click.argument("query")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=20, show_default=True, metavar="SECONDS")
@at_option
@format_option("table", "text", "json", "csv")
def sql(paths: Paths, query: str, timeout: float, at: str | None, format: str) -> None:
    """Run one SELECT on the views assets, columns, edges, column_edges, owners, tags, profiles and changes."""
    result = catalog_of(paths).sql(query, timeout=timeout, at=at)
    if format == "json":
        print_json(result)
    elif format == "csv":
        csv.writer(sys.stdout).writerows([_as_text(cell) for cell in row] for row in (result.columns, *result.rows))
    else:
        rows = (["" if cell is None else cell for cell in row] for row in result.rows)
        click.echo(table(list(map(printable, result.columns)), rows))


@meteor.command(cls=Question)
@paths_argument
@click.option("--rules", type=FILE, required=True, help="A YAML file of rules.")
@click.option("--allow-unknown", is_flag=True, help="Exit 0 even if some checks could not be made.")
@at_option
@format_option("text", "json", "markdown")
def check(paths: Paths, rules: Path, allow_unknown: bool, at: str | None, format: str) -> None:
    """Check rules on owners, tests, freshness, row counts and readers. Exits 1 unless all are known to hold."""
    from meteor_tasks.catalog.rules.reports import check_lines, check_markdown

    verdict = catalog_of(paths).check(rules, at=at)
    _print(format, verdict, (check_markdown if format == "markdown" else check_lines)(verdict))
    if verdict.violations or (verdict.unknown and not allow_unknown):
        sys.exit(FAILED)


def _print(format: str, answer: object, lines: Iterable[str]) -> None:
    if format == "json":
        print_json(answer)
    else:
        click.echo("\n".join(lines if format == "markdown" else map(printable, lines)))


def _gate(fail_on: tuple[str, ...], breaks: bool, is_unknown: bool, has_any: bool) -> None:
    fails = {"breaking": breaks, "unknown": breaks or is_unknown, "any": has_any}
    if any(fails[kind] for kind in fail_on):
        sys.exit(FAILED)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
