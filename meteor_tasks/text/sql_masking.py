"""Masks the credentials in SQL of any dialect, and leaves the rest as it was written.

SQL that no parser understands is emitted too, so this goes by tokens. In doubt, it masks.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from meteor_tasks.text.masking import blot_out

_SECRET_NAME = (
    r"(?:password|passwd|pwd|passphrase|secret|credentials?|authorization|connection_?string"
    r"|(?:secret|access|api|private|account|master_symmetric|encryption)[_-]?key"
    r"|(?:access|auth|api|session|bearer|refresh|sas|security)[_-]?token)"
)
_ENDS_IN_A_SECRET_NAME = re.compile(rf"(?:{_SECRET_NAME}|identified by)$")
#: The functions that take a password or a key as a positional argument, each with the first argument that may be one.
_FIRST_SECRET_ARGUMENT = {
    r"\w{0,20}(?:crypt|hmac)\w{0,20}": 0,
    r"(?:s3|gcs|oss|cosn|iceberg|deltalake|hudi)(?:s3|azure)?(?:cluster)?": 2,
    r"remote(?:secure)?": 3,
    r"mysql|postgresql|mongodb|redis|azureblobstorage(?:cluster)?": 4,
}
#: SQL that has none of these words has nothing to mask, and is not cut into tokens. In a long query, to look for each
#: of them is quicker than one pattern for them all.
_HINTS = (
    *("passw", "passphrase", "pwd", "secret", "credential", "authorization", "connection", "token", "identified"),
    *("signature", "bearer", "://", "openrowset", "crypt", "hmac", "s3", "gcs", "oss(", "cosn", "iceberg", "deltalake"),
    *("hudi", "remote", "mysql", "postgresql", "mongodb", "redis", "azure"),
)
#: These are parts of everyday names too, so each has a pattern to confirm it.
_WEAK_HINTS = {
    "key": re.compile(r"(?:access|api|private|account|symmetric|encryption)[_-]?key"),
    "sig": re.compile(r"\bsig\b"),
}

#: A secret within a text or a comment. It is in the one named group that matches.
_EMBEDDED = re.compile(
    rf"""(?: {_SECRET_NAME} | \btoken | \bsig | signature ) (?: \s*=\s* | \\*["']\s*:\s* )
        (?P<option> \\*["'{{] .*? (?: ["'}}] (?=[,}}]\s*\\*["'] | \s+\w+= ) | $ )   # Quoted: up to the next key.
                  | [^\n]*? (?= (?<![\\\s])\s++\w++\s*+= | \n | $ ) )
    | (?: authorization:\s* (?:(?:basic|bearer|token)\s+)? | \bbearer\s+ (?=\S{{8}}) ) (?P<header> \S* )
    | ://[^\s/:@]*: (?P<password> \S{{1,500}} (?=@) | $ )
    | https?:// (?P<user> [^\s/:@]+ ) (?=@)""",
    re.I | re.S | re.X,
)
#: Stands where the value is added later, as in `'password=' || 'x'` or `format('password=%s', 'x')`.
_BLANK = re.compile(r"\W*(?:%\d*\$?[sL]\W*)?")

_OTHER_TOKENS = r"|(?P<word>\w+)|(?P<mark>=>|:=|\S)"
#: Dialects disagree on where a string ends, so the SQL is read in both ways, and what either finds is masked.
_STANDARD = re.compile(
    r"(?P<comment>--[^\n]*|/\*.*?(?:\*/|$))|'(?P<text>(?:[^']|'')*+)'?|(?P<tag>\$\w*\$)(?P<long>.*?)(?:(?P=tag)|$)"
    r'|"(?P<name>[^"]*)"?' + _OTHER_TOKENS,
    re.S,
)
_WITH_BACKSLASHES = re.compile(
    r"(?P<comment>(?:--|#)[^\n]*|/\*.*?(?:\*/|$))|(?P<tag>'''|\"\"\")(?P<long>.*?)(?:(?P=tag)|$)"
    r"|'(?P<text>(?:[^'\\]|\\.|'')*+)'?|(?:`|\"(?=\w+\"\.))(?P<name>\w+(?=\"\.)|[^`]*)[`\"]?"
    r"|\"(?P<quoted>(?:[^\"\\]|\\.)*+)\"?" + _OTHER_TOKENS,
    re.S,
)
#: Without any of these, both ways cut the SQL into the same tokens.
_DISPUTED = re.compile(r"""[\\#`"$]|'''""")
_TEXTS = ("text", "long", "quoted")
#: These may stand between a name and its value, as in `PASSWORD = N'x'`.
_BETWEEN = {"=", "=>", ":=", ":", "n", "e", "r", "b"}


@dataclass(slots=True)
class _Brackets:
    """An open pair of brackets."""

    #: The index of the current argument, and the index from which every string is masked.
    place: int = 0
    secret_from: int | None = None
    #: Whether names and values alternate in it, as in `json_build_object`.
    has_pairs: bool = False

    @property
    def is_at_secret(self) -> bool:
        return self.secret_from is not None and self.place >= self.secret_from

    def opened_within(self, function: str) -> "_Brackets":
        places = (place for names, place in _FIRST_SECRET_ARGUMENT.items() if re.fullmatch(names, function))
        return _Brackets(0, 0 if self.is_at_secret else next(places, None), bool(re.search("object|map", function)))


def mask_sql(sql: str) -> str:
    text = sql.lower()
    has_hint = any(map(text.__contains__, _HINTS))
    if not has_hint and not any(word in text and whole.search(text) for word, whole in _WEAK_HINTS.items()):
        return sql
    ways = (_STANDARD, _WITH_BACKSLASHES) if _DISPUTED.search(sql) else (_STANDARD,)
    return blot_out(sql, [span for tokens in ways for span in _secrets(sql, tokens)])


def _secrets(sql: str, tokens: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    brackets, last, is_secret_next = [_Brackets()], "", False
    for token in tokens.finditer(sql):
        kind, inner = str(token.lastgroup), brackets[-1]
        text = token[kind].lower()
        # OPENROWSET takes 'server';'user';'password'.
        if kind in _TEXTS and (is_secret_next or inner.is_at_secret or (last == ";" and len(brackets) > 1)):
            # ClickHouse puts this word in the place of a password.
            if text not in ("", "[hidden]"):
                yield token.span(kind)
            text = ""
        elif kind in (*_TEXTS, "comment"):
            for found in _EMBEDDED.finditer(sql, *token.span(kind)):
                if not _BLANK.fullmatch(found[str(found.lastgroup)]):
                    yield found.span(str(found.lastgroup))
                elif kind != "comment" and len(brackets) > 1:
                    inner.secret_from = inner.place
        elif kind == "mark" and text in ("(", "["):
            brackets.append(inner.opened_within(last))
        elif kind == "mark" and text in (")", "]") and len(brackets) > 1:
            brackets.pop()
        elif kind == "mark" and text == ",":
            inner.place += 1
        is_between = kind in ("word", "mark") and (text in _BETWEEN or (text == "," and inner.has_pairs))
        if kind != "comment" and not is_between:
            is_secret_next = bool(_ENDS_IN_A_SECRET_NAME.search(f"{last} {text}"[-40:]))
            last = text if kind in ("word", "mark") else ""
