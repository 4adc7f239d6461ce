"""The toolkit's actions as function tools of the OpenAI Agents SDK."""

from __future__ import annotations

import asyncio
import os
from functools import partial
from typing import Any

from vfs_actions.integrations.extras import needing

with needing("openai-agents", __name__):
    from agents import (
        FunctionTool,
        RunContextWrapper,
        Tool,
        ToolApprovalItem,
        ToolOutputImage,
        ToolOutputText,
    )
    from agents.tool_context import ToolContext

    from vfs_actions.definition.action import Action
    from vfs_actions.definition.policy import LruCache
    from vfs_actions.definition.results import Result
    from vfs_actions.definition.schemas import strict_schema
    from vfs_actions.integrations.approvals import NO_LONGER_WAITING, Approvals
    from vfs_actions.integrations.binding import (
        CACHE_BYTES,
        Binding,
        ContextSource,
        ToolCall,
        as_base64,
        flagged_text,
        parsed,
    )
    from vfs_actions.runtime.toolkit import Toolkit
    from vfs_core import ConfigError

__all__ = ["FileTools"]


class FileTools(list[Tool]):
    """A tool for each allowed action. The context is the run's, or `context(the run's)`.

    With `approval`, a change interrupts the run, and `preview` gives its diff.
    """

    def __init__(
        self, toolkit: Toolkit, *, context: ContextSource = None, approval: bool = False
    ) -> None:
        self._binding = Binding(toolkit, context, approval)
        self._approvals = Approvals()
        self._failures = LruCache(CACHE_BYTES)
        super().__init__(map(self._tool, toolkit.actions.values()))

    async def preview(self, interruption: ToolApprovalItem, context: object = None) -> str:
        """What approving would change, for a person. `context` is what the run was given."""
        name = interruption.name or ""
        call = self._binding.call(name, parsed(interruption.arguments or ""), context)
        if not (self._binding.approval and call.mutates):
            raise ConfigError(f"{name!r} is not a change for which these tools ask approval")
        slot = call.identity(interruption.call_id)
        question = await asyncio.to_thread(
            lambda: self._approvals.waiting(call, slot) or self._approvals.ask(call, slot)
        )
        if isinstance(question, Result):
            return f"{name} would fail: {question.text}"
        return question.text

    def _tool(self, action: Action) -> FunctionTool:
        try:
            schema, strict = strict_schema(action.input_schema), True
        except ConfigError:
            schema, strict = action.input_schema, False
        asks = self._binding.approval and action.mutates
        return FunctionTool(
            name=action.name,
            description=action.description,
            params_json_schema=schema,
            strict_json_schema=strict,
            on_invoke_tool=partial(self._invoke, action.name),
            needs_approval=partial(self._needs_approval, action.name) if asks else False,
        )

    async def _needs_approval(
        self, name: str, run: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        """Nobody is asked about a call that would fail. The model gets that failure."""
        call = self._binding.call(name, arguments, run.context)
        asked = await asyncio.to_thread(self._approvals.ask, call, call.identity(call_id))
        if isinstance(asked, Result):
            self._failures.put(_failure_key(call, call_id), asked, len(asked.text))
        return not isinstance(asked, Result)

    async def _invoke(self, name: str, run: ToolContext[Any], arguments: str) -> Any:
        # No place: a call id is unique only within a run, and a run has no id of its own.
        call = self._binding.call(name, parsed(arguments), run.context)
        if self._binding.approval and call.mutates:
            result = await self._if_approved(call, run)
        else:
            result = await call.arun()
        if (image := result.image) is None:
            return flagged_text(result)
        url = f"data:{image.media_type};base64,{as_base64(image.content)}"
        return [ToolOutputText(text=result.text), ToolOutputImage(image_url=url)]

    async def _if_approved(self, call: ToolCall, run: ToolContext[Any]) -> Result:
        slot = call.identity(run.tool_call_id)
        if not run.is_tool_approved(run.tool_name, run.tool_call_id):
            # Running it again could land, unasked, what failed a moment ago.
            failure: Result | None = self._failures.get(_failure_key(call, run.tool_call_id))
            return failure or await asyncio.to_thread(call.decline, "Repeat the call.")
        if (result := await self._approvals.land(call, slot)) is not None:
            return result
        if run.is_tool_approved(run.tool_name, os.urandom(16).hex()):
            # Only `always_approve` covers a call that was never made.
            return await call.arun()
        return await asyncio.to_thread(call.decline, NO_LONGER_WAITING)


def _failure_key(call: ToolCall, call_id: str) -> object:
    context = call.context
    return context.tenant, context.actor, context.run_id, call.identity(call_id)
