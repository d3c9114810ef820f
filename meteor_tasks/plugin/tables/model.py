"""The one model of a SQL table, and of the routines and triggers around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

from meteor_tasks.model.record import Unknown
from meteor_tasks.model.urns import dotted
from meteor_tasks.plugin.lineage import Query, TableRef
from meteor_tasks.plugin.lineage.calls import Call
from meteor_tasks.plugin.tables.lineage import Lineage


class TableName(NamedTuple):
    """Exact names, as the server stores them. A level that the service lacks is empty."""

    database: str
    schema: str
    table: str

    def __str__(self) -> str:
        return dotted(*self)


class Grant(TypedDict):
    user: str
    privilege_types: list[str]


class Column(TypedDict):
    """Meteor's keys and ours. An optional key is left out when empty."""

    name: str
    #: The type without its size, as in `information_schema`.
    data_type: str
    #: The type as one would declare it.
    full_type: str
    is_nullable: bool
    length: NotRequired[int]
    character_set: NotRequired[str]
    default: NotRequired[str]
    #: The expression of a computed column.
    generated: NotRequired[str]
    #: The columns of its own table that the expression names.
    generated_from: NotRequired[list[str]]
    #: Whether the server numbers new rows in it.
    identity: NotRequired[bool]
    enum_values: NotRequired[list[str]]
    #: A domain's underlying type, and its constraints as text.
    base_type: NotRequired[str]
    checks: NotRequired[list[str]]
    #: The fields of a composite.
    columns: NotRequired[list["Column"]]
    description: NotRequired[str]
    grants: NotRequired[list[Grant]]
    #: The logins that can read it, beyond those that can read the whole table.
    readers: NotRequired[list[str]]
    profile: NotRequired[dict[str, Any]]


class Index(TypedDict):
    name: str
    #: Column names, or the text of an expression.
    columns: list[str]
    unique: bool
    include: NotRequired[list[str]]
    where: NotRequired[str]


class ForeignKey(NamedTuple):
    name: str
    columns: list[str]
    target: TableName
    target_columns: list[str]


class Defaults(NamedTuple):
    """What completes the names in a view's SQL. An empty level is not known, and the reader is asked."""

    database: str = ""
    schema: str = ""
    #: sqlglot's name for the SQL, where that is not the extractor's.
    dialect: str = ""


@dataclass(slots=True)
class Table:
    name: TableName
    #: Such as `table`, `view`, `materialized_view` or `foreign_table`.
    kind: str = "table"
    description: str = ""
    columns: list[Column] = field(default_factory=list)
    primary_key: list[str] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    #: A view's query.
    sql: str = ""
    #: None takes each name in `sql` as it is written, and a bare one to lie beside the view. Otherwise it is looked up.
    defaults: Defaults | None = None
    #: What a view reads, where the server knows it. None has it parsed out of `sql`.
    reads: list[TableName] | None = None
    #: For `column_lineage`: all the columns, in order, of what it reads. Needed where `sql` has `*` or bare names.
    read_columns: dict[TableName, list[str]] = field(default_factory=dict)
    #: The columns that it uses of each table that it reads, where the server knows them.
    uses: dict[TableName, list[str]] = field(default_factory=dict)
    #: Those of `uses` that it takes only as part of a whole row, and can lose without breaking.
    unnamed: dict[TableName, list[str]] = field(default_factory=dict)
    #: Where an edge should go instead of to what is read, as to a partition's parent.
    reported_as: dict[TableName, TableName] = field(default_factory=dict)
    #: The users' functions that a view calls, and what `TablesExtractor` has found out about them.
    calls: Sequence[Call] = ()
    lineage: Lineage | None = None
    #: The users' functions in a table's defaults, checks, indexes and partition key. Each has its `signature`.
    needs: Sequence[Call] = ()
    #: The tables that it inherits from, each with the properties of the edge.
    parents: dict[TableName, dict[str, Any]] = field(default_factory=dict)
    #: `sql`, once `TablesExtractor.parse` has read it.
    query: Query | None = None
    #: Properties that only this service has. Empty ones are left out.
    extra: dict[str, Any] = field(default_factory=dict)
    #: What the server would not show, as the lineage of a view whose SQL is hidden.
    unknown: set[Unknown] = field(default_factory=set)
    #: Why `columns` lacks some or all of them. It ends a warning.
    why_columns_unknown: str = ""


@dataclass(frozen=True)
class Routine:
    name: TableName
    #: What tells it from others of its name, such as `(integer, text)`. It ends the URN.
    signature: str
    #: Such as `procedure`, `function` or `macro`.
    kind: str
    language: str
    #: None if the server hides it, or it is not in a language of SQL statements. Its lineage is then unknown.
    body: str | None
    description: str = ""
    parameters: Sequence[str] = ()
    #: The schemas in which it looks for a bare name, if it fixes them.
    search_path: Sequence[str] = ()
    #: The numbers of arguments that it accepts, where routines may share a name.
    takes: range | None = None
    #: Whether the server has a function of this name too, which a call without a schema may mean.
    has_builtin_namesake: bool = False
    #: Whether it hands SQL as text to a function that runs it.
    hides_tables: bool = False
    #: What the server knows that it uses and calls, beside what the body shows.
    uses: Mapping[TableName, Sequence[str]] = field(default_factory=dict)
    calls: Sequence[Call] = ()
    #: The name and the type of each column of its result. A result that is one value has no name.
    returns: Sequence[Sequence[str]] = ()
    #: `Frame` describes the rest.
    records: Mapping[str, TableName | None] = field(default_factory=dict)
    transitions: Mapping[str, TableName | None] = field(default_factory=dict)
    results: Sequence[str] | None = None
    result_table: TableName | None = None
    returns_last: bool = False

    def tables(self) -> list[TableName]:
        """Those that the server names."""
        return list(filter(None, [*self.uses, *self.records.values(), *self.transitions.values(), self.result_table]))


@dataclass(frozen=True, kw_only=True)
class Attached(Routine):
    """A `trigger`, a `rule` or a row `policy`, as its `kind` says."""

    table: TableName
    #: From `select`, `insert`, `update`, `delete` and `truncate`.
    events: Sequence[str]
    #: Where the edge should go instead of to `table`, as to a partition's parent.
    reported_on: TableName | None = None


class Span(NamedTuple):
    """The tables of one part: from `start`, up to but not including `stop`. None leaves that end open.

    It goes by name, so that a table which was replaced after planning is still found.
    """

    #: The database that holds them all; empty where parts cross databases.
    database: str
    start: TableName | None
    stop: TableName | None
    #: Those that it held when it was planned, for a reader that cannot list a span.
    names: list[TableName] | None = None

    @classmethod
    def of(cls, part: dict[str, Any]) -> "Span":
        start, stop = (part[end] and TableName(*part[end]) for end in ("start", "stop"))
        return cls(part["database"], start, stop, [TableName(*name) for name in part.get("names", ())] or None)

    def as_part(self) -> dict[str, Any]:
        ends = {"start": self.start and list(self.start), "stop": self.stop and list(self.stop)}
        return {"database": self.database, **ends} | ({"names": list(map(list, self.names))} if self.names else {})


def to_query(name: TableName) -> TableRef:
    return TableRef(name.database or None, name.schema or None, name.table)


def from_query(table: TableRef) -> TableName:
    return TableName(table.database or "", table.schema or "", table.name)
