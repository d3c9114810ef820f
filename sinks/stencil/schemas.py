"""An entity's columns as a JSON Schema or an Avro schema."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

from meteor_tasks.plugin import Entity, present
from meteor_tasks.plugin.catalogs import TypedColumn

Schema = dict[str, Any]

_JSON: dict[str, Schema] = {
    "boolean": {"type": "boolean"},
    "int": {"type": "integer"},
    "long": {"type": "integer"},
    "decimal": {"type": "number"},
    "float": {"type": "number"},
    "double": {"type": "number"},
    "bytes": {"type": "string", "contentEncoding": "base64"},
    "date": {"type": "string", "format": "date"},
    "struct": {"type": "object"},
    "map": {"type": "object"},
    "any": {},
}
_AVRO: dict[str, Schema | str] = {
    **{kind: kind for kind in ("boolean", "int", "long", "float", "double", "bytes")},
    "date": {"type": "int", "logicalType": "date"},
    "time": {"type": "long", "logicalType": "time-micros"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros"},
}
_STRUCTURAL = ("type", "items", "format", "name", "namespace", "fields", "logicalType", "precision", "scale")
#: No Avro record may be named as a type is.
_AVRO_TYPES = re.compile(
    "null|boolean|int|long|float|double|bytes|string|record|enum|array|map|fixed|union|error|request"
)


def json_schema(entity: Entity, columns: list[TypedColumn]) -> Schema:
    return {
        "$id": quote(entity.urn, safe=":/") + ".json",
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": entity.name,
        "type": "object",
        "properties": {column.name: _json_property(column) for column in columns},
    }


def _json_property(column: TypedColumn) -> Schema:
    schema = dict(_JSON.get(column.type.kind, {"type": "string"}))
    if column.type.kind == "struct" and column.children:
        schema["properties"] = {child.name: _json_property(child) for child in column.children}
    for _ in range(column.type.dimensions):
        schema = {"type": "array", "items": schema}
    if "type" in schema:
        schema["type"] = [schema["type"], "null"] if column.nullable else [schema["type"]]
    return schema | {"description": column.description}


def avro_schema(entity: Entity, columns: list[TypedColumn], namespace: str) -> Schema:
    namespace = ".".join(map(_avro_name, namespace.split(".")))
    # Stencil stores one text for all schemas of one fingerprint, which covers names and types but no description.
    return _avro_record(_avro_name(entity.name), f"{namespace}.id_{_digest(entity.urn)}", columns, entity.description)


def schema_name(urn: str) -> str:
    return urn.replace("/", ".")


def is_of_another(stored: Any, urn: str) -> bool:
    """Whether a stored schema says that it is for another URN of the same `schema_name`."""
    if not isinstance(stored, dict):
        return False
    if digest := re.search(r"\.id_([0-9a-f]{12})\Z", str(stored.get("namespace"))):
        return digest[1] != _digest(urn)
    theirs = unquote(str(stored.get("$id")).removesuffix(".json"))
    return theirs != urn and schema_name(theirs) == schema_name(urn)


def _digest(urn: str) -> str:
    return hashlib.sha256(urn.encode()).hexdigest()[:12]


def structure(schema: Any) -> Any:
    """The names and types in a schema of either format, without its descriptions and other notes."""
    if isinstance(schema, list):
        return list(map(structure, schema))
    if not isinstance(schema, dict):
        return schema
    kept = {key: structure(schema[key]) for key in _STRUCTURAL if key in schema}
    if isinstance(columns := schema.get("properties"), dict):
        kept["properties"] = {name: structure(column) for name, column in columns.items()}
    return kept


def _avro_record(name: str, namespace: str, columns: list[TypedColumn], doc: str = "") -> Schema:
    if _AVRO_TYPES.fullmatch(name):
        name += "_"
    # A nested record lives in its parent's namespace, with a name that none of its siblings can have.
    inner = f"{namespace}.{name}"
    names = _distinct([column.name for column in columns])
    fields = [_avro_field(column, safe, inner) for column, safe in zip(columns, names, strict=True)]
    return {"type": "record", "namespace": namespace, "name": name, **present(doc=doc), "fields": fields}


def _avro_field(column: TypedColumn, name: str, namespace: str) -> Schema:
    schema = _AVRO.get(column.type.kind, "string")
    if column.type.kind == "struct" and column.children:
        schema = _avro_record(f"{name}_record", namespace, column.children)
    elif digits := column.type.digits:
        schema = {"type": "bytes", "logicalType": "decimal", "precision": digits[0], "scale": digits[1]}
    for _ in range(column.type.dimensions):
        schema = {"type": "array", "items": schema}
    # With a default, a new nullable column is a backward-compatible change. A default's type must come first.
    field: Schema = {"type": ["null", schema], "default": None} if column.nullable else {"type": [schema]}
    return {"name": name, **field, **present(doc=column.description, column=column.name != name and column.name)}


def _avro_name(text: str) -> str:
    letters = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    name = re.sub(r"\W", "_", letters, flags=re.ASCII)
    return name if name and not name[0].isdigit() else f"_{name}"


def _distinct(names: list[str]) -> Iterable[str]:
    """Avro's names for them. One that is valid as it stands keeps it; the others count up from 2."""
    valid = {name for name in names if name == _avro_name(name)}
    taken: set[str] = set()
    counts: dict[str, int] = {}
    for name in names:
        safe = base = _avro_name(name)
        while safe in taken or (safe != name and safe in valid):
            counts[base] = counts.get(base, 1) + 1
            safe = f"{base}_{counts[base]}"
        taken.add(safe)
        yield safe
