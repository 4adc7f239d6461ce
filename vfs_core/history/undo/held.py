"""What a path holds at one point of a pass through recorded edits, and combining two of those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from vfs_core.entries import ACCESS_EXTRAS, Attributes
from vfs_core.history import migration
from vfs_core.history.undo.objects import SavedObjects
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import Edit, Node
from vfs_core.operations.merge import MAX_MERGE_BYTES, merge

#: The tags, in hex, of the rules of a POSIX ACL that `chmod` sets: the owner, the mask and others.
_SAME_AS_MODE = ("0100", "1000", "2000")


class Step(NamedTuple):
    edit: Edit
    objects: SavedObjects


class Held:
    """A `node`, whose bytes are the first `node.size` of those from `chunks`."""

    def __init__(self, node: Node, chunks: Callable[[int, int], Iterable[bytes]] | None) -> None:
        self.node = node
        #: Takes an offset and a length. `None` if the bytes are nowhere to be had.
        self.chunks = chunks
        #: For a file that is in the tree, how many of its bytes there this starts with.
        self.kept = node.size
        self._ids = {migration.is_plain_hash(node.content): node.content}

    @classmethod
    def saved(cls, node: Node, step: Step) -> Held:
        is_saved = step.edit.saved or node is step.edit.appended
        return cls._stored(node, step.objects) if is_saved else cls(node._replace(entry=None), None)

    @classmethod
    def left_by(cls, step: Step) -> Held | None:
        """Return what an edit left at its path, with its bytes if the record has them."""
        edit = step.edit
        if edit.after is None or edit.moved_from is not None:
            return edit.after and cls.saved(edit.after, step)
        if edit.saved and edit.before and edit.appended:
            whole = cls.saved(edit.before, step).extended(cls.saved(edit.appended, step))
            return cls(edit.after, whole.chunks)
        is_kept = step.objects.has(edit.after)
        return cls._stored(edit.after, step.objects) if is_kept else cls(edit.after, None)

    @classmethod
    def _stored(cls, node: Node, objects: SavedObjects) -> Held:
        def chunks(offset: int, length: int) -> Iterator[bytes]:
            # A record in format 1 is read to the end, since that is where it is checked.
            for chunk in objects.of(node):
                yield chunk[offset : offset + length]
                length -= max(min(len(chunk) - offset, length), 0)
                offset = max(offset - len(chunk), 0)
                if not length and not migration.is_plain_hash(node.content):
                    return

        return cls(node._replace(entry=None), chunks)

    def read(self) -> bytes:
        return b"".join(self.chunks(0, self.node.size)) if self.chunks else b""

    def but(self, node: Node) -> Held:
        held = Held(node, self.chunks)
        held.kept = min(self.kept, node.size)
        held._ids = self._ids if node.size == self.node.size else {}
        return held

    def cut(self, size: int) -> Held:
        return self.but(self.node._replace(size=size, content=b""))

    def extended(self, tail: Held) -> Held:
        """Return this file with the bytes of `tail` after it."""
        size, first, second = self.node.size, self.chunks, tail.chunks

        def chunks(offset: int, length: int) -> Iterator[bytes]:
            if first is not None and offset < size:
                yield from first(offset, min(length, size - offset))
            if second is not None and offset + length > size:
                yield from second(max(offset - size, 0), offset + length - max(offset, size))

        held = Held(self.node._replace(size=size + tail.node.size, content=b""), first and chunks)
        held.kept = self.kept
        return held

    def starts_with(self, node: Node) -> bool:
        """Whether this file is the file `node`, with more bytes after it."""
        are_files = self.node.kind == node.kind == "file"
        return are_files and self.node.size > node.size and holds(self.cut(node.size), node)

    def content(self, in_format_1: bool = False) -> bytes:
        if not self._ids.get(in_format_1) and self.chunks is not None:
            hashed = migration.plain_hash if in_format_1 else content_id
            self._ids[in_format_1] = hashed(self.chunks(0, self.node.size))
        return self._ids.get(in_format_1, b"")


def node_of(held: Held | None) -> Node | None:
    return None if held is None else held.node


def holds(held: Held | None, node: Node | None) -> bool:
    """Whether `held` is `node`, by kind and content. A file without a hash goes by its size."""
    if held is None or node is None or held.node.kind != node.kind:
        return held is None and node is None
    if node.kind != "file":
        return node.kind != "symlink" or held.node.content == node.content
    in_format_1 = migration.is_plain_hash(node.content)
    if held.node.size != node.size and not in_format_1:
        return False
    return not node.content or held.content(in_format_1) == node.content


def before_at(edit: Edit, path: str) -> Node | None:
    return edit.after if path == edit.moved_from else edit.before


def is_directory(node: Node | None) -> bool:
    return node is not None and node.kind == "directory"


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


def _access(attributes: Attributes) -> dict[str, str]:
    """Return the extras that say who can read an entry, besides its owner and its mode."""
    access = {n: v for n, v in attributes.extras or () if n in ACCESS_EXTRAS and n != "owner"}
    if acl := access.get("acl"):
        rules = (acl[at : at + 16] for at in range(8, len(acl), 16))
        access["acl"] = "".join(rule for rule in rules if not rule.startswith(_SAME_AS_MODE))
    return access


def access_differs(now: Node, left: Node | None) -> bool:
    if left is None:
        return True
    mine, theirs = now.attributes, left.attributes
    if mine.visibility != theirs.visibility or theirs.mode not in (None, mine.mode):
        return True
    return None not in (mine.extras, theirs.extras) and _access(mine) != _access(theirs)


def narrowed(node: Node, other: Node) -> Node:
    """Return `node`, readable only by those who can read `other` too."""
    mine, theirs = node.attributes, other.attributes
    mode, extras = mine.mode, mine.extras
    if mode is not None and theirs.mode is not None:
        mode &= theirs.mode | 0o700
    if extras is not None and theirs.extras is not None:
        ours, others = _access(mine), _access(theirs)
        if mode is not None and ours != others:
            # The two name different people, so only what both grant to everyone is safe.
            everyone = 0 if "acl" in ours | others else mode & (mode >> 3) & 0o7
            mode = mode & ~0o077 | everyone << 3 | everyone
        if ours.get("own:grants") != others.get("own:grants"):
            extras = tuple(each for each in extras if each[0] != "own:grants")
    return node.but(mode=mode, visibility=theirs.visibility and mine.visibility, extras=extras)
