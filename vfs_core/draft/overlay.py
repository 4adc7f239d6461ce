"""`Overlay`: the copy-on-write view behind a draft."""

from __future__ import annotations

import heapq
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import takewhile
from operator import attrgetter
from typing import BinaryIO, NamedTuple, NoReturn, TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import new_lock
from vfs_core._support.readers import metered
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Capability,
    Content,
    LinkMet,
    Origin,
    ScanOptions,
    WriteOptions,
    chunks_of,
    find,
    mode_for,
    require_replaceable,
)
from vfs_core.draft.spool import Held, Spool
from vfs_core.entries import Entry, Kind, Visibility, kind_of, mode_with
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    UnsupportedError,
)
from vfs_core.operations import files
from vfs_core.views.protocol import Intent, ViewProtocol, admit, quotas, require_readable

_Answer = TypeVar("_Answer", Entry, tuple[Entry, bytes], tuple[Entry, BinaryIO])


class Staged(NamedTuple):
    """A file, directory or link that exists only in the overlay."""

    entry: Entry
    content: Held | None = None
    #: Used only if the base has no modes.
    visibility: Visibility | None = None
    target: str = ""


class Overlay(ViewProtocol):
    """Stages every change instead of passing it on. Reads of other paths go to `base`.

    The base's views admit each change when it is staged, so the draft refuses what they would.
    """

    def __init__(self, base: Adapter) -> None:
        self.base = base
        self.lock = new_lock()
        self.concurrency = files.readers(base)
        self.reset()

    def reset(self) -> None:
        with self.lock:
            #: `None` where the base's entry has been removed.
            self.staged: dict[str, Staged | None] = {}
            #: What the base held when each path was first read or touched.
            self.seen: dict[str, Entry | None] = {}
            #: The first visibility seen. It is tracked separately, as an ACL change keeps the
            #: version.
            self.seen_visibility: dict[str, Visibility] = {}
            #: Every directory that was removed, even if it was then created again.
            self.removed_directories: set[str] = set()
            self._children: dict[str, set[str]] = {}
            self._growth: dict[object, tuple[int, int]] = {}
            self._spool = Spool()
            #: Replaced at every change, so that `write` can detect a race.
            self._change_token = object()

    # Looking things up.

    def _lookup(self, path: str) -> Staged | None:
        """Return what is staged at `path`, or `None` if the base should be asked.

        Raise if the staged changes rule the path out, as when it or a parent was deleted.
        """
        with self.lock:
            if not self.staged:
                return None
            if staged := self.staged.get(path):
                return staged
            above = [each for each in paths.ancestors(path) if each in self.staged]
            # Find the topmost staged parent that is not a directory, since it blocks the path.
            nearest = next(
                (each for each in reversed(above) if not self._is_staged_directory(each)), path
            )
            if nearest not in self.staged and (not above or self._base_has_directory(above[0])):
                return None
            staged = self.staged.get(nearest)
        # A hidden path must be reported as denied rather than missing, so ask the base first.
        require_readable(self.base, path)
        if staged is None:
            raise NotFoundError(path=path)
        if staged.entry.kind == "symlink":
            raise LinkMet.at(nearest, staged.target)
        raise NotDirectoryError(path=path)

    def _is_staged_directory(self, path: str) -> bool:
        staged = self.staged[path]
        return staged is not None and staged.entry.kind == "directory"

    def _base_has_directory(self, path: str) -> bool:
        seen = self.seen.get(path)
        return seen is not None and seen.kind == "directory"

    def _lookup_unless_link(self, path: str) -> Staged | None:
        staged = self._lookup(path)
        if staged and staged.entry.kind == "symlink":
            raise LinkMet.at(path, staged.target)
        return staged

    def _from_base(self, path: str, ask: Callable[[], _Answer]) -> _Answer:
        """Call `ask`, and record the entry in `seen` if this is the first look at `path`."""
        try:
            answer = ask()
        except NotFoundError:
            self.seen.setdefault(path, None)
            raise
        self.seen.setdefault(path, answer if isinstance(answer, Entry) else answer[0])
        return answer

    def _found(self, path: str) -> Entry | None:
        """Return the entry at `path`, or `None`. Unlike `find`, raise if a parent is a file."""
        try:
            return self.stat(path)
        except NotFoundError:
            return None

    def stat(self, path: str) -> Entry:
        staged = self._lookup(path)
        return staged.entry if staged else self._from_base(path, lambda: self.base.stat(path))

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        if (staged := self._lookup_unless_link(path)) is None:
            return self._from_base(path, lambda: self.base.open(path))
        if staged.content is None:
            raise IsDirectoryError(path=path)
        return staged.entry, staged.content.open()

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        if self._lookup_unless_link(path) is None:
            return self._from_base(path, lambda: self.base.read(path, offset, length))
        return super().read(path, offset, length)

    def list(self, path: str) -> Iterable[Entry]:
        return self.scan(path, ScanOptions(recursive=False, everything=True))

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        top = self._lookup_unless_link(path)
        if top and top.entry.kind != "directory":
            raise NotDirectoryError(path=path)
        with self.lock:
            below = self.staged if options.recursive else self._children.get(path, ())
            staged = {p: self.staged[p] for p in below if p != path and paths.is_within(p, path)}
        if not staged and not top:
            return self.base.scan(path, options)

        def shows_through(directory: str) -> bool:
            if directory not in staged:
                return True
            own = staged[directory]
            is_directory = own is not None and own.entry.kind == "directory"
            return is_directory and self._base_has_directory(directory)

        def descend(directory: str) -> bool:
            return shows_through(directory) and (options.descend or bool)(directory)

        def from_base() -> Iterator[Entry]:
            if top is None or self._base_has_directory(path):
                entries = self.base.scan(path, options._replace(descend=descend))
                yield from (entry for entry in entries if entry.path not in staged)

        own = [each.entry for each in staged.values() if each and options.reaches(path, each.entry)]
        by_key = attrgetter("sort_key")
        return heapq.merge(sorted(own, key=by_key), from_base(), key=by_key)

    def get_visibility(self, path: str) -> Visibility:
        if (staged := self._lookup_unless_link(path)) is None:
            visibility = self.base.get_visibility(path)
            self.seen_visibility.setdefault(path, visibility)
            return visibility
        if staged.entry.mode is not None:
            return super().get_visibility(path)
        return staged.visibility or "private"

    def read_link(self, path: str) -> str:
        if (staged := self._lookup(path)) is None:
            return self.base.read_link(path)
        if staged.entry.kind != "symlink":
            raise InvalidPathError("not a symbolic link", path=path)
        return staged.target

    def link_met(self, path: str) -> LinkMet:
        return super().link_met(path) if self._lookup(path) else self.base.link_met(path)

    # Staging.

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        def check(size: int) -> None:
            self.admit([Intent.to_write(path, found, size, options)])

        self.admit([Intent(path, None, "file", quota_exempt=True)])
        token = self._change_token
        require_replaceable(self, path, found := self._found(path), options)
        if options.visibility == "public" and not self.supports("visibility", path):
            raise UnsupportedError("this store cannot make a file public", path=path)
        chunks = chunks_of(content)
        held = self._spool.hold(metered(chunks, check) if self.quotas(path) else chunks)
        with self.lock:
            # Check again only after a staged change. `apply` catches changes to the base.
            if self._change_token is not token:
                require_replaceable(self, path, found := self._found(path), options)
            check(held.size)
            mode = mode_for(
                self, "file", path, found.mode if found and options.mode is None else options.mode
            )
            if mode is not None:
                mode = mode_with(mode, options.visibility)
            entry = _new_entry(path, "file", held.size, mode, options.content_type)
            self._stage(path, found, Staged(entry, held, options.visibility), options.parent_mode)
        return entry

    def delete(self, path: str, if_version: str | None = None) -> None:
        with self.lock:
            found = self.stat(path)
            if found.kind == "directory":
                raise IsDirectoryError(path=path)
            self.admit([Intent(path, found, None)])
            if if_version not in (None, found.version):
                raise ConflictError(path=path)
            self._stage(path, found, None)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        with self.lock:
            self.admit([Intent(path, None, "directory")])
            if (found := self._found(path)) is None:
                entry = _new_entry(path, "directory", 0, mode_for(self, "directory", path, mode))
                self._stage(path, None, Staged(entry))
            elif found.kind == "symlink":
                raise self.link_met(path)
            elif found.kind != "directory":
                raise AlreadyExistsError(path=path)

    def remove_directory(self, path: str) -> None:
        with self.lock:
            self.admit([Intent(path, None, "directory")])
            if (found := self.stat(path)).kind != "directory":
                raise NotDirectoryError(path=path)
            if any(self.list(path)):
                raise NotEmptyError(path=path)
            try:
                self.admit([Intent(path, found, None)])
            except AccessDeniedError:
                # It holds something hidden, or is a mount point.
                raise NotEmptyError(path=path) from None
            self.removed_directories.add(path)
            self._stage(path, found, None)

    def make_link(self, path: str, target: str) -> Entry:
        with self.lock:
            self.admit([Intent(path, None, "symlink")])
            if not self.supports("links", path):
                return super().make_link(path, target)
            if self._found(path) is not None:
                raise AlreadyExistsError(path=path)
            entry = _new_entry(path, "symlink", 0, 0o777)
            self._stage(path, None, Staged(entry, target=target))
        return entry

    def set_mode(self, path: str, mode: int) -> None:
        with self.lock:
            if (found := self.stat(path)).kind != "directory":
                return self._rewrite(path, WriteOptions(mode=mode))
            self.admit([Intent(path, found, "directory")])
            return self._stage(path, found, Staged(_new_entry(path, "directory", 0, mode)))

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        if self.supports("modes", path):
            return super().set_visibility(path, visibility)
        return self._rewrite(path, WriteOptions(visibility=visibility))

    def _rewrite(self, path: str, options: WriteOptions) -> None:
        entry, reader = self.open(path)
        options = options._replace(if_version=entry.version, content_type=entry.content_type)
        self.write(path, files.stream(entry, reader), options)

    def _stage(
        self, path: str, found: Entry | None, staged: Staged | None, parent_mode: int | None = None
    ) -> None:
        if staged is not None and found is None:
            missing = list(takewhile(self._is_missing, paths.ancestors(path)))
            for directory in reversed(missing):
                mode = mode_for(self, "directory", directory, parent_mode)
                self._put(directory, Staged(_new_entry(directory, "directory", 0, mode)))
        self._put(path, staged)
        new = staged and staged.entry
        size, count = Intent(path, found, kind_of(new), new.size if new else 0).growth
        for quota in self.quotas(path):
            size_so_far, count_so_far = self._growth.get(quota, (0, 0))
            self._growth[quota] = size_so_far + size, count_so_far + count

    def _is_missing(self, directory: str) -> bool:
        if directory in self.staged:
            return self.staged[directory] is None
        return not self._base_has_directory(directory) and self._found(directory) is None

    def _put(self, path: str, staged: Staged | None) -> None:
        self._change_token = object()
        siblings = self._children.setdefault(paths.parent(path), set())
        was_never_there = self.seen.setdefault(path, None) is None and self.staged.get(path)
        if staged is None and was_never_there:
            del self.staged[path]
            siblings.discard(path)
        else:
            self.staged[path] = staged
            siblings.add(path)

    # Questions passed on to the base.

    def admit(self, intents: Sequence[Intent]) -> None:
        growth = dict(self._growth)
        # Add the growth staged by any draft that is stacked on this one.
        for quota, (size, count) in ((intents and intents[0].staged) or {}).items():
            own = growth.get(quota, (0, 0))
            growth[quota] = own[0] + size, own[1] + count
        admit(self.base, [i._replace(staged=growth) for i in intents] if growth else intents)

    def supports(self, capability: Capability, path: str = "") -> bool:
        if capability in ("signed_url", "implicit_directories"):
            return False
        return self.base.supports(capability, path)

    def signed_url(self, path: str, expires_in: timedelta) -> str:
        require_readable(self.base, path)
        raise UnsupportedError("a draft has no signed URLs; apply it first", path=path)

    def public_url(self, path: str) -> str:
        return self.base.public_url(path)

    def new_mode(self, kind: Kind, path: str) -> int:
        return self.base.new_mode(kind, path)

    def quotas(self, path: str) -> Sequence[object]:
        return quotas(self.base, path)

    def addresses(self, path: str) -> Sequence[str]:
        return self.base.addresses(path)

    def origin(self, path: str) -> Origin:
        require_readable(self.base, path)
        return Origin(self, path)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a draft cannot be pickled: the copy would be separate")


class HistoryOverlay(Overlay):
    """An overlay for the state, which copies a revision log before first adding to it.

    The base's later commits reuse the draft's segment numbers, so the two logs must not be merged.
    """

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        from vfs_core.history.revisions.log import DIRECTORY

        directory = paths.parent(path)
        with self.lock:
            if paths.name_of(directory) == DIRECTORY and directory not in self.staged:
                self._detach(directory)
        return super().write(path, content, options)

    def _detach(self, directory: str) -> None:
        """Copy the files of `directory` into the overlay, and stop showing the base's there."""
        while True:
            try:
                entries = self.base.scan(directory, ScanOptions(recursive=False))
                copies = [self.base.read(entry.path) for entry in entries if entry.kind == "file"]
                break
            except ABSENT:
                if find(self.base, directory) is None:
                    return
        self.seen[directory] = None
        self._put(directory, Staged(_new_entry(directory, "directory", 0, None)))
        for entry, data in copies:
            self._put(entry.path, Staged(entry, self._spool.hold([data])))


def _new_entry(
    path: str, kind: Kind, size: int, mode: int | None, content_type: str | None = None
) -> Entry:
    return Entry(path, kind, size, time.time(), "draft-" + os.urandom(8).hex(), mode, content_type)
