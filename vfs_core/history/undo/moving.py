"""Recording a move as a move. One that replaces a file is a delete and a move."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context

from vfs_core._support.concurrency import outcome_of
from vfs_core.adapter import Adapter, find
from vfs_core.entries import Entry
from vfs_core.errors import AlreadyExistsError, StorageError, UnsupportedError, VFSError
from vfs_core.history.undo import reversing
from vfs_core.history.undo.steps import Steps, or_raise
from vfs_core.operations import copies, files, spelling
from vfs_core.operations.apply import admitted, apply
from vfs_core.operations.landing import ApplyOptions
from vfs_core.views.protocol import Intent, admit


def move(steps: Steps, source: str, path: str, overwrite: bool) -> bool:
    """As `Adapter.move`, but copy and delete if the store cannot rename."""
    store = steps.store
    if not copies.is_one_place(store, source, path):
        return False
    top = store.stat(source)
    is_respelling = spelling.is_respelling(store, source, path)
    if (found := None if is_respelling else find(store, path)) is not None:
        if not overwrite:
            raise AlreadyExistsError(path=path)
        if "directory" in (top.kind, found.kind):
            return False
    # This only asks whether the paths may change. A quota counts new parents as the move lands.
    admit(store, [Intent(source, None, None), Intent(path, None, None)])
    contents = copies.with_everything_below(store, top)
    replaced = [] if found is None else [steps.saver.save(path)]
    found = replaced[0].found if replaced else None
    edits = [*(replaced if found else ()), *steps.saver.moves(contents, path)]
    numbers = steps.announce(edits, quota_exempt=False)
    outcome = outcome_of(store.move)(source, path, False)
    if found is not None and isinstance(outcome, AlreadyExistsError):
        return _replace(steps, numbers, contents, found)
    if outcome is False and is_respelling:
        steps.settle(numbers, [UnsupportedError()] * len(numbers))
        return False
    return _finish(steps, numbers, _or_copy(store, outcome, contents, path, found))


def _replace(steps: Steps, numbers: range, contents: Sequence[Entry], found: Entry) -> bool:
    # A rename cannot be made conditional, so it must not replace what may have changed.
    store, journal = steps.store, steps.journal
    if (error := store.delete_many([found])[0]) is not None:
        return _finish(steps, numbers, error)
    steps.settle(numbers[:1], [None])
    outcome = outcome_of(store.move)(contents[0].path, found.path, False)
    outcome = _or_copy(store, outcome, contents, found.path, None)
    if isinstance(outcome, VFSError) and not isinstance(outcome, StorageError):
        # A move that is refused must leave the file that it was to replace.
        deletion = journal.record("interrupted")._replace(edits=[journal.edits[numbers[0]]])
        reversal = reversing.plan(store, journal.log, [deletion])
        apply(store, reversal.edits, ApplyOptions(quota_exempt=True))
        if not reversal.conflicts:
            journal.void(numbers[0])
    return _finish(steps, numbers[1:], outcome)


def _or_copy(
    store: Adapter,
    renamed: bool | VFSError,
    contents: Sequence[Entry],
    path: str,
    found: Entry | None,
) -> bool | VFSError:
    """Return `renamed`, or move by copying if it is false. A failure part-way is raised."""
    if renamed is not False:
        return renamed
    options = ApplyOptions(whole_directories=True, workers=files.readers(store))
    # A quota remembers one plan for each context, and this move may be a step of a larger one.
    context = copy_context()
    try:
        plan = copies.plan_copy(store, contents, store, path, found, True, "move")
        context.run(admitted, store, plan, options)
    except VFSError as refusal:
        return refusal
    context.run(apply, store, plan, options)
    return True


def _finish(steps: Steps, numbers: range, outcome: bool | VFSError) -> bool:
    steps.settle(numbers, [outcome] * len(numbers))
    return or_raise(outcome)
