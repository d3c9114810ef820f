"""Where a database, or its SQLAlchemy dialect, departs from what `DialectReader` assumes."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from sqlalchemy import bindparam, event, exc, text
from sqlalchemy.engine.interfaces import ReflectedColumn

from meteor_tasks.extractors.sql.reader import DialectReader
from meteor_tasks.extractors.sql.sql_server import SqlServerReader
from meteor_tasks.extractors.sql.sqlite import SqliteReader
from meteor_tasks.plugin import chunks
from meteor_tasks.plugin.tables import Table, TableName, mysql_access

# The hidden columns that Oracle makes itself, and those that were SET UNUSED, are named SYS_...
_IS_VISIBLE = re.compile(r"(\w+)\.hidden_column = \S+")
_OR_INVISIBLE = r"(\g<0> OR \1.user_generated = 'YES' AND SUBSTR(\1.column_name, 1, 4) <> 'SYS_')"
_ROW_COUNTS = text(
    "SELECT table_name, num_rows FROM all_tables WHERE owner = :owner AND table_name IN :names"
).bindparams(bindparam("names", expanding=True))
# Oracle refuses a longer one.
_MOST_IN_A_LIST = 1000


class PostgresReader(DialectReader):
    hides_nothing = True


class DuckDbReader(DialectReader):
    hides_nothing = True

    @cached_property
    def _places(self) -> list[TableName]:
        # The dialect lists the schemas of every attached database, as `database.schema`.
        paths = map(self._dialect.identifier_preparer.unformat_identifiers, self._inspector.get_schema_names())
        return [self._place(path[-1]) for path in paths if path[0] == self._database or len(path) == 1]


class MySqlReader(DialectReader):
    def why_keep(self, name: TableName) -> str | None:
        if name.database not in self._shows_every_table:
            self._shows_every_table[name.database] = mysql_access.shows_every_table(self._error_code, name.database)
        is_gone = self._shows_every_table[name.database] or (
            name._replace(table="") in self._places
            and mysql_access.is_absent(self._error_code, name.database, name.table)
        )
        return None if is_gone else mysql_access.why_kept(name.database)

    def _prepare(self) -> None:
        self._shows_every_table: dict[str, bool] = {}
        if not getattr(self._dialect, "is_mariadb", False) and (self._dialect.server_version_info or ()) >= (8,):
            # A proxy or a look-alike may know no roles, and that is no failure.
            self._error_code("SET ROLE ALL")

    def _error_code(self, statement: str) -> int | None:
        try:
            self.connection.exec_driver_sql(statement, execution_options={"no_parameters": True}).close()
        except exc.DBAPIError as error:
            if error.connection_invalidated or error.orig is None:
                raise
            return int(getattr(error.orig, "errno", None) or error.orig.args[0])
        return None


class OracleReader(DialectReader):
    has_synonyms = True

    def tables(self, place: TableName, names: list[str]) -> dict[str, Table]:
        tables = super().tables(place, names)
        for some in chunks(tables, _MOST_IN_A_LIST):
            for name, count in self.connection.execute(_ROW_COUNTS, {"owner": place.schema, "names": some}):
                if count is not None:
                    tables[name].extra["profile"] = {"total_rows": int(count)}
        return tables

    def why_keep(self, name: TableName) -> str | None:
        # Every account sees every user, so a schema that is not listed was dropped.
        if (
            name.schema not in self.values("SELECT username FROM all_users")
            or name.schema in self.values("SELECT username FROM user_users")
            or {"SELECT ANY TABLE", "READ ANY TABLE"} & self.values("SELECT privilege FROM session_privs")
        ):
            return None
        schema = name._replace(table="")
        if not self.values("SELECT 1 FROM all_views WHERE owner = 'SYS' AND view_name = 'DBA_OBJECTS'"):
            return f"the account does not see all of the schema {schema}; grant it SELECT_CATALOG_ROLE"
        existing = "SELECT object_name FROM dba_objects WHERE owner = :owner AND object_type IN ('TABLE', 'VIEW')"
        if name.table in self.values(existing, owner=name.schema):
            return f"they still exist in the schema {schema}; grant the account READ on them"
        return None

    def _prepare(self) -> None:
        # A view looks for a bare name in its owner's schema, and never in that of the account which reads it.
        self.default_schema = ""
        if (self._dialect.server_version_info or ()) >= (12,):
            event.listen(self.connection, "before_cursor_execute", _with_invisible_columns, retval=True)


def _with_invisible_columns(_connection: Any, _cursor: Any, statement: str, values: Any, *_: Any) -> tuple[str, Any]:
    """The dialect leaves out a column that was made INVISIBLE, which would then look dropped."""
    return _IS_VISIBLE.sub(_OR_INVISIBLE, statement), values


class RedshiftReader(DialectReader):
    """The dialect inherits queries from PostgreSQL's that need `pg_class.relpersistence`, which Redshift lacks."""

    # Redshift's materialized views are among its views.
    listings = {"get_table_names": "table", "get_view_names": "view"}

    def _complete(self, table: Table) -> None:
        super()._complete(table)
        if table.kind == "foreign_table":
            # The dialect makes up a primary key for an external table.
            table.primary_key = []

    def _list(self, place: TableName) -> dict[str, str]:
        query = text("SELECT tablename FROM svv_external_tables WHERE schemaname = :schema")
        external = self.connection.scalars(query, {"schema": place.schema}).all()
        return super()._list(place) | dict.fromkeys(external, "foreign_table")


class TrinoReader(DialectReader):
    def _is_type_lost(self, column: ReflectedColumn) -> bool:
        # The dialect has no exact class for many types, such as `uuid`, `tinyint` and arrays of arrays.
        return True


READERS: Mapping[str, type[DialectReader]] = {
    "duckdb": DuckDbReader,
    "mariadb": MySqlReader,
    "mssql": SqlServerReader,
    "mysql": MySqlReader,
    "oracle": OracleReader,
    "postgres": PostgresReader,
    "redshift": RedshiftReader,
    "sqlite": SqliteReader,
    "trino": TrinoReader,
}
