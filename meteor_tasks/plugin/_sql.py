"""All that knows sqlglot. Plugins use `lineage.Query`."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from sqlglot import Dialect, MappingSchema, ParseError, exp
from sqlglot.lineage import Node, lineage
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.qualify_columns import qualify_columns
from sqlglot.optimizer.qualify_tables import qualify_tables
from sqlglot.optimizer.scope import Scope, build_scope, traverse_scope

from meteor_tasks.plugin.lineage import Table, Unreadable

#: Most nodes that parsing a query, or writing out its aliases and stars, may make.
MAX_NODES = 200_000

_DIALECTS = {"mariadb": "mysql", "postgresql": "postgres", "mssql": "tsql", "sqlserver": "tsql"}
_WITHOUT_SCHEMAS = {"mysql", "clickhouse", "doris", "starrocks"}

_ours = ContextVar("reading_sql", default=False)
# sqlglot logs the SQL that puzzles it, and SQL may hold secrets. Others who use sqlglot keep their log.
logging.getLogger("sqlglot").addFilter(lambda record: not _ours.get())


@contextmanager
def _guarded() -> Iterator[None]:
    """sqlglot's errors quote the SQL too, and odd SQL makes it raise errors of any class."""
    token = _ours.set(True)
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(_reason(error)) from None
    finally:
        _ours.reset(token)


def _reason(error: Exception) -> str:
    if isinstance(error.__cause__ or error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, ParseError):
        place = next((f" at line {e['line']}, column {e['col']}" for e in error.errors if e.get("line")), "")
        return f"it cannot be parsed{place}"
    return f"it cannot be understood ({type(error).__name__})"


