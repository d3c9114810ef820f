import json
import random
from urllib.parse import unquote

import pytest

from meteor_tasks.extractors.kafka_connect import KafkaConnect
from meteor_tasks.plugin import Permanent
from meteor_tasks.testing import check_extractor, run_extractor, run_removals

PASSWORD = "db-s3cret-pw"
SERVICES = ("kafka", "postgres", "mysql", "mssql", "oracle", "snowflake")
SMT, UNWRAP = "org.apache.kafka.connect.transforms.", {"type": "io.debezium.transforms.ExtractNewRecordState"}
FLAT, WRAPPED = {"same_columns": True}, {"same_columns_in": "after"}
URL = {"connection.url": f"jdbc:postgresql://dwh:5432/dwh?password={PASSWORD}"}
JDBC_SOURCE = {"connector.class": "io.confluent.connect.jdbc.JdbcSourceConnector", "topic.prefix": "j-", **URL}
JDBC_SINK = {"connector.class": "io.confluent.connect.jdbc.JdbcSinkConnector", **URL}
DEBEZIUM_SINK = {"connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector", **URL}
SNOWFLAKE = {"connector.class": "com.snowflake.kafka.connector.SnowflakeSinkConnector"}
SNOWFLAKE |= {"snowflake.database.name": "raw", "snowflake.schema.name": "cdc", "snowflake.private.key": PASSWORD}
SNOWFLAKE_4 = SNOWFLAKE | {"connector.class": "com.snowflake.kafka.connector.SnowflakeStreamingSinkConnector"}
BIGQUERY = {"connector.class": "com.wepay.kafka.connect.bigquery.BigQuerySinkConnector"}
BIGQUERY |= {"project": "p", "defaultDataset": "d", "keyfile": PASSWORD}
S3 = {"connector.class": "io.confluent.connect.s3.S3SinkConnector", "s3.bucket.name": "lake"}


def debezium(tables="", kind="postgresql.Postgres"):
    server = {"database.hostname": "db", "database.port": "5432", "database.password": PASSWORD}
    named = {"connector.class": f"io.debezium.connector.{kind}Connector", "table.include.list": tables}
    return named | server | {"topic.prefix": "cdc"} | ({"database.dbname": "shop"} if "Postgres" in kind else {})


def transforms(*each):
    keys = {f"transforms.t{n}.{key}": value for n, it in enumerate(each) for key, value in it.items()}
    return {"transforms": ", ".join(f"t{n}" for n in range(len(each))), **keys}


def router(regex, replacement, **more):
    return {"type": SMT + "RegexRouter", "regex": regex, "replacement": replacement, **more}


class FakeConnect:
    def __init__(self, serve):
        self.connectors, self.used, self.refusals = {}, {}, {}
        self.server = serve(self)
        self.config = {"host": self.server.url, "warehouses": [{"service": it, "scope": "s"} for it in SERVICES]}

    def add(self, name, config, *used):
        type = "sink" if "Sink" in config["connector.class"] else "source"
        status = {"connector": {"state": "RUNNING"}, "tasks": [{"id": 0, "state": "RUNNING"}]}
        self.connectors[name], self.used[name] = {"info": {"config": config, "type": type}, "status": status}, used
        return self

    def __call__(self, request):
        if refusals := self.refusals.get(request.path):
            return refusals.pop()
        if request.path == "/":
            return {"version": "4.3.0", "kafka_cluster_id": "cluster-1"}
        if request.path == "/connectors":
            return {k: it for k, it in self.connectors.items() if it} if request.query else list(self.connectors)
        name = unquote(request.path.split("/")[2])
        return {name: {"topics": self.used[name]}}

    def run(self):
        self.ran = run_extractor(KafkaConnect, self.config)
        assert PASSWORD not in str([it.to_dict() for it in self.ran.records] + self.ran.warnings + self.ran.errors)
        return self.ran

    def routes(self, connector="c"):
        """By topic, the ids of its other ends."""
        return {
            it.entity.properties["topic"]: " ".join(
                edge.target_urn.partition(":table:")[2] for edge in it.edges if ":topic:" not in edge.target_urn
            )
            for it in self.run().records
            if it.entity.properties.get("connector") == connector
        }

    def record(self, id):
        return self.ran.by_urn[f"urn:kafka_connect:test:{'route' if '/' in id else 'connector'}:{id}"]

    def columns(self, id):
        return [edge.properties for edge in self.record(id).edges]


@pytest.fixture
def connect(serve):
    return FakeConnect(serve)


