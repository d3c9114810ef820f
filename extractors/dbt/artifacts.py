"""Reading dbt's manifest and catalog. dbt adds keys often, so only those that are used are kept."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from meteor_tasks.extractors.dbt.stream import Shape, read_json
from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.http import dig
from meteor_tasks.plugin.lineage import TableRef, ToolConnection

Node = dict[str, Any]

OLDEST_MANIFEST = 7
#: What Python raises when a value in the JSON is of another type or form than dbt writes.
MISSHAPEN = (AttributeError, KeyError, TypeError, ValueError)
SEMANTIC_KINDS = ("semantic_model", "metric")
_TABLE_KINDS = ("model", "source", "seed", "snapshot")
#: The resource types that become entities, in the order in which they are emitted.
KINDS = (*_TABLE_KINDS, *SEMANTIC_KINDS, "exposure")
#: The settings of a model or a snapshot that name its columns.
KEY_SETTINGS = ("unique_key", "updated_at", "check_cols", "partition_by", "cluster_by", "sort", "dist", "indexes")

_SECTIONS = ("nodes", "sources", "exposures", "metrics", "semantic_models", "saved_queries", "functions")
_LABELS: dict[str, Shape] = dict.fromkeys(("tags", "meta"))
# The keys that are read. A manifest is mostly other things: macros and each node's whole config.
_COLUMN: Shape = {**dict.fromkeys(("name", "description", "data_type", "tags", "meta")), "config": _LABELS}
_NODE: dict[str, Shape] = {
    **dict.fromkeys(("name", "description", "database", "schema", "alias", "identifier", "relation_name", "path")),
    **dict.fromkeys(("source_name", "loader", "language", "version", "access", "type", "label", "maturity", "url")),
    **dict.fromkeys(("tags", "meta", "source_meta", "owner", "group", "attached_node", "column_name")),
    **dict.fromkeys(("entities", "dimensions", "measures", "defaults", "primary_entity", "type_params", "filter")),
    **dict.fromkeys(("original_file_path", "raw_code", "compiled_code")),
    "extra_ctes": {"id": None},
    "columns": {"*": _COLUMN},
    "config": {
        **_LABELS,
        **dict.fromkeys(("materialized", "severity", "snapshot_meta_column_names", "group", "access", "freshness")),
        **dict.fromkeys(("on_schema_change", "contract", *KEY_SETTINGS)),
    },
    "depends_on": {"nodes": None},
    "freshness": dict.fromkeys(("warn_after", "error_after")),
    "test_metadata": {"name": None, "kwargs": {"model": None}},
}
_TABLE: Shape = {
    "metadata": dict.fromkeys(("database", "schema", "name")),
    "columns": {"*": dict.fromkeys(("name", "type", "index", "comment"))},
    "stats": {"*": dict.fromkeys(("value", "include"))},
}
_CATALOG: dict[str, Shape] = {"nodes": {"*": _TABLE}, "sources": {"*": _TABLE}, "errors": None}
_SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted")
_RELATION_PIECE = re.compile(r'"((?:[^"]|"")*)"|`([^`]*)`|\[([^]]*)\]|([^.]+)')
# How each warehouse stores a name that was written without quotes. The rest keep it as written.
_FOLDS = {"snowflake": str.upper, "oracle": str.upper, "postgres": str.lower, "redshift": str.lower}
#: The adapters whose SQL is not that of the service of their name. Read as Trino's, Athena's names keep their catalogs.
_DIALECTS = {"athena": "trino", "glue": "spark"}


class Project:
    def __init__(self, manifest_path: Path, catalog_path: Path | None) -> None:
        nodes: Shape = {"*": _NODE}
        manifest, version = read_artifact(manifest_path, "manifest", dict.fromkeys((*_SECTIONS, "groups"), nodes))
        if version < OLDEST_MANIFEST:
            raise Permanent(f"{manifest_path} is a v{version} manifest; the oldest that is read is v7, from dbt 1.3")
        catalog = read_artifact(catalog_path, "catalog", _CATALOG)[0] if catalog_path else {}
        if errors := catalog.get("errors"):
            first = " ".join(str(errors[0] if isinstance(errors, list) else errors).split())[:500]
            raise Permanent(f"{catalog_path} is incomplete, since `dbt docs generate` failed: {first}")
        self.adapter: str = manifest["metadata"].get("adapter_type") or ""
        self.generated_at: str | None = manifest["metadata"].get("generated_at")
        self.dialect = _DIALECTS.get(self.adapter, self.adapter)
        #: Differs each time that dbt writes the files.
        self.edition = [str(artifact["metadata"].get("generated_at")) for artifact in (manifest, catalog) if artifact]
        self.nodes = _members(manifest_path, manifest, *_SECTIONS)
        self.groups = {group.get("name"): group for group in _members(manifest_path, manifest, "groups").values()}
        self.catalog = _members(catalog_path, catalog, "nodes", "sources")
        #: The ids of the nodes that become entities.
        self.ids = [id for kind in KINDS for id in sorted(self.nodes) if kind_of(id) == kind and not self.is_stub(id)]
        #: The ids of each node's tests.
        self.tests: dict[str, list[str]] = defaultdict(list)
        for id in sorted(self.nodes):
            if kind_of(id) == "test":
                for tested in self._tested_by(self.nodes[id]):
                    self.tests[tested].append(id)

    def upstream(self, id: str) -> tuple[list[str], list[str]]:
        """The entities that a node depends on, directly or through other nodes, and the ids that were not found."""
        seen, waiting = {id}, [id]
        while waiting:
            fresh = set(_dependencies(self.nodes[waiting.pop()])) - seen
            seen |= fresh
            waiting += (other for other in fresh if other in self.nodes and kind_of(other) not in KINDS)
        others = sorted(seen - {id})
        found = [other for other in others if other in self.nodes and kind_of(other) in KINDS]
        return found, [other for other in others if other not in self.nodes]

    def is_stub(self, id: str) -> bool:
        """Whether it stands for a model of another project, as in dbt Mesh. It has only that model's name and table."""
        node = self.nodes[id]
        return kind_of(id) == "model" and node.get("original_file_path") == "" and not node.get("path")

    def is_ephemeral(self, id: str) -> bool:
        return bool(section(self.nodes[id], "config").get("materialized") == "ephemeral")

    def has_table(self, id: str) -> bool:
        return kind_of(id) in _TABLE_KINDS and not self.is_ephemeral(id)

    def lacks_columns(self, id: str) -> bool:
        """Whether a node has a table whose columns the catalog does not list. Its docs need not name them all."""
        return self.has_table(id) and not section(self.catalog.get(id, {}), "columns")

    def table(self, id: str) -> TableRef | None:
        """The table that a node builds or reads, as the warehouse stores its name."""
        if not self.has_table(id):
            return None
        if (listed := section(self.catalog.get(id, {}), "metadata")).get("name"):
            return TableRef(listed.get("database") or None, listed.get("schema"), listed["name"])
        return self.table_in_sql(id)

    def table_in_sql(self, id: str) -> TableRef:
        """The table as the compiled SQL of other nodes names it."""
        node = self.nodes[id]
        fold = _FOLDS.get(self.adapter, str)
        names = [node.get("database"), node.get("schema"), node.get("identifier") or node.get("alias") or node["name"]]
        # Among the warehouses that fold the case of names, dbt quotes names by default except on those that fold to
        # upper case.
        names = [name and (fold(name) if fold is str.upper else name) for name in names]
        pieces = _RELATION_PIECE.findall(node.get("relation_name") or "")
        written = [fold(bare) or "".join(quoted).replace('""', '"') for *quoted, bare in pieces]
        database, schema, name = (names[: max(0, 3 - len(written))] + written)[-3:]
        return TableRef(database or None, schema, str(name))

    def stored_columns(self, id: str) -> list[Node]:
        """All the columns of a node's table, in order, if the catalog has it."""
        columns = section(self.catalog.get(id, {}), "columns")
        named = [column if "name" in column else {"name": name, **column} for name, column in columns.items()]
        return sorted(named, key=lambda column: column.get("index") or 0)

    def column_names(self, id: str) -> list[str]:
        # BigQuery's catalog also lists each field of a struct, as `address.city`.
        stored = (column["name"] for column in self.stored_columns(id))
        return [name for name in stored if self.adapter != "bigquery" or "." not in name]

    def added_columns(self, id: str) -> set[str]:
        """The columns that dbt adds to a snapshot's table, in lower case."""
        if kind_of(id) != "snapshot":
            return set()
        renamed = section(section(self.nodes[id], "config"), "snapshot_meta_column_names")
        return {(renamed.get(name) or name).lower() for name in _SNAPSHOT_COLUMNS}

    def connection(self, table: TableRef) -> ToolConnection:
        return ToolConnection(table.database or table.schema or "", self.adapter)

    def _tested_by(self, test: Node) -> list[str]:
        if test.get("attached_node"):
            return [test["attached_node"]]
        # A `relationships` test depends on both its ends. The one tested is in its `model`: `ref('orders')`.
        model = section(section(test, "test_metadata"), "kwargs").get("model")
        words = set(re.findall(r"""['"]([^'"]+)['"]""", str(model)))
        nodes = {id: self.nodes[id] for id in _dependencies(test) if id in self.nodes}
        named = [id for id, node in nodes.items() if {node.get("name"), node.get("source_name")} - {None} == words]
        return named or list(nodes)


