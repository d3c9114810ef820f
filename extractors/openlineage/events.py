"""What one event says. Its SQL, source code, error messages and other facets are never looked at."""

import json
import marshal
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from meteor_tasks.extractors.openlineage.names import Name, job_name
from meteor_tasks.plugin.catalogs import JsonObject, map_in, maps_in, text_in

_TYPES = ("START", "RUNNING", "COMPLETE", "ABORT", "FAIL", "OTHER")
#: These indirect uses decide a column's value, as in a CASE. The others decide which rows there are.
_DECIDE_VALUES = ("CONDITIONAL", "WINDOW")
#: Their column lineage has the joins and filters too, once it has `transformations`.
_TELL_ALL_USES = ("SPARK", "HIVE")
_SURROGATE = re.compile("[\ud800-\udfff]")


class BadEvent(Exception):
    """Why a value is no event."""


class Use(NamedTuple):
    """One use of an input's column."""

    input: Name
    column: str
    output: Name
    #: The output's column. Empty where the use decides rows.
    made: str = ""
    #: Whether it is only counted or tested.
    is_counted: bool = False


class Lineage(NamedTuple):
    inputs: frozenset[Name] = frozenset()
    outputs: frozenset[Name] = frozenset()
    uses: frozenset[Use] = frozenset()
    #: The outputs for which `uses` is complete.
    traced: frozenset[Name] = frozenset()
    dropped: frozenset[Name] = frozenset()


@dataclass
class Event:
    job: Name
    #: Empty for an event that describes a job and no run.
    run: str
    #: The run of the application or DAG that this run is part of, and its job.
    parent_run: str
    parent_job: Name | None
    type: str
    time: datetime
    lineage: Lineage
    #: Whether the producer says that it could not work out all the lineage.
    has_errors: bool
    #: The job's facets that go into its record.
    about: JsonObject
    #: The tables that the datasets are the files of.
    symlinks: list[tuple[Name, Name]] = field(default_factory=list)


def read_event(value: Any) -> Event | None:
    """None for an event about a dataset alone."""
    body = map_in(value)
    if "job" not in body and "dataset" in body:
        return None
    job, run = map_in(body.get("job")), map_in(body.get("run"))
    job_type, parent = _facet(job, "jobType"), _facet(run, "parent")
    is_spark = job_type.get("integration") == "SPARK" or "/integration/spark" in text_in(body.get("producer"))
    name = job_name(_name(job, "job"), is_spark)
    if "run" in body and not text_in(run.get("runId")):
        raise BadEvent("its run has no runId")
    type = (text_in(body.get("eventType")).strip().upper() or "OTHER") if run else "COMPLETE"
    if type not in _TYPES:
        raise BadEvent(f"its eventType is none of {', '.join(_TYPES)}")
    inputs, outputs = _datasets(body, "inputs"), _datasets(body, "outputs")
    about = {key: facet for key in ("jobType", "documentation", "ownership", "tags") if (facet := _facet(job, key))}
    if _SURROGATE.search(json.dumps(about, ensure_ascii=False)):
        raise BadEvent("its job's facets are not valid text")
    return Event(
        name,
        text_in(run.get("runId")),
        text_in(map_in(parent.get("run")).get("runId")),
        job_name(_name(map_in(parent["job"]), "parent"), is_spark) if parent.get("job") else None,
        type,
        _time(body.get("eventTime")),
        _lineage(job, inputs, outputs, is_spark or job_type.get("integration") in _TELL_ALL_USES),
        bool(_facet(run, "extractionError").get("failedTasks")),
        about,
        [
            (_name(dataset), _name(other))
            for dataset in inputs + outputs
            for other in maps_in(_facet(dataset, "symlinks").get("identifiers"))
            if other.get("type") == "TABLE"
        ],
    )


def _lineage(job: JsonObject, inputs: list[JsonObject], outputs: list[JsonObject], tells_all: bool) -> Lineage:
    """Most events of a job repeat its lineage, so each version of it is worked out once."""
    sides = (
        [{key: it.get(key) for key in ("namespace", "name", "facets")} for it in side] for side in (inputs, outputs)
    )
    # Version 2 of this format gives equal bytes for equal JSON, and takes any text.
    return _unpacked_lineage(marshal.dumps([_facet(job, "lineage"), *sides, tells_all], 2))


