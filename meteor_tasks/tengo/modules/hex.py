"""Bytes as hexadecimal digits."""

import re

from meteor_tasks.tengo.limits import bounded
from meteor_tasks.tengo.native import Library
from meteor_tasks.tengo.sprintf import sprintf
from meteor_tasks.tengo.values import Error

library = Library()


@library
def encode(data: bytearray) -> bytes:
    return bounded(data.hex().encode())


@library
def decode(text: bytes) -> bytearray | Error:
    if bad := re.search(rb"[^0-9a-fA-F]", text):
        return Error(sprintf(b"encoding/hex: invalid byte: %#U", [bad[0][0]]))
    return Error(b"encoding/hex: odd length hex string") if len(text) % 2 else bytearray.fromhex(text.decode())
