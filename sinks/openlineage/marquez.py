"""Marquez overwrites a dataset with whatever an event says about it. So the sink reads what it holds, and
repeats that.
"""

import hashlib
import json
import re
from functools import partial
from urllib.parse import quote, urlsplit

import orjson

from meteor_tasks.plugin import Context, Permanent, Record, Rejected, Transient, present
from meteor_tasks.plugin.catalogs import JsonObject, map_in, maps_in, texts_in
from meteor_tasks.plugin.http import HttpClient, pick
from meteor_tasks.sinks.openlineage.events import name_of
from meteor_tasks.sinks.openlineage.facets import PRODUCER, facet, fields_of
from meteor_tasks.sinks.openlineage.listing import PAGE_SIZE, find_listed
from meteor_tasks.sinks.openlineage.names import Name

#: The producer of a description that the sink only repeats, and so must never replace.
_REPEATED = f"{PRODUCER}:repeated"
#: A key of our schema facet: the fields whose descriptions are only repeated.
_REPEATED_FIELDS = "repeatedDescriptions"
#: The facets that are lists, each with the key of its list. Other tools' entries stay beside ours.
_LISTS = {"ownership": "owners", "tags": "tags"}
#: A key of those facets: the entries that are only repeated.
_REPEATED_ENTRIES = "repeatedEntries"
#: A key of a view's `jobType` facet, by which a later run sees that it has nothing to send.
_DIGEST = "lineageDigest"
_FIELD_KEYS = ("name", "type", "description")
_MAX_FIELD_NAME = 255
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")


class Marquez:
    def __init__(self, api: HttpClient, base: str) -> None:
        self._api, self._base = api, base
        self._can_list = True

    @classmethod
    def behind(cls, ctx: Context, api: HttpClient, url: str) -> "Marquez | None":
        """None if the endpoint is another consumer's."""
        pieces = urlsplit(url)
        if not (path := pieces.path.rstrip("/")).endswith("/lineage"):
            return None
        base = pieces._replace(path=path.removesuffix("lineage") + "namespaces", query="", fragment="").geturl()
        reply = api.request("GET", base, params={"limit": 1}, ok=[*range(200, 408), *range(409, 429), 501])
        if reply.status in (401, 403):
            ctx.warn("the endpoint may not be read; if it is Marquez, let `token` read, or events blank descriptions")
        try:
            return cls(api, base) if reply.status == 200 and "namespaces" in map_in(reply.json()) else None
        except Permanent:
            return None  # A web page, as from a proxy that answers every path.

    def dataset(self, name: Name) -> JsonObject:
        """Empty if it has none."""
        return self._call("GET", "datasets", name)

    def listed(self, names: list[Name], concurrency: int) -> dict[Name, JsonObject]:
        """Those of the datasets that Marquez's lists give cheaply. It may have the others too."""
        found: dict[Name, JsonObject] = {}
        for namespace in {name.namespace for name in names}:
            wanted = {name.name for name in names if name.namespace == namespace}
            datasets = find_listed(partial(self._page, namespace), wanted, concurrency)
            found |= {Name(namespace, name): dataset for name, dataset in datasets.items()}
        return found

    def job(self, name: Name) -> JsonObject:
        return self._call("GET", "jobs", name)

    def delete_job(self, name: Name) -> None:
        self._call("DELETE", "jobs", name)

    def _page(self, namespace: str, offset: int) -> JsonObject:
        """Empty if it cannot be read. The list is a heavy query, so one failure ends its use for the run."""
        url = f"{self._base}/{quote(namespace, safe='')}/datasets"
        try:
            return map_in(self._can_list and self._api.find(url, {"limit": PAGE_SIZE, "offset": offset}))
        except (Rejected, Transient) as error:
            if isinstance(error, Transient) and error.retry_after:
                raise
            self._can_list = False
            return {}

    def _call(self, method: str, kind: str, name: Name) -> JsonObject:
        url = f"{self._base}/{quote(name.namespace, safe='')}/{kind}/{quote(name.name, safe='')}"
        reply = self._api.request(method, url, ok=[200, 204, 404])
        return map_in(reply.json()) if reply.status == 200 else {}


def require_storable(event: JsonObject) -> None:
    """Marquez answers these with a bare 500, which would be retried as if the server were down."""
    if _NUL.search(orjson.dumps(event)):
        raise Rejected("it holds a NUL character, which Marquez cannot store")
    for field in maps_in(_facet_in(map_in(event.get("dataset")), "schema").get("fields")):
        if len(name := field["name"]) > _MAX_FIELD_NAME:
            raise Rejected(f"its field {name[:60]}... has a name above Marquez's limit of {_MAX_FIELD_NAME} characters")


def merged_facets(ours: JsonObject, record: Record, held: JsonObject) -> JsonObject:
    """The facets for a dataset's own event. We replace only what we wrote, and keep what people or other
    tools wrote.
    """
    before = _lasting(held)
    facets = before | {key: it for key, it in ours.items() if key not in before or _is_ours(before[key])}
    for key, entries in _LISTS.items():
        if key in before:
            facets[key] = _with_their_entries(ours.get(key), before[key], entries)
    if (documentation := _documentation(held)) and not _is_ours(documentation):
        facets["documentation"] = documentation
    elif "documentation" not in ours and _is_ours(before.get("documentation")):
        facets["documentation"] = before["documentation"] | {"description": ""}  # Marquez ignores `_deleted`.
    if "schema" in ours or held.get("fields") or "columns" in record.entity.properties:
        facets["schema"] = _schema(fields_of(record), held, is_whole="schema" in ours)
    return facets


