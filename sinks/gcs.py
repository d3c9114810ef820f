import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from marshmallow import fields

from meteor_tasks.plugin import Context, Transient
from meteor_tasks.plugin.clients import GoogleConfig, credentials, google_errors
from meteor_tasks.plugin.http import error_for_status
from meteor_tasks.plugin.storage import (
    BLOCK_BYTES,
    CONTENT_TYPE,
    MANUAL,
    BucketUrl,
    ObjectStore,
    ObjectStoreConfig,
)


class Gcs(ObjectStore):
    __doc__ = f"""Writes each run's records as one object in Google Cloud Storage.

    It needs `storage.objects.create`, and `storage.objects.delete` to write the object again when a worker
    died just after writing it. What a failed upload had sent is never listed, and Google drops it after a week.
    To read the newest object it needs `storage.objects.list` and `storage.objects.get`.
    With `STORAGE_EMULATOR_HOST` set and no key in the recipe, it writes there without credentials.
    {MANUAL}\
    - The worker's default credentials are used when the recipe has no key. `project_id` is optional.
    - `url` must start with `gcs://` or `gs://`, and needs no folder.
    """

    drivers = {"google.cloud.storage": "meteor-tasks[gcs]"}
    tested_against = "a third party's emulator, gcp-storage-emulator"

    class Config(ObjectStoreConfig, GoogleConfig):
        url = BucketUrl(
            "gcs",
            "gs",
            required=True,
            metadata={"doc": "The bucket, and a folder in it.", "example": "gcs://metadata/daily"},
        )
        project_id = fields.String(metadata={"doc": "The client's project. It is not needed to find the bucket."})

    def place(self) -> tuple[str, str]:
        bucket, _, folder = self.config["url"].partition("/")
        return f"gs://{bucket}", folder

    @contextmanager
    def connect(self, ctx: Context) -> Iterator[Any]:
        from google.api_core.exceptions import GoogleAPICallError
        from google.cloud.storage import Client
        from google.cloud.storage.exceptions import DataCorruption

        has_key = self.config.get("service_account_base64") or self.config.get("service_account_json")
        login = None if os.environ.get("STORAGE_EMULATOR_HOST") and not has_key else credentials(ctx, self.config)
        try:
            with google_errors(self.describe), closing(Client(self.config.get("project_id"), login)) as client:
                yield client.bucket(self.config["url"].partition("/")[0])
        except GoogleAPICallError as error:
            status, reason = error.code, error.message
            raise (error_for_status(status, self.describe(reason)) if status else self.unanswered(reason)) from None
        except DataCorruption:
            raise Transient(f"{self.place()[0]}: the upload's checksum did not match") from None

    def describe(self, reason: object) -> str:
        """The id of a resumable upload lets anyone write the object."""
        return re.sub(r"upload_id=[\w-]+", "upload_id=***", super().describe(reason))

    def may_list(self, client: Any) -> bool:
        from google.api_core.exceptions import Forbidden

        try:
            list(client.list_blobs(prefix=self.name_start(), max_results=1, timeout=self.config["timeout"], retry=None))
        except Forbidden:
            return False
        return True

    def sizes(self, client: Any, prefix: str) -> Iterator[tuple[str, int]]:
        for blob in client.list_blobs(prefix=prefix, timeout=self.config["timeout"], retry=None):
            yield blob.name, blob.size

    def download(self, client: Any, name: str) -> Iterator[bytes]:
        with client.blob(name).open("rb", BLOCK_BYTES, timeout=self.config["timeout"], retry=None) as file:
            yield from iter(partial(file.read, BLOCK_BYTES), b"")

    def put(self, client: Any, name: str, data: bytes) -> None:
        client.blob(name).upload_from_string(data, CONTENT_TYPE, timeout=self.config["timeout"], retry=None)

    def put_blocks(self, ctx: Context, client: Any, name: str, blocks: Iterator[bytes]) -> None:
        # Not `Blob.open`: a writer that is collected after an error closes itself, which publishes half an object.
        blob = client.blob(name, chunk_size=BLOCK_BYTES)
        blob.upload_from_file(_Stream(blocks), content_type=CONTENT_TYPE, timeout=self.config["timeout"], retry=None)


class _Stream:
    """The blocks as a file. A resumable upload without retries only calls `tell`, and `read` for a block."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._position = 0

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        assert size == BLOCK_BYTES
        block = next(self._blocks, b"")
        self._position += len(block)
        return block
