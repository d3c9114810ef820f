import json
import threading
from collections import Counter
from contextlib import closing

import pytest

from meteor_tasks.extractors.bigquery import BigQuery
from meteor_tasks.plugin import NOTHING_FOUND, ConfigError, Permanent
from meteor_tasks.plugin.lineage import TableRef
from meteor_tasks.recipe.loader import load_recipe
from meteor_tasks.testing import load, run_extractor, run_removals, work_of
from tests.extractors.fake_bigquery import TOKEN, error, fake_bigquery, field, private_key, service_account, serving
from tests.support.contract import check_extractor
from tests.support.servers import free_port, module
from tests.support.stall import stalling

PREFIX = "urn:bigquery:shop:table:shop:"
TAXONOMY = "projects/shop/locations/eu/taxonomies/1"
TAG = f"{TAXONOMY}/policyTags/2"
ID, TOTAL = field("id", "INT64", mode="REQUIRED"), field("total", "NUMERIC", description="With tax.")
EMAIL = field("email", "STRING", policyTags={"names": [TAG]})


def view(sql, legacy=False):
    return {"query": sql, "useLegacySql": legacy}


@pytest.fixture
def fake():
    module("google.cloud.bigquery")
    with serving() as fake:
        fake.display_names = {TAXONOMY: "Privacy", TAG: "Contact"}
        key = {
            "name": "buyer",
            "referencedTable": {"projectId": "shop", "datasetId": "crm", "tableId": "users"},
            "columnReferences": [{"referencingColumn": "id", "referencedColumn": "id"}],
        }
        fake.add(
            "sales.orders",
            [ID, TOTAL, field("lines", "RECORD", mode="REPEATED", fields=[EMAIL])],
            description="Each sale.",
            labels={"team": "sales"},
            numRows=str(2**60 + 1),
            creationTime="1700000000999",
            lastModifiedTime="1700000060000",
            timePartitioning={"type": "DAY", "expirationMs": "86400000"},
            requirePartitionFilter=True,
            clustering={"fields": ["id"]},
            tableConstraints={"primaryKey": {"columns": ["id"]}, "foreignKeys": [key]},
        )
        fake.add("sales.daily", [ID, TOTAL], view=view("SELECT * EXCEPT (lines) FROM sales.orders"))
        fake.add("crm.users", [ID, EMAIL], rows=[{"id": "1", "email": "hidden@example.com"}], labels={"tmp": ""})
        yield fake


def collect(fake, **keys):
    return run_extractor(BigQuery, {**fake.config, **keys})


def names(outcome):
    return [record.entity.urn.removeprefix(PREFIX) for record in outcome.records]


def properties(outcome, name):
    return outcome.by_urn[PREFIX + name].entity.properties


def targets(outcome, name):
    return [edge.target_urn.removeprefix(PREFIX) for edge in outcome.by_urn[PREFIX + name].edges]


def paths(fake):
    return [request.path.removeprefix("/bigquery/v2/projects/shop") for request in fake.requests]


def failing(suffix, reply):
    return lambda request: reply if request.path.endswith(suffix) else None


def test_keeps_the_contract(fake):
    secrets = [fake.config["service_account_base64"], private_key(), private_key().splitlines()[3]]
    types = {"entities": {"table": ""}, "edges": {"derived_from": "", "references": ""}, "__doc__": BigQuery.__doc__}
    without_log = type("BigQuery", (BigQuery,), types)
    outcome = check_extractor(without_log, {**fake.config, "part_size": "2"}, secrets=secrets, whole=fake.config)
    assert names(outcome) == ["crm.users", "sales.daily", "sales.orders"]
    assert outcome.ctx.mask(TOKEN) == "***"


