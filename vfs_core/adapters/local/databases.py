"""Closing a file without releasing the locks that a database in this process holds on it.

Closing any descriptor of a file releases all the process's `fcntl` locks on that file. SQLite
would go on as if it had them, and another process could then overwrite its transaction. So such a
descriptor is kept, and reused, until nothing else in the process has the file open.
"""

from __future__ import annotations

import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from vfs_core._support.concurrency import Lock
from vfs_core.adapters.local.descriptors import Descriptor
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.root import READING, Root

if TYPE_CHECKING or sys.platform != "win32":
    import fcntl

#: A database's size is a whole number of pages, so it has none of these bits.
ODD_SIZE = 511
SQLITE_HEADER = b"SQLite format 3\0"
#: The least size of SQLite's `-shm` file, which is locked too, and has no fixed header.
SHARED_MEMORY_BYTES = 32 * 1024
_FLOCK = struct.Struct("hhqqi4x")
#: Asks about a write lock, which is type 1 on Linux and conflicts with every other lock.
_WHOLE_FILE = _FLOCK.pack(1, os.SEEK_SET, 0, 0, 0)
_RELEASE_EVERY_SECONDS = 1
_REMEMBERED_FILES = 4096

#: By host path, the descriptors that cannot be closed yet, and their files.
kept: dict[bytes, list[tuple[Descriptor, os.stat_result]]] = {}
#: By inode number, the ctimes of files that were found not to be databases.
_ordinary: dict[int, int] = {}
_lock = Lock()
_next_release = 0.0


def open_file(root: Root, path: str) -> Descriptor:
    """Open `path` to read it with `pread`. Give the descriptor to `close` afterwards."""
    if kept:
        if time.monotonic() >= _next_release:
            _release()
        if (location := root.host_path(path)) in kept:
            now = root.status(path)
            with _lock:
                spares = kept.get(location, [])
                for index, (_, status) in enumerate(spares):
                    if os.path.samestat(status, now):
                        return spares.pop(index)[0]
    return root.open(path, READING)


def close(root: Root, path: str, descriptor: Descriptor, status: os.stat_result) -> None:
    """Close `descriptor`, now or when that is safe. `status` is its file's, when it was opened."""
    is_known = status.st_size and _ordinary.get(status.st_ino) == status.st_ctime_ns
    if is_known or status.st_size & ODD_SIZE or not _may_be_locked(path, descriptor, status):
        descriptor.close()
        return
    with _lock:
        kept.setdefault(root.host_path(path), []).append((descriptor, status))
    _release()


@contextmanager
def closing(root: Root, path: str, descriptor: Descriptor) -> Iterator[None]:
    """Call `close` at the end of the block."""
    status = system.fstat(descriptor)
    try:
        yield
    finally:
        close(root, path, descriptor, status)


def is_open(root: Root, database: str) -> bool:
    """Whether a program has the SQLite file open with a write-ahead log, or may have."""
    with suppress(OSError):
        descriptor = open_file(root, path := database + "-shm")
        with closing(root, path, descriptor):
            return sys.platform != "linux" or _locker(descriptor) is not None
    return False


def _may_be_locked(path: str, descriptor: int, status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return False  # A lock there belongs to its own handle.
    try:
        if path.endswith("-shm") or _locker(descriptor) is not None:
            return True
        if not status.st_size:
            return False
        # Another thread may lock a SQLite file at any moment, so it counts even if it is unlocked.
        if os.pread(descriptor, len(SQLITE_HEADER), 0) == SQLITE_HEADER:
            return True
    except OSError:
        return False
    if len(_ordinary) >= _REMEMBERED_FILES:
        _ordinary.clear()
    _ordinary[status.st_ino] = status.st_ctime_ns
    return False


def _locker(descriptor: int) -> int | None:
    """Return a process, perhaps this one, with an `fcntl` lock on the file. Only Linux tells."""
    if sys.platform != "linux":
        return None
    try:
        found = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _WHOLE_FILE)
    except OSError:
        return None
    kind, _, _, _, process = _FLOCK.unpack(found)
    return None if kind == fcntl.F_UNLCK else process


def _release() -> None:
    """Close the kept descriptors of files that nothing else in this process has open."""
    global _next_release
    with _lock:
        _next_release = time.monotonic() + _RELEASE_EVERY_SECONDS
        in_use = _open_files({int(each) for spares in kept.values() for each, _ in spares})
        for location, spares in list(kept.items()):
            for spare in list(spares):
                descriptor, status = spare
                if (status.st_dev, status.st_ino) not in in_use:
                    # A connection that was made during the search is not in `in_use`.
                    if _locker(descriptor) == os.getpid():
                        continue
                    spares.remove(spare)
                    descriptor.close()
            if not spares:
                del kept[location]


def _open_files(ignored: set[int]) -> set[tuple[int, int]]:
    """Return the device and inode of each file that this process has open."""
    for listing in ("/proc/self/fd", "/dev/fd"):
        with suppress(OSError):
            found = set()
            for number in set(map(int, os.listdir(listing))) - ignored:
                with suppress(OSError):
                    status = os.fstat(number)
                    found.add((status.st_dev, status.st_ino))
            return found
    return set()
