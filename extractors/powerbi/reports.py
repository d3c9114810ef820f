"""Reads a report's pages and visuals, from a folder of JSON files (PBIR) or from the older single `report.json`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from meteor_tasks.extractors.powerbi.files import files_in, read_json
from meteor_tasks.extractors.powerbi.model import Measure, measure_of
from meteor_tasks.plugin import Context, Permanent, Rejected
from meteor_tasks.plugin.dashboards import known_form
from meteor_tasks.plugin.http import JsonObject, dig


class Field(NamedTuple):
    #: `Column`, `Measure` or `HierarchyLevel`.
    kind: str
    table: str
    name: str
    hierarchy: str = ""


class Visual(NamedTuple):
    id: str
    type: str
    title: str
    fields: list[Field]


class Filters(NamedTuple):
    """Of a page or a report."""

    #: Those with a condition, which every visual's query then has.
    applied: list[Field]
    offered: list[Field]


@dataclass
class Page:
    id: str
    name: str
    filters: Filters
    visuals: list[Visual] = field(default_factory=list)
    #: The ids of the visuals that could not be read.
    unread: list[str] = field(default_factory=list)


class Report(NamedTuple):
    pages: list[Page]
    filters: Filters
    #: Those that the report adds to its model, by `casefold`.
    measures: dict[str, Measure]


def read_report(ctx: Context, folder: Path) -> Report:
    if not (definition := folder / "definition").is_dir():
        with known_form(str(folder / "report.json")):
            return _older_report(read_json(folder / "report.json"))
    pages = [_page(ctx, it) for it in _folders_in(definition / "pages")]
    if not pages:
        raise Rejected(f"{definition / 'pages'} holds no page")
    extensions = definition / "reportExtensions.json"
    with known_form(str(extensions)):
        measures = _measures([read_json(extensions)] if extensions.exists() else [])
    with known_form(str(definition / "report.json")):
        return Report(pages, _filters(dig(read_json(definition / "report.json"), "filterConfig.filters")), measures)


def _folders_in(folder: Path) -> list[Path]:
    """Git and Power BI leave the empty folder of a page or a visual that was deleted."""
    inside = folder.iterdir() if folder.exists() else ()
    return sorted(it for it in inside if it.is_dir() and any(files_in(it, ".json")))


def _page(ctx: Context, folder: Path) -> Page:
    with known_form(str(folder / "page.json")):
        json = read_json(folder / "page.json")
        id = (json.get("name") or folder.name).strip()
        page = Page(id, str(json.get("displayName") or id), _filters(dig(json, "filterConfig.filters")))
    for file in (it / "visual.json" for it in _folders_in(folder / "visuals")):
        try:
            with known_form(str(file)):
                json = read_json(file)
                title = dig(json, "visual.visualContainerObjects.title")
                page.visuals.append(_visual(json.get("name") or file.parent.name, json.get("visual"), title, json))
        except (Permanent, Rejected) as error:
            ctx.skip(f"a visual of the page {page.name}", error)
            page.unread.append(file.parent.name)
    return page


def _older_report(json: JsonObject) -> Report:
    pages = []
    for section in json["sections"]:
        id = section["name"].strip()
        pages.append(page := Page(id, str(section.get("displayName") or id), _filters(_inner(section, "filters"))))
        for container in section.get("visualContainers") or ():
            config = _inner(container, "config")
            title, all_of_it = dig(config, "singleVisual.vcObjects.title"), [config, _inner(container, "filters")]
            page.visuals.append(_visual(config["name"], config.get("singleVisual"), title, all_of_it))
    return Report(pages, _filters(_inner(json, "filters")), _measures(dig(_inner(json, "config"), "modelExtensions")))


def _inner(json: JsonObject, key: str) -> Any:
    """The older format holds JSON in strings."""
    return orjson.loads(value) if isinstance(value := json.get(key), str) and value else value


def _visual(id: str, visual: JsonObject | None, titles: Any, all_of_it: Any) -> Visual:
    title = dig((titles or [None])[0], "properties.text.expr.Literal.Value") or ""
    shown = dig(visual, "query.queryState") or dig(visual, "prototypeQuery")
    fields = list(dict.fromkeys(_fields([shown, all_of_it], {})))
    return Visual(id.strip(), str(dig(visual, "visualType") or "visual"), title[1:-1].replace("''", "'"), fields)


def _filters(filters: list[JsonObject] | None) -> Filters:
    applied = [it for it in filters or () if it.get("filter") or it.get("howCreated") in ("Drillthrough", 5)]
    return Filters(list(_fields(applied, {})), list(_fields(filters, {})))


def _measures(extensions: list[JsonObject] | None) -> dict[str, Measure]:
    tables = (table for it in extensions or () for table in it.get("entities") or ())
    return {
        it["name"].casefold(): measure_of(table["name"], it) for table in tables for it in table.get("measures", ())
    }


def _fields(json: Any, aliases: Mapping[str, str | None]) -> Iterator[Field]:
    """Every field that is named anywhere inside: in a query, a filter, a title or a rule for a colour."""
    if isinstance(json, list):
        for item in json:
            yield from _fields(item, aliases)
    elif isinstance(json, dict):
        if isinstance(json.get("From"), list):
            aliases = {**aliases, **{it["Name"]: it.get("Entity") for it in json["From"]}}
        for key, value in json.items():
            if key in ("Column", "Measure", "PropertyVariationSource") and (table := _table(value, aliases)):
                yield Field("Measure" if key == "Measure" else "Column", table, str(value["Property"]))
            elif key == "HierarchyLevel" and (table := _table(dig(value, "Expression.Hierarchy"), aliases)):
                yield Field(key, table, str(value["Level"]), str(value["Expression"]["Hierarchy"]["Hierarchy"]))
            elif key != "selector" and isinstance(value, list | dict):  # A selector outlives the field that it styles.
                yield from _fields(value, aliases)


def _table(json: Any, aliases: Mapping[str, str | None]) -> str | None:
    """None for a subquery, whose own fields are found inside it. An alias that is not declared matches no table."""
    source = dig(json, "Expression.SourceRef") or {}
    table = source.get("Entity") or (aliases.get(source["Source"], "?") if "Source" in source else None)
    return table and str(table)