def test_the_contract_and_one_route_for_each_table(connect):
    connect.add("a/b c", debezium(r"public.orders, crm\.users"), "cdc.public.orders", "__debezium-heartbeat.cdc")
    ran = check_extractor(
        KafkaConnect, connect.config | {"username": "u", "password": "l0gin-pw"}, secrets=["l0gin-pw"]
    )
    assert [
        (edge.source_urn.rpartition("/")[2], edge.type, edge.target_urn) for it in ran.records for edge in it.edges
    ] == [
        ("cdc.crm.users", "derived_from", "urn:postgres:s:table:shop.crm.users"),
        ("cdc.crm.users", "generates", "urn:kafka:s:topic:cdc.crm.users"),
        ("cdc.public.orders", "derived_from", "urn:postgres:s:table:shop.orders"),
        ("cdc.public.orders", "generates", "urn:kafka:s:topic:cdc.public.orders"),
    ]
    assert not ran.warnings and not any(it.unknown for it in ran.records)


@pytest.mark.parametrize(
    ("config", "used", "routes", "is_whole"),
    [
        (debezium(), ["cdc", "cdc.transaction", "cdc.a.b"], {"cdc.a.b": "shop.a.b"}, False),
        (debezium(r"a\..*"), ["cdc.a.b", "cdc.old.b"], {"cdc.a.b": "shop.a.b"}, False),
        (debezium() | {"schema.exclude.list": "old"}, ["cdc.a.b", "cdc.old.b"], {"cdc.a.b": "shop.a.b"}, False),
        (debezium("a.b"), ["cdc.a.old"], {"cdc.a.b": "shop.a.b"}, True),
        (debezium("a.orders"), ["cdc.a.Orders"], {"cdc.a.Orders": "shop.a.Orders"}, True),
        (debezium("a.order items"), ["cdc.a.order_items"], {"cdc.a.order_items": "shop.a.order items"}, True),
        (debezium("app.t", "mysql.MySql"), [], {"cdc.app.t": "app.t"}, True),
        (
            debezium("dbo.t", "sqlserver.SqlServer") | {"database.names": "A,B"},
            ["cdc.A.dbo.t"],
            {"cdc.A.dbo.t": "A.t", "cdc.B.dbo.t": "B.t"},
            True,
        ),
        (debezium("HR.T", "oracle.Oracle") | {"database.pdb.name": "PDB"}, [], {"cdc.HR.T": "PDB.HR.T"}, True),
        (debezium("a.b") | transforms(router(r"cdc\.(?<s>.*)\.(.*)", "$2_${s}")), ["b_a"], {"b_a": "shop.a.b"}, True),
        (debezium("a.t1,a.t2") | transforms(router(r"(.*)\d", "$1")), [], {"cdc.a.t": "shop.a.t1 shop.a.t2"}, True),
        (debezium(r"a.t\d") | transforms(router(r"(.*)\d", "$1")), ["cdc.a.t"], {"cdc.a.t": ""}, False),
        (debezium("a.b") | transforms(router("(?!x).*", "y")), ["y"], {"y": ""}, False),
        (debezium("a.b") | transforms(router(".*", "$3")), [], {}, False),
        (debezium("a.b") | transforms({"type": "com.acme.RegexRouter"}), ["cdc.a.b"], {"cdc.a.b": ""}, False),
        (debezium("${env:TABLES}"), ["cdc.a.b"], {"cdc.a.b": ""}, False),
        (
            debezium("a.b,a.c")
            | transforms({"type": SMT + "Filter", "predicate": "p", "negate": "true"})
            | {"predicates.p.type": SMT + "predicates.TopicNameMatches", "predicates.p.pattern": ".*b"},
            [],
            {"cdc.a.b": "shop.a.b"},
            True,
        ),
        (JDBC_SOURCE | {"table.whitelist": 't, "a"."B"'}, ["j-old"], {"j-B": "dwh.a.B", "j-t": "dwh.t"}, True),
        (JDBC_SOURCE | {"schema.pattern": "a"}, ["j-t"], {"j-t": "dwh.a.t"}, False),
        (JDBC_SOURCE | {"query": f"select id from a.t where k = '{PASSWORD}'"}, [], {"j-": "dwh.a.t"}, True),
        ({"connector.class": "com.acme.Source", "token": PASSWORD}, ["t"], {"t": ""}, False),
        (JDBC_SINK | {"topics": "T,a.b"}, ["old"], {"T": "dwh.T", "a.b": "dwh.a.b"}, True),
        (JDBC_SINK | {"topics": "T", "quote.sql.identifiers": "never"}, [], {"T": "dwh.t"}, True),
        (
            JDBC_SINK | {"topics.regex": "a.*", "table.name.format": "r.${topic}"},
            ["ab", "b"],
            {"ab": "dwh.r.ab"},
            False,
        ),
        (JDBC_SINK | {"topics": "x.t"} | transforms(router(r"x\.(.*)", "$1")), [], {"x.t": "dwh.t"}, True),
        (DEBEZIUM_SINK | {"topics": "cdc.a.B"}, [], {"cdc.a.B": "dwh.cdc_a_b"}, True),
        (DEBEZIUM_SINK | {"topics": "t", "collection.name.format": "${source.table}"}, [], {"t": ""}, False),
        (S3 | {"topics": "t"}, [], {"t": "lake/topics/t"}, True),
        # In Java, "a.b".hashCode() is 94741.
        (SNOWFLAKE | {"topics": "orders,a.b"}, [], {"a.b": "RAW.CDC.A_B_94741", "orders": "RAW.CDC.ORDERS"}, True),
        (SNOWFLAKE_4 | {"topics": "orders"}, [], {"orders": "RAW.CDC.orders"}, True),
        (
            SNOWFLAKE | {"topics": "a1,b", "snowflake.topic2table.map": 'a.*:all, b:"Bee"'},
            [],
            {"a1": "RAW.CDC.ALL", "b": "RAW.CDC.Bee"},
            True,
        ),
        (BIGQUERY | {"topics": "1.a", "sanitizeTopics": "true"}, [], {"1.a": "p:d._1_a"}, True),
        (BIGQUERY | {"topics": "a,b", "topic2TableMap": "a:x"}, [], {"a": "p:d.x", "b": "p:d.b"}, True),
        (BIGQUERY | {"topics": "a"} | transforms(router("(.*)", "e:$1")), [], {"a": "p:e.a"}, True),
        ({"connector.class": "com.acme.Sink", "topics": "t"}, [], {"t": ""}, False),
    ],
)
def test_each_topic_is_linked_to_its_own_table_or_left_unknown(connect, config, used, routes, is_whole):
    assert connect.add("c", config, *used).routes() == routes
    assert connect.record("c").unknown == ([] if is_whole else ["lineage"])
    assert bool(connect.ran.warnings) != is_whole
    for topic, ends in routes.items():
        assert ("lineage" in connect.record(f"c/{topic}").unknown) == (not ends)