class Statement:
    def __init__(self, sql: str, dialect: str, database: str | None, schema: str | None) -> None:
        self._name = _DIALECTS.get(dialect, dialect)
        self._dialect = (Dialect.get(self._name) or Dialect)()
        self._defaults = self.folded(Table(database, schema, ""))
        with _guarded():
            statements = self._dialect.parse(sql, max_nodes=MAX_NODES)
            self._query, self._header = self._query_in([s for s in statements if s and s.key != "semicolon"])
            self.tables = sorted({table for _, table in self._references(self._query)}, key=_order)

    def folded(self, table: Table) -> Table:
        """A table that the server lists, as it would come out of SQL that names it exactly."""
        catalog, db, name = (exp.to_identifier(name or "_", quoted=True) for name in table)
        node = normalize_identifiers(exp.Table(this=name, db=db, catalog=catalog), dialect=self._dialect)
        return Table(table.database and node.catalog, table.schema and node.db, table.name and node.name)

    def trace(self, known: Mapping[Table, Sequence[str]], names: Sequence[str]) -> dict[Table, dict[str, list[str]]]:
        """For each table, the query's columns that it feeds, each with the table's columns that do so."""
        listed = {self.folded(table): table for table in known}
        tables = {f"table {n}": listed.get(table, table) for n, table in enumerate(self.tables)}
        spellings = {key: self._by_folded(known.get(table, ())) for key, table in tables.items()}
        with _guarded():
            outputs, roots = self._column_graph(spellings)
            traced: dict[Table, dict[str, list[str]]] = {}
            leaves: dict[int, set[tuple[str, str]]] = {}
            for output, name in self._named(outputs, names):
                for key, column in sorted(_leaves(roots[output], leaves)):
                    if key in tables and (source := spellings[key].get(column) if spellings[key] else column):
                        traced.setdefault(tables[key], {}).setdefault(name, []).append(source)
            return traced

    def _query_in(self, statements: list[exp.Expr]) -> tuple[exp.Expr, list[str]]:
        """The query, and the names that a `CREATE VIEW v (a, b)` gives its columns."""
        if len(statements) != 1:
            raise Unreadable("it is not one statement")
        query = normalize_identifiers(statements[0], dialect=self._dialect)
        header: list[str] = []
        if isinstance(query, exp.Create):
            # ClickHouse matches the list to the query by name.
            if isinstance(query.this, exp.Schema) and self._name != "clickhouse":
                header = [column.name for column in query.this.expressions]
            query = query.expression
        if not isinstance(query, exp.Query | exp.Values):
            raise Unreadable("it is not a query")
        return query.pop(), header

    def _references(self, query: exp.Expr) -> Iterator[tuple[exp.Table, Table]]:
        for scope in traverse_scope(query):
            for node in scope.tables:
                if not isinstance(node.this, exp.Identifier) or isinstance(node.parent, exp.Into | exp.Lock):
                    continue
                is_dual = node.name.lower() == "dual" and self._name in ("mysql", "oracle", "snowflake")
                if not node.db and (node.name in scope.cte_sources or is_dual):
                    continue
                if self._name in _WITHOUT_SCHEMAS:
                    yield node, Table(node.db or self._defaults.database, None, node.name)
                else:
                    schema = node.db or (None if node.catalog else self._defaults.schema)
                    yield node, Table(node.catalog or self._defaults.database, schema, node.name)

    def _column_graph(self, columns: Mapping[str, Mapping[str, str]]) -> tuple[list[str], dict[str, Node]]:
        """The names of the query's columns, and the node from which each one's sources hang."""
        query = qualify_tables(self._query.copy(), dialect=self._dialect)
        # Each table gets a flat name of its own, or sqlglot would take `a.orders` for a known `b.orders`.
        keys = dict(zip(self.tables, columns, strict=True))
        for node, table in list(self._references(query)):
            node.set("this", exp.to_identifier(keys[table], quoted=True))
            node.set("db", None)
            node.set("catalog", None)
        types: dict[str, object] = {key: dict.fromkeys(names, "unknown") for key, names in columns.items() if names}
        schema = MappingSchema(types, dialect=self._dialect, normalize=False)
        _limit_stars(query, {key: len(names) for key, names in columns.items()})
        query = qualify_columns(query, schema, allow_partial_qualification=True, max_nodes=MAX_NODES)
        if not isinstance(query, exp.Query):
            return [], {}
        roots = lineage(
            None, query, schema, dialect=self._dialect, scope=build_scope(query), trim_selects=False, copy=False
        )
        return query.named_selects, roots

    def _named(self, outputs: list[str], names: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each output that is sure to be a column of the entity, with that column's name."""
        spelt = self._by_folded(names)
        labels = outputs
        if self._header:
            labels = self._header if len(self._header) == len(outputs) and "*" not in outputs else []
        elif len(spelt) == len(outputs) and all(a == b or _unnamed(a) for a, b in zip(outputs, spelt, strict=True)):
            labels = list(spelt)
        times = Counter(outputs)
        for output, label in zip(outputs, labels, strict=False):
            if times[output] == 1 and output != "*" and (label in spelt if spelt else not _unnamed(label)):
                yield output, spelt.get(label, label)

    def _by_folded(self, columns: Sequence[str]) -> dict[str, str]:
        fold = self._dialect.normalize_identifier
        return {fold(exp.Identifier(this=name, quoted=True)).name: name for name in columns}


def _leaves(node: Node, memo: dict[int, set[tuple[str, str]]]) -> set[tuple[str, str]]:
    """The table columns under a node. Nodes are shared between columns, so each is visited once."""
    if id(node) not in memo:
        if isinstance(node.expression, exp.Table):
            memo[id(node)] = set() if node.name == "*" else {(node.expression.name, _column_name(node))}
        else:
            memo[id(node)] = set().union(*(_leaves(child, memo) for child in node.downstream))
    return memo[id(node)]


def _column_name(leaf: Node) -> str:
    """A leaf is named by its column, written as standard SQL: `t.a` or `t."a ""b""`."""
    return exp.to_column(leaf.name).name if '"' in leaf.name else leaf.name.rpartition(".")[2]


def _limit_stars(query: exp.Expr, table_widths: Mapping[str, int]) -> None:
    """Thirty short subqueries that each select `*, *` have a billion columns."""
    widths: dict[int, int] = {}
    for scope in traverse_scope(query):
        selects = scope.expression.selects if isinstance(scope.expression, exp.Query) else []
        sources = {
            name: widths.get(id(source), 0) if isinstance(source, Scope) else table_widths.get(source.name, 0)
            for name, (_, source) in scope.selected_sources.items()
        }
        if scope.set_operation_scopes:
            widths[id(scope)] = widths.get(id(scope.set_operation_scopes[-1]), 0)
        else:
            widths[id(scope)] = sum(
                sources.get(select.text("table"), sum(sources.values())) if select.is_star else 1 for select in selects
            )
    if sum(widths.values()) > MAX_NODES:
        raise Unreadable(f"its subqueries have more than {MAX_NODES:,} columns in all")


def _unnamed(output: str) -> bool:
    return output.lower().startswith("_col_")


def _order(table: Table) -> tuple[str, ...]:
    return tuple(name or "" for name in table)
