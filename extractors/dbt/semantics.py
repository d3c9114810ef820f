"""Semantic models and metrics: their columns and formulas, and the columns that those are made from."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from meteor_tasks.extractors.dbt.artifacts import Node, Project, kind_of, section
from meteor_tasks.extractors.dbt.compiled import Reads, node_urn
from meteor_tasks.plugin import Context, present
from meteor_tasks.plugin.lineage import Query, edge_columns

_PARTS = {"entities": "entity", "dimensions": "dimension", "measures": "measure"}
#: What a filter names, as in `{{ Dimension('customer__country') }}`.
_REFERENCE = re.compile(r"""\b(Dimension|TimeDimension|Entity|Metric)\(\s*(?:name\s*=\s*)?['"](\w+)['"]""")


class _Field(NamedTuple):
    kind: str
    spec: Node

    @property
    def name(self) -> str:
        return str(self.spec["name"])

    @property
    def expression(self) -> str:
        return str(self.spec.get("expr") or self.name).strip()

    @property
    def formula(self) -> str:
        return f"{self.spec['agg']}({self.expression})" if self.spec.get("agg") else self.expression


class Semantics:
    def __init__(self, project: Project) -> None:
        self._project = project

    def properties(self, id: str) -> dict[str, Any]:
        node = self._project.nodes[id]
        if kind_of(id) == "metric":
            column = present(name=node["name"], description=node.get("description"))
            return present(metric_type=node.get("type"), columns=[column], sql=self._formula(id))
        # A dimension and a measure may share a name.
        columns: dict[str, Node] = {}
        for it in self._fields(id):
            columns.setdefault(it.name, present(name=it.name, kind=it.kind, description=it.spec.get("description")))
        formulas = ",\n".join(f"{it.formula} AS {it.name}" for it in self._fields(id))
        return present(columns=list(columns.values()), sql=formulas)

    def read(self, ctx: Context, id: str, reads: Reads, with_columns: bool) -> None:
        """Adds to `reads`, which holds the nodes of `depends_on`."""
        if kind_of(id) == "metric":
            self._read_metric(ctx, id, reads, with_columns)
        elif with_columns and len(reads.nodes) == 1 and self._fields(id):
            self._trace(ctx, id, reads)

    def _trace(self, ctx: Context, id: str, reads: Reads) -> None:
        """Traces the expressions as one SELECT from the model. The line breaks end their comments."""
        (model,), fields = reads.nodes, self._fields(id)
        calls = ("count" if it.spec.get("agg") in ("count", "count_distinct") else "" for it in fields)
        items = (f"{call}({it.expression}\n) AS c{n}" for n, (call, it) in enumerate(zip(calls, fields, strict=True)))
        query = Query(ctx, node_urn(ctx, id), f"SELECT {', '.join(items)} FROM dbt_model", self._project.dialect)
        if len(query.tables) != 1:
            reads.unknown.add("lineage")
            return
        edge = query.column_lineage({query.tables[0]: self._project.column_names(model)}).get(query.tables[0], {})
        pairs = (
            (fields[int(column["name"][1:])].name, source, source not in column.get("counted", ()))
            for column in edge.get("columns", ())
            for source in column["from"]
        )
        reads.nodes[model] = edge | present(columns=edge_columns(pairs))
        reads.unknown |= query.unknown

    def _read_metric(self, ctx: Context, id: str, reads: Reads, with_columns: bool) -> None:
        node = self._project.nodes[id]
        measures = self._measures_of(id)
        values, deciding = {other: set[str]() for other in reads.nodes}, dict[str, set[str]]()
        for other in reads.nodes:
            if kind_of(other) == "metric":
                values[other].add(self._project.nodes[other]["name"])
            for measure in (it for it in self._fields(other) if it.kind == "measure" and it.name in measures):
                values[other].add(measure.name)
                deciding.setdefault(other, set()).update(self._grain(other, measure.spec))
        for kind, name in _REFERENCE.findall(" ".join(_filters(node))):
            if (used := self._referred(kind, name, list(reads.nodes))) is None:
                ctx.warn_count("filters of metrics name a dimension that was not found")
                reads.unknown.add("lineage")
            for other, column in used or ():
                deciding.setdefault(other, set()).add(column)
        # A conversion joins its events by further columns, and a metric from before dbt 1.6 has no measure.
        is_whole = all(values.values()) and node.get("type") != "conversion" and not reads.unknown
        if with_columns and not is_whole:
            reads.unknown.add("column_lineage")
        for other in sorted(values.keys() | deciding.keys()):
            sources, keys = values.get(other, set()), deciding.get(other, set())
            edge = present(
                columns=[{"name": node["name"], "from": sorted(sources)}] if sources else [],
                uses=is_whole and sorted(sources | keys),
                filters=sorted(sources & keys),
            )
            reads.nodes[other] = edge if with_columns else {}

    def _referred(self, kind: str, name: str, own: list[str]) -> list[tuple[str, str]] | None:
        """The nodes and columns that a filter's name stands for, with the entities that join them to `own`."""
        nodes = self._project.nodes
        if kind == "Metric":
            return [(it, name) for it in self._ids["metric"] if nodes[it]["name"] == name] or None
        if name.startswith("metric_time"):
            return []
        *path, name = re.sub("__(hour|day|week|month|quarter|year)$", "", name).split("__")
        if not path:
            return [(it, name) for it in own if self._has(it, name)] or None
        owners = [it for it in self._ids["semantic_model"] if self._is_keyed_by(it, path[-1]) and self._has(it, name)]
        if near := [it for it in owners if it in own and len(path) == 1]:
            return [(near[0], name)]
        between = [it for it in self._ids["semantic_model"] if any(self._is_keyed_by(it, key) for key in path[:-1])]
        keys = [(it, key) for it in (*own, *between, *owners) for key in path if self._has(it, key)]
        return [(owners[0], name), *keys] if len(owners) == 1 else None

    def _is_keyed_by(self, id: str, entity: str) -> bool:
        node = self._project.nodes[id]
        keys = [it["name"] for it in node.get("entities") or () if it.get("type") != "foreign"]
        return entity in (node.get("primary_entity"), *keys)

    def _has(self, id: str, name: str) -> bool:
        return any(it.name == name and it.kind != "measure" for it in self._fields(id))

    def _grain(self, id: str, measure: Node) -> set[str]:
        """The dimensions and entities by which a measure is added up."""
        defaults, window = section(self._project.nodes[id], "defaults"), section(measure, "non_additive_dimension")
        time = measure.get("agg_time_dimension") or defaults.get("agg_time_dimension")
        return set(filter(None, (time, window.get("name"), *(window.get("window_groupings") or ()))))

    def _formula(self, id: str) -> str:
        node, parameters = self._project.nodes[id], section(self._project.nodes[id], "type_params")
        own = [
            it.formula
            for other in self._project.upstream(id)[0]
            for it in self._fields(other)
            if it.kind == "measure" and it.name in self._measures_of(id)
        ]
        inputs = [section(parameters, key) for key in ("numerator", "denominator")]
        inputs.append(section(section(parameters, "cumulative_type_params"), "metric"))
        formula = ", ".join(own) or parameters.get("expr") or " / ".join(it["name"] for it in inputs if it)
        return "\nWHERE ".join([str(formula), *(it.strip() for it in _filters(node))]).strip()

    def _measures_of(self, id: str) -> set[str]:
        node = self._project.nodes[id]
        parameters = section(node, "type_params")
        inputs = [parameters.get("measure"), *(parameters.get("input_measures") or ())]
        return {node["name"]} if parameters.get("metric_aggregation_params") else {it["name"] for it in inputs if it}

    def _fields(self, id: str) -> list[_Field]:
        if kind_of(id) != "semantic_model":
            return []
        node = self._project.nodes[id]
        fields = [_Field(kind, it) for key, kind in _PARTS.items() for it in node.get(key) or ()]
        return fields + self._metrics_as_measures.get(node["name"], [])

    @cached_property
    def _metrics_as_measures(self) -> dict[str, list[_Field]]:
        """By the name of the semantic model. Since dbt 1.12, a simple metric may hold its measure itself."""
        found: dict[str, list[_Field]] = {}
        for node in (self._project.nodes[id] for id in self._ids["metric"]):
            parameters = section(node, "type_params")
            if measure := section(parameters, "metric_aggregation_params"):
                spec = measure | present(name=node["name"], expr=parameters.get("expr"))
                found.setdefault(measure["semantic_model"], []).append(_Field("measure", spec))
        return found

    @cached_property
    def _ids(self) -> dict[str, list[str]]:
        return {kind: [id for id in self._project.ids if kind_of(id) == kind] for kind in ("semantic_model", "metric")}


def _filters(value: Any) -> Iterator[str]:
    """A metric has them on itself, and on each of its inputs."""
    if isinstance(value, dict) and "where_sql_template" in value:
        yield value["where_sql_template"]
    elif isinstance(value, dict):
        # `input_measures` repeats the filters of the inputs.
        yield from _filters([it for key, it in value.items() if key != "input_measures"])
    elif isinstance(value, list):
        yield from (found for it in value for found in _filters(it))
