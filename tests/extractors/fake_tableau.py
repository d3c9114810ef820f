"""A Tableau site's sign-in and its Metadata API."""

import re
import threading

PASSWORD, SECRET = "tb-s3cret-pw", "tb-s3cret-token"
TIMES = {"createdAt": "2026-01-02T03:04:05Z", "updatedAt": None}
OWNER = {"id": "o", "name": "Analyst", "username": "analyst", "email": "analyst@example.com"}
CONTENT = {"projectName": 'The "shop"', "description": "", "owner": OWNER, "upstreamDatasources": []}


def table(id, full_name, schema="", name="shop", engine="postgres", **place):
    database = {"name": name, "connectionType": engine, **(place or {"hostName": "db", "port": 5432})}
    return {"id": id, "name": id, "schema": schema, "fullName": full_name, "database": database}


ORDERS = table("orders", "[public].[orders]", "public")


def field(id, kind="ColumnField", **more):
    about = {"name": id.partition("/")[2], "description": None, "isHidden": False, "upstreamColumns": []}
    return {"__typename": kind, "id": id, **about, **more}


def column(id, table, name, kind="DatabaseTable"):
    """An id is that of the data source, a slash, and the field's name."""
    behind = [{"name": name, "table": {"__typename": kind, "id": table}}]
    return field(id, role="DIMENSION", dataType="STRING", upstreamColumns=behind)


def calculated(id, formula):
    named = [{"id": f"{id.partition('/')[0]}/{it}"} for it in re.findall(r"\[(.*?)\]", formula)]
    return field(id, "CalculatedField", role="MEASURE", dataType="REAL", formula=formula, fields=named)


def custom_sql(id, query, columns, *tables):
    """Without `tables`, it is one that Tableau could not read."""
    about = {"isUnsupportedCustomSql": not tables, "database": ORDERS["database"], "tables": list(tables)}
    return {"id": id, "query": query, "columns": [{"name": it} for it in columns], **about}


def source(id, tables, fields, filters=()):
    return {
        "id": id,
        "upstreamTables": list(tables),
        "fields": list(fields),
        "datasourceFilters": [{"field": {"id": f"{id}/{it}"}} for it in filters],
        "upstreamFlows": [],
        "containsUnsupportedCustomSql": False,
    }


def published(id, *contents, **more):
    about = {"name": f"Source {id}", "uri": "sites/1/datasources/9", "vizportalUrlId": "4", "isCertified": True}
    return source(id, *contents, **more) | CONTENT | about


def connected_to(id, parent):
    """The embedded data source by which a workbook uses a published one."""
    remote = {it["name"]: {"id": it["id"], "datasource": {"id": parent["id"]}} for it in parent["fields"]}
    fields = [field(f"{id}/{name}", "DatasourceField", remoteField=it) for name, it in remote.items()]
    return source(id, parent["upstreamTables"], fields)


def sheet(id, name, *fields):
    used = [{"id": it, "datasource": {"id": it.partition("/")[0]}} for it in fields]
    return {"id": id, "name": name, "datasourceFields": used, **TIMES}


def workbook(id, *tables):
    fields = [column(f"e{id}/{it}", "orders", it) for it in ("total", "day", "paid", "note")]
    sheets = [sheet(f"{id}1", "Map", f"e{id}/total", f"e{id}/day")]
    about = {"id": id, "name": f"Book {id}", "uri": "sites/1/workbooks/2", "upstreamTables": list(tables)}
    return CONTENT | TIMES | about | {"sheets": sheets, "embedded": [source(f"e{id}", tables, fields, ["paid"])]}


def workbook_on(id, parent, **sheets):
    """Each sheet is given by its name, with those of the published data source's fields that it uses."""
    sheets = [sheet(f"{id}{name}", name, *(f"e{id}/{it}" for it in used)) for name, used in sheets.items()]
    about = {"sheets": sheets, "embedded": [connected_to(f"e{id}", parent)], "upstreamDatasources": [parent]}
    return workbook(id, *parent["upstreamTables"]) | about


