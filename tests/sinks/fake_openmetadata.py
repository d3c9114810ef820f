"""The calls of OpenMetadata's API that the sink makes, with the server's rules that its request models do not hold."""

import copy
import json
import re
import threading
import uuid
from urllib.parse import unquote

from meteor_tasks.sinks.openmetadata import OpenMetadata
from meteor_tasks.testing import run_sink

TOKEN = "om-s3cret-token"
BOT = "meteor-bot"
_FAMILIES = ("database", "messaging", "search", "dashboard", "pipeline")
#: Each collection, with its entities' type, the key that names their parent, and the parent's collection.
ROUTES = {
    **{f"services/{family}Services": (f"{family}Service", None, None) for family in _FAMILIES},
    "databases": ("database", "service", "services/databaseServices"),
    "databaseSchemas": ("databaseSchema", "database", "databases"),
    "tables": ("table", "databaseSchema", "databaseSchemas"),
    "storedProcedures": ("storedProcedure", "databaseSchema", "databaseSchemas"),
    "queries": ("query", "service", "services/databaseServices"),
    "topics": ("topic", "service", "services/messagingServices"),
    "searchIndexes": ("searchIndex", "service", "services/searchServices"),
    "charts": ("chart", "service", "services/dashboardServices"),
    "dashboards": ("dashboard", "service", "services/dashboardServices"),
    "pipelines": ("pipeline", "service", "services/pipelineServices"),
    "classifications": ("classification", None, None),
    "tags": ("tag", "classification", "classifications"),
    "glossaries": ("glossary", None, None),
    "glossaryTerms": ("glossaryTerm", "glossary", "glossaries"),
    "dataQuality/testDefinitions": ("testDefinition", None, None),
    "dataQuality/testCases": ("testCase", None, None),
    "users": ("user", None, None),
    "teams": ("team", None, None),
}
_ROUTE_OF = {type: route for route, (type, *_) in ROUTES.items()}
#: A read gives these only if its `fields` asks for them.
_ON_REQUEST = {"owners", "tags", "tableConstraints", "schemaDefinition", "dataModel", "lifeCycle", "charts", "tasks"}
_ON_REQUEST |= {"queryUsedIn", "testCaseResult", "dashboards"}
_STAMPS = {"version", "updatedBy"}
#: `TableUpdater` does not compare these, so a change to them is stored only together with another change.
_UNCOMPARED = {"schemaDefinition", "dataModel"}


class RefusedError(Exception):
    pass


def require(condition, message, status=400):
    if not condition:
        raise RefusedError(status, message)
    return condition


def joined(parent, name):
    require(name and len(name) <= 256 and not re.search(r'::|[>"\n]', name), f"invalid name {name!r}")
    return ".".join(filter(None, (parent, f'"{name}"' if "." in name else name)))


def _column_names(columns):
    """The full names, at all depths."""
    return {name for it in columns for name in (it["fullyQualifiedName"], *_column_names(it.get("children", ())))}