def test_a_table_has_meteors_properties(fake):
    record = collect(fake).by_urn[PREFIX + "sales.orders"]
    nullable = {"is_nullable": True, "mode": "NULLABLE"}
    email = {"name": "email", "data_type": "STRING", **nullable, "policy_tags": [f"Privacy:Contact:{TAG}"]}
    assert (record.entity.name, record.entity.description, record.entity.source) == ("orders", "Each sale.", "bigquery")
    assert record.entity.properties == {
        "full_qualified_name": "shop:sales.orders",
        "dataset": "sales",
        "project": "shop",
        "type": "TABLE",
        "partition_data": {
            "require_partition_filter": True,
            "partition_field": "_PARTITIONTIME",
            "time_partition": {"partition_by": "DAY", "partition_expire_seconds": 86400},
        },
        "clustering_fields": ["id"],
        "primary_key": ["id"],
        "labels": {"team": "sales"},
        "create_time": "2023-11-14T22:13:20Z",
        "update_time": "2023-11-14T22:14:20Z",
        "profile": {"total_rows": 2**60 + 1, "last_modified": "2023-11-14T22:14:20Z"},
        "columns": [
            {"name": "id", "data_type": "INTEGER", "is_nullable": False, "mode": "REQUIRED"},
            {"name": "total", "data_type": "NUMERIC", **nullable, "description": "With tax."},
            {"name": "lines", "data_type": "RECORD", "is_nullable": False, "mode": "REPEATED", "columns": [email]},
        ],
    }
    key = {"name": "buyer", "columns": ["id"], "target_columns": ["id"]}
    assert [(e.type, e.target_urn, e.properties) for e in record.edges] == [
        ("references", PREFIX + "crm.users", {"foreign_keys": [key]})
    ]


def test_range_partitions_materialized_views_and_unusual_names(fake):
    fake.add("x.étudiant 01", rangePartitioning={"field": "id", "range": {"start": "0", "end": "9", "interval": "3"}})
    fake.add("x.m", type="MATERIALIZED_VIEW", materializedView={"query": "SELECT 1 FROM `x.étudiant 01`"})
    outcome = collect(fake)
    assert properties(outcome, "x.étudiant 01")["partition_data"]["range_partition"] == {
        "start": 0,
        "end": 9,
        "interval": 3,
    }
    assert properties(outcome, "x.m")["sql"].startswith("SELECT 1")
    assert targets(outcome, "x.m") == ["x.étudiant 01"]


def test_by_default_a_table_costs_one_request_and_no_row_is_read(fake):
    collect(fake)
    assert Counter(paths(fake)) == {
        "/token": 2,
        "/datasets": 1,
        **{f"/datasets/{path}": 1 for path in ("crm/tables", "sales/tables", "crm/tables/users")},
        **{f"/datasets/sales/tables/{name}": 1 for name in ("orders", "daily")},
        **{f"/v1/{name}": 1 for name in (TAXONOMY, TAG)},
    }


def test_tables_are_read_side_by_side(fake):
    together = threading.Barrier(3, timeout=20)
    fake.fault = lambda request: None if "/tables/" not in request.path or together.wait() >= 0 else 500
    assert len(collect(fake).records) == 3 and not together.broken


def test_lists_are_read_to_the_end_whatever_the_page_size(fake):
    fake.largest_page = 2
    for n in range(25):
        fake.add(f"d{n % 5}.t{n}")
    assert len(collect(fake, max_page_size="7", table_page_size="9").records) == 28
    sizes = {(r.path.rpartition("/")[2], r.query["maxResults"]) for r in fake.requests if "maxResults" in r.query}
    assert sizes == {("datasets", "7"), ("tables", "9")}


def test_the_fake_for_benchmarks_holds_as_many_tables_as_asked():
    with fake_bigquery(101) as config:
        assert len(run_extractor(BigQuery, config).records) == 101


@pytest.mark.parametrize(
    "keys",
    [
        {"exclude": {"datasets": "crm"}},
        {"exclude": {"tables": ["crm.users"]}},
        {"exclude": {"labels": {"tmp": "", "team": "other"}}},
        {"include": {"datasets": ["s*"]}},
    ],
)
def test_what_is_excluded_is_not_read_even_for_lineage(fake, keys):
    fake.add("sales.mail", [ID], view=view("SELECT id FROM crm.users"))
    assert names(collect(fake, column_lineage="true", **keys)) == ["sales.daily", "sales.mail", "sales.orders"]
    assert "/datasets/crm/tables/users" not in paths(fake)
    extractor, ctx = load(BigQuery, {**fake.config, **keys})
    assert not extractor.covers(ctx, PREFIX + "crm.users")
    assert extractor.covers(ctx, PREFIX + "sales.gone") is ("labels" not in keys.get("exclude", {}))


