"""The one extractor of SQL tables. It holds the policy, and asks a `Reader` for the facts."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import groupby
from typing import Any, ClassVar

from meteor_tasks.model.record import Edge, Record
from meteor_tasks.plugin.base import Part
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.errors import Denied, Gone, Inaccessible, PluginError
from meteor_tasks.plugin.lineage import Query
from meteor_tasks.plugin.lineage.calls import View
from meteor_tasks.plugin.missing import Missing
from meteor_tasks.plugin.parallel import chunks, in_halves
from meteor_tasks.plugin.tables.errors import NoLog
from meteor_tasks.plugin.tables.lineage import Lineage
from meteor_tasks.plugin.tables.linking import Lookup
from meteor_tasks.plugin.tables.model import Defaults, Span, Table, TableName, from_query, to_query
from meteor_tasks.plugin.tables.query_log import log_parts, query_records, usage_profile
from meteor_tasks.plugin.tables.reader import Reader
from meteor_tasks.plugin.tables.records import (
    derivations,
    inheritance,
    properties_of,
    references,
    unknown_of,
    with_callees,
)
from meteor_tasks.plugin.tables.routines import Routines, routine_urn
from meteor_tasks.plugin.tables.selecting import Selecting
from meteor_tasks.plugin.tables.sources import Sources

#: How many databases' routines share a part, where one connection sees them all.
_DATABASES_OF_ROUTINES = 50
#: With fewer, a second process would seldom make up for its start.
_MANY_TABLES = 1500


class TablesExtractor(Selecting):
    """Selects tables, cuts them into parts, makes their records and confirms removals. A subclass gives `reader`."""

    #: Whether one connection sees every database, so that many small ones can share a part.
    parts_cross_databases: ClassVar[bool] = False
    #: Whether the reader has `names_in`, so that each part lists its own tables. If not, a part carries their names.
    lists_spans: ClassVar[bool] = False
    #: Whether a reader can start in the middle of a database. If not, one part reads it all, `part_size` at a time.
    cuts_databases: ClassVar[bool] = True
    #: The `source` of its tables, where Meteor spells that otherwise than the `source` of their edges.
    entity_source: ClassVar[str] = ""

    edges = {"references": "table → table", "derived_from": "view → table"}

    def reader(self, ctx: Context) -> AbstractContextManager[Reader]:
        """A new one for each piece of work. A `Reader` is its own context manager."""
        return Reader(ctx, self.config)

    # Listing, and cutting into parts.

    def parts(self, ctx: Context) -> list[Part]:
        names = list(filter(self.wants, self.names(ctx)))
        self.selection.require_matches()
        spans = list(self._spans(names))
        parts = [span._replace(names=None if self.lists_spans else span.names).as_part() for span in spans]
        for part, span in zip(parts, spans, strict=True):
            part["size"] = len(span.names or ())
        if self.config.get("query_log") or (self._reads_routines and "procedure" in self.entities):
            parts += self._log_parts(ctx, {name.table.lower() for name in names})
        if self.config.get("usage") and spans and (profiles := self._usage(ctx)) is not None:
            for part, span in zip(parts, spans, strict=False):
                part["usage"] = {self.urn(ctx, name): profiles[name] for name in span.names or () if name in profiles}
        return parts

    def are_heavy(self, parts: list[Part]) -> bool:
        """A listing does not tell which tables are views, and tracing 500 of those takes about a second."""
        tables = sum(part.get("size", 0) for part in parts if isinstance(part, dict))
        return tables >= _MANY_TABLES and self.config["column_lineage"]

    def names(self, ctx: Context) -> Iterable[TableName]:
        """Every table of the databases and schemas that it `enters`, a database at a time."""
        with self.reader(ctx) as reader:
            for database, reason in sorted(reader.closed_databases().items()):
                if self.enters(database):
                    self.skip(ctx, TableName(database, "", ""), Denied(reason))
            yield from self.listing(ctx, reader, reader.databases())

    def listing(self, ctx: Context, reader: Reader, databases: Iterable[str]) -> Iterator[TableName]:
        """The tables of these databases, in order. What cannot be listed is reported and skipped."""
        entered = list(filter(self.enters, sorted(set(databases))))
        for some in chunks(entered, 1) if self.has_schemas else [entered]:
            yield from self._names_of(
                ctx, reader, [place for each in some for place in self._places(ctx, reader, each)]
            )

    def skip(self, ctx: Context, place: TableName, error: PluginError) -> None:
        """Report a database or a schema that was not read. It fails the run if it is broken, or the recipe names it."""
        what = f"{self.levels[bool(place.schema)].removesuffix('s')} {place}"
        is_named = self.selection.names(*place[:2]) if place.schema else self.is_named(place.database)
        if is_named or not isinstance(error, Denied | Gone):
            ctx.skip(what, error)
        else:
            ctx.warn(f"{what} was not read: {error}", spare=self.urn_prefixes(ctx, place))

    def _places(self, ctx: Context, reader: Reader, database: str) -> list[TableName]:
        try:
            schemas = sorted(set(reader.schemas(database))) if self.has_schemas else [""]
        except Inaccessible as error:
            self.skip(ctx, TableName(database, "", ""), error)
            return []
        return [TableName(database, it, "") for it in schemas if not it or self.enters_schema(database, it)]

    def _names_of(self, ctx: Context, reader: Reader, places: list[TableName]) -> Iterator[TableName]:
        failed: dict[TableName, PluginError] = {}
        for chunk in chunks(places, reader.places_at_once):
            for some, names in in_halves(lambda some: list(reader.names(some)), chunk, Inaccessible):
                if isinstance(names, PluginError):
                    failed[some[0]] = names
                elif self.lists_spans:
                    yield from names
                else:
                    # A server that ignores case also answers for a schema whose name differs only in that.
                    asked = {place[:2] for place in some}
                    yield from sorted(name for name in set(names) if name[:2] in asked)
        if self.has_schemas and failed and len(failed) == len(places) and self.is_named(places[0].database):
            failed = {TableName(places[0].database, "", ""): failed[places[0]]}
        for place, error in failed.items():
            self.skip(ctx, place, error)

    def _spans(self, names: list[TableName]) -> Iterator[Span]:
        for database, own in groupby(names, lambda name: "" if self.parts_cross_databases else name.database):
            pieces = list(chunks(own, self.config["part_size"] if self.cuts_databases else len(names)))
            ends = [None, *(piece[0] for piece in pieces[1:]), None]
            yield from (Span(database, ends[n], ends[n + 1], piece) for n, piece in enumerate(pieces))

    # Reading.

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        if "start" not in part:
            yield from self._log_records(ctx, part)
            return
        for table in self.read(ctx, Span.of(part)):
            record = self.record(ctx, table)
            if "usage" in part:
                used = part["usage"].get(record.entity.urn, {"usage_count": 0})
                record.entity.properties.setdefault("profile", {}).update(used)
            yield record

    def read(self, ctx: Context, span: Span) -> Iterator[Table]:
        """The tables of the span that it `wants`, in the order of `names`.

        The reader is closed before the first of them, or, where a database is not cut, before the last `part_size`.
        """
        with self.reader(ctx) as reader:
            names = span.names or list(filter(self.wants, self._names_in(ctx, reader, span)))
            *earlier, last = [names] if self.cuts_databases or not names else chunks(names, self.config["part_size"])
            for some in earlier:
                yield from self._read_some(ctx, reader, some)
            tables = self._read_some(ctx, reader, last)
        yield from tables

    def parse(self, ctx: Context, view: Table) -> Query:
        if view.query is None:
            database, schema, dialect = view.defaults or Defaults(*view.name[:2])
            urn, dialect = self.urn(ctx, view.name), dialect or self.dialect
            kind = partial(View, results=view.lineage.offered) if view.lineage else Query
            view.query = kind(ctx, urn, view.sql, dialect, database=database or None, schema=schema or None)
        return view.query

    def record(self, ctx: Context, table: Table) -> Record:
        urn, urn_of = self.urn(ctx, table.name), partial(self.urn, ctx)
        reads, traced = self._reads(ctx, table), None
        if (reads or table.lineage) and table.sql and self.config["column_lineage"]:
            known = {to_query(name): table.read_columns.get(name, []) for name in reads}
            names = [column["name"] for column in table.columns]
            runs_again = self._service.views_run_again and table.kind == "view"
            traced = self.parse(ctx, table).column_lineage(known, names, runs_again=runs_again)
        edges = derivations(urn, table, reads, traced or {}, urn_of)
        if table.lineage:
            edges = with_callees(table, table.lineage, edges, traced)
        elif table.calls:
            table.unknown.add("lineage")
            ctx.warn_count("views call functions, whose tables were not looked for, since column_lineage is off")
        edges = references(urn, table, urn_of) + inheritance(urn, table, urn_of) + edges
        edges += [Edge("calls", urn, routine_urn(ctx, from_query(it.name), it.signature or "")) for it in table.needs]
        record = ctx.record(urn, "table", table.name.table, properties_of(table), edges, table.description)
        if self.entity_source:
            record.entity.source = self.entity_source
            for edge in record.edges:
                edge.source = ctx.service
        return record.mark_unknown(*unknown_of(table))

    def _names_in(self, ctx: Context, reader: Reader, span: Span) -> Iterable[TableName]:
        try:
            return reader.names_in(span)
        except Inaccessible as error:
            self.skip(ctx, TableName(span.database, "", ""), error)
            return []

    def _read_some(self, ctx: Context, reader: Reader, names: list[TableName]) -> Iterator[Table]:
        """It has asked the reader all that it needs by the time that it returns."""
        # One table that cannot be read may fail the question about all, so each half is then tried alone.
        tables = self._described(ctx, reader, list(in_halves(reader.describe, names, Inaccessible)))
        if reader.has_routines and self._reads_routines:
            tables = self._with_callees(ctx, reader, list(tables))
        if not reader.knows_what_views_read:
            tables = self._with_sources(ctx, reader, list(tables))
        return tables

    def _described(self, ctx: Context, reader: Reader, answers: list[tuple[list[TableName], Any]]) -> Iterator[Table]:
        for some, answer in answers:
            for name in some:
                found = answer if isinstance(answer, PluginError) else answer.get(name)
                if isinstance(found, Table):
                    self._mark_unknown(ctx, reader, found)
                    yield found
                elif found is None or isinstance(found, Gone):
                    ctx.warn(f"{name} was dropped during the run", spare=self.urn(ctx, name))
                elif isinstance(found, Denied):
                    ctx.warn(f"{name} was not read: {found}", spare=self.urn(ctx, name))
                else:
                    ctx.skip(f"table {name}", found)

    def _mark_unknown(self, ctx: Context, reader: Reader, table: Table) -> None:
        if table.kind.endswith("view") and not table.sql and table.reads is None:
            table.unknown.add("lineage")
            ctx.warn(f"no lineage was read for {table.name}: {reader.why_no_sql}")
        if table.why_columns_unknown or not (table.columns or reader.has_empty_tables):
            table.unknown.add("columns")
        if table.why_columns_unknown:
            what = "not all columns" if table.columns else "no columns"
            ctx.warn(f"{what} were read for {table.name}: {table.why_columns_unknown}", spare=self.urn(ctx, table.name))

    def _reads(self, ctx: Context, table: Table) -> list[TableName]:
        if table.reads is not None:
            return table.reads
        return [from_query(read) for read in self.parse(ctx, table).tables] if table.sql else []

    def _with_callees(self, ctx: Context, reader: Reader, tables: list[Table]) -> Iterator[Table]:
        routines = Routines(ctx, self._service, self._lookup(reader))
        routines.fetch(call for table in tables for call in table.calls)
        for view in (table for table in tables if table.calls):
            view.lineage = Lineage(self.urn(ctx, view.name))
            routines.resolve(view.lineage, view.calls)
            routines.trace()
            view.lineage.offer_traced_results()
        return (tables.pop(0) for _ in range(len(tables)))

    def _with_sources(self, ctx: Context, reader: Reader, tables: list[Table]) -> Iterator[Table]:
        views = [table for table in tables if table.sql]
        unresolved = [(view, self.parse(ctx, view)) for view in views if view.defaults and view.reads is None]
        Sources(ctx, reader, self.has_schemas, self.may_list).resolve(unresolved)
        if self.config["column_lineage"]:
            self._add_read_columns(ctx, reader, views)
        # A view's parsed SQL is large, so let go of each table once it has become a record.
        return (tables.pop(0) for _ in range(len(tables)))

    def _add_read_columns(self, ctx: Context, reader: Reader, views: list[Table]) -> None:
        sources = [{read: view.reported_as.get(read, read) for read in self._reads(ctx, view)} for view in views]
        wanted = sorted({name for each in sources for name in each.values() if self.wants(name)})
        known = reader.columns(wanted) if wanted else {}
        for view, each in zip(views, sources, strict=True):
            view.read_columns = {read: list(known.get(name, ())) for read, name in each.items()}

    # Routines, the query log and usage. The last two are read once, while planning.

    def _log_parts(self, ctx: Context, bare_names: set[str]) -> list[Part]:
        with self.reader(ctx) as reader:
            databases = sorted(filter(self.enters, set(reader.databases()))) if reader.has_routines else []
            try:
                has_log = self.config.get("query_log")
                queries = log_parts(ctx, self._service, reader.logged(self.enters), bare_names) if has_log else []
            except NoLog as error:
                raise NoLog(f"query_log: {error}") from None
        groups = chunks(databases, _DATABASES_OF_ROUTINES if self.parts_cross_databases else 1)
        return [{"routines": first, "also": rest} for first, *rest in groups] + queries

    def _log_records(self, ctx: Context, part: Part) -> list[Record]:
        with self.reader(ctx) as reader:
            if "queries" in part:
                return list(query_records(ctx, self._service, self._lookup(reader), part))
            databases = [part["routines"], *part.get("also", ())]
            return [record for database in databases for record in self._routine_records(ctx, reader, database)]

    def _routine_records(self, ctx: Context, reader: Reader, database: str) -> Iterable[Record]:
        try:
            routines = [*reader.routines(database), *reader.attached(database)]
        except Inaccessible as error:
            self.skip(ctx, TableName(database, "", ""), error)
            return []
        return Routines(ctx, self._service, self._lookup(reader)).records(routines)

    def _lookup(self, reader: Reader) -> Lookup:
        routines = reader.routines if reader.has_routines else None
        return Lookup(reader.find_tables, self.collects, reader.hides_qualified_names, routines)

    def _usage(self, ctx: Context) -> dict[TableName, dict[str, Any]] | None:
        try:
            with self.reader(ctx) as reader:
                if (reads := reader.usage()) is not None:
                    return {name: usage_profile(usage_count=count, last_used=last) for name, count, last in reads}
        except NoLog as error:
            ctx.warn(f"usage: tables have no usage_count or last_used, since {error}")
        return None

    # Removals.

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        tables, routines = (
            {name: urn for urn in missing if (name := self.name_in(ctx, urn, kind)).table}
            for kind in ("table", "procedure")
        )
        with self.reader(ctx) as reader:
            reasons = reader.why_keep_each(names) if (names := sorted(tables)) else ()
            answers = [(tables[name], reason) for name, reason in zip(names, reasons, strict=True)]
            answers += [(urn, reader.why_keep_routine(name)) for name, urn in routines.items()]
            answers += [(urn, reader.why_keep_attached(*it)) for urn in missing if (it := self.attached_in(ctx, urn))]
        for urn, reason in answers:
            if reason:
                missing.keep(urn, reason)
