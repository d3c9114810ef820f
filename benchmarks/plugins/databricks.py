from contextlib import contextmanager

from benchmarks.plugins.rows import over_http, plugin_row, to_file
from benchmarks.plugins.warehouse import relations
from tests.extractors.lake.test_databricks import TOKEN, FakeWorkspace, column
from tests.support.project import plugin
from tests.support.web import web_server


def databricks(rig):
    @contextmanager
    def sides(size):
        workspace = FakeWorkspace()
        workspace.tables, workspace.page_size = {}, 1000
        for schema, name, columns, sql in relations(size):
            kind = {"table_type": "VIEW", "view_definition": sql} if sql else {"table_type": "MANAGED"}
            listed = [column(it, "string", place, "string") for place, it in enumerate(columns)]
            workspace.tables[f"main.{schema}.{name}"] = kind | {"columns": listed}
        with web_server(workspace) as server:
            yield over_http(rig, server, to_file(rig, plugin("databricks", host=server.url, token=TOKEN), size))

    yield plugin_row(rig, "`databricks`: {:,} tables and views", 100, sides)
