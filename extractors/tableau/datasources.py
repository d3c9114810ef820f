"""A data source, published or embedded in a workbook: what each of its fields is made from."""

from collections import Counter
from collections.abc import Iterable

from meteor_tasks.extractors.tableau.custom_sql import CustomSql
from meteor_tasks.extractors.tableau.queries import by_ids
from meteor_tasks.extractors.tableau.tables import link_tables
from meteor_tasks.plugin import Rejected
from meteor_tasks.plugin.dashboards import Reading, Use, Used
from meteor_tasks.plugin.http import JsonObject, dig


class DataSource:
    def __init__(self, reading: Reading, about: JsonObject) -> None:
        self.about = about
        self.fields = _all_of(reading, "fields", {it["id"] for it in about["fields"]})
        #: The ids of the fields that it filters on.
        self.filters = {dig(it, "field.id") for it in about["datasourceFilters"]}
        self._columns = {
            id: [(dig(it, "table.__typename"), dig(it, "table.id"), dig(it, "name")) for it in field["upstreamColumns"]]
            for id, field in self.fields.items()
            if field["__typename"] == "ColumnField"
        }
        columns = Counter(it for some in self._columns.values() for it in some)
        queries = _all_of(reading, "customSQLTables", {id for kind, id, _ in columns if kind == "CustomSQLTable"})
        self.queries = {id: CustomSql(reading, it) for id, it in queries.items()}
        self.parents = {dig(it, "remoteField.datasource.id") for it in self.fields.values() if "remoteField" in it}
        # Tableau also lists the tables that lie behind custom SQL, and behind a published data source.
        named, behind = {id for _, id, _ in columns}, {it["id"] for sql in queries.values() for it in sql["tables"]}
        own = [it for it in about["upstreamTables"] if it["id"] in named or not (it["id"] in behind or self.parents)]
        self._tables = {it["id"]: link_tables(reading, [it]).tables for it in own}
        #: What every query of it reads, whichever fields it asks for.
        self.reads = link_tables(reading, own)
        for sql in self.queries.values():
            self.reads.add(sql.reads)
            self.reads.counted |= sql.columns.needed
        if about["containsUnsupportedCustomSql"] and not (self.queries or self.parents):
            self.reads.is_whole = False
        pieces = len(own) + len(queries) + len(self.parents)
        self.reads.is_whole &= pieces > 0 or not columns
        #: Tableau does not tell on which columns tables are joined. Two fields on one column show a table's self-join.
        self.is_joined = pieces > 1 or any(count > 1 for count in columns.values())
        has_unknown_columns = not named.issuperset(self._tables) or not all(it["name"] for it in self.fields.values())
        if self.is_joined or has_unknown_columns or (about["upstreamFlows"] and not self.parents):
            self.reads.doubtful = self.reads.urns

    def behind(self, ids: Iterable[str]) -> set[str]:
        """These fields, and those that they are calculated from."""
        found = set(pending := [*ids])
        for id in pending:
            more = {it["id"] for it in self.fields.get(id, {}).get("fields", ())} - found
            found |= more
            pending += more
        return found

    def made_from(self, ids: Iterable[str]) -> Used:
        """The tables' columns behind these fields. Tableau's own fields, such as Measure Names, have none."""
        used = Used()
        for id in self.behind(ids):
            if id not in self.fields:
                used.doubtful |= self.reads.urns
            for _, table, name in self._columns.get(id, ()):
                if name and table in self.queries:
                    used.values |= self.queries[table].columns.origins.get(name, set())
                elif name and table in self._tables:
                    used.values.update(Use(urn, name) for urn in self._tables[table])
                else:  # It is hidden, or belongs to a virtual connection.
                    used.doubtful |= self.reads.urns
        return used

    def needed_for(self, ids: Iterable[str]) -> Used:
        """All that a query for these fields uses of the tables."""
        used = self.made_from({*ids, *self.filters})
        used.add(self.reads)
        return used

    def remote(self, ids: Iterable[str], parent: str) -> set[str]:
        """The fields of a published data source that lie behind these."""
        found = (self.fields.get(id, {}).get("remoteField") for id in self.behind(ids))
        return {it["id"] for it in found if dig(it, "datasource.id") == parent and it}


def published(reading: Reading, id: str) -> DataSource | None:
    """None if it is gone. A part reads each one once."""

    def read() -> DataSource | None:
        found = by_ids(reading, "publishedDatasources", [id])
        return DataSource(reading.of(reading.ctx.urn("datasource", id)), found[0]) if found else None

    return reading.memo.get(("datasource", id), read)


def _all_of(reading: Reading, kind: str, ids: set[str]) -> dict[str, JsonObject]:
    found = {it["id"]: it for it in by_ids(reading, kind, ids)}
    if len(found) < len(ids):
        raise Rejected(f"Tableau listed {kind} that it then did not find; it may be indexing a new version")
    return dict(sorted(found.items()))
