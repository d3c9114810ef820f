"""What the statements of a logged query or of a routine read, write and call."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from meteor_tasks.model.record import present
from meteor_tasks.plugin.lineage.calls import Call, Results, calls_among
from meteor_tasks.plugin.lineage.sql import MAX_SQL_LENGTH, Known, Sql, in_order, named_columns
from meteor_tasks.sql.reference import TableRef, UnreadableSql

if TYPE_CHECKING:
    from sqlglot.tokenizer_core import Token

    from meteor_tasks.sql.names import Names
    from meteor_tasks.sql.variables import RoutineTracer

#: What each run of dbt adds to the name of a table that it builds aside.
DBT_SUFFIX = re.compile(r"(?i)(?<=__dbt_tmp)[\d_]+")
#: The `into` of a column that a routine returns.
RESULT = TableRef(None, None, "")


class Frame(NamedTuple):
    """What the server knows about some statements, beyond their text."""

    #: By name, the variables that hold one row of a table, as NEW does, and a trigger's transition tables. The table
    #: is None in a function that any trigger may run.
    records: Mapping[str, TableRef | None] = {}
    transitions: Mapping[str, TableRef | None] = {}
    #: The columns that it returns. Empty if its query names them, and None if it returns nothing.
    results: Sequence[str] | None = None
    #: The table whose type of row it returns.
    result_table: TableRef | None = None
    #: Whether its last statement gives its result, as in a function of PostgreSQL's language `sql`.
    returns_last: bool = False
    callees: Results = {}
    #: For a logged statement: the tables whose columns may have moved since it ran.
    reshaped: Collection[TableRef] | None = None


class Script(Sql):
    """Statements that fill tables, with `;` between them. Call `trace` with the columns of the `tables` it names.

    A temporary table that it makes stands for what it was filled from. A statement that cannot be parsed makes the
    lineage unknown, and the others still count.
    """

    _is_routine: ClassVar[bool] = False
    #: The tables that it takes rows from, and those that it fills. `trace` sets them.
    reads: Sequence[TableRef] = ()
    writes: Sequence[TableRef] = ()
    #: Each table that it changes in any way, with the properties of the `generates` edge. `trace` sets them too.
    changes: Mapping[TableRef, dict[str, Any]] = {}
    #: The columns that it returns, if `trace` found where they all come from.
    results: Sequence[str] | None = None
    calls: Sequence[Call] = ()
    #: The statements that were parsed, with `?` for each literal and no comment.
    text = ""

    def trace(
        self, known: Known, parameters: Sequence[str] = (), frame: Frame | None = None
    ) -> dict[TableRef, dict[str, Any]]:
        """As `Query.column_lineage`, for the tables that it reads. Each column's `into` is a table that it writes."""
        if self.parsed:
            with self._warning("lineage"):
                tracer = self._traced(known, parameters, frame := frame or Frame(), is_final=True)
                outputs: list[Any] = [
                    ({"name": name, "into": table}, column)
                    for table, rows in tracer.written.items()
                    for name, column in named_columns(tracer, tracer.keep(rows), tracer.columns_of(table))
                ]
                outputs += [({}, None)] if tracer.may_have_missed_rows and tracer.written else []
                result = None if frame.results is None else tracer.result(frame.results, frame.result_table)
                if result and not self._found.returns_variables:
                    self.results = [column.name for column in result.columns()]
                    outputs += [({"name": column.name, "into": RESULT}, column) for column in result.columns()]
                self._note_hidden_tables(tracer)
                return self._sorted_out(tracer, self._edges(tracer, outputs))
        return {}

    def _sorted_out(self, tracer: "RoutineTracer", edges: dict[TableRef, Any]) -> dict[TableRef, dict[str, Any]]:
        """The target of an UPDATE is read only if a value moves from one of its columns to somewhere else."""
        reads = {
            table: edge
            for table, edge in edges.items()
            if table in tracer.inputs
            or any((it["into"], [it["name"]]) != (table, it["from"]) for it in edge.get("columns", ()))
        }
        self.reads, self.writes = in_order({*tracer.inputs, *reads} - tracer.results), in_order(tracer.written)
        self.changes = changes = {table: present(events=sorted(events)) for table, events in tracer.events.items()}
        for table, properties in changes.items():
            is_read = table in self.reads
            if (filled := tracer.written_columns(table)) is not None and (is_read or table not in tracer.doubtful):
                properties["writes"] = sorted({*filled, *(() if is_read else tracer.uses.get(table, {}).values())})
            properties |= present(
                conflict_keys=tracer.conflict_keys.get(table),
                conflict_constraints=tracer.conflict_constraints.get(table),
                by_position=self._is_routine and table in tracer.filled_by_position,
            )
            if self._is_routine and (inserted := tracer.inserted_columns(table)) is not None:
                properties["inserts"] = inserted
        for table in tracer.by_position.intersection(reads) if self._is_routine else ():
            reads[table]["by_position"] = True
        return reads

    def _read(self, sql: str) -> None:
        from meteor_tasks.sql.redaction import VALUE, redacted
        from meteor_tasks.sql.row_fields import indirect_fields
        from meteor_tasks.sql.statements import Statements
        from meteor_tasks.sql.variables import fields_named

        self._found = found = Statements(self._names)
        found.read(sql, is_routine=self._is_routine)
        self._statements: list[tuple[Any, Any, set[str]]] = []
        self._fields = indirect_fields(found) if self._is_routine and found.is_plpgsql else []
        texts, named = [], fields_named(found, self._fields)
        for place, tokens in enumerate(found.plain):
            if statement := self._parse(tokens, sql):
                self._statements.append((statement, into := found.into.get(place, []), named(into, place)))
                texts.append(redacted(tokens, self._names).replace(VALUE, "?"))
        implied = ((self._parse(tokens, sql), into, named(into, -1)) for tokens, into in found.implied)
        self._implied = [it for it in implied if it[0]]
        self.text, self.calls = ";\n".join(texts), calls_among(found.pieces, self._names, self._defaults.database)
        found.plain, found.pieces, found.values = [], [], []  # The tokens take as much memory as the trees.

    def _traced_tables(self) -> set[TableRef]:
        tracer = self._traced({}, (), Frame())
        return {*tracer.uses, *tracer.events, *tracer.models, *tracer.types}

    def _parse(self, tokens: "list[Token]", sql: str) -> Any:
        from sqlglot import exp

        from meteor_tasks.sql.outline import may_fill
        from meteor_tasks.sql.parsing import parse

        with self._warning("lineage"):
            if not isinstance(statement := parse(tokens, sql, self._names), exp.Command):
                return statement
            if may_fill(tokens):
                raise UnreadableSql("it cannot be parsed")
        return None

    def _traced(
        self, known: Known, parameters: Sequence[str], frame: Frame, *, is_final: bool = False
    ) -> "RoutineTracer":
        from meteor_tasks.sql.statements import RETURNED
        from meteor_tasks.sql.variables import RoutineTracer

        tracer, statements = RoutineTracer(self._names, known, self._defaults), list(self._statements)
        tracer.runs_again, tracer.reshaped, tracer.hides_tables = True, frame.reshaped, self._found.is_dynamic
        tracer.doubts_variables = self._is_routine and self._names.name == "mysql"
        if is_final:
            tracer.find_scratch_tables(it[0] for it in statements)
        if frame.returns_last and frame.results is not None and statements:
            statements[-1] = (statements[-1][0], [RETURNED], set())
        tracer.offer(frame.callees)
        tracer.begin(parameters, self._found.declared, frame.records, frame.transitions)
        for statement in statements + self._implied:
            tracer.run(*statement)
        for tokens in self._found.loose if any(frame.records.values()) else ():
            tracer.test(tokens)
        for field in self._fields:
            tracer.take(field)
        return tracer

    def _report(self, lost: str, reason: UnreadableSql) -> None:
        """A log has too many statements to name each."""
        self._count("logged statements could not be understood, so their lineage is missing")


