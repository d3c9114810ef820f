"""What a record says of its entity, besides its columns and its lineage."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from meteor_tasks.model.record import Entity, Record
from meteor_tasks.model.urns import parse_urn
from meteor_tasks.model.values import JsonObject, count_in, epoch_millis, map_in, maps_in, text_in, texts_in
from meteor_tasks.text.sql_masking import mask_sql

#: Each of dbt's adapters has its own names for them.
_DBT_COUNTS = dict.fromkeys(("num_rows", "row_count", "rows"), "total_rows") | dict.fromkeys(
    ("num_bytes", "bytes"), "size_bytes"
)


class Owner(NamedTuple):
    #: An e-mail address where there is one. Empty if only a tool's own number for them is known.
    name: str
    is_team: bool = False

    @property
    def email(self) -> str:
        return self.name if "@" in self.name[1:] else ""


class Key(NamedTuple):
    """A foreign key."""

    name: str
    columns: list[str]
    target_columns: list[str]


class ShownChart(NamedTuple):
    """A chart, as its dashboard lists it."""

    id: str
    name: str
    description: str
    url: str
    #: The URNs of what it reads.
    upstreams: list[str]
    properties: JsonObject


class Usage(NamedTuple):
    total_rows: int | None
    size_bytes: int | None
    #: Since the server began to count, not for one day.
    usage_count: int | None
    #: In milliseconds since 1970.
    last_used: int | None

    @property
    def is_known(self) -> bool:
        return any(value is not None for value in self)


class TestResult(NamedTuple):
    name: str
    #: Such as `not_null`, `singular` or `freshness`.
    type: str
    column: str
    #: `pass`, `warn`, `fail` or `error`. Empty if the test has not run.
    status: str
    #: In milliseconds since 1970.
    ran_at: int | None
    failures: int | None


def kind_of(properties: JsonObject) -> str:
    """What sort of table it is, such as `materialized_view`. Meteor calls it `type` for BigQuery, in capitals."""
    return text_in(properties.get("kind") or properties.get("type")).lower().replace(" ", "_")


def is_view(entity: Entity) -> bool:
    return kind_of(entity.properties).endswith("view")


def place_of(properties: JsonObject) -> tuple[str, str]:
    """Its database and its schema, which are BigQuery's project and dataset. A topic's `schema` is no place."""
    database = text_in(properties.get("database") or properties.get("project"))
    return database, text_in(properties.get("schema") or properties.get("dataset")) if database else ""


def table_path_of(node: Entity) -> tuple[str, ...]:
    """The names of the table that a model builds or a source describes. Where a service has two levels, dbt gives no
    database.
    """
    database, schema = place_of(node.properties)
    name = text_in(node.properties.get("alias")) or node.name
    return *filter(None, (database, schema or text_in(node.properties.get("schema")))), name


def sql_of(properties: JsonObject) -> str:
    return text_in(properties.get("sql"))


def url_of(properties: JsonObject) -> str:
    """The link to an entity or a chart in its own tool, if a browser can open it."""
    url = text_in(properties.get("url"))
    return url if url.lower().startswith(("http://", "https://")) else ""


def title_of(entity: Entity) -> str:
    return text_in(entity.properties.get("label")) or entity.name


def last_run_of(properties: JsonObject) -> JsonObject:
    """A job's."""
    return map_in(map_in(properties.get("profile")).get("last_run"))


def charts_of(properties: JsonObject) -> list[ShownChart]:
    return [
        ShownChart(
            str(chart.get("id") or text_in(chart.get("urn")).rpartition(":")[2]),
            text_in(chart.get("name")),
            text_in(chart.get("description")),
            url_of(chart),
            texts_in(chart.get("upstreams")),
            chart,
        )
        for chart in maps_in(properties.get("charts"))
    ]


def keys_on(properties: JsonObject) -> list[Key]:
    """Of a `references` edge."""
    return [
        Key(text_in(key.get("name")), texts_in(key.get("columns")), texts_in(key.get("target_columns")))
        for key in maps_in(properties.get("foreign_keys"))
    ]


def owner_at(target_urn: str, properties: JsonObject) -> Owner:
    """The owner that an `owned_by` edge names."""
    urn = parse_urn(target_urn)
    if urn and urn.role in ("person", "team"):
        name = "" if urn.id.isdecimal() else urn.id
    elif target_urn.startswith("urn:user:"):
        name = target_urn.removeprefix("urn:user:")
    else:
        name = Owner(target_urn.rpartition(":")[2]).email
    return Owner(text_in(properties.get("email")) or name, bool(urn and urn.role == "team"))


