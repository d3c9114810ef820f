from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import orjson
from marshmallow import ValidationError, fields, validates_schema

from meteor_tasks.plugin import (
    Context,
    Extractor,
    HttpConfig,
    HttpError,
    Missing,
    Part,
    Permanent,
    Record,
    Secret,
    Selection,
    Transient,
    parallel_map,
    present,
    selection_fields,
    tuning_field,
)
from meteor_tasks.plugin.catalogs import text_in
from meteor_tasks.plugin.http import HttpClient, dig, url_field

#: A part's indices are named in one URL, and servers refuse a request line of over 4,096 bytes.
_MOST_PATH_BYTES = 3000
# A listing does not mark hidden data streams, so a stream is hidden if it appears only in the listing of `all`.
_VISIBLE = "open,closed"
_LOOKUPS_AT_ONCE = 8


class Elastic(Extractor):
    """Indices and data streams of an Elasticsearch or OpenSearch cluster, with their fields.

    It needs Elasticsearch 7.9 or later, or any OpenSearch, and the index privileges `view_index_metadata` and, to count
    documents, `read`. It fetches no document. Each part takes two requests, and one for each data stream. Before
    `removals` removes an index that is no longer listed, it asks the cluster about that index, and keeps it if the
    account has only lost its privileges on it.

    | Property | Holds |
    |---|---|
    | `kind` | `index` or `data_stream`. |
    | `columns` | `name` (`address.city`), `data_type`; and where set `description`, `runtime`, and `fields`, the types of its multi-fields by name. |
    | `profile` | `total_rows`, without nested documents. A frozen index has none, nor has a data stream that holds one. Nor has a closed index, which has `closed: true`. |
    | `number_of_shards`, `number_of_replicas` | As text. |
    | `aliases` | Their names. |

    The description is the mapping's `_meta.description`, and a column's is its `meta.description`. A data stream is one
    entity, with the settings of its newest backing index, and the fields and document count of all its backing indices.

    ### From Meteor

    - `total_rows` is the true count, and is there for an empty index too.
    - Fields inside objects are reported, with dotted names.
    - Hidden indices, and those whose names start with a dot, are read only when `include.indices` names them.
    """  # noqa: E501

    service = "elasticsearch"
    tags = ("database", "search")
    tested_against = (
        "a real OpenSearch 2.19; logins, privileges, frozen indices and partial failures against a fake;"
        " not Elasticsearch itself"
    )
    entities = {"table": "urn:elasticsearch:{scope}:index:{index}"}

    class Config(HttpConfig):
        host = url_field("The cluster's URL.", example="https://localhost:9200")
        user = fields.String(metadata={"doc": "The user, for basic authentication.", "tuning": True})
        password = Secret(metadata={"doc": "That user's password."})
        api_key = Secret(metadata={"doc": "An Elasticsearch API key in its encoded form, in place of a user."})
        include, exclude = selection_fields("indices")  # type: ignore[assignment]
        count_documents = fields.Boolean(load_default=True, metadata={"doc": "Whether to report `total_rows`."})
        part_size = tuning_field("How many indices one worker reads at a time, at most.", 100, 1000)

        @validates_schema
        def _one_login(self, config: dict[str, Any], **_: Any) -> None:
            if config.get("password") and not config.get("user"):
                raise ValidationError("needs a user", field_name="password")
            if config.get("api_key") and config.get("user"):
                raise ValidationError("cannot be used together with user", field_name="api_key")

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.selection = Selection(config, "indices")
        self._hidden: set[str] | None = None
        self._partly_frozen: set[str] | None = None

    def parts(self, ctx: Context) -> list[Part]:
        """Each part maps entity names to the index that describes each entity."""
        with self._client(ctx) as api:
            visible = _listing(api, _VISIBLE)
            listed = _listing(api, "all") if self.config["include"].get("indices") else visible
        found = {name: index for name, index in listed.items() if self._wants(name, hidden=name not in visible)}
        self.selection.require_matches()
        parts: list[dict[str, str]] = []
        length = 0
        for name, index in sorted(found.items()):
            needed = len(_escaped(index)) + 1
            if not parts or len(parts[-1]) == self.config["part_size"] or length + needed > _MOST_PATH_BYTES:
                parts.append({})
                length = 0
            parts[-1][name] = index
            length += needed
        return parts

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        with self._client(ctx) as api:
            path = "/" + ",".join(map(_escaped, part.values()))
            described = api.get(path, {"ignore_unavailable": "true", "flat_settings": "true"})
            counts = _counts(api, list(part)) if self.config["count_documents"] else {}
            streams = [name for name, index in part.items() if name != index]
            stream_fields = parallel_map(lambda name: _stream_fields(api, name), streams, _LOOKUPS_AT_ONCE)
            older_fields = dict(zip(streams, stream_fields, strict=True))
            if counts and self._partly_frozen is None and streams:
                self._partly_frozen = _streams_with_frozen_indices(api)
        for name, index in sorted(part.items()):
            urn, count = ctx.urn("index", name), counts.get(name, {})
            cause = (count.get("error") or {}).get("type")
            if index not in described or cause == "index_not_found_exception":
                ctx.warn(f"index {name} was dropped during the run", spare=urn)
                continue
            properties: dict[str, Any] = {"kind": "index" if name == index else "data_stream"}
            properties |= _properties(described[index], older_fields.get(name, {}))
            if cause == "index_closed_exception":
                properties["closed"] = True
            elif problem := _problem(count):
                ctx.skip(f"index {name}", f"its documents could not be counted: {problem}")
                continue
            # A search skips a frozen index: it asks none of its shards, and reports no failure.
            elif count and count["_shards"]["total"] and name not in (self._partly_frozen or ()):
                properties["profile"] = {"total_rows": count["hits"]["total"]["value"]}
            description = text_in(dig(described[index], "mappings._meta.description"))  # `_meta` may hold any JSON.
            yield ctx.record(urn, "table", name, properties, description=description)

    def covers(self, ctx: Context, urn: str) -> bool:
        kind, name = ctx.split_urn(urn)
        if kind != "index":
            return False
        # A hidden index that the recipe no longer names still exists, and only the server can tell it from a deleted
        # one.
        if self._hidden is None:
            with self._client(ctx) as api:
                self._hidden = _listing(api, "all").keys() - _listing(api, _VISIBLE).keys()
        return self._wants(name, name in self._hidden)

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        prefix = ctx.urn("index", "")
        with self._client(ctx) as api:
            missing.keep_each(lambda urn: _reason_to_keep(api, urn.removeprefix(prefix)), _LOOKUPS_AT_ONCE)

    def _wants(self, name: str, hidden: bool) -> bool:
        return (self.selection.names(name) or not (hidden or name.startswith("."))) and self.selection.allows(name)

    def _client(self, ctx: Context) -> HttpClient:
        config = self.config
        headers = {"Authorization": f"ApiKey {config['api_key'].reveal()}"} if config.get("api_key") else {}
        password = config["password"].reveal() if "password" in config else ""
        auth = (config["user"], password) if config.get("user") else None
        return HttpClient(ctx, config, base_url=config["host"], headers=headers, auth=auth)


