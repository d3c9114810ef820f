"""Queries, procedures and usage from a real PostgreSQL."""

import json
import subprocess

import pytest

from meteor_tasks.extractors.postgres import Postgres
from meteor_tasks.plugin import Permanent
from meteor_tasks.testing import run_extractor
from tests.extractors.tables import told
from tests.support.contract import check_extractor
from tests.support.postgres import PASSWORD, VERSIONS, cluster
from tests.support.servers import TOOLS, tool

SCHEMA = """
CREATE SCHEMA mart; CREATE SCHEMA old;
CREATE TABLE customers (id int PRIMARY KEY, name text, region text);
CREATE TABLE orders (id int, customer_id int REFERENCES customers, total numeric, day date) PARTITION BY RANGE (day);
CREATE TABLE orders_all PARTITION OF orders DEFAULT;
CREATE TABLE mart.daily (day date, revenue numeric);
CREATE TABLE rates (rate numeric); CREATE TABLE old.rates (rate numeric);
CREATE VIEW big AS SELECT id FROM orders WHERE total > 0;
CREATE VIEW whole AS SELECT to_jsonb(c) FROM customers c;
CREATE VIEW counted AS SELECT count(*) FROM customers;
"""
FILL = "INSERT INTO mart.daily SELECT day, sum(total) FROM orders_all WHERE id > {} GROUP BY day"


@pytest.fixture(scope="module", params=VERSIONS)
def server(request):
    with cluster("shared_preload_libraries=pg_stat_statements", version=request.param) as running:
        running.sql("postgres", "CREATE EXTENSION pg_stat_statements")
        yield running


@pytest.fixture
def shop(server):
    name = server.create(statements=SCHEMA)

    class Shop:
        config = {"connection_url": server.url(name), "include": {"databases": [name]}, "query_log": True}

        def __init__(self):
            self.name = name

        def run(self, *statements):
            server.psql(name, *(argument for it in statements for argument in ("-c", it)))

        def urn(self, table):
            return f"urn:postgres:test:table:{name}.{table}"

        def collect(self, type, **config):
            self.result = run_extractor(Postgres, self.config | config)
            return [record for record in self.result.records if record.entity.type == type]

        def edges(self, record):
            return {(it.type, it.target_urn.removeprefix(self.urn(""))): it.properties for it in record.edges}

    return Shop()


def test_it_keeps_the_contract(shop):
    shop.run(
        FILL.format(1),
        "CREATE FUNCTION n() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM customers'",
        "CREATE VIEW calling AS SELECT n(); CREATE TABLE child () INHERITS (rates)",
        "CREATE TRIGGER same BEFORE UPDATE ON rates FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "CREATE RULE kept AS ON DELETE TO rates DO INSTEAD NOTHING; CREATE POLICY low ON rates USING (rate < 1)",
    )
    check_extractor(Postgres, shop.config | {"part_size": 2}, whole=shop.config)


def test_even_without_column_lineage_a_views_edges_say_which_columns_it_uses(shop):
    views = {it.entity.name: shop.edges(it) for it in shop.collect("table", query_log=False, column_lineage=False)}
    assert views["big"] == {("derived_from", "orders"): {"uses": ["id", "total"]}}
    every = ["id", "name", "region"]
    assert views["whole"] == {("derived_from", "customers"): {"uses": every, "unnamed": every}}
    assert views["counted"] == {("derived_from", "customers"): {"uses": []}}


def test_one_of_the_servers_own_schemas_is_linked_only_if_the_recipe_includes_it(shop):
    own = "_timescaledb_internal"
    shop.run(
        f"CREATE SCHEMA {own} CREATE TABLE chunk (rate numeric)", f"INSERT INTO old.rates SELECT * FROM {own}.chunk"
    )
    fills = ("generates", "old.rates")
    assert [list(shop.edges(query)) for query in shop.collect("query")] == [[fills]]
    (query,) = shop.collect("query", include=shop.config["include"] | {"schemas": ["old", own]})
    assert list(shop.edges(query)) == [("derived_from", f"{own}.chunk"), fills]


