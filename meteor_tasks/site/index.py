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
from itertools import count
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
_MOST_POSITIONS = 4096
_POSITIONS = [position.to_bytes(2, "little") for position in range(_MOST_POSITIONS)]
_BYTES_IN_A_FILE = 80_000
#: A smaller index is always written anew.
_LEAST_KEPT = 5000

#: For each word its marks, and its pairs by their second word. Millions of small objects in place of these bytes
#: would take twice as long.
_Index = dict[str, tuple[bytearray, dict[str, bytearray]]]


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
    index: _Index = defaultdict(lambda: (bytearray(), defaultdict(bytearray)))
    fields, numbers = _texts(state, records), count()
    _add(index, fields.pop(0), numbers, _STARTS_A_NAME, _IS_A_NAME)
    _add(index, fields.pop(0), numbers, 0, _IS_A_COLUMN)
    name_words = sorted(it for it in index if not it.isdigit())
    while fields:
        _add(index, fields.pop(0), numbers, 0, 0)
    words = sorted(index)
    firsts = [word for word in words if index[word][1]]
    pairs = ((f"{word} {after}", b2a_base64(it)) for word in firsts for after, it in sorted(index[word][1].items()))
    tables = {
        "words": _shelve(files, ((word, _of_a_word(index[word][0], len(records))) for word in words)),
        "pairs": _shelve(files, pairs),
    }
    # With these lists, a search loads nothing to learn which words have a term inside, and where a term can be cut.
    head = files.write_json(tables | {"nameWords": f" {' '.join(name_words)} ", "firstWords": f" {' '.join(firsts)} "})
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


def _add(index: _Index, texts: dict[str, bytearray], numbers: Iterator[int], as_first: int, as_only: int) -> None:
    """The last two are the further ways of a text's first word, and of its only word."""
    for words, marks, number in zip(words_of_each(texts), texts.values(), numbers, strict=False):
        text = _TEXT.pack(len(words) % _MOST_POSITIONS, number, len(marks)) + marks
        position, following = 0, None
        for word in words:
            if following is not None:
                pair = following[word]
                pair += _POSITIONS[position % _MOST_POSITIONS]
                pair += text
                position += 1
            its_marks, following = index[word]
            its_marks += marks
        if words and (more := as_first | as_only * (len(words) == 1)):
            index[words[0]][0][3 - len(marks) :: _MARK_SIZE] = bytes([marks[3] | more]) * (len(marks) // _MARK_SIZE)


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
