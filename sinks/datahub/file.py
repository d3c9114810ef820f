"""The datahub sink with a `path`."""

import re
from collections.abc import Iterator
from io import BytesIO
from itertools import chain

import orjson

from meteor_tasks.plugin import Batch, Context, Permanent
from meteor_tasks.plugin.storage import FileSink, unreadable
from meteor_tasks.sinks.datahub.aspects import Translator
from meteor_tasks.sinks.datahub.changes import ABOUT, WRITER
from meteor_tasks.sinks.datahub.patches import without_reading
from meteor_tasks.sinks.datahub.urns import Namer, collision, service_and_scope

#: The starts of the proposals that several records may give.
_REPEATED = tuple(
    b'{"entityType":"%b"' % kind for kind in (b"container", b"chart", b"tag", b"glossaryTerm", b"dataFlow")
)


class DataHubFile(FileSink):
    def encode(self, ctx: Context, batch: Batch) -> bytes:
        """One proposal per line. Containers come just before their first dataset, however the run was cut
        into batches.
        """
        translator = Translator(ctx, Namer(self.config))
        lines = bytearray()
        holders: dict[str, str] = {}
        given: set[str] = set()
        for record, own in translator.each(batch):
            if why := self._claim(holders, own[0].urn, record.entity.urn):
                batch.reject(record, why)
                continue
            for change in chain(*(shared for urn, shared in translator.shared.items() if urn not in given), own):
                for each in without_reading(change):
                    lines += each.proposal(for_file=True) + b"\n"
            given.update(translator.shared)
        return bytes(lines)

    def assemble(self, ctx: Context, chunks: Iterator[bytes]) -> Iterator[bytes]:
        yield b"["
        for number, line in enumerate(_lines(chunks)):
            yield (b",\n" if number else b"\n") + line
        yield b"\n]\n"

    def commit(self, ctx: Context, chunks: Iterator[bytes]) -> str:
        return super().commit(ctx, self._without_collisions(chunks))

    def would_erase(self, ctx: Context) -> bool:
        start = b""
        for line in self._last_file():
            if len(start := start + re.sub(rb"\s", b"", line)) > 1:
                break
        return start.startswith(b"[{")

    def _claim(self, holders: dict[str, str], asset: str, writer: str) -> str | None:
        return collision(asset, holders.setdefault(asset, writer), writer, self.config.get("former_scopes", ()))

    def _without_collisions(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Raises if two batches ask for one URN, or if another scope had that URN in the previous file."""
        earlier = dict(filter(None, map(_writer, self._last_file())))
        holders: dict[str, str] = {}
        for chunk in chunks:
            for asset, writer in filter(None, map(_writer, BytesIO(chunk))):
                # Within one scope this run replaces the last, so only another scope's record still holds a URN.
                if asset in earlier and service_and_scope(earlier[asset]) != service_and_scope(writer):
                    holders.setdefault(asset, earlier[asset])
                if why := self._claim(holders, asset, writer):
                    raise Permanent(f"{writer}: {why}")
            yield chunk

    def _last_file(self) -> Iterator[bytes]:
        path = self.config["path"]
        try:
            if path.is_file():
                with path.open("rb") as file:
                    yield from file
        except OSError as error:
            raise unreadable(path, error) from None


def _writer(line: bytes) -> tuple[str, str] | None:
    """The asset and the record that wrote it, if this line of a file is the proposal that says so."""
    if line.rfind(WRITER.encode()) < 0:
        return None
    try:
        proposal = orjson.loads(line.rstrip(b",\r\n"))
        if proposal["aspectName"] not in ABOUT.values():
            return None
        if not (fields := proposal["aspect"].get("json")):
            fields = {step["path"][1:]: step["value"] for step in orjson.loads(proposal["aspect"]["value"])["patch"]}
        return proposal["entityUrn"], fields["customProperties"][WRITER]
    except (ValueError, LookupError, TypeError):
        return None  # Another program wrote or reformatted the file.


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    seen: set[bytes] = set()
    for line in chain.from_iterable(map(BytesIO, chunks)):
        if line.startswith(_REPEATED):
            if line in seen:
                continue
            seen.add(line)
        yield line.removesuffix(b"\n")
