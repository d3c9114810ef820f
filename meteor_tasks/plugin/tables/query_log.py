"""Turns a server's log of statements into `query` entities."""

import base64
import hashlib
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import orjson
from marshmallow import fields, validate

from meteor_tasks.model.record import Record, present, stamp
from meteor_tasks.model.services import Service
from meteor_tasks.plugin.base import Part
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.lineage import Script, strip
from meteor_tasks.plugin.lineage.script import DBT_SUFFIX
from meteor_tasks.plugin.parallel import chunks
from meteor_tasks.plugin.tables.lineage import Lineage
from meteor_tasks.plugin.tables.linking import UNLINKED, Linker, Lookup, in_groups
from meteor_tasks.plugin.tables.routines import Routines
from meteor_tasks.plugin.tables.stitching import Statement, Stitcher

_DAYS = 30
_STATEMENTS_IN_A_PART = 500


class Logged(NamedTuple):
    """A statement that ran without error. Its text may hold values and passwords, so never quote it."""

    sql: str
    #: Those that were current when it ran. The schema is empty where the log does not say.
    database: str
    schema: str = ""
    last_run: datetime | None = None


def query_log_field(doc: str) -> fields.Boolean:
    return fields.Boolean(metadata={"doc": f"{doc} Off by default."})


def query_log_days_field() -> fields.Integer:
    doc = f"How far back the log is read, and how long `removals` keeps a query that has left it. {_DAYS} by default."
    return fields.Integer(validate=validate.Range(1, 365), metadata={"doc": doc, "tuning": True})


def query_log_days(config: Mapping[str, Any]) -> int:
    days: int = config.get("query_log_days", _DAYS)
    return days


def usage_field() -> fields.Boolean:
    doc = "Put the server's own statistics in each table's `profile`. No table is scanned. Off by default."
    return fields.Boolean(metadata={"doc": doc, "tuning": True})


def usage_profile(
    total_rows: int | None = None,
    size_bytes: int | None = None,
    usage_count: int | None = None,
    last_used: datetime | None = None,
    write_count: int | None = None,
    last_modified: datetime | None = None,
) -> dict[str, Any]:
    """A table's `profile`. Give None for what the server does not know: a zero means empty or unused."""
    numbers = {
        "total_rows": total_rows,
        "size_bytes": size_bytes,
        "usage_count": usage_count,
        "write_count": write_count,
    }
    profile: dict[str, Any] = {key: int(value) for key, value in numbers.items() if value is not None}
    return profile | present(
        last_used=last_used and stamp(last_used), last_modified=last_modified and stamp(last_modified)
    )


def log_parts(ctx: Context, service: Service, log: Iterable[Logged], tables: Collection[str] = ()) -> list[Part]:
    """Reads the log once, newest first, and deals its distinct statements out to parts, stripped and compressed.

    `tables` are the names of the server's tables in lower case, without their schemas.
    """
    shadowed: set[str] = set()
    stitcher = Stitcher(service.name, tables)

    def stripped_log() -> Iterator[Statement]:
        for sql, database, schema, last_run in log:
            ctx.check_cancelled()
            if (stripped := strip(sql, service.name)) is None:
                ctx.warn_count("logged statements could not be understood, so their lineage is missing")
                continue
            shadowed.update(name for name in stripped.temporary if name in tables)
            where_and_when = database, schema, stamp(last_run) if last_run else ""
            stitcher.see(Statement("", sql, *where_and_when))
            if stripped.sql:
                yield Statement(stripped.fingerprint, stripped.sql, *where_and_when)

    # What makes a temporary table may come anywhere in the log, so all of it is read before any is joined.
    held = [_packed(some) for some in chunks(stripped_log(), _STATEMENTS_IN_A_PART)]
    joined = stitcher.joined(Statement(*row) for _ in range(len(held)) for row in _unpacked(held.pop(0)))
    packed = [_packed(some) for some in chunks(_distinct(joined), _STATEMENTS_IN_A_PART)]
    return [{"queries": statements, "shadowed": sorted(shadowed)} for statements in packed]


def query_records(ctx: Context, service: Service, lookup: Lookup, part: Part) -> Iterator[Record]:
    """A query is reported if it fills, from other tables, a table that the recipe collects."""
    routines = Routines(ctx, service, lookup)
    for rows in in_groups(_unpacked(part["queries"]), lambda row: row[1]):
        scripts = [Script(ctx, "", it[1], service.name, database=it[2] or None, schema=it[3] or None) for it in rows]
        linker = Linker(ctx, service, lookup, scripts, set(part["shadowed"]))
        routines.fetch(call for script in scripts for call in script.calls)
        for (id, _, database, schema, last_run), script in zip(rows, scripts, strict=True):
            routines.resolve(lineage := Lineage(ctx.urn("query", id)), script.calls)
            routines.trace()
            is_linked, writes = linker.link(lineage, script, last_run=last_run), linker.names_of(script.writes)
            if not _fills_from_others(script, lineage) or (writes and not any(map(lookup.collects, writes))):
                continue
            if not is_linked:
                ctx.warn_count(f"logged queries {UNLINKED}")
            if writes:
                (edges, unknown), profile = lineage.edges(), present(last_used=last_run)
                properties = present(database=database, schema=schema, sql=script.text, profile=profile)
                name = f"query into {', '.join(map(str, writes[:3]))}"
                yield ctx.record(lineage.urn, "query", name, properties, edges).mark_unknown(*unknown)


def _fills_from_others(script: Script, lineage: Lineage) -> bool:
    reads_others = any(read != written for read in script.reads for written in script.writes)
    return reads_others or any(it.touches_tables for it in lineage.calls + lineage.may_call)


def _distinct(statements: Iterable[Statement]) -> Iterator[tuple[str, ...]]:
    """Each with its id in place of its fingerprint."""
    seen: set[int] = set()
    for fingerprint, sql, database, schema, when in statements:
        id = hashlib.sha256(orjson.dumps([fingerprint, database, schema])).hexdigest()[:16]
        if int(id, 16) not in seen:
            seen.add(int(id, 16))
            yield id, DBT_SUFFIX.sub("", sql), database, schema, when


def _packed(statements: Iterable[tuple[str, ...]]) -> str:
    return base64.b64encode(zlib.compress(orjson.dumps(list(map(list, statements))))).decode()


def _unpacked(packed: str) -> list[list[str]]:
    rows: list[list[str]] = orjson.loads(zlib.decompress(base64.b64decode(packed)))
    return rows
