"""Changing many entries in one call, with as few waits for the disk as durability allows."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel, spare_descriptors
from vfs_core.adapters.local import syscalls
from vfs_core.adapters.local.directories import flush
from vfs_core.adapters.local.root import DIRECTORY, Root

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

#: With fewer flushes than this, each file and directory is flushed by itself.
_MANY_FLUSHES = 32
#: A disk writes about this much in the time that one flush takes.
_BYTES_PER_FLUSH = 2**19
#: The `statfs` types of ext2 to 4, XFS, Btrfs and F2FS. On others, `syncfs` may do nothing.
_FLUSHED_WHOLE = {0xEF53, 0x58465342, 0x9123683E, 0xF2F52010}
_THREADS = 8
_MOST_PER_TASK = 16
_TRIAL_SECONDS = 0.004


class Disk:
    """The filesystem that a root lies on, where one `syncfs` can stand in for many flushes."""

    def __init__(self, root: Root, device: int, flushes: int) -> None:
        self._root = root
        self._flushes = flushes
        self.device = device

    @classmethod
    def if_cheaper(cls, root: Root, flushes: int) -> Disk | None:
        """Return the disk, if flushing all of it is sound and beats so many single `flushes`.

        It also waits for what other programs have written, so there must be little of that.
        """
        if flushes < _MANY_FLUSHES or not syscalls.has_syncfs():
            return None
        with suppress(OSError), root.open("", DIRECTORY) as directory:
            is_quiet = _unwritten_bytes() <= flushes * _BYTES_PER_FLUSH
            if is_quiet and syscalls.disk_type(directory) in _FLUSHED_WHOLE:
                return cls(root, os.fstat(directory).st_dev, flushes)
        return None

    def is_still_quiet(self, own_bytes: int) -> bool:
        """Whether others have written little. The limit is doubled, as giving up costs time too."""
        return _unwritten_bytes() - own_bytes <= 2 * self._flushes * _BYTES_PER_FLUSH

    def flush(self, opened: int | None = None) -> None:
        """Flush everything. A failed write counts if it came after `opened` was opened."""
        with self._root.open("", DIRECTORY) as directory:
            syscalls.syncfs(directory if opened is None else opened)
            # Without a journal, ext4 writes its last blocks after emptying the drive's cache.
            flush(directory)

    def lacks(self, directory: str) -> bool:
        """Whether `directory` is on another disk, mounted below the root."""
        with suppress(FileNotFoundError):
            return self._root.status(directory).st_dev != self.device
        return False


def _unwritten_bytes() -> float:
    """Return how much is waiting for any disk or on its way there, or infinity if unknown."""
    with suppress(OSError, IndexError), open("/proc/meminfo", "rb") as memory:
        text = memory.read()
        return sum(int(text.split(n)[1].split()[0]) for n in (b"\nDirty:", b"\nWriteback:")) * 1024
    return float("inf")


def flush_directories(root: Root, directories: Collection[str]) -> dict[str, OSError]:
    """Flush `directories`, and return the error of each one that failed."""
    if disk := Disk.if_cheaper(root, len(directories)):
        # The error may concern another program's file. Single flushes then tell.
        with suppress(OSError):
            disk.flush()
            directories = list(filter(disk.lacks, directories))
    errors = {}
    for path in directories:
        try:
            root.flush_all([path])
        except OSError as error:
            errors[path] = error
    return errors


def files_at_once() -> int:
    """Return how many writes may be pending together. Each holds two descriptors."""
    return max(min(spare_descriptors() // 4, 256), 1)


def by_directory(
    work: Callable[[Sequence[_Item]], Iterable[_Result]],
    items: Sequence[_Item],
    path_of: Callable[[_Item], str],
) -> list[_Result]:
    """Call `work` with the `items` of each directory, and return each item's result, in order.

    Threads slow down a disk that never waits. So they start only once this one is seen to wait,
    as one does that discards each freed block at once.
    """
    parents = [paths.parent(path_of(item)) for item in items]
    in_order = sorted(range(len(items)), key=parents.__getitem__)
    groups = [list(indexes) for _, indexes in groupby(in_order, parents.__getitem__)]
    results: dict[int, _Result] = {}

    def run(some: Sequence[list[int]]) -> None:
        for group in some:
            results.update(zip(group, tuple(work([items[i] for i in group])), strict=True))

    started, worked = time.perf_counter(), time.thread_time()
    for done, group in enumerate(groups, 1):
        run([group])
        elapsed = time.perf_counter() - started
        if elapsed > _TRIAL_SECONDS and elapsed > 1.5 * (time.thread_time() - worked):
            step = min((len(groups) - done) // _THREADS + 1, _MOST_PER_TASK)
            tasks = (groups[start : start + step] for start in range(done, len(groups), step))
            list(in_parallel(run, tasks, _THREADS))
            break
    return [results[index] for index in range(len(items))]
