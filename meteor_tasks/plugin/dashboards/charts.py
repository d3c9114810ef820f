"""The base of a tool whose charts also exist outside its dashboards."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

from marshmallow import fields

from meteor_tasks.model.record import Record
from meteor_tasks.plugin.base import Part
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.dashboards.extractor import Ask, DashboardConfig, DashboardExtractor, by_id, known_form
from meteor_tasks.plugin.dashboards.model import Chart, Listed
from meteor_tasks.plugin.dashboards.reading import Reading
from meteor_tasks.plugin.http import HttpClient

_CHARTS = "charts"
_UNLISTED = "charts that are on no dashboard were not collected"


class ChartsConfig(DashboardConfig):
    # A default would change the hash of the config, by which stored change state is found.
    charts = fields.Boolean(
        metadata={"doc": "Emit `chart` entities. The default is true, unless the recipe selects among dashboards."}
    )


class ChartsExtractor(DashboardExtractor):
    """Also emits each chart that no dashboard of the run shows, under the URN that it has on a dashboard.

    A subclass adds `chart` to `entities`, and has a `ChartsConfig`. With `dashboards_per_part`, the charts are a part
    of their own, which does not see the dashboards: all that `list_charts` gives are then emitted.
    """

    edges = {"derived_from": "dashboard or chart → table", "owned_by": "dashboard or chart → user"}

    @abstractmethod
    def list_charts(self, api: HttpClient) -> Iterable[Listed]:
        """Every chart, once."""

    @abstractmethod
    def read_chart(self, reading: Reading, listed: Listed) -> Chart:
        """With its `owners`. Called as `read` is."""

    @abstractmethod
    def why_keep_chart(self, ask: Ask, id: str) -> str | None:
        """None if the server confirms that the chart is gone, or is now on a dashboard."""

    def why_keep(self, ask: Ask, type: str, id: str) -> str | None:
        return self.why_keep_chart(ask, id) if type == "chart" else super().why_keep(ask, type, id)

    def covers(self, ctx: Context, urn: str) -> bool:
        if self._id_in(ctx, "chart", urn):
            return self._wants_charts
        # Dashboards are selected by name, which a URN does not hold.
        return not self._selects and any(self._id_in(ctx, type, urn) for type in self.entities)

    def parts(self, ctx: Context) -> Iterable[Part]:
        parts = [*super().parts(ctx)]
        return [*parts, _CHARTS] if self._wants_charts and parts != [None] else parts

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        site, shown = self.site(ctx, api), set[str]()
        dashboards = () if part == _CHARTS else self.dashboards_in(api, part)
        unread = len(dashboards)
        for record in self.dashboard_records(site, dashboards):
            unread -= record.entity.type == "dashboard"
            shown.update(chart["urn"] for chart in record.entity.properties.get("charts", ()))
            yield record
        if self._wants_charts and part in (None, _CHARTS):
            yield from self._chart_records(replace(site, is_required=False), self._lone(site, shown, unread))

    @property
    def _selects(self) -> bool:
        return any(any(self.config.get(verb, {}).values()) for verb in ("include", "exclude"))

    @property
    def _wants_charts(self) -> bool:
        return bool(self.config.get("charts", not self._selects))

    def _lone(self, site: Reading, shown: set[str], unread: int) -> list[Listed]:
        ctx, every_chart = site.ctx, self.urn(site.ctx, "chart", "")
        if unread:
            ctx.warn(f"{_UNLISTED}, since any of them may be on a dashboard that was not read", spare=every_chart)
            return []
        with site.api.or_skip("the list of charts"), site.api.unless_hidden(_UNLISTED, spare=every_chart):
            with known_form("the list of charts"):
                listed = sorted(self.list_charts(site.api), key=by_id)
            return [it for it in listed if self.urn(ctx, "chart", it.id) not in shown]
        return []

    def _chart_records(self, site: Reading, charts: list[Listed]) -> Iterator[Record]:
        for reading, chart in self.read_each(site, "chart", self.read_chart, charts):
            record = site.ctx.record(reading.urn, "chart", chart.name, chart.properties, [], chart.description)
            yield from self._with_edges(reading, record, chart.upstreams, chart.owners)
