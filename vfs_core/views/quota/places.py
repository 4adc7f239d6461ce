"""`Places`: what is at the path of a new file, and which of its parents are missing."""

from __future__ import annotations

import time
from itertools import islice, takewhile
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import Lock
from vfs_core.adapter import Adapter, ScanOptions, find, require_no_clash
from vfs_core.entries import Kind
from vfs_core.errors import NotDirectoryError, NotFoundError
from vfs_core.views.protocol import require_readable

#: A process that has written `_BUSY` files in quick succession reuses a listing for this long.
_REUSE_SECONDS = 3.0
_BUSY = 4
#: Fewer entries than S3 sends in one page.
_LISTED = 900


class Destination(NamedTuple):
    """Whether a file may be at a path already, and the directories that writing it would create."""

    is_taken: bool
    missing: tuple[str, ...] = ()


class _Listing(NamedTuple):
    """The sort keys in one directory that are greater than `after`, up to `last` if it is set."""

    keys: set[str]
    after: str = ""
    last: str | None = None

    def covers(self, path: str) -> bool:
        return self.after < path and (self.last is None or path + "/" <= self.last)


def missing_parents(store: Adapter, path: str) -> tuple[str, ...]:
    return tuple(takewhile(lambda parent: find(store, parent) is None, paths.ancestors(path)))


class Places:
    """Looks up new files' paths. On S3 it refuses a file below a file or with a directory's name.

    There one listing of the parent answers both questions, and a busy process shares it between
    the files that it writes. Thread-safe.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._listings: dict[str, _Listing] = {}
        self._streak = 0
        self._last_used = self._cleared_at = float("-inf")

    def look(self, store: Adapter, path: str, in_batch: bool = False) -> Destination:
        if not store.supports("implicit_directories", path):
            if find(store, path) is not None:
                return Destination(True)
            return Destination(False, missing_parents(store, path))
        require_readable(store, path)
        with self._lock:
            now = time.monotonic()
            self._streak = 1 + self._streak * (now - self._last_used < _REUSE_SECONDS)
            self._last_used = now
            if now - self._cleared_at > _REUSE_SECONDS or not (in_batch or self._streak > _BUSY):
                self.forget()
        try:
            kind, missing = self._find(store, path)
        except NotDirectoryError:
            kind, missing = "directory", ()
        if kind == "directory":
            # Refuse only on what the store holds now, and list afresh if that has changed.
            self.forget()
            require_no_clash(store, [path])
            return Destination(True, missing_parents(store, path))
        return Destination(kind is not None, missing)

    def note(self, path: str, kind: Kind, place: Destination) -> None:
        """Add an entry that has been made, and its new parents, to the remembered listings."""
        with self._lock:
            if self._listings:
                for directory in place.missing:
                    self._listings.setdefault(directory, _Listing(set()))
                keys = [path + "/" * (kind == "directory"), *(p + "/" for p in place.missing)]
                for key in keys:
                    if listing := self._listings.get(paths.parent(key.rstrip("/"))):
                        listing.keys.add(key)

    def forget(self) -> None:
        with self._lock:
            self._listings, self._cleared_at = {}, time.monotonic()

    def _find(self, store: Adapter, path: str) -> tuple[Kind | None, tuple[str, ...]]:
        """Return the kind at `path` and its missing parents, or raise `NotDirectoryError`."""
        parent, listings = paths.parent(path), self._listings
        # A remembered listing further up can show that the parent is missing, or below a file.
        for above in paths.ancestors(path):
            if above in listings:
                break
            known = listings.get(paths.parent(above))
            if known and known.covers(above) and above + "/" not in known.keys:
                return self._below_missing(store, parent)
        listing = listings.get(parent)
        if listing is None or not listing.covers(path):
            try:
                listing = listings[parent] = _list_from(store, path, listing is not None)
            except NotFoundError:
                return self._below_missing(store, parent)
        if not listing.covers(path) or path + "/" in listing.keys:
            return "directory", ()
        return "file" if path in listing.keys else None, ()

    def _below_missing(self, store: Adapter, parent: str) -> tuple[None, tuple[str, ...]]:
        kind, missing = self._find(store, parent) if parent else (None, ())
        if kind is not None:
            raise NotDirectoryError(path=parent)
        return None, (parent, *missing)


def _list_from(store: Adapter, path: str, is_large: bool) -> _Listing:
    """List the parent of `path`: whole if one page holds it, or else from just before `path`."""
    after = path[:-1] if is_large else ""
    options = ScanOptions(recursive=False, after=after or None, details=False)
    keys = [each.sort_key for each in islice(store.scan(paths.parent(path), options), _LISTED)]
    listing = _Listing(set(keys), after, keys[-1] if len(keys) == _LISTED else None)
    return listing if is_large or listing.covers(path) else _list_from(store, path, True)
