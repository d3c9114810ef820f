"""`meteor run` and `meteor-dispatch`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from meteor_tasks.cli.common import FILE, Command, F, broker_option, meteor, recipes_argument, var_option

if TYPE_CHECKING:
    from meteor_tasks.pipeline.request import Request

_LEVELS = click.Choice(["debug", "info", "warn", "warning", "error", "fatal"], case_sensitive=False)


def run_options(command: F) -> F:
    options = (
        recipes_argument,
        var_option,
        click.option("-c", "--config", type=FILE, help="The settings file, if not ./meteor.yaml."),
        click.option("--log-level", type=_LEVELS, metavar="LEVEL", help="debug, info, warn or error."),
        click.option("--dry-run", is_flag=True, help="Extract and process, but write to no sink."),
        click.option("--limit", type=click.IntRange(0), metavar="N", help="Take only the first N records."),
        click.option("--full", is_flag=True, help="Send every record, even if the recipe is incremental."),
        click.option(
            "--allow-removals", is_flag=True, help="Remove what was not seen, even if that looks like an accident."
        ),
        click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write the results as JSON."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@meteor.command()
@run_options
def run(**options: Any) -> None:
    """Run a recipe, or a folder of recipes, on this host."""
    request = _prepare(options)
    from meteor_tasks.cli.request import run_here

    run_here(request)


@click.command("meteor-dispatch", cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@run_options
@broker_option
@click.option("--detach", is_flag=True, help="Print the run ids and return.")
def dispatch(broker: str | None, detach: bool, **options: Any) -> None:
    """Run a recipe, or a folder of recipes, on the workers.

    If no broker is configured and no worker listens on localhost:6379, the recipes run on this host.
    """
    if detach and options["report"]:
        raise click.UsageError("--detach leaves nothing to --report; use `meteor runs wait ID --format json`")
    request = _prepare(options)
    from meteor_tasks.cli.dispatching import run_on_fleet

    run_on_fleet(request, broker, detach)


def _prepare(options: dict[str, Any]) -> "Request":
    from meteor_tasks.pipeline import heap

    heap.tune()  # First, since the imports would be scanned for garbage again and again.
    from meteor_tasks.cli.request import prepare

    return prepare(**options)
