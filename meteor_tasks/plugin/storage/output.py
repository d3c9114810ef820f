"""Writing a local file whole or not at all, however often the writer crashes and starts again."""

import fcntl
import glob
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import orjson

from meteor_tasks.plugin.base import Output
from meteor_tasks.plugin.context import Context
from meteor_tasks.plugin.errors import Transient
from meteor_tasks.plugin.storage.files import unreadable
from meteor_tasks.plugin.storage.snapshots import Snapshot, snapshots_folder

_LOCK_SECONDS = 60


def file_output(path: Path, *, appends: bool = False) -> Output | None:
    """`SnapshotSink.output` for a local file. A pipe or a device has none, since no run replaces it."""
    # A path that cannot be looked at is reported when it is written.
    with suppress(OSError):
        if _is_stream(path):
            return None
    return Output(os.path.realpath(path), appends)


def check_writable(path: Path, *, keep: int = 0) -> None:
    """Raise `Permanent` unless `write_whole` could write here. Writes nothing."""
    try:
        if path.is_dir():
            raise OSError("is a folder, not a file")
        if not path.resolve().parent.is_dir():
            raise OSError("its folder does not exist")
        if not os.access(path if _is_stream(path) else path.resolve().parent, os.W_OK):
            raise OSError("its folder is not writable")
        if keep and _is_stream(path):
            raise OSError("is a pipe or a device, of which no snapshots can be kept")
        if keep:
            folder = next(each for each in (snapshots_folder(path) / "any").parents if each.exists())
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise OSError(f"its snapshots cannot be kept, since {folder} is no writable folder")
    except OSError as error:
        raise unreadable(path, error) from None


def holds_anything(path: Path) -> bool:
    """Whether replacing this file would lose something."""
    try:
        return path.exists() and not _is_stream(path) and path.stat().st_size > 0
    except OSError as error:
        raise unreadable(path, error) from None


def write_whole(
    ctx: Context, path: Path, chunks: Iterable[bytes], *, append: bool = False, keep: int = 0, suffix: str = ".ndjson"
) -> str:
    """Replace the file, or add to it, in one rename. Returns where it wrote.

    Appending copies the file first, which is what makes it all or nothing.
    With `keep`, what that many runs wrote stays in `.snapshots/NAME/` beside it, in files that end in `suffix`.
    """
    check_writable(path, keep=keep)
    snapshot = Snapshot(path, ctx.run_id, keep, suffix) if keep else None
    try:
        if _is_stream(path):
            with path.open("ab") as stream:
                stream.writelines(chunks)
        else:
            _replace(ctx, path.resolve(), chunks, append, snapshot)
        if snapshot:
            snapshot.publish()
    except OSError as error:
        raise unreadable(path, error) from None
    finally:
        if snapshot:
            snapshot.discard()
    return str(path)


def _replace(ctx: Context, target: Path, chunks: Iterable[bytes], append: bool, snapshot: Snapshot | None) -> None:
    stem = f".{target.name[:50]}.{ctx.run_id}."
    # Deleting an earlier attempt's draft also keeps a frozen writer from renaming it later.
    for stale in target.parent.glob(glob.escape(stem) + "*.tmp"):
        stale.unlink(missing_ok=True)
    if append and (appended := _already_appended(ctx, target)):
        if snapshot:
            snapshot.copy(target, *appended)
        return
    with ExitStack() as drafts:
        while True:
            draft = target.with_name(f"{stem}{uuid.uuid4().hex[:8]}.tmp")
            file = drafts.enter_context(draft.open("xb+"))
            drafts.callback(draft.unlink, missing_ok=True)
            if version := _version(target):
                _inherit(file, target, append)
            start, digest = file.tell(), hashlib.sha256()
            for chunk in chunks:
                file.write(chunk)
                if append:
                    digest.update(chunk)
            file.flush()
            os.fsync(file.fileno())
            if snapshot and append:
                snapshot.copy(draft, start, file.tell() - start)
            elif snapshot:
                snapshot.link(draft)
            # Raises if the work has passed to another worker.
            ctx.remember(drafted=True)
            with _folder_of(target) as folder:
                if append:
                    _lock(ctx, folder, target)
                if not append or _version(target) == version:
                    if append:
                        _note_append(target, [ctx.run_id, start, file.tell() - start, digest.hexdigest()])
                    draft.replace(target)
                    # Else a loss of power could undo the rename of a run that has succeeded. Some systems refuse.
                    with suppress(OSError):
                        os.fsync(folder)
                    return
            # Another run has appended meanwhile, so ours goes after that.
            file.seek(start)
            chunks = iter(partial(file.read, 2**20), b"")


def _version(path: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _inherit(file: BinaryIO, target: Path, with_content: bool) -> None:
    status = target.stat()
    with suppress(PermissionError):
        os.fchown(file.fileno(), status.st_uid, status.st_gid)
    os.fchmod(file.fileno(), status.st_mode)
    if with_content and status.st_size:
        with target.open("rb") as old:
            shutil.copyfileobj(old, file, 2**20)
        file.seek(-1, os.SEEK_END)
        if file.read(1) != b"\n":
            file.write(b"\n")


def _appends_path(target: Path) -> Path:
    """Says what each run has appended. It lies beside the file, since Redis can lose its last writes."""
    return target.with_name(f".{target.name[:200]}.appended")


def _note_append(target: Path, note: list[object]) -> None:
    with _appends_path(target).open("ab") as notes:
        notes.write(b"\n" + orjson.dumps(note))
        notes.flush()
        os.fsync(notes.fileno())


def _already_appended(ctx: Context, target: Path) -> tuple[int, int] | None:
    """The start and length of what an earlier attempt added, if it got as far as its rename."""
    ours = None
    with suppress(FileNotFoundError), _appends_path(target).open("rb") as notes:
        for line in notes:
            # A writer may have crashed in the middle of a line.
            with suppress(ValueError):
                run_id, start, length, digest = orjson.loads(line)
                if run_id == ctx.run_id:
                    ours = (start, length, digest)
                elif ours and start < ours[0] + ours[1]:
                    # Another run found the place free, so our rename never happened.
                    ours = None
    if not ours or not target.exists():
        return None
    start, length, expected = ours
    digest, left = hashlib.sha256(), length
    with target.open("rb") as file:
        file.seek(start)
        while left and (piece := file.read(min(left, 2**20))):
            digest.update(piece)
            left -= len(piece)
    return (start, length) if digest.hexdigest() == expected else None


@contextmanager
def _folder_of(target: Path) -> Iterator[int]:
    handle = os.open(target.parent, os.O_RDONLY)
    try:
        yield handle
    finally:
        os.close(handle)


def _lock(ctx: Context, folder: int, target: Path) -> None:
    """Held for a moment only, so that a frozen writer blocks nobody. It is on the folder, as the file is replaced."""
    for _ in range(_LOCK_SECONDS * 50):
        try:
            return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            ctx.sleep(0.02)
    raise Transient(f"another run is still appending in {target.parent}")


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or the file that /dev/stdout leads to must be written to and never replaced."""
    if not path.exists():
        return False
    with suppress(OSError):
        if any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2)):
            return True
    return not path.is_file()
