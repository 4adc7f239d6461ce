"""`Recorder`: the view behind `Filesystem.recording`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import attempts, in_parallel, outcome_of
from vfs_core._support.readers import read_fully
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
    StorageError,
    UnsupportedError,
    VFSError,
)
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.saving import KEPT_ANYWAY, Saver
from vfs_core.operations import copies, files, spelling, steady
from vfs_core.operations.apply import admitted, apply
from vfs_core.operations.content import ContentHasher, content_id
from vfs_core.operations.edits import Edit, Node, whole_if_small
from vfs_core.operations.landing import ApplyOptions, in_batches
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, admit, make_directories

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Recorder(View, fast_reads=True):
    """Writes each change to the journal before making it, so that it can be undone."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal.files)
        self._journal = journal
        self._saver = Saver(journal)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        entry, data = self.inner.read(path, offset, length)
        self._saver.note_read(entry, data)
        return entry, data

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
        return _or_raise(self.write_many([Write(path, content, options)])[0])

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        outcomes: dict[int, Entry | VFSError] = {}
        waiting = list(range(len(writes)))
        with self._changing():
            for _ in attempts(files.CONTENTION_SECONDS):
                outcomes.update(
                    zip(waiting, self._try_writes([writes[i] for i in waiting]), strict=True)
                )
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
                conditional.append(Write(path, data, self._conditional(saved, options)))
            return self._land(edits, partial(self.inner.write_many, conditional), False)

        return self._in_steps(writes, save, land)

    def _in_steps(
        self,
        items: Sequence[_Item],
        save: Callable[[_Item], Edit],
        land: Callable[[Sequence[tuple[_Item, Edit]]], Sequence[_Result]],
    ) -> Sequence[_Result | VFSError]:
        """Call `save` on each item, then `land` on each batch. Return every item's outcome."""
        outcomes: dict[int, _Result | VFSError] = {}
        for batch in in_batches(range(len(items)), lambda _: 0):
            chosen = (items[index] for index in batch)
            prepared = in_parallel(outcome_of(save), chosen, files.readers(self.inner))
            ready = {}
            for index, each in zip(batch, prepared, strict=True):
                if isinstance(each, VFSError):
                    outcomes[index] = each
                else:
                    ready[index] = items[index], each
            try:
                landed: Sequence[_Result | VFSError] = land(list(ready.values())) if ready else ()
            except ConflictError as conflict:
                if conflict.path is not None:
                    raise
                landed = [conflict] * len(ready)  # Nothing was tried, so each may be tried again.
            outcomes.update(zip(ready, landed, strict=True))
        return [outcomes[index] for index in range(len(items))]

    def _write_stream(self, path: str, chunks: Iterable[bytes], options: WriteOptions) -> Entry:
        announced: list[range] = []

        def announced_at_the_end(saved: Edit) -> Iterator[bytes]:
            # The new hash is known only after the last chunk, but that is before publishing.
            yield from (hasher := ContentHasher()).passing(chunks)
            edit = self._with_result(saved, hasher.digest(), hasher.size, options)
            announced.append(self._announce([edit], quota_exempt=False))

        with self._changing():
            saved = self._save_for_write(path, 0, options)
            conditional = self._conditional(saved, options)
            outcome = outcome_of(self.inner.write)(path, announced_at_the_end(saved), conditional)
            for numbers in announced:
                self._settle(numbers, [outcome])
        if isinstance(outcome, AlreadyExistsError) and options.overwrite:
            raise ConflictError("created by someone else during the write", path=path)
        return _or_raise(outcome)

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
            extras = old.extras if options.extras is None else options.extras
            attributes = Attributes(mode_with(mode or 0, options.visibility), extras=extras)
        else:
            visibility = options.visibility if options.visibility == "public" else None
            attributes = Attributes(visibility=visibility, extras=options.extras or ())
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
        with self._changing():
            for _ in attempts(files.CONTENTION_SECONDS):
                try:
                    return self._try_to_append(path, data) if data else None
                except NotFoundError:
                    return None
                except ConflictError:
                    continue
        raise ConflictError("others kept changing the file first", path=path)

    def _try_to_append(self, path: str, data: bytes) -> Entry:
        inner, journal = self.inner, self._journal
        entry, reader = inner.open(path)
        with reader:
            admit(inner, [Intent(path, entry, "file", entry.size + len(data))])
            before = Node("file", entry.size, b"", inner.attributes(entry))
            after = before._replace(size=entry.size + len(data))
            old = read_fully(reader, entry.size) if entry.size <= KEPT_ANYWAY else None
            content, size = journal.save(data, len(data), False)
            edit = unsaved = Edit(path, before, after, appended=Node("file", size, content))
            if old is not None:
                edit = edit._replace(
                    before=before._replace(content=journal.save(old, len(old), False)[0]),
                    after=after._replace(content=content_id(old + data)),
                    saved=True,
                )

            def extend() -> Entry:
                if extended := inner.append(path, data):
                    return extended
                chunks = chain(files.stream(entry, reader) if old is None else [old], [data])
                options = files.rewriting(inner, entry, before.attributes)
                return inner.write(path, whole_if_small(after.size, chunks), options)

            numbers = self._announce([edit], False)
            self._settle(numbers, [outcome := outcome_of(extend)()])
        result = _or_raise(outcome)
        if result.size != after.size:
            # Another program added to the file first.
            before, after = (before._replace(size=result.size - each) for each in (len(data), 0))
            journal.landed(numbers[0], result, unsaved._replace(before=before, after=after))
        return result

    def truncate(self, path: str, size: int, if_version: str) -> Entry | None:
        if self.supports("remote", path):
            return None
        with self._changing():
            options = WriteOptions(if_version=if_version)
            saved = self._save_for_write(path, size, options)
            kept = content_id(files.stream(*self.inner.open(path), length=size))
            numbers = self._announce([self._with_result(saved, kept, size, options)], False)
            outcome = outcome_of(self.inner.truncate)(path, size, if_version)
            self._settle(numbers, [UnsupportedError() if outcome is None else outcome])
        return _or_raise(outcome)

    # Moving.

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        inner = self.inner
        if not copies.is_one_place(inner, source, path):
            return False
        with self._changing():
            top = inner.stat(source)
            is_respelling = spelling.is_respelling(inner, source, path)
            if (found := None if is_respelling else find(inner, path)) is not None:
                if not overwrite:
                    raise AlreadyExistsError(path=path)
                if "directory" in (top.kind, found.kind):
                    return False
            admit(
                inner, [Intent(source, None, None), Intent(path, None, top.kind, quota_exempt=True)]
            )
            contents = copies.with_everything_below(inner, top)
            replaced = [] if found is None else [self._saver.save(path)]
            edits = [*replaced, *self._saver.moves(contents, path)]
            numbers = self._announce(edits, quota_exempt=True)
            return self._land_move(numbers, contents, path, replaced[0].found if replaced else None)

    def _land_move(
        self, numbers: range, contents: Sequence[Entry], path: str, found: Entry | None
    ) -> bool:
        inner, source = self.inner, contents[0].path
        outcome: bool | VFSError | None = outcome_of(inner.move)(source, path, False)
        if isinstance(outcome, AlreadyExistsError) and found is not None:
            # A rename cannot be made conditional, so it must not replace what may have changed.
            outcome = inner.delete_many([found])[0]
            if outcome is None:
                self._settle(numbers[:1], [None])
                numbers, found = numbers[1:], None
                outcome = outcome_of(inner.move)(source, path, False)
        if outcome is False and spelling.is_respelling(inner, source, path):
            self._settle(numbers, [UnsupportedError()] * len(numbers))
            return False
        if outcome is False:
            options = ApplyOptions(whole_directories=True, workers=files.readers(inner))
            try:
                plan = copies.plan_copy(inner, contents, inner, path, found, True, "move")
                admitted(inner, plan, options)
            except VFSError as refusal:
                outcome = refusal
            else:
                apply(inner, plan, options)  # If this fails part-way, the edits stay uncertain.
        self._settle(numbers, [outcome] * len(numbers))
        _or_raise(outcome)
        return True

    # Deleting.

    def delete(self, path: str, if_version: str | None = None) -> None:
        for _ in attempts(files.CONTENTION_SECONDS):
            error = self.delete_many([Entry(path, "file", version=if_version or "")])[0]
            if if_version is not None or not isinstance(error, ConflictError):
                break
        _or_raise(error)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        def save(listed: Entry) -> Edit:
            if (saved := self._saver.save(listed.path, quota_exempt=True)).found is None:
                raise NotFoundError(path=listed.path)
            if listed.version not in ("", saved.found.version) and not self._store_judges(
                saved.found
            ):
                raise ConflictError(path=listed.path)
            return saved

        def land(ready: Sequence[tuple[Entry, Edit]]) -> Sequence[VFSError | None]:
            found = [listed if listed.version else saved.found or listed for listed, saved in ready]
            return self._land([e for _, e in ready], partial(self.inner.delete_many, found), True)

        with self._changing():
            admit(self.inner, [Intent(entry.path, None, None) for entry in entries])
            return self._in_steps(entries, save, land)

    # Directories, links and attributes.

    def make_directory(self, path: str, mode: int | None = None) -> None:
        self.make_directories({path: mode})

    def make_directories(self, modes: Mapping[str, int | None]) -> None:
        with self._changing():
            admit(self.inner, [Intent(path, None, "directory") for path in modes])
            new = [path for path in modes if find(self.inner, path) is None]
            if new:
                # These stay uncertain, like new parents. Undo ignores that flag for a directory.
                self._announce([self._new_directory(path, modes[path]) for path in new], False)
            make_directories(self.inner, modes)

    def _new_directory(self, path: str, mode: int | None = None) -> Edit:
        attributes = Attributes(mode_for(self, "directory", path, mode))
        return Edit(path, None, Node("directory", attributes=attributes))

    def remove_directory(self, path: str) -> None:
        if (entry := self.inner.stat(path)).kind != "directory":
            raise NotDirectoryError(path=path)
        _or_raise(self.remove_directories([entry])[0])

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        with self._changing():
            edits = [Edit(entry.path, self._saver.directory(entry), None) for entry in entries]
            act = partial(self.inner.remove_directories, entries)
            return self._land(edits, act, quota_exempt=True) if entries else ()

    def make_link(self, path: str, target: str) -> Entry:
        with self._changing():
            if find(self.inner, path) is not None:
                raise AlreadyExistsError(path=path)
            if not target or "\0" in target:
                return self.inner.make_link(path, target)  # It refuses.
            edit = Edit(path, None, Node("symlink", len(raw := paths.encode(target)), raw))
            return self._land_one(edit, lambda: self.inner.make_link(path, target))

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
        with self._changing():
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

            self._land_one(
                saved._replace(after=saved.before and changed(saved.before)), changed_entry
            )

    # Landing.

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._journal.lock:
            if not self._journal.is_open:
                raise AccessDeniedError("the recording has ended")
            yield

    def _land_one(self, edit: Edit, act: Callable[[], _Result]) -> _Result:
        return _or_raise(self._land([edit], lambda: [outcome_of(act)()], quota_exempt=False)[0])

    def _land(
        self, edits: Sequence[Edit], act: Callable[[], Sequence[_Result]], quota_exempt: bool
    ) -> Sequence[_Result]:
        """Write `edits` to the journal, make them by calling `act`, and note each outcome."""
        numbers = self._announce(edits, quota_exempt)
        try:
            outcomes = act()
        except VFSError as refusal:
            self._settle(numbers, [refusal] * len(edits))
            raise
        self._settle(numbers, outcomes)
        return outcomes

    def _announce(self, edits: Sequence[Edit], quota_exempt: bool) -> range:
        """Write `edits` to the journal, after one for each parent that they create.

        Return the numbers of `edits`. The parents stay uncertain: a failed write may have made them.
        """
        parents = [self._new_directory(path) for path in self._saver.missing_parents(edits)]
        return self._journal.announce([*parents, *edits], quota_exempt)[len(parents) :]

    def _settle(self, numbers: range, outcomes: Sequence[object]) -> None:
        journal = self._journal
        for number, outcome in zip(numbers, outcomes, strict=True):
            if not isinstance(outcome, VFSError):
                journal.landed(
                    number, outcome, self._saver.as_landed(journal.edits[number], outcome)
                )
            elif not isinstance(outcome, StorageError):
                journal.void(number)


def _or_raise(outcome: _Result | VFSError) -> _Result:
    if isinstance(outcome, VFSError):
        raise outcome
    return outcome
