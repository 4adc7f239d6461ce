"""Actions that move, copy, create and delete files and directories, or set their visibility."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal

import vfs_core
from vfs_actions.actions.changes import (
    Changed,
    TargetPath,
    file_path,
    keeping_current,
    replacing,
    suggesting_overwrite,
)
from vfs_actions.definition.action import action
from vfs_actions.definition.context import DEFAULT_FILESYSTEM
from vfs_actions.definition.errors import ActionError, advice, quoted
from vfs_actions.definition.models import Input, OnePath, Output, VirtualPath
from vfs_actions.definition.paths import entry_at
from vfs_actions.definition.running import RunningContext
from vfs_actions.replies.hints import explain
from vfs_core import (
    Filesystem,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    paths,
)


class TransferInput(Input):
    source: VirtualPath
    destination: TargetPath
    overwrite: bool = False


class Transferred(Output):
    source: str
    destination: str


@action(mutates=True, paged=False)
def move_file(params: TransferInput, context: RunningContext) -> Transferred:
    """Move or rename a file or directory. destination is the full new path."""
    with _transferring(params, context, context.fs, context.fs) as fs:
        fs.move(params.source, params.destination, overwrite=params.overwrite)
    for path in context.known_paths(params.source):
        context.note_version(path, None)
    return _transferred("Moved", params)


@action(mutates=True, paged=False)
def copy_file(params: TransferInput, context: RunningContext) -> Transferred:
    """Copy a file or directory. destination is the full path of the copy."""
    with _transferring(params, context, context.fs, context.fs) as fs:
        fs.copy(params.source, params.destination, overwrite=params.overwrite)
    return _transferred("Copied", params)


class TransferBetween(TransferInput):
    source_filesystem: str | None = None
    destination_filesystem: str | None = None


@action(mutates=True, paged=False)
def copy_between_filesystems(params: TransferBetween, context: RunningContext) -> Transferred:
    """Copy a file or directory between named filesystems. An omitted name means the default one."""
    source = context.named(params.source_filesystem)
    target = context.named(params.destination_filesystem, writing=True)
    source_name = params.source_filesystem or DEFAULT_FILESYSTEM
    target_name = params.destination_filesystem or DEFAULT_FILESYSTEM
    try:
        with _transferring(params, context, source, target) as fs:
            if source_name == target_name:
                fs.copy(params.source, params.destination, overwrite=params.overwrite)
            else:
                vfs_core.copy_between_filesystems(
                    source, params.source, fs, params.destination, overwrite=params.overwrite
                )
    except NotFoundError as error:
        raise explain(error, source) from None
    return _transferred(
        "Copied", params, f" in {quoted(source_name)}", f" in {quoted(target_name)}"
    )


@contextmanager
def _transferring(
    params: TransferInput, context: RunningContext, source: Filesystem, target: Filesystem
) -> Iterator[Filesystem]:
    """Yield the view of `target` to write to. It refuses stale overwrites, and explains errors."""
    destination = params.destination.removesuffix("/")
    if destination != params.destination and source.stat(params.source).kind != "directory":
        file_path(params.destination, paths.name_of(params.source))
    replaced = [
        path
        for path in (context.known_paths(destination) if target is context.fs else ())
        if source.exists(paths.rebase(path, destination, params.source))
    ]
    view = replacing(context, replaced) if replaced and params.overwrite else nullcontext(target)
    try:
        with suggesting_overwrite(params.overwrite), keeping_current(context, replaced), view as fs:
            yield fs
    except (ActionError, IsDirectoryError) as error:
        # Models often name a directory to move into, as in the shell's `mv a.txt docs`.
        entry = entry_at(target, destination)
        is_directory = entry is not None and entry.kind == "directory"
        if not is_directory or error.code not in ("already_exists", "is_directory"):
            raise
        inside = paths.join(destination, paths.name_of(params.source))
        origin = entry_at(source, params.source)
        can_merge = origin is not None and origin.kind == "directory"
        ending = "; to merge, pass overwrite=true." if can_merge else "."
        raise ActionError(
            error.code,
            f"{quoted(destination)} is an existing directory. To put the source inside it,"
            f" give the destination {quoted(inside)}{ending}",
            [destination],
        ) from None


def _transferred(
    verb: str, params: TransferInput, origin: str = "", target: str = ""
) -> Transferred:
    return Transferred(
        text=f"{verb} {quoted(params.source)}{origin} to {quoted(params.destination)}{target}.",
        source=params.source,
        destination=params.destination.removesuffix("/"),
    )


@action(mutates=True, idempotent=True, paged=False)
def delete_file(params: OnePath, context: RunningContext) -> Changed:
    """Delete one file."""
    try:
        context.fs.delete(params.path)
    except IsDirectoryError:
        message = f"{quoted(params.path)} is a directory." + advice(" Use {delete_directory}.")
        raise ActionError("is_directory", message, [params.path]) from None
    return Changed(text=f"Deleted {quoted(params.path)}.", path=params.path)


@action(mutates=True, destructive=False, idempotent=True, paged=False)
def create_directory(params: OnePath, context: RunningContext) -> Changed:
    """Create a directory and its parents."""
    context.fs.create_directory(params.path)
    return Changed(text=f"The directory {quoted(params.path)} now exists.", path=params.path)


class DeleteDirectory(OnePath):
    recursive: bool = False


@action(mutates=True, idempotent=True, paged=False)
def delete_directory(params: DeleteDirectory, context: RunningContext) -> Changed:
    """Delete an empty directory, or with recursive, everything in it too."""
    path = params.path
    if not path:
        raise ActionError("invalid_path", "The root cannot be deleted. Name a directory inside it.")
    try:
        context.fs.delete_directory(path, recursive=params.recursive)
    except NotDirectoryError:
        if entry_at(context.fs, path) is None:
            raise
        message = f"{quoted(path)} is not a directory." + advice(" Use {delete_file}.")
        raise ActionError("not_directory", message, [path]) from None
    except NotEmptyError:
        if params.recursive:
            raise
        message = f"{quoted(path)} is not empty. Pass recursive=true to delete what it holds too."
        raise ActionError("not_empty", message, [path]) from None
    return Changed(text=f"Deleted the directory {quoted(path)}.", path=path)


class SetVisibility(OnePath):
    visibility: Literal["public", "private"]


class VisibilitySet(Changed):
    visibility: str


@action(mutates=True, idempotent=True, paged=False)
def set_visibility(params: SetVisibility, context: RunningContext) -> VisibilitySet:
    """Make a file public (readable by anyone) or private."""
    with keeping_current(context, [params.path]):
        context.fs.set_visibility(params.path, params.visibility)
    return VisibilitySet(
        text=f"{quoted(params.path)} is now {params.visibility}.",
        path=params.path,
        visibility=params.visibility,
    )


class Clear(Input):
    confirm: bool


@action(mutates=True, idempotent=True, paged=False)
def clear(params: Clear, context: RunningContext) -> Output:
    """Delete every file and directory. confirm must be true."""
    if not params.confirm:
        raise ActionError(
            "invalid_arguments", "This deletes everything. To do so, pass confirm=true."
        )
    context.fs.clear()
    return Output(text="Deleted every file and directory that you can change.")
