"""The base of the extractors of dashboard tools."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import ClassVar, TypeVar

from marshmallow import fields

from meteor_tasks.model.record import Edge, Record, Unknown, present
from meteor_tasks.plugin.base import Part
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.dashboards.model import Dashboard, Id, Listed, Owner
from meteor_tasks.plugin.dashboards.reading import Reading
from meteor_tasks.plugin.errors import HttpError, Rejected
from meteor_tasks.plugin.fields import tuning_field
from meteor_tasks.plugin.http import (
    HttpClient,
    HttpConfig,
    JsonObject,
    Memo,
    Reply,
    RestExtractor,
    user_record,
    warn_of_unknown_owners,
)
from meteor_tasks.plugin.lineage import Warehouses, column_lineage_field, warehouses_field
from meteor_tasks.plugin.missing import Missing
from meteor_tasks.plugin.parallel import chunks

T = TypeVar("T")


class DashboardConfig(HttpConfig):
    """It has no key for the server's URL: inherit `host` from `RestConfig` too, or add a key and set `url_key`."""

    warehouses = warehouses_field()
    column_lineage = column_lineage_field("List, on each edge to a table, which of the table's columns are used.")
    concurrency = tuning_field("How many dashboards one part reads at a time.", 4, 64)


def dashboards_per_part_field() -> fields.Integer:
    """The `dashboards_per_part` key. A tool that has this key is read in several parts."""
    return tuning_field("How many dashboards one worker reads at a time.", 100)


