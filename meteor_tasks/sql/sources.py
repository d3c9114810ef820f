"""The relations of a FROM clause: tables, subqueries, functions, joins and pivots."""

import re
from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from sqlglot import exp

from meteor_tasks.sql.expressions import Expressions
from meteor_tasks.sql.names import Names
from meteor_tasks.sql.parsing import USING_ALIAS
from meteor_tasks.sql.reference import TableRef, UnreadableSql
from meteor_tasks.sql.relations import NONE, UNKNOWN, Item, Relation, Rest, TracedColumn, Value, either, union
from meteor_tasks.sql.scope import Scope

#: Table functions that sqlglot does not know, and that read nothing but their arguments.
_PURE = re.compile(
    r"json|regexp_|string_|split|generate|unnest|each|s(keys|vals)|populate|numbers|zeros|range|values|pg_|acl"
)
#: What a dialect reads as files where a table's name would stand.
_FILES = {
    **dict.fromkeys(("spark", "databricks"), re.compile(".*/.*")),
    "duckdb": re.compile(r"(?is).*(/.*|\.(csv|tsv|parquet|jsonl?|ndjson|xlsx|avro)(\.gz|\.zst)?(\?.*)?)"),
}
_VARIABLE = exp.DynamicIdentifier | exp.Parameter | exp.Placeholder
_ONE_COLUMN = (exp.GenerateSeries, exp.ExplodingGenerateSeries, exp.Unnest)


