"""The base of the sinks that write one local file."""

from collections.abc import Iterator

from meteor_tasks.plugin.base import Output, SnapshotSink
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.storage.output import check_writable, file_output, holds_anything, write_whole


class FileSink(SnapshotSink):
    """Writes the file that the config's `path` names, whole or not at all. An incomplete run writes `PATH.partial`.

    If the config has `overwrite`, `keep` or `format`, they mean what they do for the sink `file`.
    """

    local = True

    def assemble(self, ctx: Context, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """The file's content, from the pieces that `encode` gave."""
        return chunks

    def check(self, ctx: Context) -> None:
        check_writable(self.config["path"], keep=self.config.get("keep", 0))

    def output(self) -> Output | None:
        return file_output(self.config["path"], appends=self._appends)

    def commit(self, ctx: Context, chunks: Iterator[bytes]) -> str:
        path, keep, suffix = self.config["path"], self.config.get("keep", 0), f".{self.config.get('format', 'ndjson')}"
        return write_whole(ctx, path, self.assemble(ctx, chunks), append=self._appends, keep=keep, suffix=suffix)

    def would_erase(self, ctx: Context) -> bool:
        return not self._appends and holds_anything(self.config["path"])

    def salvage(self, ctx: Context, chunks: Iterator[bytes]) -> str:
        path = self.config["path"]
        return write_whole(ctx, path.with_name(path.name + ".partial"), self.assemble(ctx, chunks))

    @property
    def _appends(self) -> bool:
        return not self.config.get("overwrite", True)
