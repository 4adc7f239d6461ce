"""The open filesystems of a registry: the most recently used, and all that live in memory."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeAlias

from vfs_core._support.concurrency import new_lock
from vfs_core.filesystem import Filesystem

#: The name, the tenant, and whether it is unrestricted.
Key: TypeAlias = tuple[str, str | None, bool]


class OpenFilesystems:
    """Dropping one closes nothing, since a caller may still be using it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._recent: OrderedDict[Key, Filesystem] = OrderedDict()
        self._pinned: dict[Key, Filesystem] = {}
        self._lock = new_lock()
        self._turns: weakref.WeakValueDictionary[Key, Any] = weakref.WeakValueDictionary()
        #: Being opened, and not forgotten since.
        self._wanted: set[Key] = set()

    def find(self, key: Key) -> Filesystem | None:
        with self._lock:
            found = self._recent.get(key)
            if found is None:
                return self._pinned.get(key)
            self._recent.move_to_end(key)
            return found

    def get(self, key: Key, open_new: Callable[[], tuple[Filesystem, bool]]) -> Filesystem:
        """`open_new` also says whether to keep it for good. A slow one holds up no other key."""
        with self._lock:
            turn = self._turns.setdefault(key, new_lock())
        with turn:
            if found := self.find(key):
                return found
            self._wanted.add(key)
            try:
                opened, is_pinned = open_new()
                with self._lock:
                    if key in self._wanted:
                        (self._pinned if is_pinned else self._recent)[key] = opened
                    if len(self._recent) > self._limit:
                        self._recent.popitem(last=False)
            finally:
                self._wanted.discard(key)
            return opened

    def forget(self, name: str | None, tenant: str | None) -> None:
        """Drop those of one name and one tenant, where `None` is any."""
        with self._lock:
            for key in (*self._recent, *self._pinned, *self._wanted):
                if name in (None, key[0]) and tenant in (None, key[1]):
                    self._recent.pop(key, None)
                    self._pinned.pop(key, None)
                    self._wanted.discard(key)
