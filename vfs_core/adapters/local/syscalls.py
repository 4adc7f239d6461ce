"""System calls that have a better form on Linux than `os` offers, with portable fallbacks."""

from __future__ import annotations

import errno
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, TypeAlias

from vfs_core.adapters.local.descriptors import Descriptor, failed, open_in
from vfs_core.adapters.local.platforms import system

if sys.platform == "win32":
    from vfs_core.adapters.local.windows import renames

if TYPE_CHECKING:
    from ctypes import CDLL

_OPENAT2 = 437
_O_CLOEXEC = getattr(os, "O_CLOEXEC", 0)
_AT_FDCWD = -100
_RESOLVE_NO_SYMLINKS = 0x04
_RENAME_NOREPLACE = 1
_GET_FLAGS = 0x80006601 | struct.calcsize("l") << 16
_CASEFOLD = 0x40000000
_NO_INOTIFY = "this system has no inotify"
#: The `statfs` types of ext2 to 4, Btrfs, F2FS, tmpfs and overlayfs.
_FOLD_ONLY_IF_FLAGGED = {0xEF53, 0x9123683E, 0xF2F52010, 0x01021994, 0x794C7630}
#: Those, XFS and ZFS. On a network or FUSE disk, a change need not pass through this kernel.
_LOCAL = _FOLD_ONLY_IF_FLAGGED | {0x58465342, 0x2FC12FC1}


@cache
def _libc() -> CDLL | None:
    if sys.platform != "linux":
        return None
    try:
        import ctypes

        return ctypes.CDLL(None, use_errno=True)
    except (ImportError, OSError):
        return None


