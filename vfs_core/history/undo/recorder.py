"""`Recorder`: the view behind `Filesystem.recording`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from typing import TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import attempts, in_parallel, outcome_of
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
from vfs_core.entries import Entry, Visibility, mode_with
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
from vfs_core.history.undo.saving import Saved, Saver
from vfs_core.history.undo.states import State, Transition
from vfs_core.operations import files
from vfs_core.operations.apply import in_batches
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, admit, make_directories

#: A transition, with the bytes of the small file that it replaces.
_Change = tuple[Transition, bytes | None]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Recorder(View, fast_reads=True):
    """Saves each path's state in the journal before changing it, so that it can be undone."""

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
        def save(write: Write) -> Saved:
            return self._save_for_write(write.path, len(write.data), write.options)

        def land(ready: Sequence[tuple[Write, Saved]]) -> Sequence[Entry | VFSError]:
            changes, conditional = [], []
            for (path, data, options), saved in ready:
                changes.append(self._after_write(path, saved, sha256(data).hexdigest(), options))
                conditional.append(
                    Write(path, data, expecting(self.inner, path, saved.entry, options))
                )
            return self._land(
                changes, partial(self.inner.write_many, conditional), quota_exempt=False
            )

        return self._in_steps(writes, save, land)

    def _in_steps(
        self,
        items: Sequence[_Item],
        save: Callable[[_Item], Saved],
        land: Callable[[Sequence[tuple[_Item, Saved]]], Sequence[_Result]],
    ) -> Sequence[_Result | VFSError]:
        """Call `save` on each item, then `land` on each batch. Return every item's outcome."""
        outcomes: dict[int, _Result | VFSError] = {}
        prepared = enumerate(in_parallel(outcome_of(save), items, files.readers(self.inner)))
        for batch in in_batches(prepared, lambda each: _held_bytes(each[1])):
            outcomes.update((index, error) for index, error in batch if isinstance(error, VFSError))
            if ready := {index: saved for index, saved in batch if isinstance(saved, Saved)}:
                landed = land([(items[index], saved) for index, saved in ready.items()])
                outcomes.update(zip(ready, landed, strict=True))
        return [outcomes[index] for index in range(len(items))]

    def _write_stream(self, path: str, chunks: Iterable[bytes], options: WriteOptions) -> Entry:
        announced: list[tuple[range, int]] = []

        def announced_at_the_end(saved: Saved) -> Iterator[bytes]:
            # The new hash is known only after the last chunk, but that is before publishing.
            hasher = sha256()
            for chunk in chunks:
                hasher.update(chunk)
                yield chunk
            change = self._after_write(path, saved, hasher.hexdigest(), options)
            announced.append(self._announce([change], quota_exempt=False))

        with self._changing():
            saved = self._save_for_write(path, 0, options)
            conditional = expecting(self.inner, path, saved.entry, options)
            outcome = outcome_of(self.inner.write)(path, announced_at_the_end(saved), conditional)
            for numbers, parents in announced:
                self._settle(numbers, parents, [outcome])
        if isinstance(outcome, AlreadyExistsError) and options.overwrite:
            raise ConflictError("created by someone else during the write", path=path)
        return _or_raise(outcome)

    def delete(self, path: str, if_version: str | None = None) -> None:
        for _ in attempts(files.CONTENTION_SECONDS):
            error = self.delete_many([Entry(path, "file", version=if_version or "")])[0]
            if if_version is not None or not isinstance(error, ConflictError):
                break
        _or_raise(error)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        def save(listed: Entry) -> Saved:
            saved = self._saver.save(listed.path, quota_exempt=True)
            if saved.entry is None:
                raise NotFoundError(path=listed.path)
            if listed.version not in ("", saved.entry.version):
                raise ConflictError(path=listed.path)
            return saved

        def land(ready: Sequence[tuple[Entry, Saved]]) -> Sequence[VFSError | None]:
            changes = [(Transition(e.path, saved.state, None), saved.data) for e, saved in ready]
            found = [saved.entry for _, saved in ready if saved.entry]
            return self._land(changes, partial(self.inner.delete_many, found), quota_exempt=True)

        with self._changing():
            admit(self.inner, [Intent(entry.path, None, None) for entry in entries])
            return self._in_steps(entries, save, land)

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

    def remove_directory(self, path: str) -> None:
        if (entry := self.inner.stat(path)).kind != "directory":
            raise NotDirectoryError(path=path)
        _or_raise(self.remove_directories([entry])[0])

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        changes = [
            (Transition(entry.path, State("directory", mode=entry.mode), None), None)
            for entry in entries
        ]
        with self._changing():
            act = partial(self.inner.remove_directories, entries)
            return self._land(changes, act, quota_exempt=True) if entries else ()

    def make_link(self, path: str, target: str) -> Entry:
        with self._changing():
            if find(self.inner, path) is not None:
                raise AlreadyExistsError(path=path)
            change = Transition(path, None, State("symlink", target))
            return self._land_one(change, None, lambda: self.inner.make_link(path, target))

    def set_mode(self, path: str, mode: int) -> None:
        self._set_access(
            path, lambda old: old._replace(mode=mode), partial(self.inner.set_mode, path, mode)
        )

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        def changed(old: State) -> State:
            if old.mode is not None:
                return old._replace(mode=mode_with(old.mode, visibility, old.kind))
            return old._replace(visibility="public" if visibility == "public" else None)

        self._set_access(path, changed, partial(self.inner.set_visibility, path, visibility))

    def _set_access(
        self, path: str, changed: Callable[[State], State], act: Callable[[], None]
    ) -> None:
        with self._changing():
            entry = self.inner.stat(path)
            if entry.kind == "symlink":
                raise self.inner.link_met(path)
            admit(self.inner, [Intent(path, entry, entry.kind, entry.size)])
            if entry.kind == "directory":
                saved = Saved(entry, State("directory", mode=entry.mode))
            else:
                saved = self._saver.save(path)
            after = saved.state and changed(saved.state._replace(saved=None))
            self._land_one(Transition(path, saved.state, after), saved.data, act)

    # Saving.

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._journal.lock:
            if not self._journal.is_open:
                raise AccessDeniedError("the recording has ended")
            yield

    def _save_for_write(self, path: str, size: int, options: WriteOptions) -> Saved:
        def check(found: Entry | None) -> None:
            require_replaceable(self.inner, path, found, options)
            admit(self.inner, [Intent.to_write(path, found, size, options)])

        return self._saver.save(path, if_version=options.if_version, check=check)

    def _after_write(self, path: str, saved: Saved, digest: str, options: WriteOptions) -> _Change:
        if not self.supports("modes", path):
            after = State(
                "file", digest, visibility="public" if options.visibility == "public" else None
            )
        else:
            mode = saved.entry.mode if saved.entry and options.mode is None else options.mode
            after = State(
                "file",
                digest,
                mode=mode_with(mode_for(self, "file", path, mode) or 0, options.visibility),
            )
        return Transition(path, saved.state, after), saved.data

    def _new_directory(self, path: str, mode: int | None = None) -> _Change:
        return Transition(
            path, None, State("directory", mode=mode_for(self, "directory", path, mode))
        ), None

    # Landing.

    def _land_one(
        self, change: Transition, data: bytes | None, act: Callable[[], _Result]
    ) -> _Result:
        outcomes = self._land([(change, data)], lambda: [outcome_of(act)()], quota_exempt=False)
        return _or_raise(outcomes[0])

    def _land(
        self,
        changes: Sequence[_Change],
        act: Callable[[], Sequence[_Result]],
        quota_exempt: bool,
    ) -> Sequence[_Result]:
        """Write `changes` to the journal, make them by calling `act`, and note each outcome."""
        numbers, parents = self._announce(changes, quota_exempt)
        try:
            outcomes = act()
        except VFSError as refusal:
            self._settle(numbers, parents, [refusal] * len(changes))
            raise
        self._settle(numbers, parents, outcomes)
        return outcomes

    def _announce(self, changes: Sequence[_Change], quota_exempt: bool) -> tuple[range, int]:
        """Write `changes` to the journal, after a transition for each parent that they create.

        Return the numbers of all the transitions, and the count of those parents.
        """
        missing = dict.fromkeys((change.path for change, _ in changes), False)
        for change, _ in changes:
            if change.before is None and not self.supports("implicit_directories", change.path):
                for directory in paths.ancestors(change.path):
                    if directory in missing:
                        break
                    missing[directory] = find(self.inner, directory) is None
                    if not missing[directory]:
                        break
        parents = [self._new_directory(path) for path in missing if missing[path]]
        return self._journal.announce([*parents, *changes], quota_exempt), len(parents)

    def _settle(self, numbers: range, parents: int, outcomes: Sequence[object]) -> None:
        # New parents stay uncertain: even a failed write may have made them.
        for number, outcome in zip(numbers[parents:], outcomes, strict=True):
            if not isinstance(outcome, VFSError):
                self._journal.landed(number, outcome)
            elif not isinstance(outcome, StorageError):
                self._journal.void(number)


def _held_bytes(prepared: Saved | VFSError) -> int:
    return len(prepared.data or b"") if isinstance(prepared, Saved) else 0


def _or_raise(outcome: _Result | VFSError) -> _Result:
    if isinstance(outcome, VFSError):
        raise outcome
    return outcome
