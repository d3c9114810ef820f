import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, lru_cache
from typing import Any

from meteor_tasks.plugin import Context, LocalPath, Part, Permanent, PluginError, Record, Transient, tuning_field
from meteor_tasks.plugin.tables import (
    ROUTINE_EDGES,
    Attached,
    CatalogConfig,
    CatalogExtractor,
    Column,
    Defaults,
    Found,
    QueryReader,
    Routine,
    Row,
    Syntax,
    Table,
    TableName,
    calls_in,
    without_names,
)

# Nothing but the file is opened: no extension, and no other file or URL that a view names.
_ISOLATED = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "enable_external_access": False}
# Schemas can nest, and two parents can each have a child of one name. So a schema goes by its whole path.
_WITH = """WITH RECURSIVE paths(schema_oid, path) AS (
        SELECT oid, [schema_name] FROM duckdb_schemas() WHERE database_name = {database} AND parent_schema IS NULL
        UNION ALL SELECT oid, list_append(path, schema_name)
        FROM duckdb_schemas() JOIN paths ON parent_schema_oid = paths.schema_oid),
    places AS (SELECT *, array_to_string(path, '.') AS table_schema FROM paths),
    relations AS (SELECT * FROM places JOIN (
        SELECT schema_oid, table_name, 'TABLE' AS table_type, comment, NULL AS view_definition FROM duckdb_tables()
        UNION ALL SELECT schema_oid, view_name, 'VIEW', comment, sql FROM duckdb_views()) USING (schema_oid))"""
# DuckDB takes seconds to plan a plain IN with a thousand names.
_ASKED = "WHERE table_schema IN (SELECT unnest([{schemas}])) AND table_name IN (SELECT unnest([{tables}]))"
_CONSTRAINTS = f"FROM duckdb_constraints() JOIN places USING (schema_oid) {_ASKED} AND constraint_type"
_VIEWS = f"{_WITH} SELECT table_schema, view_name, path FROM duckdb_views() JOIN places USING (schema_oid)"
_DESCRIBE = "SELECT column_name, column_type AS data_type, true AS is_nullable FROM (DESCRIBE {view:name})"
_MACROS = """SELECT schema_name, function_name, function_type = 'macro' AS is_scalar, parameters, macro_definition,
    comment FROM duckdb_functions() WHERE function_type LIKE '%macro' AND NOT internal ORDER BY ALL"""
_TRIGGERS = f"{_WITH} FROM duckdb_triggers() JOIN places USING (schema_oid) ORDER BY path, table_name, trigger_name"
_QUOTED = r"""'[^']*'|(?:"[^"]*")++"""
_TRIGGER = re.compile(rf"(?s)((?:{_QUOTED}|[^'\"])*?) FOR EACH (?:ROW|STATEMENT) (.*)")
_TRANSITION = re.compile(rf"(?:NEW|OLD) TABLE AS ({_QUOTED}|\w+)")


