"""What the site shows of each asset. A site gets published, so only what is listed here goes into it."""

from collections.abc import Iterable
from typing import Any

from meteor_tasks.catalog.assets.asset import Asset, Link
from meteor_tasks.catalog.assets.people import People
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.store.rows import SHOWS
from meteor_tasks.model.annotations import glossary_of
from meteor_tasks.model.columns import is_nullable, tags_in, terms_in, type_text
from meteor_tasks.model.facts import charts_of, logins_in, sql_of, tests_of, url_of
from meteor_tasks.model.record import present
from meteor_tasks.model.values import JsonObject, epoch_millis, map_in, maps_in, text_in, texts_in
from meteor_tasks.site.listing import place_of
from meteor_tasks.site.markdown import rich, safe_link

_FACTS = (
    *("materialization", "sql_path", "language", "access", "group", "loader", "exposure_type", "maturity", "owner"),
    *("metric_type", "partition_key", "format", "version", "schedule", "location", "namespace"),
)
#: Lists among the properties, with the keys to show of each item.
_LISTS = {
    "indexes": ("name", "columns", "unique", "where"),
    "endpoints": ("method", "path", "summary"),
    "tasks": ("id", "operator", "downstream"),
}
_ABOUT_A_COLUMN = frozenset(("tags", "terms", "default", "generated", "enum_values", "readers"))
#: Most tables have none of these.
_RARE = frozenset((*_FACTS, "labels", "label", "url", "tags", "terms", "tests", "freshness", "charts", "glossary"))
_MARKED = frozenset(("tags", "terms", "owners", "tests", "glossary"))

#: A filter and its value, such as `("tag", "pii")`.
Mark = tuple[str, Any]


def reference(asset: Asset) -> list[Any]:
    """Enough to name an asset and to link to it. assets/data.js names the items."""
    main, name = asset.main, asset.main.name
    if main.role in ("dashboard", "semantic_model"):
        name = text_in(asset.entities()[0]["properties"].get("label")) or name
    place = f"{main.database}.{main.schema}" if main.schema else main.database
    if main.role == "procedure" and (table := text_in(asset.entities()[0]["properties"].get("table"))):
        # Each table may have a trigger of the same name.
        place = f"{place}.{table}".removeprefix(".")
    kind = (main.type == "table" and main.kind) or main.type
    return [asset.key, name, main.source, kind, place, main.role, main.scope]


