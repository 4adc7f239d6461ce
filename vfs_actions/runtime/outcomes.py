"""The `Result` of a call whose action gave none: a failure, or a replay of an earlier request."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from vfs_actions.actions.run_changes import newest_change, undo_groups
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError, logger, quoted
from vfs_actions.definition.results import Result
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.transaction import Transaction
from vfs_actions.replies import budget, hints
from vfs_actions.replies.wording import LISTED_IN_DATA, encodable
from vfs_core import AlreadyRecordedError, VFSError


def explained(cause: Exception, action: str, begin: Callable[[], Transaction]) -> ActionError:
    """Return what to tell the model about `cause`. `begin` opens the files, to find hints in."""
    if isinstance(cause, ActionError):
        return cause
    if isinstance(cause, VFSError):
        fs = None
        with suppress(Exception):
            fs = begin().fs
        return hints.explain(cause, fs)
    # Its message may hold anything, such as a host path or a secret, so only logs get it.
    logger.error("%s raised an exception", quoted(action), exc_info=cause)
    code = "storage" if isinstance(cause, OSError) else "internal"
    return ActionError(code, f"The action failed unexpectedly ({type(cause).__name__}).")


def failure(error: ActionError, cause: Exception, max_chars: int) -> Result:
    message = budget.clipped(encodable(error.message), max_chars)
    reported = ActionError(error.code, message, error.paths, error.mergeable)
    reported.__cause__ = cause
    data: dict[str, Any] = {"paths": list(error.paths[:LISTED_IN_DATA])} if error.paths else {}
    data |= {"mergeable": True} if error.mergeable else {}
    return Result(message, data, reported)


class Replayed(Exception):
    """Ends a call whose `request_id` has already landed, with the first result."""

    def __init__(self, result: Result) -> None:
        self.result = result


def for_replay(result: Result, call_id: str, context: ActionContext) -> dict[str, Any]:
    """Return what the undo record keeps of `result`. This is a stored format."""
    kept = {"text": result.text, "data": result.data, "undo_id": result.undo_id}
    return {"call": call_id, "group": context.undo_group} | kept


def replay(earlier: AlreadyRecordedError, call_id: str, transaction: Transaction) -> Result:
    """Return the result that `for_replay` kept. Raise if it was that of a different call."""
    if (kept := earlier.result) is None:
        text = "This request_id has been used, so nothing was done again. Its result was erased."
        return Result(text, {"erased": True}, undo_id=earlier.record.id, replayed=True)
    if kept["call"] != call_id:
        message = "This request_id was already used for a different call. Use a new one."
        raise ActionError("conflict", message)
    text, data, undo_id = kept["text"], kept["data"], kept["undo_id"]
    reading = RunningContext(transaction)
    # Without a `run_id`, the first call may have come from another run.
    groups = [kept["group"]] if reading.run_id is None else undo_groups(reading)
    change = newest_change(reading, groups, lambda change: change.id == undo_id)
    if change is not None and change.undone:
        text = f"This request ran earlier and has since been undone. Its result was:\n{text}"
        data = data | {"undone": True}
    return Result(budget.clipped(text, reading.max_chars), data, undo_id=undo_id, replayed=True)
