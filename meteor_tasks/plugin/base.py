"""The kinds of plugin.

A plugin is made once a run in each process that needs it, and its methods may be called from several
threads at once. Its docstring is its page in the manual. Its module must import without its driver:
import that inside the methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, ClassVar, NamedTuple

from meteor_tasks.model.news import Violations, Webhook
from meteor_tasks.model.record import Record
from meteor_tasks.model.roles import Role
from meteor_tasks.plugin.batch import Batch
from meteor_tasks.plugin.config import BaseConfig, address_of, identity_of
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.missing import Missing

#: Says which piece of a source to read: small JSON data, with a meaning that only its extractor knows.
Part = Any

NOTHING_FOUND = "the source gave no record; check the account's rights, and any include and exclude"


class Plugin:
    Config: ClassVar[type[BaseConfig]] = BaseConfig
    #: The top-level modules that running it needs, each with the requirement that installs it.
    drivers: ClassVar[dict[str, str]] = {}
    tags: ClassVar[tuple[str, ...]] = ()
    #: What the tests ran against: a real server, an emulator, recordings or a fake.
    tested_against: ClassVar[str] = ""

    def __init__(self, config: dict[str, Any]) -> None:
        """Must not connect: `meteor lint` calls it too."""
        self.config = config

    @classmethod
    def create(cls, config: dict[str, Any]) -> "Plugin":
        """Override it where the config decides which class serves."""
        return cls(config)

    def check(self, ctx: Context) -> None:
        """For `lint --connect`: raise unless the source or destination can be reached. Writes nothing."""

    def close(self) -> None:
        """Let go of what was kept between calls."""


class Extractor(Plugin, ABC):
    #: The `service` of its URNs and the `source` of its entities, where that is not its name.
    service: ClassVar[str] = ""
    #: Each entity type that it emits, with the pattern of its URN. `*` stands for any type.
    entities: ClassVar[dict[str, str]] = {}
    #: The role of each type, by which sinks and questions treat it. docs/records.md lists the roles, and the usual
    #: types, such as `table` and `dashboard`, that need none here.
    roles: ClassVar[dict[str, Role]] = {}
    #: Each edge type that it emits, with what it joins, such as `view → table`. `*` stands for any type.
    edges: ClassVar[dict[str, str]] = {}
    #: The types of entity that it yields whenever it meets one, as it may an owner. The runner holds them back until
    #: all parts have ended, and then delivers each URN's first record, or its first that leaves nothing unknown.
    #: A run with `--limit` may end before.
    emits_once: ClassVar[tuple[str, ...]] = ()

    def parts(self, ctx: Context) -> Iterable[Part]:
        """Cut the source into parts of like size, which workers then read side by side."""
        return [None]

    def are_heavy(self, parts: list[Part]) -> bool:
        """Whether these may each keep a core busy for a second or so, once the server has answered.

        `meteor run` then spreads them over the cores from the start. Otherwise it waits until one core is busy.
        """
        return False

    @abstractmethod
    def extract(self, ctx: Context, part: Part) -> Iterator[Record]:
        """Yield one part's records, in a stable order. After a retry it starts again from the top.

        Open connections here, under `with`: `source.concurrency` counts on their being closed.
        """

    def after_parts(self, ctx: Context) -> None:
        """Let go of what the parts shared, such as a session. It is not called if the run is cut short."""

    def check(self, ctx: Context) -> None:
        """Reads the first record. Override it where that is costly, and warn if the source is empty."""
        try:
            if all(next(self.extract(ctx, part), None) is None for part in self.parts(ctx)):
                ctx.warn(NOTHING_FOUND)
        finally:
            self.after_parts(ctx)

    def address(self) -> object:
        """JSON data, free of secrets, that tells this source from another of its kind."""
        return address_of(self.config, self.Config())

    def reads_variable(self, name: str) -> bool:
        """Whether this variable of the user's environment is to travel with the run, into `ctx.environ`."""
        return False

    def covers(self, ctx: Context, urn: str) -> bool:
        """Whether this config would collect `urn` if it existed.

        Asked about an entity that went missing when the config changed. Only a yes lets it be removed.
        """
        return False

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        """Called before a sink loses any entity. Keep in `missing` what the source does not confirm is gone.

        Override it where the source hides what an account may not read, so that unseen is not taken for gone.
        """

    def keeps_unseen_for(self, ctx: Context, urn: str) -> timedelta | None:
        """For an entity that the source forgets though it is not gone, as a log does a query.

        A sink loses it once runs have missed it for this long, and `confirm_removals` is not asked about it.
        """
        return None