class Pages:
    def __init__(self, state: State, with_readers: bool) -> None:
        self._state, self._people, self._with_readers = state, People(state), with_readers

    def page(self, asset: Asset, columns: dict[str, JsonObject]) -> JsonObject:
        """What is empty is left out. Figures change from run to run, and are not in it."""
        entities = asset.entities()
        properties = entities[0]["properties"] if len(entities) == 1 else asset.properties()
        page: JsonObject = {"is": reference(asset)}
        if asset.members and asset.main.role not in ("person", "team"):
            page["in"] = place_of(asset.main)
        if description := asset.description():
            page["description"] = rich(description)
        if columns:
            page["columns"] = self._columns(columns)
        if types := {link.type for link in asset.links}:
            page |= self._linked(asset, types)
        if len(entities) > 1 or asset.urn != asset.key:
            page["records"] = [(it.urn, it.source, it.type, it.name) for it in asset.members]
        if updated := [it["update_time"] for it in entities if "update_time" in it]:
            page["updated"] = epoch_millis(updated[0])
        if any(it.unknown for it in asset.members):
            page["unknown"] = asset.unknown()
        if "sql" in properties:
            each = zip(asset.members, entities, strict=True)
            page["sql"] = [(it.source, it.type, sql) for it, own in each if (sql := sql_of(own["properties"]))]
        if "primary_key" in properties:
            page["primaryKey"] = texts_in(properties["primary_key"])
        for name in filter(properties.__contains__, _LISTS):
            page[name] = [_scalars(item, _LISTS[name]) for item in maps_in(properties[name])]
        if not _RARE.isdisjoint(properties):
            page |= self._rare(asset, properties)
        if asset.main.role in ("person", "team"):
            page["person"] = str(self._people.person(asset.urn, None))
        if self._with_readers:
            page["readers"] = logins_in(properties)
        return page

    def _columns(self, columns: dict[str, JsonObject]) -> list[tuple[Any, ...]]:
        """Each is its name, its type, whether it may be null, and then what else is known of it."""
        rows: list[tuple[Any, ...]] = []
        for name, it in columns.items():
            row = name, type_text(it), is_nullable(it)
            if not _ABOUT_A_COLUMN.isdisjoint(it):
                more = _scalars(it, ("default", "generated", "enum_values"))
                more |= present(tags=tags_in(it), terms=terms_in(it), readers=self._with_readers and logins_in(it))
                rows.append((*row, rich(text_in(it.get("description"))), more))
            else:
                rows.append((*row, rich(text_in(it["description"]))) if "description" in it else row)
        return rows

    def _linked(self, asset: Asset, types: set[str]) -> JsonObject:
        found: JsonObject = {}
        if "references" in types:
            urns, keys = asset.all_urns, [link for link in asset.links if link.type == "references"]
            found["references"] = [key for it in keys if it.source_urn in urns for key in _keys(it.target_urn, it)]
            found["referrers"] = [key for it in keys if it.target_urn in urns for key in _keys(it.source_urn, it)]
        if "owned_by" in types or "generates" in types:
            found["owners"] = list(map(str, self._people.of(asset)))
        if SHOWS in types:
            found["dashboards"] = [reference(self._state.asset(link.source_urn)) for link in asset.links_to(SHOWS)]
        return {key: value for key, value in found.items() if value}

    def _rare(self, asset: Asset, properties: JsonObject) -> JsonObject:
        entities, labels = asset.typed_entities(), map_in(properties.get("labels"))
        return present(
            label=text_in(properties.get("label")),
            url=safe_link(url_of(properties)),
            tags=asset.tags(),
            terms=asset.terms(),
            facts=_scalars(properties, _FACTS),
            labels=_scalars(labels, labels),
            tests=[(it.name, it.type, it.column, it.status) for entity in entities for it in tests_of(entity)],
            glossary={term: rich(text) for entity in entities for term, text in glossary_of(entity).items()},
            charts=self._charts(properties),
        )

    def _charts(self, properties: JsonObject) -> list[JsonObject]:
        charts = []
        for chart in charts_of(properties):
            uses = map_in(chart.properties.get("uses"))
            tables = self._state.assets([*chart.upstreams, *uses]).items()
            charts.append(
                present(
                    urn=text_in(chart.properties.get("urn")),
                    name=chart.name or chart.id,
                    description=rich(chart.description),
                    url=safe_link(chart.url),
                    reads=[(reference(it), texts_in(uses[urn]) if urn in uses else None) for urn, it in tables],
                )
            )
        return charts


def marks_of(page: JsonObject) -> list[Mark]:
    """The lists that a page belongs in."""
    about = [row[4] for row in page.get("columns", ()) if len(row) > 4]
    if not about and _MARKED.isdisjoint(page):
        return []
    about.append(page)
    marks = {("tag", tag) for it in about for tag in it.get("tags", ())}
    marks |= {("term", term) for it in about for term in it.get("terms", ())}
    marks |= {("owner", owner) for owner in page.get("owners", ())}
    for _, type, _, status in page.get("tests", ()):
        if status in ("fail", "error", "warn"):
            marks.add(("problem", "stale" if type == "freshness" else "warning" if status == "warn" else "test"))
    return [*sorted(marks), *(("meaning", [*it]) for it in page.get("glossary", {}).items() if it[1])]


def _keys(other: str, link: Link) -> list[tuple[str, list[str], list[str]]]:
    return [(other, it.columns, it.target_columns) for it in link.foreign_keys] or [(other, [], [])]


def _scalars(values: JsonObject, keys: Iterable[str]) -> JsonObject:
    """A list of texts becomes one text. Any other structure is left out."""
    found = {key: values[key] for key in keys if key in values}
    found |= {key: ", ".join(texts_in(it)) for key, it in found.items() if isinstance(it, list)}
    return {key: it for key, it in found.items() if isinstance(it, str | int | float) and it != ""}
