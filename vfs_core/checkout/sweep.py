"""Checking a listing of an unwatched folder with an `lstat` of each entry, as git does its index.

That takes a third of the time of a scan. A new, removed or renamed name shows in its directory's
ctime, so no directory has to be read.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import NamedTuple

from vfs_core._support.changes import EVERYTHING, outermost
from vfs_core.adapter import Adapter
from vfs_core.adapters.local import LocalAdapter, syscalls
from vfs_core.adapters.local.descriptors import open_in
from vfs_core.adapters.local.entry import LocalEntry, is_settled
from vfs_core.adapters.local.root import DIRECTORY
from vfs_core.entries import Entry
from vfs_core.history.undo.recorder import Recorder
from vfs_core.views.base import View
from vfs_core.views.guard import Guard
from vfs_core.views.router import Router


class Sweep(NamedTuple):
    """The state of a folder's top, taken just before it is listed or checked."""

    folder: str
    views: Hashable
    top: os.stat_result
    started: float

    @classmethod
    def of(cls, store: Adapter) -> Sweep | None:
        """Return `None` unless `store` shows just a folder, on a disk whose ctimes are reliable."""
        is_possible = sys.platform == "linux" and sys.getfilesystemencoding() == "utf-8"
        if not is_possible or (views := _views(store)) is None:
            return None
        folder, started = store.addresses("")[0].removeprefix("file:") + "/", time.time()
        with suppress(OSError), open_in(None, folder, DIRECTORY) as top:
            if syscalls.reports_every_change(top):
                return cls(folder, views, os.fstat(top), started)
        return None

    def changed_since(self, earlier: Sweep, entries: Mapping[str, Entry]) -> frozenset[str]:
        """Return what to list again of `entries`, which were current after `earlier` was taken."""
        folder, device, started = self.folder, self.top.st_dev, earlier.started

        def is_same(then: os.stat_result, now: os.stat_result) -> bool:
            return (
                now.st_ctime_ns == then.st_ctime_ns
                and now.st_ino == then.st_ino
                and now.st_dev == then.st_dev == device
                and is_settled(then, started)
            )

        if earlier.views != self.views or not is_same(earlier.top, self.top):
            return EVERYTHING
        changed = []
        for path, entry in entries.items():
            try:
                if isinstance(entry, LocalEntry) and is_same(
                    entry._status, os.lstat(folder + path)
                ):
                    continue
            except OSError:
                pass
            changed.append(path)
        return outermost(changed)


def _views(store: Adapter) -> Hashable:
    """Identify a folder and the rules over it. `None` if more than those decides what is shown."""
    if type(store) is LocalAdapter:
        return store._root.location
    if isinstance(store, Router) and len(store._routes) == 1 and not store._routes[0].point:
        inner = _views(store._routes[0].adapter)
        return inner and (store._routes[0].root, inner)
    if type(store) is Guard:
        return (inner := _views(store.inner)) and (store._hidden, inner)
    if isinstance(store, View) and (store._shows_inner or type(store) is Recorder):
        return _views(store.inner)
    return None