def test_a_query_that_names_one_table_in_two_ways_uses_the_columns_of_both(connect):
    query = "select a.id, b.total from t as a join public.t as b on a.parent = b.key"
    connect.add("c", JDBC_SOURCE | {"query": query}).run()
    assert connect.columns("c/j-")[0]["uses"] == ["id", "key", "parent", "total"]


@pytest.mark.parametrize(
    ("more", "columns"),
    [
        ({}, [FLAT, WRAPPED]),
        (transforms(UNWRAP, {"type": SMT + "ExtractField$Key"}, {"type": SMT + "Cast$Value"}), [FLAT, FLAT]),
        (transforms(UNWRAP, {"type": SMT + "ReplaceField$Value"}), [{}, {}]),
        ({"column.exclude.list": "a.other.ssn"}, [FLAT, WRAPPED]),
        ({"column.exclude.list": "a.B.ssn"}, [{}, {}]),
        ({"column.mask.with.8.chars": r".*\.ssn"}, [{}, {}]),
        ({"column.include.list": "a.b.id"}, [{}, {}]),
    ],
)
def test_columns_keep_their_names_only_where_nothing_changes_them(connect, more, columns):
    connect.add("c", debezium("a.b") | more).run()
    assert connect.columns("c/cdc.a.b") == columns
    assert connect.record("c/cdc.a.b").unknown == ([] if columns[0] else ["column_lineage"])


@pytest.mark.parametrize(
    ("source", "sink", "columns"),
    [
        ({}, DEBEZIUM_SINK, [WRAPPED, FLAT]),
        (transforms(UNWRAP), DEBEZIUM_SINK, [FLAT, FLAT]),
        (None, DEBEZIUM_SINK, [{}, {}]),
        (None, JDBC_SINK | transforms(UNWRAP), [WRAPPED, FLAT]),
        (transforms(UNWRAP), JDBC_SINK | transforms(UNWRAP), [FLAT, FLAT]),
        ({}, BIGQUERY, [FLAT, FLAT]),
        ({}, SNOWFLAKE, [{}, {}]),
        ({}, SNOWFLAKE_4, [FLAT, FLAT]),
    ],
)
def test_a_sink_takes_columns_out_of_the_envelope_if_there_is_one(connect, source, sink, columns):
    if source is not None:
        connect.add("z", debezium("a.b") | source)
    connect.add("c", sink | {"topics": "cdc.a.b"}).run()
    assert connect.columns("c/cdc.a.b") == columns


