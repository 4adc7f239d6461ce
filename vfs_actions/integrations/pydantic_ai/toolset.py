"""The toolkit's actions as a pydantic-ai toolset."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Any

from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolReturn
from pydantic_ai.tools import ToolAnnotations, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from vfs_actions.definition.action import Action
from vfs_actions.definition.results import Result
from vfs_actions.integrations.approvals import Approvals
from vfs_actions.integrations.binding import Binding, ContextSource, ToolCall, parsed
from vfs_actions.runtime.toolkit import Toolkit

_NOT_AN_OBJECT = "<not a JSON object>"


class FileToolset(AbstractToolset[Any]):
    """A tool for each allowed action. The context is the run's `deps`, or `context(deps)`.

    With `approval`, a change becomes a deferred tool request whose metadata has `text` and `diff`.
    """

    def __init__(
        self,
        toolkit: Toolkit,
        *,
        context: ContextSource = None,
        approval: bool = False,
        id: str | None = None,
    ) -> None:
        self._binding = Binding(toolkit, context, approval)
        self._approvals = Approvals()
        self._id = id
        self._definitions = [_definition(action) for action in toolkit.actions.values()]

    @property
    def id(self) -> str | None:
        return self._id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            definition.name: ToolsetTool(
                toolset=self,
                tool_def=definition,
                max_retries=ctx.max_retries,
                args_validator=_Unchecked(),
            )
            for definition in self._definitions
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> ToolReturn[Any]:
        arguments = tool_args.get(_NOT_AN_OBJECT, tool_args)
        call = self._binding.call(name, arguments, ctx.deps, _place(ctx))
        if self._binding.approval and call.mutates:
            result = await self._once_approved(call, ctx)
        else:
            result = await call.arun()
        if not result.ok:
            # Unlike `ModelRetry`, this has no limit past which the run is aborted.
            raise ToolFailed(result.text)
        shown: Any = result.text
        if image := result.image:
            shown = [shown, BinaryContent(image.content, media_type=image.media_type)]
        return ToolReturn(shown, metadata={"undo_id": result.undo_id} if result.undo_id else None)

    async def _once_approved(self, call: ToolCall, ctx: RunContext[Any]) -> Result:
        # Not the call's place, which is lost when a web front end rebuilds the history.
        slot = call.identity(ctx.tool_call_id)
        if ctx.tool_call_approved:
            if (original := _as_the_model_made_it(call, ctx)).arguments != call.arguments:
                replaced = original.identity(ctx.tool_call_id)
                if digest := await asyncio.to_thread(
                    self._approvals.amend, original, replaced, call
                ):
                    return await call.arun(digest)
            if (result := await self._approvals.land(call, slot)) is not None:
                return result
        asked = await asyncio.to_thread(self._approvals.ask, call, slot)
        if isinstance(asked, Result):
            return asked
        raise ApprovalRequired({"text": asked.text, "diff": asked.diff})


def _definition(action: Action) -> ToolDefinition:
    return ToolDefinition(
        name=action.name,
        description=action.description,
        parameters_json_schema=action.input_schema,
        # Changes in one response land in the order that the model gave them.
        sequential=action.mutates,
        annotations=ToolAnnotations(
            read_only=not action.mutates,
            destructive=action.destructive,
            idempotent=action.idempotent,
        ),
    )


class _Unchecked:
    """Leaves validation to the toolkit: a failure here would count towards aborting the run."""

    def validate_json(self, input: str | bytes | bytearray, **_options: Any) -> Any:
        return self.validate_python(parsed(input if isinstance(input, str) else input.decode()))

    def validate_python(self, input: Any, **_options: Any) -> Any:
        return input if isinstance(input, dict) else {_NOT_AN_OBJECT: input}


def _responses(ctx: RunContext[Any]) -> list[ModelResponse]:
    return [message for message in ctx.messages if isinstance(message, ModelResponse)]


def _place(ctx: RunContext[Any]) -> object:
    """By the response that made the call, since a resumed run has a new id and step count."""
    if not (responses := _responses(ctx)):
        return None
    last = responses[-1]
    return last.run_id, len(responses), last.timestamp.timestamp(), ctx.tool_call_id


def _as_the_model_made_it(call: ToolCall, ctx: RunContext[Any]) -> ToolCall:
    for response in _responses(ctx)[-1:]:
        for part in response.tool_calls:
            if part.tool_call_id == ctx.tool_call_id:
                arguments = parsed(part.args) if isinstance(part.args, str) else part.args or {}
                return replace(call, arguments=arguments)
    return call
