"""OpenLineage's names of datasets as our URNs, and its names of jobs without what changes from run to run."""

import re
from typing import NamedTuple

from meteor_tasks.plugin import Context
from meteor_tasks.plugin.catalogs import service_named
from meteor_tasks.plugin.lineage import Links, TableRef, ToolConnection, Warehouses, from_sqlalchemy, public_uri
from meteor_tasks.plugin.storage import Location

#: A date with any time after it, seconds or milliseconds since 1970, or a UUID.
_STAMP = re.compile(
    r"[\da-f]{8}(?:[-_][\da-f]{4}){3}[-_][\da-f]{12}"
    r"|(?<!\d)(?:20\d\d[-_]?[01]\d[-_]?[0-3]\d(?:[-_:T]?\d\d){0,3}(?:[._+]\d+)*Z?|[12]\d{9}(?:\d{3})?)(?!\d)",
    re.I,
)
#: What lies inside a table's folder, and is no part of its name.
_INSIDE = re.compile(rf"\d+|{_STAMP.pattern}|\*.*|part-\d.*", re.I)
_DOT = re.compile(r"(?<!\\)\.")
_ENGINES = {"arn": "glue", "unitycatalog": "databricks", "fabric-warehouse": "mssql"}
#: These hold datasets that are not tables.
_KINDS = {"kafka": "topic", "mongodb": "collection"}


class Name(NamedTuple):
    namespace: str
    name: str


def job_name(job: Name, is_spark: bool) -> Name:
    """Spark names a job after the folder that it writes, which may be named after a time or a partition's value."""
    name = _STAMP.sub("*", re.sub("=.*", "=*", job.name, flags=re.S)) if is_spark else job.name
    return Name(public_uri(job.namespace) if "://" in job.namespace else job.namespace, name)


def connection_of(dataset: Name) -> ToolConnection:
    """`warehouses` may name it by its host and port, or by its whole namespace."""
    scheme = dataset.namespace.partition(":")[0].lower()
    public = public_uri(dataset.namespace)
    return ToolConnection(public.rpartition("://")[2] or public, _ENGINES.get(scheme, scheme), public)


class Linker:
    def __init__(self, ctx: Context, warehouses: Warehouses, symlinks: dict[Name, Name]) -> None:
        self._ctx, self._warehouses, self._symlinks = ctx, warehouses, symlinks
        self._known: dict[Name, Links] = {}

    def link(self, dataset: Name) -> Links:
        if dataset not in self._known:
            table = None if connection_of(dataset).holds_tables else self._symlinks.get(dataset)
            self._known[dataset] = self._table(table, is_symlink=True) if table else self._dataset(dataset)
        return self._known[dataset]

    def _dataset(self, dataset: Name) -> Links:
        connection = connection_of(dataset)
        start = "file://" if dataset.namespace in ("file", "file:") else str(connection.id)
        if "://" in start and (location := Location.parse(f"{start}/{dataset.name}")):
            return Links([location._replace(path=_table_folder(location.path)).urn], True)
        if kind := _KINDS.get(connection.engine):
            return self._warehouses.link_other(connection, kind, dataset.name)
        if connection.holds_tables or self._warehouses.has_own_entry(connection):
            return self._table(dataset)
        return self._unlinked(connection, "if they are tables, add the namespace to `warehouses`")

    def _table(self, dataset: Name, *, is_symlink: bool = False) -> Links:
        connection = connection_of(dataset)
        if dataset.namespace.startswith("arn:"):
            names = dataset.name.removeprefix("table/").split("/")
        else:
            names = [name.replace("\\.", ".") for name in _DOT.split(dataset.name)]
        if is_symlink and not connection.holds_tables:
            # With no metastore's address, Spark gives the folder of its Hive warehouse.
            connection = ToolConnection(connection.name, "hive", connection.id)
        service = service_named(connection.engine)
        most = 3 if service.has_schemas or service.name in ("glue", "hive") else 2
        if len(names) > most or not all(names) or any("/" in name for name in names):
            return self._unlinked(connection, "their names are not those of tables")
        database, schema, table = [None, None, *(from_sqlalchemy(service.name, name) for name in names)][-3:]
        return self._warehouses.link(connection, TableRef(database, schema, table or ""))

    def _unlinked(self, connection: ToolConnection, why: str) -> Links:
        self._ctx.warn_count(f"datasets in the namespace {connection.id} were left unlinked: {why}")
        return Links([], False)


def _table_folder(path: str) -> str:
    """A partition's value is row data, and the `files` extractor takes such folders for one table."""
    names = re.sub(r"/[^/]*=.*", "", path, flags=re.S).split("/")
    while _INSIDE.fullmatch(names[-1]):
        names.pop()
    return "/".join(names)
