"""Masks secrets in any text, however a driver or a server has escaped them.

No list could hold every spelling of a secret, since each character may be escaped or not, and escapes nest.
So the text is unescaped, layer by layer, and each layer is searched.
"""

import html
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate

MASK = "***"
#: Names whose values are masked. It errs on the side of masking.
MAY_NAME_A_SECRET = re.compile(r"auth|token|key|secret|passw|pwd|cookie|session|credential|^sig|^code$", re.I)

_MOST_LAYERS = 5
_BYTE = r"(?:%|\\x)"
_ESCAPE = re.compile(
    rf"({_BYTE}[c-f][0-9a-f](?:{_BYTE}[89ab][0-9a-f]){{1,3}}|{_BYTE}[0-9a-f]{{2}}"
    r"|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?-i:\\U)00[01][0-9a-f]{5}|[\\%]u[0-9a-f]{4}|\\[0-3][0-7]{2}|\\."
    r"|&#x[0-9a-f]{1,8};?|&#[0-9]{1,8};?|&[a-z][a-z0-9]{1,31};)",
    re.I | re.S,
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
# A form writes a space as `+`, and SQL and CSV double a quote.
_LOOKALIKES = {" ": "[ +]", "+": "[ +]", "'": "'{1,2}", '"': '"{1,2}'}
_USERINFO = re.compile(r"(://[^\s/:@]*:)[^\s/]+@")


class Masker:
    """Knows one recipe's secrets."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: frozenset[str] = frozenset()
        self._compiled: tuple[frozenset[str], re.Pattern[str]] | None = None
        self._adding = threading.Lock()
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        with self._adding:
            # A client may give the same secret with each request, and a new set would be compiled again.
            if new := {secret for secret in secrets if secret.strip()} - self._secrets:
                self._secrets |= new

    def __call__(self, text: str) -> str:
        if secrets := self._secrets:
            # Stored with the secrets that it was built from, so that it cannot miss one that another thread has just
            # added.
            if not (compiled := self._compiled) or compiled[0] is not secrets:
                compiled = self._compiled = (secrets, _any_of(secrets))
            text = blot_out(text, _find(compiled[1], text))
        return _USERINFO.sub(rf"\1{MASK}@", text)


def _find(secrets: re.Pattern[str], text: str, layers: int = _MOST_LAYERS) -> list[tuple[int, int]]:
    """Where a secret stands in the text, escaped or not."""
    spans = [match.span() for match in secrets.finditer(text)]
    written, meant = _unescape(text)
    if layers and written != meant and (inner := _find(secrets, "".join(meant), layers - 1)):
        starts: list[int] = []
        ends: list[int] = []
        for end, piece, plain in zip(accumulate(map(len, written)), written, meant, strict=True):
            start = end - len(piece)
            starts += range(start, end) if piece == plain else [start] * len(plain)
            ends += range(start + 1, end + 1) if piece == plain else [end] * len(plain)
        spans += [(starts[start], ends[end - 1]) for start, end in inner]
    return spans


def blot_out(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, shown_from = [], 0
    for start, end in sorted(spans):
        if start >= shown_from:
            pieces += [text[shown_from:start], MASK]
        shown_from = max(shown_from, end)
    return "".join([*pieces, text[shown_from:]])


def _unescape(text: str) -> tuple[list[str], list[str]]:
    """The text in pieces, and what each piece means."""
    pieces = _ESCAPE.split(text)
    return pieces, [_unescaped(piece) if is_odd % 2 else piece for is_odd, piece in enumerate(pieces)]


def _unescaped(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(escape)
    if len(escape) == 2:
        return _CONTROLS.get(escape[1], escape[1])
    if escape[0] == "\\" and escape[1].isdigit():
        return chr(int(escape[1:], 8))
    data = bytes.fromhex(re.sub(r"[\\%][xu]?", "", escape, flags=re.I))
    if escape[1] in "uU":
        return data.decode("utf-32-be" if len(escape) == 10 else "utf-16-be", errors="replace")
    return data.decode(errors="replace") if len(data) > 1 else chr(data[0])


def _layers(secret: str) -> Iterator[str]:
    """A secret may itself look escaped, and is then unescaped along with the text around it."""
    for text in {secret, *_misreadings(secret)}:
        for _ in range(_MOST_LAYERS + 1):
            yield text
            text = "".join(_unescape(text)[1])


def _misreadings(secret: str) -> Iterator[str]:
    """The forms that a secret takes when it is written in one encoding and read in another."""
    spellings = []
    for encoding in ("utf-8", "latin-1"):
        with suppress(UnicodeEncodeError):
            # The environment gives a byte that is not UTF-8 as a surrogate, and a server echoes the byte.
            spellings.append(secret.encode(encoding, "surrogateescape"))
    for data in spellings:
        for encoding in ("utf-8", "latin-1", "cp1252", "ascii"):
            # The last byte of `à` reads as a no-break space, which a server may strip.
            yield from (text := data.decode(encoding, "replace"), text.rstrip("\x85\xa0"))


def _any_of(secrets: Iterable[str]) -> re.Pattern[str]:
    patterns = []
    for text in sorted(
        {layer for secret in secrets for layer in _layers(secret) if layer.strip()}, key=len, reverse=True
    ):
        pattern = "".join(_LOOKALIKES.get(char) or re.escape(char) for char in text)
        # A very short secret is masked as a whole word only, or it would blot out every message.
        patterns.append(pattern if len(text) > 3 else rf"(?<!\w){pattern}(?!\w)")
    return re.compile("|".join(patterns))
