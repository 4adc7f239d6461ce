"""Planning the copy of a file or a tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Literal

from vfs_core import paths
from vfs_core.adapter import Adapter, Content, ScanOptions, WriteOptions
from vfs_core.entries import OWN_EXTRA, Attributes, Entry, Extras, guess_content_type
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    IsDirectoryError,
    NotDirectoryError,
)
from vfs_core.operations import files, steady
from vfs_core.operations.content import ContentHasher, content_id
from vfs_core.operations.edits import SMALL_FILE, Edit, Node, Source, only_mode
from vfs_core.operations.landing import reading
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
    edits, copier, top = [], Copier(source, target, purpose), contents[0].path
    for entry in contents:
        path = entry.path if top == dst else paths.rebase(entry.path, top, dst)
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
        edits.append(Edit(path, Node.or_none(there), copier.copy_of(entry, path)))
    if purpose == "move":
        edits += map(Edit.removing, contents)
    return edits


def _read(store: Adapter, entry: Entry) -> tuple[Entry, Content]:
    if entry.size <= SMALL_FILE:
        return store.read(entry.path)
    opened, reader = store.open(entry.path)
    return opened, files.stream(opened, reader)


def read_and_hash(
    store: Adapter,
    listed: Entry,
    done: Callable[[Entry, bytes], object],
    guard: Callable[[str], AbstractContextManager[None]] = reading,
) -> tuple[Entry, Content]:
    """As `steady.content`, inside `guard`. After the last byte, call `done` with its content id."""
    with guard(listed.path):
        entry, content = steady.content(store, listed)
        if isinstance(content, bytes):
            done(entry, content_id(content))
            return entry, content

    def hashed() -> Iterator[bytes]:
        with guard(listed.path):
            yield from (hasher := ContentHasher()).passing(content)
            done(entry, hasher.digest())

    return entry, hashed()


class Copier:
    """Plans copies from one store to another, with their attributes."""

    def __init__(
        self,
        source: Adapter,
        target: Adapter,
        purpose: Purpose,
        read: Callable[[Adapter, Entry], tuple[Entry, Content]] = _read,
    ) -> None:
        self._source = source
        self._target = target
        self._may_be_at_home = purpose in ("copy", "move")
        self._keeps_time = purpose in ("move", "mirror")
        self._read = read

    def copy_of(self, entry: Entry, path: str) -> Node:
        """Plan a copy of `entry` at `path`. It is private if it has no mode."""
        if entry.kind != "file":
            return Node(*Node.in_full(self._source, entry)[:4])
        # A plan holds these for every file, and closures would keep the garbage collector busy.
        if entry.size <= SMALL_FILE and steady.changes_in_place(entry):
            source = Source(partial(Copier._load, self, entry, path))  # No store copies it faster.
        else:
            known: dict[str, Attributes] = {}
            source = Source(
                partial(Copier._load, self, entry, path, known),
                partial(Copier._copy_in_store, self, entry, known),
            )
        return Node("file", entry.size, b"", only_mode(entry.mode), None, source)

    def _load(
        self, entry: Entry, path: str, known: Mapping[str, Attributes] | None = None
    ) -> tuple[Content, Attributes]:
        opened, content = self._read(self._source, entry)
        return content, (known and known.get(opened.version)) or self._attributes(opened, path)

    def _copy_in_store(
        self, entry: Entry, known: dict[str, Attributes], path: str, options: WriteOptions
    ) -> Entry | None:
        source = self._source
        # A remote store's own copy keeps everything but the ACL, so spare the request if it can be.
        if not source.supports("remote", entry.path) or (
            self._is_at_home(entry, path) and source.supports("visibility", entry.path)
        ):
            known[entry.version] = attributes = self._attributes(entry, path)
            options = options.giving(attributes)
        return self._target.copy_from(origin(source, entry.path), entry, path, options)

    def _is_at_home(self, entry: Entry, path: str) -> bool:
        """Whether the copy stays in its store, where all of its attributes are valid."""
        return self._may_be_at_home and (
            origin(self._source, entry.path).adapter is origin(self._target, path).adapter
        )

    def _attributes(self, entry: Entry, path: str) -> Attributes:
        at_home, has_modes = self._is_at_home(entry, path), self._target.supports("modes", path)
        mode, moment, content_type, visibility, extras = self._source.attributes(entry, at_home)
        if not self._keeps_time:
            moment = None
        elif moment is None and entry.mtime and has_modes:
            moment = round(entry.mtime * 1e6) * 1000
        if not at_home:
            if content_type and has_modes and content_type == guess_content_type(path):
                content_type = None  # S3 stores a type even if none was given.
            visibility = "private" if mode is None and has_modes else None
            extras = extras and _portable(extras)
        return Attributes(mode, moment, content_type, visibility, extras)


@lru_cache(64)
def _portable(extras: Extras) -> Extras:
    return tuple(each for each in extras if not each[0].startswith(OWN_EXTRA))
