"""Traces custom SQL. Tableau follows a field only as far as the query's result."""

import re

from meteor_tasks.extractors.tableau.tables import connection_of, is_named, link_tables
from meteor_tasks.plugin.dashboards import Reading, SqlColumns, Used
from meteor_tasks.plugin.http import JsonObject, dig
from meteor_tasks.plugin.lineage import Query

#: `<Parameters.Day>` or `<[Parameters].[Parameter 1]>`. It can only stand for a value.
_PARAMETER = re.compile(r"<\[?Parameters\]?\.(?:\[(?:[^]]|\]\])*+\]|[^<>]*+)>", re.IGNORECASE)
#: The columns of its result are those of its table.
_WHOLE_ROWS = re.compile(r"\s*select\s+\*\s+from\s+[^\s(,]+(\s+(as\s+)?\w+)?(\s+where\b.*|\s*)", re.I | re.DOTALL)


class CustomSql:
    def __init__(self, reading: Reading, about: JsonObject) -> None:
        self.about, self.columns = about, SqlColumns()
        #: The tables that it reads, and whether they and their columns are all known.
        self.reads = Used(is_whole=False)
        databases = (about["database"], *(it["database"] for it in about["tables"]))
        database = next((it for it in databases if dig(it, "connectionType")), None)
        if about["query"] and database:
            self._trace(reading, database)
        if not self.reads.is_whole and about["tables"] and about["isUnsupportedCustomSql"] is False:
            # Tableau could read it, and so knows all its tables.
            linked = link_tables(reading, about["tables"])
            self.reads.is_whole, self.reads.doubtful = linked.is_whole, self.reads.urns | linked.tables

    def _trace(self, reading: Reading, database: JsonObject) -> None:
        warehouses, connection = reading.warehouses, connection_of(database)
        # Tableau doubles the brackets that are not those of a parameter.
        sql = _PARAMETER.sub("'?'", self.about["query"]).replace("<<", "<").replace(">>", ">")
        query = Query(reading.ctx, reading.urn, sql, warehouses.dialect(connection), label="a custom SQL query")
        names = [it["name"] for it in self.about["columns"] if it["name"]]
        is_whole_table = len(query.tables) == 1 and _WHOLE_ROWS.fullmatch(sql)
        columns = dict.fromkeys(query.tables if is_whole_table else (), names)
        edges = query.column_lineage(columns, names, runs_again=True) if reading.wants_columns else {}
        self.reads.is_whole = "lineage" not in query.unknown
        for written, whole in warehouses.tables_of(connection, query).items():
            # Where Tableau found the table too, it knows the connection's default schema.
            known = [it for it in self.about["tables"] if is_named(it, written)]
            if len(known) == 1:
                linked = link_tables(reading, known)
                urns, is_complete = list(linked.tables), linked.is_whole
            else:
                urns, is_complete = warehouses.link(connection_of(database, written.schema), whole)
            self.reads.is_whole &= is_complete
            for urn in urns:
                self.columns.add(urn, edges.get(written, {}))
                (self.reads.doubtful if query.unknown or written not in edges else self.reads.tables).add(urn)
