"""Follows each field of a model's views to the columns and fields that it is made from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from meteor_tasks.extractors.looker.explores import Explore, Join
from meteor_tasks.extractors.looker.liquid import is_templated
from meteor_tasks.extractors.looker.model import Model
from meteor_tasks.extractors.looker.sources import EXPLORE, Source, source_of
from meteor_tasks.extractors.looker.sql import OWN, VIEWS, Traced, columns_in, plain, quoted, trace
from meteor_tasks.extractors.looker.views import Field, View, fields_in
from meteor_tasks.plugin import Context, present
from meteor_tasks.plugin.lineage import TableRef, Warehouses, edge_columns

#: A URN and a column, each with whether its values flow, and are not just counted or tested.
Origins = dict[tuple[str, str], bool]


@dataclass
class Input:
    """What a view does with the columns of one table, or the fields of one view."""

    uses: set[str] = field(default_factory=set)
    filters: set[str] = field(default_factory=set)
    #: Those of `uses` that are not idle, and those that are not only passed on by a `*`.
    live: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)

    def add(self, column: str, *, filters: bool = False, idle: bool = False, unnamed: bool = False) -> None:
        for names, has_it in (
            (self.uses, True),
            (self.filters, filters),
            (self.live, not idle),
            (self.named, not unnamed),
        ):
            names.update([column] if has_it else [])


@dataclass
class ViewLineage:
    inputs: defaultdict[str, Input] = field(default_factory=lambda: defaultdict(Input))
    #: By field.
    origins: defaultdict[str, Origins] = field(default_factory=lambda: defaultdict(dict))
    #: The inputs of which more columns may be used than were found.
    doubtful: set[str] = field(default_factory=set)
    has_unknown_columns: bool = False
    #: The fields whose SQL could not be followed.
    untraced: set[str] = field(default_factory=set)
    #: Why it may have more inputs. `is_unlinked` says the same where `warehouses` has warned already.
    problem: str = ""
    is_unlinked: bool = False

    def add(self, name: str, origins: Origins, has_values: bool) -> None:
        own = self.origins[name]
        own |= {it: own.get(it, False) or (flows and has_values) for it, flows in origins.items()}

    def edges(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each input's URN, with the properties of the edge to it."""
        pairs = defaultdict(list)
        for name, origins in sorted(self.origins.items()):
            for (urn, column), flows in origins.items():
                pairs[urn].append((name, column, flows))
        for urn, it in sorted(self.inputs.items()):
            edge = present(columns=edge_columns(pairs[urn]), filters=sorted(it.filters))
            if not (self.untraced or self.problem or urn in self.doubtful):
                edge |= {"uses": sorted(it.uses)}
                edge |= present(idle=sorted(it.uses - it.live), unnamed=sorted(it.uses - it.named))
            yield urn, edge


