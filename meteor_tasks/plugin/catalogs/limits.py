"""Reports the records and edges that a catalog cannot accept, and the servers that are too old for a sink."""

import re

from meteor_tasks.model.columns import TypedColumn, typed_columns
from meteor_tasks.model.record import Entity
from meteor_tasks.model.services import service_named
from meteor_tasks.model.urns import Urn
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.errors import Permanent, Rejected

#: Levels of records and arrays. Avro takes four levels of JSON for each, and the encoder allows 255.
MAX_DEPTH = 60


def columns_of(entity: Entity) -> list[TypedColumn]:
    """The columns at the top of `properties.columns`, each with its children."""
    columns = typed_columns(entity)
    if _depth(columns) > MAX_DEPTH:
        raise Rejected(f"its columns are nested deeper than the limit of {MAX_DEPTH}")
    return columns


def require_clear_name(entity: Entity, urn: Urn) -> None:
    """Raises if the URN is ambiguous (its database is named like its scope) and `path` has misread it."""
    may_have_cluster = service_named(urn.service).scope_is == "cluster" and urn.path
    if may_have_cluster and entity.properties.get("database") == urn.scope != urn.path[0]:
        raise Rejected("its database has the scope's name, and so reads as a cluster's id: rename the scope")


def require_version(ctx: Context, product: str, stated: object, least: tuple[int, ...]) -> None:
    needed = f"this sink needs {product} {'.'.join(map(str, least))} or later"
    if not (version := re.match(r"v?(\d+(?:\.\d+)+)", str(stated))):
        ctx.warn(f"the server does not state its version; {needed}")
    elif tuple(map(int, version[1].split("."))) < least:
        raise Permanent(f"the server is {product} {version[0]}, and {needed}")


def warn_of_skipped_edges(ctx: Context, type: str, number: int = 1) -> None:
    why = "this sink does not support them, or cannot name their other end"
    ctx.warn_count(f"edges of type {type} were skipped: {why}", number)


def _depth(columns: list[TypedColumn]) -> int:
    return max([1 + it.type.dimensions + (_depth(it.children) if it.children else 0) for it in columns], default=0)
