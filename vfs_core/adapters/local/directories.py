"""Operations on open descriptors, mostly of directories: `lstat`, write, lock and flush."""

from __future__ import annotations

import errno
import os
import sys

from vfs_core._support.concurrency import attempts
from vfs_core.adapters.local.platforms import system
from vfs_core.errors import StorageError, UnsupportedError

if sys.platform != "win32":
    import fcntl

_LOCK_WAIT_SECONDS = 30
_NO_SUCH_FEATURE = {errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL}


def lstat_or_none(directory: int, name: bytes) -> os.stat_result | None:
    try:
        return system.lstat(name, dir_fd=directory)
    except FileNotFoundError:
        return None


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    written = system.write(descriptor, data)
    while written < len(data):
        written += system.write(descriptor, memoryview(data)[written:])


def flush(descriptor: int) -> None:
    """Flush a file's or a directory's contents to the physical disk."""
    if sys.platform == "darwin":
        try:
            # On macOS, `fsync` does not flush the drive's own cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError:
            pass
        else:
            return
    try:
        system.fsync(descriptor)
    except OSError as error:
        # Some network filesystems do not support flushing a directory.
        if error.errno not in _NO_SUCH_FEATURE:
            raise


if sys.platform == "win32":
    try_lock, unlock = system.try_lock, system.unlock
else:

    def try_lock(descriptor: int, *, shared: bool = False) -> bool | None:
        """Lock without waiting. Return whether that worked, or `None` on a disk without locks."""
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno not in _NO_SUCH_FEATURE:
                raise
            return None
        return True

    def unlock(descriptor: int) -> None:
        # Closing is not enough: a child forked meanwhile shares the lock, and would keep it.
        fcntl.flock(descriptor, fcntl.LOCK_UN)


class Locked:
    """Holds a directory's `flock`, so that checking a file and changing it are one step.

    The kernel releases the lock if its holder dies, and there is no lock file. On a disk without
    locks, a `conditional` change is refused and any other goes ahead unlocked.
    """

    __slots__ = ("_conditional", "_directory", "_held")

    def __init__(self, directory: int, *, conditional: bool = False) -> None:
        self._directory = directory
        self._conditional = conditional

    def __enter__(self) -> None:
        self._held = try_lock(self._directory)
        if self._held is False:
            # Polled, so that a stopped process or another program's lock cannot hang this one.
            self._held = any(try_lock(self._directory) for _ in attempts(_LOCK_WAIT_SECONDS))
            if not self._held:
                raise StorageError("another process keeps the directory locked", retryable=True)
        elif self._held is None and self._conditional:
            raise UnsupportedError("this disk has no locks, so it cannot enforce a condition")

    def __exit__(self, *exception: object) -> None:
        if self._held:
            unlock(self._directory)
