import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from marshmallow import fields, validate

from meteor_tasks.plugin import Config, Context, Extractor, LocalPath, Part, Permanent, Record
from meteor_tasks.plugin.files import read_head, unreadable

FILES_PER_PART = 500
#: How much of a file is read. The second size is only for a header that the first does not hold.
HEAD_BYTES = (16 * 2**10, 4 * 2**20)
#: In order of preference, where the rows fit more than one.
DELIMITERS = "\t;,|"
_ROWS_COMPARED = 40
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', re.I)


class Csv(Extractor):
    """Column names of CSV files.

    `path` is one file, or a directory whose own `.csv` files are read, in any case of the extension. Each is
    a `table` with `columns`, a list of `{name}`. An empty file has no columns. A file that cannot be read is
    named in the result, and the others are still collected.

    Files may be in UTF-8, UTF-16, UTF-32 or Windows-1252, and separated by commas, semicolons, tabs or `|`.
    Blank lines, title lines and Excel's `sep=` line above the header are passed over. Where a first line could
    be either a title or the header, the file is refused until `header_line` says which.

    Only the first 16 KiB of a file are read, or up to 4 MiB for a longer header.

    ### From Meteor

    - Meteor takes the first line as the header and splits it at commas. `header_line: 1` with
      `delimiter: ","` does the same.
    - `.CSV` files are read too. Hidden files, such as the `._orders.csv` of macOS, are not.
    - Names lose a byte-order mark and trailing spaces.
    """

    tags = ("file", "csv")
    tested_against = "real files"
    entities = {"table": "urn:csv:{scope}:file:{file name}"}

    class Config(Config):
        path = LocalPath(required=True, metadata={"doc": "A file, or a directory of them.", "example": "./data"})
        delimiter = fields.String(
            validate=validate.Regexp(r'[^"\r\n]\Z', error='must be one character, such as ";" or "\\t"'),
            metadata={"doc": "What separates the columns. Without it, each file's own is found."},
        )
        header_line = fields.Integer(
            validate=validate.Range(min=1),
            metadata={"doc": "The line that holds the column names, from 1. Without it, each file's own is found."},
        )

    def parts(self, ctx: Context) -> list[Part]:
        path: Path = self.config["path"]
        try:
            # As hex, since a file's name need not be valid text.
            names = [os.fsencode(file.name).hex() for file in sorted(filter(_is_csv, path.iterdir()))]
        except NotADirectoryError:
            return [None]
        except OSError as error:
            raise unreadable(path, error) from None
        return [names[start : start + FILES_PER_PART] for start in range(0, len(names), FILES_PER_PART)]

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        path: Path = self.config["path"]
        for file in [path] if part is None else [path / os.fsdecode(bytes.fromhex(name)) for name in part]:
            name = os.fsencode(file.name).decode(errors="backslashreplace")
            try:
                columns = column_names(file, self.config.get("delimiter"), self.config.get("header_line"))
            except Permanent as error:
                ctx.skip(name, error)
            else:
                yield ctx.record(ctx.urn("file", name), "table", name, {"columns": [{"name": c} for c in columns]})

    def covers(self, ctx: Context, urn: str) -> bool:
        return urn.startswith(ctx.urn("file", ""))


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv" and not path.name.startswith(".") and not path.is_dir()


class Row(NamedTuple):
    line: int
    #: Without the spaces around them.
    cells: list[str]
    after_blank: bool
    #: Whether the text goes on past its end.
    closed: bool

    @property
    def filled(self) -> int:
        """Its width without trailing empty cells, with which spreadsheets pad every row."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)


def column_names(path: Path, delimiter: str | None = None, header_line: int | None = None) -> list[str]:
    for size in HEAD_BYTES:
        text, is_whole = read_head(path, size)
        hint = _EXCEL_HINT.match(text)
        first_line = header_line or (2 if hint else 1)
        readings = [_rows(text, each, first_line) for each in delimiter or (hint[1] if hint else DELIMITERS)]
        rows = max(readings, key=_fit)
        if is_whole and not rows:
            return []
        if is_whole or len(rows) > 2 or size == HEAD_BYTES[-1]:
            break
    header = (rows[0] if header_line else _header(rows, path)) if rows else None
    if not header or not (is_whole or header.closed):
        raise Permanent(f"{path}: no header ends within the first {size >> 20} MiB")
    return header.cells[: header.filled]


def _rows(text: str, delimiter: str, first_line: int) -> list[Row]:
    """The first rows that hold anything."""
    lines = io.StringIO(text, newline=None)
    for _ in zip(range(first_line - 1), lines, strict=False):
        pass
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows: list[Row] = []
    line, after_blank = first_line, False
    with suppress(csv.Error):  # A huge field: the rows above it are enough.
        for cells in reader:
            row = Row(line, [cell.strip() for cell in cells], after_blank, bool(rows) or lines.tell() < len(text))
            line, after_blank = first_line + reader.line_num, not row.filled
            if row.filled:
                rows.append(row)
            if len(rows) == _ROWS_COMPARED:
                break
    return rows


def _width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _fit(rows: list[Row]) -> tuple[float, int]:
    """How well a delimiter cuts the rows into one width."""
    width = _width(rows)
    return (sum(len(row.cells) == width for row in rows) / len(rows), width) if width > 1 else (0, 0)


def _header(rows: list[Row], path: Path) -> Row:
    width = _width(rows)
    header = next((row for row in rows if row.filled > 1 or width == 1), rows[0])
    return header
