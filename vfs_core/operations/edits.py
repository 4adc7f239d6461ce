"""`Node` is what a path holds, and `Edit` is how it changes.

A diff, an undo record, a draft and the plan of a copy or a mirror are each a list of edits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from vfs_core import paths
from vfs_core.adapter import Adapter, Content, WriteOptions
from vfs_core.entries import Attributes, Change, Entry, Kind

#: Files up to this size are held in memory and written in batches. Larger ones are streamed.
SMALL_FILE = 2**20
NO_ATTRIBUTES = Attributes()


@lru_cache(256)
def only_mode(mode: int | None) -> Attributes:
    """Return attributes that have only `mode`. A plan shares a few of them among all its nodes."""
    return Attributes(mode)


class Source(NamedTuple):
    """Where the bytes of a planned file come from. Neither function is called before it is due."""

    #: Returns the content, and the attributes to write it with.
    load: Callable[[], tuple[Content, Attributes]]
    #: Tried before `load`. Copies the file inside the store, or returns `None` if it cannot.
    copy: Callable[[str, WriteOptions], Entry | None] | None = None


class Node(NamedTuple):
    """What one path holds. History stores the first four fields, and a plan adds the others."""

    kind: Kind
    #: A file's bytes. In a revision, a directory's size is the number of entries anywhere below it.
    size: int = 0
    #: A file's content id, a link's target, or a stored directory's digest. Empty if not known.
    content: bytes = b""
    attributes: Attributes = NO_ATTRIBUTES
    #: The entry in the store that holds this now.
    entry: Entry | None = None
    source: Source | None = None

    @classmethod
    def of(cls, entry: Entry) -> Node:
        """Describe what a listing or a `stat` found, without asking the store for more."""
        return cls(entry.kind, entry.size, b"", only_mode(entry.mode), entry)

    @classmethod
    def or_none(cls, entry: Entry | None) -> Node | None:
        return None if entry is None else cls.of(entry)

    @classmethod
    def in_full(cls, store: Adapter, entry: Entry, with_acl: bool = True) -> Node:
        """As `of`, but with all its attributes, and a link's target."""
        if entry.kind == "other":
            return cls.of(entry)
        target = paths.encode(store.read_link(entry.path)) if entry.kind == "symlink" else b""
        size = entry.size if entry.kind == "file" else len(target)
        return cls(entry.kind, size, target, store.attributes(entry, with_acl), entry)

    @property
    def mode(self) -> int | None:
        return self.attributes.mode

    def but(self, **attributes: object) -> Node:
        """Return a copy with other values for some `Attributes`."""
        return self._replace(attributes=self.attributes._replace(**attributes))  # type: ignore[arg-type]

    def same_as(self, other: Node, renamed: Mapping[object, object] | None = None) -> bool:
        """Whether two nodes agree in all that both know, but for time and a directory's contents.

        `renamed` maps an extra of this node to one that counts as equal in `other`.
        """
        if self.kind != other.kind or (self.kind != "directory" and self.content != other.content):
            return False
        mine, theirs = self.attributes, other.attributes
        if mine.mode != theirs.mode and None not in (mine.mode, theirs.mode):
            return False
        if mine.visibility != theirs.visibility:
            return False
        if mine.extras is None or theirs.extras is None:
            return mine.content_type == theirs.content_type or None in (
                mine.content_type,
                theirs.content_type,
            )
        return mine.content_type == theirs.content_type and (
            mine.extras == theirs.extras
            or tuple((renamed or {}).get(each, each) for each in mine.extras) == theirs.extras
        )


class Edit(NamedTuple):
    """A change of `path` from `before` to `after`. `None` means that nothing is there.

    In a plan, `before.entry` is what the planner saw. A file's `after` has a `source`, or else an
    `entry`: the file that is kept, perhaps renamed or cut to a smaller size.
    """

    path: str
    before: Node | None
    after: Node | None
    #: The path that is renamed to `path`. A plan has an edit for that path too.
    moved_from: str | None = None
    #: If the file only grows or is only cut short, the bytes that are added to it or cut off.
    appended: Node | None = None
    #: In an undo record: the change was started, and may or may not have landed.
    uncertain: bool = False
    #: In an undo record: the bytes of the file that was replaced, extended or moved are saved.
    saved: bool = False

    @classmethod
    def removing(cls, entry: Entry) -> Edit:
        return cls(entry.path, Node(entry.kind, entry.size, entry=entry), None)

    def with_doubt(self, uncertain: bool) -> Edit:
        """Return a copy with that `uncertain`. It is three times as fast as `_replace`."""
        return Edit._make((*self[:5], uncertain, self.saved))

    @property
    def is_cut(self) -> bool:
        return bool(
            self.appended and self.before and self.after and self.after.size < self.before.size
        )

    @property
    def found(self) -> Entry | None:
        return self.before and self.before.entry


def whole_if_small(size: int, chunks: Iterable[bytes]) -> Content:
    """Return content for `Source.load`: bytes if the file is small enough to batch, else chunks."""
    return b"".join(chunks) if size <= SMALL_FILE else chunks


def restoring(node: Node, over: Node | None, chunks: Callable[[], Iterable[bytes]]) -> Node:
    """Plan to write the stored `node` where `over` is now.

    A file that comes back keeps its own time. One whose content is replaced gets the current time,
    so that build tools notice.
    """
    if node.kind != "file":
        return node
    if over is not None and over.kind == "file" and over.content != node.content:
        node = node.but(modified_ns=None)
    attributes = node.attributes
    return node._replace(source=Source(lambda: (whole_if_small(node.size, chunks()), attributes)))


def describe(edits: Iterable[Edit]) -> list[Change]:
    """Return the `Change` list of `edits`, in path order.

    An added or deleted directory is left out if the same change to a child implies it.
    """
    edits = list(edits)
    # A file that is also rewritten is not called moved, so that a reviewer looks at its content.
    moves = {e.moved_from: e.path for e in edits if e.moved_from and e.after and not e.after.source}
    changes = []
    for path, old, new, *_ in edits:
        if old and path in moves:
            changes.append(Change(path, "moved", old.kind, moves[path]))
            old = None
        if old and new and (old.kind == "directory") == (new.kind == "directory"):
            changes.append(Change(path, "modified", new.kind))
            continue
        if old:
            changes.append(Change(path, "deleted", old.kind))
        if new:
            changes.append(Change(path, "added", new.kind))
    implied = {(paths.parent(change.path), change.kind) for change in changes}
    return sorted(
        (
            change
            for change in changes
            if change.entry_kind != "directory"
            or change.kind in ("modified", "moved")
            or (change.path, change.kind) not in implied
        ),
        key=lambda change: change.path,
    )
