"""Times as text, by Go's layouts: the reference time `Mon Jan 2 15:04:05 MST 2006`, spelt the way you want yours."""

import re
from calendar import isleap

from meteor_tasks.tengo.clock import LOCAL, SECOND, UTC, Time, WallClock, Zone, time_at
from meteor_tasks.tengo.limits import tick

RFC3339 = "2006-01-02T15:04:05Z07:00"
RFC3339_NANO = "2006-01-02T15:04:05.999999999Z07:00"
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")

_TOKEN = re.compile(
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|2006|002|0[1-6]|15|__2|_2(?!006)|[1-5]|PM|pm"
    r"|[-Z]07(?::00:00|0000|:00|00)?|[.,](?:0+|9+)(?![0-9]))"
)
#: The part of a time that each numeric token stands for, how it is written, and what is read as it.
_NUMBERS = {
    "2006": ("year", "04d", r"\d{4}"),
    "06": ("short_year", "02d", r"\d\d"),
    "01": ("month", "02d", r"\d\d"),
    "1": ("month", "d", r"\d\d?"),
    "02": ("day", "02d", r"\d\d"),
    "_2": ("day", "2d", r" ?\d\d?"),
    "2": ("day", "d", r"\d\d?"),
    "002": ("day_of_year", "03d", r"\d{3}"),
    "__2": ("day_of_year", "3d", r" {0,2}\d{1,3}"),
    "15": ("hour", "02d", r"\d\d?"),
    "03": ("short_hour", "02d", r"\d\d"),
    "3": ("short_hour", "d", r"\d\d?"),
    "04": ("minute", "02d", r"\d\d"),
    "4": ("minute", "d", r"\d\d?"),
    "05": ("second", "02d", r"\d\d"),
    "5": ("second", "d", r"\d\d?"),
}
_RANGES = {"month": range(1, 13), "hour": range(24), "short_hour": range(13), "minute": range(60), "second": range(60)}
_NAMES = {
    "January": MONTHS,
    "Jan": tuple(name[:3] for name in MONTHS),
    "Monday": _WEEKDAYS,
    "Mon": tuple(name[:3] for name in _WEEKDAYS),
}
_ABBREVIATION = r"UTC|ChST|MeST|GMT(?:[+-]\d\d?)?|[+-](?:[01]?\d|2[0-3])(?!\d)|(?:WITA|[A-Z]{3,4}T|[A-Z]{3})(?![A-Z])"


def format_time(moment: Time, layout: str) -> str:
    wall = moment.wall_clock()
    return _TOKEN.sub(lambda token: _written(token[0], wall), layout)


