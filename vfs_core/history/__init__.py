"""Revisions and undo: one engine over the adapter contract, for every writable store."""

from vfs_core.history.revisions.committing import commit
from vfs_core.history.revisions.comparing import diff, list_revisions
from vfs_core.history.revisions.frozen import at
from vfs_core.history.revisions.records import Revision
from vfs_core.history.revisions.rollback import rollback
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.keys import AlreadyRecordedError
from vfs_core.history.undo.recording import joined, recording, recover, summary
from vfs_core.history.undo.records import UndoRecord
from vfs_core.history.undo.undoing import list_undo_records, undo
from vfs_core.history.upkeep import delete_history, prune, verify

__all__ = [
    "AlreadyRecordedError",
    "Journal",
    "Revision",
    "UndoRecord",
    "at",
    "commit",
    "delete_history",
    "diff",
    "joined",
    "list_revisions",
    "list_undo_records",
    "prune",
    "recording",
    "recover",
    "rollback",
    "summary",
    "undo",
    "verify",
]