@contextmanager
def known_form(what: str) -> Iterator[None]:
    """Rejects JSON whose shape the block does not expect. Tools store whatever their users uploaded."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise Rejected(f"{what} is not in a form that this extractor knows ({error!r})") from None


def by_id(it: Listed | Owner) -> tuple[bool, Id]:
    """Numbers come before text, since a tool may have both."""
    return isinstance(it.id, str), it.id


class Ask:
    """Asks the server whether something still exists."""

    def __init__(self, api: HttpClient) -> None:
        self.api = api
        self._get = lru_cache(lambda path, also: api.request("GET", path, ok=(200, 403, 404, *also)))

    def __call__(self, path: str, /, *also: int) -> Reply:
        """GET a path, whose status may be 200, 403, 404 or one of `also`. Recent replies are remembered."""
        return self._get(path, also)


class DashboardExtractor(RestExtractor):
    """A subclass defines `list`, `read`, `auth`, a `DashboardConfig`, and `entities`, from whose patterns URNs are
    made.

    The patterns of `dashboard` and `user` hold `{id}`, and may hold `{scope}`. A site is one part, unless the config
    has `dashboards_per_part_field`. Nothing is removed until the subclass defines the two `why_keep` methods.
    """

    tags = ("dashboard", "lineage")
    edges = {"derived_from": "dashboard → table", "owned_by": "dashboard → user"}
    emits_once: ClassVar[tuple[str, ...]] = ("user",)
    #: What the tool's ids look like. The server is asked about no others.
    id_pattern: ClassVar[str] = ".+"
    #: The properties that come first in a dashboard or a chart. A record whose keys move counts as changed.
    key_order: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def list(self, api: HttpClient) -> Iterable[Listed]:
        """Every dashboard, once. In the signatures below this method, write `Sequence`, because its name shadows the
        type `list`.
        """

    @abstractmethod
    def read(self, reading: Reading, listed: Listed) -> Dashboard | None:
        """None if it is gone. Called from several threads. If it raises, the dashboard is reported and the others are
        still read.
        """

    def why_keep_dashboard(self, ask: Ask, id: str) -> str | None:
        """Why a dashboard that the run did not see must stay, or None if the server confirms that it is gone."""
        return "the server cannot be asked whether these dashboards still exist"

    def why_keep_user(self, ask: Ask, id: str) -> str | None:
        """The same for a user."""
        return "the server cannot be asked whether these users still exist"

    def why_keep(self, ask: Ask, type: str, id: str) -> str | None:
        """Override it for a tool that has further types of entity."""
        return self.why_keep_dashboard(ask, id) if type == "dashboard" else self.why_keep_user(ask, id)

    def refusal(self, path: str) -> str:
        """What to tell users when `Reading.find` gets a 403 for `path`."""
        return "this account may not read it"

    def urn(self, ctx: Context, type: str, id: Id) -> str:
        """Override it where a pattern of `entities` holds more than `{scope}` and `{id}`."""
        return self.entities[type].format(scope=ctx.scope, id=id)

    def parts(self, ctx: Context) -> Iterable[Part]:
        if not (size := self.config.get("dashboards_per_part")):
            return [None]
        with self.connect(ctx) as api:
            return [*chunks(([it.id, it.data] for it in self.list_in_order(api)), size)]

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        yield from self.dashboard_records(self.site(ctx, api), self.dashboards_in(api, part))

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        def why_keep(urn: str) -> str | None:
            ctx.check_cancelled()
            for type in self.entities:
                if id := self._id_in(ctx, type, urn):
                    return self.why_keep(ask, type, id)
            return "the server cannot be asked about a URN that a processor has changed"

        with self.connect(ctx) as api:
            ask = Ask(api)
            missing.keep_each(why_keep, self.config["concurrency"])

    def list_in_order(self, api: HttpClient) -> Sequence[Listed]:
        with known_form("the list of dashboards"):
            return sorted(self.list(api), key=by_id)

    def dashboards_in(self, api: HttpClient, part: Part) -> Sequence[Listed]:
        return [Listed(*each) for each in part] if part else self.list_in_order(api)

    def site(self, ctx: Context, api: HttpClient) -> Reading:
        """What the readings of one part share."""
        wants_columns = self.config["column_lineage"]
        return Reading(ctx, api, "", wants_columns, Memo(), Warehouses(ctx, self.config), self.refusal)

    def read_each(
        self, site: Reading, type: str, read: Callable[[Reading, Listed], T], items: Sequence[Listed]
    ) -> Iterator[tuple[Reading, T]]:
        """Calls `read` as the method of that name is called, for entities of any type in `entities`."""

        def urn_of(listed: Listed) -> str:
            return self.urn(site.ctx, type, listed.id)

        def read_one(listed: Listed) -> tuple[Reading, T]:
            reading = site.of(urn_of(listed))
            try:
                with known_form("it"):
                    return reading, read(reading, listed)
            except HttpError as error:
                # `Reading.find` has dealt with each 404 that says that something is gone.
                raise Rejected(str(error)) from None

        return site.api.read_each(read_one, items, urn_of, self.config["concurrency"])

    def dashboard_records(self, site: Reading, dashboards: Sequence[Listed]) -> Iterator[Record]:
        for reading, dashboard in self.read_each(site, "dashboard", self.read, dashboards):
            if dashboard:
                reading.is_lineage_unknown |= bool(dashboard.hidden_charts)
                charts = [table for chart in dashboard.charts for table in chart.upstreams]
                record, upstreams = self._dashboard(reading, dashboard), [*charts, *dashboard.upstreams]
                yield from self._with_edges(reading, record, upstreams, dashboard.owners, dashboard.unknown)

    def _dashboard(self, reading: Reading, dashboard: Dashboard) -> Record:
        ctx, urn = reading.ctx, reading.urn
        charts = [
            self._ordered(
                {"urn": chart.urn, "dashboard_urn": urn, "source": ctx.service, "name": chart.name}
                | chart.properties
                | present(description=chart.description, upstreams=list(dict.fromkeys(chart.upstreams)))
                | present(uses=dict(chart.uses))
            )
            for chart in dashboard.charts
        ]
        properties = dashboard.properties | {"charts": charts} | present(hidden_charts=list(dashboard.hidden_charts))
        return ctx.record(urn, "dashboard", dashboard.name, self._ordered(properties), [], dashboard.description)

    def _with_edges(
        self,
        reading: Reading,
        record: Record,
        upstreams: Sequence[str],
        owners: Sequence[Owner] | None,
        also_unknown: Sequence[Unknown] = (),
    ) -> Iterator[Record]:
        """The record with its edges and its marks, and then the records of its owners."""
        ctx, urn = reading.ctx, reading.urn
        edges = [Edge("derived_from", urn, upstream) for upstream in dict.fromkeys(upstreams)]
        unknown: list[Unknown] = ["lineage"] if reading.is_lineage_unknown else []
        if reading.wants_columns and not _add_uses(reading, edges):
            unknown.append("column_lineage")
        return self.with_owners(ctx, Record(record.entity, edges).mark_unknown(*unknown, *also_unknown), owners)

    def with_owners(self, ctx: Context, record: Record, owners: Sequence[Owner] | None) -> Iterator[Record]:
        """The record with its `owned_by` edges, and then the records of its owners."""
        urn, known = record.entity.urn, sorted(owners or (), key=by_id)
        if owners is None:
            record.mark_unknown("owners")
            warn_of_unknown_owners(ctx)
        record.edges += [Edge("owned_by", urn, self.urn(ctx, "user", it.id), present(email=it.email)) for it in known]
        yield record
        yield from (self.user_record(ctx, owner) for owner in known)

    def user_record(self, ctx: Context, owner: Owner) -> Record:
        return user_record(ctx, self.urn(ctx, "user", owner.id), owner.id, owner.name, owner.email)

    def _ordered(self, properties: JsonObject) -> JsonObject:
        return {key: properties[key] for key in self.key_order if key in properties} | properties

    def _id_in(self, ctx: Context, type: str, urn: str) -> str | None:
        before, after = map(re.escape, self.urn(ctx, type, "\0").split("\0"))
        match = re.fullmatch(f"{before}({self.id_pattern}){after}", urn)
        return match[1] if match else None


def _add_uses(reading: Reading, edges: Sequence[Edge]) -> bool:
    """Returns whether every edge to a table got its `uses`."""
    if reading.is_lineage_unknown:
        # A chart that could not be read may use any column. It has already been reported.
        return False
    uses = reading.used.uses
    for edge in edges:
        if edge.target_urn in uses:
            edge.properties["uses"] = uses[edge.target_urn]
    lacking = sum(edge.target_urn in reading.used.doubtful for edge in edges)
    words = (
        "edges to tables have no `uses`: a `*`, a template, an ambiguous name or the tool itself hides which "
        "columns are used"
    )
    reading.ctx.warn_count(words, lacking)
    return not lacking
