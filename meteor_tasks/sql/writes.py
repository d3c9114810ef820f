"""Traces the statements that fill tables: INSERT, CREATE TABLE AS, SELECT INTO, MERGE and UPDATE."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from sqlglot import exp

from meteor_tasks.sql.names import Names
from meteor_tasks.sql.parsing import MORE_VALUES
from meteor_tasks.sql.reference import TableRef
from meteor_tasks.sql.relations import UNKNOWN, Item, Relation, Rest, Value, stacked
from meteor_tasks.sql.scope import Scope
from meteor_tasks.sql.targets import Targets
from meteor_tasks.sql.temporary import has_property


class ScriptTracer(Targets):
    def __init__(self, names: Names, known: Mapping[TableRef, Sequence[str]], defaults: TableRef) -> None:
        super().__init__(names, known, defaults)
        #: The tables that rows come from. The target of an UPDATE or a MERGE is not among them, unless it is named
        #: again.
        self.inputs: set[TableRef] = set()
        #: Whether MySQL's `@name` may hold a value that an earlier statement took from a table.
        self.doubts_variables = False
        #: The INTO of the statement that is being traced, if it is a SELECT INTO.
        self._into: exp.Into | None = None
        self._insert_statements: dict[TableRef, list[exp.Insert]] = {}

    def statement(self, node: Any, scope: Scope) -> Relation:
        """Returns the rows that it gives to its caller."""
        if isinstance(node, exp.Drop):
            for table in node.find_all(exp.Table):
                self.drop(table)
        elif isinstance(node, exp.TruncateTable):
            for table in node.find_all(exp.Table):
                self.note_event(self.reference(table), "truncate")
                self.empty(table)
        elif isinstance(node, exp.Alter):
            if node.find(exp.AlterRename):
                self._rename(node, scope)
            else:
                self.alter(node)
        else:
            rows = self.query(node, scope)
            into, self._into = self._into, None
            # In Oracle and Snowflake, INTO names variables.
            if not into or not isinstance(into.this, exp.Table) or self.names.name in ("oracle", "snowflake"):
                return rows
            self._create(into.this, rows, is_temporary=bool(into.args.get("temporary")))
        return Relation([])

    def inserted_columns(self, table: TableRef) -> list[str] | None:
        for node in self._insert_statements.get(table, ()):
            if node.args.get("ignore") or any(map(_is_no_value, node.find_all(exp.Null, exp.Var, exp.Column))):
                return None
        return super().inserted_columns(table)

    def read(self, table: TableRef) -> Relation:
        self.inputs.add(self.spelt(table))
        return super().read(table)

    def outputs(self, nodes: Iterable[Any], scope: Scope) -> Relation:
        if self.names.name != "mysql":
            return super().outputs(nodes, scope)
        nodes = list(nodes)
        runs = [n for n, node in enumerate(nodes) if _starts_a_run(node)]
        items: list[Item] = []
        for start, stop in zip([0, *runs], [*runs, None], strict=True):
            items += [*super().outputs(nodes[start:stop], scope).items, Rest()]
        return Relation(items[:-1])

    def _select(self, node: exp.Select, outer: Scope) -> Relation:
        self._into = self._into or node.args.get("into")
        return super()._select(node, outer)

    def _values(self, node: exp.Values, outer: Scope) -> Relation:
        cells = [it for row in node.expressions for it in row.expressions]
        # A trigger's `VALUES (NEW.*)` is several values, and so is a run of them in a MySQL digest.
        if any(isinstance(it, exp.Column | exp.Dot) and it.is_star for it in cells) or (
            self.names.name == "mysql" and any(map(_starts_a_run, cells))
        ):
            return reduce(stacked, (self.outputs(row.expressions, Scope(outer)) for row in node.expressions))
        return super()._values(node, outer)

    def _special(self, node: Any, scope: Scope) -> Value | None:
        if self.doubts_variables and isinstance(node, exp.Parameter):
            return Value(UNKNOWN)
        return super()._special(node, scope)

    def other_statement(self, node: Any, outer: Scope) -> Relation:
        """Returns what RETURNING gives."""
        scope = Scope(outer)
        if isinstance(node, exp.Create):
            self._create_table(node, outer)
        elif isinstance(node, exp.MultitableInserts):
            rows = self.query(node.args["source"], outer)
            for branch in node.expressions:
                self.decide([branch.expression], inner := Scope(outer, joined=rows))
                self._insert(branch.this, self.query(it, inner) if (it := branch.this.expression) else rows)
        elif isinstance(node, exp.Insert):
            source = node.expression or node.args.get("source")
            inserted = self._insert(node, self.query(source, outer) if source else Relation([]))
            self._on_conflict(node, inserted, outer)
            if node.args.get("returning"):
                self._add_inserted(_target(node.this)[0], inserted, scope)
        elif isinstance(node, exp.Merge):
            self._merge(node, scope)
        elif isinstance(node, exp.Update):
            self._update(node, scope)
        elif isinstance(node, exp.Delete):
            self._delete(node, scope)
        else:
            return super().other_statement(node, outer)
        returning = node.args.get("returning")
        rows = self.outputs(returning.expressions, scope) if returning else Relation([])
        if isinstance(node.parent, exp.CTE):
            # The rest of the statement reads these rows, though they are the target's.
            self.inputs.update(origin[0] for origin in rows.origins() if origin)
        return rows

    def _create_table(self, node: exp.Create, outer: Scope) -> None:
        if node.kind != "TABLE":
            return
        table, listed = _target(node.this)
        is_temporary = has_property(node, exp.TemporaryProperty, exp.VolatileProperty)
        is_temporary = is_temporary or bool(table.this.args.get("temporary")) or self.is_scratch(table)
        if isinstance(node.expression, exp.Query):
            rows = self.query(node.expression, outer)
            # MySQL and ClickHouse match the list to the query by name.
            is_by_name = self.names.name in ("mysql", "clickhouse")
            self._create(table, rows if is_by_name else self._with_names(rows, listed), is_temporary)
        elif is_temporary:
            models = list(node.find_all(exp.LikeProperty))
            columns: list[Item] = [] if models else [self.named(name, Value()) for name in listed]
            is_copy = len(models) == 1 and not listed
            self.make(table, self.shaped_like(models[0].this) if is_copy else Relation(columns or [Rest()]))

    def _create(self, node: exp.Table, rows: Relation, is_temporary: bool) -> None:
        if is_temporary or self.is_scratch(node):
            self.make(node, rows)
        else:
            self.fill(self.reference(node), rows.items)

    def _rename(self, node: exp.Alter, scope: Scope) -> None:
        old, table = node.this, self.reference(node.this)
        is_temporary = self.names.table_key(table) in self.temporary
        rows = self._table(old, scope) if is_temporary else self.written.get(self.spelt(table))
        if rows and (renaming := node.find(exp.AlterRename)):
            new = renaming.this.copy()
            # PostgreSQL leaves the table in its schema. Others take a bare name to be in the current one.
            if self.names.name in ("postgres", "redshift"):
                new.set("db", old.args.get("db") and old.args["db"].copy())
            self._create(new, rows, is_temporary and not self.is_scratch(old))
            self.drop(old)

    def _insert(self, node: exp.Insert, rows: Relation) -> Relation:
        table, listed = _target(node.this)
        if not isinstance(table, exp.Table) or not isinstance(table.this, exp.Identifier | exp.Dot):
            self.hides_tables = True
            return rows
        target = self.reference(table)
        # Hive's `PARTITION (day = '...')` fills a column itself, and one with no value takes the query's last.
        partition = node.args.get("partition") or table.args.get("partition")
        fixed = {
            self.names.key_of(it.this.this)
            for it in (partition.expressions if partition else ())
            if isinstance(it, exp.EQ)
        }
        if not node.args.get("by_name"):
            names = [self.names.stored(it) for it in listed] or self.column_names(target)
            if chosen := node.this.find(exp.Star, exp.Columns):
                # ClickHouse's `INSERT INTO t (* EXCEPT (a))`.
                left_out = {it.name for it in chosen.args.get("except_") or ()}
                is_plain = isinstance(chosen, exp.Star) and not listed
                names = [name for name in names if is_plain and name not in left_out]
            names = [name for name in names if self.names.key(name) not in fixed]
            rows = self.placed_in(target, rows, names, is_listed=bool(listed))
        self.fill(target, rows.items)
        self._insert_statements.setdefault(self.spelt(target), []).append(node)
        return rows

    def _add_inserted(self, table: exp.Table, inserted: Relation, scope: Scope) -> None:
        """What RETURNING sees: the target's columns, of which those that were inserted hold what they were given."""
        self._add_target(table, scope)
        given = {it.key: it for it in inserted.columns()}
        items = scope.joined.mapped(lambda it: given.pop(it.key, it)).items
        scope.joined = Relation([*items, *given.values(), *inserted.rests()])
        scope.sources = [(name, scope.joined) for name, _ in scope.sources]

    def _on_conflict(self, node: exp.Insert, inserted: Relation, outer: Scope) -> None:
        if not (conflict := node.args.get("conflict")):
            return
        table, scope = _target(node.this)[0], Scope(outer)
        select = node.expression
        if isinstance(select, exp.Select) and select.args.get("from_") and self.names.name == "mysql":
            self.join_all(select.args["from_"].this, select.args.get("joins") or [], scope)
        self._add_target(table, scope)
        keys = conflict.args.get("conflict_keys") or ()
        target = self.spelt(self.reference(table))
        if constraint := conflict.args.get("constraint"):
            self.conflict_constraints.setdefault(target, []).append(self.names.stored(constraint))
        elif keys:
            names = (_name_in(it.this if isinstance(it, exp.Ordered) else it) for it in keys)
            key = sorted(self.names.stored(it) if isinstance(it, exp.Identifier) else "" for it in names)
            self.conflict_keys.setdefault(target, []).append(key)
        self.decide([exp.Column(this=it.copy()) if isinstance(it, exp.Identifier) else it for it in keys], scope)
        scope.sources.append((("excluded" if self.names.key("excluded") == "excluded" else "EXCLUDED",), inserted))
        assignments = [it.copy() for it in conflict.expressions]
        for call in [it for each in assignments for it in each.find_all(exp.Anonymous) if it.name.upper() == "VALUES"]:
            call.replace(exp.Column(this=_name_in(call.expressions[0]), table=exp.to_identifier("excluded")))
        self._assign(self.reference(table), assignments, scope)
        self.decide([conflict.args.get("where")], scope)

    def _merge(self, node: exp.Merge, scope: Scope) -> None:
        source_only = Scope(scope.parent)
        rows = self.join_all(node.args["using"], [], source_only)
        scope.sources, scope.joined = list(source_only.sources), rows
        self._add_target(node.this, scope)
        target = self.reference(node.this)
        self.decide([node.args.get("on")], scope)
        for when in node.args["whens"].expressions:
            action = when.args["then"]
            self.decide(
                [when.args.get("condition"), action.args.get("where")],
                scope if when.args.get("matched") or when.args.get("source") else source_only,
            )
            if isinstance(action, exp.Update) and isinstance(action.expressions, list) and action.expressions:
                self._assign(target, action.expressions, scope)
            elif isinstance(action, exp.Insert) and isinstance(action.expression, exp.Tuple):
                listed = [self.names.stored(_name_in(it)) for it in (action.this.expressions if action.this else ())]
                values = Relation(
                    [self.named(None, self.value(it, source_only)) for it in action.expression.expressions]
                )
                names = listed or self.column_names(target)
                self.fill(target, self.placed_in(target, values, names, is_listed=bool(listed)).items)
            elif isinstance(action, exp.Insert) and isinstance(action.this, exp.Var):
                self.fill(target, self.placed_in(target, rows, self.column_names(target), is_listed=False).items)
            elif isinstance(action, exp.Insert | exp.Update) and action.find(exp.Star):
                # Spark's `INSERT *` and `UPDATE SET *` go by name.
                self.fill(target, self.use_all(rows).items, action.key)
            elif action.name.upper() == "DELETE":
                self.note_event(target, "delete")
        self.fill(target, [], event="")

    def _update(self, node: exp.Update, scope: Scope) -> None:
        table, clause = node.this, node.args.get("from_")
        within = (it for source in (table, clause) if source for it in source.find_all(exp.Table))
        listed = [it for it in within if it.parent_select is node.parent_select]
        by_qualifier = {self.qualifier(it)[-1]: it for it in listed}
        # In SQL Server, `UPDATE x ... FROM t AS x` names its target by that alias.
        table = by_qualifier[self.qualifier(table)[-1]] if self.names.name == "tsql" else table
        inputs = set(self.inputs)
        if clause:
            self.join_all(clause.this, clause.args.get("joins") or [], scope)
        if table is node.this:
            self.join_all(table, [], scope)
        targets = set()
        for assignment in node.expressions:
            column, named = assignment.this, None
            if isinstance(column, exp.Column) and column.table and self.names.name != "postgres":
                named = by_qualifier.get(self.names.key_of(column.args["table"]))
            if owner := named or self._owner(column, table, listed):
                targets.add(target := self.spelt(self.reference(owner)))
                self._assign(target, [assignment], scope)
            else:
                self.hides_tables = True
        self.decide([node.args.get("where"), node.args.get("order")], scope)
        self.inputs -= {
            it for it in targets - inputs if sum(self.spelt(self.reference(each)) == it for each in listed) == 1
        }

    def _delete(self, node: exp.Delete, scope: Scope) -> None:
        """Its own table is read only where RETURNING passes the rows on."""
        inputs, others = set(self.inputs), node.args.get("using") or []
        # MySQL's `DELETE a FROM a JOIN b` and `DELETE FROM a USING a JOIN b` name the target once more.
        sources = others if others and self.names.name == "mysql" else [node.this, *others]
        for table in sources:
            self.join_all(table, [], scope)
        named = {self.qualifier(it)[-1] for it in node.args.get("tables") or [node.this]}
        listed = [it for source in sources for it in source.find_all(exp.Table)]
        for table in listed:
            if self.qualifier(table)[-1] in named:
                self.note_event(self.reference(table), "delete")
        if not node.args.get("returning"):
            read = {self.spelt(self.reference(it)) for it in listed if self.qualifier(it)[-1] not in named}
            self.inputs &= inputs | read
        self.decide([node.args.get("where"), node.args.get("order")], scope)
        if not any(map(node.args.get, ("where", "using", "tables", "limit"))):
            self.empty(node.this)

    def _owner(self, column: Any, first: exp.Table, listed: list[exp.Table]) -> exp.Table | None:
        """MySQL's `UPDATE a JOIN b SET c = 1` changes whichever table has the column."""
        if self.names.name != "mysql" or not isinstance(column, exp.Column):
            return first
        key = self.names.key_of(column.this)
        columns = [(it, self.columns_of(self.reference(it))) for it in listed]
        owners = [it for it, own in columns if key in map(self.names.key, own)] or [
            it for it, own in columns if not own
        ]
        return owners[0] if len(owners) == 1 else None

    def _add_target(self, table: exp.Table, scope: Scope) -> None:
        inputs = set(self.inputs)
        self.join_all(table, [], scope)
        self.inputs = inputs

    def _assign(self, target: TableRef, assignments: list[Any], scope: Scope) -> None:
        for assignment in assignments:
            left, right = assignment.this, assignment.expression
            if isinstance(left, exp.Tuple):
                if isinstance(right, exp.Query):
                    rows = self.query(right, scope)
                else:
                    rows = self.outputs(right.expressions, Scope(scope))
                names = [self.names.stored(it.this) for it in left.expressions]
                self.fill(target, self.placed_in(target, rows, names, is_listed=True).items, "update")
            else:
                column = left.find(exp.Column)
                # PostgreSQL takes no table's name there: `SET a.b` sets a field, and `SET a[i]` an element.
                name = column.parts[0] if self.names.name == "postgres" else column.this
                self.decide(left.expressions, scope)
                self.fill(target, [self.named(name, self.value(right, scope))], "update")


def _name_in(node: Any) -> Any:
    """sqlglot gives a listed name as a column, as a column's definition, or bare."""
    return node.this if isinstance(node, exp.ColumnDef | exp.Column) else node


def _is_no_value(node: Any) -> bool:
    return node.name.upper() in ("NULL", "DEFAULT") and isinstance(node.parent, exp.Tuple | exp.Select | exp.Alias)


def _starts_a_run(node: Any) -> bool:
    """In a MySQL digest, `?, ... * a` is some values and then one that is multiplied."""
    while isinstance(node, exp.Expr) and not isinstance(node, exp.Literal | exp.Query):
        node = node.this
    return isinstance(node, exp.Literal) and node.name == MORE_VALUES


def _target(node: Any) -> tuple[Any, list[Any]]:
    """The table of `t (a, b)`, and the names that it lists."""
    if not isinstance(node, exp.Schema):
        alias = node.args.get("alias")
        return node, (alias.args.get("columns") or []) if alias else []
    names = map(_name_in, node.expressions)
    return node.this, [name for name in names if isinstance(name, exp.Identifier)]
