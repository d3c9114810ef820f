import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from meteor_tasks.extractors.dbt.artifacts import KINDS, MISSHAPEN, SEMANTIC_KINDS, Node, Project, kind_of, setting
from meteor_tasks.extractors.dbt.compiled import CompiledSql, Reads, node_urn
from meteor_tasks.extractors.dbt.properties import owners, properties
from meteor_tasks.extractors.dbt.results import Outcomes, Results
from meteor_tasks.extractors.dbt.semantics import Semantics
from meteor_tasks.plugin import (
    BaseConfig,
    Context,
    Edge,
    Extractor,
    LocalPath,
    Part,
    Permanent,
    Record,
    present,
    tuning_field,
)
from meteor_tasks.plugin.lineage import (
    Warehouses,
    column_lineage_field,
    warehouses_field,
)


class _Files(NamedTuple):
    project: Project
    outcomes: Outcomes
    sql: CompiledSql
    semantics: Semantics

    @property
    def edition(self) -> list[str]:
        return self.project.edition + [str(results.generated_at) for results in self.outcomes]


class Dbt(Extractor):
    """Models, sources, seeds, snapshots, metrics and exposures from a dbt project's manifest, tied to their tables.

    Reads manifests from v7 (dbt 1.3) to v12, of up to 1 GiB. With a `catalog` from `dbt docs generate`, nodes
    get all their columns with the warehouse's types, and its statistics. On a fleet, every worker
    must see the same files at the same paths.

    | Entity | Properties |
    |---|---|
    | `model`, `seed`, `snapshot` | `database`, `schema`, `materialization`, `sql_path`, `alias`, `language`, `sql` |
    | `source` | `database`, `schema`, `source_name`, `identifier`, `loader`, `freshness` |
    | `semantic_model` | `label`, `sql`, and as `columns` its entities, dimensions and measures, each with its `kind` |
    | `metric` | `label`, `metric_type`, `sql`, and one column of its own name |
    | `exposure` | `exposure_type`, `label`, `maturity`, `url` |
    | `user` | `email` |

    The first four have `adapter`, dbt's name for the kind of warehouse. Nodes also have `tags`,
    `meta`, `version`, `access`, `group`, `columns` (`name`, `description`, `data_type`, `tags`, `meta`) and `tests`
    (`name`, `type`, `column`, `severity`, `status`) where there are any. A node's owners are those
    in `meta.owner`, or else the owner of its group or exposure. Tags, `meta`, `group` and `access` are read from
    `config` too.

    A model's `sql` is its file as it was written, with its Jinja and with credentials masked. Compiled SQL is never
    emitted, since it holds the values of environment variables and the results of queries. So a change that is only in
    a macro or a variable is no change of `sql`. The `sql` of a semantic model or a metric is its formulas.

    In dbt Mesh, a manifest has a stub for each model that it uses from another project. Stubs are not emitted. Their
    edges lead to the model that the other project's recipe collects, so give both recipes the same `scope`.

    With `run_results`, each test that the file lists has a `status`: `pass`, `warn`, `fail`, `error` or `skipped`.
    Use the file of `dbt build` or `dbt test`, and copy it before `dbt docs generate` overwrites it. With `sources`,
    each source that was checked has `freshness`: `pass`, `warn`, `error` or `runtime error`. The result counts the
    tests and sources that these files leave out. dbt's messages are not emitted, since they may quote rows.

    A new `status` or `freshness` is a change, so an `incremental` run sends the node again. A change in the node's
    `profile` does not count:

    | In `profile` | Meaning |
    |---|---|
    | `manifest_generated_at`, `tested_at`, `freshness_checked_at` | When dbt wrote each file. |
    | `test_failures` | The number of failing rows, by the name of the test. |
    | `max_loaded_at` | When the source's newest row was loaded. |
    | `stats` | The catalog's statistics, such as `row_count`. |

    A model, seed or snapshot `generates` its table, and a source is `derived_from` its table. Both edges need an
    entry in `warehouses`, except on BigQuery; the result counts the tables left unlinked. An edge between nodes names
    its target's table in `target_table`, or the tables that an ephemeral target reads in `through_tables`.

    The compiled SQL decides what a model reads, and `depends_on` adds to that. A table that is named without `ref()`
    or `source()` gets an edge to its node or, if it has none, to the table through `warehouses`. This needs sqlglot,
    and compiled SQL, which `dbt parse` does not write: use the manifest of `dbt compile` or `dbt docs generate`.

    With `column_lineage`, an edge has `columns`. It also has `uses` if all the columns that are used are known for
    certain. A `select *` uses only those that matter to the result, and expanding it needs the `catalog`. A dependency
    that the SQL does not read has neither key, since a macro or a hook may use any of its columns.

    Facts that cannot be determined are listed in the property `unknown`, and sinks keep their existing values for them:

    | `unknown` | When |
    |---|---|
    | `columns` | No catalog lists the node's table, so only its documented columns are known. |
    | `lineage` | A dependency is not in the manifest, or a table was left unlinked or is named without its schema. |
    | `lineage` | The model is in Python, or its compiled SQL was not read. It has the edges of `depends_on` alone. |
    | `column_lineage` | What the node reads is not all known or cannot be traced, or no catalog lists such a table. |

    A catalog in which `dbt docs generate` recorded errors fails the run.

    ### From Meteor

    - Seeds, snapshots, semantic models, metrics, exposures and owners are entities, so no edge between them dangles.
    - Columns that only the catalog has are kept. Columns are spelt and ordered as in the warehouse.
    - A JSON file that is not a manifest is an error.
    """

    tags = ("file", "transformation", "lineage")
    tested_against = "dbt 1.11 on a real PostgreSQL, and real manifests v7, v9, v10 and v12"
    entities = {kind: f"urn:dbt:{{scope}}:{kind}:{{unique_id}}" for kind in KINDS} | {
        "user": "urn:dbt:{scope}:user:{owner}"
    }
    roles = {
        "model": "table_model",
        "seed": "table_model",
        "snapshot": "table_model",
        "source": "table_source",
        "semantic_model": "semantic_model",
        "metric": "semantic_model",
    }
    edges = {
        "derived_from": "node → node that it depends on; source → table; model → table that no node describes",
        "generates": "model, seed or snapshot → table",
        "owned_by": "node → user",
    }

    class Config(BaseConfig):
        manifest = LocalPath(required=True, metadata={"doc": "dbt's manifest.", "example": "target/manifest.json"})
        catalog = LocalPath(metadata={"doc": "dbt's catalog.json.", "address": False})
        run_results = LocalPath(metadata={"doc": "The run_results.json of `dbt build` or `test`.", "address": False})
        sources = LocalPath(metadata={"doc": "The sources.json of `dbt source freshness`.", "address": False})
        warehouses = warehouses_field()
        column_lineage = column_lineage_field()
        nodes_per_part = tuning_field("Nodes that one worker reads at a time, if there is compiled SQL.", 100)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._lock = threading.Lock()
        self._read: _Files | None = None

    def parts(self, ctx: Context) -> Iterable[Part]:
        """Each worker has to read the whole manifest, so splitting the run is only worthwhile when there is SQL to
        parse.
        """
        files, size = self._files(), self.config["nodes_per_part"]
        if not files.sql.can_be_read:
            return [None]
        return [[start, start + size, files.edition] for start in range(0, len(files.project.ids), size)]

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        project, outcomes, *_ = files = self._files()
        start, stop, edition = part or (0, len(project.ids), files.edition)
        if edition != files.edition:
            raise Permanent(
                f"{self.config['manifest']} or another of dbt's files changed during the run, or differs between hosts"
            )
        warehouses = Warehouses(ctx, self.config)
        for id in project.ids[start:stop]:
            ctx.check_cancelled()
            try:
                self._count_missing_outcomes(ctx, project, outcomes, id)
                yield self._record(ctx, files, warehouses, id)
            except MISSHAPEN as error:
                ctx.skip(f"{self.config['manifest']}: {id}", f"it is not as dbt writes it ({error!r})")
        if stop >= len(project.ids):
            yield from _users(ctx, project)

    def covers(self, ctx: Context, urn: str) -> bool:
        return True

    def close(self) -> None:
        self._read = None

    def _files(self) -> _Files:
        with self._lock:
            try:
                if not self._read:
                    project = Project(self.config["manifest"], self.config.get("catalog"))
                    self._read = _Files(project, self._outcomes(), CompiledSql(project), Semantics(project))
            except MISSHAPEN as error:
                raise Permanent(f"{self.config['manifest']} is not as dbt writes it ({error!r})") from None
            return self._read

    def _outcomes(self) -> Outcomes:
        tests, freshness = self.config.get("run_results"), self.config.get("sources")
        return Outcomes(Results(tests, "run-results"), Results(freshness, "sources"))

    def _count_missing_outcomes(self, ctx: Context, project: Project, outcomes: Outcomes, id: str) -> None:
        if "run_results" in self.config:
            not_run = sum(not outcomes.tests.of(test) for test in project.tests.get(id, ()))
            ctx.warn_count("tests are not in `run_results`, and have no status", not_run)
        limits = setting(project.nodes[id], "freshness") or {}
        has_limit = any((limits.get(key) or {}).get("count") for key in ("warn_after", "error_after"))
        # dbt leaves out a source whose check could not be run.
        if "sources" in self.config and kind_of(id) == "source" and has_limit and not outcomes.freshness.of(id):
            ctx.warn_count("sources with a freshness limit are not in `sources`: their check failed or was not run")

    def _record(self, ctx: Context, files: _Files, warehouses: Warehouses, id: str) -> Record:
        project, kind, urn = files.project, kind_of(id), node_urn(ctx, id)
        upstream, absent = project.upstream(id)
        ctx.warn_count("dependencies are on nodes that the manifest lacks, and have no edge", len(absent))
        reads, found = Reads({other: {} for other in upstream}), properties(project, files.outcomes, id)
        with_columns = self.config["column_lineage"]
        if kind in ("model", "snapshot"):
            files.sql.read(ctx, warehouses, id, reads, with_columns)
        elif kind in SEMANTIC_KINDS:
            files.semantics.read(ctx, id, reads, with_columns)
            found |= files.semantics.properties(id)
        unknown = reads.unknown
        if absent:
            unknown.add("lineage")
        if with_columns and "lineage" in unknown and kind != "exposure":
            unknown.add("column_lineage")
        if project.lacks_columns(id):
            unknown.add("columns")
            if "catalog" in self.config:
                ctx.warn_count("nodes are not in the catalog, and have only their documented columns")
        edges = [
            Edge("derived_from", urn, node_urn(ctx, other), _target(project, warehouses, other, reads) | columns)
            for other, columns in reads.nodes.items()
        ]
        edges += [Edge("derived_from", urn, target, columns) for target, columns in reads.tables.items()]
        if table := project.table(id):
            links = warehouses.link(project.connection(table), table)
            edges += [Edge("derived_from" if kind == "source" else "generates", urn, target) for target in links.urns]
            if not links.is_complete:
                unknown.add("lineage")
        edges += [Edge("owned_by", urn, ctx.urn("user", owner)) for owner in owners(project, id)]
        node = project.nodes[id]
        return ctx.record(urn, kind, node["name"], found, edges, node.get("description")).mark_unknown(*unknown)


