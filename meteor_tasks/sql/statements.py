"""Finds the plain SQL statements in a script or a routine's body, past its IFs, loops and variables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from sqlglot.tokenizer_core import Token, TokenType

from meteor_tasks.sql.bigquery import with_whole_paths
from meteor_tasks.sql.calls import is_name, name_of
from meteor_tasks.sql.maintenance import columns_named, hides_columns
from meteor_tasks.sql.names import Names
from meteor_tasks.sql.outline import TEMPORARY, end_of_name, table_name, temporary_name
from meteor_tasks.sql.parsing import at_top, closing, is_literal, split, word, words_of
from meteor_tasks.sql.rewording import as_query, as_standard, everything_from, in_plain_words, renaming, selecting

_STARTS = {"SELECT", "PERFORM", "WITH", "INSERT", "REPLACE", "UPDATE", "MERGE", "DELETE", "CREATE", "DROP"}
#: These can hold the words of a statement, and do not run it.
_IDLE = {"GRANT", "REVOKE", "EXPLAIN", "DESCRIBE", "SHOW", "ALTER", "LOCK", "LOAD"}
#: Anywhere else, a word such as LOAD is the name of a variable, a field or a label.
_BEFORE_A_STATEMENT = {"THEN", "ELSE", "BEGIN", "ATOMIC", "LOOP", "DO", "REPEAT", "FOR"}
_MAINTAINS = {"ANALYZE", "ANALYSE", "VACUUM", "COPY", "CREATE", "ALTER", "COMMENT"}
#: MySQL's body of one statement follows the routine's characteristics.
_ENDS_A_HEADER = {"DATA", "SQL", "DETERMINISTIC", "INVOKER", "DEFINER", "?"}
_BEFORE_A_TABLE = {"INSERT", "REPLACE", "MERGE", "IGNORE", "OVERWRITE"}

#: The key of a variable, and then the name of a field if it is a record's.
Variable = tuple[str, ...]
#: Stands for the routine's own result.
RETURNED: Variable = ("",)


@dataclass
class Statements:
    names: Names
    #: The tokens of each query, and of each statement that fills, makes or drops a table.
    plain: list[list[Token]] = field(default_factory=list)
    #: Statements that stand for other ways to name a table, such as `t.a%TYPE` and REFRESH MATERIALIZED VIEW.
    implied: list[tuple[list[Token], list[Variable]]] = field(default_factory=list)
    #: By a statement's place in `plain`, the variables that take its result.
    into: dict[int, list[Variable]] = field(default_factory=dict)
    #: For each statement that a FOR loop runs, by its place in `plain`: where it stands in the text.
    loops: dict[int, int] = field(default_factory=dict)
    #: All the tokens between each two semicolons; and, of a routine, those that are in no plain statement.
    pieces: list[list[Token]] = field(default_factory=list)
    loose: list[list[Token]] = field(default_factory=list)
    #: The variables that a DECLARE names, or that are given a value.
    declared: list[str] = field(default_factory=list)
    #: In PL/pgSQL: a variable's name, and an expression that it is given. Its declared type stands as `::type`.
    values: list[tuple[str, list[Token]]] = field(default_factory=list)
    #: Whether it also runs SQL that is not followed, such as what it puts together from text.
    is_dynamic: bool = False
    #: Whether a RETURN gives what is in variables.
    returns_variables: bool = False
    _into: list[Variable] = field(default_factory=list)
    _is_declaring: bool = False

    @property
    def is_plpgsql(self) -> bool:
        """Whether the dialect's routines are in PL/pgSQL."""
        return self.names.name in ("postgres", "redshift")

    def read(self, sql: str, *, is_routine: bool) -> None:
        for tokens in split(sql, self.names):
            if self.names.name == "bigquery":
                tokens = list(with_whole_paths(tokens, sql))
            words = words_of(tokens)
            if self.names.name == "clickhouse" and words[0] == "INSERT" and (start := _inline_rows(tokens, words)):
                self.plain.append(tokens[:start])
                return
            if words[0] == "DO" and (body := next(filter(is_literal, tokens), None)) and self.is_plpgsql:
                self.read(body.text, is_routine=True)
            elif words[0] == "CREATE" and "BEGIN" in words and not _is_about_a_table(words):
                return  # What follows is the body of a new routine, which does not run now.
            else:
                self._read_piece(tokens, words, is_routine)

    def _read_piece(self, tokens: list[Token], words: list[str], is_routine: bool) -> None:
        self.pieces.append(tokens)
        self._into = []
        if is_routine and self.is_plpgsql:
            self._declaration(tokens, words)
            self._assignment(tokens, words)
        for at in range(len(words)) if is_routine else ():
            if words[at] in _MAINTAINS and (_starts_a_step(words, at) or words[at - 1] in _ENDS_A_HEADER):
                self._maintenance(tokens[at:], words[at:])
        taken: set[int] = set()
        for found in self._within(tokens, words):
            taken.update(map(id, found) if is_routine else ())
            into, found = self._into, in_plain_words(found)
            if is_routine or self.names.name == "mysql":
                found, listed = self._without_variables(found)
                into = listed or into
            if self._into and self._into != [RETURNED] and len(self._into[0]) == 1:
                self.loops[len(self.plain)] = found[-1].start
            self.into[len(self.plain)] = into
            self.plain.append(found)
        if is_routine:
            self.loose.append([token for token in tokens if id(token) not in taken])

    def _maintenance(self, tokens: list[Token], words: list[str]) -> None:
        """What it does to a table that it has made itself matters to no one else."""
        made = {table_name(it) for it in self.plain if word(it[0]) == "CREATE"} | {*map(temporary_name, self.plain)}
        if hides_columns(words):
            self.is_dynamic |= words[0] != "ALTER" or table_name(tokens) not in made
        for table, column in columns_named(tokens, words):
            if table[-1].text.lower() not in made:
                self.implied.append(([*selecting(column), Token(TokenType.FROM, "FROM"), *table], []))

    def _declaration(self, tokens: list[Token], words: list[str]) -> None:
        """PL/pgSQL has one DECLARE for all the variables before a BEGIN. A variable's type may be a table's."""
        start = words.index("DECLARE") + 1 if "DECLARE" in words else 0
        self._is_declaring = (self._is_declaring or bool(start)) and words[start : start + 1] not in ([], ["BEGIN"])
        if not self._is_declaring:
            return
        self.declared.append(variable := name_of(tokens[start], self.names))
        first = start + 1 + (words[start + 1 : start + 2] == ["CONSTANT"])
        end = end_of_name(words, first)
        if "CURSOR" in words and words[(opening := words.index("CURSOR") + 1)] == "(":
            inside = range(opening, closing(tokens, opening))
            self.declared += [name_of(tokens[n + 1], self.names) for n in inside if words[n] in ("(", ",")]
        if words[end : end + 2] in (["%", "ROWTYPE"], ["%", "TYPE"]):
            self._anchor([tokens[start]], tokens[first:end], is_row=words[end + 1] == "ROWTYPE")
            if words[end + 1] == "TYPE":
                self.values.append((variable, tokens[first:end]))
        elif words[first : first + 1] not in (["RECORD"], ["ALIAS"]):
            self.values.append((variable, [Token(TokenType.DCOLON, "::"), *tokens[first:end]]))
        if sign := next((n for n in at_top(tokens, end) if words[n] in (":=", "=", "DEFAULT", "FOR")), None):
            self.values.append((variable, tokens[sign + 1 :]))

    def _type_of(self, variables: list[Token], rest: list[Token]) -> None:
        """MariaDB's `TYPE OF t.a` and `ROW TYPE OF t`."""
        words = words_of(rest)
        start = 2 + (is_row := words[:1] == ["ROW"])
        if words[start - 2 : start] == ["TYPE", "OF"] and words[start:]:
            self._anchor(variables, rest[start : end_of_name(words, start)], is_row=is_row)

    def _anchor(self, variables: list[Token], name: list[Token], *, is_row: bool) -> None:
        """They have the type of a table's rows or of its column, unless the name is another variable or a cursor."""
        if is_row and (self.is_plpgsql or name_of(name[0], self.names) not in self.declared):
            self.implied += [([*everything_from(), *name], [it]) for it in self._variables(variables)]
        elif name[1:] and name_of(name[0], self.names) not in self.declared:
            select, _, from_ = everything_from()
            self.implied.append(([select, name[-1], from_, *name[:-2]], []))

    def _assignment(self, tokens: list[Token], words: list[str]) -> None:
        for at in () if self._is_declaring else at_top(tokens):
            if words[at : at + 1] == ["FOREACH"] and "ARRAY" in words[at + 2 :]:
                start = words.index("ARRAY", at + 2) + 1
                end = words.index("LOOP", start) if "LOOP" in words[start:] else len(words)
                self.values.append((name_of(tokens[at + 1], self.names), tokens[start:end]))
            elif words[at + 1 : at + 2] in ([":="], ["="]) and _starts_a_step(words, at):
                self.values.append((name_of(tokens[at], self.names), tokens[at + 2 :]))
                return

    def _within(self, tokens: list[Token], words: list[str]) -> Iterator[list[Token]]:
        """The statement that ends this piece, and the subqueries of the conditions before it."""
        at, is_loop = 0, False
        if words[0] in ("(", "VALUES", "TABLE"):
            yield as_query(tokens)
            return
        while at < len(tokens):
            if words[at : at + 2] in (["RENAME", "TABLE"], ["ALTER", "TABLE"], ["EXCHANGE", "TABLES"]):
                yield from self._alterations(tokens[at:], words[at:])
                return
            if words[at] in _IDLE and _starts_a_step(words, at) and not _is_assigned(words, at):
                return
            if _is_assigned(words, at):
                self.declared.append(name_of(tokens[at], self.names))
            if words[at] == "EXECUTE":
                self.is_dynamic = True
                return
            if words[at] == "(" and _starts(words, at + 1):
                end = closing(tokens, at)
                yield tokens[at + 1 : end]
                at = end
            elif words[at] == "TRUNCATE" and words[at + 1 : at + 2] != ["("]:
                # This matters only for a temporary table, which no longer holds what it was filled from.
                if any(map(temporary_name, self.plain)):
                    yield tokens[at:]
                else:
                    self.implied.append((tokens[at:], []))
                return
            elif words[at : at + 3] == ["REFRESH", "MATERIALIZED", "VIEW"]:
                start = at + 3 + (words[at + 3] == "CONCURRENTLY")
                name = tokens[start : end_of_name(words, start)]
                self.implied.append(([Token(TokenType.TRUNCATE, "TRUNCATE"), *name], []))
                return
            elif words[at] == "RETURN":
                is_whole_body = not at and (len(self.pieces) == 1 or self.names.name == "duckdb")
                yield from self._returned(tokens[at + 1 :], words[at + 1 :], is_whole_body)
                return
            elif _sets_a_field(words, at):
                commas = (n for n in at_top(tokens, at) if words[n] == "," and self.names.name == "mysql")
                self._into, end = self._variables(tokens[at : at + 3]), next(commas, len(tokens))
                yield selecting(tokens[at + 4 : end])
                # What is set is not read.
                tokens[at], at = Token(TokenType.SET, "SET"), end
            elif words[at] in (":=", "=") and self.is_plpgsql and _is_a_bare_query(tokens, words, at):
                yield selecting(tokens[at + 1 :])
                return
            elif _starts(words, at) or (is_loop and words[at - 1 : at + 1] == ["IN", "TABLE"]):
                ends = [n for n in at_top(tokens, at) if words[n] in ("LOOP", "DO")] if is_loop else []
                end = ends[0] if ends else len(tokens)
                if words[at] not in ("CREATE", "DROP") or _is_about_a_table(words[at:]):
                    yield as_query([as_standard(tokens[at]), *tokens[at + 1 : end]])
                elif kind := _temporary_kind(words, at):
                    if words[kind] == "VIEW":
                        yield [*tokens[at:kind], Token(TokenType.TABLE, "TABLE"), *tokens[kind + 1 : end]]
                    elif words[kind] == "FUNCTION" and "SELECT" in words:
                        # Its calls are not followed, so a table that it reads is hidden.
                        self.is_dynamic |= any(a == "FROM" and b not in ("UNNEST", "(") for a, b in pairwise(words))
                at, is_loop, self._into = end, False, []
            elif words[at] == "DECLARE":
                count = next(n for n in range(1, len(words) + 1) if words[at + 2 * n : at + 2 * n + 1] != [","])
                self.declared += [name_of(it, self.names) for it in tokens[at + 1 : at + 2 * count : 2]]
                self._type_of(tokens[at + 1 : at + 2 * count], tokens[at + 2 * count :])
            elif words[at] in ("FOR", "LOOP", "DO"):
                is_loop = words[at] == "FOR" and "IN" in words[at:] and "HANDLER" not in words[:at]
                has_variables = is_loop and not _starts(words, at + 1)
                self._into = self._variables(tokens[at + 1 : words.index("IN", at)]) if has_variables else []
            at += 1

    def _returned(self, tokens: list[Token], words: list[str], is_whole_body: bool) -> Iterator[list[Token]]:
        """What follows a RETURN. An expression is parsed only where it may read a table."""
        self._into = [RETURNED]
        if words[:2] == ["QUERY", "EXECUTE"]:
            self.is_dynamic = True
        elif words[:1] == ["QUERY"]:
            yield as_query(tokens[1:])
        elif words and (is_whole_body or "SELECT" in words or _has_from(tokens)):
            yield selecting(tokens[words[0] == "NEXT" :])
        elif any(it not in ("?", "NULL") for it in words):
            self.returns_variables = True

    def _variables(self, tokens: list[Token]) -> list[Variable]:
        """From a list such as `a, @b, NEW.c`."""
        paths: list[list[str]] = [[]]
        for token in tokens:
            if word(token) == ",":
                paths.append([])
            elif is_name(token) and word(token) != "STRICT":
                paths[-1].append(name_of(token, self.names))
        return [(self.names.key(path[0]), *path[1:]) for path in paths if path]

    def _alterations(self, tokens: list[Token], words: list[str]) -> Iterator[list[Token]]:
        """A table that was made here may be swapped in for another, and a temporary one may get other columns."""
        made = {table_name(it) for it in self.plain if word(it[0]) == "CREATE"}
        if words[0] == "EXCHANGE" or ("SWAP", "WITH") in pairwise(words):
            start = 2 + 2 * (words[2:4] == ["IF", "EXISTS"])
            middle = end_of_name(words, start)
            other = middle + 1 + (words[middle] == "SWAP")
            pair = tokens[start:middle], tokens[other : end_of_name(words, other)]
            for old, new in (pair, pair[::-1]):
                if old[-1].text.lower() in made:
                    yield renaming(old, new)
        elif made and words[0] == "RENAME":
            commas = [n for n, it in enumerate(words) if it == ","]
            for before, end in pairwise([1, *commas, len(words)]):
                to = words.index("TO", before, end)
                yield renaming(tokens[before + 1 : to], tokens[to + 1 : end])
        elif (made and ("RENAME", "TO") in pairwise(words)) or (
            {"ADD", "DROP", "RENAME"}.intersection(words) and table_name(tokens) in map(temporary_name, self.plain)
        ):
            yield tokens

    def _without_variables(self, tokens: list[Token]) -> tuple[list[Token], list[Variable]]:
        """Takes out the `INTO a, b` that fills variables, which would be read as a new table."""
        words = words_of(tokens)
        start = next((n for n in at_top(tokens) if words[n] == "INTO" and words[n - 1] not in _BEFORE_A_TABLE), None)
        if start is None:
            return tokens, []
        end = start + 1
        while end < len(words) and (words[end] in ("STRICT", "OUTFILE", "DUMPFILE", "@", ":", ",", ".")):
            end += 1
        while words[end + 1 : end + 2] in ([","], ["."]):
            end += 2 + (words[end + 2 : end + 3] in (["@"], [":"]))
        named = range(start + 1, min(end + 1, len(words)))
        self.declared += [name_of(tokens[n], self.names) for n in named if words[n - 1] in ("INTO", "STRICT", ",")]
        return tokens[:start] + tokens[end + 1 :], self._variables(tokens[start + 1 : end + 1])


