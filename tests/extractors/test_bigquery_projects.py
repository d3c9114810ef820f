"""Several projects in one recipe, date shards, and tables that are copies or lie in a bucket."""

from meteor_tasks.extractors.bigquery import BigQuery
from meteor_tasks.testing import run_removals
from tests.extractors.fake_bigquery import error, field
from tests.extractors.test_bigquery_jobs import PREFIX, collect, fake, flows, profiles  # noqa: F401

FAR = "urn:bigquery:far:table:far:"
ID = [field("id", "STRING")]


def ends(record):
    return {edge.target_urn.removeprefix(PREFIX): edge.properties for edge in record.edges}


def test_several_projects_with_their_logs(fake):  # noqa: F811
    fake.add("far.sales.orders", ID)
    fake.add("far.hr.pay", ID)
    fake.ran("INSERT orders SELECT id FROM shop.sales.users", "INSERT", reads=["sales.users"], log="far.us")
    fake.ran("SELECT 1", reads=["far.sales.orders"])
    keys = {"project_ids": ["shop", "far"], "query_log": True, "usage": True}
    outcome = collect(fake, **keys, part_size=2)
    assert flows(outcome) == [["sales.users", f"{FAR}sales.orders"]] and not outcome.errors
    counts = {name: it["usage_count"] for name, it in profiles(outcome).items() if it.get("usage_count")}
    assert counts == {"sales.users": 1, f"{FAR}sales.orders": 1}
    assert {job["jobReference"]["projectId"] for job in fake.jobs.values()} == {"shop"}
    assert list(collect(fake, project_ids=["far"], exclude={"datasets": ["hr"]}).by_urn) == [f"{FAR}sales.orders"]


def test_a_closed_project_is_named_and_loses_nothing(fake):  # noqa: F811
    fake.add("far.d.t", ID)
    config = fake.config | {"project_ids": ["shop", "far"]}
    before = collect(fake, **config)
    fake.fault = lambda request: "/projects/far/" in request.path and error(403, "accessDenied")
    outcome = collect(fake, **config)
    assert len(outcome.records) == 5 and outcome.errors[0].startswith("project far: cannot list")
    fake.fault = lambda request: None
    fake.datasets["far", "d"].clear()
    assert run_removals(BigQuery, config, before) == ([f"{FAR}d.t"], {})


def test_shards_are_one_table_and_one_request(fake):  # noqa: F811
    for day in range(1, 29):
        fake.add(f"web.events_202602{day:02}", ID + [field("new", "STRING")] * (day == 28), numRows="5")
    for name in ("events_intraday_20260301", "order_12345678", "id_120260101"):
        fake.add(f"web.{name}", ID)
    sql = "SELECT id FROM `web.events_2026*` UNION ALL SELECT id FROM web.events_20260203"
    fake.add("web.recent", ID, view={"query": sql, "useLegacySql": False})
    keys = {"include": {"datasets": ["web"]}}
    before = collect(fake, **keys)
    fake.requests.clear()
    keys["group_shards"] = True
    found = {record.entity.name: record for record in collect(fake, **keys).records}
    assert list(found) == ["events_*", "events_intraday_*", "id_120260101", "order_12345678", "recent"]
    # One more is for the columns of the shard that the view names.
    assert sum("/tables/" in request.path for request in fake.requests) == 5 + 1
    events = found["events_*"].entity.properties
    assert [column["name"] for column in events["columns"]] == ["id", "new"]
    assert events["profile"] == {"shard_count": 28, "first_shard": "events_20260201", "last_shard": "events_20260228"}
    assert list(ends(found["recent"])) == ["web.events_*"]
    removed, kept = run_removals(BigQuery, fake.config | keys, before)
    assert (len(removed), kept) == (29, {})


def test_queries_and_usage_go_to_the_group(fake):  # noqa: F811
    fake.add("web.events_20260101", ID)
    fake.ran("INSERT web.events_20260101 SELECT id FROM sales.users", "INSERT")
    for read in ("web.events_20260101", "web.events_2026*", "web.events_*", "web.events_1"):
        fake.ran("SELECT 1", reads=[read])
    outcome = collect(fake, group_shards=True, query_log=True, usage=True)
    assert flows(outcome) == [["sales.users", "web.events_*"]]
    assert outcome.records[-1].edges[0].properties["columns"][0]["into"] == PREFIX + "web.events_*"
    assert profiles(outcome)["web.events_*"]["usage_count"] == 3


def test_snapshots_clones_and_external_tables(fake):  # noqa: F811
    base = {"baseTableReference": {"projectId": "shop", "datasetId": "sales", "tableId": "users"}}
    fake.add("x.clone", [*ID, field("added", "STRING")], cloneDefinition=base)
    fake.add("x.snapshot", ID, type="SNAPSHOT", snapshotDefinition=base)
    uris = ["gs://b/events/*.gz", "gs://b/events/day=1/*", "gs://b/ice/metadata/3.metadata.json", "https://a.example/b"]
    fake.add("x.lake", ID, type="EXTERNAL", externalDataConfiguration={"sourceUris": uris})
    clone, lake, snapshot = collect(fake, column_lineage=True).records[-3:]
    same = {"columns": [{"name": "id", "from": ["id"]}], "uses": ["id"], "unnamed": ["id"], "is_copy": True}
    assert ends(clone) == ends(snapshot) == {"sales.users": same}
    assert list(ends(lake)) == ["urn:files:gs:table:b/events", "urn:files:gs:table:b/ice"]
    assert not collect(fake, link_files=False).records[-2].edges


def test_a_table_that_is_built_aside_and_renamed(fake):  # noqa: F811
    fake.ran("CREATE TABLE mart.next LIKE mart.daily", "CREATE_TABLE", days=3)
    fake.ran("INSERT mart.next (id) SELECT id FROM sales.users", "INSERT", days=2)
    fake.ran("ALTER TABLE mart.next RENAME TO daily", "ALTER_TABLE")
    assert flows(collect(fake, query_log=True)) == [["sales.users", "mart.daily"]]
