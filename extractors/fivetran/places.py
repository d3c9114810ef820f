"""Names the tables at the two ends of a connection as their own extractors do."""

import re
from dataclasses import dataclass

from meteor_tasks.plugin.http import JsonObject
from meteor_tasks.plugin.lineage import Links, TableRef, ToolConnection, Warehouses, from_sqlalchemy

#: By each engine, Fivetran's services for it. They differ in who hosts it, and end in `_warehouse` for a destination.
_ENGINES = {
    "postgres": r"(\w+_)?postgres(ql)?(_\w+)?",
    "mysql": r"(\w+_)?mysql(_\w+)?|aurora(_warehouse)?",
    "mariadb": r"maria(_\w+)?",
    "mssql": r"sql_server(_\w+)?|azure_sql_\w+|google_cloud_sqlserver",
    "oracle": r"oracle(_(rac|rds|ebs|hva|sap_hva\w*))?(_warehouse)?",
    "mongodb": r"mongo(_sharded)?",
    "snowflake": r"snowflake(_db)?",
    "bigquery": r"(managed_)?big_query(_dts)?|bigquery_db",
    "databricks": r"databricks(_\w+)?",
    "redshift": r"redshift(_db)?",
}
_DATABASE_KEYS = ("pdb_name", "database", "catalog", "project_id")


def place_of(name: str, it: JsonObject) -> ToolConnection:
    """Of a connection or a destination. This is all that is taken from its `config`, which holds logins too."""
    service, config = it["service"], it.get("config") or {}
    engine = next((engine for engine, pattern in _ENGINES.items() if re.fullmatch(pattern, service)), service)
    database = next((config[key] for key in _DATABASE_KEYS if config.get(key)), None)
    return ToolConnection(name, engine, it["id"], from_sqlalchemy(engine, database))


@dataclass
class Route:
    warehouses: Warehouses
    source: ToolConnection
    #: None if it could not be read.
    destination: ToolConnection | None
    #: False with Source naming, under which Fivetran keeps the source's names as they are.
    renames: bool

    @property
    def is_from_database(self) -> bool:
        """Otherwise the source is an application or files, and no recipe collects its tables."""
        return self.source.engine in _ENGINES or self.warehouses.has_own_entry(self.source)

    def original(self, schema: str, table: str) -> Links:
        if not self.is_from_database:
            return Links([], True)
        if self.source.engine == "mongodb":
            return self.warehouses.link_other(self.source, "collection", f"{schema}.{table}")
        return self.warehouses.link(self.source, TableRef(None, schema, table))

    def copy_schema(self, key: str, schema: JsonObject) -> str:
        """A database's schemas get the connection's name as a prefix, which `name_in_destination` may leave out."""
        name: str = schema["name_in_destination"]
        is_bare = re.sub(r"[\W_]", "", name).lower() == re.sub(r"[\W_]", "", key).lower()
        return f"{self.source.name}_{name}" if is_bare and self.renames and self.source.engine in _ENGINES else name

    def copy(self, schema: str, table: str) -> Links:
        if not self.destination:
            return Links([], False)
        return self.warehouses.link(self.destination, TableRef(None, self.stored(schema), self.stored(table)))

    def stored(self, name: str) -> str:
        """Fivetran reports its own names in lower case, and Snowflake stores them in capitals."""
        engine = self.destination.engine if self.destination and self.renames else ""
        return from_sqlalchemy(engine, name) or name