def _temporary_kind(words: list[str], at: int) -> int | None:
    """The index of the word VIEW in `CREATE OR REPLACE TEMP VIEW`."""
    places = range(at + 2, min(at + 6, len(words)))
    return next((n for n in places if words[n - 1] in TEMPORARY and words[at] == "CREATE"), None)


def _inline_rows(tokens: list[Token], words: list[str]) -> int | None:
    """Where ClickHouse's `FORMAT CSV` starts. All that follows it is rows, with no quotes around their values."""
    formats = ("CSV", "TSV", "TAB", "JSON", "VALUES", "TSKV", "LINE", "RAW", "CUSTOM", "TEMPLATE", "REGEXP")
    return next((n for n in at_top(tokens[:-1]) if words[n] == "FORMAT" and words[n + 1].startswith(formats)), None)


def _starts(words: list[str], at: int) -> bool:
    first, second, third = (*words[at : at + 3], "", "", "")[:3]
    if first == "WITH":
        return second == "RECURSIVE" or third in ("AS", "(") or "SELECT" in words[at:]
    # MySQL has functions that are called INSERT and REPLACE.
    return first in _STARTS and not (first in ("INSERT", "REPLACE") and second == "(")


def _is_about_a_table(words: list[str]) -> bool:
    """True for `CREATE OR REPLACE TRANSIENT TABLE`, but not for `CREATE FUNCTION f() RETURNS TABLE` or a table
    function.
    """
    at = words.index("TABLE") if "TABLE" in words[:6] else None
    others = {"(", "FOR", "FUNCTION", "VIEW"}
    return at is not None and not others.intersection(words[:at]) and words[at + 1 : at + 2] != ["FUNCTION"]


