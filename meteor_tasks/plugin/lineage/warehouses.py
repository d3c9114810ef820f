"""The `warehouses` key, by which a tool that reads tables gives them the URNs that their own extractor does."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from marshmallow import ValidationError, fields, validate, validates_schema

from meteor_tasks.model.services import SERVICES, Service, service_named
from meteor_tasks.model.urns import parse_urn, table_urn
from meteor_tasks.plugin.config import BaseConfig
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.lineage.query import Query
from meteor_tasks.sql.reference import TableRef

#: Put it in SQL in place of a template's variable. A table whose name holds it is never linked.
TEMPLATED = "__templated__"

#: The tables and views of `pg_catalog`, by their first word. A user's own table may start with `pg_` too.
_PG_CATALOG = re.compile(
    "pg_(aggregate|aios|am|amop|amproc|attrdef|attribute|auth|authid|available|backend|cast|class|collation|config"
    "|constraint|conversion|cursors|database|db|default|depend|description|enum|event|extension|file|foreign|group|hba"
    "|ident|index|indexes|inherits|init|language|largeobject|library|locks|matviews|namespace|opclass|operator|opfamily"
    "|parameter|partitioned|policies|policy|prepared|proc|publication|range|replication|rewrite|roles|rules|seclabels?"
    "|sequences?|settings|shadow|shdepend|shdescription|shmem|shseclabel|stat|statio|statistic|stats|subscription"
    "|tables?|tablespace|timezone|transform|trigger|ts|type|user|views|wait)(_.+)?"
)
_SHARD = re.compile(r"(?<!\d)(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])\Z")
#: `events_*` or `events_2026*`. Of `ev*` it is not known where the shards' names end.
_SHARD_WILDCARD = re.compile(r"((?<=_)2?|(?<!\d)(19|20)\d{0,6})\*\Z")


def shard_group(table: str) -> str:
    """`events_*` for BigQuery's `events_20260101`. A table that is no shard is its own group."""
    return _SHARD.sub("*", table)


class _Entry(BaseConfig):
    connection = fields.String(
        metadata={
            "doc": "The tool's name or id for the connection; in dbt, the database; for a federated catalog of "
            "Athena, its name. Without it, the entry is for every other connection to that service."
        }
    )
    service = fields.String(
        required=True,
        validate=validate.Regexp(r"[a-z0-9_-]+\Z", error="must be the service of a URN, such as postgres"),
        metadata={"doc": "The service in the URNs of the tables.", "example": "postgres"},
    )
    scope = fields.String(
        metadata={"doc": "The scope of the recipe that collects the tables. BigQuery needs none.", "example": "prod"}
    )
    cluster_id = fields.String(metadata={"doc": "In place of `scope`, if a `redshift` recipe has this `cluster_id`."})
    database = fields.String(metadata={"doc": "The database or BigQuery project, where the tool does not tell it."})
    schema = fields.String(metadata={"doc": "The schema of tables named without one, if not the service's default."})
    group_shards = fields.Boolean(metadata={"doc": "True if the `bigquery` recipe has `group_shards: true`."})

    @validates_schema
    def _needs_scope(self, data: dict[str, Any], **_: Any) -> None:
        if data.get("group_shards") and data["service"] != "bigquery":
            raise ValidationError("is for the service bigquery", field_name="group_shards")
        if data.get("cluster_id"):
            if data["service"] != "redshift" or data.get("scope"):
                raise ValidationError("is for the service redshift, in place of `scope`", field_name="cluster_id")
        elif data["service"] != "bigquery" and not data.get("scope"):
            raise ValidationError("is required", field_name="scope")


def _each_once(entries: list[dict[str, str]]) -> None:
    keys = [entry.get("connection") or f"every {entry['service']} connection" for entry in entries]
    if repeated := next((key for key in keys if keys.count(key) > 1), None):
        raise ValidationError(f"has two entries for {repeated}; give each its own `connection`")


def warehouses_field() -> fields.List[dict[str, str]]:
    doc = "Which service and scope holds the tables of each connection, so that edges end at the tables' own URNs."
    return fields.List(fields.Nested(_Entry), load_default=list, validate=_each_once, metadata={"doc": doc})


@dataclass(frozen=True)
class ToolConnection:
    """What a tool knows of a database that it reads."""

    name: str
    #: The tool's word for the kind of server.
    engine: str
    #: What `warehouses` may also call it.
    id: int | str | None = None
    database: str | None = None
    schema: str | None = None
    #: The scope that Meteor gives its tables, if any. It serves when `warehouses` has no entry.
    meteor_scope: str | None = None
    #: For Athena, the data catalog of the tables that are named without one.
    catalog: str | None = None

    @property
    def service(self) -> str:
        return service_named(self.engine).name

    @property
    def holds_tables(self) -> bool:
        """Whether its engine is one that is known to hold tables."""
        return service_named(self.engine) in SERVICES


