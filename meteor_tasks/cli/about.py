"""The commands that describe the product: `plugins`, `record`, `entities`, `edges`, `version` and `completion`."""

import sys
from typing import Any

import click

from meteor_tasks import __version__
from meteor_tasks.cli.common import format_option, meteor, print_json, table
from meteor_tasks.cli.running import dispatch

type_option = click.option(
    "-t",
    "--type",
    type=click.Choice(["extractor", "processor", "sink"], case_sensitive=False),
    help="Only this kind of plugin.",
)


def _plugin_names(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from meteor_tasks.recipe import registry

    return sorted({name for kind in registry.KINDS for name in registry.names(kind) if name.startswith(start)})


@meteor.group()
def plugins() -> None:
    """List and describe the installed plugins."""


@plugins.command("list")
@type_option
@click.option("--tag", help="Only plugins with this tag.")
@click.option("--entity-type", help="Only extractors that emit this type of entity.")
@click.option("--edge-type", help="Only extractors that emit this type of edge.")
@format_option()
def list_plugins(
    type: str | None, tag: str | None, entity_type: str | None, edge_type: str | None, format: str
) -> None:
    """List the plugins."""
    from meteor_tasks.recipe.manual import describe_all

    found = [
        plugin
        for plugin in describe_all()
        if type in (None, plugin.type) and tag in (None, *plugin.tags)
        if entity_type in (None, *plugin.entities) and edge_type in (None, *plugin.edges)
    ]
    if format == "json":
        keys = ("name", "type", "summary", "tags", "entities", "edges", "requires", "installed")
        print_json([{key: getattr(plugin, key) for key in keys} for plugin in found])
        return
    rows = [
        (p.name, p.type, p.summary if p.installed else f"{p.summary} Needs {', '.join(p.requires)}.") for p in found
    ]
    click.echo(table(["NAME", "TYPE", "SUMMARY"], rows))


@plugins.command()
@click.argument("name", shell_complete=_plugin_names)
@type_option
@click.option("--full", is_flag=True, help="Show its whole page of the manual.")
@format_option("text", "json")
def info(name: str, type: str | None, full: bool, format: str) -> None:
    """Describe a plugin and its config. A name such as kafka has both an extractor and a sink."""
    from meteor_tasks.recipe import registry
    from meteor_tasks.recipe.manual import describe, page

    kinds = [type] if type else [kind for kind in registry.KINDS if name in registry.names(kind)]
    found = [describe(kind, name, registry.find(kind, name)) for kind in kinds or [registry.nearest_kind(name)]]
    text = "\n".join(page(plugin, full) for plugin in found)
    if format == "json":
        print_json(found)
    elif sys.stdout.isatty():
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown(text))
    else:
        click.echo(text, nl=False)


@meteor.command()
@format_option()
def entities(format: str) -> None:
    """List the types of entity, and the extractors that emit each."""
    _list_types("entities", "urn", format)


@meteor.command()
@format_option()
def edges(format: str) -> None:
    """List the types of edge, and the extractors that emit each."""
    _list_types("edges", "joins", format)


@meteor.group()
def record() -> None:
    """Describe the records that sinks receive."""


@record.command()
def schema() -> None:
    """Print a JSON Schema of one line of NDJSON output."""
    from meteor_tasks.model.schema import record_schema

    print_json(record_schema())


@meteor.command()
@format_option("text", "json")
def version(format: str) -> None:
    """Print the version."""
    if format == "json":
        print_json({"version": __version__})
    else:
        click.echo(f"meteor-tasks {__version__}")


@meteor.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for shell completion. In ~/.bashrc: eval "$(meteor completion bash)" """
    from click.shell_completion import get_completion_class

    kind: Any = get_completion_class(shell)
    for command, name in ((meteor, "meteor"), (dispatch, "meteor-dispatch")):
        click.echo(kind(command, {}, name, f"_{name.replace('-', '_').upper()}_COMPLETE").source())


def _list_types(what: str, form: str, format: str) -> None:
    from meteor_tasks.recipe.manual import describe_all

    rows = sorted((kind, p.name, text) for p in describe_all() for kind, text in getattr(p, what).items())
    if format == "json":
        print_json([dict(zip(("type", "extractor", form), row, strict=True)) for row in rows])
    else:
        click.echo(table(["TYPE", "EXTRACTOR", form.upper()], rows))
