"""What a workbook and each of its sheets read."""

from collections.abc import Callable

from meteor_tasks.extractors.tableau.datasources import DataSource, published
from meteor_tasks.extractors.tableau.queries import by_ids, sources_of
from meteor_tasks.extractors.tableau.records import column_name
from meteor_tasks.extractors.tableau.tables import link_tables
from meteor_tasks.plugin import Permanent, Rejected, present
from meteor_tasks.plugin.dashboards import Reading, Use, Used, by_urn
from meteor_tasks.plugin.http import JsonObject, dig


class WorkbookLineage:
    """It tells `reading` which columns the workbook uses, and whether its lineage is known."""

    def __init__(self, reading: Reading, workbook: JsonObject, collects: Callable[[JsonObject], bool]) -> None:
        self._reading, self._collects = reading, collects
        #: The properties of each sheet's chart, by the sheet's id.
        self.sheets: dict[str, JsonObject] = {}
        #: What the sheets use, whether directly or through a published data source.
        self._total = Used()
        self._has_read_custom_sql = False
        linked = link_tables(reading, workbook["upstreamTables"])
        reading.is_lineage_unknown |= not linked.is_whole
        sources = workbook.get("upstreamDatasources", ())
        listed = linked.tables | {reading.ctx.urn("datasource", it["id"]) for it in sources if collects(it)}
        has_unsupported_sql = workbook.get("containsUnsupportedCustomSql")
        if reading.wants_columns and (listed or sources or has_unsupported_sql):
            try:
                self._read_sheets([it["id"] for it in workbook["sheets"]])
            except (Permanent, Rejected) as error:
                reading.ctx.warn(f"the fields that {reading.urn} uses could not be read: {error}")
                reading.is_lineage_unknown = True
        is_whole = self._total.is_whole and (self._has_read_custom_sql or not has_unsupported_sql)
        if not is_whole and not reading.is_lineage_unknown:
            reading.count_unknown("workbooks may read more tables than were found, as through custom SQL")
        self.upstreams = sorted(listed | self._total.urns)
        uses = self._total.uses
        for urn in self.upstreams:
            reading.use([urn], uses.get(urn))

    def _read_sheets(self, ids: list[str]) -> None:
        reading = self._reading
        sheets = by_ids(reading, "sheets", ids)
        sources = by_ids(reading, "embeddedDatasources", sources_of(sheets))
        embedded = {it["id"]: DataSource(reading, it) for it in sources}
        for sheet in sheets:
            fields: dict[DataSource | None, set[str]] = {}
            for field in sheet["datasourceFields"] or ():
                fields.setdefault(embedded.get(dig(field, "datasource.id")), set()).add(dig(field, "id"))
            self.sheets[sheet["id"]] = self._sheet(fields)
        self._total.is_whole &= len(sheets) == len(ids)

    def _sheet(self, fields: dict[DataSource | None, set[str]]) -> JsonObject:
        """`fields` has the ids of those that it uses of each data source. None is one that was not found."""
        direct, indirect, shown = Used(is_whole=None not in fields), Used(), Used()
        for source, ids in fields.items():
            if not source:
                continue
            direct.add(self._needed(source, ids))
            shown.add(source.made_from(ids))
            for id in source.parents:
                if not (parent := id and published(self._reading, id)):
                    direct.is_whole = False
                    continue
                remote = source.remote(ids | source.filters, id)
                shown.add(parent.made_from(source.remote(ids, id)))
                if self._collects(parent.about):
                    direct.add(self._fields_of(parent, remote))
                    indirect.add(self._needed(parent, remote))
                else:
                    direct.add(self._needed(parent, remote))
                    direct.is_whole &= not parent.parents
        # Tableau does not tell on which fields data sources are blended.
        if len(fields) > 1 or any(it and it.is_joined and it.parents for it in fields):
            direct.doubtful, indirect.doubtful = direct.urns, indirect.urns
        self._total.add(direct)
        self._total.add(indirect)
        reads = present(columns=by_urn(shown.values), upstreams=sorted(direct.urns))
        return reads | (present(uses=direct.uses) if direct.is_whole else {"unknown": ["lineage"]})

    def _needed(self, source: DataSource, ids: set[str]) -> Used:
        self._has_read_custom_sql |= any(it.about["isUnsupportedCustomSql"] for it in source.queries.values())
        return source.needed_for(ids)

    def _fields_of(self, source: DataSource, ids: set[str]) -> Used:
        urn = self._reading.ctx.urn("datasource", source.about["id"])
        names = (column_name(source.fields[id]) for id in ids & source.fields.keys())
        doubtful = {urn} if ids - source.fields.keys() else set()
        return Used({Use(urn, name) for name in names if name}, tables={urn}, doubtful=doubtful)
