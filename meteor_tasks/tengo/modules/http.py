"""Meteor's own module. The host makes the request."""

from meteor_tasks.tengo.casts import to_string
from meteor_tasks.tengo.errors import ScriptError
from meteor_tasks.tengo.limits import current_run
from meteor_tasks.tengo.native import Library
from meteor_tasks.tengo.spelling import excerpt, valid_runes
from meteor_tasks.tengo.values import Value, is_map, type_name

library = Library()


@library
def get(url: bytes, headers: Value = None) -> dict[bytes, Value]:
    if headers is not None and not is_map(headers):
        raise ScriptError(f"argument 2 of get must be map, not {type_name(headers)}")
    texts = {}
    for name, value in (headers or {}).items():
        if (text := to_string(value)) is None:
            raise ScriptError(f"the header {excerpt(name)} is undefined")
        texts[valid_runes(name)] = valid_runes(text)
    code, body = current_run().host.get(valid_runes(url), texts)
    return {b"code": code, b"body": body}