def test_a_misspelt_include_is_an_error(fake):
    with pytest.raises(ConfigError, match="nothing matches slaes"):
        collect(fake, include={"datasets": "slaes"})


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (view("WITH c AS (SELECT 1 FROM `shop.crm.users`) SELECT 'FROM a.b.c' FROM c -- JOIN d.e.f"), ["crm.users"]),
        (view("SELECT 1 FROM `other-one.D.T`"), ["urn:bigquery:other-one:table:other-one:D.T"]),
        (view("SELECT 1 FROM `example.com:p.d.t`"), ["urn:bigquery:example.com:p:table:example.com:p:d.t"]),
        (view("SELECT 1 FROM `logs.events_*`"), ["logs.events_1", "logs.events_2"]),
        (view("SELECT users.id FROM /* @ignoreupstream */ `shop.crm.users`, sales.orders"), ["sales.orders"]),
        (view("SELECT 1 FROM /*@ignoreupstream*/ crm.users a JOIN crm.users b USING (id)"), ["crm.users"]),
        (view("SELECT 1 FROM crm.INFORMATION_SCHEMA.TABLES, `region-eu`.INFORMATION_SCHEMA.JOBS, crm.__TABLES__"), []),
        (view("SELECT id FROM [shop:crm.users], [sales.orders]", legacy=True), ["crm.users", "sales.orders"]),
    ],
)
def test_a_view_derives_from_what_its_sql_reads(fake, definition, expected):
    for name in ("logs.events_1", "logs.events_2", "logs.other"):
        fake.add(name)
    fake.add("x.v", view=definition)
    outcome = collect(fake, include={"tables": ["v", "logs.*"]})
    others = [it for it in outcome.warnings if "read tables whose columns are not known" not in it]
    assert (targets(outcome, "x.v"), others) == (expected, [])


def test_lineage_that_cannot_be_read_is_a_warning(fake):
    fake.add("x.odd", view=view("SELECT FROM ((("))
    fake.add("x.wild", view=view("SELECT 1 FROM `far.d.t_*`, crm.users"))
    outcome = collect(fake)
    assert (targets(outcome, "x.odd"), targets(outcome, "x.wild")) == ([], ["crm.users"])
    assert (sorted(work_of(outcome.ctx).tally.spared), outcome.errors) == ([PREFIX + "x.odd", PREFIX + "x.wild"], [])
    assert targets(collect(fake, build_view_lineage="false"), "sales.daily") == []


def test_column_lineage_sees_through_stars_and_wildcards(fake):
    fake.add("logs.day_1", [ID])
    fake.add("x.v", [ID], view=view("SELECT * FROM `logs.day_*`"))
    outcome = collect(fake, column_lineage="true")
    same = [{"name": name, "from": [name]} for name in ("id", "total")]
    assert outcome.by_urn[PREFIX + "sales.daily"].edges[0].properties == {
        "columns": same,
        "uses": ["id", "lines", "total"],
        "idle": ["lines"],
        "unnamed": ["id", "total"],
    }
    assert outcome.by_urn[PREFIX + "x.v"].edges[0].properties == {
        "columns": same[:1],
        "uses": ["id"],
        "unnamed": ["id"],
    }
    assert collect(fake, column_lineage=False).by_urn[PREFIX + "sales.daily"].edges[0].properties == {}


def test_a_wildcard_has_the_newest_tables_columns_and_adds_to_an_edge_by_name(fake):
    fake.add("logs.day_b", [ID], creationTime="1")
    fake.add("logs.day_a", [ID, TOTAL], creationTime="2")
    sql = "SELECT total AS id FROM `logs.day_*` WHERE _TABLE_SUFFIX > 'a' UNION ALL SELECT id FROM logs.day_a"
    fake.add("x.v", [ID], view=view(sql))
    record = collect(fake, column_lineage="true").by_urn[PREFIX + "x.v"]
    assert {edge.target_urn.removeprefix(PREFIX): edge.properties for edge in record.edges} == {
        "logs.day_a": {"columns": [{"name": "id", "from": ["id", "total"]}], "uses": ["id", "total"]},
        "logs.day_b": {"columns": [{"name": "id", "from": ["total"]}], "uses": ["total"]},
    }
    assert not record.unknown


