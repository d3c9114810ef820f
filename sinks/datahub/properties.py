"""A record's columns, keys, tags and other properties in DataHub's forms."""

from meteor_tasks.plugin import Edge, Entity, present
from meteor_tasks.plugin.catalogs import columns_of, keys_on, maps_in, terms_of, texts_in, with_children
from meteor_tasks.sinks.datahub.changes import MARK, JsonObject
from meteor_tasks.sinks.datahub.terms import glossary_terms
from meteor_tasks.sinks.datahub.urns import Asset, escaped, platform_urn

#: Properties that DataHub has a field for, or no use for, and so do not become custom properties.
_PLACED = {
    "columns",
    "charts",
    "sql",
    "primary_key",
    "upstreams",
    "name",
    "description",
    "urn",
    "dashboard_urn",
    "unknown",
    "terms",
    "removed_tags",
}
_TYPES = {
    **dict.fromkeys(("int", "long", "decimal", "float", "double"), "Number"),
    **dict.fromkeys(("time", "timestamp"), "Time"),
    **dict.fromkeys(("struct", "any"), "Record"),
    **{kind: kind.title() for kind in ("boolean", "string", "enum", "bytes", "date", "map")},
    "other": "Null",
}


def schema_metadata(entity: Entity, asset: Asset, references: list[tuple[Asset, Edge]]) -> JsonObject:
    key = [asset.field_path(name) for name in texts_in(entity.properties.get("primary_key"))]
    fields: dict[str, JsonObject] = {}
    terms = terms_of(entity)
    for column in with_children(columns_of(entity)):
        # DataHub refuses a schema with an empty or a repeated path.
        if (path := asset.field_path(column.path)) and path not in fields:
            kind = "Array" if column.type.is_array else _TYPES[column.type.kind]
            field = fields[path] = {
                "fieldPath": path,
                "nativeDataType": column.type.text,
                "type": {"type": {f"com.linkedin.schema.{kind}Type": {}}},
                "nullable": column.nullable,
                "isPartOfKey": path in key,
            }
            if column.description:
                field["description"] = column.description
            if column.tags:
                field["globalTags"] = global_tags(column.tags, asset.platform)
            if column.path in terms:
                field["glossaryTerms"] = glossary_terms(terms[column.path])
    foreign_keys = [
        {
            "name": foreign_key.name,
            "sourceFields": [asset.field(name) for name in foreign_key.columns],
            "foreignFields": [target.field(name) for name in foreign_key.target_columns],
            "foreignDataset": target.urn,
        }
        for target, edge in references
        for foreign_key in keys_on(edge.properties)
    ]
    return {
        "schemaName": ".".join(asset.path),
        "platform": platform_urn(asset.platform),
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
        "fields": list(fields.values()),
        **present(primaryKeys=key, foreignKeys=foreign_keys),
    }


def global_tags(names: list[str], platform: str) -> JsonObject | None:
    """Those of a dbt node or of its column get the prefix that DataHub's dbt source gives."""
    prefix = "dbt:" if platform == "dbt" else ""
    tags = [{"tag": f"urn:li:tag:{prefix}{escaped(name)}", "context": MARK} for name in names]
    return {"tags": tags} if tags else None


def as_custom(properties: JsonObject) -> dict[str, str]:
    """Plain values and lists of text. Labels and dbt's `meta` are lifted to the top."""
    lifted = {
        key: value
        for group in maps_in([properties.get("meta"), properties.get("labels")])
        for key, value in group.items()
    }
    custom = {}
    for key, value in ({k: v for k, v in properties.items() if k not in _PLACED} | lifted).items():
        if isinstance(value, bool):
            custom[key] = str(value).lower()
        elif isinstance(value, str | int | float):
            custom[key] = str(value)
        elif texts := texts_in(value):
            custom[key] = ", ".join(texts)
    return custom
