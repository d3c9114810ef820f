"""Finds plugins, built in or not, through entry points. None is imported until it is asked for."""

from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

from meteor_tasks.plugin import Extractor, Plugin, Processor, Sink
from meteor_tasks.recipe.problems import Invalid, Problem
from meteor_tasks.text.printing import did_you_mean

KINDS: dict[str, type[Plugin]] = {"extractor": Extractor, "processor": Processor, "sink": Sink}


class PluginNotFound(Invalid):
    def __init__(self, message: str) -> None:
        super().__init__(Problem("", 0, message))


def names(kind: str) -> list[str]:
    return sorted(_entries()[kind])


@cache
def find(kind: str, name: str) -> type[Plugin]:
    entry = _entries()[kind].get(name)
    if entry is None:
        raise PluginNotFound(_why_missing(kind, name))
    try:
        plugin = entry.load()
    except Exception as error:
        raise PluginNotFound(f"the {kind} {name} cannot be imported: {type(error).__name__}: {error}") from None
    if not (isinstance(plugin, type) and issubclass(plugin, KINDS[kind])):
        raise PluginNotFound(f"{entry.value} is not a subclass of {KINDS[kind].__name__}")
    return plugin


def installed(kind: str) -> dict[str, type[Plugin]]:
    """One broken plugin does not hide the others."""
    found = {}
    for name in names(kind):
        with suppress(PluginNotFound):
            found[name] = find(kind, name)
    return found


def nearest_kind(name: str) -> str:
    """Of the plugin that a misspelt name is most like."""
    return next((kind for kind in KINDS if did_you_mean(name, names(kind))), "extractor")


def has_module(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ImportError:
        return False


@cache
def _entries() -> dict[str, dict[str, EntryPoint]]:
    everything = entry_points()
    return {kind: {entry.name: entry for entry in everything.select(group=f"meteor_tasks.{kind}s")} for kind in KINDS}


def _why_missing(kind: str, name: str) -> str:
    if (kind, name) == ("extractor", "opsgenie"):
        return "Meteor's opsgenie extractor is left out, since Opsgenie's API ends in April 2027"
    return f"no {kind} is named {name}{did_you_mean(name, names(kind)) or '; see `meteor plugins list`'}"
