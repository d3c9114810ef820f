import json
from urllib.parse import unquote

import pytest
from marshmallow import ValidationError

from meteor_tasks.extractors.lake.databricks import Databricks
from meteor_tasks.plugin import Permanent, chunks
from meteor_tasks.testing import run_extractor, run_removals
from tests.extractors.lake.support import by_name, judge, targets, types
from tests.support.contract import check_extractor
from tests.support.project import FILE, plugin

URN = "urn:databricks:test:"
TOKEN = "dapi-hidden-token"


class WithoutLog(Databricks):
    """For the contract on a workspace that has no SQL warehouse."""

    entities = {kind: urn for kind, urn in Databricks.entities.items() if kind not in ("query", "dashboard")}
    edges = {kind: ends for kind, ends in Databricks.edges.items() if kind != "generates"}


def column(name, kind, position, text="bigint", **more):
    spec = {"name": name, "type": kind, "nullable": True, "metadata": {}}
    return {"name": name, "type_text": text, "type_json": json.dumps(spec), "position": position, **more}


def sample_tables():
    id = column("id", "long", 0, nullable=False, comment="The key")
    address = {"type": "struct", "fields": [{"name": "city", "type": "string", "metadata": {"comment": "Where"}}]}
    key = {"name": "fk", "child_columns": ["id"], "parent_table": "main.shop.users", "parent_columns": ["id"]}
    return {
        "main.shop.orders": {
            "table_type": "EXTERNAL",
            "data_source_format": "DELTA",
            "storage_location": "abfss://raw@acct.dfs.core.windows.net/orders",
            "comment": "All orders",
            "owner": "ann@example.com",
            "created_at": 1767225600000,
            "updated_at": 1767312000000,
            "properties": {"spark.sql.statistics.numRows": "12"},
            "columns": [
                {"name": "day", "type_text": "DATE", "position": 2, "partition_index": 0},
                column("to", address, 1, "struct<... 1 more fields>"),
                id,
            ],
            "table_constraints": [
                {"primary_key_constraint": {"name": "pk", "child_columns": ["id"]}},
                {"foreign_key_constraint": key},
            ],
        },
        "main.shop.users": {"table_type": "MANAGED", "storage_location": "s3://m/1", "owner": "data", "columns": [id]},
        "main.reports.ids": {
            "table_type": "VIEW",
            "owner": "data",
            "columns": [id],
            "view_definition": "SELECT id FROM shop.orders",
            "view_dependencies": {"dependencies": [{"table": {"table_full_name": "main.shop.orders"}}]},
        },
        "main.reports.parsed": {
            "table_type": "VIEW",
            "columns": [id],
            "view_definition": "SELECT * FROM ids",
            "view_dependencies": {"dependencies": []},
        },
        "main.reports.browsed#1": {"table_type": "VIEW", "browse_only": True},
        "main.information_schema.tables": {"table_type": "VIEW"},
        "main.shop.__materialization_mat_96ea77da_users_1": {"table_type": "MANAGED", "owner": "pipelines"},
        "main.shop.event_log_96ea77da_1111_2222_3333_444455556666": {"table_type": "MANAGED"},
        "samples.tpch.nation": {"table_type": "MANAGED"},
        "system.access.audit": {"table_type": "MANAGED"},
    }


