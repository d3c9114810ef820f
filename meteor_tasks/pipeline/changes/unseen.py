"""The evidence that it takes to call an entity gone. Streaming sinks and snapshots go by these same rules."""

import time
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from meteor_tasks.model.record import Triple, Unknown
from meteor_tasks.pipeline.changes.state import UNKNOWN_ORIGIN, Entry
from meteor_tasks.plugin import Context, Extractor, Missing, Permanent
from meteor_tasks.text.printing import counted

#: So few removals are never taken for an accident.
ALWAYS_ALLOWED = 10
IF_MEANT = "if that is right, run again with --allow-removals"


@dataclass(slots=True)
class Sighting:
    """What one batch held. Removals rest on these, which last as long as the run, and not on the change state."""

    urns: list[str]
    #: The URNs that the source gave, for those that a processor changed.
    origins: dict[str, str]
    edges: list[Triple] = field(default_factory=list)
    #: As JSON, the unchanged records that have an edge to a removed entity.
    awaiting: list[str] = field(default_factory=list)
    #: As JSON, the records that the sink has deferred to its link step.
    deferred: list[str] = field(default_factory=list)
    #: The URNs that a snapshot sink left out of its output.
    skipped: list[str] = field(default_factory=list)
    #: By URN, the marks of each record that has any.
    unknown: dict[str, list[Unknown]] = field(default_factory=dict)
    #: For a snapshot of a source with owners: the type of each by its URN, and the ends of all edges.
    owners: dict[str, str] = field(default_factory=dict)
    ends: list[str] = field(default_factory=list)

    def written(self) -> list[str]:
        skipped = set(self.skipped)
        return [urn for urn in self.urns if urn not in skipped]


class _Hashes:
    """A set of texts that takes 8 bytes for each: their hashes, in sorted arrays. A `set` of them would take 70."""

    def __init__(self) -> None:
        # By their last bits, so that sorting one array needs little room.
        self._arrays: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))

    def update(self, texts: Iterable[str]) -> None:
        for number in map(hash, texts):
            self._arrays[number & 63].append(number)

    def sort(self) -> None:
        for place, numbers in self._arrays.items():
            self._arrays[place] = array("q", sorted(numbers))

    def __contains__(self, text: str) -> bool:
        numbers = self._arrays[(number := hash(text)) & 63]
        return (place := bisect_left(numbers, number)) < len(numbers) and numbers[place] == number


class Seen(_Hashes):
    """The URNs of all the records that the sinks got in a complete run."""

    def __init__(self, sightings: Callable[[], Iterable[Sighting]]) -> None:
        super().__init__()
        self.sightings, self._origins = sightings, _Hashes()
        for sighting in sightings():
            self.update(sighting.urns)
            self._origins.update(sighting.origins.values())
        self.sort()
        self._origins.sort()

    def was_renamed(self, urn: str) -> bool:
        """Whether the source gave this URN, and a processor changed it."""
        return urn in self._origins

    def was_given(self, urn: str) -> bool:
        return urn in self or self.was_renamed(urn)

    def source_urns(self) -> Iterator[str]:
        return (sighting.origins.get(urn, urn) for sighting in self.sightings() for urn in sighting.urns)


class Evidence:
    """Asks a source about the entities that a run did not see."""

    def __init__(self, source: Extractor, ctx: Context, seen: Seen, config: str) -> None:
        self._source, self._ctx, self._seen, self._config = source, ctx, seen, config
        #: How many entities were kept, for each reason that the source gave.
        self.kept: Counter[str] = Counter()
        #: Entries of a kind that the source forgets, whose time starts now.
        self.first_missed: dict[str, Entry] = {}
        #: The URNs of that kind whose time is up.
        self.expired: set[str] = set()

    def is_still_selected(self, urn: str, entry: Entry) -> bool:
        """Whether the recipe would collect the entity if it could see it."""
        origin = entry.origin or urn
        if entry.config == self._config or self._seen.was_renamed(origin):
            return True
        return origin != UNKNOWN_ORIGIN and self._source.covers(self._ctx, origin)

    def not_gone(self, unseen: dict[str, Entry]) -> list[str]:
        """The URNs that the source may have forgotten, or does not confirm to be gone."""
        waiting = self._not_expired(unseen)
        settled = self.expired.union(waiting)
        return waiting + self._unconfirmed({urn: entry for urn, entry in unseen.items() if urn not in settled})

    def still_needed(self, unseen: dict[str, Entry], staying: Iterable[Entry]) -> list[str]:
        """An entity such as an owner is only met through others, so it stays with those that point to it."""
        ends = {end for entry in staying for edge in entry.edges for end in edge[1:]}
        return [urn for urn, entry in unseen.items() if entry.type in self._source.emits_once and urn in ends]

    def warnings(self) -> Iterator[str]:
        return (f"{kept_words(n)}: {reason}; --allow-removals removes what is kept" for reason, n in self.kept.items())

    def _not_expired(self, unseen: dict[str, Entry]) -> list[str]:
        waiting, now = [], time.time()
        for urn, entry in unseen.items():
            if not (period := self._source.keeps_unseen_for(self._ctx, entry.origin or urn)):
                continue
            if not entry.unseen_since:
                self.first_missed[urn] = entry = replace(entry, unseen_since=now)
            if now - entry.unseen_since < period.total_seconds():
                waiting.append(urn)
                self.kept[f"the source may just have forgotten them, so they are removed after {period.days} days"] += 1
            else:
                self.expired.add(urn)
        return waiting

    def _unconfirmed(self, unseen: dict[str, Entry]) -> list[str]:
        origins = {urn: entry.origin or urn for urn, entry in unseen.items()}
        # One that the source still gives has only been given another URN by a processor.
        asked = {origin for origin in origins.values() if not self._seen.was_given(origin)}
        missing = Missing(sorted(asked), self._seen.source_urns)
        if UNKNOWN_ORIGIN in asked:
            missing.keep(UNKNOWN_ORIGIN, "a processor changed their URNs, so the source cannot be asked about them")
        if list(missing):
            self._source.confirm_removals(self._ctx, missing)
        kept = [urn for urn, origin in origins.items() if origin in missing.kept]
        self.kept.update(missing.kept[origins[urn]] for urn in kept)
        return kept


def refuse_mass_removal(gone: int, before: int) -> None:
    if gone > ALWAYS_ALLOWED and gone > before / 2:
        known = f"{gone:,} of the {max(gone, before):,} known entities"
        raise Permanent(f"{known} are gone, so nothing was removed; {IF_MEANT}")


def kept_words(number: int) -> str:
    return counted(number, "entity that was not seen is kept", "entities that were not seen are kept")


class Spared:
    """The URNs, and the starts of URNs, that warnings were about."""

    def __init__(self, texts: set[str], is_urn: Callable[[str], bool]) -> None:
        self._texts = texts
        self._lengths = sorted(set(map(len, texts)))
        self._whole_urns = set(filter(is_urn, texts))

    def holds(self, urn: str) -> bool:
        if urn == UNKNOWN_ORIGIN:
            return bool(self._texts)
        return self.start_of(urn) is not None

    def start_of(self, urn: str) -> str | None:
        """The shortest of them that holds this URN."""
        for length in self._lengths:
            start, following = urn[:length], urn[length : length + 1]
            # A warning about `orders` says nothing of `orders_old`.
            is_other_name = start in self._whole_urns and (following.isalnum() or following in ("_", "-"))
            if start in self._texts and not is_other_name:
                return start
        return None
