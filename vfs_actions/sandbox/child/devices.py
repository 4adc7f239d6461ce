"""Keeping root's command from changing the device files that it shares with the machine.

Root owns `/dev/null` even without capabilities, so a `chmod` there would break other programs.
bubblewrap cannot mount a device read-only and keep it usable, but it keeps a mount that is so.
"""

from __future__ import annotations

import ctypes
import os

#: Those that bubblewrap's `--dev` shows.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_NEW_USERS, _NEW_MOUNTS = 0x10000000, 0x20000
_READ_ONLY, _REMOUNT, _BIND = 1, 32, 4096
#: A remount must repeat nosuid, nodev and noexec. `statvfs` has the same bits for them.
_KEPT_FLAGS = 2 | 4 | 8


def protect_devices() -> None:
    """Mount each device read-only, for this process and its children. It can still be written."""
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()

    def check(result: int) -> None:
        if result:
            raise OSError(ctypes.get_errno(), "the devices cannot be mounted read-only")

    # No mount that is made in a new user namespace reaches the host's.
    check(libc.unshare(_NEW_USERS | _NEW_MOUNTS))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, line in maps.items():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(line.encode())
    for path in (f"/dev/{name}".encode() for name in _DEVICES):
        check(libc.mount(path, path, None, ctypes.c_ulong(_BIND), None))
        flags = _REMOUNT | _BIND | _READ_ONLY | (os.statvfs(path).f_flag & _KEPT_FLAGS)
        check(libc.mount(None, path, None, ctypes.c_ulong(flags), None))
