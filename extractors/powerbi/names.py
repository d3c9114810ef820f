"""What the names in a formula or a visual stand for, and which relationships join their tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from meteor_tasks.extractors.powerbi.dax import Reference, references
from meteor_tasks.extractors.powerbi.model import Measure, Model, Relationship, Table
from meteor_tasks.plugin import Context, dotted
from meteor_tasks.plugin.dashboards import Use, Used

#: The columns of the tables that DAX itself makes, as with `{1, 2}`, GENERATESERIES and CALENDAR.
_BUILT_IN_COLUMNS = ("value", "date")


class Names:
    def __init__(self, ctx: Context, model: Model) -> None:
        self._ctx, self.model = ctx, model
        self._paths: dict[str, dict[str, tuple[Use, Use]]] = {}

    def urn(self, it: Table | Measure) -> str:
        """A measure may have a table's name, and catalogs name a dataset by its id alone, so it has three parts."""
        if isinstance(it, Measure):
            return self._ctx.urn("measure", dotted(self.model.id, it.table, it.name))
        return self._ctx.urn("model_table", dotted(self.model.id, it.name))

    def column(self, table: str, name: str) -> Use | None:
        found = self.model.tables.get(table.casefold())
        column = found.columns.get(name.casefold()) if found else None
        return Use(self.urn(found), column.name) if found and column else None

    def measure(self, name: str) -> Use | None:
        found = self.model.measures.get(name.casefold())
        return Use(self.urn(found), found.name) if found else None

    def ends(self, it: Relationship) -> tuple[Use, Use] | None:
        """Its foreign key, and the key that this points at."""
        many, one = self.column(it.from_table, it.from_column), self.column(it.to_table, it.to_column)
        return (many, one) if many and one else None

    def used_by(self, formula: str, home: str, *, has_row: bool = False, own: Mapping[str, Measure] = {}) -> Used:
        """`has_row` is for a formula that runs on each row of `home`. `own` are the measures of a report."""
        used, formulas, seen = Used(), [formula], set[str]()
        for text in formulas:
            found = list(dict.fromkeys(references(text)))
            names = {(it.table if it.kind == "field" else it.name).casefold() for it in found if _may_name_table(it)}
            tables = [self.model.tables[name] for name in names if name in self.model.tables]
            added = {it.name.casefold() for it in found if it.kind == "text"}
            used.tables.update(map(self.urn, tables))
            for it in found:
                name = it.name.casefold()
                if it.kind == "call" or (it.kind == "field" and name in own and not self.column(it.table, name)):
                    inner = self.model.functions.get(name) if it.kind == "call" else own[name].formula
                    formulas += [inner] if inner and inner not in seen else []
                    seen.add(inner or "")
                elif it.kind == "table":
                    used.is_whole &= name in self.model.tables or not name
                elif it.kind == "field":
                    uses = self._meant(it, home, has_row, tables, name in added)
                    if len(uses) == 1:
                        (used.counted if it.is_counted else used.values).update(uses)
                    elif uses:
                        used.doubtful.update(use.urn for use in uses)
                    elif it.table or not (name in added or name.rstrip("0123456789") in _BUILT_IN_COLUMNS):
                        used.is_whole = False
        return used

    def _meant(self, it: Reference, home: str, has_row: bool, tables: list[Table], is_added: bool) -> list[Use]:
        """A bare name is a measure, or a column of a table whose rows the formula goes through."""
        if it.table:
            use = self.column(it.table, it.name) or self.measure(it.name)
        else:
            use = (self.column(home, it.name) if has_row else None) or self.measure(it.name)
        if use or it.table:
            return [use] if use else []
        found = [use for table in tables if (use := self.column(table.name, it.name))]
        return found or [use for use in [self.column(home, it.name)] if use and not is_added]

    @cached_property
    def of_measures(self) -> dict[str, Used]:
        """What each measure names itself, by its URN."""
        measures = self.model.measures.values()
        return {self.urn(it): self.used_by(f"{it.formula or ''}\n,{it.format}", it.table) for it in measures}

    def keys_between(self, urns: Iterable[str]) -> set[Use]:
        """The keys of the active relationships that carry a filter between these tables, or these measures' tables."""
        tables = {table for urn in urns for table in self._tables_behind.get(urn, [urn])}
        keys = set[Use]()
        for start in tables:
            steps = self._paths_from(start)
            for at in tables & steps.keys():
                while at != start:
                    keys.update(steps[at])
                    at = steps[at][0].urn
        return keys

    @cached_property
    def _tables_behind(self) -> dict[str, list[str]]:
        readers, behind = defaultdict[str, list[str]](list), {urn: list[str]() for urn in self.of_measures}
        for measure, used in self.of_measures.items():
            for urn in used.urns:
                readers[urn].append(measure)
        for table in map(self.urn, self.model.tables.values()):
            reached = [table]
            for urn in reached:
                for measure in readers[urn]:
                    if behind[measure][-1:] != [table]:
                        behind[measure].append(table)
                        reached.append(measure)
        return behind

    @cached_property
    def _filter_steps(self) -> dict[str, list[tuple[Use, Use]]]:
        steps = defaultdict[str, list[tuple[Use, Use]]](list)
        for relationship in self.model.relationships:
            if relationship.is_active and (ends := self.ends(relationship)):
                many, one = ends
                steps[one.urn].append((one, many))
                steps[many.urn] += [(many, one)] if relationship.is_two_way else []
        return steps

    def _paths_from(self, start: str) -> dict[str, tuple[Use, Use]]:
        """For each table that a filter on `start` reaches, the last step of the shortest way there."""
        if start not in self._paths:
            steps, reached = self._paths.setdefault(start, {}), [start]
            for table in reached:
                for near, far in self._filter_steps[table]:
                    if far.urn != start and far.urn not in steps:
                        steps[far.urn] = near, far
                        reached.append(far.urn)
        return self._paths[start]


def _may_name_table(it: Reference) -> bool:
    return it.kind in ("field", "table", "word")