class DuckDb(CatalogExtractor):
    """Tables and views from every schema of a DuckDB file.

    The extractor opens the file read-only, and never reads a row of a table. It loads no extension, and opens no
    other file or URL. DuckDB lets no one read a file while another process has it open for writing, so that is a
    transient error, which the run retries. Every worker must see the file at the same path. One worker reads the
    whole file, and DuckDB holds its catalog in memory meanwhile: about 80 kB for each table.

    DuckDB names the database as the file, up to its first dot: `shop` for `shop.duckdb`. The URNs are those that the
    `sql` extractor gives. A nested schema goes by its whole path, as in `sales.eu`.

    | Property | Holds |
    |---|---|
    | `database`, `schema` | Names. |
    | `kind` | `table` or `view`. |
    | `columns` | `name`, `data_type`, `full_type`, `is_nullable`; and where set `default`, `generated`, `generated_from`, `description`. |
    | `primary_key` | Column names, in the key's order. |
    | `indexes` | `name`, `columns`, `unique`. Unique constraints are among them. |
    | `sql` | The statement that made a view. |

    A `references` edge lists its `foreign_keys`. `derived_from` edges are parsed from a view's SQL. A view that reads
    another file or a table which this one lacks has its lineage marked as unknown, and that is a warning. A view that cannot be opened, such as one over a Parquet file, has the columns that it was made
    with, and they are marked as unknown.

    With `column_lineage` it also reports [macros and triggers](../../lineage.md#routines-triggers-and-policies), and a
    view has the edges of the macros that it calls. Without it, such a view's lineage is marked as unknown.

    DuckDB hides nothing, so `removals` takes away every table that the file no longer has.
    """  # noqa: E501

    service = "duckdb"
    drivers = {"duckdb": "meteor-tasks[duckdb]"}
    tags = ("database", "sql")
    tested_against = "the real DuckDB 2.0"
    entities = {
        "table": "urn:duckdb:{scope}:table:{database}.{schema}.{table}",
        "procedure": "urn:duckdb:{scope}:procedure:{database}.{schema}.{macro}",
        "trigger": "urn:duckdb:{scope}:trigger:{database}.{schema}.{table}.{name}",
    }
    roles = {"trigger": "procedure"}
    edges = CatalogExtractor.edges | ROUTINE_EDGES
    hides_nothing = True
    names_at_once = 100_000
    # The driver is slow to bind thousands of parameters.
    syntax = Syntax(literal=lambda text: "'" + text.replace("'", "''") + "'")

    class Config(CatalogConfig):
        path = LocalPath(required=True, metadata={"doc": "The database file.", "example": "shop.duckdb"})
        # Each query goes through the whole catalog, whatever it asks for, so there should be few.
        part_size = tuning_field("Tables that one query asks about.", 100_000, 100_000)

    DATABASES = "SELECT current_database()"
    SCHEMAS = f"{_WITH} SELECT table_schema FROM places"
    NAMES = f"{_WITH} SELECT table_schema, table_name FROM relations"
    TABLES = f"{_WITH} SELECT * FROM relations {_ASKED}"
    COLUMNS = f"""{_WITH} SELECT table_schema, table_name, column_name, column_index AS ordinal_position, data_type,
        is_nullable, column_default, generation_expression, comment
        FROM duckdb_columns() JOIN places USING (schema_oid) {_ASKED}"""
    PRIMARY_KEYS = f"""{_WITH} SELECT table_schema, table_name, unnest(constraint_column_names) AS column_name,
        generate_subscripts(constraint_column_names, 1) AS ordinal_position {_CONSTRAINTS} = 'PRIMARY KEY'"""
    FOREIGN_KEYS = f"""{_WITH} SELECT table_schema, table_name, constraint_name, referenced_table AS target_table,
        unnest(constraint_column_names) AS column_name, unnest(referenced_column_names) AS target_column,
        generate_subscripts(constraint_column_names, 1) AS ordinal_position {_CONSTRAINTS} = 'FOREIGN KEY'"""
    INDEXES = f"""{_WITH} SELECT *, unnest(keys) AS column_name, generate_subscripts(keys, 1) AS ordinal_position FROM (
        SELECT table_schema, table_name, index_name, is_unique, expressions::VARCHAR[] AS keys
        FROM duckdb_indexes() JOIN places USING (schema_oid) {_ASKED} UNION ALL
        SELECT table_schema, table_name, constraint_name, true, constraint_column_names {_CONSTRAINTS} = 'UNIQUE')"""

    def connect(self, ctx: Context) -> Any:
        import duckdb

        return duckdb.connect(self.config["path"], read_only=True, config=dict(_ISOLATED))

    def classify(self, error: Exception) -> PluginError | None:
        import duckdb

        if not isinstance(error, duckdb.Error):
            return None
        if str(error).startswith("IO Error: Could not set lock"):
            return Transient(f"another process has the file open for writing: {error}")
        # DuckDB takes a CSV or a SQLite file for a request to read it through a view or an extension.
        if re.search(
            "Cannot launch in-memory database|Loading external extensions is disabled", without_names(str(error))
        ):
            return Permanent(f"{self.config['path']} is not a DuckDB database, or needs an extension: {error}")
        return Permanent(f"DuckDB: {error}")

    def interrupter(self, cursor: Any) -> AbstractContextManager[Callable[[], object]]:
        return nullcontext(cursor.interrupt)

    def reader(self, ctx: Context) -> QueryReader:
        return _DuckDbReader(ctx, self)

    def may_list(self, database: str, schema: str = "") -> bool:
        """The file's whole catalog is loaded in any case."""
        return True

    def parts(self, ctx: Context) -> list[Part]:
        """Opening the file loads its whole catalog, which takes longer than reading it. So one part does everything."""
        return [{}]

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        records = []
        # While one connection is open, others share what it has loaded. It keeps writers out, so it waits for no sink.
        with self.connected(ctx):
            for piece in super().parts(ctx):
                for record in super().extract(ctx, piece):
                    ctx.check_cancelled()
                    records.append(record)
        yield from records

    def column(self, row: Row) -> Column:
        column = super().column(row)
        column["data_type"] = _without_size(column["full_type"])
        return column


