"""What Snowflake is asked beside its tables: streams, routines, whether a missing table was dropped, and its log.

The information schema gives one answer for a table that is gone and for one that the role may not see. `SHOW TABLES
HISTORY` proves nothing either: `CREATE OR REPLACE` leaves a dropped table there, and its successor may lack the grants.
`ACCOUNT_USAGE.TABLES` lists every table and view, whatever the grants, and keeps the dropped ones for a year.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import groupby

from meteor_tasks.extractors.snowflake import activity, routines, show, streams
from meteor_tasks.plugin import Context
from meteor_tasks.plugin.tables import (
    CatalogExtractor,
    Column,
    Denied,
    Logged,
    QueryReader,
    Routine,
    Row,
    Table,
    TableName,
)

_VERSIONS = """SELECT table_name, COUNT(*) - COUNT(deleted) AS live FROM snowflake.account_usage.tables
    WHERE table_catalog = {database} AND table_schema = {schema} GROUP BY table_name"""
_STREAM_VERSIONS = """SELECT stream_name, COUNT(*) - COUNT(deleted) AS live FROM snowflake.account_usage.streams
    WHERE stream_catalog = {database} AND stream_schema = {schema} GROUP BY stream_name"""
_CANNOT_TELL = (
    "the role cannot tell a dropped table from a hidden one; "
    "run GRANT DATABASE ROLE SNOWFLAKE.OBJECT_VIEWER TO ROLE for the role that connects"
)


class SnowflakeReader(QueryReader):
    hides_qualified_names = has_routines = True
    why_no_sql = "only its owner may see the SQL of a secure view"

    def __init__(self, ctx: Context, queries: CatalogExtractor, tasks: dict[TableName, Row]) -> None:
        """`tasks` is given what `SHOW` says of each task that is read."""
        super().__init__(ctx, queries)
        self._tasks, self._shown = tasks, cache(self._show)
        #: Of each database whose routines have all been read.
        self._procedures: dict[str, list[Routine]] = {}

    def names(self, places: list[TableName]) -> list[TableName]:
        found = super().names(places)
        return found + [name for it in sorted({it.database for it in places}) for name in self._shown("STREAMS", it)]

    def describe(self, names: list[TableName]) -> dict[TableName, Table]:
        tables = super().describe(names)
        with suppress(Denied):  # Their schema was dropped just now.
            tables |= self._streams(
                dict(show.rows_about(self.ask, "STREAMS", [it for it in names if it not in tables]))
            )
        return tables

    def columns(self, names: list[TableName]) -> dict[TableName, list[str]]:
        found = super().columns(names)
        others = (name for name in names if name not in found)
        more = self._streams({it: row for it in others if (row := self._shown("STREAMS", it.database).get(it))})
        return found | {name: [column["name"] for column in stream.columns] for name, stream in more.items()}

    def routines(self, database: str, names: set[str] | None = None) -> list[Routine]:
        if database in self._procedures:
            return self._procedures[database]
        found = routines.procedures(self.ask, database, names or (), self.schemas)
        if names:
            return found
        self._procedures[database], tasks = found, self._show("TASKS", database)
        self._tasks.update(tasks)
        return [*found, *(routines.task(database, tasks[name]) for name in sorted(tasks))]

    def why_keep_routine(self, name: TableName) -> str | None:
        try:
            live = routines.live_versions(self.ask, name)
        except Denied:
            return _CANNOT_TELL
        why = (
            "ACCOUNT_USAGE does not say that they were dropped; if they exist, grant the role USAGE or MONITOR on them"
        )
        return None if live == 0 else why

    def why_keep_each(self, names: list[TableName]) -> Iterator[str | None]:
        for (database, schema), group in groupby(names, lambda name: name[:2]):
            own = list(group)
            try:
                rows = self.ask(_VERSIONS, database=database, schema=schema)
            except Denied:
                yield from (_CANNOT_TELL for _ in own)
            else:
                live = {row["table_name"]: int(row["live"]) for row in rows}
                with suppress(Denied):
                    for row in self.ask(_STREAM_VERSIONS, database=database, schema=schema):
                        live[row["stream_name"]] = live.get(row["stream_name"], 0) + int(row["live"])
                yield from (_why_keep(name, live.get(name.table)) for name in own)

    def logged(self, concerns: Callable[[str], bool]) -> Iterator[Logged]:
        return activity.statements(self.ctx, self.config)

    def usage(self) -> list[tuple[TableName, int, datetime]]:
        return activity.reads(self.ctx, self.config)

    def _show(self, what: str, database: str) -> dict[TableName, Row]:
        """A view may name a database that the role may not enter."""
        with suppress(Denied):
            return show.in_database(self.ask, what, database, self.schemas)
        return {}

    def _streams(self, rows: dict[TableName, Row]) -> dict[TableName, Table]:
        sources = {name: source for name, row in rows.items() if (source := streams.source_of(row))}
        columns: dict[TableName, list[Column]] = {}
        for _, own in groupby(sorted(filter(self.queries.collects, set(sources.values()))), lambda it: it.database):
            with suppress(Denied):
                columns |= self.queries.columns(self.ask, list(own))
        return {
            name: streams.described(name, row, columns.get(sources[name], []) if name in sources else [])
            for name, row in rows.items()
        }


def _why_keep(name: TableName, live_versions: int | None) -> str | None:
    if live_versions is None:
        return "ACCOUNT_USAGE.TABLES has no record of them: they were renamed, come from a share, or are very new"
    if live_versions:
        return (
            f"ACCOUNT_USAGE.TABLES, which lags by up to 90 minutes, still has them in {name._replace(table='')}; "
            "if they exist, grant the role REFERENCES on them and USAGE on their database and schema"
        )
    return None
