"""One atomic write: fill a temporary file, flush it, rename it under the lock, flush that."""

from __future__ import annotations

import errno
import os
import stat
import time
from contextlib import suppress
from itertools import takewhile

from vfs_core import paths
from vfs_core.adapter import Adapter, WriteOptions, require_replaceable
from vfs_core.adapters.local.directories import Closing, Locked, flush, look
from vfs_core.adapters.local.entry import LocalEntry
from vfs_core.adapters.local.failures import NOT_A_FILE, Landed
from vfs_core.adapters.local.permissions import may_write, same_permissions, set_permissions
from vfs_core.adapters.local.root import (
    DIRECTORY,
    RETRIES,
    Root,
    check_names,
    kept_changing,
    split,
)
from vfs_core.adapters.local.temporary import Sweeper, TemporaryFile
from vfs_core.errors import (
    AccessDeniedError,
    ConflictError,
    IsDirectoryError,
    NotFoundError,
    UnsupportedError,
)

# From a nanosecond up to the two seconds in which FAT counts.
_CLOCK_STEPS_NS = (1, 1_000, 10_000_000, 1_000_000_000, 2_000_000_000)
_FAR_FUTURE_NS = 3600 * 1_000_000_000


class PendingWrite:
    """A file on its way to `path`. Call `publish` or not, then always `close`.

    While its directory does not exist, it waits in the nearest one that does, so that a write
    that fails has made no directories.
    """

    __slots__ = (
        "_adapter",
        "_directory",
        "_durable",
        "_found",
        "_name",
        "_options",
        "_parent",
        "_path",
        "_reached",
        "_root",
        "file",
    )

    def __init__(
        self,
        adapter: Adapter,
        root: Root,
        path: str,
        options: WriteOptions,
        durable: bool,
        sweeper: Sweeper,
    ) -> None:
        if not path:
            raise IsDirectoryError()
        self._adapter = adapter
        self._root = root
        self._path = path
        self._options = options
        self._durable = durable
        self._parent, self._name = split(path)
        for _ in range(RETRIES):
            self._reached, self._directory = self._open_directory()
            try:
                in_place = self._reached == self._parent
                self._found = self._check(self._directory) if in_place else None
                sweeper.visit(self._reached, self._directory)
                self.file = TemporaryFile(self._directory, self._first_mode())
                return
            except BaseException as error:
                os.close(self._directory)
                # Not found: the directory was empty, and has just been removed.
                if not isinstance(error, FileNotFoundError):
                    raise
        raise kept_changing()

    def _open_directory(self) -> tuple[str, int]:
        try:
            return self._parent, self._root.open(self._parent, DIRECTORY)
        except FileNotFoundError:
            check_names(self._path)
        if self._options.if_version is not None:
            raise ConflictError()
        if self._options.parent_mode is None:
            return self._root.nearest(self._parent)
        # The file may count on those parents to keep it private, so it cannot wait outside them.
        return self._parent, self._made_parent()

    def _made_parent(self) -> int:
        mode = self._options.parent_mode
        return self._root.made(self._parent, self._durable, mode=mode, parent_mode=mode)

    def _first_mode(self) -> int:
        """Owner-only, unless the file is to get what the umask gives any new file."""
        options = self._options
        ordinary = self._found is None and options.mode is None and options.visibility != "private"
        return 0o666 if ordinary else 0o600

    def _check(self, directory: int) -> os.stat_result | None:
        """The file that would be replaced, if the write may go ahead."""
        found = look(directory, self._name)
        entry = None if found is None else LocalEntry(self._path, found)
        require_replaceable(self._adapter, self._path, entry, self._options)
        if found is None:
            return None
        if not stat.S_ISREG(found.st_mode):
            raise UnsupportedError(NOT_A_FILE)
        # A write that brings its own mode restores or copies a whole file, as `cp -f` does.
        if self._options.mode is None and not may_write(directory, self._name, found):
            raise AccessDeniedError("the file is read-only")
        return found

    def publish(self, *, streamed: bool, flush_directory: bool) -> LocalEntry:
        """Give the file its name. After a stream, which can take long, the path is found anew."""
        if not streamed:
            self._set_permissions(self._directory, self._found)
        if self._durable:
            flush(self.file.descriptor)
        for attempt in range(RETRIES):
            try:
                if self._reached == self._parent and not streamed and not attempt:
                    return self._land(self._directory, True, flush_directory)
                with Closing(self._parent_now()) as directory:
                    return self._land(directory, not streamed, flush_directory)
            except FileNotFoundError as error:
                if not self.file.is_there():
                    raise ConflictError("the directory was removed during the write") from None
                if isinstance(error, NotFoundError):
                    raise
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    self._remove_new_parents()
                raise
        raise kept_changing()

    def _remove_new_parents(self) -> None:
        for path in takewhile(self._reached.__ne__, paths.ancestors(self._path)):
            parent, name = split(path)
            with suppress(OSError), Closing(self._root.open(parent, DIRECTORY)) as directory:
                os.rmdir(name, dir_fd=directory)

    def _parent_now(self) -> int:
        if self._options.if_version is None and self.file.is_there():
            return self._made_parent()
        try:
            return self._root.open(self._parent, DIRECTORY)
        except FileNotFoundError:
            raise ConflictError() from None

    def _set_permissions(self, directory: int, found: os.stat_result | None) -> None:
        options = self._options
        if found is not None or options.mode is not None or options.visibility is not None:
            set_permissions(self.file.descriptor, options, directory, self._name, found)

    def _land(self, directory: int, has_permissions: bool, flush_directory: bool) -> LocalEntry:
        options, descriptor = self._options, self.file.descriptor
        with Locked(directory, conditional=options.if_version is not None or not options.overwrite):
            found = self._check(directory)
            late = not has_permissions or (found and not same_permissions(found, self._found))
            if late:
                self._set_permissions(directory, found or self._found)
            _stamp(descriptor, found)
            self.file.rename(directory, self._name, replace=options.overwrite)
            with Landed(self._path):
                # Renaming changes ctime, and so the version.
                entry = LocalEntry(self._path, os.fstat(descriptor))
        if self._durable:
            with Landed(self._path):
                if late and not same_permissions(os.fstat(descriptor), self.file.status):
                    flush(descriptor)
                if flush_directory:
                    flush(directory)
        return entry

    def close(self) -> None:
        with Landed(self._path), Closing(self._directory):
            self.file.close()


def _stamp(descriptor: int, replaced: os.stat_result | None) -> None:
    """Set an mtime that no earlier file at this path had.

    The kernel's own clock can stand still for milliseconds, in which an inode number can be freed
    and used again, and a version would then come back with other content.
    """
    now = time.time_ns()
    last = 0 if replaced is None else replaced.st_mtime_ns
    if last > now + _FAR_FUTURE_NS:
        last = 0
    with suppress(PermissionError):
        for step in _CLOCK_STEPS_NS:
            stamp = max(now, last + step)
            os.utime(descriptor, ns=(stamp, stamp))
            if stamp - last >= _CLOCK_STEPS_NS[-1] or os.fstat(descriptor).st_mtime_ns > last:
                return
