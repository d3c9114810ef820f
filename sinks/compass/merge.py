"""Merges a record into what Compass has. Its upsert replaces a whole entity, but only our own values may change.

Each write stores a digest of every value that it wrote, in one property. A stored value with such a digest is ours, to
change or remove. Any other was written by someone else, and stays.
"""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from meteor_tasks.plugin import Record
from meteor_tasks.plugin.catalogs import JsonObject, open_properties, text_in

#: The property that holds the digests. Catalogs keep them, so a change to `_digest` needs a migration.
MARK = "meteor_written"
#: The property that holds the source's description while Compass has someone else's.
SOURCE_DESCRIPTION = "source_description"
#: The property that marks an entity which is gone from its source, but is kept because people added to it.
REMOVED = "meteor_removed"

_DIGEST_LENGTH = 8
#: On an entity with no digests, the values under these keys are assumed to be written by a person.
_CURATED = frozenset({"description", "tags", "owners"})
_EMPTY: tuple[Any, ...] = (None, "", [], {})

#: A path consists of map keys and, for an item of a list, the pair from `_items`.
Path = tuple[str | tuple[str, int], ...]


def merged(record: Record, stored: JsonObject) -> JsonObject:
    """The `name`, `description` and `properties` to write over the `stored` entity, which is `{}` if it is new."""
    entity = record.entity
    new: JsonObject = {"name": entity.name, "description": entity.description, "properties": entity.properties}
    old, marked = _split(stored)

    is_bare = not entity.description and not entity.properties
    if is_bare and marked is None:
        return old | {"name": entity.name}
    unknown = _unknown_paths(record, old["properties"])
    if "name" in record.unknown and old["name"]:
        new["name"], unknown = "", unknown | {("name",)}
    ours = _presumed_ours(old, new, unknown) if marked is None else marked
    if is_bare and ours & _digests({"properties": old["properties"]}):
        # Another record gave this URN its properties. This one has only a name, and must not remove them.
        unknown |= {("description",), ("properties",)}

    is_theirs = not _digests(old["description"], ("description",)) <= ours
    if is_theirs and entity.description not in ("", old["description"]):
        new["properties"] = entity.properties | {SOURCE_DESCRIPTION: entity.description}
    result: JsonObject = _Merge(ours, unknown).value((), old, new)
    written = _digests(new) | (ours & _digests(result))
    return result | {"properties": result["properties"] | {MARK: "".join(sorted(written))}}


def has_others_values(stored: JsonObject) -> bool:
    """Whether someone else wrote any of the entity. The sink leaves no digests on one that has only a name."""
    old, marked = _split(stored)
    return bool(old["description"] or old["properties"]) if marked is None else not _digests(old) <= marked


def as_stored(value: Any) -> str:
    """Equal for two values that Compass, which keeps numbers as doubles, would store alike."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


class _Merge:
    def __init__(self, ours: set[str], unknown: set[Path]) -> None:
        self._ours, self._unknown = ours, unknown

    def value(self, path: Path, old: Any, new: Any) -> Any:
        """`new` is None where the record has nothing."""
        if old in _EMPTY:
            return new
        if new in _EMPTY and _is_within(path, self._unknown):
            return old
        if isinstance(old, dict) and (new is None or isinstance(new, dict)):
            return self._map(path, old, new or {}) or new
        if isinstance(old, list) and (new is None or isinstance(new, list)):
            return self._list(path, old, new or []) or new
        return new if _digests(old, path) <= self._ours else old

    def _map(self, path: Path, old: JsonObject, new: JsonObject) -> JsonObject:
        result = dict(new)
        for key, value in old.items():
            kept = self.value((*path, key), value, new.get(key))
            if key in new or kept is not None:
                result[key] = kept
        return result

    def _list(self, path: Path, old: list[Any], new: list[Any]) -> list[Any]:
        """When an item that we wrote is gone, such as a dropped column, people's notes on it are removed too."""
        olds, news = _items(old), _items(new)
        result = {
            key: self.value((*path, key), olds.get(key), item) if _name_of(item) else item for key, item in news.items()
        }
        for key, item in olds.items():
            if _digest((*path, key), None) not in self._ours or _is_within((*path, key), self._unknown):
                result.setdefault(key, item)
        # A record that saw only part of a list cannot give its order, so the stored order stays.
        order = olds | news if _is_within(path, self._unknown) else result
        return [result[key] for key in order]


def _split(stored: JsonObject) -> tuple[JsonObject, set[str] | None]:
    """An entity's values without the sink's own properties, and its digests if it has any."""
    values: JsonObject = {key: stored.get(key, "") for key in ("name", "description")}
    values["properties"] = {key: it for key, it in stored.get("properties", {}).items() if key not in (MARK, REMOVED)}
    if not isinstance(mark := stored.get("properties", {}).get(MARK), str):
        return values, None
    return values, {mark[start : start + _DIGEST_LENGTH] for start in range(0, len(mark), _DIGEST_LENGTH)}


def _unknown_paths(record: Record, stored: JsonObject) -> set[Path]:
    """The paths under which nothing may be removed, because the record could not see everything there."""
    paths: set[Path] = {() if mark == "properties" else (mark,) for mark in record.unknown}
    paths |= {(key,) for key in open_properties(record.unknown)}
    if "lineage" in record.unknown:
        charts, hidden = stored.get("charts"), record.entity.properties.get("hidden_charts")
        for key, chart in _items(charts if isinstance(charts, list) else []).items():
            is_hidden = isinstance(hidden, list) and _name_of(chart) in hidden
            paths.add(("charts", key) if is_hidden else ("charts", key, "upstreams"))
    return {("properties", *path) for path in paths}


def _presumed_ours(old: JsonObject, new: JsonObject, unknown: set[Path]) -> set[str]:
    """For an entity with no digests: the digests of the values that count as ours, because the record has
    their keys.
    """

    def keys(path: Path) -> Path:
        return tuple(step for step in path if isinstance(step, str))

    known = {keys(path)[:length] for path, _ in _values(new, ()) for length in range(1, len(path) + 1)}
    known |= {("properties", key) for key in new["properties"]}
    return {
        _digest(path, value)
        for path, value in _values(old, ())
        if _CURATED.isdisjoint(path) and (keys(path) in known or _is_within(path, unknown))
    }


def _is_within(path: Path, roots: set[Path]) -> bool:
    return any(path[: length + 1] in roots for length in range(len(path)))


def _name_of(item: Any) -> str:
    return text_in(item.get("urn") or item.get("name")) if isinstance(item, dict) else ""


def _items(items: list[Any]) -> dict[tuple[str, int], Any]:
    """Each item, keyed by its URN, name or whole value, together with how often that key occurred before."""
    seen: Counter[str] = Counter()
    keyed = {}
    for item in items:
        text = f"#{name}" if (name := _name_of(item)) else as_stored(item)
        keyed[text, seen[text]] = item
        seen[text] += 1
    return keyed


def _values(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Each plain value with its path. That a list has an item counts as the value None at the item's path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(item, (*path, key))
    elif isinstance(value, list):
        for pair, item in _items(value).items():
            yield (*path, pair), None
            if _name_of(item):
                yield from _values(item, (*path, pair))
    elif value not in _EMPTY:
        yield path, value


def _digests(value: Any, path: Path = ()) -> set[str]:
    return {_digest(*found) for found in _values(value, path)}


def _digest(path: Path, value: Any) -> str:
    text = json.dumps([path, float(value) if type(value) is int else value])
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()[:_DIGEST_LENGTH]
