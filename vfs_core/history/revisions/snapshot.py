"""Hashing the live tree, reading only the entries whose stamp has not been seen before."""

from __future__ import annotations

import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, takewhile
from typing import Any, NamedTuple

from vfs_core import paths
from vfs_core._support.changes import Mark, outermost
from vfs_core._support.collector import fewer_collections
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
_FEW_PATHS = 64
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
    #: If the whole tree was taken and is watched, a mark from just before.
    mark: Mark | None = None


class Earlier(NamedTuple):
    """A tree that a snapshot takes every path from that it is not told to look at."""

    root: Node
    children: Callable[[Node], Rows]
    #: Those that the log lacks.
    hints: Mapping[str, str] = {}


def take(
    tree: Tree,
    log: Log,
    writer: ObjectWriter | None = None,
    within: Sequence[str] = ("",),
    over: Earlier | None = None,
    with_entries: bool = False,
    written: Mapping[str, Node] = NOTHING_WRITTEN,
) -> Snapshot:
    """Hash what is at and below the paths `within`. Give the contents that it reads to `writer`.

    With `over`, the snapshot has only the directories that differ from those of that tree.
    `written` has the content id and the entry of files just restored, which need not be read back.
    """
    with fewer_collections():
        hashing = _Hashing(tree, log.for_reuse(), writer, with_entries, over)
        return hashing.run(within, written)


