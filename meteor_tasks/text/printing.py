"""Text for people to read: counts in words, and text from a source made safe to show."""

import difflib
from collections.abc import Iterable


def printable(text: str) -> str:
    """One line, with nothing that could steer a terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def printable_lines(text: str) -> str:
    """For a message or a traceback that has several lines."""
    return "\n".join(map(printable, text.split("\n")))


def counted(number: int, one: str, many: str) -> str:
    """`1 entity`, or `2,000 entities`."""
    return f"{number:,} {one if number == 1 else many}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """To put after a message about a word that is not known. Empty if none is like it."""
    spellings = {each.casefold(): each for each in known}
    close = difflib.get_close_matches(word.casefold(), spellings, n=1)
    return f"; did you mean {spellings[close[0]]}?" if close else ""
