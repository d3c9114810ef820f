import re
from typing import Any
from urllib.parse import quote, urlsplit

from marshmallow import ValidationError, fields, validate

from meteor_tasks.plugin import Batch, Context, Entity, HttpConfig, Record, SecretUrl, StreamingSink, Url

_SLOT = re.compile(r"\{\{-?\s*\.(Urn|Type|Name|Source|Description)\s*-?\}\}")


def _check_slots(url: SecretUrl) -> None:
    pieces = urlsplit(url.reveal())
    if "{{" in pieces.netloc.rpartition("@")[2]:
        raise ValidationError("a record cannot choose the host: use {{ .Urn }} and the like in the path or query")
    if "{{" in _SLOT.sub("", pieces.path + pieces.query):
        raise ValidationError(
            "may hold only {{ .Urn }}, {{ .Type }}, {{ .Name }}, {{ .Source }} and {{ .Description }}"
        )


class Http(StreamingSink):
    """Sends each record to an HTTP endpoint, as Record JSON.

    `{{ .Urn }}`, `{{ .Type }}`, `{{ .Name }}`, `{{ .Source }}` and `{{ .Description }}` in the URL's path or
    query are filled for each record, and escaped.

    5xx, 408, 429 and connection errors are retried, honouring `Retry-After`. 401 and 403 stop the sink for
    the run. Any other status refuses that one record. A write follows only a 307 or 308 to the same host.

    With `removals: true`, an entity that is gone is sent as
    `{"entity": {"urn", "type", "name", "source"}, "removed": true}`.
    """

    tags = ("http",)
    tested_against = "a real HTTP server on loopback"

    class Config(HttpConfig):
        url = Url(
            schemes=("http", "https"),
            required=True,
            validate=_check_slots,
            metadata={"doc": "Where to send each record.", "example": "https://example.com/metadata"},
        )
        method = fields.String(
            load_default="POST",
            validate=validate.Regexp(r"[A-Za-z]+\Z", error="must be an HTTP method"),
            metadata={"doc": "The HTTP method.", "example": "POST"},
        )
        success_code = fields.Integer(
            validate=validate.Range(100, 599),
            metadata={"doc": "The one status that means success. Without it, any 2xx does.", "tuning": True},
        )
        concurrency = fields.Integer(
            load_default=4,
            validate=validate.Range(1, 100),
            metadata={"doc": "Requests at a time for one batch.", "tuning": True},
        )

    def open(self, ctx: Context) -> None:
        self._client = ctx.http(self.config, headers={"Content-Type": "application/json"})

    def close(self) -> None:
        if hasattr(self, "_client"):
            self._client.close()

    def check(self, ctx: Context) -> None:
        with ctx.http(self.config) as client:
            client.probe(self.config["url"])

    def write(self, ctx: Context, batch: Batch) -> None:
        batch.each(lambda record: self._send(record.entity, data=record.to_json()), self.config["concurrency"])

    def remove(self, ctx: Context, batch: Batch) -> None:
        def send(record: Record) -> None:
            self._send(record.entity, json={"entity": record.entity.to_dict(), "removed": True})

        batch.each(send, self.config["concurrency"])

    def _send(self, entity: Entity, **body: Any) -> None:
        url = _SLOT.sub(lambda slot: _escaped(getattr(entity, slot[1].lower())), self.config["url"].reveal())
        ok = [self.config["success_code"]] if "success_code" in self.config else range(200, 300)
        self._client.request(self.config["method"].upper(), url, ok=ok, **body)


def _escaped(text: str) -> str:
    return quote(text, safe="")
