"""Reading one version of a file."""

from __future__ import annotations

import os
import time

from vfs_core._support.readers import SeekableReader
from vfs_core.adapters.local.entry import LocalEntry
from vfs_core.adapters.local.failures import NOT_A_FILE, Translating
from vfs_core.errors import ConflictError, IsDirectoryError, UnsupportedError

_TAIL_BYTES = 256
_APPEND_SECONDS = 0.02


def not_a_file(entry: LocalEntry) -> OSError:
    return IsDirectoryError() if entry.kind == "directory" else UnsupportedError(NOT_A_FILE)


def read_range(descriptor: int, offset: int, length: int) -> bytes:
    data = os.pread(descriptor, length, offset)
    # One call gives at most 2 GiB.
    while len(data) < length and (
        more := os.pread(descriptor, length - len(data), offset + len(data))
    ):
        data += more
    return data


class Reader(SeekableReader):
    """An open file, as it was when opened.

    This library replaces files whole, which an open descriptor never sees. Other programs write in
    place: what they append is left out, and a rewrite is a `ConflictError` rather than a mixture.
    """

    def __init__(self, descriptor: int, path: str) -> None:
        self.descriptor = descriptor
        self._position = 0
        try:
            self._status = os.fstat(descriptor)
            self.entry = LocalEntry(path, self._status)
            if self.entry.kind != "file":
                raise not_a_file(self.entry)
            self._tail = self._read_tail()
        except BaseException:
            self.close()
            raise

    def _read_tail(self) -> bytes:
        size = self._status.st_size
        return os.pread(self.descriptor, min(size, _TAIL_BYTES), max(size - _TAIL_BYTES, 0))

    def check_unchanged(self) -> None:
        then, now = self._status, os.fstat(self.descriptor)
        if (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns):
            return
        if now.st_size == then.st_size:
            # An append sets mtime a moment before the size.
            time.sleep(_APPEND_SECONDS)
            now = os.fstat(self.descriptor)
        if now.st_size <= then.st_size or self._read_tail() != self._tail:
            raise ConflictError("another program rewrote the file while it was being read")

    def read(self, size: int | None = -1) -> bytes:
        position = self.tell()
        left = self._status.st_size - position
        if left <= 0:
            return b""
        with Translating(self.entry.path):
            wanted = left if size is None or size < 0 else min(size, left)
            data = read_range(self.descriptor, position, wanted)
            self.check_unchanged()
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.tell(), self._status.st_size)[whence]
        if position < 0:
            raise ValueError("cannot seek to before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        if self.closed:
            raise ValueError("the file is closed")
        return self._position

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        super().close()
        if descriptor >= 0:
            os.close(descriptor)
