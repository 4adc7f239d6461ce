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
from vfs_actions.definition.seen import ALL_LINES, Lines, Seen, as_seen, digest_if_cheap, digest_of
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


def last_seen(context: RunningContext, path: str) -> Seen | None:
    known = context._transaction.known_version(path)
    return None if known is None else as_seen(known)


def note_read(
    context: RunningContext,
    path: str,
    version: str,
    size: int,
    lines: Lines = ALL_LINES,
    content: bytes | None = None,
) -> None:
    """Note that the model has seen `lines` of a file, besides any it saw of the same content."""
    earlier = last_seen(context, path)
    if earlier == version and earlier.digest and earlier.lines == ALL_LINES:
        return
    digest = earlier.digest if earlier is not None and earlier == version else ""
    if not digest:
        digest = (
            digest_if_cheap(context.fs, path, version, size)
            if content is None
            else digest_of(content)
        )
    if earlier is not None and (earlier == version or (digest and earlier.digest == digest)):
        lines += earlier.lines
    context.note_version(path, Seen.of(version, digest, lines))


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
        if entry is not None and entry.kind == "file":
            note_read(context, path, entry.version, entry.size)
        else:
            context.note_version(path, None)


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