class RoutineBody(Script):
    """The body of a stored procedure, function or trigger, in SQL, PL/pgSQL or MySQL's language."""

    _is_routine = True
    _report = Sql._report


class Stripped(NamedTuple):
    #: SQL for `Script`, with `'?'` for each literal and no comment. Empty if no statement fills a table from others.
    sql: str
    #: The same for scripts that differ only in their values, comments, spacing, `DBT_SUFFIX` and unquoted words' case.
    fingerprint: str
    #: The temporary tables that it makes, in lower case.
    temporary: list[str]


def strip(sql: str, dialect: str) -> Stripped | None:
    """Takes a fifth of the time of parsing. None for text that is too long, or cannot even be cut into tokens."""
    from meteor_tasks.sql.names import names_of
    from meteor_tasks.sql.outline import may_fill, temporary_name
    from meteor_tasks.sql.parsing import guarded
    from meteor_tasks.sql.statements import Statements

    if len(sql) > MAX_SQL_LENGTH:
        return None
    found = Statements(names := names_of(dialect))
    try:
        with guarded():
            found.read(sql, is_routine=False)
    except UnreadableSql:
        return None
    temporary = list(filter(None, map(temporary_name, found.plain)))
    if not any(map(may_fill, found.plain)):
        return Stripped("", "", temporary)
    text, fingerprint = _written_out(found.plain, names)
    return Stripped(text + ";EXECUTE" * found.is_dynamic, fingerprint, temporary)


