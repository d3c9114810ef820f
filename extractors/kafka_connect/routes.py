"""What a connector does with one topic, and the record that says so."""

from dataclasses import dataclass, field

from meteor_tasks.plugin import Context, Edge, Record
from meteor_tasks.plugin.catalogs import JsonObject
from meteor_tasks.plugin.lineage import Query, TableRef, ToolConnection, Warehouses
from meteor_tasks.plugin.tables import merged

#: The field of Debezium's envelope that holds the row.
ENVELOPE = "after"


@dataclass
class Route:
    topic: str
    #: The other end is some tables of a connection, a query on it, or the URN of a folder. It may not be known.
    connection: ToolConnection | None = None
    tables: list[TableRef] = field(default_factory=list)
    query: str = ""
    folder: str = ""
    #: Whether each column arrives under its own name, and whether the topic has them inside `ENVELOPE`.
    keeps_columns: bool = False
    is_wrapped: bool = False


@dataclass
class Plan:
    routes: dict[str, Route] = field(default_factory=dict)
    #: Why the connector may have more routes than these, or why one has no other end.
    doubt: str = ""


def connector_of(ctx: Context, urn: str) -> str:
    """The connector's name in its own URN or in a route's. A topic's name has no slash."""
    kind, id = ctx.split_urn(urn)
    return id.rpartition("/")[0] if kind == "route" else id


def route_record(
    ctx: Context, warehouses: Warehouses, kafka: ToolConnection, connector: str, is_source: bool, route: Route
) -> Record:
    urn = ctx.urn("route", f"{connector}/{route.topic}")
    record = ctx.record(urn, "route", f"{connector}: {route.topic}", {"connector": connector, "topic": route.topic})
    same: JsonObject = {"same_columns": True} if route.keeps_columns else {}
    ends: list[tuple[str | None, JsonObject]] = [(route.folder, same)] if route.folder else []
    if connection := route.connection:
        tables = dict.fromkeys(route.tables, same)
        if route.query:
            query = Query(ctx, urn, route.query, warehouses.dialect(connection))
            traced = query.column_lineage({}, runs_again=True)
            for table, whole in warehouses.tables_of(connection, query).items():
                # `orders` and `public.orders` may be one table.
                own = traced.get(table, {})
                tables[whole] = merged([tables[whole], own]) if whole in tables else own
            record.mark_unknown(*query.unknown)
        ends += [(warehouses.urn(connection, table), columns) for table, columns in tables.items()]
    on_topic = {"same_columns_in": ENVELOPE} if same and route.is_wrapped else same
    topics = [(it, on_topic) for it in warehouses.link_other(kafka, "topic", route.topic).urns]
    inputs, outputs = (ends, topics) if is_source else (topics, ends)
    for type, side in (("derived_from", inputs), ("generates", outputs)):
        record.edges += [Edge(type, urn, end, dict(columns)) for end, columns in side if end]
    if not (topics and ends and all(end for end, _ in ends)):
        record.mark_unknown("lineage")
    return record if same else record.mark_unknown("column_lineage")
