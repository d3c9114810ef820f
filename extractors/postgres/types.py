"""What a column's type is made of: an enum's labels, a domain's base and checks, and a composite's fields."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from meteor_tasks.extractors.postgres.server import Rows, Vanished
from meteor_tasks.plugin import present

_IS_ARRAY = "{0}.typelem <> 0 AND {0}.typlen = -1"
_FIELDS = "FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped"

#: The types of the tables' columns, and all the types inside those.
#: `data_type`, nullability and length are those of information_schema, which looks through a domain.
TYPES = f"""
WITH RECURSIVE used (id, modifier) AS (
    SELECT * FROM unnest({{types}})
    UNION SELECT inside.* FROM used JOIN pg_type t ON t.oid = used.id, LATERAL (
        SELECT t.typbasetype, t.typtypmod WHERE t.typtype = 'd'
        UNION ALL SELECT t.typelem, used.modifier WHERE {_IS_ARRAY.format("t")}
        UNION ALL SELECT atttypid, atttypmod {_FIELDS}) inside)
SELECT used.id, used.modifier,
    CASE WHEN {_IS_ARRAY.format("base")} THEN 'ARRAY'
         WHEN base.typnamespace = 'pg_catalog'::regnamespace THEN format_type(base.oid, NULL)
         ELSE 'USER-DEFINED' END,
    format_type(used.id, used.modifier), t.typnotnull,
    CASE WHEN base.oid IN ('varchar'::regtype, 'bpchar'::regtype) THEN size - 4
         WHEN base.oid IN ('bit'::regtype, 'varbit'::regtype) THEN size END,
    CASE WHEN t.typtype = 'd' THEN ARRAY[t.typbasetype::int8, t.typtypmod]
         WHEN {_IS_ARRAY.format("t")} THEN ARRAY[t.typelem::int8, used.modifier] END,
    t.typtype = 'd',
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
    ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contypid = t.oid AND contype = 'c'),
    ARRAY(SELECT ARRAY[attname::text, atttypid::text, atttypmod::text] {_FIELDS} ORDER BY attnum)
FROM used JOIN pg_type t ON t.oid = used.id
JOIN pg_type base ON base.oid = CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END,
LATERAL nullif(CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE used.modifier END, -1) size"""


def types_in(shapes: Iterable[str]) -> str:
    """For `TYPES`, from the shapes of each table's columns: an array of the types' ids, and one of their modifiers."""
    distinct: set[str] = set()
    for of_a_table in shapes:
        distinct.update(of_a_table.split(","))
    used = {tuple(shape.split(" ")[1:3]) for shape in distinct}
    return f"'{{{','.join(id for id, _ in used)}}}'::oid[], '{{{','.join(modifier for _, modifier in used)}}}'::int[]"


class _Type(NamedTuple):
    data_type: str
    full_type: str
    never_null: bool
    length: int | None
    #: The id and the modifier of a domain's base, or of an array's element.
    inner: list[int] | None
    is_domain: bool
    labels: list[str]
    checks: list[str]
    fields: list[list[str]]


class Types:
    def __init__(self, rows: Rows) -> None:
        self._types = {row[:2]: _Type(*row[2:]) for row in rows}
        # The functions that print SQL look past the snapshot, and give null or ??? for what has been dropped since.
        if any(it.full_type == "???" or not all(it.checks) for it in self._types.values()):
            raise Vanished("a type that it printed is gone")
        self.blank = cache(self._blank)
        #: For a shape, the column's number and the column without its name. Copying one is far quicker than making one.
        self.column = cache(self._column)

    def _column(self, shape: str) -> tuple[int, dict[str, Any]]:
        number, id, modifier, not_null, identity = shape.split(" ")
        return int(number), self.blank(int(id), int(modifier), not_null == "t") | present(identity=bool(identity))

    def _blank(self, id: int, modifier: int, not_null: bool = False) -> dict[str, Any]:
        type = self._types[id, modifier]
        column = {"name": "", "data_type": type.data_type, "full_type": type.full_type}
        return (
            column
            | {"is_nullable": not (not_null or type.never_null)}
            | present(length=type.length)
            | self._parts(type)
        )

    def _parts(self, type: _Type) -> dict[str, Any]:
        """It looks through every domain and array, so an array of an enum has the enum's labels."""
        checks: set[str] = set()
        brackets, has_domain = "", False
        while type.inner:
            checks.update(type.checks, ["NOT NULL"] * type.never_null)
            has_domain |= type.is_domain
            brackets += "" if type.is_domain else "[]"
            type = self._types[tuple(type.inner)]
        return present(
            base_type=has_domain and type.full_type + brackets,
            checks=sorted(checks),
            enum_values=list(type.labels),
            columns=[self.blank(int(id), int(modifier)) | {"name": name} for name, id, modifier in type.fields],
        )
