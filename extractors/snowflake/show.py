"""What only `SHOW` tells. It refuses a result of over 10,000 rows."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.tables import Ask, Denied, Row, Table, TableName, TooMuch

_LIMIT = 10_000
#: A page that holds what one part asks about, and not much more.
_FEW = 1000
#: What `CatalogExtractor` calls the columns of `SHOW IMPORTED KEYS`.
_KEY_COLUMNS = {
    "fk_table_name": "table_name",
    "fk_column_name": "column_name",
    "fk_name": "constraint_name",
    **{f"pk_{level}_name": f"target_{level}" for level in ("database", "schema", "table", "column")},
}


def pages(ask: Ask, what: str, cursor: str = "", size: int = _LIMIT, **values: object) -> Iterator[Row]:
    """Every row of a `SHOW` that is ordered by name, after the name `cursor`."""
    while True:
        rows = ask(f"SHOW {what} LIMIT {size}" + (" FROM {cursor}" if cursor else ""), cursor=cursor, **values)
        yield from rows
        if len(rows) < size:
            return
        if rows[-1]["name"] == cursor:
            raise Permanent(f"SHOW {ask.syntax.fill(what, values)[0]} gave the same page twice")
        cursor = rows[-1]["name"]


def in_database(ask: Ask, what: str, database: str, schemas: Callable[[str], Iterable[str]]) -> dict[TableName, Row]:
    """The next page starts from a bare name, so a database that has several pages is asked a schema at a time."""
    rows = ask(f"SHOW {what} IN DATABASE {{database:name}} LIMIT {_LIMIT}", database=database)
    if len(rows) >= _LIMIT:
        each = (
            pages(ask, what + " IN SCHEMA {schema:name}", size=_LIMIT, schema=(database, it))
            for it in schemas(database)
        )
        rows = [row for own in each for row in own]
    return {TableName(database, row["schema_name"], row["name"]): row for row in rows}


def table_named(text: str | None) -> TableName | None:
    """From a whole name, in which Snowflake has quoted what needs it."""
    return TableName(*path) if len(path := next(csv.reader([text or ""], delimiter="."))) == 3 else None


def add_definitions(ask: Ask, tables: dict[TableName, Table]) -> None:
    """The information schema gives a view's SQL only to its owner. `SHOW` gives it to all, unless it is secure."""
    bare = [table for table in tables.values() if not table.sql]
    for name, row in rows_about(ask, "VIEWS", [it.name for it in bare if it.kind.endswith("view")]):
        tables[name].sql = row["text"] or ""
    for name, row in rows_about(ask, "DYNAMIC TABLES", [it.name for it in bare if it.extra["is_dynamic"]]):
        tables[name].sql, tables[name].extra["target_lag"] = row.get("text") or "", row.get("target_lag")


def rows_about(ask: Ask, what: str, names: list[TableName]) -> Iterator[tuple[TableName, Row]]:
    """It starts just before the first name. Only if one is still lacking at the end is the whole schema listed."""
    for schema, own in groupby(sorted(names), lambda name: name[:2]):
        lacking = {name.table: name for name in own}
        starts = dict.fromkeys([min(lacking)[:-1], ""])
        for row in (
            row for it in starts for row in pages(ask, what + " IN SCHEMA {schema:name}", it, _FEW, schema=schema)
        ):
            if name := lacking.pop(row["name"], None):
                yield name, row
            if not lacking:
                break


def keys(ask: Ask, show: str, names: list[TableName]) -> dict[TableName, list[Row]]:
    """These listings have no pages, so a schema with too many keys is asked a table at a time."""
    found = defaultdict(list)
    for schema, group in groupby(names, lambda name: name[:2]):
        own, rows = {name.table: name for name in group}, None
        with suppress(TooMuch):
            rows = ask(show + " IN SCHEMA {schema:name}", schema=schema)
        if rows is None or len(rows) >= _LIMIT:
            rows = []
            for name in own.values():
                with suppress(Denied):  # Dropped just now.
                    rows += ask(show + " IN TABLE {table:name}", table=name)
        for row in sorted(rows, key=lambda row: int(row["key_sequence"])):
            row = {_KEY_COLUMNS.get(key, key): value for key, value in row.items()}
            if row["table_name"] in own:
                found[own[row["table_name"]]].append(row)
    return found