def kind_of(id: str) -> str:
    return id.partition(".")[0]


def section(node: Node, key: str) -> Node:
    """dbt writes an empty section as `{}` or `null`, or leaves it out."""
    return node.get(key) or {}


def setting(node: Node, key: str) -> Any:
    """dbt is moving settings under `config`. Its versions write them there, on the node itself, or in both places."""
    return node.get(key) or section(node, "config").get(key)


def _dependencies(node: Node) -> list[str]:
    return section(node, "depends_on").get("nodes") or []


def read_artifact(path: Path, kind: str, shape: dict[str, Shape], main_key: str = "nodes") -> tuple[Node, int]:
    """The file's keys that are in `shape`, and the version of its schema."""
    artifact = read_json(path, {"metadata": None, **shape})
    schema = dig(artifact, "metadata.dbt_schema_version")
    if not (version := re.search(rf"/{kind}/v(\d+)", str(schema))) or main_key not in artifact:
        name = f"{kind.replace('-', '_')}.json"
        raise Permanent(f"{path} is not a dbt {name}: it lacks `{main_key}`, or that file's `dbt_schema_version`")
    return artifact, int(version[1])


def _members(path: Path | None, artifact: Node, *keys: str) -> dict[str, Node]:
    members: dict[str, Node] = {}
    for key in keys:
        found = section(artifact, key)
        if not isinstance(found, dict) or not all(isinstance(member, dict) for member in found.values()):
            raise Permanent(f"{path}: `{key}` must map ids to objects")
        members |= found
    return members
