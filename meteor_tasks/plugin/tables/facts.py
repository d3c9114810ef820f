"""Who can read a table, its tags, and what the statistics say of its columns."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from collections.abc import Set as AbstractSet
from typing import Any, TypeVar

from marshmallow import fields

from meteor_tasks.model.record import Record
from meteor_tasks.plugin.tables.model import Table

Role = TypeVar("Role", bound=Hashable)


def with_members(roles: Iterable[Role], members: Mapping[Role, Iterable[Role]]) -> set[Role]:
    """These roles, their members, the members of those, and so on."""
    found = set(roles)
    waiting = list(found)
    while waiting:
        new = set(members.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def set_readers(table: Table, whole: AbstractSet[str], by_column: Mapping[str, AbstractSet[str]]) -> None:
    """`whole` are the logins that were granted the table. One that was granted each column can read all of it too."""
    if by_column:
        each = [set(by_column.get(column["name"], ())) for column in table.columns]
        if each and not table.why_columns_unknown:
            whole = whole | set.intersection(*each)
        for column, logins in zip(table.columns, each, strict=True):
            if further := logins - whole:
                column["readers"] = sorted(further)
    table.extra["readers"] = sorted(whole)


def column_stats_field() -> fields.Boolean:
    doc = "Give each column a `profile`, from statistics that already exist. No table is scanned. Off by default."
    return fields.Boolean(metadata={"doc": doc, "tuning": True})


def column_profile(null_fraction: float | None = None, distinct_count: float | None = None) -> dict[str, Any]:
    """Give None for what is not known. Null does not count as a distinct value."""
    profile: dict[str, Any] = {}
    if null_fraction is not None and 0 <= null_fraction <= 1:
        # One null in a billion rows must not be rounded to none, nor one value to all nulls.
        rounded = float(f"{null_fraction:.6g}")
        profile["null_fraction"] = float(null_fraction) if rounded == 1 else rounded
    if distinct_count is not None and distinct_count >= 0:
        profile["distinct_count"] = round(distinct_count)
    return profile


def set_profiles(table: Table, profiles: Mapping[str, dict[str, Any]]) -> None:
    for column in table.columns:
        if profile := profiles.get(column["name"]):
            column["profile"] = profile


def set_tags(record: Record, tags: dict[str, list[str]], fold: Callable[[str], str] = str) -> None:
    """`tags` are by the folded name of each column. The table's own are under the empty name."""
    properties = record.entity.properties
    for holder, name in [(properties, ""), *((column, fold(column["name"])) for column in properties["columns"])]:
        if name in tags:
            holder["tags"] = sorted(tags[name])
