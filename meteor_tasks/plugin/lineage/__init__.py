"""The lineage kit: what a SQL query reads, and the `warehouses` key that gives those tables their URNs."""

from meteor_tasks.plugin.lineage.flows import edge_columns
from meteor_tasks.plugin.lineage.query import Query, table_key
from meteor_tasks.plugin.lineage.script import RoutineBody, Script, strip
from meteor_tasks.plugin.lineage.sql import MAX_SQL_LENGTH, column_lineage_field
from meteor_tasks.plugin.lineage.uris import link_uri, public_uri
from meteor_tasks.plugin.lineage.warehouses import (
    TEMPLATED,
    Links,
    ToolConnection,
    Warehouses,
    from_sqlalchemy,
    shard_group,
    warehouses_field,
)
from meteor_tasks.sql.reference import TableRef

__all__ = [
    "MAX_SQL_LENGTH",
    "TEMPLATED",
    "Links",
    "Query",
    "RoutineBody",
    "Script",
    "TableRef",
    "ToolConnection",
    "Warehouses",
    "column_lineage_field",
    "edge_columns",
    "from_sqlalchemy",
    "link_uri",
    "public_uri",
    "shard_group",
    "strip",
    "table_key",
    "warehouses_field",
]
