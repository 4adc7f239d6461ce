"""Recording a command's changes in the history of whichever root they lie in."""

from __future__ import annotations

import os
import re
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

from vfs_actions.cli.locations import Location, folder_of, name_and_path, store_and_path
from vfs_actions.cli.records import SHORT_ID, has_history
from vfs_actions.cli.session import Session
from vfs_actions.cli.terminal import note
from vfs_core import AccessDeniedError, CorruptError, Filesystem, Recording, VFSError, paths

MAX_SAVED_BYTES = 1 << 30


class Root(NamedTuple):
    fs: Filesystem
    #: Where it is in its whole disk, bucket or named filesystem.
    directory: str
    text: str


class Undoable:
    """One record for each root that is changed. If the block raises, all of them are put back."""

    def __init__(self, session: Session, label: str, is_wanted: bool) -> None:
        self._session, self._label, self._is_wanted = session, label, is_wanted
        self._roots: dict[str, Root | None] = {}
        self._recordings: dict[str, Recording] = {}
        self._open = ExitStack()

    def root_of(self, location: Location, *, removing: bool = False) -> Root | None:
        """The nearest root with a history. One that is itself being removed does not count."""
        if (top := self._top(location.text)) is None:
            return None
        directories = [*paths.ancestors(location.path), ""]
        if not removing and location.kind(follow_links=False) == "directory":
            directories.insert(0, location.path)
        for directory in directories:
            text = top + directory
            if text not in self._roots:
                self._roots[text] = self._root_at(text, directory)
            if root := self._roots[text]:
                return root
        return None

    def recorded(self, location: Location, *, removing: bool = False) -> Location:
        """The same place, reached through its root's recording if it has a root."""
        if (root := self.root_of(location, removing=removing)) is None:
            return location
        path = paths.relative(location.path, root.directory)
        return self._session.remember(Location(self._recording(root), path, location.text))

    def recorded_root(self, text: str) -> Filesystem:
        """As `Session.root`, for a directory that need not exist yet."""
        if self._top(text) and (root := self.root_of(location := self._session.locate(text))):
            return self._recording(root).scoped(paths.relative(location.path, root.directory))
        return self._session.root(text, create=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._is_wanted and isinstance(error, VFSError) and _is_about_recording(error):
            error.reason += " (see --no-undo)"
        self._open.__exit__(kind, error, traceback)
        for text, recording in self._recordings.items():
            if error is None and recording.paths and not self._session.json:
                note(f"To take this back, undo {recording.undo_id[-SHORT_ID:]} in {text}")

    def _recording(self, root: Root) -> Recording:
        if root.text not in self._recordings:
            self._recordings[root.text] = self._open.enter_context(
                root.fs.recording(self._label, actor=self._session.user, max_bytes=MAX_SAVED_BYTES)
            )
        return self._recordings[root.text]

    def _top(self, text: str) -> str | None:
        """How a location's whole store is spelled, if its changes are to be recorded."""
        if not self._is_wanted:
            return None
        if (name := name_and_path(text)[0]) is not None:
            return f"{name}:"
        if folder_of(text) is None and not text.lower().startswith("s3://"):
            return None
        return store_and_path(text, follow_link=False)[0].removesuffix("/") + "/"

    def _root_at(self, text: str, directory: str) -> Root | None:
        if text.startswith("/") and not _is_own(os.path.join(text, paths.STATE_DIRECTORY)):
            return None
        # Credentials often reach only part of a bucket.
        with suppress(AccessDeniedError):
            fs = self._session.root(text, create=not text.startswith("/"))
            if fs.supports("revisions") and has_history(fs):
                return Root(fs, directory, text)
        return None


def _is_about_recording(error: VFSError) -> bool:
    words = re.search(r"(to|for) undo|write the history|history is in format", error.reason)
    return isinstance(error, CorruptError) or words is not None


def _is_own(history: str) -> bool:
    """Anyone can make a history in a shared folder above, and would get what is saved in it."""
    with suppress(OSError):
        return os.lstat(history).st_uid == os.geteuid()
    return False
