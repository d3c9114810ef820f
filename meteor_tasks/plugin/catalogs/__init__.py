"""The kit for sinks and processors that read records: what a record means, in the terms that catalogs share."""

from meteor_tasks.model.annotations import STATED, LooseNames, glossary_of, terms_of
from meteor_tasks.model.columns import TypedColumn, column_tags, flat_columns, is_any_of, tags_in, with_children
from meteor_tasks.model.facts import (
    Owner,
    TestResult,
    charts_of,
    is_view,
    keys_on,
    kind_of,
    last_run_of,
    mask_credentials,
    owner_at,
    owners_of,
    sql_of,
    table_path_of,
    tests_of,
    title_of,
    url_of,
    usage_of,
)
from meteor_tasks.model.flow import ColumnFlow, Flow, columns_on, flow_of, node_table, table_edges
from meteor_tasks.model.merging import merged_edge, open_properties
from meteor_tasks.model.patterns import Names, Patterns, is_glob
from meteor_tasks.model.record import Triple
from meteor_tasks.model.roles import CATALOG_ROLES, Role, role_of
from meteor_tasks.model.services import SERVICES, service_named
from meteor_tasks.model.types import ColumnType, parse_type
from meteor_tasks.model.urns import Urn, for_scope, parse_urn, urn_of
from meteor_tasks.model.values import JsonObject, epoch_millis, map_in, maps_in, text_in, texts_in
from meteor_tasks.plugin.catalogs.limits import columns_of, require_clear_name, require_version, warn_of_skipped_edges

__all__ = [
    "CATALOG_ROLES",
    "SERVICES",
    "STATED",
    "ColumnFlow",
    "ColumnType",
    "Flow",
    "JsonObject",
    "LooseNames",
    "Names",
    "Owner",
    "Patterns",
    "Role",
    "TestResult",
    "Triple",
    "TypedColumn",
    "Urn",
    "charts_of",
    "column_tags",
    "columns_of",
    "columns_on",
    "epoch_millis",
    "flat_columns",
    "flow_of",
    "for_scope",
    "glossary_of",
    "is_any_of",
    "is_glob",
    "is_view",
    "keys_on",
    "kind_of",
    "last_run_of",
    "map_in",
    "maps_in",
    "mask_credentials",
    "merged_edge",
    "node_table",
    "open_properties",
    "owner_at",
    "owners_of",
    "parse_type",
    "parse_urn",
    "require_clear_name",
    "require_version",
    "role_of",
    "service_named",
    "sql_of",
    "table_edges",
    "table_path_of",
    "tags_in",
    "terms_of",
    "tests_of",
    "text_in",
    "texts_in",
    "title_of",
    "url_of",
    "urn_of",
    "usage_of",
    "warn_of_skipped_edges",
    "with_children",
]
