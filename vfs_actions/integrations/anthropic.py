"""Anthropic's text editor and memory tools. Each command runs one of the toolkit's actions."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from vfs_core._support.lazy import needing

with needing("anthropic", __name__):
    from anthropic.lib.tools import (
        BetaAsyncBuiltinFunctionTool,
        BetaBuiltinFunctionTool,
        BetaFunctionToolResultType,
        ToolError,
    )
    from anthropic.types.beta import BetaToolUnionParam

    from vfs_actions.definition.context import ActionContext
    from vfs_actions.definition.errors import ActionError, quoted
    from vfs_actions.definition.paths import relative_path, with_last_slash
    from vfs_actions.definition.results import Result
    from vfs_actions.integrations.binding import as_base64
    from vfs_actions.replies.pages import cut_note
    from vfs_actions.runtime.call import Call
    from vfs_actions.runtime.toolkit import Toolkit, hosted
    from vfs_actions.runtime.waiting import look
    from vfs_core import ConfigError, Filesystem, VFSError, paths

__all__ = ["AsyncMemoryTool", "AsyncTextEditorTool", "MemoryTool", "TextEditorTool"]

_MEMORIES = "memories"
_REPLACE_ARGUMENTS = ("command", "path", "old_str", "new_str", "replace_all")
#: Advice may name only these actions, since the model may have no tool but this one.
_COMMAND_NAMES = {"read_file": "view", "list_contents": "view"}


class _Commands:
    """Turns a command into a `Call`, and its `Result` into a tool result."""

    _definition: ClassVar[BetaToolUnionParam]
    _commands: ClassVar[tuple[str, ...]] = ("view", "create", "str_replace", "insert")
    _create_overwrites: ClassVar[bool] = True

    def __init__(self, toolkit: Toolkit, context: ActionContext) -> None:
        if not isinstance(context, ActionContext):
            raise ConfigError("context must be an ActionContext")
        self._toolkit, self._given_context = hosted(toolkit), context

    def to_dict(self) -> BetaToolUnionParam:
        """Return the tool's definition, for the `tools` of a request."""
        return self._definition.copy()

    @property
    def _context(self) -> ActionContext:
        return self._given_context

    def _call(self, given: object) -> Call:
        command = given.get("command") if isinstance(given, Mapping) else None
        if not isinstance(given, Mapping) or command not in self._commands:
            raise ToolError(f"command must be one of {', '.join(self._commands)}.")
        name, arguments = self._action(command, given)
        call = self._toolkit.call(
            self._toolkit._selection.as_offered(name), arguments, self._context
        )
        call._names = _COMMAND_NAMES
        return call

    def _action(self, command: str, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        path = self._path(given, "path")
        if command == "view":
            more = {"path": path, "cursor": given.get("cursor")}
            if self._kind(path) == "directory":
                return "list_contents", more | {"depth": 2}
            return "read_file", more | _window(given.get("view_range"))
        if command == "create":
            content = _required(given, "file_text")
            return "write_file", {
                "path": path,
                "content": content,
                "overwrite": self._create_overwrites,
            }
        if command == "insert":
            # Earlier versions of the tool call this text `new_str`.
            text = _required(given, "new_str" if given.get("new_str") else "insert_text")
            edit = {"insert_line": _required(given, "insert_line"), "new_text": text}
        else:
            # Without `new_str` the text is deleted, so another name for it must not be ignored.
            others = [name for name in given if name not in _REPLACE_ARGUMENTS and given[name]]
            if others and given.get("new_str") is None:
                raise ToolError(f"The str_replace command takes new_str, not {quoted(others[0])}.")
            edit = {"old_text": _required(given, "old_str"), "new_text": given.get("new_str") or ""}
            edit["replace_all"] = given.get("replace_all")
        return "edit_file", {"path": path, "edits": [edit]}

    def _path(self, given: Mapping[str, Any], name: str) -> str:
        path = _required(given, name)
        if not isinstance(path, str):
            raise ToolError(f"{name} must be a string.")
        # The model is trained to send absolute paths. Without a host folder, `/` is the root.
        return path.lstrip("/") if self._context.absolute_root is None else path

    def _kind(self, path: str, follow_links: bool = True) -> str | None:
        """Return what is at `path`, under the toolkit's rules. The action reports any error."""
        with suppress(VFSError, ActionError):
            fs = self._toolkit._policy.views(self._context).readable
            path = relative_path(path, self._context.absolute_root)
            return fs.stat(path, follow_links=follow_links).kind
        return None

    def _answer(self, result: Result) -> BetaFunctionToolResultType:
        if result.error is not None:
            raise ToolError(self._complaint(result.error))
        text, cursor = result.text, result.data.get("next_cursor")
        content, start = result.data.get("content"), result.data.get("start_line")
        if cursor and start and isinstance(content, str) and content.endswith("\n"):
            line = start + content.count("\n")
            note = f"\n[Cut. For more, view with view_range=[{line}, -1]]"
            text = text.removesuffix(cut_note(cursor)) + note
        if (image := result.image) is None:
            return text
        source: Any = {
            "type": "base64",
            "media_type": image.media_type,
            "data": as_base64(image.content),
        }
        return [{"type": "text", "text": text}, {"type": "image", "source": source}]

    def _complaint(self, error: ActionError) -> str:
        """Return the error in the words of this tool's own commands."""
        if error.code == "not_enabled":
            return "This command is not enabled here."
        if error.code == "already_exists" and error.paths:
            return f"{quoted(error.paths[0])} already exists. Edit it, or delete it first."
        first, newline, excerpt = error.message.partition("\n")
        if error.code in ("no_match", "ambiguous_match", "invalid_arguments"):
            first = first.replace("old_text", "old_str").replace(", or set replace_all", "")
        return first.partition(" Usage: ")[0] + newline + excerpt


def _required(given: Mapping[str, Any], name: str) -> Any:
    if given.get(name) is None:
        raise ToolError(f"The {given['command']} command needs {name}.")
    return given[name]


def _window(view_range: object) -> dict[str, int]:
    with suppress(ValueError, RecursionError):
        view_range = json.loads(view_range) if isinstance(view_range, str) else view_range
    match view_range:
        case None | []:
            return {}
        case [int(first), -1]:
            return {"start_line": first or 1}
        case [int(first), int(last)] if last >= max(first, 1):
            return {"start_line": max(first, 1), "max_lines": last - max(first, 1) + 1}
    raise ToolError("view_range must be [first, last], counting from 1. A last of -1 is the end.")


class _Editor(_Commands):
    _definition: ClassVar[BetaToolUnionParam] = {
        "type": "text_editor_20250728",
        "name": "str_replace_based_edit_tool",
    }


class _Memory(_Commands):
    _definition: ClassVar[BetaToolUnionParam] = {"type": "memory_20250818", "name": "memory"}
    _commands = (*_Commands._commands, "delete", "rename")
    _create_overwrites = False
    #: The last filesystem that the context named, and its view. A registry may open it anew.
    _confined: tuple[Filesystem, Filesystem] | None = None

    @property
    def _context(self) -> ActionContext:
        """The host's run, with all else hidden, so that no link or hint leads out of memories."""
        given = self._given_context
        fs, confined = given.fs, self._confined
        if confined is None or confined[0] is not fs:
            confined = self._confined = fs, fs.restricted(hide=["/*", f"!/{_MEMORIES}"])
        context = given.over(confined[1])
        context.versions = given.versions
        return context

    def _action(self, command: str, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        if command == "rename":
            old, new = self._path(given, "old_path"), self._path(given, "new_path")
            return "move_file", {"source": old, "destination": new}
        if command != "delete":
            return super()._action(command, given)
        path = self._path(given, "path")
        if self._kind(path, follow_links=False) == "directory":
            return "delete_directory", {"path": path, "recursive": True}
        return "delete_file", {"path": path}

    def _path(self, given: Mapping[str, Any], name: str) -> str:
        with suppress(VFSError):
            path = paths.normalize((spelled := str(_required(given, name))).lstrip("/"))
            if path.startswith(f"{_MEMORIES}/") or (path, given["command"]) == (_MEMORIES, "view"):
                return with_last_slash(path, spelled)
        raise ToolError(f"{name} must be inside /{_MEMORIES}.")

    def _answer(self, result: Result) -> BetaFunctionToolResultType:
        # A model looks here first in every conversation, before anything has been saved.
        if result.error and (result.error.code, result.error.paths) == ("not_found", (_MEMORIES,)):
            return "The directory is empty."
        return super()._answer(result)


class _Blocking(_Commands, BetaBuiltinFunctionTool):
    def call(self, input: object) -> BetaFunctionToolResultType:
        """Run the command in a `tool_use` block's `input`, and return the result's content.

        Raises:
            ToolError: The command failed. The SDK's runner sends that to the model as an error.
        """
        return self._answer(self._call(input).run())


class _Async(_Commands, BetaAsyncBuiltinFunctionTool):
    async def call(self, input: object) -> BetaFunctionToolResultType:
        """Run the command in a `tool_use` block's `input`, without blocking the event loop.

        Raises:
            ToolError: The command failed. The SDK's runner sends that to the model as an error.
        """
        call = await look(partial(self._call, input))
        return self._answer(await call.arun())


class TextEditorTool(_Editor, _Blocking):
    """Claude's text editor tool, for the `tools` of `client.beta.messages.tool_runner`.

    Args:
        toolkit: Its `allow`, hidden paths, approval, audit and undo apply to every command.
        context: The files and the run. Set its `absolute_root` if the model knows their real path.

    Raises:
        ConfigError: An argument has the wrong type.
    """


class AsyncTextEditorTool(_Editor, _Async):
    """`TextEditorTool`, with the same `toolkit` and `context`, for an `AsyncAnthropic` client."""


class MemoryTool(_Memory, _Blocking):
    """Claude's memory tool, for the `tools` of `client.beta.messages.tool_runner`.

    Args:
        toolkit: Its `allow`, hidden paths, approval, audit and undo apply to every command.
        context: The run, and the filesystem whose `memories` directory the tool is confined to.

    Raises:
        ConfigError: An argument has the wrong type.
    """


class AsyncMemoryTool(_Memory, _Async):
    """`MemoryTool`, with the same `toolkit` and `context`, for an `AsyncAnthropic` client."""
