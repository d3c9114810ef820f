"""A record as DataHub's aspects."""

import re
from collections.abc import Iterator
from dataclasses import replace

from meteor_tasks.plugin import Batch, Context, Edge, Record, Rejected, present
from meteor_tasks.plugin.catalogs import (
    STATED,
    Urn,
    charts_of,
    column_tags,
    columns_on,
    is_view,
    kind_of,
    owners_of,
    require_clear_name,
    role_of,
    sql_of,
    table_edges,
    table_path_of,
    tags_in,
    terms_of,
    texts_in,
    title_of,
    url_of,
    urn_of,
    warn_of_skipped_edges,
)
from meteor_tasks.sinks.datahub.changes import (
    EMPTY_AUDIT_STAMP,
    GUEST_MARK,
    MARK,
    TABLE,
    WRITER,
    AspectChange,
    JsonObject,
    addition,
    changes_of,
)
from meteor_tasks.sinks.datahub.charts import SHOWN_BY, chart_writer
from meteor_tasks.sinks.datahub.jobs import column_lineage, flow_changes, job_changes
from meteor_tasks.sinks.datahub.measures import assertion_changes, listing, profile_changes, usage_properties
from meteor_tasks.sinks.datahub.properties import as_custom, global_tags, schema_metadata
from meteor_tasks.sinks.datahub.terms import definitions, glossary_terms
from meteor_tasks.sinks.datahub.urns import (
    Asset,
    Namer,
    flow_urn,
    instance_urn,
    owner_urn,
    platform_urn,
    service_and_scope,
)

#: The materializations that DataHub's dbt source calls materialized.
_STORED = ("table", "incremental", "snapshot")


