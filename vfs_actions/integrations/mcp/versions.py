"""Which version of each file a run has seen, kept in the store so that every replica knows."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from vfs_actions.definition.context import ActionContext, fingerprint
from vfs_actions.definition.errors import logger
from vfs_actions.definition.seen import Seen
from vfs_core import Filesystem, NotFoundError, VFSError

_WEEK_SECONDS = 7 * 24 * 3600
_notes_of: WeakKeyDictionary[Filesystem, Filesystem] = WeakKeyDictionary()
_swept_in_week: WeakKeyDictionary[Filesystem, int] = WeakKeyDictionary()


class StoredVersions(MutableMapping[str, str]):
    """A run's `ActionContext.versions`, stored as one small file (a note) for each path.

    Notes are in one directory per week. This week's and last week's are read, and older ones are
    deleted. They are kept with the history, or in `without_history` if there is no writable one.
    """

    def __init__(self, context: ActionContext, run_id: str, without_history: Filesystem) -> None:
        self._without_history = without_history
        self._resolve = context.resolve
        self._run = fingerprint(context.tenant, run_id)
        self._week = int(time.time() // _WEEK_SECONDS)

    def __getitem__(self, path: str) -> str:
        for week in (self._week, self._week - 1):
            if (note := self._read(self._name(week, path))) is not None:
                if note[1] is None:
                    break
                return Seen.of(*note[1:])
        raise KeyError(path)

    def __setitem__(self, path: str, version: str) -> None:
        self._write(path, version)

    def __delitem__(self, path: str) -> None:
        self._write(path, None)

    def __iter__(self) -> Iterator[str]:
        notes = self._notes
        listings = (notes.glob(f"{week}/{self._run}/*") for week in (self._week - 1, self._week))
        stored = notes.read_many(entry.path for listing in listings for entry in listing)
        known = dict(json.loads(note)[:2] for note in stored.values())
        return (path for path, version in known.items() if version is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def pop(self, path: str, default: object = None) -> None:  # type: ignore[override]
        """Forget `path` without a read, which could raise after the change has already landed."""
        del self[path]

    @cached_property
    def _notes(self) -> Filesystem:
        fs = self._resolve()
        if not (fs.supports("revisions") and fs.supports("write")):
            return self._without_history
        if fs not in _notes_of:
            _notes_of[fs] = fs.private("mcp-versions")
        return _notes_of[fs]

    def _name(self, week: int, path: str) -> str:
        return f"{week}/{self._run}/{fingerprint(path)}"

    def _read(self, name: str) -> list[Any] | None:
        """Return a note: the path, its version or `None`, and any other fields of `Seen`."""
        with suppress(NotFoundError):
            return list(json.loads(self._notes.read(name)))
        return None

    def _write(self, path: str, version: str | None) -> None:
        notes, name = self._notes, self._name(self._week, path)
        note: list[Any] = [path, version]
        if isinstance(version, Seen):
            note += version.digest, list(map(list, version.lines))
        try:
            # On disk, a read that may save an fsync pays off. Remotely it is an extra round trip.
            if notes.supports("remote") or self._read(name) != note:
                notes.write(name, json.dumps(note))
                self._sweep(notes)
        except VFSError as error:
            # The call itself has succeeded by now, so its caller must still get the result.
            logger.warning("Could not note which version of a file a run has seen: %s", error.code)

    def _sweep(self, notes: Filesystem) -> None:
        if _swept_in_week.get(notes) != self._week:
            _swept_in_week[notes] = self._week
            for week in list(notes.list_contents()):
                if week.name.isdecimal() and int(week.name) < self._week - 1:
                    notes.delete_directory(week.path, recursive=True, missing_ok=True)
