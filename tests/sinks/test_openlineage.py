import inspect
import json
from contextlib import closing

import pytest
from jsonschema import Draft202012Validator
from jsonschema import ValidationError as SchemaError
from marshmallow import ValidationError
from referencing import Registry, Resource

from meteor_tasks.plugin import Batch, Edge, Entity, Permanent, Record
from meteor_tasks.sinks.openlineage import OpenLineage
from meteor_tasks.sinks.openlineage.listing import find_listed
from meteor_tasks.testing import check_sink, load, run_sink
from tests.sinks.catalog_records import (
    JUNK,
    USAGE,
    USER,
    checked,
    column,
    dag,
    dashboard,
    dataset,
    filler,
    model,
    owned_by,
    reads,
    references,
    source,
    table,
    urn,
    view,
)
from tests.sinks.datahub_records import as_remembered
from tests.sinks.fake_marquez import NAMESPACE, SIDES, TOKEN, FakeMarquez
from tests.support.servers import module, reference

RECORDS = [view("v", "b", description="A view"), table("a"), table("b", description="A table")]


@pytest.fixture
def marquez(serve):
    return FakeMarquez(serve)


def column_edges(marquez):
    return sorted(tuple(end.removeprefix("shop.public.") for end in edge) for edge in marquez.column_edges)


def events_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_contract_of_the_endpoint(marquez):
    class Faults(dict):
        def __setitem__(self, key, status):
            marquez.faults[f"shop.public.{key.rpartition('.')[2]}"] = status

        def __delitem__(self, key):
            marquez.faults.clear()

    def stored():
        return [(urn(name.rpartition(".")[2]), (it, marquez.runs)) for (_, name), it in marquez.datasets.items()]

    check_sink(OpenLineage, marquez.config, RECORDS, stored=stored, faults=Faults(), secrets=[TOKEN])


def test_contract_of_the_file(tmp_path):
    def stored():
        return [(urn((it.get("dataset") or it["job"])["name"].rpartition(".")[2]), it) for it in events_in(path)]

    path = tmp_path / "events.ndjson"
    check_sink(OpenLineage, {"path": str(path)}, RECORDS, stored=stored)


def test_the_file_says_which_place_it_replaces(tmp_path):
    sink, _ = load(OpenLineage, {"path": f"{tmp_path}/a/../out"})
    assert sink.output() == (str(tmp_path.resolve() / "out"), False)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({}, "give one of url and path"),
        ({"path": "a", "url": "http://example.com"}, "give one of url and path"),
        ({"path": "a", "namespaces": {"postgres": "postgres://größe"}}, "ASCII letters"),
        ({"path": "a", "namespaces": {"postgres": "postgres://ann:pw@db"}}, "no user and password"),
    ],
)
def test_a_config_that_cannot_work_is_refused(config, problem):
    with pytest.raises(ValidationError, match=problem):
        OpenLineage.Config().load(config)


def test_names_follow_the_spec_and_a_scope_that_is_not_mapped_is_counted(marquez):
    names = {
        "urn:postgres:prod:table:shop.a/b?c": (NAMESPACE, "shop.public.a/b?c"),
        "urn:mysql:a:table:shop.orders": ("mysql://my:3306", "shop.orders"),
        "urn:bigquery:p:table:p:shop.orders": ("bigquery", "p.shop.orders"),
        "urn:files:s3:table:lake/web/hits.csv": ("s3://lake", "web/hits.csv"),
        "urn:files:az:table:lake@shop/hits": ("abfss://lake@shop.dfs.core.windows.net", "hits"),
        "urn:files:file:table:/data/hits": ("file", "/data/hits"),
        "urn:kafka:my cluster:topic:shop.orders": ("kafka://my_cluster", "shop.orders"),
    }
    namespaces = {"postgres:prod": NAMESPACE, "mysql": "mysql://my:3306"}
    (warning,) = marquez.send(*map(dataset, names), namespaces=namespaces).warnings
    assert marquez.datasets.keys() == set(names.values())
    assert warning.startswith("1 ") and warning.endswith("`namespaces: {'kafka:my cluster': NAMESPACE}`")


