"""Finds what a name in a query stands for, and notes each column of a table that is used."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from meteor_tasks.sql.names import Names
from meteor_tasks.sql.parser import MAX_NODES
from meteor_tasks.sql.reference import TableRef, UnreadableSql
from meteor_tasks.sql.relations import UNKNOWN, Item, Origin, Relation, Rest, TracedColumn, Value

#: Words that sqlglot may take for columns.
_BUILT_IN = frozenset(
    "current_user session_user system_user current_role current_schema current_catalog localtime "  # noqa: SIM905
    "localtimestamp sysdate systimestamp rownum rowid ctid tableoid xmin xmax default "
    "_table_suffix _partitiontime _partitiondate".split()
)
#: Those that are ordinary names in other dialects.
_BUILT_IN_HERE = {"postgres": ("user",), "oracle": ("USER", "LEVEL")}
_WITH_STRUCTS = (
    "bigquery",
    "clickhouse",
    "duckdb",
    "spark",
    "databricks",
    "hive",
    "trino",
    "presto",
    "athena",
    "redshift",
)
#: Where a SELECT list's alias can be used in the rest of the list, and in WHERE.
_WITH_LATERAL_ALIASES = ("snowflake", "duckdb", "clickhouse", "redshift", "spark", "databricks", "teradata", "sqlite")


@dataclass(slots=True)
class Scope:
    """What one SELECT can see."""

    parent: "Scope | None" = None
    #: Each relation in FROM, with the keys of its name's parts, such as `("sales", "orders")`.
    sources: list[tuple[tuple[str, ...], Relation]] = field(default_factory=list)
    #: What `*` and a bare name see: all sources, with the columns of USING merged.
    joined: Relation = field(default_factory=lambda: Relation([]))
    #: The SELECT list's aliases so far, and whether they win over columns, as in ORDER BY.
    aliases: dict[str, TracedColumn] = field(default_factory=dict)
    sees_aliases: bool = False
    prefers_aliases: bool = False
    #: ClickHouse's `WITH expression AS name`, and the variables of a list comprehension.
    variables: dict[str, Any] = field(default_factory=dict)
    ctes: dict[str, Any] = field(default_factory=dict)
    windows: dict[str, Any] = field(default_factory=dict)

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def source(self, qualifier: Sequence[str]) -> Relation | None:
        wanted, start = tuple(qualifier), -len(qualifier)
        found = [source for source in self.sources if source[0][start:] == wanted]
        if not found:
            return self.parent.source(wanted) if self.parent else None
        if len(found) > 1:
            found = [source for source in found if source[0] == wanted]
        return found[0][1] if len(found) == 1 else Relation.unlisted()


class Resolver:
    """`known` has all the columns, in order, of the tables whose columns are known."""

    #: Whether the server reads the SQL anew each time, so that a `*` stands for the columns that there are then. A
    #: stored view is bound to those that there were when it was made.
    runs_again = False
    #: Gives the columns of the tables that are not in `known`.
    look_up: Callable[[TableRef], Sequence[str]] | None = None

    def __init__(self, names: Names, known: Mapping[TableRef, Sequence[str]]) -> None:
        self.names = names
        self._known = {names.table_key(table): (table, columns) for table, columns in known.items()}
        self._relations: dict[TableRef, Relation] = {}
        self._spelt: dict[TableRef, TableRef] = {}
        #: For each table that is read, the columns without which the SQL fails, by key.
        self.uses: dict[TableRef, dict[str, str]] = {}
        #: The tables of which further columns may be used.
        self.doubtful: set[TableRef] = set()
        #: The columns that join, filter or group rows.
        self.deciding: set[Origin] = set()
        #: The other columns that may matter to the result, such as those that sort it.
        self.kept: set[Origin] = set()
        #: The tables whose `*` is taken by position as a whole, so that one more column may break the SQL.
        self.by_position: set[TableRef] = set()
        self._columns_made = 0

    def spelt(self, table: TableRef) -> TableRef:
        """The column's name as the server lists it, or else as the SQL first wrote it."""
        key = self.names.table_key(table)
        return self._spelt.setdefault(key, self._known[key][0] if key in self._known else table)

    def columns_of(self, table: TableRef) -> Sequence[str]:
        if known := self._known.get(self.names.table_key(table)):
            return known[1]
        return self.look_up(table) if self.look_up else ()

    def read(self, table: TableRef) -> Relation:
        table = self.spelt(table)
        self.uses.setdefault(table, {})
        if table not in self._relations:
            columns: list[Item] = [self.stored_column(table, name) for name in self.columns_of(table)]
            self._relations[table] = Relation(columns or [Rest(table)])
        return self._relations[table]

    def stored_column(self, table: TableRef, name: str) -> TracedColumn:
        return TracedColumn(name, self.names.key(name), Value(frozenset([(table, name)])), True)

    def doubt(self, relation: Relation) -> None:
        """Any column of the tables behind this relation may be used."""
        self.doubtful.update(origin[0] for origin in relation.origins() if origin)
        self.doubt_unlisted(relation)

    def doubt_unlisted(self, relation: Relation) -> None:
        """All its columns are used, and that includes those of tables whose columns are not known."""
        self.doubtful.update(rest.table for rest in relation.rests() if rest.table)

    def spend(self, columns: int) -> None:
        """Count columns against the limit. Thirty short subqueries that each select `*, *` have a billion columns."""
        self._columns_made += columns + 1
        if self._columns_made > MAX_NODES:
            raise UnreadableSql(f"its subqueries have more than {MAX_NODES:,} columns in all")

    def use(self, column: TracedColumn) -> Value:
        for origin in column.value.origins if column.is_stored else ():
            if origin:
                self.uses[origin[0]][self.names.key(origin[1])] = origin[1]
        return column.value

    def pin(self, items: Iterable[Item]) -> None:
        """These columns are taken by position, so the SQL fails or shifts if a `*` stops giving one of them."""
        for item in items if self.runs_again else ():
            if isinstance(item, TracedColumn):
                self.use(item)
            elif item.table:
                self.doubtful.add(item.table)

    def pin_every(self, items: Sequence[Item]) -> None:
        """As `pin`, where the number of the columns matters too."""
        self.pin(items)
        stored = (it for it in items if isinstance(it, TracedColumn) and it.is_stored)
        self.by_position.update(origin[0] for it in stored for origin in it.value.origins if origin)

    def keep(self, relation: Relation) -> Relation:
        """The values of all its columns matter, as those of a result do."""
        self.doubt_unlisted(relation)
        self.kept |= relation.origins()
        return relation

    def compare(self, relation: Relation) -> None:
        """Whole rows are compared, as by DISTINCT, so every column decides which rows there are."""
        self.doubt_unlisted(relation)
        self.deciding |= relation.origins()

    @contextmanager
    def apart(self) -> Iterator[set[Origin]]:
        """Collects what decides the rows of a subquery or a CTE, since its result may turn out not to be used."""
        outer, self.deciding = self.deciding, set()
        try:
            yield self.deciding
        finally:
            self.deciding = outer

    def use_all(self, relation: Relation) -> Relation:
        """Every column is used, in a way that is not followed."""
        self.pin(relation.items)
        return self.keep(self.pass_on(relation))

    def pass_on(self, relation: Relation) -> Relation:
        """What a `*` gives."""
        self.spend(len(relation.items))
        if self.runs_again:
            return relation
        self.doubt_unlisted(relation)
        return relation.mapped(lambda it: TracedColumn(it.name, it.key, self.use(it)))

    def row(self, relation: Relation) -> Value:
        self.doubt_unlisted(fields := self.pass_on(relation))
        return Value(fields.origins(), fields)

    def column(self, parts: Sequence[Any], scope: Scope) -> Value:
        """`parts` are the identifiers of `a`, `t.a`, `s.t.a`, `a.field` or `t.a.field`."""
        stored = list(map(self.names.stored, parts))
        keys = list(map(self.names.key, stored))
        for length in range(len(parts) - 1, 0, -1):
            if relation := scope.source(keys[:length]):
                if found := relation.named(".".join(keys[length:])):
                    return self._one_of(".".join(stored[length:]), found)
                return self.fields(self.member(relation, stored[length]), stored[length + 1 :])
        if len(parts) == 1:
            if stored[0] in _BUILT_IN_HERE.get(self.names.name, ()) and not parts[0].quoted:
                return Value()
            return self._bare(stored[0], scope)
        # ClickHouse lists the fields of a Nested column as columns.
        if any(each.joined.named(".".join(keys)) for each in scope.outwards()):
            return self._bare(".".join(stored), scope)
        # A routine's variable may be a record, in any dialect.
        if self.names.name in _WITH_STRUCTS or any(keys[0] in each.variables for each in scope.outwards()):
            return self.fields(self._bare(stored[0], scope), stored[1:])
        # A sequence's `s.nextval`, or a trigger's `NEW.a`.
        return Value() if keys[-1].lower() in ("nextval", "currval") else self.stranger(".".join(stored))

    def stranger(self, name: str) -> Value:
        """Handle a name that no table has. Their known columns must be out of date, so any of the tables
        may hold it.
        """
        self.doubtful.update(self.uses)
        return Value(UNKNOWN)

    def member(self, relation: Relation, name: str) -> Value:
        key = self.names.key(name)
        return self._one_of(name, relation.named(key) or relation.rests(key))

    def fields(self, value: Value, path: Sequence[str]) -> Value:
        for name in path:
            if value.fields and (value.fields.named(self.names.key(name)) or value.fields.rests()):
                value = self.member(value.fields, name)
        return value

    def _bare(self, name: str, scope: Scope) -> Value:
        key = self.names.key(name)
        maybe: list[Item] = []
        # In MySQL a routine's variable hides a column of the same name.
        for each in [*scope.outwards()][-1:] if self.names.name == "mysql" else ():
            if key in each.variables:
                return cast(Value, each.variables[key])
        for each in scope.outwards():
            if (variable := each.variables.get(key)) is not None:
                return cast(Value, variable() if callable(variable) else variable)
            alias = each.aliases.get(key) if each.sees_aliases or self.names.name in _WITH_LATERAL_ALIASES else None
            if alias and not maybe and (each.prefers_aliases or self.names.name == "clickhouse"):
                return self.use(alias)
            if found := each.joined.named(key):
                return self._one_of(name, [*maybe, *found])
            rests = each.joined.rests(key)
            if alias and not maybe:
                # A column of that name would win. Where the alias only casts that very column, both agree.
                agrees = all(rest.table and alias.value.origins == {(rest.table, name)} for rest in rests)
                if agrees or each.sees_aliases:
                    return self.use(alias)
                return self._one_of(name, [*rests, alias])
            maybe += rests
            if whole := next((it for qualifier, it in each.sources if qualifier[-1] == key), None):
                is_element = not any(rest.table for rest in whole.rests())
                return (
                    self.row(whole) if is_element or not maybe else self._one_of(name, [*maybe, Rest(origins=UNKNOWN)])
                )
        return self._one_of(name, maybe)

    def _one_of(self, name: str, candidates: Sequence[Item]) -> Value:
        """With several candidates the name's source is not known, and any of their tables may be used."""
        if name.lower() in _BUILT_IN and not any(isinstance(it, TracedColumn) for it in candidates):
            return Value()
        if len(candidates) > 1 and any(it != candidates[0] for it in candidates):
            for item in candidates:
                tables = [item.table] if isinstance(item, Rest) else [it[0] for it in item.value.origins if it]
                self.doubtful.update(filter(None, tables) if isinstance(item, Rest) or item.is_stored else ())
            return Value(UNKNOWN)
        if not candidates:
            return self.stranger(name)
        if isinstance(item := candidates[0], TracedColumn):
            return self.use(item)
        if not item.table:
            return Value(item.origins)
        spelt = self.uses[item.table].setdefault(self.names.key(name), name)
        return Value(item.origins | {(item.table, spelt)})
