"""Revisions and undo, implemented once on top of `Adapter` for every writable store."""

from typing import TYPE_CHECKING

from vfs_core._support.lazy import on_first_use

if TYPE_CHECKING:
    from vfs_core.history.revisions.committing import commit
    from vfs_core.history.revisions.comparing import diff, list_revisions
    from vfs_core.history.revisions.frozen import at
    from vfs_core.history.revisions.records import Revision
    from vfs_core.history.revisions.rollback import rollback
    from vfs_core.history.undo.hiding import summary
    from vfs_core.history.undo.journal import Journal
    from vfs_core.history.undo.keys import AlreadyRecordedError
    from vfs_core.history.undo.recording import joined, recording, recover
    from vfs_core.history.undo.records import UndoRecord
    from vfs_core.history.undo.undoing import list_undo_records, undo_records
    from vfs_core.history.upkeep import delete_history, prune, verify
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "AlreadyRecordedError": ".undo.keys",
            "Journal": ".undo.journal",
            "Revision": ".revisions.records",
            "UndoRecord": ".undo.records",
            "at": ".revisions.frozen",
            "commit": ".revisions.committing",
            "delete_history": ".upkeep",
            "diff": ".revisions.comparing",
            "joined": ".undo.recording",
            "list_revisions": ".revisions.comparing",
            "list_undo_records": ".undo.undoing",
            "prune": ".upkeep",
            "recording": ".undo.recording",
            "recover": ".undo.recording",
            "rollback": ".revisions.rollback",
            "summary": ".undo.hiding",
            "undo_records": ".undo.undoing",
            "verify": ".upkeep",
        },
    )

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
    "undo_records",
    "verify",
]