def test_a_datasets_facets(marquez):
    columns = [column("who", "RECORD", columns=[column("mail", "STRING", description="Theirs", tags=["pii.email"])])]
    owners = [owned_by(urn("t"), "ann"), owned_by(urn("t"), "data", "team")]
    marquez.send(table("t", *owners, columns=columns, tags=["core"], profile=USAGE), table("junk", **JUNK))
    facets = marquez.table("t")["facets"]
    assert facets["schema"]["fields"] == [
        {"name": "who", "type": "RECORD", "ordinal_position": 1},
        {"name": "who.mail", "type": "STRING", "description": "Theirs", "ordinal_position": 2},
    ]
    assert facets["ownership"]["owners"] == [{"name": "user:ann"}, {"name": "team:data"}]
    assert [(it["key"], it.get("field")) for it in facets["tags"]["tags"]] == [
        ("core", None),
        ("pii.email", "who.mail"),
    ]
    assert (facets["dataQualityMetrics"]["rowCount"], facets["dataQualityMetrics"]["bytes"]) == (0, 8192)
    marquez.send(table("t"))
    assert (facets := marquez.table("t")["facets"])["ownership"]["owners"] == facets["tags"]["tags"] == []


def test_a_view_is_a_run_with_column_lineage(marquez):
    assert marquez.send(*RECORDS).warnings == []
    assert (marquez.lineage(), column_edges(marquez)) == ({"shop.public.v": ("b", "v")}, [("b.id", "v.id")])
    assert (marquez.events[-1]["eventType"], marquez.events[-1]["job"]["facets"]["jobType"]["jobType"]) == (
        "COMPLETE",
        "VIEW",
    )


def test_a_retry_makes_no_second_run_and_the_next_run_does(marquez):
    for run_id, runs in (("one", 1), ("one", 1), ("two", 2)):
        sink, ctx = load(OpenLineage, marquez.config)
        ctx.run_id = run_id
        with closing(sink):
            sink.open(ctx)
            sink.link(ctx, Batch.of(ctx, [filler("query", "q", ("a", "b"))]))
        assert len(marquez.runs) == runs


def test_a_mention_from_another_recipe_takes_nothing_away(marquez):
    marquez.send(table("a", description="Read"), table("b", owned_by(urn("b"), "ann"), description="Filled"))
    before = json.dumps([marquez.table(name) for name in "ab"], sort_keys=True)
    marquez.send(dag("nightly", "a", "b"))
    assert json.dumps([marquez.table(name) for name in "ab"], sort_keys=True) == before


def test_nothing_is_sent_for_an_unchanged_table_or_view(marquez):
    columns = [column("z", description="Last"), column("id")]
    records = [view("v", "b", tags=["core"]), table("b", owned_by(urn("b"), "ann"), columns=columns, profile=USAGE)]
    marquez.send(*records)
    marquez.send(dag("nightly", "a", "b"), checked("b", filled="fail"))
    sent = len(marquez.events)
    marquez.send(*records)
    assert marquez.events[sent:] == []


def test_an_unchanged_view_is_sent_again_when_the_columns_that_it_reads_arrive(marquez):
    marquez.send(view("v", "b"))
    assert "not in Marquez yet" in marquez.send(view("v", "b")).warnings[0]
    marquez.send(table("b"))
    assert marquez.send(view("v", "b")).warnings == [] and column_edges(marquez) == [("b.id", "v.id")]


def test_the_facets_of_dbt_and_of_other_tools_survive_each_new_version(serve):
    def changed(*names, **about):
        record = view("v", "a", **about)
        record.entity.properties["columns"] = [column(name) for name in names]
        return record

    marquez = FakeMarquez(serve)
    marquez.send(changed("id"), table("a"))
    marquez.send(checked("v", filled="fail"))
    spark = {"_producer": "https://example.com/spark"}
    theirs = {"storage": spark | {"storageLayer": "delta"}, "dataQualityMetrics": spark | {"columnMetrics": {"id": {}}}}
    facets = marquez.table("v")["facets"]
    facets |= theirs | {"tags": spark | {"tags": [{"key": "gold", "value": "true"}]}}
    theirs["dataQualityAssertions"] = facets["dataQualityAssertions"]
    for record, method, tags in [
        (changed("id", "new", tags=["core"], profile=USAGE), "write", ["core", "gold"]),
        (filler("query", "q", ("a", "v")), "write", ["core", "gold"]),
        (as_remembered(changed()), "remove", ["core", "gold"]),
        (changed("id", "other"), "write", ["gold"]),
    ]:
        marquez.send(record, method=method)
        facets = marquez.table("v")["facets"]
        assert {key: facets.get(key) for key in theirs} == theirs
        assert [it["key"] for it in facets["tags"]["tags"]] == tags
    assert not marquez.table("v")["deleted"]


