"""A result kept in its undo record, for a `request_id` that is sent again."""

from __future__ import annotations

from typing import Any

from vfs_actions.actions import undo
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.results import Result
from vfs_actions.replies import budget


def sealed(result: Result, call_id: str, context: ActionContext) -> dict[str, Any]:
    return {
        "call": call_id,
        "group": context.undo_group,
        "text": result.text,
        "data": result.data,
        "undo_id": result.undo_id,
    }


def replay(kept: dict[str, Any], call_id: str, context: ActionContext) -> Result:
    if kept["call"] != call_id:
        raise ActionError(
            "conflict", "This request_id was already used for a different call. Use a new one."
        )
    text, data, undo_id = kept["text"], kept["data"], kept["undo_id"]
    step = undo.newest_change(context, kept["group"], lambda step: step.id == undo_id)
    if step is not None and step.undone:
        text = f"This request ran earlier and has since been undone. Its result was:\n{text}"
        data = data | {"undone": True}
    return Result(budget.clipped(text, context.max_chars), data, undo_id=undo_id, replayed=True)
