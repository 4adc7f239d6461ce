"""Hashing the live tree, reading only the files whose version has not been seen before."""

from __future__ import annotations

import time
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from vfs_core import paths
from vfs_core.adapter import Adapter, LinkMet, ScanOptions
from vfs_core.concurrency import attempts, in_parallel
from vfs_core.entries import Entry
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
from vfs_core.stack import Stack

#: What was listed has since gone, or become something else.
_GONE = (*ABSENT, IsDirectoryError, LinkMet)
_EMPTY_TREE = digest_of(TREE, b"")


class Snapshot(NamedTuple):
    root: Node
    #: Each path's entry, at the version that was hashed.
    entries: dict[str, Entry]
    trees: dict[bytes, bytes]
    #: For the log: versions hashed now that no later edit can share.
    hints: dict[str, str]


def take(stack: Stack, log: Log, packs: PackWriter | None = None, within: str = "") -> Snapshot:
    """Hash the live tree, or the part `within` a path. What `log` lacks goes to `packs`."""
    return _Hashing(stack.files, log, packs).run(_listing(stack, within))


def _listing(stack: Stack, within: str) -> dict[str, Entry]:
    is_excluded = stack.excluded.for_walk()

    def is_wanted(path: str) -> bool:
        return paths.is_within(path, within) or paths.is_within(within, path)

    def descend(path: str) -> bool:
        return not is_excluded(path, True) and (not within or is_wanted(path))

    entries = {}
    for entry in stack.files.scan("", ScanOptions(descend=descend)):
        path, kind = entry.path, entry.kind
        if kind == "other" or is_excluded(path, kind == "directory"):
            continue
        if len(path) > paths.MAX_PATH_BYTES:
            raise LimitError("the path is too long to record", path=path)
        if path in entries:
            reason = "a revision cannot hold both a file and a directory of one name; move the file"
            raise UnsupportedError(reason, path=path)
        if not within or is_wanted(path):
            entries[path] = entry
    if len(entries) > MAX_ENTRIES:
        raise LimitError(f"a revision holds at most {MAX_ENTRIES:,} files and directories")
    return entries


class _Hashing:
    def __init__(self, store: Adapter, log: Log, packs: PackWriter | None) -> None:
        self._store = store
        self._log = log
        self._packs = packs
        self._contents: dict[str, tuple[int, bytes]] = {}
        self._hints: dict[str, str] = {}

    def run(self, entries: dict[str, Entry]) -> Snapshot:
        known = self._log.hints()
        small: list[Entry] = []
        others: list[Entry] = []
        for path, entry in entries.items():
            if entry.kind == "file":
                hint = known.get(path)
                if hint is not None and hint[:-64] == entry.version:
                    self._contents[path] = entry.size, bytes.fromhex(hint[-64:])
                else:
                    (small if entry.size <= SMALL_FILE else others).append(entry)
            elif entry.kind == "symlink":
                others.append(entry)
        started = time.time()
        for entry, data in in_parallel(self._read_small, small, files.readers(self._store)):
            if data is None or len(data) > BLOCK_SIZE:
                others.append(entry)
            else:
                entries[entry.path] = self._hash_file(entry, (data,), started)
        for entry in others:
            entries[entry.path] = self._hash_other(entry)
        return self._hash_directories(entries)

    def _read_small(self, entry: Entry) -> tuple[Entry, bytes | None]:
        try:
            return self._store.read(entry.path)
        except (*_GONE, ConflictError):
            return entry, None

    def _hash_other(self, entry: Entry) -> Entry:
        """A link, or a file that is large or changing. One that has gone gets no content."""
        for _ in attempts(1):
            started = time.time()
            try:
                if entry.kind == "symlink":
                    target = paths.encode(self._store.read_link(entry.path))
                    self._contents[entry.path] = len(target), self._keep(BLOCK, target)
                    return entry
                entry, reader = self._store.open(entry.path)
            except (*_GONE, InvalidPathError):
                return entry
            try:
                return self._hash_file(entry, files.stream(entry, reader, BLOCK_SIZE), started)
            except ConflictError:
                continue
        raise ConflictError("the file kept changing while it was read", path=entry.path)

    def _hash_file(self, entry: Entry, blocks: Iterable[bytes], read_started: float) -> Entry:
        size, digests = 0, []
        for block in blocks:
            size += len(block)
            digests.append(self._keep(BLOCK, block))
        if len(digests) == 1:
            digest = digests[0]
        else:
            digest = self._keep(BLOCK_LIST if digests else BLOCK, b"".join(digests))
        self._contents[entry.path] = size, digest
        if size == entry.size and entry.version and entry.is_settled(read_started):
            self._hints[entry.path] = entry.version + digest.hex()
        return entry

    def _keep(self, role: bytes, data: bytes) -> bytes:
        digest = digest_of(role, data)
        if self._packs is not None and self._is_new(self._packs, digest):
            self._packs.add(digest, data)
        return digest

    def _is_new(self, packs: PackWriter, digest: bytes) -> bool:
        return digest not in packs.places and self._log.place_of(digest) is None

    def _hash_directories(self, entries: dict[str, Entry]) -> Snapshot:
        trees: dict[bytes, bytes] = {}
        subtrees: dict[bytes, list[bytes]] = {}
        # Backwards through a listing, a directory comes right after all that is in it. So the
        # directories being filled form a stack: path, rows, entries in all, and subdirectories.
        filling: list[tuple[str | None, list[bytes], int, list[bytes]]] = []
        directory: str | None = None
        rows: list[bytes] = []
        count = 0
        inner: list[bytes] = []
        for path, entry in chain(reversed(entries.items()), [("", Entry("", "directory"))]):
            kind = entry.kind
            if kind != "directory":
                if (content := self._contents.get(path)) is None:
                    continue
                size, digest = content
            elif path == directory:
                rows.reverse()
                size, digest = count, digest_of(TREE, data := b"".join(rows))
                trees[digest], subtrees[digest] = data, inner
                directory, rows, count, inner = filling.pop()
            else:
                size, digest = 0, _EMPTY_TREE
                trees[digest], subtrees[digest] = b"", []
            parent, _, name = path.rpartition("/")
            if parent != directory:
                filling.append((directory, rows, count, inner))
                directory, rows, count, inner = parent, [], 0, []
            rows.append(encode_row(name, kind, entry.mode, size, digest))
            count += 1
            if kind == "directory":
                count += size
                inner.append(digest)
        if len(filling) != 1:
            # As in a draft whose base has lost a directory that the draft wrote into.
            stray = [place for place, *_ in filling if place] + [directory]
            raise ConflictError("the listing lacks a directory that it has files in", path=stray[0])
        root = Node("directory", None, size, digest)

        # A stored directory has all of its contents stored, so only new ones are looked into.
        waiting = [root.digest]
        while self._packs is not None and waiting:
            if self._is_new(self._packs, digest := waiting.pop()):
                self._packs.add(digest, trees[digest])
                waiting += subtrees[digest]
        return Snapshot(root, entries, trees, self._hints)
