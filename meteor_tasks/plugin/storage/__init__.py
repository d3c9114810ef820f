"""The storage kit: reading the files that people save, writing one whole, and the bases of sinks that do."""

from meteor_tasks.plugin.storage.csv_header import CsvConfig, csv_columns
from meteor_tasks.plugin.storage.data_names import ANY_KEY, Held, data_keys, is_full_name, is_value
from meteor_tasks.plugin.storage.deadline_thread import DeadlineThread
from meteor_tasks.plugin.storage.file_sink import FileSink
from meteor_tasks.plugin.storage.files import (
    decode,
    decode_head,
    open_text,
    read_start,
    read_text,
    too_large,
    unreadable,
)
from meteor_tasks.plugin.storage.location import Location, files_edges, without_login
from meteor_tasks.plugin.storage.object_store import (
    BLOCK_BYTES,
    CONTENT_TYPE,
    MANUAL,
    BucketUrl,
    ObjectStore,
    ObjectStoreConfig,
)
from meteor_tasks.plugin.storage.output import check_writable, write_whole
from meteor_tasks.plugin.storage.previous import previous_records, stored_in
from meteor_tasks.plugin.storage.yaml_writer import yaml_list
from meteor_tasks.text import yaml
from meteor_tasks.text.errors import TextError
from meteor_tasks.text.template import render

__all__ = [
    "ANY_KEY",
    "BLOCK_BYTES",
    "CONTENT_TYPE",
    "MANUAL",
    "BucketUrl",
    "CsvConfig",
    "DeadlineThread",
    "FileSink",
    "Held",
    "Location",
    "ObjectStore",
    "ObjectStoreConfig",
    "TextError",
    "check_writable",
    "csv_columns",
    "data_keys",
    "decode",
    "decode_head",
    "files_edges",
    "is_full_name",
    "is_value",
    "open_text",
    "previous_records",
    "read_start",
    "read_text",
    "render",
    "stored_in",
    "too_large",
    "unreadable",
    "without_login",
    "write_whole",
    "yaml",
    "yaml_list",
]
