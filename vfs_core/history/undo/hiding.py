"""Keeping hidden paths out of the undo records that a view shows or undoes."""

from __future__ import annotations

from vfs_core.errors import AccessDeniedError
from vfs_core.history.undo.records import Record, UndoRecord
from vfs_core.history.undo.states import Transition
from vfs_core.views.stack import Stack


def summary(stack: Stack, record: Record) -> UndoRecord:
    return record.summary(each.path for each in record.transitions if not _is_hidden(stack, each))


def require_visible(stack: Stack, record: Record) -> None:
    if any(_is_hidden(stack, each) for each in record.transitions):
        raise AccessDeniedError("the record changed something that this view cannot reach")


def _is_hidden(stack: Stack, transition: Transition) -> bool:
    path, states = transition.path, (transition.before, transition.after)
    return stack.hidden.mentions(path) and any(
        stack.hidden.matches(path, each.kind == "directory") for each in states if each
    )
