"""What a query and a script share: reading SQL within limits, and turning what was traced into edges' properties."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from marshmallow import fields

from meteor_tasks.model.record import Unknown
from meteor_tasks.plugin.context import Context
from meteor_tasks.sql.reference import TableRef, UnreadableSql
from meteor_tasks.sql.relations import PICKS, UNKNOWN, Origin, Relation, TracedColumn

if TYPE_CHECKING:
    from meteor_tasks.sql.sources import Sources

MAX_SQL_LENGTH = 2**20

#: For each table, all its columns in order. Leave out, or leave empty, a table whose columns are not known.
Known = Mapping[TableRef, Sequence[str]]


def column_lineage_field(
    doc: str = "Say on each `derived_from` edge which columns it uses, and for what.",
) -> fields.Boolean:
    """The `column_lineage` key."""
    return fields.Boolean(load_default=True, metadata={"doc": doc})


class Sql:
    """`dialect` is a service, or sqlglot's name for a dialect; one that sqlglot lacks is read as standard SQL.

    `database` and `schema` complete the names that leave them out, and are spelt as the server stores them.
    `label` says in warnings which of the entity's queries this is, and `why_untraced` why a column may be unknown.
    With None for `ctx` it gives no warnings, and `unknown` still says what is missing.
    """

    def __init__(
        self,
        ctx: Context | None,
        urn: str,
        sql: str,
        dialect: str,
        *,
        database: str | None = None,
        schema: str | None = None,
        label: str = "",
        why_untraced: str = "the columns of a table that it reads are not known, or a name in it is ambiguous",
    ) -> None:
        # sqlglot is slow to import, so only methods import what needs it.
        from meteor_tasks.sql.names import names_of

        self._ctx, self._urn, self._why_untraced = ctx, urn, why_untraced
        self._subject = f"{label} of {urn}" if label else urn
        self._names, self._defaults = names_of(dialect), TableRef(database, schema, "")
        self._tables: list[TableRef] | None = None
        self._unknown: set[Unknown] = set()
        self._is_parsed = self._is_traced = False
        with self._warning("lineage"):
            if len(sql) > MAX_SQL_LENGTH:
                raise UnreadableSql(f"its SQL is longer than the limit of {MAX_SQL_LENGTH:,} characters")
            self._read(sql)
            self._is_parsed = True

    @property
    def tables(self) -> list[TableRef]:
        """The tables and views read, once each and sorted, and spelt as the server stores them if SQL shows how."""
        if self._tables is None:
            self._find_tables()
        return self._tables or []

    @property
    def parsed(self) -> bool:
        if not self._is_traced:
            self._find_tables()
        return self._is_parsed

    @property
    def unknown(self) -> set[Unknown]:
        """What could not be worked out, for `Record.mark_unknown`."""
        if not self._is_traced:
            self._find_tables()
        return self._unknown

    def _find_tables(self) -> None:
        """It takes a trace of its own, which a caller who knows the tables already does not pay for."""
        if self._is_parsed:
            self._is_parsed = False
            with self._warning("lineage"):
                self._tables, self._is_parsed = in_order(self._traced_tables()), True
        self._is_traced = True

    def _read(self, sql: str) -> None:
        raise NotImplementedError

    def _traced_tables(self) -> Iterable[TableRef]:
        raise NotImplementedError

    def _note_hidden_tables(self, tracer: "Sources") -> None:
        if tracer.hides_tables:
            self._unknown.add("lineage")
            self._count("queries may use more tables than were found, through a function, a file or dynamic SQL")

    def _edges(
        self,
        tracer: "Sources",
        outputs: Iterable[tuple[dict[str, str], TracedColumn | None]],
        *,
        finds_idle: bool = False,
    ) -> dict[TableRef, dict[str, Any]]:
        """`outputs` has each column with the keys that name it on an edge. None stands for unknown columns.

        `finds_idle` promises that whatever else matters has gone through the tracer's `decide` or `keep`.
        """
        columns: dict[TableRef, list[dict[str, Any]]] = {}
        deciding, live, is_complete = set(tracer.deciding), tracer.deciding | tracer.kept, not tracer.doubtful
        for label, column in outputs:
            origins = column.value.origins if column else UNKNOWN
            live |= origins
            is_complete &= None not in origins
            picking = [it for it in origins if it and it[2:] == (PICKS,)]
            sources = _by_table(origins.difference(picking) if picking else origins)
            deciding.update([it for it in picking if it[1] not in sources.get(it[0], ())])
            for table, names in sources.items():
                columns.setdefault(table, []).append(item := {**label, "from": sorted(names)})
                if counted := [name for name in item["from"] if (table, name) not in origins]:
                    item["counted"] = counted
        deciding_in, live_in, edges = _by_table(deciding), _by_table(live), {}
        for table, used in tracer.uses.items():
            edge: dict[str, Any] = {"columns": columns[table]} if table in columns else {}
            needed, mattering = set(used.values()), live_in.get(table, set())
            if table not in tracer.doubtful:
                # An unknown value may have been made from a column that seems to be idle.
                idle = needed - mattering if finds_idle and None not in live else set()
                edge |= {"uses": sorted(needed | mattering)} | _listed({"idle": idle, "unnamed": mattering - needed})
            passed_on = {name for it in columns.get(table, ()) for name in it["from"]}
            edges[table] = edge | _listed({"filters": passed_on.intersection(deciding_in.get(table, ()))})
        if not is_complete:
            self._unknown.add("column_lineage")
            self._count(f"queries have columns that could not be traced: {self._why_untraced}")
        return {table: properties for table, properties in edges.items() if properties}

    @contextmanager
    def _warning(self, lost: Unknown) -> Iterator[None]:
        from meteor_tasks.sql.parsing import guarded

        try:
            with guarded():
                yield
        except UnreadableSql as reason:
            # If not even its tables can be found, that has been reported, and says it all.
            if lost == "lineage" or self.parsed:
                self._unknown.add(lost)
                self._report(lost.replace("_", " "), reason)

    def _report(self, lost: str, reason: UnreadableSql) -> None:
        if self._ctx:
            self._ctx.warn(f"no {lost} was read from the SQL of {self._subject}: {reason}", spare=self._urn)

    def _count(self, words: str) -> None:
        if self._ctx:
            self._ctx.warn_count(words)


def named_columns(tracer: "Sources", rows: Relation, names: Sequence[str]) -> Iterator[tuple[str, TracedColumn | None]]:
    spelt = {tracer.names.key(name): name for name in names}
    for item in rows.items:
        if isinstance(item, TracedColumn) and len(rows.named(item.key)) == 1:
            yield spelt.get(item.key, item.name), item
        elif not isinstance(item, TracedColumn) or item.value.origins:
            yield "", None


def in_order(tables: Iterable[TableRef]) -> list[TableRef]:
    return sorted(tables, key=lambda table: tuple(name or "" for name in table))


def _by_table(origins: Iterable[Origin]) -> dict[TableRef, set[str]]:
    names: dict[TableRef, set[str]] = {}
    for origin in filter(None, origins):
        names.setdefault(origin[0], set()).add(origin[1])
    return names


def _listed(names: dict[str, set[str]]) -> dict[str, Any]:
    return {key: sorted(some) for key, some in names.items() if some}
