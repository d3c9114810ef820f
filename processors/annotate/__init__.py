from typing import Any

from marshmallow import fields

from meteor_tasks.plugin import BaseConfig, Context, Edge, Processor, Record, YamlFile
from meteor_tasks.plugin.catalogs import (
    STATED,
    JsonObject,
    Names,
    Patterns,
    Role,
    flat_columns,
    is_any_of,
    is_glob,
    is_view,
    map_in,
    owner_at,
    owners_of,
    role_of,
    tags_in,
    texts_in,
)
from meteor_tasks.processors.annotate.edges import copy_edge, owner_edge
from meteor_tasks.processors.annotate.entries import Entry, check_terms
from meteor_tasks.processors.annotate.unmatched import Unmatched


class Annotate(Processor):
    """Adds what people know, from a YAML file that they keep in git: owners, descriptions, tags, terms and lineage.

    ```yaml
    - match: dwh.ops.*
      owners: [growth@example.com]
    - match: dwh.ops.mailing
      description: Who gets the newsletter
      tags: [gold]
      columns:
        addr: {description: Where it is sent, terms: [Subscriber], remove_tags: [pii.address]}
    - match: dwh.fivetran_crm.*
      copy_of: {service: mariadb, scope: crm, database: crm}
    - match: dwh.ops.report
      derived_from: ["urn:postgres:app:table:shop.orders"]
    - term: Subscriber
      description: Someone who has confirmed their address.
    ```

    `meteor lint` checks the file, and gives the line of each problem. The file is read where the run starts, so workers
    need no copy, and beat reads it again when it changes. An `incremental` run sends the records that an edit changes.
    Deleting an entry takes back what it added.

    ### Entries

    `match` is a name or a glob, as in `include`: `mailing`, `ops.mailing`, `dwh.mailing` and `dwh.*.mail*` all match
    one table. It may also be a URN, or a glob of URNs such as `urn:metabase:bi:*`. Letter case matters. A dbt node is
    matched by its own name and by its table's. Users and teams are not annotated.

    All the entries that match apply, from the top down, so put the general ones first.

    | Key | Meaning | A later entry |
    |---|---|---|
    | `description` | Replaces the source's. | replaces it |
    | `owners` | Each an address, a name, `team:NAME` or a URN. The source's owners stay. | replaces them |
    | `tags` | Added to the source's. | adds |
    | `remove_tags` | Takes tags off, and stops their being inherited here. `PII` takes `pii.email` too. | adds |
    | `terms` | Terms of the glossary. An entry with `term` must define each one. | adds |
    | `columns` | By name, or a path such as `address.city`: `description`, `tags`, `remove_tags`, `terms`. | as above |
    | `derived_from` | The URNs of what it reads, where no extractor can see that. | adds |
    | `copy_of` | Where a replication tool copies it from. | replaces it |

    ### Copies

    `copy_of` links each table and its columns to those of the same names in another database. A glob skips views.

    | Key | Meaning |
    |---|---|
    | `service`, `scope` | As in the original's URN. BigQuery needs no scope. |
    | `database`, `schema` | Where the original lies. `schema` may be left out where it is the service's default. |
    | `tables`, `columns` | Maps from the copy's names to the original's. A name with no value has no original. |

    Columns that Fivetran, Airbyte, Stitch, dlt and PeerDB add, such as `_fivetran_synced`, are left out.

    Names may differ in case and underscores, as `order_items` does from `OrderItems`. This processor cannot see the
    original, so it writes the copy's names, and marks the edge with `loose_names`. Questions and the `openmetadata`
    sink then match them to the original's. Other sinks take them as they are, so give those the maps.

    ### Entries that match nothing

    A complete run warns once of each entry or column that matched nothing, with its line. One file can serve many
    recipes, so a run speaks only of the entries that are about its own source:

    - a name that starts with a database or schema that the run read;
    - a URN of the run's service and scope, unless it is in another database;
    - a name without a dot, if the run read tables. In a shared file, qualify tables and give dashboards by URN.

    Set `shared: false` to hear of every entry, even one whose database is misspelt.
    """

    keeps_urns = True
    tags = ("transform",)
    tested_against = "records in memory, and runs on a fleet"

    class Config(BaseConfig):
        path = YamlFile(
            fields.List(fields.Nested(Entry), validate=check_terms),
            required=True,
            metadata={"doc": "The file of entries.", "example": "recipes/data/annotations.yaml"},
        )
        shared = fields.Boolean(load_default=True, metadata={"doc": "False if the file serves only this recipe."})

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._entries: list[JsonObject] = config["path"].value or []
        self._glossary = {entry["term"]: entry.get("description", "") for entry in self._entries if "term" in entry}
        patterns = {number: entry["match"] for number, entry in enumerate(self._entries) if "match" in entry}
        self._numbers, self._patterns = list(patterns), Patterns(patterns.values())
        self._unmatched = Unmatched(config["path"], patterns, reports_all=not config["shared"])

    def process(self, ctx: Context, record: Record) -> Record:
        if not self._entries:
            ctx.suspect(self.config["path"].name, f"{self.config['path'].name} has no entries, so nothing was added")
        if (role := role_of(record.entity.source, record.entity.type)) in ("person", "team"):
            return record
        names = Names.of(record.entity)
        numbers = [self._numbers[found] for found in self._patterns.matching(names)]
        self._unmatched.saw(ctx, names, role, numbers)
        if numbers:
            for number in numbers:
                self._describe(ctx, record, role, number)
            self._add_owners(record, numbers)
            self._add_lineage(ctx, record, role, numbers)
        return record

    def _describe(self, ctx: Context, record: Record, role: Role, number: int) -> None:
        entity, entry = record.entity, self._entries[number]
        entity.description = entry.get("description", entity.description)
        self._label(entity.properties, entry, entity.properties)
        columns = dict(flat_columns(entity.properties)) if "columns" in entry else {}
        for path, said in entry.get("columns", {}).items():
            if column := columns.get(path):
                column |= {"description": said["description"]} if "description" in said else {}
                self._label(column, said, entity.properties)
            if column or _has_all_columns(record, role):
                self._unmatched.looked_for(ctx, number, "columns", path, is_found=bool(column))

    def _label(self, labelled: JsonObject, said: JsonObject, properties: JsonObject) -> None:
        """Sets the tags and terms of a column, or of the entity whose `properties` these are."""
        if "tags" in said or "remove_tags" in said:
            added, taken = said.get("tags", []), said.get("remove_tags", [])
            _put(labelled, "tags", [tag for tag in tags_in(labelled) if not is_any_of(tag, taken)] + added)
            removed = texts_in(labelled.get("removed_tags")) + taken
            _put(labelled, "removed_tags", [tag for tag in removed if tag.lower() not in map(str.lower, added)])
        if terms := said.get("terms"):
            _put(labelled, "terms", texts_in(labelled.get("terms")) + terms)
            properties["glossary"] = map_in(properties.get("glossary")) | {term: self._glossary[term] for term in terms}

    def _add_owners(self, record: Record, numbers: list[int]) -> None:
        if (number := self._last_with("owners", numbers)) is None:
            return
        known = owners_of(record)
        edges = (owner_edge(record, owner) for owner in dict.fromkeys(self._entries[number]["owners"]))
        record.edges.extend(edge for edge in edges if owner_at(edge.target_urn, edge.properties) not in known)

    def _add_lineage(self, ctx: Context, record: Record, role: Role, numbers: list[int]) -> None:
        # A dbt source's `derived_from` edge says which table it describes, so it must get no other.
        if role == "table_source":
            return
        own, number = record.entity.urn, self._last_with("copy_of", numbers)
        edges = [self._copy_edge(ctx, record, number)] if number is not None and role == "dataset" else []
        inputs = (urn for each in numbers for urn in self._entries[each].get("derived_from", ()))
        edges += [Edge("derived_from", own, urn, source=STATED) for urn in inputs]
        for edge in filter(None, edges):
            if edge.target_urn not in (own, *(it.target_urn for it in record.edges if it.type == "derived_from")):
                record.edges.append(edge)

    def _copy_edge(self, ctx: Context, record: Record, number: int) -> Edge | None:
        entity, entry = record.entity, self._entries[number]
        copy = entry["copy_of"]
        had = {"tables": {entity.name}, "columns": dict(flat_columns(entity.properties)) if copy["columns"] else ()}
        for key, names in had.items():
            for name in copy[key]:
                self._unmatched.looked_for(ctx, number, "copy_of", key, name, is_found=name in names)
        is_skipped = is_view(entity) and is_glob(entry["match"]) and entity.name not in copy["tables"]
        return None if is_skipped else copy_edge(record, copy)

    def _last_with(self, key: str, numbers: list[int]) -> int | None:
        return next((number for number in reversed(numbers) if key in self._entries[number]), None)


def _has_all_columns(record: Record, role: Role) -> bool:
    """A dbt node lists only those that its project documents."""
    return role not in ("table_model", "table_source") and "columns" not in record.unknown


def _put(holder: JsonObject, key: str, names: list[str]) -> None:
    if names:
        holder[key] = list(dict.fromkeys(names))
    else:
        holder.pop(key, None)
