"""`Scanner`: what a search or an indexer needs to go through the same files again and again."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from vfs_core._support import arguments
from vfs_core._support.changes import Changes, Mark
from vfs_core._support.concurrency import in_parallel, outcome_of
from vfs_core.adapter import Adapter
from vfs_core.adapters.local import LocalAdapter
from vfs_core.adapters.local.reader import read as read_from_disk
from vfs_core.adapters.local.root import Root
from vfs_core.adapters.local.stamps import Stamps
from vfs_core.entries import Entry
from vfs_core.errors import ConfigError, VFSError
from vfs_core.filesystem import Filesystem
from vfs_core.paths import MAX_PATH_BYTES, PathLike, normalize
from vfs_core.views.base import _READING, View
from vfs_core.views.guard import Guard
from vfs_core.views.protocol import is_view
from vfs_core.views.router import Router

if TYPE_CHECKING:
    from vfs_core.history.revisions.unchanged import UnchangedFiles

# Only there is it known which disks keep exact times.
_HAS_STAMPS = sys.platform == "linux"


class Scanner:
    """Reads many files of `fs` quickly, and tells which have changed. Every view still applies.

    Make one for each pass over the files, and use it from one thread.

    Example:
        >>> entries = fs.write_many({"a.txt": "one", "b.txt": "two"})
        >>> list(Scanner(fs).read(entries))
        [b'one', b'two']
    """

    def __init__(self, fs: Filesystem) -> None:
        if not isinstance(fs, Filesystem):
            raise ConfigError("Scanner takes a Filesystem")
        self._fs = fs
        self._files = fs._stack.files
        self._trusted_devices: dict[int, bool] = {}
        self._unchanged: UnchangedFiles | None = None

    @cached_property
    def _may_skip_reads(self) -> bool:
        """Whether a listed version is enough to tell what reading a file would give."""
        return not _has_reading_rule(self._files)

    def read(
        self, entries: Sequence[Entry], *, length: int | None = None
    ) -> Generator[bytes | VFSError, None, None]:
        """Yield the bytes of each file in `entries`, or its first `length`, or the error for it.

        An entry with a `version` gives that version or a `ConflictError`. On a remote store, files
        are read concurrently, and those that a commit has stored come from the history's packs,
        hundreds to a request.
        """
        arguments.optional_count("length", length)

        @outcome_of
        def read(entry: Entry) -> bytes:
            return self._fs.read(entry.path, length=length, if_version=entry.version or None)

        if self._files.supports("remote"):
            yield from self._read_remote(entries, length, read)
            return
        listed = [entry._path for entry in entries]
        found = _on_disk(self._files, listed) if _are_plain(listed) else None
        if found is None:
            yield from map(read, entries)
            return
        root = found[0]
        for entry, path in zip(entries, found[1], strict=True):
            try:
                data = None if entry.version else read_from_disk(root, path, 0, length)[1]
            except OSError:
                data = None  # The views follow a link, and put an error in their own terms.
            yield read(entry) if data is None else data

    def _read_remote(
        self,
        entries: Sequence[Entry],
        length: int | None,
        read: Callable[[Entry], bytes | VFSError],
    ) -> Generator[bytes | VFSError, None, None]:
        from vfs_core.history.revisions.unchanged import UnchangedFiles

        stack, workers = self._fs._stack, self._files.concurrency
        if stack.state is None or stack.supplier is not None or not self._may_skip_reads:
            yield from in_parallel(read, entries, workers)
            return
        self._unchanged = self._unchanged or UnchangedFiles(self._files, stack.history().revisions)
        yield from self._unchanged.read(entries, length, read)

    def stamps(self, paths: Iterable[PathLike]) -> Callable[[float], Sequence[Hashable]] | None:
        """Return a function that gives a stamp for each distinct path, at the cost of a `stat`.

        A stamp changes with a file's bytes, and with the names in a directory. The function takes
        the Unix time at which you began to read them, and gives `None` for a path that may have
        changed since then, or that is missing or a link. Keep it, and call it from any thread.
        To notice that a directory above a file has been replaced by a link, include it in `paths`.

        Returns:
            The function. Or `None` unless all of `paths` are visible, and in one folder on Linux.
        """
        found = _on_disk(self._files, arguments.path_list(paths)) if _HAS_STAMPS else None
        return found and Stamps(*found, self._trusted_devices)

    def changed_since(self, mark: Mark | None) -> Changes:
        """Return a new `mark`, and the `paths` at and below which things may differ from `mark`.

        It covers the directories that have been listed since the first call. Without `watch=True`
        the mark is `None`, and the paths are the root.
        """
        return self._files.changed_since(mark)


def _are_plain(paths: list[str]) -> bool:
    """Whether all of `paths` are valid and normalised."""
    joined = f"/{'/'.join(paths)}/"
    if joined.isascii() and "//" not in joined and "/." not in joined and "\0" not in joined:
        return max(map(len, paths)) <= MAX_PATH_BYTES
    with suppress(VFSError):
        return list(map(normalize, paths)) == paths and all(paths)
    return False


def _has_reading_rule(store: Adapter) -> bool:
    """Whether a view, such as a user's own, may refuse or alter a file that it has listed."""
    from vfs_core.draft.layers import Layers
    from vfs_core.history.undo.recorder import Recorder

    if isinstance(store, Router):
        return any(_has_reading_rule(route.adapter) for route in store._routes)
    if isinstance(store, Layers):
        return _has_reading_rule(store.base)
    if not isinstance(store, View):
        return is_view(store)
    kind = type(store)
    overrides = any(getattr(kind, name) is not getattr(View, name) for name in _READING)
    return (overrides and kind not in (Guard, Recorder)) or _has_reading_rule(store.inner)


def _on_disk(store: Adapter, paths: list[str]) -> tuple[Root, list[str]] | None:
    """Return the folder that holds `paths` and their paths in it, if no view alters any of them."""
    while type(store) is not LocalAdapter:
        if type(store) is Router:
            routes = {store._route(path) for path in paths}
            if len(routes) != 1 or store._fixed.intersection(paths) - {
                (route := routes.pop()).point
            }:
                return None
            store, paths = route.adapter, list(map(route.inward, paths))
        elif type(store) is Guard:
            try:
                for path in store._hidden.suspects(paths):
                    store.check_read(path)
            except VFSError:
                return None
            store = store.inner
        elif isinstance(store, View) and store._shows_inner:
            store = store.inner
        else:
            return None
    return store._root, paths
