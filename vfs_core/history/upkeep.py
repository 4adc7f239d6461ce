"""Pruning, verifying and erasing a whole history."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta

from vfs_core import paths
from vfs_core._support.concurrency import attempts
from vfs_core.adapter import ScanOptions, find
from vfs_core.errors import ABSENT, AccessDeniedError, ConflictError, NotEmptyError
from vfs_core.history import storage
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions import pruning
from vfs_core.history.revisions.packs import Objects
from vfs_core.history.revisions.records import Recorded
from vfs_core.history.revisions.trees import differences
from vfs_core.history.undo import expiry, records
from vfs_core.history.undo.hiding import require_visible
from vfs_core.history.undo.undoing import verify_records
from vfs_core.operations.apply import Step, apply
from vfs_core.views.stack import SCOPES, Stack


def prune(stack: Stack, keep_last: int | None, older_than: timedelta | None) -> int:
    state = stack.writable_history()
    if stack.hidden:
        _require_nothing_hidden(stack, pruning.split(logs.load(stack), keep_last, older_than)[1])
    dropped = pruning.prune_revisions(stack, keep_last, older_than)
    expiry.expire_all(stack)
    for store in (stack.files, state):
        with suppress(*ABSENT):
            store.sweep("")
    return dropped


def verify(stack: Stack) -> None:
    pruning.verify_revisions(stack)
    verify_records(stack)


def delete_history(stack: Stack) -> None:
    state = stack.writable_history()
    if stack.hidden:
        _require_nothing_hidden(stack, logs.load(stack).revisions())
        for record in records.current(state):
            require_visible(stack, record)
        if find(state, SCOPES) is not None:
            raise AccessDeniedError("a view that hides paths cannot erase the history of scopes")
    stack.cache.clear()
    for _ in attempts(5):
        if not (entries := list(state.scan("", ScanOptions(everything=True)))):
            with suppress(*ABSENT, NotEmptyError):
                state.remove_directory("")
            return
        # Delete the log first, so that a crash leaves unused packs rather than broken revisions.
        storage.remove(state, (e.path for e in entries if paths.parent(e.path) == logs.DIRECTORY))
        with suppress(ConflictError):
            apply(state, (Step(entry.path, entry, None) for entry in entries))
    raise ConflictError("the history kept being written while it was erased")


def _require_nothing_hidden(stack: Stack, revisions: Iterable[Recorded]) -> None:
    """Raise if `revisions` hold a path that this view hides, since it may not destroy those."""
    objects = Objects(stack, logs.load(stack))
    cleared = None
    for recorded in revisions:
        if set(stack.hidden) <= set(recorded.left_out):
            continue
        for path, _, node in differences(
            objects.children, cleared, recorded.root, "", lambda *_: False
        ):
            if node is not None and stack.hidden.for_walk()(path, node.kind == "directory"):
                raise AccessDeniedError("the history holds something that this view cannot reach")
        cleared = recorded.root
