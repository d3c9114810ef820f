"""Unity Catalog's system tables. The fake runs the extractor's SQL in DuckDB, translated by sqlglot."""

from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest

from meteor_tasks.extractors.lake.databricks import Databricks, warehouse
from meteor_tasks.plugin import Permanent, Transient, stamp
from meteor_tasks.testing import load, run_extractor
from tests.extractors.lake.support import by_name, targets
from tests.extractors.lake.test_databricks import TOKEN, FakeWorkspace, column
from tests.support.contract import check_extractor
from tests.support.servers import module

TABLE = "urn:databricks:test:table:"
ORDERS, USERS, IDS = "main.shop.orders", "main.shop.users", "main.reports.ids"
NOW = datetime.now(UTC).replace(microsecond=0)
END = "{0}_table_full_name TEXT, {0}_table_catalog TEXT, {0}_path TEXT, {0}_type TEXT"
EVENT = f"""entity_type TEXT, entity_id TEXT, event_time TIMESTAMP, event_date DATE, direct_access BOOLEAN,
    {END.format("source")}, {END.format("target")}"""
TAG = "catalog_name TEXT, schema_name TEXT, table_name TEXT, tag_name TEXT, tag_value TEXT"
SYSTEM = f"""CREATE TABLE table_lineage ({EVENT}); CREATE TABLE table_tags ({TAG});
    CREATE TABLE column_lineage ({EVENT}, source_column_name TEXT, target_column_name TEXT);
    CREATE TABLE column_tags ({TAG}, column_name TEXT);"""
STATEMENTS = "/api/2.0/sql/statements"


def end(place):
    if not place or "/" in place:
        return [None, None, place, place and "PATH"]
    return [place, place.split(".")[0], None, "VIEW" if place == IDS else "TABLE"]


class WithWarehouse(FakeWorkspace):
    """A statement is pending at first, and its result comes in chunks of two rows."""

    def __init__(self):
        super().__init__()
        self.db, self.results, self.cancelled = module("duckdb").connect(), [], []
        self.status, self.most_rows = {"state": "SUCCEEDED"}, 1000
        self.db.execute(SYSTEM)
        #: The pages of their listing.
        self.dashboards = [{"next_page_token": "1"}, {"dashboards": [{"dashboard_id": "d1", "display_name": "Sales"}]}]

    def insert(self, table, *row):
        self.db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def ran(self, by, source, target, *columns, days=1, direct=True):
        moment = (NOW - timedelta(days)).replace(tzinfo=None)
        event = [*(by.split() or [None, None]), moment, moment.date(), direct, *end(source), *end(target)]
        self.insert("table_lineage", *event)
        for pair in columns:
            self.insert("column_lineage", *event, *[*pair.split(), None][:2])

    def __call__(self, request):
        if request.path == "/api/2.0/lakeview/dashboards":
            return self.dashboards[int(request.query.get("page_token", 0))]
        if not request.path.startswith(STATEMENTS):
            return super().__call__(request)
        if request.path == STATEMENTS:
            return self._submit(request.json)
        id, *rest = request.path.removeprefix(f"{STATEMENTS}/").split("/")
        if rest == ["cancel"]:
            self.cancelled.append(id)
            return {}
        rows, at = self.results[int(id)], int(rest[-1]) if rest else 0
        given = rows[: self.most_rows]
        chunk = {"data_array": given[2 * at : 2 * at + 2]} if given else {}
        if 2 * at + 2 < len(given):
            chunk["next_chunk_internal_link"] = f"{STATEMENTS}/{id}/result/chunks/{at + 1}?row_offset={2 * at + 2}"
        whole = {"statement_id": id, "status": self.status, "manifest": {"truncated": given != rows}, "result": chunk}
        return chunk if rest else whole

    def _submit(self, body):
        if body["warehouse_id"] != "w1":
            return 403, {"error_code": "PERMISSION_DENIED", "message": "You do not have permission to use it."}
        sql = body["statement"].replace("system.access.", "").replace("system.information_schema.", "")
        sql = module("sqlglot").transpile(sql, "databricks", "duckdb")[0]
        rows = self.db.cursor().execute(sql, {it["name"]: it["value"] for it in body["parameters"]}).fetchall()
        self.results.append([[None if cell is None else str(cell) for cell in row] for row in rows])
        return {"statement_id": str(len(self.results) - 1), "status": {"state": "PENDING"}}


