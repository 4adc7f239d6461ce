"""What a person was shown, kept until they answer.

A framework carries a yes or a no across a pause, but not what it was the answer to. So the preview
waits beside the filesystem's history, where the process that resumes the run finds it.
"""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from vfs_actions.definition.context import fingerprint
from vfs_actions.definition.policy import LruCache
from vfs_actions.definition.results import Result
from vfs_actions.integrations.binding import CACHE_BYTES, ToolCall
from vfs_actions.replies.wording import encodable
from vfs_core import AlreadyExistsError, Filesystem, VFSError, open_filesystem

KEPT_FOR = timedelta(days=7)
NO_LONGER_WAITING = (
    "This approval has expired or has been used. Repeat the call if it is still due."
)


class Question(NamedTuple):
    """A change that waits for approval."""

    #: The action, its changes and their diff, with control characters escaped.
    text: str
    diff: str
    digest: str
    call: str


class Approvals:
    """Questions by `slot`, which is whatever the framework will repeat when it resumes."""

    def __init__(self) -> None:
        self._without_history = open_filesystem("memory://", history=False)
        self._swept = LruCache(CACHE_BYTES)

    def waiting(self, call: ToolCall, slot: object) -> Question | None:
        """`None` also if the store fails, since without its question nothing lands."""
        try:
            return Question(**json.loads(self._space(call).read(_name(call, slot))))
        except (VFSError, ValueError, TypeError):
            return None

    def ask(self, call: ToolCall, slot: object) -> Question | Result:
        """The question to show, or the result if there is nothing to approve.

        One that is already in `slot` stays, since someone may be looking at it.
        """
        preview = call.prepare()
        if isinstance(preview, Result):
            return preview
        question = Question(
            preview.text, encodable(preview.diff), preview.digest, call.identity(call.place)
        )
        try:
            space = self._space(call)
            self._sweep(call, space)
            space.write(_name(call, slot), json.dumps(question._asdict()), overwrite=False)
        except VFSError as error:
            if isinstance(error, AlreadyExistsError) and (earlier := self.waiting(call, slot)):
                return earlier
            return call.decline(f"The change could not be kept for review ({error.code}).")
        return question

    async def land(self, call: ToolCall, slot: object) -> Result | None:
        """Land the change that was shown and use up its approval, or `None` if none waits."""
        if (question := await asyncio.to_thread(self.waiting, call, slot)) is None:
            return None
        result = await call.arun(question.digest)
        await asyncio.to_thread(self.forget, call, slot)
        return result

    def amend(self, call: ToolCall, slot: object, rewritten: ToolCall) -> str | None:
        """Drop a call that its reviewer has rewritten. The new one's digest, if it may land unseen.

        It may if it changes only paths that they were shown, and those are still as they saw them.
        """
        if (question := self.waiting(call, slot)) is None:
            return None
        self.forget(call, slot)
        # In this order, so that a change between the two shows in the second.
        new, shown = rewritten.prepare(), call.prepare()
        if isinstance(new, Result) or isinstance(shown, Result) or shown.digest != question.digest:
            return None
        is_within_sight = {c.path for c in new.changes} <= {c.path for c in shown.changes}
        return new.digest if is_within_sight else None

    def forget(self, call: ToolCall, slot: object) -> None:
        with suppress(VFSError):
            self._space(call).delete(_name(call, slot))

    def _space(self, call: ToolCall) -> Filesystem:
        fs = call.context.resolve()
        return fs.private("approvals") if fs.supports("revisions") else self._without_history

    def _sweep(self, call: ToolCall, space: Filesystem) -> None:
        """Once a day for each tenant. Most frameworks never tell a tool that it was turned down."""
        now = datetime.now(UTC)
        if self._swept.get(call.context.tenant) == now.date():
            return
        self._swept.put(call.context.tenant, now.date(), 0)
        with suppress(VFSError):
            for entry in list(space.list_contents()):
                if entry.modified and now - entry.modified > KEPT_FOR:
                    space.delete(entry.path, missing_ok=True)


def _name(call: ToolCall, slot: object) -> str:
    context = call.context
    return fingerprint(context.tenant, context.actor, context.run_id, slot)
