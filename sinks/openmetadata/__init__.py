from urllib.parse import urlsplit

from meteor_tasks.plugin import (
    Batch,
    Context,
    HttpConfig,
    Record,
    Rejected,
    Secret,
    TextMap,
    parallel_map,
    tuning_field,
)
from meteor_tasks.plugin.catalogs import CATALOG_ROLES, Urn, node_table, urn_of
from meteor_tasks.plugin.http import ApiSink, Auth, Bearer, url_field
from meteor_tasks.sinks.openmetadata.api import Api
from meteor_tasks.sinks.openmetadata.assets import Asset, Builder
from meteor_tasks.sinks.openmetadata.linking import Linker, needs_linking
from meteor_tasks.sinks.openmetadata.names import QUERY, Namer
from meteor_tasks.sinks.openmetadata.store import Store


class OpenMetadata(ApiSink):
    """Writes tables, topics, search indexes, dashboards and pipelines to OpenMetadata, with their lineage.

    Entities get the names and column types that OpenMetadata's own connectors give them, so this sink can replace such
    a connector. Set `services` to the service that the connector filled, in every recipe that names that scope. A scope
    with no entry gets the service `SERVICE-SCOPE`. A source with no databases gets the database `default`.

    | Record | In OpenMetadata |
    |---|---|
    | Table, view, collection, file | A table with its columns, keys and view SQL, in a service, database and schema. |
    | Topic, index | A topic or search index with its fields. |
    | Dashboard, dbt exposure | A dashboard with its charts. |
    | Chart on no dashboard | A chart, with edges from its tables. |
    | Job, application | A pipeline with its tasks and last outcome, between the tables that it reads and fills. |
    | Query | A query, and edges from the tables that it reads to those that it fills. |
    | Procedure | A stored procedure, whose name includes its arguments' types, and such edges. |
    | dbt model, seed, snapshot, source | Its table's model with its SQL, documentation and tests, and such edges. |
    | `derived_from`, `generates` | Lineage, with columns where the source has `column_lineage`. |
    | `owned_by` | An owner, if OpenMetadata has a user or a group team of that address or name. |
    | `tags`, on entities and columns | Tags of the classification `Meteor`, `dbtTags` or `AirflowTags`. |
    | `terms`, on entities and columns | Terms of the glossary `MeteorTerms`, with their descriptions. |
    | A table's `profile` | A profile with its rows, size and the metric `usage_count`, and its last access. |

    Other records and edges, and labels, are counted in a warning. A source's other properties are not written.

    An edge or a foreign key needs both its ends, so they are written after all of a run's batches. One whose other end
    belongs to a recipe that has not run yet is counted in a warning. Each later run sends it again, even an incremental
    one, until it is complete.

    ### What stays

    The sink creates an entity once, and from then on patches only what has changed in the source. It finds unchanged
    tables in their schema's list, and reads each view's lineage with one request, so what was deleted is put back.
    OpenMetadata's history of the entity says who wrote each value:

    - A description, title, owner or constraint that a person set stays. One that this sink or `ingestion-bot` set is
      replaced, so a changed comment arrives. A comment in the database takes priority over dbt's description.
    - A tag is removed only if it is automated and belongs to the record's own classification, and a term only if it
      is automated and belongs to `MeteorTerms`. It stays in the glossary.
    - A column keeps its description and tags when its type changes.
    - An edge that a person drew or edited stays as it is. The description of any other edge lists the records that
      state it, and the edge is deleted when the last of them no longer does.
    - Where a record marks its columns or lineage as `unknown`, the sink only adds.
    - A service, database or schema that exists is never written.

    With `removals: true`, an entity that is gone is soft-deleted, and so is a chart that no dashboard shows any more.
    It is restored if it returns. OpenMetadata cannot restore a query, so one that people have worked on stays.

    OpenMetadata erases a view's SQL when a person edits the view. The sink puts back missing SQL and keys whenever it
    gets the record, which with `incremental` happens only after a change or with `--full`. The columns of a key are in
    alphabetical order, since the server sorts them.

    ### Access

    The sink needs OpenMetadata 1.11 or later. It creates 100 entities with one request. The token must be a bot's,
    whose role allows `ViewAll`, `Create`, `EditAll` and `Delete`, as `IngestionBotRole` does. Always use the same bot:
    what an earlier bot wrote counts as a person's.

    OpenMetadata's default policy denies bots a change of title. The new title of a dashboard, chart or pipeline is then
    counted in a warning, and the rest of the change arrives.
    """

    supports = CATALOG_ROLES | {"chart"}
    tags = ("catalog", "http")
    tested_against = "a fake written from the server's source; the models of OpenMetadata 1.13 judged its requests"

    class Config(HttpConfig):
        host = url_field("The server, with or without `/api`.", example="https://openmetadata.example.com")
        token = Secret(required=True, metadata={"doc": "A bot's JWT.", "example": "change-me"})
        services = TextMap(
            load_default=dict,
            metadata={
                "doc": "OpenMetadata's service for one `service:scope`, or for all scopes of a `service`.",
                "example": {"postgres:production": "shop"},
            },
        )
        databases = TextMap(
            load_default=dict,
            metadata={
                "doc": "The connector's `databaseName`, where it was not `default`. The keys are as in `services`."
            },
        )
        concurrency = tuning_field("How many requests one batch sends at a time.", 8, 100)

    def auth(self) -> Auth:
        return Bearer(self.config["token"])

    def open(self, ctx: Context) -> None:
        super().open(ctx)
        path = urlsplit(self.config["host"].reveal()).path.rstrip("/")
        root = "" if path.endswith("/api/v1") else "/v1" if path.endswith("/api") else "/api/v1"
        self._server, self._namer = Api(ctx, self.api, root), Namer(self.config)
        self._store = Store(self._server, self.config["concurrency"])

    def check(self, ctx: Context) -> None:
        self.open(ctx)

    def write(self, ctx: Context, batch: Batch) -> None:
        urns = self._supported(batch)
        assets: dict[int, Asset] = {}

        def build(record: Record) -> None:
            ctx.check_cancelled()
            place = (urn := urns.get(id(record))) and self._namer.place(urn)
            try:
                if urn and place and place.parent and place.kind != QUERY:
                    self._server.ensure(place.parent)
                    assets[id(record)] = Builder(ctx, self._server, self._namer, record, urn).asset(place)
            except Rejected as error:
                batch.reject(record, error)
                del urns[id(record)]

        def send(record: Record) -> None:
            asset = assets.get(id(record))
            if asset and any(each.body["sourceHash"] not in done for each in (asset, *asset.charts)):
                self._store.write(ctx, asset)
            if (urn := urns.get(id(record))) and needs_linking(record, urn, asset):
                batch.defer(record)

        list(parallel_map(build, batch, self.config["concurrency"]))
        done = self._store.write_in_bulk(ctx, [assets[id(record)] for record in batch if id(record) in assets])
        batch.each(send, self.config["concurrency"])

    def link(self, ctx: Context, batch: Batch) -> None:
        urns, linker = self._supported(batch), Linker(ctx, self._server, self._namer, self._store)

        def send(record: Record) -> None:
            if not linker.link(record, urns[id(record)]):
                batch.defer(record)

        batch.each(send, self.config["concurrency"])

    def remove(self, ctx: Context, batch: Batch) -> None:
        self._withdraw(ctx, batch, is_gone=True)

    def remove_edges(self, ctx: Context, batch: Batch) -> None:
        """Writing a record replaced its owners and keys. Lineage remains to be removed only if it lost an output, or
        all its inputs.
        """
        self._withdraw(ctx, batch, is_gone=False)

    def _withdraw(self, ctx: Context, batch: Batch, *, is_gone: bool) -> None:
        linker = Linker(ctx, self._server, self._namer, self._store)

        def send(record: Record) -> None:
            if urn := urn_of(record.entity, self.scope):
                linker.unlink(record, urn)
                if is_gone and (place := self._namer.place(urn)):
                    self._store.remove(ctx, place)

        batch.each(send, self.config["concurrency"])

    def _supported(self, batch: Batch) -> dict[int, Urn]:
        """The URNs of the records that OpenMetadata supports, by their `id`. The others are skipped."""
        urns = {}
        for record in batch:
            urn = urn_of(record.entity, self.scope)
            if urn and (node_table(record) if urn.describes_table else self._namer.place(urn)):
                urns[id(record)] = urn
            else:
                batch.skip(record)
        return urns
