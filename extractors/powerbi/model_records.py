"""The records of a semantic model's tables and measures."""

from collections import defaultdict
from collections.abc import Iterator

from meteor_tasks.extractors.powerbi.dax import without_values
from meteor_tasks.extractors.powerbi.m_queries import Queries
from meteor_tasks.extractors.powerbi.m_sources import Sources
from meteor_tasks.extractors.powerbi.m_values import Data, blend
from meteor_tasks.extractors.powerbi.model import Column, Measure, Table
from meteor_tasks.extractors.powerbi.names import Names
from meteor_tasks.plugin import Context, Edge, Record, present
from meteor_tasks.plugin.dashboards import Inputs, Use, Used
from meteor_tasks.plugin.http import JsonObject


def model_record(ctx: Context, names: Names, **properties: str) -> Record:
    model = names.model
    tables, measures = ([names.urn(it) for it in some.values()] for some in (model.tables, model.measures))
    own = present(**properties, tables=tables, measures=measures)
    return ctx.record(ctx.urn("semantic_model", model.id), "semantic_model", model.name, own, [], model.description)


def table_and_measure_records(ctx: Context, names: Names, sources: Sources) -> Iterator[Record]:
    queries, keys = Queries(sources, names.model), _foreign_keys(names)
    for table in names.model.tables.values():
        ctx.check_cancelled()
        record = _TableLineage(names, table, queries).record(ctx)
        for target, some in keys[record.entity.urn].items():
            record.edges.append(Edge("references", record.entity.urn, target, {"foreign_keys": some}))
        if "lineage" in record.unknown:
            ctx.warn_count("tables of semantic models have a source that could not be followed or linked")
        elif record.unknown:
            ctx.warn_count("tables of semantic models have columns that could not be traced")
        yield record
    for measure in names.model.measures.values():
        if "lineage" in (record := _measure_record(ctx, names, measure)).unknown:
            ctx.warn_count("measures have no formula, or name something that their model does not have")
        yield record


def _measure_record(ctx: Context, names: Names, measure: Measure) -> Record:
    urn, inputs = names.urn(measure), Inputs()
    inputs.make(measure.name, names.of_measures[urn])
    inputs.read(Used(names.keys_between([urn]), is_whole=measure.formula is not None), decides_rows=True)
    column = present(name=measure.name, description=measure.description)
    properties = _place(ctx, names) | {"table": measure.table, "columns": [column]}
    properties |= present(sql=without_values(measure.formula or ""))
    return inputs.add_to(ctx.record(urn, "measure", measure.name, properties, [], measure.description))


def _place(ctx: Context, names: Names) -> JsonObject:
    return {"database": names.model.name, "semantic_model": ctx.urn("semantic_model", names.model.id)}


def _foreign_keys(names: Names) -> dict[str, dict[str, list[JsonObject]]]:
    keys = defaultdict[str, dict[str, list[JsonObject]]](dict)
    for many, one in filter(None, map(names.ends, names.model.relationships)):
        keys[many.urn].setdefault(one.urn, []).append({"columns": [many.column], "target_columns": [one.column]})
    return keys


class _TableLineage:
    """A calculated column is traced through the other columns of its table, to what those are made from."""

    def __init__(self, names: Names, table: Table, queries: Queries) -> None:
        self._names, self._table, self._urn, self._inputs = names, table, names.urn(table), Inputs()
        formulas = [it.expression for it in table.partitions if it.kind == "calculated"]
        self._is_calculated = bool(formulas)
        self._rows = Data() if formulas else queries.rows(self._urn, table.name, table.partitions)
        self._direct = {it.name: self._named_by(it) for it in table.columns.values()}
        for formula in formulas:
            used = names.used_by(formula, "")
            used.counted |= names.keys_between(used.urns)
            self._inputs.read(self._outside(used), decides_rows=True)

    def record(self, ctx: Context) -> Record:
        table, inputs, rows = self._table, self._inputs, self._rows
        inputs.read(Used(set(rows.uses), tables=set(rows.tables)))
        inputs.read(self._of_query(Data(origins=rows.filters).reading(rows)), decides_rows=True)
        for name, used in self._direct.items():
            inputs.make(name, self._outside(used))
        for formula in table.row_filters:
            inputs.read(self._outside(self._names.used_by(formula, table.name, has_row=True)), decides_rows=True)
        properties = _place(ctx, self._names) | {"columns": [self._described(it) for it in table.columns.values()]}
        return inputs.add_to(ctx.record(self._urn, "model_table", table.name, properties, [], table.description))

    def _described(self, column: Column) -> JsonObject:
        own = sorted(it.column for it in self._direct[column.name].columns if it.urn == self._urn)
        described = present(name=column.name, data_type=column.data_type.lower(), description=column.description)
        return described | present(generated=without_values(column.formula), generated_from=own)

    def _named_by(self, column: Column) -> Used:
        if column.formula:
            used = self._names.used_by(column.formula, self._table.name, has_row=True)
            used.counted |= self._names.keys_between({self._urn, *used.urns})
            return used
        if self._is_calculated:
            # A column that is copied has a source such as `Big sales[Amount]`. Any other has only a name.
            table, _, name = column.source.removesuffix("]").partition("[")
            copied = self._names.column(table, name) or self._names.column(table[1:-1].replace("''", "'"), name)
            self._inputs.is_traced &= bool(copied)
            return Used({copied} if copied else set())
        return self._of_query(
            blend(self._rows.column(self._in_query(column))) if column.source else Data(is_exact=False)
        )

    def _in_query(self, column: Column) -> str:
        """The model matches a query's columns without regard to case."""
        if column.source in self._rows.columns or self._rows.passes_on:
            return column.source
        return next((it for it in self._rows.columns if it.casefold() == column.source.casefold()), column.source)

    def _of_query(self, value: Data) -> Used:
        doubtful = set() if value.is_exact else set(self._rows.tables)
        return Used(set(value.origins), doubtful=doubtful, is_whole=value.is_whole)

    def _outside(self, used: Used) -> Used:
        """The same, with each column of this table replaced by what it is made from."""
        if self._urn not in used.urns:
            return used
        found, pending, seen = Used(), [(used, True)], set[tuple[Use, bool]]()
        for each, has_values in pending:
            found.add(Used(set(), set(), each.tables - {self._urn}, each.doubtful - {self._urn}, each.is_whole))
            if self._urn in each.doubtful:
                found.doubtful |= self._rows.tables
            for use in each.columns:
                is_value = has_values and use in each.values
                if use.urn != self._urn:
                    (found.values if is_value else found.counted).add(use)
                elif (use, is_value) not in seen:
                    seen.add((use, is_value))
                    pending.append((self._direct[use.column], is_value))
        return found
