"""The openlineage sink with a `path`."""

from collections.abc import Iterator
from io import BytesIO
from itertools import chain
from tempfile import TemporaryFile

import orjson

from meteor_tasks.plugin import Batch, Context, Rejected, present
from meteor_tasks.plugin.storage import FileSink
from meteor_tasks.sinks.openlineage.events import Translator, name_of, supported_urn
from meteor_tasks.sinks.openlineage.names import Name


class OpenLineageFile(FileSink):
    def encode(self, ctx: Context, batch: Batch) -> bytes:
        translator, lines = Translator(ctx, self.config["namespaces"]), bytearray()
        for record in batch:
            if not (urn := supported_urn(record)):
                batch.skip(record)
                continue
            try:
                is_wanted = urn.is_dataset and self.config["dataset_events"]
                events = [translator.dataset_event(record, urn)] if is_wanted else []
            except Rejected as error:
                batch.reject(record, error)
                continue
            for event in events + translator.run_events(record, urn):
                lines += orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
            translator.count_unsupported(record, urn)
        return bytes(lines)

    def assemble(self, ctx: Context, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Datasets first, and then the runs, in which this file's datasets have the facets that a mention resets."""
        offsets: dict[Name, int] = {}
        with TemporaryFile() as datasets, TemporaryFile() as runs:
            for line in chain.from_iterable(map(BytesIO, chunks)):
                if dataset := orjson.loads(line).get("dataset"):
                    offsets[name_of(dataset)] = datasets.tell()
                    datasets.write(line)
                    yield line
                else:
                    runs.write(line)
            runs.seek(0)
            for line in runs:
                ctx.check_cancelled()
                event = orjson.loads(line)
                for side in ("inputs", "outputs"):
                    for mention in (it for it in event[side] if name_of(it) in offsets):
                        datasets.seek(offsets[name_of(mention)])
                        facets = orjson.loads(datasets.readline())["dataset"]["facets"]
                        repeated = facets if side == "outputs" else present(documentation=facets.get("documentation"))
                        mention |= present(facets=repeated | mention.get("facets", {}))
                yield orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
