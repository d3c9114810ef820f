"""What is asked of the Metadata API. It cuts a reply short at 20,000 nodes, so each query asks for one level."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from meteor_tasks.extractors.tableau.session import GRAPHQL
from meteor_tasks.plugin import Permanent, PluginError, Rejected, chunks, in_halves
from meteor_tasks.plugin.dashboards import Reading, known_form
from meteor_tasks.plugin.http import Cursor, HttpClient, JsonObject, dig

#: By kind and id.
Found = dict[tuple[str, str], JsonObject]

# Without `orderBy`, Tableau sorts by id.
_QUERY = """
query %s($first: Int, $after: String%s) {
  page: %sConnection(first: $first, after: $after%s) {
    nodes { %s }
    pageInfo { hasNextPage endCursor }
  }
}"""
_PAGES = Cursor(
    items="data.page.nodes",
    cursor="data.page.pageInfo.endCursor",
    has_more="data.page.pageInfo.hasNextPage",
    param="after",
    size_param="first",
    size=500,
)
_IDS_AT_ONCE = 200

_LISTED = "id name projectName"
_CONTENT = f"{_LISTED} uri description owner {{ id name username email }} upstreamDatasources {{ {_LISTED} }}"
_DATABASE = """database {
  name connectionType
  ... on DatabaseServer { hostName port }
  ... on CloudFile { provider }
  ... on File { filePath }
  ... on WebDataConnector { connectorUrl }
}"""
_TABLE = f"id name schema fullName {_DATABASE}"
_TABLES = f"containsUnsupportedCustomSql upstreamTables {{ {_TABLE} }}"
_DATASOURCE = f"{_TABLES} upstreamFlows {{ id }} fields {{ id }} datasourceFilters {{ field {{ id }} }}"
_SELECTIONS = {
    "workbooks": f"{_CONTENT} {_TABLES} createdAt updatedAt sheets {{ id name createdAt updatedAt }}",
    "publishedDatasources": f"{_CONTENT} {_DATASOURCE} vizportalUrlId isCertified",
    "embeddedDatasources": f"id {_DATASOURCE}",
    # It has the fields behind the sheet's calculations too.
    "sheets": "id datasourceFields { id datasource { id } }",
    "fields": """
      __typename id name description isHidden
      upstreamColumns { name table { __typename id } }
      ... on ColumnField { role dataType }
      ... on CalculatedField { role dataType formula fields { id } }
      ... on GroupField { role dataType fields { id } }
      ... on BinField { role dataType fields { id } }
      ... on SetField { fields { id } }
      ... on HierarchyField { fields { id } }
      ... on CombinedField { fields { id } }
      ... on CombinedSetField { fields { id } }
      ... on DatasourceField { remoteField { id datasource { id } } }
    """,
    "customSQLTables": f"id query isUnsupportedCustomSql columns {{ name }} {_DATABASE} tables {{ {_TABLE} }}",
}


def listed(api: HttpClient, kind: str) -> Iterator[JsonObject]:
    return api.graphql_items(GRAPHQL, _QUERY % (f"list_{kind}", "", kind, "", _LISTED), _PAGES, key="id")


def exists(api: HttpClient, kind: str, id: str) -> bool:
    return bool(_some(api, kind, [id], "id"))


def by_ids(reading: Reading, kind: str, ids: Collection[str]) -> list[JsonObject]:
    """Those that still exist."""
    ahead = read_ahead(reading)
    found = [ahead[kind, id] for id in sorted(ids) if (kind, id) in ahead]
    for some in chunks(sorted(id for id in ids if (kind, id) not in ahead), _IDS_AT_ONCE):
        # Half as many may stay within the limit of nodes.
        for _, answer in in_halves(partial(_some, reading.api, kind), some, Rejected):
            if isinstance(answer, PluginError):
                raise answer
            found += answer
    return found


def read_ahead(reading: Reading) -> Found:
    """What `by_ids` need not ask for."""
    return reading.memo.get("read ahead", dict)


def all_about(api: HttpClient, ids: Sequence[str], with_fields: bool) -> Found:
    """Some workbooks and what is in them, with one query for each level where each workbook would make its own.

    It stops at any error. Each workbook then asks for the rest by itself, so that a fault is told of the right one.
    """
    found: Found = {}

    def level(kind: str, ids: Iterable[str]) -> list[JsonObject]:
        items = [it for some in chunks(sorted(set(ids)), _IDS_AT_ONCE) for it in _some(api, kind, some)]
        found.update(((kind, it["id"]), it) for it in items)
        return items

    with suppress(Permanent, Rejected), known_form("a reply"):
        workbooks = level("workbooks", ids)
        sheets = level("sheets", (it["id"] for each in workbooks if with_fields for it in each["sheets"] or ()))
        sources = level("embeddedDatasources", sources_of(sheets))
        level("fields", (it["id"] for each in sources for it in each["fields"]))
    return found


def sources_of(sheets: list[JsonObject]) -> set[str]:
    return {dig(field, "datasource.id") for sheet in sheets for field in sheet["datasourceFields"] or ()} - {None}


def _some(api: HttpClient, kind: str, ids: list[str], selection: str = "") -> list[JsonObject]:
    query = _QUERY % (kind, ", $ids: [ID]", kind, ", filter: {idWithin: $ids}", selection or _SELECTIONS[kind])
    return [*api.graphql_items(GRAPHQL, query, _PAGES, {"ids": ids}, key="id")]
