"""A revision as a read-only adapter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO, NoReturn

from vfs_core import paths
from vfs_core.adapter import Adapter
from vfs_core.entries import Attributes, Entry
from vfs_core.errors import (
    AccessDeniedError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    NotDirectoryError,
    NotFoundError,
    UnsupportedError,
)
from vfs_core.history.revisions.naming import RevisionName, resolve
from vfs_core.history.revisions.timeline import Timeline
from vfs_core.history.revisions.trees import child_path, node_at, node_in
from vfs_core.operations.edits import Node

#: Limits the memory of one read. Blocks can repeat, so a small history can describe a huge file.
MAX_WHOLE_READ = 2 * 2**30


class RevisionAdapter(Adapter):
    """A store that shows the tree of one revision, and refuses every change."""

    def __init__(self, live: Adapter, timeline: Timeline, revision: RevisionName) -> None:
        self._live = live
        self._timeline = timeline
        self._recorded = resolve(timeline, revision)
        self._objects = timeline.contents
        self.id = self._recorded.revision.id
        self.left_out = self._recorded.left_out
        shared = (
            name for name in ("modes", "remote", "attributes", "metadata") if live.supports(name)
        )
        self.capabilities = frozenset({"links", *shared})  # type: ignore[arg-type]
        if "modes" in self.capabilities and live.supports("visibility"):
            self.capabilities |= {"visibility"}
        self.concurrency = timeline.concurrency

    def _node(self, path: str) -> Node:
        node, walked = self._recorded.root, ""
        for name in path.split("/") if path else ():
            if node.kind == "symlink":
                raise self.link_met(walked)
            if node.kind != "directory":
                raise NotDirectoryError(path=path)
            if (child := node_in(self._objects.children(node).get(name))) is None:
                is_unknown = self._recorded.left_out.matches(path, False)
                reason = "the revision leaves this path out" if is_unknown else None
                raise NotFoundError(reason, path=path)
            node, walked = child, child_path(walked, name)
        return node

    def _followed(self, path: str) -> Node:
        if (node := self._node(path)).kind == "symlink":
            raise self.link_met(path)
        return node

    def _entry(self, path: str, node: Node) -> Entry:
        size = 0 if node.kind == "directory" else node.size
        # A directory's digest would reveal whether a hidden path in it has changed.
        version = "" if node.kind == "directory" else node.content.hex()
        nanoseconds, content_type = node.attributes[1:3]
        moment = nanoseconds / 1e9 if nanoseconds else self._recorded.revision.timestamp.timestamp()
        mode = node.mode if "modes" in self.capabilities else None
        extras = node.attributes.extras or ()
        return Entry(path, node.kind, size, moment, version, mode, content_type, extras)

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        node = node_at(self._objects.children, self._recorded.root, entry.path)
        return Attributes() if node is None else node.attributes

    def addresses(self, path: str) -> Sequence[str]:
        # Python reuses ids, and a mirror's memo must not take one revision for another.
        return [paths.join(f"object:{id(self)}:{self.id}", path)]

    def stat(self, path: str) -> Entry:
        return self._entry(path, self._node(path))

    def list(self, path: str) -> Iterable[Entry]:
        if (node := self._followed(path)).kind != "directory":
            raise NotDirectoryError(path=path)
        children = ((name, node_in(row)) for name, row in self._objects.children(node).items())
        return [self._entry(child_path(path, name), child) for name, child in children if child]

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        if (node := self._followed(path)).kind == "directory":
            raise IsDirectoryError(path=path)
        if node.kind == "other":
            raise UnsupportedError("not a regular file", path=path)
        return self._entry(path, node), self._objects.open(node.content, node.size)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        size = self.stat(path).size - offset
        if (size if length is None else min(size, length)) > MAX_WHOLE_READ:
            reason = "too large to read from a revision at once; use at(revision).read_stream"
            raise LimitError(reason, path=path)
        return super().read(path, offset, length)

    def read_link(self, path: str) -> str:
        if (node := self._node(path)).kind != "symlink":
            raise InvalidPathError("not a symbolic link", path=path)
        return paths.decode(node.content)

    def _refused(self, path: str, *arguments: object) -> NoReturn:
        raise AccessDeniedError("a revision cannot be changed", path=path)

    write = delete = make_directory = remove_directory = _refused  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return RevisionAdapter, (self._live, self._timeline, self.id)
