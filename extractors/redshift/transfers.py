"""The lineage of COPY and UNLOAD. Their paths and queries are literals, which the tracer never sees."""

import re
from datetime import datetime

from meteor_tasks.extractors.redshift.activity import Log
from meteor_tasks.plugin import Context
from meteor_tasks.plugin.lineage import Query
from meteor_tasks.plugin.tables import Fills, TableName, from_query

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
_LONGEST_PATH = 256


def add_transfers(ctx: Context, fills: Fills, log: Log) -> None:
    loads: list[tuple[TableName, str | None, datetime]] = []
    unloads, by_manifest = [], {}
    for id, logged in log.transfers():
        assert logged.last_run
        if match := _UNLOAD.match(logged.sql):
            sql = match["plain"] or re.sub(r"\\(['\\])|'(')", r"\1\2", match["quoted"] or "")
            unloads.append((logged._replace(sql=sql), match["url"]))
        elif not (match := _COPY.match(logged.sql)):
            ctx.warn_count("logged statements could not be understood, so their lineage is missing")
        else:
            query = Query(ctx, "a COPY", f"SELECT 1 FROM {match['table']}", "redshift", database=logged.database)
            for table in map(from_query, query.tables):
                if any(_MANIFEST.findall(match["options"])):
                    by_manifest[id] = table, match["url"], logged.last_run
                else:
                    loads.append((table, match["url"], logged.last_run))
    # A manifest may list files anywhere, so its own path says nothing of them.
    files = log.files(by_manifest)
    for id, (table, manifest, ran) in by_manifest.items():
        paths = [it if len(it) < _LONGEST_PATH and "://" in it else None for it in files.get(id, ()) if it != manifest]
        loads += [(table, path, ran) for path in paths or [None]]
        if None in paths or not paths:
            ctx.warn_count("loads by a manifest have unknown lineage: SYS_LOAD_DETAIL lacks the paths of their files")
    fills.add_loads(loads)
    fills.add_unloads(unloads, "redshift")
