from collections.abc import Iterator

from meteor_tasks.extractors.dagster.api import asset_keys, asset_nodes, name_of, unloaded_locations
from meteor_tasks.extractors.dagster.assets import Asset
from meteor_tasks.plugin import NOTHING_FOUND, Context, Part, Record, Secret, Selection, selection_fields
from meteor_tasks.plugin.http import ApiKey, Auth, HttpClient, RestConfig, RestExtractor
from meteor_tasks.plugin.lineage import Warehouses, warehouses_field


class Dagster(RestExtractor):
    """Assets from Dagster, with their owners, checks, dependencies and column lineage.

    An asset's key is no table's name. The table is in its metadata `dagster/table_name`, if the author or an I/O
    manager gives that. Questions then treat the asset and its table as one.

    | Type | Is |
    |---|---|
    | `model` | An asset with a table, which it `generates`. |
    | `source` | An external asset with a table and no dependency. It is `derived_from` its table. |
    | `asset` | Any other. It is a dataset of its own. |

    Each has `group`, `kinds`, `jobs`, `tags`, `url`, and `columns` from `dagster/column_schema`. Its checks are its
    `tests`, with the outcome for the latest materialization. `profile` has `last_modified`, `tested_at`, and
    `total_rows` from `dagster/row_count`. Other metadata is not collected, since it may hold previews of rows.

    ### Lineage

    An asset is `derived_from` each asset that it depends on, or from that one's table. The edge has the `columns` of
    `dagster/column_lineage`. Dagster does not say which columns only join or filter, so `meteor impact` is certain of
    the columns that it lists, and not of the rest. Metadata is read from the definition and the latest materialization.

    In `warehouses`, `connection` is the first name in `dagster/table_name`, or the asset's group. An entry without
    `connection` serves the assets whose `dagster/storage_kind`, or whose one kind of database, is its service. An asset
    whose table cannot be linked is an `asset`, with its lineage marked unknown.

    If the `dbt` extractor collects a project that Dagster runs, `exclude` those assets' groups here, so that each table
    has one model. Edges to their tables stay.

    ### Access

    `host` is the web server, or for Dagster+ a deployment such as `https://acme.dagster.cloud/prod`. The open-source
    server has no login, and may be started with `--read-only`. For Dagster+, give the `token` of a Viewer.

    A code location that has not loaded is named, and fails the run, so that nothing is removed. The other locations'
    assets arrive, except external ones: Dagster shows a missing asset as an external one with no metadata.
    """

    tags = ("orchestration", "lineage")
    tested_against = "a real Dagster 1.13, and replies recorded from it. Not Dagster+"
    entities = {type: f"urn:dagster:{{scope}}:{type}:{{key}}" for type in ("model", "source", "asset")} | {
        "user": "urn:dagster:{scope}:user:{email}",
        "team": "urn:dagster:{scope}:team:{name}",
    }
    roles = {"model": "table_model", "source": "table_source", "asset": "dataset"}
    edges = {
        "derived_from": "model, source or asset → table or asset",
        "generates": "model → table",
        "owned_by": "model, source or asset → user or team",
    }
    emits_once = ("user", "team")

    class Config(RestConfig):
        token = Secret(metadata={"doc": "A user token of Dagster+."})
        include, exclude = selection_fields("groups", "assets")  # type: ignore[assignment]
        warehouses = warehouses_field()

    def auth(self) -> Auth | None:
        return ApiKey("Dagster-Cloud-Api-Token", self.config["token"]) if self.config.get("token") else None

    def check(self, ctx: Context) -> None:
        with self.connect(ctx) as api:
            if not asset_keys(api):
                ctx.warn(NOTHING_FOUND)

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        """There is one part, since an asset's edges need the tables of the others."""
        unloaded, warehouses = unloaded_locations(api), Warehouses(ctx, self.config)
        assets = [Asset(ctx, warehouses, node) for node in asset_nodes(api, asset_keys(api))]
        # A location may be reloaded during the run.
        for name in (unloaded := sorted({*unloaded, *unloaded_locations(api)})):
            ctx.skip(f"code location {name}", "it has not loaded; Dagster's page Deployment says why")
        by_key = {it.key: it for it in sorted(assets, key=lambda it: it.key) if not (unloaded and it.is_external)}
        selection = Selection(self.config, "groups", "assets")
        for asset in selection.filter(by_key.values(), lambda it: (it.group, name_of(it.key))):
            yield from asset.records(by_key, self.config["host"].public().rstrip("/"))

    def covers(self, ctx: Context, urn: str) -> bool:
        return not self.config["include"] and not self.config["exclude"]
