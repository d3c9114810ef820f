"""The record of a project's report: which tables, columns and measures each of its visuals uses."""

from collections.abc import Iterable

from meteor_tasks.extractors.powerbi.names import Names
from meteor_tasks.extractors.powerbi.reports import Field, Report, Visual
from meteor_tasks.plugin import Context, Edge, Record, dotted, present
from meteor_tasks.plugin.dashboards import Used
from meteor_tasks.plugin.http import JsonObject


def report_record(ctx: Context, id: str, name: str, report: Report, model: str | None, names: Names | None) -> Record:
    """`model` is the URN of its semantic model. Without `names`, that model was not read."""
    urn, charts, total = ctx.urn("report", id), [], Used(is_whole=names is not None)
    unread = [ctx.urn("visual", dotted(id, page.id, it)) for page in report.pages for it in page.unread]
    for page in report.pages:
        shared = _used(names, report, [*report.filters.applied, *page.filters.applied])
        on_page = _used(names, report, [*report.filters.offered, *page.filters.offered])
        for visual in (it for it in page.visuals if it.fields):
            used = _used(names, report, visual.fields)
            used.add(shared)
            on_page.add(_joined(names, used))
            chart: JsonObject = {"urn": ctx.urn("visual", dotted(id, page.id, visual.id)), "name": _title(visual)}
            chart |= {"dashboard_urn": urn, "source": ctx.service, "page": page.name, "type": visual.type}
            chart |= {} if used.is_whole else {"unknown": ["lineage"]}
            reads = {"upstreams": sorted(used.urns), "uses": used.uses}
            charts.append(chart | (reads if names else present(upstreams=model and [model])))
        # A slicer or a click filters the page's other visuals, through the relationships between their tables.
        total.add(_joined(names, on_page))
    uses = total.uses
    edges = [Edge("derived_from", urn, it, {"uses": uses[it]} if it in uses else {}) for it in sorted(total.urns)]
    edges += [Edge("derived_from", urn, model, {"uses": []} if names else {})] if model else []
    record = ctx.record(urn, "report", name, {"charts": charts} | present(hidden_charts=unread), edges)
    if names and not total.is_whole:
        ctx.warn(f"the report {id} names a field that its semantic model does not have")
    if unread or not total.is_whole:
        record.mark_unknown("lineage")
    return record.mark_unknown("column_lineage") if total.doubtful or not names else record


def _used(names: Names | None, report: Report, fields: Iterable[Field]) -> Used:
    used = Used()
    if not names:
        return used
    for field in fields:
        table, name = names.model.tables.get(field.table.casefold()), field.name.casefold()
        if field.kind == "Measure" and (own := report.measures.get(name)):
            used.add(names.used_by(own.formula or "", own.table, own=report.measures))
        elif field.kind == "Measure" and (measure := names.measure(name)):
            used.values.add(measure)
        else:
            if table and field.hierarchy:
                name = table.levels.get((field.hierarchy.casefold(), name), "").casefold()
            column = table.columns.get(name) if table else None
            both = (column.name, column.sort_by) if column else ()
            used.values.update(filter(None, (names.column(field.table, it) for it in both)))
            used.is_whole &= column is not None
    return used


def _joined(names: Names | None, used: Used) -> Used:
    used.counted |= names.keys_between(used.urns) if names else set()
    return used


def _title(visual: Visual) -> str:
    """Power BI too makes a title of the fields' names."""
    return visual.title or f"{visual.type} of {', '.join(dict.fromkeys(it.name for it in visual.fields[:3]))}"