def _listing(api: HttpClient, states: str) -> dict[str, str]:
    """Each index and data stream, with the index that describes it."""
    try:
        resolved = api.get("/_resolve/index/*", {"expand_wildcards": states})
    except HttpError as error:
        raise Permanent(f"{error}; is this OpenSearch, or Elasticsearch 7.9 or later?") from None
    if not isinstance(resolved, dict) or "indices" not in resolved:
        raise Permanent("host did not answer as Elasticsearch or OpenSearch does")
    streams = {stream["name"]: stream["backing_indices"][-1] for stream in resolved.get("data_streams", [])}
    return {index["name"]: index["name"] for index in resolved["indices"]} | streams


def _streams_with_frozen_indices(api: HttpClient) -> set[str]:
    indices = api.get("/_resolve/index/*", {"expand_wildcards": "all"})["indices"]
    return {index["data_stream"] for index in indices if "data_stream" in index and "frozen" in index["attributes"]}


def _reason_to_keep(api: HttpClient, name: str) -> str | None:
    """A wildcard leaves out what the account may not see, but a name alone is answered with 403 or 404."""
    params = {"filter_path": "*.data_stream,*.settings.index.uuid"}
    reply = api.request("GET", f"/{_escaped(name)}", params=params, ok=(200, 403, 404))
    if reply.status == 403:
        return "the account has no privilege to view the index"
    # An alias that has taken the name answers with other indices.
    found = reply.json() if reply.status == 200 else {}
    exists = name in found or any(index.get("data_stream") == name for index in found.values())
    return "the index still exists, though it is no longer listed" if exists else None


