"""SQLite, read through its own pragmas.

Its dialect asks about one table at a time, rounds types to their affinity, and misreads parts of a table's SQL.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, cast

import orjson
from sqlalchemy import text

from meteor_tasks.extractors.sql.reader import DialectReader, type_keys
from meteor_tasks.plugin.tables import Column, ForeignKey, Table, TableName

_ASKED = "FROM json_each(?) asked"
# 1 marks a virtual table's hidden column, and more a generated one.
_COLUMNS = f"""
SELECT asked.value, c.name, c.type, c."notnull", c.dflt_value, c.hidden, c.pk
{_ASKED}, pragma_table_xinfo(asked.value) c WHERE c.hidden <> 1 ORDER BY asked.key, c.cid"""
# The key that is declared last has the number 0.
_FOREIGN_KEYS = f"""
SELECT asked.value, k.id, k."table", k."from", k."to" {_ASKED}, pragma_foreign_key_list(asked.value) k
ORDER BY asked.key, k.id, k.seq"""
# Each unique constraint has an index.
_INDEXES = f"""
SELECT asked.value, i.name, i."unique", c.name {_ASKED}, pragma_index_list(asked.value) i, pragma_index_info(i.name) c
ORDER BY asked.key, i.name, c.seqno"""
_SQL = text("SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view')")
_VIRTUAL_TABLES = text("SELECT name, sql FROM sqlite_master WHERE type = 'table' AND rootpage = 0")
#: By module, how the names end of the ordinary tables in which a virtual table keeps its rows. `PRAGMA table_list`
#: knows them only from SQLite 3.37, and only for modules that are loaded.
_SHADOW_ENDINGS = {
    **dict.fromkeys(("fts3", "fts4"), "content|segments|segdir|docsize|stat"),
    "fts5": "content|data|idx|docsize|config",
    **dict.fromkeys(("rtree", "rtree_i32", "geopoly"), "node|parent|rowid"),
    "vec0": r"info|chunks|rowids|auxiliary|(vector_chunks|metadatachunks|metadatatext)\d+",
}
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)|(?:'[^']*')+|(?:"[^"]*")+|(?:`[^`]*`)+|\[[^]]*]|[\w$]+|\S""", re.S
)
# By SQLite's rules of affinity, a type that holds INT is a number, whatever else it holds.
_LENGTH = re.compile(r"(?i)(?![\w ]*INT)(?:[\w ]*(?:CHAR|CLOB|TEXT)[\w ]*|BLOB)\(\D*(\d+)")

_Rows = list[tuple[Any, ...]]


class SqliteReader(DialectReader):
    hides_nothing = True

    def databases(self) -> list[str]:
        return [self._database]

    def tables(self, place: TableName, names: list[str]) -> dict[str, Table]:
        columns, indexes, keys = (self._ask(query, names) for query in (_COLUMNS, _INDEXES, _FOREIGN_KEYS))
        targets = {self._spelt(row[2]) for rows in keys.values() for row in rows}
        every = columns | self._ask(_COLUMNS, sorted(targets - columns.keys()))
        tables = {}
        for name, rows in columns.items():
            table = tables[name] = Table(place._replace(table=name), self.kinds(place)[name])
            table.columns, table.primary_key = [_column(*row[1:5]) for row in rows], _primary_key(rows)
            if any(row[5] for row in rows):
                for position, expression in generated_columns(self._sql[name]):
                    table.columns[position]["generated"] = expression
            for (index, is_unique), parts in groupby(indexes.get(name, ()), itemgetter(1, 2)):
                # An expression has no name.
                if None not in (named := [part[3] for part in parts]):
                    table.indexes.append({"name": index, "columns": named, "unique": bool(is_unique)})
            table.foreign_keys = sorted(self._foreign_keys(table.name, keys.get(name, []), every))
            self._complete(table)
        return tables

    def column_names(self, place: TableName, names: list[str]) -> dict[str, list[str]]:
        return {name: [row[1] for row in rows] for name, rows in self._ask(_COLUMNS, names).items()}

    def view_sql(self, name: TableName) -> str:
        return self._sql.get(name.table, "").strip()

    def depends_on_others(self, name: TableName) -> bool:
        return super().depends_on_others(name) or self._sql.get(name.table, "").startswith("CREATE VIRTUAL TABLE")

    def _ask(self, query: str, names: list[str]) -> dict[str, _Rows]:
        rows = map(tuple, self.connection.exec_driver_sql(query, (orjson.dumps(names).decode(),)).all())
        return {name: list(own) for name, own in groupby(rows, itemgetter(0))}

    @cached_property
    def _sql(self) -> dict[str, str]:
        """`sqlite_master` has no index, so it is read once and not for each table."""
        return {row.name: row.sql for row in self.connection.execute(_SQL)}

    @cached_property
    def _stored_names(self) -> dict[bytes, str]:
        # SQLite folds the case of ASCII letters only, as `bytes.lower` does.
        return {name.encode().lower(): name for name in self._sql}

    def _spelt(self, table: str) -> str:
        return self._stored_names.get(table.encode().lower(), table)

    def _schema(self, name: TableName) -> None:
        return None

    def _list(self, place: TableName) -> dict[str, str]:
        kinds = super()._list(place)
        for name, sql in self.connection.execute(_VIRTUAL_TABLES):
            for shadow in _shadow_tables(name, sql, kinds):
                del kinds[shadow]
        return kinds

    def _foreign_keys(self, table: TableName, rows: _Rows, columns: dict[str, _Rows]) -> Iterator[ForeignKey]:
        """A key's SQL may name its target in another case, and name no columns to mean the primary key."""
        names = dict(enumerate(reversed(_key_names(self._sql.get(table.table, ""))))) if rows else {}
        for (number, written), parts in groupby(rows, itemgetter(1, 2)):
            *_, own, theirs = zip(*parts, strict=True)
            known = columns.get(target := self._spelt(written), [])
            spellings = {row[1].encode().lower(): row[1] for row in known}
            named = [spellings.get(name.encode().lower(), name) for name in theirs if name]
            yield ForeignKey(
                names.get(number, ""), list(own), table._replace(table=target), named or _primary_key(known)
            )


