"""BigQuery, Data Catalog and Google's token service on loopback.

Routes, parameters and the shape of every body come from the discovery documents in google-api-python-client.
"""

import base64
import json
import re
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import parse_qs, unquote

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.servers import module
from tests.support.web import web_server

PROJECT, TOKEN = "shop", "access-token-of-the-fake"
_TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float, "array": list, "object": dict}
_LISTED = ("tableReference", "type", "labels", "timePartitioning", "rangePartitioning", "clustering", "creationTime")


@contextmanager
def fake_bigquery(tables, delay=0.0):
    """The config of a recipe for a project of so many tables, a hundred to a dataset, with a delay in seconds."""
    with serving(delay, keeps_requests=False) as fake:
        fields = [field(f"column_{n}", "STRING", description="A column.") for n in range(20)]
        for n in range(tables):
            fake.add(f"dataset_{n // 100}.table_{n}", fields, numRows=str(n))
        yield fake.config


@contextmanager
def serving(delay=0.0, keeps_requests=True, kind=None):
    fake = (kind or Fake)(delay)
    with web_server(fake.answer, keeps_requests=keeps_requests) as server:
        fake.server, fake.requests = server, server.requests
        key = base64.b64encode(json.dumps(service_account(f"{server.url}/token")).encode()).decode()
        urls = {"endpoint": server.url, "catalog_endpoint": server.url}
        fake.config = {"project_id": PROJECT, "service_account_base64": key, **urls}
        yield fake
    assert not fake.violations, fake.violations[:5]


def field(name, type, **more):
    return {"name": name, "type": type, **more}


def error(status, reason, message="It went wrong."):
    return status, {"error": {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}}


@cache
def private_key():
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()


def service_account(token_uri):
    email = "reader@shop.example.com"
    return {"type": "service_account", "client_email": email, "private_key": private_key(), "token_uri": token_uri}


@cache
def _routes(fake, *documents):
    def methods(resource):
        yield from resource.get("methods", {}).values()
        for inner in resource.get("resources", {}).values():
            yield from methods(inner)

    folder, routes = Path(module("googleapiclient").__file__).parent / "discovery_cache/documents", []
    for name in documents:
        document = json.loads((folder / name).read_bytes())
        for method in methods(document):
            if hasattr(fake, handler := "_".join(method["id"].split(".")[-2:])):
                pattern = re.sub(r"\{\w+\}", "([^/]+)", f"/{document['servicePath']}{method['flatPath']}")
                routes.append((re.compile(pattern), handler, method, document))
    return routes


def _misfits(value, schema, document, path):
    schema = document["schemas"][schema["$ref"]] if "$ref" in schema else schema
    if schema["type"] == "any":
        return
    if not isinstance(value, _TYPES[schema["type"]]):
        yield f"{path} is not of type {schema['type']}"
    elif schema["type"] == "array":
        for item in value:
            yield from _misfits(item, schema["items"], document, path)
    elif schema["type"] == "object":
        for key, item in value.items():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            yield from _misfits(item, inner, document, f"{path}.{key}") if inner else [f"{path}.{key} is unknown"]


class Google:
    """Calls the method `tables_list` for the API's `tables.list`, and so on. A KeyError there is a 404."""

    documents = ()

    def __init__(self, delay):
        self.delay, self.violations = delay, []
        #: Given a request, the reply to send in place of the usual one, or None.
        self.fault = lambda request: None

    def answer(self, request):
        time.sleep(self.delay)
        if reply := self.fault(request):
            return reply
        if request.path == "/token":
            return self._token(request)
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return error(401, "required", "Login Required.")
        for pattern, handler, method, document in _routes(type(self), *self.documents):
            if request.method == method["httpMethod"] and (match := pattern.fullmatch(request.path)):
                # Google's own client sends `projection` for a job, though the document has it only for a list of them.
                known = {*method["parameters"], *document["parameters"], *["projection"] * (handler == "jobs_get")}
                self.violations += [f"{handler} takes no {name}" for name in request.query if name not in known]
                if "request" in method:
                    self.violations += _misfits(request.json, method["request"], document, handler)
                try:
                    reply = getattr(self, handler)(request, *map(unquote, match.groups()))
                except KeyError:
                    return error(404, "notFound", "Not found.")
                if isinstance(reply, tuple):
                    return reply
                self.violations += _misfits(reply, method["response"], document, handler)
                return reply
        self.violations.append(f"no route for {request.method} {request.path}")
        return 404

    def _token(self, request):
        public = serialization.load_pem_private_key(private_key().encode(), None, unsafe_skip_rsa_key_validation=True)
        pem = public.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.PKCS1)
        module("google.auth.jwt").decode(parse_qs(request.body.decode())["assertion"][0], pem)
        return {"access_token": TOKEN, "expires_in": 3600}


