"""Which tables one statement makes, fills, renames and reads, told from its tokens without parsing it."""

from collections.abc import Iterator
from itertools import pairwise

from sqlglot.tokenizer_core import Token

from meteor_tasks.sql.calls import is_name
from meteor_tasks.sql.parsing import start_of_name, word, words_of

#: A dotted name as it is written, in lower case.
Path = tuple[str, ...]

TEMPORARY = {"TEMP", "TEMPORARY", "VOLATILE"}
_ENDS_A_FROM = {"SELECT", "WHERE", "GROUP BY", "ORDER BY", "HAVING", "WINDOW", "QUALIFY", "SET", "RETURNING", "LIMIT"}


def made(tokens: list[Token]) -> Path:
    words = words_of(tokens)
    if words[0] == "CREATE":
        return _path(tokens, words, words.index("TABLE"))
    at = next((n + 2 for n, pair in enumerate(pairwise(words)) if pair in (("INTO", "TEMP"), ("INTO", "TEMPORARY"))), 0)
    return _path(tokens, words, at) if at and "INSERT" not in words[:at] else ()


def filled(tokens: list[Token]) -> Path:
    words = words_of(tokens)
    if words[0] not in ("INSERT", "REPLACE", "UPDATE", "MERGE"):
        return ()
    at = next(n for n in range(1, len(words)) if words[n] not in ("INTO", "IGNORE", "OVERWRITE"))
    return _path(tokens, words, at)


def moved(tokens: list[Token]) -> list[Path]:
    """The tables that it renames or swaps."""
    words = words_of(tokens)
    if words[:2] in (["RENAME", "TABLE"], ["EXCHANGE", "TABLES"]):
        starts = [2, *(n + 1 for n, it in enumerate(words) if it in (",", "AND"))]
    elif words[:2] == ["ALTER", "TABLE"] and (action := words[(end := end_of_name(words, 2)) : end + 2]):
        starts = [2] if action == ["RENAME", "TO"] else [2, end + 2] if action == ["SWAP", "WITH"] else []
    else:
        starts = []
    return [_path(tokens, words, at) for at in starts]


def read(tokens: list[Token]) -> Iterator[Path]:
    words = [*words_of(tokens), "", ""]
    ctes = {(it.text.lower(),) for at, it in enumerate(tokens) if words[at + 1 : at + 3] == ["AS", "("]}
    # For each open parenthesis, whether a comma there starts another table.
    in_from = [False]
    for at, it in enumerate(words[: len(tokens) - 1]):
        if it == "(":
            in_from.append(False)
        elif it == ")":
            in_from = in_from[:-1] or [False]
        elif it in ("FROM", "USING") or it in _ENDS_A_FROM:
            in_from[-1] = it in ("FROM", "USING")
        starts_one = it in ("FROM", "JOIN", "USING") or (it == "," and in_from[-1]) or (it == "TABLE" and at > 4)
        if starts_one and is_name(tokens[at + 1]) and (path := _path(tokens, words, at + 1)) not in ctes:
            yield path


def may_fill(tokens: list[Token]) -> bool:
    """Whether a statement may write a table from others. It is quick, and says yes when in doubt."""
    words = set(words_of(tokens))
    first = word(tokens[0])
    writes = (
        words & {"INSERT", "MERGE", "INTO"}
        or first in ("CREATE", "UPDATE", "REPLACE")
        or (first == "WITH" and "SET" in words)
    )
    joins = first == "UPDATE" and "," in words
    return bool(writes and (words & {"FROM", "JOIN", "USING"} or ("TABLE" in words and first != "CREATE") or joins))


def temporary_name(tokens: list[Token]) -> str | None:
    """The name, in lower case, of the temporary table that a statement makes."""
    if TEMPORARY.isdisjoint(words := words_of(tokens)):
        return None
    at = next((n + 1 for n, it in enumerate(words) if it in TEMPORARY and n and words[n - 1] != "."), None)
    if at is None or not (at < 5 if words[0] == "CREATE" else words[at - 2] == "INTO"):
        return None
    end = end_of_name(words, at)
    return tokens[end - 1].text.lower() if end <= len(tokens) else None


def table_name(tokens: list[Token]) -> str:
    """The name in a CREATE TABLE or an ALTER TABLE, in lower case."""
    words = words_of(tokens)
    return tokens[end_of_name(words, words.index("TABLE")) - 1].text.lower()


def end_of_name(words: list[str], at: int) -> int:
    """Just past the dotted name that starts here, or after `TABLE IF NOT EXISTS`."""
    while words[at : at + 1] and words[at] in ("TABLE", "IF", "NOT", "EXISTS"):
        at += 1
    while words[at + 1 : at + 2] == ["."]:
        at += 2
    return at + 1


def _path(tokens: list[Token], words: list[str], at: int) -> Path:
    """The name that starts here, or after `TABLE IF NOT EXISTS`."""
    end = end_of_name(words, at)
    start = start_of_name(words, end - 1)
    return tuple(name for token in tokens[start:end:2] if (name := token.text.lower()) != "pg_temp")
