"""A change to one aspect, and its form as a change proposal."""

import hashlib
import json
from typing import Any, Literal, NamedTuple

import orjson

JsonObject = dict[str, Any]
#: What DataHub holds, by URN and aspect name.
Stored = dict[tuple[str, str], JsonObject]
#: With the same keys: the version at which an aspect was read.
Versions = dict[tuple[str, str], str]

#: Each upstream, owner, tag and term of ours carries this, so that a later run can tell which to replace.
MARK = "meteor-tasks"
#: For a lineage entry that the upstream's record put on another dataset. That dataset's own record leaves it alone.
GUEST_MARK = "meteor-tasks, from the upstream"
#: Custom properties that say which record wrote an asset, and for a dbt node which table it stood for.
WRITER, TABLE = "meteor_urn", "meteor_table"
#: A custom property that lists which custom properties are ours, after a digest of the description that we wrote.
WROTE = "meteor_wrote"
#: The aspect that holds an asset's name, description and custom properties.
ABOUT = {"dataset": "datasetProperties", "dashboard": "dashboardInfo", "chart": "chartInfo", "dataJob": "dataJobInfo"}
#: These aspects are time series. A write adds a point, and they cannot be read as other aspects are.
TIME_SERIES = ("datasetProfile", "assertionRunEvent")
EMPTY_AUDIT_STAMP = {"time": 0, "actor": "urn:li:corpuser:unknown"}


class AspectChange(NamedTuple):
    urn: str
    aspect: str
    #: None says that the source has nothing for this aspect.
    value: Any
    type: Literal["UPSERT", "PATCH", "CREATE"] = "UPSERT"
    #: The record's `unknown` marks that apply to this aspect. Nothing that they cover may be removed.
    unknown: frozenset[str] = frozenset()
    #: The platforms in which `value` names every upstream, so that it replaces what DataHub's own source wrote.
    covers: frozenset[str] = frozenset()
    #: For a `dashboardInfo`: the URNs of charts that the dashboard shows, but that the source could not read.
    hidden_charts: tuple[str, ...] = ()

    def proposal(self, *, for_file: bool, version: str | None = None) -> bytes:
        """With `version`, DataHub refuses it if the aspect has been written since."""
        headers = {"If-Version-Match": version} if version and self.type == "UPSERT" else {}
        if self.type == "CREATE":
            # With this header, DataHub skips an aspect that exists. Without it, it answers with an error.
            headers = {"If-None-Match": "*"}
        if for_file and self.type != "PATCH":
            aspect: JsonObject = {"json": self.value}
        else:
            # The value is a string of bytes, so it must not hold a character above U+00FF.
            text = orjson.dumps(self.value).decode()
            aspect = {
                "value": text if text.isascii() else json.dumps(self.value),
                "contentType": "application/json-patch+json" if self.type == "PATCH" else "application/json",
            }
        return orjson.dumps(
            {
                "entityType": entity_type(self.urn),
                "entityUrn": self.urn,
                "changeType": self.type,
                "aspectName": self.aspect,
                "aspect": aspect,
                **({"headers": headers} if headers else {}),
            }
        )


def changes_of(urn: str, aspects: JsonObject) -> list[AspectChange]:
    return [AspectChange(urn, name, value) for name, value in aspects.items()]


def digest_of(description: str) -> str:
    return f"description:{hashlib.sha256(description.encode()).hexdigest()[:12]}"


def entity_type(urn: str) -> str:
    return urn.split(":", 3)[2]


def addition(value: object, *path: str) -> JsonObject:
    """One operation of a JSON Patch."""
    return {"op": "add", "path": "".join("/" + p.replace("~", "~0").replace("/", "~1") for p in path), "value": value}


def custom_properties(stored: Stored, urn: str) -> dict[str, str]:
    return stored.get((urn, ABOUT[entity_type(urn)]), {}).get("customProperties") or {}


def is_removed(stored: Stored, urn: str) -> bool:
    return bool(stored.get((urn, "status"), {}).get("removed"))


def status_change(stored: Stored, urn: str, *, removed: bool) -> AspectChange:
    """The status also holds a lifecycle stage, which people set."""
    return AspectChange(urn, "status", stored.get((urn, "status"), {}) | {"removed": removed})
