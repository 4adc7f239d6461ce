"""Giving a new file the owner and permissions of the one that it replaces."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress

from vfs_core._support.concurrency import new_lock
from vfs_core.adapter import WriteOptions
from vfs_core.adapters.local.directories import Closing
from vfs_core.adapters.local.root import READING
from vfs_core.entries import mode_with
from vfs_core.errors import UnsupportedError

_ACL = "system.posix_acl_access"
_umask_lock = new_lock()


def umask() -> int:
    with suppress(OSError, IndexError), open("/proc/self/status", "rb") as status:
        return int(status.read().split(b"\nUmask:")[1].split()[0], 8)
    # Elsewhere it can be read only by setting it. A file made meanwhile errs towards private.
    with _umask_lock:
        mask = os.umask(0o077)
        os.umask(mask)
    return mask


def may_write(directory: int, name: bytes, found: os.stat_result) -> bool:
    """Whether `open(name, "w")` would be allowed. A rename alone never asks."""
    if found.st_mode & stat.S_IWUSR and found.st_uid == os.geteuid():
        return True
    if os.access(name, os.W_OK, dir_fd=directory, effective_ids=True):
        return True
    return not os.access(name, os.F_OK, dir_fd=directory, effective_ids=True)


def same_permissions(one: os.stat_result, other: os.stat_result | None) -> bool:
    return (
        other is not None
        and one.st_mode == other.st_mode
        and one.st_uid == other.st_uid
        and one.st_gid == other.st_gid
    )


def set_permissions(
    descriptor: int,
    options: WriteOptions,
    directory: int,
    name: bytes,
    replaced: os.stat_result | None,
) -> None:
    """Apply `options`, and take what they leave open from the file `replaced`, now at `name`."""
    current = os.fstat(descriptor)
    mode = stat.S_IMODE((replaced or current).st_mode)
    if options.mode is not None:
        mode = options.mode & 0o777
    mode = mode_with(mode, options.visibility)
    if replaced is not None:
        if (replaced.st_uid, replaced.st_gid) != (current.st_uid, current.st_gid):
            mode = _take_owner(descriptor, replaced, mode)
        _take_attributes(descriptor, directory, name, with_acl=bool(mode & 0o077))
    if replaced is not None or mode != stat.S_IMODE(current.st_mode):
        # FAT and some network disks refuse, or ignore, a change of mode.
        with suppress(PermissionError):
            os.fchmod(descriptor, mode)
    if options.visibility == "private" and os.fstat(descriptor).st_mode & 0o077:
        raise UnsupportedError("this disk cannot keep a file private")


def _take_owner(descriptor: int, replaced: os.stat_result, mode: int) -> int:
    """Change the owner as far as is permitted, and return what is then safe of `mode`."""
    with suppress(OSError):
        os.fchown(descriptor, replaced.st_uid, replaced.st_gid)
        return mode
    mode &= 0o777
    with suppress(OSError):
        os.fchown(descriptor, -1, replaced.st_gid)
        return mode
    # Another group now, which gets no more than everyone had.
    return mode & (0o707 | (mode & 0o007) << 3)


def _take_attributes(descriptor: int, directory: int, name: bytes, *, with_acl: bool) -> None:
    """Carry over the ACL, without which the same mode would let others in, and `user.*`."""
    if sys.platform != "linux":
        return
    try:
        with Closing(os.open(name, READING | os.O_NOFOLLOW, dir_fd=directory)) as old:
            kept = {
                key: os.getxattr(old, key)
                for key in os.listxattr(old)
                if key.startswith("user.") or (with_acl and key == _ACL)
            }
    except OSError:
        return
    acl = kept.pop(_ACL, None)
    for key, value in kept.items():
        with suppress(PermissionError):
            os.setxattr(descriptor, key, value)
    if acl is not None:
        os.setxattr(descriptor, _ACL, acl)
    elif _ACL in os.listxattr(descriptor):
        # Inherited from the directory, though the old file had none.
        os.removexattr(descriptor, _ACL)
