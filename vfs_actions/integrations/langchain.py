"""The toolkit's actions as LangChain tools."""

from __future__ import annotations

from typing import Any

from vfs_core._support.lazy import needing

with needing("langchain", __name__):
    from langchain_core.messages import ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool
    from pydantic import BaseModel, PrivateAttr

    from vfs_actions.definition.action import Action
    from vfs_actions.definition.results import Result
    from vfs_actions.integrations.binding import ContextSource, as_base64, flagged_text
    from vfs_actions.integrations.graph import GraphCalls
    from vfs_actions.runtime.toolkit import Toolkit

__all__ = ["file_tools"]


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


class _ActionTool(BaseTool):
    _action: Action = PrivateAttr()
    _calls: GraphCalls = PrivateAttr()

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return self._action.input_model

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # Not as keywords: a model's argument named `self` or `config` would clash with LangChain's.
        return (tool_input, tool_call_id), {}

    def _run(self, arguments: Any, call_id: str | None) -> Any:
        return self._message(self._calls.run(self._action.name, arguments, call_id), call_id)

    async def _arun(self, arguments: Any, call_id: str | None) -> Any:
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
