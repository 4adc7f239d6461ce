"""Reversing the edits of a recording that has failed."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

from vfs_core._support.concurrency import attempts
from vfs_core.adapter import Adapter
from vfs_core.errors import ConflictError, VFSError
from vfs_core.history.undo import records, reversing
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.recorder import Recorder
from vfs_core.operations.apply import restore
from vfs_core.operations.edits import Edit
from vfs_core.operations.files import readers
from vfs_core.operations.landing import ApplyOptions


def put_back(
    journal: Journal, numbers: Container[int] | None = None, *, is_sealed: bool = False
) -> list[str]:
    """Reverse all edits, or those in `numbers`. Return the paths that could not be.

    Renames are reversed by the shortest way, through states that the recording never saw. So they
    are recorded too, for `recover` to follow, unless the record cannot be added to.
    """
    with journal.lock:
        others = {n for n in journal.edits if numbers is not None and n not in numbers}
        may_record, is_partly_done = not is_sealed, False
        for _ in attempts(5):
            mine = {n: edit for n, edit in journal.edits.items() if n not in others}
            edits = [e._replace(uncertain=True) if is_partly_done else e for e in mine.values()]
            record = journal.record("interrupted")._replace(edits=edits)
            reversal = reversing.plan(journal.files, journal.log, [record], putting_back=True)
            is_recorded = may_record and any(edit.moved_from for edit in edits)
            # Other threads could not record anything, as this one holds the lock.
            workers = 1 if is_recorded else readers(journal.log.state)
            options = ApplyOptions(quota_exempt=True, workers=workers)
            try:
                with _store(journal, is_recorded) as store:
                    restore(store, reversal.edits, options)
            except ConflictError:
                is_partly_done = True
            except VFSError:
                if not is_recorded:
                    raise
                # The history may be what has failed, as on a full disk.
                may_record, is_partly_done = False, True
            else:
                _forget(journal, others, reversal.overtaken, edits)
                return reversal.overtaken
    return sorted({edit.path for edit in edits})


@contextmanager
def _store(journal: Journal, is_recorded: bool) -> Iterator[Adapter]:
    """Yield the tree. The caller holds the lock, so nobody else sees the journal reopened."""
    was = journal.is_open, journal.quota_exempt
    journal.is_open = journal.quota_exempt = True
    try:
        yield Recorder(journal) if is_recorded else journal.files
    finally:
        journal.is_open, journal.quota_exempt = was


def _forget(
    journal: Journal, others: set[int], stuck: Sequence[str], edits: Sequence[Edit]
) -> None:
    """Void the edits that have been reversed, and those that reversed them."""
    kept = reversing.with_moves(stuck, edits)
    for number, edit in list(journal.edits.items()):
        if number not in others and kept.isdisjoint(records.touched(edit)):
            journal.void(number)