def test_a_table_that_is_read_by_name_and_by_a_wildcard_keeps_its_filters(fake):
    fake.add("logs.day_a", [ID, TOTAL])
    sql = "SELECT id FROM `logs.day_*` WHERE id > 1 UNION ALL SELECT total FROM logs.day_a"
    fake.add("x.v", [ID], view=view(sql))
    (edge,) = collect(fake, column_lineage="true").by_urn[PREFIX + "x.v"].edges
    assert (edge.properties["uses"], edge.properties["filters"]) == (["id", "total"], ["id"])


def test_last_modified_dates_stored_and_streamed_data_but_no_definition(fake):
    fake.add("x.streamed", [ID], lastModifiedTime="9000", streamingBuffer={"oldestEntryTime": "60000"})
    fake.add("x.view", [ID], lastModifiedTime="9000", view=view("SELECT 1 id"))
    streamed, defined = (collect(fake).by_urn[f"{PREFIX}x.{name}"].entity.properties for name in ("streamed", "view"))
    assert (streamed["profile"]["last_modified"], defined.get("profile")) == ("1970-01-01T00:01:00Z", None)


def test_a_check_warns_of_a_source_without_tables(fake):
    for exclude, warnings in (({}, []), ({"tables": "*"}, [NOTHING_FOUND])):
        extractor, ctx = load(BigQuery, {**fake.config, "exclude": exclude})
        extractor.check(ctx)
        assert work_of(ctx).tally.warnings == warnings


def test_a_preview_has_typed_values_and_no_tagged_column(fake):
    types = {"text": "STRING", "ratio": "FLOAT", "ok": "BOOLEAN", "at": "TIMESTAMP"}
    columns = [ID, EMAIL, *(field(*pair) for pair in types.items()), field("r", "RECORD", mode="REPEATED", fields=[ID])]
    row = {"id": "1", "text": "a\0b", "ratio": "NaN", "ok": "true", "at": "1500000", "r": [{"v": {"f": [{"v": "2"}]}}]}
    fake.add("x.t", columns, rows=[row, {"id": "2", "ratio": "0.5"}, row, row])
    outcome = collect(fake, max_preview_rows="3", max_page_size="2")
    first = [1, "anullb", "NaN", True, "1970-01-01T00:00:01.500000Z", [[2]]]
    assert properties(outcome, "x.t")["preview_fields"] == ["id", *types, "r"]
    assert properties(outcome, "x.t")["preview_rows"] == [first, [2, None, 0.5, None, None, None], first]
    assert properties(outcome, "sales.orders")["preview_fields"] == ["id", "total"]
    assert properties(outcome, "crm.users")["preview_rows"] == [[1]]
    assert "preview_rows" not in properties(outcome, "sales.daily")


def test_a_mixed_preview_says_nothing_of_which_values_share_a_row(fake):
    for name, shift in (("x.a", 0), ("x.b", 3)):
        fake.add(name, [ID, TOTAL], rows=[{"id": str(n), "total": str((n + shift) % 9)} for n in range(9)])
    outcome = collect(fake, max_preview_rows="30", mix_values="true")
    rows = properties(outcome, "x.a")["preview_rows"]
    assert rows == properties(outcome, "x.b")["preview_rows"]
    assert sorted(row[0] for row in rows) == list(range(9))


