"""Traces a routine's statements with what surrounds them: its variables, NEW and OLD, and what it returns."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

from sqlglot import exp
from sqlglot.tokenizer_core import Token

from meteor_tasks.sql.parsing import word
from meteor_tasks.sql.reference import TableRef
from meteor_tasks.sql.relations import NONE, UNKNOWN, Relation, TracedColumn, Value, stacked
from meteor_tasks.sql.row_fields import Field, mentions
from meteor_tasks.sql.scope import Scope
from meteor_tasks.sql.statements import RETURNED, Statements, Variable
from meteor_tasks.sql.writes import ScriptTracer

#: The variables that PL/pgSQL declares by itself.
_GIVEN = (
    "found sqlstate sqlerrm tg_name tg_when tg_level tg_op tg_relid tg_relname tg_table_name tg_table_schema tg_nargs "
    "tg_argv"
)

#: By the name of a variable, the table whose rows it holds; or None if that depends on who calls.
Rows = Mapping[str, TableRef | None]


class RoutineTracer(ScriptTracer):
    def begin(self, given: Sequence[str], declared: Sequence[str], records: Rows, transitions: Rows) -> None:
        """`records` hold one row each, as NEW does. `transitions` are tables of the rows that a statement changed."""
        key = self.names.key
        self._records = {key(name): table for name, table in records.items() if table}
        given = [*given, *(_GIVEN.split() if self.names.name == "postgres" else ())]
        # A variable may hold a value of any table that was read before.
        variables = {key(it): Value() for it in given} | {key(it): Value(UNKNOWN) for it in declared}
        variables |= {key(name): Value() for name in records}
        self._scope = Scope(
            sources=[((name,), self.read(table)) for name, table in self._records.items()],
            variables={name: value for name, value in variables.items() if name not in self._records},
            ctes={key(name): partial(self._rows_of, table) for name, table in transitions.items()},
        )
        #: The types whose fields it names. Only some are tables.
        self.types: set[TableRef] = set()
        #: The rows of each statement that gives the routine's result.
        self.returned: list[Relation] = []

    def run(self, node: Any, into: Sequence[Variable], named: set[str]) -> None:
        """`named` has the keys of the fields that the routine takes from the record that its rows go into."""
        rows = self.statement(node, self._scope)
        if into == [RETURNED]:
            self.returned.append(_unwrapped(rows))
            return
        self.keep(rows)
        if len(into) > 1:
            self.pin_every(rows.items)
        if named:
            items = _unwrapped(rows).items
            self.pin(it for it in items if "*" in named or not isinstance(it, TracedColumn) or it.key in named)
        placed = rows.placed()
        for place, (owner, *field) in enumerate(into):
            if field and (table := self._records.get(owner)):
                value = placed[place].value if place < len(placed) else Value(UNKNOWN)
                self.fill(table, [TracedColumn(field[0], self.names.key(field[0]), value)], event="")

    def test(self, tokens: list[Token]) -> None:
        """The tokens of conditions and assignments. The fields of records in them may decide what the routine does."""
        for at, owner, field in mentions(tokens, self.names, self._records):
            rows = self.read(self._records[owner])
            if field and field != "*":
                self.deciding |= self.member(rows, field).origins
            elif not at or word(tokens[at - 1]) != "RETURN":
                self.keep(rows)

    def take(self, field: Field) -> None:
        """The field may decide what the routine does, if its holder has a table's type of row."""
        kind, (*outer, name) = field.holder
        if kind == "type":
            schema, database = (*reversed(outer), None, None)[:2]
            self.types.add(table := self.reference(exp.table_(name, schema, database, quoted=True)))
            holder = table if self.columns_of(table) else None
        else:
            holder = (self._results if kind == "call" else self._records).get(name)
        if holder and field.name == "*" and kind != "call":
            self.doubt(self.read(holder))
        elif holder and self.names.key(field.name) in map(self.names.key, self.columns_of(holder)):
            rows = self.read(holder)
            self.deciding |= self.member(self.keep(rows) if kind == "call" else rows, field.name).origins

    def result(self, names: Sequence[str], table: TableRef | None) -> Relation | None:
        """What it returns, under the names that it declares. `table` is the one whose type of row that is."""
        own = table and self.read(table)
        for rows in self.returned:
            self.keep(rows)
            if names and rows != own:
                # The server matches them by position, and fails if their numbers differ.
                self.pin_every(rows.items)
                if own and [it.value for it in rows.columns()] != [it.value for it in own.columns()]:
                    self.use_all(own)
        if not self.returned:
            return None
        rows = reduce(stacked, self.returned)
        if rows.rests() or None in rows.origins() or len(names) not in (0, len(rows.items)):
            return None
        pairs = zip(names, rows.placed(), strict=False)
        return Relation([TracedColumn(name, self.names.key(name), it.value) for name, it in pairs]) if names else rows

    def _rows_of(self, table: TableRef | None) -> Relation:
        return self.read(table) if table else Relation.unlisted(NONE)


def _unwrapped(rows: Relation) -> Relation:
    """One value may be a whole row."""
    return (len(rows.placed()) == 1 and rows.placed()[0].value.fields) or rows


def fields_named(found: Statements, indirect: list[Field]) -> Callable[[list[Variable], int], set[str]]:
    """Gives the `named` of `run`, from a statement's variables and its place in `found.plain`."""
    key = found.names.key
    declared = set(map(key, found.declared))
    fields = [
        (tokens[at].start, owner, key(field))
        for tokens in (found.pieces if declared else ())
        for at, owner, field in mentions(tokens, found.names, declared)
        if field
    ]
    of_variables = (it for it in indirect if it.holder.kind == "variable" and it.name != "*")
    fields += [(it.start, it.holder.name[0], key(it.name)) for it in of_variables if it.holder.name[0] in declared]

    def named(into: list[Variable], place: int) -> set[str]:
        # Loops often share one record, and each then has the fields that stand before the next loop.
        start = found.loops.get(place, -1)
        later = (at for other, at in found.loops.items() if at > start >= 0 and found.into[other] == into)
        end = min(later, default=sys.maxsize)
        # A cursor's rows may be fetched into any variable.
        return {field for at, owner, field in fields if start < at < end and (not into or owner == into[0][0])}

    return named
