"""Parses SQL with sqlglot, within limits, after rewriting the few forms that sqlglot does not know."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

from sqlglot import Dialect, ParseError, exp
from sqlglot.tokenizer_core import Token, TokenType

from meteor_tasks.sql.names import Names
from meteor_tasks.sql.parser import tree_of
from meteor_tasks.sql.reference import UnreadableSql

_ours = ContextVar("reading_sql", default=False)
# sqlglot logs SQL that it cannot parse, and SQL may hold secrets. Other users of sqlglot keep their log.
logging.getLogger("sqlglot").addFilter(lambda record: not _ours.get())


@contextmanager
def guarded() -> Iterator[None]:
    """sqlglot's errors quote the SQL too, and odd SQL makes it raise errors of any class."""
    token = _ours.set(True)
    try:
        yield
    except UnreadableSql:
        raise
    except Exception as error:
        raise UnreadableSql(_reason(error)) from None
    finally:
        _ours.reset(token)


def _reason(error: Exception) -> str:
    if isinstance(error.__cause__ or error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, ParseError):
        place = next((f" at line {e['line']}, column {e['col']}" for e in error.errors if e.get("line")), "")
        return f"it cannot be parsed{place}"
    return f"it cannot be understood ({type(error).__name__})"


#: Starts the name of `JOIN ... USING (id) AS k`, which is handed to the parser as one more column of the list.
USING_ALIAS = "\0"
#: The string that the parser is handed for the `...` of a MySQL digest, which is one value or more.
MORE_VALUES = "\0..."

LITERALS = frozenset(kind for kind in TokenType if re.fullmatch(r".*STRING|NUMBER|TRUE|FALSE", kind.name))
_QUOTED = LITERALS | {TokenType.IDENTIFIER}
_NESTING = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}
_QUERY_STARTS = (TokenType.SELECT, TokenType.WITH, TokenType.L_PAREN, TokenType.VALUES, TokenType.FROM, TokenType.TABLE)
_VIEW_ENDING = re.compile(r"WITH ((CASCADED |LOCAL )?CHECK OPTION|READ ONLY|NO SCHEMA BINDING|(NO )?DATA)$")


@dataclass
class ViewHeader:
    """What `CREATE VIEW v (a, b)` says before its query."""

    name: exp.Identifier
    columns: list[exp.Identifier]
    is_recursive: bool


@cache
def _tokenizer(names: Names) -> Any:
    """sqlglot's own tokenizer reads everything after a word such as DECLARE or REPLACE as one string."""
    kind = names.dialect.tokenizer_class
    settings: dict[str, Any] = {"COMMANDS": set()}
    if names.name == "clickhouse":
        # It also lacks one kind of ClickHouse's comments.
        settings["COMMENTS"] = [*kind.COMMENTS, "//"]
    return type(kind.__name__, (kind,), settings)


def split(sql: str, names: Names) -> list[list[Token]]:
    """The tokens of each statement."""
    tokens = _tokenizer(names)(dialect=names.dialect).tokenize(sql)
    if ("\\" in sql or "\u2018" in sql) and any(_is_a_misread_string(tokens, at, names) for at in range(len(tokens))):
        raise UnreadableSql("it cannot be parsed: the end of a string is in doubt")
    ends = _places(tokens, TokenType.SEMICOLON) if ";" in sql else []
    return [tokens[start + 1 : end] for start, end in pairwise([-1, *ends, len(tokens)]) if start + 1 < end]


def _is_a_misread_string(tokens: list[Token], at: int, names: Names) -> bool:
    """sqlglot would read the rest of these strings as names."""
    token = tokens[at]
    if token.token_type == TokenType.STRING:
        # PostgreSQL carries the escapes of `E'a'` on into a string on the next line.
        return token.text.endswith("\\") and names.name == "postgres" and at > 0 and is_literal(tokens[at - 1])
    # ClickHouse also takes typographic quotes.
    return token.token_type == TokenType.VAR and "\u2018" in token.text


def is_literal(token: Token) -> bool:
    return token.token_type in LITERALS


def word(token: Token) -> str:
    """A keyword or a sign in capitals. A value and a quoted name are `?`, whatever they spell."""
    return "?" if token.token_type in _QUOTED else token.text.upper()


def words_of(tokens: list[Token]) -> list[str]:
    """The `word` of each token, in half the time of calling that."""
    return ["?" if token.token_type in _QUOTED else token.text.upper() for token in tokens]