def test_a_record_that_marquez_cannot_store_is_named_at_once(serve):
    marquez = FakeMarquez(serve)
    nested = column("a" * 200, "RECORD", columns=[column("b" * 55)])
    fine = table("fine", columns=[column("ü" * 255)], description=r"\u0000")
    records = [table("long", columns=[nested]), table("nul", description="\0"), fine]
    long, nul = sorted(run_sink(OpenLineage, marquez.config, records).errors)
    assert long.startswith(urn("long")) and "255 characters" in long
    assert nul.startswith(urn("nul")) and "NUL" in nul
    assert [name for _, name in marquez.datasets] == ["shop.public.fine"]


def test_a_changed_comment_arrives_and_a_persons_text_stays(marquez):
    def commented(text):
        return table("t", description=text, columns=[column(name, description=text) for name in "ab"])

    def texts():
        return [it["description"] or "" for it in (marquez.table("t"), *marquez.table("t")["fields"])]

    for text in ("one", "two", ""):
        marquez.send(commented(text))
        assert texts() == [text] * 3
    marquez.table("t")["description"] = marquez.table("t")["fields"][1]["description"] = "Ann's"
    for text in ("three", "", "four"):
        marquez.send(commented(text), filler("query", "q", ("a", "t")))
        assert texts() == ["Ann's", text, "Ann's"]
    marquez.send(as_remembered(commented("")), method="remove")
    assert marquez.table("t")["deleted"]
    marquez.send(commented("five"))
    assert texts() == ["Ann's", "five", "Ann's"] and not marquez.table("t")["deleted"]


def test_what_is_unknown_stays(marquez):
    marquez.send(view("v", "a"), table("a"), table("b"))
    doubtful = view("v", "b")
    doubtful.entity.properties["columns"] = [column("new")]
    marquez.send(doubtful.mark_unknown("columns", "lineage"))
    assert [it["name"] for it in marquez.table("v")["facets"]["schema"]["fields"]] == ["id", "total", "new"]
    assert marquez.lineage() == {"shop.public.v": ("b a", "v")}
    marquez.send(view("v", "b"))
    assert marquez.lineage() == {"shop.public.v": ("b", "v")}


def test_a_run_does_not_bring_a_dropped_table_back(marquez):
    marquez.send(table("a"), table("b"))
    marquez.send(as_remembered(table("a")), method="remove")
    assert "1 jobs name a dataset that has been dropped" in marquez.send(dashboard(1, inputs="ab")).warnings[0]
    assert marquez.table("a")["deleted"] and marquez.lineage() == {"dashboard.1": ("b", "")}


def test_each_kind_of_job(marquez):
    group = "urn:kafka:s:consumer_group:billing"
    jobs = [
        filler("query", "q", ("a", "b", "id")),
        filler("procedure", "fill(integer)", ("a", "c", "id"), ("b", "d", "total")),
        dag("nightly", "a", "b"),
        model("d", "c", description="The model", tags=["daily"]),
        dashboard(1, inputs="d"),
        Record(Entity(group, "consumer_group", "billing"), [Edge("consumed_by", "urn:kafka:s:topic:paid", group)]),
    ]
    jobs[2].edges.append(owned_by(jobs[2].entity.urn, "ann"))
    marquez.send(*jobs, *map(table, "abcd"))
    assert marquez.lineage() == {
        "query.q": ("a", "b"),
        "procedure.shop.public.fill(integer)": ("a b", "c d"),
        "nightly": ("a", "b"),
        "model.shop.d": ("c", "d"),
        "dashboard.1": ("d", ""),
        "consumer_group.billing": ("paid", ""),
    }
    assert column_edges(marquez) == [("a.id", "b.id"), ("a.id", "c.id"), ("b.total", "d.total"), ("c.id", "d.id")]
    facets = marquez.jobs["dbt://prod", "model.shop.d"]["facets"]
    assert (facets["documentation"]["description"], facets["tags"]["tags"][0]["key"]) == ("The model", "daily")
    marquez.send(*map(as_remembered, jobs), method="remove")
    assert marquez.jobs == {} and not any(it["deleted"] for it in marquez.datasets.values())


