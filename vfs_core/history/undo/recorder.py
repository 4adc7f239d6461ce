"""`Recorder`: the view behind `Filesystem.recording`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from vfs_core import paths
from vfs_core._support.changes import Changes, Mark
from vfs_core._support.concurrency import attempts, outcome_of
from vfs_core.adapter import (
    PLAIN_WRITE,
    Content,
    Write,
    WriteOptions,
    expecting,
    find,
    mode_for,
    require_replaceable,
)
from vfs_core.entries import Attributes, Entry, Visibility, mode_with
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    NotDirectoryError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)
from vfs_core.history.undo import appending, moving
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.steps import Steps, new_directory, or_raise
from vfs_core.operations import files, steady
from vfs_core.operations.content import ContentHasher, content_id
from vfs_core.operations.edits import Edit, Node
from vfs_core.operations.merge import MAX_MERGE_BYTES
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, admit


class Recorder(View, fast_reads=True):
    """Writes each change to the journal before making it, so that it can be undone."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal.files)
        self._journal = journal
        self._steps = Steps(journal)
        self._saver = self._steps.saver
        #: A directory is often looked for just before it is made, and on S3 that is two requests.
        self._last_missing: str | None = None

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        entry, data = self.inner.read(path, offset, length)
        self._saver.note_read(entry, data)
        return entry, data

    def stat(self, path: str) -> Entry:
        try:
            return self.inner.stat(path)
        except NotFoundError:
            self._last_missing = path
            raise

    def changed_since(self, mark: Mark | None) -> Changes:
        return self.inner.changed_since(mark)

    def admit(self, intents: Sequence[Intent]) -> None:
        admit(self.inner, intents)
        replaced = [each.found for each in intents if each.found is not None]
        for entry in replaced:
            if entry.kind == "other":
                reason = "this could not be saved for undo"
                raise UnsupportedError(reason, path=entry.path, about_history=True)
        if replaced:
            largest = max(replaced, key=lambda entry: entry.size)
            self._journal.require_room(sum(entry.size for entry in replaced), largest.path)

    # Writing.

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        if not isinstance(content, bytes):
            return self._write_stream(path, content, options)
        return or_raise(self.write_many([Write(path, content, options)])[0])

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        outcomes: dict[int, Entry | VFSError] = {}
        waiting = list(range(len(writes)))
        with self._steps.changing():
            for _ in attempts(files.CONTENTION_SECONDS):
                tried = self._try_writes([writes[index] for index in waiting])
                outcomes.update(zip(waiting, tried, strict=True))
                # Retry unconditional writes whose file changed between being saved and written.
                waiting = [
                    index
                    for index in waiting
                    if isinstance(outcomes[index], ConflictError | AlreadyExistsError)
                    and not writes[index].options.is_conditional
                ]
                if not waiting:
                    break
        return [outcomes[index] for index in range(len(writes))]

    def _try_writes(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        def save(write: Write) -> Edit:
            return self._save_for_write(write.path, len(write.data), write.options)

        def land(ready: Sequence[tuple[Write, Edit]]) -> Sequence[Entry | VFSError]:
            edits, conditional = [], []
            for (path, data, options), saved in ready:
                edits.append(self._with_result(saved, content_id(data), len(data), options))
                self._saver.keep_result(saved, data)
                conditional.append(Write(path, data, self._conditional(saved, options)))
            return self._steps.land(edits, partial(self.inner.write_many, conditional), False)

        return self._steps.save_and_land(writes, save, land)

    def _write_stream(self, path: str, chunks: Iterable[bytes], options: WriteOptions) -> Entry:
        announced: list[range] = []

        def announced_at_the_end(saved: Edit) -> Iterator[bytes]:
            # The new hash is known only after the last chunk, but that is before publishing.
            hasher, kept = ContentHasher(), bytearray()
            room = MAX_MERGE_BYTES if self._saver.wants_result(saved) else -1
            for chunk in hasher.passing(chunks):
                kept += chunk if hasher.size <= room else b""
                yield chunk
            if hasher.size <= room:
                self._saver.keep_result(saved, bytes(kept))
            edit = self._with_result(saved, hasher.digest(), hasher.size, options)
            announced.append(self._steps.announce([edit], quota_exempt=False))

        with self._steps.changing():
            saved = self._save_for_write(path, 0, options)
            conditional = self._conditional(saved, options)
            outcome = outcome_of(self.inner.write)(path, announced_at_the_end(saved), conditional)
            for numbers in announced:
                self._steps.settle(numbers, [outcome])
        if isinstance(outcome, AlreadyExistsError) and options.overwrite:
            raise ConflictError("created by someone else during the write", path=path)
        return or_raise(outcome)

    def _save_for_write(self, path: str, size: int, options: WriteOptions) -> Edit:
        def check(found: Entry | None) -> None:
            judged = options._replace(if_version=None) if self._store_judges(found) else options
            require_replaceable(self.inner, path, found, judged)
            admit(self.inner, [Intent.to_write(path, found, size, options)])

        return self._saver.save(path, if_version=options.if_version, check=check)

    def _conditional(self, saved: Edit, options: WriteOptions) -> WriteOptions:
        """Return `options` for a write that may replace only what has been saved."""
        if options.if_version is not None and self.supports("conditional_write", saved.path):
            return options
        return expecting(self.inner, saved.path, saved.found, options)

    def _with_result(self, saved: Edit, content: bytes, size: int, options: WriteOptions) -> Edit:
        """Return `saved`, with what a write of that content with `options` is expected to leave."""
        path, old = saved.path, saved.before.attributes if saved.before else Attributes()
        if self.supports("modes", path):
            mode = mode_for(self, "file", path, old.mode if options.mode is None else options.mode)
            extras = (
                None if old.extras is options.extras is None else options.extras_over(old.extras)
            )
            attributes = Attributes(mode_with(mode or 0, options.visibility), extras=extras)
        else:
            visibility = options.visibility if options.visibility == "public" else None
            attributes = Attributes(visibility=visibility, extras=options.extras_over(()))
        return saved._replace(after=Node("file", size, content, attributes))

    def _store_judges(self, found: Entry | None) -> bool:
        """Whether to leave a caller's `if_version` to the store, although `found` has another.

        On disk, a change to one hard link gives the others new versions, and only the store knows.
        """
        if found is None or not self.supports("conditional_write", found.path):
            return False
        return steady.changes_in_place(found)

    # Changing a file in place.

    def append(self, path: str, data: bytes) -> Entry | None:
        with self._steps.changing():
            return appending.append(self._steps, path, data)

    def truncate(self, path: str, size: int, if_version: str) -> Entry | None:
        with self._steps.changing():
            return appending.truncate(self._steps, path, size, if_version)

    # Moving and deleting.

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        with self._steps.changing():
            return moving.move(self._steps, source, path, overwrite)

    def delete(self, path: str, if_version: str | None = None) -> None:
        for _ in attempts(files.CONTENTION_SECONDS):
            try:
                error = self.delete_many([Entry(path, "file", version=if_version or "")])[0]
            except AccessDeniedError:
                # `admit` cannot tell this from the removal of a directory, such as a mount point.
                if (found := find(self.inner, path)) and found.kind == "directory":
                    self.inner.delete(path, if_version)  # It refuses.
                raise
            if if_version is not None or not isinstance(error, ConflictError):
                break
        or_raise(error)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        def save(listed: Entry) -> Edit:
            if (saved := self._saver.save(listed.path, quota_exempt=True)).found is None:
                raise NotFoundError(path=listed.path)
            has_changed = listed.version not in ("", saved.found.version)
            if has_changed and not self._store_judges(saved.found):
                raise ConflictError(path=listed.path)
            return saved

        def land(ready: Sequence[tuple[Entry, Edit]]) -> Sequence[VFSError | None]:
            found = [listed if listed.version else saved.found or listed for listed, saved in ready]
            return self._steps.land(
                [e for _, e in ready], partial(self.inner.delete_many, found), True
            )

        with self._steps.changing():
            admit(self.inner, [Intent(entry.path, None, None) for entry in entries])
            return self._steps.save_and_land(entries, save, land)

    # Directories, links and attributes.

    def make_directory(self, path: str, mode: int | None = None) -> None:
        self.make_directories({path: mode})

    def make_directories(self, modes: Mapping[str, int | None]) -> None:
        with self._steps.changing():
            admit(self.inner, [Intent(path, None, "directory") for path in modes])
            missing, self._last_missing = self._last_missing, None
            missing = (
                missing if missing and self.supports("implicit_directories", missing) else None
            )
            new = [path for path in modes if path == missing or find(self.inner, path) is None]
            if new:
                # These stay uncertain, like new parents. Undo ignores that flag for a directory.
                self._steps.announce(
                    [new_directory(self.inner, path, modes[path]) for path in new], False
                )
            self.inner.make_directories(modes)

    def remove_directory(self, path: str) -> None:
        if (entry := self.inner.stat(path)).kind != "directory":
            raise NotDirectoryError(path=path)
        or_raise(self.remove_directories([entry])[0])

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        with self._steps.changing():
            edits = [Edit(entry.path, self._saver.directory(entry), None) for entry in entries]
            act = partial(self.inner.remove_directories, entries)
            return self._steps.land(edits, act, quota_exempt=True) if entries else ()

    def make_link(self, path: str, target: str) -> Entry:
        with self._steps.changing():
            if find(self.inner, path) is not None:
                raise AlreadyExistsError(path=path)
            if not target or "\0" in target:
                return self.inner.make_link(path, target)  # It refuses.
            edit = Edit(path, None, Node("symlink", len(raw := paths.encode(target)), raw))
            return self._steps.land_one(edit, lambda: self.inner.make_link(path, target))

    def set_mode(self, path: str, mode: int) -> None:
        self._set(path, lambda old: old.but(mode=mode), partial(self.inner.set_mode, path, mode))

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        def changed(old: Node) -> Node:
            if self.supports("modes", path):
                return old.but(mode=mode_with(old.mode or 0, visibility, old.kind))
            return old.but(visibility="public" if visibility == "public" else None)

        self._set(path, changed, partial(self.inner.set_visibility, path, visibility))

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        given = {name: value for name, value in attributes._asdict().items() if value is not None}
        act = partial(self.inner.set_attributes, path, attributes)
        self._set(path, lambda old: old.but(**given), act, of_links=True)

    def _set(
        self,
        path: str,
        changed: Callable[[Node], Node],
        act: Callable[[], None],
        of_links: bool = False,
    ) -> None:
        with self._steps.changing():
            entry = self.inner.stat(path)
            if entry.kind == "symlink" and not of_links:
                raise self.inner.link_met(path)
            admit(self.inner, [Intent(path, entry, entry.kind, entry.size)])
            if entry.kind == "directory":
                saved = Edit(path, self._saver.directory(entry), None)
            else:
                saved = self._saver.save(path)

            def changed_entry() -> Entry | None:
                act()
                return find(self.inner, path) if self.supports("modes", path) else None

            edit = saved._replace(after=saved.before and changed(saved.before))
            self._steps.land_one(edit, changed_entry)