def parse(tokens: list[Token], sql: str, names: Names) -> exp.Expr:
    if names.name == "snowflake":
        tokens = _with_plain_names(tokens, names.dialect)
    elif names.name == "mysql":
        tokens = _without_units_of_time(_with_runs_of_values(tokens))
    elif names.name == "bigquery":
        tokens = _with_offsets_of_unnest(_with_pipes_as_selects(tokens, names.dialect))
    return tree_of(_rewritten(tokens), sql, names)


def is_a_temporary_function(tokens: list[Token]) -> bool:
    return bool(re.match(r"CREATE (OR REPLACE )?TEMP(ORARY)? (AGGREGATE )?FUNCTION ", _words(tokens[:7])))


def without_header(tokens: list[Token]) -> tuple[ViewHeader | None, list[Token]]:
    """Cuts the query out of a `CREATE ... AS`. Servers have far more options around it than sqlglot knows."""
    if tokens[0].token_type != TokenType.CREATE:
        return None, tokens
    top = list(at_top(tokens))
    kind = next((n for n in top if tokens[n].token_type in (TokenType.VIEW, TokenType.TABLE)), None)
    starts = (n + 1 for n in top if tokens[n].token_type == TokenType.ALIAS and n + 1 < len(tokens))
    start = next((n for n in starts if tokens[n].token_type in _QUERY_STARTS), None)
    if kind is None or start is None:
        return None, tokens
    name = kind + 1 + 3 * (_words(tokens[kind + 1 : kind + 4]) == "IF NOT EXISTS")
    while tokens[name + 1].token_type == TokenType.DOT:
        name += 2
    columns = []
    if tokens[name + 1].token_type == TokenType.L_PAREN:
        inside = tokens[name + 2 : closing(tokens, name + 1)]
        columns = [inside[0], *(inside[n + 1] for n in at_top(inside) if inside[n].token_type == TokenType.COMMA)]
    ending = _VIEW_ENDING.search(_words(tokens[-4:]))
    header = ViewHeader(
        as_identifier(tokens[name]), list(map(as_identifier, columns)), "RECURSIVE" in _words(tokens[:kind])
    )
    return header, tokens[start : len(tokens) - len(ending[0].split()) if ending else None]


def _with_plain_names(tokens: list[Token], dialect: Dialect) -> list[Token]:
    """Snowflake takes `IDENTIFIER('db.s.t')` wherever it takes a name."""
    for at in reversed([n for n, it in enumerate(words_of(tokens)) if it == "IDENTIFIER"]):
        if _words(tokens[at + 1 : at + 4]) == "( ? )" and tokens[at + 2].token_type == TokenType.STRING:
            tokens = [*tokens[:at], *dialect.tokenize(tokens[at + 2].text), *tokens[at + 4 :]]
    return tokens


def _with_runs_of_values(tokens: list[Token]) -> list[Token]:
    for at in reversed(_places(tokens, TokenType.DOT)):
        if _words(tokens[at - 1 : at + 3]) == ", . . .":
            tokens = [*tokens[:at], Token(TokenType.STRING, MORE_VALUES), *tokens[at + 3 :]]
    return tokens


def _without_units_of_time(tokens: list[Token]) -> list[Token]:
    """MariaDB's `FOR SYSTEM_TIME AS OF` may put TIMESTAMP or TRANSACTION before a moment, and prints views so."""
    if not any("SYSTEM_TIME" in token.text.upper() for token in tokens):
        return tokens
    units = {
        at
        for at in range(1, len(tokens) - 1)
        if word(tokens[at]) in ("TIMESTAMP", "TRANSACTION")
        and word(tokens[at - 1]) in ("OF", "FROM", "TO", "BETWEEN", "AND")
    }
    return [token for at, token in enumerate(tokens) if at not in units]


