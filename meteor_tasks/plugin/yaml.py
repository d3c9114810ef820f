"""Reads YAML within limits, with line numbers, and with scalars as they were typed.

No error quotes the text, which may hold a password. `Json().deserialize(value)` gives typed scalars.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from meteor_tasks.plugin.errors import Permanent
from meteor_tasks.plugin.fields import Unquoted

MAX_DEPTH = 100
#: Characters and values that aliases may add to a document.
MAX_EXPANSION = 4 * 2**20

_NULLS = ("", "~", "null", "Null", "NULL")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null", "timestamp", "merge")}
_OTHER_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq", "binary"))}


class TextError(Permanent):
    """A fault at one line of a text. Whoever knows the file's name adds it."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")
        self.line = line
        self.message = message


class Place(NamedTuple):
    #: Where the key or list item stands, and where its value begins: in a `|` block, a line later.
    line: int
    value_line: int


class Map(dict[str, Any]):
    places: dict[str, Place]


class Seq(list[Any]):
    places: dict[int, Place]


class _Node(NamedTuple):
    value: Any
    size: int
    height: int


def parse(
    text: str,
    *,
    fill: Callable[[str], str] = lambda scalar: scalar,
    line_of: Callable[[int], int] = lambda line: line,
    max_depth: int = MAX_DEPTH,
) -> Any:
    """One document, as `Map`, `Seq`, `str`, `Unquoted` and None. Raises `TextError`.

    For a rendered template, `fill` puts the values into each scalar, and `line_of` gives a line's origin.
    """
    try:
        return _Reader(yaml.parse(text, yaml.CSafeLoader), fill, line_of, max_depth).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        is_tab = "".join(text.split("\n")[line - 1 : line]).lstrip(" ").startswith("\t")
        problem = "indent with spaces, not tabs" if is_tab else " ".join(filter(None, (error.problem, error.context)))
        raise TextError(line_of(line), f"not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise TextError(line_of(line), f"not valid YAML: {error.reason}") from None


class _Reader:
    def __init__(
        self, events: Iterator[Any], fill: Callable[[str], str], line_of: Callable[[int], int], max_depth: int
    ) -> None:
        self._events = events
        self._fill = fill
        self._line_of = line_of
        self._max_depth = max_depth
        self._anchors: dict[str, _Node] = {}
        self._expansion = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 1).value) is not None:
                if found is not None:
                    raise TextError(self._line(event), "a second YAML document begins here; keep one to a file")
                found = value
        return found

    def _node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(event)
        elif event.tag not in _OTHER_TAGS and event.tag not in _TYPED_TAGS:
            raise TextError(self._line(event), "YAML tags are not supported; quote a value that starts with !")
        elif isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event)
        elif depth > self._max_depth:
            node = _Node(None, 0, 1)
        else:
            node = self._map(depth) if isinstance(event, yaml.MappingStartEvent) else self._seq(depth)
        if depth + node.height > self._max_depth + 1:
            raise TextError(self._line(event), f"nested deeper than the limit of {self._max_depth} levels")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, event: Any) -> _Node:
        if event.anchor not in self._anchors:
            raise TextError(self._line(event), "no anchor for this alias; quote a value that starts with *")
        node = self._anchors[event.anchor]
        self._expansion += node.size
        if self._expansion > MAX_EXPANSION:
            raise TextError(self._line(event), f"aliases expand past the limit of {MAX_EXPANSION >> 20} MiB")
        return node

    def _scalar(self, event: Any) -> _Node:
        text = self._fill(event.value)
        is_unquoted = (event.tag is None and not event.style) or event.tag in _TYPED_TAGS
        if text != event.value or not is_unquoted:
            return _Node(text, len(text) + 8, 0)
        return _Node(None if text in _NULLS else Unquoted(text), len(text) + 8, 0)

    def _seq(self, depth: int) -> _Node:
        items, size, height = Seq(), 8, 0
        items.places = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            node = self._node(event, depth + 1)
            items.places[len(items)] = self._place(event, event)
            items.append(node.value)
            size, height = size + node.size, max(height, node.height)
        return _Node(items, size, height + 1)

    def _map(self, depth: int) -> _Node:
        items, size, height = Map(), 8, 0
        items.places = {}
        written: set[str] = set()
        while not isinstance(key_event := next(self._events), yaml.MappingEndEvent):
            key = self._node(key_event, depth + 1).value
            if isinstance(key, Map | Seq):
                raise TextError(self._line(key_event), "a key must be text")
            name = str(getattr(key_event, "value", "") if key is None else key)
            node = self._node(event := next(self._events), depth + 1)
            size, height = size + len(name) + node.size, max(height, node.height)
            if name == "<<" and isinstance(key, Unquoted):
                self._merge(items, node.value, event)
                continue
            if name in written:
                raise TextError(self._line(key_event), f"this key is already on line {items.places[name].line}")
            written.add(name)
            items[name], items.places[name] = node.value, self._place(key_event, event)
        return _Node(items, size, height + 1)

    def _merge(self, items: Map, value: Any, event: Any) -> None:
        for other in value if isinstance(value, Seq) else [value]:
            if not isinstance(other, Map):
                raise TextError(self._line(event), "<< takes a map or a list of maps")
            for name in other:
                if name not in items:
                    items[name], items.places[name] = other[name], other.places[name]

    def _place(self, key: Any, value: Any) -> Place:
        return Place(self._line(key), self._line(value) + (getattr(value, "style", None) in ("|", ">")))

    def _line(self, event: Any) -> int:
        return self._line_of(event.start_mark.line + 1)