def owners_of(record: Record) -> list[Owner]:
    edges = [edge for edge in record.edges if edge.type == "owned_by" and edge.source_urn == record.entity.urn]
    return list(dict.fromkeys(owner_at(edge.target_urn, edge.properties) for edge in edges))


def grants_in(described: JsonObject) -> list[str]:
    """Of an entity's properties or of one column, each as `SELECT to PUBLIC`."""
    grants = maps_in(described.get("grants"))
    return sorted({f"{right} to {it.get('user')}" for it in grants for right in texts_in(it.get("privilege_types"))})


def usage_of(entity: Entity) -> Usage:
    profile = map_in(entity.properties.get("profile"))
    rows, size, uses = (count_in(profile.get(key)) for key in ("total_rows", "size_bytes", "usage_count"))
    return Usage(rows, size, uses, epoch_millis(profile["last_used"]) if "last_used" in profile else None)


def counts_in_stats(profile: JsonObject) -> dict[str, int]:
    """`total_rows` and `size_bytes` as a dbt catalog has them. It writes some counts as `100.0`."""
    given = {_DBT_COUNTS[key]: it for key, it in map_in(profile.get("stats")).items() if key in _DBT_COUNTS}
    whole = {name: int(it) if type(it) is float and it.is_integer() else it for name, it in given.items()}
    return {name: it for name, it in whole.items() if count_in(it) is not None}


def modified_at(entity: Entity) -> int | None:
    """When its source says that it last changed, in milliseconds since 1970."""
    profile = map_in(entity.properties.get("profile"))
    times = profile.get("last_modified"), profile.get("max_loaded_at"), entity.update_time
    return next((epoch_millis(time) for time in times if time), None)


def write_marks(profile: JsonObject) -> dict[str, int]:
    """The figures that move when a table is written to."""
    counts = ((key, count_in(profile.get(key))) for key in ("table_id", "write_count", "total_rows"))
    return {key: count for key, count in counts if count is not None}


def was_written(before: dict[str, int], after: dict[str, int]) -> bool | None:
    """Between two sets of `write_marks`. None if they cannot be compared."""
    shared = before.keys() & after.keys()
    moved = {key for key in shared if before[key] != after[key]}
    if "table_id" in moved:
        return True
    # A row count is often an estimate, which moves without a write. So a counter decides where there is one.
    if "write_count" in shared:
        # One that fell to zero was reset. TRUNCATE does not move it, and leaves no rows.
        return bool(after["write_count"] and "write_count" in moved) or (
            "total_rows" in moved and not after["total_rows"]
        )
    return "total_rows" in moved if "total_rows" in shared else None


def logins_in(described: JsonObject) -> list[str] | None:
    """Those that can read a table, or beyond those one of its columns. None if the record does not say."""
    return texts_in(described["readers"]) if "readers" in described else None


def tests_of(entity: Entity) -> list[TestResult]:
    """A dbt node's tests. The check of a source's freshness counts as one."""
    profile = map_in(entity.properties.get("profile"))
    failures, ran_at = map_in(profile.get("test_failures")), epoch_millis(profile.get("tested_at"))
    tests = []
    for test in maps_in(entity.properties.get("tests")):
        if name := str(test.get("name") or ""):
            kind, column = str(test.get("type") or "singular"), str(test.get("column") or "")
            status = str(test.get("status")) if test.get("status") in ("pass", "warn", "fail", "error") else ""
            tests.append(TestResult(name, kind, column, status, ran_at, count_in(failures.get(name))))
    # For freshness, dbt's `error` means that the data is too old, and `runtime error` that the check broke.
    statuses = {"pass": "pass", "warn": "warn", "error": "fail", "runtime error": "error"}
    if status := statuses.get(str(entity.properties.get("freshness")), ""):
        checked_at = epoch_millis(profile.get("freshness_checked_at"))
        tests.append(TestResult(f"{entity.name}_freshness", "freshness", "", status, checked_at, None))
    return tests


def mask_credentials(properties: JsonObject) -> None:
    """In each place where a record holds SQL. It is called for every record, and so for millions of columns."""
    _mask(properties, "sql", mask_sql)
    for chart in maps_in(properties["charts"]) if "charts" in properties else ():
        _mask(chart, "raw_query", mask_sql)
    for column in columns if isinstance(columns := properties.get("columns"), list) else ():
        if type(column) is dict:
            if "default" in column:
                _mask(column, "default", _mask_expression)
            if "generated" in column:
                _mask(column, "generated", _mask_expression)


def _mask(holder: JsonObject, key: str, mask: Callable[[str], str]) -> None:
    if isinstance(sql := holder.get(key), str):
        holder[key] = mask(sql)


#: The same few defaults recur in most tables.
_mask_expression = lru_cache(256)(mask_sql)
