"""Reading one version of a file that other programs may be changing in place."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

from vfs_core._support.concurrency import attempts
from vfs_core._support.readers import SizedReader
from vfs_core.adapter import LinkMet
from vfs_core.adapters.local import databases, syscalls
from vfs_core.adapters.local.databases import ODD_SIZE, SHARED_MEMORY_BYTES, SQLITE_HEADER
from vfs_core.adapters.local.entry import LocalEntry, not_a_file
from vfs_core.adapters.local.failures import Translating
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.root import READING, Root
from vfs_core.errors import ConflictError, IsDirectoryError

#: Linux returns no more from one call, and macOS refuses to be asked for 2 GiB.
_MOST_PER_CALL = 2**31 - 2**16
#: A shorter read is checked for a change only if its file is recent or its length has changed.
_ALWAYS_CHECKED_BYTES = 256 * 1024
_RECENT_SECONDS = 0.25
#: In bytes a second. It bounds how long ago a write that is still going on can have begun.
_SLOWEST_WRITE = 10 * 2**20
_SQLITE_INITIAL = SQLITE_HEADER[0]
_RETRY_SECONDS = 0.02
_APPEND_SECONDS = 0.02
_TAIL_BYTES = 256
_TRIES_TO_SETTLE = 20
#: How much of what it returns a reader keeps, to compare with the file after a change.
_KEPT_BYTES = 2**20
#: Of the rest it keeps a hash of every so many bytes. It is prime, to cut across fixed records.
_SAMPLE_STEP = 1021
_MOST_PIECES = 8192


def read(root: Root, path: str, offset: int, length: int | None) -> tuple[LocalEntry, bytes]:
    """Read part or all of one version of a file. A quiet small file takes four system calls."""
    descriptor = databases.open_file(root, path) if databases.kept else root.open(path, READING)
    entry = LocalEntry(path, status := system.fstat(descriptor), root)
    size, data = entry._size, b""
    try:
        if entry._kind != "file":
            raise not_a_file(entry)
        # Asking for one byte more than there is shows whether the file has grown.
        count = size - offset
        asked = count + 1
        if length is not None and length < count:
            count = asked = length
        if count <= 0:
            return entry, data
        if count < _ALWAYS_CHECKED_BYTES and (
            time.time() - status.st_mtime > _RECENT_SECONDS
            or status.st_mtime_ns != status.st_ctime_ns
        ):
            if len(data := system.pread(descriptor, asked, offset)) == count:
                return entry, data
        else:
            _wait_for_write(descriptor, status)
            data = read_range(descriptor, offset, count)
            if len(data) == count and _is_same(system.fstat(descriptor), status):
                return entry, data
    finally:
        if size & ODD_SIZE or (
            data and not offset and size < SHARED_MEMORY_BYTES and data[0] != _SQLITE_INITIAL
        ):
            descriptor.close()
        else:
            databases.close(root, path, descriptor, status)
    del data
    return _read_changing(root, path, offset, length)


def _read_changing(
    root: Root, path: str, offset: int, length: int | None
) -> tuple[LocalEntry, bytes]:
    for _ in attempts(_RETRY_SECONDS):
        with suppress(ConflictError), LocalReader(root, path) as reader:
            reader.seek(min(offset, reader.entry.size))
            return reader.entry, reader.read(length)
    raise _rewritten()


def read_range(descriptor: int, offset: int, length: int) -> bytes:
    data = system.pread(descriptor, min(length, _MOST_PER_CALL), offset)
    while len(data) < length and (
        more := system.pread(
            descriptor, min(length - len(data), _MOST_PER_CALL), offset + len(data)
        )
    ):
        data += more
    return data


def _is_same(one: os.stat_result, other: os.stat_result) -> bool:
    return (
        one.st_ctime_ns == other.st_ctime_ns
        and one.st_size == other.st_size
        and one.st_mtime_ns == other.st_mtime_ns
    )


def _wait_for_write(descriptor: int, status: os.stat_result) -> bool:
    """If `status` may have been taken during a `write` call, wait for its end and return `True`."""
    # A write in place sets both times as it starts. A rename or a change of mode sets only one.
    if (
        status.st_mtime_ns != status.st_ctime_ns
        or time.time() - status.st_mtime > _RECENT_SECONDS + status.st_size / _SLOWEST_WRITE
    ):
        return False
    # Looking for data takes the kernel's lock on the file, which a write holds throughout.
    if sys.platform != "win32":
        with suppress(OSError):
            os.lseek(descriptor, 0, os.SEEK_DATA)
    return True


def _rewritten() -> ConflictError:
    return ConflictError("another program rewrote the file while it was being read")


class LocalReader(SizedReader):
    """Reads a file as it was when it was opened.

    This library replaces files by renaming, which does not affect an open descriptor. Changes in
    place do: appended bytes are left out, and a rewrite raises `ConflictError`. A file that has
    grown may have been rewritten too, so it is compared with what has been read from it.
    """

    _is_open = False

    def __init__(self, root: Root, path: str) -> None:
        self._root = root
        self._descriptor = databases.open_file(root, path)
        self.entry = LocalEntry(path, system.fstat(self._descriptor), root)
        self._is_open = True
        try:
            if self.entry.kind != "file":
                raise not_a_file(self.entry)
            self._settle()
        except BaseException:
            self.close()
            raise
        #: The offset and length of each read, and its bytes or the hash of a sample of them.
        self._pieces: list[tuple[int, int, bytes | int]] = []
        self._bytes_read = self._bytes_compared = 0
        self._compared_at = self._latest

    def _settle(self) -> None:
        """Choose the version to read, and note how it ends."""
        status = self.entry._status
        for _ in range(_TRIES_TO_SETTLE):
            self._latest, self._size = status, status.st_size
            is_recent = _wait_for_write(self._descriptor, status)
            length = min(self._size, _TAIL_BYTES)
            tail = system.pread(self._descriptor, length + 1, self._size - length)
            self._tail = tail[:length]
            if len(tail) == length and not is_recent:
                break
            status = system.fstat(self._descriptor)
            if _is_same(status, self._latest):
                break
        if self._latest is not self.entry._status:
            self.entry = LocalEntry(self.entry.path, self._latest, self._root)

    def _take(self, count: int) -> bytes:
        with Translating(self.entry.path):
            data = read_range(self._descriptor, self._position, count)
            now = system.fstat(self._descriptor)
            if not _is_same(now, self._latest):
                self._check_only_appended(now, data)
            self._bytes_read += count
            is_last = self._position + count == self._size
            # Comparing everything after each change would take quadratic time on a busy log.
            if self._compared_at is not self._latest and (
                is_last or self._bytes_read >= 2 * self._bytes_compared
            ):
                self._compare(self._pieces)
                self._compared_at, self._bytes_compared = self._latest, self._bytes_read
        if len(self._pieces) >= _MOST_PIECES:
            del self._pieces[1::2]
        is_kept = self._bytes_read <= _KEPT_BYTES
        self._pieces.append((self._position, count, data if is_kept else _sample(data)))
        return data

    def _check_only_appended(self, now: os.stat_result, data: bytes) -> None:
        then = self._latest
        if now.st_size == then.st_size and now.st_mtime_ns != then.st_mtime_ns:
            # An append sets mtime a moment before the size.
            _wait_for_write(self._descriptor, now)
            time.sleep(_APPEND_SECONDS)
            now = system.fstat(self._descriptor)
            if now.st_size == then.st_size:
                raise _rewritten()
        if now.st_size < self._size:
            raise _rewritten()
        tail = self._size - len(self._tail), len(self._tail), self._tail
        self._compare([tail, *self._pieces[:1], (self._position, len(data), data)])
        self._latest = now

    def _compare(self, pieces: list[tuple[int, int, bytes | int]]) -> None:
        for offset, length, known in pieces:
            found = read_range(self._descriptor, offset, length)
            if known != (found if isinstance(known, bytes) else _sample(found)):
                raise _rewritten()

    def close(self) -> None:
        is_open, self._is_open, self._pieces = self._is_open, False, []
        super().close()
        if is_open:
            databases.close(self._root, self.entry.path, self._descriptor, self.entry._status)


class ReopeningReader(SizedReader):
    """Opens the file for each read, on a disk where an open file cannot be replaced or deleted.

    So it holds up no writer. After any change to the file it raises `ConflictError`.
    """

    def __init__(self, root: Root, entry: LocalEntry) -> None:
        self._root = root
        self.entry = entry
        self._size = entry.size

    def _take(self, count: int) -> bytes:
        with Translating(self.entry.path):
            with suppress(FileNotFoundError, NotADirectoryError, IsDirectoryError, LinkMet):
                entry, data = read(self._root, self.entry.path, self._position, count)
                if entry.version == self.entry.version:
                    return data
            raise ConflictError("the file changed while it was being read")


def open_reader(root: Root, path: str) -> LocalReader | ReopeningReader:
    reader = LocalReader(root, path)
    if syscalls.replaces_open_files(reader._descriptor):
        return reader
    with reader:
        return ReopeningReader(root, reader.entry)


def _sample(data: bytes) -> int:
    return hash(data[::_SAMPLE_STEP])
