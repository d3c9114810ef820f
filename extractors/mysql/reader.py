"""Answers from `information_schema`. Each question is asked with every role of the account in turn."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial, reduce
from typing import TypeVar

from meteor_tasks.extractors.mysql import activity, catalog, digests, logins, routines, statistics
from meteor_tasks.extractors.mysql.server import MySqlSession, Server
from meteor_tasks.plugin import Context
from meteor_tasks.plugin.tables import (
    Attached,
    Call,
    Found,
    Inaccessible,
    Logged,
    Reader,
    Routine,
    Table,
    TableName,
    calls_in,
    mysql_access,
    query_log_days,
)

T = TypeVar("T")
R = TypeVar("R", bound=Routine)

_LISTED_AGAIN = "the server lists them again"


class MySqlReader(Reader):
    has_routines = True
    places_at_once = 200
    why_no_sql = "it takes SHOW VIEW"

    def __init__(self, ctx: Context, server: Server) -> None:
        super().__init__(ctx, server.config)
        self._server = server
        self._reads_routines = bool(self.config.get("column_lineage") or self.config.get("query_log"))
        self._events_in = cache(partial(self._listed, routines.event_names, routines.sees_every_event))
        self._routines_in = cache(partial(self._listed, routines.names, routines.sees_every_routine))
        self._triggers_in = cache(partial(self._listed, routines.trigger_names, routines.sees_every_trigger))

    @cached_property
    def _session(self) -> MySqlSession:
        return self.resources.enter_context(self._server.session(self.ctx))

    def databases(self) -> set[str]:
        return {name for _ in self._session.each_role() for name in catalog.databases(self._session)}

    def names(self, places: list[TableName]) -> set[TableName]:
        databases = [place.database for place in places]
        return {name for _ in self._session.each_role() for name in catalog.names(self._session, databases)}

    def describe(self, names: list[TableName]) -> dict[TableName, Table | Inaccessible]:
        shown = [catalog.Details(self._session, names) for _ in self._session.each_role()]
        found: dict[TableName, Table | Inaccessible] = {}
        for name in names:
            if not (versions := [table for details in shown if (table := details.table(name))]):
                continue
            found[name] = table = reduce(_merged, versions)
            table.calls = _calls(table)
            if not table.columns and table.kind != "view":
                said = (warning for details in shown for warning in details.warnings if name.table in warning)
                found[name] = Inaccessible(next(said, "the account may see none of its columns; grant SELECT"))
        if tables := {name: table for name, table in found.items() if isinstance(table, Table)}:
            self._add_readers(tables)
            self._add_dependents(list(tables.values()))
            if self.config.get("usage"):
                self._add_usage(tables)
            if self.config.get("column_stats"):
                self._add_column_stats(tables)
        return found

    def why_keep_each(self, names: list[TableName]) -> Iterator[str | None]:
        session, databases = self._session, sorted({name.database for name in names})
        listed: set[TableName] = set()
        gone: set[TableName] = set()
        for _ in session.each_role():
            whole = {database for database in databases if mysql_access.shows_every_table(session.error_code, database)}
            listed.update(catalog.names(session, databases))
            for name in set(names) - listed - gone:
                # A grant on one table outlives the table, so the server still answers for that name.
                if name.database in whole or (
                    session.grants.name_table(name)
                    and mysql_access.is_absent(session.error_code, name.database, name.table)
                ):
                    gone.add(name)
        for name in names:
            yield _LISTED_AGAIN if name in listed else None if name in gone else mysql_access.why_kept(name.database)

    def logged(self, concerns: Callable[[str], bool]) -> Iterator[Logged]:
        databases = sorted(filter(concerns, self.databases()))
        if not any(digests.is_readable(self._session) for _ in self._session.each_role()):
            raise digests.denied(self._session)
        return digests.logged(self.ctx, self._session, query_log_days(self.config), databases)

    def find_tables(self, names: list[TableName]) -> list[Found]:
        if not names:
            return []
        found = [it for _ in self._session.each_role() for it in activity.tables_named(self._session, names)]
        # The last of each name counts, so that is the one with columns.
        return sorted(found, key=lambda it: len(it.columns))

    def routines(self, database: str, names: set[str] | None = None) -> list[Routine]:
        found = self._with_bodies(lambda: routines.routines(self._session, database, names))
        if names is None:
            found += self._with_bodies(lambda: routines.events(self._session, database))
        return found

    def attached(self, database: str) -> list[Attached]:
        return self._with_bodies(lambda: routines.triggers(self._session, database))

    def _with_bodies(self, read: Callable[[], Iterator[R]]) -> list[R]:
        """What any role sees, as shown to one that may read its body."""
        found: dict[tuple[TableName, str], R] = {}
        for _ in self._session.each_role():
            for routine in read():
                if (key := (routine.name, routine.signature)) not in found or routine.body:
                    found[key] = routine
        return [found[key] for key in sorted(found)]

    def why_keep_attached(self, table: TableName, name: str) -> str | None:
        listed, sees_all = self._triggers_in(table.database)
        if (table.table, name) in listed:
            return _LISTED_AGAIN
        hidden = f"the account may not see every trigger of the database {table.database}; grant TRIGGER"
        return None if sees_all else hidden

    def why_keep_routine(self, name: TableName) -> str | None:
        is_event = name.table.endswith(routines.EVENT)
        listed, sees_all = (self._events_in if is_event else self._routines_in)(name.database)
        if name.table in listed:
            return _LISTED_AGAIN
        kind, grant = ("event", "grant EVENT") if is_event else ("routine", routines.GRANT)
        return None if sees_all else f"the account may not see every {kind} of the database {name.database}; {grant}"

    def _listed(
        self, names: Callable[[MySqlSession, str], set[T]], sees_all: Callable[[MySqlSession, str], bool], database: str
    ) -> tuple[set[T], bool]:
        """The names of the routines or of the triggers, and whether those are all."""
        seen = [(names(self._session, database), sees_all(self._session, database)) for _ in self._session.each_role()]
        return {name for listed, _ in seen for name in listed}, any(is_whole for _, is_whole in seen)

    def _add_dependents(self, tables: list[Table]) -> None:
        session, partitioned = self._session, [it for it in tables if it.extra.pop("is_partitioned", False)]
        databases = {table.name.database for table in tables} if self._reads_routines else ()
        unseen = {database: list(routines.SEES_EVERY) for database in databases}
        for _ in session.each_role() if partitioned or unseen else ():
            catalog.add_needed_by(session, partitioned, checked=tables if self._reads_routines else [])
            for database, kinds in unseen.items():
                kinds[:] = [kind for kind in kinds if not routines.SEES_EVERY[kind](session, database)]
        for table in tables if unseen else ():
            table.extra["unseen_in_database"] = list(unseen[table.name.database])

    def _add_readers(self, tables: dict[TableName, Table]) -> None:
        answers = (logins.read(self._session, list(tables)) for _ in self._session.each_role())
        if known := next(filter(None, answers), None):
            for table in tables.values():
                known.add_to(table)

    def _add_column_stats(self, tables: dict[TableName, Table]) -> None:
        answers = [statistics.add_profiles(self._session, tables) for _ in self._session.each_role()]
        if not any(answers):
            count = sum(table.kind == "table" for table in tables.values())
            self.ctx.warn_count(f"tables may lack the statistics of their columns: {statistics.GRANT}", count)

    def _add_usage(self, tables: dict[TableName, Table]) -> None:
        answers = [activity.usage(self._session, sorted(tables)) for _ in self._session.each_role()]
        for profiles, _ in answers:
            for name in profiles.keys() & tables.keys():
                tables[name].extra.setdefault("profile", {}).update(profiles[name])
        if all(is_denied for _, is_denied in answers):
            count = sum("profile" in table.extra for table in tables.values())
            self.ctx.warn_count("tables have no usage_count: it takes SELECT on performance_schema.*", count)


def _calls(view: Table) -> list[Call]:
    """The server prints the name of a stored function in backticks, and those of its own functions without."""
    calls = calls_in(view.sql, "mysql", view.name.database) if "`(" in view.sql else []
    return [it._replace(is_users=True) for it in calls if f"{mysql_access.quoted(it.name.name)}(" in view.sql]


def _merged(one: Table, other: Table) -> Table:
    """What two roles see of a table: the fuller list of columns, and a view's SQL from either."""
    table = min(one, other, key=lambda table: (bool(table.why_columns_unknown), -len(table.columns)))
    table.sql = one.sql or other.sql
    return table
