"""The built-in rules: find a known phrase in a column's name or comment, then decide whether it describes a person."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from meteor_tasks.plugin.catalogs import parse_type
from meteor_tasks.processors.classify import vocabulary as known
from meteor_tasks.processors.classify.vocabulary import Needs, Term

Words = tuple[str, ...]

TAGS = sorted({term.tag for term in known.TERMS.values()})

#: A longer name or clause is prose, in which a phrase says little about the values.
_MOST_WORDS = 9
_LONGEST_PHRASE = 4
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_CLAUSE_END = re.compile(r"[.,;:(\n]| - | (?:that|which|used|as|from|at|when|to) ")
_NEVER_NUMBERS = {"pii.name", "pii.email", "pii.username", "pii.secret"}
_PERSONS = known.PEOPLE | known.PERSONAL
_SUBJECTS = _PERSONS | known.NOT_PEOPLE
_THINGS = known.NOT_PEOPLE | known.NAMED_THINGS
_NOUNS = _SUBJECTS | known.NAMED_THINGS | known.TERMS.keys()
_PIECES = _NOUNS | known.QUALIFIERS


class ColumnClues(NamedTuple):
    #: The names of the columns that it is nested in, and then its own.
    path: tuple[str, ...]
    type: str
    #: With its size, which alone tells MySQL's flag, `tinyint(1)`, from a number.
    full_type: str
    comment: str


class _Match(NamedTuple):
    term: Term
    #: The words around the phrase, without qualifiers.
    others: Words


def tags_of(table: str, columns: Sequence[ColumnClues]) -> list[str | None]:
    """The tag of each of a table's columns."""
    matches = [_match_column(column) for column in columns]
    sure = [match and _tag(match, table, column, set()) for column, match in zip(columns, matches, strict=True)]
    # A column that is personal by itself, such as a bare `email`, suggests that the neighbouring columns describe a
    # person too.
    beside: dict[tuple[str, ...], set[str]] = {}
    for column, match, tag in zip(columns, matches, sure, strict=True):
        if match and tag and not match.others and tag not in ("pii.secret", "pii.address", "pii.ip_address"):
            beside.setdefault(column.path[:-1], set()).add(tag)
    return [
        tag or (match and _tag(match, table, column, beside.get(column.path[:-1], set())))
        for column, match, tag in zip(columns, matches, sure, strict=True)
    ]


@lru_cache(16384)
def _match_column(column: ColumnClues) -> _Match | None:
    name = _words(column.path[-1])
    match = _match(name)
    if not match and len(column.path) > 1:
        # As in `name.first` and `address.line1`.
        match = _match(_words(column.path[-2]) + name)
    is_about = name and (name[0] in known.ABOUT_BEFORE or name[-1] in known.ABOUT_AFTER)
    if column.comment and not is_about and (not match or (match.term.needs is Needs.PERSON and not match.others)):
        match = _match(_words(_CLAUSE_END.split(column.comment[:200].strip(), maxsplit=1)[0])) or match
    return match if match and _can_hold(column, match.term.tag) else None


def _can_hold(column: ColumnClues, tag: str) -> bool:
    type = parse_type(column.type)
    if type.kind in ("date", "time", "timestamp") or type.word == "interval":
        return tag == "pii.birth_date"
    is_flag = type.kind == "boolean" or type.word == "bit" or column.full_type.lower().startswith("tinyint(1)")
    return not is_flag and not (tag in _NEVER_NUMBERS and type.kind in ("int", "long", "decimal", "float", "double"))


@lru_cache(16384)
def _match(words: Words) -> _Match | None:
    """The longest known phrase that is the subject of the words. The subject of `email_template` is a template, not an
    email.
    """
    if len(words) > _MOST_WORDS or words[:2] == ("number", "of"):
        return None
    for length in range(min(len(words), _LONGEST_PHRASE), 0, -1):
        for start in range(len(words) - length, -1, -1):
            term = known.TERMS.get(_singular("".join(words[start : start + length])))
            if not term:
                continue
            before, after = _telling(words[:start]), _telling(words[start + length :])
            is_about = not known.ABOUT_BEFORE.isdisjoint(before[:1] + before[-1:])
            if not is_about and all(word in _PERSONS or _is_term_for(term.tag, word) for word in after):
                return _Match(term, tuple(word for word in before + after if word not in known.TERMS))
    return None


def _is_term_for(tag: str, word: str) -> bool:
    return word in known.TERMS and known.TERMS[word].tag == tag


def _tag(match: _Match, table: str, column: ColumnClues, beside: set[str]) -> str | None:
    tag, needs = match.term
    if needs is Needs.NOTHING:
        return tag
    # A name, login or token belongs to the word before it, known or not: `customer_plan_name` is a plan's.
    is_bound = needs is Needs.PERSON and tag in ("pii.name", "pii.username", "pii.secret")
    own = match.others[-1:] if is_bound else match.others
    holders = [
        tuple(word for word in _telling(_words(name)) if word not in known.TABLE_NOISE and not _is_term_for(tag, word))
        for name in (*column.path[-2::-1], table)
    ]
    if is_bound:
        nearest = own or next((words for words in holders if words), ())
        if nearest and nearest[-1] in (_PERSONS if tag == "pii.name" else known.PEOPLE):
            return tag
        is_thing = bool(own) or (bool(nearest) and nearest[-1] in _THINGS)
        return tag if beside - {tag} and not is_thing else None
    for word in (word for words in (own, *holders) for word in reversed(words)):
        if word in _SUBJECTS:
            return None if word in known.NOT_PEOPLE else tag
    return tag if needs is Needs.NO_DENIAL or (beside and not own) else None


def _telling(words: Words) -> Words:
    return tuple(_singular(word) for word in words if word not in known.QUALIFIERS and word not in known.FILLERS)


@lru_cache(16384)
def _words(text: str) -> Words:
    """`billingAddr1`, `BILLING_ADDRESS` and `billingaddress` all give `billing`, `address`."""
    letters = unicodedata.normalize("NFKD", text[:200])
    plain = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", letters))
    found = re.findall(r"[^\W\d_]+", _HUMP.sub(" ", plain).casefold())
    return tuple(known.SPELLINGS.get(piece, piece) for word in found for piece in _pieces(word))


@lru_cache(16384)
def _pieces(word: str) -> Words:
    if _singular(word) not in _PIECES:
        for cut in range(2, len(word) - 1):
            pair = word[:cut], word[cut:]
            if all(_singular(known.SPELLINGS.get(piece, piece)) in _PIECES for piece in pair):
                return pair
    return (word,)


def _singular(word: str) -> str:
    """The singular of a known noun. Any other word stays as it is."""
    if word in _NOUNS or not word.endswith("s"):
        return word
    return next((form for form in (word[:-1], word[:-2], word[:-3] + "y") if form in _NOUNS), word)