def test_a_profile_is_one_query_a_table_over_the_columns_that_allow_it(fake):
    sqlglot, queried = module("sqlglot"), []
    statistics = {"min": "a", "max": "z", "top": None, "avg": float("nan"), "med": 2.5, "unique": 3, "count": 4}

    def run_query(sql):
        query = sqlglot.parse_one(sql, "bigquery")
        columns = {tuple(part.name for part in column.parts[1:]) for column in query.find_all(sqlglot.exp.Column)}
        queried.append((query.find(sqlglot.exp.Table).name, columns))
        return {name: statistics[name.partition("_")[0]] for name in query.named_selects}

    fake.run_query = run_query
    others = [field("blob", "BYTES"), field("tags", "STRING", mode="REPEATED"), field("doc", "JSON")]
    fake.add("x.t", [field("order by", "STRING"), field("r", "RECORD", fields=[ID, EMAIL]), *others])
    extractor, ctx = load(BigQuery, {**fake.config, "include_column_profile": "true"})
    extractor.check(ctx)
    assert queried == []
    columns = properties(collect(fake, include_column_profile="true"), "x.t")["columns"]
    assert dict(queried) == {"users": {("id",)}, "t": {("order by",), ("r", "id")}} and len(queried) == 2
    expected = {"min": "a", "max": "z", "med": 2.5, "unique": 3, "count": 4}
    assert columns[0]["profile"] == columns[1]["columns"][0]["profile"] == expected


@pytest.mark.parametrize("reply", [error(403, "rateLimitExceeded"), error(503, "backendError"), (502, b"<html>")])
def test_a_transient_failure_is_waited_out_in_place(fake, reply):
    seen = Counter()
    fake.fault = lambda request: (
        seen.update([request.path]) or ("/v" in request.path and seen[request.path] < 3 and reply)
    )
    outcome = collect(fake)
    assert (len(outcome.records), outcome.errors, seen["/bigquery/v2/projects/shop/datasets"]) == (3, [], 3)


@pytest.mark.parametrize("reply", [error(403, "accessDenied"), error(500, "internalError")])
def test_a_table_that_cannot_be_read_is_named_and_the_rest_go_on(fake, reply):
    fake.fault = failing("/users", reply)
    outcome = collect(fake)
    assert names(outcome) == ["sales.daily", "sales.orders"]
    assert outcome.errors[0].startswith(f"table shop.crm.users: Google answered {reply[0]}: It went wrong.")


def test_a_throttled_request_keeps_its_retries_while_others_get_through(fake):
    extractor, ctx = load(BigQuery, fake.config)
    replies = [error(403, "rateLimitExceeded")] * 10
    fake.fault = lambda request: request.path.endswith("/users") and replies and replies.pop()
    with closing(extractor._api(ctx)) as api:
        work_of(ctx).backoff = lambda retries, _: 0 if retries < 3 and api.datasets("shop") else None
        assert api.table(TableRef("shop", "crm", "users"))["type"] == "TABLE"
    assert work_of(ctx).tally.counts["retries"] == 10


def test_an_outage_ends_the_part(fake):
    for n in range(100):
        fake.add(f"x.t{n}")
    fake.fault = lambda request: "/tables/" in request.path and error(503, "backendError")
    with pytest.raises(Permanent, match="gave up after 3 retries"):
        collect(fake)
    assert len(set(paths(fake))) < 50


def test_a_closed_dataset_is_a_warning_unless_the_recipe_names_it(fake):
    fake.fault = failing("/crm/tables", error(403, "accessDenied"))
    outcome = collect(fake)
    assert (len(outcome.records), outcome.errors, work_of(outcome.ctx).tally.spared) == (2, [], [PREFIX + "crm."])
    assert paths(fake).count("/datasets/crm/tables") == 1
    assert collect(fake, include={"datasets": "crm"}).errors[0].startswith("dataset shop.crm: Google answered 403")


@pytest.mark.parametrize(("suffix", "spared"), [("/users", "crm.users"), ("/crm/tables", "crm.")])
def test_what_was_dropped_during_the_run_is_a_warning(fake, suffix, spared):
    fake.fault = failing(suffix, error(404, "notFound"))
    outcome = collect(fake)
    assert (outcome.errors, work_of(outcome.ctx).tally.spared) == ([], [PREFIX + spared])


def test_a_table_is_removed_only_if_its_dataset_is_listed_or_not_found(fake):
    fake.add("solo.last")
    fake.add("gone.t")
    before = collect(fake)
    for dataset in ("crm", "gone"):
        del fake.datasets["shop", dataset]
    del fake.datasets["shop", "sales"]["daily"], fake.datasets["shop", "solo"]["last"]
    fake.fault = failing("/crm/tables", error(403, "accessDenied", "Access Denied."))
    assert run_removals(BigQuery, fake.config, before) == (
        [PREFIX + name for name in ("gone.t", "sales.daily", "solo.last")],
        {PREFIX + "crm.users": "the dataset crm could not be listed: Google answered 403: Access Denied."},
    )


