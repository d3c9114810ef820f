"""Procedures and tasks. A task is a routine that takes no arguments, and that nothing calls."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

import orjson

from meteor_tasks.extractors.snowflake import show
from meteor_tasks.plugin import Record, present
from meteor_tasks.plugin.tables import Ask, Routine, Row, TableName, TooMuch

_PROCEDURES = """SELECT procedure_schema, procedure_name, argument_signature, procedure_language, procedure_definition,
    comment FROM {database:name}.information_schema.procedures"""
_PROCEDURE_VERSIONS = """SELECT argument_signature, deleted FROM snowflake.account_usage.procedures
    WHERE procedure_catalog = {database} AND procedure_schema = {schema} AND procedure_name = {name}"""
_TASK_VERSIONS = """SELECT deleted FROM snowflake.account_usage.tasks
    WHERE task_database = {database} AND task_schema = {schema} AND task_name = {name}"""

_NAME = r'(?:[\w$]+|"[^"]*")'
_USE = re.compile(r"\bUSE\s+(DATABASE|SCHEMA)\b", re.I)
#: The tracer skips a COPY, and a call that leaves out the schema between two dots.
_SKIPPED = re.compile(rf"\bCOPY\s+INTO\b|\bCALL\s+{_NAME}\.\.", re.I)
_VARIABLE = re.compile(r"(?<![:\w\"\])]):\s*[A-Za-z_]")


def procedures(
    ask: Ask, database: str, names: Collection[str], schemas: Callable[[str], Iterable[str]]
) -> list[Routine]:
    """Those of these names, or else all."""
    query, found = _PROCEDURES + (" WHERE procedure_name IN ({names})" if names else " WHERE TRUE"), []
    try:
        rows = ask(query, database=database, names=sorted(names))
    except TooMuch:
        query += " AND procedure_schema = {schema}"
        rows = [
            row for it in schemas(database) for row in ask(query, database=database, names=sorted(names), schema=it)
        ]
    for row in rows:
        name = TableName(database, row["procedure_schema"], row["procedure_name"])
        types, language = _types(row["argument_signature"]), row["procedure_language"].lower()
        body = row["procedure_definition"] if language == "sql" else None
        # The signature does not say which arguments have defaults.
        more = {"takes": range(len(types) + 1), "description": row["comment"] or "", **_traceable(body)}
        found.append(Routine(name, f"({', '.join(types)})", "procedure", language, **more))
    return sorted(found, key=lambda it: (it.name, it.signature))


def task(database: str, row: Row) -> Routine:
    name = TableName(database, row["schema_name"], row["name"])
    more = {"takes": range(0), "description": row["comment"] or "", **_traceable(row["definition"])}
    return Routine(name, "", "task", "sql", search_path=(name.schema, "PUBLIC"), **more)


def complete(record: Record, row: Row | None) -> None:
    """Adds what only Snowflake has. `row` is what `SHOW` says of it, if it is a task."""
    properties, types = record.entity.properties, {edge.type for edge in record.edges}
    if row:
        before = filter(None, map(show.table_named, orjson.loads(row["predecessors"] or "[]")))
        properties |= present(owner=row["owner"], schedule=row["schedule"], after=sorted(map(str, before)))
        properties["state"] = row["state"].lower()
    # A value is not followed through a `:variable`, here or in a procedure that is called.
    if types >= {"derived_from", "generates"} and ("calls" in types or _VARIABLE.search(properties.get("sql", ""))):
        record.mark_unknown("column_lineage")


def live_versions(ask: Ask, routine: TableName) -> int | None:
    """None if the account has no record of it. Its name ends with its signature."""
    name, is_procedure, types = routine.table.partition("(")
    query = _PROCEDURE_VERSIONS if is_procedure else _TASK_VERSIONS
    rows = ask(query, database=routine.database, schema=routine.schema, name=name)
    own = [it for it in rows if not is_procedure or f"{', '.join(_types(it['argument_signature']))})" == types]
    return sum(not row["deleted"] for row in own) if own else None


def _types(signature: str) -> list[str]:
    """From `(SINCE DATE, "a b" NUMBER)`."""
    return [kind.strip() for kind in re.findall(rf"{_NAME}\s+((?:[^,()]|\([^)]*\))+)", signature[1:-1])]


def _traceable(body: str | None) -> dict[str, Any]:
    """After a USE, it is not known what a name means."""
    if not body or _USE.search(body):
        return {"body": None}
    return {"body": body, "hides_tables": bool(_SKIPPED.search(body))}