class _DuckDbReader(QueryReader):
    """Each query goes through the whole catalog, whatever it asks for, so it asks for nothing twice."""

    ignores_case = has_routines = True

    def __init__(self, ctx: Context, queries: CatalogExtractor) -> None:
        super().__init__(ctx, queries)
        self._columns: dict[TableName, list[str]] = {}

    def names(self, places: list[TableName]) -> list[TableName]:
        return [name for place in places for name in self._listing.get(place[:2], ())]

    def describe(self, names: list[TableName]) -> dict[TableName, Table]:
        """DuckDB ignores case, and keeps a name in a key, an index or a view as it was typed."""
        tables = super().describe(names)
        stored = {_folded(*name): name for own in self._listing.values() for name in own}
        macros = {row["function_name"].lower() for row in self.ask(_MACROS)}
        for table in tables.values():
            if table.kind == "view":
                self._complete_view(table, macros)
            own = self._columns[table.name] = [column["name"] for column in table.columns]
            # A table that points at itself can be renamed, and its key then keeps the old name.
            table.foreign_keys = [
                key._replace(columns=_spelt(key.columns, own), target=stored.get(_folded(*key.target), table.name))
                for key in table.foreign_keys
            ]
            for index in table.indexes:
                index["columns"] = _spelt(index["columns"], own)
            for column in (it for it in table.columns if "generated" in it):
                words = _spelt(re.findall(rf"(?:{_QUOTED}|(?<![.\w])\w+)(?![\w(])", column["generated"]), own)
                if named := [name for name in own if name in words and name != column["name"]]:
                    column["generated_from"] = named
        keys = [key for table in tables.values() for key in table.foreign_keys]
        targets = self.columns(sorted({key.target for key in keys}))
        for key in keys:
            key.target_columns[:] = _spelt(key.target_columns, targets[key.target])
        return tables

    def columns(self, names: list[TableName]) -> dict[TableName, list[str]]:
        if new := [name for name in names if name not in self._columns]:
            for name, listed in super().columns(new).items():
                self._columns[name] = [row["column_name"] for row in self._view_today(name)] or listed
        return {name: self._columns[name] for name in names if name in self._columns}

    def _complete_view(self, view: Table, macros: set[str]) -> None:
        view.defaults = Defaults()
        calls = calls_in(view.sql, "duckdb", view.name.database) if macros else []
        view.calls = [it for it in calls if it.name.name.lower() in macros]
        if re.search(r"(?i)(?<!\w)query(_table)?\(", view.sql.replace('"', "")):
            self.ctx.warn(f"{view.name} reads through a query function, which lineage does not follow")
            view.unknown.add("lineage")
        if rows := self._view_today(view.name):
            comments = {column["name"]: column.get("description") for column in view.columns}
            view.columns = [self.queries.column(row | {"comment": comments.get(row["column_name"])}) for row in rows]
        else:
            view.unknown.add("columns")

    def _view_today(self, name: TableName) -> list[Row]:
        """The catalog has the columns that a view was made with. Empty if it is no view, or cannot be opened."""
        if path := self._view_paths.get(name):
            with suppress(Permanent):
                return self.ask(_DESCRIBE, view=(name.database, *path, name.table))
        return []

    @cached_property
    def _view_paths(self) -> dict[TableName, list[str]]:
        (database,) = self.databases()
        rows = self.ask(_VIEWS, database=database)
        return {TableName(database, row["table_schema"], row["view_name"]): row["path"] for row in rows}

    @cached_property
    def _listing(self) -> dict[tuple[str, ...], list[TableName]]:
        (database,) = self.databases()
        listing: dict[tuple[str, ...], list[TableName]] = defaultdict(list)
        for row in self.ask(self.queries.NAMES, database=database):
            listing[database, row["table_schema"]].append(TableName(database, row["table_schema"], row["table_name"]))
        return dict(listing)

    def search_path(self, view: Table, written: TableName) -> list[TableName]:
        """What is written may start with the database, and a bare name may be in `main`."""
        database, usual = view.name.database, [view.name.schema, "main"]
        path = [part for part in written[:2] if part]
        schemas = [".".join(path)] if path else usual
        if path and _folded(path[0]) == _folded(database):
            schemas += path[1:] or usual
        return [TableName(database, schema, written.table) for schema in schemas]

    def spelling(self, written: str, alike: list[str]) -> str | None:
        return next((name for name in alike if _folded(name) == _folded(written)), None)

    def why_unlinked(self, written: TableName) -> str:
        return "they are not in the file"

    def find_tables(self, names: list[TableName]) -> list[Found]:
        """A name that starts with the database is found under that too."""
        asked, (database,) = {_folded(it.table) for it in names}, self.databases()
        columns = self.columns(sorted(it for own in self._listing.values() for it in own if _folded(it.table) in asked))
        found = [Found(*it) for it in columns.items()]
        for name in (it for it in names if it.schema):
            meant = self.search_path(Table(TableName(database, "main", "")), name._replace(database=""))
            fits = (it for place in meant for it in columns if _folded(*it) == _folded(*place))
            if (stored := next(fits, None)) and stored != name:
                found.append(Found(name, columns[stored], stored))
        return found

    def routines(self, database: str, names: set[str] | None = None) -> Iterator[Routine]:
        """The overloads of a macro are one routine."""
        macros = defaultdict(list)
        for row in self.ask(_MACROS):
            macros[TableName(database, row["schema_name"], row["function_name"])].append(row)
        for name, rows in macros.items():
            body = ";".join(f"RETURN {'' if row['is_scalar'] else 'QUERY '}{row['macro_definition']}" for row in rows)
            parameters = [it for row in rows for it in row["parameters"]]
            results = [name.table] if rows[0]["is_scalar"] else []
            yield Routine(name, "", "macro", "sql", body, rows[0]["comment"] or "", parameters, results=results)

    def attached(self, database: str) -> Iterator[Attached]:
        for row in self.ask(_TRIGGERS, database=database):
            table, parts = TableName(database, row["table_schema"], row["table_name"]), _TRIGGER.match(row["sql"])
            transitions = [it.strip('"').replace('""', '"') for it in _TRANSITION.findall(parts[1] if parts else "")]
            yield Attached(
                table._replace(table=row["trigger_name"]),
                "",
                "trigger",
                "sql",
                parts and parts[2],
                row["comment"] or "",
                uses={table: row["columns"]},
                records=dict.fromkeys(("new", "old"), table),
                transitions=dict.fromkeys(transitions, table),
                table=table,
                events=[row["event_manipulation"].lower()],
            )


def _folded(*names: str) -> tuple[str, ...]:
    return tuple(name.encode().lower().decode() for name in names)  # DuckDB folds only ASCII letters.


@lru_cache(1024)
def _without_size(full_type: str) -> str:
    return re.sub(r"(?s)\(.*\)", "", full_type)


def _spelt(written: list[str], columns: list[str]) -> list[str]:
    """Each name as its column spells it. An expression stays as it is."""
    if all(text in columns for text in written):
        return written
    names = {_folded(name): name for name in columns}
    quoted = {_folded('"' + name.replace('"', '""') + '"'): name for name in columns}
    return [names.get(_folded(text)) or quoted.get(_folded(text), text) for text in written]
