"""One side of the effect of some undo records, as a read-only adapter."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO, NoReturn

from vfs_core import paths
from vfs_core._support.readers import open_blocks
from vfs_core.adapter import Adapter
from vfs_core.entries import Attributes, Entry
from vfs_core.errors import (
    AccessDeniedError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
)
from vfs_core.history.undo.held import Held
from vfs_core.history.undo.reversing import Holdings
from vfs_core.operations.edits import Node

_BLOCK = 16 * 2**20


class Excerpt(Adapter):
    """A store of only some paths, and the directories above them."""

    def __init__(self, live: Adapter, holdings: Holdings) -> None:
        present = {path: held for path, held in holdings.items() if held}
        above = {"", *paths.all_ancestors(present)}
        self._held = dict.fromkeys(above, Held(Node("directory"), None)) | present
        self._children: dict[str, list[str]] = {}
        for path in self._held.keys() - {""}:
            self._children.setdefault(paths.parent(path), []).append(path)
        shared = (name for name in ("modes", "visibility") if live.supports(name))
        self.capabilities = frozenset({"links", *shared})  # type: ignore[arg-type]

    def _at(self, path: str, *, follow: bool = False) -> Held:
        for each in (path, *paths.ancestors(path))[not follow :]:
            if each in self._held and self._held[each].node.kind == "symlink":
                raise self.link_met(each)
        if path not in self._held:
            raise NotFoundError(path=path)
        return self._held[path]

    def stat(self, path: str) -> Entry:
        node = self._at(path).node
        size = 0 if node.kind == "directory" else node.size
        mode, _, content_type, _, extras = node.attributes
        version = node.content.hex()
        return Entry(path, node.kind, size, None, version, mode, content_type, extras or ())

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        return self._at(entry.path).node.attributes

    def list(self, path: str) -> Iterable[Entry]:
        if self._at(path, follow=True).node.kind != "directory":
            raise NotDirectoryError(path=path)
        return [self.stat(child) for child in self._children.get(path, ())]

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        held = self._at(path, follow=True)
        if held.node.kind == "directory":
            raise IsDirectoryError(path=path)
        if (chunks := held.chunks) is None:
            raise NotFoundError("the history has no copy of these bytes", path=path)
        size = held.node.size

        def block(number: int) -> bytes:
            return b"".join(chunks(number * _BLOCK, min(_BLOCK, size - number * _BLOCK)))

        return self.stat(path), open_blocks(size, _BLOCK, block)

    def read_link(self, path: str) -> str:
        if (node := self._at(path).node).kind != "symlink":
            raise InvalidPathError("not a symbolic link", path=path)
        return paths.decode(node.content)

    def _refused(self, path: str, *arguments: object) -> NoReturn:
        raise AccessDeniedError("the past cannot be changed", path=path)

    write = delete = make_directory = remove_directory = _refused  # type: ignore[assignment]
