"""A change to one aspect, and how it is made without undoing what others wrote there.

People and other sources also write lineage and owners. Each entry of ours carries `MARK`, so that a later run can
tell which to replace.
"""

import json
from typing import Any, NamedTuple

import orjson

Json = dict[str, Any]

MARK = "meteor-tasks"
#: For a lineage entry that the upstream's record put on another dataset. That dataset's own record leaves it alone.
GUEST_MARK = "meteor-tasks, from the upstream"

#: The aspects that are read before they are written, by entity type.
SHARED = {
    "dataset": ("upstreamLineage", "ownership", "viewProperties"),
    "dashboard": ("dashboardInfo", "ownership"),
    "chart": ("chartInfo",),
}
#: Where DataHub keeps the lineage that people draw for dashboards and charts. We write the plain lists beside them.
_DRAWN = ("chartEdges", "datasetEdges", "dashboards", "inputEdges")


class Change(NamedTuple):
    urn: str
    aspect: str
    #: None says that the source has nothing for this aspect.
    value: Any
    is_patch: bool = False

    @property
    def entity_type(self) -> str:
        return self.urn.split(":", 3)[2]

    @property
    def is_shared(self) -> bool:
        return not self.is_patch and self.aspect in SHARED.get(self.entity_type, ())

    def proposal(self, *, for_file: bool) -> bytes:
        if for_file and not self.is_patch:
            aspect: Json = {"json": self.value}
        else:
            # The value is a string of bytes, so it must not hold a character above U+00FF.
            text = orjson.dumps(self.value).decode()
            aspect = {
                "value": text if text.isascii() else json.dumps(self.value),
                "contentType": "application/json-patch+json" if self.is_patch else "application/json",
            }
        return orjson.dumps(
            {
                "entityType": self.entity_type,
                "entityUrn": self.urn,
                "changeType": "PATCH" if self.is_patch else "UPSERT",
                "aspectName": self.aspect,
                "aspect": aspect,
            }
        )


def addition(value: Json, *path: str) -> Json:
    """One operation of a JSON Patch."""
    return {"op": "add", "path": "".join("/" + p.replace("~", "~0").replace("/", "~1") for p in path), "value": value}


def blind(change: Change) -> Change | None:
    """The change for a DataHub that cannot be read. Owners are only added."""
    if change.value is None:
        return None
    if change.aspect != "ownership":
        return change
    patch = [addition(owner, "owners", owner["owner"], owner["type"], "", "") for owner in change.value["owners"]]
    keys = {"owners": ["owner", "type", "typeUrn", "attribution␟source"]}
    return change._replace(value={"arrayPrimaryKeys": keys, "patch": patch}, is_patch=True)


def merged(change: Change, current: Json | None) -> Change | None:
    """The change for a DataHub that holds `current`. None if there is nothing to do."""
    if current is None:
        return None if change.value is None else change
    ours = change.value or {}
    if change.aspect == "upstreamLineage":
        value = _replaced(current, ours, "upstreams") | _replaced(current, ours, "fineGrainedLineages")
        value = current | value
    elif change.aspect == "ownership":
        value = current | _replaced(current, ours, "owners")
    elif change.aspect == "viewProperties":
        value = ours or current | {"viewLogic": ""}
    else:
        value = {key: current[key] for key in _DRAWN if key in current} | ours
    return None if value == current else change._replace(value=value)


def without_guest(lineage: Json, upstream: str) -> Json:
    def stays(entry: Json) -> bool:
        return (entry["dataset"], _upstream(entry)[0]) != (upstream, GUEST_MARK)

    return lineage | {"upstreams": list(filter(stays, lineage["upstreams"]))}


def _replaced(current: Json, ours: Json, key: str) -> Json:
    """The list at `key` with our old entries swapped for the new. What another has said already is left to them."""
    read = _ENTRIES[key]
    theirs = [entry for entry in current.get(key) or () if read(entry)[0] != MARK]
    said = {read(entry)[1] for entry in theirs}
    entries = theirs + [entry for entry in ours.get(key, ()) if read(entry)[1] not in said]
    return {key: entries} if entries or current.get(key) else {}


def _upstream(entry: Json) -> tuple[object, object]:
    return (entry.get("properties") or {}).get("writtenBy"), entry["dataset"]


def _column_lineage(entry: Json) -> tuple[object, object]:
    return entry.get("transformOperation"), tuple(
        frozenset(entry.get(end) or ()) for end in ("upstreams", "downstreams")
    )


def _owner(entry: Json) -> tuple[object, object]:
    return (entry.get("source") or {}).get("url"), entry["owner"]


#: For each shared list: who wrote an entry, and what it says.
_ENTRIES = {"upstreams": _upstream, "fineGrainedLineages": _column_lineage, "owners": _owner}