@pytest.fixture
def workspace(serve):
    fake = WithWarehouse()
    fake.config = {"host": serve(fake).url, "token": TOKEN, "warehouse_id": "w1"}
    return fake


def queries(workspace, **keys):
    outcome = run_extractor(Databricks, workspace.config | {"query_log": True} | keys)
    return {record.entity.name: record for record in outcome.records if record.entity.type == "query"}


def test_a_job_is_one_query_for_each_table_that_it_fills(workspace):
    workspace.ran("JOB 7", ORDERS, USERS, "id id", days=3)
    workspace.ran("JOB 7", ORDERS, USERS, "id id", "day id", days=2)
    workspace.ran("NOTEBOOK 8", IDS, USERS, "id id")
    workspace.ran("NOTEBOOK 8", ORDERS, USERS, "id id", direct=False)
    workspace.ran("", USERS, ORDERS, direct=None)
    # Too old, a view's definition, a read, a write of values, and a table that updates itself.
    workspace.ran("JOB 1", ORDERS, USERS, days=32)
    workspace.ran("JOB 2", ORDERS, IDS)
    workspace.ran("JOB 3", ORDERS, None)
    workspace.ran("JOB 4", None, USERS)
    workspace.ran("JOB 5", USERS, USERS)
    workspace.ran("DASHBOARD_V3 d1", USERS, None, "id")
    whole = workspace.config | {"query_log": True}
    outcome = check_extractor(Databricks, whole | {"part_size": 2}, secrets=[TOKEN], whole=whole)
    plain, job, notebook = [record for record in outcome.records if record.entity.type == "query"]
    assert (job.entity.name, plain.entity.name) == (f"job 7 into {USERS}", f"query into {ORDERS}")
    profile = {"last_used": stamp(NOW - timedelta(2))}
    assert job.entity.properties == {"database": "main", "run_by": "job", "run_by_id": "7", "profile": profile}
    assert [(edge.type, edge.target_urn, edge.properties) for edge in job.edges] == [
        ("derived_from", TABLE + ORDERS, {"columns": [{"name": "id", "into": TABLE + USERS, "from": ["day", "id"]}]}),
        ("generates", TABLE + USERS, {}),
    ]
    assert list(targets(notebook)) == [TABLE + IDS]
    assert (targets(plain), plain.unknown) == ({TABLE + USERS: {}}, ["column_lineage"])


def test_a_dashboard_is_derived_from_what_it_read(workspace):
    def dashboards():
        outcome = run_extractor(Databricks, workspace.config | {"query_log": True})
        return [it for it in outcome.records if it.entity.type == "dashboard"], outcome.warnings

    workspace.ran("DASHBOARD_V3 d1", IDS, None, "id", days=2)
    workspace.ran("DASHBOARD_V3 d1", ORDERS, None, "id", direct=False)
    workspace.ran("DBSQL_DASHBOARD old", USERS, None)
    workspace.ran("DBSQL_DASHBOARD old", "main.shop.dropped", None)
    workspace.ran("DASHBOARD_V3 others", "samples.tpch.nation", None)
    workspace.ran("NOTEBOOK 1", USERS, None)
    (sales, old), _ = dashboards()
    assert (sales.entity.name, sales.entity.properties["profile"]) == (
        "Sales",
        {"last_used": stamp(NOW - timedelta(2))},
    )
    assert (targets(sales), sales.unknown) == ({TABLE + IDS: {"columns": [{"name": "id", "from": ["id"]}]}}, [])
    assert (old.entity.name, targets(old), old.unknown) == ("dashboard old", {TABLE + USERS: {}}, ["lineage"])
    extractor, ctx = load(Databricks, workspace.config | {"query_log": True})
    assert extractor.covers(ctx, sales.entity.urn) and extractor.keeps_unseen_for(ctx, old.entity.urn) == timedelta(30)
    workspace.dashboards = [(403, {"message": "No entitlement."})]
    (sales, _), warnings = dashboards()
    assert sales.entity.name == "dashboard d1" and any("could not be listed" in it for it in warnings)


def test_by_default_no_warehouse_is_started(workspace):
    assert not run_extractor(Databricks, workspace.config).errors and not workspace.results


