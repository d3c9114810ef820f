"""Makes the tokens of plain statements that sqlglot can parse, from other ways to say the same."""

from itertools import product

from sqlglot.tokenizer_core import Token, TokenType

from meteor_tasks.sql.outline import end_of_name
from meteor_tasks.sql.parsing import at_top, closing, word, words_of

#: Pairs of words that start a MySQL statement, where the second does not affect what it reads or writes.
_MODIFIED = {
    *product(("INSERT", "REPLACE"), ("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED")),
    *product(("UPDATE", "DELETE"), ("LOW_PRIORITY", "IGNORE")),
    ("DELETE", "QUICK"),
}


def everything_from() -> list[Token]:
    return [Token(TokenType.SELECT, "SELECT"), Token(TokenType.STAR, "*"), Token(TokenType.FROM, "FROM")]


def selecting(expression: list[Token]) -> list[Token]:
    return [Token(TokenType.SELECT, "SELECT"), *expression]


def renaming(old: list[Token], new: list[Token]) -> list[Token]:
    alter = [Token(TokenType.ALTER, "ALTER"), Token(TokenType.TABLE, "TABLE")]
    return [*alter, *old, Token(TokenType.VAR, "RENAME"), Token(TokenType.VAR, "TO"), *new]


def as_query(tokens: list[Token]) -> list[Token]:
    return [*everything_from(), *tokens[1:]] if word(tokens[0]) == "TABLE" else tokens


def as_standard(first: Token) -> Token:
    if word(first) == "REPLACE":
        return Token(TokenType.INSERT, first.text)
    return Token(TokenType.SELECT, "SELECT") if word(first) == "PERFORM" else first


def in_plain_words(tokens: list[Token]) -> list[Token]:
    """Rewrites the forms of INSERT, UPDATE, DELETE and CREATE TABLE that sqlglot does not know."""
    while len(tokens) > 2 and (word(tokens[0]), word(tokens[1])) in _MODIFIED:
        tokens = [tokens[0], *tokens[2:]]
    words = words_of(tokens)
    at = end_of_name(words, words.index("TABLE")) if words[0] == "CREATE" and "TABLE" in words else len(words)
    if words[at : at + 1] in (["CLONE"], ["COPY"]) and words[at + 1 : at + 2] != ["GRANTS"]:
        start = at + 1 + (words[at + 1] == "AS")
        end = closing(tokens, start + 1) + 1 if words[start] == "IDENTIFIER" else end_of_name(words, start)
        return [*tokens[:at], Token(TokenType.ALIAS, "AS"), *everything_from(), *tokens[start:end]]
    for at in reversed([n for n, it in enumerate(words) if it in {"OVERRIDING", "AS", "ON", "WHERE", ")"}]):
        first, second, third, fourth = (*words[at : at + 4], "", "", "")[:4]
        phrase = f"{first} {second} {third}"
        if (first, third) == ("OVERRIDING", "VALUE") or phrase == "ON COMMIT DROP":
            tokens = tokens[:at] + tokens[at + 3 :]
        elif (first, second, fourth) == ("ON", "COMMIT", "ROWS") or phrase == "WHERE CURRENT OF":
            tokens = tokens[:at] + tokens[at + 4 :]
        elif first == ")" and second in ("SEED", "REPEATABLE") and third == "(":
            # sqlglot accepts only a number as a sample's seed, and not a placeholder.
            tokens = tokens[: at + 1] + tokens[closing(tokens, at + 2) + 1 :]
        elif (words[0], first, second) == ("CREATE", "AS", "TABLE") and at in at_top(tokens):
            tokens = tokens[: at + 1] + everything_from() + tokens[at + 2 :]
    return tokens