def _with_pipes_as_selects(tokens: list[Token], dialect: Dialect) -> list[Token]:
    """`|> SET a = b` is `|> SELECT * REPLACE (b AS a)`, and DROP and RENAME are much the same."""
    for at in reversed(_places(tokens[:-1], TokenType.PIPE_GT)):
        if not (kind := {"SET": "REPLACE", "DROP": "EXCEPT", "RENAME": "RENAME"}.get(word(tokens[at + 1]))):
            continue
        items: list[list[Token]] = [[]]
        depth, end = 0, at + 2
        while end < len(tokens) and (depth or word(tokens[end]) not in ("|>", ")")):
            depth += (word(tokens[end]) in ("(", "[")) - (word(tokens[end]) in (")", "]"))
            items[-1:] = [items[-1], []] if word(tokens[end]) == "," and not depth else [[*items[-1], tokens[end]]]
            end += 1
        *start, alias, comma, stop = dialect.tokenize(f"SELECT * {kind} (AS,)")
        listed = [it for item in items for it in (*([*item[2:], alias, item[0]] if kind == "REPLACE" else item), comma)]
        tokens = [*tokens[: at + 1], *start, *listed[:-1], stop, *tokens[end:]]
    return tokens


def _with_offsets_of_unnest(tokens: list[Token]) -> list[Token]:
    """`t.items i WITH OFFSET` is `UNNEST(t.items) i WITH OFFSET`."""
    for at in reversed(_places(tokens, TokenType.OFFSET)):
        end = at - 1
        if end < 4 or tokens[end].token_type != TokenType.WITH:
            continue
        if word(tokens[end - 1]) != ")" and word(tokens[end - 2]) != ".":
            end -= 1 + (word(tokens[end - 2]) == "AS")
        if (start := start_of_name(words_of(tokens[:end]), end - 1)) < end - 1:
            unnest = [Token(TokenType.UNNEST, "UNNEST"), Token(TokenType.L_PAREN, "(")]
            tokens = [*tokens[:start], *unnest, *tokens[start:end], Token(TokenType.R_PAREN, ")"), *tokens[end:]]
    return tokens


def _rewritten(tokens: list[Token]) -> list[Token]:
    places = [n for n, token in enumerate(tokens[:-1]) if token.text.upper() in ("LATERAL", "USING", "XMLTABLE")]
    tokens = list(tokens)
    # From the end, so that a change does not move the places that are still to come.
    for at in reversed(places):
        kind, is_call = tokens[at].token_type, tokens[at + 1].token_type == TokenType.L_PAREN
        if kind == TokenType.LATERAL and tokens[at + 1].text.upper() in ("ROWS", "XMLTABLE", "JSON_TABLE"):
            del tokens[at]
        elif kind == TokenType.USING and is_call:
            end = closing(tokens, at + 1)
            is_list = all(token.token_type == TokenType.COMMA for token in tokens[at + 3 : end : 2])
            is_merge = any(token.token_type == TokenType.MERGE for token in tokens[:at])
            if is_list and not is_merge and _words(tokens[end + 1 : end + 2]) == "AS" and end + 2 < len(tokens):
                alias = tokens[end + 2]
                marked = Token(TokenType.IDENTIFIER, USING_ALIAS + as_identifier(alias).sql())
                tokens[end : end + 3] = [Token(TokenType.COMMA, ","), marked, tokens[end]]
        elif is_call and tokens[at].text.upper() == "XMLTABLE":
            # PostgreSQL prints each path as `('/a'::text)`, where sqlglot wants a bare string.
            for n in reversed(range(at + 2, closing(tokens, at + 1))):
                if (
                    tokens[n].token_type == TokenType.STRING
                    and _words([tokens[n - 1], *tokens[n + 1 : n + 4]]) == "( :: TEXT )"
                ):
                    tokens[n - 1 : n + 4] = [tokens[n]]
    return tokens


def _places(tokens: list[Token], kind: TokenType) -> list[int]:
    return [n for n, token in enumerate(tokens) if token.token_type == kind]


def at_top(tokens: list[Token], start: int = 0) -> Iterator[int]:
    """The indexes of the tokens that are outside all parentheses that open from `start` on."""
    depth = 0
    for place in range(start, len(tokens)):
        depth += _NESTING.get(tokens[place].token_type, 0)
        if not depth:
            yield place


def start_of_name(words: list[str], last: int) -> int:
    """Where the dotted name starts whose last part is here."""
    while last > 1 and words[last - 1] == ".":
        last -= 2
    return last


def closing(tokens: list[Token], opening: int) -> int:
    for place in at_top(tokens, opening):
        return place
    raise UnreadableSql("it cannot be parsed: a parenthesis is not closed")


def _words(tokens: list[Token]) -> str:
    return " ".join(words_of(tokens))


def as_identifier(token: Token) -> exp.Identifier:
    return exp.Identifier(this=token.text, quoted=token.token_type == TokenType.IDENTIFIER)
