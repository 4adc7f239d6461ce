"""Recording the live tree as a revision."""

from __future__ import annotations

import os
from contextlib import suppress

from vfs_core._support.concurrency import attempts
from vfs_core.errors import ConflictError, LimitError, NotFoundError
from vfs_core.history import clock
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions import snapshot as snapshots
from vfs_core.history.revisions.log import Additions, Log
from vfs_core.history.revisions.packs import Objects, PackWriter
from vfs_core.history.revisions.records import ID_LENGTH, Recorded, Revision
from vfs_core.history.revisions.snapshot import Snapshot
from vfs_core.history.revisions.trees import differences
from vfs_core.operations.files import CONTENTION_SECONDS
from vfs_core.views.rules import Rules
from vfs_core.views.stack import Stack


def left_out_by(stack: Stack) -> Rules:
    return stack.excluded.plus(stack.hidden)


def commit(stack: Stack, message: str, author: str | None) -> Revision:
    return commit_snapshot(stack, message, author)[0]


def commit_snapshot(
    stack: Stack, message: str, author: str | None, *, exactly: bool = False
) -> tuple[Revision, Snapshot]:
    """Commit the live tree, and return its revision and the snapshot that was taken.

    If nothing has changed, the newest revision is reused. With `exactly`, it is not reused if it
    leaves out more than this stack does, since it cannot show that such a path was absent.
    """
    state = stack.writable_history()
    for _ in attempts(CONTENTION_SECONDS):
        log = logs.load(stack)
        packs = PackWriter(state, log.epoch)
        try:
            snapshot = snapshots.take(stack, log, packs)
        except BaseException:
            packs.abandon()
            raise
        if revision := _publish(stack, log, packs, snapshot, message, author, exactly):
            return revision, snapshot
    raise ConflictError("the history kept being pruned while this commit ran")


def _publish(
    stack: Stack,
    log: Log,
    packs: PackWriter,
    snapshot: Snapshot,
    message: str,
    author: str | None,
    exactly: bool,
) -> Revision | None:
    """Add the revision to the log. Return `None` if a prune or erasure made the snapshot stale."""
    start, name = log, os.urandom(ID_LENGTH // 2).hex()
    for _ in attempts(CONTENTION_SECONDS):
        newest = log.newest()
        knows_less = (
            exactly and newest is not None and set(newest.left_out) - set(left_out_by(stack))
        )
        if newest is not None and not knows_less and not _differs(stack, log, newest, snapshot):
            packs.abandon()
            _remember(stack, log, snapshot)
            return newest.revision
        # Keep timestamps increasing, even if the committers' clocks disagree.
        timestamp = clock.to_datetime(clock.now())
        if newest is not None:
            timestamp = max(timestamp, newest.revision.timestamp + clock.MICROSECOND)
        revision = Revision(name, newest and newest.revision.id, message, author, timestamp)
        line = Recorded(revision, snapshot.root, left_out_by(stack)).encode()
        try:
            packs.flush()
            log = logs.extend(stack, log, Additions(line, packs.places, snapshot.hints))
        except LimitError:
            packs.abandon()
            raise
        if any(log.matching(name)):
            return revision
        if not log.continues(start):
            # Keep the packs: the revision may have landed and been pruned while later ones still
            # use them. If not, they belong to a past epoch and the next prune removes them.
            return None
    raise ConflictError("other commits kept getting in first")


def _differs(stack: Stack, log: Log, newest: Recorded, snapshot: Snapshot) -> bool:
    if newest.root == snapshot.root:
        return False
    left_out = left_out_by(stack)
    if newest.left_out == left_out:
        return True
    objects = Objects(stack, log)
    objects.unsaved_trees = snapshot.trees
    found = differences(objects.children, newest.root, snapshot.root, "", left_out.for_walk())
    try:
        return any(difference.is_change for difference in found)
    except NotFoundError:
        return True


def _remember(stack: Stack, log: Log, snapshot: Snapshot) -> None:
    """Save new versions of unchanged files, so that the next commit need not read them again."""
    hints = {
        path: hint
        for path, hint in snapshot.hints.items()
        if log.place_of(bytes.fromhex(hint[-64:]))
    }
    if hints:
        with suppress(LimitError):
            logs.extend(stack, log, Additions(b"", {}, hints))