def from_sqlalchemy(engine: str, name: str | None) -> str | None:
    """A name as the server stores it. SQLAlchemy spells Snowflake's and Oracle's plain capitals in lower case."""
    return service_named(engine).fold(name) if name and re.fullmatch(r"[a-z_][a-z0-9_$]*", name) else name


class Links(NamedTuple):
    urns: list[str]
    #: False if the table was left unlinked. The record's lineage is then unknown.
    is_complete: bool


class Warehouses:
    """Names tables for one part, and counts in the result those that it cannot. Safe to share between threads."""

    def __init__(self, ctx: Context, config: Mapping[str, Any]) -> None:
        self._ctx = ctx
        self._entries: list[dict[str, str]] = config["warehouses"]
        self._counted: set[tuple[str, TableRef]] = set()
        self._lock = threading.Lock()
        self._entry = cache(self._find_entry)

    def urn(self, connection: ToolConnection, table: TableRef) -> str | None:
        """None for a table that cannot be named, and for one of the server's own, which no recipe collects."""
        if catalog := _federated_catalog(connection, table):
            return self._federated_urn(catalog, connection, table)
        entry = self._entry(connection)
        service = entry.get("service", connection.service)
        scope = entry.get("cluster_id") or entry.get("scope", connection.meteor_scope)
        table = self._completed(connection, table)
        if _is_system(self._service(connection), table):
            return None
        tables = f"tables of the {connection.engine} connection '{connection.name}'"
        is_grouped = entry.get("group_shards") and _SHARD_WILDCARD.search(table.name)
        if TEMPLATED in str(table).lower():
            self._count(table, f"{tables} were left unlinked: a template names them")
        elif service == "bigquery" and table.name.endswith("*") and not is_grouped:
            self._count(table, f"{tables} were left unlinked: a wildcard stands for tables that are not known here")
        elif not scope and service != "bigquery":
            self._count(table, f"{tables} were left unlinked: add it to `warehouses`")
        elif not table.database or (service == "bigquery" and not table.schema):
            key = "schema" if table.database else "database"
            self._count(table, f"{tables} were left unlinked: give its `{key}` in `warehouses`")
        else:
            if not entry and service != "bigquery":
                self._count(table, f"{tables} link only to a recipe with the scope '{scope}': add it to `warehouses`")
            if service == "h2" and not entry:
                return f"urn:h2:{scope}:table:{table.database}.{table.name}"  # Meteor's. No extractor emits one.
            if entry.get("group_shards"):
                table = table._replace(name=shard_group(_SHARD_WILDCARD.sub("*", table.name)))
            urn = table_urn(service, scope or "", *table)
            # Meteor's URNs of a Redshift cluster have its id before the database too.
            start = f"urn:{service}:{scope}:table:"
            return urn.replace(start, f"{start}{scope}.", 1) if entry.get("cluster_id") else urn
        return None

    def link(self, connection: ToolConnection, table: TableRef) -> Links:
        """As `urn`, but it tells a table that was left unlinked from one of the server's own."""
        if urn := self.urn(connection, table):
            return Links([urn], True)
        return Links([], _is_system(self._service(connection), self._completed(connection, table)))

    def link_other(self, connection: ToolConnection, kind: str, id: str) -> Links:
        """For a dataset that is no table, such as a `topic` or a `collection`. It has the scope that a table would."""
        table = parse_urn(self.urn(connection, TableRef(kind, None, id)) or "")
        return Links([str(table._replace(kind=kind, id=id))] if table else [], bool(table))

    def stated_service(self, name: str) -> str | None:
        """For a tool that does not know a connection's engine: the service of the entry that has this name."""
        named = (it for it in self._entries if name and it.get("connection", "").lower() == name.lower())
        return next((it["service"] for it in named), None)

    def has_own_entry(self, connection: ToolConnection) -> bool:
        """Whether an entry names this very connection."""
        return bool(self._entry(connection).get("connection"))

    def dialect(self, connection: ToolConnection) -> str:
        """The engine's own, unless that has too few levels for the tables' names, as Spark's has for Databricks."""
        if connection.service == "glue":
            return "trino"  # Athena's queries are Trino's. Read as those, their names keep their catalogs.
        service = self._service(connection)
        is_too_flat = service.has_schemas and not service_named(connection.engine).has_schemas
        return service.name if is_too_flat else connection.service

    def tables_of(self, connection: ToolConnection, query: Query) -> dict[TableRef, TableRef]:
        """The whole name of each table of a query, which was made with no default database or schema."""
        service = self._service(connection)
        tables = {
            # Two levels have no room for Athena's catalog, so a name that has one stays as it is.
            table: table if self._names_own_catalog(connection, table) else self._completed(connection, table)
            for table in query.tables
            # PostgreSQL looks for a bare name in `pg_catalog` first, whatever the default schema is.
            if table.schema or not _is_named_as_in_pg_catalog(service, table)
        }
        return dict(sorted(tables.items(), key=lambda pair: [name or "" for name in pair[1]]))

    def _names_own_catalog(self, connection: ToolConnection, table: TableRef) -> bool:
        return _federated_catalog(connection, table) != _federated_catalog(connection, table._replace(database=None))

    def _federated_urn(self, catalog: str, connection: ToolConnection, table: TableRef) -> str | None:
        """Only an entry for the catalog itself says what is behind it."""
        table = self._completed(connection, table)
        for entry in self._entries:
            if entry.get("connection", "").lower() == catalog.lower():
                return self.urn(ToolConnection(catalog, entry["service"]), TableRef(None, table.database, table.name))
        self._count(table, f"tables of Athena's catalog '{catalog}' were left unlinked: add it to `warehouses`")
        return None

    def _service(self, connection: ToolConnection) -> Service:
        return service_named(self._entry(connection).get("service", connection.service))

    def _find_entry(self, connection: ToolConnection) -> dict[str, str]:
        general = {entry["service"]: entry for entry in self._entries if not entry.get("connection")}
        names = [str(name) for name in (connection.name, connection.id) if name]
        engine = connection.service or None  # An unknown one must not match an empty `reached_as`.
        candidates = [
            *(entry for entry in self._entries if entry.get("connection") == connection.name),
            *(it for name in names for it in self._entries if it.get("connection", "").lower() == name.lower()),
            *(entry for service, entry in general.items() if service == engine),
            *(entry for service, entry in general.items() if service_named(service).reached_as == engine),
        ]
        return candidates[0] if candidates else {}

    def _completed(self, connection: ToolConnection, table: TableRef) -> TableRef:
        entry, service = self._entry(connection), self._service(connection)
        databases = (connection.database, entry.get("database"))
        schemas = (connection.schema, entry.get("schema"), service.default_schema)
        if service.has_schemas:
            database, schema = _spelt(service, table.database, databases), _spelt(service, table.schema, schemas)
        else:
            # Tools call such a server's databases schemas. SQLite's `main` and Athena's catalog are no databases.
            names = (table.schema, table.database, connection.schema, *databases)
            others = (service.default_schema, "awsdatacatalog")
            database, schema = next((name for name in names if name and name.lower() not in others), None), None
        if service.name == "bigquery":
            return TableRef(database, schema, table.name.partition("$")[0])  # `orders$20260101` is a partition.
        if service.folds_quoted:
            return TableRef(database and database.lower(), schema and schema.lower(), table.name.lower())
        return TableRef(database, schema, table.name)

    def _count(self, table: TableRef, words: str) -> None:
        with self._lock:
            if (words, table) not in self._counted:
                self._counted.add((words, table))
                self._ctx.warn_count(words)


