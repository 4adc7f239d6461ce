"""Hashing the live tree, reading only the files whose version has not been seen before."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, TypeAlias

from vfs_core import paths
from vfs_core._support.concurrency import attempts, in_parallel
from vfs_core.adapter import Adapter, LinkMet, ScanOptions
from vfs_core.entries import Entry, Kind
from vfs_core.errors import (
    ABSENT,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    UnsupportedError,
)
from vfs_core.history.revisions.log import Log
from vfs_core.history.revisions.packs import PackWriter
from vfs_core.history.revisions.trees import (
    BLOCK,
    BLOCK_LIST,
    BLOCK_SIZE,
    MAX_ENTRIES,
    TREE,
    Node,
    digest_of,
    encode_row,
)
from vfs_core.operations import files
from vfs_core.operations.apply import SMALL_FILE
from vfs_core.views.stack import Stack

#: Errors that mean a listed file has since been deleted, or replaced by another kind of entry.
_GONE = (*ABSENT, IsDirectoryError, LinkMet)
_EMPTY_TREE = digest_of(TREE, b"")


#: Kind, mode, version, size and digest. Plain values, since keeping every `Entry` is slower.
_Found: TypeAlias = tuple[Kind, int | None, str, int, bytes]

_UNREAD: _Found = "file", None, "", 0, b""


class Snapshot(NamedTuple):
    root: Node
    found: dict[str, _Found]
    trees: dict[bytes, bytes]
    #: New hints for the log: only versions that any later edit is sure to change.
    hints: dict[str, str]

    def entry(self, path: str) -> Entry:
        """Return the entry of `path` at the version that was hashed."""
        kind, mode, version, size, _ = self.found[path]
        return Entry(path, kind, size if kind == "file" else 0, None, version, mode)


def take(stack: Stack, log: Log, packs: PackWriter | None = None, within: str = "") -> Snapshot:
    """Hash the live tree, or the part `within` a path. Add objects that `log` lacks to `packs`."""
    return _Hashing(stack.files, log, packs).run(_listing(stack, within))


def _listing(stack: Stack, within: str) -> Iterator[Entry]:
    is_excluded = stack.excluded.for_walk()

    def is_left_out(path: str, is_directory: bool) -> bool:
        is_wanted = paths.is_within(path, within) or paths.is_within(within, path)
        return not is_wanted or is_excluded(path, is_directory)

    skip = is_left_out if within else is_excluded
    entries = stack.files.scan("", ScanOptions(descend=lambda path: not skip(path, True)))
    return (entry for entry in entries if not skip(entry.path, entry.kind == "directory"))


class _Hashing:
    def __init__(self, store: Adapter, log: Log, packs: PackWriter | None) -> None:
        self._store = store
        self._log = log
        self._packs = packs
        #: In listing order.
        self._found: dict[str, _Found] = {}
        self._hints: dict[str, str] = {}

    def run(self, entries: Iterable[Entry]) -> Snapshot:
        unread = self._match_hints(entries)
        small = (each for each in unread if each.kind == "file" and each.size <= SMALL_FILE)
        started = time.time()
        for entry, data in in_parallel(self._read_small, small, files.readers(self._store)):
            if data is not None and len(data) <= BLOCK_SIZE:
                self._hash_file(entry, (data,), started)
        for entry in unread:
            if self._found[entry.path] is _UNREAD and not self._hash_other(entry):
                del self._found[entry.path]
        return self._hash_directories()

    def _match_hints(self, entries: Iterable[Entry]) -> list[Entry]:
        """Add every entry to `_found`, and return those whose content must be read."""
        known, found = self._log.hints(), self._found
        unread = []
        for entry in entries:
            path, kind = entry.path, entry.kind
            if len(path) > paths.MAX_PATH_BYTES:
                raise LimitError("the path is too long to record", path=path)
            if kind == "directory":
                if path in found:
                    reason = (
                        "a revision cannot hold a file and a directory of one name; move the file"
                    )
                    raise UnsupportedError(reason, path=path)
                found[path] = kind, entry.mode, "", 0, b""
            elif (
                kind == "file"
                and (hint := known.get(path))
                and hint[:-64] == (version := entry.version)
            ):
                found[path] = kind, entry.mode, version, entry.size, bytes.fromhex(hint[-64:])
            elif kind != "other":
                found[path] = _UNREAD
                unread.append(entry)
        if len(found) > MAX_ENTRIES:
            raise LimitError(f"a revision holds at most {MAX_ENTRIES:,} files and directories")
        return unread

    def _read_small(self, entry: Entry) -> tuple[Entry, bytes | None]:
        try:
            return self._store.read(entry.path)
        except (*_GONE, ConflictError):
            return entry, None

    def _hash_other(self, entry: Entry) -> bool:
        """Hash a link, or a file that is large or changing. Return `False` if it has gone."""
        for _ in attempts(1):
            started = time.time()
            try:
                if entry.kind == "symlink":
                    target = paths.encode(self._store.read_link(entry.path))
                    digest = self._keep(BLOCK, target)
                    self._found[entry.path] = "symlink", None, entry.version, len(target), digest
                    return True
                entry, reader = self._store.open(entry.path)
            except (*_GONE, InvalidPathError):
                return False
            with suppress(ConflictError):
                self._hash_file(entry, files.stream(entry, reader, BLOCK_SIZE), started)
                return True
        raise ConflictError("the file kept changing while it was read", path=entry.path)

    def _hash_file(self, entry: Entry, blocks: Iterable[bytes], read_started: float) -> None:
        size, digests = 0, []
        for block in blocks:
            size += len(block)
            digests.append(self._keep(BLOCK, block))
        if len(digests) == 1:
            digest = digests[0]
        else:
            digest = self._keep(BLOCK_LIST if digests else BLOCK, b"".join(digests))
        version = entry.version
        self._found[entry.path] = "file", entry.mode, version, size, digest
        if size == entry.size and version and entry.is_settled(read_started):
            self._hints[entry.path] = version + digest.hex()

    def _keep(self, role: bytes, data: bytes) -> bytes:
        digest = digest_of(role, data)
        if self._packs is not None and self._is_new(self._packs, digest):
            self._packs.add(digest, data)
        return digest

    def _is_new(self, packs: PackWriter, digest: bytes) -> bool:
        return digest not in packs.places and self._log.place_of(digest) is None

    def _hash_directories(self) -> Snapshot:
        trees: dict[bytes, bytes] = {}
        subtrees: dict[bytes, list[bytes]] = {}
        # In a reversed listing, a directory comes right after its contents. So the unfinished
        # directories form a stack of: path, rows, total entries, and digests of subdirectories.
        filling: list[tuple[str | None, list[bytes], int, list[bytes]]] = []
        directory: str | None = None
        rows: list[bytes] = []
        count = 0
        inner: list[bytes] = []
        top: _Found = "directory", None, "", 0, _EMPTY_TREE
        for path, (kind, mode, _, size, digest) in chain(
            reversed(self._found.items()), [("", top)]
        ):
            if path == directory:
                rows.reverse()
                size, digest = count, digest_of(TREE, data := b"".join(rows))
                trees[digest], subtrees[digest] = data, inner
                directory, rows, count, inner = filling.pop()
            elif kind == "directory":
                digest = _EMPTY_TREE
                trees[digest], subtrees[digest] = b"", []
            parent, _, name = path.rpartition("/")
            if parent != directory:
                filling.append((directory, rows, count, inner))
                directory, rows, count, inner = parent, [], 0, []
            rows.append(encode_row(name, kind, mode, size, digest))
            count += 1
            if kind == "directory":
                count += size
                inner.append(digest)
        if len(filling) != 1:
            # This happens in a draft, if its base loses a directory that the draft wrote into.
            stray = [place for place, *_ in filling if place] + [directory]
            raise ConflictError("the listing lacks a directory that it has files in", path=stray[0])
        root = Node("directory", None, size, digest)

        # The contents of a stored directory are all stored too, so descend only into new ones.
        waiting = [root.digest]
        while self._packs is not None and waiting:
            if self._is_new(self._packs, digest := waiting.pop()):
                self._packs.add(digest, trees[digest])
                waiting += subtrees[digest]
        return Snapshot(root, self._found, trees, self._hints)
