"""Changes for a DataHub that cannot be read. Aspects that people also write are patched, and never replaced."""

from meteor_tasks.sinks.datahub.changes import MARK, AspectChange, JsonObject, addition

_SOURCE = "attribution␟source"
#: By aspect: its list, and the keys whose values make an entry's path in a patch.
_KEYED_LISTS = {
    "ownership": ("owners", ["owner", "type", "typeUrn", _SOURCE]),
    "globalTags": ("tags", [_SOURCE, "tag"]),
    "glossaryTerms": ("terms", ["urn", _SOURCE]),
}
_LINEAGE_LISTS = ("charts", "datasets", "inputs", "inputDatasets", "outputDatasets", "fineGrainedLineages")


def without_reading(change: AspectChange) -> list[AspectChange]:
    value = change.value
    if value is None or change.type == "PATCH":
        return [change] if value else []
    if change.aspect in _KEYED_LISTS:
        name, keys = _KEYED_LISTS[change.aspect]
        patch = [addition(entry, name, *(entry.get(key, "") for key in keys)) for entry in value[name]]
        return [_patch(change, {"arrayPrimaryKeys": {name: keys}, "patch": patch})]
    if change.aspect == "upstreamLineage":
        return [_patch(change, _lineage(value))] if value["upstreams"] else []
    if_absent = [change._replace(type="CREATE")] if change.unknown else []
    if change.aspect in ("status", "dashboardInfo", "chartInfo", "dataJobInputOutput"):
        known = {key: item for key, item in value.items() if not (change.unknown and key in _LINEAGE_LISTS)}
        patch = [addition(item, key) for key, item in known.items()]
        # A generic patch sets these fields as they are, where DataHub's template for the aspect would merge lists.
        generic = {"arrayPrimaryKeys": {}, "patch": patch, "forceGenericPatch": True}
        return [*if_absent, _patch(change, generic)] if patch else if_absent
    return if_absent or [change]


def _lineage(lineage: JsonObject) -> list[JsonObject]:
    return [addition(entry, "upstreams", entry["dataset"]) for entry in lineage["upstreams"]] + [
        addition({"confidenceScore": 1.0}, "fineGrainedLineages", MARK, entry["downstreams"][0], "NONE", field)
        for entry in lineage.get("fineGrainedLineages", ())
        for field in entry["upstreams"]
    ]


def _patch(change: AspectChange, patch: object) -> AspectChange:
    return change._replace(value=patch, type="PATCH")
