"""The lineage of COPY and UNLOAD. Their paths and queries are literals, which the tracer never sees."""

import re
from collections.abc import Iterable

from meteor_tasks.plugin import Context
from meteor_tasks.plugin.lineage import Query
from meteor_tasks.plugin.tables import Fills, Logged, from_query

_START = r"(?:\s|--[^\n]*+|/\*.*?\*/)*+"
_NAME = r"""(?:[\w$#]+|"[^"]*")"""
_COPY = re.compile(
    rf"{_START}COPY\s+(?P<table>{_NAME}(?:\.{_NAME})*)\s*(?:\([^)]*\))?\s*FROM\s*'(?P<url>[^']*)'(?P<options>.*)",
    re.I | re.S,
)
_UNLOAD = re.compile(
    rf"{_START}UNLOAD\s*\(\s*(?:'(?P<quoted>(?:[^'\\]|\\.|'')*+)'|(?P<mark>\$\w*\$)(?P<plain>.*?)(?P=mark))\s*\)"
    r"\s*TO\s*'(?P<url>[^']*)'",
    re.I | re.S,
)
_MANIFEST = re.compile(r"'[^']*'|(\bMANIFEST\b)", re.I)


def add_transfers(ctx: Context, fills: Fills, log: Iterable[Logged]) -> None:
    loads, unloads = [], []
    for logged in log:
        assert logged.last_run
        if match := _UNLOAD.match(logged.sql):
            sql = match["plain"] or re.sub(r"\\(['\\])|'(')", r"\1\2", match["quoted"] or "")
            unloads.append((logged._replace(sql=sql), match["url"]))
        elif not (match := _COPY.match(logged.sql)):
            ctx.warn_count("logged statements could not be understood, so their lineage is missing")
        elif any(_MANIFEST.findall(match["options"])):
            ctx.warn_count("loads by COPY were left unlinked: a manifest lists their files")
        else:
            query = Query(ctx, "a COPY", f"SELECT 1 FROM {match['table']}", "redshift", database=logged.database)
            loads += [(from_query(table), match["url"], logged.last_run) for table in query.tables]
    fills.add_loads(loads)
    fills.add_unloads(unloads, "redshift")