def _column(name: str, declared: str, is_required: int, default: str | None) -> Column:
    column = {"name": name, **_type(declared), "is_nullable": not is_required}
    if default is not None:
        column["default"] = default
    return cast(Column, column)


@lru_cache(1024)
def _type(declared: str) -> dict[str, Any]:
    # Some versions of SQLite take the words that start a generated column's clause for part of its type.
    full_type = re.sub(r"(?i)\s*\bgenerated\s+always$", "", declared)
    length = _LENGTH.match(declared)
    return type_keys(full_type, int(length[1]) if length else None)


def _primary_key(columns: _Rows) -> list[str]:
    return [row[1] for row in sorted(filter(itemgetter(6), columns), key=itemgetter(6))]


def _key_names(sql: str) -> list[str]:
    """The name of each foreign key of a `CREATE TABLE`, which no pragma gives. Empty if none has a name."""
    words = _words(sql) if "constraint" in sql.lower() else []
    names, name = [], ""
    for at, word in enumerate(map(str.upper, words)):
        if word == "FOREIGN" and words[at - 2].upper() == "CONSTRAINT":
            name = _unquoted(words[at - 1])
        elif word == "REFERENCES":
            names.append(name)
            name = ""
    return names


def _words(sql: str) -> list[str]:
    return [token[0] for token in _TOKEN.finditer(sql) if not token["comment"]]


def _unquoted(word: str) -> str:
    if word[0] in "'\"`":
        return word[1:-1].replace(word[0] * 2, word[0])
    return word[1:-1] if word[0] == "[" else word


def _shadow_tables(virtual: str, sql: str, names: Iterable[str]) -> list[str]:
    words = _words(sql.lower())
    module = _unquoted(words[words.index("using") + 1])
    if module not in _SHADOW_ENDINGS:
        return []
    shadow = re.compile(f"{re.escape(virtual)}_({_SHADOW_ENDINGS[module]})")
    # With the option `content=`, the text is in a table of the user's, which may have just this name.
    users_own = f"{virtual}_content" if module != "fts3" and ("content", "=") in pairwise(words) else None
    return [name for name in names if shadow.fullmatch(name) and name != users_own]


def generated_columns(sql: str) -> Iterator[tuple[int, str]]:
    """The position and the expression of each generated column of a `CREATE TABLE`."""
    depth = position = 0
    previous, start = "", None
    for token in _TOKEN.finditer(sql):
        if token["comment"]:
            continue
        if token[0] == "(":
            depth += 1
            if depth == 2 and previous.upper() == "AS":
                start = token.end()
        elif token[0] == ")":
            depth -= 1
            if depth == 1 and start is not None:
                yield position, sql[start : token.start()].strip()
                start = None
        elif token[0] == "," and depth == 1:
            position += 1
        previous = token[0]
