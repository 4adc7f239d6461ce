"""Which version of each file a run has seen, kept in the store so that every replica knows."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import logger
from vfs_actions.definition.runs import fingerprint
from vfs_actions.definition.seen import Seen
from vfs_core import Filesystem, NotFoundError, VFSError

_WEEK_SECONDS = 7 * 24 * 3600
_notes_of: WeakKeyDictionary[Filesystem, Filesystem] = WeakKeyDictionary()


class StoredVersions(MutableMapping[str, str]):
    """A run's `ActionContext.versions`, stored as one small file (a note) for each path.

    Notes are kept with the history, or in `without_history` if there is no writable one. Each
    names its week, so one that is in use is rewritten before it expires.
    """

    def __init__(self, context: ActionContext, run_id: str, without_history: Filesystem) -> None:
        self._without_history = without_history
        self._resolve = context.resolve
        self._run = fingerprint(context.tenant, run_id)
        self._week = int(time.time() // _WEEK_SECONDS)

    def __getitem__(self, path: str) -> str:
        if (note := self._read(path)) is None or note[2] is None:
            raise KeyError(path)
        return Seen.of(*note[2:])

    def __setitem__(self, path: str, version: str) -> None:
        self._write(path, version)

    def __delitem__(self, path: str) -> None:
        self._write(path, None)

    def __iter__(self) -> Iterator[str]:
        stored = self._notes.read_many(entry.path for entry in self._notes.glob(f"{self._run}/*"))
        return (note[1] for note in map(json.loads, stored.values()) if note[2] is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def pop(self, path: str, default: object = None) -> None:  # type: ignore[override]
        """Forget `path` without a read, which could raise after the change has already landed."""
        del self[path]

    @cached_property
    def _notes(self) -> Filesystem:
        fs = self._resolve()
        if not (fs.supports("revisions") and fs.supports("write")):
            fs = self._without_history
        if fs not in _notes_of:
            _notes_of[fs] = fs.private("mcp-versions", ttl=2 * _WEEK_SECONDS)
        return _notes_of[fs]

    def _name(self, path: str) -> str:
        return f"{self._run}/{fingerprint(path)}"

    def _read(self, path: str) -> list[Any] | None:
        """Return a note: its week, the path, the version or `None`, and the rest of `Seen`."""
        with suppress(NotFoundError):
            return list(json.loads(self._notes.read(self._name(path))))
        return None

    def _write(self, path: str, version: str | None) -> None:
        notes = self._notes
        note: list[Any] = [self._week, path, version]
        if isinstance(version, Seen):
            note += version.digest, list(map(list, version.lines))
        try:
            # On disk, a read that may save an fsync pays off. Remotely it is an extra round trip.
            if notes.supports("remote") or self._read(path) != note:
                notes.write(self._name(path), json.dumps(note))
        except VFSError as error:
            # The call itself has succeeded by now, so its caller must still get the result.
            logger.warning("Could not note which version of a file a run has seen: %s", error.code)
