"""The connectors of M: the steps from a server down to one of its tables, and the SQL that a query sends."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from meteor_tasks.extractors.powerbi.m_values import UNKNOWN, Data, Value
from meteor_tasks.plugin import Context
from meteor_tasks.plugin.dashboards import SqlColumns
from meteor_tasks.plugin.http import JsonObject, dig
from meteor_tasks.plugin.lineage import Query, TableRef, ToolConnection, Warehouses

#: Each function's engine, and the level of names that it lists. One that lists schemas is given a database.
CONNECTORS = {
    "AmazonAthena.Databases": ("athena", "database"),
    "AmazonRedshift.Database": ("redshift", "schema"),
    "Databricks.Catalogs": ("databricks", "database"),
    "DatabricksMultiCloud.Catalogs": ("databricks", "database"),
    "GoogleBigQuery.Database": ("bigquery", "database"),
    "MySQL.Database": ("mysql", "schema"),
    "Odbc.DataSource": ("odbc", "database"),
    "Odbc.Query": ("odbc", "database"),
    "Oracle.Database": ("oracle", "schema"),
    "PostgreSQL.Database": ("postgres", "schema"),
    "Snowflake.Databases": ("snowflake", "database"),
    "Sql.Database": ("mssql", "schema"),
    "Sql.Databases": ("mssql", "database"),
}
#: The connector that a structured data source stands for.
_PROTOCOLS = {"tds": "Sql", "oracle": "Oracle", "postgresql": "PostgreSQL", "mysql": "MySQL"}
_SQL_SERVER_PROVIDER = re.compile(r"sqlncli|sqloledb|msoledbsql|sqlclient", re.IGNORECASE)
_LEVEL_OF_KIND = {"Database": "database", "Schema": "schema", "Table": "table", "View": "table"}
_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_ONE_LAKE = re.compile(rf"https://[\w-]*onelake\.[\w.]+/[^/]+/({_GUID.pattern})/?", re.IGNORECASE)
_SETTING = re.compile(r"""([^=;]*)=(\s*(?:\{(?:[^}]|\}\})*+\}?|"(?:[^"]|"")*+"?|'(?:[^']|'')*+'?)|[^;]*)|[^=;]+""")
_NAME = r"(?:\[[^]]*+\]|\"[^\"]*+\"|\w++)"
_ONLY_A_STAR = re.compile(rf"\s*select\s+(?:{_NAME}\.)*+\*\s+from\b", re.IGNORECASE)
_WHOLE_TABLE = re.compile(rf"{_ONLY_A_STAR.pattern}\s*{_NAME}(?:\.{_NAME})*+[\s;]*", re.IGNORECASE)
_ANY_COLUMN = "__any_column__"


@dataclass(frozen=True)
class Place:
    """A server, a database or a schema."""

    connection: ToolConnection
    #: What its entries are: `database`, `schema` or `table`.
    lists: str


