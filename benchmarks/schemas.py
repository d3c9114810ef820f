"""Made-up schemas: tables of differing widths and types, with keys, indexes and views."""

import random
from typing import NamedTuple

#: PostgreSQL, MySQL, SQLite and DuckDB all take these. `Made.typed` gives another database its own.
TYPES = ("bigint", "integer", "varchar(40)", "varchar(200)", "text", "decimal(18, 4)", "date", "boolean")
_WORDS = "account amount city code country customer day item kind order price product region status store".split()  # noqa: SIM905


class Made(NamedTuple):
    name: str
    #: Each with its place in `TYPES`. The first two are `id` and `parent_id`.
    columns: dict[str, int]
    parent: str = ""
    #: A view's query.
    sql: str = ""

    def typed(self, types=TYPES):
        return [(name, types[kind]) for name, kind in self.columns.items()]


def schema(tables, prefix=""):
    """Tables of 20 columns on average, and then a view for each ten. `prefix` comes before the names in views."""
    chance, made = random.Random(tables), []
    for number in range(tables):
        columns = {f"{chance.choice(_WORDS)}_{n}": chance.randrange(len(TYPES)) for n in range(chance.randint(2, 34))}
        parent = chance.choice(made).name if made else ""
        made.append(Made(f"{chance.choice(_WORDS)}_{number}", {"id": 0, "parent_id": 0} | columns, parent))
    for number, table in enumerate(chance.sample(made[1:], tables // 10)):
        shown = dict(list(table.columns.items())[: chance.randint(2, 8)])
        join = f"{prefix}{table.name} c JOIN {prefix}{table.parent} p ON p.id = c.parent_id"
        listed = ", ".join(f"c.{name} AS {name}" for name in shown)
        sql = f"SELECT {listed}, p.parent_id AS top_id FROM {join} WHERE c.id > {number}"
        made.append(Made(f"{chance.choice(_WORDS)}_report_{number}", shown | {"top_id": 0}, sql=sql))
    return made


def statements(tables):
    """Those that make `schema(tables)` in a database with keys and indexes."""
    for made in schema(tables):
        if made.sql:
            yield f"CREATE VIEW {made.name} AS {made.sql}"
            continue
        parts = [*map(" ".join, made.typed()), "PRIMARY KEY (id)"]
        if made.parent:
            parts.append(f"FOREIGN KEY (parent_id) REFERENCES {made.parent} (id)")
        yield f"CREATE TABLE {made.name} ({', '.join(parts)})"
        yield f"CREATE INDEX {made.name}_by_parent ON {made.name} (parent_id, id)"