class Sources(Expressions, ABC):
    def __init__(self, names: Names, known: Mapping[TableRef, Sequence[str]], defaults: TableRef) -> None:
        super().__init__(names, known)
        self._defaults = defaults
        #: Temporary tables that the script has filled, which stand for what they were filled from.
        self.temporary: dict[TableRef, Relation] = {}
        #: Whether it may read tables that cannot be named, as through a function.
        self.hides_tables = False

    def reference(self, node: exp.Table) -> TableRef:
        if isinstance(node.this, _VARIABLE):
            raise UnreadableSql("a variable names the table that it writes")
        names, service = self.names, self.names.service
        path = [names.stored(part) if part else None for part in (node.args.get("catalog"), node.args.get("db"))]
        if isinstance(node.this, exp.Dot):
            # A linked server's database is not on this server, so its name keeps the link's name.
            path = [f"{path[0]}.{path[1]}", names.stored(node.this.this)]
        name = names.stored(node.this.expression if isinstance(node.this, exp.Dot) else node.this)
        if names.name == "bigquery":
            name = name.partition("$")[0]
        if service.name == "glue" and path[0] not in (None, "awsdatacatalog"):
            # Athena reaches other stores through catalogs of their own, and those tables are not Glue's.
            return TableRef(f"{path[0]}.{path[1]}", None, name)
        if not service.has_schemas:
            return TableRef(
                self._defaults.database if path[1] in (None, service.default_schema) else path[1], None, name
            )
        schema = path[1] or (service.default_schema or None if path[0] else self._defaults.schema)
        return TableRef(path[0] or self._defaults.database, schema, name)

    def qualifier(self, node: Any) -> tuple[str, ...]:
        if (alias := node.args.get("alias")) and alias.this:
            return (self.names.key_of(alias.this),)
        if not isinstance(node, exp.Table) or not isinstance(node.this, exp.Identifier | exp.Dot):
            return (self.names.key(node.this.name.lower()) if isinstance(node.this, exp.Anonymous) else "",)
        return tuple(self.names.key(part) for part in self.reference(node) if part)

    def table_named(self, text: str, scope: Scope) -> Relation | None:
        return self._table(exp.to_table(text, dialect=self.names.dialect), scope)

    def join_all(self, first: Any, joins: Sequence[Any], scope: Scope) -> Relation:
        """Adds each relation to the scope, and returns what `*` then gives."""
        before = scope.joined
        left = self._source(first, scope) if first else Relation([])
        for join in joins:
            # A lateral relation sees those to its left.
            scope.joined = Relation(before.items + left.items)
            if isinstance(join, exp.Join) and join.kind == "ARRAY":
                self._array_join([join.this, *join.expressions], scope)
                continue
            right = self._source(join.this if isinstance(join, exp.Join) else join, scope)
            both = self._merged(left, right, join, scope)
            scope.joined = Relation(before.items + both.items)
            self.decide([join.args.get("on"), join.args.get("match_condition")], scope)
            if join.args.get("pivots"):
                self.doubt(both)
                both = Relation.unlisted()
            left = left if join.args.get("kind") in ("SEMI", "ANTI") and self.names.name != "clickhouse" else both
        scope.joined = Relation(before.items + left.items) if before.items else left
        return left

    def _source(self, node: Any, scope: Scope) -> Relation:
        node = node.this if isinstance(node, exp.Final | exp.Stream) else node
        if joins := node.args.get("joins") if isinstance(node, exp.Table | exp.Subquery) else None:
            alone = node.__class__(**{key: value for key, value in node.args.items() if key != "joins"})
            for child in alone.iter_expressions():
                child.parent = node
            before, relation = scope.joined, self.join_all(alone, joins, scope)
            scope.joined = before
            return relation
        first = len(scope.sources)
        relation = self._aliased(self._rows(node, scope), node.args.get("alias"))
        qualifier = self.qualifier(node)
        if moment := node.args.get("version") or node.args.get("when"):
            self.decide(moment.find_all(exp.Subquery), scope)
        for pivot in node.args.get("pivots") or ():
            inner = Scope(scope.parent, [*scope.sources[first:], (qualifier, relation)], relation)
            relation = self._aliased(self._pivoted(pivot, inner), pivot.args.get("alias"))
            qualifier = self.qualifier(pivot) if pivot.args.get("alias") else qualifier
        if qualifier != ("",):
            scope.sources[first:] = [(qualifier, relation)]
        return relation

    def _aliased(self, relation: Relation, alias: Any) -> Relation:
        if not alias or not alias.args.get("columns"):
            return relation
        columns = [it.this if isinstance(it, exp.ColumnDef) else it for it in alias.args["columns"]]
        self.doubt_unlisted(relation)
        return self._with_names(relation, columns)

    def _rows(self, node: Any, scope: Scope) -> Relation:
        inner = node.this
        if isinstance(node, exp.MatchRecognize):
            return self._matched(node, Scope(scope.parent))
        if isinstance(node, exp.Subquery):
            if isinstance(inner, exp.Table) or (
                isinstance(inner, exp.Subquery)
                and (inner.alias or inner.args.get("joins") or isinstance(inner.unnest(), exp.Table))
            ):
                return self._source(inner, scope)
            return self.query(inner, Scope(scope.parent, ctes=scope.ctes, variables=scope.variables))
        if isinstance(node, exp.Values) or (
            isinstance(node, exp.Lateral) and isinstance(inner, exp.Query | exp.Values)
        ):
            return self.query(node if isinstance(node, exp.Values) else inner, scope)
        if (
            isinstance(node, exp.Table)
            and isinstance(inner, exp.Identifier | exp.Dot)
            and not isinstance(inner.args.get("expression"), exp.Func)
        ):
            return self._table(node, scope)
        if functions := node.args.get("rows_from"):
            return self._zipped(
                [self._aliased(self._function(it, it, scope), it.args.get("alias")) for it in functions], node
            )
        return self._zipped([self._function(node if isinstance(node, exp.Unnest) else inner, node, scope)], node)

    def _table(self, node: exp.Table, scope: Scope) -> Relation:
        key = self.names.key_of(node.this)
        if not node.args.get("db") and isinstance(node.this, exp.Identifier):
            if cte := next((each.ctes[key] for each in scope.outwards() if key in each.ctes), None):
                rows = cast(Relation, cte() if callable(cte) else cte)
                self.deciding |= rows.deciding
                return rows
            if key.lower() == "dual" and self.names.name in ("mysql", "oracle", "snowflake"):
                return Relation([])
        elif self.names.name in ("bigquery", "redshift") and scope.source([self.names.key_of(node.parts[0])]):
            # `FROM orders o, o.items` unnests a column.
            self.deciding |= (array := self.column(node.parts, scope)).origins
            return self._elements(array, node.args.get("alias"))
        if (files := _FILES.get(self.names.name)) and files.fullmatch(node.name):
            self.hides_tables = True
            return Relation.unlisted()
        table = self.reference(node)
        return self.temporary.get(self.names.table_key(table)) or self.read(table)

    def _function(self, call: Any, holder: Any, scope: Scope) -> Relation:
        call = call.this if isinstance(call, exp.Table) else call
        alias = holder.args.get("alias")
        if isinstance(call, exp.Unnest):
            values = [self.value(array, scope) for array in call.expressions]
            self.deciding.update(*(value.origins for value in values))
            if len(values) > 1:
                return Relation([self.named(None, value) for value in values])
            return self._elements(values[0], alias)
        # A name that was redacted is `'?'`, and is as unknown as one in a variable.
        if (isinstance(call, exp.RawString) or call.is_string) and call.name != "?":
            is_stage = call.name.startswith("@")
            return Relation([Rest()]) if is_stage else self.table_named(call.name, scope) or Relation([])
        if self.names.name == "bigquery" and (passed := list(_tables_passed(call))):
            # Such as `ML.PREDICT(MODEL m, TABLE t)`. What it does with their columns cannot be known.
            self.hides_tables |= isinstance(call, exp.Anonymous | exp.Dot)
            for each in passed:
                rows = self._table(each.this, scope) if isinstance(each, exp.TableArgument) else self.query(each, scope)
                self.use_all(rows)
            return Relation.unlisted()
        if isinstance(call, exp.SemanticView):
            return self._semantic_view(call, Scope(joined=self._table(call.this, scope)))
        if self.names.name == "clickhouse" and isinstance(call, exp.Anonymous) and call.expressions:
            if call.name == "view":
                return self.query(call.expressions[0], scope)
            if call.name in ("cluster", "clusterAllReplicas", "dictionary"):
                path = call.expressions[call.name != "dictionary" :][:2]
                words = [it.name if it.is_string else it.sql(self.names.dialect) for it in path]
                return self.table_named(words[0] if "." in words[0] else ".".join(words), scope) or Relation([])
        if generated := self.generated(call, scope):
            return generated
        is_xml = self.names.name == "tsql" and isinstance(call, exp.Dot) and call.expression.name == "nodes"
        if (isinstance(call, exp.Dot | exp.Literal | _VARIABLE) and not is_xml) or (
            isinstance(call, exp.Anonymous) and not _PURE.match(call.name.lower())
        ):
            self.hides_tables = True
            arguments = list(call.find_all(exp.Func))[:1]
            passed_in = NONE if self.names.name == "clickhouse" else self.origins(arguments, scope)
            self.deciding |= passed_in
            return Relation.unlisted(UNKNOWN | passed_in)
        value = self.value(call, scope)
        self.deciding |= value.origins
        if defined := [it for it in call.find_all(exp.ColumnDef, exp.JSONColumnDef, bfs=False) if it.this]:
            return Relation(
                [self.named(it.this, Value(NONE if it.args.get("ordinality") else value.origins)) for it in defined]
            )
        if isinstance(call, _ONE_COLUMN):
            return Relation([self.named(alias.this if alias else None, value)])
        return Relation.unlisted(value.origins)

    def _semantic_view(self, call: exp.SemanticView, scope: Scope) -> Relation:
        """The view's logical tables, as in `orders.total`, are its own business."""
        scope.sources = [((name,), scope.joined) for name in self._qualifiers([call])]
        self.decide([call.args.get("where")], scope)
        chosen = {key: self.outputs(it, scope) for key, it in call.args.items() if isinstance(it, list)}
        self.compare(chosen.get("dimensions", Relation([])))
        return Relation([item for rows in chosen.values() for item in rows.items])

    def _qualifiers(self, nodes: Sequence[Any]) -> set[str]:
        return {self.names.key_of(it.args["table"]) for node in nodes for it in node.find_all(exp.Column) if it.table}

    def _elements(self, array: Value, alias: Any) -> Relation:
        """One array's elements, under the alias. Those that are structs show their fields too."""
        listed = alias.args.get("columns") if alias else None
        label = alias.this if alias and alias.this else listed[0] if listed else None
        if self.names.name in ("bigquery", "redshift"):
            return Relation([*([self.named(label, array)] if label else []), *array.as_rows().items])
        if listed and len(listed) > 1:
            return array.as_rows()
        return Relation([self.named(label or exp.to_identifier("unnest"), array)])

    def _zipped(self, relations: list[Relation], node: Any) -> Relation:
        """The functions' columns side by side, followed by the column of WITH ORDINALITY."""
        alias, offset = node.args.get("alias"), node.args.get("offset")
        offset = offset or (node.this.args.get("offset") if isinstance(node.this, exp.Unnest) else None)
        has_number = bool(offset or node.args.get("ordinality"))
        listed = len(alias.args.get("columns") or ()) if alias else 0
        width = listed - (has_number and not isinstance(offset, exp.Identifier))
        items: list[Item] = [item for relation in relations for item in relation.items]
        rests = [item for item in items if isinstance(item, Rest)]
        # An alias list gives the number of columns, if only one function has a number that is not known.
        if rests and width >= len(items) and (len(rests) == 1 or width == len(items)):
            each = width - len(items) + 1
            items = [
                it
                for item in items
                for it in ([TracedColumn("", "", Value(item.origins))] * each if isinstance(item, Rest) else [item])
            ]
        if has_number:
            items.append(
                self.named(offset if isinstance(offset, exp.Identifier) else exp.to_identifier("ordinality"), Value())
            )
        return Relation(items)

    def _merged(self, left: Relation, right: Relation, join: Any, scope: Scope) -> Relation:
        using = [it.this if isinstance(it, exp.Column) else it for it in join.args.get("using") or ()]
        alias = using.pop().name[1:] if using and using[-1].name.startswith(USING_ALIAS) else None
        names = [self.names.stored(name) for name in using]
        if join.args.get("method") == "NATURAL":
            if left.rests() or right.rests():
                self.spend(len(left.rests() + right.rests()))
                self.doubt(Relation(left.items + right.items))
                return Relation([Rest(origins=UNKNOWN), *left.columns(), *right.columns()])
            names = [column.name for column in left.placed() if right.named(column.key)]
        if not names:
            return Relation(left.items + right.items)
        merged = Relation([])
        for name in names:
            ours, theirs = self.member(left, name), self.member(right, name)
            self.deciding |= ours.origins | theirs.origins
            value = {"LEFT": ours, "RIGHT": theirs}.get(join.side) or either(ours, theirs)
            merged.items.append(TracedColumn(name, self.names.key(name), value))
        if alias:
            scope.sources.append(((self.names.key_of(exp.parse_identifier(alias)),), merged))
        by_key = {column.key: column for column in merged.columns()}
        if self.names.name in ("duckdb", "sqlite", "clickhouse") and all(map(left.named, by_key)):
            # These leave the merged columns where the left side has them.
            return Relation(left.mapped(lambda it: by_key.get(it.key, it)).items + right.without(by_key).items)
        return Relation(merged.items + left.without(by_key).items + right.without(by_key).items)

    def _array_join(self, arrays: list[Any], scope: Scope) -> None:
        """ClickHouse's `ARRAY JOIN a AS x`. Without an alias, the element takes the array's own name and origins."""
        for array in arrays:
            value = self.value(array, scope)
            self.deciding |= value.origins
            if isinstance(array, exp.Alias):
                scope.variables[self.names.key_of(array.args["alias"])] = value

    def _pivoted(self, pivot: exp.Pivot, scope: Scope) -> Relation:
        fields, source = pivot.args.get("fields") or [], scope.joined
        if pivot.args.get("unpivot"):
            groups = [
                self._unpivoted(it.unalias() if isinstance(it, exp.PivotAlias) else it, scope)
                for it in fields[0].expressions
            ]
            targets = [
                name for it in pivot.expressions for name in (it.expressions if isinstance(it, exp.Tuple) else [it])
            ]
            taken = Relation([item for group in groups for item in group])
            self.compare(taken)  # A null gives no row.
            added = [self.named(fields[0].this, Value())]
            for place, target in enumerate(targets):
                rows = taken if len(targets) == 1 else Relation([group[place] for group in groups])
                added.append(self.named(target, Value(rows.origins())))
            if taken.rests():
                self.use_all(source)
                return Relation([Rest(origins=UNKNOWN), *added])
            return Relation([*source.without(it.key for it in taken.columns()).items, *added])
        headings = [field.this for field in fields]
        chosen = self.origins(headings, scope)
        sums = [self.value(it, scope).origins | chosen for it in pivot.expressions]
        used = [
            self.names.key_of(it.this) for node in (*headings, *pivot.expressions) for it in node.find_all(exp.Column)
        ]
        group = pivot.args.get("group")
        kept = self.outputs(group.expressions, scope) if group else self.pass_on(source.without(used))
        self.compare(kept)
        listed = [it for field in fields for it in field.expressions]
        self.decide(queries := [it for it in listed if isinstance(it, exp.Query)], scope)
        names = pivot.args.get("columns") or []
        # A subquery's values name the columns, and so did the literals that were stripped.
        names = [] if queries or any("?" in name.name for name in names) else names
        made: list[Item] = [self.named(name, Value(sums[n % len(sums)])) for n, name in enumerate(names)]
        return Relation([*kept.items, *(made or [Rest(origins=union(sums) if len(sums) == 1 else UNKNOWN)])])

    def _matched(self, node: exp.MatchRecognize, scope: Scope) -> Relation:
        """Each variable of the pattern stands for some of the source's rows."""
        source, arguments = self.join_all(node.this, [], scope), node.args
        measures, tests = [it.this for it in arguments.get("measures") or ()], arguments.get("define") or []
        variables = self._qualifiers([*measures, *tests])
        scope.sources += [((name,), source) for name in variables if not scope.source([name])]
        keys = self.outputs(arguments.get("partition_by") or (), scope)
        self.deciding |= keys.origins() | self.origins([arguments.get("order"), *tests], scope)
        made = self.outputs(measures, Scope(scope)).items
        if arguments.get("rows") and arguments["rows"].name.upper().startswith("ALL"):
            # Servers differ on the order of these.
            return Relation([Rest(origins=UNKNOWN), *self.use_all(source).items, *made])
        return Relation([*keys.items, *made])

    def _unpivoted(self, node: Any, scope: Scope) -> list[Item]:
        nodes = node.expressions if isinstance(node, exp.Tuple) else [node]
        return self.outputs(
            [exp.Column(this=it.copy()) if isinstance(it, exp.Identifier) else it for it in nodes], scope
        ).items


def _tables_passed(call: Any) -> Iterator[Any]:
    """The arguments of a table function that are tables or queries."""
    for argument in (call.expression if isinstance(call, exp.Dot) else call).iter_expressions():
        argument = argument.expression if isinstance(argument, exp.Kwarg) else argument
        if isinstance(argument, exp.TableArgument | exp.Query):
            yield argument
