"""Appending to a file and cutting it back in place, so that a program that has it open keeps it."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress

from vfs_core.adapters.local import journal
from vfs_core.adapters.local.descriptors import Descriptor, open_in
from vfs_core.adapters.local.directories import Locked, flush, lstat_or_none
from vfs_core.adapters.local.entry import LocalEntry
from vfs_core.adapters.local.failures import NOT_A_FILE, READ_ONLY, Landed
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.root import DIRECTORY, WRITING, Root, split
from vfs_core.adapters.local.versions import HardLinks, advance_ctime, advance_mtime
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    IsDirectoryError,
    StorageError,
    UnsupportedError,
)

#: The least page size. During one `write` call, a file grows to one page boundary after another.
_PAGE_BYTES = 4096


def append(root: Root, path: str, data: bytes, durable: bool) -> LocalEntry | None:
    def add(directory: int, descriptor: int, before: os.stat_result) -> tuple[LocalEntry, bool]:
        can_tear = before.st_size % _PAGE_BYTES + len(data) > _PAGE_BYTES
        try:
            if can_tear:
                journal.begin(directory, split(path)[1], before, data, durable)
            # The journal must outlast the flush, to be of use after a power cut.
            end = _add(descriptor, data, durable and can_tear) if data else before.st_size
        finally:
            if can_tear:
                journal.end(directory, journal.name_for(before))
        with Landed(path):
            if not data:
                advance_mtime(descriptor, before)
            return LocalEntry(path, system.fstat(descriptor), root).ending_at(end), can_tear

    return _change(root, path, os.O_APPEND, add, durable)


def truncate(
    root: Root, path: str, size: int, if_version: str, links: HardLinks, durable: bool
) -> LocalEntry | None:
    def cut(directory: int, descriptor: int, before: os.stat_result) -> tuple[LocalEntry, bool]:
        if not links.matches(if_version, before):
            raise ConflictError()
        if not 0 <= size <= before.st_size:
            raise ConfigError("a file can be cut only to a size within it", path=path)
        system.ftruncate(descriptor, size)
        with Landed(path):
            # Otherwise an append within the same clock tick could bring an old version back.
            status = advance_ctime(descriptor, system.fstat(descriptor), before)
        return LocalEntry(path, status, root).ending_at(size), False

    return _change(root, path, 0, cut, durable)


def _change(
    root: Root,
    path: str,
    flags: int,
    change: Callable[[int, int, os.stat_result], tuple[LocalEntry, bool]],
    durable: bool,
) -> LocalEntry | None:
    """Call `change` on the open file under its directory's lock, unless it has to be rewritten.

    `change` returns the new entry, and whether it has done any flush that is needed.
    """
    if not path:
        raise IsDirectoryError()
    parent, name = split(path)
    try:
        directory = root.open(parent, DIRECTORY)
    except FileNotFoundError:
        return None
    descriptor = None
    try:
        with Locked(directory, conditional=True):
            descriptor = _open(root, path, directory, name, flags)
            if descriptor is None:
                return None
            before = system.fstat(descriptor)
            if before.st_nlink != 1 or not stat.S_ISREG(before.st_mode):
                return None
            if journal.repair(directory, journal.name_for(before), name):
                before = system.fstat(descriptor)
            entry, is_flushed = change(directory, descriptor, before)
        # Outside the lock, so that writers in one directory can wait for the disk together.
        if durable and not is_flushed:
            with Landed(path):
                flush(descriptor)
        return entry
    finally:
        with Landed(path), directory:
            if descriptor is not None:
                descriptor.close()


def _open(root: Root, path: str, directory: int, name: bytes, flags: int) -> Descriptor | None:
    found = lstat_or_none(directory, name)
    if found is None:
        return None
    if stat.S_ISLNK(found.st_mode):
        raise root.link_met(path, system.readlink(name, dir_fd=directory))
    if stat.S_ISDIR(found.st_mode):
        raise IsDirectoryError()
    if not stat.S_ISREG(found.st_mode):
        raise UnsupportedError(NOT_A_FILE)
    try:
        return open_in(directory, name, WRITING | flags)
    except PermissionError:
        raise AccessDeniedError(READ_ONLY) from None
    except OSError as error:
        # The file has just been replaced, is a running program, or is leased to a file server.
        if error.errno in (errno.ENOENT, errno.ELOOP, errno.ETXTBSY, errno.EAGAIN):
            return None
        raise


def _add(descriptor: int, data: bytes, flushed: bool) -> int:
    """Append `data`, and return where it ends. If that fails part of the way, cut the part off."""
    written, start = 0, None
    try:
        while written < len(data):
            written += system.write(descriptor, memoryview(data)[written:])
            end = system.lseek(descriptor, 0, os.SEEK_CUR)
            start = end - written if start is None else start
        if flushed:
            flush(descriptor)
    except OSError as error:
        if start is not None and not _cut_back(descriptor, start, written):
            cause = os.strerror(error.errno or errno.EIO)
            raise StorageError(f"the append failed, and could not be undone ({cause})") from None
        raise
    return end


def _cut_back(descriptor: int, start: int, length: int) -> bool:
    """Remove the `length` bytes at `start`, unless another program has appended since."""
    with suppress(OSError):
        before = system.fstat(descriptor)
        if before.st_size == start + length:
            system.ftruncate(descriptor, start)
            advance_ctime(descriptor, system.fstat(descriptor), before)
            return True
    return False
