"""Temporary files. Each is locked by its writer, so an unlocked one was left by a crash."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from vfs_core import paths
from vfs_core.adapters.local import syscalls
from vfs_core.adapters.local.directories import Closing, try_lock, unlock
from vfs_core.adapters.local.root import READING, RETRIES, kept_changing

_SWEEP_EVERY_SECONDS = 60
_REMEMBERED_DIRECTORIES = 512
_SMALL_DIRECTORY_BYTES = 64 * 1024


class TemporaryFile:
    """A new file in an open directory, which is removed on `close` unless it was renamed."""

    __slots__ = ("_directory", "_locked", "_name", "descriptor", "status")

    def __init__(self, directory: int, mode: int) -> None:
        self._directory = directory
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        for _ in range(RETRIES):
            self._name = paths.temporary_name().encode()
            self._locked: bool | None = False
            self.descriptor = os.open(self._name, flags, mode, dir_fd=directory)
            try:
                self._locked = try_lock(self.descriptor)
                self.status = os.fstat(self.descriptor)
            except BaseException:
                self.close()
                raise
            # Retry if a sweep locked or removed the file before it was locked here.
            if self._locked is not False and self.status.st_nlink:
                return
            self.close()
        raise kept_changing()

    def write(self, data: bytes) -> None:
        written = os.write(self.descriptor, data)
        while written < len(data):
            written += os.write(self.descriptor, memoryview(data)[written:])

    def rename(self, directory: int, name: bytes, *, replace: bool) -> None:
        syscalls.rename(self._directory, self._name, directory, name, replace=replace)
        self._name = b""

    def exists(self) -> bool:
        return os.fstat(self.descriptor).st_nlink > 0

    def close(self) -> None:
        try:
            if self._name:
                # A failure must not hide the original error. A later sweep removes the file.
                with suppress(OSError):
                    os.unlink(self._name, dir_fd=self._directory)
            elif self._locked:
                unlock(self.descriptor)
        finally:
            os.close(self.descriptor)


def remove_leftovers(directory: int) -> None:
    """Remove the temporary files that crashed writers left in `directory`."""
    for name in filter(paths.is_temporary, os.listdir(directory)):
        with (
            suppress(OSError),
            Closing(os.open(name, READING | os.O_NOFOLLOW, dir_fd=directory)) as leftover,
        ):
            if try_lock(leftover, shared=True):
                os.unlink(name, dir_fd=directory)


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
            size = os.fstat(directory).st_size
            if size * int.from_bytes(os.urandom(2)) <= _SMALL_DIRECTORY_BYTES << 16:
                remove_leftovers(directory)

    def __reduce__(self) -> tuple[type[Sweeper], tuple[()]]:
        return Sweeper, ()
