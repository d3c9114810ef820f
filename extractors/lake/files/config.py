"""The keys of the `files` extractor."""

import glob
import re
from collections.abc import Iterator
from os.path import normpath
from typing import Any

from marshmallow import ValidationError, fields, validate, validates_schema

from meteor_tasks.plugin import BaseConfig, Duration, LocalPath, Secret, SecretText, selection_field, tuning_field
from meteor_tasks.plugin.clients import AwsConfig, GoogleConfig
from meteor_tasks.plugin.storage import CsvConfig, Location, without_login

_STORE_KEYS = {
    "file": (),
    "s3": ("region", "access_key_id", "secret_access_key", "session_token", "endpoint", "anonymous"),
    "gs": ("service_account_base64", "service_account_json", "endpoint", "anonymous"),
    "az": ("account_name", "account_key", "sas_token", "endpoint"),
}


class _Path(fields.Field[str]):
    """Loaded in the one spelling of a `Location`."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> str:
        if not isinstance(value, str) or not re.match(r"[a-z0-9]+://|file:", value, re.I):
            value = str(LocalPath().deserialize(value))
        if value != without_login(value):
            raise ValidationError("must not hold credentials: give them in their own keys")
        location = Location.parse(value)
        if not location or "\0" in value or glob.has_magic(location.bucket):
            raise ValidationError("must be a path on disk, or start with s3://, gs:// or az:// and one bucket")
        if location.store == "file":
            # Not `resolve`: a catalog spells the location without following links.
            location = location._replace(path=normpath(location.path or "/").rstrip("/"))
        return str(location._replace(path=location.path or "/"))


class _SasToken(SecretText):
    def hidden(self) -> Iterator[str]:
        yield from (self.reveal(), self.reveal().rpartition("sig=")[2].partition("&")[0])


class _SasTokenField(Secret):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> SecretText:
        return _SasToken(super()._deserialize(value).reveal().strip())


class _Where(BaseConfig):
    path = _Path(
        required=True,
        metadata={
            "doc": "A file, a folder or a glob, on disk or under `s3://`, `gs://`, `az://` or `abfss://`.",
            "example": "s3://lake/raw",
            "address": True,
        },
    )
    table_paths = fields.List(
        fields.String(
            validate=validate.Regexp(
                r"\.\Z|(?!.*\*\*)(?!(.*/)?\.\.?(/|\Z))[^/]+(/[^/]+)*/?\Z",
                error="must be `.`, or a path from the folder that `path` starts with, without `**` or `..`",
            )
        ),
        load_default=list,
        metadata={"doc": "Folders and files that are each one table, as paths or globs from `path`. `.` is `path`."},
    )
    include = selection_field("include", "tables")
    exclude = selection_field("exclude", "folders", "tables")  # type: ignore[assignment]
    sample_files = fields.Integer(
        validate=validate.Range(1, 10_000),
        metadata={"doc": "Most files that are read of one table. By default all of up to 64, and 3 of more."},
    )
    column_stats = fields.Boolean(
        metadata={
            "doc": "Give each column a `profile`, from the counts in footers and logs. No row is read. Off by default.",
            "tuning": True,
        }
    )


class FilesConfig(GoogleConfig, AwsConfig, CsvConfig, _Where):
    account_name = fields.String(
        validate=validate.Regexp(r"[a-z0-9]{3,24}\Z", error="must be 3 to 24 of a-z and 0-9"),
        metadata={"doc": "The Azure storage account of an `az://container` path.", "address": True},
    )
    account_key = Secret(metadata={"doc": "Its key. With no key or token, the worker's Azure credentials are used."})
    sas_token = _SasTokenField(metadata={"doc": "A shared access signature that may read and list."})
    anonymous = fields.Boolean(load_default=False, metadata={"doc": "For a public bucket of S3 or Cloud Storage."})
    concurrency = tuning_field("Requests that one worker has open to an object store.", 8, 64)
    part_size = fields.Integer(
        validate=validate.Range(1, 10_000),
        metadata={"doc": "Tables that one worker reads at a time. By default 100, and 1,000 on disk.", "tuning": True},
    )
    timeout = Duration(
        load_default=60.0,
        metadata={"doc": "Longest wait for an object store. Listing a table may take ten times it.", "tuning": True},
    )

    @validates_schema
    def _fits_the_store(self, data: dict[str, Any], **_: Any) -> None:
        location = Location.parse(data["path"])
        assert location
        for key in (key for keys in _STORE_KEYS.values() for key in keys):
            if data.get(key) and key not in _STORE_KEYS[location.store]:
                raise ValidationError(f"does not go with a {location.store}:// path", key)
        if location.store == "az" and not (account := location.bucket.partition("@")[2] or data.get("account_name")):
            raise ValidationError("is required for an az:// path", "account_name")
        if location.store == "az" and data.get("account_name", account) != account:
            raise ValidationError("is not the account that path names", "account_name")
        for one, other in (("account_key", "sas_token"), ("access_key_id", "anonymous")):
            if data.get(one) and data.get(other):
                raise ValidationError(f"cannot be given with {one}", other)
