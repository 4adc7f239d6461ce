"""`Changes`: the answer of `Adapter.changed_since`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from vfs_core import paths


class Mark(NamedTuple):
    """A moment in the life of a watched tree."""

    #: Equal for two stacks of views that show the same files at the same paths.
    view: Hashable
    #: Has a meaning only for the adapter that made the mark.
    moment: Any


class Changes(NamedTuple):
    """What may have changed since a mark."""

    #: The mark to ask with next time, or `None` if nothing is watched.
    mark: Mark | None
    #: All that is at and below these must be looked at again. None is inside another.
    paths: frozenset[str]

    def covers(self, path: str) -> bool:
        """Whether `path` is at or below one of `paths`."""
        return paths.is_within_any(path, self.paths)


EVERYTHING = frozenset([""])
NOT_WATCHED = Changes(None, EVERYTHING)


def outermost(listed: Iterable[str]) -> frozenset[str]:
    """Return the paths that are not inside another one."""
    unique = set(listed)
    if "" in unique:
        return EVERYTHING
    return frozenset(path for path in unique if unique.isdisjoint(paths.ancestors(path)))
