"""What fills and reads the tables: `pg_stat_statements`, and the statistics of each table."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from meteor_tasks.extractors.postgres.catalog import COLUMN_NAMES, IS_TABLE, IS_USERS, SHOWN, oid_array
from meteor_tasks.extractors.postgres.server import Snapshot
from meteor_tasks.plugin.tables import Found, Logged, NoLog, TableName, usage_profile

HOW_TO_TURN_ON = (
    "add pg_stat_statements to shared_preload_libraries, restart the server, "
    "and run CREATE EXTENSION pg_stat_statements in any one database"
)

_LOG_VIEW = """
SELECT extnamespace::regnamespace::text, pg_has_role('pg_read_all_stats', 'USAGE'), quote_ident(current_user),
    current_setting('pg_stat_statements.track', true)
FROM pg_extension WHERE extname = 'pg_stat_statements'"""

_LOG = r"""
DECLARE log NO SCROLL CURSOR FOR
SELECT s.query, d.datname FROM {schema}.pg_stat_statements s JOIN pg_database d ON d.oid = s.dbid
WHERE s.query ~* '\m(insert|update|merge|into|create|rename)\M' ORDER BY d.datname, s.queryid"""

_TABLES_NAMED = f"""
SELECT own.nspname, c.relname, n.nspname, shown.relname,
    {COLUMN_NAMES.format("true")}, EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attisdropped)
FROM pg_class c JOIN pg_namespace own ON own.oid = c.relnamespace {SHOWN}
WHERE c.relname = ANY(ARRAY[{{names}}]::name[]) AND {IS_TABLE} AND ({IS_USERS} OR n.nspname = 'pg_catalog')"""

# A partitioned table has the sums of its partitions. `reltuples` is the planner's estimate, and `n_live_tup` serves
# until a table has one. Making a key scans the new, empty table, which is no use of it.
# A standby does not count the writes that it replays. The functions are those behind `pg_stat_all_tables`, which
# would work out all its other columns too. `OFFSET 0` has each file's size looked up once.
_USAGE = """
WITH RECURSIVE tree (root, member) AS (
    SELECT oid, oid FROM unnest({oids}) oid
    UNION ALL SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = member
    JOIN pg_class p ON p.oid = member AND p.relkind = 'p')
SELECT root, CASE WHEN count(estimate) = count(*) THEN sum(estimate) END, sum(pg_total_relation_size(c.oid)),
    sum(coalesce(i.scans, 0) + CASE WHEN pg_stat_get_tuples_returned(c.oid) > 0 THEN pg_stat_get_numscans(c.oid)
        ELSE greatest(pg_stat_get_numscans(c.oid) - i.count, 0) END),
    max(greatest({last_of_table}, i.last_scan)),
    CASE WHEN current_setting('track_counts')::bool AND NOT pg_is_in_recovery() THEN sum(
        pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)) END
FROM tree JOIN pg_class c ON c.oid = member AND c.relkind IN ('r', 'm'),
    LATERAL (SELECT count(*), sum(pg_stat_get_numscans(indexrelid)) AS scans, max({last_of_index}) AS last_scan
             FROM pg_index WHERE indrelid = c.oid) i,
    LATERAL (SELECT CASE WHEN pg_relation_size(c.oid) = 0 THEN 0 WHEN c.reltuples > 0 THEN c.reltuples::int8
                         ELSE nullif(pg_stat_get_live_tuples(c.oid), 0) END OFFSET 0) guess (estimate)
GROUP BY 1"""


def log_schema(session: Snapshot) -> str | None:
    """Where this database has the extension, quoted. It raises unless the role can read the whole log."""
    for schema, may_read, role, tracks in session.ask(_LOG_VIEW)[0]:
        if tracks is None:
            raise NoLog(f"pg_stat_statements is not loaded; {HOW_TO_TURN_ON}")
        if tracks == "none":
            raise NoLog("the server logs no statement; set pg_stat_statements.track to top")
        if not may_read:
            raise NoLog(f"the role sees only its own statements; run GRANT pg_read_all_stats TO {role}")
        return str(schema)
    return None


def logged(session: Snapshot, schema: str) -> Iterator[Logged]:
    session.ask(_LOG.format(schema=schema))
    while rows := list(session.ask("FETCH 1000 FROM log")[0]):
        yield from (Logged(*row) for row in rows)


def tables_named(session: Snapshot, names: set[str], partitions: bool) -> list[Found]:
    # The server cuts a name to 63 bytes, in a statement as in this cast.
    query = _TABLES_NAMED.format(names=", ".join(map(session.literal, sorted(names))), fold=not partitions)
    database, found = session.database, []
    for *path, columns, has_lost_one in session.ask(query, last=True)[0]:
        # The server does not say when a column was dropped, nor the log when a statement ran.
        reshaped = datetime.max if has_lost_one else None
        found.append(Found(TableName(database, *path[:2]), columns, TableName(database, *path[2:]), reshaped))
    return found


def usage(session: Snapshot, oids: Sequence[int]) -> dict[int, dict[str, Any]]:
    """A table that is made anew with as many rows has the same `write_count`, and only its `table_id` differs."""
    last_scan = "pg_stat_get_lastscan({})" if session.version >= 160000 else "NULL::timestamptz"
    times = {"last_of_table": last_scan.format("c.oid"), "last_of_index": last_scan.format("indexrelid")}
    (rows,) = session.ask(_USAGE.format(oids=oid_array(oids), **times))
    return {oid: usage_profile(*figures) | {"table_id": oid} for oid, *figures in rows}
