from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import orjson

from meteor_tasks.plugin import (
    Context,
    HttpConfig,
    HttpError,
    Missing,
    Part,
    Permanent,
    PluginError,
    Record,
    Rejected,
    SecretUrl,
    Selection,
    Url,
    chunks,
    parallel_map,
    present,
    selection_fields,
    tuning_field,
)
from meteor_tasks.plugin.clients import GoogleAuth, GoogleConfig, credentials_for, project_field
from meteor_tasks.plugin.http import Cursor, HttpClient, Reply, RestExtractor

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

_PAGES = Cursor(items="tables", cursor="nextPageToken", param="pageToken", omits_last_key=True, omits_empty_list=True)
_AGE_UNITS = {"d": 86400, "h": 3600, "m": 60}
_AGGREGATORS = {"sum": "sum", "min": "min", "max": "max", "hllppUniqueCount": "hll"}


class Bigtable(RestExtractor):
    """Tables and their column families from every Bigtable instance of one Google Cloud project.

    It calls only the admin API, once for each table, and never reads a row. So it knows a table's column families, and
    not the qualifiers within them.

    The account needs `roles/bigtable.viewer`; or just `bigtable.instances.list`, `bigtable.tables.list` and
    `bigtable.tables.get`. The project must have the Cloud Bigtable Admin API enabled.

    | Property | Holds |
    |---|---|
    | `project`, `instance` | Their IDs. |
    | `columns` | One for each family: `name`, `data_type` (`bytes`, or an aggregate such as `sum<int64>`), and where set `gc_policy`. |
    | `column_family` | The families as Meteor gives them: a text that holds a JSON list of `Name`, `GCPolicy`, `FullGCPolicy` and `ValueType`. |
    | `row_key` | The `name` and `data_type` of each field, if the table has a row key schema. |
    | `deletion_protection`, `change_stream_retention` | Where set. |

    If the account may not list an instance's tables, the run warns, or fails if `include.instances` names that
    instance. A location that Google cannot reach fails the run, since instances may be missing. With `removals`, a
    table is removed only if its instance's tables can be listed and it is not among them, or if Google answers that the
    instance is not found.

    ### From Meteor

    - A table that cannot be read fails the run, where Meteor skipped it silently.
    - Tables and families are sorted by name.
    - `FullGCPolicy` and `ValueType` are spelt as in the REST API, not as the Go client's structures.
    """  # noqa: E501

    service = "bigtable"
    url_key = "endpoint"
    drivers = {"google.auth": "meteor-tasks[bigtable]"}
    tags = ("gcp", "table")
    tested_against = (
        "a fake that is held to the API's discovery document, and Meteor's recorded output; not Bigtable itself"
    )
    entities = {"table": "urn:bigtable:{project}:table:{instance}.{table}"}

    class Config(GoogleConfig, HttpConfig):
        project_id = project_field(
            required=True, metadata={"doc": "The project to read.", "example": "my-project", "address": True}
        )
        include, exclude = selection_fields("instances", "tables")  # type: ignore[assignment]
        concurrency = tuning_field("How many requests one part sends at a time.", 10, 100)
        part_size = tuning_field("How many tables one worker reads at a time, at most.", 250, 10_000)
        endpoint = Url(
            schemes=("http", "https"),
            load_default=SecretUrl("https://bigtableadmin.googleapis.com"),
            metadata={"doc": "A private endpoint. Default credentials are never sent to `http://`.", "address": False},
        )

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._project: str = config["project_id"]
        self._selection = Selection(config, "instances", "tables")
        self._credentials: Credentials | None = None

    def connect(self, ctx: Context) -> HttpClient:
        if self._credentials is None:  # Kept, so that the parts on one worker share a token.
            self._credentials = credentials_for(ctx, self.config, self.config["endpoint"])
        url = f"{self.config['endpoint'].reveal().rstrip('/')}/v2/projects/{self._project}"
        auth = GoogleAuth(ctx, self._credentials, self.config["timeout"])
        return HttpClient(
            ctx,
            self.config,
            base_url=url,
            headers=auth.headers,
            auth=auth,
            classify=self.classify,
            wait_on_rate_limit=True,
        )

    def classify(self, reply: Reply) -> PluginError | None:
        """A 403 may be about one instance or table, while the others can be read."""
        said = reply.find("error.message") if reply.status == 403 else None  # A proxy's reply has no such message.
        return None if said is None else HttpError(f"Google answered 403: {said}", 403)

    def parts(self, ctx: Context) -> list[Part]:
        with self.connect(ctx) as api:
            try:
                # This listing has no pages.
                listing = api.get("/instances")
            except Rejected as error:
                fix = "check project_id, and that the account has roles/bigtable.viewer"
                raise Permanent(f"cannot list the instances of {self._project}: {error} ({fix})") from None
            for location in listing.get("failedLocations", ()):
                ctx.skip(f"the instances in {_id(location)}", "Google could not reach that location")
            instances = sorted(filter(self._selection.allows, (_id(it["name"]) for it in listing.get("instances", ()))))
            listings = list(parallel_map(lambda it: self._listed(ctx, api, it), instances, self.config["concurrency"]))
        self._selection.require_matches()
        size = self.config["part_size"]
        return [
            {"instance": instance, "tables": some}
            for instance, tables in zip(instances, listings, strict=True)
            for some in chunks(tables, size)
        ]

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        instance = part["instance"]

        def record(name: str) -> Record | None:
            urn = self._urn(instance, name)
            try:
                table = api.get(f"{_tables_of(instance)}/{quote(name, safe='')}", {"view": "SCHEMA_VIEW"})
            except HttpError as error:
                if error.status == 404:
                    ctx.warn(f"{instance}.{name} was dropped during the run", spare=urn)
                else:
                    ctx.skip(f"{instance}.{name}", error)
                return None
            return ctx.record(urn, "table", name, {"project": self._project, "instance": instance} | _properties(table))

        yield from filter(None, parallel_map(record, part["tables"], self.config["concurrency"]))

    def covers(self, ctx: Context, urn: str) -> bool:
        path = self._path(urn)
        return path is not None and self._selection.allows(*path)

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        @cache
        def tables_in(instance: str) -> set[str] | HttpError:
            try:
                return set(_tables(api, instance))
            except HttpError as error:
                return set() if error.status == 404 else error

        def why_keep(urn: str) -> str | None:
            if not (path := self._path(urn)):
                return f"it is not a table of the project {self._project}"
            if isinstance(tables := tables_in(path[0]), HttpError):
                return f"the instance {path[0]} could not be listed: {ctx.mask(str(tables))}"
            return "Bigtable still lists the table" if path[1] in tables else None

        with self.connect(ctx) as api:
            missing.keep_each(why_keep)

    def _listed(self, ctx: Context, api: HttpClient, instance: str) -> list[str]:
        try:
            return [name for name in _tables(api, instance) if self._selection.allows(instance, name)]
        except HttpError as error:
            if error.status == 404 or (error.status == 403 and not self._selection.names(instance)):
                ctx.warn(f"instance {instance} was left out: {error}", spare=self._urn(instance, ""))
            else:
                ctx.skip(f"instance {instance}", error)
        return []

    def _urn(self, instance: str, table: str) -> str:
        return f"urn:bigtable:{self._project}:table:{instance}.{table}"

    def _path(self, urn: str) -> tuple[str, str] | None:
        """A table's ID may hold dots, and an instance's may not."""
        start = self._urn("", "").removesuffix(".")
        instance, _, table = urn.removeprefix(start).partition(".")
        return (instance, table) if urn.startswith(start) and table else None


