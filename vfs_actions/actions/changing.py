"""What the actions that change files have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from vfs_actions.context import ActionContext
from vfs_actions.errors import ActionError, quoted
from vfs_actions.models import Output, VirtualPath
from vfs_core import AlreadyExistsError, Entry, Filesystem, NotDirectoryError, NotFoundError


def _keeping_last_slash(given: Any, validate: ValidatorFunctionWrapHandler) -> str:
    path: str = validate(given)
    return path + "/" if path and isinstance(given, str) and given.endswith("/") else path


#: A path to write to. It keeps a last `/`, which says that the model means a directory.
TargetPath = Annotated[VirtualPath, WrapValidator(_keeping_last_slash)]


def file_path(target: str, name: str = "NAME") -> str:
    if target.endswith("/"):
        message = f"That is a directory's path. Give the file's own: {quoted(target + name)}."
        raise ActionError("invalid_path", message)
    return target


class Changed(Output):
    path: str


class Written(Changed):
    size: int
    version: str


def entry_at(fs: Filesystem, path: str) -> Entry | None:
    try:
        return fs.stat(path)
    except (NotFoundError, NotDirectoryError):
        return None


def changed_since_read(path: str) -> ActionError:
    return ActionError(
        "conflict",
        f"{quoted(path)} has changed since you read it, so it was left alone. Read it again first.",
        [path],
    )


def check_unchanged(context: ActionContext, path: str) -> None:
    """Refuse to replace a file that the model knows only an older version of."""
    known = context.known_version(path)
    if known is not None and (entry := entry_at(context.fs, path)) and entry.version != known:
        raise changed_since_read(path)


@contextmanager
def keeping_current(context: ActionContext, changing: Iterable[str]) -> Iterator[None]:
    """Its own change to a file is no surprise to a model that knew the file just before."""
    current = [
        path
        for path in changing
        if (known := context.known_version(path)) is not None
        and ((entry := entry_at(context.fs, path)) is None or entry.version == known)
    ]
    yield
    for path in current:
        entry = entry_at(context.fs, path)
        context.note_version(path, entry.version if entry and entry.kind == "file" else None)


@contextmanager
def suggesting_overwrite(overwrite: bool, advice: str = "") -> Iterator[None]:
    try:
        yield
    except AlreadyExistsError as error:
        if overwrite or error.path is None:
            raise
        raise ActionError(
            "already_exists",
            f"{quoted(error.path)} already exists. Pass overwrite=true to replace it{advice}.",
            [error.path],
        ) from None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
