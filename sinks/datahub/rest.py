"""The datahub sink with a `server`."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar
from urllib.parse import quote_plus

from meteor_tasks.plugin import Batch, Context, HttpError, Permanent, Record, Rejected, StreamingSink
from meteor_tasks.plugin.catalogs import parse_urn, role_of, table_edges, urn_of
from meteor_tasks.sinks.datahub.api import Api, Conflict, ServerError
from meteor_tasks.sinks.datahub.aspects import Translator
from meteor_tasks.sinks.datahub.changes import (
    ABOUT,
    TABLE,
    TIME_SERIES,
    WRITER,
    AspectChange,
    Stored,
    custom_properties,
    entity_type,
    is_removed,
    status_change,
)
from meteor_tasks.sinks.datahub.charts import (
    chart_writer,
    charts_of,
    is_alone,
    keeping_hidden,
    lost_charts,
    noting_lost,
    remove_unshown,
)
from meteor_tasks.sinks.datahub.groups import send_in_groups
from meteor_tasks.sinks.datahub.measures import dropped_tests, listed
from meteor_tasks.sinks.datahub.merge import merged, without_guest
from meteor_tasks.sinks.datahub.urns import Asset, Namer, collision, companions

T = TypeVar("T")

#: The server's limit, for a URN once it is percent-encoded.
MAX_URN_BYTES = 512
#: How many times a write is merged again after a conflict, before it waits for a normal retry.
_CONFLICTS = 4


class DataHubRest(StreamingSink):
    def open(self, ctx: Context) -> None:
        self.close()
        self._api, self._namer = Api(ctx, self.config), Namer(self.config)
        self._shared_sent: set[str] = set()
        # A dashboard's chart has no record, so `remove` never gets one. `write` sees it missing from its dashboard.
        self._removes_charts = ctx.removals
        self._api.check_version(ctx)

    def close(self) -> None:
        if hasattr(self, "_api"):
            self._api.close()

    def check(self, ctx: Context) -> None:
        self.open(ctx)
        try:
            self._api.read([("urn:li:dataset:(urn:li:dataPlatform:file,meteor-tasks,PROD)", "status")])
        except HttpError as error:
            raise Permanent(f"{error} (check the credentials)") from None

    def write(self, ctx: Context, batch: Batch) -> None:
        translator = Translator(ctx, self._namer)
        changes: dict[int, list[AspectChange]] = {}
        # Each container, flow, tag and term that is still to be sent, with the first record that needs it.
        shared: dict[str, tuple[Record, list[AspectChange]]] = {}
        # Records that ask for the same asset go in separate rounds, so that each sees what the one before wrote.
        rounds: dict[int, list[Record]] = {}
        asked: Counter[str] = Counter()
        for record, own in translator.each(batch):
            if any(len(quote_plus(urn)) > MAX_URN_BYTES for urn in {change.urn for change in own}):
                batch.reject(record, f"its URN in DataHub would be longer than the limit of {MAX_URN_BYTES} bytes")
                continue
            changes[id(record)] = own
            rounds.setdefault(asked[own[0].urn], []).append(record)
            asked[own[0].urn] += 1
            for urn, making in translator.shared.items():
                if urn not in self._shared_sent:
                    shared.setdefault(urn, (record, making))

        # Containers and tags go first and once: requests that write one row at the same time make the server retry.
        try:
            _despite_conflicts(self._apply, [change for _, making in shared.values() for change in making])
            self._shared_sent.update(shared)
        except (Rejected, ServerError):
            # Each container or tag then goes with its record. If that is refused, the next run sends both again.
            for record, making in shared.values():
                changes[id(record)] += making

        def send(records: Sequence[Record]) -> None:
            self._apply([change for record in records for change in changes[id(record)]])

        for records in rounds.values():
            self._in_groups(ctx, batch, records, send)

    def remove(self, ctx: Context, batch: Batch) -> None:
        nameable = []
        for record in batch:
            if self._assets_of(record):
                nameable.append(record)
            else:
                batch.skip(record)
        self._in_groups(ctx, batch, nameable, partial(self._withdraw, is_gone=True))

    def remove_edges(self, ctx: Context, batch: Batch) -> None:
        """Writing a record replaced its own lineage and owners. Only the entries that it put on other datasets remain
        to be removed.
        """
        moved = [r for r in batch if table_edges(r) or any(edge.type == "generates" for edge in r.edges)]
        self._in_groups(ctx, batch, moved, partial(self._withdraw, is_gone=False))

    def _in_groups(
        self, ctx: Context, batch: Batch, records: list[Record], send: Callable[[Sequence[Record]], None]
    ) -> None:
        send_in_groups(ctx, batch, records, partial(_despite_conflicts, send), self.config["concurrency"])

    def _apply(self, wanted: list[AspectChange]) -> None:
        points = [change for change in wanted if change.aspect in TIME_SERIES]
        wanted = [change for change in wanted if change.aspect not in TIME_SERIES]
        before, versions = self._api.read_versioned((change.urn, change.aspect) for change in wanted)
        self._refuse_collisions(wanted, before)
        changes = list(filter(None, (merged(change, before.get((change.urn, change.aspect))) for change in wanted)))
        changes = keeping_hidden(self._api, changes)
        lost = self._lost_charts(changes, before)
        noted = [noting_lost(c, lost[c.urn]) if c.aspect == "dashboardInfo" and c.urn in lost else c for c in changes]
        # Dropped tests go first: once their node is written, a retry would no longer find them.
        self._api.send([*dropped_tests(wanted, before), *noted, *points], versions)

        # DataHub leaves out a proposal whose URN or form it finds invalid, and still answers 200.
        created = [(change.urn, change.aspect) for change in changes if (change.urn, change.aspect) not in before]
        after = self._api.read(created)
        if skipped := next((key for key in created if key not in after), None):
            raise Rejected(f"DataHub did not store the {skipped[1]} of {skipped[0]}; its log says why")
        self._refuse_collisions(wanted, after)

        if lost:
            remove_unshown(self._api, set().union(*lost.values()))
            infos, versions = self._api.read_versioned((urn, "dashboardInfo") for urn in lost)
            self._api.send((noting_lost(AspectChange(*key, info), set()) for key, info in infos.items()), versions)

    def _refuse_collisions(self, changes: list[AspectChange], stored: Stored) -> None:
        for urn, aspect, value, *_ in changes:
            if aspect in ABOUT.values() and not is_removed(stored, urn):
                holder, writer = custom_properties(stored, urn).get(WRITER), value["customProperties"][WRITER]
                if why := collision(urn, holder, writer, self.config.get("former_scopes", ())):
                    raise Rejected(why)

    def _lost_charts(self, changes: list[AspectChange], before: Stored) -> dict[str, set[str]]:
        """By dashboard, the charts that it no longer shows."""
        lost = {}
        for change in changes if self._removes_charts else ():
            if change.aspect == "dashboardInfo" and not change.unknown:
                old = before.get((change.urn, change.aspect), {})
                if charts := (charts_of(old) - charts_of(change.value)) | lost_charts(old):
                    lost[change.urn] = charts
        return lost

    def _assets_of(self, record: Record) -> list[tuple[Asset, str | None]]:
        """The assets of a removed record. A dbt node's is named after its table, whose URN is the pair's second."""
        urn = str(urn_of(record.entity, self.scope) or "")
        found: list[tuple[Asset | None, str | None]] = [(self._namer.asset(urn), None)]
        for edge in table_edges(record):
            if table := self._namer.target(edge):
                is_source = role_of(record.entity.source, record.entity.type) == "table_source"
                name = record.entity.name if is_source else table.path[-1]
                found.append((self._namer.asset(urn, ".".join((*table.path[:-1], name))), edge.target_urn))
        return [(asset, table_urn) for asset, table_urn in found if asset]

    def _withdraw(self, records: Sequence[Record], *, is_gone: bool) -> None:
        """Undo what these records wrote. An asset that another record has written since, as after a rename, stays."""
        assets = [(record, asset, table) for record in records for asset, table in self._assets_of(record)]
        keys = [(asset.urn, aspect) for _, asset, _ in assets for aspect in (ABOUT[asset.type], "status")]
        stored, versions = self._api.read_versioned(keys)
        removed, guests = [], []
        # The entities that are removed together with these.
        attached: list[str] = []
        for record, asset, table in assets:
            custom = custom_properties(stored, asset.urn)
            if asset.type == "chart":
                # A chart also loses its record when it is put on a dashboard.
                writer = chart_writer(str(urn_of(record.entity, self.scope)), asset.path[0])
                if is_gone and is_alone(stored, asset.urn) and custom.get(WRITER) == writer:
                    removed.append(status_change(stored, asset.urn, removed=True))
                continue
            if (custom.get(WRITER), custom.get(TABLE)) != (record.entity.urn, table):
                continue
            if is_gone or table:
                removed.append(status_change(stored, asset.urn, removed=True))
                attached += sorted(listed(custom))
            if asset.type == "dataJob":
                attached += companions(urn, asset) if is_gone and (urn := parse_urn(record.entity.urn)) else []
                continue
            built = (self._namer.target(edge) for edge in record.edges if edge.type == "generates")
            guests += [(host.urn, asset.urn) for host in built if host]

        statuses = self._api.read((urn, "status") for urn in attached)
        removed += [status_change(statuses, urn, removed=True) for urn, _ in statuses]
        lineage, lineage_versions = self._api.read_versioned((host, "upstreamLineage") for host, _ in guests)
        trimmed = dict(lineage)
        for host, guest in guests:
            if (key := (host, "upstreamLineage")) in trimmed:
                trimmed[key] = without_guest(trimmed[key], guest)
        hosts = [AspectChange(*key, value) for key, value in trimmed.items() if value != lineage[key]]
        self._api.send([*hosts, *removed], versions | lineage_versions)
        dashboards = [stored[c.urn, "dashboardInfo"] for c in removed if entity_type(c.urn) == "dashboard"]
        remove_unshown(self._api, {chart for info in dashboards for chart in charts_of(info) | lost_charts(info)})


def _despite_conflicts(send: Callable[[T], None], items: T) -> None:
    """`send` reads what it changes, so each call merges with what is there by then."""
    for _ in range(_CONFLICTS):
        with suppress(Conflict):
            return send(items)
    return send(items)
