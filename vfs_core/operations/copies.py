"""Planning the copy of a file or a tree."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from vfs_core import paths
from vfs_core.adapter import Adapter, Content, ScanOptions, WriteOptions
from vfs_core.entries import OWN_EXTRA, Attributes, Entry, guess_content_type
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    IsDirectoryError,
    NotDirectoryError,
)
from vfs_core.operations import files
from vfs_core.operations.edits import SMALL_FILE, Edit, Node, Source
from vfs_core.views.protocol import origin, quotas

#: A move or a mirror keeps each file's time. Only a move or a copy inside one filesystem keeps a
#: file public on a store without modes.
Purpose = Literal["copy", "move", "copy between", "mirror"]


def with_everything_below(store: Adapter, top: Entry) -> list[Entry]:
    """Return `top` and all that is in it, for a caller that is about to move or delete them."""
    contents = [top]
    if top.kind == "directory":
        contents += store.scan(top.path, ScanOptions(everything=True))
    for entry in contents:
        if paths.is_reserved(entry.name):
            reason = "the directory holds another filesystem's history; delete that history first"
            raise AccessDeniedError(reason, path=paths.parent(entry.path))
    return contents


def is_one_place(store: Adapter, source: str, path: str) -> bool:
    """Whether two paths are in one store and under the same quotas, so that a move is free."""
    is_one_store = origin(store, source).adapter is origin(store, path).adapter
    return is_one_store and quotas(store, source) == quotas(store, path)


def plan_copy(
    source: Adapter,
    contents: Sequence[Entry],
    target: Adapter,
    dst: str,
    found: Entry | None,
    overwrite: bool,
    purpose: Purpose,
) -> list[Edit]:
    """Return the edits that copy `contents` to `dst`. Its first entry is the top of the tree."""
    # The root always exists, so a tree can be copied there without `overwrite`.
    if found is not None and dst and not overwrite:
        raise AlreadyExistsError(path=dst)
    present = {} if found is None else {dst: found}
    if found is not None and found.kind == "directory":
        present.update((entry.path, entry) for entry in target.scan(dst))
    edits = []
    for entry in contents:
        path = paths.rebase(entry.path, contents[0].path, dst)
        there = present.get(path)
        if there is not None:
            if there.kind == entry.kind == "directory":
                continue
            if not overwrite:
                raise AlreadyExistsError(path=path)
            if there.kind == "directory":
                raise IsDirectoryError(path=path)
            if entry.kind == "directory":
                raise NotDirectoryError(path=path)
        edits.append(Edit(path, Node.or_none(there), copy_of(source, entry, target, path, purpose)))
    if purpose == "move":
        edits += map(Edit.removing, contents)
    return edits


def _read(store: Adapter, entry: Entry) -> tuple[Entry, Content]:
    if entry.size <= SMALL_FILE:
        return store.read(entry.path)
    opened, reader = store.open(entry.path)
    return opened, files.stream(opened, reader)


def copy_of(
    source: Adapter,
    entry: Entry,
    target: Adapter,
    path: str,
    purpose: Purpose,
    read: Callable[[Adapter, Entry], tuple[Entry, Content]] = _read,
) -> Node:
    """Plan a copy of `entry` at `path`, with its attributes. It is private if it has no mode."""
    if entry.kind != "file":
        return Node.in_full(source, entry)._replace(entry=None)

    looked_up: dict[str, Attributes] = {}

    def is_at_home() -> bool:
        return purpose in ("copy", "move") and (
            origin(source, entry.path).adapter is origin(target, path).adapter
        )

    def attributes_for(opened: Entry) -> Attributes:
        if opened.version not in looked_up:
            looked_up[opened.version] = carried(opened, is_at_home())
        return looked_up[opened.version]

    def carried(opened: Entry, at_home: bool) -> Attributes:
        kept = source.attributes(opened, at_home)
        if purpose.startswith("copy"):
            kept = kept._replace(modified_ns=None)
        elif kept.modified_ns is None and opened.mtime and target.supports("modes", path):
            kept = kept._replace(modified_ns=round(opened.mtime * 1e6) * 1000)
        if at_home:
            return kept
        if kept.content_type == guess_content_type(path) and target.supports("modes", path):
            kept = kept._replace(content_type=None)  # S3 stores a type even if none was given.
        is_private = kept.mode is None and target.supports("modes", path)
        return kept._replace(
            visibility="private" if is_private else None,
            extras=kept.extras and tuple(e for e in kept.extras if not e[0].startswith(OWN_EXTRA)),
        )

    def load() -> tuple[Content, Attributes]:
        opened, content = read(source, entry)
        return content, attributes_for(opened)

    def copy_in_place(to: str, options: WriteOptions) -> Entry | None:
        # A remote store's own copy keeps everything but the ACL, so spare the request if it can be.
        if not source.supports("remote", entry.path) or (
            is_at_home() and source.supports("visibility", entry.path)
        ):
            options = options.giving(attributes_for(entry))
        return target.copy_from(origin(source, entry.path), entry, to, options)

    return Node("file", entry.size, b"", Attributes(entry.mode), None, Source(load, copy_in_place))
