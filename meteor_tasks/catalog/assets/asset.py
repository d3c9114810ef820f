"""An asset is one real thing: a record, with the models and sources that describe it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

import orjson

from meteor_tasks.model.columns import flat_columns, is_any_of, tags_in, terms_in
from meteor_tasks.model.facts import Key, counts_in_stats, keys_on, logins_in
from meteor_tasks.model.record import Entity
from meteor_tasks.model.roles import Role
from meteor_tasks.model.values import JsonObject, map_in, text_in, texts_in


class Member(NamedTuple):
    """One stored record, without its entity's JSON. tables.sql explains the fields."""

    id: int
    urn: str
    describes: str | None
    type: str
    source: str
    scope: str
    role: Role
    kind: str
    name: str
    database: str
    schema: str
    unknown: str
    is_part: bool
    recipe: int
    since: int
    profile: str

    @property
    def label(self) -> str:
        """Its name, with its database and schema if it lives in one."""
        if self.database and self.role in ("dataset", "procedure"):
            return ".".join(filter(None, (self.database, self.schema, self.name)))
        return self.name

    @property
    def sort(self) -> str:
        """Such as `postgres view`."""
        return f"{self.source} {(self.type == 'table' and self.kind.replace('_', ' ')) or self.type}".strip()

    @property
    def title(self) -> str:
        """Such as `shop.public.orders (postgres table)`."""
        return f"{self.label} ({self.sort})"

    def leaves_unknown(self, what: str) -> bool:
        return what in self.unknown.split()


@dataclass(slots=True)
class Link:
    """A stored edge."""

    source_urn: str
    type: str
    target_urn: str
    json: str | None
    #: On `owned_by`, the owner's address if the edge tells it.
    email: str | None

    @property
    def properties(self) -> JsonObject:
        """Parsed anew each time: kept, those of a large answer would take most of its memory."""
        return orjson.loads(self.json) if self.json else {}

    @property
    def foreign_keys(self) -> list[Key]:
        """Callers share them, and must not change them."""
        return _keys_in(self.json) if self.json else []


@lru_cache(64)
def _keys_in(json: str) -> list[Key]:
    return keys_on(orjson.loads(json))


class _Outline(NamedTuple):
    """What a walk needs of an asset's columns. It is kept, while the parsed record is too large to keep."""

    names: dict[str, None]
    generated: dict[str, list[str]]
    #: By column. Those of the whole asset are under None.
    removed_tags: dict[str | None, list[str]]


class _Store(Protocol):
    def load_links(self, assets: Iterable["Asset"]) -> None: ...
    @property
    def entity(self) -> Callable[[Member], JsonObject]: ...


