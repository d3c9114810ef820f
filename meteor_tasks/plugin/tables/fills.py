"""Queries that stand for all that fills one target: loads from buckets, unloads, and lineage that a server recorded."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from meteor_tasks.model.record import Edge, Record, Unknown, present, stamp
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.lineage import Query
from meteor_tasks.plugin.parallel import chunks
from meteor_tasks.plugin.storage import Location, without_login
from meteor_tasks.plugin.tables.linking import Found, Lookup
from meteor_tasks.plugin.tables.merging import Properties, merged
from meteor_tasks.plugin.tables.model import TableName, from_query
from meteor_tasks.plugin.tables.query_log import Logged

#: For the page of each extractor that finds paths in a log.
PATHS_MANUAL = """\
A path is linked without what changes from run to run: the folders that are partitions, dates, numbers or ids, a file
    in such a folder, and a numbered file. Such a folder before another name becomes `**`. No bucket is listed, so the
    edge meets a [files](files.md) table only if that lies at the same path."""

_AZURE = re.compile(r"\Aazure://([^./]+)[^/]*/([^/]+)")
_ICEBERG_METADATA = re.compile(r"/metadata/[^/]*\.metadata\.json\Z")
_PATTERN = re.compile(r".*[=*{].*", re.S)
_VALUE = re.compile(r".*[=*{@].*|\d[\d_.:TZ-]*|[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}", re.S)
_NUMBERED_FILE = re.compile(r".*(\d{4}.*(\.\w+|[_-])|(?<![a-z])part[-_]\d.*)", re.S)
_UNLOADS_AT_ONCE = 100
_NO_TABLE = "loads and unloads name a table that is gone, temporary or ambiguous"


def files_at(url: str, *, is_fixed: bool = False) -> Location | None:
    """The `files` table that a path in a bucket belongs to. None for any other path."""
    scheme, slashes, path = without_login(_AZURE.sub(r"az://\2@\1", url)).partition("://")
    location = Location.parse(scheme + slashes + without_partitions(path, is_fixed=is_fixed))
    return location if location and location.store != "file" else None


def without_partitions(path: str, *, is_fixed: bool = False) -> str:
    """What stays the same from run to run. Its first name, which is the bucket, always does.

    `is_fixed` is for the path in a table's definition, where a date or a number is part of the name.
    """
    first, *below = _ICEBERG_METADATA.sub("", path).split("/")
    names = ["**" if (_PATTERN if is_fixed else _VALUE).fullmatch(it) else it for it in below]
    is_in_a_partition = names[-2:-1] == ["**"] and "." in names[-1]
    if names and (is_in_a_partition or (not is_fixed and _NUMBERED_FILE.fullmatch(names[-1]))):
        names.pop()
    # `2026/01/01` is one partition.
    return re.sub(r"(/\*\*)+", "/**", "/".join([first, *filter(None, names)])).removesuffix("/**")


@dataclass
class Fill:
    name: str
    #: The URN of what it fills.
    target: str
    last_run: datetime
    #: Tells apart those of one name, where each database's log is read alone.
    database: str = ""
    #: The properties of its edges, by the URN of what it reads.
    sources: dict[str, Properties] = field(default_factory=dict)
    unknown: set[Unknown] = field(default_factory=set)

    def read(self, source: str, properties: Properties) -> None:
        self.sources[source] = merged([self.sources.get(source, properties), properties])

    def record(self, ctx: Context, **properties: Any) -> Record:
        urn = ctx.urn("query", hashlib.sha256((self.database + self.name).encode()).hexdigest()[:16])
        edges = [Edge("derived_from", urn, source, self.sources[source]) for source in sorted(self.sources)]
        edges.append(Edge("generates", urn, self.target))
        properties |= present(database=self.database, profile={"last_used": stamp(self.last_run)})
        return ctx.record(urn, "query", self.name, properties, edges).mark_unknown(*self.unknown)


class Fills:
    """Gathers a log into one `Fill` for each name. `shadowed` are the names that temporary tables have had."""

    def __init__(
        self, ctx: Context, lookup: Lookup, urn_of: Callable[[TableName], str], shadowed: Collection[str]
    ) -> None:
        self._ctx, self.lookup, self.urn_of, self._shadowed = ctx, lookup, urn_of, set(shadowed)
        self._by_name: dict[str, Fill] = {}

    def records(self) -> Iterator[Record]:
        return (self._by_name[name].record(self._ctx) for name in sorted(self._by_name))

    def fill(self, name: str, target: str, ran: datetime) -> Fill:
        fill = self._by_name.setdefault(name, Fill(name, target, ran))
        fill.last_run = max(fill.last_run, ran)
        return fill

    def find(self, names: Iterable[TableName]) -> dict[TableName, Found]:
        """Those that certainly mean one table. A name without a schema must fit only one of its database."""
        fits = defaultdict(list)
        for found in self.lookup.find_tables(sorted({it for it in names if it.database})):
            is_shadowed = found.name.table.lower() in self._shadowed
            if not (is_shadowed and self.lookup.hides_qualified_names):
                fits[found.name].append(found)
            if not is_shadowed:
                fits[found.name._replace(schema="")].append(found)
        return {name: each[0] for name, each in fits.items() if len(each) == 1}

    def add_loads(self, loads: Iterable[tuple[TableName, str | None, datetime]]) -> None:
        """Each is a table, a path that it was loaded from, and when. The path is None where the log has lost it."""
        by_table: dict[TableName, dict[Location | None, datetime]] = defaultdict(dict)
        for name, url, ran in loads:
            if (files := files_at(url or "")) or url is None:
                by_table[name][files] = max(ran, by_table[name].get(files, ran))
        tables = self.find(by_table)
        for name, sources in by_table.items():
            if not (found := tables.get(name)):
                self._ctx.warn_count(_NO_TABLE)
            elif self.lookup.collects(found.name):
                fill = self.fill(f"copy into {found.name}", self.urn_of(found.name), max(sources.values()))
                fill.sources |= {files.urn: {} for files in sources if files}
                fill.unknown.add("lineage" if None in sources else "column_lineage")

    def add_unloads(self, unloads: Iterable[tuple[Logged, str]], dialect: str) -> None:
        """Each is the query whose rows were written, which must have its `last_run`, and the path."""
        into_buckets = ((logged, files) for logged, url in unloads if (files := files_at(url)))
        for some in chunks(into_buckets, _UNLOADS_AT_ONCE):
            queries = [
                Query(self._ctx, "an unload", it.sql, dialect, database=it.database or None, schema=it.schema or None)
                for it, _ in some
            ]
            tables = self.find(from_query(table) for query in queries for table in query.tables)
            for (logged, files), query in zip(some, queries, strict=True):
                assert logged.last_run
                self._add_unload(query, tables, files, logged.last_run)

    def _add_unload(self, query: Query, tables: dict[TableName, Found], files: Location, ran: datetime) -> None:
        linked = {table: found for table in query.tables if (found := tables.get(from_query(table)))}
        if not (is_linked := len(linked) == len(query.tables)):
            self._ctx.warn_count(_NO_TABLE)
        if any(self.lookup.collects(found.name) for found in linked.values()):
            fill = self.fill(f"unload to {files}", files.urn, ran)
            traced = query.column_lineage({table: found.columns for table, found in linked.items()}, runs_again=True)
            for table, found in linked.items():
                fill.read(self.urn_of(found.name), traced.get(table, {}))
            fill.unknown |= query.unknown if is_linked else {"lineage"}


def shadowed_in(parts: Iterable[dict[str, Any]]) -> list[str]:
    """For `Fills`, from the parts that were planned for a log of statements."""
    return next((part["shadowed"] for part in parts if "shadowed" in part), [])