class Outline(NamedTuple):
    """One statement, with the tables that it names. Each is a dotted name as it is written, in lower case."""

    #: As in `Stripped`, but with no `DBT_SUFFIX`.
    sql: str
    fingerprint: str
    made: tuple[str, ...]
    filled: tuple[str, ...]
    moved: list[tuple[str, ...]]
    read: list[tuple[str, ...]]
    #: Whether the table that it makes lasts only for one job, and whether that job is dbt's.
    is_temporary: bool
    is_dbts: bool


def outline(sql: str, dialect: str) -> Outline | None:
    """None unless it is one statement that reads, writes or renames tables."""
    from meteor_tasks.sql import outline as tables
    from meteor_tasks.sql.names import names_of
    from meteor_tasks.sql.parsing import guarded
    from meteor_tasks.sql.statements import Statements

    found = Statements(names := names_of(dialect))
    with suppress(UnreadableSql), guarded():
        found.read(sql, is_routine=False)
        if len(found.pieces) == 1 and not found.is_dynamic:
            moved = tables.moved(found.pieces[0])
            if len(statements := found.pieces if moved else found.plain) == 1:
                (text, fingerprint), (tokens,) = _written_out(statements, names), statements
                made, read = tables.made(tokens), list(dict.fromkeys(tables.read(tokens)))
                is_dbts = "__dbt_tmp" in "".join(made[-1:])
                kinds = bool(is_dbts or tables.temporary_name(tokens)), is_dbts
                return Outline(DBT_SUFFIX.sub("", text), fingerprint, made, tables.filled(tokens), moved, read, *kinds)
    return None


def _written_out(statements: "list[list[Token]]", names: "Names") -> tuple[str, str]:
    """Their text without values, and their fingerprint."""
    from meteor_tasks.sql.redaction import VALUE, redacted

    text = ";".join(redacted(tokens, names).replace(VALUE, "'?'") for tokens in statements)
    folded = DBT_SUFFIX.sub("", ";".join(redacted(tokens, names, folds=True) for tokens in statements))
    return text, hashlib.sha256(folded.encode(errors="replace")).hexdigest()
