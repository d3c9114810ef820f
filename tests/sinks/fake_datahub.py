"""The two calls of DataHub's metadata service that the sink makes, over a dict of aspects."""

import json
import threading

TOKEN = "dh-s3cret-token"


class FakeDataHub:
    """Pass it to `serve`. A request is stored whole or not at all."""

    def __init__(self):
        #: By URN and aspect name.
        self.aspects = {}
        #: The proposals of each request that was stored.
        self.written = []
        self.fault = lambda request: None
        self.lock = threading.Lock()

    def upstreams(self, urn):
        return [entry["dataset"] for entry in self.aspects[urn, "upstreamLineage"]["upstreams"]]

    def __call__(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401
        with self.lock:
            if reply := self.fault(request):
                return reply
            if request.target == "/aspects?action=ingestProposalBatch":
                return self._ingest(request)
            if request.path.startswith("/openapi/v3/entity/") and request.path.endswith("/batchGet"):
                return self._get(request.path.split("/")[4], request.json)
        return 404

    def _get(self, entity_type, asked):
        if not all(entity["urn"].startswith(f"urn:li:{entity_type}:") for entity in asked):
            return 400
        found = {
            entity["urn"]: {
                n: {"value": self.aspects[entity["urn"], n]} for n in entity if (entity["urn"], n) in self.aspects
            }
            for entity in asked
        }
        return [{"urn": urn, **aspects} for urn, aspects in found.items() if aspects]

    def _ingest(self, request):
        proposals = request.json["proposals"]
        if request.headers["X-RestLi-Protocol-Version"] != "2.0.0" or request.json["async"] != "false":
            return 400
        if len(proposals) > 200 or not all(proposal["aspect"]["value"].isascii() for proposal in proposals):
            return 400
        self.written.append(proposals)
        for proposal in proposals:
            key, value = (proposal["entityUrn"], proposal["aspectName"]), json.loads(proposal["aspect"]["value"])
            self.aspects[key] = self._patched(key, value) if proposal["changeType"] == "PATCH" else value
        return {"value": "success"}

    def _patched(self, key, operations):
        lineage = self.aspects.get(key, {"upstreams": []})
        by_dataset = {entry["dataset"]: entry for entry in lineage["upstreams"]}
        for operation in operations:
            _, field, dataset = operation["path"].split("/")
            assert (key[1], operation["op"], field) == ("upstreamLineage", "add", "upstreams")
            by_dataset[dataset.replace("~1", "/").replace("~0", "~")] = operation["value"]
        return lineage | {"upstreams": list(by_dataset.values())}