def test_what_could_not_be_seen_or_worked_out_is_unknown(fake):
    fake.add("x.external", type="EXTERNAL")
    fake.add("x.odd", [ID], view=view("SELECT FROM ((("))
    fake.add("x.wild", [ID], view=view("SELECT 1 AS id FROM `far.d.t_*`"))
    fake.add("x.hidden", [ID], view={"useLegacySql": False})
    fake.add("x.far", [ID], view=view("SELECT * FROM far.d.t"))
    fake.add("x.legacy", [ID], view=view("SELECT id FROM [crm.users]", legacy=True))
    records = collect(fake, column_lineage="true").records
    assert {record.entity.name: record.unknown for record in records if record.unknown} == {
        "external": ["columns"],
        **{name: ["lineage"] for name in ("odd", "wild", "hidden")},
        **{name: ["column_lineage"] for name in ("far", "legacy")},
    }


@pytest.mark.parametrize(
    "refusal", [(403, "accessDenied"), (403, "policyViolation"), (400, "invalid"), (404, "notFound")]
)
def test_a_source_that_cannot_be_read_costs_only_its_column_lineage(fake, refusal):
    fake.add("x.far", [ID], view=view("SELECT id FROM far.d.t"))
    fake.fault = lambda request: "/projects/far/" in request.path and error(*refusal)
    outcome = collect(fake)
    assert (outcome.errors, outcome.by_urn[PREFIX + "x.far"].unknown) == ([], ["column_lineage"]) and not fake.jobs
    assert "1 views read tables whose columns are not known: those are gone, hidden or excluded" in outcome.warnings


@pytest.mark.lengthy
@pytest.mark.parametrize("path", [b"/token", b"/datasets"])
def test_a_stalled_server_is_given_up_on(fake, path):
    with stalling(int(fake.config["endpoint"].rpartition(":")[2]), at=path) as proxy:
        url = f"http://127.0.0.1:{proxy.port}"
        key = {"service_account_base64": "", "service_account_json": json.dumps(service_account(f"{url}/token"))}
        with pytest.raises(Permanent, match=r"timed out.*gave up after 3 retries"):
            collect(fake, endpoint=url, timeout="300ms", **key)


def profile_of_users(fake, **keys):
    sqlglot = module("sqlglot")
    fake.run_query = lambda sql: dict.fromkeys(sqlglot.parse_one(sql, "bigquery").named_selects, 7)
    return collect(fake, include={"datasets": "crm"}, include_column_profile="true", **keys)


def test_a_profile_that_never_ends_is_cancelled_and_not_run_again(fake):
    def never_ends(request):
        for job in fake.jobs.values():
            job["status"] = {"state": "RUNNING"}

    fake.fault = never_ends
    outcome = profile_of_users(fake, profile_timeout="300ms")
    assert outcome.errors == ["the rows of crm.users: the query took longer than profile_timeout, 0.3 s"]
    (id,) = fake.jobs
    assert paths(fake).count(f"/jobs/{id}/cancel") == 1


@pytest.mark.parametrize("step", ["POST /jobs", "GET /jobs/", "GET /queries/"])
def test_a_query_whose_answer_is_lost_is_billed_once(fake, step):
    (method, path), lost = step.split(), []

    def lose_the_first_answer(request):
        if request.method == method and path in request.path and not lost:
            lost.append(request)
            fake.answer(request)
            return 504, b"<html>"
        return None

    fake.fault = lose_the_first_answer
    outcome = profile_of_users(fake)
    assert (len(lost), len(fake.jobs), outcome.errors) == (1, 1, [])
    assert properties(outcome, "crm.users")["columns"][0]["profile"]["count"] == 7