def _written(token: str, wall: WallClock) -> str:
    tick()
    if token in _NUMBERS:
        part, spec, _ = _NUMBERS[token]
        derived = {"short_year": abs(wall.year) % 100, "short_hour": wall.hour % 12 or 12}
        number = derived[part] if part in derived else getattr(wall, part)
        return "-" * (number < 0) + format(abs(number), spec)
    if token in _NAMES:
        return _NAMES[token][wall.month - 1 if token[0] == "J" else wall.weekday]
    if token in ("PM", "pm"):
        return token if wall.hour >= 12 else {"PM": "AM", "pm": "am"}[token]
    if token == "MST":
        return wall.abbreviation or _written("-0700", wall)
    if token[0] in ".,":
        fraction = f"{token[0]}{wall.nanosecond:09d}"[: len(token)]
        return fraction if token[1] == "0" else fraction.rstrip("0").rstrip(".,")
    if token[0] == "Z" and not wall.offset:
        return "Z"
    offset = abs(wall.offset)
    parts = (offset // 3600, offset // 60 % 60, offset % 60)[: 1 + token.count("00")]
    return ("-" if wall.offset < 0 else "+") + (":" if ":" in token else "").join(f"{part:02d}" for part in parts)


def parse_time(layout: str, text: str) -> Time:
    """Raises `ValueError`, with the reason."""
    reader = _Reader(text)
    pieces = _TOKEN.split(layout)
    for n, piece in enumerate(pieces):
        tick()
        if n % 2:
            reader.token(piece, following="".join(pieces[n + 2 : n + 3]))
        else:
            reader.literal(piece)
    if reader.at < len(text):
        raise ValueError("there is text after the time")
    return reader.time()


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.parts: dict[str, int] = {}
        self.abbreviation = ""

    def take(self, pattern: str, wanted: str) -> str:
        if not (found := re.compile(pattern, re.ASCII).match(self.text, self.at)):
            raise ValueError(f'character {self.at + 1} does not fit "{wanted[:40]}"')
        self.at = found.end()
        return found[0]

    def literal(self, text: str) -> None:
        for run in re.finditer(" +|.", text, re.DOTALL):
            tick()
            self.take(r" +|\Z" if run[0][0] == " " else re.escape(run[0]), text)

    def token(self, token: str, following: str) -> None:
        if token in _NUMBERS:
            part, _, pattern = _NUMBERS[token]
            number = int(self.take(pattern, token))
            self.parts[part.removeprefix("short_")] = 1969 + (number - 69) % 100 if part == "short_year" else number
            if part in _RANGES and number not in _RANGES[part]:
                raise ValueError(f"the {part.removeprefix('short_')} is out of range")
            if part == "second" and not following.startswith((".", ",")):
                self.token(".9", "")
        elif token in _NAMES:
            name = self.take("(?i)" + "|".join(_NAMES[token]), token)
            if token[0] == "J":
                self.parts["month"] = _NAMES[token].index(name.title()) + 1
        elif token in ("PM", "pm"):
            self.parts["afternoon"] = self.take("AM|PM" if token == "PM" else "am|pm", token) == token
        elif token == "MST":
            self.abbreviation = self.take(_ABBREVIATION, token)
        elif token[0] in ".,":
            pattern = rf"[.,]\d{{{len(token) - 1}}}" if token[1] == "0" else r"(?:[.,]\d+)?"
            if fraction := self.take(pattern, token):
                self.parts["nanosecond"] = int(fraction[1:10].ljust(9, "0"))
        else:
            self.offset(token)

    def offset(self, token: str) -> None:
        shape = "[+-]" + token[1:].replace("07", r"(?:[01]\d|2[0-4])").replace("00", r"(?:[0-5]\d|60)")
        text = self.take(f"Z|{shape}" if token[0] == "Z" else shape, token)
        if text == "Z":
            self.abbreviation = "UTC"
        else:
            pairs = zip(re.findall(r"\d\d", text), (3600, 60, 1), strict=False)
            self.parts["offset"] = int(text[0] + "1") * sum(int(pair) * unit for pair, unit in pairs)

    def date(self) -> tuple[int, int, int]:
        parts = self.parts
        year, month, day = parts.get("year", 0), parts.get("month", 1), parts.get("day", 1)
        if "day_of_year" in parts:
            if not 1 <= parts["day_of_year"] <= 365 + isleap(year):
                raise ValueError("the day of the year is out of range")
            _, month, day, *_ = time_at(year, 1, parts["day_of_year"], 0, 0, 0, 0, UTC).wall_clock()
            if (parts.get("month", month), parts.get("day", day)) != (month, day):
                raise ValueError("the day of the year does not match the date")
        if time_at(year, month, day, 0, 0, 0, 0, UTC).wall_clock().day != day:
            raise ValueError("the day is out of range")
        return year, month, day

    def time(self) -> Time:
        parts, name = self.parts, self.abbreviation
        hour = parts.get("hour", 0)
        if "afternoon" in parts and hour <= 12:
            hour = hour % 12 + 12 * parts["afternoon"]
        wall = (*self.date(), hour, parts.get("minute", 0), parts.get("second", 0), parts.get("nanosecond", 0))
        in_utc = time_at(*wall, UTC)
        if name == "UTC" or not (name or "offset" in parts):
            return in_utc
        if "offset" in parts:
            instant = in_utc.nanoseconds - parts["offset"] * SECOND
            local_name, local_offset = LOCAL.at(instant // SECOND)
            is_local = local_offset == parts["offset"] and name in ("", local_name)
            return Time(instant, LOCAL if is_local else Zone(name, parts["offset"]))
        if (local := time_at(*wall, LOCAL)).wall_clock().abbreviation == name:
            return local
        return Time(in_utc.nanoseconds, Zone(name, int(name[3:] or 0) * 3600 if name.startswith("GMT") else 0))
