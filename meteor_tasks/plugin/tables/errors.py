"""The errors that only a database server has, and how to tell what a driver's error means."""

import re

from meteor_tasks.plugin.errors import Permanent, PluginError, Transient

# PostgreSQL, PgBouncer and SQLite leave a name unquoted after these words.
_NAME = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)|(permission denied for \w+|no such \w+:) .+""")
# Each is several words, which no name without quotes can be.
_BAD_LOGIN = re.compile(
    r"authentication failed|no password supplied|access denied|login failed|logon denied|certificate verify", re.I
)
_FULL = re.compile(
    r"too many (connections|clients)|slots are reserved|no more connections allowed|connection limit"
    r"|exceeded the \"\" resource|more than \"\" active connections|ORA-(00018|00020|1251[69]|12520)",
    re.I,
)
_TRANSIENT = re.compile(
    r"is the server running|connection (refused|reset)|timeout expired|timed out|no route to host"
    r"|(can't|cannot) connect to|(lost|terminating|closed the) connection|SYSCALL error|unexpected EOF"
    r"|(resolve|translate) host|the database system is|could not fork|out of memory|server is (not )?in hot standby"
    r"|database is locked|is unreachable|deadlock (detected|found)|deadlocked on"
    r"|lock (wait )?timeout|is not currently available|ORA-0(1033|1089)|DPY-4024",
    re.I,
)


class TooMuch(Permanent):
    """The server refuses a result this large, and would answer a query about fewer tables."""


class Full(Transient):
    """The server has no connection to spare."""


class NoLog(Permanent):
    """The query log is off or may not be read. The message gives the fix."""


def without_names(message: str) -> str:
    """For a server that gives no error codes: its own words, with `""` in place of each name that a user chose."""
    return _NAME.sub(lambda name: f'{name[1] or ""} ""'.lstrip(), message)


def error_kind(words: str, otherwise: type[PluginError] = Permanent) -> type[PluginError]:
    """What a driver's error means, by its message `without_names`: `Permanent`, `Full` or `Transient`."""
    if _BAD_LOGIN.search(words):
        return Permanent
    return Full if _FULL.search(words) else Transient if _TRANSIENT.search(words) else otherwise
