"""The file that the fsspec bridge gives to a library that writes.

Libraries call `close` whether or not they finished, so only a clean exit from the file's own
`with` block proves that it is complete. The rule: a file that may be incomplete never destroys
the one at its path. Whichever does not end up there is saved as a backup, with a warning.
"""

from __future__ import annotations

import io
import logging
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from vfs_core.adapter import Content, chunks_of
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, VFSError
from vfs_core.filesystem import Filesystem
from vfs_core.operations.handles import BinaryWriter
from vfs_core.paths import parent
from vfs_core.views.stack import BACKUPS

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_Publish = Callable[[Content], Entry]

_log = logging.getLogger("vfs_core")

_BACKUP_LIFETIME = timedelta(days=7)
_BACKUPS_PER_PATH = 2
#: pyarrow compresses these, with a stream that calls `close` from C++ even when it is only dropped.
_CLOSED_WHEN_DROPPED = (".gz", ".bz2", ".lz4", ".zst")


class BridgeWriter(io.BufferedIOBase):
    """Collects a file, and publishes it on `close` or at the end of an fsspec transaction."""

    mode = "wb"

    def __init__(self, fs: Any, path: str, mode: str, autocommit: bool) -> None:
        filesystem: Filesystem = fs.filesystem
        self.fs = fs
        self.path = path
        self.autocommit = autocommit
        self._replaces = mode == "wb"
        if mode == "ab":
            held = BinaryWriter(path, lambda end: filesystem.append(path, b"".join(chunks_of(end))))
        else:
            held = filesystem.open(path, "wb" if self._replaces else "xb")
        # Entered, so that it publishes only when told to, even if a compressor closes it.
        self._held = held.__enter__()
        self._stream: Any = held
        self._error_at_open = sys.exception()
        # A finalizer that opens a file means to write it.
        self._opened_by_finalizer = _is_in_finalizer()
        self._in_with = self._is_abandoned = False

    def compress(self, codec: Callable[..., Any]) -> None:
        self._stream = codec(self._held, mode="w")

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream is self._held

    def write(self, buffer: ReadableBuffer) -> int:
        self._stream.write(buffer)
        return memoryview(buffer).nbytes

    def tell(self) -> int:
        return int(self._stream.tell())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._stream.seek(offset, whence))

    def close(self) -> None:
        if self.closed:
            return
        if self._is_abandoned or (_is_in_finalizer() and not self._opened_by_finalizer):
            self.discard()
            _log.warning("%r was never closed, so it was not published", self.path)
            return
        filesystem, path, publish = self.fs.filesystem, self.path, self._held.publish
        if sys.exception() in (None, self._error_at_open):
            if (
                self._replaces
                and self._stream is self._held
                and path.endswith(_CLOSED_WHEN_DROPPED)
            ):
                size = self._held.seek(0, io.SEEK_END)
                self._held.publish = partial(_back_up_larger_file, filesystem, path, size, publish)
        elif self._in_with:
            return  # A wrapper is closing it. `__exit__` will learn whether the block failed.
        else:
            _log.warning("%r was closed during an error, so it may be incomplete", path)
            if self._replaces:
                self._held.publish = partial(_keep_old_file, filesystem, path, publish)
        self._finish()

    def _finish(self) -> None:
        super().close()
        self._stream.close()
        if self.autocommit:
            self.commit()

    def commit(self) -> None:
        self.close()
        self._held.__exit__(None)

    def discard(self) -> None:
        super().close()
        try:
            self._stream.close()
        finally:
            self._held.discard()

    def __enter__(self) -> Self:
        self._in_with = True
        return super().__enter__()

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if self.closed:
            return
        if kind is None:
            self._finish()
        else:
            self.discard()
            _log.warning("%r was not published, because its `with` block failed", self.path)

    def __del__(self) -> None:
        if hasattr(self, "_is_abandoned"):  # Otherwise opening it was refused.
            self._is_abandoned = True
            self.close()
            self.discard()

    def _dealloc_warn(self, source: object) -> None:
        """A `TextIOWrapper` calls this before `close` when it is being garbage-collected."""
        self._is_abandoned = True


class BridgeTextWriter(io.TextIOWrapper):
    """Tells its `BridgeWriter` how the `with` block ended, which a plain wrapper would not."""

    buffer: Any

    def __enter__(self) -> Self:
        self.buffer.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind is None and not self.closed:
            self.flush()
        self.buffer.__exit__(kind, *details)


def _is_in_finalizer() -> bool:
    """`ParquetWriter.__del__` calls `close`, and only the stack shows that it was dropped."""
    return any(frame.f_code.co_name == "__del__" for frame, _ in traceback.walk_stack(None))


def _keep_old_file(fs: Filesystem, path: str, publish: _Publish, new: Content) -> Entry:
    """Publish `new` only if no file is at `path`. Otherwise back `new` up."""
    try:
        old = fs.stat(path)
    except ABSENT:
        return publish(new)
    _log.warning("%r was left as it was. The new file %s", path, _back_up(fs, path, new))
    return old


def _back_up_larger_file(
    fs: Filesystem, path: str, size: int, publish: _Publish, new: Content
) -> Entry:
    """Publish `new`. If the file at `path` is larger, `new` may be cut short, so back that up."""
    try:
        old = fs.stat(path)
    except ABSENT:
        return publish(new)
    if old.size > size:
        where = _back_up(fs, path, fs.read_stream(path))
        _log.warning(
            "%r is replaced by a stream that may be cut short. The old file %s", path, where
        )
    return publish(new)


def _back_up(fs: Filesystem, path: str, content: Content) -> str:
    """Save `content` with the history, remove surplus backups, and say in words where it is."""
    now = datetime.now(UTC)
    name, oldest = f"{path}/{now:%Y-%m-%dT%H%M%S.%f}", f"{now - _BACKUP_LIFETIME:%Y-%m-%dT%H%M%S}"
    try:
        backups = fs.private(BACKUPS)
        backups.write_stream(name, chunks_of(content))
    except VFSError as error:
        return f"could not be kept ({error.reason})"
    with suppress(VFSError):
        saved = [entry for entry in backups.list_contents(recursive=True) if entry.kind == "file"]
        surplus = [entry for entry in saved if parent(entry.path) == path][:-_BACKUPS_PER_PATH]
        for entry in (*surplus, *(entry for entry in saved if entry.name < oldest)):
            backups.delete(entry.path, missing_ok=True)
    return f'is {name!r} in fs.private("{BACKUPS}")'
