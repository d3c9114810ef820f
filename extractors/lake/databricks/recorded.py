"""What Unity Catalog records in its system tables: lineage, reads and tags."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from meteor_tasks.extractors.lake.databricks.warehouse import Warehouse
from meteor_tasks.plugin import Context, Edge, Record, present, stamp
from meteor_tasks.plugin.lineage import edge_columns
from meteor_tasks.plugin.storage import Location, without_login
from meteor_tasks.plugin.tables import Fill, TableName, without_partitions

_GRANT = "USE CATALOG on system, and USE SCHEMA and SELECT on system.access"
_UNLINKED = "tables in recorded lineage were left unlinked: they are gone or hidden"
_RECENT = "event_date >= date_sub(current_date(), {days})"
# An external table may be named by its path alone. A view has edges of its own.
_FLOW = """coalesce(entity_type, '') AS writer, coalesce(entity_id, '') AS writer_id,
    coalesce(target_table_full_name, target_path) AS target, coalesce(source_table_full_name, source_path) AS source"""
_WRITES = f"""{_RECENT} AND coalesce(target_table_catalog, source_table_catalog) = :catalog
    AND target_type NOT IN ('VIEW', 'METRIC_VIEW') AND source_type IS NOT NULL"""
# The tables behind a view that was read are recorded too, as not direct.
_TABLES = f"""SELECT {_FLOW}, unix_seconds(max(event_time)) AS last_run FROM system.access.table_lineage
    WHERE {_WRITES} AND direct_access IS NOT FALSE GROUP BY 1, 2, 3, 4"""
_COLUMNS = f"""SELECT DISTINCT {_FLOW}, target_column_name, source_column_name FROM system.access.column_lineage
    WHERE {_WRITES} AND target_column_name IS NOT NULL AND source_column_name IS NOT NULL"""
_FLOW_KEY = "writer, writer_id, target, source"
# A dashboard reads, and writes nothing.
_SHOWN = f"""SELECT entity_id, source_table_full_name, {{column}} AS column_name,
    unix_seconds(max(event_time)) AS last FROM system.access.{{view}} WHERE {_RECENT} AND {{condition}}
    AND entity_type IN ('DASHBOARD_V3', 'DBSQL_DASHBOARD') AND entity_id IS NOT NULL
    AND source_table_full_name IS NOT NULL GROUP BY 1, 2, 3"""
_READS = f"""SELECT source_table_full_name, count(DISTINCT event_time) AS events, unix_seconds(max(event_time)) AS last
    FROM system.access.table_lineage WHERE {_RECENT} AND source_table_full_name IS NOT NULL GROUP BY 1"""
_TAGS = """SELECT DISTINCT concat_ws('.', catalog_name, schema_name, table_name) AS name, {column} AS column_name,
    concat_ws('.', tag_name, nullif(tag_value, '')) AS tag FROM system.information_schema.{view}"""


@dataclass
class Flow:
    """All that one job or notebook has put into one target, or that one dashboard has shown."""

    last_run: int = 0
    #: By source: each column of the target, with one that it is made from.
    sources: dict[str, set[tuple[str, str]]] = field(default_factory=dict)

    def add(self, source: str, ran: int) -> None:
        self.sources[source], self.last_run = set(), max(self.last_run, ran)


def name_of(full_name: str) -> TableName | None:
    """Unity Catalog allows no dot and no slash in a name."""
    return TableName(*names) if len(names := full_name.split(".")) == 3 and "/" not in full_name else None


def reads(warehouse: Warehouse, days: int) -> Iterator[tuple[TableName, int, datetime]]:
    for full_name, events, last in warehouse.rows(_READS.format(days=days), "source_table_full_name", _GRANT):
        if name := name_of(full_name):
            yield name, int(events), datetime.fromtimestamp(int(last), UTC)


def dashboards(warehouse: Warehouse, days: int) -> dict[str, Flow]:
    """By id, each that read a table."""
    found: dict[str, Flow] = defaultdict(Flow)
    key = "entity_id, source_table_full_name, column_name"
    query = _SHOWN.format(days=days, view="table_lineage", column="''", condition="direct_access IS NOT FALSE")
    for id, full_name, _, last in warehouse.rows(query, key, _GRANT):
        if name_of(full_name):
            found[id].add(full_name, int(last))
    column = "source_column_name"
    query = _SHOWN.format(days=days, view="column_lineage", column=column, condition=f"{column} IS NOT NULL")
    for id, full_name, column, _ in warehouse.rows(query, key, _GRANT) if found else ():
        if id in found and full_name in found[id].sources:
            found[id].sources[full_name].add((column, column))
    return found


def tags(warehouse: Warehouse) -> dict[TableName, dict[str, list[str]]]:
    """By table, and then by column. The table's own are under the empty name."""
    found: dict[TableName, dict[str, list[str]]] = defaultdict(dict)
    for view, column in (("table_tags", "''"), ("column_tags", "column_name")):
        query = _TAGS.format(view=view, column=column)
        for full_name, column_name, tag in warehouse.rows(query, "name, column_name, tag", "USE CATALOG on system"):
            if name := name_of(full_name):
                found[name].setdefault(column_name.lower(), []).append(tag)
    return found


