"""The spellings that lakes have for nested types."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from meteor_tasks.plugin.schemas import MAX_DEPTH, Field, Type

_SPARK_NAMES = {"byte": "tinyint", "short": "smallint", "integer": "int", "long": "bigint"}
_OPENING = re.compile(r"\s*(struct|array|map|uniontype)\s*<\s*", re.I)
_SCALAR = re.compile(r"(?:[^<>(),'\s]|\s++(?!comment\s*'|not null)|\([^()]*\))+", re.I)
# Glue's crawlers quote no names, so a name such as `xml:lang` runs up to the last colon before its type.
_FIELD_NAME = re.compile(r"\s*(?:`((?:[^`]|``)*)`\s*|([^<>,]+)):\s*")
_FIELD_END = re.compile(r"(\s*not null)?(?:\s*comment\s*'((?:[^'\\]|\\.)*)')?\s*([,>])", re.I | re.S)


@lru_cache(1024)
def from_text(text: str) -> Type:
    """A type as Hive, Glue and Databricks write it. Text that is not understood stays whole, as a scalar."""
    try:
        found, end = _parse(text, 0, 0)
    except ValueError:
        return Type(text)
    return Type(text) if text[end:].strip() else found


def from_spark(spec: Any) -> Type:
    """A type in Spark's JSON, which Delta Lake and Unity Catalog use too."""
    if isinstance(spec, str):
        return Type(_SPARK_NAMES.get(spec, spec))
    match spec["type"]:
        case "struct":
            return Type("struct", fields=tuple(map(spark_field, spec["fields"])))
        case "array":
            return Type("array", (from_spark(spec["elementType"]),))
        case "map":
            return Type("map", (from_spark(spec["keyType"]), from_spark(spec["valueType"])))
    return from_spark(spec.get("sqlType", spec["type"]))


def spark_field(spec: Mapping[str, Any]) -> Field:
    metadata = spec.get("metadata") or {}
    declared = metadata.get("__CHAR_VARCHAR_TYPE_STRING") if spec["type"] == "string" else None
    kind = Type(declared) if declared else from_spark(spec["type"])
    return Field(spec["name"], kind, spec.get("nullable", True), str(metadata.get("comment") or ""))


def from_iceberg(spec: Any) -> Type:
    """A type in the JSON of Iceberg's metadata."""
    if isinstance(spec, str):
        # Sinks would take `fixed[16]` for an array.
        return Type(spec.replace("[", "(").replace("]", ")").replace(", ", ","))
    if spec["type"] == "list":
        return Type("list", (from_iceberg(spec["element"]),))
    if spec["type"] == "map":
        return Type("map", (from_iceberg(spec["key"]), from_iceberg(spec["value"])))
    fields = (Field(f["name"], from_iceberg(f["type"]), not f["required"], f.get("doc") or "") for f in spec["fields"])
    return Type("struct", fields=tuple(fields))


def _parse(text: str, at: int, depth: int) -> tuple[Type, int]:
    """The type that starts at `at`, and where it ends."""
    if not (opening := _OPENING.match(text, at)):
        scalar = _expect(_SCALAR, text, at)
        return Type(re.sub(r",\s+", ",", scalar[0].strip().lower())), scalar.end()
    if depth > 4 * MAX_DEPTH:
        raise ValueError
    kind, at = opening[1].lower(), opening.end()
    if text.startswith(">", at):
        return Type(kind), at + 1
    members: list[Field] = []
    while True:
        name = ""
        if kind == "struct":
            named = _expect(_FIELD_NAME, text, at)
            name, at = named[2].strip() if named[1] is None else named[1].replace("``", "`"), named.end()
        inner, at = _parse(text, at, depth + 1)
        end = _expect(_FIELD_END, text, at)
        members.append(Field(name, inner, not end[1], re.sub(r"\\(.)", r"\1", end[2] or "")))
        at = end.end()
        if end[3] == ">":
            break
    if kind == "struct":
        return Type(kind, fields=tuple(members)), at
    return Type(kind, tuple(member.type for member in members)), at


def _expect(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if not (match := pattern.match(text, at)):
        raise ValueError
    return match
