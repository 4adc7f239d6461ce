"""`Overlay`: the copy-on-write view behind a draft."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from itertools import filterfalse, takewhile
from typing import Any, TypeVar, cast

from vfs_core import metadata, paths
from vfs_core._support.concurrency import outcome_of
from vfs_core._support.readers import metered
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Content,
    LinkMet,
    ScanOptions,
    WriteOptions,
    chunks_of,
    find,
    mode_for,
    require_replaceable,
)
from vfs_core.draft.contents import Bytes, Extended, with_appended
from vfs_core.draft.layers import Layers
from vfs_core.draft.stage import Stage, Staged
from vfs_core.entries import Attributes, Entry, Extras, Kind, Visibility, kind_of, mode_with
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)
from vfs_core.operations import copies, files, spelling
from vfs_core.views.protocol import Intent

_STAGED_VERSION = "draft-"

_Result = TypeVar("_Result")
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _atomic(method: _Method) -> _Method:
    @wraps(method)
    def step(overlay: Overlay, *arguments: object, **named: object) -> object:
        return overlay.atomically(lambda: method(overlay, *arguments, **named))

    return cast(_Method, step)


class Overlay(Layers):
    """Stages every change instead of passing it on.

    The base's views admit each change when it is staged, so the draft refuses what they would.
    """

    def atomically(self, step: Callable[[], _Result]) -> _Result:
        """Run `step`, which stages one change. A saved draft may run it more than once."""
        with self.lock:
            return step()

    @contextmanager
    def standing_still(self) -> Iterator[None]:
        """Keep other threads from changing the stage."""
        with self.lock:
            yield

    def reset(self) -> Stage:
        """Drop every staged change, and return them."""
        with self.lock:
            dropped, self.stage = self.stage, Stage(self.base)
        return dropped

    # Files.

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        self.admit([Intent(path, None, "file", quota_exempt=True)])
        token, found = self.stage.token, self._about_to_replace(path)

        def check(size: int) -> None:
            self.admit([Intent.to_write(path, found, size, options)])

        def stage_it() -> Entry:
            nonlocal found
            # Check again only after a staged change. `apply` catches changes to the base.
            if self.stage.token is not token:
                require_replaceable(self, path, found := self._found(path), options)
            check(held.size)
            staged = self._written(path, found, held, options)
            self._stage(path, found, staged, options.parent_mode)
            return staged.entry

        require_replaceable(self, path, found, options)
        if options.visibility and not self.supports("visibility", path):
            if options.visibility == "public":
                raise UnsupportedError("this store cannot make a file public", path=path)
            if self.supports("modes", path):
                raise UnsupportedError("this store has no visibility", path=path)
        chunks = chunks_of(content)
        held = self.stage.spool.hold(metered(chunks, check) if self.quotas(path) else chunks)
        return self.atomically(stage_it)

    def _about_to_replace(self, path: str) -> Entry | None:
        """As `_found`, but also keep the bytes of the base's file, which a merge starts from."""
        from vfs_core.operations.merge import MAX_MERGE_BYTES

        stage = self.stage
        seen = stage.seen.get(path)
        is_wanted = seen is None or (seen.kind == "file" and seen.size <= MAX_MERGE_BYTES)
        was_removed = seen is not None and stage.staged.get(path, seen) is None
        if is_wanted and (was_removed or self._shows(path)) and stage.spelled(path) == path:
            # Opening it takes the place of a `stat`. If that fails, the `stat` says why.
            with suppress(VFSError, LinkMet):
                try:
                    entry, reader = self._from_base(path, lambda: self.base.open(path))
                except NotFoundError:
                    return self._found(path) if was_removed else None
                with reader:
                    if entry == stage.seen.get(path) and entry.size <= MAX_MERGE_BYTES:
                        original = stage.spool.hold(files.stream(entry, reader))
                        with self.lock:
                            if entry == stage.seen.get(path):
                                stage.originals[path] = original
                if not was_removed:
                    return entry
        return self._found(path)

    def _written(
        self, path: str, found: Entry | None, held: Bytes, options: WriteOptions
    ) -> Staged:
        attributes = Attributes(
            options.mode, options.modified_ns, options.content_type, None, options.extras
        )
        mode = mode_for(
            self, "file", path, found.mode if found and options.mode is None else options.mode
        )
        origin = None
        if mode is None:
            if options.visibility == "public":
                attributes = attributes._replace(visibility="public")
        else:
            mode = mode_with(mode, options.visibility)
            attributes = attributes._replace(mode=mode)
            if found is not None:
                old = self._as_staged(found)
                origin = old.origin
                if options.extras is None and old.attributes is not None:
                    attributes = attributes._replace(extras=old.attributes.extras)
        if options.metadata or (mode is not None and found and metadata.only(found.extras)):
            kept = self.attributes(found).extras if found and mode is not None else ()
            attributes = attributes._replace(extras=options.extras_over(kept))
        entry = _new_entry(path, "file", held.size, mode, options.content_type, attributes.extras)
        return Staged(entry, attributes, held, origin=origin)

    @_atomic
    def append(self, path: str, data: bytes) -> Entry | None:
        if (found := self._found(path)) is None or found.kind != "file":
            return None
        old = self._lookup(path)
        if old is not None and old.content is None:
            return None
        self.admit([Intent(path, found, "file", found.size + len(data))])
        content, spool = old and old.content, self.stage.spool
        if content is None:
            # Only the added bytes are held, since the base's file may be a huge log.
            content = Extended(self.base, found, with_appended(None, data, spool))
        elif isinstance(content, Extended):
            content = content._replace(added=with_appended(content.added, data, spool))
        else:
            content = with_appended(content, data, spool)
        staged = self._written(path, found, content, files.rewriting(self, found))
        self._stage(path, found, staged)
        return staged.entry

    @_atomic
    def delete(self, path: str, if_version: str | None = None) -> None:
        self._delete(path, self.stat(path), if_version)

    @_atomic
    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        def delete(entry: Entry) -> None:
            # A listing of the base counts as the look at a file. `apply` catches a later change.
            is_listed = entry.mtime is not None and entry.version != ""
            is_current = is_listed and not entry.version.startswith(_STAGED_VERSION)
            found = entry if is_current and self._shows(entry.path) else self.stat(entry.path)
            self._delete(entry.path, found, entry.version or None)

        return tuple(map(outcome_of(delete), entries))

    def _delete(self, path: str, found: Entry, if_version: str | None) -> None:
        if found.kind == "directory":
            raise IsDirectoryError(path=path)
        self.admit([Intent(path, found, None)])
        if if_version not in (None, found.version):
            raise ConflictError(path=path)
        self._stage(path, found, None)

    # Moving.

    @_atomic
    def move(self, source: str, path: str, overwrite: bool) -> bool:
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
        goals = [paths.rebase(entry.path, source, path) for entry in contents]
        for goal in goals:
            paths.require_length(goal)
        leaving = Intent(source, top if top.kind == "directory" else None, None)
        arriving = [
            Intent(goal, found, entry.kind, quota_exempt=True)
            for entry, goal in zip(contents, goals, strict=True)
        ]
        self.admit([leaving, *arriving])
        moved = [self._self_contained(self._as_staged(entry)) for entry in contents]
        self._make_parents(path, None)
        # They leave first, since the new path may be another spelling of the old one.
        for entry in reversed(contents):
            self._stage(entry.path, entry, None)
        for staged, goal in zip(moved, goals, strict=True):
            self._stage(goal, found, staged)
        return True

    def _self_contained(self, staged: Staged) -> Staged:
        """Copy in the base's part of an extended file, which is about to leave its path."""
        if not isinstance(staged.content, Extended):
            return staged
        chunks = files.stream(staged.entry, staged.content.open())
        return staged._replace(content=self.stage.spool.hold(chunks))

    def _as_staged(self, entry: Entry) -> Staged:
        """Return what is staged for `entry`, or else stand in for the base's entry."""
        stage = self.stage
        key = stage.spelled(entry.path)
        if staged := stage.staged.get(key):
            return staged
        target = self.base.read_link(key) if entry.kind == "symlink" else ""
        entry = entry if entry.path == key else entry.at(key)
        return Staged(entry, None, target=target, origin=stage.seen.setdefault(key, entry) or entry)

    # Directories, links and attributes.

    @_atomic
    def make_directory(self, path: str, mode: int | None = None) -> None:
        self.admit([Intent(path, None, "directory")])
        if (found := self._found(path)) is None:
            entry = _new_entry(path, "directory", 0, mode_for(self, "directory", path, mode))
            self._stage(path, None, Staged(entry, Attributes(entry.mode)))
        elif found.kind == "symlink":
            raise self.link_met(path)
        elif found.kind != "directory":
            raise AlreadyExistsError(path=path)

    @_atomic
    def remove_directory(self, path: str) -> None:
        self._remove_directory(path, None)

    @_atomic
    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        wanted = {entry.path for entry in entries}
        emptied: dict[str, Entry] = {}
        parents = set(map(paths.parent, wanted))
        for top in wanted & parents:
            if paths.parent(top) not in wanted:
                emptied |= self._if_all_wanted(top, wanted)
        errors: dict[str, VFSError | None] = {}
        for path in sorted(wanted, reverse=True):
            errors[path] = outcome_of(self._remove_directory)(path, emptied.get(path))
            for above in paths.ancestors(path) if errors[path] else ():
                emptied.pop(above, None)
        return [errors[entry.path] for entry in entries]

    def _if_all_wanted(self, top: str, wanted: set[str]) -> dict[str, Entry]:
        """Return what is below `top` if that is only `wanted` directories. It takes one scan."""
        found = {}
        try:
            for entry in self.scan(top, ScanOptions(everything=True)):
                if entry.kind != "directory" or entry.path not in wanted:
                    return {}
                found[entry.path] = entry
        except (VFSError, LinkMet):
            return {}
        return found

    def _remove_directory(self, path: str, found: Entry | None) -> None:
        """`found` is its entry, if it is known to be empty."""
        self.admit([Intent(path, None, "directory")])
        if found is None:
            if (found := self.stat(path)).kind != "directory":
                raise NotDirectoryError(path=path)
            if any(self.list(path)):
                raise NotEmptyError(path=path)
        try:
            self.admit([Intent(path, found, None)])
        except AccessDeniedError:
            # It holds something hidden, or is a mount point.
            raise NotEmptyError(path=path) from None
        self._stage(path, found, None)

    @_atomic
    def make_link(self, path: str, target: str) -> Entry:
        self.admit([Intent(path, None, "symlink")])
        if not self.supports("links", path):
            return super().make_link(path, target)
        if self._found(path) is not None:
            raise AlreadyExistsError(path=path)
        entry = _new_entry(path, "symlink", 0, 0o777)
        self._stage(path, None, Staged(entry, target=target))
        return entry

    @_atomic
    def set_mode(self, path: str, mode: int) -> None:
        if self.stat(path).kind == "directory":
            self.set_attributes(path, Attributes(mode))
        else:
            self._rewrite(path, mode=mode)

    @_atomic
    def set_attributes(self, path: str, attributes: Attributes) -> None:
        found = self.stat(path)
        self.admit([Intent(path, found, found.kind)])
        old = self._as_staged(found)
        mode = found.mode if attributes.mode is None else attributes.mode
        extras = attributes.extras
        if extras is None and old.attributes is not None:
            extras = old.attributes.extras
        entry, given = _new_entry(path, found.kind, 0, mode), Attributes(mode, extras=extras)
        self._stage(path, found, old._replace(entry=entry, attributes=given))

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        if self.supports("modes", path):
            return super().set_visibility(path, visibility)
        return self._rewrite(path, visibility=visibility)

    @_atomic
    def _rewrite(self, path: str, **changes: Any) -> None:
        """Stage a copy of a file, with its own time and with `changes` to who can read it."""
        entry, reader = self.open(path)
        kept = self.attributes(entry)
        if "visibility" in changes and kept.extras:
            kept = kept._replace(extras=tuple(e for e in kept.extras if e[0] != "own:grants"))
        options = WriteOptions(if_version=entry.version).giving(kept._replace(**changes))
        self.write(path, files.stream(entry, reader), options)

    # Staging.

    def _found(self, path: str) -> Entry | None:
        """Return the entry at `path`, or `None`. Unlike `find`, raise if a parent is a file."""
        try:
            return self.stat(path)
        except NotFoundError:
            return None

    def _stage(
        self, path: str, found: Entry | None, staged: Staged | None, parent_mode: int | None = None
    ) -> None:
        stage = self.stage
        if staged is not None and found is None:
            self._make_parents(path, parent_mode)
        path = stage.spelled(path)
        if found is not None and path not in stage.staged:
            stage.seen.setdefault(path, found if found.path == path else found.at(path))
        if staged is not None and staged.entry.path != path:
            staged = staged._replace(entry=staged.entry.at(path))
        if staged is None and kind_of(found) == "directory":
            stage.removed_directories.add(path)
        stage.put(path, staged)
        stage.count(path, found, staged)

    def _make_parents(self, path: str, mode: int | None) -> None:
        for missing in reversed(list(takewhile(self._is_missing, paths.ancestors(path)))):
            directory = self.stage.spelled(missing)
            entry = _new_entry(
                directory, "directory", 0, mode_for(self, "directory", missing, mode)
            )
            self.stage.put(directory, Staged(entry, Attributes(entry.mode)))

    def _is_missing(self, directory: str) -> bool:
        is_unknown = self.stage.key(directory) is None
        if is_unknown and self.stage.base_has_directory(directory) and self._shows(directory):
            return False
        # On S3, a file can be looked up below another without an error.
        if kind_of(found := self._found(directory)) == "file":
            raise NotDirectoryError(path=directory)
        return found is None

    def _shows(self, path: str) -> bool:
        """Whether the base's `path` shows through the staged changes."""
        try:
            return self._lookup(path) is None
        except ABSENT:
            return False


