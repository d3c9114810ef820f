"""The record of a published data source."""

import re
from collections.abc import Callable

from meteor_tasks.extractors.tableau.datasources import DataSource
from meteor_tasks.extractors.tableau.tables import link_tables
from meteor_tasks.plugin import Record, present
from meteor_tasks.plugin.dashboards import Inputs, Reading, Used, by_urn
from meteor_tasks.plugin.http import JsonObject

# A backslash may or may not escape the quote that follows it, so such a text takes the rest of the formula with it.
_TOKEN = re.compile(
    r"""(?P<name>\[(?:[^]]|\]\])*+\]|[^\W\d]\w*)
    |(?P<comment>//[^\r\n]*|/\*.*?(?:\*/|\Z))
    |(?P<quote>["'])(?:(?!\\?(?P=quote)).|(?P=quote){2})*+(?:(?P=quote)|.*)
    |\#[^#]*\#?
    |\.?\d[\d.]*(?:e[-+]?\d+)?""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def datasource_record(
    reading: Reading, source: DataSource, properties: JsonObject, collects: Callable[[JsonObject], bool]
) -> Record:
    ctx, about, by_name = reading.ctx, source.about, dict[str, list[str]]()
    for id, field in source.fields.items():
        if name := column_name(field):
            by_name.setdefault(name, []).append(id)
    by_name = dict(sorted(by_name.items()))
    queries = [it.about["query"] for it in source.queries.values() if it.about["query"]]
    # Tableau runs the whole of the SQL, whichever fields a sheet asks for.
    is_derived = bool(queries) and not source.reads.doubtful
    properties = properties | present(
        certified=about["isCertified"],
        kind=is_derived and "derived_table",
        columns=[_column(source, name, source.fields[ids[0]]) for name, ids in by_name.items()],
        sql="\n;\n".join(queries),
    )
    record = ctx.record(reading.urn, "datasource", about["name"], properties, [], about["description"])
    _inputs(reading, source, by_name, collects).add_to(record)
    named = by_urn(source.reads.counted)
    for edge in record.edges:
        if not reading.wants_columns:
            edge.properties = {}
        elif is_derived:
            unnamed = set(edge.properties.get("uses", ())).difference(named.get(edge.target_urn, ()))
            edge.properties |= present(unnamed=sorted(unnamed))
    if "lineage" in record.unknown:
        ctx.warn_count("data sources may read more tables than were found")
    elif record.unknown:
        ctx.warn_count("data sources may use more columns than were found, as those that join their tables")
    return record


def column_name(field: JsonObject) -> str | None:
    """None for the field that stands for a whole table, as in a count of its rows."""
    return None if field.get("dataType") == "TABLE" else field["name"]


def without_values(formula: str) -> str:
    """With no comment, and `?` for each text, date and number, since those may be row data."""
    lines = _TOKEN.sub(lambda it: it["name"] or (" " if it["comment"] else "?"), formula).splitlines()
    return "\n".join(line.rstrip() for line in lines if line.strip()).strip()


def _inputs(
    reading: Reading, source: DataSource, by_name: dict[str, list[str]], collects: Callable[[JsonObject], bool]
) -> Inputs:
    inputs, about = Inputs(), source.about
    # Tableau does not say what it takes of another data source, or of the tables behind that one.
    others = {reading.ctx.urn("datasource", it["id"]) for it in about["upstreamDatasources"] if collects(it)}
    linked = link_tables(reading, about["upstreamTables"])
    others |= linked.tables - source.reads.urns
    inputs.read(Used(tables=others | source.reads.urns, is_whole=source.reads.is_whole and linked.is_whole))
    if reading.wants_columns:
        inputs.read(Used(doubtful=others))
        inputs.read(source.reads)
        inputs.read(source.made_from(source.filters), decides_rows=True)
        for sql in source.queries.values():
            inputs.read(Used(sql.columns.deciding), decides_rows=True)
        for name, ids in by_name.items():
            inputs.make(name, source.made_from(ids))
    return inputs


def _column(source: DataSource, name: str, field: JsonObject) -> JsonObject:
    own = (source.fields.get(it["id"]) for it in field.get("fields", ()))
    return present(
        name=name,
        data_type=(field.get("dataType") or "").lower(),
        description=field["description"],
        kind=field["__typename"].removesuffix("Field").lower(),
        role=(field.get("role") or "").lower(),
        hidden=field["isHidden"],
        generated=without_values(field.get("formula") or ""),
        generated_from=sorted({it for each in own if each and (it := column_name(each))} - {name}),
    )