def _is_assigned(words: list[str], at: int) -> bool:
    before, after = words[at - 1] if at else "", "".join(words[at + 1 : at + 2])
    return (
        (after == ":=" and before not in (".", "@"))
        or before == "INTO"
        or (before, after) in (("SET", "="), ("FOR", "IN"))
    )


def _starts_a_step(words: list[str], at: int) -> bool:
    return not at or words[at - 1] in _BEFORE_A_STATEMENT


def _sets_a_field(words: list[str], at: int) -> bool:
    """A trigger's `NEW.a := 1`, or MySQL's `SET NEW.a = 1, NEW.b = 2`."""
    if words[at : at + 2] != ["NEW", "."] or words[at + 3 : at + 4] not in ([":="], ["="]):
        return False
    return _starts_a_step(words, at) or (words[at - 1] in ("SET", ",") and "SET" in words[:at])


def _is_a_bare_query(tokens: list[Token], words: list[str], sign: int) -> bool:
    """PL/pgSQL runs an expression as a SELECT, so `n := count(*) FROM t` reads a table."""
    return (words[sign] == ":=" or _starts_a_step(words, sign - 1)) and _has_from(tokens[sign + 1 :])


def _has_from(tokens: list[Token]) -> bool:
    words = [word(tokens[n]) for n in at_top(tokens)]
    has_from = any(it == "FROM" and before != "DISTINCT" for before, it in pairwise(words))
    return has_from and words[0] not in ("SELECT", "WITH")
