"""Traces a query in one pass over its syntax tree, from its tables to its columns."""

from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from typing import Any

from sqlglot import exp

from meteor_tasks.sql.parsing import ViewHeader
from meteor_tasks.sql.reference import TableRef, UnreadableSql
from meteor_tasks.sql.relations import (
    UNKNOWN,
    Item,
    Origins,
    Relation,
    Rest,
    TracedColumn,
    Value,
    either,
    stacked,
    union,
)
from meteor_tasks.sql.scope import Scope
from meteor_tasks.sql.sources import Sources

#: The parts of a query that are traced by themselves, or that name no column.
_NOT_CLAUSES = {
    *("this", "expression", "expressions", "from_", "joins", "laterals", "with_", "alias", "pivots", "where"),
    *("into", "locks", "hint", "settings", "options"),
}
#: What stands between a clause and its keys.
_KEY_LISTS = (exp.Group, exp.Order, exp.Ordered, exp.Distinct, exp.Tuple, exp.Rollup, exp.Cube, exp.GroupingSets)
#: Where a CTE may name itself without the word RECURSIVE.
_ALWAYS_RECURSIVE = ("tsql", "oracle", "snowflake", "sqlite")


class Tracer(Sources):
    #: CTEs at which to stop, by name in lower case, each with the table that stands for it.
    stops: Mapping[str, TableRef] = {}
    #: For each of those tables, the tables that its CTE reads.
    behind: Mapping[TableRef, list[TableRef]] = {}

    def view(self, node: Any, header: ViewHeader | None) -> Relation:
        # ClickHouse matches a view's list of columns to its query by name.
        columns = header.columns if header and self.names.name != "clickhouse" else []
        if header and header.is_recursive:
            return self._recursive(self.names.key_of(header.name), node, columns, Scope())
        return self._with_names(self.query(node, Scope()), columns)

    def query(self, node: Any, outer: Scope) -> Relation:
        outer = self.with_ctes(node, outer)
        if isinstance(node, exp.Select):
            return self._select(node, outer)
        if isinstance(node, exp.Values):
            return self._values(node, outer)
        if isinstance(node, exp.SetOperation):
            rows = self._set_operation(node, outer)
        elif isinstance(node, exp.Subquery | exp.Paren):
            rows = self.query(node.this, outer)
        elif isinstance(node, exp.Table):
            return self.pass_on(self.join_all(node, [], Scope(outer)))
        elif isinstance(node, exp.Pivot):
            self.use_all(self.join_all(node.this, [], Scope(outer)))
            return Relation.unlisted()
        else:
            return self.other_statement(node, outer)
        self._clauses(node, rows, Scope(outer, joined=rows))
        return rows

    def other_statement(self, node: Any, outer: Scope) -> Relation:
        raise UnreadableSql("it is not a query")

    def with_ctes(self, node: Any, outer: Scope) -> Scope:
        if not (clause := node.args.get("with_")):
            return outer
        scope, tracers = Scope(outer), []
        for cte in clause.expressions:
            key = self.names.key_of(cte.args["alias"].this)
            if key in scope.ctes:
                raise UnreadableSql("two of its CTEs have one name")
            if cte.args.get("scalar") and not isinstance(cte.this, exp.Query):
                # It is an expression over the columns of the following SELECT, so it is traced with that SELECT.
                continue
            if cte.args.get("scalar"):
                scope.variables[key] = self.value(cte.this, scope)
            elif clause.args.get("recursive"):
                # Any CTE of the list may then name any other.
                scope.ctes[key] = cache(partial(self._cte, key, cte, clause, scope))
                tracers.append(scope.ctes[key])
            else:
                scope.ctes[key] = self._cte(key, cte, clause, scope)
        for trace in tracers:
            trace()
        return scope

    def _cte(self, key: str, cte: exp.CTE, clause: exp.With, scope: Scope) -> Relation:
        if key.lower() in self.stops:
            return self._stopped(partial(self._cte_rows, key, cte, clause, scope), self.stops[key.lower()])
        with self.apart() as deciding:
            rows = self._cte_rows(key, cte, clause, scope)
        if not isinstance(cte.this, exp.Query):
            self.deciding |= deciding  # A statement that writes runs whether or not it is read.
        return Relation(rows.items, frozenset(deciding))

    def _cte_rows(self, key: str, cte: exp.CTE, clause: exp.With, scope: Scope) -> Relation:
        columns = cte.args["alias"].args.get("columns") or []
        may_recur = clause.args.get("recursive") or self.names.name in _ALWAYS_RECURSIVE
        if may_recur and isinstance(cte.this.unnest(), exp.SetOperation):
            rows = self._recursive(key, cte.this, columns, scope)
        else:
            # Inside a non-recursive CTE, its own name refers to a table.
            others = scope
            if key in scope.ctes:
                others = Scope(scope.parent, ctes={name: it for name, it in scope.ctes.items() if name != key})
            rows = self._with_names(self.query(cte.this, others), columns)
        for marks in filter(None, (clause.args.get("search"), clause.args.get("cycle"))):
            if rows.named(self.names.key_of(marks.this)):
                value = self.member(rows, self.names.stored(marks.this))
                self.compare(rows)
                added = [self.named(name, value) for name in (marks.expression, marks.args.get("using")) if name]
                rows = Relation([*rows.items, *added])
        return rows

    def _recursive(self, key: str, node: Any, columns: list[Any], outer: Scope) -> Relation:
        """Repeats until no column gains a source, since the later branch may swap columns."""
        anchor = node.unnest()
        while isinstance(anchor, exp.SetOperation):
            anchor = anchor.this.unnest()
        rows, was_named = self._with_names(self.query(anchor, self.with_ctes(node.unnest(), outer)), columns), False

        def so_far() -> Relation:
            nonlocal was_named
            was_named = True
            return rows

        while True:
            latest = self._with_names(self.query(node, Scope(outer, ctes={key: so_far})), columns)
            if latest == rows or not was_named:
                return latest
            rows = latest

    def _stopped(self, trace: Callable[[], Relation], table: TableRef) -> Relation:
        """The CTE is traced only for the names of its columns. What it uses is not the query's own."""
        noted = self.uses, self.doubtful, self.deciding, self.kept
        self.uses = {it: {} for it in self.stops.values()}
        self.doubtful, self.deciding, self.kept = set(), set(), set()
        rows = trace()
        self.behind = {**self.behind, table: [it for it in self.uses if it not in self.stops.values()]}
        self.uses, self.doubtful, self.deciding, self.kept = noted
        stored = self.read(table)
        if self.columns_of(table):
            return stored
        own = (self.stored_column(table, it.name) if isinstance(it, TracedColumn) else Rest(table) for it in rows.items)
        return Relation(list(own))

    def _select(self, node: exp.Select, outer: Scope) -> Relation:
        scope, arguments = Scope(outer), node.args
        first = arguments["from_"].this if arguments.get("from_") else None
        self.join_all(first, [*(arguments.get("joins") or ()), *(arguments.get("laterals") or ())], scope)
        scope.windows = {self.names.key_of(window.this): window for window in arguments.get("windows") or ()}
        if self.names.name == "clickhouse":
            self._offer_aliases(node, scope)
        rows = self.outputs(node.expressions or [exp.Star()] * (self.names.name == "duckdb"), scope)
        self.decide([arguments.get("where")], scope)
        self._clauses(node, rows, scope)
        if arguments.get("kind") == "VALUE" and isinstance(only := rows.items[0], TracedColumn):
            return only.value.as_rows()
        return rows

    def _clauses(self, node: Any, rows: Relation, scope: Scope) -> None:
        """The clauses that see the result's columns: GROUP BY, HAVING, ORDER BY, DISTINCT and the like."""
        scope.sees_aliases = True
        for key, clause in node.args.items():
            if clause is None or key in _NOT_CLAUSES or not isinstance(clause, exp.Expr | list):
                continue
            # ORDER BY may name any column of the result, whether it has an alias or not.
            scope.prefers_aliases = key in ("order", "distinct") and isinstance(node, exp.Select)
            if scope.prefers_aliases:
                scope.aliases |= {it.key: it for it in rows.columns() if it.key}
            origins = self.origins(clause if isinstance(clause, list) else [clause], scope)
            if key in ("order", "distinct", "group"):
                origins |= self._by_place(clause, node, rows)
            if scope.prefers_aliases and self.names.name in ("postgres", "tsql"):
                origins |= self._within_sort_keys(clause, scope)
            if key == "order" and not any(map(node.args.get, ("limit", "offset", "distinct"))):
                self.kept |= origins
            elif key != "windows":
                self.deciding |= origins

    def _within_sort_keys(self, clause: Any, scope: Scope) -> Origins:
        """`ORDER BY b` means the result's column, and `ORDER BY b + 1` the table's."""
        keys = [it.this if isinstance(it, exp.Ordered) else it for it in (clause.args.get("on") or clause).expressions]
        scope.prefers_aliases = False
        return self.origins([it for it in keys if not isinstance(it.unnest(), exp.Column)], scope)

    def _by_place(self, clause: Any, node: Any, rows: Relation) -> Origins:
        """The columns of the result that `DISTINCT`, `GROUP BY ALL` or `ORDER BY 1, 2` stand for."""
        keys = [clause]
        for key in keys:
            keys += key.iter_expressions() if isinstance(key, _KEY_LISTS) else ()
        numbers = [it for it in keys if isinstance(it, (exp.Literal, exp.Placeholder, exp.Parameter))]
        placed, places = rows.placed(), [int(it.name) if it.is_int else 0 for it in numbers]
        is_all = clause.args.get("all") or any(isinstance(it, exp.Var) and it.name.upper() == "ALL" for it in keys)
        is_all = is_all or (isinstance(clause, exp.Distinct) and not clause.args.get("on"))
        if not is_all and all(0 < place <= len(placed) for place in places):
            self.pin(placed[: max(places, default=0)])
            return union(placed[place - 1].value.origins for place in places)
        # The numbers of a logged query were stripped, so they may stand for any column.
        self.pin(rows.items if numbers else ())
        if isinstance(clause, exp.Group) and len(rows.items) == len(node.expressions):
            pairs = zip(self.keep(rows).items, node.expressions, strict=True)
            rows = Relation([item for item, written in pairs if not written.find(exp.AggFunc)])
        self.doubt_unlisted(rows)
        return rows.origins()

    def _offer_aliases(self, node: exp.Select, scope: Scope) -> None:
        """ClickHouse lets any part of a SELECT use an alias that any other part gives."""

        def offered(key: str, expression: Any) -> Callable[[], Value]:
            def trace() -> Value:
                del scope.variables[key]
                scope.variables[key] = value = self.value(expression, scope)
                return value

            return trace

        ctes = node.args["with_"].expressions if node.args.get("with_") else []
        named = [
            (it.args["alias"].this, it.this)
            for it in ctes
            if it.args.get("scalar") and not isinstance(it.this, exp.Query)
        ]
        for item in node.expressions:
            inner = (it for it in item.walk(prune=lambda it: isinstance(it, exp.Query)) if isinstance(it, exp.Alias))
            named += [(it.args["alias"], it.this) for it in inner if not _mentions(it.this, it.alias)]
        for label, expression in named:
            scope.variables.setdefault(key := self.names.key_of(label), offered(key, expression))

    def _values(self, node: exp.Values, outer: Scope) -> Relation:
        def columns_in(row: Any) -> Relation:
            cells = enumerate(row.expressions if isinstance(row, exp.Tuple) else [row], 1)
            return Relation([self.named(exp.to_identifier(f"column{n}"), self.value(it, outer)) for n, it in cells])

        return reduce(stacked, map(columns_in, node.expressions)) if node.expressions else Relation([])

    def _set_operation(self, node: exp.SetOperation, outer: Scope) -> Relation:
        """It loops down the left side, since a view may be a union of thousands."""
        chain = [node]
        while isinstance(chain[-1].this, exp.SetOperation) and not chain[-1].this.args.get("with_"):
            chain.append(chain[-1].this)
        rows = self.query(chain[-1].this, outer)
        for operation in reversed(chain):
            other = self.query(operation.expression, outer)
            self._pair(rows, other, operation)
            # No value comes out of the right side of an EXCEPT.
            if not isinstance(operation, exp.Except):
                rows = self._by_name(rows, other) if operation.args.get("by_name") else stacked(rows, other)
        return rows

    def _pair(self, top: Relation, bottom: Relation, operation: exp.SetOperation) -> None:
        if operation.args.get("distinct") or not isinstance(operation, exp.Union):
            self.compare(Relation(top.items + bottom.items))
        if top.rests() or bottom.rests() or len(top.items) != len(bottom.items) or operation.args.get("by_name"):
            self.pin_every(top.items + bottom.items)
        else:
            # A column that both sides take from one table leaves both at once.
            pairs = zip(top.items, bottom.items, strict=True)
            self.pin_every([it for pair in pairs if pair[0] != pair[1] for it in pair])

    def _by_name(self, top: Relation, bottom: Relation) -> Relation:
        def value_in(relation: Relation, key: str) -> Value:
            found = relation.named(key)
            return found[0].value if found else Value(UNKNOWN) if relation.rests(key) else Value()

        columns = {it.key: it.name for it in top.columns() + bottom.columns()}
        items: list[Item] = [
            TracedColumn(name, key, either(value_in(top, key), value_in(bottom, key))) for key, name in columns.items()
        ]
        return Relation([Rest(origins=UNKNOWN), *items] if top.rests() or bottom.rests() else items)


def _mentions(expression: Any, name: str) -> bool:
    return any(column.name == name for column in expression.find_all(exp.Column))
