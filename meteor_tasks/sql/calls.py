"""Finds the calls of routines, and lets a function's result stand in a query as if it were a table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from meteor_tasks.sql.names import Names
from meteor_tasks.sql.parsing import as_identifier, start_of_name, word, words_of
from meteor_tasks.sql.reference import TableRef, UnreadableSql
from meteor_tasks.sql.relations import Relation, Value
from meteor_tasks.sql.scope import Scope
from meteor_tasks.sql.tracer import Tracer

#: After these, a name and a parenthesis are a table or an alias with its columns, or a type with its size.
_BEFORE_NO_CALL = {
    *("INTO", "INSERT", "REPLACE", "IGNORE", "COPY", "TABLE", "VIEW", "EXISTS", "REFERENCES", "INDEX", "KEY"),
    *("AS", "WITH", "RECURSIVE", "FUNCTION", "PROCEDURE", "::"),
}


def calls_in(tokens: list[Token], names: Names) -> Iterator[tuple[list[str], int, bool]]:
    """All that looks like a call: its dotted name, its number of arguments, and whether CALL starts it.

    It goes by tokens, since most calls in a routine lie in conditions and assignments, which are never parsed.
    """
    words = [*words_of(tokens), "", ""]
    # `f(x) t(a)` has an alias, and `DISTINCT ON (x) t(a)` has a call.
    no_call = _BEFORE_NO_CALL if ("DISTINCT", "ON") in pairwise(words) else _BEFORE_NO_CALL | {")"}
    has_procedures, lists = "CALL" in words, lists_in(words)
    for at, token in enumerate(tokens):
        if not has_procedures and words[at + 1] != "(":
            continue
        start = start_of_name(words, at)
        is_procedure = words[start - 1] == "CALL" and words[at + 1] != "."
        if (is_procedure or words[at + 1] == "(") and words[start - 1] not in no_call and is_name(token):
            if words[at + 1] == "(" and at + 1 not in lists:
                raise UnreadableSql("it cannot be parsed: a parenthesis is not closed")
            end, count = lists[at + 1] if words[at + 1] == "(" else (at, 0)
            if words[end + 1 : end + 4] != ["AS", "(", "SELECT"]:
                path = [name_of(it, names) for it in tokens[start : at + 1 : 2]]
                yield path, count, is_procedure


def is_name(token: Token) -> bool:
    return token.token_type == TokenType.IDENTIFIER or bool(re.fullmatch(r"[^\W\d][\w$]*", word(token)))


def name_of(token: Token, names: Names) -> str:
    return names.stored(as_identifier(token))


def lists_in(words: list[str]) -> dict[int, tuple[int, int]]:
    """By where each bracket opens: where it closes, and how many items it holds."""
    found, openings, commas = {}, [], []
    for at, it in enumerate(words):
        if it in ("(", "["):
            openings.append(at)
            commas.append(0)
        elif it == "," and commas:
            commas[-1] += 1
        elif it in (")", "]") and openings:
            opening = openings.pop()
            found[opening] = at, commas.pop() + (at > opening + 1)
    return found


class Calls(Tracer):
    _results: Mapping[str, TableRef] = {}

    @property
    def results(self) -> set[TableRef]:
        return set(self._results.values())

    def offer(self, results: Mapping[str, tuple[TableRef, Sequence[str]]]) -> None:
        """For each function, by its name in lower case: the table that stands for its result, with its columns."""
        self._results = {name: table for name, (table, _) in results.items()}
        self._known.update({self.names.table_key(it[0]): it for it in results.values()})

    def _function(self, call: Any, holder: Any, scope: Scope) -> Relation:
        inner = call.this if isinstance(call, exp.Table) else call
        inner = inner.expression if isinstance(inner, exp.Dot) else inner
        if not (rows := self._result_of(inner)):
            return super()._function(call, holder, scope)
        self.decide(inner.expressions, scope)
        if [it.name for it in rows.columns()] == [inner.name]:
            # A function that gives one value has a column that is named as the function, or as its alias.
            alias = holder.args.get("alias")
            label = alias.this if alias and alias.this else exp.to_identifier(inner.name)
            rows = Relation([self.named(label, self.use(rows.columns()[0]))])
        passed = self.origins(inner.expressions, scope)
        return rows.mapped(lambda it: replace(it, value=Value(it.value.origins | passed)))

    def _with_names(self, rows: Relation, columns: list[Any]) -> Relation:
        """PostgreSQL prints all of a function's columns after its alias, and that binds none of them."""
        is_echo = self._results and [it.key for it in rows.columns()] == list(map(self.names.key_of, columns))
        if is_echo and self.results.intersection(it[0] for it in rows.origins() if it):
            return rows
        return super()._with_names(rows, columns)

    def _special(self, node: Any, scope: Scope) -> Value | None:
        if not self._results or not (rows := self._result_of(node)):
            return super()._special(node, scope)
        # It may return a set, so its arguments matter even if its value is never read.
        self.kept |= (passed := self.origins(node.expressions, scope))
        return Value(self.row(rows).origins | passed)

    def _result_of(self, call: Any) -> Relation | None:
        table = self._results.get(call.name.lower()) if isinstance(call, exp.Anonymous) else None
        return table and self.read(table)
