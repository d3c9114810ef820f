"""One LookML model: its connection, its explores, and the views that those use."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from meteor_tasks.extractors.looker.explores import Explore
from meteor_tasks.extractors.looker.files import ModelFiles, named
from meteor_tasks.extractors.looker.inheritance import Definitions
from meteor_tasks.extractors.looker.views import Ref, View
from meteor_tasks.plugin import Context
from meteor_tasks.plugin.http import JsonObject
from meteor_tasks.plugin.lineage import TEMPLATED, ToolConnection, Warehouses, from_sqlalchemy

#: Looker has several dialects for these, whose names hold the service's, as `bigquery_standard_sql` does.
_SERVICES = ("bigquery", "postgres", "mysql", "mssql", "presto", "spark", "hive", "oracle", "redshift", "athena")


class Connections:
    """LookML has only a connection's name. The server knows the rest, and without it `warehouses` must."""

    def __init__(self, ctx: Context, config: Mapping[str, Any], described: list[JsonObject]) -> None:
        self.warehouses = Warehouses(ctx, config)
        self._described = {it["name"].lower(): it for it in described}

    def get(self, name: str) -> ToolConnection:
        """Its engine is empty if it is not known."""
        it = self._described.get(name.lower(), {})
        dialect, stated = it.get("dialect_name") or "", self.warehouses.stated_service(name)
        engine = next((service for service in _SERVICES if service in dialect), stated or dialect)
        # A user attribute may replace any of these for each user.
        it = {key: value for key, value in it.items() if key not in (it.get("user_attribute_fields") or ())}
        database, schema = it.get("database"), it.get("schema")
        if engine == "bigquery":
            database, schema = it.get("bq_storage_project_id") or it.get("host"), database
        return ToolConnection(name, engine, None, from_sqlalchemy(engine, database), from_sqlalchemy(engine, schema))


class Model:
    def __init__(self, ctx: Context, files: ModelFiles, connections: Connections) -> None:
        self._ctx, self.name, self.is_damaged = ctx, files.name, files.is_damaged
        names = [file["connection"] for file in files.files if "connection" in file]
        self.connection = connections.get(names[-1] if names else "")
        self.dialect = connections.warehouses.dialect(self.connection) if self.connection.engine else ""
        self._views, explores = Definitions(files.files, "views"), Definitions(files.files, "explores")
        #: Those that have been asked for.
        self.views: dict[str, View] = {}
        self.explores = {name: Explore(self, name, explores.get(name)) for name in explores.usable()}

    def urn(self, it: View | Explore) -> str:
        return urn_starts(self._ctx, self.name)[isinstance(it, Explore)] + it.name

    def view(self, name: str) -> View:
        if name not in self.views:
            self.views[name] = View(name, self._views.get(name), partial(self._choices, name))
        return self.views[name]

    def view_in_sql(self, name: str) -> View:
        """By a name that SQL may have put in another case."""
        return self.view(self._views.spelt(name))

    def view_of_table(self, name: str, view: str, table: str) -> View:
        """A copy of a view, for a join that gives it another table."""
        block = self._views.get(view) | {"sql_table_name": table, "derived_table": {}}
        return self.views.setdefault(name, View(name, block, partial(self._choices, view)))

    def _choices(self, view: str, name: str) -> list[str] | None:
        ref = Ref.of(name, view)
        for it in named(self._views.get(ref.alias), "parameters"):
            if it["name"] == ref.name:
                values = [each["value"] for each in named(it, "allowed_values") if "value" in each]
                return values or [TEMPLATED] if it.get("type") == "unquoted" else None
        return [TEMPLATED]


def urn_starts(ctx: Context, model: str) -> tuple[str, str]:
    """Of its views and of its explores. The ids differ, since DataHub has one kind of URN for both."""
    return ctx.urn("lookml_view", f"{model}."), ctx.urn("explore", f"{model}::")