class FakeWorkspace:
    """Gives an empty page before each page of items, and leaves out an empty list, as Databricks may."""

    def __init__(self):
        self.tables, self.hidden, self.closed, self.replies = sample_tables(), set(), set(), []
        self.page_size = 1

    def __call__(self, request):
        if request.path == "/oidc/v1/token":
            return {"access_token": TOKEN, "expires_in": 3600}
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 403, {"error_code": 403, "message": "Invalid access token."}
        what, _, name = unquote(request.path).removeprefix("/api/2.1/unity-catalog/").partition("/")
        parent = [request.query[key] for key in ("catalog_name", "schema_name") if key in request.query]
        if name in self.hidden or ".".join(parent) in self.closed:
            return 403, {"error_code": "PERMISSION_DENIED", "message": f"User may not use '{name or parent}'"}
        if name and name not in self.tables:
            return 404, {"error_code": "TABLE_DOES_NOT_EXIST", "message": f"Table '{name}' does not exist."}
        if name:
            self.replies.append(("TableInfo", self.tables[name]))
            return self.tables[name]
        paths = [(full.split("."), it) for full, it in self.tables.items() if full not in self.hidden]
        found = {path[len(parent)]: it for path, it in paths if path[: len(parent)] == parent}
        items = [{"name": name} | {key: it[key] for key in it.keys() & {"owner"}} for name, it in found.items()]
        at, pages = int(request.query.get("page_token", 0)), list(chunks(items, self.page_size))
        page = {what: pages[at // 2]} if at % 2 else {}
        page |= {"next_page_token": str(at + 1)} if at + 1 < 2 * len(pages) else {}
        self.replies.append((f"List{what.title()}Response", page))
        return page


@pytest.fixture
def workspace(serve):
    fake = FakeWorkspace()
    fake.server = serve(fake)
    fake.config = {"host": f"{fake.server.url}/?o=123", "token": TOKEN}
    return fake


def test_the_contract(workspace):
    config = workspace.config | {"column_lineage": True}
    outcome = check_extractor(WithoutLog, config | {"part_size": 1}, secrets=[TOKEN], whole=config)
    records = by_name(outcome)
    assert list(records) == ["browsed#1", "ids", "parsed", "orders", "users", "ann@example.com", "data"]
    orders = records["orders"].entity.properties
    assert list(types(orders).items()) == [("id", "bigint"), ("to", "struct<city:string>"), ("day", "date")]
    assert (orders["columns"][0]["is_nullable"], orders["columns"][1]["columns"][0]["description"]) == (False, "Where")
    assert [orders[key] for key in ("primary_key", "partition_keys", "format", "create_time", "profile")] == [
        *(["id"], ["day"], "delta", "2026-01-01T00:00:00Z"),
        {"total_rows": 12, "last_altered": "2026-01-02T00:00:00Z"},
    ]
    assert [(edge.type, edge.target_urn) for edge in records["orders"].edges] == [
        ("references", URN + "table:main.shop.users"),
        ("derived_from", "urn:files:az:table:raw@acct/orders"),
        ("owned_by", URN + "user:ann@example.com"),
    ]
    assert [edge.target_urn for edge in records["users"].edges] == [records["data"].entity.urn] == [URN + "group:data"]
    assert records["ann@example.com"].entity.properties == {"email": "ann@example.com"}
    traced = {"columns": [{"name": "id", "from": ["id"]}], "uses": ["id"]}
    assert targets(records["ids"]) == {URN + "table:main.shop.orders": traced}
    assert targets(records["parsed"]) == {URN + "table:main.reports.ids": traced}
    assert records["browsed#1"].unknown == ["columns", "lineage"]


def test_the_fake_fits_the_makers_description(workspace):
    run_extractor(Databricks, workspace.config)
    assert len({schema for schema, _ in workspace.replies}) == 4
    for schema, reply in workspace.replies:
        judge("unity-catalog.yaml", schema, reply)


def test_meteor_runs_it_as_a_service_principal(workspace, project):
    login = {"host": workspace.server.url, "client_id": "app", "client_secret": "oauth-secret"}
    project.run(project.recipe(plugin("databricks", **login, include={"databases": ["system"]}), [FILE])).ok()
    assert project.names() == ["audit"]
    assert workspace.server.requests[0].body == b"grant_type=client_credentials&scope=all-apis"


def test_unseen_is_not_gone(workspace):
    workspace.tables["unbound.s.t"] = {}
    before = run_extractor(Databricks, workspace.config)
    del workspace.tables["main.shop.users"], workspace.tables["unbound.s.t"]
    workspace.tables["main.shop.new"] = {}
    workspace.hidden = {"main.shop.orders"}
    removed, kept = run_removals(Databricks, workspace.config, before)
    assert removed == [URN + "table:main.shop.users"]
    assert set(kept) == {URN + it for it in ("table:main.shop.orders", "table:unbound.s.t", "user:ann@example.com")}
    assert "grant the account BROWSE" in kept[URN + "table:main.shop.orders"]
    workspace.closed = {"main.reports"}
    assert run_removals(Databricks, workspace.config, before)[0] == removed


def test_a_closed_catalog_is_a_warning_whatever_its_name(workspace):
    workspace.tables["tokenized_pii.s.t"] = {}
    workspace.closed = {"tokenized_pii"}
    outcome = run_extractor(Databricks, workspace.config)
    assert outcome.errors == [] and "orders" in by_name(outcome)
    assert outcome.warnings[0].startswith("database tokenized_pii was not read")


def test_a_token_that_is_refused_during_the_run_is_not_taken_for_closed_catalogs(workspace, serve):
    def answer(request):
        refusal = 403, {"error_code": "PERMISSION_DENIED", "message": "No."}
        return refusal if any("/schemas" in it.path for it in server.requests) else workspace(request)

    server = serve(answer)
    with pytest.raises(Permanent, match="check the credentials"):
        run_extractor(Databricks, workspace.config | {"host": server.url})


def test_samples_and_a_pipelines_own_tables_are_read_when_included(workspace):
    workspace.tables["main.shop.event_log_2026"] = {}
    assert "event_log_2026" in by_name(run_extractor(Databricks, workspace.config))
    include = {"databases": ["main", "samples"], "tables": ["*", "__materialization_mat_*"]}
    names = set(by_name(run_extractor(Databricks, workspace.config | {"include": include})))
    assert {"nation", "__materialization_mat_96ea77da_users_1"} <= names
    assert not any(name.startswith("event_log_96") for name in names)


def test_an_owner_goes_with_its_last_table(workspace):
    before = run_extractor(Databricks, workspace.config)
    del workspace.tables["main.shop.orders"]
    gone = [URN + "table:main.shop.orders", URN + "user:ann@example.com"]
    assert run_removals(Databricks, workspace.config, before) == (gone, {})


def test_a_bad_token_and_a_wrong_host_are_not_taken_for_an_empty_catalog(workspace, serve):
    with pytest.raises(Permanent, match=r"Invalid access token.*check the credentials"):
        run_extractor(Databricks, workspace.config | {"token": "wrong-token"})
    with pytest.raises(Permanent, match="answered 404"):
        run_extractor(Databricks, {"host": serve(lambda _: (404, b"<html>")).url})
    with pytest.raises(ValidationError, match="must be given together"):
        Databricks.Config().load({"host": "https://example.com", "client_id": "app"})
