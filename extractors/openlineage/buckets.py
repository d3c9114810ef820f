"""Lists and fetches the objects of a bucket in S3 or Cloud Storage."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from meteor_tasks.plugin import ConfigError, Context, Transient
from meteor_tasks.plugin.clients import aws_client, aws_error, credentials_for, google_errors
from meteor_tasks.plugin.http import error_for_status
from meteor_tasks.plugin.storage import Location


@contextmanager
def _s3_errors() -> Iterator[None]:
    from botocore import exceptions, parsers

    try:
        yield
    except (exceptions.BotoCoreError, exceptions.ClientError, parsers.ResponseParserError) as error:
        raise aws_error(error) from None


@contextmanager
def _gcs_errors() -> Iterator[None]:
    import urllib3
    from google.api_core.exceptions import GoogleAPICallError

    try:
        with google_errors():
            yield
    except GoogleAPICallError as error:
        raise error_for_status(error.code or 500, str(error.message)) from None
    except urllib3.exceptions.HTTPError as error:
        raise Transient(str(error)) from None


class _S3:
    def __init__(self, ctx: Context, name: str, config: Mapping[str, Any]) -> None:
        self._ctx, self._name = ctx, name
        with _s3_errors():
            self.client = aws_client("s3", config, config["concurrency"])

    def keys(self, prefix: str) -> Iterator[str]:
        with _s3_errors():
            for page in self.client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix):
                self._ctx.check_cancelled()
                yield from (it["Key"] for it in page.get("Contents", ()))

    def fetch(self, key: str, to: Path) -> None:
        with _s3_errors(), to.open("wb") as file:
            shutil.copyfileobj(self.client.get_object(Bucket=self._name, Key=key)["Body"], file)


class _Gcs:
    def __init__(self, ctx: Context, name: str, config: Mapping[str, Any]) -> None:
        from google.cloud.storage import Client

        self._ctx, self._name = ctx, name
        url, self._options = config.get("endpoint"), {"timeout": config["timeout"], "retry": None}
        options = {"api_endpoint": url and url.reveal().rstrip("/")}
        self.client = Client(None, credentials_for(ctx, config, url), client_options=options)

    def keys(self, prefix: str) -> Iterator[str]:
        with _gcs_errors():
            for blob in self.client.list_blobs(self._name, prefix=prefix, **self._options):
                self._ctx.check_cancelled()
                yield blob.name

    def fetch(self, key: str, to: Path) -> None:
        with _gcs_errors():
            self.client.bucket(self._name).blob(key).download_to_filename(to, raw_download=True, **self._options)


def bucket_at(ctx: Context, location: Location, config: Mapping[str, Any]) -> _S3 | _Gcs:
    kind, extra = (_S3, "s3") if location.store == "s3" else (_Gcs, "gcs")
    try:
        return kind(ctx, location.bucket, config)
    except ImportError:
        raise ConfigError(f"this path needs the store's client: pip install 'meteor-tasks[{extra}]'") from None
