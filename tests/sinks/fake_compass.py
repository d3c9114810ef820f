"""Compass's Connect API over lists of rows, with the real server's quirks."""

import base64
import json
import re
import threading
import time
import uuid
from collections import Counter

SERVICE = "/raystack.compass.v1beta1.CompassService/"
REQUIRED = {
    "UpsertEntity": ("urn", "type", "name"),
    "UpsertEdge": ("sourceUrn", "targetUrn", "type"),
    "DeleteEntity": ("urn",),
    "DeleteEdge": ("sourceUrn", "targetUrn", "type"),
    "GetEdges": ("urn",),
    "GetEntityContext": ("urn",),
    "GetAllEntities": (),
}
TRIPLE = REQUIRED["UpsertEdge"]
INTERNAL = (500, {"code": "internal", "message": "Internal Server Error - ref (1767225600)"})


class FakeCompass:
    """Pass it to `serve`. `fault(method)` may return a reply to send instead; `late_fault` does so after the work."""

    def __init__(self, prefix="", max_bytes=32 * 2**20, insert_seconds=0.005):
        self.prefix, self.max_bytes, self.insert_seconds = prefix, max_bytes, insert_seconds
        self.entity_rows, self.edge_rows = [], []
        self.calls = Counter()
        #: Up to v0.7.1, Compass has assets and none of these calls.
        self.has_entities = True
        self.fault = self.late_fault = lambda method: None
        self.lock = threading.Lock()

    def entities(self, namespace="default"):
        rows = self._current(self.entity_rows, namespace)
        assert len(rows) == len({row["urn"] for row in rows}), "a URN has two current rows"
        return {row["urn"]: row for row in rows}

    def edges(self):
        """Each current row as (source, type, target, properties), doubles included."""
        rows = self._current(self.edge_rows, "default")
        return sorted(((r["sourceUrn"], r["type"], r["targetUrn"], r.get("properties", {})) for r in rows), key=str)

    def __call__(self, request):
        method = request.path.removeprefix(self.prefix + SERVICE)
        if request.method != "POST" or method not in REQUIRED or not self.has_entities:
            return 404, b"404 page not found"
        if request.headers["Content-Type"] != "application/json":
            return 415
        if len(request.body) > self.max_bytes:
            return 429, {"code": "resource_exhausted", "message": "message size is larger than configured max"}
        if (namespace := _namespace(request.headers)) not in ("default", "sales"):
            return 404, {"code": "not_found", "message": "namespace not found"}
        message = {_camel(key): value for key, value in json.loads(request.body).items() if value}
        if not all(name in message for name in REQUIRED[method]):
            return 400, {"code": "invalid_argument", "message": "validation error: value is required"}
        with self.lock:
            self.calls[method] += 1
        if reply := self.fault(method):
            return reply
        key = "".join(message.get(name, "") for name in ("urn", *TRIPLE))
        if _holds_nul(message) or (method.startswith("Upsert") and len(key.encode()) > 2680):
            return INTERNAL
        if "properties" in message:
            message["properties"] = json.loads(json.dumps(message["properties"]), parse_int=float)
        reply = getattr(self, method)(namespace, message)
        return self.late_fault(method) or reply

    def UpsertEntity(self, namespace, message):
        row = {"id": str(uuid.uuid4()), "namespace": namespace, **message}
        known = self._current(self.entity_rows, namespace, urn=message["urn"])
        if known:
            row["id"] = known[0]["id"]
            self.entity_rows.remove(known[0])
        else:
            time.sleep(self.insert_seconds)  # The server looks up and then inserts, with no lock.
        self.entity_rows.append(row)
        return {"id": row["id"]}

    def UpsertEdge(self, namespace, message):
        self.edge_rows.append({"id": str(uuid.uuid4()), "namespace": namespace, **message})
        return {}

    def DeleteEntity(self, namespace, message):
        if not (known := self._current(self.entity_rows, namespace, urn=message["urn"])):
            return INTERNAL
        edges = [row for end in TRIPLE[:2] for row in self._current(self.edge_rows, namespace, **{end: message["urn"]})]
        return _end(known + edges)

    def DeleteEdge(self, namespace, message):
        return _end(self._current(self.edge_rows, namespace, **{name: message[name] for name in TRIPLE}))

    def GetEdges(self, namespace, message):
        ends = {"outgoing": TRIPLE[:1], "incoming": TRIPLE[1:2], "both": TRIPLE[:2]}[message.get("direction", "both")]
        rows = [
            row
            for end in ends
            for row in list(self.edge_rows)
            if (row["namespace"], row[end], row["type"])
            == (namespace, message["urn"], message.get("type", row["type"]))
            and not (message.get("currentOnly") and "validTo" in row)
        ]
        return {"data": rows} if rows else {}

    def GetEntityContext(self, namespace, message):
        known = self._current(self.entity_rows, namespace, urn=message["urn"])
        return {"entity": known[0]} if known else INTERNAL

    def GetAllEntities(self, namespace, message):
        text = re.sub(r"\\(.)", r"\1", message.get("q", "")).lower()  # As LIKE reads a backslash.
        newest_first = reversed(self._current(self.entity_rows, namespace))
        rows = [row for row in newest_first if text in row["urn"].lower() or text in row["name"].lower()]
        return {"data": rows[message.get("offset", 0) :][: message.get("size", 50)], "total": len(rows)} if rows else {}

    @staticmethod
    def _current(rows, namespace, **wanted):
        wanted["namespace"] = namespace
        return [row for row in list(rows) if "validTo" not in row and all(row[k] == v for k, v in wanted.items())]


def _end(rows):
    for row in rows:
        row["validTo"] = "2026-01-01T00:00:00Z"
    return {}


def _namespace(headers):
    claims = {}
    if token := headers["Authorization"]:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    return claims.get("namespace_id") or headers["x-namespace"] or "default"


def _camel(name):
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)


def _holds_nul(value):
    if isinstance(value, dict):
        return _holds_nul([*value, *value.values()])
    return any(map(_holds_nul, value)) if isinstance(value, list) else isinstance(value, str) and "\0" in value