def error(code, **reply):
    return {"errors": [{"message": f"It was {code}.", "extensions": {"code": code}}], **reply}


class FakeTableau:
    """A sign-in with a personal access token ends that token's earlier session, as on a real server."""

    def __init__(self):
        self.workbooks = [workbook("a", ORDERS), workbook("b")]
        self.published, self.custom_sql = [], []
        #: A reply for more ids than this is cut short.
        self.most_nodes = 1000
        self.sessions, self.sign_ins, self.role = {"given-s3cret"}, 0, "SiteAdministratorExplorer"
        #: Whether the site is set to leave out what an account may not see, which every reply then says.
        self.filters = False
        #: Replies to give first, by the name of the query and its first id or its `after`.
        self.faults = {}
        #: As it stands in URLs. The default site has no name there.
        self.site = ""
        self._signing_in, self._by_id = threading.Lock(), {}

    def __call__(self, request):
        if request.headers["Accept"] != "application/json":
            return 200, b"<tsResponse/>"
        if request.path == "/api/3.12/auth/signin":
            with self._signing_in:
                return self._sign_in(request.json["credentials"])
        if request.headers["X-Tableau-Auth"] not in self.sessions:
            return 401, {"error": {"code": "401002"}}
        if request.path == "/api/3.12/auth/signout":
            self.sessions.remove(request.headers["X-Tableau-Auth"])
            return 204
        if request.path == "/api/3.12/sessions/current":
            return {"session": {"user": {"siteRole": self.role}, "site": {"id": "s", "contentUrl": self.site}}}
        name, variables = request.json["query"].split()[1].partition("(")[0], request.json["variables"]
        if faults := self.faults.get((name, variables.get("ids", [variables.get("after")])[0])):
            return faults.pop()
        return self._answer(name, variables) | (error("PERMISSIONS_MODE_SWITCHED") if self.filters else {})

    def objects(self, kind):
        if kind in ("workbooks", "publishedDatasources", "customSQLTables"):
            return {"w": self.workbooks, "p": self.published, "c": self.custom_sql}[kind[0]]
        if kind == "fields":
            return [it for each in (*self.published, *self.objects("embeddedDatasources")) for it in each["fields"]]
        return [it for each in self.workbooks for it in each["sheets" if kind == "sheets" else "embedded"]]

    def find(self, kind, ids):
        """A large site is indexed once, so that a benchmark does not time the fake. It must not change afterwards."""
        if kind not in self._by_id or len(self.workbooks) < 150:
            self._by_id[kind] = {it["id"]: it for it in self.objects(kind)}
        index = self._by_id[kind]
        return [index[id] for id in ids if id in index]

    def _answer(self, name, variables):
        if "ids" in variables:
            nodes = self.find(name, variables["ids"])
            reply = {"data": {"page": {"nodes": nodes[: self.most_nodes], "pageInfo": {"hasNextPage": False}}}}
            return reply | (error("NODE_LIMIT_EXCEEDED") if len(nodes) > self.most_nodes else {})
        # Pages overlap by one, as they do when a workbook is added meanwhile.
        start = int(variables.get("after", 1)) - 1
        found = self.objects(name.removeprefix("list_"))
        nodes = [{key: each[key] for key in ("id", "name", "projectName")} for each in found[start : start + 50]]
        more = {"hasNextPage": start + 50 < len(found), "endCursor": str(start + 50)}
        return {"data": {"page": {"nodes": nodes, "pageInfo": more}}}

    def _sign_in(self, credentials):
        site = {"site": {"contentUrl": self.site}}
        if credentials == {"personalAccessTokenName": "meteor", "personalAccessTokenSecret": SECRET, **site}:
            self.sessions &= {"given-s3cret"}
        elif credentials != {"name": "meteor_user", "password": PASSWORD, **site}:
            return 401, {"error": {"summary": "Signin Error", "code": "401001"}}
        self.sign_ins += 1
        self.sessions.add(token := f"session-{self.sign_ins}-s3cret")
        return {"credentials": {"token": token, "site": {"id": "s"}}}
