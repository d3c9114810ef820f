"""The commands for writing recipes: `lint` and `recipe`."""

import sys
from pathlib import Path

import click

from meteor_tasks.cli.common import (
    FAILED,
    FILE,
    INVALID,
    meteor,
    print_json,
    recipes_argument,
    say,
    var_option,
)


@meteor.command()
@recipes_argument
@var_option
@click.option("--connect", is_flag=True, help="Also connect to the source and the sinks. Writes nothing.")
def lint(path: Path, var: Path | None, connect: bool) -> None:
    """Report every problem in a recipe, or a folder of recipes."""
    from meteor_tasks.recipe.loader import load_all, recipe_files
    from meteor_tasks.recipe.settings import DEFAULT_FILE
    from meteor_tasks.recipe.variables import load_variables

    files = recipe_files(path, ignore=[var, DEFAULT_FILE])
    loaded = load_all(files, load_variables(var))
    for problems in (*loaded.invalid.values(), *(recipe.warnings for recipe in loaded.recipes)):
        for problem in problems:
            say(problem)
    unreachable = 0
    if connect:
        from meteor_tasks.pipeline.checks import connection_problems
        from meteor_tasks.pipeline.telemetry import logs
        from meteor_tasks.recipe.settings import load_settings

        logs.to_stderr("warning", "text")
        for recipe in loaded.recipes:
            if problems := list(connection_problems(recipe, load_settings())):
                unreachable += not all(problem.is_warning for problem in problems)
                say("\n".join(map(str, problems)))
    say(f"{len(loaded.recipes) - unreachable} passed, {len(loaded.invalid) + unreachable} failed.")
    sys.exit(INVALID if loaded.invalid else FAILED if unreachable else 0)


@meteor.group()
def recipe() -> None:
    """Write recipes."""


@recipe.command()
@click.argument("name")
@click.option("-e", "--extractor", help="The source's plugin.")
@click.option("-n", "--scope", help="The namespace in URNs.")
@click.option("-s", "--sinks", multiple=True, help="The names of the sinks, separated by commas.")
@click.option("-p", "--processors", multiple=True, help="The names of the processors, separated by commas.")
def init(
    name: str, extractor: str | None, scope: str | None, sinks: tuple[str, ...], processors: tuple[str, ...]
) -> None:
    """Print a new recipe. On a terminal, it asks for what is missing."""
    from meteor_tasks.recipe import registry
    from meteor_tasks.recipe.scaffold import new_recipe

    if sys.stdin.isatty():
        is_interview = not (extractor and sinks)
        extractor = extractor or click.prompt("Extractor", type=click.Choice(registry.names("extractor")), err=True)
        scope = scope or click.prompt("Scope", default=name, err=True)
        sinks = sinks or _ask_for("sink", default="console")
        processors = processors or (_ask_for("processor", default="") if is_interview else ())
    if not extractor:
        raise click.UsageError("name the extractor with -e; see `meteor plugins list`")
    click.echo(new_recipe(name, extractor, scope or name, _split(sinks) or ["console"], _split(processors)), nl=False)


@recipe.command()
@click.argument("template", type=FILE)
@click.option("-d", "--data", type=FILE, required=True, help="A YAML list of {FileName, Data}.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write the recipes to.",
)
def gen(template: Path, data: Path, output: Path) -> None:
    """Write a recipe for each entry of the data. The template reads {{ .Data.key }}."""
    from meteor_tasks.recipe.scaffold import generate

    recipes = generate(template, data)
    try:
        output.mkdir(parents=True, exist_ok=True)
        for name, text in recipes.items():
            (output / name).write_text(text, encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise click.ClickException(f"cannot write to {output}: {error}") from None
    say(f"Wrote {len(recipes)} {'recipe' if len(recipes) == 1 else 'recipes'} to {output}.")


@recipe.command()
def schema() -> None:
    """Print a JSON Schema of recipes, for completion and checks in an editor."""
    from meteor_tasks.recipe.json_schema import recipe_schema

    print_json(recipe_schema())


def _ask_for(kind: str, default: str) -> tuple[str, ...]:
    from meteor_tasks.recipe import registry

    def checked(answer: str) -> tuple[str, ...]:
        try:
            return tuple(name for name in _split((answer,)) if registry.find(kind, name))
        except registry.PluginNotFound as error:
            raise click.UsageError(str(error)) from None

    question = f"{kind.title()}s ({', '.join(registry.names(kind))})"
    return tuple(click.prompt(question, default, value_proc=checked, show_default=bool(default), err=True))


def _split(values: tuple[str, ...]) -> list[str]:
    return " ".join(values).replace(",", " ").split()
