"""A bounded store for work that a later call can reuse."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from vfs_core._support.concurrency import new_lock

_BYTES_PER_ENTRY = 300


class Cache:
    """Drops what was used longest ago once it holds over `max_bytes`. Thread-safe."""

    def __init__(self, max_bytes: int) -> None:
        self._free = self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = new_lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        size += _BYTES_PER_ENTRY
        with self._lock:
            self._free += self._entries.pop(key, (None, 0))[1]
            if value is None or size > self._max_bytes:
                return
            self._entries[key] = (value, size)
            self._free -= size
            while self._free < 0:
                self._free += self._entries.popitem(last=False)[1][1]
