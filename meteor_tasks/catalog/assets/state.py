"""What a catalog held at one moment. All questions read it through this, so each can be asked of the past."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

import orjson

from meteor_tasks.catalog.assets.asset import Asset, Link, Member
from meteor_tasks.catalog.assets.loose_names import table_meant
from meteor_tasks.catalog.store.commit import LAST_SEEN
from meteor_tasks.catalog.store.database import OPEN, Database, in_batches
from meteor_tasks.catalog.store.rows import UNSEEN_SINCE, last_word, with_profiles
from meteor_tasks.model.record import LINEAGE_EDGES
from meteor_tasks.model.values import JsonObject, epoch_millis

NOW = OPEN - 1
_ASSETS_KEPT = 20_000
_ENTITIES_KEPT = 256
_MEMBER = "r.id, r.urn, describes, r.type, r.source, scope, role, kind, name, database, schema, unknown, is_part"


class State:
    """`recipes` limits it to these, and gives their precedence: a later one wins. `later` has the recipes that are to
    be read at another time than `at`.
    """

    def __init__(
        self, db: Database, at: int = NOW, recipes: Sequence[int] | None = None, later: Mapping[int, int] | None = None
    ) -> None:
        self.db, self.at, self.recipes, self._later = db, at, recipes, later or {}
        self._precedence = {recipe: place for place, recipe in enumerate(recipes or ())}
        cases = " ".join(f"WHEN {recipe:d} THEN {time:d}" for recipe, time in self._later.items())
        moment = f"CASE v.recipe {cases} ELSE {at:d} END" if cases else f"{at:d}"
        self._of_its_recipes = "" if recipes is None else f" AND +v.recipe IN ({','.join(map(str, recipes))})"
        #: In SQL, whether the version `v` belongs to this state.
        self.holds = f"v.since <= {moment} AND +v.until > {moment}{self._of_its_recipes}"
        self._assets: dict[str, Asset] = {}
        self.entity = lru_cache(_ENTITIES_KEPT)(self._entity)
        self.last_run = lru_cache(None)(self._last_run)

    def including(self, condition: str) -> "State":
        """With the versions that meet this SQL too, such as another state's `holds`. Its own still win."""
        wider = State(self.db, self.at, self.recipes, self._later)
        wider.holds = f"({self.holds} OR {condition})"
        return wider

    def ever(self) -> "State":
        """With all that it held at any earlier time. A record's latest version wins."""
        wider = State(self.db, self.at, self.recipes)
        wider.holds = f"v.since <= {self.at:d}{self._of_its_recipes}"
        return wider

    @property
    def records(self) -> str:
        """For `FROM`: its records, as `r`. A row comes once for each recipe that has it."""
        return f"records r CROSS JOIN versions v ON v.record = r.id AND {self.holds}"

    @property
    def edges(self) -> str:
        """For `FROM`: the edges of those, as `e`."""
        return f"record_edges e CROSS JOIN versions v ON v.record = e.record AND {self.holds}"

    def asset(self, urn: str) -> Asset:
        """By any of its URNs. One that nothing has collected gives an asset that `is_missing`."""
        return self._assets.get(urn) or self.assets([urn])[urn]

    def assets(self, urns: Iterable[str]) -> dict[str, Asset]:
        found = {urn: self._assets.get(urn) for urn in urns}
        if not (wanted := [urn for urn, asset in found.items() if not asset]):
            return found  # type: ignore[return-value]
        if len(self._assets) > _ASSETS_KEPT:
            self._assets.clear()
        members = self.members("r.urn", wanted)
        keys = {urn: (urn in members and members[urn].describes) or urn for urn in wanted}
        members |= self.members("r.urn", set(keys.values()) - keys.keys())
        describing = defaultdict(list)
        for member in self.members("describes", set(keys.values())).values():
            describing[member.describes].append(member)
        made = {key: Asset(self, key, members.get(key), describing.get(key, [])) for key in keys.values()}
        self._assets |= made | {urn: made[key] for urn, key in keys.items()}
        return {urn: asset or made[keys[urn]] for urn, asset in found.items()}

    def each(self, urns: Iterable[str]) -> Iterator[Asset]:
        """Each asset once, for many whose edges will be needed too. It fetches them in batches."""
        seen: set[str] = set()
        for some in in_batches(urns):
            assets = {asset.key: asset for asset in self.assets(some).values() if asset.key not in seen}
            seen.update(assets)
            self.load_links(assets.values())
            links = [link for asset in assets.values() for link in asset.links if link.type in LINEAGE_EDGES]
            self.assets(end for link in links for end in (link.source_urn, link.target_urn))
            yield from assets.values()

    def keys(self, condition: str = "1", *values: object) -> list[str]:
        """Of the assets that have a record `r` which meets the SQL condition."""
        query = f"SELECT coalesce(describes, urn) FROM {self.records} WHERE {condition}"
        return list(dict.fromkeys(self.db.column(query, *values)))

    def members(self, column: str, values: Iterable[str]) -> dict[str, Member]:
        """By URN. Where recipes disagree on one, a record that was seen wins, and then the one that changed last."""
        query = f"SELECT {_MEMBER}, recipe, since, profile FROM {self.records} WHERE {column} IN (...)"
        found: dict[str, Member] = {}
        for member in map(Member._make, self.db.among(query, values)):
            if not (other := found.get(member.urn)) or self._rank(member) > self._rank(other):
                found[member.urn] = member
        return found

    def load_links(self, assets: Iterable[Asset]) -> None:
        """Gives each its `links`. Two recipes may each know some of an entity's edges, so those of all count."""
        waiting = {urn: asset for asset in assets if asset.loaded_links is None for urn in asset.all_urns}
        misspelt = [spelling for urn in waiting for spelling in self._spellings.get(urn, ())]
        rows: list[Any] = []
        for end in ("source_urn", "target_urn"):
            query = f"SELECT recipe, since, e.rowid, source_urn, type, target_urn, properties, email FROM {self.edges}"
            rows += self.db.among(f"{query} WHERE {end} IN (...)", [*waiting, *misspelt])
        recency = {version: self._recency(*version) for version in set(map(itemgetter(0, 1), rows))}
        rows.sort(key=itemgetter(2))
        if len(recency) > 1:
            rows.sort(key=lambda row: recency[row[:2]])
        for asset in waiting.values():
            asset.loaded_links = []
        for row in sorted({row[3:6]: row[3:] for row in rows}.values()):
            link = Link(*row)
            link.target_urn = self.meant.get(link.target_urn, link.target_urn)
            source, target = waiting.get(link.source_urn), waiting.get(link.target_urn)
            for at in (source, None if target is source else target):
                if at and at.loaded_links is not None:
                    at.loaded_links.append(link)

    @cached_property
    def meant(self) -> dict[str, str]:
        """The URN that an edge with `loose_names` stands for, where that is not the one that it has."""
        query = f"""SELECT DISTINCT target_urn FROM {self.edges} WHERE is_loose
            AND NOT EXISTS (SELECT 1 FROM {self.records} WHERE r.urn = e.target_urn)"""
        alike = f"SELECT DISTINCT urn FROM {self.records} WHERE name_end = ?1 OR urn_end = ?1"
        found = {urn: table_meant(urn, self.db.column(alike, last_word(urn))) for urn in self.db.column(query)}
        return {urn: meant for urn, meant in found.items() if meant}

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for urn, meant in self.meant.items():
            found[meant].append(urn)
        return found

    def own_edges(self, record: int) -> list[JsonObject]:
        """As the record had them."""
        query = (
            "SELECT source_urn, target_urn, type, properties, source FROM record_edges WHERE record = ? ORDER BY rowid"
        )
        return [
            {
                "source_urn": start,
                "target_urn": end,
                "type": type,
                "properties": orjson.loads(own or "{}"),
                "source": by,
            }
            for start, end, type, own, by in self.db.execute(query, [record])
        ]

    def profile(self, member: Member) -> JsonObject:
        """All that `rows.Content.profile` held."""
        text = member.profile
        if self.moment(member.recipe) != NOW:
            text = self.db.value(
                """SELECT json FROM runs CROSS JOIN record_profiles ON run = id AND record = ?
                WHERE recipe = ? AND at BETWEEN ? AND ? ORDER BY at DESC LIMIT 1""",
                *(member.id, member.recipe, member.since, self.moment(member.recipe)),
            )
        return orjson.loads(text) if text else {}

    def collected_at(self, member: Member) -> int:
        """When a run last saw it."""
        profile = self.profile(member)
        seen = profile.get(LAST_SEEN) or epoch_millis(profile[UNSEEN_SINCE]) if UNSEEN_SINCE in profile else None
        return seen or self.last_run(member.recipe)

    def may_have_in_profile(self, key: str) -> str:
        """An SQL condition, which at least the records `r` meet that have this key in their `profile`."""
        if self.at == NOW:
            return f"""instr(v.profile, '"{key}"')"""
        return f"""r.id IN (SELECT record FROM record_profiles WHERE instr(json, '"{key}"'))"""

    @property
    def starts_late(self) -> bool:
        """Whether some recipe is read at a later time than the one asked for."""
        return any(time > self.at for time in self._later.values())

    def moment(self, recipe: int) -> int:
        return self._later.get(recipe, self.at)

    def _last_run(self, recipe: int) -> int:
        return int(self.db.value("SELECT max(at) FROM runs WHERE recipe = ? AND at <= ?", recipe, self.moment(recipe)))

    def _entity(self, member: Member) -> JsonObject:
        """It always has `properties`. Callers share it, and must not change it."""
        json = self.db.value("SELECT json FROM entities WHERE record = ?", member.id)
        return with_profiles(orjson.loads(json), self.profile(member))

    def _rank(self, member: Member) -> tuple[object, ...]:
        is_own, *rest = self._recency(member.recipe, member.since)
        return is_own, not member.is_part, UNSEEN_SINCE not in self.profile(member), *rest

    def _recency(self, recipe: int, since: int) -> tuple[bool, int, int]:
        is_own = since <= self.moment(recipe) and (self.recipes is None or recipe in self._precedence)
        # Where recipes are read at their first runs, the earliest of those is the nearest to the time asked for.
        return is_own, self._precedence.get(recipe, 0), -since if self.moment(recipe) > self.at else since
