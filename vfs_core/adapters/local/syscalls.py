"""System calls that have a better form on Linux than `os` offers, with portable fallbacks."""

from __future__ import annotations

import errno
import os
import struct
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctypes import CDLL

_OPENAT2 = 437
_AT_FDCWD = -100
_RESOLVE_NO_SYMLINKS = 0x04
_RENAME_NOREPLACE = 1
_GET_FLAGS = 0x80006601 | struct.calcsize("l") << 16
_CASEFOLD = 0x40000000
#: The `statfs` types of ext2 to 4, Btrfs, F2FS, tmpfs and overlayfs.
_FOLD_ONLY_IF_FLAGGED = {0xEF53, 0x9123683E, 0xF2F52010, 0x01021994, 0x794C7630}


@cache
def _libc() -> CDLL | None:
    if sys.platform != "linux":
        return None
    try:
        import ctypes

        return ctypes.CDLL(None, use_errno=True)
    except (ImportError, OSError):
        return None


@cache
def linkless_open() -> Callable[[bytes, int], int] | None:
    """Return an `open` that refuses a link anywhere in the path, and returns `-errno` on failure.

    Return `None` without `openat2`: it needs Linux 5.6, and a sandbox may forbid it.
    """
    libc = _libc()
    if libc is None:
        return None
    from ctypes import c_long, get_errno

    syscall = libc.syscall
    # Converted once, since converting arguments costs as much as the call.
    number, anywhere, size = (c_long.from_param(value) for value in (_OPENAT2, _AT_FDCWD, 24))

    @cache
    def how(flags: int) -> bytes:
        return struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)

    def open_path(path: bytes, flags: int) -> int:
        descriptor: int = syscall(number, anywhere, path, how(flags), size)
        return descriptor if descriptor >= 0 else -get_errno()

    probe = open_path(b"/", os.O_PATH)
    if probe < 0:
        return None
    os.close(probe)
    return open_path


def disk_type(descriptor: int) -> int | None:
    """Return the filesystem's `f_type` from `fstatfs`, or `None` if that is unavailable."""
    libc = _libc()
    if libc is None:
        return None
    from ctypes import c_long

    fields = (c_long * 64)()
    return fields[0] & 0xFFFFFFFF if libc.fstatfs(descriptor, fields) == 0 else None


def compares_bytes(directory: int) -> bool:
    """Whether `directory` is known to tell all names apart. `False` means that it may not."""
    if sys.platform != "linux" or disk_type(directory) not in _FOLD_ONLY_IF_FLAGGED:
        return False
    import fcntl

    try:
        flags = fcntl.ioctl(directory, _GET_FLAGS, bytes(8))
    except OSError:
        return False
    return not int.from_bytes(flags[:4], sys.byteorder) & _CASEFOLD


def rename(source_dir: int, source: bytes, directory: int, name: bytes, *, replace: bool) -> None:
    """Rename `source` to `name`. Unless `replace`, raise `FileExistsError` if `name` exists.

    Without `RENAME_NOREPLACE` this is a plain rename, guarded only by the check that the caller
    made under the directory's lock.
    """
    renameat2 = None if replace else getattr(_libc(), "renameat2", None)
    if renameat2 is not None:
        if renameat2(source_dir, source, directory, name, _RENAME_NOREPLACE) == 0:
            return
        from ctypes import get_errno

        if get_errno() == errno.EEXIST:
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.rename(source, name, src_dir_fd=source_dir, dst_dir_fd=directory)
