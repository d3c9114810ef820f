"""What fills and reads the tables, from the `SYS_` views, which clusters and Serverless both have."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from meteor_tasks.plugin import Context, chunks
from meteor_tasks.plugin.tables import Ask, Denied, Logged, NoLog, TableName

# User 1 is Redshift itself.
_RAN = "h.status = 'success' AND h.user_id > 1 AND h.start_time >= CAST({since} AS TIMESTAMP)"
_LAST = "CAST(EXTRACT(epoch FROM MAX(h.start_time)) AS BIGINT)"
_DISTINCT = f"""SELECT MAX(h.query_id) AS id, TRIM(h.database_name) AS db, {_LAST} AS last_run
    FROM sys_query_history h WHERE {_RAN} AND @kinds GROUP BY h.database_name, @shape ORDER BY last_run DESC, id DESC"""
_FILLS = _DISTINCT.replace(
    "@kinds",
    """(h.query_type IN ('INSERT', 'UPDATE', 'MERGE', 'CTAS') OR (h.query_type NOT IN ('SELECT', 'COPY', 'UNLOAD')
        AND LOWER(h.query_text) ~ 'create.*table|alter.*rename|(merge|select).*into'))
    AND LOWER(h.query_text) !~ '^insert into [^ (]+ *([(][^)]*[)])? *values'""",
).replace("@shape", "COALESCE(NULLIF(TRIM(h.generic_query_hash), ''), CAST(h.query_id AS VARCHAR))")
# Their paths are literals, which the hash ignores. `query_text` has only the start of a long statement.
_TRANSFERS = _DISTINCT.replace("@kinds", "h.query_type IN ('COPY', 'LOAD', 'UNLOAD')").replace(
    "@shape", "MD5(h.query_text), CASE WHEN LENGTH(h.query_text) > 2000 THEN h.query_id END"
)
_TEXTS = "SELECT t.query_id, t.sequence, t.text FROM sys_query_text t WHERE t.query_id IN ({ids})"
_FILES = "SELECT DISTINCT query_id, TRIM(file_name) AS path FROM sys_load_detail WHERE query_id IN ({ids})"
_IDS_AT_ONCE = 500

_READS = f"""SELECT TRIM(h.database_name) AS db, d.table_id, COUNT(DISTINCT h.query_id) AS queries, {_LAST} AS last_used
    FROM sys_query_history h JOIN sys_query_detail d ON d.query_id = h.query_id
    WHERE {_RAN} AND d.step_name = 'scan' AND d.table_id > 0 GROUP BY h.database_name, d.table_id"""
_TABLE_IDS = """SELECT CAST(c.oid AS BIGINT) AS id, n.nspname, c.relname
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind = 'r'"""

#: A row from either proves that the user sees more than its own statements. The second is for a role's grant.
_SEES_ALL = (
    "SELECT 1 FROM svv_user_info WHERE user_name = current_user AND (superuser OR syslog_access = 'UNRESTRICTED')",
    "SELECT 1 FROM sys_query_history HAVING COUNT(DISTINCT user_id) > 1",
)
_ESCAPES = {"n": "\n", "r": "\r", "\\": "\\"}


class Log:
    def __init__(self, ctx: Context, ask: Ask, days: int, concerns: Callable[[str], bool]) -> None:
        """Raises `NoLog` for a user who is shown only its own statements, as any is by default."""
        self._ctx, self._ask, self._concerns = ctx, ask, concerns
        self._since = f"{datetime.now(UTC) - timedelta(days):%Y-%m-%d %H:%M:%S}"
        if not any(map(ask, _SEES_ALL)):
            raise NoLog("the user sees only its own statements; run ALTER USER ... SYSLOG ACCESS UNRESTRICTED")

    def statements(self) -> Iterator[Logged]:
        return (logged for _, logged in self._with_texts(_FILLS))

    def transfers(self) -> Iterator[tuple[int, Logged]]:
        """Each COPY and UNLOAD, with the id of its last run."""
        return self._with_texts(_TRANSFERS)

    def files(self, copies: Iterable[int]) -> dict[int, list[str]]:
        """Those that each of these runs of COPY read. The view cuts a path off at 256 characters."""
        found = defaultdict(list)
        for ids in chunks(copies, _IDS_AT_ONCE):
            for row in self._ask(_FILES.format(ids=", ".join(map(str, ids)))):
                found[row["query_id"]].append(row["path"])
        return found

    def reads(self) -> Iterator[tuple[TableName, int, datetime]]:
        """Each table that was scanned, with the number of queries and the time of the last."""
        found = {(row["db"], row["table_id"]): row for row in self._ask(_READS, since=self._since)}
        for database in sorted(filter(self._concerns, {database for database, _ in found})):
            with suppress(Denied):
                for table in self._ask(_TABLE_IDS, database=database):
                    if row := found.get((database, table["id"])):
                        name = TableName(database, table["nspname"], table["relname"])
                        yield name, row["queries"], datetime.fromtimestamp(row["last_used"], UTC)

    def _with_texts(self, query: str) -> Iterator[tuple[int, Logged]]:
        """A text is logged in pieces. They are joined here, since LISTAGG stops at 64 KB."""
        for rows in chunks(self._ask(query, since=self._since), _IDS_AT_ONCE):
            pieces: dict[int, dict[int, str]] = defaultdict(dict)
            for piece in self._ask(_TEXTS.format(ids=", ".join(str(int(row["id"])) for row in rows))):
                pieces[piece["query_id"]][piece["sequence"]] = piece["text"] or ""
            for row in rows:
                if (own := pieces[row["id"]]) and sorted(own) == list(range(len(own))):
                    text = re.sub(r"\\([nr\\])", lambda it: _ESCAPES[it[1]], "".join(own[n] for n in sorted(own)))
                    yield int(row["id"]), Logged(text, row["db"], "", datetime.fromtimestamp(row["last_run"], UTC))
                else:
                    self._ctx.warn_count("logged statements have lost their text, so their lineage is missing")
