"""A revision as a read-only adapter."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, BinaryIO, NoReturn

from vfs_core.adapter import Adapter
from vfs_core.entries import Entry
from vfs_core.errors import (
    AccessDeniedError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    NotDirectoryError,
    NotFoundError,
)
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions.packs import Objects
from vfs_core.history.revisions.records import Revision
from vfs_core.history.revisions.trees import Node, child_path
from vfs_core.views.guard import Guard
from vfs_core.views.stack import Cache, Stack

#: Limits the memory of one read. Blocks can repeat, so a small history can describe a huge file.
MAX_WHOLE_READ = 2 * 2**30


def at(stack: Stack, revision: Revision | str) -> Stack:
    frozen = RevisionAdapter(stack, revision)
    files = Guard(frozen, stack.hidden) if stack.hidden else frozen
    bare = Stack(files, None, Cache(), f"revision {frozen.id}", stack.undo_ttl)
    return bare._replace(hidden=stack.hidden, unknown=frozen.left_out).read_only()


class RevisionAdapter(Adapter):
    """A store that shows the tree of one revision, and refuses every change."""

    def __init__(self, stack: Stack, revision: Revision | str) -> None:
        log = logs.load(stack)
        self._stack = stack
        self._recorded = log.resolve(revision)
        self._objects = Objects(stack, log)
        self.id = self._recorded.revision.id
        self.left_out = self._recorded.left_out
        shared = (name for name in ("modes", "remote") if stack.supports(name))
        self.capabilities = frozenset({"links", *shared})  # type: ignore[arg-type]
        if "modes" in self.capabilities:
            self.capabilities |= {"visibility"}
        self.concurrency = stack.history().concurrency

    def _node(self, path: str) -> Node:
        node, walked = self._recorded.root, ""
        for name in path.split("/") if path else ():
            if node.kind == "symlink":
                raise self.link_met(walked)
            if node.kind != "directory":
                raise NotDirectoryError(path=path)
            if (child := self._objects.children(node).get(name)) is None:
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
        version = "" if node.kind == "directory" else node.digest.hex()
        moment = self._recorded.revision.timestamp.timestamp()
        return Entry(path, node.kind, size, moment, version, node.mode)

    def stat(self, path: str) -> Entry:
        return self._entry(path, self._node(path))

    def list(self, path: str) -> Iterable[Entry]:
        if (node := self._followed(path)).kind != "directory":
            raise NotDirectoryError(path=path)
        children = self._objects.children(node).items()
        return [self._entry(child_path(path, name), child) for name, child in children]

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        if (node := self._followed(path)).kind == "directory":
            raise IsDirectoryError(path=path)
        return self._entry(path, node), self._objects.open(node)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        size = self.stat(path).size - offset
        if (size if length is None else min(size, length)) > MAX_WHOLE_READ:
            reason = "too large to read from a revision at once; use at(revision).read_stream"
            raise LimitError(reason, path=path)
        return super().read(path, offset, length)

    def read_link(self, path: str) -> str:
        if (node := self._node(path)).kind != "symlink":
            raise InvalidPathError("not a symbolic link", path=path)
        return self._objects.link_target(node)

    def _refused(self, path: str, *arguments: object) -> NoReturn:
        raise AccessDeniedError("a revision cannot be changed", path=path)

    write = delete = make_directory = remove_directory = _refused  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return RevisionAdapter, (self._stack, self.id)
