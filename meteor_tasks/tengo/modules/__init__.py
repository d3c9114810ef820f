"""The modules that a script may import. Each is a file here with a `library`, and is loaded on first use."""

from functools import cache
from importlib import import_module
from types import MappingProxyType

from meteor_tasks.tengo.values import Value

MODULE_NAMES = ("base64", "enum", "fmt", "hex", "http", "json", "math", "rand", "text", "times")


@cache
def load_module(name: str) -> Value:
    return MappingProxyType(dict(import_module(f"{__name__}.{name}").library))
