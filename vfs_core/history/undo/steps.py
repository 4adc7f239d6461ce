"""The steps of a recorded change: save what it destroys, announce it, make it, note the result."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel, outcome_of
from vfs_core.adapter import Adapter, LinkMet, find, mode_for
from vfs_core.entries import Attributes, Entry
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    ConflictError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    StorageError,
    VFSError,
)
from vfs_core.history.undo.journal import Journal
from vfs_core.operations import files
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import SMALL_FILE, Edit, Node, whole_if_small
from vfs_core.operations.landing import in_batches
from vfs_core.operations.merge import MAX_MERGE_BYTES, is_mergeable

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
#: A move or an append destroys nothing, so it saves no copy, unless that is at most this large.
#: With a copy, `force` can undo it even after someone has replaced the file.
KEPT_ANYWAY = 16 * 1024
_MOST_FILES_KEPT = 16


class Steps:
    """What every recorded change does. Callers are inside `changing`."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.store = journal.files
        self.saver = Saver(journal)

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self.journal.lock:
            if not self.journal.is_open:
                raise AccessDeniedError("the recording has ended")
            yield

    def land_one(self, edit: Edit, act: Callable[[], _Result]) -> _Result:
        return or_raise(self.land([edit], lambda: [outcome_of(act)()], quota_exempt=False)[0])

    def land(
        self, edits: Sequence[Edit], act: Callable[[], Sequence[_Result]], quota_exempt: bool
    ) -> Sequence[_Result]:
        """Write `edits` to the journal, make them by calling `act`, and note each outcome."""
        numbers = self.announce(edits, quota_exempt)
        try:
            outcomes = act()
        except VFSError as refusal:
            self.settle(numbers, [refusal] * len(edits))
            raise
        self.settle(numbers, outcomes)
        return outcomes

    def announce(self, edits: Sequence[Edit], quota_exempt: bool) -> range:
        """Write `edits` to the journal, after one for each parent that they create.

        Return the numbers of `edits`. The parents stay uncertain, as a failed write may make them.
        """
        parents = [new_directory(self.store, path) for path in self.saver.missing_parents(edits)]
        return self.journal.announce([*parents, *edits], quota_exempt)[len(parents) :]

    def settle(self, numbers: range, outcomes: Sequence[object]) -> None:
        journal = self.journal
        for number, outcome in zip(numbers, outcomes, strict=True):
            if not isinstance(outcome, VFSError):
                landed = self.saver.as_landed(journal.edits[number], outcome)
                journal.landed(number, outcome, landed)
            elif not isinstance(outcome, StorageError):
                journal.void(number)

    def save_and_land(
        self,
        items: Sequence[_Item],
        save: Callable[[_Item], Edit],
        land: Callable[[Sequence[tuple[_Item, Edit]]], Sequence[_Result]],
    ) -> Sequence[_Result | VFSError]:
        """Call `save` on each item, then `land` on each batch. Return every item's outcome."""
        outcomes: dict[int, _Result | VFSError] = {}
        for batch in in_batches(range(len(items)), lambda _: 0):
            chosen = (items[index] for index in batch)
            prepared = in_parallel(outcome_of(save), chosen, files.readers(self.store))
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


def new_directory(store: Adapter, path: str, mode: int | None = None) -> Edit:
    attributes = Attributes(mode_for(store, "directory", path, mode))
    return Edit(path, None, Node("directory", attributes=attributes))


def or_raise(outcome: _Result | VFSError) -> _Result:
    if isinstance(outcome, VFSError):
        raise outcome
    return outcome


class _Read(io.BytesIO):
    """A whole file that has been read already."""


