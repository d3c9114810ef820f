"""The schemas of topics, from a server with the API of Confluent's Schema Registry."""

from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote

import orjson
from marshmallow import fields

from meteor_tasks.extractors.kafka.columns import BadSchema, avro_columns, json_columns
from meteor_tasks.plugin import Context, HttpConfig, HttpError, Permanent, Secret, Url, parallel_map

_READERS = {"AVRO": avro_columns, "JSON": json_columns}
_PREFIXES = {"value": "", "key": "key_"}
_MAX_REFERENCES = 1000
_CONCURRENCY = 8


class RegistryConfig(HttpConfig):
    url = Url(schemes=("http", "https"), required=True, metadata={"doc": "The Schema Registry.", "address": False})
    username = fields.String(metadata={"doc": "For basic authentication.", "tuning": True})
    password = Secret(metadata={"doc": "For basic authentication."})


def schema_properties(ctx: Context, config: Mapping[str, Any], topics: list[str]) -> dict[str, dict[str, Any]]:
    """What each topic's subjects add to its properties."""
    password = config["password"].reveal() if "password" in config else ""
    auth = (config.get("username", ""), password) if password or "username" in config else None
    with ctx.http(config, base_url=config["url"], auth=auth) as api:
        subjects = api.get("/subjects")
        if not isinstance(subjects, list):
            raise Permanent(f"{config['url']!r} is not a Schema Registry: /subjects is not a list")
        listed = set(subjects)

        @cache
        def version_of(subject: str, version: object) -> dict[str, Any]:
            reply = api.get(f"/subjects/{quote(subject, safe='')}/versions/{quote(str(version), safe='')}")
            if not isinstance(reply, dict) or not isinstance(reply.get("schema"), str):
                raise BadSchema(f"the registry gave no schema for {subject}")
            return reply

        def referenced(found: dict[str, Any]) -> dict[str, Any]:
            documents: dict[str, Any] = {}
            pending = list(found.get("references") or ())
            while pending:
                if (reference := pending.pop())["name"] not in documents:
                    if len(documents) >= _MAX_REFERENCES:
                        raise BadSchema(f"it has more than {_MAX_REFERENCES:,} references")
                    other = version_of(reference["subject"], reference["version"])
                    documents[reference["name"]] = _parsed(other)
                    pending += other.get("references") or ()
            return documents

        def properties_of(topic: str) -> dict[str, Any]:
            properties: dict[str, Any] = {}
            for side, prefix in _PREFIXES.items():
                if (subject := f"{topic}-{side}") not in listed:
                    continue
                try:
                    found = version_of(subject, "latest")
                    kind = found.get("schemaType") or "AVRO"
                    numbers = {key: found.get(key) for key in ("version", "id")}
                    properties[f"{prefix}schema"] = {"subject": subject, **numbers, "type": kind}
                    if kind in _READERS and (columns := _READERS[kind](_parsed(found), referenced(found))):
                        properties[f"{prefix}columns"] = columns
                except (HttpError, BadSchema) as error:
                    if isinstance(error, HttpError) and error.status == 404 and f"{prefix}schema" not in properties:
                        ctx.warn(f"subject {subject} was deleted during the run")
                    else:
                        ctx.skip(f"the schema {subject}", error)
            return properties

        return dict(zip(topics, parallel_map(properties_of, topics, _CONCURRENCY), strict=True))


def _parsed(version: dict[str, Any]) -> Any:
    try:
        return orjson.loads(version["schema"])
    except orjson.JSONDecodeError as error:
        raise BadSchema(f"it is not JSON at line {error.lineno}, column {error.colno}") from None
