"""Removing the half of an append that a crash left.

The kernel appends one page at a time, so only an append that crosses a page boundary can be cut
short. Such an append first saves its data in a journal beside the file. A journal exists only
while its writer holds the directory's lock, so whoever else gets the lock knows that it is dead.
"""

from __future__ import annotations

import os
import stat
import struct
from contextlib import suppress

from vfs_core.adapters.local.descriptors import open_in
from vfs_core.adapters.local.directories import flush, lstat_or_none, write_all
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.reader import read_range
from vfs_core.adapters.local.root import READING, WRITING
from vfs_core.adapters.local.versions import advance_ctime

PREFIX = ".vfs-append"
#: Where the data starts in the file, its length, and the file's name. The data follows.
_HEADER = struct.Struct("<QQ1024s")
_COMPARED_BYTES = 2**20


def name_for(file: os.stat_result) -> str:
    """Return the journal's name. It has the form of a temporary file's, so it is never listed."""
    return f"{PREFIX}{file.st_ino:018x}.tmp"


def begin(directory: int, name: bytes, file: os.stat_result, data: bytes, durable: bool) -> None:
    """Save that `data` is about to be appended to `name`, if the directory can be written to."""
    flags = WRITING | os.O_CREAT | os.O_EXCL
    with (
        suppress(PermissionError, FileExistsError),
        open_in(directory, name_for(file), flags, 0o600) as journal,
    ):
        write_all(journal, _HEADER.pack(file.st_size, len(data), name))
        write_all(journal, data)
        if durable:
            flush(journal)


def end(directory: int, journal: str) -> None:
    # One that stays is harmless, and a later sweep removes it.
    with suppress(OSError):
        system.unlink(journal, dir_fd=directory)


def repair(directory: int, journal: str, name: bytes | None = None) -> bool:
    """Undo the unfinished append in `journal`, and remove it. Return whether there was one.

    The caller holds the directory's lock. It gives `name` if it knows the file's present name.
    """
    if lstat_or_none(directory, os.fsencode(journal)) is None:
        return False
    with (
        suppress(OSError, struct.error, ValueError),
        open_in(directory, journal, READING | system.O_NOFOLLOW) as saved,
    ):
        start, length, old_name = _HEADER.unpack(system.pread(saved, _HEADER.size, 0))
        name = name or old_name.rstrip(b"\0")
        found = None if b"/" in name else lstat_or_none(directory, name)
        if (
            found is not None
            and stat.S_ISREG(found.st_mode)
            and name_for(found) == journal
            and start < found.st_size < start + length
        ):
            with open_in(directory, name, WRITING & ~os.O_WRONLY | os.O_RDWR) as file:
                _cut_if_ours(file, found, start, saved)
    end(directory, journal)
    return True


def _cut_if_ours(file: int, found: os.stat_result, start: int, saved: int) -> None:
    """Cut `file` to `start`, unless anything after that was written by someone else."""
    for offset in range(start, found.st_size, _COMPARED_BYTES):
        count = min(found.st_size - offset, _COMPARED_BYTES)
        if read_range(file, offset, count) != read_range(
            saved, _HEADER.size + offset - start, count
        ):
            return
    now = system.fstat(file)
    if os.path.samestat(now, found) and now.st_size == found.st_size and now.st_nlink == 1:
        system.ftruncate(file, start)
        advance_ctime(file, system.fstat(file), now)
        flush(file)
