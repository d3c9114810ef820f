"""Cuts text into the words that search looks for. The index holds these words, so a change needs a new format."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice

#: Stands in the index as a word of its own around each name, so that a phrase can match one name whole.
BREAK = "\x1f"

#: A capital that starts a word, as in `orderDate` and `HTTPServer`.
_CAMEL = re.compile(r"[A-Z](?:(?<=[a-z].)|(?<=[A-Z].)(?=[a-z]{2}))")
_ACCENT = re.compile("[\u0300-\u036f]")
#: Thai, Japanese, Chinese and Korean have no spaces to go by, so each character counts as a word.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]")
_NO_WORD = re.compile(rf"[^\w{BREAK}]|_")
_ASCII = bytes(
    ord(char.lower() if char.isascii() and (char.isalnum() or char == BREAK) else " ") for char in map(chr, range(256))
)


def words(text: str) -> list[str]:
    """`order_date`, `OrderDate` and `Order date` all give `order` and `date`."""
    return spaced(text).split()


def words_of_each(texts: Iterable[str]) -> Iterator[list[str]]:
    """It cuts many at once, which takes half the time."""
    rest = iter(texts)
    while some := [text.replace(BREAK, " ") for text in islice(rest, 200)]:
        yield from map(str.split, spaced(BREAK.join(some)).split(BREAK))


def spaced(text: str) -> str:
    """Its words in lower case and without accents, with spaces between them."""
    text = _folded(text if text.islower() else _CAMEL.sub(r" \g<0>", text))
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def terms(query: str) -> list[str]:
    """What was typed, cut only where the user cut it: `PayPal` is one term, which may span several words."""
    return _folded(query).split()


def _folded(text: str) -> str:
    if text.isascii():
        return text.encode().translate(_ASCII).decode()
    bare = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    return _NO_WORD.sub(" ", bare.lower())
