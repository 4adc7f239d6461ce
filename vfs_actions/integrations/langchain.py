"""The toolkit's actions as LangChain tools."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from vfs_core._support.lazy import needing

with needing("langchain", __name__):
    from langchain_core.messages import ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool
    from pydantic import BaseModel, PrivateAttr

    from vfs_actions.definition.action import Action
    from vfs_actions.definition.results import Result
    from vfs_actions.integrations.binding import ContextSource, as_base64, flagged_text, parsed
    from vfs_actions.integrations.graph import GraphCalls
    from vfs_actions.runtime.toolkit import Toolkit

__all__ = ["file_tools"]

#: The arguments and id of the tool call in progress. LangChain gives `_run` neither as they came.
_tool_call: ContextVar[tuple[Any, str | None]] = ContextVar("tool_call")


def file_tools(
    toolkit: Toolkit, *, context: ContextSource = None, approval: bool = False
) -> list[BaseTool]:
    """Return a LangChain tool for each action that `toolkit` allows.

    Args:
        context: One `ActionContext` for every call, or a function that takes the run's `context=`
            and returns one. By default the run's `context=` must be the `ActionContext`.
        approval: Whether each change interrupts the graph, with a review request that has its diff.

    Raises:
        ConfigError: An argument has the wrong type.

    Example:
        >>> from vfs_actions.integrations.langchain import file_tools
        >>> tools = file_tools(toolkit, approval=True)  # For create_agent(model, tools).
    """
    calls = GraphCalls(toolkit, context, approval)
    tools: list[BaseTool] = []
    for action, schema in zip(toolkit.actions.values(), toolkit.schemas("anthropic"), strict=True):
        # LangChain does not validate against a dict schema, which leaves that to the toolkit.
        tool = _ActionTool(
            name=action.name, description=action.description, args_schema=schema["input_schema"]
        )
        tool._action, tool._calls = action, calls
        tools.append(tool)
    return tools


@contextmanager
def _calling(arguments: Any, call_id: str | None) -> Iterator[dict[str, Any]]:
    """Set `_tool_call`, and yield the arguments as a dict, which LangChain requires."""
    shown = parsed(arguments) if isinstance(arguments, str) else arguments
    token = _tool_call.set((arguments, call_id))
    try:
        yield shown if isinstance(shown, dict) else {"input": shown}
    finally:
        _tool_call.reset(token)


class _ActionTool(BaseTool):
    _action: Action = PrivateAttr()
    _calls: GraphCalls = PrivateAttr()

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return self._action.input_model

    def run(self, tool_input: str | dict[str, Any], *others: Any, **options: Any) -> Any:
        with _calling(tool_input, options.get("tool_call_id")) as shown:
            return super().run(shown, *others, **options)

    async def arun(self, tool_input: str | dict[str, Any], *others: Any, **options: Any) -> Any:
        with _calling(tool_input, options.get("tool_call_id")) as shown:
            return await super().arun(shown, *others, **options)

    # `self` is positional only, since a model may send an argument of that name.

    def _run(self, /, **_arguments: Any) -> Any:
        arguments, call_id = _tool_call.get()
        return self._message(self._calls.run(self._action.name, arguments, call_id), call_id)

    async def _arun(self, /, **_arguments: Any) -> Any:
        arguments, call_id = _tool_call.get()
        return self._message(await self._calls.arun(self._action.name, arguments, call_id), call_id)

    def _message(self, result: Result, call_id: str | None) -> Any:
        content: Any = flagged_text(result)
        if image := result.image:
            content = [
                {"type": "text", "text": content},
                {
                    "type": "image",
                    "base64": as_base64(image.content),
                    "mime_type": image.media_type,
                },
            ]
        if call_id is None:
            return content
        return ToolMessage(
            content,
            name=self.name,
            tool_call_id=call_id,
            status="success" if result.ok else "error",
            artifact={"undo_id": result.undo_id} if result.undo_id else None,
        )
