import re
from typing import Any
from urllib.parse import quote

from marshmallow import fields, validate

from meteor_tasks.plugin import (
    Batch,
    Context,
    HttpConfig,
    HttpError,
    Permanent,
    Record,
    Rejected,
    SecretUrl,
    Transient,
    Url,
)
from meteor_tasks.sinks._api import ApiSink
from meteor_tasks.sinks._columns import columns_of
from meteor_tasks.sinks.stencil.schemas import avro_schema, json_schema

#: Stencil answers 500 to an Avro schema that breaks the namespace's rule, in the words of its Avro library.
_INCOMPATIBLE = re.compile(r'"message": ?"[^"]*\b(reader|writer) (schema|field|union)')


class _Host(Url):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> SecretUrl:
        bare = isinstance(value, str) and "://" not in value
        return super()._deserialize(f"http://{value.strip()}" if bare else value)


class Stencil(ApiSink):
    """Registers a JSON Schema or an Avro schema in Raystack Stencil for each entity that has columns.

    A schema's name is the entity's URN, with `.` for `/`. The namespace must exist. Entities without columns
    are counted in a warning. An Avro schema that the namespace's compatibility rule refuses is named in the
    result.

    | Column | JSON Schema | Avro |
    |---|---|---|
    | Integer | `integer` | `int` or `long`, by its width |
    | Decimal | `number` | `decimal` where the type states its precision, else `string` |
    | Floating point | `number` | `float` or `double` |
    | Binary | base64 `string` | `bytes` |
    | Date, time, timestamp | `string` | `date`, `time-micros`, `timestamp-micros` |
    | Array, or repeated | `array` | `array` |
    | With nested columns | `object` | `record` |
    | Map, or object of unknown fields | `object` | `string` |
    | JSON, or of several types | any value | `string` |
    | Any other, or no type | `string` | `string` |

    A column is nullable unless its source says otherwise. In Avro, each character of a name that Avro forbids
    becomes `_`, and the field's `column` attribute keeps the real name. Columns may be nested 60 deep.

    With `removals: true`, the schema of an entity that is gone is deleted **with all its versions**.

    ### From Meteor

    - Every source gives a valid schema, with the types above. Meteor typed UUIDs as numbers and 64-bit values as
      `int`, so a namespace that checks compatibility may refuse the first corrected Avro schema.
    - A nullable Avro field is `["null", T]` with the default null, so that adding one is backward compatible.
    - The format is sent in `X-Format`, and a schema's name is percent-encoded once.
    """

    tags = ("schema-registry", "http")
    tested_against = "a fake server; its schemas are checked by the jsonschema and Apache Avro libraries"

    class Config(HttpConfig):
        host = _Host(
            schemes=("http", "https"),
            required=True,
            metadata={"doc": "The server. Without a scheme, `http://`.", "example": "https://stencil.example.com"},
        )
        namespace_id = fields.String(
            required=True,
            validate=validate.Regexp(r"(?!\.+\Z)[^/]+\Z", error="must be the name of a namespace"),
            metadata={"doc": "The namespace of the schemas.", "example": "warehouse"},
        )
        format = fields.String(
            load_default="json",
            validate=validate.OneOf(["json", "avro"]),
            metadata={"doc": "JSON Schema or Avro.", "example": "json"},
        )
        concurrency = fields.Integer(
            load_default=4,
            validate=validate.Range(1, 100),
            metadata={"doc": "Schemas at a time for one batch.", "tuning": True},
        )

    @property
    def _namespace(self) -> str:
        return "/v1beta1/namespaces/" + quote(self.config["namespace_id"], safe="")

    def check(self, ctx: Context) -> None:
        self.open(ctx)
        self._request("GET", self._namespace)

    def write(self, ctx: Context, batch: Batch) -> None:
        def send(record: Record) -> None:
            entity = record.entity
            if not (columns := columns_of(entity)):
                batch.pass_over(record)
                return
            if self.config["format"] == "avro":
                schema, headers = avro_schema(entity, columns, self.config["namespace_id"]), {"X-Format": "FORMAT_AVRO"}
            else:
                schema = json_schema(entity, columns)
                headers = {"X-Format": "FORMAT_JSON", "X-Compatibility": "COMPATIBILITY_UNSPECIFIED"}
            self._request("POST", self._path(record), json=schema, headers=headers, ok=[201])

        batch.each(send, self.config["concurrency"])

    def remove(self, ctx: Context, batch: Batch) -> None:
        batch.each(
            lambda record: self._request("DELETE", self._path(record), ok=[200, 404]), self.config["concurrency"]
        )

    def _path(self, record: Record) -> str:
        name = record.entity.urn.replace("/", ".")
        if not name.strip("."):
            # As a path, `..` would be the namespace itself.
            raise Rejected("its URN cannot be the name of a schema")
        return f"{self._namespace}/schemas/{quote(name, safe=':')}"

    def _request(self, method: str, path: str, **options: Any) -> None:
        try:
            self._client.request(method, path, **options)
        except HttpError as error:
            if error.status == 404:
                raise Permanent(f"{error} (check `host` and `namespace_id`)") from None
            raise
        except Transient as error:
            if _INCOMPATIBLE.search(str(error)):
                raise Rejected(f"{error} (the namespace's compatibility rule refuses this change)") from None
            raise
