"""What fills and reads the tables, from the views of `SNOWFLAKE.ACCOUNT_USAGE`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import orjson

from meteor_tasks.extractors.snowflake import server, show
from meteor_tasks.plugin import Context, Permanent, PluginError, Transient
from meteor_tasks.plugin.tables import (
    Denied,
    Logged,
    NoLog,
    TableName,
    connect_when_free,
    query_deadline,
    query_log_days,
)

GRANT = "run GRANT DATABASE ROLE SNOWFLAKE.GOVERNANCE_VIEWER TO ROLE for the role that connects"
_NO_ACCESS_HISTORY = f"ACCOUNT_USAGE.ACCESS_HISTORY is empty or closed. It takes the Enterprise Edition; {GRANT}"

# The view cuts a text at 100K characters, without saying so. A temporary table counts though it reads nothing, since
# it hides any table of its name. The types of ALTER are many, and not documented, so its text decides.
_STATEMENTS = """
SELECT MAX_BY(IFF(LENGTH(query_text) < 100000, query_text, NULL), start_time), database_name, schema_name,
    DATE_PART(epoch_second, MAX(start_time)) AS last_run
FROM snowflake.account_usage.query_history
WHERE start_time >= DATEADD(day, -{days}, CURRENT_TIMESTAMP()) AND UPPER(execution_status) = 'SUCCESS'
    AND ((query_type IN ('INSERT', 'MULTI_TABLE_INSERT', 'MERGE', 'UPDATE', 'CREATE_TABLE_AS_SELECT', 'CREATE_TABLE')
            AND query_text ILIKE ANY ('%from%', '%using%', '%temp%', '%volatile%', '%like%', '%clone%'))
        OR (query_type = 'CREATE_VIEW' AND query_text ILIKE ANY ('%temp%view%', '%volatile%view%'))
        OR (query_type ILIKE ANY ('ALTER%', 'RENAME%') AND query_text ILIKE ANY ('%table%rename%', '%table%swap%')))
GROUP BY COALESCE(query_parameterized_hash, MD5(query_text)), LENGTH(query_text) < 100000, database_name, schema_name
ORDER BY last_run DESC, 2, 3, MIN(query_id)"""
# Their paths are literals, which the hash ignores.
_UNLOADS = """
SELECT IFF(LENGTH(query_text) < 100000, query_text, NULL), database_name, schema_name,
    DATE_PART(epoch_second, MAX(start_time))
FROM snowflake.account_usage.query_history
WHERE start_time >= DATEADD(day, -{days}, CURRENT_TIMESTAMP()) AND UPPER(execution_status) = 'SUCCESS'
    AND query_type = 'UNLOAD'
GROUP BY 1, 2, 3 ORDER BY 2, 3, 1"""
_STAGES = """
SELECT stage_catalog, stage_schema, stage_name, stage_url FROM snowflake.account_usage.stages WHERE deleted IS NULL"""

# One text may mean other tables in each run, as with `IDENTIFIER($name)`. Ids change when a table is replaced.
_WRITES = """
SELECT IFF(LENGTH(q.query_text) < 100000, q.query_text, NULL), a.direct_objects_accessed, a.objects_modified,
    DATE_PART(epoch_second, q.start_time)
FROM snowflake.account_usage.access_history a JOIN snowflake.account_usage.query_history q ON q.query_id = a.query_id
WHERE a.query_start_time >= DATEADD(day, -{days}, CURRENT_TIMESTAMP())
    AND q.start_time >= DATEADD(day, -{days}, CURRENT_TIMESTAMP())
    AND q.query_type IN ('INSERT', 'MULTI_TABLE_INSERT', 'MERGE', 'UPDATE', 'CREATE_TABLE_AS_SELECT', 'CREATE_TABLE')
    AND ARRAY_SIZE(a.objects_modified) > 0 AND ARRAY_SIZE(a.direct_objects_accessed) > 0
QUALIFY ROW_NUMBER() OVER (
    PARTITION BY COALESCE(q.query_parameterized_hash, MD5(q.query_text)), LENGTH(q.query_text) < 100000,
        REGEXP_REPLACE(TO_JSON(a.direct_objects_accessed) || TO_JSON(a.objects_modified), 'Id":[0-9]+', '')
    ORDER BY q.start_time DESC, q.query_id) = 1
ORDER BY q.start_time DESC, q.query_id"""

_ACCESSED = """
SELECT query_id, query_start_time, used.value:"objectName"::string AS name
FROM snowflake.account_usage.access_history, LATERAL FLATTEN(input => {objects}) used
WHERE query_start_time >= DATEADD(day, -{{days}}, CURRENT_TIMESTAMP())
    AND used.value:"objectDomain"::string ILIKE ANY ('%table', '%view', 'stream')"""
_READS = f"""
SELECT name, COUNT(DISTINCT query_id), DATE_PART(epoch_second, MAX(query_start_time))
FROM ({_ACCESSED.format(objects="direct_objects_accessed")}
    UNION ALL {_ACCESSED.format(objects="base_objects_accessed")})
GROUP BY name"""

# It has the loads of Snowpipe too, which are in no log of statements.
_LOADS = """
SELECT table_catalog_name, table_schema_name, table_name, stage_location, DATE_PART(epoch_second, MAX(last_load_time))
FROM snowflake.account_usage.copy_history
WHERE last_load_time >= DATEADD(day, -{days}, CURRENT_TIMESTAMP()) AND status ILIKE ANY ('loaded', 'partially loaded')
    AND stage_location LIKE '%://%'
GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4"""

# Snowflake's documentation gives a view's domain both as TABLE and as VIEW.
_TAGS = """
SELECT domain, object_database, object_schema, object_name, column_name, tag_name, tag_value
FROM snowflake.account_usage.tag_references
WHERE object_deleted IS NULL AND domain ILIKE ANY ('DATABASE', 'SCHEMA', '%TABLE', '%VIEW', 'STREAM', 'COLUMN')"""

#: From this number up, an error is about a value, and its message quotes that.
_ABOUT_A_VALUE = 100_000


class Access(NamedTuple):
    """A statement that wrote to a table, with the objects that Snowflake recorded for it."""

    #: None if it was cut off.
    sql: str | None
    accessed: list[dict[str, Any]]
    modified: list[dict[str, Any]]
    last_run: datetime


def statements(ctx: Context, config: Mapping[str, Any], query: str = _STATEMENTS) -> Iterator[Logged]:
    try:
        for sql, database, schema, last_run in _rows(ctx, config, query):
            if sql is None:
                ctx.warn_count("logged statements were cut off at 100,000 characters, so their SQL was not traced")
            else:
                yield Logged(sql, database or "", schema or "", _time(last_run))
    except Denied:
        raise NoLog(f"the role may not read SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY; {GRANT}") from None


def unloads(ctx: Context, config: Mapping[str, Any]) -> Iterator[Logged]:
    return statements(ctx, config, _UNLOADS)


def stages(ctx: Context, config: Mapping[str, Any]) -> dict[TableName, str | None]:
    """Each one's URL."""
    try:
        return {TableName(*name): url for *name, url in _rows(ctx, config, _STAGES)}
    except Denied:
        ctx.warn("query_log: the URLs of stages were not read; grant the database role SNOWFLAKE.OBJECT_VIEWER")
        return {}


def writes(ctx: Context, config: Mapping[str, Any]) -> Iterator[Access]:
    is_empty = True
    with suppress(Denied):
        for sql, accessed, modified, last_run in _rows(ctx, config, _WRITES):
            is_empty = False
            yield Access(sql, orjson.loads(accessed), orjson.loads(modified), _time(last_run))
    if is_empty:
        ctx.warn(f"query_log: only statements whose SQL can be traced have lineage, since {_NO_ACCESS_HISTORY}")


def reads(ctx: Context, config: Mapping[str, Any]) -> list[tuple[TableName, int, datetime]]:
    """Each table that was read, with the number of queries and the time of the last."""
    with suppress(Denied):
        if rows := list(_rows(ctx, config, _READS)):
            return [(table, int(count), _time(last)) for name, count, last in rows if (table := show.table_named(name))]
    raise NoLog(_NO_ACCESS_HISTORY)


def loads(ctx: Context, config: Mapping[str, Any]) -> Iterator[tuple[TableName, str, datetime]]:
    """Each table that was loaded from a bucket, with the path and the time."""
    try:
        for *name, url, last in _rows(ctx, config, _LOADS):
            yield TableName(*name), url, _time(last)
    except Denied:
        ctx.warn("query_log: loads by COPY were not read; grant the database role SNOWFLAKE.USAGE_VIEWER")


def tags(ctx: Context, config: Mapping[str, Any], tables: list[TableName]) -> dict[TableName, dict[str, list[str]]]:
    """By table, and then by column. A table's own are under the empty name, with those that it inherits."""
    values: dict[tuple[str, ...], dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    try:
        for domain, database, schema, name, column, tag, value in _rows(ctx, config, _TAGS):
            path = {"DATABASE": (name,), "SCHEMA": (database, name)}.get(domain, (database, schema, name))
            values[path][column or ""][tag] = value
    except Denied:
        raise NoLog(f"tags: the role may not read SNOWFLAKE.ACCOUNT_USAGE.TAG_REFERENCES; {GRANT}") from None
    found = {}
    for table in tables:
        inherited = {tag: it for depth in (1, 2, 3) for tag, it in values.get(table[:depth], {}).get("", {}).items()}
        found[table] = {
            column: sorted(f"{tag}.{value}" if value else tag for tag, value in own.items())
            for column, own in (values.get(table, {}) | {"": inherited}).items()
            if own
        }
    return found


def _time(seconds: Any) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def _rows(ctx: Context, config: Mapping[str, Any], query: str) -> Iterator[tuple[Any, ...]]:
    """The connector fetches a large result piece by piece, as it is read."""
    login_seconds, query_seconds = server.timeouts(config)
    connect = _classified()(partial(server.connect, ctx, config))
    connection: Any = connect_when_free(ctx, connect, login_seconds)
    with closing(connection), closing(connection.cursor()) as cursor:
        with _classified(quotes_from=_ABOUT_A_VALUE), query_deadline(ctx, query_seconds, None):
            cursor.execute(query.format(days=query_log_days(config)))
        while True:
            with _classified(quotes_from=-1), query_deadline(ctx, query_seconds, None):
                if not (rows := cursor.fetchmany(1000)):
                    return
            yield from rows


@contextmanager
def _classified(quotes_from: int | None = None) -> Iterator[None]:
    """The message of an error whose number is at least `quotes_from` may hold a logged statement, and is left out."""
    try:
        yield
    except PluginError:
        raise
    except Exception as error:
        classified, number = server.classify(error), getattr(error, "errno", None) or 0
        if classified and (quotes_from is None or number < quotes_from):
            raise classified from None
        kind = Transient if isinstance(classified, Transient) else Permanent
        raise kind(f"Snowflake: the log could not be read ({type(error).__name__}, number {number})") from None
