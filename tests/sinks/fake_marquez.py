"""What Marquez makes of OpenLineage's events, with the ways in which it loses what an event leaves out."""

import json
import re
import threading
from urllib.parse import unquote

from meteor_tasks.sinks.openlineage import OpenLineage
from meteor_tasks.testing import run_sink

TOKEN = "ol-s3cret-token"
NAMESPACE = "postgres://db.example.com:5432"
SIDES = ("inputs", "outputs")


def key(named):
    return named["namespace"], named["name"]


def fields_in(facets):
    fields = facets.get("schema", {}).get("fields", ())
    return [{key: it.get(key) for key in ("name", "type", "description")} for it in fields]


class FakeMarquez:
    """Give it the `serve` fixture to have it listen."""

    def __init__(self, serve=None):
        self.events, self.datasets, self.jobs, self.runs, self.column_edges = [], {}, {}, {}, set()
        #: The facets of each version of each dataset. A read shows those of the current version alone.
        self.versions = {}
        #: The status with which an event about a dataset of that name is answered.
        self.faults = {}
        #: The status of every read, which makes it a consumer that only takes events.
        self.refuses_reads = None
        #: How the server's database sorts names. This is close to `en_US.UTF-8`.
        self.collation = lambda name: (re.sub(r"[\W_]", "", name).lower(), name)
        self._sorted = []
        self.lock = threading.Lock()
        if serve:
            self.server = serve(self)
            url = f"{self.server.url}/api/v1/lineage"
            self.config = {"url": url, "token": TOKEN, "namespaces": {"postgres:prod": NAMESPACE}}

    def send(self, *records, method="write", **config):
        run = run_sink(OpenLineage, self.config | config, records, method)
        assert not run.errors, run.errors
        return run

    def table(self, name):
        return self.datasets[NAMESPACE, f"shop.public.{name}"]

    def lineage(self):
        """By each job's name, the last names of its inputs and of its outputs."""
        return {
            name: tuple(" ".join(it["name"].rpartition(".")[2] for it in job[side]) for side in SIDES)
            for (_, name), job in self.jobs.items()
        }

    def __call__(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401
        with self.lock:
            match request.method, *map(unquote, request.path.removeprefix("/api/v1/").split("/")):
                case "POST", "lineage":
                    return self.take(request.json)
                case _ if self.refuses_reads:
                    return self.refuses_reads
                case "GET", "namespaces":
                    return {"namespaces": []}
                case "GET", "namespaces", namespace, "datasets":
                    return self._list(namespace, int(request.query["limit"]), int(request.query["offset"]))
                case "GET", "namespaces", namespace, "datasets" | "jobs" as kind, name:
                    return getattr(self, kind).get((namespace, name), 404)
                case "DELETE", "namespaces", namespace, "jobs", name:
                    return self.jobs.pop((namespace, name), 404)
        return 404

    def _list(self, namespace, limit, offset):
        if len(self.datasets) != len(self._sorted):
            self._sorted = sorted(self.datasets, key=lambda key: self.collation(key[1]))
        if not (names := [name for space, name in self._sorted if space == namespace]):
            return 404
        page = [self.datasets[namespace, name] | {"name": name} for name in names[offset : offset + limit]]
        # The query that reads their facets has a `LIMIT 10` of its own.
        return {"datasets": page[:10] + [it | {"facets": {}} for it in page[10:]], "totalCount": len(names)}

    def take(self, event):
        mentions = [event["dataset"]] if "dataset" in event else [*event["inputs"], *event["outputs"]]
        # PostgreSQL refuses a NUL, and `dataset_fields.name` is a VARCHAR(255).
        has_nul = "\\u0000" in json.dumps(event).replace("\\\\", "")
        if has_nul or any(len(field["name"]) > 255 for it in mentions for field in fields_in(it.get("facets", {}))):
            return 500
        if event["schemaURL"].endswith("DatasetEvent"):
            if status := self.faults.get(event["dataset"]["name"]):
                return status
            self._mention(event["dataset"], is_input=False)
        else:
            self._run(event)
        self.events.append(event)
        return 201

    def _run(self, event):
        sides = {side: [{"namespace": it["namespace"], "name": it["name"]} for it in event[side]] for side in SIDES}
        self.jobs[key(event["job"])] = event["job"] | sides
        self.runs[event["run"]["runId"]] = key(event["job"])
        inputs = [(key(it), self._mention(it, is_input=True)) for it in event["inputs"]]
        known = {(*name, field["name"]) for name, dataset in inputs for field in dataset["fields"]}
        for output in event["outputs"]:
            has = {field["name"] for field in self._mention(output, is_input=False, run=event["run"])["fields"]}
            for column, traced in output.get("facets", {}).get("columnLineage", {}).get("fields", {}).items():
                for source in traced["inputFields"]:
                    if column in has and (*key(source), source["field"]) in known:
                        self.column_edges.add((f"{source['name']}.{source['field']}", f"{output['name']}.{column}"))

    def _mention(self, named, *, is_input, run=None):
        facets = named.get("facets", {}) | named.get("inputFacets", {})
        dataset = self.datasets.setdefault(key(named), {"fields": [], "facets": {}})
        state = facets.get("lifecycleStateChange", {}).get("lifecycleStateChange")
        if not is_input:
            version = json.dumps([key(named), fields_in(facets), state, run])
            dataset["facets"] = self.versions.setdefault(version, {})
            # The query that reads them has no order.
            dataset["fields"] = sorted(fields_in(facets), key=lambda field: field["name"])
        dataset["facets"].update(facets)
        dataset["description"] = facets.get("documentation", {}).get("description")
        dataset["deleted"] = state == "DROP"
        return dataset
