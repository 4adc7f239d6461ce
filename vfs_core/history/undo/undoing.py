"""Listing records, undoing them, and checking them."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import islice

from vfs_core._support.concurrency import in_parallel
from vfs_core.errors import ConflictError, CorruptError, IncompleteError, NotFoundError
from vfs_core.history.undo import records, reversing
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.recording import joined
from vfs_core.history.undo.records import Record, UndoRecord
from vfs_core.history.undo.saved import SavedObjects
from vfs_core.operations.apply import restore
from vfs_core.operations.files import readers
from vfs_core.operations.landing import ApplyOptions
from vfs_core.views.tree import Tree


def undo_records(
    tree: Tree,
    log: UndoLog,
    joining: Journal | None,
    names: Sequence[str],
    force: bool,
    actor: str | None,
) -> str:
    oldest_first = sorted((name.strip().lower() for name in names), reverse=True)
    workers = readers(log.state)
    found = list(in_parallel(lambda name: _undoable(tree, log, name), oldest_first, workers))
    reversal = reversing.plan(tree.files, log, found, force=force)
    if reversal.conflicts and not force:
        raise ConflictError("changed since it was recorded", paths=reversal.conflicts)
    if reversal.blocked:
        raise ConflictError("something else is in the way", paths=reversal.blocked)
    first = found[0].header
    label = f"undo: {first.label}"[:200] if len(found) == 1 else f"undo: {len(found)} records"
    group = first.group if all(each.header.group == first.group for each in found) else None
    with joined(tree, log, joining, label, actor=actor, group=group) as (tracked, journal):
        journal.quota_exempt = True
        restore(tracked, reversal.edits, ApplyOptions(workers=workers))
        journal.undoes += (record.id for record in found)
    if reversal.conflicts:
        cause = "it was moved, appended to or cut short without a copy, and has since been replaced"
        causes = dict.fromkeys(reversal.conflicts, cause)
        raise IncompleteError("all else was undone", causes=causes, result=journal.id)
    return journal.id


def _undoable(tree: Tree, log: UndoLog, name: str) -> Record:
    record = log.read(name) if records.is_id(name) else None
    if record is not None and record.outcome == "interrupted":
        record.require_visible(tree.hidden)
        record = log.fenced(record)
    if record is None or record.outcome == "put back" or record.is_expired:
        raise NotFoundError(f"there is no undo record {name[:50]!r}; it may have expired")
    if record.outcome == "open":
        raise ConflictError("that recording is still running")
    record.require_visible(tree.hidden)
    return record


def list_undo_records(
    tree: Tree, log: UndoLog, limit: int | None, group: str | None
) -> list[UndoRecord]:
    pairs = ((each, each.summary(tree.hidden)) for each in log.current(group, limit or 1000))
    # Skip a record that changed only hidden paths, since its label is likely to name them.
    shown = (seen for record, seen in pairs if seen.paths or not record.edits)
    return list(islice(shown, limit))


def verify_records(log: UndoLog) -> None:
    for record in in_parallel(log.read_listed, log.stored(), readers(log.state)):
        if record is None or record.outcome not in ("done", "interrupted") or record.is_expired:
            continue
        try:
            verify_record(log, record)
        except CorruptError:
            # It is not damage if the record expired, or was erased or purged, during the check.
            if not record.is_expired and log.read(record.id) == record:
                raise


def verify_record(log: UndoLog, record: Record) -> None:
    objects = SavedObjects(log, record)
    for edit in record.edits:
        for node in records.saved_nodes(edit):
            deque(objects.of(node), maxlen=0)
