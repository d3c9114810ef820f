"""The helper that a tool's extractor gets while it reads one dashboard, or one chart that is on none."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.dashboards.inputs import Use, Used
from meteor_tasks.plugin.dashboards.model import Chart
from meteor_tasks.plugin.http import HttpClient, JsonObject, Memo
from meteor_tasks.plugin.lineage import TableRef, ToolConnection, Warehouses

if TYPE_CHECKING:
    from meteor_tasks.plugin.dashboards.tracing import ChartQuery

T = TypeVar("T")
P = ParamSpec("P")

#: In place of a status, for a request that got no usable reply.
_FAILED = 0

#: Put it in SQL as the table of a subquery that the tool fills in, and whose own tables you link yourself.
SUBQUERY = "__subquery__"

#: Given a table as SQL names it: the table as the server spells it, and all its columns if the tool knows them.
Describe = Callable[[TableRef], tuple[TableRef, Sequence[str]]]


class Uncertain(Exception):
    """Ends a search for the columns that a chart uses, when one of them cannot be known."""


@dataclass
class Reading:
    """Its methods report whatever they cannot find or name, and then mark the dashboard's lineage unknown."""

    ctx: Context
    api: HttpClient
    #: The URN of the dashboard or the chart.
    urn: str
    #: Whether the recipe has `column_lineage`. Without it, ask the server for nothing that only columns need.
    wants_columns: bool
    #: Shared by the dashboards of a part.
    memo: Memo
    warehouses: Warehouses
    _refusal: Callable[[str], str]
    #: Whether a refusal fails the run. Behind a chart that is on no dashboard, it is only a warning.
    is_required: bool = True
    #: Whether something behind it was hidden or not understood, so that it may read more tables than were found.
    is_lineage_unknown: bool = False
    #: The tables that have been linked, and their columns.
    used: Used = field(default_factory=Used)
    _queries: dict[tuple[str, str], "ChartQuery"] = field(default_factory=dict)

    def of(self, urn: str) -> "Reading":
        """A new one, for another dashboard or chart of the same part."""
        return replace(self, urn=urn, is_lineage_unknown=False, used=Used(), _queries={})

    def chart(self, read: Callable[Concatenate["Reading", P], Chart], *args: P.args, **kwargs: P.kwargs) -> Chart:
        """Call `read` with a reading of its own, so that the chart gets the `uses` of what it alone links."""
        own = replace(self, is_lineage_unknown=False, used=Used())
        chart = read(own, *args, **kwargs)
        self.is_lineage_unknown |= own.is_lineage_unknown
        self.used.add(own.used)
        if not self.wants_columns or own.is_lineage_unknown:
            return chart
        uses = own.used.uses
        return replace(chart, uses={urn: uses[urn] for urn in chart.upstreams if urn in uses})

    def find(self, path: str) -> JsonObject | None:
        """Fetch something that only this dashboard needs. Returns None if it is gone or forbidden. Forbidden fails the
        run.
        """
        return self.report(path, *self._get(path, dict))

    def find_shared(self, path: str, keep: Callable[[Any], T]) -> T | None:
        """As `find`, for what many dashboards need. The part remembers what `keep` makes of the reply."""
        return self.report(path, *self._get_shared(path, keep))

    def try_shared(self, path: str, keep: Callable[[Any], T]) -> T | None:
        """As `find_shared`, for optional data that the account may lack permission to read. A refusal is
        not reported.
        """
        return self._get_shared(path, keep)[1]

    def report(self, path: str, status: int, found: T | None) -> T | None:
        """Handle a reply as `find` does, for a request that you made yourself."""
        if status == 403 and not self.is_required:
            self.ctx.warn(f"{path}, for {self.urn}: {self._refusal(path)}")
        elif status == 403:
            self.ctx.skip(f"{path}, for {self.urn}", self._refusal(path))
        elif status == 404:
            self.ctx.warn(f"{path}, for {self.urn}, is gone or hidden from this account")
        elif status == 200 and found is None:
            self.ctx.skip(f"{path}, for {self.urn}", "the server's reply is empty")
        self.is_lineage_unknown |= found is None
        return found

    def link(self, connection: ToolConnection, table: TableRef, uses: Iterable[str] | None = None) -> list[str]:
        """The table's URN, if it has one. `uses` are all the columns of it that a chart uses, if they are known."""
        links = self.warehouses.link(connection, table)
        self.is_lineage_unknown |= not links.is_complete
        self.use(links.urns, uses)
        return links.urns

    def link_sql(
        self,
        connection: ToolConnection,
        sql: str,
        label: str,
        *,
        shown: Collection[str] | None = None,
        describe: Describe = lambda table: (table, ()),
        templates_are_values: bool = False,
    ) -> list[str]:
        """The URNs of the tables that a query reads. `label` names the query in warnings: `card 7`.

        `shown` are the columns of its result that a chart uses, if not all. It decides what a `*` uses.
        `templates_are_values` says that `TEMPLATED` never stands for a column.
        """
        query = self._parsed(self.warehouses.dialect(connection), sql, label)
        self.is_lineage_unknown |= "lineage" in query.unknown
        if query.may_join_by_template():
            self.count_unknown("queries may read more tables than were found: a template follows a table")
        tables = self.warehouses.tables_of(connection, query)
        described = {written: describe(table) for written, table in tables.items() if table.name.lower() != SUBQUERY}
        uses: dict[TableRef, set[str]] = {}
        if described and self.wants_columns and (templates_are_values or not query.has_template()):
            uses = query.uses({written: columns for written, (_, columns) in described.items()}, shown)
        urns = [self.link(connection, table, uses.get(written)) for written, (table, _) in described.items()]
        return list(dict.fromkeys(urn for each in urns for urn in each))

    def columns_in(self, connection: ToolConnection, expression: str) -> set[str] | None:
        """The columns that an expression over one table names. None unless that is certain."""
        from meteor_tasks.plugin.dashboards.tracing import ChartQuery

        sql = f"SELECT {expression}\nFROM {SUBQUERY}"
        query = ChartQuery(None, self.urn, sql, self.warehouses.dialect(connection))
        if len(query.tables) != 1 or query.unknown or query.has_template():
            return None
        return query.uses({}, None).get(query.tables[0])

    def use(self, urns: Collection[str], columns: Iterable[str] | None) -> None:
        """Add to the columns that the dashboard uses of these tables. None says that they cannot all be known."""
        (self.used.doubtful if columns is None else self.used.tables).update(urns)
        self.used.values.update(Use(urn, name) for name in columns or () for urn in urns)

    def count_unknown(self, words: str) -> None:
        """Mark the lineage unknown, and add one to the run's warning that has these words."""
        self.is_lineage_unknown = True
        self.ctx.warn_count(words)

    def _parsed(self, dialect: str, sql: str, label: str) -> "ChartQuery":
        """Parse each query once per dashboard, so that a query behind several charts gives one warning."""
        from meteor_tasks.plugin.dashboards.tracing import ChartQuery

        if (dialect, sql) not in self._queries:
            self._queries[dialect, sql] = ChartQuery(self.ctx, self.urn, sql, dialect, label=label)
        return self._queries[dialect, sql]

    def _get_shared(self, path: str, keep: Callable[[Any], T]) -> tuple[int, T | None]:
        """A failure is reported once and remembered, so the dashboards are still delivered and do not each
        ask again.
        """

        def get() -> tuple[int, T | None]:
            with self.api.or_skip(path):
                return self._get(path, keep)
            return _FAILED, None

        status, found = self.memo.get(path, get)
        self.is_lineage_unknown |= status == _FAILED
        return status, found

    def _get(self, path: str, keep: Callable[[Any], T]) -> tuple[int, T | None]:
        reply = self.api.request("GET", path, ok=(200, 403, 404))
        body = reply.json() if reply.status == 200 else None
        return reply.status, None if body in (None, {}) else keep(body)


def only(*keys: str) -> Callable[[JsonObject], JsonObject]:
    """A `keep` for `find_shared`."""
    return lambda body: {key: body.get(key) for key in keys}