class ModelLineage:
    """`of` has every view that an explore uses, or that the SQL of such a view reads."""

    def __init__(self, ctx: Context, model: Model, warehouses: Warehouses) -> None:
        self._model, self._warehouses = model, warehouses
        self.places = defaultdict[View, list[tuple[Explore, Join]]](list)
        for explore in model.explores.values():
            for join in explore.joins.values():
                self.places[join.view].append((explore, join))
        self.of: dict[View, ViewLineage] = {}
        # A view is traced again when a derived table turns out to read more of its columns.
        self._due = dict.fromkeys(model.views.values())
        while self._due:
            ctx.check_cancelled()
            view, _ = self._due.popitem()
            self.of[view] = self._trace(view)

    def _trace(self, view: View) -> ViewLineage:
        source = source_of(self._model, view, [join for _, join in self.places[view]])
        lineage = ViewLineage(problem=source.problem)
        lineage.inputs.update({self._model.urn(it): Input() for it in source.views})
        if not self._model.dialect:
            lineage.is_unlinked = True
        elif source.sql:
            self._trace_sql(view, source, lineage)
        elif not source.problem:
            self._trace_without_table(view, lineage)
        done: set[str] = set()
        for it in view.fields.values():
            self._follow_refs(view, it, lineage, done)
        return lineage

    def _trace_sql(self, view: View, source: Source, lineage: ViewLineage) -> None:
        """Traces all the fields as one SELECT from each version of the source."""
        expressions = self._expressions(view, lineage)
        found = [self._select(list(expressions), sql) for sql in source.sql]
        if not all(it.query.parsed for it in found):
            for sql in [sql for sql in expressions if not self._select([sql], "SELECT * FROM t").query.parsed]:
                lineage.untraced.update(name for name, _ in expressions.pop(sql))
            found = [self._select(list(expressions), sql) for sql in source.sql]
        common = set.intersection(*(set(it.edges) for it in found))
        if not all(it.query.parsed for it in found):
            lineage.problem = "its table's name or its derived table is not SQL that can be read"
        elif any(map(is_templated, source.sql)) or any(it.edges.keys() - common for it in found):
            lineage.problem = "Liquid decides what it reads, or a name that `constants` or `user_attributes` must give"
        elif any("lineage" in it.query.unknown for it in found):
            lineage.problem = "it may read tables through a function or a file"
        fields = list(expressions.values())
        for edges, query in found:
            whole = self._warehouses.tables_of(self._model.connection, query)
            for table in (it for it in edges if it in common and it in whole):
                self._add_edge(source, table, whole[table], edges[table], fields, lineage)
            lineage.has_unknown_columns |= bool(query.unknown)

    def _expressions(self, view: View, lineage: ViewLineage) -> dict[str, list[tuple[str, bool]]]:
        """Each piece of SQL, with the fields that have it and whether its values reach them."""
        found: dict[str, list[tuple[str, bool]]] = {}
        own_name = re.compile(rf"(?<![\w.]){re.escape(view.name)}(?=\.)", re.I)
        for it in view.fields.values():
            for sql, has_values in it.sql.items():
                if is_templated(sql):
                    lineage.untraced.add(it.name)
                else:
                    # A subquery may use the view's name for a table of its own.
                    text = plain(sql) if re.search(r"(?i)\bselect\b", sql) else own_name.sub(OWN, plain(sql))
                    found.setdefault(text, []).append((it.name, has_values))
        return found

    def _select(self, expressions: list[str], source: str) -> Traced:
        """The line breaks end comments."""
        items = ", ".join(f"({sql}\n) AS c{n}" for n, sql in enumerate(expressions)) or "1 AS one"
        return trace(f"SELECT {items} FROM ({source}\n) AS {OWN}", self._model.dialect)

    def _add_edge(
        self,
        source: Source,
        table: TableRef,
        whole: TableRef,
        edge: dict[str, Any],
        fields: list[list[tuple[str, bool]]],
        lineage: ViewLineage,
    ) -> None:
        flows = edge.get("columns", [])
        columns = {*edge.get("uses", ()), *(name for it in flows for name in it["from"])}
        urns, ends = self._ends(source, table, whole, sorted(columns), lineage)
        for urn in urns:
            lineage.inputs.setdefault(urn, Input())
        lineage.doubtful.update([] if "uses" in edge else urns)
        listed = {key: set(edge.get(key, ())) for key in ("filters", "idle", "unnamed")}
        passed = {name for it in flows for name in it["from"]} | listed["idle"]
        for column, (urn, name) in ends.items():
            marks = {key: column in names for key, names in listed.items()}
            lineage.inputs[urn].add(name, **marks | {"filters": marks["filters"] or column not in passed})
        for it in flows if ends else ():
            for name, has_values in fields[int(it["name"][1:])]:
                for column in it["from"]:
                    lineage.add(name, {ends[column]: column not in it.get("counted", ())}, has_values)

    def _ends(
        self, source: Source, table: TableRef, whole: TableRef, columns: list[str], lineage: ViewLineage
    ) -> tuple[list[str], dict[str, tuple[str, str]]]:
        """The URNs that a table of the SQL stands for, and the URN and name that each of its columns does."""
        model = self._model
        if table.name.lower() == EXPLORE:
            fields = {f"f{n}": (model.urn(view), name) for n, (view, name) in enumerate(source.fields)}
            return [model.urn(it) for it in source.views], {it: fields[it.lower()] for it in columns}
        if (table.schema or "").lower() == VIEWS:
            view = model.view_in_sql(table.name)
            urn, before = model.urn(view), len(view.fields)
            ends = {it: (urn, view.raw_column(quoted(it, model.dialect))) for it in columns}
            if view not in self.of or len(view.fields) > before:
                self.of.setdefault(view, ViewLineage())
                self._due[view] = None
            return [urn], ends
        links = self._warehouses.link(model.connection, whole)
        lineage.is_unlinked |= not links.is_complete
        return links.urns, {it: (urn, it) for urn in links.urns for it in columns}

    def _trace_without_table(self, view: View, lineage: ViewLineage) -> None:
        """The rows of such a view are those of the array that its join unnests, if any."""
        arrays: Origins = {}
        for explore, join in self.places[view]:
            for alias, name in join.refs if join.unnests else ():
                other = explore.joins.get(alias)
                if other and other is not join and (array := other.view.by_name.get(name)):
                    arrays[self._model.urn(other.view), array.name] = True
        for urn, name in arrays:
            lineage.inputs[urn].add(name, filters=True)
        for it in view.fields.values():
            for sql, has_values in it.sql.items():
                if arrays and ("${TABLE}" in sql or not fields_in(sql)):
                    lineage.add(it.name, arrays, has_values)
                elif not arrays and columns_in(f"WHERE {plain(sql)}", self._model.dialect) != ():
                    lineage.problem = "it has no table, and its fields name columns"

    def _follow_refs(self, view: View, it: Field, lineage: ViewLineage, done: set[str]) -> None:
        if it.name in done:
            return
        done.add(it.name)
        for (alias, name), has_values in it.refs.items():
            # A field that refers to a view which an explore lacks cannot be used there.
            joined = (explore.joins[alias].view for explore, _ in self.places[view] if alias in explore.joins)
            for other in dict.fromkeys(joined) if alias else [view]:
                if not (target := other.by_name.get(name)):
                    lineage.untraced.add(it.name)
                elif other is view:
                    self._follow_refs(view, target, lineage, done)
                    lineage.add(it.name, lineage.origins[target.name], has_values)
                else:
                    lineage.inputs[urn := self._model.urn(other)].add(target.name)
                    lineage.add(it.name, {(urn, target.name): True}, has_values)
