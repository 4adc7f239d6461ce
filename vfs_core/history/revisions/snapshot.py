"""Hashing the live tree, reading only the entries whose stamp has not been seen before."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import attempts, in_parallel
from vfs_core.adapter import LinkMet, ScanOptions, find, find_unless_behind_link, scan_readable
from vfs_core.entries import Attributes, Entry
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    UnsupportedError,
    VFSError,
)
from vfs_core.history import nodes
from vfs_core.history.objects.contents import ObjectWriter, directory_digest
from vfs_core.history.revisions import trees
from vfs_core.history.revisions.log import Log
from vfs_core.history.revisions.trees import MAX_ENTRIES, Rows
from vfs_core.operations import files, steady
from vfs_core.operations.content import ContentHasher, content_id
from vfs_core.operations.edits import SMALL_FILE, Node
from vfs_core.views.tree import Tree

#: Errors that mean a listed entry has since been deleted, or replaced by another kind of entry.
_GONE = (*ABSENT, IsDirectoryError, LinkMet, InvalidPathError)
#: A large file that keeps changing is tried again only until this much of it has been read.
_MOST_BYTES_REREAD = 256 * 2**20
_CLASH = "a revision cannot hold a file and a directory of one name; move the file"
NOTHING_WRITTEN: Mapping[str, Node] = {}


class Snapshot(NamedTuple):
    """The live tree, or some paths in it with the directories that lead to them."""

    root: Node
    directories: dict[bytes, Rows]
    #: New hints for the log: only stamps that any later change is sure to alter.
    hints: dict[str, str]
    #: Why each path that could not be recorded was left out.
    missed: dict[str, str]
    #: Those of `missed` that kept changing.
    busy: set[str]
    #: The entry that each row was made from, and sockets and FIFOs, if that was asked for.
    entries: dict[str, Entry]


def take(
    tree: Tree,
    log: Log,
    writer: ObjectWriter | None = None,
    within: Sequence[str] = ("",),
    *,
    with_entries: bool = False,
    written: Mapping[str, Node] = NOTHING_WRITTEN,
) -> Snapshot:
    """Hash what is at and below the paths `within`. Give the contents that it reads to `writer`.

    `written` has the content id and the entry of files just restored, which need not be read back.
    """
    return _Hashing(tree, log.for_reuse(), writer, with_entries).run(within, written)


class _Hashing:
    def __init__(
        self, tree: Tree, log: Log, writer: ObjectWriter | None, with_entries: bool
    ) -> None:
        self._store = tree.files
        self._is_excluded = tree.excluded.for_walk()
        self._log = log
        self._writer = writer
        self._with_entries = with_entries
        self._known: Mapping[str, str] = {}
        #: The rows in each directory, parents first. A directory's own row has only its attributes.
        self._rows: dict[str, Rows] = {"": {}}
        self._databases: list[Entry] = []
        self._started = time.time()
        self._hints: dict[str, str] = {}
        self._missed: dict[str, str] = {}
        self._busy: set[str] = set()
        self._entries: dict[str, Entry] = {}

    def run(self, within: Sequence[str], written: Mapping[str, Node]) -> Snapshot:
        unread: list[Entry] = []
        for top in within:
            unread += self._match_hints(self._listing(top))
        if sum(map(len, self._rows.values())) > MAX_ENTRIES:
            raise LimitError(f"a revision holds at most {MAX_ENTRIES:,} files and directories")
        self._find_shadowed(unread)
        unread = [
            entry for entry in unread if not self._add_written(entry, written.get(entry.path))
        ]
        small = (each for each in unread if each.kind == "file" and each.size <= SMALL_FILE)
        for entry, read in in_parallel(self._read_small, small, files.readers(self._store)):
            if read is not None:
                self._add_small(entry, *read)
        for entry in unread:
            parent, _, name = entry.path.rpartition("/")
            if self._rows[parent].get(name) == "":
                self._add_patiently(entry)
        self._pair_databases(unread)
        root = self._hash_directories()
        return Snapshot(*root, self._hints, self._missed, self._busy, self._entries)

    def _listing(self, top: str) -> Iterator[Entry]:
        """Yield the entries from the root down to `top`, and then all that is below it."""
        is_excluded = self._is_excluded
        for path in reversed([top, *paths.ancestors(top)] if top else []):
            if path in self._rows and path != top:
                continue
            entry = find_unless_behind_link(self._store, path)
            if entry is None or is_excluded(path, entry.kind == "directory"):
                return
            if path == top or entry.kind == "directory":
                yield entry
            if entry.kind != "directory":
                return
        # Parsing the hints takes time for every file in the tree, so it is not done for one file.
        self._known = self._known or self._log.hints()
        options = ScanOptions(descend=lambda path: not is_excluded(path, True))
        try:
            for entry in scan_readable(self._store, top, options, self._miss):
                if not is_excluded(entry.path, entry.kind == "directory"):
                    yield entry
        except AccessDeniedError as error:
            if not top or error.path != top:
                raise
            self._miss(error)

    def _miss(self, error: VFSError) -> None:
        self._missed[error.path or ""] = error.reason

    def _match_hints(self, entries: Iterable[Entry]) -> list[Entry]:
        """Give every entry a place in `_rows`, and return those that must be read to fill it."""
        all_rows, unread = self._rows, []
        for entry in entries:
            path, kind = entry.path, entry.kind
            parent, _, name = path.rpartition("/")
            if (rows := all_rows.get(parent)) is None:
                # This happens in a draft, if its base loses a directory that the draft wrote into.
                raise ConflictError(
                    "the listing lacks a directory that it has files in", path=parent
                )
            if self._with_entries:
                self._entries[path] = entry
            if kind == "other":
                continue
            if kind == "directory":
                all_rows[path] = {}
                if name in rows:
                    self._missed[path] = _CLASH
            if len(path) > paths.MAX_PATH_BYTES:
                self._missed[parent] = "it holds a path that is too long to record"
            stamp, _, row = self._known.get(path, "").rpartition("\n")
            if stamp and stamp == entry.stamp:
                rows[name] = row
            else:
                rows[name] = ""
                unread.append(entry)
        return unread

    def _find_shadowed(self, unread: Sequence[Entry]) -> None:
        """Leave out new files that hide a directory of the same name, as they do on MinIO."""
        if not self._store.supports("implicit_directories"):
            return
        new = {entry.path for entry in unread if entry.kind == "file"}
        known = self._log.hints() if new else {}
        if not (suspects := new & paths.all_ancestors(known)):
            return
        below = [path for path in known if not suspects.isdisjoint(paths.ancestors(path))]
        found = in_parallel(partial(find, self._store), below, files.readers(self._store))
        shadowed = paths.all_ancestors(entry.path for entry in found if entry)
        self._missed.update(dict.fromkeys(suspects & shadowed, _CLASH))

    def _add_written(self, listed: Entry, node: Node | None) -> bool:
        if node is None or node.entry != listed or not self._log.place_of(node.content):
            return False
        with suppress(*_GONE, AccessDeniedError):
            self._add(
                listed,
                listed,
                node._replace(attributes=self._store.attributes(node.entry or listed, False)),
            )
            return True
        return False

    def _read_small(self, listed: Entry) -> tuple[Entry, tuple[Entry, bytes, Attributes] | None]:
        try:
            entry, data = steady.read(self._store, listed.path)
            return listed, (entry, data, self._store.attributes(entry, False))
        except (*_GONE, ConflictError, AccessDeniedError, UnsupportedError):
            return listed, None

    def _add_small(self, listed: Entry, entry: Entry, data: bytes, attributes: Attributes) -> None:
        content = content_id(data) if self._writer is None else self._writer.put(data)
        self._add(listed, entry, Node("file", len(data), content, attributes), data[:16])

    def _add_patiently(self, listed: Entry) -> None:
        """Add an entry of any kind, trying again while it changes. Leave it out if that fails."""
        path = listed.path
        try:
            for attempt in attempts(steady.PATIENCE_SECONDS):
                try:
                    return self._add_any(listed)
                except ConflictError as conflict:
                    if (attempt + 1) * listed.size > _MOST_BYTES_REREAD and attempt:
                        raise
                    last = conflict
            raise last
        except _GONE:
            self._forget(path)
        except (ConflictError, AccessDeniedError, UnsupportedError) as error:
            if error.about_history:
                raise
            self._missed[path] = error.reason
            if isinstance(error, ConflictError):
                self._busy.add(path)

    def _add_any(self, listed: Entry) -> None:
        store, started = self._store, time.time()
        if listed.kind != "file":
            return self._add(listed, listed, Node.in_full(store, listed, False))
        entry, reader = store.open(listed.path)
        with reader:
            attributes, start = store.attributes(entry, False), reader.read(16)
            reader.seek(0)
            chunks = steady.stream(store, entry, reader, started)
            if self._writer is not None:
                content, size = self._writer.put_stream(chunks, entry.size)
            else:
                size = sum(map(len, (hasher := ContentHasher()).passing(chunks)))
                content = hasher.digest()
        return self._add(listed, entry, Node("file", size, content, attributes), start)

    def _add(self, listed: Entry, entry: Entry, node: Node, start: bytes = b"") -> None:
        path = entry.path
        parent, _, name = path.rpartition("/")
        if start.startswith(steady.HOT_JOURNAL_MAGIC) and name.endswith("-journal"):
            # Beside a database that was read at another moment, it would corrupt that database.
            return self._forget(path)
        if start == steady.DATABASE_MAGIC:
            self._databases.append(entry)
        row, old = nodes.encode(node), self._known.get(path, "").rpartition("\n")[2]
        # A change of time alone is no change.
        row = old if old and nodes.differ_only_in_time(old, row) else row
        self._rows[parent][name] = row
        if self._with_entries:
            self._entries[path] = entry
        # The next listing is compared with this one: a read may give the time less exactly.
        is_whole = node.kind != "file" or node.size == entry.size
        is_as_listed = is_whole and entry.version == listed.version
        if is_as_listed and entry.is_settled(self._started) and (stamp := listed.stamp):
            self._hints[path] = f"{stamp}\n{row}"
        return None

    def _forget(self, path: str) -> None:
        self._rows[paths.parent(path)].pop(paths.name_of(path), None)

    def _pair_databases(self, unread: Sequence[Entry]) -> None:
        """Make sure that each SQLite file and its write-ahead log are from one moment."""
        logged = (e.path.removesuffix("-wal") for e in unread if e.path.endswith("-wal"))
        for path in {*logged, *(entry.path for entry in self._databases)} - self._missed.keys():
            parent, _, name = path.rpartition("/")
            wal = path + "-wal"
            if name not in self._rows[parent] or self._is_excluded(wal, False):
                continue
            with suppress(AccessDeniedError):
                if name + "-wal" in self._rows[parent] or find(self._store, wal):
                    self._read_pair(path, wal)
        for path in [path for path in self._missed if paths.parent(path) in self._rows]:
            if paths.name_of(path) + "-wal" in self._rows[paths.parent(path)]:
                self._missed.setdefault(path + "-wal", self._missed[path])

    def _read_pair(self, path: str, wal: str) -> None:
        # The log may grow meanwhile, but a checkpoint changes the database and restarts the log.
        read = {entry.path: entry for entry in self._databases}.get(path)
        for attempt in attempts(steady.PATIENCE_SECONDS):
            with suppress(ConflictError, *_GONE):
                database = self._store.stat(path)
                if attempt and attempt * database.size > _MOST_BYTES_REREAD:
                    break
                if read is None or read.version != database.version:
                    self._add_any(read := database)
                self._forget(wal)
                with suppress(*ABSENT):
                    self._add_any(self._store.stat(wal))
                steady.require_no_transaction(self._store, database)
                self._missed.pop(wal, None)
                return
            read = None
        self._missed[path] = steady.KEPT_CHANGING
        self._busy.add(path)

    def _hash_directories(self) -> tuple[Node, dict[bytes, Rows]]:
        for path in self._missed:
            self._hints.pop(path, None)
            if paths.parent(path) in self._rows:
                self._forget(path)
        made: dict[bytes, Rows] = {}
        counts = dict.fromkeys(self._rows, 0)
        for path, rows in reversed(self._rows.items()):
            count, digest = counts[path] + len(rows), directory_digest(trees.encode(rows))
            made[digest] = rows
            parent, _, name = path.rpartition("/")
            if path and (row := self._rows[parent].get(name)):
                self._rows[parent][name] = f"d {count} {digest.hex()} {row.split(' ', 3)[3]}"
                counts[parent] += count
        # Only the root's owner is of use: see `trees.differences`.
        extras = None
        if self._store.supports("modes"):
            extras = self._store.attributes(self._store.stat("")).extras
        return Node("directory", count, digest, Attributes(extras=extras)), made