class Lineage:
    """The queries that fill the tables of one catalog or copy them to files, and the dashboards that read tables.

    `urn_of` gives None for a table that is gone or hidden.
    """

    def __init__(
        self, ctx: Context, collects: Callable[[TableName], bool], urn_of: Callable[[TableName], str | None]
    ) -> None:
        self._ctx, self._collects, self._urn_of = ctx, collects, urn_of

    def collects_any(self, places: Iterable[str]) -> bool:
        return any(map(self._collects, filter(None, map(name_of, places))))

    def records(self, warehouse: Warehouse, catalog: str, days: int) -> Iterator[Record]:
        flows: dict[tuple[str, str, str], Flow] = defaultdict(Flow)
        for writer, id, target, source, last_run in warehouse.rows(
            _TABLES.format(days=days), _FLOW_KEY, _GRANT, catalog=catalog
        ):
            if target and source and source != target:
                flows[writer, id, _folder(target)].add(_folder(source), int(last_run))
        for writer, id, target, source, column, origin in warehouse.rows(
            _COLUMNS.format(days=days), f"{_FLOW_KEY}, target_column_name, source_column_name", _GRANT, catalog=catalog
        ):
            if (known := flows.get((writer, id, _folder(target or "")))) and _folder(source or "") in known.sources:
                known.sources[_folder(source)].add((column, origin))
        for (writer, id, target), flow in sorted(flows.items()):
            if self.collects_any([target] if name_of(target) else flow.sources) and (into := self._urn(target)):
                name = f"{writer.lower() or 'query'} {id}".strip() + f" into {target}"
                fill = Fill(name, into, datetime.fromtimestamp(flow.last_run, UTC), catalog)
                paths = self._add_sources(fill, flow)
                yield fill.record(self._ctx, **present(run_by=writer.lower(), run_by_id=id, paths=paths))

    def dashboard(self, id: str, name: str, shown: Flow) -> Record:
        """Its edges have no `uses`: a chart that nobody opened in that time has read nothing."""
        urn, last_used = self._ctx.urn("dashboard", id), stamp(datetime.fromtimestamp(shown.last_run, UTC))
        record = self._ctx.record(urn, "dashboard", name, {"id": id, "profile": {"last_used": last_used}})
        for table, pairs in sorted(shown.sources.items()):
            if target := self._urn(table):
                flows = edge_columns((*pair, True) for pair in sorted(pairs))
                record.edges.append(Edge("derived_from", urn, target, present(columns=flows)))
            else:
                record.mark_unknown("lineage")
                self._ctx.warn_count(_UNLINKED)
        return record

    def _add_sources(self, fill: Fill, flow: Flow) -> list[str]:
        """Returns the paths that are in no bucket."""
        paths = []
        for source, made in sorted(flow.sources.items()):
            columns = edge_columns(((name, origin, True) for name, origin in sorted(made)), fill.target)
            if origin := self._urn(source):
                fill.sources[origin] = present(columns=columns)
                if not columns:
                    fill.unknown.add("column_lineage")
            elif name_of(source):
                fill.unknown.add("lineage")
                self._ctx.warn_count(_UNLINKED)
            else:
                paths.append(source)
        return paths

    def _urn(self, place: str) -> str | None:
        """A path on a volume or in DBFS has none."""
        if name := name_of(place):
            return self._urn_of(name)
        return location.urn if (location := Location.parse(place)) and location.store != "file" else None


def _folder(place: str) -> str:
    """A table's name as it is, or a path without its login and its partitions."""
    scheme, slashes, rest = without_login(place).rpartition("://")
    return scheme + slashes + without_partitions(rest)
