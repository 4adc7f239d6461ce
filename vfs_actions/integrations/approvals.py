"""Pending approvals, stored so that another process can resume the run.

A resumed framework reports a yes or a no, but not which preview the person saw. So the digest is
stored with the filesystem's history until the answer comes, and leads to the saved preview.
"""

from __future__ import annotations

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.results import Preview
from vfs_actions.definition.runs import fingerprint
from vfs_actions.replies.wording import encodable
from vfs_actions.runtime.call import Call, Pause
from vfs_core import AlreadyExistsError, Entry, Filesystem, VFSError, open_filesystem

_KEPT_FOR = timedelta(days=7)
NO_LONGER_WAITING = (
    "This approval has expired or has been used. Repeat the call if it is still due."
)


class Question(NamedTuple):
    """A preview that is waiting for an answer, as it is stored."""

    #: Both are stored only if the preview itself could not be saved.
    text: str
    diff: str
    digest: str
    #: The identity of the call that asked, for when several calls share a slot.
    call: str


class Approvals:
    """Stores questions with each filesystem's history, or in memory if it has none."""

    def __init__(self) -> None:
        self._without_history = open_filesystem("memory://")

    def space(self, context: ActionContext) -> Filesystem:
        fs = context.resolve()
        keeper = fs if fs.supports("revisions") else self._without_history
        # Most frameworks never report a rejection, so only expiry removes such a question.
        return keeper.private("approvals", ttl=_KEPT_FOR)


class StoredPause(Pause):
    """A pause that stores its question under `slot`, which must be the same on resume."""

    #: Stored as `Question.call`.
    asker = ""
    _was_found = False

    def __init__(self, approvals: Approvals, call: Call, slot: object) -> None:
        self.approvals = approvals
        self.call = call
        self.key = fingerprint(call.context.tenant, call.context.actor, call.context.run_id, slot)

    def waiting(self) -> Question | None:
        """Return the stored question, or `None` if it has expired or the store fails."""
        try:
            space = self.approvals.space(self.call.context)
            with space.open(self.key) as reader:
                entry, stored = reader.entry, reader.read()
            if _has_expired(entry):
                space.delete(self.key, if_version=entry.version)
                return None
            question = Question(**json.loads(stored))
            if not question.text and (saved := self.call._saved_preview(question.digest).preview()):
                question = question._replace(text=saved.text, diff=encodable(saved.diff))
        except (VFSError, ActionError, ValueError, TypeError):
            return None
        self._was_found = True
        return question

    def ask(self, preview: Preview) -> object:
        """Store the question and `show` it. Decline the call if it cannot be stored."""
        question = Question(preview.text, encodable(preview.diff), preview.digest, self.asker)
        stored = question._replace(text="", diff="") if self.call._save() else question
        try:
            space = self.approvals.space(self.call.context)
            space.write(self.key, json.dumps(stored._asdict()), overwrite=False)
        except VFSError as error:
            earlier = self.waiting() if isinstance(error, AlreadyExistsError) else None
            if earlier is None:
                return f"The change could not be kept for review ({error.code})."
            # Never replace it: someone may be reviewing it.
            question = (
                earlier
                if earlier.digest != question.digest
                else question._replace(call=earlier.call)
            )
        return self.show(question)

    def show(self, question: Question) -> object:
        """Pause the framework's run by raising, or return the reason to decline."""
        raise NotImplementedError

    def forget(self) -> None:
        with suppress(VFSError):
            self.approvals.space(self.call.context).delete(self.key)

    def finish(self) -> None:
        if self._was_found:
            self.forget()  # An approval is used only once.


def _has_expired(entry: Entry) -> bool:
    return entry.modified is not None and datetime.now(UTC) - entry.modified > _KEPT_FOR
