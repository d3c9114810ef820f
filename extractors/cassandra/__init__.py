import re
from collections.abc import Iterator
from typing import Any

from marshmallow import ValidationError, fields, validate, validates_schema

from meteor_tasks.extractors.cassandra.reader import CassandraReader
from meteor_tasks.plugin import BaseConfig, Context, Duration, LocalPath, Part, Record, Secret, selection_fields
from meteor_tasks.plugin.tables import Span, Table, TablesExtractor, timeout_field

_LEVELS = ("keyspaces", "tables")
#: Cassandra's, ScyllaDB's, DataStax Enterprise's and Amazon's. A user's keyspace may start with `system_` too.
_SYSTEM = re.compile(
    "system(_(auth|auth_v2|schema|distributed|distributed_everywhere|traces|views|virtual_schema|cluster_metadata"
    "|replicated_keys|backups|schema_mcs|multiregion_info))?"
    "|dse_(system|system_local|security|leases|perf|insights|insights_local|analytics)"
)


class Cassandra(TablesExtractor):
    """Tables and materialized views from every keyspace of a Cassandra cluster.

    It takes the schema that the driver reads when it connects, and never a row of a table. That is one set of queries
    for the whole cluster, so the source has one part. It connects only to the hosts in `host`. Any role that may log in
    is enough: Cassandra shows the schema to all. The server's own keyspaces are read only when `include.keyspaces`
    names them.

    | Property | Holds |
    |---|---|
    | `database` | The keyspace's name. |
    | `kind` | `table` or `materialized_view`. |
    | `columns` | `name`, `data_type` and `full_type` (both as CQL spells it), `is_nullable`; and where set `is_static`, and `columns` for the fields of a user-defined type, also one in a list, a set or a map's values. |
    | `primary_key`, `partition_key` | Column names, in the key's order. |
    | `clustering_key` | `name`, and `order`, which is `asc` or `desc`. |
    | `indexes` | `name`, `columns`, `unique`; `covers`, which is `values`, `keys`, `entries` or `full` for one on a collection; and `type`, the class of a custom one. |
    | `default_time_to_live` | Seconds, where set. |
    | `sql` | The statement that makes a view. |

    A view has a `derived_from` edge to its base table, with its columns.

    `removals` takes a table away when the nodes agree on the schema and its keyspace is still listed. Some servers hide
    keyspaces from a role, so the tables of one that is gone are kept until `--allow-removals`.

    ### From Meteor

    - `user_id` and `password` are optional, `port` has a default, and `host` may be several.
    - The key's columns come first, and the others follow by name.
    - Materialized views are reported. The virtual keyspaces of Cassandra 4 are among the server's own.
    """  # noqa: E501

    service = "cassandra"
    lists_spans = True
    drivers = {"cassandra": "meteor-tasks[cassandra]"}
    tags = ("database",)
    tested_against = (
        "a real Cassandra 3.11, with logins, grants and TLS; peers, faults and client certificates against a fake node."
        " Not Cassandra 4 or 5"
    )
    entities = {"table": "urn:cassandra:{scope}:table:{keyspace}.{table}"}
    edges = {"derived_from": "materialized view → table"}

    class Config(BaseConfig):
        host = fields.List(
            fields.String(
                validate=validate.Regexp(
                    r"([\w.-]+|[\da-fA-F.]*(:[\da-fA-F.]*){2,})\Z", error="must be a name or an address, without a port"
                )
            ),
            required=True,
            validate=validate.Length(min=1),
            metadata={"doc": "One node, or several to try in turn.", "example": ["localhost"], "address": True},
        )
        port = fields.Integer(
            load_default=9042,
            validate=validate.Range(1, 65535),
            metadata={"doc": "The port of the native protocol.", "address": True},
        )
        user_id = fields.String(metadata={"doc": "The role to log in as.", "tuning": True})
        password = Secret(metadata={"doc": "Its password."})
        tls = fields.Boolean(
            load_default=False, metadata={"doc": "Encrypt, and check the server's certificate.", "tuning": True}
        )
        ca_file = LocalPath(
            metadata={"doc": "Certificates to trust in place of the system's.", "tuning": True, "address": False}
        )
        cert_file = LocalPath(metadata={"doc": "The client's certificate.", "tuning": True, "address": False})
        key_file = LocalPath(metadata={"doc": "Its key, if not in that file.", "tuning": True, "address": False})
        include, exclude = selection_fields(*_LEVELS)  # type: ignore[assignment]
        connect_timeout = Duration(load_default=10.0, metadata={"doc": "How long to wait for a host.", "tuning": True})
        timeout = timeout_field()

        @validates_schema
        def _check_needs(self, config: dict[str, Any], **_: Any) -> None:
            needs = {"password": "user_id", "ca_file": "tls", "cert_file": "tls", "key_file": "cert_file"}
            for key, needed in needs.items():
                if config.get(key) and not config.get(needed):
                    raise ValidationError(f"needs {needed}", field_name=key)

    def __init__(self, config: dict[str, Any]) -> None:
        # No SQL is traced. A key that is None does not count as a change of the recipe's config.
        super().__init__(config | {"column_lineage": None})

    def reader(self, ctx: Context) -> CassandraReader:
        return CassandraReader(ctx, self.config, self.enters)

    def enters(self, database: str, schema: str = "") -> bool:
        return (not _SYSTEM.fullmatch(database) or self.is_named(database)) and self.selection.allows(database)

    def parts(self, ctx: Context) -> list[Part]:
        """Each connection reads the whole schema, so one part lists and describes every table."""
        return [Span("", None, None).as_part()]

    def read(self, ctx: Context, span: Span) -> Iterator[Table]:
        tables = list(super().read(ctx, span))
        self.selection.require_matches()
        yield from tables

    def record(self, ctx: Context, table: Table) -> Record:
        record = super().record(ctx, table)
        # Change detection compares bytes, so these keep their place after the keys.
        for key in filter(record.entity.properties.get, ("indexes", "default_time_to_live", "sql", "unknown")):
            record.entity.properties[key] = record.entity.properties.pop(key)
        for edge in record.edges:  # A view cannot rename or compute a column.
            same = [{"name": it["name"], "from": [it["name"]]} for it in table.columns]
            edge.properties = {"columns": same} | edge.properties
        return record
