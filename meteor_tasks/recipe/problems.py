"""What is wrong with a file, and where."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from marshmallow import Schema

from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.config import nested_schema
from meteor_tasks.plugin.storage.files import read_text
from meteor_tasks.plugin.storage.yaml_file import FileErrors, place_of
from meteor_tasks.text.errors import TextError
from meteor_tasks.text.printing import did_you_mean, printable
from meteor_tasks.text.yaml import parse

MAX_FILE_BYTES = 2**20

Keys = tuple[str | int, ...]

_PLAIN_WORDS = {
    "Missing data for required field.": "is required",
    "Field may not be null.": "needs a value",
    "Invalid input type.": "must be a map of keys and values",
    "Not a valid mapping type.": "must be a map of keys and values",
    "Invalid type.": "must be a list",
}


@dataclass(frozen=True)
class Problem:
    file: str
    line: int
    message: str
    is_warning: bool = False

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}: " if self.line else f"{self.file}: " if self.file else ""
        return printable(f"{where}{'warning: ' if self.is_warning else ''}{self.message}")


class Invalid(Exception):
    """A recipe, a variable file or a setting cannot be used."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.line)
        super().__init__("\n".join(map(str, self.problems)))


def read_file(path: Path) -> str:
    try:
        return read_text(path, MAX_FILE_BYTES)
    except Permanent as error:
        raise Invalid(Problem("", 0, str(error))) from None


@contextmanager
def errors_in(file: Path | str) -> Iterator[None]:
    """Raises a `TextError` as `Invalid`, with the file's name."""
    try:
        yield
    except TextError as error:
        raise Invalid(Problem(str(file), error.line, error.message)) from None


def read_yaml(path: Path) -> Any:
    with errors_in(path):
        return parse(read_file(path))


@dataclass
class Document:
    """A parsed file, in which problems are placed by their keys."""

    file: str
    root: Any = field(repr=False)

    def problem(self, keys: Keys, message: str, is_warning: bool = False) -> Problem:
        place = place_of(self.root, keys)
        line = place.line
        # A script's own line, as in `line 3: ...`, becomes a line of the file.
        if inner := re.match(r"line (\d+): ", message):
            line, message = place.value_line + int(inner[1]) - 1, message[inner.end() :]
        label = "".join(f"[{key}]" if isinstance(key, int) else f".{_safe(key)}" for key in keys).removeprefix(".")
        return Problem(self.file, line, f"{label}: {message}" if label else message, is_warning)

    def problems(self, messages: Any, schema: Schema | None, keys: Keys = ()) -> Iterator[Problem]:
        """From the `messages` of marshmallow's `ValidationError`."""
        if isinstance(messages, dict):
            known = {it.data_key or name: it for name, it in schema.fields.items()} if schema else {}
            for key, inner in messages.items():
                if inner == ["Unknown field."]:
                    misplaced = "; a plugin's own keys go under config" if "config" in known else ""
                    yield self.problem((*keys, key), f"unknown key{did_you_mean(key, known) or misplaced}")
                elif key == "_schema":
                    yield from self.problems(inner, None, keys)
                else:
                    below = schema if isinstance(key, int) else nested_schema(known.get(key))
                    yield from self.problems(inner, below, (*keys, key))
        elif isinstance(messages, list):
            for message in messages:
                yield from self.problems(message, schema, keys)
        elif isinstance(messages, FileErrors):
            yield from Document(messages.file.name, messages.file.root).problems(messages.messages, messages.schema)
        elif isinstance(messages, TextError):
            yield Problem(self.file, messages.line, messages.message)
        else:
            yield self.problem(keys, _plain(str(messages)))

    def first_key(self, keys: Keys, *names: str) -> str:
        """The first of the names that the map at `keys` has, or else the last."""
        place = place_of(self.root, keys)
        return next((it for it in names if place_of(self.root, (*keys, it)) is not place), names[-1])


def _plain(message: str) -> str:
    if message in _PLAIN_WORDS:
        return _PLAIN_WORDS[message]
    return message[0].lower() + message[1:].rstrip(".") if re.match(r"(Not|Must|Shorter|Longer) ", message) else message


def _safe(key: str) -> str:
    """`password:hunter2`, with the space forgotten, is a key to YAML."""
    return re.sub(r"(?s)([:= ]).+", r"\1...", key)[:80]