def test_a_statement_that_fills_a_table_is_one_query_whatever_its_values(shop):
    shop.run(FILL.format(1), FILL.format(2.5).lower(), "INSERT INTO customers VALUES (1, 'a')", "TABLE orders")
    (query,) = shop.collect("query")
    into = shop.urn("mart.daily")
    columns = [{"name": "day", "into": into, "from": ["day"]}, {"name": "revenue", "into": into, "from": ["total"]}]
    assert shop.edges(query) == {
        ("derived_from", "orders"): {"columns": columns, "uses": ["day", "id", "total"], "filters": ["day"]},
        ("generates", "mart.daily"): {"events": ["insert"], "writes": ["day", "revenue"]},
    }
    assert not query.unknown and not shop.result.warnings
    assert shop.collect("query", exclude={"schemas": ["mart"]}) == []


def test_no_literal_or_comment_leaves(shop):
    shop.run(
        "CREATE TABLE vip AS /* s3cr */ SELECT id FROM customers WHERE name = 's3cr' -- s3cr",
        "CREATE ROLE leaky PASSWORD 's3cr'",
        "DO $$ BEGIN INSERT INTO vip SELECT id FROM customers WHERE region = 's3cr'; END $$",
        "CREATE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN UPDATE vip SET id = length('s3cr'); -- s3cr\nEND $$",
    )
    assert len(shop.collect("query")) == 2
    assert "s3cr" not in str(shop.result)


def test_a_bare_name_is_linked_only_if_one_table_fits(shop):
    shop.run("INSERT INTO mart.daily SELECT day, total * rate FROM orders, rates, pg_class")
    (query,) = shop.collect("query")
    assert set(shop.edges(query)) == {("derived_from", "orders"), ("generates", "mart.daily")}
    assert "lineage" in query.unknown and any("fits several" in it for it in shop.result.warnings)


