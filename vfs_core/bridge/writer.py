"""The file that the fsspec bridge hands to a library that writes."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Callable
from opcode import opmap
from types import FrameType
from typing import TYPE_CHECKING, Any

from vfs_core.operations.handles import BinaryWriter

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_log = logging.getLogger("vfs_core")


class BridgeWriter(io.BufferedIOBase):
    """Publishes on `close`, or with its transaction; never from a failed `with` or a finalizer."""

    mode = "wb"

    def __init__(self, fs: object, path: str, held: BinaryWriter, autocommit: bool) -> None:
        self.fs = fs
        self.path = path
        self.autocommit = autocommit
        # Entered, so that it publishes only when told, even if a compressor closes it.
        self._held = held.__enter__()
        self._stream: Any = held
        self._earlier_error = sys.exception()
        self._is_abandoned = False
        # A finalizer that opens a file means to write it.
        self._opened_by_finalizer = _is_called_from(_finalizer)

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
        # Libraries wrap the file in an object of their own, which closes it whatever has happened.
        # An exception being handled is no sign by itself: a `close` in `except` is meant.
        if sys.exception() is not self._earlier_error and _is_called_from(_failed_block):
            self.discard()
            return
        if self._is_abandoned or (_is_called_from(_finalizer) and not self._opened_by_finalizer):
            self.discard()
            # Shown by default, unlike a ResourceWarning: other stores would have had the file.
            _log.warning("%r was never closed, so it was not published", self.path)
            return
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

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        self.close() if kind is None else self.discard()

    def __del__(self) -> None:
        self._is_abandoned = True
        self.close()
        self.discard()

    def _dealloc_warn(self, source: object) -> None:
        """A `TextIOWrapper` calls this before `close` when it is only being collected."""
        self._is_abandoned = True


def _is_called_from(is_sought: Callable[[FrameType], bool]) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_sought(frame):
        frame = frame.f_back
    return frame is not None


def _failed_block(frame: FrameType) -> bool:
    """Whether the frame is calling the `__exit__` of a `with` block that raised."""
    return frame.f_code.co_code[frame.f_lasti] == opmap["WITH_EXCEPT_START"]


def _finalizer(frame: FrameType) -> bool:
    return frame.f_code.co_name == "__del__"
