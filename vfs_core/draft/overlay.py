"""`Overlay`: the copy-on-write view behind a draft."""

from __future__ import annotations

import heapq
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import chain, takewhile
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple, NoReturn, TypeVar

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
from vfs_core.entries import Attributes, Entry, Kind, Visibility, kind_of, mode_with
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
from vfs_core.operations import copies, files, spelling
from vfs_core.views.protocol import Intent, ViewProtocol, admit, quotas, require_readable

_Answer = TypeVar("_Answer", Entry, tuple[Entry, bytes], tuple[Entry, BinaryIO])


class Staged(NamedTuple):
    """A file, directory or link that is at its path only in the overlay."""

    entry: Entry
    #: As a write was given them. `None` for one that has only been moved, and so has the base's.
    attributes: Attributes | None = Attributes()
    content: Held | None = None
    target: str = ""
    #: The base's entry that has been moved here, whether or not it has been changed since.
    origin: Entry | None = None
    #: If the file is the base's with bytes added to it, how long the base's is.
    grown_from: int | None = None


class Overlay(ViewProtocol):
    """Stages every change instead of passing it on. Reads of other paths go to `base`.

    The base's views admit each change when it is staged, so the draft refuses what they would.
    """

    def __init__(self, base: Adapter) -> None:
        self.base = base
        self.lock = new_lock()
        self.concurrency = files.readers(base)
        self.reset()

    def reset(self) -> dict[str, Any]:
        """Drop every staged change. Return what `resume` needs to bring them back."""
        with self.lock:
            dropped = dict(vars(self))
            #: `None` where the base's entry has been removed.
            self.staged: dict[str, Staged | None] = {}
            #: What the base held when each path was first read or touched.
            self.seen: dict[str, Entry | None] = {}
            #: The first visibility seen. It is tracked separately, as an ACL change keeps the
            #: version.
            self.seen_visibility: dict[str, Visibility] = {}
            #: Every directory that was removed, even if it was then created again.
            self.removed_directories: set[str] = set()
            self._moved_away: set[str] = set()
            self._children: dict[str, set[str]] = {}
            self._growth: dict[object, tuple[int, int]] = {}
            self._spool = Spool()
            #: Replaced at every change, so that `write` can detect a race.
            self._change_token = object()
        return dropped

    def resume(self, dropped: dict[str, Any]) -> None:
        with self.lock:
            vars(self).update(dropped)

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
            raise self.link_met(nearest)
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
            raise self.link_met(path)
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
        if staged.content is not None:
            return staged.entry, staged.content.open()
        if staged.origin is None or staged.entry.kind == "directory":
            raise IsDirectoryError(path=path)
        entry, reader = self.base.open(staged.origin.path)
        return entry.at(path), reader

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
        return self.attributes(staged.entry).visibility or "private"

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        if (staged := self._lookup(entry.path)) is None:
            attributes = self.base.attributes(entry, with_acl)
            if with_acl and entry.kind == "file" and entry.mode is None:
                self.seen_visibility.setdefault(entry.path, attributes.visibility or "private")
            return attributes
        if staged.attributes is None:
            return self.base.attributes(staged.origin or entry, with_acl)
        # Where the store has modes, what replaces an entry keeps the extras that it is not given.
        under = staged.origin or (
            None if entry.path in self._moved_away else self.seen.get(entry.path)
        )
        if (
            staged.attributes.extras is None
            and under
            and under.kind == entry.kind
            and entry.mode is not None
        ):
            with suppress(*ABSENT):
                return staged.attributes._replace(extras=self.base.attributes(under).extras)
        return staged.attributes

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
            old = self.staged.get(path) or Staged(entry)
            is_public = mode is None and options.visibility == "public"
            inherited = old.attributes.extras if old.attributes and mode is not None else None
            attributes = Attributes(
                options.mode if mode is None else mode,
                options.modified_ns,
                options.content_type,
                "public" if is_public else None,
                inherited if options.extras is None else options.extras,
            )
            staged = Staged(
                entry, attributes, held, origin=old.origin if mode is not None else None
            )
            self._stage(path, found, staged, options.parent_mode)
        return entry

    def append(self, path: str, data: bytes) -> Entry | None:
        with self.lock:
            if (found := self._found(path)) is None or found.kind != "file":
                return None
            old = self.staged.get(path)
            entry, reader = self.open(path)
            is_the_bases = old is None or (old.origin is None and old.grown_from is not None)
            self.write(
                path, chain(files.stream(entry, reader), [data]), files.rewriting(self, entry)
            )
            staged = self.staged[path]
            assert staged is not None
            if is_the_bases:
                self.staged[path] = staged._replace(
                    grown_from=old.grown_from if old else entry.size
                )
        return staged.entry

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        with self.lock:
            if not copies.is_one_place(self.base, source, path):
                return False
            top = self.stat(source)
            is_respelling = spelling.is_respelling(self, source, path)
            if (found := None if is_respelling else self._found(path)) is not None:
                if not overwrite:
                    raise AlreadyExistsError(path=path)
                if "directory" in (top.kind, found.kind):
                    return False
            contents = copies.with_everything_below(self, top)
            moved = [(entry, paths.rebase(entry.path, source, path)) for entry in contents]
            for _, to in moved:
                paths.require_length(to)
            leaving = Intent(source, top if top.kind == "directory" else None, None)
            arriving = [Intent(to, None, entry.kind, quota_exempt=True) for entry, to in moved]
            self.admit([leaving, *arriving[1:], arriving[0]._replace(found=found)])
            if is_respelling and path not in self.staged:
                self.seen[path] = None
            for entry, to in moved:
                self._stage(to, found if to == path else None, self._moved(entry, to))
            for entry in reversed(contents):
                if entry.kind == "directory":
                    self.removed_directories.add(entry.path)
                self._stage(entry.path, entry, None)
        return True

    def _moved(self, entry: Entry, to: str) -> Staged:
        if (staged := self.staged.get(entry.path)) is None:
            target = self.base.read_link(entry.path) if entry.kind == "symlink" else ""
            origin = self.seen.setdefault(entry.path, entry) or entry
            self._moved_away.add(entry.path)
            return Staged(entry.at(to), None, target=target, origin=origin)
        # What was written over the base's file takes that file along, for its attributes.
        under = self.seen.get(entry.path)
        if staged.origin is None and under and under.kind == entry.kind and under.mode is not None:
            if under.path not in self._moved_away:
                self._moved_away.add(under.path)
                staged = staged._replace(origin=under)
        return staged._replace(entry=staged.entry.at(to), grown_from=None)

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
                self._stage(path, None, Staged(entry, Attributes(entry.mode)))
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
                return self._rewrite(path, mode=mode)
            return self.set_attributes(path, Attributes(mode))

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        with self.lock:
            found = self.stat(path)
            self.admit([Intent(path, found, found.kind)])
            old = self.staged.get(path) or Staged(
                found, target=self.read_link(path) if found.kind == "symlink" else ""
            )
            mode = found.mode if attributes.mode is None else attributes.mode
            extras = (
                old.attributes.extras
                if attributes.extras is None and old.attributes
                else attributes.extras
            )
            entry = _new_entry(path, found.kind, 0, mode)
            self._stage(
                path, found, old._replace(entry=entry, attributes=Attributes(mode, extras=extras))
            )

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        if self.supports("modes", path):
            return super().set_visibility(path, visibility)
        return self._rewrite(path, visibility=visibility)

    def _rewrite(self, path: str, **changes: Any) -> None:
        entry, reader = self.open(path)
        options = files.rewriting(self, entry)._replace(**changes)
        if "visibility" in changes and options.extras:
            options = options._replace(
                extras=tuple(e for e in options.extras if e[0] != "own:grants")
            )
        self.write(path, files.stream(entry, reader), options)

    def _stage(
        self, path: str, found: Entry | None, staged: Staged | None, parent_mode: int | None = None
    ) -> None:
        if staged is not None and found is None:
            missing = list(takewhile(self._is_missing, paths.ancestors(path)))
            for directory in reversed(missing):
                mode = mode_for(self, "directory", directory, parent_mode)
                self._put(
                    directory, Staged(_new_entry(directory, "directory", 0, mode), Attributes(mode))
                )
        self._put(path, staged)
        new = staged and staged.entry
        size, count = Intent(path, found, kind_of(new), new.size if new else 0).growth
        for quota in self.quotas(path):
            size_so_far, count_so_far = self._growth.get(quota, (0, 0))
            self._growth[quota] = size_so_far + size, count_so_far + count

    def _is_missing(self, directory: str) -> bool:
        if directory in self.staged:
            return self.staged[directory] is None
        if self._base_has_directory(directory):
            return False
        # On S3, a file can be looked up below another without an error.
        if (found := self._found(directory)) is not None and found.kind == "file":
            raise NotDirectoryError(path=directory)
        return found is None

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
        # Asking a store whether it enforces conditions may write to it, which a draft must not do.
        return self.base.supports(
            "write" if capability == "conditional_write" else capability, path
        )

    def signed_url(self, path: str, expires_in: timedelta) -> str:
        require_readable(self.base, path)
        raise UnsupportedError("a draft has no signed URLs; apply it first", path=path)

    def public_url(self, path: str) -> str:
        return self.base.public_url(path)

    def new_mode(self, kind: Kind, path: str) -> int:
        return self.base.new_mode(kind, path)

    def is_same_name(self, path: str, other: str) -> bool:
        return self.base.is_same_name(path, other)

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
            self._put(entry.path, Staged(entry, content=self._spool.hold([data])))


def _new_entry(
    path: str, kind: Kind, size: int, mode: int | None, content_type: str | None = None
) -> Entry:
    return Entry(path, kind, size, time.time(), "draft-" + os.urandom(8).hex(), mode, content_type)
