"""Asking the client's user before a change, in the way that each protocol version has."""

from __future__ import annotations

import asyncio
import secrets
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.results import Preview, Result
from vfs_actions.runtime.toolkit import Toolkit

MAX_QUESTION_CHARS = 100_000

_QUESTION = "confirm"
#: A form without fields is a plain yes or no.
_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}
_CANNOT_ASK = (
    "This server asks the user before each change, and this client cannot show the question"
    " (MCP elicitation). Tell the user so."
)


async def run_confirmed(
    toolkit: Toolkit,
    context: ActionContext,
    request: ServerRequestContext[Any],
    params: types.CallToolRequestParams,
) -> Result | types.InputRequiredResult:
    """Land exactly the change that the user accepts. Anything but an acceptance is a no."""
    call = params.name, params.arguments, context
    answer = (params.input_responses or {}).get(_QUESTION)
    state = params.request_state
    if answer is None or state is None:
        preview = await asyncio.to_thread(toolkit.prepare, *call)
        if isinstance(preview, Result):
            return preview
        if not _can_ask(request):
            return await asyncio.to_thread(toolkit.decline, *call, reason=_CANNOT_ASK)
        if request.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return _input_required(preview)
        answer, state = await _elicited(request, preview), preview.digest
    if not (isinstance(answer, types.ElicitResult) and answer.action == "accept"):
        return await asyncio.to_thread(toolkit.decline, *call)
    digest, _, ticket = state.partition(".")
    # Not `land`, so that the toolkit's own `approve` is asked as well.
    return await toolkit.arun(
        *call, if_preview=digest, request_id=ticket if ticket and toolkit.undo else None
    )


def _can_ask(request: ServerRequestContext[Any]) -> bool:
    capabilities = request.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # Naming no mode at all means forms.
    return modes is not None and (modes.form is not None or modes.url is None)


def _input_required(preview: Preview) -> types.InputRequiredResult:
    """The client answers by calling again, perhaps on another replica, and echoes the state.

    The state needs no seal: it grants nothing that the client could not get by answering yes. Its
    ticket makes an accepted call act once, however often the client sends it.
    """
    form = types.ElicitRequestFormParams(message=_question(preview), requested_schema=_NO_FIELDS)
    return types.InputRequiredResult(
        input_requests={_QUESTION: types.ElicitRequest(params=form)},
        request_state=f"{preview.digest}.{secrets.token_hex(16)}",
    )


async def _elicited(
    request: ServerRequestContext[Any], preview: Preview
) -> types.ElicitResult | None:
    try:
        return await request.session.elicit_form(_question(preview), _NO_FIELDS, request.request_id)
    except (MCPError, ValidationError):
        return None


def _question(preview: Preview) -> str:
    text = preview.text
    if len(text) > MAX_QUESTION_CHARS:
        warning = (
            f"This change is too long to show whole. Paths changed: {len(preview.changes):,}."
            f" Characters left out below: {len(text) - MAX_QUESTION_CHARS:,}."
        )
        text = f"{warning}\n\n{text[:MAX_QUESTION_CHARS]}"
    return f"Allow this? {text}"