class FakeOpenMetadata:
    """Give it the `serve` fixture to have it listen."""

    def __init__(self, serve=None):
        self.version, self.account, self.page_size = "1.13.4", {"name": BOT, "isBot": True}, 1000
        #: By collection and full name.
        self.entities = {route: {} for route in ROUTES}
        self.by_id, self.versions, self.edges, self.series = {}, {}, {}, {}
        #: Each write's method, collection, rest of the path and body.
        self.writes = []
        #: The status with which a write of that full name is answered.
        self.faults = {}
        self.may_retitle = False
        self.lock = threading.Lock()
        self.server = serve(self) if serve else None
        self.config = {"host": self.server.url, "token": TOKEN, "services": {"postgres:prod": "pg"}} if serve else {}

    def send(self, *records, method="write", **config):
        run = run_sink(OpenMetadata, self.config | config, records, method)
        assert not run.errors, run.errors
        return run

    def table(self, name):
        return self.entities["tables"][f"pg.shop.public.{name}"]

    def lineage(self):
        """Each edge's details, by the names of its ends."""
        return {tuple(self.by_id[id]["name"] for id in ends): details for ends, details in self.edges.items()}

    def edit(self, entity, *operations, by="ann"):
        """As a person does in the server's pages. Each operation is a path and its new value."""
        route = next(route for route, entities in self.entities.items() if entity in entities.values())
        self._patch(route, entity, [{"op": "add", "path": path, "value": value} for path, value in operations], by)

    def create(self, route, by=BOT, **body):
        return self._put(route, body, by)

    def __call__(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"code": 401, "message": "Not Authorized!"}
        with self.lock:
            try:
                return self._answer(request)
            except RefusedError as error:
                return error.args[0], {"code": error.args[0], "message": error.args[1]}

    def _answer(self, request):
        require(request.path.startswith("/api/v1/"), "not found", 404)
        path, query = request.path.removeprefix("/api/v1/"), request.query
        if about := {"system/version": {"version": self.version}, "users/loggedInUser": self.account}.get(path):
            return about
        route = next((it for it in (*ROUTES, "lineage") if f"{path}/".startswith(f"{it}/")), None)
        rest = [unquote(piece) for piece in path.removeprefix(require(route, "not found", 404)).split("/")[1:]]
        body = request.json if request.body else None
        if request.method != "GET":
            self.writes.append((request.method, route, rest, copy.deepcopy(body)))
        if route == "lineage":
            return self._lineage(request.method, rest, body)
        match request.method, *rest:
            case ("GET",):
                return self._list(route, query)
            case "GET", "name", fqn:
                return self._view(self._named(route, fqn, query.get("include")), query)
            case "GET", id:
                return self._view(self._alive(id), query)
            case "GET", id, "versions":
                return {"versions": [json.dumps(it) for it in (self.by_id[id], *reversed(self.versions[id]))]}
            case ("PUT",):
                return 201, self._put(route, body, BOT)
            case "PUT", "bulk":
                require(query["async"] == "false", "not allowed", 405)
                return self._bulk(route, body)
            case "PUT", "restore":
                self.by_id[body["id"]]["deleted"] = False
                return self.by_id[body["id"]]
            case "PATCH", id:
                require(request.headers["Content-Type"] == "application/json-patch+json", "unsupported", 415)
                require(self.may_retitle or all(it["path"] != "/displayName" for it in body), "DisplayName-Deny", 403)
                return self._patch(route, self._alive(id), body, BOT)
            case "DELETE", id:
                require(query == {"hardDelete": "false", "recursive": "true"}, "has children")
                self._alive(id)["deleted"] = True
                if route == "queries":  # A query has no `deleted`, so it is deleted for good.
                    return self.entities[route].pop(self.by_id.pop(id)["fullyQualifiedName"])
                return self.by_id[id]
        return self._attach(route, rest, body)

    def _attach(self, route, rest, body):
        match route, *rest:
            case "tables", id, "dataModel":
                # `addDataModel` reads the table without these, and writes it back with no new version.
                for key in ("schemaDefinition", "tableConstraints"):
                    self._alive(id).pop(key, None)
                self._alive(id)["dataModel"] = body
            case "queries", id, "usage":
                self._alive(id)["queryUsedIn"] += body
            case "tables", id, "tableProfile":
                self._add_point(self._alive(id), body["tableProfile"])
            case "pipelines", fqn, "status":
                self.series.setdefault(self._named(route, fqn)["name"], {})[body["timestamp"]] = body
            case "dataQuality/testCases", "testCaseResults", fqn:
                self._add_point(self._named(route, fqn), body)
                self._named(route, fqn)["testCaseResult"] = body
            case _:
                require(False, "not found", 404)
        return {}

    def _add_point(self, entity, point):
        points = self.series.setdefault(entity["name"], {})
        require(point["timestamp"] not in points, "Entity already exists", 409)
        points[point["timestamp"]] = point

    def _named(self, route, fqn, include=None):
        entity = self.entities[route].get(fqn)
        require(entity and (include == "all" or not entity["deleted"]), f"instance for {fqn} not found", 404)
        return entity

    def _alive(self, id):
        require(id in self.by_id and not self.by_id[id]["deleted"], f"instance for {id} not found", 404)
        return self.by_id[id]

    def _reference(self, id, type):
        return {"type": type} | {key: self.by_id[id][key] for key in ("id", "name", "fullyQualifiedName", "deleted")}

    def _view(self, entity, query):
        asked = query.get("fields", "").split(",")
        shown = {key: value for key, value in entity.items() if key not in _ON_REQUEST or key in asked}
        if "charts" in shown:
            shown["charts"] = [self._reference(chart["id"], "chart") for chart in shown["charts"]]
        if "dashboards" in asked:
            boards = self.entities["dashboards"].values()
            showing = [it for it in boards if entity["id"] in (chart["id"] for chart in it["charts"])]
            shown["dashboards"] = [self._reference(it["id"], "dashboard") for it in showing]
        return shown

    def _list(self, route, query):
        parent = query.get(ROUTES[route][1], "") or query.get("entityLink", "").removeprefix("<#E::table::")[:-1]
        found = [
            entity
            for fqn, entity in self.entities[route].items()
            if fqn.startswith(parent and f"{parent}.") and (query.get("include") == "all" or not entity["deleted"])
        ]
        start = int(query.get("after", 0))
        stop = start + min(int(query.get("limit", 10)), self.page_size)
        paging = {"total": len(found), **({"after": str(stop)} if stop < len(found) else {})}
        return {"data": [self._view(entity, query) for entity in found[start:stop]], "paging": paging}

    def _bulk(self, route, bodies):
        passed, failed = [], []
        for body in bodies:
            try:
                passed.append({"request": self._put(route, body, BOT)["fullyQualifiedName"], "status": 200})
            except RefusedError as error:
                failed.append({"request": body, "status": 400, "message": error.args[1]})
        return {"numberOfRowsPassed": len(passed), "successRequest": passed, "failedRequest": failed}

    def _put(self, route, body, by):
        _, parent_key, parent_route = ROUTES[route]
        entity, parent = copy.deepcopy(body), ""
        if parent_key:
            parent = self._named(parent_route, body[parent_key])["fullyQualifiedName"]
            entity[parent_key] = self._reference(self._named(parent_route, parent)["id"], ROUTES[parent_route][0])
        if route == "dataQuality/testCases":
            self._named("dataQuality/testDefinitions", body["testDefinition"])
            parent, _, column = body["entityLink"].removeprefix("<#E::table::")[:-1].partition("::columns::")
            parent = joined(parent, column) if column else parent
            require(not column or parent in self._columns(body["entityLink"].split("::")[2]), "invalid column")
        if route == "dashboards":
            entity["charts"] = [{"id": self._named("charts", fqn)["id"], "type": "chart"} for fqn in body["charts"]]
        if route == "queries":
            require(all(it["query"] != body["query"] for it in self.entities[route].values()), "exists", 409)
        fqn = joined(parent, body["name"])
        held = self.entities[route].get(fqn, {})
        # A bot's PUT leaves a description as it is.
        entity |= {key: held[key] for key in ("description",) if held.get(key)}
        # The same writes give the same ids, so that a benchmark can repeat a run's requests.
        id = held.get("id") or str(uuid.uuid5(uuid.NAMESPACE_URL, f"{route}/{fqn}"))
        return self._store(route, entity | {"id": id, "fullyQualifiedName": fqn, "deleted": False}, by)

    def _patch(self, route, held, operations, by):
        entity = copy.deepcopy(held)
        entity.pop("schemaDefinition", None)  # It is not among `TableRepository.PATCH_FIELDS`.
        for operation in operations:
            *steps, last = operation["path"].split("/")[1:]
            target = entity
            for step in steps:
                target = target[int(step) if isinstance(target, list) else step]
            if operation["op"] == "remove":
                require(last in target, "no such name in the object")
                del target[last]
            else:
                assert operation["op"] == "add" and isinstance(target, dict)
                target[last] = operation["value"]
        return self._store(route, entity, by)

    def _store(self, route, entity, by):
        fqn, id = entity["fullyQualifiedName"], entity["id"]
        require(fqn not in self.faults, "refused", self.faults.get(fqn))
        self._check_tags(entity)
        if "description" in entity:
            entity["description"] = entity["description"].replace("=", "&#61;")
        self._check_columns(entity.get("columns", ()), fqn)
        owners = [self._alive(owner["id"]) and owner["type"] for owner in entity.get("owners", ())]
        require(owners.count("team") == 0 or len(owners) == 1, "only one team, or users, may own an entity")
        for chart in entity.get("charts", ()):
            require(chart["id"] in self.by_id, "no such chart", 404)
        for constraint in (constraints := entity.get("tableConstraints", [])):
            require(constraints.count(constraint) == 1, "Duplicate constraint found in request")
            require(set(constraint["columns"]) <= {it["name"] for it in entity["columns"]}, "invalid column name")
            for referred in constraint.get("referredColumns", ()):
                require(referred in self._columns(referred.rpartition(".")[0], "all"), "invalid column name")
        if held := self.by_id.get(id):
            # `updateTableConstraints` sorts after it has looked for duplicates, and leaves `referredColumns` alone.
            constraints.sort(key=lambda constraint: constraint["constraintType"])
            for constraint in constraints:
                constraint["columns"].sort()
            if all(held.get(key) == entity.get(key) for key in (held.keys() | entity.keys()) - _STAMPS - _UNCOMPARED):
                return held
            self.versions[id].append(held)
            self._forget(_column_names(held.get("columns", ())) - _column_names(entity.get("columns", ())))
        self.versions.setdefault(id, [])
        entity |= {"version": round(held["version"] + 0.1, 1) if held else 0.1, "updatedBy": by}
        self.by_id[id] = self.entities[route][fqn] = entity
        return entity

    def _forget(self, dropped):
        """`handleColumnLineageUpdates` takes a table's dropped columns off its edges."""
        for details in self.edges.values() if dropped else ():
            for entry in (entries := details.get("columnsLineage", [])):
                entry["fromColumns"] = [name for name in entry["fromColumns"] if name not in dropped]
            entries[:] = [entry for entry in entries if entry["fromColumns"] and entry["toColumn"] not in dropped]

    def _check_tags(self, tagged):
        for label in tagged.get("tags", ()):
            self._named("glossaryTerms" if label["source"] == "Glossary" else "tags", label["tagFQN"])

    def _check_columns(self, columns, parent):
        require(len({column["name"] for column in columns}) == len(columns), "column name is repeated")
        for column in columns:
            kind, column["fullyQualifiedName"] = column["dataType"], joined(parent, column["name"])
            require(kind not in ("CHAR", "VARCHAR", "BINARY", "VARBINARY") or "dataLength" in column, "no dataLength")
            require((kind == "ARRAY") == ("arrayDataType" in column), "arrayDataType must not be null")
            require(kind != "STRUCT" or "children" in column, "children must not be null")
            require(column.get("scale", 0) <= column.get("precision", 0), "scale is above precision")
            self._check_tags(column)
            self._check_columns(column.get("children", ()), column["fullyQualifiedName"])

    def _columns(self, table, include=None):
        return _column_names(self._named("tables", table, include)["columns"])

    def _lineage(self, method, rest, body):
        if method == "GET":
            entity = self._named(_ROUTE_OF[rest[0]], rest[2])
            # For a procedure or pipeline, the server also gives the edges that name it as their pipeline.
            edges = [
                {"fromEntity": source, "toEntity": entity["id"], "lineageDetails": details}
                for (source, target), details in self.edges.items()
                if entity["id"] in (target, details.get("pipeline", {}).get("id"))
            ]
            nodes = [self._reference(edge["fromEntity"], self._type_of(edge["fromEntity"])) for edge in edges]
            return {"entity": self._reference(entity["id"], rest[0]), "nodes": nodes, "upstreamEdges": edges}
        if method == "DELETE":
            return require(self.edges.pop((rest[1], rest[3]), None), "lineage not found", 404)
        ends, details = [body["edge"]["fromEntity"], body["edge"]["toEntity"]], body["edge"]["lineageDetails"]
        source, target = (self._alive(end["id"]) for end in ends)
        require(all(self._type_of(end["id"]) == end["type"] for end in ends), "wrong type", 404)
        for entry in details.get("columnsLineage", ()):
            require(set(entry["fromColumns"]) <= self._columns(source["fullyQualifiedName"]), "invalid column")
            require(entry["toColumn"] in self._columns(target["fullyQualifiedName"]), "invalid column")
        self.edges[source["id"], target["id"]] = details | {"updatedBy": BOT}
        return 200

    def _type_of(self, id):
        fqn = self.by_id[id]["fullyQualifiedName"]
        return next(ROUTES[route][0] for route, named in self.entities.items() if named.get(fqn, {}).get("id") == id)