class Translator:
    """Make one for each batch: it computes each container once."""

    def __init__(self, ctx: Context, namer: Namer) -> None:
        self._ctx, self._namer = ctx, namer
        self._known: dict[tuple[object, ...], dict[str, list[AspectChange]]] = {}
        #: The changes that make each container, flow, tag and term that the last record needs, parents first.
        self.shared: dict[str, list[AspectChange]] = {}

    def each(self, batch: Batch) -> Iterator[tuple[Record, list[AspectChange]]]:
        """The records that DataHub can take, each with its changes. Those to the record's own asset come first."""
        for record in batch:
            try:
                if changes := self._changes(record):
                    yield record, changes
                else:
                    batch.skip(record)
            except Rejected as error:
                batch.reject(record, error)

    def _changes(self, record: Record) -> list[AspectChange]:
        entity, self.shared = record.entity, {}
        urn = urn_of(entity, self._ctx.scope)
        if not urn or not (asset := self._namer.asset(str(urn), ".".join(table_path_of(entity)))):
            return []
        require_clear_name(entity, urn)
        common = self._common(record, asset)
        if asset.type == "dataJob":
            own = job_changes(self._ctx, self._namer, record, urn, asset, _custom(asset, entity.properties, entity.urn))
            self.shared[flow_urn(asset)] = flow_changes(asset)
            return common + own
        edges: dict[str, list[Edge]] = {"references": [], "derived_from": [], "generates": [], "owned_by": []}
        for edge in record.edges:
            if edge.type in edges and edge.source_urn == entity.urn:
                edges[edge.type].append(edge)
            else:
                warn_of_skipped_edges(self._ctx, edge.type)
        upstreams = self._targets(edges["derived_from"])
        if asset.type == "dashboard":
            return common + self._dashboard(record, asset, upstreams)
        if asset.type == "chart":
            return [*common, _lone_chart(record, urn, asset, [upstream for upstream, _ in upstreams])]
        built = [table for table, _ in self._targets(edges["generates"])]
        if any(service_and_scope(edge.target_urn)[0] == "snowflake" for edge in table_edges(record)):
            asset = _with_lower_case_columns(asset)
            upstreams = [(_with_lower_case_columns(upstream), edge) for upstream, edge in upstreams]
        assertions = []
        if asset.is_node:
            tested = next(filter(None, map(self._namer.target, table_edges(record))), asset)
            assertions = assertion_changes(self._ctx, entity, asset, tested)
        changes = common + changes_of(asset.urn, self._dataset(record, asset, listing(assertions)))
        if "columns" in entity.properties:
            schema = schema_metadata(entity, asset, self._targets(edges["references"]))
            changes.append(AspectChange(asset.urn, "schemaMetadata", schema, unknown=_unknown(record, "columns")))
        downstream = [_patch_downstream_lineage(asset, table) for table in built]
        return [
            *changes,
            _lineage_change(record, asset, upstreams, built),
            *downstream,
            *profile_changes(self._ctx, entity, asset),
            *assertions,
        ]

    def _common(self, record: Record, asset: Asset) -> list[AspectChange]:
        """What every type of asset has."""
        entity = record.entity
        for names in (tags_in(entity.properties), *column_tags(entity).values()):
            for urn in (tag["tag"] for tag in (global_tags(names, asset.platform) or {}).get("tags", ())):
                self.shared[urn] = [AspectChange(urn, "tagKey", {"name": urn.removeprefix("urn:li:tag:")})]
        self.shared |= definitions(entity)
        return [
            AspectChange(asset.urn, "status", {"removed": False}),
            AspectChange(asset.urn, "ownership", self._ownership(record), unknown=_unknown(record, "owners")),
            *changes_of(asset.urn, _instance(asset)),
            AspectChange(asset.urn, "globalTags", global_tags(tags_in(entity.properties), asset.platform)),
            AspectChange(asset.urn, "glossaryTerms", glossary_terms(terms_of(entity).get(None))),
        ]

    def _targets(self, edges: list[Edge]) -> list[tuple[Asset, Edge]]:
        found = []
        for edge in edges:
            if target := self._namer.target(edge):
                found.append((target, edge))
            else:
                warn_of_skipped_edges(self._ctx, edge.type)
        return found

    def _ownership(self, record: Record) -> JsonObject | None:
        """A tool's own number for a user means nothing to DataHub."""
        owners = owners_of(record)
        warn_of_skipped_edges(self._ctx, "owned_by", sum(not owner.name for owner in owners))
        source = {"type": "SERVICE", "url": MARK}
        named = [{"owner": owner_urn(owner), "type": "DATAOWNER", "source": source} for owner in owners if owner.name]
        return {"owners": named} if named else None

    def _dataset(self, record: Record, asset: Asset, notes: dict[str, str]) -> JsonObject:
        entity, properties = record.entity, record.entity.properties
        custom = _custom(asset, properties, entity.urn) | usage_properties(entity) | notes
        for edge in table_edges(record):
            custom[TABLE] = edge.target_urn
        aspects: JsonObject = {
            "datasetProperties": {
                "name": entity.name,
                **present(description=entity.description),
                "customProperties": custom,
            },
            "subTypes": {"typeNames": ["View" if is_view(entity) else entity.type.title()]},
            **_placement(asset, self._containers(asset)),
        }
        if (is_view(entity) or asset.is_node) and (sql := sql_of(properties)):
            is_materialized = "materialized" in kind_of(properties) or properties.get("materialization") in _STORED
            aspects["viewProperties"] = {"materialized": is_materialized, "viewLogic": sql, "viewLanguage": "SQL"}
        elif not is_view(entity) and not asset.is_node:
            # A table may have taken a view's name. A view or a dbt node with no SQL keeps what DataHub has.
            aspects["viewProperties"] = None
        return aspects

    def _containers(self, asset: Asset) -> list[str]:
        """Their URNs, outermost first."""
        key = (asset.platform, asset.instance, asset.path[:-1])
        if key not in self._known:
            chain = self._known[key] = {}
            for container in self._namer.containers(asset):
                about = {"name": container.name, "env": self._namer.env, "customProperties": container.properties}
                aspects = {
                    "containerProperties": about,
                    "status": {"removed": False},
                    "dataPlatformInstance": {"platform": platform_urn(asset.platform)},
                    "subTypes": {"typeNames": [container.subtype]},
                }
                aspects |= _instance(asset) | _placement(asset, list(chain))
                chain[container.urn] = changes_of(container.urn, aspects)
        self.shared |= self._known[key]
        return list(self._known[key])

    def _dashboard(self, record: Record, asset: Asset, upstreams: list[tuple[Asset, Edge]]) -> list[AspectChange]:
        """Its `dashboardInfo`, and its charts. It points only at the datasets that none of its charts do."""
        entity = record.entity
        hidden_ids = [re.split("[:/]", urn)[-1] for urn in texts_in(entity.properties.get("hidden_charts"))]
        hidden = tuple(self._namer.chart(asset, id).urn for id in hidden_ids)
        unknown = frozenset(["lineage"]) if hidden else _unknown(record, "lineage")
        covers = frozenset([] if unknown else [asset.platform, *(target.platform for target, _ in upstreams)])
        charts: dict[str, JsonObject] = {}
        changes = []
        for chart in charts_of(entity.properties):
            if id := chart.id:
                edges = [Edge("derived_from", entity.urn, urn) for urn in chart.upstreams]
                inputs = dict.fromkeys(found.urn for edge in edges if (found := self._namer.target(edge)))
                own = self._namer.chart(asset, id)
                custom = _custom(own, chart.properties, chart_writer(entity.urn, id)) | {SHOWN_BY: asset.urn}
                info = _info(chart.name or id, chart.description, custom, chart.url, "chartUrl")
                charts[own.urn] = info | {"inputs": [{"string": urn} for urn in inputs]}
                changes.append(AspectChange(own.urn, "chartInfo", charts[own.urn], unknown=unknown, covers=covers))
                changes += changes_of(own.urn, {"status": {"removed": False}, **_instance(own)})
        charted = {each["string"] for chart in charts.values() for each in chart["inputs"]}
        datasets = dict.fromkeys(target.urn for target, _ in upstreams if target.urn not in charted)
        title, url = title_of(entity), url_of(entity.properties)
        info = _info(title, entity.description, _custom(asset, entity.properties, entity.urn), url, "dashboardUrl")
        info |= {"charts": list(charts), "datasets": list(datasets)}
        return [
            AspectChange(asset.urn, "dashboardInfo", info, unknown=unknown, covers=covers, hidden_charts=hidden),
            *changes,
        ]


