"""Measuring a running command's memory, processes and disk against its limits."""

from __future__ import annotations

import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from vfs_actions.sandbox.child.supervisor import (
    IS_LINUX,
    THREADS_PER_PROCESS,
    process_table,
    read_proc,
)

#: Why a command was stopped.
Stop: TypeAlias = Literal["timeout", "memory", "processes", "disk", "cancelled"]

#: What an empty file or a directory counts as, so that their number is limited too.
_SMALLEST_FILE = 4096
#: The most of its time that the host spends on walking a checkout, unless the disk is filling up.
_WALKING_SHARE = 0.02


class Limits(NamedTuple):
    output: int
    memory: int
    processes: int
    disk: int


def uses_more_memory(pids: Sequence[int], limit: int) -> bool:
    if not IS_LINUX:
        resident = process_table("rss")
        return sum(resident.get(pid, 0) for pid in pids) << 10 > limit
    counted = {pid: _total(pid, "status", rb"RssAnon|RssShmem|VmSwap") for pid in pids}
    if sum(counted.values()) <= limit:
        return False
    # That counted a page once for each process that shares it. This is exact, but slow.
    exact = (_total(pid, "smaps_rollup", rb"Pss_Anon|Pss_Shmem|SwapPss") for pid in pids)
    return sum(size or counted[pid] for pid, size in zip(pids, exact, strict=True)) > limit


def has_more_processes(pids: Sequence[int], limit: int) -> bool:
    """Threads use up the machine's process ids too, and the kernel does not limit root's."""
    if len(pids) > limit:
        return True
    counts = (re.findall(rb"^Threads:\s+(\d+)", read_proc(f"/proc/{p}/status"), re.M) for p in pids)
    return sum(int(count) for found in counts for count in found) > limit * THREADS_PER_PROCESS


def _total(pid: int, file: str, fields: bytes) -> int:
    sizes = re.findall(rb"^(?:%b):\s+(\d+) kB" % fields, read_proc(f"/proc/{pid}/{file}"), re.M)
    return sum(map(int, sizes)) << 10


class DiskMeter:
    """Counts the files in `folders` that were written after the meter was made.

    Walking is slow, so it is done rarely, or when the disk has lost enough space to matter.
    """

    def __init__(self, folders: Sequence[str], limit: int) -> None:
        self._folders, self._limit = folders, limit
        os.utime(folders[0])
        self._since = os.stat(folders[0]).st_ctime_ns
        self._used = 0
        self.start()

    def start(self) -> None:
        """Note that a command is about to run."""
        self._free = shutil.disk_usage(self._folders[0]).free
        self._next_walk = time.monotonic() + 1

    def is_over(self, pids: Iterable[int] = (), written: int | None = None) -> bool:
        """Check a running command's `pids`, or an ended one that has `written` so many bytes."""
        free = shutil.disk_usage(self._folders[0]).free
        estimate = self._used + max(self._free - free, written or 0)
        started = time.monotonic()
        if estimate < self._limit and started < self._next_walk:
            self._used = self._used if written is None else estimate
            return False
        size, is_whole = self._walk()
        self._used, self._free = max(size + _unlinked(pids), 0 if is_whole else estimate), free
        self._next_walk = started + max(1, (time.monotonic() - started) / _WALKING_SHARE)
        return self._used >= self._limit

    def _walk(self) -> tuple[int, bool]:
        """Return the size of the new files, and whether every directory could be read."""
        size, is_whole, pending = 0, True, list(self._folders)
        while pending and size < self._limit:
            try:
                entries = list(os.scandir(pending.pop()))
            except OSError as error:
                is_whole &= isinstance(error, FileNotFoundError)
                continue
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(found.st_mode):
                        pending.append(entry.path)
                    if found.st_ctime_ns > self._since:
                        size += max(found.st_size, _SMALLEST_FILE) // max(found.st_nlink, 1)
        return size, is_whole


def _unlinked(pids: Iterable[int]) -> int:
    """Return the size of the files that `pids` hold open after deleting them."""
    sizes = {}
    for pid in pids:
        with suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                found = os.stat(f"/proc/{pid}/fd/{number}")
                if found.st_nlink == 0:
                    sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
    return sum(sizes.values())
