"""Answers from `pg_catalog`, with three round trips for each part."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, groupby

from meteor_tasks.extractors.postgres import activity, catalog, copies, routines
from meteor_tasks.extractors.postgres.server import Server, Vanished
from meteor_tasks.plugin import Context, Transient
from meteor_tasks.plugin.tables import (
    Attached,
    Denied,
    Found,
    Logged,
    NoLog,
    Reader,
    Routine,
    Sessions,
    Span,
    TableName,
)

_ATTEMPTS = 3


class PostgresReader(Reader):
    hides_nothing = has_empty_tables = has_routines = knows_what_views_read = True
    places_at_once = sys.maxsize

    def __init__(self, ctx: Context, server: Server, reads_template: Callable[[str], bool]) -> None:
        super().__init__(ctx, server.config)
        self._reads_template, self._partitions = reads_template, server.config["include_partitions"]
        self._address = server.url_address
        self._sessions = Sessions(partial(server.session, ctx), self.resources)

    @cached_property
    def every_database(self) -> list[catalog.Database]:
        return catalog.databases(self._sessions.of(""))

    def databases(self) -> list[str]:
        return [it.name for it in self.every_database if it.may_enter and not self.is_left_out(it)]

    def closed_databases(self) -> dict[str, str]:
        closed = (it.name for it in self.every_database if not it.may_enter and not self.is_left_out(it))
        return dict.fromkeys(closed, "the role may not connect to it")

    def is_left_out(self, database: catalog.Database) -> bool:
        return database.is_template and not self._reads_template(database.name)

    def schemas(self, database: str) -> list[str]:
        """The names of the whole database come in the same round trip."""
        schemas, self._names = catalog.listing(self._sessions.of(database), self._partitions)
        return schemas

    def names(self, places: list[TableName]) -> Iterator[TableName]:
        return self._names

    def names_in(self, span: Span) -> list[TableName]:
        """It begins the snapshot in which `describe` goes on."""
        self._span = span
        self._relations, self._features = catalog.relations(self._sessions.of(span.database), span, self._partitions)
        return [relation.name for relation in self._relations]

    def describe(self, names: list[TableName]) -> catalog.Details:
        asked, database = set(names), self._span.database
        for _ in range(_ATTEMPTS):
            relations = [relation for relation in self._relations if relation.name in asked]
            session = self._sessions.of(database)
            try:
                usage = activity.usage(session, [it.oid for it in relations]) if self.config.get("usage") else {}
                details = catalog.Details(session, relations, self._features, self.config)
            except Vanished as error:
                self.ctx.log.debug("reading a part of %s again: %s", database, error)
                self._sessions.close()
                self.names_in(self._span)
            else:
                remotes = (
                    copies.remotes(session, relations, self._partitions, self._address)
                    if self._features.has_copies
                    else {}
                )
                copies.look_closer(self._sessions.of, list(chain(*remotes.values())), self._partitions)
                self._sessions.close()
                for key, by_oid in (("profile", usage), ("remotes", remotes)):
                    for oid, value in by_oid.items():
                        details.extra[oid][key] = value
                return details
        raise Transient(f"objects in the database {database} keep being dropped while it is read")

    def partitions(self, database: str) -> set[TableName]:
        return catalog.partitions(self._sessions.of(database))

    def logged(self, concerns: Callable[[str], bool]) -> Iterator[Logged]:
        """The log covers the whole server, and is read through any database that has the extension."""
        selected = set(filter(concerns, self.databases()))
        for database in sorted(self.every_database, key=lambda it: it.name not in selected):
            with suppress(Denied):
                if schema := activity.log_schema(session := self._sessions.of(database.name)):
                    return (it for it in activity.logged(session, schema) if it.database in selected)
        raise NoLog(f"no database that the role may enter has the log; {activity.HOW_TO_TURN_ON}")

    def routines(self, database: str, names: set[str] | None = None) -> list[Routine]:
        return routines.routines(self._sessions.of(database), names)

    def attached(self, database: str) -> Iterator[Attached]:
        return routines.attached(self._sessions.of(database), self._partitions)

    def find_tables(self, names: list[TableName]) -> Iterator[Found]:
        for database, own in groupby(names, lambda name: name.database):
            with suppress(Denied):
                yield from activity.tables_named(
                    self._sessions.of(database), {it.table for it in own}, self._partitions
                )