def test_a_part_that_starts_again_finds_its_job_and_a_new_run_makes_its_own(fake):
    profile_of_users(fake)
    extractor, ctx = load(BigQuery, {**fake.config, "include": {"datasets": "crm"}, "include_column_profile": "true"})
    (part,) = extractor.parts(ctx)
    assert list(extractor.extract(ctx, part)) == list(extractor.extract(ctx, part))
    assert len(fake.jobs) == 2


@pytest.mark.parametrize(("reason", "jobs", "errors"), [("backendError", 2, 0), ("invalidQuery", 1, 1)])
def test_only_a_job_that_failed_for_a_transient_reason_is_followed_by_another(fake, reason, jobs, errors):
    def fail_the_first_job(request):
        failure = {"reason": reason, "message": "It went wrong."}
        for job in list(fake.jobs.values())[:1]:
            job["status"] = {"state": "DONE", "errorResult": failure, "errors": [failure]}

    fake.fault = fail_the_first_job
    outcome = profile_of_users(fake)
    assert (len(fake.jobs), len(outcome.errors)) == (jobs, errors)


def test_an_unreachable_location_fails_the_run(fake):
    fake.unreachable = ["europe-west5"]
    assert collect(fake).errors == ["the datasets in europe-west5: BigQuery could not reach that location"]


def test_a_tag_whose_name_cannot_be_read_stays_on_its_column(fake):
    fake.fault = failing(TAXONOMY, (403, {"error": {"code": 403, "message": "No.", "status": "PERMISSION_DENIED"}}))
    for outcome, errors in ((collect(fake), 1), (collect(fake, policy_tag_names="false"), 0)):
        assert (properties(outcome, "crm.users")["columns"][1]["policy_tags"], len(outcome.errors)) == ([TAG], errors)


@pytest.mark.parametrize(
    ("suffix", "reply", "message"),
    [
        ("/token", (400, {"error": "invalid_grant", "error_description": "Bad key."}), "cannot log in .*Bad key"),
        ("/datasets", error(404, "notFound"), "cannot list the datasets of shop"),
        ("/datasets", (200, b"<html>"), "not JSON"),
        ("/users", error(403, "quotaExceeded"), "answered 403"),
    ],
)
def test_what_a_retry_cannot_mend_is_tried_once(fake, suffix, reply, message):
    fake.fault = failing(suffix, reply)
    with pytest.raises(Permanent, match=message):
        collect(fake)
    assert sum(path.endswith(suffix) for path in paths(fake)) == 1


def test_an_endpoint_that_is_down_is_retried(fake):
    with pytest.raises(Permanent, match=r"Connection refused.*gave up after 3 retries"):
        collect(fake, endpoint=f"http://127.0.0.1:{free_port()}")


def test_default_credentials_are_not_sent_in_clear(fake, tmp_path, monkeypatch):
    (tmp_path / "key.json").write_text(json.dumps(service_account(fake.config["endpoint"] + "/token")))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    with pytest.raises(Permanent, match="401"):
        collect(fake, service_account_base64="")
    assert {request.headers["Authorization"] for request in fake.requests} == {None}


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"collect_table_usage": "false", "usage_period_in_day": "7", "max_preview_rows": "-1"}, None),
        ({"collect_table_usage": "true", "usage_project_ids": "shop, a`b"}, "usage_project_ids"),
        ({"table_pattern": "sales.fact_"}, None),
        ({"project_id": "shop/datasets"}, "project_id"),
    ],
)
def test_lint_refuses_what_cannot_be_honoured(keys, problem):
    assert list(BigQuery.Config().validate({"project_id": "shop", **keys})) == ([problem] if problem else [])


@pytest.mark.parametrize(("line", "warned"), [("table_pattern: sales.fact_", True), ("table_pattern:", False)])
def test_table_pattern_is_a_lint_warning(tmp_path, line, warned):
    lines = ["version: v1beta1", "source:", "  name: bigquery", "  config:", "    project_id: shop", f"    {line}"]
    (file := tmp_path / "recipe.yaml").write_text("\n".join([*lines, "sinks: [{name: console}]"]))
    reason = "Meteor never applied it either; remove it, or use include.tables"
    expected = f"{file}:6: warning: source.config.table_pattern: has no effect: {reason}"
    assert list(map(str, load_recipe(file, {}).warnings)) == [expected] * warned
