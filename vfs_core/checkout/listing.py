"""What a checkout's filesystem shows. Of a folder, only what has changed is listed again."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from vfs_core import paths
from vfs_core._support.changes import EVERYTHING, Mark
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import (
    WHOLE_TREE,
    Adapter,
    ScanOptions,
    find_unless_behind_link,
    scan_readable,
)
from vfs_core.checkout.sides import Side
from vfs_core.checkout.sweep import Sweep
from vfs_core.entries import Entry, kind_of
from vfs_core.errors import LimitError, VFSError
from vfs_core.operations import files

#: Past this many changed paths, one scan is faster than a look at each.
_MOST_LOOKS = 1000


class Listing:
    """The filesystem's `entries` as of the last `update`, and why each directory was `denied`."""

    def __init__(self, max_bytes: int | None) -> None:
        self._max_bytes = max_bytes
        self._mark: Mark | None = None
        self._sweep: Sweep | None = None
        self._size = 0
        #: The paths whose entries are not known to agree with the folder.
        self._doubted: set[str] = set()
        self.entries: dict[str, Entry] = {}
        self.denied: dict[str, str] = {}

    def update(self, source: Side) -> set[str]:
        """Return the paths that have changed in the filesystem since they were last seen.

        Raises:
            LimitError: The files are over `max_bytes`. The listing stops there.
        """
        mark, tops = source.store.changed_since(self._mark)
        if (sweep := None if mark else Sweep.of(source.store)) and self._sweep:
            tops = sweep.changed_since(self._sweep, self.entries)
        self.start_again()
        try:
            self._read(source, tops if len(tops) <= _MOST_LOOKS else EVERYTHING)
        except VFSError:
            if "" in tops:
                raise
            # A changed path can be gone or closed by now, and a whole scan allows for that.
            self._read(source, EVERYTHING)
        entries, seen = self.entries, source.seen
        doubted = [entries[path] for path in self._doubted if path in entries and path in seen]
        verdicts = in_parallel(
            lambda entry: source.has_changed(entry.path, entry),
            doubted,
            files.readers(source.store),
        )
        self._doubted = {e.path for e, differs in zip(doubted, verdicts, strict=True) if differs}
        self._doubted |= entries.keys() ^ seen.keys()
        self._mark, self._sweep = mark, sweep
        return set(self._doubted)

    def start_again(self) -> None:
        self._mark = self._sweep = None

    def _read(self, source: Side, tops: Collection[str]) -> None:
        self._forget(tops)
        entries, seen, settled, limit = self.entries, source.seen, source.settled, self._max_bytes
        for top in tops:
            for entry in self._entries_at(source.store, top):
                path, kind = entry.path, entry.kind
                if settled.get(path) == (kind, entry.version, entry.mode):
                    # Keeping one entry, not two, spares the garbage collector.
                    entry = entry if kind == "directory" else seen[path]
                elif kind == "other":
                    continue
                else:
                    self._doubted.add(path)
                entries[path] = entry
                self._size += entry.size
                if limit is not None and self._size > limit:
                    raise LimitError(f"too large to check out: the files are over {limit:,} bytes")

    def _forget(self, tops: Collection[str]) -> None:
        if "" in tops:
            self.entries, self.denied, self._doubted, self._size = {}, {}, set(), 0
            return
        gone = [top for top in tops if top in self.entries]
        if inside := tuple(f"{top}/" for top in gone if self.entries[top].kind == "directory"):
            gone += [path for path in self.entries if path.startswith(inside)]
        for path in gone:
            self._size -= self.entries.pop(path).size
            self.denied.pop(path, None)

    def _entries_at(self, store: Adapter, top: str) -> Iterator[Entry]:
        def deny(error: VFSError) -> None:
            self.denied[error.path or ""] = error.reason

        if not top:
            return scan_readable(store, "", WHOLE_TREE, deny)
        if kind_of(found := find_unless_behind_link(store, top)) != "directory":
            return iter([found] if found else [])
        # From its parent, since a mount point has a mode for `stat`, but not in a listing.
        options = ScanOptions(descend=lambda path: paths.is_within(path, top))
        around = scan_readable(store, paths.parent(top), options, deny)
        return (entry for entry in around if paths.is_within(entry.path, top))