class Saver:
    """Each method returns edits that have their `before`, with its bytes saved in the journal."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._store = journal.files
        self._last_read: tuple[Entry, bytes] | None = None

    def note_read(self, entry: Entry, data: bytes) -> None:
        """Cache a small file that was just read, since an edit usually overwrites it next."""
        if len(data) == entry.size <= SMALL_FILE:
            self._last_read = entry, data

    def save(
        self,
        path: str,
        *,
        if_version: str | None = None,
        is_small: bool = False,
        quota_exempt: bool = False,
        check: Callable[[Entry | None], None] = lambda found: None,
    ) -> Edit:
        """Save the file or link at `path`, unless `check` refuses the change by raising.

        `is_small` says that it is likely to be a small file, which one call can read.
        """
        try:
            entry, reader = self._open(path, if_version, is_small)
        except NotFoundError:
            check(None)
            return Edit(path, None, None)
        except LinkMet as signal:
            if signal.link != path:
                raise
            check(entry := self._store.stat(path))
            return Edit(path, Node.in_full(self._store, entry), None)
        with reader:
            check(entry)
            node = Node.in_full(self._store, entry)
            if content := self._journal.content_if_own(entry):
                # This recording wrote these bytes, and an undo restores the ones before them.
                return Edit(path, node._replace(content=content), None)
            self._journal.require_room(entry.size, path)
            data = (
                reader.getvalue()
                if type(reader) is _Read
                else whole_if_small(entry.size, files.stream(entry, reader))
            )
            content, size = self._journal.save(data, entry.size, quota_exempt)
        return Edit(path, Node(node.kind, size, content, node.attributes, entry), None, saved=True)

    def wants_result(self, saved: Edit) -> bool:
        """Whether to save the new text too, in case someone else changes the file later.

        A merging undo needs it for a replaced file. The review of a group needs it for any file.
        """
        journal = self._journal
        return saved.before is not None or not (
            journal.header.group is None or journal.quota_exempt
        )

    def keep_result(self, saved: Edit, data: bytes) -> None:
        if self.wants_result(saved) and is_mergeable(data):
            self._journal.keep(data)

    def keep_from_tree(self, made: Edit) -> None:
        """As `keep_result`, for an edit that another program has already made."""
        node = None if made.moved_from else made.after
        room = min(MAX_MERGE_BYTES, self._journal.room_for_results)
        if node and node.kind == "file" and node.size <= room and self.wants_result(made):
            with suppress(*ABSENT, AccessDeniedError, IsDirectoryError, LinkMet):
                if content_id(data := self._store.read(made.path, 0, node.size)[1]) == node.content:
                    self.keep_result(made, data)

    def _open(self, path: str, if_version: str | None, is_small: bool) -> tuple[Entry, BinaryIO]:
        recent = self._last_read
        if recent is not None and (recent[0].path, recent[0].version) == (path, if_version):
            return recent[0], _Read(recent[1])
        if is_small and not self._store.supports("remote", path):
            entry, data = self._store.read(path, 0, SMALL_FILE)
            if len(data) == entry.size:
                return entry, _Read(data)
        return self._store.open(path)

    def directory(self, entry: Entry) -> Node:
        with suppress(*ABSENT, AccessDeniedError):
            return Node.in_full(self._store, entry)
        return Node.of(entry)

    def moves(self, contents: Sequence[Entry], dst: str) -> list[Edit]:
        """Return the edits that move `contents`, a tree and all that is in it, to `dst`."""
        sizes = [entry.size for entry in contents if entry.kind == "file"]
        is_small = sum(sizes) <= KEPT_ANYWAY and len(sizes) <= _MOST_FILES_KEPT
        # On a remote store the server copies, and nothing is downloaded.
        keeps = is_small and not self._store.supports("remote", dst)
        edits = []
        for entry in contents:
            node, is_saved = Node(entry.kind, entry.size, b"", Attributes(entry.mode)), False
            if entry.kind == "symlink":
                node = Node.in_full(self._store, entry)
            elif entry.kind == "file" and keeps:
                with suppress(AccessDeniedError):
                    opened, data = self._store.read(entry.path)
                    content, size = self._journal.save(data, len(data), False)
                    node = Node("file", size, content, self._store.attributes(opened))
                    is_saved = True
            path = paths.rebase(entry.path, contents[0].path, dst)
            edits.append(Edit(path, None, node, entry.path, saved=is_saved))
        return edits

    def missing_parents(self, edits: Sequence[Edit]) -> list[str]:
        """Return the directories that `edits` will create on their way, if the store records any.

        Raise if a file is in the way, which a plain write on S3 would not notice.
        """
        store, missing = self._store, list[str]()
        known = {edit.path: edit.after for edit in edits}
        new = [edit.path for edit in edits if edit.before is None and edit.after is not None]
        level = {paths.parent(path): path for path in new}
        while asked := [path for path in level if path and path not in known]:
            found = in_parallel(lambda path: find(store, path), asked, files.readers(store))
            known.update((p, Node.or_none(e)) for p, e in zip(asked, found, strict=True))
            missing += (path for path in asked if known[path] is None)
            level |= {paths.parent(path): level[path] for path in asked if known[path] is None}
        for parent, path in level.items():
            if (node := known.get(parent)) is not None and node.kind == "file":
                raise NotDirectoryError(path=path)
        return sorted(path for path in missing if not store.supports("implicit_directories", path))

    def as_landed(self, edit: Edit, result: object) -> Edit:
        """Return `edit` with the access that it really left, so that undo can see a change."""
        if isinstance(result, Entry) and edit.after and result.mode is not None and edit.before:
            with suppress(*ABSENT, AccessDeniedError):
                attributes = self._store.attributes(result)
                return edit._replace(after=edit.after._replace(attributes=attributes))
        return edit
