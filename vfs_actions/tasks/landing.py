"""Applying a request's draft, which races with a correction, the deadline and `close`."""

from __future__ import annotations

import threading
import time
from contextlib import closing
from typing import Literal

from vfs_actions.definition.action import action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.models import Input, Output
from vfs_actions.definition.results import Result
from vfs_actions.definition.running import RunningContext
from vfs_actions.runtime.toolkit import Toolkit
from vfs_actions.tasks.messages import Report
from vfs_core import Draft, Recording, VFSError

_RECORDS_CHECKED = 1000


class Gate:
    """Decides, under a lock, whether a request commits or is superseded or abandoned first.

    In the phase "writing", its files can still be put back. Only "committed" is final.
    """

    def __init__(self, deadline: float, earlier: Gate | None) -> None:
        self.deadline = deadline
        self.phase: Literal["open", "writing", "committed"] = "open"
        self.is_shut = False
        #: Held while any revision of the task has files in the store that may yet be put back.
        self.task_lock: threading.Lock = threading.Lock() if earlier is None else earlier.task_lock
        self._lock = threading.Lock()

    def advance(self, phase: Literal["writing", "committed"]) -> bool:
        with self._lock:
            # Check the deadline here too, since a busy event loop fires its timer late.
            if self.is_shut or time.monotonic() >= self.deadline:
                return False
            self.phase = phase
            return True

    def shut(self) -> bool:
        """Stop the request from advancing. Return false if it has already committed."""
        with self._lock:
            self.is_shut = self.phase != "committed"
            return self.is_shut


class _LandingInput(Input):
    #: Of the agent, task and input, so that reusing an id for another request is a conflict.
    digest: str


class _LandingOutput(Output):
    report: Report


class Landing:
    """Applies a draft as one change of the host's run. The undo record keeps the report."""

    def __init__(self, toolkit: Toolkit, host: ActionContext, request_id: str, digest: str) -> None:
        self._toolkit = toolkit
        self._host = host
        self._key = request_id if toolkit.undo else None
        self._arguments = {"digest": digest}
        self._record: Recording | None = None

    def earlier_result(self) -> Result | None:
        """Return the replayed or failed result for this request id, or `None` if the id is new."""
        fs = self._host.resolve()
        if self._key is None or not (fs.supports("write") and fs.supports("revisions")):
            return None
        context = self._context(None)
        call = self._toolkit.call(apply_request, self._arguments, context, request_id=self._key)
        with closing(call):
            found = call.preview()
        return found if isinstance(found, Result) else None

    def land(self, draft: Draft, gate: Gate, report: Report) -> Result:
        def write(context: RunningContext) -> _LandingOutput:
            context.note_paths(change.path for change in draft.changes())
            if isinstance(record := context.fs, Recording):
                self._record = record
                draft.apply(into=record)
                # Commit after the writes, so that a correction during them still wins.
                _commit(gate)
            else:
                _commit(gate)
                draft.apply(apply_request.name, actor=context.actor)
            return _LandingOutput(text="Applied the request.", report=report)

        return self._toolkit.land(
            apply_request, self._arguments, self._context(write), request_id=self._key
        )

    def left_nothing(self, error: ActionError) -> bool:
        """Whether a failed landing is known to have left no change in the store."""
        if error.code in ("storage", "internal"):
            return False
        if self._record is None or not self._record.paths:
            return True
        try:
            undo_id = self._record.undo_id
            records = self._host.resolve().list_undo_records(
                group=self._host.undo_group, limit=_RECORDS_CHECKED
            )
        except VFSError:
            return False
        return all(record.id != undo_id for record in records)

    def _context(self, write: object) -> ActionContext:
        context = self._host.over(self._host.resolve())
        context.deps, context._ledger = write, self._host._ledger
        return context


def _commit(gate: Gate) -> None:
    if not gate.advance("committed"):
        raise ActionError("conflict", "The request ended while its files were being written.")


# The function to run comes in `deps`, since defining an action per request costs more than landing.
@action(mutates=True, paged=False)
def apply_request(params: _LandingInput, context: RunningContext) -> _LandingOutput | str:
    """Land the draft of a completed request."""
    return "" if context.deps is None else context.deps(context)
