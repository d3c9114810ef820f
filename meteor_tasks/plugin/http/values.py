"""Takes values out of a reply's JSON. A path is keys joined by dots, such as `data.results`."""

import re
from datetime import datetime
from typing import Any

from meteor_tasks.model.record import stamp
from meteor_tasks.model.values import JsonObject

#: What `find` gives where a key is not there, as opposed to null.
ABSENT = object()


def dig(body: Any, path: str) -> Any:
    """The value at a path, or None."""
    return find(body, path, None)


def find(body: Any, path: str, absent: object = ABSENT) -> Any:
    for key in path.split("."):
        if key and body is not None:
            body = body.get(key, absent) if isinstance(body, dict) else absent
    return body


def pick(item: Any, /, *keys: str, **paths: str) -> JsonObject:
    """Properties from those of an item's values that are `present`: `pick(item, "status", owner="user.name")`."""
    named = (*zip(keys, keys, strict=True), *paths.items())
    return {name: value for name, path in named if (value := find(item, path, None))}


def pick_times(item: Any, /, *keys: str, **paths: str) -> JsonObject:
    """As `pick`, for ISO 8601 times, which get Meteor's spelling."""
    return {name: stamp(datetime.fromisoformat(text)) for name, text in pick(item, *keys, **paths).items()}


def as_email(name: str) -> str | None:
    """An owner's name, if it is an e-mail address."""
    return name if re.fullmatch(r"[^@\s]+@[^@\s]+", name) else None
