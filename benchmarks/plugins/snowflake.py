from contextlib import contextmanager

from benchmarks.plugins.rows import over_http, plugin_row, to_file
from benchmarks.plugins.warehouse import relations
from tests.extractors.snowflake_fake import FakeAccount
from tests.support.project import plugin
from tests.support.web import web_server


def snowflake(rig):
    @contextmanager
    def sides(size):
        account = FakeAccount("password")
        account.most_columns = 10**6
        for schema, name, columns, sql in relations(size):
            account.add(schema.upper(), name.upper(), [it.upper() for it in columns], sql or None)
        with web_server(account) as server:
            url = f"me:password@127.0.0.1:{server.server_port}?account=test&protocol=http"
            source = plugin("snowflake", connection_url=url, include={"databases": ["SHOP"]})
            yield over_http(rig, server, to_file(rig, source, size))

    rig.user.env["SNOWFLAKE_HOME"] = str(rig.folder)
    yield plugin_row(rig, "`snowflake`: {:,} tables and views", 200, sides)
