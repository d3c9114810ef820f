"""The shortcut for a reader that is made of queries on the server's catalog."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter
from typing import Any, ClassVar

from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.errors import Denied, Gone, PluginError, Transient
from meteor_tasks.plugin.parallel import chunks, in_halves
from meteor_tasks.plugin.tables.catalog_rows import to_column, to_foreign_keys, to_indexes, to_table, to_target
from meteor_tasks.plugin.tables.dbapi import dbapi_session
from meteor_tasks.plugin.tables.errors import TooMuch
from meteor_tasks.plugin.tables.extractor import TablesExtractor
from meteor_tasks.plugin.tables.linking import Found
from meteor_tasks.plugin.tables.model import Column, Table, TableName
from meteor_tasks.plugin.tables.queries import Ask, Execute, Row, Syntax
from meteor_tasks.plugin.tables.reader import Reader

_TABLE_OF = itemgetter("table_schema", "table_name")


class CatalogExtractor(TablesExtractor):
    """A subclass gives `connect`, `classify` and its queries, and overrides any step in which its server differs.

    docs/plugin-examples/sql-queries.md has an example, with each query's blanks and columns.
    """

    DATABASES: ClassVar[str]
    SCHEMAS: ClassVar[str]
    NAMES: ClassVar[str]
    TABLES: ClassVar[str]
    COLUMNS: ClassVar[str]
    PRIMARY_KEYS: ClassVar[str] = ""
    FOREIGN_KEYS: ClassVar[str] = ""
    INDEXES: ClassVar[str] = ""
    #: What each view reads. Without this query, that is parsed out of the view's SQL.
    READS: ClassVar[str] = ""
    #: The tables called `{tables}` in all schemas of `{database}`. See `Reader.namesakes`.
    NAMESAKES: ClassVar[str]

    syntax: ClassVar[Syntax] = Syntax()
    #: The most tables or schemas that one query names.
    names_at_once: ClassVar[int] = 500
    #: Whether `SCHEMAS` and `NAMES` also list what the account may not read, so that what they lack is gone.
    hides_nothing: ClassVar[bool] = False

    def reader(self, ctx: Context) -> "QueryReader":
        """Return a subclass to give the rest of what a `Reader` may, such as `why_keep`."""
        return QueryReader(ctx, self)

    # The connection.

    def connect(self, ctx: Context) -> Any:
        """A DB-API connection, on which a failed query does not spoil the next. It gives up after `connect_timeout`."""
        raise NotImplementedError("a CatalogExtractor needs `connect`, or a `session` of its own")

    def classify(self, error: Exception) -> PluginError | None:
        """What a driver's error means: `Transient`, `Permanent`, `Denied`, `Full` or `TooMuch`. None for a bug."""
        return None

    def interrupter(self, cursor: Any) -> AbstractContextManager[Callable[[], object] | None]:
        """Gives a function that makes the cursor's query fail. Without one, the driver must enforce `timeout`."""
        return nullcontext()

    def timeouts(self) -> tuple[float, float]:
        """The seconds that a login and a query may take."""
        return self.config["connect_timeout"], self.config["timeout"]

    def session(self, ctx: Context) -> AbstractContextManager[Execute]:
        """Override it for a driver that is not DB-API. It then sets its own deadlines and classifies its own errors."""
        return dbapi_session(ctx, partial(self.connect, ctx), self.classify, self.interrupter, self.timeouts())

    @contextmanager
    def connected(self, ctx: Context) -> Iterator[Ask]:
        with self.session(ctx) as execute:
            yield Ask(execute, self.syntax)

    # The steps that a subclass may override.

    def databases(self, ctx: Context, ask: Ask) -> Iterable[str]:
        return ask.column(self.DATABASES)

    def schemas(self, ask: Ask, database: str) -> Iterable[str]:
        return ask.column(self.SCHEMAS, database=database)

    def tables(self, ctx: Context, ask: Ask, names: list[TableName]) -> dict[TableName, Table]:
        """Those of the sorted `names` that still exist, with all that the queries say of them."""
        tables = {name: self.table(name, rows[0]) for name, rows in self.select(ask, self.TABLES, names).items()}
        names = sorted(tables)
        views = [name for name in names if tables[name].kind.endswith("view")]
        stored = [name for name in names if not tables[name].kind.endswith("view")]
        for name, columns in self.columns(ask, names).items():
            tables[name].columns = columns
        for name, rows in self.select(ask, self.PRIMARY_KEYS, stored).items():
            tables[name].primary_key = [row["column_name"] for row in rows]
        for name, rows in self.select(ask, self.FOREIGN_KEYS, stored).items():
            tables[name].foreign_keys = to_foreign_keys(name, rows)
        for name, rows in self.select(ask, self.INDEXES, names).items():
            tables[name].indexes = to_indexes(rows)
        if self.READS:
            reads = self.select(ask, self.READS, views)
            for name in views:
                tables[name].reads = [to_target(name, row) for row in reads.get(name, ())]
                if not tables[name].sql:
                    tables[name].unknown.add("lineage")
        return tables

    def columns(self, ask: Ask, names: list[TableName]) -> dict[TableName, list[Column]]:
        return {name: list(map(self.column, rows)) for name, rows in self.select(ask, self.COLUMNS, names).items()}

    def table(self, name: TableName, row: Row) -> Table:
        return to_table(name, row)

    def column(self, row: Row) -> Column:
        return to_column(row)

    def select(self, ask: Ask, query: str, names: list[TableName]) -> dict[TableName, list[Row]]:
        """The rows that a query gives for each of the sorted `names`, in the order of their `ordinal_position`."""
        found: dict[TableName, list[Row]] = defaultdict(list)
        for some, rows in _answers(self, ask, query, names if query else []):
            # The query's lists of schemas and of tables also match pairs that were not asked for.
            asked = set(some)
            for (schema, table), own in groupby(rows, _TABLE_OF):
                if (name := _name(self, some[0].database, schema, table)) in asked:
                    found[name] += own
        for rows in found.values():
            rows.sort(key=lambda row: int(row.get("ordinal_position") or 0))
        return dict(found)


