"""What the frameworks' file backends share: actions for programs, and paths that match a shell's.

These actions return whole files and listings. Each has the name of a built-in action, so `allow`,
approval and auditing treat it as that one.
"""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from vfs_actions.actions import tree
from vfs_actions.actions.changes import check_unchanged
from vfs_actions.actions.command import NAME, CommandAction
from vfs_actions.definition.action import Action, action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.models import Input, OnePath, Output
from vfs_actions.definition.results import Result
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.seen import Seen, digest_of
from vfs_actions.replies.wording import encodable
from vfs_actions.runtime.toolkit import Toolkit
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


class ValueOutput(Output):
    text: str = Field(default="Done.", exclude=True)
    #: Excluded from `data`, so that the budget does not apply to it.
    value: Any = Field(default=None, exclude=True)


def value_of(result: Result) -> Any:
    assert isinstance(result.output, ValueOutput)
    return result.output.value


class ReadBytes(OnePath):
    max_bytes: int | None = None


@action(name="read_file", paged=False)
def read_bytes(params: ReadBytes, context: RunningContext) -> ValueOutput:
    """Read a whole file."""
    with context.fs.open(params.path) as reader:
        if params.max_bytes is not None and reader.entry.size > params.max_bytes:
            message = f"{quoted(params.path)} is too large to show: {reader.entry.size:,} bytes."
            raise ActionError("limit", message, [params.path])
        content = reader.read()
    context.note_version(params.path, Seen.of(reader.entry.version, digest_of(content)))
    return ValueOutput(value=content)


class WriteBytes(OnePath):
    content: bytes = Field(exclude=True)
    #: Replaces `content` in a preview's arguments and in the digest of the call.
    sha256: str


@action(name="write_file", mutates=True, paged=False)
def _write_bytes(params: WriteBytes, context: RunningContext) -> ValueOutput:
    """Create or replace a file."""

    def replaced(_old: bytes) -> bytes:
        check_unchanged(context, params.path)
        return params.content

    entry = context.fs.update(params.path, replaced, default=b"")
    context.note_version(params.path, Seen.of(entry.version, digest_of(params.content)))
    return ValueOutput()


def write_call(path: str, content: bytes) -> tuple[Action, dict[str, Any]]:
    digest = hashlib.sha256(content).hexdigest()
    return _write_bytes, {"path": path, "content": bytes(content), "sha256": digest}


class Stat(OnePath):
    follow_links: bool = True


@action(name="stat", paged=False)
def stat(params: Stat, context: RunningContext) -> ValueOutput:
    """Get an entry."""
    return ValueOutput(value=context.fs.stat(params.path, follow_links=params.follow_links))


def delete_call(path: str, found: Result) -> tuple[str, dict[str, Any]]:
    """Return the action and arguments that delete `path`, given its `stat(follow_links=False)`."""
    if found.ok and value_of(found).kind == "directory":
        return "delete_directory", {"path": path, "recursive": True}
    return "delete_file", {"path": path}


@action(name="list_contents", paged=False)
def list_directory(params: OnePath, context: RunningContext) -> ValueOutput:
    """List a directory, with each link that can be followed shown as what it leads to."""
    return ValueOutput(
        value=[_followed(context.fs, e) for e in context.fs.list_contents(params.path)]
    )


def _followed(fs: Filesystem, entry: Entry) -> Entry:
    if entry.kind == "symlink":
        with suppress(VFSError):
            return fs.stat(entry.path).at(entry.path)
    return entry


def _replacing_links(transfer: Action) -> Action:
    """Make `transfer` replace a link at the destination, not its target, as `rename(2)` does."""

    def function(params: tree.TransferInput, context: RunningContext) -> BaseModel | str:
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
def real_path(params: RealPath, context: RunningContext) -> ValueOutput:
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
    return ValueOutput(value=resolved)


def _link_target(fs: Filesystem, path: str) -> str | None:
    with suppress(NotFoundError, NotDirectoryError):
        if fs.stat(path, follow_links=False).kind == "symlink":
            return fs.read_link(path)
    return None


#: Where commands see a checkout if it cannot be mounted. A run may have had several in turn.
_ANY_CHECKOUT = re.compile(r".*?/vfs-checkout-\w+/files(?=/|$)")


def command_action(toolkit: object) -> CommandAction | None:
    action = toolkit._selection.built_in(NAME) if isinstance(toolkit, Toolkit) else None
    return action if isinstance(action, CommandAction) else None


class BackendRoot(NamedTuple):
    """Converts a backend's absolute paths. `place` is where commands see the root, if any do."""

    place: str = ""

    def inside(self, path: str) -> str | None:
        """Return `path` from the root, or `None` if it is an absolute path of something else."""
        if not path.startswith("/"):
            return path
        if f"{path}/".startswith(f"{self.place}/"):
            return path.removeprefix(self.place).lstrip("/")
        if _ANY_CHECKOUT.fullmatch(self.place) and (earlier := _ANY_CHECKOUT.match(path)):
            return path[earlier.end() :].lstrip("/")
        return None

    def is_above(self, path: str) -> bool:
        """Whether `path` is a directory that holds `place`."""
        return path.startswith("/") and self.place.startswith(f"{path.rstrip('/')}/")

    def relative(self, path: str) -> str:
        """Return `path` from the root, for which `/` also stands."""
        inside = self.inside(path)
        return path.lstrip("/") if inside is None else inside

    def absolute(self, path: str) -> str:
        return f"{self.place}/{path}" if path else self.place or "/"

    def shown(self, path: str) -> str:
        return encodable(self.absolute(path))


def root_of(toolkit: Toolkit, context: ActionContext) -> BackendRoot:
    """Return the `BackendRoot` of a toolkit's backend. It may block, to make the run's checkout."""
    if (action := command_action(toolkit)) is None:
        return BackendRoot()
    try:
        return BackendRoot(action.place(context, toolkit._policy.views(context)))
    except (ActionError, VFSError):
        return BackendRoot()  # The files can still be used, and a command will report the cause.
