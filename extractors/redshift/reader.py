"""What Redshift is asked beside its tables: procedures, its log, which databases are shared, and what was dropped.

The catalog shows every local table to every user, unless metadata security is on. Then it does so only to superusers
and to roles with `ACCESS CATALOG`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import groupby

from meteor_tasks.extractors.redshift import activity, catalog
from meteor_tasks.extractors.redshift.procedures import procedures
from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.tables import (
    Denied,
    Inaccessible,
    Logged,
    QueryReader,
    Routine,
    TableName,
    query_log_days,
    service_named,
)

#: A row from any of these proves that the user sees the whole catalog.
_SEES_ALL = (
    "SELECT 1 FROM pg_user WHERE usename = current_user AND usesuper",
    "SELECT 1 WHERE current_setting('metadata_security') IN ('off', 'false', 'f')",
    """SELECT 1 FROM svv_system_privileges p JOIN svv_user_grants g ON g.role_id = p.identity_id
    WHERE p.system_privilege = 'ACCESS CATALOG' AND p.identity_type = 'role' AND g.user_name = current_user""",
)
_MAY_BE_HIDDEN = (
    "metadata security may hide them from the user; "
    "run GRANT ACCESS CATALOG TO ROLE for a role that is granted to the user"
)
_EXTERNAL_SCHEMAS = "SELECT n.nspname FROM pg_namespace n JOIN pg_external_schema e ON e.esoid = n.oid"


class RedshiftReader(QueryReader):
    has_routines = True
    why_no_sql = "its SQL is hidden, or is too long for the Data API; connection_url has no such limit"

    def databases(self) -> list[str]:
        return [database for database in super().databases() if database not in self._shared]

    def closed_databases(self) -> dict[str, str]:
        """A shared database's own catalog lists no table, which must not pass for its being empty."""
        return dict.fromkeys(self._shared, "it comes from a datashare; collect it where it is produced")

    def links_to(self, name: TableName) -> bool:
        return not service_named("redshift").is_system_schema(name.schema)

    def why_keep_each(self, names: list[TableName]) -> Iterator[str | None]:
        if not self._sees_whole_catalog:
            yield from (_MAY_BE_HIDDEN for _ in names)
            return
        databases = {*self.databases(), *self._shared}
        for database, group in groupby(names, lambda name: name.database):
            own = list(group)
            try:
                external = self.ask.column(_EXTERNAL_SCHEMAS, database=database) if database in databases else []
            except Denied:
                yield from (f"the user may not enter the database {database}" for _ in own)
            else:
                yield from (_why_keep_external(name) if name.schema in external else None for name in own)

    def routines(self, database: str, names: set[str] | None = None) -> list[Routine]:
        try:
            return procedures(self.ask, database, names, is_direct="connection_url" in self.config)
        except Inaccessible:
            raise
        except Permanent as error:
            # The tables are still wanted.
            spare = self.queries.urn(self.ctx, TableName(database, "", ""), "procedure") + "."
            self.ctx.warn(f"the procedures of {database} were not read: {error}", spare=spare)
            return []

    def why_keep_routine(self, name: TableName) -> str | None:
        return None if self._sees_whole_catalog else _MAY_BE_HIDDEN

    def log(self) -> activity.Log:
        return activity.Log(self.ctx, self.ask, query_log_days(self.config), self.queries.enters)

    def logged(self, concerns: Callable[[str], bool]) -> Iterator[Logged]:
        """All of them, since a statement may write to another database than its own."""
        return self.log().statements()

    def usage(self) -> list[tuple[TableName, int, datetime]]:
        return list(self.log().reads())

    @cached_property
    def _shared(self) -> list[str]:
        return self.ask.column(catalog.SHARED_DATABASES)

    @cached_property
    def _sees_whole_catalog(self) -> bool:
        for query in _SEES_ALL:
            # A server that refuses to show the setting, or a view, has only left that question open.
            with suppress(Permanent):
                if self.ask(query):
                    return True
        return False


def _why_keep_external(name: TableName) -> str:
    return (
        f"{name._replace(table='')} is an external schema, whose catalog may hide them; if they exist, "
        "grant the user USAGE on the schema, and its IAM role DESCRIBE on them in Lake Formation"
    )
