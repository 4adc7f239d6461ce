"""Asking Linux whether a command touched its checkout, to save a scan after one that only read."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import weakref
from contextlib import suppress

# IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE (which covers `mmap`), both moves, IN_CREATE and IN_DELETE.
_CHANGES = 0x3CE
_ARRIVED, _OVERFLOW, _IS_DIRECTORY = 0x180, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
#: What happens in directories of these names is never a change.
UNWATCHED = (".git", ".venv", "node_modules", "__pycache__")
#: Watches are rationed for each user, and editors need them too.
_MAX_DIRECTORIES = 20_000


class Watch:
    """Watches the tree at `top`. If it cannot, it reports that the tree may have changed."""

    def __init__(self, top: str) -> None:
        self._top, self._descriptor = top, -1
        self._has_new_directories = True
        if sys.platform == "linux":
            self._libc = ctypes.CDLL(None)
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._release = weakref.finalize(self, _close, self._descriptor)

    def start(self) -> None:
        """Forget what has happened so far."""
        self.has_seen_changes()
        if self._descriptor < 0 or not self._has_new_directories:
            return
        directories = [self._top]
        try:
            for directory in directories:
                added = self._libc.inotify_add_watch(
                    self._descriptor, os.fsencode(directory), _CHANGES
                )
                if added < 0 or len(directories) > _MAX_DIRECTORIES:
                    raise OSError
                directories += (
                    entry.path
                    for entry in os.scandir(directory)
                    if entry.is_dir(follow_symlinks=False) and entry.name not in UNWATCHED
                )
        except OSError:
            self.close()
        self._has_new_directories = False

    def has_seen_changes(self) -> bool:
        if self._descriptor < 0:
            return True
        has_seen = False
        with suppress(BlockingIOError):
            while events := os.read(self._descriptor, 1 << 16):
                has_seen, offset = True, 0
                while offset < len(events):
                    _, mask, _, length = _EVENT.unpack_from(events, offset)
                    offset += _EVENT.size + length
                    if mask & _OVERFLOW or (mask & _ARRIVED and mask & _IS_DIRECTORY):
                        name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
                        self._has_new_directories |= name not in UNWATCHED
        return has_seen

    def close(self) -> None:
        self._descriptor = -1
        self._release()


def _close(descriptor: int) -> None:
    if descriptor >= 0:
        os.close(descriptor)