def test_a_table_that_is_another_seen_another_way_has_its_columns(marquez):
    marquez.send(table("seen", Edge("derived_from", urn("seen"), urn("a"), {"same_columns": True})), table("a"))
    assert column_edges(marquez) == [("a.id", "seen.id"), ("a.total", "seen.total")]


def test_a_view_that_reads_nothing_any_more_loses_its_job(marquez):
    marquez.send(view("v", "a"), view("w", "b"))
    marquez.send(as_remembered(view("v", "a")), as_remembered(view("w", "a")), method="remove_edges")
    assert marquez.lineage() == {"shop.public.w": ("b", "w")}


def test_dbts_results_are_assertions_about_the_table(marquez):
    def results(name):
        assertions = marquez.table(name)["facets"]["dataQualityAssertions"]["assertions"]
        return [(it["assertion"], it.get("column"), it["success"]) for it in assertions]

    records = [checked("m", filled="fail", sums="pass", later="skipped"), source("raw", freshness="pass")]
    assert marquez.send(*records).warnings == [
        "1 dbt tests that have no result or no table were skipped: OpenLineage does not support them"
    ]
    assert results("m") == [("not_null", "id", False), ("singular", None, True)]
    assert results("raw") == [("freshness", None, True)]
    marquez.send(*map(as_remembered, records), method="remove")
    assert marquez.jobs == {}


def requests_for(marquez, records):
    marquez.server.requests.clear()
    marquez.events.clear()
    marquez.send(*records)
    return len(marquez.server.requests)


def test_unchanged_datasets_are_found_in_the_list_and_what_people_changed_is_still_seen(marquez):
    records = [table(f"t{n:03}", description="Ours", tags=["gold"]) for n in range(120)]
    marquez.send(*records)
    assert requests_for(marquez, records[50:110]) < 15 and not marquez.events
    del marquez.datasets[NAMESPACE, "shop.public.t060"]
    marquez.table("t061")["deleted"] = True
    marquez.table("t062")["fields"].pop()
    marquez.table("t063")["description"] = None
    marquez.table("t064")["description"] = marquez.table("t065")["description"] = "Ann's"
    records[65].entity.properties["tags"] = ["silver"]
    assert requests_for(marquez, records[50:110]) < 30
    assert sorted(it["dataset"]["name"][-3:] for it in marquez.events) == ["060", "061", "062", "063", "065"]
    assert [marquez.table(f"t06{n}")["description"] for n in range(6)] == [*["Ours"] * 4, *["Ann's"] * 2]
    assert not marquez.table("t061")["deleted"] and len(marquez.table("t062")["fields"]) == 2


@pytest.mark.parametrize("status", [400, 403, 500, None])
def test_a_list_that_fails_or_is_in_another_order_only_costs_requests(marquez, status):
    records = [table(f"t{n:03}") for n in range(30)]
    marquez.collation = lambda name: name[::-1]
    marquez.send(*records)
    marquez.server.answer = lambda request: (request.path.endswith("/datasets") and status) or marquez(request)
    assert requests_for(marquez, [*records[:-1], table("t029", description="New")]) < 36
    assert [it["dataset"]["name"] for it in marquez.events] == ["shop.public.t029"]


@pytest.mark.parametrize(("step", "most"), [(1, 80), (3, 260), (20, 560), (200, 560)])
def test_searching_the_list_costs_little_however_far_apart_the_names_are(step, most):
    names, offsets = [f"db.t_{n:06}" for n in range(100_000)], []

    def read_page(offset):
        offsets.append(offset)
        return {"datasets": [{"name": name} for name in names[offset : offset + 10]], "totalCount": len(names)}

    wanted = set(names[::-step][:500])
    found = find_listed(read_page, wanted, 1)
    assert found.keys() <= wanted and len(offsets) + len(wanted - found.keys()) <= most


def test_what_is_not_supported_is_counted(marquez):
    odd = table("t", references("t", "u"), reads(urn("t"), "urn:elsewhere"), owned_by(urn("t"), 7), profile=USAGE)
    odd.entity.properties["labels"] = {"a": "b"}
    assert sorted(it.partition(" were skipped")[0] for it in marquez.send(USER, odd, dashboard(1, 2, 3)).warnings) == [
        "1 counts and times of use",
        "1 edges of type derived_from",
        "1 edges of type references",
        "1 labels",
        "1 owners who have no name or address",
        "1 records of type user",
        "2 charts",
    ]


