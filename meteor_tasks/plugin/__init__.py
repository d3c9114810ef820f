"""The core of the plugin API. Each of its folders is a kit, such as http, tables or lineage."""

from importlib import import_module
from typing import TYPE_CHECKING

from meteor_tasks.model.record import LINEAGE_EDGES, Edge, Entity, Record, Unknown, present, stamp
from meteor_tasks.model.urns import dotted, split_table_urn, table_urn
from meteor_tasks.plugin.base import (
    NOTHING_FOUND,
    Extractor,
    Output,
    Part,
    Plugin,
    Processor,
    Sink,
    SnapshotSink,
    Stored,
    StreamingSink,
)
from meteor_tasks.plugin.batch import Batch
from meteor_tasks.plugin.config import BaseConfig
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.errors import (
    ConfigError,
    Denied,
    GaveUp,
    Gone,
    HttpError,
    Inaccessible,
    Permanent,
    PluginError,
    Rejected,
    Transient,
)
from meteor_tasks.plugin.fields import (
    Duration,
    Headers,
    Ignored,
    Json,
    LocalPath,
    Refused,
    Secret,
    TextMap,
    Url,
    choices_field,
    resolved,
    tuning_field,
)
from meteor_tasks.plugin.host import this_host
from meteor_tasks.plugin.missing import Missing
from meteor_tasks.plugin.parallel import chunks, in_halves, parallel_map
from meteor_tasks.plugin.references import is_reference
from meteor_tasks.plugin.secrets import SecretHeader, SecretText, SecretUrl, is_credential
from meteor_tasks.plugin.selection import Selection, selection_field, selection_fields
from meteor_tasks.plugin.storage import read_text
from meteor_tasks.plugin.storage.yaml_file import LoadedFile, YamlFile
from meteor_tasks.text import markdown

if TYPE_CHECKING:
    from meteor_tasks.plugin.http import Cursor, HttpConfig, LinkHeader, Offset, PageNumber
else:

    def __getattr__(name: str) -> object:
        """The HTTP kit is imported on first use, so that a run that makes no request starts sooner."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("meteor_tasks.plugin.http"), name)


from meteor_tasks.text.printing import did_you_mean

__all__ = [
    "LINEAGE_EDGES",
    "NOTHING_FOUND",
    "BaseConfig",
    "Batch",
    "ConfigError",
    "Context",
    "Cursor",
    "Denied",
    "Duration",
    "Edge",
    "Entity",
    "Extractor",
    "GaveUp",
    "Gone",
    "Headers",
    "HttpConfig",
    "HttpError",
    "Ignored",
    "Inaccessible",
    "Json",
    "LinkHeader",
    "LoadedFile",
    "LocalPath",
    "Missing",
    "Offset",
    "Output",
    "PageNumber",
    "Part",
    "Permanent",
    "Plugin",
    "PluginError",
    "Processor",
    "Record",
    "Refused",
    "Rejected",
    "Secret",
    "SecretHeader",
    "SecretText",
    "SecretUrl",
    "Selection",
    "Sink",
    "SnapshotSink",
    "Stored",
    "StreamingSink",
    "TextMap",
    "Transient",
    "Unknown",
    "Url",
    "YamlFile",
    "choices_field",
    "chunks",
    "did_you_mean",
    "dotted",
    "in_halves",
    "is_credential",
    "is_reference",
    "markdown",
    "parallel_map",
    "present",
    "read_text",
    "resolved",
    "selection_field",
    "selection_fields",
    "split_table_urn",
    "stamp",
    "table_urn",
    "this_host",
    "tuning_field",
]
