"""Reversing recorded edits of a text file while keeping what others have changed in it since."""

from __future__ import annotations

from vfs_core.history.undo.held import Held, holds, node_of
from vfs_core.operations.content import content_id
from vfs_core.operations.merge import MAX_MERGE_BYTES, merge


class Merger:
    """Merges what paths hold. It remembers each result, since a plan takes several walks."""

    def __init__(self) -> None:
        self._results: dict[tuple[bytes, ...], bytes | None] = {}

    def merged(self, base: Held | None, ours: Held | None, theirs: Held | None) -> Held | None:
        """Return `base` with both changes and the attributes of `theirs`, or raise `Overlap`."""
        if is_same(ours, theirs) or is_same(base, ours):
            return theirs
        if is_same(base, theirs):
            if ours and theirs and ours.node.kind == "file" and ours.node.mode != theirs.node.mode:
                return ours.but(ours.node._replace(attributes=theirs.node.attributes, entry=None))
            return ours
        if not (base and ours and theirs and all(map(can_merge, (base, ours, theirs)))):
            raise Overlap
        key = base.content(), ours.content(), theirs.content()
        if key not in self._results:
            self._results[key] = merge(base.read(), ours.read(), theirs.read())
        if (data := self._results[key]) is None:
            raise Overlap
        node = theirs.node._replace(size=len(data), content=content_id(data), entry=None)
        return Held(node.but(modified_ns=None), lambda start, count: [data[start : start + count]])


class Overlap(Exception):
    """Two changes to a path cannot both be kept."""


def can_merge(held: Held) -> bool:
    return (
        held.node.kind == "file" and held.chunks is not None and held.node.size <= MAX_MERGE_BYTES
    )


def is_same(one: Held | None, other: Held | None) -> bool:
    if one is other:
        return True
    if one is None or other is None or one.node.kind != "file":
        return holds(one, node_of(other))
    is_alike = other.node[:2] == one.node[:2]
    return is_alike and one.content() != b"" and one.content() == other.content()
