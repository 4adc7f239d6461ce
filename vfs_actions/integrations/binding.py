"""What the integrations share: finding a tool call's `ActionContext`, and making its `Call`."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any, TypeAlias

from vfs_actions.definition.action import Action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.policy import LruCache
from vfs_actions.definition.results import Result
from vfs_actions.definition.runs import fingerprint
from vfs_actions.definition.transaction import enclosing
from vfs_actions.runtime.call import Arguments, Call
from vfs_actions.runtime.toolkit import Toolkit, hosted
from vfs_core import ConfigError

#: One `ActionContext` for every call, or a function from the framework's context to one.
#: With `None`, the framework's context must be the `ActionContext`.
ContextSource: TypeAlias = "ActionContext | Callable[[Any], ActionContext] | None"

#: The size of each cache that an integration keeps between calls. It fits over 10,000 entries.
CACHE_BYTES = 4 << 20


class Paused(Exception):
    """Carries `value` out of `Call.run`, for a framework that is paused by a return value."""

    def __init__(self, value: Any) -> None:
        self.value = value


def identity(call: Call, place: object) -> str:
    """Return a digest of `call` at `place`. Models reuse call ids, so an id alone is not enough."""
    return fingerprint(place, call.name, json.dumps(call.arguments, sort_keys=True, default=repr))


class Binding:
    """A toolkit, and how to find each call's context."""

    def __init__(self, toolkit: Toolkit, source: ContextSource, approval: bool = False) -> None:
        if not (source is None or isinstance(source, ActionContext) or callable(source)):
            raise ConfigError("context must be an ActionContext, or a function that returns one")
        if not isinstance(approval, bool):
            raise ConfigError(
                "approval must be True or False; a function goes to Toolkit(approve=)"
            )
        self.toolkit = hosted(toolkit)
        self.approval = approval
        self._source = source
        self._versions_read = LruCache(CACHE_BYTES)

    def context(self, given: object) -> ActionContext:
        """Return the `ActionContext` for one call, where `given` is the framework's context."""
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
            return context  # The host stores the versions itself.
        # A context that is rebuilt for each call would forget which versions the model has read,
        # and let it overwrite someone's later change. So a run's contexts share their `versions`.
        run = context.undo_group, context.actor, repr(context.filesystem)
        versions = self._versions_read.get(run)
        if versions is None:
            self._versions_read.put(run, context.versions, 0)
        elif versions is not context.versions:
            context = copy(context)
            context.versions = versions
        return context

    def call(self, action: str | Action, arguments: Arguments, given: object) -> Call:
        """Return a `Call` that has not run yet, where `given` is the framework's context."""
        return self.toolkit.call(action, arguments, self.context(given))

    def act_once(self, call: Call, place: object) -> None:
        """Give a change a request id, so that it is not repeated if the framework retries it.

        `place` is the call's position in the framework's run. Only a retry may have the same one.
        """
        if place is not None and call.mutates and self.toolkit.undo and not enclosing(call.context):
            call.request_id = identity(call, place)


def can_change(toolkit: Toolkit) -> bool:
    return any(action.mutates for action in toolkit.actions.values())


def parsed(arguments: str) -> dict[str, Any] | str:
    """Parse a JSON object. Return anything else unchanged, so that the toolkit reports it."""
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(arguments or "{}"), dict):
            return found
    return arguments


def flagged_text(result: Result) -> str:
    """Return the text with any failure marked in it, since some providers have no error flag."""
    return result.text if result.ok else f"Error: {result.text}"


def as_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