def are_few(tree: Tree, root: Node, count: int) -> bool:
    """Whether looking at `count` paths one by one is faster than listing a tree like `root`."""
    return count <= _FEW_PATHS + (0 if tree.files.supports("remote") else root.size // 8)


class _Hashing:
    def __init__(
        self,
        tree: Tree,
        log: Log,
        writer: ObjectWriter | None,
        with_entries: bool,
        over: Earlier | None,
    ) -> None:
        self._store = tree.files
        self._hidden = tree.hidden
        self._is_excluded = tree.excluded.for_walk()
        self._log = log
        self._writer = writer
        self._with_entries = with_entries
        self._over = over
        self._known: Mapping[str, str] = {}
        #: The rows in each directory, parents first. A directory's own row has only its attributes.
        self._rows: dict[str, Rows] = {"": {}}
        #: The directories that began with the rows that `over` has.
        self._inherited: set[str] = set()
        self._databases: list[Entry] = []
        self._started = time.time()
        self._hints: dict[str, str] = {}
        self._missed: dict[str, str] = {}
        self._busy: set[str] = set()
        self._entries: dict[str, Entry] = {}

    def run(self, within: Sequence[str], written: Mapping[str, Node]) -> Snapshot:
        if self._over is not None:
            within = self._inherit(self._over, within)
        unread: list[Entry] = []
        for top in within:
            unread += self._match_hints(self._listing(top))
        _require_few_enough(sum(map(len, self._rows.values())))
        self._find_shadowed(unread)
        if written:
            unread = [e for e in unread if not self._add_written(e, written.get(e.path))]
        small = (each for each in unread if each.kind == "file" and each.size <= SMALL_FILE)
        for entry, read in in_parallel(self._read_small, small, files.readers(self._store)):
            if read is not None:
                self._add_small(entry, *read)
        for entry in unread:
            parent, _, name = entry.path.rpartition("/")
            if self._rows[parent].get(name) == "":
                self._add_patiently(entry)
        self._pair_databases(chain((e._path for e in unread), within if self._over else ()))
        root = self._hash_directories()
        return Snapshot(*root, self._hints, self._missed, self._busy, self._entries)

    def _inherit(self, over: Earlier, changed: Sequence[str]) -> Sequence[str]:
        """Fill in the directories above the `changed` paths. Return the paths to look at."""
        if "" in changed:
            return [""]
        found, tops = trees.Finder(over.children, over.root), set()
        for path in changed:
            # A directory that the tree lacks, such as an excluded one, is looked at as a whole.
            while (above := found[paths.parent(path)]) is None or above.kind != "directory":
                path = paths.parent(path)
            tops.add(path)
        within = sorted(outermost(tops))
        self._inherited = {"", *paths.all_ancestors(within)}
        for path in sorted(self._inherited):
            self._rows[path] = dict(over.children(found[path] or over.root))
            if self._with_entries and (entry := find_unless_behind_link(self._store, path)):
                self._entries[path] = entry
        for path in within:
            self._forget(path)
        # Merging the hints would take time for every file in the tree.
        layers: list[Any] = [over.hints, *(segment.hints for segment in self._log.segments)]
        self._known = ChainMap(*layers)
        return within

    def _listing(self, top: str) -> Iterator[Entry]:
        """Return the entries from the root down to `top`, and then all that is below it."""
        leading: list[Entry] = []
        missing = takewhile(lambda path: path not in self._rows, paths.ancestors(top))
        for path in reversed([top, *missing] if top else []):
            entry = self._find(path)
            if entry is None or self._is_excluded(path, entry.kind == "directory"):
                return iter(leading)
            if path == top or entry.kind == "directory":
                leading.append(entry)
            if entry.kind != "directory":
                return iter(leading)
        # Parsing the hints takes time for every file in the tree, so it is not done for one file.
        if not self._known:
            self._known = self._log.hints()
            self._known.update(self._over.hints if self._over else {})
        return chain(leading, self._below(top))

    def _find(self, path: str) -> Entry | None:
        try:
            return find_unless_behind_link(self._store, path)
        except AccessDeniedError as error:
            if self._over is None:
                raise
            # The earlier tree may have been made through a view that hides less.
            if not any(self._hidden.matches(path, each) for each in (True, False)):
                self._missed[path] = error.reason
            return None

    def _below(self, top: str) -> Iterator[Entry]:
        is_excluded = self._is_excluded
        options = ScanOptions(descend=lambda path: not is_excluded(path, True))
        try:
            for entry in scan_readable(self._store, top, options, self._miss):
                if not is_excluded(entry._path, entry._kind == "directory"):
                    yield entry
        except AccessDeniedError as error:
            if not top or error.path != top:
                raise
            self._miss(error)
        except (*ABSENT, LinkMet):
            # A path that is looked at because it has changed may well go away meanwhile.
            if not top or self._over is None:
                raise

    def _miss(self, error: VFSError) -> None:
        self._missed[error.path or ""] = error.reason

    def _match_hints(self, entries: Iterable[Entry]) -> list[Entry]:
        """Give every entry a place in `_rows`, and return those that must be read to fill it."""
        all_rows, unread = self._rows, []
        hint_for = self._known.get
        for entry in entries:
            path, kind = entry._path, entry._kind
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
            stamp, _, row = hint_for(path, "").rpartition("\n")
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
        path = entry._path
        parent, _, name = path.rpartition("/")
        if name.endswith("-journal") and start.startswith(steady.HOT_JOURNAL_MAGIC):
            # Beside a database that was read at another moment, it would corrupt that database.
            return self._forget(path)
        if start == steady.DATABASE_MAGIC:
            self._databases.append(entry)
        row, hint = nodes.encode(node), self._known.get(path)
        # A change of time alone is no change.
        if hint and nodes.differ_only_in_time(old := hint.rpartition("\n")[2], row):
            row = old
        self._rows[parent][name] = row
        if self._with_entries:
            self._entries[path] = entry
        # The next listing is compared with this one: a read may give the time less exactly.
        is_whole = node.kind != "file" or node.size == entry._size
        is_as_listed = is_whole and (entry is listed or entry.version == listed.version)
        if is_as_listed and entry.is_settled(self._started) and (stamp := listed.stamp):
            self._hints[path] = f"{stamp}\n{row}"
        return None

    def _forget(self, path: str) -> None:
        self._rows[paths.parent(path)].pop(paths.name_of(path), None)

    def _pair_databases(self, changed: Iterable[str]) -> None:
        """Make sure that each SQLite file and its write-ahead log are from one moment."""
        logged = {path.removesuffix("-wal") for path in changed if path.endswith("-wal")}
        for path in {*logged, *(entry.path for entry in self._databases)} - self._missed.keys():
            parent, _, name = path.rpartition("/")
            rows, wal = self._rows[parent], path + "-wal"
            row, log_row = rows.get(name, ""), rows.get(name + "-wal", "")
            if row[:1] != "f" or log_row[:1] == "d" or self._is_excluded(wal, False):
                continue
            with suppress(AccessDeniedError):
                # A log that has just gone was moved into the database, perhaps after that was seen.
                if log_row or find(self._store, path if path in logged else wal):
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
            count = counts[path] + len(rows)
            if path in self._inherited:
                count = trees.count(rows := trees.in_listing_order(rows))
            digest = directory_digest(trees.encode(rows))
            made[digest] = rows
            parent, _, name = path.rpartition("/")
            if path and (row := self._rows[parent].get(name)):
                self._rows[parent][name] = f"d {count} {digest.hex()} {row.split(' ', 3)[3]}"
                counts[parent] += count
        _require_few_enough(count)
        # Only the root's owner is of use: see `trees.differences`.
        extras = None
        if self._store.supports("modes"):
            extras = self._store.attributes(self._store.stat("")).extras
        return Node("directory", count, digest, Attributes(extras=extras)), made


def _require_few_enough(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise LimitError(f"a revision holds at most {MAX_ENTRIES:,} files and directories")
