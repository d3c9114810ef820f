"""The keys that extractors of tables share."""

from meteor_tasks.plugin.config import BaseConfig
from meteor_tasks.plugin.fields import Duration, tuning_field
from meteor_tasks.plugin.lineage import column_lineage_field
from meteor_tasks.plugin.selection import selection_fields
from meteor_tasks.plugin.tables.connections import timeout_field


class TablesConfig(BaseConfig):
    """Subclasses add their address, and `include` and `exclude` made by `selection_fields`."""

    column_lineage = column_lineage_field()
    part_size = tuning_field("Tables that one worker reads at a time.", 500, 100_000)
    connect_timeout = Duration(
        load_default=10.0, metadata={"doc": "How long to wait for a connection.", "tuning": True}
    )


class CatalogConfig(TablesConfig):
    """For a server with databases, schemas and tables. Subclasses add their address."""

    include, exclude = selection_fields("databases", "schemas", "tables")  # type: ignore[assignment]
    timeout = timeout_field()
