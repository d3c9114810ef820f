"""The site's search index. It has the words of the catalog's own, by record, and assets/matching.js reads it.

It has two tables of sorted lines, so that a search loads only the files that have its keys. A line is a key, a tab, and
bytes in base64. A *mark* is a record's place in three bytes, and then a byte with the ways in which it has a word.

- `words` has each word's marks. A common word has, after a `~`, just a byte of ways for every record.
- `pairs` is for a term that runs on from one word into the next. For each text in which two words stand side by side,
  it has their position, a `_TEXT`, and the text's marks.
"""

import struct
from binascii import b2a_base64
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, cycle, pairwise
from typing import NamedTuple

import orjson

from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.store.word_index import texts_of
from meteor_tasks.catalog.store.words import words_of_each
from meteor_tasks.site.files import Files

#: The ways to have a word. Each of the five fields has a bit, and these follow them.
_FIELDS = [bytes([1 << field]) for field in range(5)]
_STARTS_A_NAME, _IS_A_NAME, _IS_A_COLUMN = 32, 64, 128
_MARK_SIZE = 4
#: A text's count of words, its number, and the size of its marks.
_TEXT = struct.Struct("<HII")
#: In a longer text the positions start again.
_POSITIONS = [position.to_bytes(2, "little") for position in range(4096)]
_BYTES_IN_A_FILE = 80_000
#: A smaller index is always written anew.
_LEAST_KEPT = 5000


class Segment(NamedTuple):
    #: Their ids in the catalog, in the order of their assets.
    #: The index knows a record by its place in this list.
    records: list[int]
    #: The name of the file that lists the others, and the names of them all.
    head: str
    files: list[str]


def plan_index(key_of: dict[int, str], earlier: list[Segment]) -> tuple[list[Segment], list[int]]:
    """The segments to keep, and the records of a new one. A large first one stays until a fifth of it has changed."""
    kept, records = list[Segment](), set(key_of)
    if earlier and len(base := set(earlier[0].records)) >= _LEAST_KEPT and len(base ^ records) < len(base) / 5:
        kept, records = earlier[:1], records - base
    if [records] == [set(it.records) for it in earlier[len(kept) :]]:
        return earlier, []
    return kept, sorted(sorted(records), key=key_of.__getitem__)


def write_segment(state: State, files: Files, records: list[int]) -> Segment:
    index, fields = _Index(), _texts(state, records)
    index.add(fields.pop(0), _STARTS_A_NAME, _IS_A_NAME)
    index.add(fields.pop(0), 0, _IS_A_COLUMN)
    name_words = sorted(it for it in index.words if not it.isdigit())
    while fields:
        index.add(fields.pop(0), 0, 0)
    by_word, by_pair = index.words, {" ".join(pair): it for pair, it in index.pairs.items()}
    tables = {
        "words": _shelve(files, ((word, _of_a_word(by_word[word], len(records))) for word in sorted(by_word))),
        "pairs": _shelve(files, ((pair, b2a_base64(by_pair[pair])) for pair in sorted(by_pair))),
    }
    # With these lists, a search loads nothing to learn which words have a term inside, and where a term can be cut.
    lists = {"nameWords": name_words, "firstWords": sorted({first for first, _ in index.pairs})}
    head = files.write_json(tables | {name: f" {' '.join(its)} " for name, its in lists.items()})
    return Segment(records, head, [head, *(name for table in tables.values() for _, _, name in table)])


def _texts(state: State, records: list[int]) -> list[dict[str, bytearray]]:
    """For each field, its texts with their marks. Most texts recur, and are then cut into words only once."""
    fields: list[dict[str, bytearray]] = [defaultdict(bytearray) for _ in _FIELDS]
    query = "SELECT e.json FROM json_each(?) CROSS JOIN entities e ON record = value"
    for number, (json,) in enumerate(state.db.execute(query, [orjson.dumps(records).decode()])):
        place = number.to_bytes(3, "little")
        for found, way, texts in zip(fields, _FIELDS, texts_of(orjson.loads(json))):  # noqa: B905 (the keyword is slow)
            mark = place + way
            for text in texts:
                found[text].extend(mark)
    return fields


class _Index:
    """It holds bytes, since millions of small objects would take twice as long to make and to read."""

    def __init__(self) -> None:
        self.words: dict[str, bytearray] = defaultdict(bytearray)
        self.pairs: dict[tuple[str, str], bytearray] = defaultdict(bytearray)
        self._numbers = count()

    def add(self, texts: dict[str, bytearray], as_the_first: int, as_the_only: int) -> None:
        """The last two are the further ways of a text's first word, and of its only word."""
        by_word, by_pair = self.words, self.pairs
        for own, marks, number in zip(words_of_each(texts), texts.values(), self._numbers, strict=False):
            for word in own:
                by_word[word].extend(marks)
            if own and (more := as_the_first | as_the_only * (len(own) == 1)):
                by_word[own[0]][-len(marks) + 3 :: _MARK_SIZE] = bytes([marks[3] | more]) * (len(marks) // _MARK_SIZE)
            rest = _TEXT.pack(len(own) % len(_POSITIONS), number, len(marks)) + marks
            for pair, position in zip(pairwise(own), cycle(_POSITIONS)):
                by_pair[pair].extend(position + rest)


def _of_a_word(marks: bytearray, records: int) -> bytes:
    if len(marks) <= records:
        return b2a_base64(marks)
    ways, by_record = marks[3::_MARK_SIZE], bytearray(records)
    marks[3::_MARK_SIZE] = bytes(len(ways))
    for record, way in zip(struct.unpack(f"<{len(ways)}I", marks), ways, strict=True):
        by_record[record] |= way
    return b"~" + b2a_base64(by_record)


def _shelve(files: Files, lines: Iterable[tuple[str, bytes]]) -> list[tuple[str, str, str]]:
    """Returns the first key, the last key and the name of each file. Each value ends with a line break."""
    return [
        (some[0][0], some[-1][0], files.write(b"".join([b"%b\t%b" % (key.encode(), it) for key, it in some])[:-1]))
        for some in _by_size(lines)
    ]


def _by_size(lines: Iterable[tuple[str, bytes]]) -> Iterator[list[tuple[str, bytes]]]:
    """A long line stands alone, so that a search for its neighbours need not load it."""
    some, size = list[tuple[str, bytes]](), 0
    for line in lines:
        if (size := size + len(line[1])) > _BYTES_IN_A_FILE and some:
            yield some
            some, size = [], len(line[1])
        some.append(line)
    yield from [some] if some else []
