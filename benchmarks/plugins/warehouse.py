"""One catalog for the rows of the cloud warehouses, so that they can be compared."""

import random
from typing import NamedTuple

_WORDS = ("amount", "city", "code", "created", "email", "kind", "name", "note", "price", "region", "status", "total")


class Relation(NamedTuple):
    schema: str
    name: str
    columns: list[str]
    #: A view's query.
    sql: str = ""


def relations(count):
    """Half are in one schema. A tenth are views, which join two tables from anywhere."""
    chance, tables = random.Random(count), []
    for n in range(count):
        schema = "core" if n % 2 else f"team_{chance.randrange(count // 100 + 1)}"
        name = f"{chance.choice(_WORDS)}_{n}"
        if n % 10 < 9:
            columns = [f"{chance.choice(_WORDS)}_{place}" for place in range(chance.randint(2, 40))]
            tables.append(Relation(schema, name, ["id", *columns]))
            yield tables[-1]
        else:
            a, b = chance.sample(tables, 2)
            joined = f"{a.schema}.{a.name} a JOIN {b.schema}.{b.name} b ON a.id = b.id"
            sql = f"SELECT a.*, b.{b.columns[1]} AS other FROM {joined} WHERE b.{b.columns[2]} IS NOT NULL"
            yield Relation(schema, name, [*a.columns, "other"], sql)
