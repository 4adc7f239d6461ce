"""Helpers for reading, writing and deleting files in the state directory."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from vfs_core.adapter import Adapter, Content, ScanOptions, WriteOptions
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, IsDirectoryError, NotFoundError, VFSError
from vfs_core.history.frames import damaged
from vfs_core.views.protocol import QuotaExempt

CREATE = WriteOptions(overwrite=False)
#: Exempt from the quota: a full history must still be able to seal, expire and prune.
UPKEEP = QuotaExempt()
CREATE_FOR_UPKEEP = QuotaExempt(overwrite=False)


def write(state: Adapter, path: str, content: Content, options: WriteOptions) -> Entry:
    try:
        return state.write(path, content, options)
    except VFSError as error:
        if error.path == path:
            # Drop the path, which the caller would mistake for one in its own tree.
            error.reason, error.path = f"cannot write the history: {error.reason}", None
            error.about_history = True
        raise


def files_in(state: Adapter, directory: str, *, details: bool = True) -> list[Entry]:
    with suppress(*ABSENT):
        entries = state.scan(directory, ScanOptions(recursive=False, details=details))
        return [entry for entry in entries if entry.kind == "file"]
    return []


def areas(state: Adapter) -> set[str]:
    """Return the top-level names. On S3, that one request spares two for each missing directory."""
    with suppress(*ABSENT):
        return {entry.name for entry in state.scan("", ScanOptions(recursive=False, details=False))}
    return set()


def read_if_there(state: Adapter, path: str) -> tuple[Entry, bytes] | None:
    try:
        return state.read(path)
    except ABSENT:
        return None
    except IsDirectoryError:
        raise damaged(path, "is not a file") from None


def remove(state: Adapter, paths: Iterable[str]) -> None:
    """Delete files, ignoring those that someone else has already deleted."""
    if entries := [Entry(path, "file") for path in paths]:
        for error in state.delete_many(entries):
            if error is not None and not isinstance(error, NotFoundError):
                raise error
