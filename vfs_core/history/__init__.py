"""Revisions and undo, implemented once on top of `Adapter` for every writable store."""

from typing import TYPE_CHECKING

from vfs_core._support.lazy import on_first_use

if TYPE_CHECKING:
    from vfs_core.history.capture import Capture
    from vfs_core.history.copying import copy_history
    from vfs_core.history.drafts.upkeep import list_drafts
    from vfs_core.history.purge import purge_path
    from vfs_core.history.revisions.committing import commit
    from vfs_core.history.revisions.comparing import diff, list_revisions, name_in
    from vfs_core.history.revisions.frozen import RevisionAdapter
    from vfs_core.history.revisions.naming import RevisionName, delete_tag, list_tags, tag
    from vfs_core.history.revisions.records import Revision
    from vfs_core.history.revisions.timeline import Note
    from vfs_core.history.rollback import roll_back
    from vfs_core.history.undo.calls import list_undo_records, undo_records
    from vfs_core.history.undo.effect import Excerpt, effect_of
    from vfs_core.history.undo.journal import Journal
    from vfs_core.history.undo.keys import AlreadyRecordedError
    from vfs_core.history.undo.lifecycle import joined, recording, recover
    from vfs_core.history.undo.records import UndoRecord
    from vfs_core.history.upkeep import delete_history, list_prunable, prune, verify
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "AlreadyRecordedError": ".undo.keys",
            "Capture": ".capture",
            "Excerpt": ".undo.effect",
            "Journal": ".undo.journal",
            "Note": ".revisions.timeline",
            "Revision": ".revisions.records",
            "RevisionAdapter": ".revisions.frozen",
            "RevisionName": ".revisions.naming",
            "UndoRecord": ".undo.records",
            "commit": ".revisions.committing",
            "copy_history": ".copying",
            "delete_history": ".upkeep",
            "delete_tag": ".revisions.naming",
            "diff": ".revisions.comparing",
            "effect_of": ".undo.effect",
            "joined": ".undo.lifecycle",
            "list_drafts": ".drafts.upkeep",
            "list_revisions": ".revisions.comparing",
            "list_tags": ".revisions.naming",
            "list_undo_records": ".undo.calls",
            "name_in": ".revisions.comparing",
            "list_prunable": ".upkeep",
            "prune": ".upkeep",
            "purge_path": ".purge",
            "recording": ".undo.lifecycle",
            "recover": ".undo.lifecycle",
            "roll_back": ".rollback",
            "tag": ".revisions.naming",
            "undo_records": ".undo.calls",
            "verify": ".upkeep",
        },
    )

__all__ = [
    "AlreadyRecordedError",
    "Capture",
    "Excerpt",
    "Journal",
    "Note",
    "Revision",
    "RevisionAdapter",
    "RevisionName",
    "UndoRecord",
    "commit",
    "copy_history",
    "delete_history",
    "delete_tag",
    "diff",
    "effect_of",
    "joined",
    "list_drafts",
    "list_prunable",
    "list_revisions",
    "list_tags",
    "list_undo_records",
    "name_in",
    "prune",
    "purge_path",
    "recording",
    "recover",
    "roll_back",
    "tag",
    "undo_records",
    "verify",
]
