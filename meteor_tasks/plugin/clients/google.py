"""Credentials for Google Cloud, shared by the plugins that call it."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from marshmallow import ValidationError, fields, validate

from meteor_tasks.plugin.config import BaseConfig
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.errors import ConfigError, Permanent, Transient
from meteor_tasks.plugin.http import Auth, Reply, error_for_status
from meteor_tasks.plugin.references import is_reference, read_reference, reference_in
from meteor_tasks.plugin.secrets import SecretText, SecretUrl

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_SENT_SECRET = re.compile(r"((?:assertion|refresh_token|client_secret|subject_token)=)[^&\s]+")
# google-auth puts OAuth's error code first. The description after it may hold a user's address.
_NOT_DELEGATED = re.compile(r"cannot log in to Google: (unauthorized_client|access_denied)\b")
_NEEDED = ("client_email", "private_key", "token_uri")


class ServiceAccountKey(SecretText):
    """The content of a key file."""

    def __init__(self, written: str, info: dict[str, Any]) -> None:
        super().__init__(written)
        self.info = info

    def hidden(self) -> Iterator[str]:
        private_key = self.info["private_key"]
        yield from (self.reveal(), private_key, str(self.info.get("private_key_id") or ""))
        # Line by line too: an error may quote a piece of the key.
        yield from (line for line in private_key.splitlines() if len(line) >= 16 and not line.startswith("-----"))


class _KeyFile(fields.Field[ServiceAccountKey | None]):
    def __init__(self, *, encoded: bool, doc: str) -> None:
        super().__init__(metadata={"doc": doc})
        self.encoded = encoded

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> ServiceAccountKey | None:
        reference = is_reference(value) and reference_in(value)
        if reference and (value := read_reference(reference, is_credential=True)) is None:
            return None
        # JSON pasted into a recipe without quotes arrives as a map.
        written = json.dumps(value) if isinstance(value, dict) else str(value).strip()
        if not written:
            return None
        try:
            info = json.loads(base64.b64decode(written + "==") if self.encoded else written.encode(), strict=False)
        except (ValueError, RecursionError):
            form = "in base64" if self.encoded else "not its path"
            raise ValidationError(f"must be the JSON of a service account's key file, {form}") from None
        # Other kinds of credential name files to read and programs to run, which a recipe must not control.
        if not isinstance(info, dict) or info.get("type") != "service_account":
            raise ValidationError("must have the type service_account; for others set GOOGLE_APPLICATION_CREDENTIALS")
        if absent := [name for name in _NEEDED if not info.get(name) or not isinstance(info[name], str)]:
            raise ValidationError(f"is a key file without {', '.join(absent)}")
        return ServiceAccountKey(written, info)


class GoogleConfig(BaseConfig):
    service_account_base64 = _KeyFile(
        encoded=True, doc="A service account's key file, in base64. It is used instead of `service_account_json`."
    )
    service_account_json = _KeyFile(
        encoded=False,
        doc="The content of a service account's key file. With neither key, the worker's default credentials are used.",
    )


def project_field(**options: Any) -> fields.String:
    """A project's ID, which is then safe to put in a URL or in SQL."""
    is_id = validate.Regexp(r"([a-z0-9.-]+:)?[a-z][a-z0-9-]*\Z", error="must be a project's ID, such as my-project")
    return fields.String(validate=is_id, **options)


def credentials(ctx: Context, config: Mapping[str, Any]) -> "Credentials":
    """The credentials of a loaded `GoogleConfig`. They fetch a token when first used."""
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    found: Credentials
    for name in ("service_account_base64", "service_account_json"):
        if key := config.get(name):
            try:
                account = _account(json.dumps(key.info))
            except ValueError:
                raise ConfigError(f"{name}: its private_key is not a valid key in PEM form") from None
            return cast("Credentials", account.with_scopes(_SCOPES))
    try:
        found, _ = google.auth.default(scopes=_SCOPES)
    except DefaultCredentialsError as error:
        fix = "set service_account_json, or GOOGLE_APPLICATION_CREDENTIALS where the work runs"
        raise ConfigError(ctx.mask(f"no Google credentials: {fix} ({error.args[0]})")) from None
    return found


@lru_cache(4)
def _account(key_file: str) -> Any:
    """Checking a private key takes longer than many a part. Callers log in with a copy, so no token is kept here."""
    from google.oauth2 import service_account

    return service_account.Credentials.from_service_account_info(json.loads(key_file))  # type: ignore[no-untyped-call]


