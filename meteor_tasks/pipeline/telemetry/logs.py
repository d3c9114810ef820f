"""Log lines that carry the run's id and no secret, whichever library writes them."""

import copy
import logging
import sys
import textwrap
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import orjson

from meteor_tasks.text.masking import Masker
from meteor_tasks.text.printing import printable, printable_lines

# Below WARNING, drivers log whole requests, with tokens that no config holds.
_TRUSTED = ("meteor_tasks", "celery", "kombu", "flower", "tornado")

_run_id: ContextVar[str] = ContextVar("run_id", default="")
_maskers: list[weakref.ref[Masker]] = []


def hide(masker: Masker) -> None:
    """For as long as the masker lives, it masks every line that this process logs."""
    _maskers.append(weakref.ref(masker, _maskers.remove))


@contextmanager
def about(run_id: str) -> Iterator[None]:
    token = _run_id.set(run_id)
    try:
        yield
    finally:
        _run_id.reset(token)


def guard(handler: logging.Handler, log_format: str) -> None:
    """Make a handler, ours or Celery's, safe to log to."""
    handler.addFilter(_is_worth_logging)
    handler.setFormatter(_Formatter(handler.formatter or logging.Formatter(), as_json=log_format == "json"))


def to_stderr(level: str, log_format: str) -> None:
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    guard(handler, log_format)
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)


def forward(send: Callable[[dict[str, Any]], object]) -> None:
    """For a child process: gives `send` the fields of each record, masked, since only this process knows its tokens."""
    handler = _Forwarder(send)
    handler.addFilter(_is_worth_logging)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("meteor_tasks").setLevel(logging.DEBUG)
    logging.captureWarnings(True)


class _Forwarder(logging.Handler):
    def __init__(self, send: Callable[[dict[str, Any]], object]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        fields = {name: getattr(record, name) for name in ("name", "levelno", "levelname", "created")}
        self._send(fields | {"msg": _masked(record.getMessage()), "exc_text": _trace(record), "run_id": _run_id.get()})


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since the progress display replaces it.
        if sys.stderr:
            with suppress(OSError):
                print(self.format(record), file=sys.stderr)


class _Formatter(logging.Formatter):
    def __init__(self, inner: logging.Formatter, as_json: bool) -> None:
        super().__init__()
        self._inner = inner
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        run_id = getattr(record, "run_id", _run_id.get())
        if not self._as_json:
            first, newline, rest = _masked(self._inner.format(_as_plain_text(record))).partition("\n")
            return f"{first} [run {run_id}]{newline}{rest}" if run_id else first + newline + rest
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _masked(record.getMessage()),
        }
        if run_id:
            line["run_id"] = run_id
        if trace := _trace(record):
            line["traceback"] = trace
        return orjson.dumps(line).decode()


def _as_plain_text(record: logging.LogRecord) -> logging.LogRecord:
    """Collected text can neither steer a terminal nor pass for a line of the log. The formatter may still colour it."""
    plain = copy.copy(record)
    plain.msg, plain.args = printable(_masked(record.getMessage())), None
    if trace := _trace(record):
        plain.exc_text = textwrap.indent(printable_lines(trace.rstrip()), "  ")
    return plain


def _trace(record: logging.LogRecord) -> str:
    """A child process sends its traceback as text."""
    trace = "".join(traceback.format_exception(record.exc_info[1])) if record.exc_info else record.exc_text
    return _masked(trace or "")


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING or record.name.partition(".")[0] in _TRUSTED


def _masked(text: str) -> str:
    for reference in list(_maskers):
        if masker := reference():
            text = masker(text)
    return text.encode(errors="backslashreplace").decode()
