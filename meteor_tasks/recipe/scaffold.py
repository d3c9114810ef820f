"""Writes recipes: one from plugins' sample configs, or many from a template."""

import re
from collections.abc import Sequence
from pathlib import Path

from meteor_tasks.recipe import registry
from meteor_tasks.recipe.manual import describe, recipe_entry, to_yaml
from meteor_tasks.recipe.problems import Invalid, Problem, errors_in, read_file, read_yaml
from meteor_tasks.text.template import render
from meteor_tasks.text.yaml import Map, Seq


def new_recipe(name: str, extractor: str, scope: str, sinks: Sequence[str], processors: Sequence[str]) -> str:
    def entry(kind: str, plugin: str) -> object:
        return recipe_entry(describe(kind, plugin, registry.find(kind, plugin)), scope)

    recipe = {"name": name, "version": "v1beta1", "source": entry("extractor", extractor)}
    if processors:
        recipe["processors"] = [entry("processor", each) for each in processors]
    return to_yaml(recipe | {"sinks": [entry("sink", each) for each in sinks]})


def generate(template: Path, data: Path) -> dict[str, str]:
    """Each recipe's text by its file name. `data` is a list of `{FileName, Data}`."""
    source, recipes = read_file(template), {}
    # Any other variable, such as a password, is left for the run to fill.
    for_later = tuple(set(re.findall(r"\.(\w+)", source)) - {"Data", "FileName"})
    for file_name, variables, line in _entries(data):
        if file_name in recipes:
            raise Invalid(Problem(str(data), line, f"the FileName {file_name} is given twice"))
        with errors_in(template):
            recipes[file_name] = render(source, variables, keep=for_later, hint=f" ({data}:{line})").to_yaml()
    return recipes


def _entries(data: Path) -> list[tuple[str, dict[str, object], int]]:
    items = read_yaml(data)
    if not isinstance(items, Seq):
        raise Invalid(Problem(str(data), 1, "must be a list of entries, each with FileName and Data"))
    entries = []
    for number, item in enumerate(items):
        keys = {name.lower(): value for name, value in item.items()} if isinstance(item, Map) else {}
        name, line = keys.get("filename"), items.places[number].line
        if not isinstance(name, str) or not name or "/" in name or "\0" in name or name.startswith("."):
            raise Invalid(Problem(str(data), line, "each entry needs a FileName, which must be a plain name"))
        file_name = name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml"
        entries.append((file_name, {"FileName": name, "Data": keys.get("data") or {}}, line))
    return entries