@lru_cache(512)
def _unpacked_lineage(packed: bytes) -> Lineage:
    of_job, inputs, outputs, tells_all = marshal.loads(packed)
    read, uses, traced = set(map(_name, inputs)), set[Use](), set[Name]()
    dropped = {_name(it) for it in outputs if _facet(it, "lifecycleStateChange").get("lifecycleStateChange") == "DROP"}
    entries = maps_in(of_job.get("entries"))
    stated = {_name(it): facet for it in outputs if (facet := _facet(it, "lineage"))}
    stated |= {_name(it): it for it in entries if it.get("type") == "DATASET"}
    for facet in (*stated.values(), *entries):
        read.update(_name(it) for it in maps_in(facet.get("inputs")) if it.get("type") != "JOB")
    for name, facet in stated.items():
        uses.update(_uses(name, facet, "inputs", "inputs"))
    for output in (it for it in outputs if _name(it) not in stated):
        facet = _facet(output, "columnLineage")
        uses.update(_uses(_name(output), facet, "inputFields", "dataset"))
        if _is_complete(output, facet) and (tells_all or "dataset" in facet):
            traced.add(_name(output))
    read.update(use.input for use in uses)
    written = {*map(_name, outputs), *stated} - dropped
    return Lineage(frozenset(read), frozenset(written), frozenset(uses), frozenset(traced), frozenset(dropped))


def _uses(output: Name, facet: JsonObject, of_a_field: str, of_all: str) -> Iterator[Use]:
    """The `lineage` and `columnLineage` facets differ in the keys of their lists."""
    for source in maps_in(facet.get(of_all)):
        if source.get("field"):
            yield Use(_name(source), _text(source["field"]), output)
    for made, sources in map_in(facet.get("fields")).items():
        for source in (it for it in maps_in(map_in(sources).get(of_a_field)) if it.get("field")):
            use = Use(_name(source), _text(source["field"]), output, _text(made))
            for how in maps_in(source.get("transformations")) or [{}]:
                if how.get("type") != "INDIRECT":
                    yield use._replace(is_counted=how.get("subtype") == "AGGREGATION" and bool(how.get("masking")))
                else:
                    yield (
                        use._replace(is_counted=True) if how.get("subtype") in _DECIDE_VALUES else use._replace(made="")
                    )


def _is_complete(output: JsonObject, facet: JsonObject) -> bool:
    """A producer leaves out a column that it cannot trace. An old one gives no `transformations`, and no filters."""
    traced = {name: maps_in(map_in(it).get("inputFields")) for name, it in map_in(facet.get("fields")).items()}
    columns = [text_in(it.get("name")) for it in maps_in(_facet(output, "schema").get("fields"))]
    is_new = all(source.get("transformations") for sources in traced.values() for source in sources)
    return bool(columns) and is_new and all(traced.get(name) for name in columns)


def _datasets(body: JsonObject, key: str) -> list[JsonObject]:
    if not isinstance(datasets := body.get(key) or [], list):
        raise BadEvent(f"its {key} are not a list")
    return list(map(map_in, datasets))


def _facet(holder: JsonObject, name: str) -> JsonObject:
    return map_in(map_in(holder.get("facets")).get(name))


def _name(named: JsonObject, what: str = "dataset") -> Name:
    if not named.get("name") or named.get("namespace") is None:
        raise BadEvent(f"it lacks the namespace or the name of a {what}")
    return Name(_text(named["namespace"]), _text(named["name"]))


def _text(value: object) -> str:
    if not isinstance(value, str) or _SURROGATE.search(value):
        raise BadEvent("a name in it is not text")
    return value


def _time(value: object) -> datetime:
    try:
        time = datetime.fromisoformat(text_in(value))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise BadEvent("its eventTime is not a time in ISO 8601") from None