class _How(dict[int, tuple[bytes, object]]):
    def __missing__(self, flags: int) -> tuple[bytes, object]:
        from ctypes import c_long

        how = struct.pack("QQQ", flags | _O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
        self[flags] = how, c_long.from_param(len(how))
        return self[flags]


#: By `open` flags, a `struct open_how` that refuses a link anywhere in the path, and its size.
HOW = _How()
#: Takes an absolute path, then `*HOW[flags]`. Give a negative result to `failure`.
Openat2: TypeAlias = Callable[[bytes, bytes, object], Descriptor]


@cache
def openat2() -> Openat2 | None:
    """Return `openat2`, or `None`: it needs Linux 5.6, and a sandbox may forbid it."""
    libc = _libc()
    if libc is None:
        return None
    from ctypes import c_long

    syscall = libc["syscall"]
    syscall.restype = Descriptor
    # Converted once, since converting arguments costs as much as the call.
    call = partial(syscall, c_long.from_param(_OPENAT2), c_long.from_param(_AT_FDCWD))
    probe = call(b"/", *HOW[system.O_PATH])
    if probe < 0:
        failure(probe)
        return None
    probe.close()
    return call


def failure(result: Descriptor) -> int:
    """Return the `errno` of the call that has just returned the negative `result`."""
    failed(result)
    number: int = sys.modules["ctypes"].get_errno()
    return number


def is_mount_point(directory: int, name: bytes) -> bool:
    """Whether something is mounted on `name`, as a single file can be in a container."""
    with suppress(OSError, IndexError):
        if system.lstat(name, dir_fd=directory).st_dev != system.fstat(directory).st_dev:
            return True
        if sys.platform == "linux":
            with open_in(directory, name, os.O_PATH | os.O_NOFOLLOW) as entry:
                return _mount_id(entry) != _mount_id(directory)
    return False


def _mount_id(descriptor: int) -> bytes:
    with open(f"/proc/self/fdinfo/{descriptor:d}", "rb") as details:
        return details.read().split(b"mnt_id:")[1].split()[0]


def disk_type(descriptor: int) -> int | None:
    """Return the filesystem's `f_type` from `fstatfs`, or `None` if that is unavailable."""
    libc = _libc()
    if libc is None:
        return None
    from ctypes import c_long

    fields = (c_long * 64)()
    return fields[0] & 0xFFFFFFFF if libc.fstatfs(descriptor, fields) == 0 else None


@cache
def has_syncfs() -> bool:
    """Whether `syncfs` is there and reports failed writes, as it does from Linux 5.8."""
    if sys.platform != "linux" or not hasattr(_libc(), "syncfs"):
        return False
    with suppress(ValueError):
        return tuple(map(int, os.uname().release.split(".")[:2])) >= (5, 8)
    return False


def syncfs(descriptor: int) -> None:
    """Flush the whole filesystem that `descriptor` is on."""
    from ctypes import get_errno

    if (libc := _libc()) is None or libc.syncfs(descriptor):
        raise OSError(get_errno(), os.strerror(get_errno()))


def compares_bytes(directory: int) -> bool:
    """Whether `directory` is known to tell all names apart. `False` means that it may not."""
    if sys.platform != "linux" or disk_type(directory) not in _FOLD_ONLY_IF_FLAGGED:
        return False
    flags = _flags(directory)
    return flags is not None and not flags & _CASEFOLD


def _flags(directory: int) -> int | None:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            return int.from_bytes(fcntl.ioctl(directory, _GET_FLAGS, bytes(8))[:4], sys.byteorder)
    return None


def is_local(directory: int) -> bool:
    """Whether the disk is of a kind that only this kernel changes, and that keeps its ctimes."""
    return disk_type(directory) in _LOCAL


def reports_every_change(directory: int) -> bool:
    """Whether inotify tells of all changes in `directory`, by the names that a listing has."""
    return is_local(directory) and not (_flags(directory) or 0) & _CASEFOLD


def new_inotify() -> Descriptor:
    """Return a new inotify instance, whose reads never wait."""
    libc = _libc()
    if sys.platform != "linux" or libc is None:
        raise OSError(errno.ENOSYS, _NO_INOTIFY)
    create = libc["inotify_init1"]
    create.restype = Descriptor
    queue: Descriptor = create(os.O_NONBLOCK | _O_CLOEXEC)
    if queue < 0:
        raise OSError(failure(queue), "no inotify instance is to be had")
    return queue


def add_watch(queue: int, directory: int, mask: int) -> int:
    """Watch the open `directory`, and return the number of the watch."""
    libc = _libc()
    number = libc.inotify_add_watch(queue, b"/proc/self/fd/%d" % directory, mask) if libc else -1
    if number < 0:
        raise OSError("no inotify watch is to be had")
    return number


def remove_watch(queue: int, number: int) -> None:
    """End a watch, unless the kernel has done so already."""
    if libc := _libc():
        libc.inotify_rm_watch(queue, number)


def poller(queue: int, mounts: int) -> Callable[[int], list[tuple[int, int]]]:
    """Return a `poll` for events in the inotify `queue`, and for a change of the `mounts` table."""
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, _NO_INOTIFY)
    import select

    poll = select.poll()
    poll.register(queue, select.POLLIN)
    poll.register(mounts, select.POLLPRI)
    return poll.poll


def bytes_waiting(queue: int) -> int:
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, _NO_INOTIFY)
    import fcntl
    import termios

    return int.from_bytes(fcntl.ioctl(queue, termios.FIONREAD, bytes(4)), sys.byteorder)


def replaces_open_files(descriptor: int) -> bool:
    """Whether a file on this disk can be replaced or deleted while it is open."""
    return sys.platform != "win32" or renames.replaces_open_files(descriptor)


def rename(source_dir: int, source: bytes, directory: int, name: bytes, *, replace: bool) -> None:
    """Rename `source` to `name`. Unless `replace`, raise `FileExistsError` if `name` exists.

    Without `RENAME_NOREPLACE` this is a plain rename, guarded only by the check that the caller
    made under the directory's lock.
    """
    if sys.platform == "win32":
        renames.rename(source_dir, source, directory, name, replace=replace)
        return
    renameat2 = None if replace else getattr(_libc(), "renameat2", None)
    if renameat2 is not None:
        if renameat2(source_dir, source, directory, name, _RENAME_NOREPLACE) == 0:
            return
        from ctypes import get_errno

        if get_errno() == errno.EEXIST:
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.rename(source, name, src_dir_fd=source_dir, dst_dir_fd=directory)
