"""`tableau` on a fake site. Half the workbooks use a published data source, and a tenth have custom SQL."""

from contextlib import contextmanager

from benchmarks.plugins.rows import over_http, plugin_row, to_file
from tests.extractors import fake_tableau as fake
from tests.support.project import plugin
from tests.support.web import web_server


class _Site(fake.FakeTableau):
    def __init__(self, workbooks):
        super().__init__()
        self.published = [fake.published(f"p{n}", *_contents(f"p{n}", n)) for n in range(workbooks // 10)]
        self.workbooks = [self._workbook(n) for n in range(workbooks)]

    def _workbook(self, n):
        id, used = f"w{n}", {f"Sheet{s}": [f"c{(n + s * k) % 20}" for k in range(4)] + ["m3"] for s in range(6)}
        book = fake.workbook_on(id, self.published[n % len(self.published)], **used)
        if n % 2:
            return book
        tables, fields = _contents(f"e{id}", n)
        if n % 10 == 0:
            names = [f"c{c}" for c in range(20)]
            sql = f"SELECT {', '.join(names)} FROM t{n} WHERE day > <Parameters.Day>"
            self.custom_sql.append(fake.custom_sql(id, sql, names, *tables))
            fields[:20] = [fake.column(f"e{id}/{it}", id, it, "CustomSQLTable") for it in names]
        own = {"embedded": [fake.source(f"e{id}", tables, fields)], "upstreamTables": tables}
        return book | own | {"upstreamDatasources": []}


def _contents(id, n):
    fields = [fake.column(f"{id}/c{c}", f"t{n}", f"c{c}") for c in range(20 + n % 30)]
    fields += [fake.calculated(f"{id}/m{m}", f"SUM([c{m}]) / 100" + f" + [m{m - 1}]" * bool(m)) for m in range(5)]
    return [fake.table(f"t{n}", f"[public].[t{n}]", "public")], fields


def tableau(rig):
    @contextmanager
    def sides(workbooks):
        with web_server(_Site(workbooks)) as server:
            # The floor sends the same headers again, so the session must outlast the run.
            login = {"host": server.url, "version": "3.12", "auth_token": "given-s3cret"}
            source = plugin("tableau", **login, warehouses=[{"service": "postgres", "scope": "prod"}])
            yield over_http(rig, server, to_file(rig, source, workbooks + workbooks // 10 + 1))

    yield plugin_row(rig, "`tableau`, {:,} workbooks", 20, sides)
