"""Actions that return whole files and listings, for backends that a program calls, not a model.

Each has the name of a built-in action, so `allow`, approval and auditing treat it as that one.
"""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from vfs_actions.actions import tree
from vfs_actions.actions.changes import check_unchanged
from vfs_actions.definition.action import Action, action
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.models import Input, OnePath, Output
from vfs_actions.definition.results import Result
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.seen import Seen, digest_of
from vfs_core import (
    AccessDeniedError,
    Entry,
    Filesystem,
    NotDirectoryError,
    NotFoundError,
    VFSError,
    paths,
)

_MAX_LINKS = 40


class Found(Output):
    text: str = Field(default="Done.", exclude=True)
    #: Excluded from `data`, so that the budget does not apply to it.
    value: Any = Field(default=None, exclude=True)


def value_of(result: Result) -> Any:
    assert isinstance(result.output, Found)
    return result.output.value


def relative(path: str) -> str:
    """Strip the leading `/`, which in a backend's paths means the filesystem's root."""
    return path.lstrip("/")


class ReadBytes(OnePath):
    max_bytes: int | None = None


@action(name="read_file", paged=False)
def read_bytes(params: ReadBytes, context: RunningContext) -> Found:
    """Read a whole file."""
    with context.fs.open(params.path) as reader:
        if params.max_bytes is not None and reader.entry.size > params.max_bytes:
            message = f"{quoted(params.path)} is too large to show: {reader.entry.size:,} bytes."
            raise ActionError("limit", message, [params.path])
        content = reader.read()
    context.note_version(params.path, Seen.of(reader.entry.version, digest_of(content)))
    return Found(value=content)


class WriteBytes(OnePath):
    content: bytes = Field(exclude=True)
    #: Replaces `content` in a preview's arguments and in the digest of the call.
    sha256: str


@action(name="write_file", mutates=True, paged=False)
def _write_bytes(params: WriteBytes, context: RunningContext) -> Found:
    """Create or replace a file."""

    def replaced(_old: bytes) -> bytes:
        check_unchanged(context, params.path)
        return params.content

    entry = context.fs.update(params.path, replaced, default=b"")
    context.note_version(params.path, Seen.of(entry.version, digest_of(params.content)))
    return Found()


def write_call(path: str, content: bytes) -> tuple[Action, dict[str, Any]]:
    digest = hashlib.sha256(content).hexdigest()
    return _write_bytes, {"path": relative(path), "content": bytes(content), "sha256": digest}


class Stat(OnePath):
    follow_links: bool = True


@action(name="stat", paged=False)
def stat(params: Stat, context: RunningContext) -> Found:
    """Get an entry."""
    return Found(value=context.fs.stat(params.path, follow_links=params.follow_links))


def delete_call(path: str, found: Result) -> tuple[str, dict[str, Any]]:
    """Return the action and arguments that delete `path`, given its `stat(follow_links=False)`."""
    if found.ok and value_of(found).kind == "directory":
        return "delete_directory", {"path": relative(path), "recursive": True}
    return "delete_file", {"path": relative(path)}


@action(name="list_contents", paged=False)
def list_directory(params: OnePath, context: RunningContext) -> Found:
    """List a directory, with each link that can be followed shown as what it leads to."""
    return Found(value=[_followed(context.fs, e) for e in context.fs.list_contents(params.path)])


def _followed(fs: Filesystem, entry: Entry) -> Entry:
    if entry.kind == "symlink":
        with suppress(VFSError):
            return fs.stat(entry.path).at(entry.path)
    return entry


def _replacing_links(transfer: Action) -> Action:
    """Make `transfer` replace a link at the destination, not its target, as `rename(2)` does."""

    def function(params: tree.Transfer, context: RunningContext) -> BaseModel | str:
        if params.source != params.destination and _link_target(context.fs, params.destination):
            context.fs.delete(params.destination)
        return transfer.function(params, context)

    return replace(transfer, function=function)


move = _replacing_links(tree.move_file)
copy = _replacing_links(tree.copy_file)


class RealPath(Input):
    #: Not normalised, since `..` after a link means the parent of the link's target.
    path: str


@action(name="stat", paged=False)
def real_path(params: RealPath, context: RunningContext) -> Found:
    """Resolve every link in a path. What is missing stays as it is written."""
    resolved, links = "", 0
    pending = params.path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == ".." and links and not resolved:
            raise AccessDeniedError("a link leads outside the root", path=params.path)
        if name in ("", ".", ".."):
            resolved = paths.parent(resolved) if name == ".." else resolved
        elif (target := _link_target(context.fs, paths.join(resolved, name))) is None:
            resolved = paths.join(resolved, name)
        elif target.startswith("/") or (links := links + 1) > _MAX_LINKS:
            raise AccessDeniedError("a link is absolute or part of a loop", path=params.path)
        else:
            pending += target.split("/")[::-1]
    context.note_paths([resolved])
    return Found(value=resolved)


def _link_target(fs: Filesystem, path: str) -> str | None:
    with suppress(NotFoundError, NotDirectoryError):
        if fs.stat(path, follow_links=False).kind == "symlink":
            return fs.read_link(path)
    return None
