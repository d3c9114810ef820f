"""The datahub sink with a `path`."""

from collections.abc import Iterator
from itertools import chain

from meteor_tasks.plugin import Batch, Context, Rejected, SnapshotSink
from meteor_tasks.plugin.output import check_writable, partial_path, write_whole
from meteor_tasks.sinks.datahub.aspects import Translator
from meteor_tasks.sinks.datahub.changes import Change, blind
from meteor_tasks.sinks.datahub.urns import Namer

#: The starts of the proposals that several records may give.
_REPEATED = (b'{"entityType":"container"', b'{"entityType":"chart"')


class DataHubFile(SnapshotSink):
    local = True

    def check(self, ctx: Context) -> None:
        check_writable(self.config["path"])

    def encode(self, ctx: Context, batch: Batch) -> bytes:
        """A proposal a line. Containers come just before their first dataset, however the run was cut into batches."""
        translator = Translator(ctx, Namer(self.config))
        changes: list[Change] = []
        for record in batch:
            try:
                own = translator.changes(record)
            except Rejected as error:
                batch.reject(record, error)
                continue
            if not own:
                batch.pass_over(record)
            changes += chain(*translator.containers.values(), own)
            translator.containers.clear()
        return b"\n".join(change.proposal(for_file=True) for change in filter(None, map(blind, changes)))

    def commit(self, ctx: Context, chunks: Iterator[bytes]) -> str:
        return write_whole(ctx, self.config["path"], _array(chunks))

    def salvage(self, ctx: Context, chunks: Iterator[bytes]) -> str:
        return write_whole(ctx, partial_path(self.config["path"]), _array(chunks))


def _array(chunks: Iterator[bytes]) -> Iterator[bytes]:
    seen: set[bytes] = set()
    separator = b"\n"
    yield b"["
    for line in chain.from_iterable(chunk.splitlines() for chunk in chunks):
        if line.startswith(_REPEATED):
            if line in seen:
                continue
            seen.add(line)
        yield separator + line
        separator = b",\n"
    yield b"\n]\n"
