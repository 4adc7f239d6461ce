"""The functions of `os` that the adapter calls on descriptors, with the meaning that POSIX gives.

Only the arguments that the adapter passes are supported, and no link is ever followed.
"""

from __future__ import annotations

import errno
import os
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from vfs_core._support import nt
from vfs_core.adapters.local.windows import acl, links, names, opening, renames, status, xattrs

# Above the flags that `os` has on Windows.
O_DIRECTORY, O_NOFOLLOW, O_PATH = 1 << 20, 1 << 21, 1 << 22
#: Larger reads and writes fail on some network disks.
_MOST_PER_CALL = 16 * 2**20

_appending: set[int] = set()
#: For each locked directory's handle, the claim that is its lock.
_claims: dict[int, int] = {}


def open(name: bytes | str, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    access = 0 if flags & (O_PATH | os.O_WRONLY) else nt.FILE_READ_DATA
    if flags & (os.O_WRONLY | os.O_RDWR):
        access |= nt.FILE_WRITE_DATA | nt.FILE_APPEND_DATA | nt.FILE_WRITE_ATTRIBUTES
    if flags & os.O_CREAT:
        assert dir_fd is not None
        if isinstance(mode, acl.Exactly):
            return _create_with(dir_fd, name, access, mode.descriptor)
        return opening.new(dir_fd, name, access, 0, acl.for_new(mode, is_directory=False))
    if flags & O_PATH and not flags & O_DIRECTORY:
        return opening.entry(dir_fd, name)
    options = nt.FILE_DIRECTORY_FILE if flags & O_DIRECTORY else 0
    handle = opening.contents(dir_fd, name, access, options)
    if flags & os.O_APPEND:
        _appending.add(handle)
    return handle


def _create_with(directory: int, name: bytes | str, access: int, security: bytes) -> int:
    """Create a file with this descriptor, and by inheritance if that gives the same."""
    handle = opening.new(directory, name, access, 0, None)
    try:
        if nt.query_security(handle) == security:
            return handle
    except OSError:
        pass
    # Changing the list would not shut out a program that has opened the file since.
    nt.close(handle)
    unlink(name, dir_fd=directory)
    return opening.new(directory, name, access, 0, security)


def close(handle: int) -> None:
    _appending.discard(handle)
    if (claim := _claims.pop(handle, None)) is not None:
        nt.close(claim)
    nt.close(handle)


# Describing.


def fstat(handle: int) -> os.stat_result:
    return status.of_handle(handle)


def lstat(name: bytes | str, *, dir_fd: int | None) -> os.stat_result:
    try:
        with opening.entry(dir_fd, name) as handle:
            return status.of_handle(handle)
    except (PermissionError, nt.InUse):
        if dir_fd is None:
            raise
        # Such as `pagefile.sys`, which must not make the listing of its directory fail.
        for record in nt.query_directory(dir_fd, names.decoded(name)):
            if names.is_same(names.decoded(name), names.name_in(record)):
                return status.of_record(record)
        raise nt.error(errno.ENOENT) from None


def access(name: bytes, mode: int, *, dir_fd: int, effective_ids: bool) -> bool:
    right = {os.R_OK: nt.FILE_READ_DATA, os.W_OK: nt.FILE_WRITE_DATA}.get(mode, 0)
    try:
        with opening.entry(dir_fd, name, right) as handle:
            return (
                mode != os.W_OK or not status.attributes_of(handle) & stat.FILE_ATTRIBUTE_READONLY
            )
    except nt.InUse:
        return True
    except OSError as error:
        return mode == os.F_OK and isinstance(error, PermissionError)


class _Listed(NamedTuple):
    """What the adapter uses of `os.DirEntry`."""

    name: str
    kind: int

    def is_file(self, *, follow_symlinks: bool) -> bool:
        return self.kind == stat.S_IFREG

    def is_dir(self, *, follow_symlinks: bool) -> bool:
        return self.kind == stat.S_IFDIR

    def is_symlink(self) -> bool:
        return self.kind == stat.S_IFLNK


@contextmanager
def scandir(directory: int) -> Iterator[list[_Listed]]:
    """List `directory`. An entry whose name is refused, such as `nul`, is of no known kind."""
    yield [
        _Listed(name, 0 if names.objection(name) else status.listed_kind(record))
        for record in nt.patiently(nt.query_directory)(directory)
        if (name := names.name_in(record)) not in (".", "..")
    ]


def listdir(directory: int) -> list[str]:
    with scandir(directory) as found:
        return [each.name for each in found]


# Data.


def pread(handle: int, length: int, offset: int) -> bytes:
    starts = range(0, length, _MOST_PER_CALL)
    pieces = []
    for start in starts:
        pieces.append(nt.read(handle, min(length - start, _MOST_PER_CALL), offset + start))
        if len(pieces[-1]) < _MOST_PER_CALL:
            break
    return b"".join(pieces)


def write(handle: int, data: bytes | memoryview) -> int:
    piece = bytes(data[:_MOST_PER_CALL])
    if handle not in _appending:
        return nt.write(handle, piece) if piece else 0
    written = nt.write(handle, piece, nt.FILE_WRITE_TO_END_OF_FILE)
    with suppress(OSError):
        status.touch(handle, time.time_ns())
    return written


def lseek(handle: int, distance: int, whence: int) -> int:
    assert whence == os.SEEK_CUR
    position = int.from_bytes(nt.query(handle, nt.POSITION, 8), "little") + distance
    if distance:
        nt.set_information(handle, nt.POSITION, struct.pack("<q", position))
    return position


def ftruncate(handle: int, size: int) -> None:
    nt.set_information(handle, nt.END_OF_FILE, struct.pack("<q", size))
    with suppress(OSError):
        status.touch(handle, time.time_ns())


def fsync(handle: int) -> None:
    try:
        nt.flush(handle)
    except PermissionError:
        # Only a handle that may write can flush, and a directory's is opened to read.
        with (
            suppress(PermissionError, FileNotFoundError, nt.InUse),
            nt.create(handle, "", nt.FILE_APPEND_DATA) as writable,
        ):
            nt.flush(writable)


# Names.


def mkdir(name: bytes | str, mode: int, *, dir_fd: int) -> None:
    security = acl.for_new(mode, is_directory=True)
    nt.close(opening.new(dir_fd, name, nt.FILE_READ_DATA, nt.FILE_DIRECTORY_FILE, security))


def unlink(name: bytes | str, *, dir_fd: int) -> None:
    renames.remove(dir_fd, name, is_directory=False)


def rmdir(name: bytes | str, *, dir_fd: int) -> None:
    renames.remove(dir_fd, name, is_directory=True)


def readlink(name: bytes, *, dir_fd: int | None) -> bytes:
    with opening.entry(dir_fd, name) as handle:
        return links.target_of(handle).encode("utf-8", "surrogatepass")


def symlink(target: bytes, name: bytes, target_is_directory: bool, *, dir_fd: int) -> None:
    style = links.DIRECTORY if target_is_directory else links.FILE
    links.make(dir_fd, name, links.checked(target), style)


# Times and permissions.


def utime(handle: int, *, ns: tuple[int, int]) -> None:
    status.touch(handle, ns[1])


def fchmod(handle: int, mode: int) -> None:
    """Set the read-only attribute, and whether the entry is private or inherits its access."""
    present = status.of_handle(handle).st_mode
    is_directory = stat.S_ISDIR(present)
    if not is_directory:
        read_only = stat.FILE_ATTRIBUTE_READONLY
        status.set_attributes(handle, read_only, 0 if mode & 0o200 else read_only)
    if not nt.volume_has(handle, nt.FILE_PERSISTENT_ACLS):
        return
    if mode & 0o004 and not present & 0o004:
        xattrs.set_rules(handle, acl.empty(), inherits=True)
        with opening.entry(handle, b".") as again:
            if not status.of_handle(again).st_mode & 0o004:
                xattrs.set_rules(handle, acl.public(is_directory), inherits=True)
    elif not mode & 0o004 and (present & ~mode & 0o044 or _is_private_by_its_folder(handle)):
        xattrs.set_rules(handle, acl.private(is_directory), inherits=False)


def _is_private_by_its_folder(handle: int) -> bool:
    """Whether an entry is private only until someone shares the folder that it is in."""
    return status.access_of(handle) == acl.Access(shared=0, inherits=True, own=None)


def chmod(name: bytes, mode: int, *, dir_fd: int, follow_symlinks: bool) -> None:
    with opening.contents(dir_fd, name, 0, 0) as handle:
        fchmod(handle, mode)


def chown(
    file: int | bytes,
    uid: int,
    gid: int,
    *,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    """Owners have no numbers here. As on POSIX, changing nothing still sets the time of change."""
    if not isinstance(file, int) or (uid, gid) != (-1, -1):
        raise nt.error(errno.EPERM)
    status.touch(file)


# Locks.


def try_lock(handle: int, *, shared: bool = False) -> bool | None:
    """Lock without waiting. Return whether that worked, or `None` if there are no locks here.

    Windows cannot lock a directory. Its lock is a kernel object named after it, which needs no lock
    file and disappears with its process.
    """
    try:
        if not status.attributes_of(handle) & stat.FILE_ATTRIBUTE_DIRECTORY:
            return nt.lock_file(handle, shared=shared)
        claim = nt.claim("vfs-core-{:x}-{:x}".format(*status.identity(handle)))
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EACCES):
            raise
        return None
    if claim is not None:
        _claims[handle] = claim
    return claim is not None


def unlock(handle: int) -> None:
    if (claim := _claims.pop(handle, None)) is None:
        nt.unlock_file(handle)
    else:
        nt.close(claim)
