"""The steps of a call as a host takes them: none raises, and each outcome is audited once."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from vfs_actions.actions import BUILT_IN
from vfs_actions.definition.action import Action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError, logger, quoted
from vfs_actions.definition.paths import PathArguments
from vfs_actions.definition.policy import Policy
from vfs_actions.definition.results import Event, Preview, Result
from vfs_actions.replies import budget, hints
from vfs_actions.replies.wording import LISTED_IN_DATA, encodable, encodable_data
from vfs_actions.runtime import audit
from vfs_actions.runtime.call import Call
from vfs_actions.runtime.previews import Rehearsal, stale_preview
from vfs_core import ConfigError, Draft, VFSError


class Setup(NamedTuple):
    policy: Policy
    actions: Mapping[str, Action]
    on_event: Callable[[Event], object] | None


class Attempt:
    _call: Call | None = None
    _rehearsal: Rehearsal | None = None

    def __init__(
        self,
        setup: Setup,
        action: str | Action,
        arguments: object,
        context: ActionContext,
        request_id: str | None,
    ) -> None:
        if not isinstance(context, ActionContext):
            raise ConfigError("the context must be an ActionContext")
        self._setup = setup
        self._action = action
        self._arguments = arguments
        self._context = context
        self._request_id = request_id
        self._paths = PathArguments(context.absolute_root)
        self._started = time.perf_counter()

    def land(self, if_preview: str | None) -> Result:
        try:
            call = self._parsed()
            result = call.land(if_preview, self._rehearsal) if call.mutates else call.read()
        except Exception as error:
            result = self._failure(error)
        return self._finish(result)

    def prepare(self, if_preview: str | None) -> Preview | Result:
        """A preview, whose drafts `settle` can land, or the result if there is nothing to ask."""
        try:
            call = self._parsed()
            prepared = call.prepare() if call.mutates else call.read()
            if isinstance(prepared, Rehearsal):
                if if_preview not in (None, prepared.preview.digest):
                    raise stale_preview()
                self._rehearsal = prepared
                return prepared.preview
        except Exception as error:
            prepared = self._failure(error)
        return self._finish(prepared)

    def settle(self, answer: object) -> Result:
        if answer is True:
            return self.land(None)
        with suppress(Exception):
            self._parsed()  # for the paths in the audit trail
        reason = answer if isinstance(answer, str) and answer else "Ask the user how to go on."
        refusal = ActionError("not_approved", f"Not approved, so nothing was changed. {reason}")
        return self._finish(self._failure(refusal))

    def dry_run(self) -> Result:
        try:
            call = self._parsed()
            if not call.mutates:
                return self._finish(call.read())
            self._rehearsal = call.rehearse()
        except Exception as error:
            return self._finish(self._failure(error))
        preview = self._rehearsal.preview
        text = encodable(f"Dry run; nothing was changed. {preview.text}")
        data = {
            "digest": preview.digest,
            "changed": len(preview.changes),
            "changes": [change._asdict() for change in preview.changes[:LISTED_IN_DATA]],
        }
        return self._finish(call.fitted(budget.Answer(text, data)), "dry_run")

    def close(self) -> None:
        if self._call is not None:
            self._call.close()

    def _parsed(self) -> Call:
        if self._call is None:
            action, request_id = self._allowed(), self._request_id
            if request_id is not None and (not isinstance(request_id, str) or not request_id):
                raise ActionError("invalid_arguments", "request_id must be a non-empty string.")
            call = Call(self._setup.policy, action, self._context, self._paths, request_id)
            call.parse(self._arguments)
            self._call = call
        return self._call

    def _allowed(self) -> Action:
        """An `Action` comes from the host's code, so only a built-in's name can hold it back."""
        actions, asked = self._setup.actions, self._action
        name = asked.name if isinstance(asked, Action) else str(asked)
        if name in actions:
            return asked if isinstance(asked, Action) else actions[name]
        available = f"Available: {', '.join(actions)}."
        if name in BUILT_IN:
            raise ActionError("not_enabled", f"{name} is not enabled here. {available}")
        if isinstance(asked, Action):
            return asked
        meant = hints.nearest(name, actions)
        advice = f"Did you mean {meant}?" if meant else available
        raise ActionError("unknown_action", f"There is no action {quoted(name, 60)}. {advice}")

    def _failure(self, cause: Exception) -> Result:
        if isinstance(cause, ActionError):
            error = cause
        elif isinstance(cause, VFSError):
            fs = None
            with suppress(Exception):
                fs = self._setup.policy.views(self._context).readable
            error = hints.explain(cause, fs)
        else:
            # Its message may hold anything, such as a host path or a secret, so only logs get it.
            logger.error("%s raised an exception", quoted(self._name), exc_info=cause)
            code = "storage" if isinstance(cause, OSError) else "internal"
            error = ActionError(code, f"The action failed unexpectedly ({type(cause).__name__}).")
        message = budget.clipped(encodable(error.message), self._setup.policy.max_chars)
        reported = ActionError(error.code, message, error.paths)
        reported.__cause__ = cause
        data = {"paths": list(error.paths[:LISTED_IN_DATA])} if error.paths else {}
        return Result(message, data, reported)

    @property
    def _name(self) -> str:
        return self._action.name if isinstance(self._action, Action) else str(self._action)[:64]

    def _is_drafted(self) -> bool:
        mutates = self._call is not None and self._call.mutates
        return mutates and isinstance(self._context.filesystem, Draft)

    def _finish(self, result: Result, outcome: str = "ok") -> Result:
        self.close()
        result.data = encodable_data(result.data)
        if self._rehearsal is not None:
            result.preview = self._rehearsal.preview
        if audit.is_wanted(self._setup.on_event):
            undo_id = result.undo_id
            if result.error is not None:
                outcome = result.error.code
            elif outcome == "ok" and self._is_drafted():
                # Nothing has reached the store, and the record ends with the draft.
                outcome, undo_id = "drafted", None
            event = Event(
                tenant=self._context.tenant,
                actor=self._context.actor,
                run_id=self._context.run_id,
                action=self._name,
                paths=tuple(dict.fromkeys(self._paths.found)),
                outcome="replayed" if result.replayed else outcome,
                duration=time.perf_counter() - self._started,
                undo_id=undo_id,
                request_id=self._request_id,
            )
            audit.report(event, self._setup.on_event)
        return result
