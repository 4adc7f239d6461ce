"""Making the garbage collector run less often while a plan of many objects is alive."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

from vfs_core._support.concurrency import Lock

#: Allocations between collections. The host's other threads still have their garbage collected.
_THRESHOLD = 200_003
_lock = Lock()
_users: set[object] = set()
_usual = 0


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Raise the collector's first threshold until the last such block, on any thread, has ended.

    A plan holds several objects for each path and no cycle, so collections only walk it in vain.
    """
    global _usual
    token = object()
    try:
        with _lock:
            _users.add(token)
            if 0 < (threshold := gc.get_threshold()[0]) < _THRESHOLD:
                _usual = threshold
                gc.set_threshold(_THRESHOLD)
        yield
    finally:
        with _lock:
            _users.discard(token)
            if not _users:
                _restore()


def _restore() -> None:
    _users.clear()
    # Any other value is one that the host has set meanwhile.
    if _usual and gc.get_threshold()[0] == _THRESHOLD:
        gc.set_threshold(_usual)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)
