"""Finding the column names at the top of a delimited file.

A row of data taken for the header would send that data to the catalog, so doubt is an error.
"""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.files import read_head

#: How much of a file is read. The second size is only for a header that the first does not hold.
HEAD_BYTES = (16 * 2**10, 4 * 2**20)
#: In order of preference, where the rows fit more than one.
DELIMITERS = "\t;,|"
_ROWS_COMPARED = 40
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.I)
_NUMBER = re.compile(r"[-+$€£]?\d[\d.,:/% TZ-]*")


class Row(NamedTuple):
    line: int
    cells: list[str]
    after_blank: bool
    ends_text: bool

    @property
    def names(self) -> list[str]:
        """Without the empty cells at its end, with which spreadsheets pad every row."""
        return self.cells[: max((n for n, cell in enumerate(self.cells, 1) if cell), default=0)]

    @property
    def has_numbers(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells))


def column_names(path: Path, delimiter: str | None = None, header_line: int | None = None) -> list[str]:
    for size in HEAD_BYTES:
        text, is_whole = read_head(path, size)
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        hint = _EXCEL_HINT.match(text)
        first_line = header_line or (2 if hint else 1)
        candidates = delimiter or (hint[1] if hint else DELIMITERS)
        rows = max((_rows(text, candidate, first_line) for candidate in candidates), key=_fit)
        if is_whole or sum(not row.ends_text for row in rows) > 1:
            break
    if is_whole and not rows and len(text) <= csv.field_size_limit():
        return []
    header = (rows[0] if header_line else _header(rows, path)) if rows else None
    if not header or (header.ends_text and not is_whole):
        raise Permanent(f"{path}:{first_line}: no header of at most {HEAD_BYTES[-1] >> 20} MiB starts here")
    if any("\0" in name for name in header.names):
        raise Permanent(f"{path}:{header.line}: holds NUL bytes: not text, or UTF-16 without a byte-order mark")
    if header.ends_text and header.names[-1].count("\n") and text.count('"') % 2:
        raise Permanent(f"{path}:{header.line}: a quote in the header is never closed")
    return header.names


def _rows(text: str, delimiter: str, first_line: int) -> list[Row]:
    """The first rows that hold anything."""
    lines = io.StringIO(text)
    reader = csv.reader(islice(lines, first_line - 1, None), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    line, after_blank = first_line, False
    with suppress(csv.Error):  # A huge field: the rows above it are enough.
        for cells in reader:
            row = Row(line, [cell.strip() for cell in cells], after_blank, lines.tell() == len(text))
            line, after_blank = first_line + reader.line_num, not any(row.cells)
            if not after_blank:
                rows.append(row)
            if len(rows) == _ROWS_COMPARED:
                break
    return rows


def _fit(rows: list[Row]) -> tuple[float, int]:
    """The share of the rows that a delimiter cuts into one width, and that width."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count / len(rows), width) for width, count in counts.items()), default=(0, 1))


def _header(rows: list[Row], path: Path) -> Row:
    share, width = _fit(rows)
    at = next((n for n, row in enumerate(rows) if len(row.names) > 1), 0)
    full = next((n for n, row in enumerate(rows) if len(row.names) >= width), at)
    if rows[full].after_blank and not rows[full].has_numbers:
        return rows[full]
    first, header, below = rows[0], rows[at], rows[at + 1 :]

    is_set_apart = header.after_blank or len(first.cells) > 1  # A spreadsheet pads its title to the full width.
    if at and (header.has_numbers or not is_set_apart) and not _looks_like_header(header, below):
        if share <= 0.5 and header.line > 2:
            return first  # One column, whose values hold a delimiter here and there.
        raise _doubt(path, first, header)
    if len(below) > 1 and _named(header) < _named(below[0]) and _looks_like_header(below[0], below[1:]):
        raise _doubt(path, header, below[0])
    return header


def _looks_like_header(row: Row, below: list[Row]) -> bool:
    if row.has_numbers or not below or len(below[0].cells) != len(row.cells):
        return False
    return len(row.names) > 2 or any(other.has_numbers for other in below)


def _named(row: Row) -> int:
    """The first cell does not count: pandas leaves it empty above its index."""
    return sum(map(bool, row.cells[1:]))


def _doubt(path: Path, one: Row, other: Row) -> Permanent:
    return Permanent(f"{path}:{one.line}: the header may be line {one.line} or line {other.line}; set header_line")
