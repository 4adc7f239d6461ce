"""`Toolkit`: which actions a model may call, and everything that each of them gets."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from types import MappingProxyType
from typing import Any, TypeAlias

from pydantic import BaseModel

from vfs_actions.actions import select
from vfs_actions.actions.undo import applying, undo_all
from vfs_actions.definition.action import Action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import logger
from vfs_actions.definition.policy import Policy
from vfs_actions.definition.results import Event, Preview, Result
from vfs_actions.definition.schemas import Provider, Schema, tool_definition
from vfs_actions.runtime.attempt import Attempt, Setup
from vfs_core import ConfigError, Draft

Arguments: TypeAlias = "Mapping[str, Any] | BaseModel | str | None"
Approver: TypeAlias = "Callable[[Preview], object]"


class Toolkit:
    """Runs actions for a model. It keeps nothing about a run, so one serves every context.

    `allow` is `"read"`, `"write"`, `"all"`, or names to allow beside the read actions. `extra`
    adds, and so allows, the host's own. `approve(preview)`, sync or async, is asked before each
    change: only `True` approves, and a string goes back to the model. `hide` and `protect` are
    gitignore lines.
    """

    def __init__(
        self,
        *,
        allow: str | Iterable[str] = "read",
        extra: Iterable[Action] = (),
        approve: Approver | None = None,
        on_event: Callable[[Event], object] | None = None,
        hide: Iterable[str] = (),
        protect: Iterable[str] = (),
        default_hide: bool = True,
        max_chars: int = 20_000,
        search_seconds: float = 10.0,
        undo: bool = True,
        max_undo_bytes: int = 1 << 30,
    ) -> None:
        if not (approve is None or callable(approve)):
            raise ConfigError("approve must be a function of one Preview")
        if not (on_event is None or callable(on_event)) or inspect.iscoroutinefunction(on_event):
            raise ConfigError("on_event must be a function of one Event, and not async")
        self._policy = Policy(
            hide, protect, default_hide, max_chars, search_seconds, undo, max_undo_bytes
        )
        self.approve = approve
        #: The allowed actions by name.
        self.actions: Mapping[str, Action] = MappingProxyType(select(allow, extra, undo))
        self._setup = Setup(self._policy, self.actions, on_event)

    @property
    def max_chars(self) -> int:
        return self._policy.max_chars

    @property
    def undo(self) -> bool:
        """Whether changes are recorded, which a `request_id` needs."""
        return self._policy.undo

    def schemas(self, provider: Provider, *, strict: bool = False) -> list[Schema]:
        """The allowed actions as a provider's tool definitions. `strict` is for its strict mode."""
        if provider not in ("openai", "anthropic", "mcp"):
            raise ConfigError('the provider must be "openai", "anthropic" or "mcp"')
        return [tool_definition(action, provider, strict) for action in self.actions.values()]

    def run(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
        dry_run: bool = False,
        if_preview: str | None = None,
    ) -> Result:
        """Run one action. Bad arguments and storage faults come back as a failed `Result`.

        A change with a `request_id` acts once however often it is sent. `dry_run` writes nothing
        and gives `result.preview`. `if_preview` is a preview's digest: land that or nothing.
        """
        attempt = Attempt(self._setup, action, arguments, context, None if dry_run else request_id)
        if dry_run:
            return attempt.dry_run()
        if self.approve is None:
            return attempt.land(if_preview)
        prepared = attempt.prepare(if_preview)
        if isinstance(prepared, Result):
            return prepared
        try:
            answer = self.approve(prepared)
            if inspect.isawaitable(answer):
                answer = _wait_for(answer)
        except Exception:
            logger.exception("approve failed")
            answer = False
        return attempt.settle(answer)

    async def arun(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
        dry_run: bool = False,
        if_preview: str | None = None,
    ) -> Result:
        """`run`, off the event loop. Cancelled while landing, a change still lands whole."""
        attempt = Attempt(self._setup, action, arguments, context, None if dry_run else request_id)
        if dry_run:
            return await asyncio.to_thread(attempt.dry_run)
        if self.approve is None:
            return await asyncio.to_thread(attempt.land, if_preview)
        prepared = await asyncio.to_thread(attempt.prepare, if_preview)
        if isinstance(prepared, Result):
            return prepared
        try:
            # A plain function may block on a person; an async one only makes its coroutine there.
            answer = await asyncio.to_thread(self.approve, prepared)
            if inspect.isawaitable(answer):
                answer = await answer
        except Exception:
            logger.exception("approve failed")
            answer = False
        return await asyncio.to_thread(attempt.settle, answer)

    # For hosts that wait for approval in their own way. None of these asks `approve`.

    def prepare(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
    ) -> Preview | Result:
        """The `Preview` to approve, or the `Result` of a read, a failure or a replay."""
        attempt = Attempt(self._setup, action, arguments, context, request_id)
        try:
            return attempt.prepare(None)
        finally:
            attempt.close()

    def land(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
        if_preview: str | None = None,
    ) -> Result:
        """Run a call that has been approved, on this replica or another."""
        return Attempt(self._setup, action, arguments, context, request_id).land(if_preview)

    def decline(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
        reason: str | None = None,
    ) -> Result:
        """The audited `not_approved` result for a call that was turned down."""
        return Attempt(self._setup, action, arguments, context, request_id).settle(reason)

    # For the host itself, whatever `allow` says.

    def undo_all(
        self, context: ActionContext, *, request_id: str | None = None, dry_run: bool = False
    ) -> Result:
        """Take back a whole run as one step, and leave other people's work.

        On a conflict nothing changes, and `result.error.paths` names the files.
        """
        attempt = Attempt(self._setup, undo_all, None, context, None if dry_run else request_id)
        return attempt.dry_run() if dry_run else attempt.land(None)

    def apply(
        self,
        draft: Draft,
        context: ActionContext,
        *,
        label: str = "apply",
        request_id: str | None = None,
    ) -> Result:
        """Land a draft of the context's filesystem as one audited, undoable change of its run.

        For work done by running actions on `context.over(draft)`.
        """
        return self.land(applying(draft, label), None, context, request_id=request_id)

    def __repr__(self) -> str:
        return f"<Toolkit {', '.join(self.actions)}>"


def _wait_for(answer: Awaitable[object]) -> object:
    """On a thread of its own, since this one may be running an event loop."""

    async def wait() -> object:
        return await answer

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, wait()).result()
