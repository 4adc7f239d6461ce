"""Keeping versions useful: new after each change of content, and valid after one to a hard link.

A version is made of the inode number, size, mtime and ctime.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from vfs_core._support.concurrency import Lock, attempts
from vfs_core.adapters.local import syscalls
from vfs_core.adapters.local.descriptors import open_in
from vfs_core.adapters.local.entry import is_settled, version_of
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.root import ENTRY_ITSELF

#: The resolutions that a disk's timestamps may have, up to FAT's two seconds.
_CLOCK_STEPS_NS = (1, 1_000, 10_000_000, 1_000_000_000, 2_000_000_000)
_FAR_FUTURE_NS = 3600 * 1_000_000_000
_LONGEST_TICK_SECONDS = 2
_WINDOWS_TICK_NS = 16_000_000
_REMEMBERED_TIMES = 1024
#: About 50 MB, if that many files with several names have been changed.
_REMEMBERED_INODES = 250_000
_NOTHING_TO_DO = nullcontext()

#: The files that this process last gave a chosen mtime, by inode number.
_dated: dict[int, os.stat_result] = {}


def advance_mtime(descriptor: int, replaced: os.stat_result | None) -> None:
    """Set an mtime that no earlier file at this path had.

    The kernel's file clock ticks only every few milliseconds. An inode number can be reused within
    one tick, which would give different content the same version.
    """
    now = time.time_ns()
    last = 0 if replaced is None else replaced.st_mtime_ns
    if last > now + _FAR_FUTURE_NS:
        last = 0
    with suppress(PermissionError):
        for step in _CLOCK_STEPS_NS:
            stamp = max(now, last + step)
            system.utime(descriptor, ns=(stamp, stamp))
            if stamp - last >= _CLOCK_STEPS_NS[-1] or system.fstat(descriptor).st_mtime_ns > last:
                return


def set_mtime(descriptor: int, mtime_ns: int) -> None:
    """Set a chosen mtime. Only the ctime can then make the version new, so that must be new."""
    try:
        system.utime(descriptor, ns=(time.time_ns(), mtime_ns))
    except (PermissionError, OverflowError):
        advance_mtime(descriptor, None)
        return
    status = system.fstat(descriptor)
    # A file that was just deleted may have had this inode number.
    deleted = _dated.get(status.st_ino)
    if deleted is not None and deleted.st_mtime_ns == status.st_mtime_ns:
        advance_ctime(descriptor, status, deleted)


def remember_dated(status: os.stat_result) -> None:
    """Note the final status of a file that `set_mtime` was called on."""
    if len(_dated) >= _REMEMBERED_TIMES:
        _dated.clear()
    _dated[status.st_ino] = status


def advance_ctime(descriptor: int, status: os.stat_result, old: os.stat_result) -> os.stat_result:
    """Touch the file, whose status is `status`, until its ctime is not that of `old`."""
    if status.st_ctime_ns == old.st_ctime_ns:
        for _ in attempts(_LONGEST_TICK_SECONDS):
            with suppress(PermissionError):
                system.chown(descriptor, -1, -1)
            status = system.fstat(descriptor)
            if status.st_ctime_ns != old.st_ctime_ns or is_settled(old, time.time()):
                break
    return status


class HardLinks:
    """Remembers the ctimes that a file got only because this adapter changed one of its names.

    Deleting, replacing or renaming a hard link changes the ctime that all the links share. A
    version from before that still describes the content of the others.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        #: By device and inode: the first and last ctime of a run of such changes.
        self._runs: dict[int, tuple[int, int]] = {}

    def matches(self, version: str, status: os.stat_result) -> bool:
        """Whether the file with `status` still counts as having `version`."""
        current = version_of(status)
        if version == current:
            return True
        rest, _, ctime = version.rpartition("-")
        if rest != current.rpartition("-")[0]:
            return False
        with self._lock, suppress(KeyError, ValueError):
            first, last = self._runs[_inode(status)]
            return first <= int(ctime, 16) <= status.st_ctime_ns <= last
        return False

    def changing(
        self, directory: int, name: bytes, found: os.stat_result | None
    ) -> AbstractContextManager[None]:
        """Return a context in which to delete, replace or rename `name`, which is `found`."""
        if found is None or found.st_nlink < 2 or stat.S_ISDIR(found.st_mode):
            return _NOTHING_TO_DO
        if not syscalls.replaces_open_files(directory):
            return self._timing(found)
        return self._watching(directory, name)

    @contextmanager
    def _timing(self, before: os.stat_result) -> Iterator[None]:
        """Go by the clock, on a disk where holding the file open would prevent the change."""
        with self._lock:
            yield
            self._extend(before, time.time_ns() + _WINDOWS_TICK_NS)

    @contextmanager
    def _watching(self, directory: int, name: bytes) -> Iterator[None]:
        try:
            descriptor = open_in(directory, name, ENTRY_ITSELF)
        except OSError:
            descriptor = None
        if descriptor is None:
            yield
            return
        with descriptor, self._lock:
            before = system.fstat(descriptor)
            yield
            with suppress(OSError):
                after = system.fstat(descriptor)
                if _access(after) == _access(before):
                    self._extend(before, after.st_ctime_ns)
                else:
                    self._runs.pop(_inode(before), None)

    def _extend(self, before: os.stat_result, ctime_ns: int) -> None:
        first, last = self._runs.pop(_inode(before), (0, 0))
        if len(self._runs) >= _REMEMBERED_INODES:
            self._runs = dict(list(self._runs.items())[_REMEMBERED_INODES // 10 :])
        start = first if first <= before.st_ctime_ns <= last else before.st_ctime_ns
        self._runs[_inode(before)] = start, ctime_ns

    def __reduce__(self) -> tuple[type[HardLinks], tuple[()]]:
        return HardLinks, ()


def _access(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mode, status.st_uid, status.st_gid


def _inode(status: os.stat_result) -> int:
    return status.st_dev << 64 | status.st_ino
