"""`Stamps`: finding out with one system call each whether files and directories have changed."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import zip_longest
from operator import attrgetter
from stat import S_ISLNK

from vfs_core.adapters.local import syscalls
from vfs_core.adapters.local.entry import is_settled
from vfs_core.adapters.local.root import ENTRY_ITSELF, TRAVERSAL, Root

#: Every change sets the ctime, and no program can set it back.
_stamp = attrgetter("st_ctime_ns", "st_ino", "st_dev")


class Stamps:
    """See `Scanner.stamps`. `trusted` caches, by device, whether a disk keeps exact times."""

    def __init__(self, root: Root, paths: Sequence[str], trusted: dict[int, bool]) -> None:
        self._root = root
        self._paths = paths
        self._trusted = trusted
        self._locations = list(map(root.host_path, paths))
        self._known: Sequence[Hashable] = ()

    def __call__(self, since: float) -> Sequence[Hashable]:
        known = self._known
        found: Sequence[Hashable] = ()
        # These calls follow links above the last name. That is safe, as an answer is used only if
        # they reached the very inode that a confined call did.
        with suppress(OSError):
            if known and (found := tuple(map(_stamp, map(os.lstat, self._locations)))) == known:
                return known
        self._known = stamps = tuple(
            [
                now if now is not None and now == then else self._confined(path, since)
                for path, then, now in zip_longest(self._paths, known, found)
            ]
        )
        return stamps

    def _confined(self, path: str, since: float) -> Hashable:
        try:
            status = self._root.status(path)
            if S_ISLNK(status.st_mode) or not is_settled(status, since):
                return None
            if (is_trusted := self._trusted.get(status.st_dev)) is None:
                # A network or FUSE disk may answer `stat` from a cache, or keep no directory times.
                with self._root.open(path, ENTRY_ITSELF if path else TRAVERSAL) as opened:
                    is_trusted = self._trusted[status.st_dev] = syscalls.reports_every_change(
                        opened
                    )
        except OSError:
            return None
        return _stamp(status) if is_trusted else None