class Fake(Google):
    documents = ("bigquery.v2.json", "datacatalog.v1.json")

    def __init__(self, delay):
        super().__init__(delay)
        #: Table resources, by project and dataset and then by name; rows, by table; display names, by resource.
        self.datasets, self.rows, self.display_names = {}, {}, {}
        self.unreachable, self.largest_page = [], 1000
        #: The location of each dataset that is not in the US.
        self.locations = {}
        #: Given SQL, the one row of its result.
        self.run_query = None
        #: Each job that was made, and the fields and rows of its result, by its id.
        self.jobs, self.results = {}, {}

    def add(self, name, fields=(), rows=(), **resource):
        project, dataset, table = [PROJECT, *name.split(".")][-3:]
        self.rows[project, dataset, table] = rows
        self.datasets.setdefault((project, dataset), {})[table] = {
            "tableReference": {"projectId": project, "datasetId": dataset, "tableId": table},
            "type": "VIEW" if "view" in resource else "TABLE",
            "schema": {"fields": list(fields)},
            **resource,
        }

    def datasets_list(self, request, project):
        if not (names := [dataset for owner, dataset in self.datasets if owner == project]) and project != PROJECT:
            raise KeyError(project)
        items = [
            {"datasetReference": {"projectId": project, "datasetId": name}, "location": self.locations.get(name, "US")}
            for name in names
        ]
        return self._page(request, "datasets", items) | ({"unreachable": self.unreachable} if self.unreachable else {})

    def tables_list(self, request, project, dataset):
        tables = self.datasets[project, dataset].values()
        return self._page(request, "tables", [{key: t[key] for key in _LISTED if key in t} for t in tables])

    def tables_get(self, request, project, dataset, table):
        return self.datasets[project, dataset][table]

    def tabledata_list(self, request, project, dataset, table):
        names = [each["name"] for each in self.datasets[project, dataset][table]["schema"]["fields"]]
        selected = request.query.get("selectedFields", ",".join(names)).split(",")
        rows = [
            {"f": [{"v": row.get(n)} for n in names if n in selected]} for row in self.rows[project, dataset, table]
        ]
        return self._page(request, "rows", rows, token="pageToken") | {"totalRows": str(len(rows))}

    def result_of(self, sql, location):
        row, kinds = self.run_query(sql), {int: "INTEGER", float: "FLOAT"}
        return [field(name, kinds.get(type(value), "STRING")) for name, value in row.items()], [row.values()]

    def jobs_insert(self, request, project):
        reference, configuration = request.json["jobReference"], request.json["configuration"]
        if (id := reference["jobId"]) in self.jobs:
            return error(409, "duplicate", "Already Exists: Job")
        job = {"jobReference": reference, "configuration": configuration, "status": {"state": "DONE"}}
        if configuration.get("dryRun"):
            return job
        self.jobs[id] = job
        self.results[id] = self.result_of(configuration["query"]["query"], reference.get("location"))
        return job | {"status": {"state": "RUNNING"}}

    def jobs_get(self, request, project, id):
        return self.jobs[id]

    def jobs_cancel(self, request, project, id):
        return {"job": self.jobs[id]}

    def jobs_getQueryResults(self, request, project, id):
        fields, rows = self.results[id]
        rows = [{"f": [{"v": None if it is None else str(it)} for it in row]} for row in rows]
        reply = {"jobReference": self.jobs[id]["jobReference"], "jobComplete": True, "totalRows": str(len(rows))}
        return reply | {"schema": {"fields": fields}} | self._page(request, "rows", rows, "pageToken")

    def taxonomies_get(self, request, *_):
        name = request.path.removeprefix("/v1/")
        return {"name": name, "displayName": self.display_names[name]}

    policyTags_get = taxonomies_get

    def _page(self, request, key, items, token="nextPageToken"):
        start = int(request.query.get("pageToken", 0))
        stop = start + min(int(request.query.get("maxResults", 50)), self.largest_page)
        return ({key: items[start:stop]} if items else {}) | ({token: str(stop)} if stop < len(items) else {})
