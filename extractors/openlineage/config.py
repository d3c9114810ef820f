"""The keys of the `openlineage` extractor."""

from pathlib import Path
from typing import Any

from marshmallow import ValidationError, fields, validate

from meteor_tasks.plugin import BaseConfig, Duration, LocalPath, selection_fields, tuning_field
from meteor_tasks.plugin.clients import AwsConfig, GoogleConfig
from meteor_tasks.plugin.lineage import warehouses_field
from meteor_tasks.plugin.storage import Location, without_login


class _Path(fields.Field[Path | str]):
    """A path on disk, or the URL of a place in a bucket."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Path | str:
        if not isinstance(value, str) or "://" not in value:
            return LocalPath().deserialize(value)
        if value != without_login(value):
            raise ValidationError("must not hold credentials: give them in their own keys")
        if not (location := Location.parse(value)) or location.store not in ("s3", "gs"):
            raise ValidationError("must be a path on disk, or start with s3:// or gs:// and a bucket")
        return str(location)


class _Events(BaseConfig):
    path = _Path(
        required=True,
        metadata={
            "doc": "A file of events, or a folder of them at any depth, on disk or under `s3://` or `gs://`.",
            "example": "events",
            "address": True,
        },
    )
    include, exclude = selection_fields("namespaces", "jobs")  # type: ignore[assignment]
    warehouses = warehouses_field()
    keep_days = fields.Integer(
        load_default=30,
        validate=validate.Range(1, 3650),
        metadata={"doc": "How long a job stays in the sinks after its last event has left `path`.", "tuning": True},
    )


class EventsConfig(GoogleConfig, AwsConfig, _Events):
    concurrency = tuning_field("How many files are fetched from a bucket at a time.", 8, 64)
    timeout = Duration(load_default=60.0, metadata={"doc": "Longest wait for a bucket.", "tuning": True})
