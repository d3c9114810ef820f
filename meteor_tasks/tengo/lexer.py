"""The first stage: text to tokens."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from meteor_tasks.tengo.errors import CompileError
from meteor_tasks.tengo.limits import MAX_SCRIPT_LENGTH
from meteor_tasks.tengo.spelling import RANGE, parse_float, parse_int, runes, unquote
from meteor_tasks.tengo.syntax import Position
from meteor_tasks.tengo.values import Char, Value

NAME, LITERAL, NEWLINE, END = "a name", "a literal", "the end of the line", "the end of the script"

_CONSTANTS = {"true": True, "false": False, "undefined": None}
_KEYWORDS = {"break", "continue", "else", "for", "func", "error", "immutable", "if", "return", "export", "in", "import"}
_MAY_END_A_STATEMENT = {NAME, LITERAL, ")", "]", "}", "++", "--", "break", "continue", "return", "export"}
_TOKEN = re.compile(
    r"""
      (?P<space>[ \t\r\n]+ | //[^\n]* | /\*.*?\*/)
    | (?P<word>[^\W\d]\w*)
    | (?P<number>0[xX][0-9a-fA-F_]*(?:\.[0-9a-fA-F_]*)?(?:[pP][+-]?[0-9_]*)? | 0[bBoO][0-9_]*
        | (?:[0-9][0-9_]*(?:\.[0-9_]*)? | \.[0-9][0-9_]*)(?:[eE][+-]?[0-9_]*)?)
    | (?P<quoted>"(?:[^"\\\n]|\\[^\n])*+" | '(?:[^'\\\n]|\\[^\n])*+' | `[^`]*`)
    | (?P<unclosed>["'`] | /\*)
    | (?P<operator>\.\.\. | && | \|\| | \+\+ | -- | (?:<< | >> | &\^ | [-+*/%&|^<>=!:])=? | [?.,;()\[\]{}])
    """,
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    #: One of the four names above, or the keyword or operator itself.
    kind: str
    position: Position
    value: Value = None


def tokenize(text: str) -> Iterator[Token]:
    """A line break is a token only where it may end a statement."""
    if len(text) > MAX_SCRIPT_LENGTH:
        raise CompileError(f"the script is longer than {MAX_SCRIPT_LENGTH:,} characters", (1, 1))
    at = line_start = int(text.startswith("\ufeff"))
    line, last = 1, Token(NEWLINE, (1, 1))
    while at < len(text):
        position = (line, at - line_start + 1)
        if not (found := _TOKEN.match(text, at)):
            raise CompileError(f"unexpected character {text[at]!a}", position)
        at, lexeme = found.end(), found[0]
        if found.lastgroup != "space":
            yield (last := _token(found.lastgroup, lexeme, position))
        elif "\n" in lexeme and last.kind in _MAY_END_A_STATEMENT:
            yield (last := Token(NEWLINE, position))
        if "\n" in lexeme:
            line, line_start = line + lexeme.count("\n"), found.start() + lexeme.rindex("\n") + 1
    yield Token(END, last.position)


def _token(group: str | None, lexeme: str, position: Position) -> Token:
    if group == "unclosed":
        raise CompileError(f"{lexeme} is never closed", position)
    if group == "operator" or lexeme in _KEYWORDS:
        return Token(lexeme, position)
    if group == "word":
        return Token(LITERAL, position, _CONSTANTS[lexeme]) if lexeme in _CONSTANTS else Token(NAME, position, lexeme)
    return Token(LITERAL, position, _number(lexeme, position) if group == "number" else _quoted(lexeme, position))


def _number(lexeme: str, position: Position) -> int | float:
    is_float = re.search("[.pP]" if lexeme[:2] in ("0x", "0X") else "[.eE]", lexeme)
    try:
        return parse_float(lexeme) if is_float else parse_int(lexeme, 0)
    except ValueError as error:
        raise CompileError("the number is out of range" if str(error) == RANGE else "bad number", position) from None


def _quoted(lexeme: str, position: Position) -> bytes | Char:
    """No message quotes the literal, which may be a secret."""
    is_char = lexeme[0] == "'"
    try:
        text = unquote(lexeme.encode())
    except ValueError:
        if not is_char:
            raise CompileError("bad escape in a string; write \\\\ for a backslash, or use `...`", position) from None
        text = b""
    if not is_char:
        return text
    if not text:
        raise CompileError("single quotes hold one character; write strings in double quotes", position)
    return Char(text[0] if len(text) == 1 else ord(runes(text)))
