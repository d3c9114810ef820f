"""What a SQL query reads: its tables, the columns of theirs that it uses, and those that each of its own is made from.

    query = Query(ctx, view_urn, sql, "postgres", database="shop", schema="public")
    columns = query.column_lineage({table: column_names(table) for table in query.tables})
    edges = [Edge("derived_from", view_urn, urn_of(table), columns.get(table, {})) for table in query.tables]
    record.mark_unknown(*query.unknown)

SQL that cannot be understood raises nothing. It is a warning, and yields no table and no column, so edges
that are known some other way stay. What the SQL leaves open is left out and marked as unknown, never guessed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from meteor_tasks.plugin.lineage.sql import Known, Sql, in_order, named_columns
from meteor_tasks.sql.reference import TableRef, UnreadableSql
from meteor_tasks.sql.relations import Relation, TracedColumn

if TYPE_CHECKING:
    from meteor_tasks.sql.tracer import Tracer


class Query(Sql):
    """One `SELECT`, or a `CREATE ... AS SELECT`, that defines the entity `urn`."""

    _stops: Mapping[str, TableRef] = {}
    _behind: Mapping[TableRef, list[TableRef]] = {}

    def stop_at(self, ctes: Mapping[str, TableRef]) -> None:
        """From now on, takes each of these CTEs for the table that stands for it."""
        self._stops, self._tables = {name.lower(): table for name, table in ctes.items()}, None

    @property
    def behind(self) -> Mapping[TableRef, list[TableRef]]:
        """For each table of `stop_at`, the tables that its CTE reads."""
        if self._tables is None:
            self._find_tables()
        return self._behind

    def column_lineage(
        self, known: Known | Callable[[TableRef], Sequence[str]], names: Sequence[str] = (), *, runs_again: bool = False
    ) -> dict[TableRef, dict[str, Any]]:
        """The properties of the edge to each table: `{"columns": [{"name": "a", "from": ["b"]}], "uses": ["b", "c"]}`.

        `names` are the entity's own columns, if known. The result spells tables and columns as `known` and `names` do.
        A column that only filters, joins or sorts rows is no column's source, and is in `uses` alone. One that does
        both is in `filters` too. One that decides neither values nor rows is in `idle` too. An edge lacks `uses` unless
        all are certain.
        `known` may be a function that gives a table's columns. With that, or with none, one trace finds `tables` too.
        `runs_again` is for SQL that is no stored view, such as a dbt model. A `*` then uses only the columns that
        matter to the result, and those without which the SQL would still run are in `unnamed` too.
        """
        if self._is_parsed:
            with self._warning("column_lineage"):
                tracer = self._tracer({} if callable(known) else known)
                tracer.runs_again, tracer.look_up = runs_again, known if callable(known) else None
                rows = tracer.keep(self._rows(tracer))
                if callable(known) or not known:
                    self._tables, self._behind = in_order(tracer.uses), tracer.behind
                outputs = [({"name": name}, it) for name, it in _outputs(tracer, rows, names)]
                return self._edges(tracer, outputs, finds_idle=True)
        return {}

    def _read(self, sql: str) -> None:
        import meteor_tasks.sql.parsing as parsing

        *functions, last = parsing.split(sql, self._names) or [[]]
        if not last or not all(map(parsing.is_a_temporary_function, functions)):
            raise UnreadableSql("it is not one statement")
        self._header, tokens = parsing.without_header(last)
        self._query = parsing.parse(tokens, sql, self._names)
        # Calls are not followed, so a table that a function reads is hidden.
        pairs = (pair for function in functions for pair in pairwise(parsing.words_of(function)))
        self._hides_tables = any(first in ("FROM", "JOIN") and then not in ("UNNEST", "(") for first, then in pairs)

    def _traced_tables(self) -> Iterable[TableRef]:
        self._rows(tracer := self._tracer({}))
        self._behind = tracer.behind
        return tracer.uses

    def _rows(self, tracer: "Tracer") -> Relation:
        tracer.hides_tables = self._hides_tables
        rows = tracer.view(self._query, self._header)
        if not self._is_traced:
            self._is_traced = True
            self._note_hidden_tables(tracer)
        return rows

    def _tracer(self, known: Known) -> "Tracer":
        from meteor_tasks.sql.tracer import Tracer

        tracer = Tracer(self._names, known, self._defaults)
        tracer.stops = self._stops
        return tracer


def table_key(table: TableRef, dialect: str) -> TableRef:
    """Equal for two spellings of one table."""
    from meteor_tasks.sql.names import names_of

    return names_of(dialect).table_key(table)


def _outputs(tracer: "Tracer", rows: Relation, names: Sequence[str]) -> Iterator[tuple[str, TracedColumn | None]]:
    """Each column of the entity, with its name. The entity's own names win, since SQL leaves some columns unnamed."""
    key, placed = tracer.names.key, rows.placed()
    if not names:
        yield from named_columns(tracer, rows, ())
    elif len(placed) == len(rows.items) == len(names) and _agree(placed, [key(name) for name in names]):
        yield from zip(names, placed, strict=True)
    else:
        for name in names:
            found = rows.named(key(name))
            yield name, found[0] if len(found) == 1 else TracedColumn(name, key(name), tracer.member(rows, name))


def _agree(columns: list[TracedColumn], keys: list[str]) -> bool:
    """Whether the entity's columns are the query's, place by place. A server renames those that repeat a name."""
    own = [column.key for column in columns]
    return all(ours == theirs or not ours or own.count(ours) > 1 for ours, theirs in zip(own, keys, strict=True))
