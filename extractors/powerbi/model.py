"""A semantic model, read from the JSON form of a `.bim` file. Its names ignore case, so each map is by `casefold`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from meteor_tasks.plugin.http import JsonObject, dig

#: Power BI makes one for each date column. A use of it counts as a use of that column.
_AUTOMATIC_TABLES = ("LocalDateTable_", "DateTableTemplate_")


class Column(NamedTuple):
    name: str
    data_type: str
    description: str
    #: Its name in the result of the table's query. Empty where that is not told.
    source: str
    #: The DAX of a calculated column.
    formula: str
    sort_by: str


class Measure(NamedTuple):
    name: str
    table: str
    description: str
    #: None where the scan may not show it.
    formula: str | None
    #: The DAX of a dynamic format.
    format: str


class Partition(NamedTuple):
    #: `m`, `calculated`, `entity`, `query`, or another that cannot be followed.
    kind: str
    #: M or DAX. For an `entity` or a `query`, the name of the query or the data source that gives its database.
    expression: str
    schema: str = ""
    entity: str = ""
    sql: str = ""


class Relationship(NamedTuple):
    """Filters flow from the `to` table, which holds the key, to the `from` table."""

    from_table: str
    from_column: str
    to_table: str
    to_column: str
    is_active: bool
    is_two_way: bool


@dataclass
class Table:
    name: str
    description: str
    columns: dict[str, Column]
    partitions: list[Partition]
    #: The column of each hierarchy and level.
    levels: dict[tuple[str, str], str]
    #: The DAX of its row-level security.
    row_filters: list[str]


class Model:
    def __init__(self, id: str, name: str, json: JsonObject) -> None:
        self.id, self.name, self.description = id, name, _text(json.get("description"))
        tables = [it for it in _each(json, "tables") if not it["name"].startswith(_AUTOMATIC_TABLES)]
        self.tables = {it["name"].casefold(): _table(it) for it in tables}
        self.measures = {
            it["name"].casefold(): measure_of(table["name"], it) for table in tables for it in _each(table, "measures")
        }
        self.functions = {it["name"].casefold(): _text(it.get("expression")) for it in _each(json, "functions")}
        self.relationships = [_relationship(it) for it in _each(json, "relationships")]
        #: As models from Analysis Services have them. They may hold passwords.
        self.data_sources = {it["name"]: it for it in _each(json, "dataSources")}
        #: The M of each query that another may name. These names are exact.
        self.queries = {it["name"]: _text(it.get("expression")) for it in _each(json, "expressions")}
        for table in self.tables.values():
            if [it.kind for it in table.partitions] == ["m"]:
                self.queries.setdefault(table.name, table.partitions[0].expression)
        for permission in (it for role in _each(json, "roles") for it in _each(role, "tablePermissions")):
            if secured := self.tables.get(permission["name"].casefold()):
                secured.row_filters.append(_text(permission.get("filterExpression")))


def measure_of(table: str, json: JsonObject) -> Measure:
    formula = _text(json["expression"]) if "expression" in json else None
    format = json.get("formatStringDefinition")
    format = format.get("expression") if isinstance(format, dict) else format
    return Measure(json["name"], table, _text(json.get("description")), formula, _text(format))


def _table(json: JsonObject) -> Table:
    keys = ("name", "dataType", "description", "sourceColumn", "expression", "sortByColumn")
    columns = [Column(*(_text(it.get(key)) for key in keys)) for it in _each(json, "columns")]
    levels = {
        (hierarchy["name"].casefold(), level["name"].casefold()): _text(level.get("column"))
        for hierarchy in _each(json, "hierarchies")
        for level in _each(hierarchy, "levels")
    }
    by_name = {it.name.casefold(): it for it in columns if not it.name.startswith("RowNumber-")}
    return Table(json["name"], _text(json.get("description")), by_name, list(_partitions(json)), levels, [])


def _partitions(table: JsonObject) -> Iterator[Partition]:
    if "calculationGroup" in table:
        items = _each(table["calculationGroup"], "calculationItems")
        yield Partition("calculated", "\n".join(_text(it.get("expression")) for it in items))
    elif policy := dig(table, "refreshPolicy.sourceExpression"):
        yield Partition("m", _text(policy))  # All the partitions of an incremental refresh are made from it.
    else:
        for source in (it.get("source") or {} for it in _each(table, "partitions")):
            if "query" in source:
                yield Partition("query", _text(source.get("dataSource")), sql=_text(source["query"]))
                continue
            keys = ("expressionSource", "schemaName", "entityName") if "entityName" in source else ("expression",)
            yield Partition(_text(source.get("type")).lower(), *(_text(source.get(key)) for key in keys))


def _relationship(json: JsonObject) -> Relationship:
    ends = (_text(json.get(key)) for key in ("fromTable", "fromColumn", "toTable", "toColumn"))
    from_table, from_column, to_table, to_column = ends
    is_active = str(json.get("isActive")).lower() != "false"
    is_two_way = _text(json.get("crossFilteringBehavior")).lower() == "bothdirections"
    return Relationship(from_table, from_column, to_table, to_column, is_active, is_two_way)


def _each(json: JsonObject, key: str) -> list[JsonObject]:
    return json.get(key) or []


def _text(value: Any) -> str:
    """A `.bim` file holds a text of several lines as a list of them."""
    return value if isinstance(value, str) else "\n".join(value or ())
