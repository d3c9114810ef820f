import os
from collections.abc import Iterator
from pathlib import Path

from marshmallow import fields, validate

from meteor_tasks.extractors.csv.header import column_names
from meteor_tasks.plugin import BaseConfig, Context, Extractor, LocalPath, Part, Permanent, Record
from meteor_tasks.plugin.files import unreadable

FILES_PER_PART = 500


class Csv(Extractor):
    """Column names of CSV files.

    `path` is one file, or a directory whose own `.csv` files are read, in any case of the extension. Each is
    a `table` with `columns`, a list of `{name}`. An empty file has no columns. A file that cannot be read is
    named in the result, and the others are still collected.

    Files may be in UTF-8, Windows-1252, or UTF-16 or UTF-32 with a byte-order mark, and separated by commas,
    semicolons, tabs or `|`.

    Blank lines, title lines and Excel's `sep=` line above the header are passed over. Where a first line could
    be either a title or the header, the file is refused until `header_line` says which.

    Only the first 16 KiB of a file are read, or up to 4 MiB for a longer header.

    ### From Meteor

    - Meteor takes the first line as the header and splits it at commas. `header_line: 1` with
      `delimiter: ","` does the same.
    - `.CSV` files are read too. Hidden files, such as the `._orders.csv` of macOS, are not.
    - Names lose a byte-order mark and trailing spaces, and empty names at the end of the header are left out.
    """

    tags = ("file", "csv")
    tested_against = "real files"
    entities = {"table": "urn:csv:{scope}:file:{file name}"}

    class Config(BaseConfig):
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
                if part is None:
                    raise
                ctx.skip(name, error)
            else:
                yield ctx.record(ctx.urn("file", name), "table", name, {"columns": [{"name": c} for c in columns]})

    def covers(self, ctx: Context, urn: str) -> bool:
        return urn.startswith(ctx.urn("file", ""))


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv" and not path.name.startswith(".") and not path.is_dir()