def _target(project: Project, warehouses: Warehouses, id: str, reads: Reads) -> dict[str, Any]:
    """For catalogs that know a node by its name, or that have tables and no nodes."""
    if kind_of(id) in SEMANTIC_KINDS:
        return {}
    node, nodes = project.nodes[id], [id]
    name = ".".join(filter(None, (node.get("database"), node.get("schema"), node.get("alias") or node["name"])))
    for each in nodes:
        if project.is_ephemeral(each):
            nodes += [other for other in project.upstream(each)[0] if other not in nodes]
    tables = [*filter(None, map(project.table, nodes)), *(it for each in nodes for it in reads.behind.get(each, ()))]
    urns = list(dict.fromkeys(urn for table in tables if (urn := warehouses.urn(project.connection(table), table))))
    found = present(through_tables=urns) if project.is_ephemeral(id) else present(target_table=urns and urns[0])
    return {"target_name": name} | found


def _users(ctx: Context, project: Project) -> Iterator[Record]:
    users: dict[str, Node] = {}
    for id in project.ids:
        with suppress(*MISSHAPEN):  # The part that contains this node has reported it.
            for owner, known in owners(project, id).items():
                users.setdefault(owner, {}).update(known)
    for owner, known in sorted(users.items()):
        yield ctx.record(ctx.urn("user", owner), "user", str(known.pop("name", owner)), known)