def _counts(api: HttpClient, names: list[str]) -> dict[str, Any]:
    """Count with an empty search of each index, because the count in an index's statistics includes nested
    documents.
    """
    search = b'\n{"size":0,"track_total_hits":true}\n'
    body = b"".join(orjson.dumps({"index": name}) + search for name in names)
    reply = api.request("POST", "/_msearch", data=body, headers={"Content-Type": "application/x-ndjson"})
    counts = dict(zip(names, reply.json()["responses"], strict=True))
    for name, count in counts.items():
        if count.get("status") == 429:
            raise Transient(f"the cluster is too busy to count the documents of {name}")
    return counts


def _problem(count: Mapping[str, Any]) -> str:
    if "error" in count:
        return f"{count['error'].get('type')}: {count['error'].get('reason')}"
    shards = count.get("_shards", {})
    if count.get("timed_out") or shards.get("successful") != shards.get("total"):
        return f"only {shards.get('successful')} of {shards.get('total')} shards answered in time"
    return ""


def _stream_fields(api: HttpClient, name: str) -> dict[str, Any]:
    """After a rollover, the newest index lacks each dynamic field until a document brings it again."""
    indices = api.get(f"/{_escaped(name)}/_mapping", {"ignore_unavailable": "true"})
    return {field: column for _, index in sorted(indices.items()) for field, column in _fields(index).items()}


def _fields(index: Mapping[str, Any]) -> dict[str, Any]:
    mapping = index.get("mappings", {})
    columns = {column["name"]: column for column in _columns(mapping.get("properties", {}))}
    return columns | {column["name"]: column | {"runtime": True} for column in _columns(mapping.get("runtime", {}))}


def _properties(index: Mapping[str, Any], older_fields: dict[str, Any]) -> dict[str, Any]:
    columns = (older_fields | _fields(index)).values()
    # The order must not depend on which backing index has a field.
    ordered = sorted(columns, key=lambda column: column["name"].split(".")) if older_fields else list(columns)
    settings = index.get("settings", {})
    return {"columns": ordered} | present(
        number_of_shards=settings.get("index.number_of_shards"),
        number_of_replicas=settings.get("index.number_of_replicas"),
        aliases=sorted(index.get("aliases", {})),
    )


def _columns(properties: Mapping[str, Any], prefix: str = "") -> Iterator[dict[str, Any]]:
    for key, spec in sorted(properties.items()):
        multi_fields = {name: inner.get("type") for name, inner in sorted((spec.get("fields") or {}).items())}
        column = {"name": prefix + key, "data_type": spec.get("type", "object")}
        yield column | present(description=spec.get("meta", {}).get("description"), fields=multi_fields)
        yield from _columns(spec.get("properties", {}), f"{prefix}{key}.")


def _escaped(name: str) -> str:
    return quote(name, safe="")
