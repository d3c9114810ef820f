"""What a record says of a dataset or a job, as OpenLineage's facets."""

from typing import Any

from meteor_tasks.plugin import Record, present
from meteor_tasks.plugin.catalogs import (
    JsonObject,
    TestResult,
    Urn,
    column_tags,
    columns_of,
    is_view,
    owners_of,
    sql_of,
    tags_in,
    usage_of,
    with_children,
)

PRODUCER = "urn:meteor-tasks"

_VERSIONS = {
    "ColumnLineageDatasetFacet": "1-2-0",
    "DataQualityAssertionsDatasetFacet": "1-2-0",
    "DataQualityMetricsDatasetFacet": "1-0-1",
    "DatasetTypeDatasetFacet": "1-0-1",
    "DocumentationDatasetFacet": "1-1-0",
    "DocumentationJobFacet": "1-1-0",
    "JobTypeJobFacet": "2-0-4",
    "LifecycleStateChangeDatasetFacet": "1-0-1",
    "OwnershipDatasetFacet": "1-0-1",
    "OwnershipJobFacet": "1-0-1",
    "SQLJobFacet": "1-1-0",
    "SchemaDatasetFacet": "1-2-0",
    "TagsDatasetFacet": "1-0-0",
    "TagsJobFacet": "1-0-0",
}


def facet(schema: str, **content: Any) -> JsonObject:
    url = f"https://openlineage.io/spec/facets/{_VERSIONS[schema]}/{schema}.json#/$defs/{schema}"
    return {"_producer": PRODUCER, "_schemaURL": url, **content}


def dataset_facets(record: Record, urn: Urn) -> JsonObject:
    entity, usage = record.entity, usage_of(record.entity)
    is_file = urn.kind == "file" or urn.service == "files"
    kind = "VIEW" if is_view(entity) else "FILE" if is_file else "TOPIC" if urn.kind == "topic" else "TABLE"
    facets = {"datasetType": facet("DatasetTypeDatasetFacet", datasetType=kind), **_about(record, "Dataset")}
    # A facet replaces the whole of the earlier one, so a list that may be incomplete is not sent.
    if "columns" in entity.properties and "columns" not in record.unknown:
        facets["schema"] = facet("SchemaDatasetFacet", fields=fields_of(record))
    sizes = {"rowCount": usage.total_rows, "bytes": usage.size_bytes}
    if known := {key: number for key, number in sizes.items() if number is not None}:
        facets["dataQualityMetrics"] = facet("DataQualityMetricsDatasetFacet", columnMetrics={}, **known)
    return facets


def job_facets(record: Record, urn: Urn, *, of_tests: bool = False) -> JsonObject:
    kind = "TEST" if of_tests else "DASHBOARD" if urn.role == "dashboard" else urn.kind.upper()
    if urn.is_dataset:
        kind = "VIEW" if is_view(record.entity) else "TABLE"
    mode = "STREAMING" if urn.role == "consumer" else "BATCH"
    facets = {"jobType": facet("JobTypeJobFacet", processingType=mode, integration=urn.service.upper(), jobType=kind)}
    if sql := sql_of(record.entity.properties):
        facets["sql"] = facet("SQLJobFacet", query=sql)
    if urn.is_dataset or of_tests:
        return facets
    # A job has no title, and a dashboard's name is a number.
    title = record.entity.name if urn.role in ("dashboard", "query") else ""
    return facets | _about(record, "Job", title)


def assertions(tests: list[TestResult]) -> JsonObject:
    results = [
        {"assertion": test.type, "name": test.name, "success": test.status == "pass"} | present(column=test.column)
        for test in tests
    ]
    return facet("DataQualityAssertionsDatasetFacet", assertions=results)


def fields_of(record: Record) -> list[JsonObject]:
    """Nested fields have dotted names, since Marquez reads only the top level."""
    columns = {column.path: column for column in with_children(columns_of(record.entity)) if column.path}
    fields = []
    for number, (path, column) in enumerate(columns.items(), 1):
        field: JsonObject = {"name": path}
        if column.type.text:
            field["type"] = column.type.text
        if column.description:
            field["description"] = column.description
        field["ordinal_position"] = number
        fields.append(field)
    return fields


def _about(record: Record, subject: str, title: str = "") -> JsonObject:
    entity = record.entity
    text = "\n\n".join(filter(None, (title, entity.description)))
    owners = [{"name": f"{'team' if it.is_team else 'user'}:{it.name}"} for it in owners_of(record) if it.name]
    tags = [_tag(tag) for tag in tags_in(entity.properties)]
    if subject == "Dataset":
        tags += [_tag(tag) | {"field": path} for path, each in column_tags(entity).items() for tag in each]
    return present(
        documentation=text and facet(f"Documentation{subject}Facet", description=text),
        ownership=owners and facet(f"Ownership{subject}Facet", owners=owners),
        tags=tags and facet(f"Tags{subject}Facet", tags=tags),
    )


def _tag(tag: str) -> JsonObject:
    """A tag with no value is `true`, as in OpenLineage's integration for dbt."""
    return {"key": tag, "value": "true"}