@pytest.mark.parametrize(
    ("url", "table"),
    [
        (f"jdbc:mysql://me:{PASSWORD}@db:1/app?ssl=true", "urn:mysql:own:table:app.t"),
        (f"jdbc:postgresql://db:1/app?password=x@y/{PASSWORD}&currentSchema=a", "urn:postgres:own:table:app.a.t"),
        (f"jdbc:sqlserver://db:1;password={PASSWORD};databaseName=App", "urn:mssql:own:table:App.t"),
        (f"jdbc:oracle:thin:me/{PASSWORD}@//db:1/PDB", "urn:oracle:own:table:PDB.t"),
    ],
)
def test_warehouses_finds_a_database_by_the_address_in_its_url(connect, url, table):
    connect.config["warehouses"].append({"connection": "db:1", "service": table.split(":")[1], "scope": "own"})
    connect.add("c", JDBC_SINK | {"topics": "t", "connection.url": url}).run()
    assert connect.record("c/t").edges[1].target_urn == table


def test_a_url_from_a_config_provider_needs_an_entry_for_its_connector(connect):
    assert connect.add("c", JDBC_SINK | {"topics": "t", "connection.url": "${env:URL}"}).routes() == {"t": ""}
    assert connect.ran.warnings == ["1 tables of the jdbc connection 'c' were left unlinked: add it to `warehouses`"]
    connect.config["warehouses"].append({"connection": "c", "service": "postgres", "scope": "s", "database": "dwh"})
    assert connect.routes() == {"t": "dwh.t"}


def test_a_failed_task_fails_its_connector_and_its_trace_stays_behind(connect):
    connect.add("c", debezium("a.b")).connectors["c"]["status"]["tasks"] = [{"state": "FAILED", "trace": PASSWORD}]
    connect.run()
    assert connect.record("c").entity.properties["profile"] == {"state": "FAILED"}


def test_a_rate_limit_is_waited_out_and_what_cannot_be_read_is_named(connect):
    connect.add("a", debezium("a.a")).add("b", debezium("a.b")).add("c", debezium("a.c")).connectors["new"] = None
    connect.refusals = {"/connectors/a/topics": [429] * 6, "/connectors/b/topics": [500] * 9}
    connect.refusals["/connectors/c/topics"] = [(403, {"message": "Topic tracking is disabled."})]
    ran = connect.run()
    assert len(ran.records) == 6 and "tracking is disabled" in ran.warnings[0]
    assert [error.partition(":")[0] for error in ran.errors] == ["the topics of connector b", "connector new"]


def test_a_route_is_removed_only_if_its_connector_is_gone_or_names_all_its_tables(connect):
    before = connect.add("gone", debezium("a.b")).add("listed", debezium("a.b")).add("all", debezium(), "cdc.a.b").run()
    del connect.add("listed", debezium("a.c")).add("all", debezium()).connectors["gone"]
    removed, kept = run_removals(KafkaConnect, connect.config, before)
    assert [urn.rpartition(":")[2] for urn in removed] == ["gone", "gone/cdc.a.b", "listed/cdc.a.b"]
    assert list(kept) == ["urn:kafka_connect:test:route:all/cdc.a.b"]


def test_another_server_is_not_taken_for_an_empty_connect(serve):
    with pytest.raises(Permanent, match="REST API of Kafka Connect"):
        run_extractor(KafkaConnect, {"host": serve(lambda request: {}).url})


def test_no_config_crashes_the_run_or_shows_a_password(connect):
    chance = random.Random(1)
    kinds = [debezium("a.b"), JDBC_SOURCE, JDBC_SINK, DEBEZIUM_SINK, SNOWFLAKE, BIGQUERY, S3]
    pieces = [*'a.,:\\$(){}*"/@?;= é', "${topic}", "$1", "jdbc:", "//", ".*"]
    for number in range(200):
        config = {"topics": "a.b"} | chance.choice(kinds) | transforms(router("(.*)", "$1"))
        for key in chance.sample(sorted(config.keys() - {"connector.class"}), 2):
            config[key] = chance.choice([None, "".join(chance.choices(pieces, k=chance.randrange(6)))])
        connect.add(f"c{number}", config, "cdc.a.b")
    assert not connect.run().errors
    assert all(json.loads(it.to_json()) for it in connect.ran.records)
