"""Entries built from `stat` results."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from typing import Any, TypeAlias, cast

from vfs_core.adapter import LinkMet
from vfs_core.adapters.local import xattrs
from vfs_core.adapters.local.failures import NOT_A_FILE, translated
from vfs_core.adapters.local.root import Root
from vfs_core.entries import Entry, Extras, Kind, guess_content_type
from vfs_core.errors import ConflictError, IsDirectoryError, UnsupportedError

#: A file's content type, and the extras that hold its metadata and headers.
Described: TypeAlias = tuple[str | None, Extras]

_KNOWN: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
#: Indexed by the top four bits of a mode.
_KINDS: list[Kind] = [_KNOWN.get(bits << 12, "other") for bits in range(16)]
_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2.0


class LocalEntry(Entry):
    """What is in extended attributes is read on first use, since most callers never ask.

    `source` is the root to read them from, or what they hold if that is known already.
    """

    __slots__ = ("_source", "_status", "_stored_path")
    _content_type = None

    def __init__(
        self, path: str, status: os.stat_result, source: Root | Described = (None, ())
    ) -> None:
        self._path = self._stored_path = path
        self._source = source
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

    @property
    def content_type(self) -> str | None:
        if self._kind != "file":
            return None
        with suppress(ConflictError):
            return self._described()[0] or guess_content_type(self._path)
        return guess_content_type(self._path)

    @property
    def extras(self) -> Extras:
        return self._described()[1] if self._kind == "file" else ()

    def _described(self) -> Described:
        if isinstance(source := self._source, Root):
            try:
                source = self._source = _describe(source, self._stored_path, self._status)
            except OSError as error:
                failure = translated(error, self._path)
                failure.path = self._path
                raise failure from None
        return source

    def at(self, path: str) -> Entry:
        moved = LocalEntry(self._stored_path, self._status, self._source)
        moved._path = path
        return moved

    def ending_at(self, size: int) -> LocalEntry:
        """Return this entry as it was at `size`, before another program appended to the file.

        Its version then matches no file, so no conditional change can discard those bytes.
        """
        if size == self._size:
            return self
        fields, named = cast(Any, self._status.__reduce__())[1]
        status = os.stat_result((*fields[:6], size, *fields[7:]), named)
        return LocalEntry(self._path, status, self._source)

    def is_settled(self, read_started: float) -> bool:
        return is_settled(self._status, read_started)

    def __reduce__(self) -> tuple[Any, ...]:
        # The root stays behind, since it is a path on the host.
        with suppress(OSError):
            return LocalEntry, (self._path, self._status, self._described())
        return LocalEntry, (self._path, self._status)


def _describe(root: Root, path: str, then: os.stat_result) -> Described:
    if is_plain_and_unchanged(root, path, then):
        return None, ()
    with suppress(FileNotFoundError, NotADirectoryError, LinkMet):
        now, values = xattrs.look_up(root, path)
        # An append or a change of mode keeps the inode, and with it the attributes.
        if now.st_ino == then.st_ino:
            return xattrs.take_metadata(values)[:2]
    raise ConflictError("the file has been replaced, moved or deleted; stat it again")


def is_plain_and_unchanged(root: Root, path: str, then: os.stat_result) -> bool:
    """Whether `then` is current and `path` has no extended attributes, found in two system calls.

    These calls follow links above the last name. That is safe, as the answer is used only if they
    reached the very inode that `then` describes.
    """
    if sys.platform == "win32":
        return False
    location = root.host_path(path)
    try:
        if xattrs.names(location):
            return False
        now = os.lstat(location)
    except OSError:
        return False
    return now.st_ctime_ns == then.st_ctime_ns and now[:7] == then[:7]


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
