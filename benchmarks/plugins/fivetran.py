"""`fivetran` on a fake account. A third of the connections read an application, and the others a database."""

from contextlib import contextmanager

from benchmarks.plugins.rows import over_http, plugin_row, to_file
from tests.extractors import fake_fivetran as fake
from tests.support.project import plugin
from tests.support.web import web_server


def _account(connections):
    account = fake.FakeFivetran()
    account.connections, account.schemas = {}, {}
    for n in range(connections):
        service = ("postgres_rds", "mysql", "salesforce")[n % 3]
        account.connections[f"c{n}"] = fake.connection(f"c{n}", f"source{n}", service, database=f"db{n}")
        changed = {"ssn": fake.column("ssn", enabled=False), "email": fake.column("email", hashed=True)}
        tables = {f"T{t}": fake.table(f"t{t}", **({} if t % 7 else changed)) for t in range(5 + n % 60)}
        account.schemas[f"c{n}"] = {"public": fake.schema(f"source{n}", **tables)}
    return account


def fivetran(rig):
    @contextmanager
    def sides(connections):
        records = sum(6 + n % 60 for n in range(connections))
        warehouses = [{"service": it, "scope": "prod"} for it in ("postgres", "mysql", "snowflake")]
        with web_server(_account(connections)) as server:
            login = {"host": server.url, "api_key": fake.KEY, "api_secret": fake.SECRET}
            yield over_http(rig, server, to_file(rig, plugin("fivetran", **login, warehouses=warehouses), records))

    yield plugin_row(rig, "`fivetran`, {:,} connections", 30, sides)
