"""Entries built from `stat` results, and a reader that stays on one version of a file."""

from __future__ import annotations

import os
import stat
import time
from typing import Any, cast

from vfs_core._support.readers import SizedReader
from vfs_core.adapters.local.failures import NOT_A_FILE, Translating
from vfs_core.entries import Entry, Kind
from vfs_core.errors import ConflictError, IsDirectoryError, UnsupportedError

_KNOWN: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
#: Indexed by the top four bits of a mode.
_KINDS: list[Kind] = [_KNOWN.get(bits << 12, "other") for bits in range(16)]
_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2.0
_TAIL_BYTES = 256
_APPEND_SECONDS = 0.02


class LocalEntry(Entry):
    __slots__ = ("_status",)
    _content_type = None

    def __init__(self, path: str, status: os.stat_result) -> None:
        self._path = path
        self._status = status
        self._kind = kind = _KINDS[status.st_mode >> 12]
        self._size = 0 if kind == "directory" else status.st_size

    @property
    def mtime(self) -> float:
        return self._status.st_mtime

    @property
    def version(self) -> str:
        return "" if self._kind == "directory" else version_of(self._status)

    @property
    def stamp(self) -> str:
        # The ctime covers the owner, the mode and extended attributes.
        return version_of(self._status)

    @property
    def mode(self) -> int:
        # A file's setuid and setgid bits are left out, so that no copy or restore can set them.
        return self._status.st_mode & (0o7777 if self._kind == "directory" else 0o777)

    def at(self, path: str) -> Entry:
        return LocalEntry(path, self._status)

    def ending_at(self, size: int) -> LocalEntry:
        """Return this entry as it was at `size`, before another program appended to the file.

        Its version then matches no file, so no conditional change can discard those bytes.
        """
        if size == self._size:
            return self
        fields, named = cast(Any, self._status.__reduce__())[1]
        return LocalEntry(self._path, os.stat_result((*fields[:6], size, *fields[7:]), named))

    def is_settled(self, read_started: float) -> bool:
        return is_settled(self._status, read_started)

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalEntry, (self._path, self._status)


def is_settled(status: os.stat_result, read_started: float) -> bool:
    """Whether the clock ticked between the last change and `read_started`."""
    # A ctime in whole seconds suggests a filesystem with coarse timestamps.
    tick = _TICK_SECONDS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_SECONDS
    return status.st_ctime + tick < read_started


def version_of(status: os.stat_result) -> str:
    # Includes ctime, because an editor or `rsync` can restore the old mtime.
    parts = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return "%x-%x-%x-%x" % parts  # noqa: UP031 (twice as fast; a commit calls this per file)


def not_a_file(entry: Entry) -> OSError:
    return IsDirectoryError() if entry.kind == "directory" else UnsupportedError(NOT_A_FILE)


def read_range(descriptor: int, offset: int, length: int) -> bytes:
    data = os.pread(descriptor, length, offset)
    # One call returns at most 2 GiB.
    while len(data) < length and (
        more := os.pread(descriptor, length - len(data), offset + len(data))
    ):
        data += more
    return data


class LocalReader(SizedReader):
    """Reads a file as it was when it was opened.

    This library replaces files by renaming, which does not affect an open descriptor. Other
    programs write in place: appended bytes are left out, and a rewrite raises `ConflictError`.
    """

    def __init__(self, descriptor: int, path: str) -> None:
        self.descriptor = descriptor
        try:
            self._status = os.fstat(descriptor)
            self._size = self._status.st_size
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

    def _check_unchanged(self) -> None:
        then, now = self._status, os.fstat(self.descriptor)
        if (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns):
            return
        if now.st_size == then.st_size:
            # An append sets mtime a moment before the size.
            time.sleep(_APPEND_SECONDS)
            now = os.fstat(self.descriptor)
        if now.st_size <= then.st_size or self._read_tail() != self._tail:
            raise ConflictError("another program rewrote the file while it was being read")

    def _take(self, count: int) -> bytes:
        with Translating(self.entry.path):
            data = read_range(self.descriptor, self._position, count)
            self._check_unchanged()
        return data

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        super().close()
        if descriptor >= 0:
            os.close(descriptor)
