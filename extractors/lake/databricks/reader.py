"""What Unity Catalog's REST API says of tables."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import orjson

from meteor_tasks.extractors.lake.databricks import recorded
from meteor_tasks.extractors.lake.databricks.recorded import name_of
from meteor_tasks.extractors.lake.databricks.warehouse import Warehouse
from meteor_tasks.extractors.lake.tables import (
    LakeReader,
    LakeTable,
)
from meteor_tasks.extractors.lake.types import from_text, spark_field
from meteor_tasks.plugin import (
    Context,
    HttpError,
    Permanent,
    PluginError,
    present,
    stamp,
)
from meteor_tasks.plugin.http import Cursor, HttpClient, Reply
from meteor_tasks.plugin.schemas import Field, columns
from meteor_tasks.plugin.tables import Denied, ForeignKey, Gone, Inaccessible, Logged, TableName, query_log_days

_API = "/api/2.1/unity-catalog"
_KINDS = {
    "VIEW": "view",
    "METRIC_VIEW": "metric_view",
    "MATERIALIZED_VIEW": "materialized_view",
    "STREAMING_TABLE": "streaming_table",
    "FOREIGN": "foreign_table",
}
_COUNTS = {"total_rows": "spark.sql.statistics.numRows", "size_bytes": "spark.sql.statistics.totalSize"}


class UnityCatalog(LakeReader):
    grant = "BROWSE on the catalog"

    def __init__(self, ctx: Context, config: dict[str, Any], api: HttpClient, owner_of: dict[TableName, str]) -> None:
        """`owner_of` is given the owner of each table that is listed."""
        super().__init__(ctx, config)
        self._api, self._owner_of, self.warehouse = api, owner_of, Warehouse(ctx, config, api)
        self._listings: dict[TableName, set[TableName]] = {}

    def databases(self) -> list[str]:
        return [catalog["name"] for catalog in self._items("catalogs")]

    def schemas(self, database: str) -> list[str]:
        return [schema["name"] for schema in self._items("schemas", catalog_name=database)]

    def names(self, places: list[TableName]) -> list[TableName]:
        (place,), brief = places, {"omit_columns": "true", "omit_properties": "true"}
        listed = self._items("tables", catalog_name=place.database, schema_name=place.schema, **brief)
        owners = {place._replace(table=table["name"]): table.get("owner") or "" for table in listed}
        self._owner_of.update(owners)
        return list(owners)

    def table(self, name: TableName) -> LakeTable:
        """A list of tables leaves out their keys and what views depend on."""
        with self._about_one_object():
            reply = self._api.get(f"{_API}/tables/{quote('.'.join(name), safe='')}", {"include_browse": "true"})
        return _table(name, reply)

    def lists(self, name: TableName) -> bool:
        """False for a table that is gone or hidden."""
        if (place := name._replace(table="")) not in self._listings:
            try:
                self._listings[place] = set(self.names([place]))
            except (Denied, Gone):
                self._listings[place] = set()
        return name in self._listings[place]

    def dashboard_names(self) -> dict[str, str]:
        """By id, of this workspace's dashboards that the account may view."""
        listed = self._api.items("/api/2.0/lakeview/dashboards", _pages("dashboards"), {"page_size": 100})
        try:
            return {it["dashboard_id"]: it.get("display_name", "") for it in listed}
        except (Permanent, HttpError) as error:
            self.ctx.warn(f"dashboards are named by their ids, since they could not be listed: {error}")
            return {}

    def logged(self, concerns: Callable[[str], bool]) -> Iterable[Logged]:
        """Its log holds lineage, and no statement to trace."""
        return ()

    def usage(self) -> list[tuple[TableName, int, datetime]]:
        return list(recorded.reads(self.warehouse, query_log_days(self.config)))

    def _items(self, what: str, **params: str) -> list[Any]:
        # With `max_results=0` the server chooses the size of a page, and a page may be empty and not the last.
        params |= {"include_browse": "true", "max_results": "0"}
        with self._about_one_object():
            return list(self._api.items(f"{_API}/{what}", _pages(what), params))

    @contextmanager
    def _about_one_object(self) -> Iterator[None]:
        try:
            yield
        except HttpError as error:
            raise Inaccessible(str(error)) from None
        except Denied:
            # Any account may list catalogs. If that is denied too, it is the token or the address that is refused.
            try:
                self._api.get(f"{_API}/catalogs", {"max_results": 1})
            except Denied as error:
                raise Permanent(f"{error} (check the credentials)") from None
            raise


