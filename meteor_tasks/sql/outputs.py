"""The columns that a SELECT list gives, with its stars and the other items that stand for several."""

import fnmatch
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from sqlglot import exp

from meteor_tasks.sql.relations import UNKNOWN, Item, Origins, Relation, Rest, TracedColumn, Value, renamed
from meteor_tasks.sql.scope import Resolver, Scope

_GENERATORS = (exp.Explode, exp.Inline, exp.Stack)


class Outputs(Resolver, ABC):
    @abstractmethod
    def value(self, node: Any, scope: Scope) -> Value: ...

    @abstractmethod
    def origins(self, nodes: Iterable[Any], scope: Scope) -> Origins: ...

    def outputs(self, nodes: Iterable[Any], scope: Scope) -> Relation:
        """The output columns of a SELECT list, or of the fields of a struct."""
        items: list[Item] = []
        for node in nodes:
            if not _is_one_name(node) and (many := self._expanded(node, scope)) is not None:
                items += [it for it in many if isinstance(it, TracedColumn) or it not in items]
                continue
            value = self.value(node.expression if isinstance(node, exp.PropertyEQ) else node, scope)
            if isinstance(node, exp.Aliases):
                items += [self.named(alias, value) for alias in node.expressions]
                continue
            items.append(column := self.named(self._label(node), value))
            if isinstance(node, exp.Alias):
                scope.aliases[column.key] = column
        self.spend(len(items))
        return Relation(items)

    def named(self, label: Any, value: Value) -> TracedColumn:
        name = self.names.stored(label) if label is not None else ""
        return TracedColumn(name, self.names.key(name), value)

    def _with_names(self, rows: Relation, columns: list[Any]) -> Relation:
        names = [self.names.stored(column) for column in columns]
        self.pin(rows.items[: len(names)])
        return renamed(rows, [(name, self.names.key(name)) for name in names]) if names else rows

    def generated(self, call: Any, scope: Scope) -> Relation | None:
        """The columns of `explode`, `posexplode`, `inline` or `stack`. Those of an array and of a map differ."""
        if not isinstance(call, _GENERATORS):
            return None
        value = self.value(call, scope)
        if isinstance(call, exp.Stack) and call.this.is_int:
            # `stack(2, a, b, c, d)` has the rows `a, b` and `c, d`.
            width = -(-len(call.expressions) // int(call.this.name))
            columns = (self.origins(call.expressions[n::width], scope) for n in range(width))
            return Relation([TracedColumn(f"col{n}", f"col{n}", Value(it)) for n, it in enumerate(columns)])
        if isinstance(call, exp.Posexplode):
            return Relation([TracedColumn("pos", "pos", Value()), Rest(origins=value.origins)])
        return value.as_rows() if isinstance(call, exp.Inline) else Relation.unlisted(value.origins)

    def _label(self, node: Any) -> Any:
        if isinstance(node, (exp.Alias, exp.Subquery)) and node.args.get("alias"):
            return node.args["alias"]
        if isinstance(node, (exp.Column, exp.PropertyEQ)):
            return node.this
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
            return node.expression
        keeps_name = isinstance(node, exp.Cast) and self.names.name in ("postgres", "redshift")
        return self._label(node.this) if keeps_name or isinstance(node, exp.Paren) else None

    def _expanded(self, node: Any, scope: Scope) -> list[Item] | None:
        """The columns of an item of a SELECT list that stands for several."""
        if isinstance(node, exp.Star | exp.Columns) or (isinstance(node, exp.Column | exp.Dot) and node.is_star):
            return self._star(node, scope)
        if self.names.name in ("spark", "databricks", "hive"):
            is_listed = isinstance(node, exp.Aliases)
            if rows := self.generated(node.this if is_listed else node, scope):
                return self._with_names(rows, node.expressions if is_listed else []).items
        if self.names.name == "duckdb":
            test = node.this if isinstance(node, exp.Not) else node
            test = test.this if isinstance(test, exp.Escape) else test
            if isinstance(test, exp.Binary) and not isinstance(test, exp.Dot) and _is_a_star(test.this):
                return self._chosen(self._starred(test.this, scope), _name_test(node))
        many = node.find(exp.Columns, exp.Apply) if self.names.name in ("duckdb", "clickhouse") else None
        if many and many.parent_select is node.parent_select and not many.args.get("unpack"):
            # `sum(COLUMNS(*))` makes one column of each, under names of the server's own choosing.
            self.kept |= self.value(node, scope).origins
            return [Rest(origins=UNKNOWN)]
        return None

    def _star(self, node: Any, scope: Scope) -> list[Item]:
        if isinstance(node, exp.Columns):
            if isinstance(node.this, exp.Star):
                return self._star(node.this, scope)
            return self._chosen(scope.joined, _searching(node.this.name) if node.this.is_string else None)
        return self.pass_on(self._starred(node, scope)).items

    def _starred(self, node: Any, scope: Scope) -> Relation:
        star, relation = node, scope.joined
        if isinstance(node, exp.Column):
            star, path = node.this, node.parts[:-1]
            source = scope.source([self.names.key_of(part) for part in path])
            relation = source or self.column(path, scope).as_rows()
        elif isinstance(node, exp.Dot):
            star, relation = node.expression, self.value(node.this, scope).as_rows()
        if pattern := star.args.get("ilike"):
            relation = Relation(self._chosen(relation, _name_test(exp.ILike(expression=pattern.copy()))))
        if left_out := star.args.get("except_"):
            relation = self._without(relation, left_out, scope)
        for change in star.args.get("replace") or ():
            name = change.args["alias"]
            relation = self._swapped(relation, name, self.named(name, self.value(change.this, scope)))
        for change in star.args.get("rename") or ():
            relation = self._with_column_renamed(relation, change.this.this, change.args["alias"])
        return relation

    def _without(self, relation: Relation, names: list[Any], scope: Scope) -> Relation:
        """A column that is left out must still exist, so it counts as used."""
        for name in names:
            if source := name.table and scope.source([self.names.key_of(part) for part in name.parts[:-1]]):
                theirs = source.named(self.names.key_of(name.this))
                self.member(source, self.names.stored(name.this))
                relation = Relation([item for item in relation.items if not any(item is it for it in theirs)])
            else:
                self.member(relation, self.names.stored(name.this))
                relation = relation.without([self.names.key_of(name.this)])
        return relation

    def _swapped(self, relation: Relation, old: Any, new: TracedColumn) -> Relation:
        if found := relation.named(key := self.names.key_of(old)):
            self.use(found[0])
            return Relation([new if item is found[0] else item for item in relation.items])
        # Its position among unknown columns cannot be determined, so it goes after them.
        return Relation([*relation.without([key]).items, new])

    def _with_column_renamed(self, relation: Relation, old: Any, new: Any) -> Relation:
        return self._swapped(relation, old, self.named(new, self.member(relation, self.names.stored(old))))

    def _chosen(self, relation: Relation, test: Callable[[str], Any] | None) -> list[Item]:
        """The columns whose names pass the test, which is None if it is not understood."""
        if not test or relation.rests():
            self.doubt(relation)
            return [Rest(origins=UNKNOWN)]
        return self.pass_on(Relation([it for it in relation.placed() if test(it.name)])).items


def _is_one_name(node: Any) -> bool:
    """As most items of a SELECT list are, with or without an alias."""
    named = node.args.get("this") if type(node) is exp.Alias else node
    return type(named) is exp.Column and type(named.args.get("this")) is exp.Identifier


def _is_a_star(node: Any) -> bool:
    return isinstance(node, exp.Star) or (isinstance(node, exp.Column) and node.is_star)


def _name_test(node: Any) -> Callable[[str], Any] | None:
    """For `* LIKE 'a%'` and its kin."""
    if isinstance(node, exp.Not):
        test = _name_test(node.this)
    elif not node.expression.is_string or "\\" in (text := node.expression.name):
        return None
    elif isinstance(node, exp.Like | exp.ILike):
        pattern = re.escape(text).replace("%", ".*").replace("_", ".")
        test = _searching(f"(?s{'i' * isinstance(node, exp.ILike)})^{pattern}$")
    elif isinstance(node, exp.Glob):
        return lambda name: fnmatch.fnmatchcase(name, text)
    else:
        return _searching(f"^(?:{text})$") if isinstance(node, exp.RegexpFullMatch) else None
    return (lambda name: not test(name)) if test and (isinstance(node, exp.Not) or node.args.get("negate")) else test


def _searching(pattern: str) -> Callable[[str], Any]:
    import re2  # The servers use RE2 too, and it runs in linear time.

    return lambda name: re2.search(pattern, name)