def test_paths_and_tables_that_are_gone_or_left_out(workspace):
    for source in ("s3://raw/events/day=1/a.json", "s3://raw/events/2026-01-02/", "/Volumes/main/shop/in/a.b.csv"):
        workspace.ran("JOB 1", source, USERS)
    workspace.ran("JOB 2", USERS, "abfss://raw@acct.dfs.core.windows.net/orders/")
    workspace.ran("JOB 3", "main.shop.dropped", USERS)
    workspace.ran("JOB 3", "samples.tpch.nation", USERS)
    workspace.ran("JOB 4", USERS, "main.shop.dropped")
    workspace.ran("JOB 5", USERS, "main.reports.parsed")
    load, export, partial = queries(workspace, exclude={"schemas": ["main.reports"]}).values()
    assert list(targets(load)) == ["urn:files:s3:table:raw/events"]
    assert load.entity.properties["paths"] == ["/Volumes/main/shop/in/a.b.csv"]
    assert export.edges[-1].target_urn == "urn:files:az:table:raw@acct/orders"
    assert list(targets(partial)) == [TABLE + "samples.tpch.nation"] and "lineage" in partial.unknown


@pytest.mark.parametrize("limit", ["rows", "bytes"])
def test_a_large_result_is_read_to_its_end(workspace, monkeypatch, limit):
    for job in range(7):
        workspace.ran(f"JOB {job}", ORDERS, USERS, "id id", "day id")
    whole = queries(workspace)
    monkeypatch.setattr(*((warehouse, "_ROWS") if limit == "rows" else (workspace, "most_rows")), 3)
    workspace.results.clear()
    assert queries(workspace) == whole and len(whole) == 7 and len(workspace.results) == 9


def test_usage_and_tags(workspace):
    workspace.tables[USERS]["columns"] = [column("Email", "string", 0), column("id", "long", 1)]
    workspace.ran("JOB 1", ORDERS, USERS, days=2)
    workspace.ran("", ORDERS, None, direct=False)
    workspace.insert("table_tags", *USERS.split("."), "certified", "")
    workspace.insert("column_tags", *USERS.split("."), "pii", "email", "email")
    records = by_name(run_extractor(Databricks, workspace.config | {"usage": True, "tags": True, "part_size": 2}))
    orders, users = records["orders"].entity.properties, records["users"].entity.properties
    assert (orders["profile"]["usage_count"], orders["profile"]["last_used"]) == (2, stamp(NOW - timedelta(1)))
    assert users["profile"] == {"usage_count": 0} and "tags" not in orders
    assert [it.get("tags") for it in (users, *users["columns"])] == [["certified"], ["pii.email"], None]


def test_what_may_not_be_read_names_the_grant(workspace):
    with pytest.raises(Permanent, match="CAN USE on that warehouse"):
        queries(workspace, warehouse_id="other")
    error = {"error_code": "BAD_REQUEST", "message": "[INSUFFICIENT_PERMISSIONS] Insufficient privileges"}
    workspace.status = {"state": "FAILED", "sql_state": "42501", "error": error}
    for key in ("query_log", "tags"):
        with pytest.raises(Permanent, match="needs USE CATALOG on system"):
            run_extractor(Databricks, workspace.config | {key: True})
    outcome = run_extractor(Databricks, workspace.config | {"usage": True})
    assert any("SELECT on system.access" in it for it in outcome.warnings) and "usage_count" not in str(outcome.records)
    assert list(Databricks.Config().validate({"host": "https://example.com", "usage": True})) == ["usage"]


def test_a_query_that_is_too_slow_is_cancelled(workspace):
    workspace.status = {"state": "RUNNING"}
    with pytest.raises(Transient, match="raise query_timeout"):
        queries(workspace, query_timeout="50ms")
    assert workspace.cancelled == ["0"]


def test_a_service_principal_of_entra(workspace, serve):
    entra = serve(lambda _: {"access_token": TOKEN, "expires_in": 3600})
    login = {"tenant_id": "tenant", "client_id": "app", "client_secret": "entra-secret", "login_url": entra.url}
    assert "orders" in by_name(run_extractor(Databricks, {"host": workspace.config["host"], **login}))
    form = parse_qs(entra.requests[0].body.decode())
    assert (entra.requests[0].path, form["client_secret"]) == ("/tenant/oauth2/v2.0/token", ["entra-secret"])
    assert form["scope"] == ["2ff814a6-3304-4ab8-85cb-cd0e6f879c1d/.default"]
