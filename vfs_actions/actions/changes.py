"""Shared by the actions that change files: target paths, and checks for stale overwrites."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.models import Output, VirtualPath
from vfs_actions.definition.paths import entry_at, with_last_slash
from vfs_actions.definition.running import RunningContext
from vfs_core import AlreadyExistsError, ConflictError, Filesystem


def _keeping_last_slash(given: Any, validate: ValidatorFunctionWrapHandler) -> str:
    return with_last_slash(validate(given), str(given))


#: A path to write to. It keeps a trailing `/`, which shows that the model means a directory.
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


def changed_since_read(path: str) -> ActionError:
    return ActionError(
        "conflict",
        f"{quoted(path)} has changed since you read it, so it was left alone. Read it again first.",
        [path],
    )


def check_unchanged(context: RunningContext, path: str, fs: Filesystem | None = None) -> str | None:
    """Raise a conflict if the file has changed since the model last saw it.

    Return the version that the model saw, or `None` if it saw none or the file is gone.
    """
    known = context.known_version(path)
    if known is None or (entry := entry_at(fs or context.fs, path)) is None:
        return None
    if entry.version != known:
        raise changed_since_read(path)
    return known


@contextmanager
def replacing(context: RunningContext, paths: Sequence[str]) -> Iterator[Filesystem]:
    """Yield a draft, and apply it only if `paths` still have the versions that the model saw."""
    with context.fs.draft() as draft:
        for path in paths:
            check_unchanged(context, path, draft)
        yield draft
        try:
            draft.apply()
        except ConflictError as conflict:
            if stale := set(paths).intersection(conflict.paths):
                raise changed_since_read(stale.pop()) from None
            raise


@contextmanager
def keeping_current(context: RunningContext, changing: Iterable[str]) -> Iterator[None]:
    """Note the new versions of the files in `changing` that the model was up to date on."""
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
