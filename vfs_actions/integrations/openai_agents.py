"""The toolkit's actions as function tools of the OpenAI Agents SDK."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from vfs_core._support.lazy import needing

with needing("openai-agents", __name__):
    from agents import (
        ApplyPatchOperation,
        ApplyPatchResult,
        ApplyPatchTool,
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
    from vfs_actions.integrations.approvals import (
        NO_LONGER_WAITING,
        Approvals,
        Question,
        StoredPause,
    )
    from vfs_actions.integrations.binding import (
        CACHE_BYTES,
        Binding,
        ContextSource,
        Paused,
        as_base64,
        flagged_text,
        identity,
        parsed,
    )
    from vfs_actions.integrations.openai import field_of, patch_action, patch_arguments
    from vfs_actions.runtime.call import Arguments, Call
    from vfs_actions.runtime.toolkit import Toolkit
    from vfs_actions.runtime.waiting import look
    from vfs_core import ConfigError

__all__ = ["FileTools"]

_Answers: TypeAlias = Callable[[str], bool | None]


class FileTools(list[Tool]):
    """A list of function tools, one for each action that `toolkit` allows.

    Args:
        context: One `ActionContext` for every call, or a function that takes the run's `context=`
            and returns one. By default the run's `context=` must be the `ActionContext`.
        approval: Whether each change interrupts the run. `preview` gives its diff.
        native_patch: Whether `apply_patch` is OpenAI's own tool, which its models are trained on,
            and not a function tool. Only the Responses API has it.

    Raises:
        ConfigError: An argument has the wrong type, or `native_patch` has no action to run.

    Example:
        >>> from vfs_actions.integrations.openai_agents import FileTools
        >>> tools = FileTools(toolkit, approval=True)  # For Agent(name=..., tools=tools).
    """

    def __init__(
        self,
        toolkit: Toolkit,
        *,
        context: ContextSource = None,
        approval: bool = False,
        native_patch: bool = False,
    ) -> None:
        self._binding = Binding(toolkit, context, approval)
        self._approvals = Approvals()
        self._failures = LruCache(CACHE_BYTES)
        self._native = patch_action(toolkit) if native_patch else None
        if native_patch and self._native not in toolkit.actions:
            raise ConfigError("native_patch needs a toolkit that allows apply_patch")
        super().__init__(map(self._tool, toolkit.actions.values()))

    async def preview(self, interruption: ToolApprovalItem, context: object = None) -> str:
        """Return what approving `interruption` would change, with its diff, as text for a person.

        `context` is the `context=` that the run was given.

        Raises:
            ConfigError: The interruption is not for a change that these tools ask approval for.
        """
        raw, call_id = interruption.raw_item, interruption.call_id
        if self._native and field_of(raw, "type") == "apply_patch_call":
            operations = field_of(raw, "operations") or [field_of(raw, "operation")]
            calls = [(self._native, patch_arguments(each)) for each in operations]
            return "\n".join([await self._question(*each, context, call_id) for each in calls])
        arguments = parsed(interruption.arguments or "")
        return await self._question(interruption.name or "", arguments, context, call_id)

    async def _question(
        self, name: str, arguments: Arguments, context: object, call_id: object
    ) -> str:
        call = self._binding.call(name, arguments, context)
        if not (self._binding.approval and call.mutates):
            raise ConfigError(f"{name!r} is not a change for which these tools ask approval")
        pause = _Interruption(self._approvals, call, call_id)
        question = await pause.question()
        if isinstance(question, Result):
            return f"{name} would fail: {question.text}"
        return question.text

    def _tool(self, action: Action) -> Tool:
        asks = self._binding.approval and action.mutates
        if action.name == self._native:
            editor = _Editor(self, action.name)
            return ApplyPatchTool(editor, needs_approval=editor.needs_approval if asks else False)
        try:
            schema, strict = strict_schema(action.input_schema, "openai"), True
        except ConfigError:
            schema, strict = action.input_schema, False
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
        """Whether to ask a person. A call that would fail is not shown: `_invoke` reports it."""
        call = self._binding.call(name, arguments, run.context)
        pause = _Interruption(self._approvals, call, call_id)
        asked = await pause.question()
        if isinstance(asked, Result):
            self._failures.put(pause.key, asked, len(asked.text))
        return not isinstance(asked, Result)

    async def _run(self, call: Call, call_id: str, approved: _Answers) -> Result:
        pause = result = None
        if self._binding.approval and call.mutates:
            pause = _Interruption(self._approvals, call, call_id, approved)
            if not approved(call_id):
                # Its preview failed, so nobody was asked. Report that, and do not run it again.
                result = self._failures.get(pause.key)
        return result or await call.arun(pause=pause)

    async def _invoke(self, name: str, run: ToolContext[Any], arguments: str) -> Any:
        # No request id: a call id is unique only within a run, and a run has no id of its own.
        call = self._binding.call(name, parsed(arguments), run.context)
        result = await self._run(
            call, run.tool_call_id, partial(run.is_tool_approved, run.tool_name)
        )
        if (image := result.image) is None:
            return flagged_text(result)
        url = f"data:{image.media_type};base64,{as_base64(image.content)}"
        return [ToolOutputText(text=result.text), ToolOutputImage(image_url=url)]


class _Editor:
    """The SDK's `ApplyPatchEditor`. Each operation is one call of the action called `name`."""

    def __init__(self, tools: FileTools, name: str) -> None:
        self._tools, self._name = tools, name

    async def needs_approval(
        self, run: RunContextWrapper[Any], operation: ApplyPatchOperation, call_id: str
    ) -> bool:
        arguments = patch_arguments(operation)
        return await self._tools._needs_approval(self._name, run, arguments, call_id)

    async def _apply(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        run, call_id = operation.ctx_wrapper, operation.call_id or ""
        approved = partial(run.is_tool_approved, "apply_patch") if run else lambda _: False
        call = self._tools._binding.call(
            self._name, patch_arguments(operation), run and run.context
        )
        result = await self._tools._run(call, call_id, approved)
        return ApplyPatchResult(status="completed" if result.ok else "failed", output=result.text)

    create_file = update_file = delete_file = _apply


class _Interruption(StoredPause):
    """Pauses in the SDK's two steps: it asks in `needs_approval`, and resumes in the tool call.

    `approved` is given only in the second step. It returns the person's answer for a call id.
    """

    def __init__(
        self, approvals: Approvals, call: Call, call_id: object, approved: _Answers | None = None
    ) -> None:
        super().__init__(approvals, call, identity(call, call_id))
        self._call_id, self._approved = str(call_id), approved

    async def question(self) -> Question | Result:
        """Return the question to show, or the result if there is nothing to approve."""
        if (asked := await look(self.waiting)) and asked.text:
            return asked
        try:
            return await self.call.arun(pause=self)
        except Paused as paused:
            question: Question = paused.value
            return question

    def show(self, question: Question) -> object:
        raise Paused(question)

    def resume(self) -> tuple[object, str | None] | None:
        if self._approved is None:
            return None
        if not self._approved(self._call_id):
            return "Repeat the call.", None
        if question := self.waiting():
            return True, question.digest
        # Detect `always_approve` with a random call id, which nothing else would approve.
        is_always_approved = self._approved(os.urandom(16).hex())
        return True if is_always_approved else NO_LONGER_WAITING, None
