"""The link step: everything that needs an entity's id, or another entity. It runs when every batch has been written."""

from collections import defaultdict
from functools import cache

from meteor_tasks.plugin import Context, Edge, Record, dotted, present
from meteor_tasks.plugin.catalogs import (
    Flow,
    JsonObject,
    LooseNames,
    Urn,
    epoch_millis,
    flow_of,
    last_run_of,
    map_in,
    maps_in,
    node_table,
    parse_urn,
    sql_of,
    texts_in,
    usage_of,
    warn_of_skipped_edges,
)
from meteor_tasks.sinks.openmetadata.api import Api, in_path
from meteor_tasks.sinks.openmetadata.assets import Asset, Builder, ForeignKey, foreign_keys
from meteor_tasks.sinks.openmetadata.dbt import withdraw_node, write_node
from meteor_tasks.sinks.openmetadata.lineage import (
    Incoming,
    Link,
    column_entries,
    details_of,
    incoming,
    links_of,
    stated_ends,
)
from meteor_tasks.sinks.openmetadata.names import (
    DASHBOARD,
    PIPELINE,
    PROCEDURE,
    QUERY,
    TABLE,
    Namer,
    Place,
    child_fqn,
    escaped,
)
from meteor_tasks.sinks.openmetadata.store import Store
from meteor_tasks.sinks.openmetadata.tables import constraint_id, patch_table

_LATER = "in OpenMetadata yet; they will be sent once the other end has been collected"


def needs_linking(record: Record, urn: Urn, asset: Asset | None) -> bool:
    written = ("owned_by", "references") if asset and asset.was_held and asset.foreign_keys else ("owned_by",)
    has_edges = any(edge.type not in written for edge in record.edges)
    return not urn.is_dataset or has_edges or usage_of(record.entity).is_known