def _lone_chart(record: Record, urn: Urn, chart: Asset, upstreams: list[Asset]) -> AspectChange:
    entity, unknown = record.entity, _unknown(record, "lineage")
    custom = _custom(chart, entity.properties, chart_writer(str(urn), urn.id)) | {SHOWN_BY: chart.urn}
    info = _info(title_of(entity), entity.description, custom, url_of(entity.properties), "chartUrl")
    info["inputs"] = [{"string": urn} for urn in dict.fromkeys(upstream.urn for upstream in upstreams)]
    covers = frozenset([] if unknown else [each.platform for each in (chart, *upstreams)])
    return AspectChange(chart.urn, "chartInfo", info, unknown=unknown, covers=covers)


def _unknown(record: Record, *marks: str) -> frozenset[str]:
    return frozenset(mark for mark in marks if mark in record.unknown)


def _with_lower_case_columns(asset: Asset) -> Asset:
    """DataHub's dbt source folds the columns of a project on Snowflake."""
    return replace(asset, field_path=str.lower) if asset.platform == "dbt" else asset


def _custom(asset: Asset, properties: JsonObject, writer: str) -> dict[str, str]:
    plain = {key: value for key, value in properties.items() if (asset.platform, key) != ("dbt", "tags")}
    return as_custom(plain) | {WRITER: writer}


def _instance(asset: Asset) -> JsonObject:
    if not asset.instance:
        return {}
    return {"dataPlatformInstance": {"platform": platform_urn(asset.platform), "instance": instance_urn(asset)}}


def _placement(asset: Asset, containers: list[str]) -> JsonObject:
    urns = filter(None, [instance_urn(asset), *containers])
    inside = {"container": {"container": containers[-1]}} if containers else {}
    return inside | {"browsePathsV2": {"path": [{"id": urn, "urn": urn} for urn in urns]}}


def _lineage_change(
    record: Record, asset: Asset, upstreams: list[tuple[Asset, Edge]], built: list[Asset]
) -> AspectChange:
    is_source = role_of(asset.platform, record.entity.type) == "table_source"
    how = "VIEW" if is_view(record.entity) else "COPY" if is_source else "TRANSFORMED"
    unknown = _unknown(record, "lineage", "column_lineage", "columns")
    # A view's SQL and a dbt node name all their upstreams. With none, the recipe may not have asked for lineage.
    is_traced = any(edge.source != STATED for _, edge in upstreams)
    is_whole = (is_view(record.entity) or asset.is_node) and is_traced and "lineage" not in unknown
    others = [*built, *(upstream for upstream, _ in upstreams)] if asset.is_node else []
    covers = frozenset(each.platform for each in (asset, *others) if is_whole)
    value = _lineage(record, asset, upstreams, how) if upstreams else None
    return AspectChange(asset.urn, "upstreamLineage", value, unknown=unknown, covers=covers)


def _lineage(record: Record, asset: Asset, upstreams: list[tuple[Asset, Edge]], how: str) -> JsonObject:
    columns = column_lineage((upstream, asset, columns_on(record, edge)) for upstream, edge in upstreams)
    entries = [_upstream(urn, how, MARK) for urn in dict.fromkeys(upstream.urn for upstream, _ in upstreams)]
    return {"upstreams": entries} | present(fineGrainedLineages=columns)


def _patch_downstream_lineage(upstream: Asset, table: Asset) -> AspectChange:
    """A patch, because another recipe writes the rest of that table's lineage."""
    entry = _upstream(upstream.urn, "COPY" if upstream.is_node else "TRANSFORMED", GUEST_MARK)
    return AspectChange(table.urn, "upstreamLineage", [addition(entry, "upstreams", upstream.urn)], "PATCH")


def _upstream(urn: str, how: str, mark: str) -> JsonObject:
    return {"auditStamp": EMPTY_AUDIT_STAMP, "dataset": urn, "type": how, "properties": {"writtenBy": mark}}


def _info(title: str, description: str, custom: dict[str, str], url: str, url_key: str) -> JsonObject:
    return {
        "title": title,
        "description": description,
        "customProperties": custom,
        "lastModified": {"created": EMPTY_AUDIT_STAMP, "lastModified": EMPTY_AUDIT_STAMP},
        **({url_key: url} if url else {}),
    }
