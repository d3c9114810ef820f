import base64
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from marshmallow import ValidationError, fields, validate

from meteor_tasks.plugin import ConfigError, Context, Secret, SecretText, Url
from meteor_tasks.plugin.http import error_for_status
from meteor_tasks.plugin.storage import CONTENT_TYPE, MANUAL, ObjectStore, ObjectStoreConfig

#: The error codes for credentials that are valid but lack a permission.
_NOT_ALLOWED = ("AuthorizationPermissionMismatch", "AuthorizationResourceTypeMismatch")


class _ConnectionString(SecretText):
    def hidden(self) -> Iterator[str]:
        yield self.reveal()
        for setting in self.reveal().split(";"):
            name, _, value = setting.partition("=")
            if name.strip().lower() in ("accountkey", "sharedaccesssignature"):
                yield from (value, value.rpartition("sig=")[2].partition("&")[0])


class _ConnectionStringField(Secret):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> SecretText:
        return _ConnectionString(super()._deserialize(value).reveal().strip())


def _check_key(key: SecretText) -> None:
    try:
        base64.b64decode(key.reveal().strip(), validate=True)
    except ValueError:
        raise ValidationError("must be the key in base64, as Azure shows it") from None


class AzureBlob(ObjectStore):
    __doc__ = f"""Writes each run's records as one block blob in Azure Blob Storage.

    It logs in with the first that it has of `connection_string`, `account_key`, a SAS token in
    `storage_account_url`, and the worker's default Azure credentials, such as a managed identity with the role
    Storage Blob Data Contributor. The container must exist. What a failed upload had sent is never listed as a
    blob, and Azure drops it after a week.
    {MANUAL}\
    - Managed identities, SAS tokens and path-style URLs such as `http://127.0.0.1:10000/account` work.
    - With `connection_string`, `storage_account_url` is optional.
    """

    drivers = {"azure.storage.blob": "meteor-tasks[azure]", "azure.identity": "meteor-tasks[azure]"}
    tested_against = "Azurite, Microsoft's emulator; default Azure credentials are not tested"

    class Config(ObjectStoreConfig):
        logins = [("storage_account_url",), ("connection_string",)]
        storage_account_url = Url(
            schemes=("http", "https"),
            metadata={"doc": "The account's blob endpoint.", "example": "https://account.blob.core.windows.net"},
        )
        container_name = fields.String(
            required=True,
            validate=validate.Regexp(r"[$a-z0-9][a-z0-9-]{2,62}\Z", error="must be 3 to 63 of a-z, 0-9 and -"),
            metadata={"doc": "The container.", "example": "metadata"},
        )
        connection_string = _ConnectionStringField(metadata={"doc": "Names the account and holds its credentials."})
        account_key = Secret(validate=_check_key, metadata={"doc": "A key of the account."})

    def place(self) -> tuple[str, str]:
        return f"az://{self.config['container_name']}", ""

    @contextmanager
    def connect(self, ctx: Context) -> Iterator[Any]:
        from azure.core import exceptions

        try:
            with ExitStack() as stack:
                yield stack.enter_context(self._container(stack))
        except exceptions.ClientAuthenticationError as error:
            raise error_for_status(401, self.describe(_first_line(error))) from None
        except exceptions.AzureError as error:
            status, reason = getattr(error, "status_code", None), _first_line(error)
            raise (error_for_status(status, self.describe(reason)) if status else self.unanswered(reason)) from None

    def _container(self, stack: ExitStack) -> Any:
        from azure.storage.blob import ContainerClient

        name, timeout = self.config["container_name"], self.config["timeout"]
        options = {"retry_total": 0, "connection_timeout": timeout, "read_timeout": timeout}
        if text := self.config.get("connection_string"):
            try:
                return ContainerClient.from_connection_string(text.reveal(), name, **options)
            except ValueError as error:
                raise ConfigError(f"connection_string: {error}") from None
        url = self.config["storage_account_url"].reveal()
        pieces = urlsplit(url)
        login: Any = None
        if key := self.config.get("account_key"):
            account = pieces.path.strip("/") or str(pieces.hostname).partition(".")[0]
            login = {"account_name": account, "account_key": key.reveal().strip()}
        elif "sig=" not in pieces.query:
            if pieces.scheme != "https":
                raise ConfigError("default Azure credentials need an https:// URL: set account_key or use a SAS token")
            from azure.identity import DefaultAzureCredential

            login = stack.enter_context(DefaultAzureCredential())
        return ContainerClient(url, name, login, **options)

    def may_list(self, client: Any) -> bool:
        from azure.core.exceptions import HttpResponseError

        try:
            next(client.list_blob_names(results_per_page=1).by_page())
        except HttpResponseError as error:
            if getattr(error, "error_code", None) in _NOT_ALLOWED:
                return False
            raise
        return True

    def sizes(self, client: Any, prefix: str) -> Iterator[tuple[str, int]]:
        return ((blob.name, blob.size) for blob in client.list_blobs(name_starts_with=prefix))

    def download(self, client: Any, name: str) -> Iterator[bytes]:
        yield from client.download_blob(name).chunks()

    def put(self, client: Any, name: str, data: bytes) -> None:
        client.upload_blob(name, data, overwrite=True, content_settings=_content_settings())

    def put_blocks(self, ctx: Context, client: Any, name: str, blocks: Iterator[bytes]) -> None:
        blob = client.get_blob_client(name)
        ids = []
        for number, block in enumerate(blocks):
            ids.append(f"{number:06}")
            blob.stage_block(ids[-1], block)
        blob.commit_block_list(ids, content_settings=_content_settings())


def _content_settings() -> Any:
    from azure.storage.blob import ContentSettings

    return ContentSettings(content_type=CONTENT_TYPE)


def _first_line(error: Exception) -> str:
    """An Azure error's later lines repeat the reply, which quotes the request's secret signature."""
    return str(error).partition("\n")[0]
