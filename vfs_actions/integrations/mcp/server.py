"""The toolkit's actions as MCP tools, on any transport."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp.server import Server, ServerRequestContext

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.models import Page
from vfs_actions.definition.results import Result
from vfs_actions.integrations.binding import as_base64
from vfs_actions.integrations.mcp.confirmation import run_confirmed
from vfs_actions.runtime.toolkit import Toolkit
from vfs_core import ConfigError

_INSTRUCTIONS = "File tools. Paths are relative to the root and use /."
#: Past this, the text of a page only repeats its data.
_NOTE_CHARS = 500


def create_server(
    toolkit: Toolkit,
    context: ActionContext | Callable[[ServerRequestContext[Any]], ActionContext],
    *,
    confirm: bool = False,
    text_only: bool = False,
) -> Server[Any]:
    """An SDK server whose calls are all one run, or that takes a context from each request.

    `confirm` shows each change to the client's user first. `text_only` leaves out structured
    content, which some clients give their model in place of the shorter text.
    """
    if not isinstance(toolkit, Toolkit):
        raise ConfigError("the first argument must be a Toolkit")
    if not isinstance(context, ActionContext) and not callable(context):
        raise ConfigError("context must be an ActionContext, or a function that gives one")

    async def list_tools(
        request: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(each) for each in toolkit.schemas("mcp")])

    async def call_tool(
        request: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        caller = context if isinstance(context, ActionContext) else context(request)
        action = toolkit.actions.get(params.name)
        # JSON-RPC ids start again with every connection, so none is passed as a request id.
        if confirm and action is not None and action.mutates:
            result = await run_confirmed(toolkit, caller, request, params)
        else:
            result = await toolkit.arun(params.name, params.arguments, caller)
        return _tool_result(result, text_only) if isinstance(result, Result) else result

    return Server(
        "vfs",
        version=_version(),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # No argument travels in a header. Without this, each HTTP call would list every tool.
        get_tool_input_schema=lambda name: None,
    )


def _version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("vfs-core")
    except PackageNotFoundError:
        return ""


def _tool(definition: dict[str, Any]) -> types.Tool:
    # Left out, the hint means that a tool may reach anything.
    definition["annotations"]["openWorldHint"] = False
    return types.Tool.model_validate(definition)


def _tool_result(result: Result, text_only: bool) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=result.text)]
    if result.image is not None:
        encoded = as_base64(result.image.content)
        content.append(types.ImageContent(data=encoded, mime_type=result.image.media_type))
    # Some clients drop all other content once there is structured content, images included.
    if text_only or result.image is not None:
        return types.CallToolResult(content=content, is_error=not result.ok)
    return types.CallToolResult(
        content=content, structured_content=_structured(result), is_error=not result.ok
    )


def _structured(result: Result) -> dict[str, Any]:
    """`data`, with all else that a model needs if it is shown nothing but this."""
    data = dict(result.data)
    if result.error is not None:
        data["error"] = {"code": result.error.code, "message": result.error.message}
    elif not isinstance(result.output, Page) or len(result.text) <= _NOTE_CHARS:
        data.setdefault("text", result.text)
    if result.undo_id is not None:
        data["undo_id"] = result.undo_id
    return data