def credentials_for(ctx: Context, config: Mapping[str, Any], *endpoints: SecretUrl | None) -> "Credentials":
    """As `credentials`, but anonymous where the worker's default ones would be sent to an `http://` endpoint."""
    from google.auth.credentials import AnonymousCredentials

    has_key = config.get("service_account_base64") or config.get("service_account_json")
    if not has_key and any(url and url.reveal().lower().startswith("http:") for url in endpoints):
        return AnonymousCredentials()  # type: ignore[no-untyped-call]
    return credentials(ctx, config)


@contextmanager
def google_errors(describe: Callable[[str], str] = str) -> Iterator[None]:
    """Classifies a failure to reach Google or to log in. `describe` may add to its message."""
    import requests
    from google.auth import exceptions

    try:
        yield
    except (requests.RequestException, exceptions.TransportError) as error:
        kind = Permanent if "[SSL: CERTIFICATE_VERIFY_FAILED]" in str(error) else Transient
        raise kind(describe(f"cannot reach Google: {error}")) from None
    except exceptions.GoogleAuthError as error:
        # google-auth quotes the whole reply. One that is a web page came from a proxy, which may echo the request.
        said = _SENT_SECRET.sub(r"\1***", str(error.args[0]))
        kind = Transient if error.retryable or said.lstrip().startswith("<") else Permanent
        raise kind(describe(f"cannot log in to Google: {said[:300]}")) from None


class GoogleAuth(Auth):
    """Lets the HTTP kit's client call a Google API. `timeout` and `ca_file` are those of a login."""

    renews = True

    def __init__(self, ctx: Context, found: "Credentials", timeout: float, ca_file: Path | None = None) -> None:
        self._ctx, self._credentials, self._timeout = ctx, found, timeout
        self._trust = {"verify": str(ca_file)} if ca_file else {}
        self._given: str | None = None

    def prove(self, api: Any) -> Mapping[str, str]:
        found = self._credentials
        with google_errors(), self._ctx.deadline(self._timeout, "Google"):
            # Reuse a token that another client fetched. If this client asks a second time, its token was refused.
            if not found.valid or (found.token and found.token == self._given):
                found.refresh(self._send)  # type: ignore[no-untyped-call]
        self._given = found.token
        return {"Authorization": f"Bearer {found.token}"} if found.token else {}

    def _send(self, url: str, method: str = "GET", body: bytes | None = None, **options: Any) -> Any:
        """Replaces google-auth's own transport, which would give up at a 502 and ignore Retry-After."""
        from google.auth.transport.requests import Request

        answer = Request()(url, method, body, **options | self._trust | {"timeout": self._timeout})
        reply = Reply(answer.status, answer.headers, b"", {}, "")
        error = error_for_status(reply.status, f"Google's login answered {reply.status}", reply.retry_after)
        if isinstance(error, Transient):
            raise error
        return answer

    @property
    def headers(self) -> dict[str, str]:
        """For the client's `headers`: a user's own credentials name a project for the quota, which is no secret."""
        project = self._credentials.quota_project_id
        return {"X-Goog-User-Project": project} if project else {}


class DelegatedAuth(Auth):
    """A service account that acts as a user of a Google Workspace, with the first of `scopes` that was delegated."""

    renews = True

    def __init__(self, config: Mapping[str, Any], scopes: Sequence[str]) -> None:
        """`config` is a loaded `HttpConfig` with `user_email`, and with `service_account_json` as a `Secret`."""
        try:
            self._config = GoogleConfig().load({"service_account_json": config["service_account_json"].reveal()})
        except ValidationError as error:
            raise ConfigError(f"service_account_json: {error.messages_dict['service_account_json'][0]}") from None
        if not self._config["service_account_json"]:
            raise ConfigError("service_account_json: is empty")
        self._user, self._scopes, self._login = config["user_email"], scopes, (config["timeout"], config.get("ca_file"))

    def prove(self, api: Any) -> Mapping[str, str]:
        for secret in self._config["service_account_json"].hidden():
            api.ctx.hide(secret)
        account: Any = credentials(api.ctx, self._config)
        for scope in self._scopes:
            auth = GoogleAuth(api.ctx, account.with_subject(self._user).with_scopes([scope]), *self._login)
            try:
                return auth.prove(api)
            except Permanent as error:
                if not _NOT_DELEGATED.match(str(error)):
                    raise Permanent(f"{error}; check `user_email`, the key, and this host's clock") from None
        raise Permanent(f"delegate the scope {self._scopes[0]} to {account.service_account_email} in the Admin console")
