from collections.abc import Iterator

import orjson
from marshmallow import fields, validate

from meteor_tasks.plugin import BaseConfig, Batch, Context, LocalPath, Stored
from meteor_tasks.plugin.storage import FileSink, previous_records, yaml_list


class File(FileSink):
    """Writes all of a run's records to one file, each exactly once and in a stable order.

    The file is replaced atomically, and only when extraction and processing were complete. Otherwise the previous
    output stays as it was, and what was collected goes to `PATH.partial`. A run that finds nothing fails rather than
    empty a file that holds records, unless it has `--allow-removals`.

    If the run is denied access to something in the previous output, its records [stay in the
    file](../../recipes.md#what-a-snapshot-keeps), at its end.

    The file appears where the command was typed. With `--detach`, a schedule or a dispatcher that has crashed, a worker
    writes it, and the result names that host. With [`queue`](../../deployment.md#the-host-that-has-the-disk), it is
    always a worker of that queue.

    With `format: yaml`, keys are sorted and each value is on one line. Text is quoted wherever a reader of YAML 1.1 or
    1.2 could take it for something else, as with `no` and `1e3`.

    ### Snapshots

    `keep: 7` also keeps what the last 7 runs wrote. For `catalog/shop.ndjson` they are
    `catalog/.snapshots/shop.ndjson/TIME-RUN_ID.ndjson`, with the time in UTC, so that their names sort by age. Commands
    that read `catalog/` skip that folder, since it is hidden. To see what the last run changed:

    ```sh
    meteor diff $(ls catalog/.snapshots/shop.ndjson/*.ndjson | tail -n 2)
    ```

    A run that leaves the file as it was, such as an incomplete one or one with `--limit`, makes no snapshot. With
    `overwrite: false`, a snapshot holds its own run's records alone. Otherwise the newest is a hard link to the file
    where the file system allows, so copy the file before you edit it in place. Only files named `TIME-RUN_ID.ndjson`
    are pruned, so rename a snapshot to keep it.

    ### From Meteor

    - `format` is checked and defaults to `ndjson`. The file may have any name.
    - The folder must be writable, since the file is replaced by a rename. Appending copies the file first,
      and notes each run in `.NAME.appended` beside it, so that no run is appended twice.
    """

    tags = ("file",)
    tested_against = "the real file system"

    class Config(BaseConfig):
        path = LocalPath(
            required=True, metadata={"doc": "The file. Its folder must exist.", "example": "./catalog.ndjson"}
        )
        format = fields.String(
            load_default="ndjson",
            validate=validate.OneOf(["ndjson", "yaml"]),
            metadata={"doc": "One record per line, or one YAML list.", "example": "ndjson"},
        )
        overwrite = fields.Boolean(load_default=True, metadata={"doc": "False appends to the file."})
        keep = fields.Integer(
            validate=validate.Range(min=0),
            metadata={"doc": "How many snapshots to keep, including this run's.", "tuning": True},
        )

    def encode(self, ctx: Context, batch: Batch) -> bytes:
        return batch.ndjson() if self.config["format"] == "ndjson" else yaml_list(map(orjson.loads, batch.lines))

    def previous(self, ctx: Context) -> Iterator[Stored] | None:
        return previous_records(self.config["path"])
