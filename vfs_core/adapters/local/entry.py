"""Entries built from `stat` results."""

from __future__ import annotations

import os
import stat
from typing import Any, cast

from vfs_core.adapters.local.failures import NOT_A_FILE
from vfs_core.entries import Entry, Kind
from vfs_core.errors import IsDirectoryError, UnsupportedError

_KNOWN: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
#: Indexed by the top four bits of a mode.
_KINDS: list[Kind] = [_KNOWN.get(bits << 12, "other") for bits in range(16)]
_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2.0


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
