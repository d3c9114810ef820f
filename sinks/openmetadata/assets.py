"""Turns a record into the entities that OpenMetadata should hold for it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from meteor_tasks.plugin import Context, Record, present
from meteor_tasks.plugin.catalogs import (
    STATED,
    JsonObject,
    TypedColumn,
    Urn,
    charts_of,
    columns_of,
    flow_of,
    glossary_of,
    keys_on,
    kind_of,
    map_in,
    maps_in,
    owners_of,
    parse_urn,
    require_clear_name,
    sql_of,
    tags_in,
    terms_of,
    text_in,
    texts_in,
    title_of,
    url_of,
)
from meteor_tasks.sinks.openmetadata.api import Api
from meteor_tasks.sinks.openmetadata.columns import index_type, table_type, topic_type
from meteor_tasks.sinks.openmetadata.history import History
from meteor_tasks.sinks.openmetadata.names import (
    CHART,
    CLASSIFICATION,
    DASHBOARD,
    GLOSSARY,
    GLOSSARY_NAME,
    INDEX,
    PIPELINE,
    PROCEDURE,
    TABLE,
    TAG,
    TERM,
    TOPIC,
    Namer,
    Place,
    child_fqn,
    escaped,
    spelt,
)
from meteor_tasks.sinks.openmetadata.tables import DIGEST_LENGTH, constraint_id, constraint_of

#: Where OpenMetadata's connectors keep the tags of these tools. Other tags go under `Meteor`.
_CLASSIFICATIONS = {"dbt": "dbtTags", "airflow": "AirflowTags"}
_TABLE_TYPES = {
    "view": "View",
    "materialized_view": "MaterializedView",
    "foreign_table": "Foreign",
    "external": "External",
    "external_table": "External",
    "partitioned_table": "Partitioned",
    "dynamic_table": "Dynamic",
}
_LANGUAGES = {"python": "Python", "plpython3u": "Python", "java": "Java", "javascript": "JavaScript", "c": "External"}
_MAX_FIELD_NAME = 128
#: A digest starts with these to tell a later run that the entity is a chart with a record of its own, or that it has
#: lineage that people stated.
ALONE, HAS_STATED = "*", "~"


class ForeignKey(NamedTuple):
    target: Place
    constraint: JsonObject


class State(NamedTuple):
    """Enough of a stored entity to tell whether it must be written. `State()` matches no asset."""

    digest: str = ""
    has_sql: bool = False
    constraints: frozenset[object] = frozenset()

    @classmethod
    def of(cls, entity: JsonObject) -> "State":
        constraints = frozenset(map(constraint_id, maps_in(entity.get("tableConstraints"))))
        return cls(entity.get("sourceHash", "")[:DIGEST_LENGTH], bool(entity.get("schemaDefinition")), constraints)


@dataclass
class Asset:
    place: Place
    #: The request that creates it.
    body: JsonObject
    #: The classification of the tags that this record manages.
    classification: str
    #: Which of `columns`, `charts` and `owners` the record marks as unknown. Nothing may be removed from these.
    unknown: set[str] = field(default_factory=set)
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    charts: list["Asset"] = field(default_factory=list)
    #: What its digest starts with.
    marks: str = ""
    #: The URN of its record, if that names no input at all.
    without_inputs: str = ""
    #: Whether the store found it as it is wanted, with all its foreign keys.
    was_held: bool = False

    def add_digest(self) -> None:
        """Adds the digest by which a later run sees that it has nothing to write."""
        keys = [key.constraint for key in self.foreign_keys]
        text = orjson.dumps([self.body, sorted(self.unknown), keys])
        self.body["sourceHash"] = (self.marks + hashlib.sha256(text).hexdigest())[:DIGEST_LENGTH]

    def is_held(self, state: "State") -> bool:
        """Whether an entity in this state needs no write. Its digest can outlive its SQL and its keys."""
        ours = State.of(self.body)
        keys = ours.constraints | {constraint_id(key.constraint) for key in self.foreign_keys}
        return state.digest == ours.digest and state.has_sql >= ours.has_sql and state.constraints >= keys


def classification_of(urn: Urn) -> str:
    return _CLASSIFICATIONS.get(urn.service, "Meteor")


class Builder:
    """Creates the tags and terms that a record needs, and looks up its owners."""

    def __init__(self, ctx: Context, api: Api, namer: Namer, record: Record, urn: Urn) -> None:
        self._ctx, self._api, self._namer, self._record, self._urn = ctx, api, namer, record, urn
        self._properties, self._terms = record.entity.properties, terms_of(record.entity)

    def asset(self, place: Place) -> Asset:
        require_clear_name(self._record.entity, self._urn)
        asset = Asset(place, {**place.creation(), **self.about()}, classification_of(self._urn))
        if "columns" in self._record.unknown or "columns" not in self._properties:
            asset.unknown.add("columns")
        if "owners" in self._record.unknown or ("owners" not in asset.body and owners_of(self._record)):
            asset.unknown.add("owners")
        details = {
            TABLE: self._table,
            PROCEDURE: self._procedure,
            TOPIC: self._topic,
            INDEX: self._index,
            DASHBOARD: self._dashboard,
            CHART: self._lone_chart,
            PIPELINE: self._pipeline,
        }
        if any(edge.source == STATED and edge.type == "derived_from" for edge in self._record.edges):
            asset.marks = HAS_STATED
        elif (flow := flow_of(self._record)).is_whole and not flow.inputs:
            asset.without_inputs = self._record.entity.urn
        asset.body |= details[place.kind](asset)
        for each in (*asset.charts, asset):
            each.add_digest()
        return asset

    def about(self) -> JsonObject:
        self._ctx.warn_count(
            "labels were skipped: OpenMetadata does not support them", len(map_in(self._properties.get("labels")))
        )
        description = self._record.entity.description or text_in(self._properties.get("doc"))
        labels = self._labels(tags_in(self._properties), self._terms.get(None, []))
        return present(description=description, tags=labels, owners=self._owners())

    def columns(self, typed: Callable[[TypedColumn, str], JsonObject] = table_type) -> list[JsonObject]:
        def build(columns: list[TypedColumn]) -> list[JsonObject]:
            built: dict[str, JsonObject] = {}
            for column in columns:
                name = spelt(self._urn, column.name) or " "
                if name in built or (typed is topic_type and len(name) > _MAX_FIELD_NAME):
                    self._ctx.warn_count(
                        "columns were left out: OpenMetadata refuses a name that is repeated or too long"
                    )
                    continue
                built[name] = {"name": name, **typed(column, self._urn.service)} | present(
                    description=column.description,
                    tags=self._labels(column.tags, self._terms.get(column.path, [])),
                    children=column.children and build(column.children),
                )
                if typed is table_type and column.path == column.name:
                    built[name] |= {"constraint": "NULL" if column.nullable else "NOT_NULL"}
                    built[name] |= {"ordinalPosition": len(built)}
            return list(built.values())

        return build(columns_of(self._record.entity))

    def _title_and_url(self) -> JsonObject:
        return present(displayName=title_of(self._record.entity), sourceUrl=url_of(self._properties))

    def _owners(self) -> list[JsonObject]:
        """An entity may have several users, or one team."""
        wanted = [self._api.owner(owner) for owner in owners_of(self._record)]
        found = list({it["id"]: it for it in wanted if it}.values())
        owners = [it for it in found if it["type"] == "user"] or found[:1]
        self._ctx.warn_count("owners were left out: OpenMetadata has no such user or group team", wanted.count(None))
        self._ctx.warn_count("teams were left out as owners: a team must be the only owner", len(found) - len(owners))
        return owners

    def _labels(self, tags: list[str], terms: list[str]) -> list[JsonObject]:
        if not (tags or terms):
            return []
        places = [Place(TAG, escaped(tag), Place(CLASSIFICATION, classification_of(self._urn))) for tag in tags]
        for place in places:
            self._api.ensure(place)
        sources = {it.fqn: "Classification" for it in places} | {self._term(it).fqn: "Glossary" for it in terms}
        how = {"labelType": "Automated", "state": "Confirmed"}
        return [{"tagFQN": fqn, "source": source, **how} for fqn, source in sources.items()]

    def _term(self, name: str) -> Place:
        """Creates the term, or replaces its description unless a person wrote that."""
        place, text = Place(TERM, escaped(name), Place(GLOSSARY, GLOSSARY_NAME)), glossary_of(self._record.entity)[name]

        def define() -> None:
            self._api.ensure(place, **present(description=text))
            held = text and self._api.read(place)
            if held and History(self._api, TERM, held).may_replace(lambda it: it.get("description"), text):
                self._api.patch(TERM, held, held | {"description": text})

        self._api.memo.get((place, text), define)
        return place

    def _table(self, asset: Asset) -> JsonObject:
        columns = {column["name"]: column for column in self.columns()}
        constraints: list[JsonObject] = []
        unique = [it for it in maps_in(self._properties.get("indexes")) if it.get("unique") and not it.get("where")]
        primary = self._properties.get("primary_key")
        keys = [("UNIQUE", it.get("columns")) for it in unique if it.get("columns") != primary]
        for kind, listed in (*keys, ("PRIMARY_KEY", primary)):
            # An index may be on an expression, which is no column.
            if (names := [spelt(self._urn, name) for name in texts_in(listed)]) and columns.keys() >= set(names):
                if len(names) == 1:
                    columns[names[0]]["constraint"] = kind
                elif (constraint := constraint_of(kind, names)) not in constraints:
                    constraints.append(constraint)
        asset.foreign_keys = foreign_keys(self._namer, self._record, self._urn)
        kind = kind_of(self._properties)
        table = {"tableType": _TABLE_TYPES.get(kind, "Iceberg" if self._urn.service == "iceberg" else "Regular")}
        optional = present(tableConstraints=constraints, schemaDefinition=sql_of(self._properties))
        return {**table, "columns": list(columns.values()), **optional}

    def _procedure(self, asset: Asset) -> JsonObject:
        language = _LANGUAGES.get(str(self._properties.get("language")).lower(), "SQL")
        return {
            "storedProcedureCode": present(language=language, code=sql_of(self._properties)),
            "storedProcedureType": "Function" if kind_of(self._properties) == "function" else "StoredProcedure",
        }

    def _topic(self, asset: Asset) -> JsonObject:
        def number(key: str) -> int:
            text = str(self._properties.get(key))
            return int(text) if text.isdecimal() else 0

        if "columns" not in self._record.unknown and "schema" in self._properties:
            asset.unknown.discard("columns")
        fields = self.columns(topic_type)
        return {"partitions": number("number_of_partitions") or 1} | present(
            replicationFactor=number("replication_factor"),
            retentionTime=number("retention_ms"),
            messageSchema=fields and {"schemaFields": fields},
        )

    def _index(self, asset: Asset) -> JsonObject:
        return {"fields": self.columns(index_type)}

    def _dashboard(self, asset: Asset) -> JsonObject:
        charts: dict[str, Asset] = {}
        for chart in charts_of(self._properties):
            if not (id := chart.id):
                self._ctx.warn_count("charts were left out, since they have no id")
                continue
            # Grafana's panel ids are unique only within a dashboard.
            name = f"{self._urn.id}_{id.rpartition('.')[2]}" if self._urn.service == "grafana" else id
            place = Place(CHART, escaped(name), asset.place.parent)
            body = place.creation() | present(
                displayName=chart.name, description=chart.description, sourceUrl=chart.url
            )
            charts[place.fqn] = Asset(place, body, asset.classification, {"owners"})
        asset.charts = list(charts.values())
        if self._properties.get("hidden_charts"):
            asset.unknown.add("charts")
        return {"charts": list(charts), **self._title_and_url()}

    def _lone_chart(self, asset: Asset) -> JsonObject:
        asset.marks += ALONE
        return self._title_and_url()

    def _pipeline(self, asset: Asset) -> JsonObject:
        tasks = [
            {"name": escaped(str(task["id"])), "downstreamTasks": list(map(escaped, texts_in(task.get("downstream"))))}
            | present(displayName=text_in(task.get("name")), taskType=text_in(task.get("operator")))
            for task in maps_in(self._properties.get("tasks"))
            if task.get("id")
        ]
        state = "Inactive" if self._properties.get("paused") else "Active"
        return {"tasks": tasks, **self._title_and_url()} | present(
            scheduleInterval=text_in(self._properties.get("schedule")), state="paused" in self._properties and state
        )


def foreign_keys(namer: Namer, record: Record, urn: Urn) -> list[ForeignKey]:
    keys: list[ForeignKey] = []
    for edge in record.edges:
        target = parse_urn(edge.target_urn) if edge.type == "references" else None
        if target and (place := namer.place(target)) and place.kind == TABLE:
            for key in keys_on(edge.properties):
                referred = [child_fqn(place.fqn, spelt(target, name)) for name in key.target_columns]
                columns = [spelt(urn, name) for name in key.columns]
                constraint = constraint_of("FOREIGN_KEY", columns, referred)
                if columns and referred and ForeignKey(place, constraint) not in keys:
                    keys.append(ForeignKey(place, constraint))
    return keys
