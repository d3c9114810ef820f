import hashlib
import re
from contextlib import closing
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import orjson
from marshmallow import ValidationError, fields, validate

from meteor_tasks.plugin import (
    Batch,
    ConfigError,
    Context,
    Entity,
    HttpConfig,
    Record,
    Rejected,
    SecretUrl,
    Transient,
    tuning_field,
)
from meteor_tasks.plugin.http import ApiSink, url_field
from meteor_tasks.plugin.scripts import ScriptConfig, TengoSource

if TYPE_CHECKING:
    from meteor_tasks.plugin.scripts import Sandbox

_SLOT = re.compile(r"\{\{-?\s*(?:urlquery\s+)?\.(Urn|Type|Name|Source|Description)(?:\s*\|\s*urlquery)?\s*-?\}\}")


def _check_slots(url: SecretUrl) -> None:
    pieces = urlsplit(url.reveal())
    if "{{" in pieces.netloc.rpartition("@")[2]:
        raise ValidationError("a record cannot choose the host: use {{ .Urn }} and the like in the path or query")
    if "{{" in _SLOT.sub("", pieces.path + pieces.query):
        raise ValidationError(
            "may hold only {{ .Urn }}, {{ .Type }}, {{ .Name }}, {{ .Source }} and {{ .Description }}"
        )


class _Script(ScriptConfig):
    source = TengoSource(("entity", "sink", "exit"), ("edges",), example="sink({id: entity.urn, name: entity.name})")


class Http(ApiSink):
    """Sends each record to an HTTP endpoint, as Record JSON.

    `{{ .Urn }}`, `{{ .Type }}`, `{{ .Name }}`, `{{ .Source }}` and `{{ .Description }}` in the URL's path or
    query are filled for each record, and escaped.

    5xx, 408, 429 and connection errors are retried, honouring `Retry-After`. 401 and 403 stop the sink for
    the run. Any other status refuses that one record. A write follows only a 307 or 308 to the same host.

    A record whose columns, lineage or name could not be worked out lists them in `properties.unknown`. The endpoint
    should then keep its existing values for them.

    With `removals: true`, an entity that is gone is sent as
    `{"entity": {"urn", "type", "name", "source"}, "removed": true}`.

    With a `script`, nothing is sent unless the script asks. It runs once for each record, reads `entity` and
    `edges`, and calls `sink(map)` for each body to send. `removals` then needs a `removal_script`, which does the
    same for each entity that is gone. An error in a script refuses that one record. See `docs/scripts.md`.

    ### From Meteor

    - `method` is optional, any 2xx is success unless `success_code` is given, and `Content-Type` is sent.
    - Values in the URL are escaped, and a header is not split on commas.
    - Four records are in flight at a time. Set `concurrency: 1` to keep their order within a batch.
    - A script can read `edges`, and has no limit of 5,000 allocations or 500 constants.
    """

    url_key = "url"
    tags = ("http",)
    tested_against = "a real HTTP server on loopback"

    class Config(HttpConfig):
        url = url_field("Where to send each record.", example="https://example.com/metadata", validate=_check_slots)
        method = fields.String(
            load_default="POST",
            validate=validate.Regexp(r"[A-Za-z]+\Z", error="must be an HTTP method"),
            metadata={"doc": "The HTTP method.", "example": "POST"},
        )
        success_code = fields.Integer(
            validate=validate.Range(100, 599),
            metadata={"doc": "The one status that means success. Without it, any 2xx does.", "tuning": True},
        )
        concurrency = tuning_field("How many requests one batch sends at a time.", 4, 100)
        script = fields.Nested(_Script, metadata={"doc": "Decides what is sent for each record."})
        removal_script = fields.Nested(_Script, metadata={"doc": "Decides what is sent for an entity that is gone."})

    def headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json"}

    def check(self, ctx: Context) -> None:
        self.open(ctx)
        self.api.probe()

    def write(self, ctx: Context, batch: Batch) -> None:
        if "script" in self.config:
            self._send_by_script(ctx, batch, "script")
        else:
            batch.each(lambda record: self._send(record.entity, data=record.to_json()), self.config["concurrency"])

    def removal_problem(self) -> str | None:
        # A removed entity has no properties. `script` would send it as an ordinary record, and blank the real one.
        if "script" in self.config and "removal_script" not in self.config:
            return "it has a script, and no removal_script to say what to send for an entity that is gone"
        return None

    def remove(self, ctx: Context, batch: Batch) -> None:
        def send(record: Record) -> None:
            self._send(record.entity, json={"entity": record.entity.to_dict(), "removed": True})

        if problem := self.removal_problem():
            raise ConfigError(f"this sink cannot remove records: {problem}")
        if "removal_script" in self.config:
            self._send_by_script(ctx, batch, "removal_script")
        else:
            batch.each(send, self.config["concurrency"])

    def _send_by_script(self, ctx: Context, batch: Batch, key: str) -> None:
        from meteor_tasks.plugin.scripts import Sandbox

        with closing(Sandbox(ctx, self.config)) as sandbox:
            batch.each(lambda record: self._run_script(sandbox, key, record), self.config["concurrency"])

    def _run_script(self, sandbox: "Sandbox", key: str, record: Record) -> None:
        """A retry runs the script again, but does not send again the bodies that got through."""
        from meteor_tasks.plugin.scripts import EXIT, allow_for, failing_at_script_line, tengo

        program, entity, memo_key = self.config[key]["source"], record.entity, f"{key} {record.entity.urn}"
        earlier: list[str] = sandbox.ctx.recall(memo_key) or []
        sent: list[str] = []

        def sink(body: tengo.Value) -> None:
            if not tengo.is_map(body):
                raise tengo.ScriptError(f"sink takes a map, not {tengo.type_name(body)}")
            data = orjson.dumps(tengo.from_script(body, times=True))
            requests.add(digest := hashlib.blake2b(data, digest_size=8).hexdigest())
            if earlier[len(sent) : len(sent) + 1] != [digest]:
                with failing_at_script_line():
                    self._send(entity, data=data)
            sent.append(digest)
            allow_for(1, 0)

        try:
            with sandbox.running(self.config[key], key, failure=Rejected) as requests:
                edges = [edge.to_dict(entity.source) for edge in record.edges] if program.uses("edges") else []
                given = tengo.to_script(entity.to_dict(), program.reach("entity"))
                program.run(
                    {"entity": given, "edges": tengo.to_script(edges), "sink": tengo.native(sink), "exit": EXIT}
                )
        except Transient:
            if len(sent) > len(earlier):
                sandbox.ctx.remember(**{memo_key: sent})
            raise

    def _send(self, entity: Entity, **body: Any) -> None:
        url = _SLOT.sub(lambda slot: quote(getattr(entity, slot[1].lower()), safe=""), self.config["url"].reveal())
        # Servers read `.` and `..` as steps in the path, even when they are percent-encoded.
        if {".", ".."} & set(urlsplit(url).path.split("/")):
            raise Rejected("a value of . or .. cannot stand in a URL's path")
        ok = [self.config["success_code"]] if "success_code" in self.config else range(200, 300)
        self.api.request(self.config["method"].upper(), url, ok=ok, **body)
