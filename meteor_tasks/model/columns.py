"""A record's columns. The functions read one as it stands in the JSON, for a reader that walks millions of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from meteor_tasks.model.record import Entity
from meteor_tasks.model.services import service_named
from meteor_tasks.model.types import ColumnType, parse_type
from meteor_tasks.model.values import JsonObject, text_in, texts_in


def flat_columns(properties: JsonObject, prefix: str = "") -> list[tuple[str, JsonObject]]:
    """Each column with its path. A nested one follows its parent, as `address.city`."""
    found = []
    for column in _listed(properties):
        found.append((path := f"{prefix}{column['name']}", column))
        if "columns" in column:
            found += flat_columns(column, f"{path}.")
    return found


def type_text(column: JsonObject) -> str:
    """The whole type. Meteor gives a length apart, and BigQuery's arrays as the `mode` REPEATED."""
    if type(text := column.get("full_type")) is not str or not text:
        text = text_in(column.get("data_type"))
        if text and column.get("length") and "(" not in text:
            text = f"{text}({column['length']})"
    if "mode" in column and column["mode"] == "REPEATED" and not parse_type(text).is_array:
        return f"ARRAY<{text}>"
    return text


def type_of(column: JsonObject, service: str = "") -> ColumnType:
    whole = parse_type(type_text(column), service)
    if whole.kind == "other" and not whole.is_array and (short := text_in(column.get("data_type"))):
        # The full type of a column of a domain is the domain's name.
        underlying = parse_type(short, service)
        return replace(whole, kind=underlying.kind, dimensions=underlying.dimensions)
    return whole


def is_nullable(column: JsonObject) -> bool | None:
    """None if the source does not say."""
    if (stated := column.get("is_nullable")) is not None:
        return bool(stated)
    return column["mode"] not in ("REQUIRED", "REPEATED") if "mode" in column else None


def is_any_of(tag: str, wanted: Iterable[str]) -> bool:
    """Letter case does not matter, and `pii` stands for `pii.email` too."""
    return any(f"{tag.lower()}.".startswith(f"{it.lower()}.") for it in wanted)


def tags_in(described: JsonObject) -> list[str]:
    """Of one column, or of an entity's properties."""
    return list(dict.fromkeys(filter(None, map(str.strip, texts_in(described["tags"]))))) if "tags" in described else []


def terms_in(described: JsonObject) -> list[str]:
    """The glossary's terms for one column, or for an entity's properties."""
    return texts_in(described.get("terms"))


def column_tags(entity: Entity) -> dict[str, list[str]]:
    """By the path of each column that has tags."""
    return {path: tags for path, column in flat_columns(entity.properties) if (tags := tags_in(column))}


@dataclass(slots=True)
class TypedColumn:
    name: str
    #: With the names of the columns that it is nested in, as `address.city`.
    path: str
    type: ColumnType
    #: True unless the source says otherwise.
    nullable: bool
    description: str
    tags: list[str]
    children: list["TypedColumn"]


def typed_columns(entity: Entity) -> list[TypedColumn]:
    """Those at the top, each with its children."""
    service = entity.source.lower()
    listed = _listed(entity.properties)
    return _typed(_nested(listed) if service_named(service).has_dotted_fields else listed, service, "")


def with_children(columns: list[TypedColumn]) -> Iterator[TypedColumn]:
    for column in columns:
        yield column
        if column.children:
            yield from with_children(column.children)


def _listed(holder: JsonObject) -> list[JsonObject]:
    """A script may have put anything in `columns`, so what is no named map is left out."""
    listed = holder.get("columns")
    return [it for it in listed if type(it) is dict and "name" in it] if isinstance(listed, list) else []


def _nested(listed: list[JsonObject]) -> list[JsonObject]:
    top: list[JsonObject] = []
    inside: dict[str, list[JsonObject]] = {}
    for column in listed:
        path = str(column["name"])
        parent, _, name = path.rpartition(".")
        inside[path] = []
        siblings, name = (inside[parent], name) if parent and parent in inside else (top, path)
        siblings.append(column | {"name": name, "columns": inside[path]})
    return top


def _typed(listed: list[JsonObject], service: str, prefix: str) -> list[TypedColumn]:
    columns = []
    for column in listed:
        name, type = str(column["name"]), type_of(column, service)
        children = _typed(_listed(column), service, f"{prefix}{name}.") if "columns" in column else []
        if children and type.kind not in ("struct", "map", "any"):
            type = replace(type, kind="struct")
        nullable, description = is_nullable(column) is not False, str(column.get("description") or "")
        columns.append(TypedColumn(name, prefix + name, type, nullable, description, tags_in(column), children))
    return columns
