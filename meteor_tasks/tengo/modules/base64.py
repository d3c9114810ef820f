"""Base64 in its four variants."""

import base64
import re

from meteor_tasks.tengo.limits import bounded
from meteor_tasks.tengo.native import Library
from meteor_tasks.tengo.values import Error

library = Library()


def _add_variant(prefix: str, last_letters: bytes, is_padded: bool) -> None:
    letters = re.compile(b"[A-Za-z0-9%s]*" % re.escape(last_letters))

    def encode(data: bytearray) -> bytes:
        text = base64.b64encode(data, last_letters)
        return bounded(text if is_padded else text.rstrip(b"="))

    def decode(text: bytes) -> bytearray | Error:
        text = text.translate(None, b"\r\n")
        length = len(text) - len(letters.sub(b"", text, count=1))
        padding = b"=" * (-length % 4)
        if length % 4 == 1 or text[length:] != (padding if is_padded else b""):
            at = length - length % 4 if length == len(text) else length
            return Error(b"illegal base64 data at input byte %d" % at)
        return bytearray(base64.b64decode(text[:length] + padding, last_letters))

    library(encode, f"{prefix}encode")
    library(decode, f"{prefix}decode")


_add_variant("", b"+/", is_padded=True)
_add_variant("raw_", b"+/", is_padded=False)
_add_variant("url_", b"-_", is_padded=True)
_add_variant("raw_url_", b"-_", is_padded=False)
