"""Listing records, and undoing them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from vfs_core._support.concurrency import in_parallel
from vfs_core.errors import ConflictError, CorruptError, NotFoundError
from vfs_core.history.undo import records, reversing
from vfs_core.history.undo.hiding import require_visible, summary
from vfs_core.history.undo.recording import fenced, joined
from vfs_core.history.undo.records import Record, UndoRecord
from vfs_core.operations.apply import restore
from vfs_core.operations.files import readers
from vfs_core.views.stack import Stack


def undo_records(stack: Stack, names: Sequence[str], force: bool, actor: str | None) -> str:
    state = stack.writable_history()
    oldest_first = sorted((name.strip().lower() for name in names), reverse=True)
    found = list(in_parallel(lambda name: _undoable(stack, name), oldest_first, readers(state)))
    links = [reversing.Link(record.id, each) for record in found for each in record.transitions]
    reversal = reversing.plan(stack.files, state, links, force)
    if reversal.conflicts:
        raise ConflictError("changed since it was recorded", paths=sorted(reversal.conflicts))
    first = found[0].header
    label = f"undo: {first.label}"[:200] if len(found) == 1 else f"undo: {len(found)} records"
    group = first.group if all(each.header.group == first.group for each in found) else None
    with joined(stack, label, actor=actor, group=group) as (tracked, journal):
        journal.quota_exempt = True
        restore(tracked.files, reversal.steps, workers=readers(state))
        journal.undoes += (record.id for record in found)
    return journal.id


def _undoable(stack: Stack, name: str) -> Record:
    record = records.read(stack.history(), name) if records.is_id(name) else None
    if record is not None and record.outcome == "interrupted":
        require_visible(stack, record)
        record = fenced(stack, record)
    if record is None or record.outcome == "put back" or record.is_expired:
        raise NotFoundError(f"there is no undo record {name[:50]!r}; it may have expired")
    if record.outcome == "open":
        raise ConflictError("that recording is still running")
    require_visible(stack, record)
    return record


def list_undo_records(stack: Stack, limit: int | None, group: str | None) -> list[UndoRecord]:
    pairs = (
        (each, summary(stack, each))
        for each in records.current(stack.history(), group, limit or 1000)
    )
    # Skip a record that changed only hidden paths, since its label is likely to name them.
    shown = (seen for record, seen in pairs if seen.paths or not record.transitions)
    return list(islice(shown, limit))


def verify_records(stack: Stack) -> None:
    state = stack.history()
    for record in records.current(state):
        try:
            for transition in record.transitions:
                if transition.before is not None and transition.before.saved is not None:
                    for _ in records.saved_content(state, record.id, transition.before):
                        pass
        except CorruptError:
            # It is not damage if the record expired or was erased during the check.
            if not record.is_expired and records.read(state, record.id) is not None:
                raise