def test_another_consumer_gets_only_what_the_records_say(marquez):
    marquez.refuses_reads = 404
    assert marquez.send(*RECORDS, table("u").mark_unknown("columns")).warnings == []
    assert [request.method for request in marquez.server.requests].count("GET") == 1
    assert "schema" not in marquez.table("u")["facets"]
    (warning,) = marquez.send(as_remembered(RECORDS[0]), method="remove").warnings
    assert warning == "1 jobs are gone, but OpenLineage has no event that removes one"
    marquez.events.clear()
    marquez.refuses_reads = 403
    assert "let `token` read" in marquez.send(*RECORDS, dataset_events=False).warnings[0]
    assert [event.get("eventType") for event in marquez.events] == ["COMPLETE"]


def test_a_wrong_endpoint_and_a_skipped_event_are_errors(serve):
    marquez = FakeMarquez(serve)
    with pytest.raises(Permanent, match="must be the whole endpoint"):
        marquez.send(*RECORDS, url=marquez.server.url)
    marquez.faults["shop.public.a"] = 200
    (error,) = run_sink(OpenLineage, marquez.config, RECORDS).errors
    assert error.startswith(f"{urn('a')}: Marquez skipped the event")


def test_a_file_that_is_replayed_keeps_descriptions_and_gives_column_lineage(tmp_path):
    run_sink(OpenLineage, {"path": str(tmp_path / "out"), "namespaces": {"postgres": NAMESPACE}}, RECORDS)
    marquez = FakeMarquez()
    for event in events_in(tmp_path / "out"):
        marquez.take(event)
    assert [marquez.table(name)["description"] for name in "vb"] == ["A view", "A table"]
    assert column_edges(marquez) == [("b.id", "v.id")]


def schemas_of_the_client():
    """For the facets whose files the reference folder lacks. The makers generate their client from those files."""
    for key, file, name in [
        ("dataQualityAssertions", "data_quality_assertions_dataset", "DataQualityAssertionsDatasetFacet"),
        ("dataQualityMetrics", "data_quality_metrics_dataset", "DataQualityMetricsDatasetFacet"),
        ("tags", "tags_job", "TagsJobFacet"),
    ]:
        model = getattr(module(f"openlineage.client.generated.{file}"), name)
        schema = module("msgspec").json.schema(model)
        yield {
            "$schema": Draft202012Validator.META_SCHEMA["$id"],
            "$id": model._get_schema().partition("#")[0],
            "$defs": {name: it | {"additionalProperties": False} for name, it in schema["$defs"].items()},
            "properties": {key: {"$ref": schema["$ref"]}},
        }


def test_every_event_and_facet_is_valid_by_the_specs_schemas(serve, tmp_path):
    module("rfc3339_validator"), module("rfc3986_validator")
    schemas = [
        json.loads(path.read_text()) for path in reference("samples/api-descriptions/openlineage").rglob("*.json")
    ]
    by_id = {schema["$id"]: schema for schema in [*schemas_of_the_client(), *schemas]}
    registry = Registry().with_resources((id, Resource.from_contents(schema)) for id, schema in by_id.items())

    def validate(value, url):
        checker = Draft202012Validator.FORMAT_CHECKER
        Draft202012Validator({"$ref": url}, registry=registry, format_checker=checker).validate(value)

    run_sink(OpenLineage, {"path": str(tmp_path / "out")}, RECORDS)
    events = events_in(tmp_path / "out")
    for name, test in globals().items():
        if name.startswith("test_") and list(inspect.signature(test).parameters) == ["marquez"]:
            test(marquez := FakeMarquez(serve))
            events += marquez.events
    facets = {}
    for event in {json.dumps(event | {"eventTime": 0}): event for event in events}.values():
        validate(event, event["schemaURL"])
        for named in (event.get("dataset") or event["job"], *(it for side in SIDES for it in event.get(side, ()))):
            for name, facet in (named.get("facets", {}) | named.get("inputFacets", {})).items():
                facets[name, json.dumps(facet)] = facet
    for (name, _), facet in facets.items():
        # The event's schema neither looks inside a facet nor knows its key.
        validate(facet, facet["_schemaURL"])
        assert name in by_id[facet["_schemaURL"].partition("#")[0]]["properties"]
    assert len({facet["_schemaURL"] for facet in facets.values()}) == 14
    with pytest.raises(SchemaError):
        validate(events[0] | {"eventTime": "2026-03-01T00:00:00"}, events[0]["schemaURL"])
