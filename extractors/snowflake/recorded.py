"""The lineage that `ACCESS_HISTORY` has of statements whose SQL does not show it.

Where the SQL can be traced it tells more: what only filters, and what only a `*` passes on.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

from meteor_tasks.extractors.snowflake import show
from meteor_tasks.extractors.snowflake.activity import Access
from meteor_tasks.plugin import Context, chunks, present
from meteor_tasks.plugin.lineage import Script, edge_columns
from meteor_tasks.plugin.tables import Fills, TableName

_AT_ONCE = 500
#: What Snowflake puts in place of an object or a column when a record is too large.
_TRUNCATED = "TRUNCATED"

Object = dict[str, Any]


def add_recorded(ctx: Context, fills: Fills, log: Iterable[Access]) -> None:
    """One query for each table that such statements filled."""
    wanted = (it for it in log if any(map(fills.lookup.collects, _tables(it.modified))) and not _is_traced(it))
    for some in chunks(wanted, _AT_ONCE):
        found = fills.find(name for it in some for name in _tables(it.accessed + it.modified))
        for access in some:
            for target, written in _tables(access.modified).items():
                # A stream that is consumed takes no rows.
                if target in found and fills.lookup.collects(target) and written["objectDomain"].lower() != "stream":
                    _add(ctx, fills, access, target, written, found)


def _add(
    ctx: Context, fills: Fills, access: Access, target: TableName, written: Object, found: Container[TableName]
) -> None:
    sources = {name: read for name, read in _tables(access.accessed).items() if name != target}
    is_cut = any(it.get("objectName") == _TRUNCATED for it in access.accessed)
    if not sources and not is_cut:
        return
    fill = fills.fill(f"recorded queries into {target}", fills.urn_of(target), access.last_run)
    # The record does not say whether a column that is passed on also filters.
    fill.unknown.add("column_lineage")
    pairs = defaultdict(list)
    for column in written.get("columns", ()):
        for origin in column.get("directSources", ()):
            if (table := _table(origin)) and origin.get("columnName", _TRUNCATED) != _TRUNCATED:
                pairs[table].append((column["columnName"], origin["columnName"], True))
    for source in filter(found.__contains__, sources):
        uses = sorted({column["columnName"] for column in sources[source].get("columns", ())})
        columns = edge_columns(pairs[source], fill.target)
        fill.read(fills.urn_of(source), present(columns=columns, uses=_TRUNCATED not in uses and uses))
    if is_cut or not all(map(found.__contains__, sources)):
        fill.unknown.add("lineage")
        ctx.warn_count("statements in ACCESS_HISTORY read tables that are gone, hidden, temporary or not recorded")


def _is_traced(access: Access) -> bool:
    """Whether its SQL is whole, can be parsed, and names every table that the statement used."""
    if access.sql is None:
        return False
    script = Script(None, "", access.sql, "snowflake")  # The part that traces it gives the warnings.
    # Snowflake adds names of its own for a stream, such as `$SYS_VIEW_1`.
    used = {name.table for name in _tables(access.accessed + access.modified) if not name.table.startswith("$")}
    return not script.unknown and used <= {table.name for table in script.tables}


def _tables(objects: list[Object]) -> dict[TableName, Object]:
    return {name: it for it in objects if (name := _table(it))}


def _table(object: Object) -> TableName | None:
    """None for a stage, a location or a function."""
    is_table = object.get("objectDomain", "").lower().endswith(("table", "view", "stream"))
    return show.table_named(object.get("objectName")) if is_table else None
