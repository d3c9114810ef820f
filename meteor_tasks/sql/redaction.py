"""Rewrites a statement without its literals and comments, since a logged query holds row data and passwords."""

import re

from sqlglot.tokenizer_core import Token, TokenType

from meteor_tasks.sql.names import Names
from meteor_tasks.sql.parsing import LITERALS, is_literal

#: Stands for each value in the text that `redacted` gives. No server accepts it in SQL.
VALUE = "\0"

_IN_LIST = re.compile(r"(?i)(?<=\bIN )\(\0(?:, \0|, \.\.\.)*\)")
_MORE_ROWS = re.compile(r"(?i)(\bVALUES \([^()]*\))(?:, \((?:\0|NULL|, )*\))+")
#: The functions whose first argument names a table, in the dialects that have them.
_NAMING = {
    "snowflake": re.compile("(?i)identifier|table"),
    "clickhouse": re.compile(r"dict[A-Z]\w*|dictionary|joinGet"),
}
#: Numbers that sqlglot takes for names: ClickHouse's `0x1p3`, and what follows the zero of PostgreSQL's `0o17`.
_HEX_FLOAT = re.compile(r"(?i)0x[\da-f_.]+p\d*")
_OCTAL = re.compile(r"(?i)o[0-7_]+")
#: Any other token is written out as it is, unless it is a `?`, a part of `...`, or follows a value.
_MAY_CHANGE = LITERALS | {TokenType.IDENTIFIER, TokenType.HINT}
#: No space is written after the first of these, nor before the second.
_CLINGS_TO_NEXT = {"(", ".", "::", "[", "@", "#", "$"}
_CLINGS_TO_LAST = {")", ",", ".", "::", "]", "["}
_NAME = re.compile(r'[\w$."]+')


def redacted(tokens: list[Token], names: Names, *, folds: bool = False) -> str:
    """Each value is `VALUE`, and a list of values is one, so that the text is the same whatever the values were.

    The `...` with which a MySQL digest shortens a run of values stays, since it stands for several columns. With
    `folds`, case-insensitive words are put in capitals.
    """
    words: list[str] = []
    start, end = names.dialect.IDENTIFIER_START, names.dialect.IDENTIFIER_END
    minds_case = TokenType.VAR if names.service.case == "sensitive" else None
    is_after_value = False
    for at, token in enumerate(tokens):
        kind, text = token.token_type, token.text
        plain = text.upper() if folds and kind != minds_case else text
        if not (is_after_value or kind in _MAY_CHANGE or text == "?" or (text == "." and words[-1:] == ["."])):
            words.append(plain)
            continue
        if kind == TokenType.VAR and words[-1:] == [VALUE] and _OCTAL.fullmatch(token.text) and _touches(tokens, at):
            continue
        if names.name == "clickhouse" and words[-2:] == [VALUE, "."]:
            words.pop()  # The fraction of a hexadecimal number.
        elif kind == TokenType.NUMBER and names.name == "clickhouse" and _is_an_element(tokens, at):
            words.append(token.text)
        elif kind == TokenType.IDENTIFIER and not _HEX_FLOAT.fullmatch(token.text):
            words.append(start + token.text.replace(end, 2 * end) + end)
        elif kind in (TokenType.STRING, TokenType.RAW_STRING) and _names_a_table(token, words, names):
            words.append(f"'{token.text}'")
        elif _is_value(token, words, names):
            # These prefixes belong to the value: `$1`, `-5`, and the `...` of MySQL's shortened lists.
            while words and (words[-1] in ("$", ".") or (words[-1] in "-+" and _opens(words[-2:-1]))):
                words.pop()
            if words[-1:] == [":"] and names.name == "snowflake" and kind == TokenType.NUMBER:
                words.pop()  # `:1` is a bound value.
            is_run = token.text == "." and not is_literal(token) and words[-2:] == [VALUE, ","]
            words.append("..." if is_run else VALUE)
        elif kind != TokenType.HINT:
            words.append(plain)
        is_after_value = words[-1:] == [VALUE] or words[-2:] == [VALUE, "."]
    pairs = zip(["(", *words], words, strict=False)
    text = "".join([it if before in _CLINGS_TO_NEXT or it in _CLINGS_TO_LAST else " " + it for before, it in pairs])
    if f"({VALUE}" not in text and "), (" not in text:
        return text  # It has no list to shorten.
    # The values that a pivot lists are its columns, so their number matters.
    is_pivot = TokenType.PIVOT in [token.token_type for token in tokens]
    return text if is_pivot else _IN_LIST.sub(f"({VALUE})", _MORE_ROWS.sub(r"\1", text))


def _is_value(token: Token, words: list[str], names: Names) -> bool:
    if names.name == "snowflake" and words[-1:] == ["$"]:
        return False  # `$1` is a column there.
    if token.text == "?" and not is_literal(token):
        return names.name != "postgres"  # There it is an operator.
    is_number = token.token_type == TokenType.IDENTIFIER and bool(_HEX_FLOAT.fullmatch(token.text))
    return is_number or is_literal(token) or (token.text == "." and words[-2:] == [".", "."])


def _is_an_element(tokens: list[Token], at: int) -> bool:
    """`pair.1` is an element of a tuple, and the `.1` of `a * .1` is a value."""
    if at < 2 or tokens[at - 1].token_type != TokenType.DOT or not _touches(tokens, at - 1):
        return False
    owner = tokens[at - 2]
    return owner.token_type == TokenType.IDENTIFIER or bool(re.fullmatch(r"\w+|[)\]]", owner.text))


def _touches(tokens: list[Token], at: int) -> bool:
    return tokens[at - 1].end + 1 >= tokens[at].start


def _names_a_table(token: Token, words: list[str], names: Names) -> bool:
    naming = _NAMING.get(names.name)
    is_first = len(words) > 1 and words[-1] == "("
    return bool(naming and is_first and naming.fullmatch(words[-2]) and _NAME.fullmatch(token.text))


def _opens(before: list[str]) -> bool:
    return bool(before) and before[0] in ("(", ",", "=", "<", ">", "<=", ">=", "<>", "!=")