def test_a_temporary_table_is_not_taken_for_a_table_of_its_name(shop):
    shop.run(
        "CREATE TEMP TABLE customers AS SELECT total FROM orders",
        "INSERT INTO mart.daily (revenue) SELECT total FROM customers",
    )
    (query,) = shop.collect("query")
    assert set(shop.edges(query)) == {("generates", "mart.daily")} and "lineage" in query.unknown


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        pytest.param(
            ["WITH m AS (UPDATE customers SET name = 'a' RETURNING id) INSERT INTO old.rates SELECT * FROM m"],
            ["<customers(id) old.rates.rate=id >customers(name) >old.rates(rate)"],
            id="a CTE that updates",
        ),
        pytest.param(
            [
                "CREATE TEMP TABLE w AS SELECT * FROM orders; CREATE TEMP TABLE x (n numeric)",
                "INSERT INTO x SELECT total FROM w; INSERT INTO old.rates SELECT n AS rate FROM customers, x",
            ],
            ["<customers() <orders(total) old.rates.rate=total >old.rates(rate)"],
            id="temporary tables",
        ),
        pytest.param(
            [
                "CREATE TEMP TABLE w AS SELECT total FROM orders; INSERT INTO old.rates TABLE w; DROP TABLE w",
                "CREATE TEMP TABLE w AS SELECT id FROM customers",
            ],
            [">old.rates(rate) column_lineage lineage"],
            id="two jobs use one name",
        ),
        pytest.param(
            [
                "CREATE TEMP TABLE total AS SELECT id FROM customers",
                "WITH w AS (SELECT 1, total FROM orders) INSERT INTO old.rates SELECT total FROM w",
                "CREATE TEMP TABLE w AS SELECT id FROM customers",
            ],
            ["<orders(total) old.rates.rate=total >old.rates(rate)"],
            id="a column and a CTE are named as temporary tables",
        ),
        pytest.param(
            [
                "CREATE TABLE mart.next (LIKE mart.daily); INSERT INTO mart.next SELECT day, total FROM orders",
                "ALTER TABLE mart.daily RENAME TO last; ALTER TABLE mart.next RENAME TO daily; DROP TABLE mart.last",
            ],
            ["<orders(day,total) mart.daily.day=day mart.daily.revenue=total >mart.daily(day,revenue)"],
            id="built aside",
        ),
        pytest.param(
            [
                "CREATE FUNCTION totals() RETURNS SETOF numeric LANGUAGE sql AS 'SELECT total FROM orders'",
                "INSERT INTO old.rates SELECT t FROM totals() t",
            ],
            ["<orders(total) old.rates.rate=total >old.rates(rate) calls:totals()"],
            id="through a function",
        ),
        pytest.param(
            [
                "CREATE TABLE d (id int, ssn text, city text); INSERT INTO d SELECT id, name AS ssn FROM customers",
                "INSERT INTO d SELECT id FROM customers; ALTER TABLE d DROP ssn",
            ],
            ["<customers(id) d.id=id >d(id)", "<customers(id,name) >d(?) column_lineage"],
            id="a column was dropped since",
        ),
        pytest.param(
            [
                "CREATE TABLE d (name text, region text); INSERT INTO d SELECT name, region FROM customers",
                "DROP TABLE d; CREATE TABLE d (region text, name text)",
            ],
            ["<customers(name,region) >d(?) column_lineage"],
            id="the table was made anew",
        ),
    ],
)
def test_what_was_logged_is_one_query_or_is_unknown(shop, statements, expected):
    shop.run(*statements)
    assert sorted(told(it, shop.name) for it in shop.collect("query")) == expected


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_each_model_of_dbt_is_one_query_however_often_it_runs(shop, server, tmp_path):
    models = {
        "rebuilt": "{{ config(materialized='table') }} select id, total from {{ var('orders') }}",
        "grown": "{{ config(materialized='incremental', unique_key='id') }} select id, day from {{ var('orders') }}",
    }
    login = {"type": "postgres", "host": "127.0.0.1", "port": server.port, "user": "postgres", "password": PASSWORD}
    outputs = {schema: login | {"dbname": shop.name, "schema": schema} for schema in ("mart", "old")}
    files = {
        "dbt_project.yml": json.dumps({"name": "shop", "profile": "shop"}),
        "profiles.yml": json.dumps({"shop": {"outputs": outputs}}),
        **{f"{name}.sql": sql for name, sql in models.items()},
    }
    (tmp_path / "models").mkdir()
    for name, text in files.items():
        (tmp_path / ("models" if name.endswith(".sql") else "") / name).write_text(text)
    shop.run("CREATE TABLE old.orders (LIKE orders)")

    def run(target, orders):
        command = [tool("dbt", TOOLS / "dbt/bin"), "run", "--no-send-anonymous-usage-stats", "--no-version-check"]
        command += ["--target", target, "--vars", f"orders: {orders}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout

    for _ in range(2):
        run("mart", "public.orders")
        run("old", "old.orders")
    before = shop.collect("query")
    run("mart", "public.orders")
    assert {it.entity.urn: it for it in shop.collect("query")} == {it.entity.urn: it for it in before}
    expected = [
        f"<{orders}(id,total) {at}.rebuilt.id=id {at}.rebuilt.total=total >{at}.rebuilt(id,total)"
        for at, orders in (("mart", "orders"), ("old", "old.orders"))
    ]
    # dbt makes an incremental model with one statement, and from then on adds to it with others.
    expected += 2 * [
        f"<{orders}(day,id) {at}.grown.id=id {at}.grown.day=day >{at}.grown(day,id)"
        for at, orders in (("mart", "orders"), ("old", "old.orders"))
    ]
    assert sorted(told(it, shop.name) for it in before) == sorted(expected) and not shop.result.warnings


def test_routines_have_the_edges_of_their_statements(shop):
    shop.run(
        """CREATE PROCEDURE mart.refresh(since date) LANGUAGE plpgsql SET search_path = old, public AS $$
        DECLARE n int;
        BEGIN
            DELETE FROM mart.daily WHERE day >= since;
            CREATE TEMP TABLE staged AS SELECT day, total * rate AS amount FROM orders, rates WHERE day >= since;
            SELECT count(*) INTO n FROM staged;
            INSERT INTO mart.daily SELECT since, sum(amount) FROM staged;
        END $$""",
        "CREATE PROCEDURE mart.refresh(t text) LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'TRUNCATE ' || t; END $$",
        "CREATE FUNCTION named(int) RETURNS text BEGIN ATOMIC SELECT name FROM customers WHERE id = $1; END",
    )
    refresh, dynamic, named = shop.collect("procedure")
    assert refresh.entity.urn.endswith(".mart.refresh(date)") and not refresh.unknown
    revenue = {"name": "revenue", "into": shop.urn("mart.daily")}
    assert shop.edges(refresh) == {
        ("derived_from", "old.rates"): {"columns": [revenue | {"from": ["rate"]}], "uses": ["rate"]},
        ("derived_from", "orders"): {"columns": [revenue | {"from": ["total"]}], "uses": ["day", "total"]},
        ("generates", "mart.daily"): {
            "events": ["delete", "insert"],
            "writes": ["day", "revenue"],
            "inserts": ["day", "revenue"],
        },
    }
    assert (dynamic.edges, dynamic.unknown) == ([], ["lineage"])
    assert shop.edges(named) == {("derived_from", "customers"): {"uses": ["id", "name"]}}


def test_a_table_that_is_built_aside_and_swapped_in_is_generated(shop):
    shop.run(
        """CREATE PROCEDURE swap() LANGUAGE plpgsql AS $$ BEGIN
            CREATE TABLE mart.next (LIKE mart.daily INCLUDING ALL);
            INSERT INTO mart.next SELECT day, sum(total) FROM orders GROUP BY 1;
            DROP TABLE mart.daily;
            ALTER TABLE mart.next RENAME TO daily;
        END $$""",
        "CALL swap()",
    )
    (swap,) = shop.collect("procedure")
    assert set(shop.edges(swap)) == {("derived_from", "orders"), ("generates", "mart.daily")}
    assert [it["name"] for it in shop.edges(swap)["derived_from", "orders"]["columns"]] == ["day", "revenue"]
    assert not shop.result.warnings


def test_usage_comes_from_the_statistics(shop, server):
    shop.run(
        "CREATE TABLE keyed (id int PRIMARY KEY)",
        "INSERT INTO orders (id) SELECT generate_series(1, 70)",
        "ANALYZE",
        "TABLE orders",
        "SELECT pg_stat_force_next_flush()",
    )
    profiles = {it.entity.urn: it.entity.properties.get("profile") for it in shop.collect("table", usage=True)}
    orders = profiles[shop.urn("orders")]
    assert orders["total_rows"] == 70 and orders["size_bytes"] >= 8192 and orders["usage_count"] >= 1
    assert (daily := profiles[shop.urn("mart.daily")]).pop("table_id")
    assert daily == {"total_rows": 0, "size_bytes": 8192, "usage_count": 0, "write_count": 0}
    assert profiles[shop.urn("rates")]["usage_count"] == 0 and profiles[shop.urn("keyed")]["usage_count"] == 0
    assert profiles[shop.urn("big")] is None
    assert ("last_used" in orders) == (int(server.sql("postgres", "SHOW server_version_num")) >= 160000)


def test_a_role_that_sees_only_its_own_statements_is_told_the_grant(shop, server):
    server.sql("postgres", "CREATE ROLE plain LOGIN PASSWORD 'plain-word'")
    with pytest.raises(Permanent, match="GRANT pg_read_all_stats TO plain"):
        shop.collect("query", connection_url=server.url(user="plain", password="plain-word"))


@pytest.mark.parametrize("statement", ["SELECT", "CREATE EXTENSION pg_stat_statements"])
def test_a_server_without_the_log_is_told_how_to_turn_it_on(postgres, statement):
    name = postgres.create(statements=statement)
    with pytest.raises(Permanent, match="shared_preload_libraries"):
        run_extractor(
            Postgres, {"connection_url": postgres.url(name), "include": {"databases": [name]}, "query_log": True}
        )
