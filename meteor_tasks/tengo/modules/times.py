"""Times, and durations as nanoseconds."""

import re
import time
from functools import partial

from meteor_tasks.tengo import layouts
from meteor_tasks.tengo.casts import display
from meteor_tasks.tengo.clock import LOCAL, SECOND, ZERO_TIME, Time, Zone, find_zone, time_at
from meteor_tasks.tengo.errors import ScriptError
from meteor_tasks.tengo.limits import bounded, current_run, tick
from meteor_tasks.tengo.native import Library
from meteor_tasks.tengo.operators import BINARY
from meteor_tasks.tengo.spelling import excerpt, runes, utf8
from meteor_tasks.tengo.values import MAX_INT, MIN_INT, Value, wrapped

library = Library()

_MINUTE, _HOUR = 60 * SECOND, 3600 * SECOND
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": SECOND, "m": _MINUTE, "h": _HOUR}
_AMOUNT = re.compile(rf"(?=\.?[0-9])([0-9]*+)(?:\.([0-9]*+))?({'|'.join(_UNITS)})")

library.constants(nanosecond=1, microsecond=10**3, millisecond=10**6, second=SECOND, minute=_MINUTE, hour=_HOUR)
library.constants(**{name.lower(): number for number, name in enumerate(layouts.MONTHS, 1)})
library.constants(
    format_ansic=b"Mon Jan _2 15:04:05 2006",
    format_unix_date=b"Mon Jan _2 15:04:05 MST 2006",
    format_ruby_date=b"Mon Jan 02 15:04:05 -0700 2006",
    format_rfc822=b"02 Jan 06 15:04 MST",
    format_rfc822z=b"02 Jan 06 15:04 -0700",
    format_rfc850=b"Monday, 02-Jan-06 15:04:05 MST",
    format_rfc1123=b"Mon, 02 Jan 2006 15:04:05 MST",
    format_rfc1123z=b"Mon, 02 Jan 2006 15:04:05 -0700",
    format_rfc3339=layouts.RFC3339.encode(),
    format_rfc3339_nano=layouts.RFC3339_NANO.encode(),
    format_kitchen=b"3:04PM",
    format_stamp=b"Jan _2 15:04:05",
    format_stamp_milli=b"Jan _2 15:04:05.000",
    format_stamp_micro=b"Jan _2 15:04:05.000000",
    format_stamp_nano=b"Jan _2 15:04:05.000000000",
)


def _zone(name: bytes) -> Zone:
    if not (zone := find_zone(runes(name))):
        raise ScriptError(f"unknown time zone {excerpt(name)}")
    return zone


# Making times


@library
def now() -> Time:
    return Time(time.time_ns(), LOCAL)


@library
def date(year: int, month: int, day: int, hour: int, minute: int, second: int, ns: int, zone: bytes = b"Local") -> Time:
    return time_at(year, month, day, hour, minute, second, ns, _zone(zone))


@library
def unix(seconds: int, nanoseconds: int) -> Time:
    return Time(seconds * SECOND + nanoseconds, LOCAL)


@library
def parse(layout: bytes, text: bytes) -> Time:
    try:
        return layouts.parse_time(runes(layout), runes(text))
    except ValueError as error:
        raise ScriptError(f"cannot parse {excerpt(text)} as {excerpt(layout)}: {error}") from None


@library
def add_date(t: Time, years: int, months: int, days: int) -> Time:
    year, month, day, hour, minute, second, nanosecond, *_ = t.wall_clock()
    return time_at(year + years, month + months, day + days, hour, minute, second, nanosecond, t.zone)


@library
def in_location(t: Time, zone: bytes) -> Time:
    return Time(t.nanoseconds, _zone(zone))


library.adopt(Time, to_utc=partial(in_location, zone=b"UTC"), to_local=partial(in_location, zone=b"Local"))
library.adopt(Time, int, add=BINARY["+"])

# Reading times


def _part(name: str, t: Time) -> int:
    return wrapped(getattr(t.wall_clock(), name))


_PARTS = ("year", "month", "day", "hour", "minute", "second", "nanosecond", "weekday")
library.adopt(Time, time_string=display, **{f"time_{name}": partial(_part, name) for name in _PARTS})
library.adopt(Time, Time, before=BINARY["<"], after=BINARY[">"])


@library
def time_unix(t: Time) -> int:
    return wrapped(t.nanoseconds // SECOND)


@library
def time_unix_nano(t: Time) -> int:
    return wrapped(t.nanoseconds)


@library
def time_format(t: Time, layout: bytes) -> bytes:
    return bounded(utf8(layouts.format_time(t, runes(layout))))


@library
def time_location(t: Time) -> bytes:
    return t.zone.name.encode()


@library
def is_zero(t: Time) -> bool:
    return t.nanoseconds == ZERO_TIME


@library
def month_string(month: int) -> bytes:
    return (layouts.MONTHS[month - 1] if 1 <= month <= 12 else f"%!Month({month % 2**64})").encode()


# Durations

sub = BINARY["-"]
library.adopt(Time, Time, sub=sub)


@library
def since(t: Time) -> Value:
    return sub(now(), t)


@library
def until(t: Time) -> Value:
    return sub(t, now())


@library
def sleep(duration: int) -> None:
    current_run().sleep(duration / SECOND)


@library
def parse_duration(text: bytes) -> int:
    amounts = runes(text[1:] if text.startswith((b"+", b"-")) else text)
    total = at = 0
    while amount := _AMOUNT.match(amounts, at):
        tick()
        whole, fraction, unit = amount[1].lstrip("0")[:20], (amount[2] or "")[:18], _UNITS[amount[3]]
        total += int(whole or 0) * unit + int(int(fraction or 0) * (unit / 10 ** len(fraction)))
        at = amount.end()
    total = -total if text.startswith(b"-") else total
    if amounts != "0" and not (0 < at == len(amounts) and MIN_INT <= total <= MAX_INT):
        raise ScriptError(f"invalid duration {excerpt(text)}; the units are ns, us, ms, s, m and h")
    return total


@library
def duration_string(duration: int) -> bytes:
    sign, size = "-" * (duration < 0), abs(duration)
    if 0 < size < SECOND:
        unit = "ns" if size < 10**3 else "µs" if size < 10**6 else "ms"
        return f"{sign}{_decimal(size, _UNITS[unit])}{unit}".encode()
    hours = f"{size // _HOUR}h" if size >= _HOUR else ""
    minutes = f"{size // _MINUTE % 60}m" if size >= _MINUTE else ""
    return f"{sign}{hours}{minutes}{_decimal(size % _MINUTE, SECOND)}s".encode()


def _decimal(size: int, unit: int) -> str:
    return f"{size // unit}.{str(unit + size % unit)[1:]}".rstrip("0").rstrip(".")


def _measured(unit: int, duration: int) -> float:
    whole, rest = divmod(abs(duration), unit)
    return (whole + rest / unit) * (-1 if duration < 0 else 1)


library.adopt(int, duration_hours=partial(_measured, _HOUR), duration_minutes=partial(_measured, _MINUTE))
library.adopt(int, duration_seconds=partial(_measured, SECOND), duration_nanoseconds=int)
