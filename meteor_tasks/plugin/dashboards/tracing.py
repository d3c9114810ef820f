"""Which columns of its tables a chart's SQL uses. Only methods import this module, since sqlglot is slow to load."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from sqlglot import exp

from meteor_tasks.plugin.lineage import TEMPLATED, Query, TableRef
from meteor_tasks.plugin.lineage.sql import Known
from meteor_tasks.sql.parsing import guarded
from meteor_tasks.sql.reference import UnreadableSql
from meteor_tasks.sql.relations import UNKNOWN, Item, Relation, TracedColumn, Value
from meteor_tasks.sql.scope import Scope
from meteor_tasks.sql.tracer import Tracer


class ChartQuery(Query):
    #: The trace that found its tables, until `uses` has gone on from there.
    _first_trace: tuple[Tracer, Relation] | None = None

    def has_template(self) -> bool:
        """Whether a template stands outside the string literals, where it may turn into any column."""
        return self.parsed and any(TEMPLATED in name.name.lower() for name in self._query.find_all(exp.Identifier))

    def may_join_by_template(self) -> bool:
        """In `FROM orders $join` the template is parsed as the table's alias, but it may hold whole clauses."""
        aliases = self._query.find_all(exp.TableAlias) if self.parsed else ()
        return any(alias.name.lower().startswith(TEMPLATED) for alias in aliases)

    def uses(self, known: Known, shown: Collection[str] | None) -> dict[TableRef, set[str]]:
        """The used columns of each table, where all are certain. `shown` is as in `Reading.link_sql`."""
        trace, self._first_trace = self._first_trace, None
        with suppress(UnreadableSql), guarded():
            tracer, rows = trace if trace and not any(known.values()) else self._trace(known)
            # The server makes up a name for an expression with no alias, so a shown name may refer to such an
            # expression.
            if shown is None or any(isinstance(item, TracedColumn) and not item.name for item in rows.items):
                tracer.use_all(rows)
            else:
                for name in shown:
                    tracer.member(rows, name)
            return {
                table: {name for name in tracer.uses[spelt].values() if TEMPLATED not in name.lower()}
                for table in self.tables
                if (spelt := tracer.spelt(table)) in tracer.uses and spelt not in tracer.doubtful
            }
        return {}

    def _traced_tables(self) -> Iterable[TableRef]:
        tracer, _ = self._first_trace = self._trace({})
        return tracer.uses

    def _trace(self, known: Known) -> tuple[Tracer, Relation]:
        tracer = _StarTracer(self._names, known, self._defaults)
        return tracer, self._rows(tracer)


class _StarTracer(Tracer):
    """A `*` that only passes columns through uses none of them: dropping one that no chart shows breaks nothing."""

    def outputs(self, nodes: Iterable[Any], scope: Scope) -> Relation:
        items: list[Item] = []
        for node in nodes:
            relation = self._handed_on(node, scope)
            items += (super().outputs([node], scope) if relation is None else relation).items
        self.spend(len(items))
        return Relation(items)

    def _handed_on(self, node: Any, scope: Scope) -> Relation | None:
        star = node.this if isinstance(node, exp.Column) else node
        if not isinstance(star, exp.Star) or any(star.args.values()) or not _is_read_by_name(node.parent):
            return None
        return scope.joined if star is node else scope.source([self.names.key_of(part) for part in node.parts[:-1]])

    def stranger(self, name: str) -> Value:
        return Value(UNKNOWN) if TEMPLATED in name.lower() else super().stranger(name)


def _is_read_by_name(select: Any) -> bool:
    """Whether nothing depends on the number, the order or the values of all the columns of this SELECT."""
    if not isinstance(select, exp.Select) or any(select.args.get(key) for key in ("distinct", "group", "kind")):
        return False
    if (order := select.args.get("order")) and any(not key.find(exp.Column) for key in order.expressions):
        return False
    holder = select.parent
    if isinstance(holder, exp.CTE | exp.Subquery) and not holder.alias_column_names:
        return isinstance(holder, exp.CTE) or isinstance(holder.parent, exp.From | exp.Join)
    return holder is None
