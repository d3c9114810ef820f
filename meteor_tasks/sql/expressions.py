"""Where the value of an expression comes from."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, reduce
from typing import Any

from sqlglot import exp

from meteor_tasks.sql.outputs import Outputs
from meteor_tasks.sql.relations import (
    COUNTED,
    NONE,
    PICKS,
    UNKNOWN,
    Origin,
    Origins,
    Relation,
    TracedColumn,
    Value,
    either,
    marked,
)
from meteor_tasks.sql.scope import Scope

#: The value of these functions is their argument, or one element or all rows of it, so a struct keeps its fields.
_WRAPPERS = (
    *(exp.Paren, exp.Alias, exp.Bracket, exp.ArrayAgg, exp.AnyValue, exp.First, exp.Last, exp.FirstValue),
    *(exp.LastValue, exp.IgnoreNulls, exp.RespectNulls, exp.Order, exp.Limit, exp.HavingMax, exp.Filter),
)
_COUNTS = (exp.Count, exp.CountIf, exp.ApproxDistinct)
#: In a SELECT list these make rows, so their arguments matter even if their own column is never read.
_MAKE_ROWS = (exp.Explode, exp.Inline, exp.Stack, exp.ExplodingGenerateSeries)
_MAKES_ROWS = re.compile(
    r"(?i)jsonb?_(each|array_elements|object_keys|path_query$|\w+_recordset)|regexp_matches|\w+_to_table|generate_subs"
)
_NAMES = (exp.Identifier, exp.Literal)
_LEAVES = (exp.Literal, exp.DataType, exp.Var, exp.Null, exp.Boolean, exp.Placeholder)
#: The nodes that are not simply made from all their operands.
_SPECIAL = (
    *(exp.Column, exp.Identifier, exp.Star, exp.Columns, exp.Dot, exp.Query, exp.Values, exp.Exists, exp.Is, exp.In),
    *(exp.Anonymous, exp.Struct, exp.Window, exp.Lambda, exp.Comprehension, exp.Parameter, exp.PositionalColumn),
    *_COUNTS,
    *_MAKE_ROWS,
)
#: A name directly within one of these is a label, or that of a function, a window or a collation, and is no column.
_LABELLED = (
    *(exp.Alias, exp.Aliases, exp.TableAlias, exp.PropertyEQ, exp.Kwarg, exp.Schema, exp.Window, exp.Collate, exp.Chr),
    *(exp.Anonymous, exp.AnonymousAggFunc, exp.ColumnDef, exp.JSONColumnDef, exp.OpenJSONColumnDef, exp.XMLElement),
    *(exp.Parameter, exp.SessionParameter, exp.Select),
)
#: Where `a.f()` may call a method of the column `a`.
_WITH_METHODS = ("duckdb", "tsql", "oracle")


class Expressions(Outputs, ABC):
    @abstractmethod
    def query(self, node: Any, outer: Scope) -> Relation: ...

    @abstractmethod
    def table_named(self, text: str, scope: Scope) -> Relation | None:
        """For a table whose name stands in a string."""

    def origins(self, nodes: Iterable[Any], scope: Scope) -> Origins:
        """The origins of all the columns in these expressions. A loop, not recursion: `a OR b OR ...` may be thousands
        deep.
        """
        found: set[Origin] = set()
        pending: list[Any] = [node for node in nodes if isinstance(node, exp.Expr)]
        while pending:
            node = pending.pop()
            if _is_special(node.__class__) and (value := self._special(node, scope)) is not None:
                found |= value.origins
            elif not isinstance(node, _LEAVES):
                pending += node.iter_expressions()
        return frozenset(found)

    def decide(self, nodes: Iterable[Any], scope: Scope) -> None:
        """Traces expressions that decide which rows there are, such as a WHERE."""
        self.deciding |= self.origins(nodes, scope)

    def value(self, node: Any, scope: Scope) -> Value:
        if type(node) is exp.Alias and node.args.get("this"):
            node = node.args["this"]
        if _is_special(node.__class__) and (value := self._special(node, scope)) is not None:
            return value
        if isinstance(node, _WRAPPERS) and node.this:
            return self._with(self.value(node.this, scope), self.origins(_other_operands(node), scope))
        if isinstance(node, exp.Array) and node.expressions:
            return reduce(either, (self.value(it, scope) for it in node.expressions))
        return Value(self.origins(node.iter_expressions(), scope))

    def _with(self, value: Value, others: Origins) -> Value:
        if value.fields:
            self.kept |= others  # A field that is taken from the value does not carry them.
        return Value(value.origins | others, value.fields) if others else value

    def _special(self, node: Any, scope: Scope) -> Value | None:
        """For a node of one of the `_SPECIAL` classes. None if it is simply made from all its operands after all."""
        if isinstance(node, exp.Column):
            # The literal is that of `pair.1`, an element of a tuple.
            if isinstance(last := node.this, _NAMES):
                return self.column(node.parts, scope)
            if not node.is_star:
                is_path = isinstance(last, exp.Dot)
                return self.column([*node.parts[:-1], *last.flatten()], scope) if is_path else self.stranger(node.name)
        if isinstance(node, exp.Identifier):
            return self._stray(node, scope)
        if isinstance(node, exp.Star) and isinstance(node.parent, exp.Count):
            return Value()
        if isinstance(node, exp.Star | exp.Column | exp.Columns) or (isinstance(node, exp.Dot) and node.is_star):
            return self.row(Relation(self._star(node, scope)))
        if isinstance(node, exp.Query | exp.Values) or (
            isinstance(node, exp.Exists) and isinstance(node.this, exp.Query)
        ):
            return self._subquery(node, scope)
        if isinstance(node, _COUNTS) or (isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)):
            return Value(marked(self.origins(node.iter_expressions(), scope), COUNTED))
        if isinstance(node, _MAKE_ROWS):
            first = self.value(node.this, scope) if node.this else Value()
            value = self._with(first, self.origins(_other_operands(node), scope))
            self.deciding |= value.origins
            return value
        if isinstance(node, exp.Anonymous) and self.names.name == "postgres":
            # A user's own function may return a set too.
            origins = self.origins(node.expressions, scope)
            (self.deciding if _MAKES_ROWS.match(node.name) else self.kept).update(origins)
            return Value(origins)
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
            return self._field(node, scope)
        if isinstance(node, exp.Dot):
            return self._dotted_call(node, scope)
        if isinstance(node, exp.Anonymous) and self.names.name == "tsql" and node.name.lower() == "date_bucket":
            return Value(self.origins(node.expressions[1:], scope))  # The first is a word such as `day`.
        if isinstance(node, exp.Lambda):
            names = (self.names.key_of(it) for each in node.expressions for it in each.find_all(exp.Identifier))
            return Value(self.origins([node.this], Scope(scope, variables=dict.fromkeys(names, Value()))))
        if isinstance(node, exp.Struct):
            return self.row(self.outputs(node.expressions, replace(scope, aliases=dict(scope.aliases))))
        if isinstance(node, exp.Window):
            definition = node.args.get("alias") and scope.windows.get(self.names.key_of(node.args["alias"]))
            self.spend(1)
            keys = self.origins([*_other_operands(node), definition if definition is not node else None], scope)
            return self._with(self.value(node.this, scope), marked(keys, COUNTED))
        if isinstance(node, exp.Comprehension):
            element = self.value(node.args["iterator"], scope)
            inner = Scope(scope, variables={self.names.key_of(node.expression): element})
            return Value(element.origins | self.origins([node.this, node.args.get("condition")], inner))
        if isinstance(node, exp.Parameter | exp.PositionalColumn) and self.names.name in ("snowflake", "duckdb"):
            placed, place = scope.joined.placed(), int(node.name) if node.name.isdecimal() else 0
            self.pin(scope.joined.items[:place])
            return self.use(placed[place - 1]) if 0 < place <= len(placed) else Value(UNKNOWN if place else NONE)
        return self._clickhouse_table(node, scope) if self.names.name == "clickhouse" else None

    def _stray(self, name: exp.Identifier, scope: Scope) -> Value:
        """A name that sqlglot did not take for a column. In syntax that is not known here, it may be one."""
        key = self.names.key_of(name)
        if isinstance(name.parent, _LABELLED) or any(key in each.variables for each in scope.outwards()):
            return Value()
        return self.stranger(name.name)

    def _subquery(self, node: Any, scope: Scope) -> Value:
        with self.apart() as deciding:
            rows = self.query(node.this if isinstance(node, exp.Exists) else node, scope)
        if isinstance(node, exp.Exists):
            value = Value()
        elif node.unnest().args.get("kind") == "STRUCT":
            value = self.row(rows)
        else:
            self.pin(rows.items)
            value = (
                only.value
                if len(rows.items) == 1 and isinstance(only := rows.items[0], TracedColumn)
                else self.row(rows)
            )
        self.kept |= deciding & UNKNOWN
        return self._with(value, marked(deciding - UNKNOWN, PICKS))

    def _field(self, node: exp.Dot, scope: Scope) -> Value:
        # `(t).a` names one column, and does not use the whole row.
        inner = node.this.unnest()
        key = self.names.key_of(inner.this) if isinstance(inner, exp.Column) and not inner.table else None
        if key and not scope.joined.named(key) and (relation := scope.source([key])):
            return self.member(relation, self.names.stored(node.expression))
        return self.fields(self.value(node.this, scope), [self.names.stored(node.expression)])

    def _dotted_call(self, node: exp.Dot, scope: Scope) -> Value | None:
        """DuckDB's `a.upper()` and T-SQL's `a.value(...)` use the column `a`, unless that is the function's schema."""
        path = list(node.this.flatten()) if isinstance(node.this, exp.Dot) else [node.this]
        if not all(isinstance(it, exp.Identifier) for it in path):
            return None
        first, arguments = self.names.key_of(path[0]), self.origins([node.expression], scope)
        if self.names.name not in _WITH_METHODS:
            return Value(arguments)
        if any(each.joined.named(first) for each in scope.outwards()) or (len(path) > 1 and scope.source([first])):
            return Value(self.column(path, scope).origins | arguments)
        may_be_column = first != self.names.service.default_schema and scope.joined.rests(first)
        return Value(arguments | (self.stranger(first).origins if may_be_column else NONE))

    def _clickhouse_table(self, node: Any, scope: Scope) -> Value | None:
        """`id IN db.allowed` and `dictGet('db.d', 'name', id)` read a table."""
        if isinstance(node, exp.In) and isinstance(named := node.args.get("field"), exp.Column):
            first = self.names.key_of(named.parts[0])
            is_cte = any(first in each.ctes for each in scope.outwards())
            if is_cte or (named.table and not scope.source([first])):
                rows = self.table_named(named.sql(self.names.dialect), scope)
                return Value(self.value(node.this, scope).origins | (self.row(rows).origins if rows else UNKNOWN))
        if isinstance(node, exp.Anonymous) and re.match(r"dict(Get|Has|IsIn)|joinGet", node.name) and node.expressions:
            table, *arguments = node.expressions
            rows = self.table_named(table.name if table.is_string else table.sql(self.names.dialect), scope)
            got = NONE
            if rows:
                # Its keys are used too, and only the dictionary's own definition names them.
                self.doubt(rows)
                got = self.member(rows, arguments[0].name).origins if arguments and arguments[0].is_string else NONE
            return Value(got | self.origins(arguments, scope))
        return None


@cache
def _is_special(kind: type) -> bool:
    return issubclass(kind, _SPECIAL)


def _other_operands(node: Any) -> list[Any]:
    first = node.this
    return [it for it in node.iter_expressions() if it is not first]
