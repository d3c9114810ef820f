import pytest

from meteor_tasks.plugin import BaseConfig
from meteor_tasks.plugin.dashboards import Reading
from meteor_tasks.plugin.lineage import Links, TableRef
from meteor_tasks.plugin.lineage.warehouses import TEMPLATED, ToolConnection, Warehouses, warehouses_field
from meteor_tasks.testing import make_context, work_of

SCHEMA = BaseConfig.from_dict({"warehouses": warehouses_field()})()
SHOP = ToolConnection("Shop", "postgresql", 7, "shop")
PROD = {"service": "postgres", "scope": "prod"}
ORDERS = TableRef(None, None, "orders")


def make(*entries):
    ctx = make_context("test")
    return Warehouses(ctx, SCHEMA.load({"warehouses": list(entries)})), work_of(ctx).tally


def link_sql(warehouses, connection, sql):
    """As a dashboard tool does it."""
    reading = Reading(make_context("test"), None, "urn:x", False, None, warehouses, str)
    return Links(reading.link_sql(connection, sql, "card 1"), not reading.is_lineage_unknown)


@pytest.mark.parametrize(
    ("entries", "connection", "table", "urn"),
    [
        ([PROD], SHOP, ORDERS, "urn:postgres:prod:table:shop.orders"),
        ([PROD], SHOP, TableRef(None, "a.b", "T"), 'urn:postgres:prod:table:shop."a.b".T'),
        ([PROD, {**PROD, "connection": "Shop", "scope": "eu"}], SHOP, ORDERS, "urn:postgres:eu:table:shop.orders"),
        ([PROD, {**PROD, "connection": "7", "scope": "eu"}], SHOP, ORDERS, "urn:postgres:eu:table:shop.orders"),
        ([{**PROD, "database": "other"}], SHOP, ORDERS, "urn:postgres:prod:table:shop.orders"),
        (
            [{**PROD, "database": "d", "schema": "s"}],
            ToolConnection("x", "postgres"),
            ORDERS,
            "urn:postgres:prod:table:d.s.orders",
        ),
        (
            [{"service": "mariadb", "scope": "m"}],
            ToolConnection("x", "mysql", database="default"),
            TableRef(None, "crm", "t"),
            "urn:mariadb:m:table:crm.t",
        ),
        (
            [],
            ToolConnection("x", "bigquery-cloud-sdk", database="p"),
            TableRef(None, "d", "t"),
            "urn:bigquery:p:table:p:d.t",
        ),
    ],
)
def test_a_table_gets_the_urn_that_its_extractor_gives_it(entries, connection, table, urn):
    warehouses, tally = make(*entries)
    assert (warehouses.urn(connection, table), tally.remarks) == (urn, {})


@pytest.mark.parametrize(
    ("entry", "connection", "table", "cure"),
    [
        ({"service": "mysql", "scope": "m"}, SHOP, ORDERS, "add it to `warehouses`"),
        ({**PROD, "connection": "Shpo"}, SHOP, ORDERS, "add it to `warehouses`"),
        (PROD, ToolConnection("Shop", "postgres"), ORDERS, "give its `database`"),
        (PROD, ToolConnection("Shop", "bigquery", database="p"), ORDERS, "give its `schema`"),
        (PROD, SHOP, TableRef(None, None, f"ORDERS_{TEMPLATED.upper()}"), "a template names them"),
    ],
)
def test_a_table_that_cannot_be_named_is_counted_once(entry, connection, table, cure):
    warehouses, tally = make(entry)
    assert [warehouses.urn(connection, table) for _ in range(2)] == [None, None]
    ((words, count),) = tally.remarks.items()
    assert count == 1
    assert "'Shop'" in words
    assert cure in words