class Sources:
    def __init__(self, ctx: Context, config: Mapping[str, Any]) -> None:
        self._ctx, self._warehouses = ctx, Warehouses(ctx, config)

    def connect(self, function: str, arguments: list[Value], urn: str) -> Value:
        """`urn` is that of the model's table, for warnings."""
        engine, lists = CONNECTORS[function]
        server, second = [*arguments, None, None][:2]
        if engine == "odbc":
            server = _odbc_name(server)
            engine = self._warehouses.stated_service(server or "") or engine
        server = "bigquery" if engine == "bigquery" and not isinstance(server, str) else server
        database = second if lists == "schema" and engine != "oracle" else None
        if not isinstance(server, str) or not server or not isinstance(database, str | None):
            return UNKNOWN
        server = server.rpartition("@")[2]  # Oracle's may start with a user and a password.
        connection = ToolConnection(server, engine, re.split("[:,]", server.removeprefix("tcp:"))[0], database)
        place = self._lakehouse(database) if database and _GUID.fullmatch(database) else Place(connection, lists)
        if function == "Odbc.Query":
            return self.query(place, second, urn)
        options = arguments[-1]
        return self.query(place, options["Query"], urn) if isinstance(options, dict) and "Query" in options else place

    def data_source(self, it: JsonObject) -> Value:
        """A structured one has an address, and a provider's has a connection string."""
        if family := _PROTOCOLS.get(dig(it, "connectionDetails.protocol")):
            server, database = (dig(it, f"connectionDetails.address.{key}") for key in ("server", "database"))
        else:
            known = settings_in(it.get("connectionString"))
            if not _SQL_SERVER_PROVIDER.search(f"{known.get('provider')} {it.get('provider')}"):
                return UNKNOWN
            family, server = "Sql", known.get("data source") or known.get("server")
            database = known.get("initial catalog") or known.get("database")
        return self.connect(f"{family}.Database", [server, database], "")

    def one_lake(self, url: Value) -> Value:
        """The lakehouse that a Direct Lake model reads. Any other folder of a lake cannot be followed."""
        match = _ONE_LAKE.fullmatch(url) if isinstance(url, str) else None
        return self._lakehouse(match[1]) if match else UNKNOWN

    def entry(self, place: Place, key: Value) -> Value:
        """What `place{key}[Data]` gives."""
        if not isinstance(key, dict) or not all(isinstance(it, str) for it in key.values()):
            return UNKNOWN
        if "Item" in key:
            return self._table(place.connection, TableRef(key.get("Catalog"), key.get("Schema"), key["Item"]))
        level = _LEVEL_OF_KIND.get(key["Kind"]) if "Kind" in key else place.lists
        if not level or not (name := key.get("Name") or key.get("Schema")):
            return UNKNOWN
        connection = place.connection
        if level == "table":
            return self._table(connection, TableRef(None, None, name))
        if level == "schema":
            return Place(replace(connection, schema=name), "table")
        is_catalog = connection.service == "glue"
        return Place(replace(connection, catalog=name) if is_catalog else replace(connection, database=name), "schema")

    def query(self, place: Value, sql: Value, urn: str) -> Data:
        if not isinstance(place, Place) or not isinstance(sql, str):
            return UNKNOWN
        query = Query(self._ctx, urn, sql, self._warehouses.dialect(place.connection))
        tables = self._warehouses.tables_of(place.connection, query)
        if len(tables) == 1 and _WHOLE_TABLE.fullmatch(sql):
            return self._table(place.connection, *tables.values())
        links = {table: self._warehouses.link(place.connection, whole) for table, whole in tables.items()}
        # The tables' columns are not known here, so a made-up name shows which tables a `*` passes on.
        edges = query.column_lineage({}, [_ANY_COLUMN] if _ONLY_A_STAR.match(sql) else [])
        found = SqlColumns()
        for table, edge in edges.items():
            for target in links[table].urns if table in links else ():
                found.add(target, edge)
        passes_on = frozenset(it.urn for it in found.origins.pop(_ANY_COLUMN, ()))
        return Data(
            frozenset(target for it in links.values() for target in it.urns),
            frozenset(it for it in found.needed if it.column != _ANY_COLUMN),
            frozenset(found.deciding),
            is_whole="lineage" not in query.unknown and all(it.is_complete for it in links.values()),
            is_exact=not query.unknown,
            columns={name: Data(origins=frozenset(some)) for name, some in found.origins.items()},
            passes_on=passes_on,
        )

    def _lakehouse(self, id: str) -> Place:
        """Fabric's id does not tell the database's name, so only an entry for this very id links its tables."""
        return Place(ToolConnection(id, self._warehouses.stated_service(id) or "lakehouse"), "schema")

    def _table(self, connection: ToolConnection, table: TableRef) -> Data:
        urns, is_complete = self._warehouses.link(connection, table)
        return Data(frozenset(urns), passes_on=frozenset(urns), is_whole=is_complete)


def _odbc_name(settings: Value) -> str | None:
    """The DSN, or else the server. The other settings may hold a password."""
    known = settings_in(settings)
    return known.get("dsn") or known.get("server") or known.get("host")


def settings_in(given: Value) -> dict[str, str]:
    """Of a connection string, or of a record."""
    pairs = _SETTING.findall(given) if isinstance(given, str) else given.items() if isinstance(given, dict) else []
    return {key.strip().lower(): value.strip(" {}\"'") for key, value in pairs if isinstance(value, str)}
