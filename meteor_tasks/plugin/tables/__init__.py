"""The kit for databases: the model of a table, the table of services, and the bases of their extractors."""

from meteor_tasks.model.services import Service, service_named
from meteor_tasks.model.urns import dotted, split_table_urn, table_urn
from meteor_tasks.plugin.catalogs import TypedColumn, columns_of
from meteor_tasks.plugin.errors import Denied, Gone, Inaccessible
from meteor_tasks.plugin.lineage.calls import Call, calls_in
from meteor_tasks.plugin.storage.data_names import MOST_FIELDS
from meteor_tasks.plugin.tables import mysql_access
from meteor_tasks.plugin.tables.catalog import CatalogExtractor, QueryReader
from meteor_tasks.plugin.tables.config import CatalogConfig, TablesConfig
from meteor_tasks.plugin.tables.connections import (
    Sessions,
    connect_when_free,
    query_deadline,
    socket_interrupt,
    timeout_field,
)
from meteor_tasks.plugin.tables.dbapi import dbapi_session
from meteor_tasks.plugin.tables.documents import (
    ITEMS_SAMPLED,
    DocumentField,
    Shape,
    field_columns,
    sample_depth_field,
    sample_size_field,
    sampled_field,
)
from meteor_tasks.plugin.tables.errors import Full, NoLog, TooMuch, error_kind, without_names
from meteor_tasks.plugin.tables.extractor import TablesExtractor
from meteor_tasks.plugin.tables.facts import (
    column_profile,
    column_stats_field,
    set_profiles,
    set_readers,
    set_tags,
    with_members,
)
from meteor_tasks.plugin.tables.fills import PATHS_MANUAL, Fill, Fills, files_at, shadowed_in, without_partitions
from meteor_tasks.plugin.tables.linking import Found, Lookup
from meteor_tasks.plugin.tables.merging import merged
from meteor_tasks.plugin.tables.model import (
    Attached,
    Column,
    Defaults,
    ForeignKey,
    Grant,
    Index,
    Routine,
    Span,
    Table,
    TableName,
    from_query,
)
from meteor_tasks.plugin.tables.queries import Ask, Execute, Row, Syntax
from meteor_tasks.plugin.tables.query_log import (
    Logged,
    log_parts,
    query_log_days,
    query_log_days_field,
    query_log_field,
    query_records,
    usage_field,
    usage_profile,
)
from meteor_tasks.plugin.tables.reader import Reader
from meteor_tasks.plugin.tables.routines import ROUTINE_EDGES

__all__ = [
    "ITEMS_SAMPLED",
    "MOST_FIELDS",
    "PATHS_MANUAL",
    "ROUTINE_EDGES",
    "Ask",
    "Attached",
    "Call",
    "CatalogConfig",
    "CatalogExtractor",
    "Column",
    "Defaults",
    "Denied",
    "DocumentField",
    "Execute",
    "Fill",
    "Fills",
    "ForeignKey",
    "Found",
    "Full",
    "Gone",
    "Grant",
    "Inaccessible",
    "Index",
    "Logged",
    "Lookup",
    "NoLog",
    "QueryReader",
    "Reader",
    "Routine",
    "Row",
    "Service",
    "Sessions",
    "Shape",
    "Span",
    "Syntax",
    "Table",
    "TableName",
    "TablesConfig",
    "TablesExtractor",
    "TooMuch",
    "TypedColumn",
    "calls_in",
    "column_profile",
    "column_stats_field",
    "columns_of",
    "connect_when_free",
    "dbapi_session",
    "dotted",
    "error_kind",
    "field_columns",
    "files_at",
    "from_query",
    "log_parts",
    "merged",
    "mysql_access",
    "query_deadline",
    "query_log_days",
    "query_log_days_field",
    "query_log_field",
    "query_records",
    "sample_depth_field",
    "sample_size_field",
    "sampled_field",
    "service_named",
    "set_profiles",
    "set_readers",
    "set_tags",
    "shadowed_in",
    "socket_interrupt",
    "split_table_urn",
    "table_urn",
    "timeout_field",
    "usage_field",
    "usage_profile",
    "with_members",
    "without_names",
    "without_partitions",
]
