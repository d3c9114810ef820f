from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from marshmallow import fields

from meteor_tasks.extractors.mongodb import shapes
from meteor_tasks.extractors.mongodb.server import NOT_FOUND, TRANSIENT, UNAUTHORIZED, connected, deadline
from meteor_tasks.plugin import (
    BaseConfig,
    Context,
    Duration,
    Edge,
    Extractor,
    Missing,
    Part,
    Record,
    Secret,
    Selection,
    Url,
    chunks,
    selection_fields,
    tuning_field,
)
from meteor_tasks.plugin.tables import (
    DocumentField,
    Shape,
    field_columns,
    sample_depth_field,
    sample_size_field,
    sampled_field,
)

if TYPE_CHECKING:
    from pymongo.collection import Collection
    from pymongo.database import Database

Document = dict[str, Any]

_LEVELS = ("databases", "collections")
_SYSTEM_DATABASES = ("admin", "config", "local")
_SYSTEM_COLLECTIONS = ("system.", "enxcol_.")


class MongoDb(Extractor):
    """Collections and views from every database of a MongoDB deployment, with their fields.

    The `read` role is enough. A database whose collections the account may not list is a warning, unless
    `include.databases` names it. With `removals`, a collection is removed only if the account can still list its
    database.

    | Property | Holds |
    |---|---|
    | `database` | Its name. |
    | `kind` | `collection`, `view` or `timeseries`. |
    | `columns` | `name` (`address.city`), `data_type` (`array`), `full_type` (`array<string>`), `is_nullable`, `description`. |
    | `profile` | `total_rows`, the server's estimate. Views and time series have none, since counting would scan them. |
    | `indexes` | `name`, `columns`, `unique`; and where set `type`, `where`, `expire_after_seconds`. |
    | `pipeline` | A view's pipeline, as Extended JSON. |

    A view has a `derived_from` edge to each collection that it reads.

    Fields come from the `$jsonSchema` validator, and from a sample for all that it leaves open. The sample is the
    first and the last documents by `_id` (by time, in a time series), so the same data gives the same result. The
    server reduces them to names and types, and sends no value. A field of several types reads `int|string`. In an
    array, the first 100 items count.

    Keys can be data too. They are found [as in JSON files](files.md#keys-that-are-data), and reported as `*`.
    `sample_size: 0` samples nothing. Where neither a sample nor a validator gives any field, as in an empty
    collection, the record marks its columns as unknown.

    Sampling a view runs its pipeline. One that fails or takes longer than `timeout` fails the run: exclude it,
    or set `sample_views: false`.

    ### From Meteor

    - `system.*` collections are never read. The databases `admin`, `config` and `local` are read only when
      `include.databases` names them.
    - An empty collection has `total_rows: 0`, and a view has no count.
    - A collection that cannot be read fails the run, but the others are still collected.
    """  # noqa: E501

    drivers = {"pymongo": "meteor-tasks[mongodb]"}
    tags = ("database",)
    tested_against = "a real MongoDB 8.0"
    entities = {"table": "urn:mongodb:{scope}:collection:{database}.{collection}"}
    edges = {"derived_from": "view → collection"}

    class Config(BaseConfig):
        connection_url = Url(
            schemes=("mongodb", "mongodb+srv"),
            required=True,
            metadata={
                "doc": "The deployment's URL, with any of the driver's options. Its database is where to log in.",
                "example": "mongodb://user:password@localhost:27017",
            },
        )
        password = Secret(metadata={"doc": "The password as it is, in place of a percent-encoded one in the URL."})
        include, exclude = selection_fields(*_LEVELS)  # type: ignore[assignment]
        sample_size = sample_size_field("collection")
        sample_depth = sample_depth_field()
        sample_views = fields.Boolean(load_default=True, metadata={"doc": "Whether views are sampled too."})
        part_size = tuning_field("Collections that one worker reads at a time.", 50, 10_000)
        connect_timeout = Duration(
            load_default=10.0, metadata={"doc": "How long to wait for a connection.", "tuning": True}
        )
        timeout = Duration(load_default=60.0, metadata={"doc": "How long one query may run.", "tuning": True})

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.selection = Selection(config, *_LEVELS)

    def parts(self, ctx: Context) -> list[Part]:
        parts, size = [], self.config["part_size"]
        with connected(ctx, self.config) as client:
            with deadline(ctx, self.config, client):
                listed = list(client.list_databases(nameOnly=True, authorizedDatabases=True))
            for database in filter(self._wants, sorted(entry["name"] for entry in listed)):
                found = self._listing(ctx, client[database], nameOnly=True) or {}
                names = sorted(name for name in found if self._wants(database, name))
                parts += [{"database": database, "names": some} for some in chunks(names, size)]
        self.selection.require_matches()
        return parts

    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        from pymongo.errors import OperationFailure

        with connected(ctx, self.config) as client:
            database = client[part["database"]]
            found = self._listing(ctx, database, filter={"name": {"$in": part["names"]}})
            for name in part["names"] if found is not None else ():
                ctx.check_cancelled()
                code, reason = NOT_FOUND, ""
                try:
                    if found and name in found:
                        yield self._record(ctx, database[name], found[name])
                        continue
                except OperationFailure as error:
                    if error.code in TRANSIENT:
                        raise
                    # The server's own message may quote the value that a view's pipeline failed on.
                    code, reason = error.code or 0, (error.details or {}).get("codeName", "an error")
                if code == NOT_FOUND:
                    ctx.warn(f"{database.name}.{name} was dropped during the run", spare=_urn(ctx, database, name))
                else:
                    ctx.skip(f"{database.name}.{name}", f"MongoDB answered {reason} (code {code})")

    def covers(self, ctx: Context, urn: str) -> bool:
        prefix = ctx.urn("collection", "")
        return urn.startswith(prefix) and self._wants(*urn.removeprefix(prefix).split(".", 1))

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        """MongoDB hides a database that the account may not read, but refuses it when it is asked for by name."""
        with connected(ctx, self.config) as client:
            collections_in = cache(lambda database: self._collections(ctx, client[database], nameOnly=True))
            for urn in missing:
                database, _, name = urn.removeprefix(ctx.urn("collection", "")).partition(".")
                if (found := collections_in(database)) is None:
                    missing.keep(urn, f"the account may not read the database {database}")
                elif name in found:
                    missing.keep(urn, "MongoDB still lists the collection")

    def _wants(self, database: str, *collection: str) -> bool:
        if database in _SYSTEM_DATABASES and not self.selection.names(database):
            return False
        is_system = any(name.startswith(_SYSTEM_COLLECTIONS) for name in collection)
        return not is_system and self.selection.allows(database, *collection)

    def _collections(self, ctx: Context, database: "Database[Document]", **options: Any) -> dict[str, Any] | None:
        """None for a database that the account may not list."""
        from pymongo.errors import OperationFailure

        try:
            return {entry["name"]: entry for entry in self._command(ctx, database, "listCollections", 1, **options)}
        except OperationFailure as error:
            if error.code != UNAUTHORIZED:
                raise
        return None

    def _listing(self, ctx: Context, database: "Database[Document]", **options: Any) -> dict[str, Any] | None:
        """As `_collections`, but a refusal is reported."""
        if (found := self._collections(ctx, database, **options)) is not None:
            return found
        reason = "the account may not list its collections"
        if self.selection.names(database.name):
            ctx.skip(f"database {database.name}", reason)
        else:
            ctx.warn(f"database {database.name} was not read: {reason}", spare=_urn(ctx, database, ""))
        return None

    def _record(self, ctx: Context, collection: "Collection[Document]", entry: Document) -> Record:
        database, kind, options = collection.database, entry["type"], entry.get("options", {})
        urn = _urn(ctx, database, collection.name)
        root = self._sample(ctx, collection, kind, options)
        for schema in shapes.json_schemas(options.get("validator", {})):
            shapes.declare(root, schema)
        properties = {"database": database.name, "kind": kind, "columns": list(field_columns([root]))}
        edges = []
        if kind == "view":
            properties["pipeline"] = _json(options.get("pipeline", []))
            read = {options["viewOn"], *_joined(options.get("pipeline", []))}
            edges = [Edge("derived_from", urn, _urn(ctx, database, name)) for name in sorted(read)]
        else:
            if kind == "collection":
                with deadline(ctx, self.config, database.client):
                    count = collection.estimated_document_count(maxTimeMS=self._max_time)
                properties["profile"] = {"total_rows": count}
            # Asked last: a collection that is gone counts and samples as empty, and only this fails.
            indexes = map(_index, self._command(ctx, database, "listIndexes", collection.name))
            properties["indexes"] = sorted(indexes, key=lambda index: index["name"])
        record = ctx.record(urn, "table", collection.name, properties, edges, root.description)
        return record if properties["columns"] else record.mark_unknown("columns")

    def _sample(self, ctx: Context, collection: "Collection[Document]", kind: str, options: Document) -> DocumentField:
        size = self.config["sample_size"] if kind != "view" or self.config["sample_views"] else 0
        key = options["timeseries"]["timeField"] if kind == "timeseries" else "_id"
        stages = shapes.shape_stages(self.config["sample_depth"])
        seen: list[Shape] = []
        for direction, limit in ((1, size // 2), (-1, size - size // 2)):
            if limit:
                pipeline: list[Document] = [{"$sort": {key: direction}}, {"$limit": limit}, *stages]
                with deadline(ctx, self.config, collection.database.client):
                    groups = collection.aggregate(pipeline, maxTimeMS=self._max_time, allowDiskUse=True)
                    seen += [{"t": "object", "c": group["_id"]} for group in groups for _ in range(group["count"])]
        return sampled_field(seen)

    def _command(
        self, ctx: Context, database: "Database[Document]", command: str, subject: object, **options: Any
    ) -> list[Document]:
        # The driver's own methods for these commands ignore the client's way of decoding dates.
        with deadline(ctx, self.config, database.client):
            return list(database.cursor_command(command, subject, codec_options=database.codec_options, **options))

    @property
    def _max_time(self) -> int:
        return round(float(self.config["timeout"]) * 1000)


def _urn(ctx: Context, database: "Database[Document]", collection: str) -> str:
    # No quoting is needed: a database's name cannot hold a dot.
    return ctx.urn("collection", f"{database.name}.{collection}")


def _index(spec: Mapping[str, Any]) -> Document:
    # A text index keeps its fields in `weights`, behind two keys of the server's own.
    columns = [name for key in spec["key"] if key != "_ftsx" for name in (spec["weights"] if key == "_fts" else [key])]
    index = {"name": spec["name"], "columns": columns, "unique": bool(spec.get("unique")) or spec["name"] == "_id_"}
    if kinds := [kind for kind in spec["key"].values() if isinstance(kind, str)]:
        index["type"] = kinds[0]
    if "partialFilterExpression" in spec:
        index["where"] = _json(spec["partialFilterExpression"])
    if "expireAfterSeconds" in spec:
        index["expire_after_seconds"] = spec["expireAfterSeconds"]
    return index


def _joined(pipeline: list[Document]) -> Iterator[str]:
    """The other collections that a pipeline reads."""
    for stage in pipeline:
        for operator, spec in stage.items():
            if operator == "$facet":
                for branch in spec.values():
                    yield from _joined(branch)
            elif operator == "$unionWith" and isinstance(spec, str):
                yield spec
            elif operator in ("$lookup", "$graphLookup", "$unionWith"):
                if isinstance(name := spec.get("from") or spec.get("coll"), str):
                    yield name
                yield from _joined(spec.get("pipeline", []))


def _json(value: object) -> str:
    from bson import json_util

    return json_util.dumps(value, ensure_ascii=False)
