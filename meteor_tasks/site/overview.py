"""What concerns the whole catalog: the home page, the filters, the people and the glossary."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import orjson

from meteor_tasks.catalog.assets.people import People
from meteor_tasks.catalog.assets.state import State
from meteor_tasks.catalog.assets.violations import violations_in
from meteor_tasks.catalog.lineage.blind_spots import BlindSpot, BlindSpots
from meteor_tasks.catalog.lineage.flows import Place, readers
from meteor_tasks.catalog.lineage.tags import inherited_from
from meteor_tasks.catalog.store.rows import last_word
from meteor_tasks.model.values import JsonObject
from meteor_tasks.site.figures import Figures
from meteor_tasks.site.files import Files, Table
from meteor_tasks.site.listing import Listing, ranges
from meteor_tasks.site.pages import Mark, reference

_ASSETS_IN_A_FILE = 250
_LONGEST_INLINE = 10_000
_OPEN_TO_OTHERS = "It can be read by more logins than the rule allows."
_SPOTS_NAMED = 5
_MOST_READ_SHOWN = 6
_TAGS_SHOWN = 24

#: For each value of a filter, the keys of the assets that have it.
Facet = dict[str, list[str]]


def write_inherited(state: State, files: Files) -> tuple[Table, Facet]:
    """A tag flows down from any distance, so these are worked out anew, and are kept apart from the pages."""

    def origin(place: Place) -> tuple[str, str, str | None]:
        return place.key, state.asset(place.key).main.name, place.column

    inherited, facet = inherited_from(state), defaultdict(list)
    for key, columns in inherited.items():
        for tag in {tag for tags in columns.values() for tag in tags}:
            facet[tag].append(key)
    rows = {
        key: [(column, tag, *origin(start)) for column, tags in columns.items() for tag, start in sorted(tags.items())]
        for key, columns in inherited.items()
    }
    return files.write_table(rows, _ASSETS_IN_A_FILE), dict(facet)


class Overview:
    """`names` collects the files that it writes."""

    def __init__(self, state: State, files: Files, listing: Listing, with_readers: bool) -> None:
        self._state, self._files, self._listing, self._with_readers = state, files, listing, with_readers
        self.names: list[str] = []

    def write(self, value: object) -> object:
        """The name of its file. Or else the value itself, if it is too small to be worth a request."""
        if len(json := orjson.dumps(value)) <= _LONGEST_INLINE:
            return value
        self.names.append(name := self._files.write(json))
        return name

    def table(self, table: Table) -> object:
        self.names += [name for _, name in table]
        return self.write(table)

    def of_the_records(self) -> JsonObject:
        """The part that needs no page."""
        listing, places = self._listing, self._listing.places()
        most_read = listing.most_read()
        return {
            "count": listing.count,
            "pages": len(listing.keys),
            "sources": listing.sources(),
            "collected": listing.collected(),
            "places": self.write([(place, len(its), oldest) for place, its, oldest in places]),
            "inPlaces": self.write([ranges(its) for _, its, _ in places]),
            "search": {"mostRead": most_read, "missing": ranges(listing.numbered(listing.missing))},
            "mostRead": self._most_read([listing.keys[number] for number in most_read[: 2 * _MOST_READ_SHOWN]]),
            "aliases": self.table(self._files.write_table(listing.aliases, _ASSETS_IN_A_FILE)),
            "blindSpots": self.write(self._blind_spots()),
            "facets": {name: self._facet(values) for name, values in listing.facets().items()},
        }

    def of_the_pages(self, marks: dict[str, list[Mark]], figures: Figures, facets: dict[str, Facet]) -> JsonObject:
        """`facets` has those that come from elsewhere."""
        found: dict[str, Facet] = {name: defaultdict(list) for name in ("tag", "term", "owner", "problem")}
        meanings = {}
        for key in sorted(marks):
            for name, value in marks[key]:
                if name == "meaning":
                    meanings[value[0]] = value[1]
                else:
                    found[name][value].append(key)
        violations = self._violations()
        found["problem"] |= figures.problems | ({"rule": list(violations)} if violations else {})
        for tag, keys in sorted(facets["inherited"].items()):
            found["tag"][tag] += keys
        people = {str(it): (it.name, it.email) for it in People(self._state).everyone().values()}
        return {
            "facets": {
                name: self._facet({value: self._listing.numbered(keys) for value, keys in values.items()})
                for name, values in (found | facets).items()
            },
            "tags": Counter({tag: len(set(keys)) for tag, keys in found["tag"].items()}).most_common(_TAGS_SHOWN),
            "problems": {name: len(keys) for name, keys in found["problem"].items()},
            "violations": self.table(self._files.write_table(violations, _ASSETS_IN_A_FILE)),
            "people": self.write([(id, *people[id]) for id in sorted(people)]),
            "glossary": self.write([(term, meanings.get(term, "")) for term in sorted({*found["term"], *meanings})]),
        }

    def _most_read(self, keys: list[str]) -> list[tuple[list[Any], int]]:
        counts = []
        for asset in self._state.assets(keys).values():
            others = [flow.downstream for flow in readers(self._state, asset)]
            counts.append((reference(asset), len({it.key for it in others if not it.main.is_part})))
        return sorted((it for it in counts if it[1]), key=lambda it: -it[1])[:_MOST_READ_SHOWN]

    def _facet(self, facet: dict[str, set[int]]) -> JsonObject:
        """Its values are apart from their assets, which few pages need."""
        values = sorted(facet)
        return {
            "size": len(values),
            "values": self.write([(value, len(facet[value])) for value in values]),
            "assets": self.write([ranges(facet[value]) for value in values]),
        }

    def _violations(self) -> dict[str, list[Any]]:
        found = defaultdict[str, list[Any]](list)
        query = "SELECT message FROM violations WHERE kind = 'allowed_readers'"
        naming_logins = set() if self._with_readers else set(self._state.db.column(query))
        for it in violations_in(self._state):
            if (key := self._listing.aliases.get(it.urn, it.urn)) in self._listing.numbers:
                found[key].append((it.rule, _OPEN_TO_OTHERS if it.message in naming_logins else it.message))
        return found

    def _blind_spots(self) -> list[tuple[str, int, list[str]]]:
        """For each system, how many things could hide a reader of its assets, and the first few of them."""
        state, listing, spots = self._state, self._listing, BlindSpots(self._state)
        ends = {last_word(urn) for urn in listing.missing}
        alike = [key for key in listing.keys if last_word(key) in ends and key not in listing.missing] if ends else []
        systems = {_system(urn): urn for urn in _one_of_each_system([*listing.keys, *sorted(listing.aliases)])}
        found = []
        for system, urn in systems.items():
            its = [
                *spots.dead_ends(state.assets(key for key in alike if _system(key) == system).values()),
                *map(BlindSpot.of_lineage, spots.unknown_readers([state.asset(urn)])),
            ]
            found += [(system, len(its), [it.message for it in its[:_SPOTS_NAMED]])] if its else []
        return found


def _system(urn: str) -> str:
    return ":".join(urn.split(":", 3)[:3]) + ":"


def _one_of_each_system(urns: list[str]) -> Iterable[str]:
    system = "\0"
    for urn in urns:
        if not urn.startswith(system):
            system = _system(urn)
            yield urn
