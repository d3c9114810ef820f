"""Finds assets by their names, columns, tags, owners and descriptions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import orjson

from meteor_tasks.catalog.assets.asset import Asset
from meteor_tasks.catalog.assets.entries import Owned, owned
from meteor_tasks.catalog.assets.people import People, Person
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.errors import CatalogError
from meteor_tasks.catalog.lineage.flows import readers
from meteor_tasks.catalog.lineage.tags import Inherited, inherited_by, inherited_from
from meteor_tasks.catalog.search.matching import Term
from meteor_tasks.catalog.store.database import in_batches
from meteor_tasks.catalog.store.words import terms, words
from meteor_tasks.model.columns import is_any_of, tags_in, terms_in
from meteor_tasks.model.values import map_in, text_in

MAX_QUERY = 500
#: For more results than this, it is quicker to follow all tags down than to look upstream of each.
_MANY_RESULTS = 1000


@dataclass(frozen=True)
class Filters:
    """An asset must fit one value of each filter that is given."""

    types: Sequence[str] = ()
    sources: Sequence[str] = ()
    tags: Sequence[str] = ()
    owners: Sequence[str] = ()
    unused: bool = False


@dataclass
class Result(Owned):
    #: Those that match, and by column their own tags and those that they inherit.
    columns: list[str]
    tags: dict[str, list[str]]
    inherited_tags: dict[str, list[str]]


@dataclass
class ResultWithReaders(Result):
    #: The logins that can read a column that matches, or with none any column. None if that is not known.
    readers: list[str] | None


@dataclass
class Results:
    results: list[Result]
    total: int


def is_unused(state: State, asset: Asset) -> bool:
    """Whether the server counted no use and nothing collected reads it. False if there is no count."""
    uses = map_in(state.profile(asset.main).get("profile")).get("usage_count")
    return uses == 0 and asset.main.role == "dataset" and not readers(state, asset)


class Search:
    """Sets of assets are sets of their keys."""

    def __init__(self, state: State, query: str, filters: Filters) -> None:
        if len(query) > MAX_QUERY:
            raise CatalogError(f"the search text is longer than the limit of {MAX_QUERY} characters")
        self._state, self._filters, self._people = state, filters, People(state)
        self._terms = [Term(state.db, text) for text in terms(query)]
        #: `order date` also finds `orderdate`.
        self._joined = self._terms[0] if len(self._terms) == 1 else Term(state.db, "".join(terms(query)))
        self._has_text = bool(query.strip())
        self._fitting = lru_cache(100_000)(self._fitting_terms)

    def results(self, limit: int | None = None, offset: int = 0, with_readers: bool = False) -> Results:
        found = self.found()
        keys = self.ranked(found, None if limit is None else offset + limit)[offset:]
        state = self._state
        inherited = inherited_from(state) if len(keys) > _MANY_RESULTS else inherited_by(state, state.each(keys))
        results = []
        for asset in state.each(keys):
            it = self._result(asset, inherited)
            results.append(
                ResultWithReaders(**vars(it), readers=asset.logins(it.columns or None)) if with_readers else it
            )
        return Results(results, len(found))

    def unknown_filters(self) -> Iterator[str]:
        """Says which filters fit nothing even on their own, since a misspelt one looks like an empty answer."""
        db, records, filters = self._state.db, self._state.records, self._filters
        if not (filters.types or filters.sources or filters.tags or filters.owners):
            return
        types = {it for row in db.execute(f"SELECT DISTINCT type, kind FROM {records}") for it in row if it}
        known = {
            "types": types,
            "sources": db.column(f"SELECT DISTINCT source FROM {records}"),
            "tags": (),
            "owners": (),
        }
        for key, choices in known.items():
            for value in getattr(self._filters, key):
                if not Search(self._state, "", Filters(**{key: [value]})).found():  # type: ignore[arg-type]
                    there_are = f"; there are {', '.join(sorted(choices))}" if choices else ""
                    yield f"no asset has the {key[:-1]} {value}{there_are}"

    def found(self) -> set[str]:
        """Text with no letter or digit matches nothing. With no text at all, the filters alone decide."""
        sets = [self._matching() if self._terms else set()] if self._has_text else []
        sets += self._filtered()
        found = set.intersection(*sets) if sets else set(self._state.keys())
        if self._filters.unused:
            counted = found.intersection(self._state.keys(self._state.may_have_in_profile("usage_count")))
            return {asset.key for asset in self._state.each(counted) if is_unused(self._state, asset)}
        return found

    def ranked(self, found: set[str], limit: int | None) -> list[str]:
        """By how well they match, then by how many read them."""
        ranked, rest = list[str](), set(found)
        tiers = self._tiers()
        while rest and (limit is None or len(ranked) < limit):
            tier = rest & next(tiers, rest)
            rest -= tier
            counts = self._reader_counts(tier)
            ranked += sorted(counts, key=lambda key: (-counts[key], key)) + sorted(tier.difference(counts))
        return ranked[:limit]

    def _tiers(self) -> Iterator[set[str]]:
        if not self._terms:
            return
        joined, each = self._joined, self._terms
        starts, inside = (" AND ".join(its) for its in ([it.at_a_start for it in each], [it.in_a_name for it in each]))
        yield self._keys(f"name: {joined.whole}")
        yield self._keys(f"name: {joined.first}")
        yield self._keys(f"name: {joined.at_a_start}")
        yield self._keys(f"name: ({starts})")
        yield self._keys(f"columns: {joined.whole}")
        yield self._keys(f"name: ({inside} OR {joined.in_a_name})")
        yield self._keys(f"columns: {joined.in_a_name}")
        yield self._keys(f"columns: ({inside})")
        yield self._keys(f"tags: ({starts})")
        yield set.intersection(*self._lent)
        yield self._keys(f"place: ({starts})")
        yield self._keys(f"description: ({starts})")
        yield self._keys(f"name: ({' OR '.join(it.in_a_name for it in each)})")

    def _matching(self) -> set[str]:
        """Most have all the terms in one record. The index alone finds those."""
        every = " AND ".join(it.anywhere for it in self._terms)
        found = self._keys(f"({every}) OR {self._joined.anywhere}" if len(self._terms) > 1 else every)
        if len(self._terms) == 1:
            return found | self._lent[0]
        described = [self._keys(it.anywhere, "describes IS NOT NULL") for it in self._terms_of_models]
        rest = set[str]().union(*self._lent, *described) - found
        for term, lent in zip(self._terms, self._lent, strict=True):
            if lacking := rest - lent:
                rest -= lacking - self._keys(term.anywhere, among=lacking)
        return found | rest

    @property
    def _terms_of_models(self) -> list[Term]:
        has_models = self._state.db.value("SELECT 1 FROM records WHERE describes IS NOT NULL")
        return self._terms if has_models else []

    @cached_property
    def _lent(self) -> list[set[str]]:
        """For each term, the assets that have it from other records: in an owner's name, or in an inherited tag."""
        return [
            self._owned_by(lambda person, term=term: term.fits(person.in_full))  # type: ignore[misc]
            | set(inherited_from(self._state, self._keys(f"tags: {term.at_a_start}"), term.fits))
            for term in self._terms
        ]

    def _filtered(self) -> Iterator[set[str]]:
        state, filters = self._state, self._filters
        is_listed = "IN (SELECT lower(value) FROM json_each(?1))"
        if filters.types:
            types = orjson.dumps([it.replace(" ", "_") for it in filters.types]).decode()
            yield set(state.keys(f"lower(type) {is_listed} OR kind {is_listed}", types))
        if filters.sources:
            yield set(state.keys(f"lower(source) {is_listed}", orjson.dumps(filters.sources).decode()))
        if filters.owners:
            yield self._owned_by(lambda person: any(it.lower() in person.in_full.lower() for it in filters.owners))
        if filters.tags:
            phrases = " OR ".join(f'"{" ".join(words(tag))}"' for tag in filters.tags)
            near = self._keys(f"tags: ({phrases})") if all(map(words, filters.tags)) else set(state.keys("has_tags"))
            assets = (asset for some in in_batches(near) for asset in state.assets(some).values())
            own = {asset.key for asset in assets if any(map(self._is_wanted, _all_tags(asset)))}
            yield own.union(inherited_from(state, own, self._is_wanted))

    def _is_wanted(self, tag: str) -> bool:
        return is_any_of(tag, self._filters.tags)

    def _owned_by(self, fits: Callable[[Person], bool]) -> set[str]:
        return self._people.keys_owned_by([urn for urn, person in self._everyone.items() if fits(person)])

    @cached_property
    def _everyone(self) -> dict[str, Person]:
        return self._people.everyone()

    def _keys(self, match: str, condition: str = "1", among: Iterable[str] | None = None) -> set[str]:
        state = self._state
        if among is not None:
            ids = [it.id for asset in state.assets(among).values() for it in asset.members]
            condition = f"+search.rowid IN ({','.join(map(str, ids))})"
        query = f"""SELECT json_group_array(coalesce(describes, urn)) FROM search CROSS JOIN {state.records}
            WHERE search MATCH ? AND r.id = search.rowid AND {condition}"""
        return set(orjson.loads(state.db.value(query, match)))

    def _reader_counts(self, keys: set[str]) -> dict[str, int]:
        """Of those that have any. Other models name a table's model, and not the table."""
        state = self._state
        direct = f"SELECT target_urn, count(*) FROM {state.edges} WHERE type = 'derived_from' AND target_urn IN (...)"
        through = f"""SELECT describes, count(DISTINCT e.rowid) FROM records r CROSS JOIN {state.edges}
            WHERE describes IN (...) AND e.target_urn = r.urn AND e.type = 'derived_from'"""
        counts = dict(state.db.among(f"{direct} GROUP BY 1", keys))
        return counts | {key: counts.get(key, 0) + more for key, more in state.db.among(f"{through} GROUP BY 1", keys)}

    def _result(self, asset: Asset, inherited: Inherited) -> Result:
        its_inherited, fitting, tagged = inherited.get(asset.key, {}), {}, {}
        for name, column in asset.columns().items() if self._terms or self._filters.tags else ():
            own = tags_in(column)
            passed = sorted(tag for tag in its_inherited.get(name, ()) if tag not in own)
            texts = text_in(column.get("description")), *own, *passed, *terms_in(column)
            fit = self._fitting(name, True).union(*(self._fitting(text, False) for text in texts if text))
            if self._terms and (self._joined in fit or fit.issuperset(self._terms)):
                fitting[name] = own, passed
            if any(map(self._is_wanted, own + passed)):
                tagged[name] = own, passed
        columns = ({name: tagged[name] for name in fitting if name in tagged} or tagged) if tagged else fitting
        return Result(
            **owned(self._people, asset),
            columns=list(columns),
            tags={name: own for name, (own, _) in columns.items() if own},
            inherited_tags={name: passed for name, (_, passed) in columns.items() if passed},
        )

    def _fitting_terms(self, text: str, is_name: bool) -> frozenset[Term]:
        return frozenset(it for it in (*self._terms, self._joined) if it.text and it.fits(text, is_name=is_name))


def _all_tags(asset: Asset) -> list[str]:
    return asset.tags() + [tag for column in asset.columns().values() if "tags" in column for tag in tags_in(column)]