class Processor(Plugin, ABC):
    #: Whether it never changes a URN, so that lint can tell from the source alone what the sinks will get.
    keeps_urns: ClassVar[bool] = False

    @abstractmethod
    def process(self, ctx: Context, record: Record) -> Record:
        """Return the record with its entity changed, in place or not. Any error fails the run."""


class Sink(Plugin):
    #: Whether its output belongs where the user typed the command, rather than on a worker.
    local: ClassVar[bool] = False
    #: The roles of the entities that it writes, if it skips others. Lint refuses a source that has none of them.
    supports: ClassVar[frozenset[Role] | None] = None
    #: As in `Context`, for the methods that get none. They are set after `__init__`.
    recipe: str = ""
    scope: str = ""


class StreamingSink(Sink, ABC):
    """Gets each record at least once, a batch at a time."""

    def open(self, ctx: Context) -> None:
        """Make the client that later calls share. Called before the first, and again if it raises."""

    @abstractmethod
    def write(self, ctx: Context, batch: Batch) -> None:
        """Deliver the records. It may see one again after a worker has crashed."""

    def link(self, ctx: Context, batch: Batch) -> None:
        """For a destination in which an edge needs both its ends. Write the edges of these records now.

        It is called after all of the run's batches are written, with the records that `write` gave to `batch.defer`.
        Defer again a record that still lacks an end, and count that in a warning: the next run then sends it again.
        """
        raise NotImplementedError

    def remove(self, ctx: Context, batch: Batch) -> None:
        """Remove entities that are gone. Each has only its URN, type, name, source and last edges."""
        raise NotImplementedError

    def removal_problem(self) -> str | None:
        """Why this config cannot be used with `removals`, if it cannot."""
        return "it has no way to remove a record" if type(self).remove is StreamingSink.remove else None

    def remove_edges(self, ctx: Context, batch: Batch) -> None:
        """Remove each record's edges, which are gone while its entity stays.

        Nothing is left to do where writing a record replaces its edges.
        """

    def destination(self) -> object:
        """JSON data, free of secrets, that changes when the records would land elsewhere."""
        return identity_of(self.config, self.Config())


class Output(NamedTuple):
    """The one file or object that every run of a snapshot sink writes."""

    #: Free of secrets, and equal for two spellings of one place.
    place: str
    #: Whether a run adds to what is there, rather than replacing it.
    appends: bool


class Stored(NamedTuple):
    """One record of a snapshot's previous output. Few are needed whole, so it is loaded on demand."""

    urn: str
    #: Raises `ValueError` if what is stored is damaged.
    load: Callable[[], Record]
    #: Its line of JSON, if the output has one. A record that has not changed then need not be loaded.
    line: bytes = b""


class SnapshotSink(Sink, ABC):
    """Yields one whole output a run, or none.

    If it is `local`, recipes may give it a `queue`, whose workers then make every call but `output` and `encode`.
    """

    #: Whether a run fails if most of its `previous` records are gone at once, as it does with `removals`.
    doubts_mass_removals: ClassVar[bool] = False

    def output(self) -> Output | None:
        """Where every run writes, or None if each run writes a new object. Must not connect."""
        return None

    def encode(self, ctx: Context, batch: Batch) -> bytes:
        """One batch as its piece of the output. Runs on any worker."""
        return batch.ndjson()

    @abstractmethod
    def commit(self, ctx: Context, chunks: Iterator[bytes]) -> str:
        """Write the pieces as one output, all or nothing, and return where it is.

        It may be called again for the same `ctx.run_id`, and must then not double the output.
        """

    def after_commit(self, ctx: Context, webhook: Webhook | None) -> Violations | None:
        """For the `catalog` sink, and no API for other plugins. If it fails, the records still count as delivered."""
        return None

    def would_erase(self, ctx: Context) -> bool:
        """Whether a commit would take the place of an output that holds records. In doubt, say yes."""
        return False

    def previous(self, ctx: Context) -> Iterator[Stored] | None:
        """The records of the output that a commit would take the place of, or None if they cannot be read back.

        Those that the run did not see, and that are not known to be gone, are given to `encode` and come last in the
        commit. With None, a run that would lose such a record fails instead, if `would_erase` says yes.
        If a record leaves something unknown that its previous version had, `encode` gets that record's batch again.
        """
        return None

    def salvage(self, ctx: Context, chunks: Iterator[bytes]) -> str | None:
        """Keep the pieces of an incomplete run beside the real output, and return where; or None."""
        return None
