from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import orjson
from marshmallow import fields

from meteor_tasks.plugin import (
    Context,
    GaveUp,
    HttpError,
    Missing,
    Part,
    Permanent,
    PluginError,
    Record,
    Secret,
    Selection,
    Transient,
    chunks,
    present,
    selection_fields,
    tuning_field,
)
from meteor_tasks.plugin.http import Auth, Basic, HttpClient, HttpConfig, Reply, RestExtractor, url_field
from meteor_tasks.plugin.tables import (
    ITEMS_SAMPLED,
    Denied,
    Shape,
    field_columns,
    sample_depth_field,
    sample_size_field,
    sampled_field,
)

Document = dict[str, Any]

#: A document may have 8 MB, and a page of them must fit into one reply.
_PAGE_SIZE = 25
_TYPES = {str: "string", int: "float64", float: "float64", bool: "bool", dict: "object", list: "array"}
#: How CouchDB's reason starts when it refuses a login, and not access to one database.
_LOGIN_REFUSALS = ("Name or password is incorrect", "Account is temporarily locked", "Authentication required")


class BrokeOff(Transient):
    """CouchDB sends the status first, so an error that it meets later comes in the body."""


class CouchDb(RestExtractor):
    """The databases of a CouchDB server, each as a table with the fields of its documents.

    Listing the databases takes a server admin, unless the server has `admin_only_all_dbs = false`. Where
    `include.databases` gives names and no globs, nothing is listed, and a member of those databases is enough. A
    database that the account may not read is a warning, unless `include.databases` names it. With `removals`, a
    database is removed only when CouchDB says that it does not exist.

    | Property | Holds |
    |---|---|
    | `database` | Its name. |
    | `kind` | `database`, or `document`. |
    | `columns` | `name` (`address.city`), `data_type` (`array`), `full_type` (`array<string>`), `is_nullable`. |
    | `profile` | `total_rows`, the documents that are not design documents; `size_bytes`, on disk. |
    | `indexes` | Mango's: `name`, `columns`, `unique`; and where set `type`, `where`. |
    | `views` | The names of the map-reduce views, as `design/view`. |
    | `is_partitioned` | Where set. |

    Fields come from a sample: the first and the last documents by `_id`, so the same data gives the same result. The
    worker reduces them to names and types, and no value or id reaches a record. A field of several types reads
    `float64|string`. In an array, the first 100 items count.

    Keys can be data too. They are found [as in JSON files](files.md#keys-that-are-data), and reported as `*`.
    `sample_size: 0` reads no document. Without a sample, as in an empty database, the record marks its columns as
    unknown.

    ### From Meteor

    - Meteor reads every document, and publishes each as a table under its id. Here a table is a database.
      `documents: true` adds Meteor's records, with the URN `urn:couchdb:{scope}:table:{database}.{id}`, for all but the
      design documents.
    - Columns are sorted and include nested fields. They have no `description` or `length`, which in Meteor are the
      document's revision and size. The types `map`, `slice` and `invalid` read `object`, `array` and `null`.
    - Any database whose name starts with `_` is read only when `include.databases` names it.
    """

    service = "couchdb"
    tags = ("database",)
    tested_against = "a real CouchDB 3.3"
    entities = {"table": "urn:couchdb:{scope}:table:{database}"}
    url_key = "connection_url"

    class Config(HttpConfig):
        connection_url = url_field("The server's URL.", example="http://admin:password@localhost:5984")
        password = Secret(metadata={"doc": "The password as it is, in place of a percent-encoded one in the URL."})
        include, exclude = selection_fields("databases")  # type: ignore[assignment]
        sample_size = sample_size_field("database")
        sample_depth = sample_depth_field()
        documents = fields.Boolean(
            load_default=False, metadata={"doc": "Also report each document, as Meteor does. This publishes their ids."}
        )
        part_size = tuning_field("Databases that one worker reads at a time.", 20, 10_000)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.selection = Selection(config, "databases")

    def auth(self) -> Auth | None:
        user = unquote(urlsplit(self.config["connection_url"].reveal()).username or "")
        return Basic(user, self.config["password"]) if "password" in self.config else None

    def classify(self, reply: Reply) -> PluginError | None:
        """A wrong password is a 401 too, and so is a right one where only an admin may ask. The reason tells."""
        if reply.status not in (401, 403) or not reply.content.startswith(b'{"error"'):
            return None
        reason = str(reply.json().get("reason"))
        return None if reason.startswith(_LOGIN_REFUSALS) else Denied(f"CouchDB answered: {reason.rstrip('.')}")

    def parts(self, ctx: Context) -> list[Part]:
        names = self.config["include"].get("databases", [])
        if not names or any(set(name) & set("*?[") for name in names):
            with self.connect(ctx) as api:
                names = self._databases(api)
        names, size = list(filter(self._wants, sorted(set(names)))), self.config["part_size"]
        self.selection.require_matches()
        return list(chunks(names, size))

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        for database in part:
            try:
                yield self._database_record(ctx, api, database)
                for document in _documents(ctx, api, database) if self.config["documents"] else ():
                    yield self._record(ctx, database, [self._shape(document)], document["_id"])
            except Denied as error:
                self._skip(ctx, database, error)
            except GaveUp as error:
                if not isinstance(error.__cause__, BrokeOff):
                    raise
                ctx.skip(f"database {database}", error)
            except HttpError as error:
                if error.status != 404:
                    ctx.skip(f"database {database}", error)
                elif self.selection.names(database):
                    ctx.skip(f"database {database}", "it does not exist")
                else:
                    self._skip(ctx, database, "it was deleted during the run")

    def covers(self, ctx: Context, urn: str) -> bool:
        database, is_document, _ = urn.removeprefix(prefix := ctx.urn("table", "")).partition(".")
        return urn.startswith(prefix) and self._wants(database) and (self.config["documents"] or not is_document)

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        answers: dict[str, int] = {}
        with self.connect(ctx) as api:
            for urn in missing:
                # A database's name cannot hold a dot.
                database, is_document, _ = urn.removeprefix(ctx.urn("table", "")).partition(".")
                if database not in answers:
                    try:
                        answers[database] = api.request("GET", _path(database), ok=(200, 404)).status
                    except Denied:
                        answers[database] = 403
                if answers[database] == 403:
                    missing.keep(urn, f"the account may not read the database {database}")
                elif answers[database] == 200 and not is_document:
                    missing.keep(urn, "CouchDB still has the database")

    def _wants(self, database: str) -> bool:
        return (not database.startswith("_") or self.selection.names(database)) and self.selection.allows(database)

    def _databases(self, api: HttpClient) -> list[str]:
        try:
            names = api.request("GET", "/_all_dbs", ok=(200, 400, 404)).json()
        except Denied as error:
            raise Permanent(f"{error}; log in as one, or name each database in include.databases") from error
        if not isinstance(names, list):
            raise Permanent("the server did not answer as CouchDB does; connection_url must not name a database")
        return names

    def _skip(self, ctx: Context, database: str, reason: object) -> None:
        if self.selection.names(database):
            ctx.skip(f"database {database}", reason)
        else:
            ctx.warn(f"database {database} was not read: {reason}")

    def _database_record(self, ctx: Context, api: HttpClient, database: str) -> Record:
        info = api.get(_path(database))
        designs = _rows(ctx, api, f"{_path(database)}/_design_docs", {})
        count, size = info["doc_count"] - len(designs), self.config["sample_size"]
        ends = [islice(_documents(ctx, api, database), size - size // 2)]
        if count > size - size // 2:
            ends.append(islice(_documents(ctx, api, database, descending=True), size // 2))
        record = self._record(ctx, database, list(map(self._shape, chain(*ends))))
        indexes = [_index(index) for index in api.get(f"{_path(database)}/_index")["indexes"] if index["ddoc"]]
        record.entity.properties |= present(
            profile={"total_rows": count, **present(size_bytes=info.get("sizes", {}).get("file"))},
            indexes=sorted(indexes, key=lambda index: (index["name"], index["columns"])),
            views=sorted(
                f"{row['id'].removeprefix('_design/')}/{view}"
                for row in designs
                if row["doc"] and row["doc"].get("language") != "query"
                for view in row["doc"].get("views") or ()
                if view != "lib"  # It holds the code that the views share.
            ),
            is_partitioned=info.get("props", {}).get("partitioned"),
        )
        return record

    def _record(self, ctx: Context, database: str, shapes: list[Shape], id: str = "") -> Record:
        columns = list(field_columns([sampled_field(shapes)]))
        properties = {"database": database, "kind": "document" if id else "database", "columns": columns}
        record = ctx.record(
            ctx.urn("table", f"{database}.{id}" if id else database), "table", id or database, properties
        )
        return record if shapes else record.mark_unknown("columns")

    def _shape(self, document: Document) -> Shape:
        """Without CouchDB's own fields, such as `_attachments`, whose keys are the names of files."""
        own = {key: value for key, value in document.items() if not key.startswith("_")}
        return _shape(None, own, self.config["sample_depth"])


def _path(database: str) -> str:
    return "/" + quote(database, safe="")


def _shape(key: str | None, value: Any, depth: int) -> Shape:
    kind = _TYPES.get(type(value), "null")
    if not depth or kind not in ("object", "array"):
        return {"k": key, "t": kind}
    inside = value.items() if kind == "object" else [(None, item) for item in value[:ITEMS_SAMPLED]]
    return {"k": key, "t": kind, "c": [_shape(name, item, depth - 1) for name, item in inside]}


def _documents(ctx: Context, api: HttpClient, database: str, descending: bool = False) -> Iterator[Document]:
    """In the order of their ids, without the design documents. Each page asks for the first row of the next too."""
    page = partial(_rows, ctx, api, f"{_path(database)}/_all_docs")
    options = {"limit": _PAGE_SIZE + 1, "descending": str(descending).lower()}
    while True:
        rows = page(options)
        # A document that is deleted while the page is sent comes as null.
        yield from (row["doc"] for row in rows[:_PAGE_SIZE] if row["doc"] and not row["id"].startswith("_design/"))
        if len(rows) <= _PAGE_SIZE:
            return
        options["start_key"] = orjson.dumps(rows[-1]["id"]).decode()


def _rows(ctx: Context, api: HttpClient, path: str, options: dict[str, Any]) -> list[Document]:
    def fetch() -> list[Document]:
        reply = api.get(path, {"include_docs": "true", **options})
        if error := next((each["error"] for each in (reply, *reply.get("rows", ())) if "error" in each), None):
            raise BrokeOff(f"CouchDB broke off its answer to {path}: {error}")
        return list(reply["rows"])

    return ctx.retry(fetch)


def _index(index: Document) -> Document:
    definition = index["def"]
    # A text index on all fields has the word `all_fields` in place of a list.
    listed = definition["fields"] if isinstance(definition.get("fields"), list) else []
    selector = definition.get("partial_filter_selector")
    return {
        "name": index["name"],
        "columns": [name for each in listed for name in each],
        "unique": False,
        **present(type=index["type"] != "json" and index["type"], where=selector and orjson.dumps(selector).decode()),
    }
