"""The URNs of the tables that Tableau names."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

import orjson

from meteor_tasks.plugin.dashboards import Reading, Used
from meteor_tasks.plugin.http import JsonObject
from meteor_tasks.plugin.lineage import Links, TableRef, ToolConnection, from_sqlalchemy, public_uri
from meteor_tasks.plugin.tables import service_named

_NAME = re.compile(r'\[((?:[^]]|\]\])*)\]|"([^"]*)"|`([^`]*)`|([^.]+)|\.(?=\.)')
#: For each kind of source that is not a server: the key that holds its location, and Meteor's form of its URN.
_OTHER_SOURCES = {"provider": "bucket:{}/{}", "filePath": "bucket:{}.{}", "connectorUrl": "table:{}.{}"}


def link_tables(reading: Reading, tables: Iterable[JsonObject]) -> Used:
    """A part warns of each table once, however many workbooks and data sources read it."""
    links = [reading.memo.get(orjson.dumps(it), partial(_link, reading, it)) for it in tables]
    return Used(tables={urn for it in links for urn in it.urns}, is_whole=all(it.is_complete for it in links))


def connection_of(database: JsonObject, schema: str | None = None) -> ToolConnection:
    """`schema` is that of the table that is looked for."""
    engine, name = _engine(database), database.get("name")
    host, port = database.get("hostName") or "", database.get("port")
    address = f"{host}:{port}" if host and port is not None else None
    scope = name if engine == "maxcompute" else address
    # For Oracle, Tableau gives the server's address where others have a database.
    name = None if engine == "oracle" and ":" in (name or "") else from_sqlalchemy(engine, name or None)
    # For Athena it gives the catalog there.
    catalog = name if schema not in (None, name) else None
    return ToolConnection(address or host, engine, host, name, None, scope, catalog)


def is_named(table: JsonObject, written: TableRef) -> bool:
    """Whether SQL may mean this table, going by as much of its name as both give."""
    own = table["name"] and _reference(_engine(table["database"] or {}), table)
    pairs = zip(own, written, strict=True) if own else ()
    return bool(own) and all(not ours or not theirs or ours.lower() == theirs.lower() for ours, theirs in pairs)


def _link(reading: Reading, table: JsonObject) -> Links:
    database = table.get("database") or {}
    if table["name"] is None or not (engine := _engine(database)):
        reading.ctx.warn_count("tables are hidden from this account, and have no edge")
        return Links([], False)
    name = database.get("name")
    for key, form in _OTHER_SOURCES.items():
        if place := database.get(key):
            place = public_uri(place) if key == "connectorUrl" else place
            return Links([f"urn:{engine}:{place}:{form.format(name, table['name'])}"], True)
    reference = _reference(engine, table)
    if engine == "maxcompute":
        reference = TableRef(name, "default" if table["schema"] == name else table["schema"], table["name"])
    if not reference:
        reading.ctx.warn_count("tables are on a linked server, and have no edge")
        return Links([], False)
    return reading.warehouses.link(connection_of(database, reference.schema), reference)


def _engine(database: JsonObject) -> str:
    return str(database.get("connectionType") or "").removesuffix("_jdbc").removesuffix("_odbc")


def _reference(engine: str, table: JsonObject) -> TableRef | None:
    """`name` can be a label that someone gave the table, so `fullName` is preferred. None for another
    server's table.
    """
    names = list(_names(engine, table.get("fullName") or ""))
    if names in ([], [table.get("schema")]):  # Some connectors give the schema alone.
        names = [table["name"]]
    if engine == "bigquery":
        # Such as `[project.dataset].[table]` or `[project:dataset.table]`. A project's own name may hold a domain.
        names = ".".join(names).rsplit(".", 2)
        if len(names) == 2 and ":" in names[0]:
            names[:1] = names[0].split(":", 1)
        elif len(names) == 2 and table.get("schema") not in (None, "", names[0]):
            names.insert(1, table["schema"])
    if len(names) > 3:
        return None
    database, schema, name = [None, from_sqlalchemy(engine, table.get("schema")), None][: 3 - len(names)] + names
    return TableRef(database, schema or None, str(name))


def _names(engine: str, full_name: str) -> Iterator[str]:
    """A name without quotes comes from custom SQL, and is spelt as it was typed. `db..table` has an empty one."""
    for *quoted, bare in _NAME.findall(full_name):
        yield service_named(engine).fold(bare) or "".join(quoted).replace("]]", "]")
