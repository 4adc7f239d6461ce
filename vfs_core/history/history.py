"""`History`: the revisions, the undo records and the private files of one filesystem."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple, Protocol

from vfs_core import paths
from vfs_core.adapter import PLAIN_WRITE, Adapter, Content, WriteOptions
from vfs_core.entries import Entry
from vfs_core.errors import VFSError
from vfs_core.history.cache import Cache
from vfs_core.operations.apply import apply
from vfs_core.operations.edits import Edit
from vfs_core.views.base import View
from vfs_core.views.router import Route, Router

if TYPE_CHECKING:
    from vfs_core.history.revisions.store import RevisionStore
    from vfs_core.history.revisions.timeline import Timeline
    from vfs_core.history.undo.log import UndoLog

SCOPES, PRIVATE = "scopes", "private"
#: The private directory that holds copies of files under their own paths. So a view hides paths
#: there too, and `purge` erases them.
BACKUPS = "fsspec"
_SWEEP_EVERY_SECONDS = 600.0


class Supplier(Protocol):
    """The revisions of a store that keeps its own, as git does, seen from one view."""

    def timeline(self) -> Timeline: ...

    def scoped(self, directory: str) -> Supplier:
        """Return the revisions of `directory`."""

    def drafted(self, state: Adapter) -> Supplier:
        """Return the revisions of a draft, which keeps its commits and tags in `state`."""

    def verify(self) -> None:
        """Read every object of the revisions, and raise `CorruptError` if one is damaged."""

    def purge(self, path: str) -> None:
        """Erase what can be erased of the past of `path`. Raise `IncompleteError` for the rest."""

    def push(self, tags: Sequence[str]) -> None: ...
    def pull(self, author: str | None) -> None: ...


class History(NamedTuple):
    """One history, seen through the views of one filesystem. Its parts are imported on first use.

    Attributes:
        state: The directory that it is kept in.
        cache: What this process has read from it.
        undo_ttl: How long undo records are kept.
        supplier: The revisions, if the store keeps them. The log in `state` then has none.
    """

    state: Adapter
    cache: Cache
    undo_ttl: timedelta
    supplier: Supplier | None = None

    def timeline(self) -> Timeline:
        if self.supplier is not None:
            return self.supplier.timeline()
        from vfs_core.history.revisions.logged import LogTimeline

        return LogTimeline(self.revisions)

    @property
    def revisions(self) -> RevisionStore:
        from vfs_core.history.revisions.store import RevisionStore

        return RevisionStore(self.state, self.cache)

    @property
    def undo(self) -> UndoLog:
        from vfs_core.history.undo.log import UndoLog

        return UndoLog(self.revisions, self.undo_ttl)

    def private(self, name: str, ttl: timedelta | None = None) -> Adapter:
        """Return the directory of a program's own files. With `ttl`, old ones are deleted."""
        files = Router([Route("", self.state, f"{PRIVATE}/{hashed_name(name)}")])
        return files if ttl is None else _Expiring(files, ttl, self.cache, f"{PRIVATE}/{name}")

    def scope(self, directory: str) -> History:
        """Return the history of the scope `directory`."""
        # One level per name, so that `scoped("a/b")` and `scoped("a").scoped("b")` share a history.
        return self.within(
            "/".join(f"{SCOPES}/{hashed_name(name)}" for name in directory.split("/"))
        )

    def within(self, home: str) -> History:
        return History(Router([Route("", self.state, home)]), Cache(), self.undo_ttl)


def hashed_name(name: str) -> str:
    """Return a directory name for `name` that is unique even on a store that ignores case."""
    import hashlib

    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:32]


class _Expiring(View, fast_reads=True, fast_deletes=True):
    """Now and then, a write deletes the files that were last written over `ttl` before it."""

    def __init__(self, inner: Adapter, ttl: timedelta, cache: Cache, name: str) -> None:
        super().__init__(inner)
        self._seconds = ttl.total_seconds()
        self._cache = cache
        self._name = name

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        try:
            return self.inner.write(path, content, options)
        finally:
            # Also after a failure, since old files may be what fills the quota or the disk.
            if (now := time.monotonic()) >= self._cache.due.get(self._name, 0.0):
                self._cache.due[self._name] = now + min(self._seconds, _SWEEP_EVERY_SECONDS)
                with suppress(VFSError):
                    self._delete_old_files(but=path)

    def _delete_old_files(self, but: str) -> None:
        entries = list(self.inner.scan(""))
        # Prefer the store's time for this write, which is from the same clock as the others.
        now = next((entry.mtime for entry in entries if entry.path == but), None) or time.time()
        files = (entry for entry in entries if entry.kind != "directory")
        old = [entry for entry in files if (entry.mtime or now) < now - self._seconds]
        emptied = paths.all_ancestors(entry.path for entry in old)
        apply(self.inner, map(Edit.removing, [*old, *(e for e in entries if e.path in emptied)]))
