"""Temporary files. Each is locked by its writer, so an unlocked one was left by a crash."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vfs_core import paths
from vfs_core.adapters.local import journal, syscalls
from vfs_core.adapters.local.descriptors import open_in
from vfs_core.adapters.local.directories import try_lock, unlock, write_all
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.root import DIRECTORY, READING, RETRIES, kept_changing

_SWEEP_EVERY_SECONDS = 60
_REMEMBERED_DIRECTORIES = 512
_SMALL_DIRECTORY_BYTES = 64 * 1024
#: Data is compared with this, a piece at a time, to find holes.
_ZEROS = bytes(16 * 1024)
_DISK_BLOCK_BYTES = 4096


class TemporaryFile:
    """A new file in an open directory, which is removed on `close` unless it was renamed."""

    __slots__ = ("_directory", "_locked", "_name", "descriptor", "status")

    def __init__(self, directory: int, mode: int) -> None:
        self._directory = directory
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        for _ in range(RETRIES):
            self._name = paths.temporary_name().encode()
            self._locked: bool | None = False
            self.descriptor = open_in(directory, self._name, flags, mode)
            try:
                self._locked = try_lock(self.descriptor)
                self.status = system.fstat(self.descriptor)
            except BaseException:
                self.close()
                raise
            # Retry if a sweep locked or removed the file before it was locked here.
            if self._locked is not False and self.status.st_nlink:
                return
            self.close()
        raise kept_changing()

    def write(self, data: bytes | memoryview) -> None:
        write_all(self.descriptor, data)

    def write_sparse(self, data: bytes) -> None:
        """As `write`, but leave long runs of zeros as holes."""
        if len(data) < _DISK_BLOCK_BYTES:
            self.write(data)
            return
        view, start, skipped = memoryview(data), 0, 0
        for offset in range(0, len(data), len(_ZEROS)):
            block = view[offset : offset + len(_ZEROS)]
            if _ZEROS.startswith(block):
                if start < offset:
                    self._write_after(skipped, view[start:offset])
                    skipped = 0
                skipped += len(block)
                start = offset + len(block)
        self._write_after(skipped, view[start:])

    def _write_after(self, hole: int, data: memoryview) -> None:
        if hole:
            system.ftruncate(self.descriptor, system.lseek(self.descriptor, hole, os.SEEK_CUR))
        if data:
            self.write(data)

    def rename(self, directory: int, name: bytes, *, replace: bool) -> None:
        syscalls.rename(self._directory, self._name, directory, name, replace=replace)
        self._name = b""

    @property
    def is_renamed(self) -> bool:
        return not self._name

    def exists(self) -> bool:
        return system.fstat(self.descriptor).st_nlink > 0

    def close(self) -> None:
        try:
            if self._name:
                # A failure must not hide the original error. A later sweep removes the file.
                with suppress(OSError):
                    system.unlink(self._name, dir_fd=self._directory)
            elif self._locked:
                unlock(self.descriptor)
        finally:
            self.descriptor.close()


@contextmanager
def probe_directory(directory: int) -> Iterator[int]:
    """Make a temporary directory in which to try out names, as empty directories."""
    name = paths.temporary_name()
    system.mkdir(name, 0o700, dir_fd=directory)
    with open_in(directory, name, DIRECTORY | system.O_NOFOLLOW) as probe:
        try:
            try_lock(probe)
            yield probe
        finally:
            _remove_probe(directory, name, probe)


def _remove_probe(directory: int, name: str, probe: int) -> None:
    for tried in system.listdir(probe):
        system.rmdir(tried, dir_fd=probe)
    system.rmdir(name, dir_fd=directory)


def remove_leftovers(directory: int) -> None:
    """Remove the temporary files that crashed writers left in `directory`."""
    for name in filter(paths.is_temporary, system.listdir(directory)):
        if name.startswith(journal.PREFIX):
            if try_lock(directory):
                try:
                    journal.repair(directory, name)
                finally:
                    unlock(directory)
            continue
        with (
            suppress(OSError),
            open_in(directory, name, READING | system.O_NOFOLLOW) as leftover,
        ):
            if not try_lock(leftover, shared=True):
                continue
            if stat.S_ISDIR(system.fstat(leftover).st_mode):
                _remove_probe(directory, name, leftover)
            else:
                system.unlink(name, dir_fd=directory)


class Sweeper:
    """Removes leftovers from directories as they are written to, at a bounded cost per write."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}

    def visit(self, path: str, directory: int) -> None:
        now = time.monotonic()
        if now < self._due.get(path, now):
            return
        if len(self._due) >= _REMEMBERED_DIRECTORIES:
            self._due.clear()
        self._due[path] = now + _SWEEP_EVERY_SECONDS
        with suppress(OSError):
            # A large directory is costly to list, so the chance of a sweep falls with its size.
            size = system.fstat(directory).st_size
            if size * int.from_bytes(os.urandom(2)) <= _SMALL_DIRECTORY_BYTES << 16:
                remove_leftovers(directory)

    def __reduce__(self) -> tuple[type[Sweeper], tuple[()]]:
        return Sweeper, ()
