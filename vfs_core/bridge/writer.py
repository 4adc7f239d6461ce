"""The file that the fsspec bridge gives to a library that writes.

Libraries call `close` whether or not they finished, so only a clean exit from the file's own
`with` block proves that it is complete. The rule: a file that is merely closed never destroys the
one at its path. Whichever of the two does not end up there is saved as a backup.
"""

from __future__ import annotations

import inspect
import io
import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from vfs_core.bridge import backups
from vfs_core.operations.handles import BinaryWriter

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_log = logging.getLogger("vfs_core")
_DROPPED = "%r was never closed, so it was not published"


class BridgeWriter(io.BufferedIOBase):
    """Collects a file, and publishes it on `close` or at the end of an fsspec transaction."""

    def __init__(self, fs: Any, path: str, mode: str, autocommit: bool) -> None:
        self.fs = fs
        self.path = self.name = path
        self.autocommit = autocommit
        held: BinaryWriter = fs.filesystem.open(path, mode)
        self.mode = held.mode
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

    def readable(self) -> bool:
        return self._held.readable()

    def read(self, size: int | None = -1) -> bytes:
        return self._held.read(size)

    read1 = read

    def readline(self, size: int | None = -1) -> bytes:
        return self._held.readline(size)

    def seekable(self) -> bool:
        return self._stream is self._held

    def write(self, buffer: ReadableBuffer) -> int:
        self._stream.write(buffer)
        return memoryview(buffer).nbytes

    def tell(self) -> int:
        return int(self._stream.tell())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._stream.seek(offset, whence))

    def truncate(self, size: int | None = None) -> int:
        return int(self._stream.truncate(size))

    def close(self) -> None:
        if self.closed:
            return
        if self._is_abandoned or (_is_in_finalizer() and not self._opened_by_finalizer):
            self.discard()
            _log.warning(_DROPPED, self.path)
            return
        self._end_stream()
        if self._in_with:
            return  # `__exit__` will learn whether the block failed.
        has_failed = sys.exception() not in (None, self._error_at_open)
        if has_failed:
            _log.warning("%r was closed during an error, so it may be incomplete", self.path)
        if self.mode in ("wb", "rb+"):
            keep_both = backups.keep_old_file if has_failed else backups.replace_old_file
            self._held.publish = partial(
                keep_both, self.fs.filesystem, self.path, self._held.publish
            )
        if self.autocommit:
            self.commit()

    def _end_stream(self) -> None:
        super().close()
        self._stream.close()

    def commit(self) -> None:
        self.close()
        self._held.__exit__(None)

    def discard(self) -> None:
        self._in_with = False
        try:
            self._end_stream()
        finally:
            self._held.discard()

    def __enter__(self) -> Self:
        super().__enter__()
        self._in_with = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if not self._in_with:
            return
        self._in_with = False
        if kind is not None:
            self.discard()
            _log.warning("%r was not published, because its `with` block failed", self.path)
            return
        self._end_stream()
        if self.autocommit:
            self.commit()

    def __del__(self) -> None:
        if hasattr(self, "_is_abandoned"):  # Otherwise opening it was refused.
            if self._in_with or not self.closed:
                _log.warning(_DROPPED, self.path)
            self.discard()

    def _dealloc_warn(self, source: object) -> None:
        """A `TextIOWrapper` calls this before `close` when it is being garbage-collected."""
        self._is_abandoned = True


class BridgeTextWriter(io.TextIOWrapper):
    """Tells its `BridgeWriter` how the `with` block ended, which a plain wrapper would not."""

    buffer: Any

    @property
    def mode(self) -> str:
        return str(self.buffer.mode.replace("b", ""))

    def __enter__(self) -> Self:
        self.buffer.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind is None and not self.closed:
            self.flush()
        self.buffer.__exit__(kind, *details)


def _is_in_finalizer() -> bool:
    """Whether a `__del__` is running. A dropped `ParquetWriter` calls `close` from its own.

    It writes a valid footer first, so nothing else shows that rows may be missing.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None
