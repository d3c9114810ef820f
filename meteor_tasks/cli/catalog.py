"""`meteor catalog`, which looks after a catalog file, and `site` and `mcp`, which publish one."""

from importlib.util import find_spec
from pathlib import Path

import click

from meteor_tasks.cli.common import FILE, format_option, meteor, print_json, say, table
from meteor_tasks.cli.questions import Paths, Question, at_option, catalog_of, paths_argument
from meteor_tasks.text.printing import counted


@meteor.group()
def catalog() -> None:
    """Look after the file that the catalog sink writes."""


@catalog.command(cls=Question)
@click.argument("path", type=FILE)
@format_option()
def recipes(path: Path, format: str) -> None:
    """List the recipes that have written to a catalog, and when each last did."""
    found = catalog_of([path]).recipes()
    if format == "json":
        print_json({"recipes": found})
    else:
        rows = [list(vars(it).values()) for it in found]
        click.echo(table(["RECIPE", "SCOPE", "RECORDS", "RUNS", "HISTORY SINCE", "COLLECTED AT"], rows))


@catalog.command(cls=Question)
@click.argument("path", type=FILE)
@click.argument("recipe")
@click.option("--scope", help="Its source's scope, if recipes of this name have several.")
def forget(path: Path, recipe: str, scope: str | None) -> None:
    """Take a retired recipe out of a catalog, with all its history. This cannot be undone."""
    from meteor_tasks.catalog.inputs.recipes import forget_recipe

    forget_recipe(path, recipe, scope)
    say(f"{recipe} and its history are gone from {path}.")


@meteor.command(cls=Question)
@paths_argument
@click.option("-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path), metavar="DIR")
@click.option("--since", metavar="TIME|OLD", help="Show the changes since a time or earlier records, not each run's.")
@click.option("--readers", is_flag=True, help="Also publish which logins can read each table.")
@at_option
@format_option("text", "json")
def site(paths: Paths, output: Path, since: str | None, readers: bool, at: str | None, format: str) -> None:
    """Write a catalog that opens in a browser, from disk or any static host."""
    from meteor_tasks.site.build import write_site

    earlier = catalog_of([Path(since)]) if since and Path(since).exists() else since
    try:
        page, assets, entities = write_site(catalog_of(paths), output, earlier, at, readers)
    except OSError as error:
        raise click.ClickException(f"the site could not be written to {output}: {error.strerror or error}") from None
    if format == "json":
        print_json({"url": page.as_uri(), "entities": entities, "assets": assets})
    else:
        click.echo(f"The catalog of {counted(assets, 'asset', 'assets')} is at {page.as_uri()}")


@meteor.command(cls=Question)
@paths_argument
def mcp(paths: Paths) -> None:
    """Answer an AI assistant's questions about a catalog, as a read-only MCP server on standard input and output."""
    if not find_spec("mcp"):
        raise click.UsageError("this needs the MCP SDK: pip install 'meteor-tasks[mcp]'")
    from meteor_tasks.mcp.server import server_for

    server_for(paths).run()
