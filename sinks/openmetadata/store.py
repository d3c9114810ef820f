"""Writes assets: new ones in bulk, and changed ones as patches."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

from meteor_tasks.plugin import Context, Rejected, Transient, chunks, parallel_map
from meteor_tasks.plugin.catalogs import JsonObject, maps_in
from meteor_tasks.sinks.openmetadata.api import Api
from meteor_tasks.sinks.openmetadata.assets import ALONE, HAS_STATED, Asset, State
from meteor_tasks.sinks.openmetadata.lineage import incoming
from meteor_tasks.sinks.openmetadata.merge import Merger, owner_ids
from meteor_tasks.sinks.openmetadata.names import CHART, DASHBOARD, PIPELINE, QUERY, TABLE, Kind, Place
from meteor_tasks.sinks.openmetadata.tables import patch_table

#: What OpenMetadata's own client sends at once.
BULK_SIZE = 100
#: With so many assets of one schema or service in a batch, listing it costs less than asking for each.
_WORTH_LISTING = 20
#: In place of a digest: the entity may differ from what is wanted, and must be read.
_UNSURE = "?"
_TITLE_DENIED = (
    "changed titles were not written, since a policy denies the bot EditDisplayName: "
    "take the rule DisplayName-Deny out of its policies, and run with --full"
)


class Store:
    def __init__(self, api: Api, concurrency: int) -> None:
        self._api, self._concurrency = api, concurrency

    def write_in_bulk(self, ctx: Context, assets: list[Asset]) -> set[str]:
        """Creates the new ones. Returns the digests of those that OpenMetadata now has as they are wanted.

        Whatever fails here is left to `write`, which gives each asset its own error.
        """
        unique = {(it.place.kind, it.place.fqn): it for asset in assets for it in (*asset.charts, asset)}.values()
        siblings = Counter((asset.place.kind, asset.place.parent) for asset in unique)
        worthwhile = [key for key, count in siblings.items() if count >= _WORTH_LISTING and key[0] != PIPELINE]
        listed = dict(zip(worthwhile, parallel_map(self._states, worthwhile, self._concurrency), strict=True))
        done: set[str] = set()
        new: dict[Kind, list[Asset]] = defaultdict(list)
        for asset in unique:
            if (states := listed.get((asset.place.kind, asset.place.parent))) is not None:
                if (held := states.get(asset.place.name)) is None:
                    new[asset.place.kind].append(asset)
                elif asset.is_held(held):
                    asset.was_held = True
                    done.add(asset.body["sourceHash"])
                states[asset.place.name] = State()
        for kind in sorted(new, key=lambda kind: kind != CHART):
            groups = list(chunks(new[kind], BULK_SIZE))
            done.update(*parallel_map(partial(self._create, ctx, kind), groups, self._concurrency))
        return done

    def write(self, ctx: Context, asset: Asset) -> JsonObject:
        """Returns the entity, for its id."""
        place = asset.place
        charts = [self.write(ctx, chart) for chart in asset.charts]
        if not (held := self._api.read(place)):
            created: JsonObject = self._api.call("PUT", place.kind.route, asset.body)
            return created
        if held.get("deleted"):
            self._api.restore(place.kind, held)
            held = self._api.read(place) or held
        asset.was_held = asset.is_held(State.of(held))
        if not asset.was_held:
            wanted = Merger(self._api, asset, held).merged()
            if asset.without_inputs and HAS_STATED in held.get("sourceHash", ""):
                # The link step replaces lineage only for a record that has some.
                with incoming(self._api, place, asset.without_inputs) as edges:
                    edges.withdraw(edges.sources)
            if place.kind == DASHBOARD:
                shown = {chart["id"] for chart in charts}
                lost = [chart for chart in maps_in(held.get("charts")) if chart["id"] not in shown]
                kept = lost if "charts" in asset.unknown else []
                wanted["charts"] = [{"id": chart["id"], "type": "chart"} for chart in (*charts, *kept)]
                # Before the patch, after which a retry would no longer find them.
                self._remove_charts(held, lost if ctx.removals and not kept else [])
            if (title := wanted.get("displayName", "")) != held.get("displayName", ""):
                if not self._api.retitle(place.kind, held, title):
                    ctx.warn_count(_TITLE_DENIED)
                    wanted["sourceHash"] = asset.marks + _UNSURE
                held = held | {"displayName": title}
            if place.kind == TABLE:
                patch_table(self._api, held, wanted)
            else:
                self._api.patch(place.kind, held, wanted)
        return held

    def remove(self, ctx: Context, place: Place) -> None:
        if not (held := self._api.read_alive(place)):
            return
        if place.kind == CHART and ALONE not in held.get("sourceHash", ""):
            return  # It lost its record because it was put on a dashboard.
        if place.kind == QUERY and self._is_curated(held):
            ctx.warn_count(
                "queries are gone from the source but were kept, since people have worked on them and they "
                "cannot be restored"
            )
        else:
            self._remove_charts(held, maps_in(held.get("charts")))
            self._api.delete(place.kind.route, held)

    def restore_charts(self, dashboard: JsonObject) -> None:
        """A chart may have moved here while another worker removed it from the dashboard that lost it."""
        for chart in maps_in(dashboard.get("charts")):
            if chart.get("deleted"):
                self._api.restore(CHART, chart)

    def _is_curated(self, query: JsonObject) -> bool:
        """The sink writes none of these fields of a query, and never changes a query that it has created."""
        has_notes = any(query.get(key) for key in ("description", "tags", "followers"))
        return has_notes or bool(owner_ids(query)) or query.get("updatedBy") != self._api.bot

    def _remove_charts(self, dashboard: JsonObject, charts: list[JsonObject]) -> None:
        """Only those that no other dashboard shows, and that have no record of their own."""
        for chart in charts:
            if held := self._api.call("GET", f"{CHART.route}/{chart['id']}", absent=[404], fields="dashboards"):
                showing = {it["id"] for it in maps_in(held.get("dashboards")) if not it.get("deleted")}
                if showing <= {dashboard["id"]} and ALONE not in held.get("sourceHash", ""):
                    self._api.delete(CHART.route, held)

    def _states(self, key: tuple[Kind, Place | None]) -> dict[str, State]:
        """By name, for all of a parent's entities of one kind. It is read once a run in each process."""
        kind, parent = key
        assert parent

        def read() -> dict[str, State]:
            fields = {"fields": "schemaDefinition,tableConstraints"} if kind == TABLE else {}
            entities = self._api.listed(kind.route, include="all", **fields, **{kind.parent_key: parent.fqn})
            return {it["name"]: State() if it.get("deleted") else State.of(it) for it in entities}

        return self._api.memo.get(key, read)

    def _create(self, ctx: Context, kind: Kind, assets: list[Asset]) -> set[str]:
        ctx.check_cancelled()
        bodies = {asset.place.fqn: asset.body for asset in assets}
        try:
            with suppress(Rejected):
                return {bodies[fqn]["sourceHash"] for fqn in self._api.put_all(kind, bodies)}
        except Transient as error:
            if error.retry_after:
                raise
        return set()
