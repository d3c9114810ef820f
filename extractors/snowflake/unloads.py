"""`COPY INTO @stage` and `COPY INTO 's3://...'`. The path may be a literal, which the tracer never sees."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from meteor_tasks.plugin import Context
from meteor_tasks.plugin.tables import Logged, TableName

_COMMENT = r"(?:--|//)[^\n]*+|/\*.*?\*/"
_GAP = rf"(?:\s|{_COMMENT})*+"
_NAME = r'[\w$]++|"(?:[^"]|"")*+"'
_UNLOAD = re.compile(
    rf"""{_GAP}COPY\s+INTO{_GAP}(?:'(?P<quoted>[^']*)'|(?P<plain>@(?:"[^"]*"|[^\s"])++)){_GAP}FROM{_GAP}"""
    rf"(?:(?P<table>(?:{_NAME})(?:\.+(?:{_NAME}))*+)(?!\s*\()|(?P<query>\(.*))",
    re.I | re.S,
)
_STAGE = re.compile(rf"@(?P<stage>(?:{_NAME})(?:\.(?:{_NAME})){{0,2}})(?P<path>/.*)?", re.S)
_PARENTHESIS = re.compile(rf"""'(?:[^'\\]|\\.)*+'|"[^"]*"|\$\$.*?\$\$|{_COMMENT}|([()])""", re.S)
#: The user's own stage, and a table's.
_INTERNAL = re.compile(r"@(~|[^/]*%)")

#: The URL of each stage of the account. An internal one has none.
Stages = Mapping[TableName, str | None]


def unloads(ctx: Context, log: Iterable[Logged], stages: Callable[[], Stages]) -> Iterator[tuple[Logged, str]]:
    """The query of each, with the URL that it wrote to."""
    for logged in log:
        match = _UNLOAD.match(logged.sql)
        if not match or not (sql := f"SELECT * FROM {match['table']}" if match["table"] else _inside(match["query"])):
            ctx.warn_count("logged statements could not be understood, so their lineage is missing")
        elif not (to := match["quoted"] or match["plain"] or "").startswith("@"):
            yield logged._replace(sql=sql), to
        elif not _INTERNAL.match(to):
            if not (written := _STAGE.fullmatch(to)) or (stage := _whole(written["stage"], logged)) not in stages():
                ctx.warn_count("unloads were left unlinked: their stages are gone, temporary or hidden")
            elif url := stages()[stage]:
                yield logged._replace(sql=sql), url.rstrip("/") + (written["path"] or "/")


def _inside(text: str) -> str:
    """What the first parenthesis holds. The options after it may have credentials."""
    depth = 0
    for match in _PARENTHESIS.finditer(text):
        depth += {"(": 1, ")": -1}.get(match[1], 0)
        if not depth:
            return text[1 : match.start()]
    return ""


def _whole(written: str, logged: Logged) -> TableName:
    names = [it[1:-1].replace('""', '"') if it[0] == '"' else it.upper() for it in re.findall(_NAME, written)]
    return TableName(*[logged.database, logged.schema][: 3 - len(names)], *names)
