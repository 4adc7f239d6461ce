"""`Cache`: what this process remembers about one history."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any


class Cache:
    """It is shared by the views of one history, and pickled as empty.

    The parts of the history that fill it depend on it, so it cannot name their types.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        #: The log as it was last loaded.
        self.log: Any = None
        #: Stored directories, by digest.
        self.directories: dict[bytes, dict[str, str]] = {}
        #: For each view of a watched tree, the stored tree that its next snapshot starts from.
        self.baselines: dict[Hashable, Any] = {}
        #: The highest number of an undo record that has been seen.
        self.newest_record = 0
        #: Small sealed undo records of a remote store, by the path and the version of their files.
        self.sealed: dict[tuple[str, str], Any] = {}
        #: The `time.monotonic()` at which each kind of expiry is next due.
        self.due: dict[str, float] = {}
        #: What recent undo records have saved, by the path and the version of their files.
        self.lenders: dict[tuple[str, str], Any] = {}
        #: The number of the newest record that `lenders` takes into account.
        self.lenders_until = -1

    def copy(self) -> Cache:
        other = Cache()
        other.log, other.newest_record, other.due = self.log, self.newest_record, dict(self.due)
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()