class HistoryOverlay(Overlay):
    """An overlay for the state, which copies a revision log before first adding to it.

    The base's later commits reuse the draft's segment numbers, so the two logs must not be merged.
    Its later recordings reuse the numbers of the draft's undo records in the same way.
    """

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        from vfs_core.history.undo.records import FIRST, part_path

        stage = self.stage

        def is_eclipsed(entry: Entry) -> bool:
            step = part_path(entry.name, FIRST)
            if not entry.path.endswith(f"{paths.parent(step)}/{entry.name}"):
                return False
            step = paths.join(paths.parent(entry.path), paths.name_of(step))
            is_own = stage.staged.get(step) is not None and stage.seen.get(step) is None
            return is_own and entry.path not in stage.staged

        return filterfalse(is_eclipsed, super().scan(path, options))

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        from vfs_core.history.revisions.log import DIRECTORY

        directory = paths.parent(path)
        with self.lock:
            if paths.name_of(directory) == DIRECTORY and directory not in self.stage.staged:
                self._detach(directory)
        return super().write(path, content, options)

    def _about_to_replace(self, path: str) -> Entry | None:
        return self._found(path)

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
        self.stage.seen[directory] = None
        self.stage.put(directory, Staged(_new_entry(directory, "directory", 0, None)))
        for entry, data in copies:
            self.stage.put(entry.path, Staged(entry, content=self.stage.spool.hold([data])))


def _new_entry(
    path: str,
    kind: Kind,
    size: int,
    mode: int | None,
    content_type: str | None = None,
    extras: Extras | None = None,
) -> Entry:
    version = _STAGED_VERSION + os.urandom(8).hex()
    return Entry(path, kind, size, time.time(), version, mode, content_type, extras or ())
