"""What is asked of the Metadata API. It cuts a reply short at 20,000 nodes, so each query asks for one level."""

from collections.abc import Collection, Iterator

from meteor_tasks.extractors.tableau.session import GRAPHQL
from meteor_tasks.plugin import Rejected, chunks
from meteor_tasks.plugin.http import Cursor, HttpClient, JsonObject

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
    return bool(_some(api, kind, "id", [id]))


def by_ids(api: HttpClient, kind: str, ids: Collection[str]) -> list[JsonObject]:
    """Those that still exist."""
    return [it for some in chunks(sorted(ids), _IDS_AT_ONCE) for it in _some(api, kind, _SELECTIONS[kind], some)]


def _some(api: HttpClient, kind: str, selection: str, ids: list[str]) -> list[JsonObject]:
    query = _QUERY % (kind, ", $ids: [ID]", kind, ", filter: {idWithin: $ids}", selection)
    try:
        return [*api.graphql_items(GRAPHQL, query, _PAGES, {"ids": ids}, key="id")]
    except Rejected:
        if not (half := len(ids) // 2):
            raise
        # Half as many may stay within the limit of nodes.
        return _some(api, kind, selection, ids[:half]) + _some(api, kind, selection, ids[half:])
