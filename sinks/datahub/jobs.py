"""Queries, procedures and scheduled jobs, each as a data job in a data flow."""

from collections.abc import Iterable

from meteor_tasks.plugin import Context, Record, present
from meteor_tasks.plugin.catalogs import (
    ColumnFlow,
    Urn,
    flow_of,
    kind_of,
    last_run_of,
    maps_in,
    sql_of,
    url_of,
    warn_of_skipped_edges,
)
from meteor_tasks.sinks.datahub.changes import EMPTY_AUDIT_STAMP, MARK, AspectChange, JsonObject, changes_of
from meteor_tasks.sinks.datahub.urns import Asset, Namer, companions, flow_urn, platform_urn


def flow_changes(job: Asset) -> list[AspectChange]:
    """Whatever else DataHub knows of the flow, as from its plugin for Airflow, stays."""
    urn = flow_urn(job)
    return [
        AspectChange(urn, "dataFlowInfo", {"name": job.path[0]}, "CREATE"),
        AspectChange(urn, "status", {"removed": False}),
    ]


def job_changes(
    ctx: Context, namer: Namer, record: Record, urn: Urn, job: Asset, custom: dict[str, str]
) -> list[AspectChange]:
    entity, properties = record.entity, record.entity.properties
    subtype, last_run = urn.kind.replace("_", " ").title(), last_run_of(properties)
    if urn.role == "procedure":
        subtype = "Stored Procedure" if kind_of(properties) in ("", "procedure") else kind_of(properties).title()
    tasks = [str(task.get("id")) for task in maps_in(properties.get("tasks"))]
    custom |= present(tasks=", ".join(tasks)) | {f"last_run_{key}": str(it) for key, it in last_run.items() if it}
    info = {"name": entity.name, "type": {"string": subtype}, "flowUrn": flow_urn(job), "customProperties": custom}
    info |= present(description=entity.description, externalUrl=url_of(properties))
    aspects: JsonObject = {"dataJobInfo": info, "subTypes": {"typeNames": [subtype]}}
    statement = {"value": sql, "language": "SQL"} if (sql := sql_of(properties)) else None
    if statement:
        aspects["dataTransformLogic"] = {"transforms": [{"queryStatement": statement}]}
    lineage = _lineage(ctx, namer, record)
    unknown = frozenset(record.unknown) & {"lineage", "column_lineage"}
    changes = [*changes_of(job.urn, aspects), AspectChange(job.urn, "dataJobInputOutput", lineage, unknown=unknown)]
    if urn.role == "query" and statement:
        # The entity that a dataset's page lists under its queries.
        stamps = {"created": EMPTY_AUDIT_STAMP, "lastModified": EMPTY_AUDIT_STAMP}
        datasets = dict.fromkeys(lineage["inputDatasets"] + lineage["outputDatasets"])
        query = {
            "queryProperties": {"statement": statement, "source": "SYSTEM", "name": entity.name, **stamps},
            "querySubjects": {"subjects": [{"entity": dataset} for dataset in datasets]},
            "dataPlatformInstance": {"platform": platform_urn(job.platform)},
            "status": {"removed": False},
        }
        changes += changes_of(companions(urn, job)[0], query)
    return changes


def _lineage(ctx: Context, namer: Namer, record: Record) -> JsonObject:
    flow = flow_of(record)
    for edge in flow.rest:
        warn_of_skipped_edges(ctx, edge.type)
    assets = {urn: namer.dataset(urn) for urn in (*flow.inputs, *flow.outputs)}
    pairs = ((input, output) for output in flow.outputs for input in flow.inputs)
    return {
        "inputDatasets": list(dict.fromkeys(assets[urn].urn for urn in flow.inputs)),
        "outputDatasets": list(dict.fromkeys(assets[urn].urn for urn in flow.outputs)),
        "fineGrainedLineages": column_lineage((assets[up], assets[down], flow.columns(up, down)) for up, down in pairs),
    }


def column_lineage(flows: Iterable[tuple[Asset, Asset, list[ColumnFlow]]]) -> list[JsonObject]:
    """Each flow is an input, an output, and the columns that go from one to the other."""
    sources: dict[str, set[str]] = {}
    for input, output, columns in flows:
        for column in columns:
            sources.setdefault(output.field(column.name), set()).update(map(input.field, column.sources))
    return [
        {
            "upstreamType": "FIELD_SET",
            "upstreams": sorted(fields),
            "downstreamType": "FIELD",
            "downstreams": [field],
            "transformOperation": MARK,
            "confidenceScore": 1.0,
        }
        for field, fields in sources.items()
    ]
