"""Reading the text files that people save."""

import socket
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from meteor_tasks.plugin.errors import Permanent

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# Strictest first: almost any bytes pass as Windows-1252.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]


def read_text(path: Path, max_bytes: int) -> str:
    """A whole file as text. The error for a file that cannot be read names it, and this host."""
    data = _read(path, max_bytes + 1)
    if len(data) > max_bytes:
        raise Permanent(f"{path} is larger than the limit of {max_bytes / 2**20:g} MiB")
    return decode(data, path)


def read_head(path: Path, max_bytes: int) -> tuple[str, bool]:
    """The start of a file as text, and whether that is all of it."""
    data, is_all = _head(path, max_bytes)
    return decode(data, path), is_all


def open_text(path: Path) -> TextIO:
    """A file of any size, to be read line by line. Its start decides the encoding."""
    encoding = _reading(_head(path, 2**20)[0], path).encoding
    return path.open(encoding="utf_8_sig" if encoding == "utf_8" else encoding)


def decode(data: bytes, path: Path | str) -> str:
    """UTF-8 with or without a byte-order mark, UTF-16 or UTF-32 with one, or Windows-1252."""
    return str(_reading(data, path))


def unreadable(path: Path, error: OSError) -> Permanent:
    """Workers run on other hosts than the command did, so the message says where it looked."""
    return Permanent(f"{path} on host {socket.gethostname()}: {error.strerror or error}")


def _reading(data: bytes, path: Path | str) -> "CharsetMatch":
    from charset_normalizer import from_bytes  # slow to import

    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    if not readings:
        raise Permanent(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding))


def _head(path: Path, max_bytes: int) -> tuple[bytes, bool]:
    data = _read(path, max_bytes + 1)
    if len(data) <= max_bytes:
        return data, True
    # Half a character would rule out the right encoding. In all of them, one starts at two aligned ASCII bytes.
    cut = next((at for at in range((len(data) - 2) // 4 * 4, 0, -4) if data[at : at + 2].isascii()), max_bytes)
    return data[:cut], False


def _read(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise unreadable(path, error) from None
