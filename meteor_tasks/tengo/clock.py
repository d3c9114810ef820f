"""Instants and zones. Unlike `datetime`, these have nanoseconds, a year 0, and dates that roll over."""

import re
import time
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

SECOND = 10**9
DAY = 86400
#: January 1 of the year 1, in nanoseconds since 1970.
ZERO_TIME = -62135596800 * SECOND

#: The calendar repeats after 400 years, which are this many days.
_CYCLE = 146097
_EPOCH = date(1970, 1, 1).toordinal()


@dataclass(frozen=True)
class Zone:
    """A fixed offset, unless it has `rules` or is `LOCAL`."""

    name: str
    offset: int = 0
    rules: tzinfo | None = None

    def at(self, seconds: int) -> tuple[str, int]:
        """The abbreviation and the offset in force at a Unix time."""
        if self is not LOCAL and not self.rules:
            return self.name, self.offset
        cycle = _CYCLE * DAY
        seconds = max(seconds, -cycle) if seconds < 2 * cycle else cycle + seconds % cycle
        if self is LOCAL:
            local = time.localtime(seconds)
            return local.tm_zone, local.tm_gmtoff
        moment = datetime.fromtimestamp(seconds, self.rules)
        offset = moment.utcoffset()
        return moment.tzname() or "", int(offset.total_seconds()) if offset else 0


UTC = Zone("UTC")
LOCAL = Zone("Local")


def find_zone(name: str) -> Zone | None:
    if name in ("", "UTC", "Local"):
        return LOCAL if name == "Local" else UTC
    if not re.fullmatch(r"[\w+-]{1,32}(/[\w+-]{1,32}){0,3}", name, re.ASCII):
        return None
    try:
        return Zone(name, rules=ZoneInfo(name))
    except (KeyError, ValueError, OSError):
        return None


class WallClock(NamedTuple):
    year: int
    month: int
    day: int
    hour: int
    minute: int
    second: int
    nanosecond: int
    #: Sunday is 0.
    weekday: int
    day_of_year: int
    abbreviation: str
    offset: int


@dataclass(frozen=True, slots=True)
class Time:
    #: Since 1970.
    nanoseconds: int
    zone: Zone

    def wall_clock(self) -> WallClock:
        seconds, nanosecond = divmod(self.nanoseconds, SECOND)
        abbreviation, offset = self.zone.at(seconds)
        days, second = divmod(seconds + offset, DAY)
        cycles, ordinal = divmod(days + _EPOCH - 1, _CYCLE)
        day = date.fromordinal(ordinal + 1)
        calendar = (day.year + 400 * cycles, day.month, day.day)
        hands = (second // 3600, second // 60 % 60, second % 60, nanosecond)
        return WallClock._make((*calendar, *hands, day.isoweekday() % 7, day.timetuple().tm_yday, abbreviation, offset))


def time_at(year: int, month: int, day: int, hour: int, minute: int, second: int, nanosecond: int, zone: Zone) -> Time:
    """The instant at which the zone's clocks show this. Parts that are out of range roll over."""
    years, month = divmod(month - 1, 12)
    cycles, year = divmod(year + years - 1, 400)
    days = date(year + 1, month + 1, 1).toordinal() + cycles * _CYCLE + day - 1 - _EPOCH
    seconds, nanosecond = divmod((days * DAY + hour * 3600 + minute * 60 + second) * SECOND + nanosecond, SECOND)
    # Looked up twice, so that an hour that is skipped or repeated resolves as it does in Go.
    guess = seconds - zone.at(seconds)[1]
    return Time((seconds - zone.at(guess)[1]) * SECOND + nanosecond, zone)