def _pages(items: str) -> Cursor:
    return Cursor(items=items, cursor="next_page_token", param="page_token", omits_last_key=True, omits_empty_list=True)


def classify(reply: Reply) -> PluginError | None:
    """Only Unity Catalog's own errors speak of one object. A bad token is a 403 too, and a wrong `host` a 404."""
    if reply.status in (403, 404):
        with suppress(ValueError, LookupError, TypeError):
            body = orjson.loads(reply.content)
            code, message = str(body["error_code"]), f"{reply.asked} answered {reply.status}: {body.get('message')}"
            if code == "PERMISSION_DENIED":
                return Denied(message)
            if re.fullmatch("((CATALOG|SCHEMA|TABLE|RESOURCE)_)?(DOES_NOT_EXIST|NOT_FOUND)", code):
                return Gone(message)
    return None


def _table(name: TableName, reply: dict[str, Any]) -> LakeTable:
    table_type = reply.get("table_type") or ""
    listed = sorted(reply.get("columns") or (), key=lambda column: column.get("position") or 0)
    table = LakeTable(name, _KINDS.get(table_type, "table"), reply.get("comment") or "", columns(map(_field, listed)))
    table.location, table.links_files = reply.get("storage_location") or "", table_type == "EXTERNAL"
    for constraint in reply.get("table_constraints") or ():
        if key := constraint.get("primary_key_constraint"):
            table.primary_key = key["child_columns"]
        elif (key := constraint.get("foreign_key_constraint")) and (target := name_of(key["parent_table"])):
            table.foreign_keys.append(ForeignKey(key["name"], key["child_columns"], target, key["parent_columns"]))
    # A metric view is defined in YAML.
    table.sql = "" if table_type == "METRIC_VIEW" else reply.get("view_definition") or ""
    if (dependencies := reply.get("view_dependencies")) is not None:
        names = (
            name_of(it["table"]["table_full_name"]) for it in dependencies.get("dependencies") or () if "table" in it
        )
        # The open-source server keeps whatever list it was given, so an empty one leaves the SQL to decide.
        table.reads = list(filter(None, names)) or (None if table.sql else [])
        if not table.sql and table.reads:
            table.unknown.add("column_lineage")
    elif reply.get("browse_only") and table.kind == "streaming_table":
        table.unknown.add("lineage")
    properties = reply.get("properties") or {}
    counts = {ours: int(properties[key]) for ours, key in _COUNTS.items() if properties.get(key, "").isdecimal()}
    partitions = sorted((it["partition_index"], it["name"]) for it in listed if it.get("partition_index") is not None)
    table.extra = {
        "table_type": table_type,
        "format": (reply.get("data_source_format") or "").lower(),
        "partition_keys": [column for _, column in partitions],
        "owner": reply.get("owner"),
        "create_time": _time(reply.get("created_at")),
        "profile": counts | present(last_altered=_time(reply.get("updated_at"))),
    }
    return table


def _field(column: dict[str, Any]) -> Field:
    """`type_text` cuts a wide struct short, so the JSON comes first."""
    try:
        kind = spark_field(orjson.loads(column["type_json"])).type
    except (ValueError, LookupError, TypeError, AttributeError):
        kind = from_text(column.get("type_text") or column.get("type_name") or "")
    return Field(column["name"], kind, column.get("nullable") is not False, column.get("comment") or "")


def _time(milliseconds: int | None) -> str:
    return stamp(datetime.fromtimestamp(milliseconds / 1000, UTC)) if milliseconds else ""
