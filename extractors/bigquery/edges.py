"""What a view reads, and where a snapshot, a clone or an external table has its rows from."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from meteor_tasks.extractors.bigquery.api import Resource
from meteor_tasks.extractors.bigquery.properties import fields_of, sql_of
from meteor_tasks.plugin import Context, Edge, Unknown, table_urn
from meteor_tasks.plugin.lineage import Query, TableRef
from meteor_tasks.plugin.storage import files_edges
from meteor_tasks.plugin.tables import Inaccessible, files_at, merged

_MARKED = re.compile(r"/\*\s*@ignoreupstream\s*\*/\s*((?:`[^`]+`|[\w-]+)(?:\.(?:`[^`]+`|[\w*-]+))*)")
_LEGACY_NAME = re.compile(r"\[(?:([\w.:-]+):)?(\w+\.[\w-]+)(?:[$@][\w-]+)?\]")
#: No real dataset has a space in its name.
_IGNORED = "ignored upstream"
_METADATA = re.compile(r"(^|\.)INFORMATION_SCHEMA(\.|$)|\.__TABLES(_SUMMARY)?__$", re.I)

#: Lists a project's dataset: when each table was made, by its name.
TablesIn = Callable[[str, str], Mapping[str, int]]


def urn_of(name: TableRef) -> str:
    return table_urn("bigquery", "", *name)


def derivations(
    ctx: Context,
    name: TableRef,
    view: Resource,
    tables_in: TablesIn,
    columns_of: Callable[[TableRef], list[str]] | None,
) -> tuple[list[Edge], set[Unknown]]:
    """The view's edges, and what could not be worked out of them.

    `tables_in` lists a dataset, to expand wildcards. With `columns_of`, edges get column lineage.
    """
    urn, sql = urn_of(name), _MARKED.sub(_set_aside, sql_of(view))
    if is_legacy := "view" in view and view["view"].get("useLegacySql", True):
        sql = _LEGACY_NAME.sub(lambda match: f"`{'.'.join(filter(None, match.groups()))}`", sql)
    query = Query(ctx, urn, sql, "bigquery", database=name.database)
    targets: dict[TableRef, list[TableRef]] = {}
    unknown: set[Unknown] = set()
    for read in query.tables:
        if read.schema in (None, _IGNORED) or is_metadata(read):
            continue
        try:
            targets[read] = matching(read, tables_in)
        except Inaccessible as error:
            ctx.warn(f"no lineage was read from {read.schema}.{read.name} to {urn}: {error}", spare=urn)
            unknown.add("lineage")
    traced: dict[TableRef, dict[str, Any]] = {}
    # In legacy SQL a comma is a union, so its columns would be traced wrongly.
    if columns_of and targets and is_legacy:
        unknown.add("column_lineage")
    elif columns_of and targets:
        known = {read: columns_of(tables[-1]) for read, tables in targets.items() if tables}
        # A logical view's query is run again each time, and a materialized view is bound to its columns.
        names = [field["name"] for field in fields_of(view)]
        traced = query.column_lineage(known, names, runs_again=view.get("type") == "VIEW")
        if not all(known.values()):
            ctx.warn_count("views read tables whose columns are not known: those are gone, hidden or excluded")
            unknown.add("column_lineage")
    reads = [(table, traced.get(read, {})) for read, tables in targets.items() for table in tables]
    return derived_from(urn, reads), unknown | query.unknown


def copied_from(name: TableRef, table: Resource, columns_of: Callable[[TableRef], list[str]] | None) -> list[Edge]:
    """A snapshot or a clone has its base's values, and works without any of its columns."""
    if not (base := (table.get("snapshotDefinition") or table.get("cloneDefinition") or {}).get("baseTableReference")):
        return []
    origin = TableRef(base["projectId"], base["datasetId"], base["tableId"])
    own = sorted({it["name"] for it in fields_of(table)}.intersection(columns_of(origin) if columns_of else ()))
    traced = {"columns": [{"name": it, "from": [it]} for it in own], "uses": own, "unnamed": own} if own else {}
    return derived_from(urn_of(name), [(origin, traced | {"is_copy": True})] if origin != name else [])


def files_under(name: TableRef, table: Resource) -> list[Edge]:
    uris = table.get("externalDataConfiguration", {}).get("sourceUris", ())
    folders = sorted({str(files) for uri in uris if (files := files_at(uri, is_fixed=True))})
    return [edge for folder in folders for edge in files_edges(urn_of(name), folder)]


def derived_from(urn: str, reads: Iterable[tuple[TableRef, dict[str, Any]]]) -> list[Edge]:
    """One edge for each table, though it may be read both by its name and through wildcards."""
    found: dict[str, dict[str, Any]] = {}
    for table, properties in reads:
        target = urn_of(table)
        found[target] = merged([found[target], properties]) if target in found else properties
    return [Edge("derived_from", urn, target, found[target]) for target in sorted(found)]


def is_metadata(table: TableRef) -> bool:
    return bool(_METADATA.search(f"{table.schema}.{table.name}"))


def matching(read: TableRef, tables_in: TablesIn) -> list[TableRef]:
    """The tables that a name stands for. The newest comes last: a wildcard has that one's columns."""
    if not read.name.endswith("*"):
        return [read]
    made = tables_in(str(read.database), str(read.schema))
    names = sorted((name for name in made if name.startswith(read.name[:-1])), key=made.__getitem__)
    return [read._replace(name=name) for name in names]


def _set_aside(marked: re.Match[str]) -> str:
    """Keeps the table's own name, by which the query may refer to its columns."""
    return f" `{_IGNORED}`.`{marked[1].replace('`', '').rpartition('.')[2]}`"
