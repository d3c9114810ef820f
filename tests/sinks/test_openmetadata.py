import copy
import inspect
import json
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from meteor_tasks.plugin import Batch, Edge, Entity, Permanent, Record
from meteor_tasks.plugin.tables import columns_of
from meteor_tasks.sinks.openmetadata import OpenMetadata
from meteor_tasks.sinks.openmetadata.columns import table_type
from meteor_tasks.testing import check_sink, load, run_sink
from tests.sinks.catalog_records import (
    JUNK,
    MARCH,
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
from tests.sinks.datahub_records import as_remembered, lone_chart
from tests.sinks.fake_openmetadata import TOKEN, FakeOpenMetadata
from tests.support.servers import TOOLS, tool

CONNECTOR = "ingestion-bot"
SQL = view("v").entity.properties["sql"]


@pytest.fixture
def om(serve):
    return FakeOpenMetadata(serve)


def label(fqn, type="Manual"):
    return {"tagFQN": fqn, "source": "Classification", "labelType": type, "state": "Confirmed"}


def tags(tagged):
    return [it["tagFQN"] for it in tagged.get("tags", ())]


def owners(om, entity):
    return [om.by_id[owner["id"]]["name"] for owner in entity.get("owners", ())]


def traced(details):
    """Each pair of columns that an edge joins, with their tables."""
    return [
        (source.removeprefix("pg.shop.public."), entry["toColumn"].removeprefix("pg.shop.public."))
        for entry in details.get("columnsLineage", ())
        for source in entry["fromColumns"]
    ]


def alive(om, route):
    return sorted(entity["name"] for entity in om.entities[route].values() if not entity["deleted"])


def with_tier(om):
    om.create("classifications", name="Tier")
    om.create("tags", name="Gold", classification="Tier")
    return label("Tier.Gold")


def with_removals(om, *records):
    sink, ctx = load(OpenMetadata, om.config)
    ctx.removals = True
    with closing(sink):
        sink.open(ctx)
        sink.write(ctx, Batch.of(ctx, records))
        sink.link(ctx, Batch.of(ctx, records))


@pytest.mark.parametrize("count", [3, 30], ids=["singly", "in bulk"])
def test_contract(om, count):
    class Faults(dict):
        def __setitem__(self, key, status):
            om.faults[f"pg.shop.public.{key.rpartition('.')[2]}"] = status

        def __delitem__(self, key):
            om.faults.clear()

    def stored():
        return [(urn(it["name"]), (it, om.lineage())) for it in om.entities["tables"].values()]

    records = [view("v", "t1"), *(table(f"t{n}") for n in range(count))]
    check_sink(OpenMetadata, om.config, records, stored=stored, faults=Faults(), secrets=[TOKEN])


NAMES = {
    "urn:postgres:db:5432:table:shop.sales.orders": ("Postgres", "postgres-db:5432.shop.sales.orders"),
    'urn:postgres:s:table:"a.eu"."x>""y""::z"': (
        "Postgres",
        'postgres-s."a.eu".public.x__reserved__arrow____reserved__quote__y__reserved__quote____reserved__colon__z',
    ),
    "urn:postgres:s:table:shop.a/b?c%": ("Postgres", "postgres-s.shop.public.a/b?c%"),
    "urn:mysql:s:table:shop.Orders": ("Mysql", "mysql-s.default.shop.Orders"),
    "urn:mariadb:s:table:shop.orders": ("MariaDB", "mariadb-s.eu.shop.orders"),
    "urn:snowflake:s:table:SHOP.ORDERS": ("Snowflake", "snowflake-s.SHOP.PUBLIC.ORDERS"),
    "urn:bigquery:p:table:p:shop.orders": ("BigQuery", "google.p.shop.orders"),
    "urn:oracle:s:table:ORCL.HR.JOBS": ("Oracle", "oracle-s.default.hr.jobs"),
    "urn:mongodb:s:collection:shop.orders.old": ("MongoDB", 'mongodb-s.default.shop."orders.old"'),
    "urn:duckdb:s:table:shop.main.orders": ("CustomDatabase", "duckdb-s.shop.main.orders"),
    "urn:csv:s:file:orders.csv": ("CustomDatabase", 'csv-s.default.default."orders.csv"'),
    "urn:trino:s:table:hive.web.hits": ("Trino", "trino-s.hive.web.hits"),
    "urn:mssql:s:table:shop.orders": ("Mssql", "mssql-s.shop.dbo.orders"),
    "urn:hive:s:table:web.hits": ("Hive", "hive-s.default.web.hits"),
    "urn:databricks:s:table:main.web.hits": ("UnityCatalog", "databricks-s.main.web.hits"),
    "urn:redshift:c1:table:c1.shop.orders": ("Redshift", "redshift-c1.shop.public.orders"),
    "urn:redshift:c1:table:c1.shop.sales.orders": ("Redshift", "redshift-c1.shop.sales.orders"),
    "urn:bigtable:p:table:main.hits.old": ("BigTable", 'bigtable-p.p.main."hits.old"'),
    "urn:cassandra:s:table:web.hits": ("Cassandra", "cassandra-s.default.web.hits"),
    "urn:files:s3:table:lake/web/hits.csv": ("Datalake", 'files-s3.default.lake."web/hits.csv"'),
    "urn:iceberg:s:table:a.b.hits": ("CustomDatabase", 'iceberg-s.default."a.b".hits'),
}


def test_tables_get_the_names_that_the_connectors_give(om):
    records = [dataset(name, column("a::b")) for name in NAMES]
    for _ in range(2):
        om.send(*records, services={"bigquery": "google"}, databases={"mariadb:s": "eu"})
    assert sorted(om.entities["tables"]) == sorted(fqn for _, fqn in NAMES.values())
    services = {fqn: it["serviceType"] for fqn, it in om.entities["services/databaseServices"].items()}
    assert services == {fqn.split(".")[0]: type for type, fqn in NAMES.values()}


TYPES = {
    "character varying(40)": {"dataType": "VARCHAR", "dataLength": 40},
    "character varying": {"dataType": "VARCHAR", "dataLength": 1},
    "numeric(10,2)": {"dataType": "NUMERIC", "precision": 10, "scale": 2},
    "numeric(2,5)": {"dataType": "NUMERIC"},
    "timestamp(3) with time zone": {"dataType": "TIMESTAMP"},
    "character varying(8)[]": {"dataType": "ARRAY", "arrayDataType": "VARCHAR"},
    "Array(Nullable(String))": {"dataType": "ARRAY", "arrayDataType": "STRING"},
    "LowCardinality(String)": {"dataType": "STRING"},
    "struct<a:int>": {"dataType": "STRUCT", "children": []},
    "bigint unsigned": {"dataType": "BIGINT"},
    "ltree": {"dataType": "UNKNOWN"},
    "": {"dataType": "UNKNOWN"},
}


def test_columns_keep_the_servers_rules(om):
    nested = column("n", "RECORD", mode="REPEATED", columns=[column("city", "STRING", tags=["pii.address"])])
    columns = [*(column(f"c{n}", native) for n, native in enumerate(TYPES)), nested, column("c0"), column("")]
    run = om.send(table("t", columns=columns), table("junk", **JUNK))
    *typed, struct, blank = om.table("t")["columns"]
    keys = ("dataType", "arrayDataType", "dataLength", "precision", "scale", "children")
    assert {it["dataTypeDisplay"]: {key: it[key] for key in keys if key in it} for it in typed} == TYPES
    assert (struct["arrayDataType"], tags(struct["children"][0])) == ("STRUCT", ['Meteor."pii.address"'])
    assert (blank["name"], om.table("junk")["columns"]) == (" ", [])
    assert run.warnings == ["1 columns were left out: OpenMetadata refuses a name that is repeated or too long"]


def test_new_tables_go_in_bulk_and_unchanged_ones_are_not_written(om):
    om.page_size, records = 70, [table(f"t{n}") for n in range(150)]
    om.send(*records)
    assert sorted(len(body) for *_, rest, body in om.writes if rest == ["bulk"]) == [50, 100]
    assert len(om.entities["tables"]) == 150 and len(om.server.requests) < 15
    om.writes.clear()
    om.send(*records[:-1], table("t149", description="New"))
    assert [method for method, *_ in om.writes] == ["PATCH"] and om.table("t149")["description"] == "New"


def test_a_second_run_asks_only_for_lineage_and_still_puts_back_what_people_took(om):
    tables = [table(f"t{n}", references(f"t{n}", f"t{n + 1}")) for n in range(30)]
    records = [*tables, table("t30"), *(view(f"v{n}", f"t{n}", f"t{n + 1}") for n in range(5))]
    om.send(*records)
    lineage, keys = copy.deepcopy(om.lineage()), om.table("t7")["tableConstraints"]
    om.server.requests.clear()
    om.send(*records)
    asked = Counter(request.path.split("/")[3] for request in om.server.requests)
    assert (asked["tables"], asked["lineage"]) == (1, 5)

    om.edit(om.table("t7"), ("/tableConstraints", []), ("/description", "Ann's"))
    om.table("t8")["deleted"] = True
    del om.edges[om.table("t0")["id"], om.table("v0")["id"]]
    om.lineage()["t1", "v1"]["columnsLineage"].clear()
    om.lineage()["t2", "v2"].update(lineage["t2", "v2"] | (drawn := {"updatedBy": "ann", "sqlQuery": "Ann's"}))
    assert om.send(*records).warnings == []
    assert om.lineage() == lineage | {("t2", "v2"): lineage["t2", "v2"] | drawn}
    assert (om.table("t7")["tableConstraints"], om.table("t7")["description"]) == (keys, "Ann's")
    assert not om.table("t8")["deleted"]


def test_an_unchanged_edge_whose_source_is_deleted_waits_for_it(om):
    om.send(table("t"), view("v", "t"))
    om.table("t")["deleted"] = True
    (warning,) = om.send(view("v", "t")).warnings
    assert warning.startswith("1 lineage edges have an end that is not in OpenMetadata")


@pytest.mark.parametrize(
    ("change", "cure"),
    [
        ({"version": "1.10.14"}, "needs OpenMetadata 1.11"),
        ({"account": {"name": "ann"}}, "must be a bot's"),
        ({"config": {"token": "wrong"}}, "check the credentials"),
        ({"path": "/elsewhere"}, "`host` must be"),
    ],
)
def test_check_gives_the_cure(om, change, cure):
    config = om.config | change.get("config", {}) | {"host": om.server.url + change.get("path", "/api/")}
    vars(om).update(change)
    sink, ctx = load(OpenMetadata, config)
    with closing(sink), pytest.raises(Permanent, match=cure):
        sink.check(ctx)


def test_a_service_that_exists_is_never_written_and_a_deleted_one_is_named(om):
    service = om.create("services/databaseServices", name="pg", serviceType="Postgres", connection={"config": {}})
    om.send(table("t"))
    assert om.entities["services/databaseServices"]["pg"] is service
    service["deleted"] = True
    (error,) = run_sink(OpenMetadata, om.config, [table("t")]).errors
    assert "the service pg is deleted" in error


def test_a_changed_comment_arrives_and_a_persons_text_stays(om):
    def commented(text):
        return table("t", description=text, columns=[column(name, description=text) for name in "ab"])

    def texts():
        return [it.get("description") for it in (om.table("t"), *om.table("t")["columns"])]

    om.send(commented("one"))
    om.send(commented("two"))
    assert texts() == ["two"] * 3
    om.edit(om.table("t"), ("/columns/1/description", "Ann's"), ("/retentionPeriod", "P30D"))
    om.send(commented("three"))
    assert texts() == ["three", "three", "Ann's"]
    om.edit(om.table("t"), ("/description", "Ann's"))
    om.send(commented(""))
    assert texts() == ["Ann's", "", "Ann's"] and om.table("t")["retentionPeriod"] == "P30D"


def test_it_takes_over_from_a_connector(om):
    om.send(table("other"))
    gold = with_tier(om)
    columns = [
        {"name": "id", "dataType": "LONG", "dataTypeDisplay": "INTEGER", "description": "Old", "tags": [gold]},
        {"name": "total", "dataType": "INT", "description": "From elsewhere"},
    ]
    om.create("tables", by=CONNECTOR, name="t", databaseSchema="pg.shop.public", columns=columns)
    om.send(table("t", columns=[column("id", description="New"), column("total")]))
    id, total = om.table("t")["columns"]
    assert (id["dataType"], id["description"], id["tags"], total["description"]) == (
        "LONG",
        "New",
        [gold],
        "From elsewhere",
    )


def test_tags_follow_the_source_and_peoples_stay_also_when_the_type_changes(om):
    om.send(table("t", tags=["core"], columns=[column("a", tags=["pii.email", "pii.name"])]))
    by_hand = [with_tier(om), label("Meteor.core")]
    om.edit(om.table("t"), ("/columns/0/tags", om.table("t")["columns"][0]["tags"] + by_hand))
    om.send(table("t", columns=[column("new"), column("a", "text", tags=["pii.name"])]))
    changed = om.table("t")["columns"][1]
    assert (changed["dataType"], tags(changed)) == ("TEXT", ['Meteor."pii.name"', "Tier.Gold", "Meteor.core"])
    assert tags(om.table("t")) == []


def test_unknown_columns_are_only_added_to(om):
    om.send(table("t"))
    om.send(table("t", columns=[column("new")]).mark_unknown("columns"))
    assert [it["name"] for it in om.table("t")["columns"]] == ["new", "id", "total"]
    om.send(table("t", columns=[column("new")]))
    assert [it["name"] for it in om.table("t")["columns"]] == ["new"]


def test_owners_are_looked_up_and_a_persons_choice_stays(om):
    def owned(*names, kind="user"):
        return table("t", *(owned_by(urn("t"), name, kind) for name in names))

    om.page_size = 1
    bo = om.create("users", name="bo", email="bo@example.com")
    om.create("users", name="ann", email="ann@example.com")
    om.create("teams", name="data", teamType="Group")
    om.create("teams", name="sales", teamType="Division")
    run = om.send(owned("Ann@example.com", "sales", "data", "7"))
    assert owners(om, om.table("t")) == ["ann"]
    assert [warning[:8] for warning in run.warnings] == ["2 owners", "1 teams "]
    om.send(owned("nobody"))
    assert owners(om, om.table("t")) == ["ann"]
    om.send(owned("data", kind="team"))
    assert owners(om, om.table("t")) == ["data"]
    om.send(owned().mark_unknown("owners"))
    assert owners(om, om.table("t")) == ["data"]
    om.send(owned())
    assert owners(om, om.table("t")) == []
    om.edit(om.table("t"), ("/owners", [{"id": bo["id"], "type": "user"}]))
    om.send(owned("ann"))
    assert owners(om, om.table("t")) == ["bo"]


def test_keys(om):
    def constraints():
        return [(it["constraintType"], *it["columns"]) for it in om.table("a")["tableConstraints"]]

    indexes = [{"columns": names, "unique": True} for names in (["id", "total"], ["total"], ["lower(id)"])]
    keyed = table("a", references("a", "b"), primary_key=["id", "total"], indexes=indexes)
    (warning,) = om.send(keyed).warnings
    assert warning.startswith("1 foreign keys point at a table or column that is not in OpenMetadata yet")
    assert om.send(keyed, table("b", primary_key=["id"])).warnings == []
    assert constraints() == [("FOREIGN_KEY", "id"), ("PRIMARY_KEY", "id", "total")]
    assert om.table("a")["tableConstraints"][0]["referredColumns"] == ["pg.shop.public.b.id"]
    assert [it["constraint"] for name in "ab" for it in om.table(name)["columns"]] == [
        "NULL",
        "UNIQUE",
        "PRIMARY_KEY",
        "NULL",
    ]
    drawn = {"constraintType": "FOREIGN_KEY", "columns": ["total"], "referredColumns": ["pg.shop.public.b.total"]}
    om.edit(om.table("a"), ("/tableConstraints", [*om.table("a")["tableConstraints"], drawn]))
    om.send(table("a"))
    assert om.table("a")["tableConstraints"] == [drawn]


def with_unsorted_keys(**about):
    key = {"columns": ["total", "id"], "target_columns": ["id", "total"]}
    edge = Edge("references", urn("a"), urn("b"), {"foreign_keys": [key]})
    return table("a", edge, primary_key=["total", "id"], **about)


SORTED_KEYS = [
    {
        "constraintType": "FOREIGN_KEY",
        "columns": ["id", "total"],
        "referredColumns": ["pg.shop.public.b.total", "pg.shop.public.b.id"],
    },
    {"constraintType": "PRIMARY_KEY", "columns": ["id", "total"]},
]


def test_a_key_whose_columns_the_server_sorts_is_sent_once_and_keeps_its_pairs(om):
    om.send(with_unsorted_keys(), table("b"))
    om.writes.clear()
    om.send(with_unsorted_keys(), table("b"))
    assert om.writes == []
    om.send(with_unsorted_keys(description="New"))
    assert om.table("a")["tableConstraints"] == SORTED_KEYS


def test_keys_that_an_earlier_release_doubled_and_paired_wrongly_are_repaired(om):
    om.send(table("a"), table("b"))
    wrong = SORTED_KEYS[0] | {"referredColumns": SORTED_KEYS[0]["referredColumns"][::-1]}
    om.table("a")["tableConstraints"] = [wrong, wrong, SORTED_KEYS[1], SORTED_KEYS[1]]
    om.send(with_unsorted_keys())
    assert om.table("a")["tableConstraints"] == SORTED_KEYS
    om.table("a")["tableConstraints"] *= 2
    om.send(model("a", description="dbt's"))
    assert om.table("a")["tableConstraints"] == SORTED_KEYS


def test_a_views_sql_survives_every_kind_of_patch(om):
    for about in ({}, {"description": "New"}, {"description": "New", "profile": USAGE}):
        om.send(view("v", "a", **about), table("a"))
        assert om.table("v")["schemaDefinition"] == SQL
    om.send(table("v", kind="view", sql="SELECT 2"))
    assert om.table("v")["schemaDefinition"] == "SELECT 2"


def test_dbt_takes_no_sql_and_no_key_away_and_writes_nothing_twice(om):
    warehouse = [view("v", "b"), with_unsorted_keys(), table("b")]
    om.send(*warehouse)
    drawn = {"constraintType": "UNIQUE", "columns": ["id", "total"]}
    om.edit(om.table("a"), ("/tableConstraints", [*SORTED_KEYS, drawn]))
    nodes = [model("v"), model("a", description="a = 1", columns=[{"name": "id", "description": "The key"}])]
    om.send(*nodes)
    assert om.table("v")["dataModel"]["dbtSourceProject"] == nodes[0].entity.urn
    om.writes.clear()
    om.send(*nodes, *warehouse)
    assert om.writes == []
    om.send(*map(as_remembered, nodes), method="remove")
    assert (om.table("v")["schemaDefinition"], om.table("a")["tableConstraints"]) == (SQL, [*SORTED_KEYS, drawn])


@pytest.mark.parametrize("others", [0, 20], ids=["singly", "in bulk"])
def test_sql_and_keys_that_the_server_erased_return_though_the_source_is_unchanged(om, others):
    records = [view("v", "b"), with_unsorted_keys(), *map(table, ["b", *map(str, range(others))])]
    om.send(*records)
    om.edit(om.table("v"), ("/description", "Ann's"))
    del om.table("a")["tableConstraints"]
    assert "schemaDefinition" not in om.table("v")
    om.send(*records)
    assert (om.table("v")["schemaDefinition"], om.table("v")["description"]) == (SQL, "Ann's")
    assert om.table("a")["tableConstraints"] == SORTED_KEYS
    om.writes.clear()
    om.send(*records)
    assert om.writes == []


def test_a_views_lineage_is_replaced_unless_it_is_unknown(om):
    om.send(view("v", "a", "b"), table("a"), table("b"), table("c"))
    assert {ends: (it["source"], traced(it)) for ends, it in om.lineage().items()} == {
        ("a", "v"): ("ViewLineage", [("a.id", "v.id")]),
        ("b", "v"): ("ViewLineage", [("b.id", "v.id")]),
    }
    om.send(view("v", "a", "c", columns=["total"]).mark_unknown("lineage", "column_lineage"))
    assert len(om.edges) == 3 and traced(om.lineage()["a", "v"]) == [("a.id", "v.id"), ("a.total", "v.total")]
    om.send(view("v", "a", columns=["total"]))
    assert {ends: traced(it) for ends, it in om.lineage().items()} == {("a", "v"): [("a.total", "v.total")]}
    om.send(table("v"))
    om.send(as_remembered(view("v", "a")), method="remove_edges")
    assert om.edges == {} and "schemaDefinition" not in om.table("v")


def test_an_unknown_column_costs_only_itself(om):
    (warning,) = om.send(view("v", "a", columns=["id", "later"]), table("a")).warnings
    assert warning.startswith("1 lineage edges have columns that are not")
    assert traced(om.lineage()["a", "v"]) == [("a.id", "v.id")]


def test_edges_that_people_drew_or_edited_stay(om):
    om.send(view("v", "a"), table("a"), table("b"))
    om.lineage()["a", "v"]["updatedBy"] = "ann"
    om.edges[om.table("b")["id"], om.table("v")["id"]] = {"source": "Manual", "updatedBy": "ann"}
    before = json.dumps(list(om.edges.values()))
    om.send(view("v", "b", columns=["total"]))
    om.send(as_remembered(view("v", "a", "b")), method="remove_edges")
    assert json.dumps(list(om.edges.values())) == before


def test_an_edge_that_two_queries_state_goes_with_the_last(om):
    first, second = filler("query", "q1", ("a", "b", "id")), filler("query", "q2", ("a", "b", "total"))
    assert om.send(first, second, table("a"), table("b")).warnings == []
    assert traced(om.lineage()["a", "b"]) == [("a.id", "b.id"), ("a.total", "b.total")]
    query = om.entities["queries"]["pg.q1"]
    assert (query["query"], [om.by_id[it["id"]]["name"] for it in query["queryUsedIn"]]) == (
        "INSERT /* q1 */",
        ["a", "b"],
    )
    om.send(as_remembered(first), method="remove")
    assert traced(om.lineage()["a", "b"]) == [("a.total", "b.total")] and alive(om, "queries") == ["q2"]
    assert "q1" not in json.dumps(om.lineage()["a", "b"])
    om.send(as_remembered(second), method="remove")
    assert om.edges == {}


def test_a_query_gets_a_table_that_comes_later(om):
    query, twin = filler("query", "q", ("a", "b")), filler("query", "twin", ("a", "b"), sql="INSERT /* q */")
    assert "1 lineage edges have an end that is not" in om.send(query, table("a")).warnings[0]
    assert "another with the same text" in om.send(query, twin, table("b")).warnings[0]
    assert len(om.entities["queries"]["pg.q"]["queryUsedIn"]) == 2 and list(om.lineage()) == [("a", "b")]


def test_a_procedure_joins_only_the_tables_that_its_columns_join(om):
    procedure = filler("procedure", "fill(integer)", ("a", "b", "id"), ("c", ""), ("", "d"), kind="function")
    for _ in range(2):
        om.send(procedure, *map(table, "abcd"))
    stored = om.entities["storedProcedures"]["pg.shop.public.fill(integer)"]
    assert sorted(om.lineage()) == [("a", "b"), ("c", "fill(integer)"), ("fill(integer)", "d")]
    assert om.lineage()["a", "b"]["pipeline"] == {"id": stored["id"], "type": "storedProcedure"}
    assert not any(method == "DELETE" for method, *_ in om.writes)
    om.send(as_remembered(procedure), method="remove")
    assert om.edges == {} and alive(om, "storedProcedures") == []


def test_a_dag_is_a_pipeline_between_its_tables(om):
    om.send(dag("nightly", "a", "b"), *map(table, "abc"))
    pipeline = om.entities["pipelines"]["airflow-prod.nightly"]
    assert (tags(pipeline), pipeline["scheduleInterval"], pipeline["state"]) == (
        ["AirflowTags.core"],
        "@daily",
        "Active",
    )
    assert [it["executionStatus"] for it in om.series["nightly"].values()] == ["Failed"]
    assert sorted(om.lineage()) == [("a", "nightly"), ("nightly", "b")]
    om.edit(pipeline, ("/tasks/0/description", "Ann's"))
    om.send(dag("nightly", "c", "", tasks=[{"id": "load"}]))
    om.send(as_remembered(dag("nightly", "a", "b")), method="remove_edges")
    (task,) = om.entities["pipelines"]["airflow-prod.nightly"]["tasks"]
    assert (task["description"], task["downstreamTasks"], list(om.lineage())) == ("Ann's", [], [("c", "nightly")])


def test_a_chart_goes_when_no_dashboard_shows_it(om):
    om.send(dashboard(1, 10, 11, 12, inputs="a"), dashboard(2, 12), table("a"))
    assert om.lineage()["a", "1"]["source"] == "DashboardLineage"
    om.edit(om.entities["dashboards"]["superset-bi.1"], ("/displayName", "Ann's"))
    with_removals(om, dashboard(1, 10, hidden_charts=["urn:superset:bi:chart:11"]).mark_unknown("lineage"))
    assert alive(om, "charts") == ["10", "11", "12"] and om.edges
    with_removals(om, dashboard(1, 10, name="Renamed"))
    assert alive(om, "charts") == ["10", "12"] and not om.edges
    assert om.entities["dashboards"]["superset-bi.1"]["displayName"] == "Ann's"
    om.send(as_remembered(dashboard(2)), method="remove")
    assert (alive(om, "charts"), alive(om, "dashboards")) == (["10"], ["1"])
    om.send(dashboard(2, 12))
    assert (alive(om, "charts"), alive(om, "dashboards")) == (["10", "12"], ["1", "2"])


def test_a_title_that_the_bot_may_not_change_costs_only_itself(om):
    def about():
        return [om.entities["dashboards"]["superset-bi.1"][key] for key in ("displayName", "sourceUrl")]

    renamed = dashboard(1, name="Renamed", url="https://bi.example.com/new")
    om.send(dashboard(1))
    assert "denies the bot EditDisplayName" in om.send(renamed).warnings[0]
    assert about() == ["Sales", "https://bi.example.com/new"]
    om.may_retitle = True
    assert om.send(renamed).warnings == [] and about()[0] == "Renamed"


def test_dbts_description_is_replaced_though_the_server_has_escaped_it(om):
    om.send(model("m", description="a = 1"), table("m"))
    om.send(model("m", description="a = 2"))
    assert om.table("m")["description"] == "a &#61; 2"


def test_many_dashboards_go_in_bulk_after_their_charts(om):
    om.send(*(dashboard(n, n, 99) for n in range(20)))
    assert [(route, len(body)) for _, route, rest, body in om.writes if rest] == [("charts", 21), ("dashboards", 20)]


def test_dashboards_and_charts_get_the_names_that_the_connectors_give(om):
    def board(urn, chart):
        return Record(Entity(urn, "dashboard", "n", properties={"charts": [{"urn": chart}]}))

    om.send(
        board("urn:grafana:s:dashboard:abc", "urn:grafana:s:panel:abc.2"),
        board("urn:tableau:s:workbook:w", "urn:tableau:s:sheet:7"),
        board("urn:metabase:s:collection:1", "urn:metabase:s:card:3"),
    )
    assert sorted(om.entities["dashboards"]) == ["grafana-s.abc", "metabase-s.1", "tableau-s.w"]
    assert sorted(om.entities["charts"]) == ["grafana-s.abc_2", "metabase-s.3", "tableau-s.7"]


def test_topics_and_indexes(om):
    def topic(*names):
        columns = (column(name, "long") for name in names)
        return dataset("urn:kafka:s:topic:shop.orders", *columns, number_of_partitions=3, retention_ms="-1")

    fields = [
        column("address", "object"),
        column("address.city", "keyword", tags=["pii.address"]),
        column("r", "ip_range"),
    ]
    for extra in ([], [column("more", "text")]):
        om.send(topic("id"), dataset("urn:elasticsearch:s:index:logs", *fields, *extra))
    address, unknown, _ = om.entities["searchIndexes"]["elasticsearch-s.logs"]["fields"]
    assert (address["children"][0]["dataType"], tags(address["children"][0])) == ("KEYWORD", ['Meteor."pii.address"'])
    stored = om.entities["topics"]['kafka-s."shop.orders"']
    assert (unknown["dataType"], stored["partitions"]) == ("UNKNOWN", 3)

    children = [{"name": "id", "dataType": "LONG", "tags": [with_tier(om)]}]
    connectors = {"schemaText": "{}", "schemaFields": [{"name": "Order", "dataType": "RECORD", "children": children}]}
    om.edit(stored, ("/messageSchema", connectors), by=CONNECTOR)
    om.send(topic("id", "new"))
    (record,) = om.entities["topics"]['kafka-s."shop.orders"']["messageSchema"]["schemaFields"]
    assert [(it["name"], tags(it)) for it in record["children"]] == [("id", ["Tier.Gold"]), ("new", [])]


def test_usage_is_a_profile_and_a_time_of_access(om):
    om.send(table("t", profile=USAGE))
    ((_, profile),) = om.series["t"].items()
    assert (profile["rowCount"], profile["sizeInByte"]) == (0, 8192)
    assert profile["customMetrics"] == [{"name": "usage_count", "value": 41}]
    assert om.table("t")["lifeCycle"] == {"accessed": {"timestamp": MARCH}}


def test_dbt_documents_its_table_and_neither_recipe_undoes_the_other(om):
    def documented(text, name="m"):
        columns = [{"name": "ID", "description": text, "tags": ["key"]}, {"name": "total", "description": text}]
        record = model(name, "a", builds="m", description=text, tags=["daily"], columns=columns)
        record.edges.append(owned_by(record.entity.urn, "ann"))
        return record

    def texts():
        return [it.get("description") for it in (om.table("m"), *om.table("m")["columns"])]

    om.create("users", name="ann")
    assert "1 dbt nodes have tables that are not" in om.send(documented("one")).warnings[0]
    columns = [column("id", tags=["pii.id"]), column("total", description="Comment")]
    om.send(documented("one"), table("a"), table("m", columns=columns))
    assert (om.lineage()["a", "m"]["source"], traced(om.lineage()["a", "m"])) == ("DbtLineage", [("a.id", "m.id")])
    om.send(documented("two"), source("m"))
    om.send(table("m", columns=[*columns, column("new")]))
    assert texts() == ["two", "two", "Comment", None] and owners(om, om.table("m")) == ["ann"]
    assert tags(om.table("m")["columns"][0]) == ['Meteor."pii.id"', "dbtTags.key"]

    om.send(documented("two", "renamed"))
    om.send(as_remembered(documented("two")), method="remove")
    assert texts()[0] == "two" and list(om.lineage()) == [("a", "m")]
    om.edit(om.table("m"), ("/description", "Ann's"))
    om.send(as_remembered(documented("two", "renamed")), method="remove")
    assert texts() == ["Ann's", "", "Comment", None]
    assert (tags(om.table("m")), owners(om, om.table("m")), om.edges, alive(om, "tables")) == ([], [], {}, ["a", "m"])


def test_dbts_results_are_those_of_test_cases(om):
    first = checked("m", filled="fail", sums="pass", later="skipped")
    for _ in range(2):
        om.send(
            first,
            table("m"),
            table("raw"),
            source("raw", freshness="error", profile={"freshness_checked_at": "2026-03-01"}),
        )
    assert sorted(om.entities["dataQuality/testCases"]) == [
        f"pg.shop.public.{name}" for name in ("m.id.filled", "m.later", "m.sums", "raw.raw_freshness")
    ]
    assert {name: points[MARCH]["testCaseStatus"] for name, points in om.series.items()} == {
        "filled": "Failed",
        "sums": "Success",
        "raw_freshness": "Failed",
    }
    assert om.series["filled"][MARCH]["failedRows"] == 3
    om.create(
        "dataQuality/testCases",
        name="anns",
        testDefinition="dbt_table_singular",
        entityLink="<#E::table::pg.shop.public.m>",
    )
    om.send(checked("m", "2026-03-02T00:00:00Z", filled="pass"))
    assert len(om.series["filled"]) == 2 and alive(om, "dataQuality/testCases") == ["anns", "filled", "raw_freshness"]


def test_a_removed_table_returns_with_what_people_wrote(om):
    om.send(table("t"))
    om.edit(om.table("t"), ("/description", "Ann's"))
    for _ in range(2):
        om.send(as_remembered(table("t")), USER, method="remove")
    assert alive(om, "tables") == []
    om.send(table("t"), *(table(f"t{n}") for n in range(20)))
    assert not om.table("t")["deleted"] and om.table("t")["description"] == "Ann's"


def test_a_removed_query_returns_with_what_people_wrote(om):
    queries = [filler("query", name, ("a", "b")) for name in ("noted", "plain")]
    om.send(*queries, table("a"), table("b"))
    om.edit(om.entities["queries"]["pg.noted"], ("/description", "Ann's"))
    (warning,) = om.send(*map(as_remembered, queries), method="remove").warnings
    assert warning.startswith("1 queries are gone from the source but were kept") and (
        alive(om, "queries"),
        om.edges,
    ) == (["noted"], {})
    om.send(*queries)
    assert [om.entities["queries"][f"pg.{name}"].get("description") for name in ("noted", "plain")] == ["Ann's", None]


def test_what_is_not_supported_is_counted(om):
    group = Record(Entity("urn:kafka:s:consumer_group:g", "consumer_group", "g"))
    odd = table("t", Edge("mentions", urn("t"), urn("u")), reads(urn("t"), "urn:elsewhere"), labels={"a": "b"})
    assert sorted(om.send(USER, group, odd).warnings) == [
        "1 edges of type derived_from were skipped: this sink does not support them, or cannot name their other end",
        "1 edges of type mentions were skipped: this sink does not support them, or cannot name their other end",
        "1 labels were skipped: OpenMetadata does not support them",
        "1 records of type consumer_group were skipped: this sink does not support them",
        "1 records of type user were skipped: this sink does not support them",
    ]


def with_terms(**glossary):
    return {"terms": list(glossary), "glossary": glossary, "columns": [column("id", terms=list(glossary))]}


def test_terms_follow_the_record_and_peoples_stay(om):
    om.send(table("t", tags=["A"], **with_terms(A="First.", **{"B.1": ""})))
    assert tags(om.table("t")) == ["Meteor.A", "MeteorTerms.A", 'MeteorTerms."B.1"']
    assert tags(om.table("t")["columns"][0]) == ["MeteorTerms.A", 'MeteorTerms."B.1"']
    om.edit(om.table("t"), ("/tags", [label("MeteorTerms.A") | {"source": "Glossary"}, om.table("t")["tags"][2]]))
    om.send(table("t"))
    assert (tags(om.table("t")), tags(om.table("t")["columns"][0])) == (["MeteorTerms.A"], [])


def test_a_terms_description_is_replaced_only_if_it_is_ours(om):
    om.send(table("t", **with_terms(Edited="1", Extended="1", Undefined="1")))
    terms = om.entities["glossaryTerms"]
    om.edit(terms["MeteorTerms.Edited"], ("/description", "Theirs"))
    om.edit(terms["MeteorTerms.Extended"], ("/synonyms", ["Longer"]))
    om.send(table("t", **with_terms(Edited="2", Extended="2", Undefined="")))
    assert [term["description"] for term in terms.values()] == ["Theirs", "2", "1"]


def test_a_table_and_its_model_keep_each_others_terms(om):
    def terms():
        assert tags(om.table("t")) == tags(om.table("t")["columns"][0])
        return sorted(fqn.removeprefix("MeteorTerms.") for fqn in tags(om.table("t")))

    om.send(table("t", **with_terms(Table="1")))
    om.send(model("t", **with_terms(Model="1")))
    assert terms() == ["Model", "Table"]
    om.send(table("t", **with_terms(Other="1")))
    assert terms() == ["Model", "Other"]
    om.send(model("t"))
    assert terms() == ["Other"]


def test_a_models_sql_follows_the_record_and_stays_when_it_has_none(om):
    om.send(table("t"))
    for properties in ({"sql": "select 1"}, {"sql": "select 2"}, {}):
        om.send(model("t", **properties))
    assert om.table("t")["dataModel"]["sql"] == "select 2"


def test_a_copy_finds_its_original_by_loose_names_and_loses_it_with_the_entry(om):
    edge = reads(urn("copy"), urn("customer_orders"), "order_id", "_synced")
    edge.source, edge.properties["loose_names"] = "annotate", True
    copy = table("copy", edge, columns=[column("order_id"), column("_synced")])
    assert not om.send(table("CustomerOrders", columns=[column("OrderID")]), copy).warnings
    assert traced(om.lineage()["CustomerOrders", "copy"]) == [("CustomerOrders.OrderID", "copy.order_id")]
    om.send(table("copy", columns=copy.entity.properties["columns"]))
    assert om.lineage() == {}


def test_a_lone_chart_has_lineage_and_stays_when_it_moves_onto_a_dashboard_or_off_one(om):
    def chart(id, title="Chart"):
        own = f"urn:superset:bi:chart:{id}"
        return Record(Entity(own, "chart", f"{title} {id}", "superset"), [reads(own, urn("t"))])

    om.send(table("t"), chart(10), chart(11))
    assert om.lineage()["t", "10"]["source"] == "DashboardLineage"
    om.send(dashboard(1, 10))
    om.send(chart(10), chart(11), method="remove")
    assert alive(om, "charts") == ["10"]
    om.send(chart(10, "A title that the bot may not write"))
    om.send(as_remembered(dashboard(1, 10)), method="remove")
    assert (alive(om, "charts"), alive(om, "dashboards")) == (["10"], [])


def test_a_lone_chart_of_metabase_is_in_the_recipes_scope(om):
    om.send(lone_chart(10))
    assert list(om.entities["charts"]) == ["metabase-test.10"]
    om.send(lone_chart(10), method="remove")
    assert alive(om, "charts") == []


@pytest.mark.slow
def test_openmetadatas_own_models_accept_every_request_and_its_connectors_agree_on_types(serve, tmp_path):
    def judged(requests, entities):
        (tmp_path / "in.json").write_text(json.dumps({"requests": requests, "entities": entities}))
        command = [tool("python", TOOLS / "openmetadata/bin"), Path(__file__).with_name("openmetadata_judge.py")]
        return subprocess.run([*command, tmp_path / "in.json"], capture_output=True, text=True)

    requests, entities = [], []
    for name, test in globals().items():
        if name.startswith("test_") and list(inspect.signature(test).parameters) == ["om"]:
            test(om := FakeOpenMetadata(serve))
            requests += [(route, rest, body) for method, route, rest, body in om.writes if method in ("PUT", "POST")]
            patched = {(route, rest[0]) for method, route, rest, _ in om.writes if method == "PATCH"}
            entities += [(route, it) for route, id in patched for it in (*om.versions[id], om.by_id[id])]
    done = judged(requests, entities)
    assert done.returncode == 0 and len(requests) > 200 and len(entities) > 30, done.stderr[-3000:]
    assert judged([("tables", [], {"name": "t", "databaseSchema": "s", "columns": [], "color": 1})], []).returncode

    for service, theirs in json.loads(done.stdout.splitlines()[-1]).items():
        entity = Entity("", "", "", service, properties={"columns": [column(it, it) for it in theirs]})
        ours = {it.name: table_type(it, service)["dataType"] for it in columns_of(entity)}
        assert len(theirs) > 30 and {it: (ours[it], theirs[it]) for it in theirs if ours[it] != theirs[it]} == {}