def is_held(facets: JsonObject, held: JsonObject) -> bool:
    """Whether a dataset's event with these facets would change nothing."""
    if not held or held.get("deleted"):
        return False
    # Marquez splits these two facets into fields, which people can edit.
    text, fields = facets.get("documentation", {}).get("description"), facets.get("schema", {}).get("fields", ())
    return (
        (text or "") == (held.get("description") or "")
        and [pick(field, *_FIELD_KEYS) for field in fields] == list(_fields(held).values())
        and all(_facet_in(held, key) == facets[key] for key in facets.keys() - {"documentation", "schema"})
    )


def as_held(mention: JsonObject, held: JsonObject, *, is_output: bool) -> JsonObject:
    """An input or output with the facets that Marquez would otherwise reset."""
    facets = _lasting(held) if is_output else {}
    if _is_ours(facets.get("columnLineage")):
        del facets["columnLineage"]  # Marquez would build its edges again, as those of this run.
    if is_output and held.get("fields"):
        facets["schema"] = _schema([], held, is_whole=False)
    facets |= present(documentation=_documentation(held))
    return mention | present(facets=facets | map_in(mention.get("facets")))


def add_digest(event: JsonObject, held: dict[Name, JsonObject]) -> None:
    """It covers the columns of the run's datasets too, since Marquez builds column lineage from those that it has."""
    datasets = [(name, dataset.get("deleted", False), _fields(dataset)) for name, dataset in sorted(held.items())]
    text = json.dumps([event["job"], event["inputs"], event["outputs"], datasets], sort_keys=True)
    event["job"]["facets"]["jobType"][_DIGEST] = hashlib.sha256(text.encode()).hexdigest()[:32]


def digest_of(job: JsonObject) -> object:
    return _facet_in(job, "jobType").get(_DIGEST)


def lacks_columns(event: JsonObject, held: dict[Name, JsonObject]) -> bool:
    """Marquez builds column lineage only between columns that it has, and says nothing of the rest."""
    has = {(*name, field["name"]) for name, dataset in held.items() for field in maps_in(dataset.get("fields"))}
    for output in event["outputs"]:
        for column, traced in _facet_in(output, "columnLineage").get("fields", {}).items():
            ends = [(*name_of(output), column), *((*name_of(it), it["field"]) for it in traced["inputFields"])]
            if not has.issuperset(ends):
                return True
    return False


def _facet_in(named: JsonObject, key: str) -> JsonObject:
    return map_in(map_in(named.get("facets")).get(key))


def _is_ours(stored: object) -> bool:
    return map_in(stored).get("_producer") == PRODUCER


def _lasting(held: JsonObject) -> JsonObject:
    """The facets that a new version must repeat, since Marquez shows only those of a dataset's newest version."""
    facets = map_in(held.get("facets"))
    return {key: it for key, it in facets.items() if isinstance(it, dict) and key != "lifecycleStateChange"}


def _with_their_entries(ours: JsonObject | None, stored: JsonObject, key: str) -> JsonObject:
    if not ours and not _is_ours(stored):
        return stored
    theirs = maps_in(stored.get(_REPEATED_ENTRIES if _is_ours(stored) else key))
    entries = [it for it in (ours or {}).get(key, ()) if it not in theirs] + theirs
    return (ours or stored) | {key: entries} | present(**{_REPEATED_ENTRIES: theirs})


def _fields(held: JsonObject) -> dict[str, JsonObject]:
    """By name, in the order of the schema facet. Marquez's own list is in no order."""
    fields = {field["name"]: pick(field, *_FIELD_KEYS) for field in maps_in(held.get("fields"))}
    order = [field["name"] for field in maps_in(_facet_in(held, "schema").get("fields"))]
    return {name: fields[name] for name in (*order, *fields) if name in fields}


def _documentation(held: JsonObject) -> JsonObject:
    """Marquez's description as a facet. One that was set through its own API has none yet."""
    if not held.get("description"):
        return {}
    stored = _facet_in(held, "documentation")
    if stored.get("description") == held["description"] and "_producer" in stored:
        return stored
    return facet("DocumentationDatasetFacet", description=held["description"], _producer=_REPEATED)


def _schema(ours: list[JsonObject], held: JsonObject, *, is_whole: bool) -> JsonObject:
    stored = _facet_in(held, "schema")
    wrote = {
        field["name"]: field.get("description")
        for field in (maps_in(stored.get("fields")) if _is_ours(stored) else ())
        if field["name"] not in texts_in(stored.get(_REPEATED_FIELDS))
    }
    before = _fields(held)
    fields = ({} if is_whole else before) | {field["name"]: field for field in ours}
    theirs = [name for name in fields if before.get(name, {}).get("description") not in (None, wrote.get(name))]
    listed = [
        field | {"ordinal_position": number} | ({"description": before[name]["description"]} if name in theirs else {})
        for number, (name, field) in enumerate(fields.items(), 1)
    ]
    return facet("SchemaDatasetFacet", fields=listed, **present(**{_REPEATED_FIELDS: theirs}))
