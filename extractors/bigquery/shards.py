"""Tables that are named by date, such as `events_20260101`, as one table with the name of their wildcard."""

from collections.abc import Mapping, Sequence
from typing import Any

from meteor_tasks.plugin import Edge, Record, present, split_table_urn, table_urn
from meteor_tasks.plugin.lineage import shard_group
from meteor_tasks.plugin.tables import TableName, merged


def projects_of(config: Mapping[str, Any]) -> list[str]:
    return sorted(set(config.get("project_ids") or [config["project_id"]]))


def group_of(config: Mapping[str, Any], name: TableName) -> TableName:
    """A table that is no shard, or that the recipe does not group, is its own group."""
    if config.get("group_shards") and name.database in projects_of(config):
        return name._replace(table=shard_group(name.table))
    return name


def as_group(newest: dict[str, Any], name: TableName, shards: Sequence[str]) -> dict[str, Any]:
    """A group's properties, from those of its newest shard. What changes with each shard is in the `profile`."""
    own = {key: value for key, value in newest.items() if key not in ("create_time", "update_time")}
    profile = present(last_modified=newest.get("profile", {}).get("last_modified"))
    profile |= {"shard_count": len(shards), "first_shard": shards[0], "last_shard": shards[-1]}
    return own | {"full_qualified_name": f"{name.database}:{name.schema}.{name.table}", "profile": profile}


def regrouped(config: Mapping[str, Any], record: Record) -> Record:
    """Its edges to shards become one edge to each group."""

    def moved(urn: str) -> str:
        path = split_table_urn("bigquery", "", urn)
        return table_urn("bigquery", "", *group_of(config, TableName(*path))) if path else urn

    alike: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for edge in record.edges:
        columns = [
            it | {"into": moved(it["into"])} if "into" in it else it for it in edge.properties.get("columns", ())
        ]
        alike.setdefault((edge.type, moved(edge.target_urn)), []).append(edge.properties | present(columns=columns))
    record.edges[:] = [
        Edge(type, record.entity.urn, target, _joined(type, each))
        for (type, target), each in alike.items()
        if type != "derived_from" or target != record.entity.urn
    ]
    return record


def _joined(type: str, each: list[dict[str, Any]]) -> dict[str, Any]:
    if all(it == each[0] for it in each):
        return each[0]
    if type == "references":
        return {"foreign_keys": [key for it in each for key in it["foreign_keys"]]}
    # Which columns are written is then left unknown.
    return merged(each) if type == "derived_from" else {}