class Linker:
    """Make one for a batch: it reads each end once."""

    def __init__(self, ctx: Context, api: Api, namer: Namer, store: Store) -> None:
        self._ctx, self._api, self._namer, self._store = ctx, api, namer, store
        #: Reads the entity at one end of an edge.
        self._end = cache(api.read_alive)

    def link(self, record: Record, urn: Urn) -> bool:
        """Returns whether nothing is left for a later run."""
        for edge in record.edges:
            if edge.properties.get("loose_names"):
                self._respell(edge)
        flow, place = flow_of(record), self._namer.place(urn)
        keys = foreign_keys(self._namer, record, urn) if place and place.kind == TABLE else []
        for edge in flow.rest:
            if not (keys and edge.type == "references"):
                warn_of_skipped_edges(self._ctx, edge.type)
        if urn.describes_table:
            return self._node(record, urn, flow)
        assert place
        if place.kind == QUERY:
            self._query(record, place, flow)
            return self._lineage(record, urn, flow)
        if place.kind == TABLE and not (keys or usage_of(record.entity).is_known):
            return self._lineage(record, urn, flow)
        if not (own := self._end(place)):
            self._ctx.warn_count("entities were deleted in OpenMetadata during the run; the next run sends them again")
            return False
        if place.kind == DASHBOARD:
            self._store.restore_charts(own)
        elif place.kind == PIPELINE:
            self._last_run(record, place)
        elif place.kind == TABLE:
            return self._table(record, keys, own) & self._lineage(record, urn, flow)
        elif urn.is_dataset and usage_of(record.entity).is_known:
            self._ctx.warn_count(
                "topics and search indexes have counts, which were skipped: OpenMetadata does not support them"
            )
        return self._lineage(record, urn, flow)

    def unlink(self, record: Record, urn: Urn) -> None:
        """Takes back what the record said through these edges."""
        flow, place = flow_of(record), self._namer.place(urn)
        for output in flow.outputs:
            with incoming(self._api, self._namer.dataset(output), record.entity.urn) as edges:
                edges.withdraw(edges.sources)
        if place and place.kind != QUERY and flow.inputs:
            gone = {self._namer.dataset(source).fqn for source in flow.inputs}
            with incoming(self._api, place, record.entity.urn) as edges:
                edges.withdraw(gone)
        if urn.describes_table and (table := self._table_of(record)):
            withdraw_node(self._ctx, self._api, record.entity.urn, table)

    def _respell(self, edge: Edge) -> None:
        """Gives a copy's edge the names that its original has, and drops the columns that the original lacks."""
        if not (urn := parse_urn(edge.target_urn)) or not (place := self._namer.place(urn)) or not place.parent:
            return
        if not self._end(place) and (name := self._tables_in(place.parent).get(place.name)):
            edge.target_urn = edge.target_urn.removesuffix(dotted(urn.path[-1])) + dotted(name)
            place = place._replace(name=name)
        names = LooseNames(column["name"] for column in maps_in((self._end(place) or {}).get("columns")))
        for column in maps_in(edge.properties.get("columns")):
            column["from"] = [found for name in texts_in(column.get("from")) if (found := names.get(escaped(name)))]

    def _tables_in(self, schema: Place) -> LooseNames:
        def read() -> LooseNames:
            return LooseNames(table["name"] for table in self._api.listed(TABLE.route, databaseSchema=schema.fqn))

        return self._api.memo.get((LooseNames, schema), read)

    def _table_of(self, node: Record) -> JsonObject | None:
        place = (urn := node_table(node)) and self._namer.dataset(urn)
        return self._api.read_alive(place) if place and place.kind == TABLE else None

    def _node(self, record: Record, urn: Urn, flow: Flow) -> bool:
        if not (table := self._table_of(record)):
            self._ctx.warn_count(f"dbt nodes have tables that are not {_LATER}")
            return False
        write_node(self._ctx, self._api, Builder(self._ctx, self._api, self._namer, record, urn), record, table)
        return urn.role == "table_source" or self._lineage(record, urn, flow)

    def _lineage(self, record: Record, urn: Urn, flow: Flow) -> bool:
        own = self._namer.place(urn)
        is_node = bool(own and own.kind != QUERY)
        # Where it names no input, the recipe may not have asked for lineage.
        replaces = flow.is_whole and bool(flow.inputs or (self._ctx.removals and not urn.is_dataset))
        targets = [*flow.outputs, *([urn] if is_node else [])] if replaces else []
        by_target: dict[Urn, list[Link]] = defaultdict(list, {target: [] for target in targets})
        for link in links_of(urn, flow):
            if is_node or urn not in link[:2]:
                by_target[link.target].append(link)
            elif urn.role == "query":
                self._ctx.warn_count(
                    "tables of queries that fill several got no lineage: no column says what feeds what"
                )
        is_done = True
        for target, links in by_target.items():
            place = self._namer.dataset(target)
            with incoming(self._api, place, record.entity.urn) as edges:
                for link in links:
                    is_done &= self._edge(record, urn, link, edges)
                if replaces:
                    edges.withdraw(edges.sources - {self._namer.dataset(link.source).fqn for link in links})
        return is_done

    def _edge(self, record: Record, urn: Urn, link: Link, edges: Incoming) -> bool:
        places = self._namer.dataset(link.source), self._namer.dataset(link.target)
        own, joins_tables = self._namer.place(urn), all(place.kind == TABLE for place in places)
        is_between = own and own.kind == PROCEDURE and urn not in link[:2]
        details, is_whole = details_of(record, urn, self._end(own) if own and is_between else None), True
        if joins_tables:
            details["columnsLineage"], _ = column_entries(link, *stated_ends(link, *places), record.entity.urn)
        elif link.columns:
            self._ctx.warn_count("lineage edges lost their columns, since they do not join two tables")
        if edges.has(places[0], details):
            return True
        if not (source := self._end(places[0])) or not (target := self._end(places[1])):
            self._ctx.warn_count(f"lineage edges have an end that is not {_LATER}")
            return False
        if joins_tables:
            details["columnsLineage"], is_whole = column_entries(link, source, target, record.entity.urn)
            self._ctx.warn_count(f"lineage edges have columns that are not {_LATER}", not is_whole)
        edges.state(places[0], source, target, details, adds_only=bool(record.unknown) or not is_whole)
        return is_whole

    def _table(self, record: Record, keys: list[ForeignKey], table: JsonObject) -> bool:
        constraints = maps_in(table.get("tableConstraints"))
        held, new, is_done = set(map(constraint_id, constraints)), [], True
        for key in keys:
            if constraint_id(key.constraint) in held:
                continue
            columns = maps_in((self._end(key.target) or {}).get("columns"))
            if {child_fqn(key.target.fqn, it["name"]) for it in columns}.issuperset(key.constraint["referredColumns"]):
                new.append(key.constraint)
            else:
                self._ctx.warn_count(f"foreign keys point at a table or column that is not {_LATER}")
                is_done = False
        wanted, usage = table | present(tableConstraints=new and constraints + new), usage_of(record.entity)
        if usage.last_used:
            life = map_in(table.get("lifeCycle"))
            if usage.last_used > map_in(life.get("accessed")).get("timestamp", 0):
                wanted["lifeCycle"] = life | {"accessed": {"timestamp": usage.last_used}}
        patch_table(self._api, table, wanted)
        # OpenMetadata's own `usage` counts the queries of one day, which a server's running total is not.
        uses = None if usage.usage_count is None else [{"name": "usage_count", "value": usage.usage_count}]
        numbers = {"rowCount": usage.total_rows, "sizeInByte": usage.size_bytes, "customMetrics": uses}
        if known := {key: value for key, value in numbers.items() if value is not None}:
            profile = {"timestamp": epoch_millis(self._ctx.started_at), "columnCount": len(table["columns"]), **known}
            self._api.call("PUT", f"/tables/{table['id']}/tableProfile", {"tableProfile": profile}, absent=[409])
        return is_done

    def _query(self, record: Record, place: Place, flow: Flow) -> None:
        """A query is created here, since it names its tables by their ids."""
        assert place.parent
        self._api.ensure(place.parent)
        places = dict.fromkeys(self._namer.dataset(urn) for urn in (*flow.inputs, *flow.outputs))
        tables = [{"id": end["id"], "type": "table"} for it in places if it.kind == TABLE and (end := self._end(it))]
        if held := self._api.read(place):
            known = {table["id"] for table in maps_in(held.get("queryUsedIn"))}
            if new := [table for table in tables if table["id"] not in known]:
                self._api.call("PUT", f"{QUERY.route}/{held['id']}/usage", new)
        else:
            sql, ran_at = sql_of(record.entity.properties), usage_of(record.entity).last_used
            about = {"displayName": record.entity.name, "query": sql, "queryUsedIn": tables, "processedLineage": True}
            if not self._api.call(
                "PUT", QUERY.route, place.creation() | about | present(queryDate=ran_at), absent=[409]
            ):
                self._ctx.warn_count(
                    "queries got only their lineage, since OpenMetadata has another with the same text"
                )

    def _last_run(self, record: Record, place: Place) -> None:
        run = last_run_of(record.entity.properties)
        state = {"success": "Successful", "failed": "Failed"}.get(str(run.get("state")))
        if state and (when := epoch_millis(run.get("started_at") or run.get("ended_at"))):
            status = {"timestamp": when, "executionStatus": state, "taskStatus": []}
            self._api.call("PUT", f"{PIPELINE.route}/{in_path(place.fqn)}/status", status)
