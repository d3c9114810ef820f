"""Finds the fields that a routine names, and what each may be a field of.

`r.a` fails without the column `a` of a table if `r` has that table's type of row, or was given a value of that type.
Most of this lies in assignments and conditions, which are never parsed, so it goes by tokens. It ignores their order.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, pairwise
from typing import Literal, NamedTuple

from sqlglot.tokenizer_core import Token

from meteor_tasks.sql.calls import is_name, lists_in, name_of
from meteor_tasks.sql.names import Names
from meteor_tasks.sql.outline import end_of_name
from meteor_tasks.sql.parser import MAX_NODES
from meteor_tasks.sql.parsing import closing, is_literal, words_of
from meteor_tasks.sql.reference import UnreadableSql
from meteor_tasks.sql.statements import Statements

#: In a FROM, these have the columns of their first argument's type of row.
_EXPANDS = {"UNNEST", *(f"{kind}POPULATE_RECORD{end}" for kind in ("", "JSON_", "JSONB_") for end in ("", "SET"))}
#: Before a parenthesis whose value has the type of what is inside it.
_KEEPS_THE_TYPE = {*_EXPANDS, "COALESCE", "NULLIF", "CAST", "ARRAY_APPEND", "ARRAY_CAT", "ELSE"}


class Holder(NamedTuple):
    """What may hold a row: a variable by its key, a type by the parts of its name, or a function in lower case."""

    kind: Literal["variable", "type", "call"]
    name: tuple[str, ...]


class Field(NamedTuple):
    #: Where it stands in the text.
    start: int
    holder: Holder
    #: `*` if any may be used.
    name: str


def indirect_fields(found: Statements) -> list[Field]:
    """All but the plain `a` of `r.a` as a field of `r` itself, which `mentions` finds."""
    names, given = found.names, defaultdict[Holder, set[Holder]](set)
    for variable, value in found.values:
        given[Holder("variable", (names.key(variable),))].update(_holders(value, names))
    variables = {holder.name[0] for holder in given}
    direct = [
        Field(tokens[at].start, Holder("variable", (owner,)), name)
        for tokens in (found.pieces if variables else ())
        for at, owner, name in mentions(tokens, names, variables)
        if name not in ("", "*")
    ]
    fields, steps = list[Field](), 0
    for start, value, name in chain(_after_brackets(found), _expanded(found)):
        _check_limit(steps := steps + len(value))
        fields += [Field(start, holder, name) for holder in _holders(value, names)]
    for start, holder, name in fields + direct:
        further = _behind(holder, given)
        _check_limit(steps := steps + len(further))
        fields += [Field(start, it, name) for it in further]
    return fields


def mentions(tokens: list[Token], names: Names, variables: Collection[str]) -> Iterator[tuple[int, str, str]]:
    """Each place where one of the variables is named, with its key and the field that follows it, if any."""
    words = [*words_of(tokens), ""]
    lowered = {name.lower() for name in variables}
    for at, token in enumerate(tokens):
        if token.text.lower() in lowered and not is_literal(token):
            has_field = words[at + 1] == "." and at + 2 < len(tokens)
            # A dot may stand before a record, as in `1..r.n` and `block.r.n`.
            if (has_field or words[at - 1] != ".") and (owner := names.key(name_of(token, names))) in variables:
                yield at, owner, name_of(tokens[at + 2], names) if has_field else ""


def _check_limit(steps: int) -> None:
    if steps > MAX_NODES:
        raise UnreadableSql(f"the fields of its variables take more than {MAX_NODES:,} steps to follow")


def _behind(holder: Holder, given: dict[Holder, set[Holder]]) -> list[Holder]:
    """All that a variable may have its value from, through any number of others."""
    found, seen = [holder], {holder}
    for it in found:
        found += (new := given.get(it, set()) - seen)
        seen |= new
    return found[1:]


def _after_brackets(found: Statements) -> Iterator[tuple[int, list[Token], str]]:
    """For `(f()).a` and `rows[1].a`: where it stands, the expression, and the field."""
    for tokens in found.pieces:
        words = [*words_of(tokens), ""]
        for opening, (at, _) in lists_in(words).items():
            if words[at + 1] == "." and at + 2 < len(tokens) and is_name(tokens[at + 2]):
                value = tokens[opening + 1 : at] if words[at] == ")" else tokens[opening - 1 : opening]
                yield tokens[at].start, value, name_of(tokens[at + 2], found.names)


def _expanded(found: Statements) -> Iterator[tuple[int, list[Token], str]]:
    """A query takes the fields of `unnest(rows)` as columns, and the tracer does not know that they are a table's."""
    for tokens in found.plain:
        for at, (name, sign) in enumerate(pairwise(words_of(tokens))):
            if name in _EXPANDS and sign == "(":
                yield tokens[at].start, tokens[at + 2 : closing(tokens, at + 1)], "*"


def _holders(value: list[Token], names: Names) -> list[Holder]:
    """Those that an expression may have its type from. A subquery is traced as a statement."""
    words, at = [*words_of(value), "", ""], 0
    # `before` has how many had been found at each bracket and each WHEN that is still open.
    found, before = list[Holder](), list[int]()
    while at < len(value) and words[at] != "SELECT":
        end = end_of_name(words, at) if is_name(value[at]) else at + 1
        path = tuple(name_of(it, names) for it in value[at:end:2] if is_name(it))
        if words[at] in ("(", "[", "WHEN"):
            before.append(len(found) - (words[at] == "[" and at > 0 and is_name(value[at - 1])))
        elif words[at] in (")", "]", "THEN") and before:
            start = before.pop()
            # Neither a condition nor a field has the type of the rows that it names.
            if words[at] == "THEN" or words[at + 1] == ".":
                del found[start:]
        elif path and words[at - 1] in ("::", "AS"):
            found.append(Holder("type", path))
        elif path and words[end : end + 1] == ["("] and words[at] not in _KEEPS_THE_TYPE:
            found.append(Holder("call", (path[-1].lower(),)))
            end = closing(value, end) + 1
        elif len(path) == 1 and words[at - 1] != ".":
            found.append(Holder("variable", (names.key(path[0]),)))
        at = end
    return found
