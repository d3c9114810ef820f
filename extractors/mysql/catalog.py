"""The queries on `information_schema`, and the tables that their rows make up.

Each names one database with `=`. Under any other condition MariaDB walks the folder of every database.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import orjson

from meteor_tasks.extractors.mysql.server import MySqlSession
from meteor_tasks.plugin import chunks
from meteor_tasks.plugin.tables import Column, ForeignKey, Table, TableName, mysql_access

_DATABASES_AT_ONCE = 200
_NO_SUCH_VIEW = 1109
_QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'|`(?:[^`]|``)*`", re.S)
_UNQUOTED_TYPES = {"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "float", "double", "bit", "year"}

# What to select from each view, after the table's name.
_FIELDS = {
    "columns": """ordinal_position, column_name, data_type, column_type, is_nullable, character_maximum_length,
        column_default, extra, generation_expression, column_comment, character_set_name""",
    "statistics": "index_name, seq_in_index, non_unique, column_name /*!80013 , expression */",
    "key_column_usage": """constraint_name, ordinal_position, column_name,
        referenced_table_schema, referenced_table_name, referenced_column_name""",
    "views": "view_definition",
    # Last, so that a table which is dropped along the way is missing from it.
    "tables": "table_type, engine, table_comment, create_options",
}

# PyMySQL decodes each row and each field in Python, so one field of JSON is far faster than a row for each column.
_ONE_ROW_A_TABLE = """
SELECT MIN(table_name), GROUP_CONCAT(JSON_ARRAY({fields})) FROM information_schema.{view} WHERE {where}
GROUP BY CAST(table_name AS BINARY)"""

# For `needed_by`: a table's name, the name of a part of it, and SQL in which that part names columns.
_PARTITION_KEYS = """
SELECT DISTINCT table_name, 'the partition key', CONCAT_WS(',', partition_expression, subpartition_expression)
FROM information_schema.partitions WHERE table_schema = {} AND table_name IN ({})"""
_MARIADB_CHECKS = """
SELECT table_name, CONCAT('check ', constraint_name), check_clause
FROM information_schema.check_constraints WHERE constraint_schema = {} AND table_name IN ({})"""
_MYSQL_CHECKS = """
SELECT table_name, CONCAT('check ', constraint_name), check_clause FROM information_schema.table_constraints
JOIN information_schema.check_constraints USING (constraint_schema, constraint_name)
WHERE constraint_type = 'CHECK' AND table_schema = {} AND table_name IN ({})"""


def databases(session: MySqlSession) -> list[str]:
    (rows,) = session.ask(["SELECT schema_name FROM information_schema.schemata"])
    return sorted(name for (name,) in rows)


def names(session: MySqlSession, databases: Sequence[str]) -> Iterator[TableName]:
    query = "SELECT table_name FROM information_schema.tables WHERE table_schema = "
    for some in chunks(databases, _DATABASES_AT_ONCE):
        results = session.ask(query + session.literals(database) for database in some)
        for database, rows in zip(some, results, strict=True):
            yield from (TableName(database, "", table) for (table,) in rows)


def partly_hidden(session: MySqlSession, names: list[TableName]) -> set[TableName]:
    """information_schema leaves out the columns that are not granted, and only `*` shows that there are more."""
    return {
        name
        for name in session.grants.by_column(names)
        if session.error_code(f"SELECT * FROM {mysql_access.quoted(name.database, name.table)} LIMIT 0")
        in mysql_access.DENIED
    }


def add_needed_by(session: MySqlSession, partitioned: list[Table], checked: list[Table]) -> None:
    """Each of these queries opens its tables again, so neither is among those that are asked of every table."""
    checks = _MARIADB_CHECKS if session.is_mariadb else _MYSQL_CHECKS
    for query, some in ((_PARTITION_KEYS, partitioned), (checks, checked)):
        for database, group in groupby(some, lambda table: table.name.database):
            own = {table.name.table: table for table in group}
            # Servers that enforce no checks have no view of them.
            answer = session.ask_until(
                [query.format(session.literals(database), session.literals(*own))], _NO_SUCH_VIEW
            )
            for name, part, sql in (row for rows in answer for row in rows if row[0] in own):
                # `PARTITION BY KEY ()` means the primary key. A check on one column is dropped with that column.
                columns = _columns_in(sql if session.is_mariadb else _unescaped(sql)) if sql else own[name].primary_key
                if len(columns) > (query is checks):
                    own[name].extra.setdefault("needed_by", {})[part] = columns


class Details:
    """All about some tables, fetched in one round trip, and one more for each that is granted by column."""

    def __init__(self, session: MySqlSession, names: list[TableName]) -> None:
        self._is_mariadb = session.is_mariadb
        self._needed_by: dict[str, list[str]] = {}
        asked, statements = [], []
        for database, group in groupby(names, key=lambda name: name.database):
            tables = session.literals(*(name.table for name in group))
            where = f"table_schema = {session.literals(database)} AND table_name IN ({tables})"
            for view, fields in _FIELDS.items():
                asked.append((view, database))
                statements.append(_ONE_ROW_A_TABLE.format(fields=fields, view=view, where=where))
        self._rows: dict[tuple[str, str], dict[str, str]] = dict(
            zip(asked, map(dict, session.ask(statements)), strict=True)
        )
        self.warnings = session.warnings
        self._partly_hidden = partly_hidden(session, names)

    def table(self, name: TableName) -> Table | None:
        """None if it is gone."""
        if not (found := self._take("tables", name)):
            return None
        kind, engine, comment, options = found[0]
        self._needed_by = {}
        table = Table(name, columns=[self._column(*row[1:]) for row in sorted(self._take("columns", name))])
        if not table.columns or name in self._partly_hidden:
            table.why_columns_unknown = "it takes SELECT on all of them"
        if kind.endswith("VIEW"):
            table.kind = "view"
            table.sql = "".join(sql or "" for (sql,) in self._take("views", name))
            if not table.columns:
                # A server that cannot open a view warns of it, or puts the error in place of the usual comment.
                label = f"'{name.database}.{name.table}'"
                table.extra["invalid"] = comment != "VIEW" or any(label in warning for warning in self.warnings)
                if table.extra["invalid"]:
                    table.why_columns_unknown = "the server cannot open the view"
            return table
        table.kind = "sequence" if kind == "SEQUENCE" else "table"
        table.description, table.extra = comment or "", {"engine": engine, "needed_by": self._needed_by}
        table.extra["is_partitioned"] = "partitioned" in (options or "")
        for index, rows in groupby(sorted(self._take("statistics", name)), key=itemgetter(0)):
            keys = list(rows)
            columns = [key[3] or _unescaped(key[-1] or "") for key in keys]
            table.indexes.append({"name": index, "columns": columns, "unique": not int(keys[0][2])})
            if index == "PRIMARY":
                table.primary_key = list(columns)
        for key, rows in groupby(sorted(row for row in self._take("key_column_usage", name) if row[4]), itemgetter(0)):
            *_, own, databases, targets, theirs = zip(*rows, strict=True)
            table.foreign_keys.append(ForeignKey(key, list(own), TableName(databases[0], "", targets[0]), list(theirs)))
        return table

    def _take(self, view: str, name: TableName) -> list[list[Any]]:
        rows: list[list[Any]] = orjson.loads(f"[{self._rows[view, name.database].pop(name.table, '')}]")
        return rows

    def _column(
        self,
        name: str,
        data_type: str,
        full_type: str,
        nullable: str,
        length: int | None,
        default: str | None,
        extra: str | None,
        expression: str | None,
        comment: str,
        character_set: str | None,
    ) -> Column:
        column: Column = {
            "name": name,
            "data_type": data_type,
            "full_type": full_type,
            "is_nullable": nullable == "YES",
        }
        if length:
            column["length"] = length
        if character_set:
            column["character_set"] = character_set
        if default is not None and not self._is_mariadb:
            column["default"] = _as_sql(default, data_type, extra or "")
        elif default is not None and default != "NULL":
            column["default"] = default
        if default and "`" in default and (named := _columns_in(column["default"])):
            self._needed_by[f"the default of {name}"] = named
        if expression:
            column["generated"] = expression if self._is_mariadb else _unescaped(expression)
            if named := _columns_in(column["generated"]):
                column["generated_from"] = named
        if extra and "auto_increment" in extra:
            column["identity"] = True
        if comment:
            column["description"] = comment
        return column


def _columns_in(expression: str) -> list[str]:
    """The server prints each column's name in backticks."""
    return list(dict.fromkeys(it[1:-1].replace("``", "`") for it in _QUOTED.findall(expression) if it[0] == "`"))


def _as_sql(default: str, data_type: str, extra: str) -> str:
    """MySQL gives a default's value, where MariaDB and PostgreSQL give its SQL."""
    if "DEFAULT_GENERATED" in extra:
        return _unescaped(default)
    is_clock = data_type in ("timestamp", "datetime") and default.startswith("CURRENT_TIMESTAMP")
    is_hex = data_type.endswith("binary") and default.startswith("0x")
    if data_type in _UNQUOTED_TYPES or is_clock or is_hex:
        return default
    return "'" + default.replace("\\", "\\\\").replace("'", "''") + "'"


def _unescaped(expression: str) -> str:
    """MySQL stores an expression with its quotes and backslashes escaped once more."""
    return re.sub(r"\\(['\\])", r"\1", expression)
