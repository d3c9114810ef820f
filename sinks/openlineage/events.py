"""A record as OpenLineage's events."""

import uuid

from meteor_tasks.plugin import Context, Record, stamp
from meteor_tasks.plugin.catalogs import (
    CATALOG_ROLES,
    Flow,
    JsonObject,
    Role,
    Urn,
    flow_of,
    last_run_of,
    map_in,
    maps_in,
    node_table,
    owners_of,
    parse_urn,
    require_clear_name,
    tests_of,
    usage_of,
    warn_of_skipped_edges,
)
from meteor_tasks.sinks.openlineage.facets import PRODUCER, assertions, dataset_facets, facet, job_facets
from meteor_tasks.sinks.openlineage.names import Name, Namer

ROLES: frozenset[Role] = CATALOG_ROLES | {"consumer"}
_RUNS = uuid.uuid5(uuid.NAMESPACE_URL, PRODUCER)


def supported_urn(record: Record) -> Urn | None:
    urn = parse_urn(record.entity.urn)
    is_job = urn and urn.role in ROLES - {"dataset", "semantic_model"}
    return urn if urn and (is_job or urn.is_dataset) else None


def name_of(named: JsonObject) -> Name:
    """Of a dataset or job in an event."""
    return Name(named["namespace"], named["name"])


def has_runs(record: Record, urn: Urn) -> bool:
    return not urn.is_dataset or bool((flow := flow_of(record)).inputs or flow.outputs)


class Translator:
    """Make one for a batch."""

    def __init__(self, ctx: Context, namespaces: dict[str, str]) -> None:
        self._ctx, self.namer = ctx, Namer(ctx, namespaces)
        self._time = stamp(ctx.started_at)

    def dataset_event(self, record: Record, urn: Urn) -> JsonObject:
        require_clear_name(record.entity, urn)
        return self._about_dataset(urn, dataset_facets(record, urn))

    def drop_event(self, urn: Urn) -> JsonObject:
        dropped = facet("LifecycleStateChangeDatasetFacet", lifecycleStateChange="DROP")
        return self._about_dataset(urn, {"lifecycleStateChange": dropped})

    def run_events(self, record: Record, urn: Urn) -> list[JsonObject]:
        """The datasets in these events have no facets except column lineage and test results."""
        events, flow = [], flow_of(record)
        if urn.role != "table_source" and has_runs(record, urn):
            inputs = [self.namer.dataset(input)._asdict() for input in flow.inputs]
            if urn.is_dataset:
                outputs = [self._output(flow, urn), *(self.namer.dataset(output)._asdict() for output in flow.outputs)]
            else:
                outputs = [self._output(flow, output) for output in flow.outputs]
            events.append(self._run(self.namer.job(urn), job_facets(record, urn), inputs, outputs))
        results = [test for test in tests_of(record.entity) if test.status] if urn.describes_table else []
        if results and (table := node_table(record)):
            tested = {
                **self.namer.dataset(table)._asdict(),
                "inputFacets": {"dataQualityAssertions": assertions(results)},
            }
            events.append(self._run(self.namer.tests(urn), job_facets(record, urn, of_tests=True), [tested], []))
        return events

    def count_unsupported(self, record: Record, urn: Urn) -> None:
        """Warns of all that the record's events leave out."""
        properties, usage = record.entity.properties, usage_of(record.entity)
        has_table = urn.describes_table and node_table(record)
        counts = {
            "counts and times of use": urn.is_dataset and (usage.usage_count, usage.last_used) != (None, None),
            "charts": len(maps_in(properties.get("charts"))),
            "tasks": len(maps_in(properties.get("tasks"))),
            "owners who have no name or address": sum(not owner.name for owner in owners_of(record)),
            "dbt tests that have no result or no table": sum(
                not (test.status and has_table) for test in tests_of(record.entity)
            ),
            "last outcomes of jobs": bool(last_run_of(properties)),
            "labels": len(map_in(properties.get("labels"))),
            "descriptions, tags and owners of dbt sources": urn.role == "table_source"
            and bool(record.entity.description or properties.get("tags") or owners_of(record)),
            "descriptions and tags of dbt's columns": urn.describes_table
            and sum("description" in it or "tags" in it for it in maps_in(properties.get("columns"))),
        }
        for what, number in counts.items():
            if number:
                self._ctx.warn_count(f"{what} were skipped: OpenLineage does not support them", int(number))
        for edge in flow_of(record).rest:
            warn_of_skipped_edges(self._ctx, edge.type)

    def _output(self, flow: Flow, output: Urn) -> JsonObject:
        fields: dict[str, JsonObject] = {}
        for input in flow.inputs:
            name = self.namer.dataset(input)._asdict()
            for column in flow.columns(input, output):
                sources = [{**name, "field": source} for source in column.sources]
                fields.setdefault(column.name, {"inputFields": []})["inputFields"] += sources
        traced = {"facets": {"columnLineage": facet("ColumnLineageDatasetFacet", fields=fields)}} if fields else {}
        return self.namer.dataset(output)._asdict() | traced

    def _about_dataset(self, urn: Urn, facets: JsonObject) -> JsonObject:
        return self._event("DatasetEvent", dataset={**self.namer.dataset(urn)._asdict(), "facets": facets})

    def _run(self, job: Name, facets: JsonObject, inputs: list[JsonObject], outputs: list[JsonObject]) -> JsonObject:
        """The id comes from our run's, so that a retry makes no second run."""
        run = {"runId": str(uuid.uuid5(_RUNS, repr((self._ctx.run_id, *job))))}
        about = {**job._asdict(), "facets": facets}
        return self._event("RunEvent", eventType="COMPLETE", run=run, job=about, inputs=inputs, outputs=outputs)

    def _event(self, kind: str, **content: object) -> JsonObject:
        url = f"https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/{kind}"
        return {**content, "eventTime": self._time, "producer": PRODUCER, "schemaURL": url}
