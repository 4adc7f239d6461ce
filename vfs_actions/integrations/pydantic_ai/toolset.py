"""The toolkit's actions as a pydantic-ai toolset."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolReturn
from pydantic_ai.tools import ToolAnnotations, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from vfs_actions.definition.action import Action
from vfs_actions.definition.results import Result
from vfs_actions.integrations.approvals import Approvals, Question, StoredPause
from vfs_actions.integrations.binding import Binding, ContextSource, identity, parsed
from vfs_actions.runtime.call import Call
from vfs_actions.runtime.toolkit import Toolkit

_NOT_AN_OBJECT = "<not a JSON object>"


class FileToolset(AbstractToolset[Any]):
    """A pydantic-ai toolset with a tool for each action that `toolkit` allows.

    Args:
        context: One `ActionContext` for every call, or a function that takes the run's `deps` and
            returns one. By default `deps` must be the `ActionContext`.
        approval: Whether each change is a deferred tool request, with `text` and `diff` metadata.
        id: The toolset's id in pydantic-ai.

    Raises:
        ConfigError: An argument has the wrong type.

    Example:
        >>> from vfs_actions.integrations.pydantic_ai import FileToolset
        >>> toolset = FileToolset(toolkit)  # For Agent(model, toolsets=[toolset]).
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
        call = self._binding.call(name, arguments, ctx.deps)
        self._binding.act_once(call, _place(ctx))
        asks = self._binding.approval and call.mutates
        pause = _Deferral(self._binding.toolkit, self._approvals, call, ctx) if asks else None
        result = await call.arun(pause=pause)
        if not result.ok:
            # Unlike `ModelRetry`, this has no limit past which the run is aborted.
            raise ToolFailed(result.text)
        shown: Any = result.text
        if image := result.image:
            shown = [shown, BinaryContent(image.content, media_type=image.media_type)]
        return ToolReturn(shown, metadata={"undo_id": result.undo_id} if result.undo_id else None)


class _Deferral(StoredPause):
    """Pauses by raising `ApprovalRequired`, which pydantic-ai turns into a deferred request."""

    def __init__(
        self, toolkit: Toolkit, approvals: Approvals, call: Call, ctx: RunContext[Any]
    ) -> None:
        # Keyed by call id, since `_place` changes when a front end rebuilds the message history.
        super().__init__(approvals, call, identity(call, ctx.tool_call_id))
        self._toolkit = toolkit
        self._ctx = ctx

    def show(self, question: Question) -> object:
        raise ApprovalRequired({"text": question.text, "diff": question.diff})

    def resume(self) -> tuple[object, str | None] | None:
        if not self._ctx.tool_call_approved:
            if (asked := self.waiting()) and asked.text:
                self.show(asked)
            return None
        if digest := self._approved_rewrite():
            return True, digest
        question = self.waiting()
        return (True, question.digest) if question else None

    def _approved_rewrite(self) -> str | None:
        """Return the digest of a call that the reviewer rewrote, if it needs no second review.

        It needs none if it changes only paths that they were shown, and those are unchanged since.
        """
        call, arguments = self.call, _arguments_from_model(self._ctx)
        if arguments is None or arguments == call.arguments:
            return None
        original = self._toolkit.call(call.name, arguments, call.context)
        first = StoredPause(self.approvals, original, identity(original, self._ctx.tool_call_id))
        if (question := first.waiting()) is None:
            return None
        first.forget()
        # Check the original last, so that it reveals a change made between the two.
        new = self._toolkit.prepare(
            call.name, call.arguments, call.context, request_id=call.request_id
        )
        with closing(original):
            shown = original._saved_preview(question.digest).if_current() or original.preview()
        if isinstance(new, Result) or isinstance(shown, Result) or shown.digest != question.digest:
            return None
        was_shown = {c.path for c in new.changes} <= {c.path for c in shown.changes}
        return new.digest if was_shown else None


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
    """Locate the call by its model response, since a resumed run has a new id and step count."""
    if not (responses := _responses(ctx)):
        return None
    last = responses[-1]
    return last.run_id, len(responses), last.timestamp.timestamp(), ctx.tool_call_id


def _arguments_from_model(ctx: RunContext[Any]) -> dict[str, Any] | str | None:
    for response in _responses(ctx)[-1:]:
        for part in response.tool_calls:
            if part.tool_call_id == ctx.tool_call_id:
                return parsed(part.args) if isinstance(part.args, str) else part.args or {}
    return None