def test_the_servers_own_tables_are_neither_linked_nor_counted():
    warehouses, tally = make(PROD)
    sql = "SELECT 1 FROM pg_class, information_schema.tables, orders"
    urns, is_complete = link_sql(warehouses, SHOP, sql)
    assert is_complete
    assert (urns, tally.remarks) == (["urn:postgres:prod:table:shop.orders"], {})


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([{"service": "postgres"}], "scope"),
        ([PROD, PROD], "two entries"),
        ([{**PROD, "service": "Post:"}], "service"),
        ([{**PROD, "cluster_id": "c"}], "for the service redshift"),
    ],
)
def test_an_entry_in_doubt_is_refused(entries, words):
    assert words in str(SCHEMA.validate({"warehouses": entries}))


@pytest.mark.parametrize("engine", ["postgres", "redshift"])
@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ("pg_class, pg_stat_activity, pg_catalog.pg_type, public.pg_stat_statements", []),
        ("marts.pg_class", ["marts.pg_class"]),
        ("pg_payments, public.pg_payments", ["marts.pg_payments", "pg_payments"]),
        ("z, marts.z AS y, crm.a, marts.b", ["crm.a", "marts.b", "marts.z"]),
    ],
)
def test_a_bare_name_is_looked_for_in_pg_catalog_before_the_default_schema(engine, tables, expected):
    warehouses, tally = make({"service": engine, "scope": "prod"})
    connection = ToolConnection("Shop", engine, 7, "shop", "marts")
    links = link_sql(warehouses, connection, f"SELECT 1 FROM {tables}")
    assert (links, tally.remarks) == (([f"urn:{engine}:prod:table:shop.{name}" for name in expected], True), {})


@pytest.mark.parametrize(
    ("service", "table"),
    [
        ("mysql", TableRef(None, "performance_schema", "threads")),
        ("mysql", TableRef(None, "INFORMATION_SCHEMA", "TABLES")),
        ("clickhouse", TableRef("system", None, "parts")),
        ("snowflake", TableRef("SNOWFLAKE", "ACCOUNT_USAGE", "QUERY_HISTORY")),
        ("mssql", TableRef(None, "sys", "objects")),
        ("oracle", TableRef(None, "SYS", "DUAL")),
    ],
)
def test_each_services_own_schemas_leave_the_lineage_complete(service, table):
    warehouses, tally = make({"service": service, "scope": "s"})
    assert (warehouses.link(ToolConnection("x", service, database="shop"), table), tally.remarks) == (([], True), {})


@pytest.mark.parametrize(("sql", "linked"), [("SELECT FROM (", 0), (f"SELECT 1 FROM orders, {TEMPLATED}", 1)])
def test_links_are_incomplete_if_the_sql_is_not_understood_or_a_table_is_left_unlinked(sql, linked):
    links = link_sql(make(PROD)[0], SHOP, sql)
    assert (len(links.urns), links.is_complete) == (linked, False)


def test_no_table_of_a_real_pg_catalog_is_taken_for_a_users(postgres):
    import psycopg

    with psycopg.connect(postgres.url()) as db:
        listing = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'pg_catalog'"
        names = [name for (name,) in db.execute(listing)]
    connection = ToolConnection("Shop", "postgresql", 7, "shop", "marts")
    assert len(names) > 100
    assert link_sql(make(PROD)[0], connection, f"SELECT 1 FROM {', '.join(names)}") == ([], True)


@pytest.mark.parametrize(
    ("engine", "database", "service", "written", "expected"),
    [
        ("trino", "hive", "trino", 'web."Orders"', "hive.web.orders"),
        ("starburst", "hive", "trino", "lake.web.orders", "lake.web.orders"),
        ("presto", "hive", "presto", "web.orders", "hive.web.orders"),
        ("redshift", "dev", "redshift", "Orders", "dev.orders"),
        ("postgresql", "dev", "redshift", "web.orders", "dev.web.orders"),
        ("sqlserver", "Shop", "mssql", "shop.DBO.[Orders]", "Shop.Orders"),
        ("oracle", "ORCL", "oracle", "web.orders", "ORCL.WEB.ORDERS"),
        ("hive", "web", "hive", "`Orders`", "web.orders"),
        ("sparksql", None, "hive", "web.orders", "web.orders"),
        ("awsathena", "AwsDataCatalog", "glue", "AwsDataCatalog.web.Orders", "web.orders"),
        ("databricks", "main", "databricks", "orders", "main.default.orders"),
        ("spark", "main", "databricks", "web.orders", "main.web.orders"),
        ("spark", "main", "databricks", "other.web.orders", "other.web.orders"),
        ("spark", None, "iceberg", "lake.web.orders", "web.orders"),
        ("trino", "lake", "iceberg", "web.orders", "web.orders"),
    ],
)
def test_sql_links_to_each_service_of_a_warehouse_or_a_lake(engine, database, service, written, expected):
    warehouses, tally = make({"connection": "x", "service": service, "scope": "s"})
    links = link_sql(warehouses, ToolConnection("x", engine, database=database), f"SELECT 1 FROM {written}")
    assert (links, tally.remarks) == (([f"urn:{service}:s:table:{expected}"], True), {})


