"""The format of the file, and what `lint` finds wrong with it."""

from typing import Any

from marshmallow import ValidationError, fields, validate, validates_schema

from meteor_tasks.plugin import BaseConfig, TextMap, did_you_mean
from meteor_tasks.plugin.catalogs import SERVICES, JsonObject, parse_urn, service_named

_ORIGINALS = [*(service.name for service in SERVICES), "mongodb"]


class _Text(fields.String):
    """Without the line break that ends a YAML block, or a space that was typed inside quotes."""

    def _deserialize(self, *args: Any, **kwargs: Any) -> str:
        return super()._deserialize(*args, **kwargs).strip()


def _name(**options: Any) -> _Text:
    return _Text(validate=validate.Regexp(r".+\Z", error="must be one line, and not empty"), **options)


def _check_urn(text: str) -> None:
    if not parse_urn(text) or "*" in text:
        raise ValidationError("must be one whole URN, such as urn:postgres:app:table:shop.orders")


class Column(BaseConfig):
    description = _Text()
    tags = fields.List(_name())
    remove_tags = fields.List(_name())
    terms = fields.List(_name())


class _Columns(fields.Field[dict[str, JsonObject]]):
    """marshmallow's `Dict` puts a level of its own into the path of an error, which then leads to no line."""

    _schema = Column()

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> dict[str, JsonObject]:
        if not isinstance(value, dict):
            raise ValidationError("must be a map of column names, such as `email: {tags: [pii]}`")
        columns, errors = {}, {}
        for name, said in value.items():
            try:
                columns[name] = self._schema.load(said or {})
            except ValidationError as error:
                errors[name] = {
                    key: [f"unknown key{did_you_mean(key, self._schema.fields)}"] if why == ["Unknown field."] else why
                    for key, why in error.messages_dict.items()
                }
        if errors:
            raise ValidationError(errors)
        return columns


class CopyOf(BaseConfig):
    service = _name(required=True)
    scope = _name()
    database = _name(required=True)
    schema = _name()
    tables = TextMap(load_default=dict)
    columns = TextMap(load_default=dict)

    @validates_schema
    def _names_one_place(self, copy: JsonObject, **_: Any) -> None:
        service = service_named(copy["service"].lower())
        if service.name not in _ORIGINALS:
            raise ValidationError(f"is no database that has tables{did_you_mean(service.name, _ORIGINALS)}", "service")
        if "scope" not in copy and service.name != "bigquery":
            raise ValidationError("is required: give the `scope` of the recipe that collects the original", "scope")
        has_schemas = service.has_schemas and service.name != "mongodb"
        if "schema" in copy and not has_schemas:
            raise ValidationError(f"{service.name} has no schemas: give only `database`", "schema")
        if "schema" not in copy and has_schemas and not service.default_schema:
            raise ValidationError(f"is required for {service.name}", "schema")


class Entry(Column):
    match = _name()
    term = _name()
    owners = fields.List(_name())
    columns = _Columns()
    copy_of = fields.Nested(CopyOf)
    derived_from = fields.List(_Text(validate=_check_urn))

    @validates_schema
    def _is_of_one_kind(self, entry: JsonObject, **_: Any) -> None:
        if "term" not in entry and "match" not in entry:
            raise ValidationError("needs `match`, or `term` to define a term")
        if "term" in entry and (others := entry.keys() - {"term", "description"}):
            raise ValidationError({key: ["does not go with `term`, which takes only `description`"] for key in others})


def check_terms(entries: list[JsonObject]) -> None:
    """OpenMetadata refuses two terms that differ only in case."""
    errors: dict[Any, Any] = {}
    defined: dict[str, str] = {}
    for number, entry in enumerate(entries):
        if (term := entry.get("term")) and term.casefold() in defined:
            errors[number] = {"term": [f"{defined[term.casefold()]} is already defined"]}
        elif term:
            defined[term.casefold()] = term

    def undefined(said: JsonObject) -> JsonObject:
        messages = [
            f"no entry defines the term {term}{did_you_mean(term, defined.values()) or f'; add `- term: {term}`'}"
            for term in said.get("terms", ())
            if defined.get(term.casefold()) != term
        ]
        return {"terms": messages} if messages else {}

    for number, entry in enumerate(entries):
        columns = {name: found for name, said in entry.get("columns", {}).items() if (found := undefined(said))}
        if found := undefined(entry) | ({"columns": columns} if columns else {}):
            errors[number] = found
    if errors:
        raise ValidationError([errors])