def _id(resource: str) -> str:
    return resource.rpartition("/")[2]


def _tables_of(instance: str) -> str:
    return f"/instances/{quote(instance, safe='')}/tables"


def _tables(api: HttpClient, instance: str) -> list[str]:
    return sorted({_id(table["name"]) for table in api.items(_tables_of(instance), _PAGES)})


def _properties(table: Mapping[str, Any]) -> dict[str, Any]:
    families = [
        {
            "Name": name,
            "GCPolicy": _policy(family.get("gcRule", {})),
            "FullGCPolicy": family.get("gcRule") or None,
            "ValueType": family.get("valueType") or None,
        }
        for name, family in sorted(table.get("columnFamilies", {}).items())
    ]
    columns = [
        {"name": it["Name"], "data_type": _type(it["ValueType"])} | present(gc_policy=it["GCPolicy"]) for it in families
    ]
    key = table.get("rowKeySchema", {}).get("fields", ())
    return {"column_family": orjson.dumps(families).decode(), "columns": columns} | present(
        row_key=[{"name": field.get("fieldName", ""), "data_type": _type(field.get("type"))} for field in key],
        deletion_protection=table.get("deletionProtection"),
        change_stream_retention=table.get("changeStreamConfig", {}).get("retentionPeriod"),
    )


def _policy(rule: Mapping[str, Any]) -> str:
    """Format a garbage collection policy as Google's Go client and `cbt` do: `(age() > 90d || versions() > 2)`. Empty
    if cells are kept for ever.
    """
    if "maxNumVersions" in rule:
        return f"versions() > {rule['maxNumVersions']}"
    if "maxAge" in rule:
        seconds = float(rule["maxAge"].removesuffix("s"))
        whole = (f"{int(seconds // size)}{unit}" for unit, size in _AGE_UNITS.items() if not seconds % size)
        return f"age() > {next(whole, round(seconds * 1e6))}"  # With no unit, it is in microseconds.
    for key, sign in (("union", " || "), ("intersection", " && ")):
        if key in rule:
            return f"({sign.join(map(_policy, rule[key].get('rules', ())))})"
    return ""


def _type(described: Mapping[str, Any] | None) -> str:
    """The API gives a type as an object with a single key, such as `int64Type`."""
    kind, detail = next(iter((described or {"bytesType": {}}).items()))
    if kind == "aggregateType":
        aggregator = next((name for key, name in _AGGREGATORS.items() if key in detail), "aggregate")
        return f"{aggregator}<{_type(detail.get('inputType'))}>"
    return kind.removesuffix("Type")
