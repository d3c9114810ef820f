"""What a model reads, by its compiled SQL. `depends_on` lacks any table that is named without `ref()` or `source()`."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from meteor_tasks.extractors.dbt.artifacts import KEY_SETTINGS, MISSHAPEN, Node, Project, kind_of, section
from meteor_tasks.plugin import Context, Unknown
from meteor_tasks.plugin.lineage import Query, TableRef, Warehouses, table_key
from meteor_tasks.plugin.tables import service_named


@dataclass
class Reads:
    """What one node reads, each with the properties of the edge to it."""

    #: By the node's id.
    nodes: dict[str, dict[str, Any]]
    #: The tables that no node describes, by URN.
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: The tables that each ephemeral model reads, by its id.
    behind: dict[str, list[TableRef]] = field(default_factory=dict)
    unknown: set[Unknown] = field(default_factory=set)


def node_urn(ctx: Context, id: str) -> str:
    return ctx.urn(kind_of(id), id)


class CompiledSql:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._service = service_named(project.dialect)
        self.can_be_read = any(it.get("compiled_code") for it in project.nodes.values())

    def read(self, ctx: Context, warehouses: Warehouses, id: str, reads: Reads, with_columns: bool) -> None:
        """Adds to `reads`, which holds the nodes of `depends_on`."""
        project, node = self._project, self._project.nodes[id]
        if not (query := self._query(ctx, id, reads)):
            reads.unknown.add("lineage")
            return
        # dbt writes ephemeral models into the SQL as CTEs.
        inlined = {self._table(it["id"]): it["id"] for it in node.get("extra_ctes") or () if it["id"] in project.nodes}
        names = ((project.nodes[it].get(key), table) for table, it in inlined.items() for key in ("alias", "name"))
        query.stop_at({f"__dbt__cte__{name}": table for name, table in names})
        traced: dict[TableRef, dict[str, Any]] = {}
        if with_columns:
            columns_of = cache(lambda table: [] if table in inlined else self._columns(table))
            added = project.added_columns(id)
            own = [name for name in project.column_names(id) if name.lower() not in added]
            traced = query.column_lineage(columns_of, own, runs_again=True)
            read = [it for tables in (query.tables, *query.behind.values()) for it in tables if it not in inlined]
            if any(self._nodes(table) not in ([], [id]) and not columns_of(table) for table in read):
                reads.unknown.add("column_lineage")
        reads.behind = {inlined[cte]: [*filter(None, map(self._stored, it))] for cte, it in query.behind.items()}
        reads.unknown |= query.unknown
        declared = set(reads.nodes)
        for table in query.tables:
            edge = _as_dbt_runs_it(node, traced.get(table, {}))
            nodes = [inlined[table]] if table in inlined else self._nodes(table)
            if chosen := declared.intersection(nodes):
                reads.nodes |= dict.fromkeys(chosen, edge)
            elif table in inlined or id in nodes:
                continue  # Only another ephemeral model reads it, or an incremental model reads its own table.
            elif nodes:
                reads.nodes[nodes[0]] = edge
            else:
                self._link(ctx, warehouses, id, table, edge, reads)

    def _query(self, ctx: Context, id: str, reads: Reads) -> Query | None:
        project, node = self._project, self._project.nodes[id]
        if node.get("language", "sql") != "sql":
            return None
        if not node.get("compiled_code"):
            fix = "use the manifest of `dbt compile`"
            ctx.warn_count(f"nodes may read more than `depends_on` says, since no compiled SQL was read: {fix}")
            return None
        why = (
            "give a `catalog`, from `dbt docs generate`, that lists the tables which they read"
            if any(map(project.lacks_columns, reads.nodes))
            else "a name in them is ambiguous, or the `catalog` lacks a table or is older than it"
        )
        # The manifest does not tell the session's own schema. Only SQLite's is always the same.
        database = self._table(id).database if self._service.has_schemas else self._service.default_schema or None
        sql = node["compiled_code"]
        return Query(ctx, node_urn(ctx, id), sql, project.dialect, database=database, why_untraced=why)

    def _link(
        self, ctx: Context, warehouses: Warehouses, id: str, table: TableRef, edge: dict[str, Any], reads: Reads
    ) -> None:
        if table.name.upper().startswith(("INFORMATION_SCHEMA.", "__TABLES__")):
            return  # BigQuery's own.
        if not (stored := self._stored(table)):
            ctx.warn_count("tables that models name without a schema were left unlinked: use `ref()` or `source()`")
            reads.unknown.add("lineage")
            return
        # Only the model's own catalog is known to be Glue's.
        connection = self._project.connection(self._table(id) if self._project.adapter == "athena" else stored)
        links = warehouses.link(connection, stored)
        # Two names for one table, as two partitions are, leave its columns unsaid.
        reads.tables |= {urn: {} if urn in reads.tables else edge for urn in links.urns}
        if not links.is_complete:
            reads.unknown.add("lineage")

    def _table(self, id: str) -> TableRef:
        """As the tracer names it."""
        table = self._project.table_in_sql(id)
        return table if self._service.has_schemas else TableRef(table.schema, None, table.name)

    def _stored(self, table: TableRef) -> TableRef | None:
        """A table of the SQL, as the catalog would name it. None if the SQL does not give its schema."""
        if nodes := self._nodes(table):
            return self._project.table(nodes[0])
        table = table if self._service.has_schemas else TableRef(None, table.database, table.name)
        return table if table.schema else None

    def _columns(self, table: TableRef) -> list[str]:
        return next(filter(None, map(self._project.column_names, self._nodes(table))), [])

    def _nodes(self, table: TableRef) -> list[str]:
        """Those that describe the table. The one that builds it comes first."""
        return self._by_table.get(table_key(table, self._project.dialect), [])

    @cached_property
    def _by_table(self) -> dict[TableRef, list[str]]:
        found: dict[TableRef, list[str]] = {}
        for id in sorted(self._project.nodes, key=lambda id: (kind_of(id) == "source", id)):
            with suppress(*MISSHAPEN):  # The part that has this node reports it.
                if self._project.has_table(id):
                    found.setdefault(table_key(self._table(id), self._project.dialect), []).append(id)
        return found


def _as_dbt_runs_it(node: Node, edge: dict[str, Any]) -> dict[str, Any]:
    """dbt's own SQL names some of the columns that a model's `*` passes on, and fails without them."""
    if "unnamed" not in edge:
        return edge
    config = section(node, "config")
    adapts = config.get("on_schema_change") in ("append_new_columns", "sync_all_columns")
    names_all = section(config, "contract").get("enforced") or (
        config.get("materialized") == "incremental" and not adapts
    )
    keys = set(re.findall(r"\w+", str([config[key] for key in KEY_SETTINGS if config.get(key)]).lower()))
    results = {it["name"].lower() for it in edge.get("columns", ())}
    named = results if names_all else keys
    unnamed = [name for name in edge["unnamed"] if name.lower() not in named]
    return {key: value for key, value in (edge | {"unnamed": unnamed}).items() if value or key != "unnamed"}
