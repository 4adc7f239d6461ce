"""OpenAI's own `apply_patch` tool, for a host that calls the Responses API itself."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.results import Result
from vfs_actions.runtime.toolkit import Toolkit

__all__ = ["arun_patch_call", "run_patch_call"]

_HEADERS = {"create_file": "Add", "update_file": "Update", "delete_file": "Delete"}
_OTHER_FILE = re.compile(r"^\*\*\* (\w+ File|Move to):", re.MULTILINE)


def run_patch_call(toolkit: Toolkit, item: object, context: ActionContext) -> dict[str, Any]:
    """Run an `apply_patch_call` as the toolkit's `apply_patch` action.

    Args:
        toolkit: Its `allow`, hidden paths, approval, audit and undo apply.
        item: The item from a response's `output`, as the SDK's object or as a dict.
        context: Whose call it is, and on which files.

    Returns:
        The `apply_patch_call_output` item for the next request's `input`.
    """
    arguments = patch_arguments(field_of(item, "operation"))
    return _output(item, toolkit.run(patch_action(toolkit), arguments, context))


async def arun_patch_call(toolkit: Toolkit, item: object, context: ActionContext) -> dict[str, Any]:
    """As `run_patch_call`, with `toolkit`, `item` and `context`, but without blocking."""
    arguments = patch_arguments(field_of(item, "operation"))
    return _output(item, await toolkit.arun(patch_action(toolkit), arguments, context))


def patch_action(toolkit: Toolkit) -> str:
    return toolkit._selection.names.get("apply_patch", "apply_patch")


def patch_arguments(operation: object) -> dict[str, Any]:
    """Write one operation as a patch. One that is malformed gives a patch that is refused."""
    kind, path, diff, move_to = (
        field_of(operation, n) for n in ("type", "path", "diff", "move_to")
    )
    # A host may approve an operation by its path, so it must not reach any other file.
    names = [str(name) for name in (path, move_to) if name]
    is_exact = all(name == name.strip() and "\n" not in name for name in names)
    if kind not in _HEADERS or not path or not is_exact or _OTHER_FILE.search(str(diff)):
        return {"patch": ""}
    lines = ["*** Begin Patch", f"*** {_HEADERS[kind]} File: {path}"]
    if move_to:
        lines.append(f"*** Move to: {move_to}")
    if diff and kind != "delete_file":
        lines.append(str(diff).removesuffix("\n"))
    return {"patch": "\n".join([*lines, "*** End Patch"])}


def field_of(item: object, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _output(item: object, result: Result) -> dict[str, Any]:
    return {
        "type": "apply_patch_call_output",
        "call_id": field_of(item, "call_id"),
        "status": "completed" if result.ok else "failed",
        "output": result.text,
    }