class Asset:
    """Its facts are those of all its records. Where they disagree, the table's own record wins, and then its model."""

    def __init__(self, state: _Store, key: str, own: Member | None, describing: list[Member]) -> None:
        self._state = state
        #: The URN of the thing itself, even if only its model was collected.
        self.key = key
        self.members = [own] if own else []
        if describing:
            self.members += sorted(describing, key=lambda it: (it.role != "table_model", it.urn))
        #: The record that names it.
        self.main = self.members[0] if self.members else _placeholder(key)
        self.urn = self.main.urn
        urns = [it.urn for it in self.members]
        self.all_urns = urns if own else [*urns, key]
        self.loaded_links: list[Link] | None = None

    @property
    def is_missing(self) -> bool:
        return not self.members

    @property
    def links(self) -> list[Link]:
        """Every edge that starts or ends at it."""
        if self.loaded_links is None:
            self._state.load_links([self])
        return self.loaded_links or []

    def links_from(self, type: str) -> list[Link]:
        return [link for link in self.links if link.type == type and link.source_urn in self.all_urns]

    def links_to(self, type: str) -> list[Link]:
        return [link for link in self.links if link.type == type and link.target_urn in self.all_urns]

    def member(self, urn: str) -> Member:
        return next((it for it in self.members if it.urn == urn), self.main)

    @property
    def is_view(self) -> bool:
        """Whether its server keeps its definition, and ties that to what it reads."""
        return self.main.role == "dataset" and self.main.kind.endswith("view")

    @property
    def holds_own_rows(self) -> bool:
        """Whether it is a table that keeps its columns, whatever happens to what fills it."""
        is_built = any(it.role == "table_model" for it in self.members)
        return self.main.role == "dataset" and not (
            self.is_view or is_built or self.main.kind in ("foreign_table", "stream")
        )

    def entities(self) -> list[JsonObject]:
        return list(map(self._state.entity, self.members))

    def typed_entities(self) -> list[Entity]:
        """For the model's functions."""
        pairs = zip(self.members, self.entities(), strict=True)
        return [
            Entity(it.urn, it.type, it.name, it.source, "", own["properties"], "", text_in(own.get("update_time")))
            for it, own in pairs
        ]

    def properties(self) -> JsonObject:
        """But for its columns and its lists of tags, which have methods of their own."""
        each = [entity["properties"] for entity in reversed(self.entities())]
        found = {key: value for own in each for key, value in own.items()}
        profile = {key: it for own in each for key, it in map_in(own.get("profile")).items()}
        return found | {"profile": counts_in_stats(profile) | profile}

    def unknown(self) -> list[str]:
        """The table's own record settles its columns, whatever its model knows of them."""
        marks = {
            it for member in self.members for it in member.unknown.split() if it != "columns" or member is self.main
        }
        return sorted(marks)

    def description(self) -> str:
        return next(filter(None, (text_in(entity.get("description")) for entity in self.entities())), "")

    def tags(self) -> list[str]:
        return _tags_of([entity["properties"] for entity in self.entities()])

    def terms(self) -> list[str]:
        return list(dict.fromkeys(term for entity in self.entities() for term in terms_in(entity["properties"])))

    def columns(self) -> dict[str, JsonObject]:
        """By path. A column that a model documents and the table lacks is gone, and is left out."""
        each = [dict(flat_columns(entity["properties"])) for entity in self.entities()]
        found = each[0] if each else {}
        is_whole = bool(found) and not self.main.leaves_unknown("columns")
        for others in each[1:]:
            names = {name.lower(): name for name in found}
            for path, column in others.items():
                if (own := path if path in found else names.get(path.lower())) is not None:
                    found[own] = _joined(found[own], column)
                elif not is_whole:
                    found[path] = column
        return found

    def logins(self, columns: Iterable[str] | None = None) -> list[str] | None:
        """Those that can read any of these columns, by default any at all. None if that is not known."""
        if self.is_missing or (whole := logins_in(self._state.entity(self.main)["properties"])) is None:
            return None
        every = self.columns()
        # A grant is on a column at the top, and covers its fields.
        names = every if columns is None else {it for name in columns for it in (name, name.partition(".")[0])}
        return sorted({*whole, *(login for name in names for login in logins_in(every.get(name, {})) or ())})

    def lacks(self, column: str) -> bool:
        """Whether it is known to have no such column."""
        is_known = bool(self.column_names) and not self.main.leaves_unknown("columns")
        return is_known and self.spelt(column) not in self.column_names

    def refuses(self, column: str, tag: str) -> bool:
        """Whether people have taken the tag off the column, or off the whole asset."""
        removed = self._outline.removed_tags
        return bool(removed) and is_any_of(tag, removed.get(column, []) + removed.get(None, []))

    @property
    def column_names(self) -> dict[str, None]:
        """In their order."""
        return self._outline.names

    @property
    def generated_columns(self) -> dict[str, list[str]]:
        """Each with the columns of its own table that it is computed from."""
        return self._outline.generated

    @cached_property
    def _outline(self) -> _Outline:
        columns = self.columns()
        generated = {name: texts_in(it["generated_from"]) for name, it in columns.items() if "generated_from" in it}
        removed: dict[str | None, list[str]] = {
            name: texts_in(it["removed_tags"]) for name, it in columns.items() if "removed_tags" in it
        }
        if whole := [tag for it in self.entities() for tag in texts_in(it["properties"].get("removed_tags"))]:
            removed[None] = whole
        return _Outline(dict.fromkeys(columns), generated, removed)

    def spelt(self, column: str) -> str:
        """As it spells the column, if it has one of that name in any case."""
        return column if column in self.column_names else self._by_lower_case.get(column.lower(), column)

    @cached_property
    def _by_lower_case(self) -> dict[str, str]:
        return {name.lower(): name for name in reversed(self.column_names)}


def _joined(ours: JsonObject, theirs: JsonObject) -> JsonObject:
    """A model may add words to a column. Its idea of the column's type counts only where there is no other."""
    has_type = ours.get("data_type") or ours.get("full_type")
    column = ({} if has_type else theirs) | ours | {"description": ours.get("description") or theirs.get("description")}
    lists = {
        key: [*dict.fromkeys(texts_in(ours.get(key)) + texts_in(theirs.get(key)))] for key in ("terms", "removed_tags")
    }
    return column | lists | {"tags": _tags_of([ours, theirs])}


def _tags_of(holders: list[JsonObject]) -> list[str]:
    """A tag that people took off one record of an asset is taken off the others too."""
    tags = []
    for holder in holders:
        removed = [tag for other in holders if other is not holder for tag in texts_in(other.get("removed_tags"))]
        tags += [tag for tag in tags_in(holder) if not is_any_of(tag, removed)]
    return list(dict.fromkeys(tags))


def _placeholder(urn: str) -> Member:
    return Member(0, urn, None, "missing", "", "", "other", "", urn, "", "", "", False, 0, 0, "")