def _federated_catalog(connection: ToolConnection, table: TableRef) -> str | None:
    """The table's catalog on Athena, unless that is the account's own Glue or, as in dbt, the connection itself."""
    catalog = (table.schema and table.database) or connection.catalog or ""
    own = ("", "awsdatacatalog", "" if connection.catalog else connection.name.lower())
    return catalog if connection.service == "glue" and catalog.lower() not in own else None


def _spelt(service: Service, written: str | None, defaults: tuple[str | None, ...]) -> str | None:
    """The name that was written, or else the first default. Where case means nothing, a default's spelling wins."""
    known = [name for name in defaults if name]
    if not written:
        return known[0] if known else None
    same = (name for name in known if service.case == "insensitive" and name.lower() == written.lower())
    return next(same, written)


def _is_system(service: Service, table: TableRef) -> bool:
    # Extensions such as pg_stat_statements put their views in `public`.
    if table.schema == "public" and _is_named_as_in_pg_catalog(service, table):
        return True
    if service.name == "bigquery" and table.name.upper().startswith(("INFORMATION_SCHEMA.", "__TABLES_")):
        return True
    return service.is_system_database(table.database or "") or service.is_system_schema(table.schema or "")


def _is_named_as_in_pg_catalog(service: Service, table: TableRef) -> bool:
    return "postgres" in (service.name, service.reached_as) and bool(_PG_CATALOG.fullmatch(table.name))
