import os
import sys
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import orjson
from marshmallow import fields, validate

from meteor_tasks.plugin import BaseConfig, Batch, Context, Permanent, Record, StreamingSink, markdown

# The whole process shares standard output, and one run must not cut into another's line.
_printing = threading.Lock()
# Most cells hold one of a few types, names and flags.
_as_markdown, _table_cell = lru_cache(1024)(markdown.as_markdown), lru_cache(1024)(markdown.table_cell)


class Console(StreamingSink):
    """Prints each record on standard output, where the command was typed.

    With `--detach`, a schedule or a dispatcher that has crashed, a worker prints it, and the result names that host.

    In Markdown, text that could become a link, a tag or a mention stands in a code span, and a control character
    is printed as a space.

    ### From Meteor

    - In Markdown, `---` follows every record, `|` and line breaks are escaped, and deep values are JSON.
    """

    local = True
    tags = ("console",)
    tested_against = "real standard output"

    class Config(BaseConfig):
        format = fields.String(
            load_default="json",
            validate=validate.OneOf(["json", "markdown"]),
            metadata={"doc": "Record JSON, one record per line; or Markdown for people.", "example": "json"},
        )

    def write(self, ctx: Context, batch: Batch) -> None:
        if self.config["format"] == "json":
            data = batch.ndjson()
        else:
            data = "".join(f"{block}\n\n" for record in batch for block in _markdown(record)).encode()
        # A worker redirects `sys.stdout` to its log, so this writes to the real file descriptor.
        stdout = sys.__stdout__.fileno() if sys.__stdout__ else -1
        try:
            with _printing:
                unwritten = memoryview(data)
                while unwritten:
                    unwritten = unwritten[os.write(stdout, unwritten) :]
        except OSError as error:
            raise Permanent(f"cannot write to standard output: {error.strerror}") from None


def _markdown(record: Record) -> Iterator[str]:
    entity, code = record.entity, markdown.code_span
    yield f"## {_text(entity.name)}"
    rows = {"URN": code(entity.urn), "Type": _text(entity.type), "Source": _text(entity.source)}
    optional = {"Description": entity.description, "Created": entity.create_time, "Updated": entity.update_time}
    yield _table(["Field", "Value"], (rows | {name: _text(text) for name, text in optional.items() if text}).items())

    tables = {key: value for key, value in entity.properties.items() if _is_table(value)}
    if others := {key: value for key, value in entity.properties.items() if key not in tables}:
        yield "### Properties"
        yield "\n".join(_bullets(others))
    for key, items in sorted(tables.items()):
        columns = sorted({column for item in items for column in item})
        yield f"### {_title(key)}"
        yield _table(map(_title, columns), ([_text(item.get(column, "")) for column in columns] for item in items))
    if record.edges:
        yield "### Edges"
        edges = ((_text(edge.type), code(edge.source_urn), code(edge.target_urn)) for edge in record.edges)
        yield _table(["Type", "Source URN", "Target URN"], edges)
    yield "---"


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and any(value) and all(isinstance(item, dict) for item in value)


def _bullets(values: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in sorted(values.items()):
        if isinstance(value, dict) and value:
            yield f"{indent}- **{_text(key)}**:"
            yield from _bullets(value, indent + "  ")
        else:
            yield f"{indent}- **{_text(key)}**: {_text(value)}"


def _table(headers: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """A table of cells that are already Markdown."""
    names = list(headers)
    return "\n".join(f"| {' | '.join(map(_table_cell, row))} |" for row in (names, ["---"] * len(names), *rows))


def _title(key: str) -> str:
    return _text(key.replace("_", " ").title())


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return _as_markdown(value if isinstance(value, str) else orjson.dumps(value).decode())