class QueryReader(Reader):
    """Answers with a `CatalogExtractor`'s queries. It connects when it is first asked."""

    places_at_once = 10_000

    def __init__(self, ctx: Context, queries: CatalogExtractor) -> None:
        super().__init__(ctx, queries.config)
        self.queries, self.hides_nothing = queries, queries.hides_nothing
        self._schemas: dict[str, list[str]] = {}

    @cached_property
    def ask(self) -> Ask:
        return self.resources.enter_context(self.queries.connected(self.ctx))

    def databases(self) -> Iterable[str]:
        return self.queries.databases(self.ctx, self.ask)

    def schemas(self, database: str) -> list[str]:
        if database not in self._schemas:
            self._schemas[database] = list(self.queries.schemas(self.ask, database))
        return self._schemas[database]

    def names(self, places: list[TableName]) -> list[TableName]:
        # Tables are listed only once, so the blank that the manual of 0.2.0 has for one part's names is always true.
        answers = _answers(self.queries, self.ask, self.queries.NAMES.replace("{in_span}", "1 = 1"), places)
        return [_name(self.queries, some[0].database, *_TABLE_OF(row)) for some, rows in answers for row in rows]

    def describe(self, names: list[TableName]) -> dict[TableName, Table]:
        try:
            return self.queries.tables(self.ctx, self.ask, names)
        except (Denied, Gone) as error:
            raise Transient(f"a schema was dropped or closed while it was read: {error}") from error

    def columns(self, names: list[TableName]) -> dict[TableName, list[str]]:
        found: dict[TableName, list[str]] = {}
        for some in _one_query_each(self.queries, names):
            # A view may read a database that the account may not.
            for _, answer in in_halves(self._columns_in, _by_database(some), Denied, Gone):
                if not isinstance(answer, PluginError):
                    found |= {name: [column["name"] for column in own] for name, own in answer.items()}
        return found

    def namesakes(self, database: str, tables: list[str]) -> Iterator[TableName]:
        for some in chunks(tables, self.queries.names_at_once):
            for row in self.ask(self.queries.NAMESAKES, database=database, tables=some):
                yield _name(self.queries, database, *_TABLE_OF(row))

    def find_tables(self, names: list[TableName]) -> list[Found]:
        places = set()
        for own in _by_database(names):
            with suppress(Denied, Gone):
                schemas = self.schemas(own[0].database) if self.queries.has_schemas else [""]
                places |= {it._replace(schema=schema) for it in own for schema in schemas if it.schema in ("", schema)}
        return [Found(*each) for each in self.columns(sorted(places)).items()]

    def _columns_in(self, databases: list[list[TableName]]) -> dict[TableName, list[Column]]:
        return self.queries.columns(self.ask, [name for names in databases for name in names])


def _answers(
    queries: CatalogExtractor, ask: Ask, query: str, names: list[TableName]
) -> Iterator[tuple[list[TableName], list[Row]]]:
    """Ask about many names at once, or about each half while the server finds that too much."""
    for together in _one_query_each(queries, names):
        for chunk in chunks(together, queries.names_at_once):
            for some, rows in in_halves(lambda some: ask(query, **_blanks(some)), chunk, TooMuch):
                if isinstance(rows, PluginError):
                    raise rows
                yield some, rows


def _one_query_each(queries: CatalogExtractor, names: list[TableName]) -> list[list[TableName]]:
    return [names] if queries.parts_cross_databases and not queries.has_schemas else _by_database(names)


def _name(queries: CatalogExtractor, database: str, holder: str, table: str) -> TableName:
    return TableName(database, holder, table) if queries.has_schemas else TableName(holder, "", table)


def _holder(name: TableName) -> str:
    """A table's `table_schema`: its schema or, on a server without schemas, its database."""
    return name.schema or name.database


def _blanks(names: list[TableName]) -> dict[str, Any]:
    return {
        "database": names[0].database,
        "schemas": sorted(set(map(_holder, names))),
        "tables": sorted({name.table for name in names}),
        "pairs": [(_holder(name), name.table) for name in names],
    }


def _by_database(names: list[TableName]) -> list[list[TableName]]:
    return [list(own) for _, own in groupby(names, lambda name: name.database)]
