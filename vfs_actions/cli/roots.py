"""Finding the history that a place belongs to."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from vfs_actions.cli import records
from vfs_actions.cli.session import Location, Session, folder_of, has_parents, name_and_path
from vfs_core import (
    AccessDeniedError,
    CorruptError,
    Filesystem,
    NotFoundError,
    UndoRecord,
    UnsupportedError,
    VFSError,
    normalize_path,
    paths,
)
from vfs_core.errors import ABSENT


class Root(NamedTuple):
    fs: Filesystem
    text: str
    #: The path within the root of the place that the search began at.
    place: str = ""
    #: Whether the user named that place. If not, it is just the current folder.
    is_named: bool = True

    def narrowed(self, path: str = "") -> str:
        """Return the part of the root that a command is about, given its `--path`."""
        if not path and not self.is_named:
            return ""
        return normalize_path(path if path.startswith("/") else paths.join(self.place, path))


def find_root(session: Session, text: str | None, *, may_be_gone: bool = False) -> Root:
    """Return the nearest root at or above `text`, or else `text` itself if it holds files.

    With `may_be_gone`, `text` may also be a deleted path that the root's history knows.
    """
    is_named, text = text is not None, "." if text is None else text
    if not can_be_in_root(text):
        return Root(session.root(text), text)
    own = None
    problem: VFSError = NotFoundError("no files and no history (see commit --init)", path=text)
    try:
        own = session.root(text)
    except ABSENT as error:
        problem = error
        # A scope keeps its history when its directory has gone.
        if name_and_path(text)[0] is not None and _is_root(
            gone := session.root(text, create=True), text
        ):
            return Root(gone, text)
    if own is not None and _is_root(own, text):
        return Root(own, text)
    location = _locate(session, text)
    if above := records.Undoable(session, "", True).root_of(location, removing=True):
        place = paths.relative(location.path, above.directory)
        if not _is_there(above.fs, place) and not (may_be_gone and _is_known(above.fs, place)):
            raise problem if own is None else NotFoundError(path=text)
        session.found_root = above.text
        return Root(above.fs, above.text, place, is_named)
    if own is not None and (any(own.list_contents(details=False)) or own.usage().history_bytes):
        return Root(own, text)
    if location.kind() == "file":
        raise NotFoundError("no folder above this file has a history", path=text)
    raise problem


def can_be_in_root(text: str) -> bool:
    """Whether `text` is on a store where the directories above it can be searched."""
    is_named = name_and_path(text)[0] is not None
    return is_named or has_parents(text)


def is_there_or_known(fs: Filesystem, path: str) -> bool:
    return _is_there(fs, path) or _is_known(fs, path)


def _is_root(fs: Filesystem, text: str) -> bool:
    # A history that cannot be read is still the nearest. The command reports it, or erases it.
    with suppress(AccessDeniedError, CorruptError, UnsupportedError):
        return records.is_root(fs, text)
    return True


def _locate(session: Session, text: str) -> Location:
    """Resolve `text`. A link to a directory means that directory, and any other link itself."""
    location = session.locate(text)
    if folder_of(text) is None or location.kind() == "directory":
        return location
    return session.locate(text, follow_link=False)


def _is_there(fs: Filesystem, path: str) -> bool:
    return Location(fs, path, path).kind(follow_links=False) is not None


def _is_known(fs: Filesystem, path: str) -> bool:
    def is_mentioned(some: list[UndoRecord]) -> bool:
        return any(records.touches(record, path) for record in some)

    return bool(fs.list_revisions(path, limit=1)) or is_mentioned(
        records.read_until(fs, is_mentioned)
    )
