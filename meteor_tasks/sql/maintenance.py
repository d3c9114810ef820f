"""The columns that a routine names outside its queries, as in ANALYZE and CREATE INDEX."""

import re
from collections.abc import Iterator
from itertools import pairwise

from sqlglot.tokenizer_core import Token

from meteor_tasks.sql.outline import end_of_name
from meteor_tasks.sql.parsing import at_top, closing, start_of_name

_INDEX = re.compile(r"CREATE ((OR REPLACE|UNIQUE|FULLTEXT|SPATIAL) )*INDEX ")
_LISTS_COLUMNS = re.compile(r"(ANALY[SZ]E|VACUUM|COPY) (?!TABLE )")
_NOT_FOLLOWED = re.compile(
    r"ALTER TABLE .* (ADD|DROP|ALTER|MODIFY|CHANGE|RENAME) (?!PARTITION |TO )"
    r"|COMMENT ON COLUMN |ANALYZE TABLE .* COLUMNS "
    r"|CREATE (OR REPLACE |MATERIALIZED |CONSTRAINT )?(VIEW|TRIGGER|POLICY|RULE|STATISTICS) "
)


def hides_columns(words: list[str]) -> bool:
    """Whether a statement may need columns that neither the tracer nor `columns_named` finds."""
    return bool(_NOT_FOLLOWED.match(" ".join([*words, ""])))


def columns_named(tokens: list[Token], words: list[str]) -> Iterator[tuple[list[Token], list[Token]]]:
    """Pairs of a table's name, and one of its columns or an expression on them."""
    start, top = " ".join([*words[:6], ""]), list(at_top(tokens))
    if _INDEX.match(start) and "ON" in words:
        at = words.index("ON") + 1
        at += words[at] == "ONLY"
        table, where = tokens[at : end_of_name(words, at)], words.index("WHERE") if "WHERE" in words else len(words)
        for opening in (n + 1 for n in top if at <= n < where and words[n + 1 : n + 2] == ["("] and words[n] != "WITH"):
            yield from ((table, item) for item in _items(tokens, words, opening))
        if condition := tokens[where + 1 :]:
            yield table, condition
    elif _LISTS_COLUMNS.match(start):
        for last in (n for n in top if n and words[n + 1 : n + 2] == ["("] and not _is_an_option(words, n)):
            table = tokens[start_of_name(words, last) : last + 1]
            yield from ((table, item) for item in _items(tokens, words, last + 1))


def _is_an_option(words: list[str], at: int) -> bool:
    return not {"FROM", "TO"}.isdisjoint(words[:at])


def _items(tokens: list[Token], words: list[str], opening: int) -> Iterator[list[Token]]:
    """Each without what may follow it, such as DESC, an operator class or MySQL's length of a prefix."""
    end = closing(tokens, opening)
    commas = [n for n in at_top(tokens[:end], opening + 1) if words[n] == ","]
    for before, after in pairwise([opening, *commas, end]):
        start = before + 1
        bracket = start if words[start] == "(" else end_of_name(words, start)
        is_prefix = words[bracket : bracket + 3] == ["(", "?", ")"] and tokens[bracket + 1].text.isdigit()
        has_brackets = bracket < after and words[bracket] == "(" and not is_prefix
        yield tokens[start : closing(tokens, bracket) + 1 if has_brackets else start + 1]