def test_athenas_catalog_is_not_taken_for_the_database_of_a_bare_name():
    warehouses, tally = make({"service": "glue", "scope": "s"})
    assert warehouses.urn(ToolConnection("x", "athena", database="AwsDataCatalog"), ORDERS) is None
    assert "give its `database`" in next(iter(tally.remarks))


def test_a_redshift_cluster_has_meteors_urns():
    warehouses, _ = make({"service": "redshift", "cluster_id": "bi"})
    assert (
        warehouses.urn(ToolConnection("x", "redshift", database="dev"), ORDERS) == "urn:redshift:bi:table:bi.dev.orders"
    )


@pytest.mark.parametrize(
    ("catalog", "written", "urns"),
    [
        (None, "crm.web.orders", ["urn:mysql:s:table:web.orders"]),
        ("CRM", "web.orders", ["urn:mysql:s:table:web.orders"]),
        ("crm", "awsdatacatalog.web.orders", ["urn:glue:s:table:web.orders"]),
        ("crm", "other.web.orders", []),
        ("other", "web.orders", []),
    ],
)
def test_a_federated_catalog_of_athena_needs_an_entry_of_its_own(catalog, written, urns):
    warehouses, tally = make({"service": "glue", "scope": "s"}, {"connection": "crm", "service": "mysql", "scope": "s"})
    links = link_sql(warehouses, ToolConnection("x", "athena", catalog=catalog), f"SELECT 1 FROM {written}")
    assert (links, ["catalog 'other'" in words for words in tally.remarks]) == ((urns, bool(urns)), [True] * (not urns))


def test_a_bigquery_wildcard_is_left_unlinked_and_a_partition_is_its_table():
    warehouses, tally = make()
    links = link_sql(warehouses, ToolConnection("x", "bigquery"), "SELECT 1 FROM `p.d.events_*`, `p.d.t$20260101`")
    assert (links, "wildcard" in next(iter(tally.remarks))) == ((["urn:bigquery:p:table:p:d.t"], False), True)


@pytest.mark.parametrize(
    ("written", "linked"),
    [
        *((f"events_{end}", "events_*") for end in ("*", "2*", "2026*", "2026010*", "20260101", "20260101$1")),
        ("log2026*", "log*"),
        ("order_12345678", "order_12345678"),
        ("ev*", None),
        ("events_7*", None),
    ],
)
def test_shards_and_their_wildcards_link_to_the_group(written, linked):
    warehouses, _ = make({"service": "bigquery", "group_shards": True})
    links = link_sql(warehouses, ToolConnection("x", "bigquery"), f"SELECT 1 FROM `p.d.{written}`")
    assert links == (([f"urn:bigquery:p:table:p:d.{linked}"], True) if linked else ([], False))


def test_a_connection_of_unknown_engine_does_not_take_another_services_entry():
    assert make(PROD)[0].link(ToolConnection("x", "", database="shop"), ORDERS) == Links([], False)


@pytest.mark.parametrize(
    "table", ["p.d.INFORMATION_SCHEMA.TABLES", "p.`region-us`.INFORMATION_SCHEMA.JOBS", "p.d.__TABLES__"]
)
def test_bigquerys_own_views_get_no_edge(table):
    assert link_sql(make()[0], ToolConnection("x", "bigquery"), f"SELECT 1 FROM {table}") == ([], True)
