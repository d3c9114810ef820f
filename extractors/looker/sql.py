"""Has the lineage kit trace the SQL that this extractor puts together from LookML."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from meteor_tasks.extractors.looker.liquid import is_templated
from meteor_tasks.extractors.looker.views import REFERENCE
from meteor_tasks.plugin.lineage import Query, TableRef

#: Stands for `${TABLE}`.
OWN = "__view__"
#: The schema of the table that stands for `${name.SQL_TABLE_NAME}`.
VIEWS = "__views__"

_BACKTICKS = ("bigquery", "mysql", "mariadb", "spark", "hive", "databricks", "doris", "starrocks")


class Traced(NamedTuple):
    #: The properties of the edge to each table that the query reads.
    edges: dict[TableRef, dict[str, Any]]
    query: Query


def trace(sql: str, dialect: str) -> Traced:
    """The kit's warnings would be about SQL that no user wrote, so callers give their own."""
    query = Query(None, "", sql, dialect)
    edges = query.column_lineage({}, runs_again=True)
    return Traced({table: edges.get(table, {}) for table in query.tables}, query)


def plain(sql: str) -> str:
    """Without LookML's `${...}`. A reference to a field becomes a value, since it is followed apart from the SQL."""

    def replace(match: re.Match[str]) -> str:
        view, _, name = match[1].rpartition(".")
        return OWN if match[1] == "TABLE" else f"{VIEWS}.{view}" if name == "SQL_TABLE_NAME" else "(NULL)"

    return REFERENCE.sub(replace, sql)


def quoted(column: str, dialect: str) -> str:
    """Of a nested field, it gives the column that contains it."""
    quote = "`" if dialect in _BACKTICKS else '"'
    return quote + column.partition(".")[0].replace(quote, quote * 2) + quote


@lru_cache(256)
def columns_in(clause: str, dialect: str) -> tuple[str, ...] | None:
    """Those that a WHERE or a JOIN names. None if it cannot be read, or reads a table of its own."""
    edges, query = trace(f"SELECT 1 AS one FROM {OWN} {clause}", dialect)
    if len(edges) != 1 or query.unknown or is_templated(clause):
        return None
    return tuple(edges[query.tables[0]].get("uses", ()))
