"""The change state of one recipe and one of its sinks, with the tables that all recipes share for that destination."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import orjson

from meteor_tasks.model.record import Triple
from meteor_tasks.pipeline.changes.keys import StateKeys
from meteor_tasks.pipeline.changes.store import FORMAT, ChangeStore

DAY = 86400
#: State that no run has used for this long is of a recipe or a sink that is gone.
UNUSED_SECONDS = 400 * DAY
#: A recipe that has not run for this long is no longer taken to send anything.
RETIRED_SECONDS = 35 * DAY
#: Stands for an entry's origin when a processor changed the URN, and the URN that the source gave is not known.
UNKNOWN_ORIGIN = "?"

_SENDERS = f"v{FORMAT}:senders"


@dataclass(slots=True)
class Entry:
    """What one recipe has sent to one sink under one URN."""

    type: str
    name: str
    source: str
    #: Of the last record that the sink accepted, if any.
    digest: str | None
    #: Marks the source's config when the URN was last seen.
    config: str
    #: Every edge that the sink was sent and may still hold.
    edges: list[Triple] = field(default_factory=list)
    #: Whether the sink may hold something else than `digest` says.
    in_doubt: bool = False
    #: The URN that the source gave, if a processor changed it.
    origin: str = ""
    #: Marks which ends of its edges had been removed and had returned, when it was sent.
    returned_ends: str = ""
    #: Whether this recipe no longer sends it, though it has not removed it.
    is_withdrawn: bool = False
    #: When a run first missed it, if it is of a kind that the source forgets.
    unseen_since: float = 0

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        entry = cls(**orjson.loads(text))
        entry.edges = [(*edge,) for edge in entry.edges]
        return entry


@dataclass(slots=True)
class Sender:
    """A recipe that has change state for a destination."""

    #: Marks its name and scope, which stay when its source moves to another address.
    recipe: str
    used_at: float
    #: How many entities it had after its last removals, against which the next are weighed.
    known: int | None = None


class ChangeState:
    def __init__(self, store: ChangeStore, keys: StateKeys) -> None:
        self.store, self.keys = store, keys
        self._key = f"{keys.destination}:{keys.identity}"
        #: By URN, the digest of what any recipe sent last; `?` while that is in doubt.
        self.latest = _shared_tables(keys.destination)[0]
        #: By URN, `gone TIME` for a removed entity, and `back TIME` for one that has returned since.
        self.removed = _shared_tables(keys.destination)[1]

    def entries(self, urns: Sequence[str]) -> dict[str, Entry]:
        return self._entries_of(self._key, urns)

    def all_entries(self) -> Iterator[tuple[str, Entry]]:
        """May give an entry twice."""
        return ((urn, Entry.from_json(text)) for urn, text in self.store.scan(_entry_table(self._key)))

    def save(self, entries: Mapping[str, Entry | None]) -> None:
        self.store.put(_entry_table(self._key), {urn: orjson.dumps(it) if it else None for urn, it in entries.items()})

    def doubt(self, urns: Iterable[str]) -> None:
        """Whichever recipe sees one of these next sends it, whatever it looks like."""
        self.store.put(self.latest, dict.fromkeys(urns, b"?"))

    def sender(self) -> Sender | None:
        """None if the recipe has no state for this destination."""
        text = self.store.get(_SENDERS, [self._key]).get(self._key)
        return Sender(**orjson.loads(text)) if text else None

    def register(self, known: int | None) -> None:
        self.store.put(_SENDERS, {self._key: orjson.dumps(Sender(self.keys.recipe, time.time(), known))})

    def sent_by_others(self, urns: Sequence[str]) -> Iterator[tuple[str, Entry]]:
        """The entries of the other recipes that still send any of these to the same destination."""
        for key, sender in _senders(self.store).items() if urns else ():
            is_other = key.startswith(f"{self.keys.destination}:") and sender.recipe != self.keys.recipe
            if is_other and time.time() - sender.used_at < RETIRED_SECONDS:
                yield from ((urn, it) for urn, it in self._entries_of(key, urns).items() if not it.is_withdrawn)

    def _entries_of(self, key: str, urns: Sequence[str]) -> dict[str, Entry]:
        return {urn: Entry.from_json(text) for urn, text in self.store.get(_entry_table(key), urns).items()}


def drop_unused(store: ChangeStore) -> None:
    senders = _senders(store)
    unused = [key for key, sender in senders.items() if time.time() - sender.used_at > UNUSED_SECONDS]
    in_use = {key.partition(":")[0] for key in senders.keys() - set(unused)}
    for key in unused:
        destination = key.partition(":")[0]
        for table in (_entry_table(key), *(() if destination in in_use else _shared_tables(destination))):
            store.drop(table)
        store.put(_SENDERS, {key: None})


def _senders(store: ChangeStore) -> dict[str, Sender]:
    return {key: Sender(**orjson.loads(text)) for key, text in store.scan(_SENDERS)}


def _entry_table(key: str) -> str:
    return f"v{FORMAT}:entries:{key}"


def _shared_tables(destination: str) -> tuple[str, str]:
    return f"v{FORMAT}:latest:{destination}", f"v{FORMAT}:removed:{destination}"
