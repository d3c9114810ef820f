"""The calls of routines in some SQL, and a view that uses what functions return."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from meteor_tasks.plugin.lineage.query import Query
from meteor_tasks.plugin.lineage.sql import MAX_SQL_LENGTH, Known
from meteor_tasks.sql.reference import TableRef, UnreadableSql

if TYPE_CHECKING:
    from meteor_tasks.sql.names import Names
    from meteor_tasks.sql.tracer import Tracer

#: For each function, by its name in lower case: a table that stands for its result, and that table's columns.
Results = Mapping[str, tuple[TableRef, Sequence[str]]]


class Call(NamedTuple):
    """Most of those that are found in SQL are calls of the server's own functions."""

    #: Its schema is None where it is not written.
    name: TableRef
    arguments: int | None = None
    is_procedure: bool = False
    #: Whether it is known to be a user's routine, so that lineage is unknown if it is not found.
    is_users: bool = False
    #: What tells the routine from others of its name, where the server says which one is meant.
    signature: str | None = None


def calls_in(sql: str, dialect: str, database: str) -> list[Call]:
    """Empty for SQL that cannot be read, of which `Query` warns."""
    from meteor_tasks.sql.names import names_of
    from meteor_tasks.sql.parsing import guarded, split

    names = names_of(dialect)
    try:
        with guarded():
            return calls_among(split(sql, names), names, database) if len(sql) <= MAX_SQL_LENGTH else []
    except UnreadableSql:
        return []


def calls_among(pieces: Iterable[Any], names: "Names", database: str | None) -> list[Call]:
    from meteor_tasks.sql import calls

    found: dict[Call, None] = {}
    for (*outer, name), count, is_procedure in (it for tokens in pieces for it in calls.calls_in(tokens, names)):
        holder = outer[-1] if outer else None
        if names.service.has_schemas:
            # Before a function, a third name may be a table's: DuckDB's `t.a.f()` is `f(t.a)`.
            home = outer[-2] if is_procedure and len(outer) > 1 else database
            found[Call(TableRef(home, holder, name), count, is_procedure, is_procedure)] = None
        else:
            is_users = is_procedure or (names.name == "mysql" and holder not in (None, "sys"))
            found[Call(TableRef(holder or database, None, name), count, is_procedure, is_users)] = None
    return list(found)


class View(Query):
    """`column_lineage` also says what it makes of each of the `results`."""

    def __init__(self, *arguments: Any, results: Results, **options: Any) -> None:
        self._results = results
        super().__init__(*arguments, **options)

    @property
    def tables(self) -> list[TableRef]:
        return [table for table in super().tables if all(table != it for it, _ in self._results.values())]

    def _tracer(self, known: Known) -> "Tracer":
        from meteor_tasks.sql.calls import Calls

        tracer = Calls(self._names, known, self._defaults)
        tracer.offer(self._results)
        return tracer
