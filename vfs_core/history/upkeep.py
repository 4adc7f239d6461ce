"""Pruning, verifying and erasing a whole history."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from vfs_core import paths
from vfs_core._support.concurrency import attempts, in_parallel
from vfs_core.adapter import ScanOptions, find
from vfs_core.entries import Entry
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    ConflictError,
    CorruptError,
    IncompleteError,
    LimitError,
    NotEmptyError,
)
from vfs_core.history import clock, storage
from vfs_core.history.capture import CAPTURES, needed_by_captures
from vfs_core.history.drafts import DRAFTS
from vfs_core.history.drafts import upkeep as drafts
from vfs_core.history.drafts.log import HEAD
from vfs_core.history.history import PRIVATE, SCOPES, History
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions import pruning
from vfs_core.history.revisions.log import Log
from vfs_core.history.revisions.pruning import Selection
from vfs_core.history.revisions.records import Recorded, Revision
from vfs_core.history.revisions.store import StoredObjects
from vfs_core.history.revisions.trees import differences
from vfs_core.history.undo import expiry, keys
from vfs_core.history.undo.calls import verify_record, verify_records
from vfs_core.history.undo.expiry import Found
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.objects import SavedObjects, upgrade_records
from vfs_core.history.undo.records import Record
from vfs_core.operations.apply import apply
from vfs_core.operations.edits import Edit
from vfs_core.operations.files import readers
from vfs_core.views.tree import Tree


def _select(
    tree: Tree, keep_last: int | None, age: timedelta | None, log: Log, objects: StoredObjects
) -> Selection:
    selection = pruning.select(log, keep_last, age)
    require_nothing_hidden(tree, objects, selection.dropped)
    return selection


def list_prunable(
    tree: Tree, history: History, keep_last: int | None, older_than: timedelta | None
) -> list[Revision]:
    log = history.revisions.load()
    selection = _select(tree, keep_last, older_than, log, StoredObjects(history.revisions, log))
    return [recorded.revision for recorded in selection.dropped]


def prune(tree: Tree, history: History, keep_last: int | None, older_than: timedelta | None) -> int:
    store = history.revisions
    if tree.hidden:
        list_prunable(tree, history, keep_last, older_than)  # Refuse before anything is removed.
    # What needs no write comes first, since the disk may be full.
    for each in (tree.files, history.state):
        with suppress(*ABSENT, IncompleteError):
            each.sweep("")
    known = store.cache.log
    areas = storage.areas(history.state)
    if DRAFTS in areas:
        drafts.prune(history.state)
    found = tidy_records(history.undo, with_keys=keys.DIRECTORY in areas)
    borrowings = Borrowings(history.undo, found)
    captured: dict[bytes, Sequence[str]] = {}

    def choose(log: Log, objects: StoredObjects) -> Selection:
        # A capture that has begun since the listing has added to the log. Captures are read before
        # the records, since one writes its record before it deletes its marker.
        if CAPTURES in areas or known is None or log.number != known.number:
            captured.update(needed_by_captures(history.undo))
        return _select(tree, keep_last, older_than, log, objects)

    dropped = pruning.prune(store, choose, lambda: {**captured, **borrowings()})
    with suppress(LimitError):
        upgrade_records(history.undo, (each.stored for each in found))
    return dropped


def tidy_records(log: UndoLog, with_keys: bool = True) -> list[Found]:
    """Delete expired and damaged records, and expired keys. Return the other records."""
    listed = expiry.read_all(log, log.stored(details=True))
    found = list(in_parallel(partial(_checked, log), listed, readers(log.state)))
    removed = {
        each.stored.stem for each in expiry.remove_expired(log, found, clock.now(), damaged=True)
    }
    if with_keys:
        expiry.remove_expired_keys(log)
    return [each for each in found if each.stored.stem not in removed]


def _checked(log: UndoLog, found: Found) -> Found:
    """Mark a sealed record as damaged if the parts that it uses do not list all that it saved."""
    stored, record, _ = found
    if record is None or not stored.sealed_id or record.is_expired or not _lacks_bytes(log, record):
        return found
    if any(paths.parent(file) == logs.PACKS for file in record.uses):
        log.revisions.load().places()  # If the log is what is damaged, raise and keep the record.
    # Another prune or a purge may have been rewriting it.
    is_lost = _lacks_bytes(log, record) and log.read_if_sound(stored) == record
    return Found(stored, None, True) if is_lost else found


def _lacks_bytes(log: UndoLog, record: Record) -> bool:
    objects = SavedObjects(log, record)
    try:
        if record.saved_at:  # In format 1, a part does not list what it holds.
            verify_record(log, record)
        return not all(map(objects.locate, objects.needed()))
    except CorruptError:
        return True


class Borrowings:
    """A call returns what undo records have borrowed from the log by now, as `pruning.Borrowed`."""

    def __init__(self, log: UndoLog, just_read: Sequence[Found] | None = None) -> None:
        self._log = log
        self._just_read = just_read
        self._sealed: set[str] = set()
        self._borrowed: dict[bytes, Sequence[str]] = {}

    def __call__(self) -> Mapping[bytes, Sequence[str]]:
        log, found, self._just_read = self._log, self._just_read, None
        if found is None:
            found = expiry.read_all(log, (e for e in log.stored() if e.stem not in self._sealed))
        for stored, record, _ in found:
            if record is not None and not record.is_expired:
                self._add(record)
            if stored.sealed_id:
                self._sealed.add(stored.stem)
        return self._borrowed

    def _add(self, record: Record) -> None:
        if packs := [file for file in record.uses if paths.parent(file) == logs.PACKS]:
            objects = SavedObjects(self._log, record)
            with suppress(CorruptError):
                for digest in objects.needed():
                    if (place := objects.locate(digest)) and paths.parent(place.file) == logs.PACKS:
                        self._borrowed[digest] = [*packs, place.file]


def verify(history: History) -> None:
    pruning.verify(history.revisions)
    if history.supplier is not None:
        history.supplier.verify()
    verify_records(history.undo)
    areas = storage.areas(history.state)
    if keys.DIRECTORY in areas:
        keys.verify(history.state)
    if DRAFTS in areas:
        drafts.verify(history.state)


def delete_history(tree: Tree, history: History, private: bool) -> None:
    if tree.hidden:
        store = history.revisions
        require_nothing_hidden(tree, StoredObjects(store, log := store.load()), log.revisions())
        for record in history.undo.current():
            record.require_visible(tree.hidden)
        if private:
            drafts.require_nothing_hidden(history.state, tree.hidden)
        if find(history.state, SCOPES) is not None:
            raise AccessDeniedError("a view that hides paths cannot erase the history of scopes")
    erase(history, private)


def erase(history: History, private: bool) -> None:
    """Erase a history and those of its scopes. Private files and drafts go only with `private`."""
    state = history.state
    history.cache.clear()
    for _ in attempts(5):
        entries = list(state.scan("", ScanOptions(everything=True)))
        kept = set() if private else _kept_for_private_files(entries)
        if not (entries := [entry for entry in entries if entry.path not in kept]):
            with suppress(*ABSENT, NotEmptyError):
                if not kept:
                    state.remove_directory("")
            return
        # Delete the log first, so that a crash leaves unused packs rather than broken revisions.
        # Likewise the head of each draft.
        first = [e for e in entries if paths.parent(e.path) == logs.DIRECTORY]
        first += (e for e in entries if e.name == HEAD and area_of(e.path) == DRAFTS)
        storage.remove(state, (entry.path for entry in first))
        with suppress(ConflictError):
            apply(state, map(Edit.removing, entries))
    raise ConflictError("the history kept being written while it was erased")


def area_of(path: str) -> str | None:
    """Return the top directory, in its own scope's history, of a path at least two below that."""
    names = path.split("/")
    while names[0] == SCOPES and len(names) > 2:
        names = names[2:]
    return names[0] if len(names) > 2 else None


def _kept_for_private_files(entries: Sequence[Entry]) -> set[str]:
    kept = {entry.path for entry in entries if area_of(entry.path) in (PRIVATE, DRAFTS)}
    return kept and kept | paths.all_ancestors(kept) | {".gitignore", "format"}


def require_nothing_hidden(
    tree: Tree, objects: StoredObjects, revisions: Iterable[Recorded]
) -> None:
    """Raise if `revisions` hold a path that this view hides, since it may not destroy those."""
    cleared = None
    for recorded in revisions if tree.hidden else ():
        if set(tree.hidden) <= set(recorded.left_out):
            continue
        for edit, _ in differences(objects.children, cleared, recorded.root, "", lambda *_: False):
            if edit.after and tree.hidden.for_walk()(edit.path, edit.after.kind == "directory"):
                raise AccessDeniedError("the history holds something that this view cannot reach")
        cleared = recorded.root
