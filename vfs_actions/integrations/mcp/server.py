"""The toolkit's actions as MCP tools, on any transport, and confirming a change with the user."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from vfs_actions.actions.command import CommandAction
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.models import Page
from vfs_actions.definition.results import Preview, Result
from vfs_actions.integrations.binding import Paused, as_base64
from vfs_actions.integrations.mcp.shares import Shares
from vfs_actions.runtime.call import Call, Pause
from vfs_actions.runtime.toolkit import Toolkit, hosted
from vfs_core import ConfigError

_INSTRUCTIONS = "File tools. Paths are relative to the root and use /."
#: A page's text that is longer than this only repeats its data, so structured content omits it.
_MAX_REPEATED_CHARS = 500
_MAX_QUESTION_CHARS = 100_000
_QUESTION_ID = "confirm"
#: A form without fields is a plain yes or no.
_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}
_CANNOT_ASK = (
    "This server asks the user before each change, and this client cannot show the question"
    " (MCP elicitation). Tell the user so."
)


def create_server(
    toolkit: Toolkit,
    context: ActionContext | Callable[[ServerRequestContext[Any]], ActionContext],
    *,
    confirm: bool = False,
    text_only: bool = False,
    calls_per_tenant: int | None = None,
) -> Server[Any]:
    """Return an MCP SDK `Server` with a tool for each action that `toolkit` allows.

    Args:
        context: One context for every call, or a function that returns each request's.
        confirm: Whether the client's user must approve each change, through MCP elicitation.
        text_only: Whether to leave out structured content, which some clients give their model in
            place of the shorter text.
        calls_per_tenant: How many calls of one tenant run at once, or of one actor where there is
            no tenant. Seven times as many may wait, and any more fail with the code `limit`.

    Raises:
        ConfigError: `toolkit` or `context` has the wrong type.

    Example:
        >>> from vfs_actions.integrations.mcp import create_server
        >>> server = create_server(toolkit, context)  # Then: await serve_stdio(server)
    """
    hosted(toolkit)
    if not isinstance(context, ActionContext) and not callable(context):
        raise ConfigError("context must be an ActionContext, or a function that gives one")
    shares = None if calls_per_tenant is None else Shares(calls_per_tenant)

    async def list_tools(
        request: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[_tool(each, toolkit) for each in toolkit.schemas("mcp")]
        )

    async def call_tool(
        request: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        caller = context if isinstance(context, ActionContext) else context(request)
        # JSON-RPC ids start again with every connection, so none is used as a request id.
        call = toolkit.call(params.name, params.arguments, caller)
        pause = _Elicitation(call, request, params, toolkit.undo) if confirm else None
        try:
            result = await (shares.run(call, pause) if shares else call.arun(pause=pause))
            return _tool_result(result, text_only)
        except Paused as paused:
            input_required: types.InputRequiredResult = paused.value
            return input_required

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


def _tool(definition: dict[str, Any], toolkit: Toolkit) -> types.Tool:
    # This hint defaults to true, which says that a tool may reach outside systems.
    action = toolkit.actions[definition["name"]]
    is_open = isinstance(action, CommandAction) and action.asks_first
    definition["annotations"]["openWorldHint"] = is_open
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
    """Return `data` with the error, text and undo id, since some models are shown nothing else."""
    data = dict(result.data)
    if result.error is not None:
        data["error"] = {"code": result.error.code, "message": result.error.message}
    elif not isinstance(result.output, Page) or len(result.text) <= _MAX_REPEATED_CHARS:
        data.setdefault("text", result.text)
    if result.undo_id is not None:
        data["undo_id"] = result.undo_id
    return data


@dataclass
class _Elicitation(Pause):
    """Asks the client's user: by an input-required result, or on older protocols by a request."""

    call: Call
    request: ServerRequestContext[Any]
    params: types.CallToolRequestParams
    has_request_ids: bool

    async def ask(self, preview: Preview) -> object:
        request = self.request
        if not _can_ask(request):
            return _CANNOT_ASK
        if request.protocol_version in MODERN_PROTOCOL_VERSIONS:
            raise Paused(_input_required(preview))
        with suppress(MCPError, ValidationError):
            question = _question(preview)
            return _is_yes(
                await request.session.elicit_form(question, _NO_FIELDS, request.request_id)
            )
        return False

    def resume(self) -> tuple[object, str | None] | None:
        answer = (self.params.input_responses or {}).get(_QUESTION_ID)
        if answer is None or self.params.request_state is None:
            return None
        digest, _, ticket = self.params.request_state.partition(".")
        if ticket and self.has_request_ids:
            self.call.request_id = ticket
        return _is_yes(answer), digest


def _is_yes(answer: object) -> bool:
    return isinstance(answer, types.ElicitResult) and answer.action == "accept"


def _can_ask(request: ServerRequestContext[Any]) -> bool:
    capabilities = request.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that declares elicitation without a mode supports forms.
    return modes is not None and (modes.form is not None or modes.url is None)


def _input_required(preview: Preview) -> types.InputRequiredResult:
    """Return the question. The client calls again, on any replica, with its answer and the state.

    The state is not signed, since it grants nothing that the client could not get by answering yes.
    Its random part becomes the request id, which makes the accepted call idempotent.
    """
    form = types.ElicitRequestFormParams(message=_question(preview), requested_schema=_NO_FIELDS)
    return types.InputRequiredResult(
        input_requests={_QUESTION_ID: types.ElicitRequest(params=form)},
        request_state=f"{preview.digest}.{secrets.token_hex(16)}",
    )


def _question(preview: Preview) -> str:
    text = preview.text
    if len(text) > _MAX_QUESTION_CHARS:
        warning = (
            f"This change is too long to show whole. Paths changed: {len(preview.changes):,}."
            f" Characters left out below: {len(text) - _MAX_QUESTION_CHARS:,}."
        )
        text = f"{warning}\n\n{text[:_MAX_QUESTION_CHARS]}"
    return f"Allow this? {text}"
