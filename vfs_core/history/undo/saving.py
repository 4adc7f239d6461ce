"""Saving what is at a path, just before a recording changes it."""

from __future__ import annotations

import io
from collections.abc import Callable
from hashlib import sha256
from typing import BinaryIO, NamedTuple, cast

from vfs_core._support.readers import read_fully
from vfs_core.adapter import LinkMet
from vfs_core.entries import Entry
from vfs_core.errors import NotFoundError
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.states import State
from vfs_core.operations import files
from vfs_core.operations.apply import SMALL_FILE


class Saved(NamedTuple):
    """The saved state of a path. `data` is a small file's bytes, to be stored in the next step."""

    entry: Entry | None = None
    state: State | None = None
    data: bytes | None = None


class Saver:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._store = journal.files
        self._last_read: tuple[Entry, bytes] | None = None

    def note_read(self, entry: Entry, data: bytes) -> None:
        """Cache a small file that was just read, since an edit usually overwrites it next."""
        if len(data) == entry.size <= SMALL_FILE:
            self._last_read = entry, data

    def save(
        self,
        path: str,
        *,
        if_version: str | None = None,
        quota_exempt: bool = False,
        check: Callable[[Entry | None], None] = lambda found: None,
    ) -> Saved:
        """Save the file or link at `path`, unless `check` refuses the change by raising."""
        try:
            entry, reader = self._open(path, if_version)
        except NotFoundError:
            check(None)
            return Saved()
        except LinkMet as signal:
            if signal.link != path:
                raise
            check(entry := self._store.stat(path))
            return Saved(entry, State("symlink", self._store.read_link(path)))
        with reader:
            check(entry)
            visibility = files.visibility_to_restate(self._store, path)
            state = State("file", "", entry.size, entry.mode, visibility, entry.content_type)
            if digest := self._journal.digest_if_own(entry):
                # This recording wrote these bytes, and an undo restores the ones before them.
                return Saved(entry, state._replace(content=digest))
            self._journal.require_room(entry.size, path)
            if entry.size > SMALL_FILE:
                chunks = files.stream(entry, reader)
                return Saved(entry, self._journal.save_large(state, chunks, quota_exempt))
            data = read_fully(reader, entry.size)
        return Saved(entry, state._replace(content=sha256(data).hexdigest(), size=len(data)), data)

    def _open(self, path: str, if_version: str | None) -> tuple[Entry, BinaryIO]:
        recent = self._last_read
        if recent is not None and (recent[0].path, recent[0].version) == (path, if_version):
            return recent[0], cast(BinaryIO, io.BytesIO(recent[1]))
        return self._store.open(path)
