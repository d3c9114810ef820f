"""Writes JSON data as YAML that means the same in YAML 1.1 and 1.2.

PyYAML's writer is several times slower, and does not quote `1e3` or `0o17`, which YAML 1.2 reads as numbers.
"""

import json
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

#: Text that may stand without quotes. No number, date or piece of YAML's syntax starts so.
_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[_/]*[^\W\d_](?!.*(?:: | #)).*(?<![: ])")
#: What JSON leaves as it is, and YAML refuses or takes for a line break.
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
#: A key of over 1,024 characters needs a `?` before it. Some readers count bytes.
_LONGEST_SIMPLE_KEY = 250


def yaml_list(items: Iterable[Any]) -> bytes:
    """In block style, with sorted keys and each scalar on one line. Two such lists, joined, are one list."""
    # The same keys, names and types recur in most records.
    text, key = cache(_text), cache(_key)

    def block(value: Any, newline: str = "\n  ") -> str:
        """`newline` ends a line, and indents the next as far as the value's first."""
        if not value or not isinstance(value, (dict, list)):
            return text(value) if isinstance(value, str) else _literal(value)
        deeper = newline + "  "
        if isinstance(value, list):
            return newline.join(["- " + block(item, deeper) for item in value])
        entries = []
        for name in sorted(value):
            if isinstance(item := value[name], str):
                entries.append(f"{key(name, newline)} {text(item)}")
            elif item and isinstance(item, (dict, list)):
                below = newline if isinstance(item, list) else deeper
                entries.append(key(name, newline) + below + block(item, below))
            else:
                entries.append(f"{key(name, newline)} {_literal(item)}")
        return newline.join(entries)

    return b"".join(f"- {block(item)}\n".encode() for item in items)


def _text(text: str) -> str:
    if not text.isprintable():
        # Each of JSON's escapes is one of YAML's too.
        return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False))
    return text if _PLAIN.fullmatch(text) else "'" + text.replace("'", "''") + "'"


def _key(name: str, newline: str) -> str:
    """Up to its colon."""
    text = _text(name)
    return f"{text}:" if len(text) <= _LONGEST_SIMPLE_KEY else f"? {text}{newline}:"


def _literal(value: object) -> str:
    """A number, a boolean, null, or an empty list or map."""
    if isinstance(value, float):
        # YAML 1.1 takes a number without a dot, such as `1e+20`, for text.
        return repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")
    return "null" if value is None else str(value).lower()
