"""`list_contents`, `stat`, `file_exists` and `get_visibility`."""

from __future__ import annotations

import hashlib
import time
from typing import Any

from pydantic import Field

from vfs_actions.definition.action import action
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.models import Input, OnePath, Output, Page, VirtualPath
from vfs_actions.definition.paths import entry_at
from vfs_actions.definition.running import RunningContext
from vfs_actions.replies.pages import (
    decode_cursor,
    encode_cursor,
    fill_page,
    refusal_note,
    room_for_items,
)
from vfs_actions.replies.wording import shown
from vfs_actions.search.walk import readable_entries, resume_point
from vfs_core import Entry

_PIECE = 2**20


class ListInput(Input):
    path: VirtualPath = ""
    depth: int = Field(default=1, ge=1)
    cursor: str | None = None


class ListOutput(Page):
    entries: list[dict[str, Any]]


@action()
def list_contents(params: ListInput, context: RunningContext) -> ListOutput:
    """List a directory, with sizes. All paths are relative to the root."""
    question = ("list_contents", params.path, params.depth)
    (after,) = decode_cursor(params.cursor, question, str) if params.cursor else ("",)
    deepest = params.depth + (params.path.count("/") if params.path else -1)
    refused: list[str] = []
    if params.depth == 1:
        listing = context.fs.list_contents(params.path, after=resume_point(after))
    else:
        listing = readable_entries(
            context.fs,
            params.path,
            refused,
            after=after,
            descend=lambda directory: directory.count("/") < deepest,
            details=True,
        )
    entries, text, cursor = fill_page(
        ((entry, _line(entry)) for entry in listing),
        lambda entry: encode_cursor(question, entry.sort_key),
        room_for_items(context.max_chars),
    )
    text = text or ("No more entries." if after else "The directory is empty.")
    return ListOutput(
        text=refusal_note(refused) + text,
        entries=[{"path": e.path, "kind": e.kind, "size": e.size} for e in entries],
        next_cursor=cursor,
    )


def _line(entry: Entry) -> str:
    if entry.kind == "directory":
        return shown(entry.sort_key)
    return f"{shown(entry.path)}\t{entry.size if entry.kind == 'file' else entry.kind}"


class StatInput(OnePath):
    hash: bool = Field(default=False, description="Add the content's SHA-256")


class StatOutput(Output):
    path: str
    kind: str
    size: int
    modified: str | None
    version: str
    content_type: str | None
    sha256: str | None = None


@action(paged=False)
def stat(params: StatInput, context: RunningContext) -> StatOutput:
    """Get kind, size, modified time and version."""
    entry, sha256 = context.fs.stat(params.path), None
    if params.hash and entry.kind == "file":
        entry, sha256 = _hashed(context, params.path)
    modified = entry.modified
    facts: list[str] = [entry.kind]
    if entry.kind == "file":
        facts += f"{entry.size:,} bytes", shown(entry.content_type or "")[:60]
    if modified:
        facts.append(f"modified {modified:%Y-%m-%d %H:%M:%S} UTC")
    if entry.kind == "file":
        facts.append(f"version {entry.version}")
    if sha256:
        facts.append(f"sha256 {sha256}")
    return StatOutput(
        text=", ".join(facts),
        path=params.path,
        kind=entry.kind,
        size=entry.size,
        modified=modified.isoformat() if modified else None,
        version=entry.version,
        content_type=entry.content_type,
        sha256=sha256,
    )


def _hashed(context: RunningContext, path: str) -> tuple[Entry, str]:
    """Return a file's entry and the hash of that same version."""
    digest = hashlib.sha256()
    with context.fs.open(path) as reader:
        left = reader.entry.size
        while piece := reader.read(min(left, _PIECE)):
            digest.update(piece)
            if (left := left - len(piece)) and time.monotonic() > context.deadline:
                message = f"{quoted(path)} is too large to hash in the time that one call has."
                raise ActionError("limit", message, [path])
        return reader.entry, digest.hexdigest()


class ExistsOutput(Output):
    path: str
    exists: bool
    kind: str | None = None


@action(paged=False)
def file_exists(params: OnePath, context: RunningContext) -> ExistsOutput:
    """Check whether a path exists."""
    entry = entry_at(context.fs, params.path)
    if entry is None:
        return ExistsOutput(text="No.", path=params.path, exists=False)
    return ExistsOutput(text=f"Yes ({entry.kind}).", path=params.path, exists=True, kind=entry.kind)


class VisibilityOutput(Output):
    path: str
    visibility: str


@action(paged=False)
def get_visibility(params: OnePath, context: RunningContext) -> VisibilityOutput:
    """Get whether a file is public or private."""
    visibility = context.fs.get_visibility(params.path)
    return VisibilityOutput(text=visibility, path=params.path, visibility=visibility)
