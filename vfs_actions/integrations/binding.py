"""What every framework's shell shares: whose call it is, and how it reaches the toolkit."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias

from vfs_actions.definition.action import Action
from vfs_actions.definition.context import ActionContext, fingerprint
from vfs_actions.definition.policy import LruCache
from vfs_actions.definition.results import Preview, Result
from vfs_actions.runtime.toolkit import Arguments, Toolkit
from vfs_core import ConfigError

#: One context for every call, or a function from the framework's own context to that call's.
#: With `None`, the framework's context is the `ActionContext`.
ContextSource: TypeAlias = "ActionContext | Callable[[Any], ActionContext] | None"

#: What a shell may spend on each thing that it keeps between calls: over 10,000 entries.
CACHE_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call from a framework, with all that the toolkit needs for any step of it."""

    toolkit: Toolkit
    action: str | Action
    arguments: Arguments
    context: ActionContext
    #: Where in its run the framework made the call: the same again only if it is executed again.
    place: object = None

    @property
    def name(self) -> str:
        return self.action if isinstance(self.action, str) else self.action.name

    @property
    def mutates(self) -> bool:
        """Whether it is an allowed change."""
        allowed = self.toolkit.actions.get(self.name)
        return allowed is not None and allowed.mutates

    def identity(self, place: object) -> str:
        """Models reuse call ids, so an id alone never stands for a call."""
        arguments = json.dumps(self.arguments, sort_keys=True, default=repr)
        return fingerprint(place, self.name, arguments)

    def run(self, if_preview: str | None = None) -> Result:
        return self.toolkit.run(*self._asked, request_id=self._request_id, if_preview=if_preview)

    async def arun(self, if_preview: str | None = None) -> Result:
        return await self.toolkit.arun(
            *self._asked, request_id=self._request_id, if_preview=if_preview
        )

    def prepare(self) -> Preview | Result:
        return self.toolkit.prepare(*self._asked, request_id=self._request_id)

    def decline(self, reason: str | None) -> Result:
        return self.toolkit.decline(*self._asked, request_id=self._request_id, reason=reason)

    @property
    def _asked(self) -> tuple[str | Action, Arguments, ActionContext]:
        return self.action, self.arguments, self.context

    @property
    def _request_id(self) -> str | None:
        if self.place is None or not (self.mutates and self.toolkit.undo):
            return None
        return self.identity(self.place)


class Binding:
    """A toolkit, and how to find each call's context."""

    def __init__(self, toolkit: Toolkit, source: ContextSource, approval: bool = False) -> None:
        if not isinstance(toolkit, Toolkit):
            raise ConfigError("the first argument must be a Toolkit")
        if not (source is None or isinstance(source, ActionContext) or callable(source)):
            raise ConfigError("context must be an ActionContext, or a function that returns one")
        if not isinstance(approval, bool):
            raise ConfigError(
                "approval must be True or False; a function goes to Toolkit(approve=)"
            )
        self.toolkit = toolkit
        self.approval = approval
        self._source = source
        self._versions_read = LruCache(CACHE_BYTES)

    def context(self, given: object) -> ActionContext:
        """`given` is the framework's context. It is consulted on every call."""
        source = self._source
        context = given if source is None else source(given) if callable(source) else source
        if not isinstance(context, ActionContext):
            raise ConfigError(
                f"expected an ActionContext, not {type(context).__name__}: give the run one as its"
                " context (deps, in pydantic-ai), or pass context= a function that returns one"
            )
        if context.run_id is None:
            if callable(source) and can_change(self.toolkit) and source(given) is not context:
                raise ConfigError(
                    "context= builds a new ActionContext for each call, so give it a run_id:"
                    " without one, no call could be undone or know what an earlier one read"
                )
            return context
        if not isinstance(context.versions, dict):
            return context  # The host keeps them in a store of its own.
        # A context that is built anew for each call would forget which versions the model has
        # read, and so let it overwrite someone's later change. Nothing else is carried over.
        run = context.undo_group, context.actor, repr(context.filesystem)
        versions = self._versions_read.get(run)
        if versions is None:
            self._versions_read.put(run, context.versions, 0)
        elif versions is not context.versions:
            context = copy(context)
            context.versions = versions
        return context

    def call(
        self, action: str | Action, arguments: Arguments, given: object, place: object = None
    ) -> ToolCall:
        return ToolCall(self.toolkit, action, arguments, self.context(given), place)


def can_change(toolkit: Toolkit) -> bool:
    return any(action.mutates for action in toolkit.actions.values())


def parsed(arguments: str) -> dict[str, Any] | str:
    """A JSON object as a dict. Anything else stays as it is, for the toolkit to judge."""
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(arguments or "{}"), dict):
            return found
    return arguments


def flagged_text(result: Result) -> str:
    """For the model, where a provider has no other way to mark a failure."""
    return result.text if result.ok else f"Error: {result.text}"


def as_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
