"""Undo records on the command line: making one, finding one, and showing its effect."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

from vfs_actions.cli.addresses import address_of
from vfs_actions.cli.session import Location, Session
from vfs_actions.cli.terminal import note
from vfs_actions.definition.runs import groups_of, run_id_in
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    Filesystem,
    NotFoundError,
    Recording,
    VFSError,
    paths,
)
from vfs_core._support.host_paths import is_own

if TYPE_CHECKING:
    from vfs_core import UndoRecord

SHORT_ID = 8
_MAX_SAVED_BYTES = 1 << 30


def has_history(fs: Filesystem) -> bool:
    return bool(fs.list_undo_records(limit=1) or fs.list_revisions(limit=1))


def is_root(fs: Filesystem, text: str) -> bool:
    """Whether `fs`, opened at `text`, has a history of its own. A part of a branch has none."""
    if fs.supports("git"):
        return not address_of(text).path or bool(fs.list_undo_records(limit=1))
    return has_history(fs)


def short_id(undo_id: str) -> str:
    """Return the end of the id, since the ids of one day all start alike."""
    return undo_id[-SHORT_ID:]


def run_of(record: UndoRecord) -> str | None:
    """Return a short digest of the record's group, since the group itself may be any text."""
    group = record.group
    return group and sha256(group.encode("utf-8", "surrogatepass")).hexdigest()[:SHORT_ID]


def is_of_run(record: UndoRecord, run: str, tenant: str | None = None) -> bool:
    """Whether `run` is the host's `run_id` for `record`, or the short name that `log` shows."""
    if record.group is None:
        return False
    if record.group in (*groups_of(tenant, run), *groups_of(None, run)):
        return True
    return run_of(record) == run.lower() or (tenant is None and run_id_in(record.group) == run)


def _in_effect(newest_first: Sequence[UndoRecord]) -> list[UndoRecord]:
    """Return the records that changed something, are not undos, and have not been undone."""
    return [r for r in newest_first if r.remaining and not r.undoes]


def read_until(fs: Filesystem, is_enough: Callable[[list[UndoRecord]], object]) -> list[UndoRecord]:
    """Return ever more of the newest records until `is_enough`, since each one costs a read."""
    limit = 32
    while len(records := fs.list_undo_records(limit=limit)) == limit and not is_enough(records):
        limit *= 8
    return records


def select(
    fs: Filesystem, ids: Sequence[str], run: str | None, tenant: str | None = None
) -> list[UndoRecord]:
    """Select the records with `ids`, or those of `run` still in effect, or the newest in effect."""
    if run is not None:
        if ids:
            raise ConfigError("give either ids or --run, not both")
        chosen = _of_run(fs.list_undo_records(), run, tenant)
    elif ids:
        names = [name.strip().lower() for name in ids]
        records = read_until(fs, lambda some: all(_find(some, name) for name in names))
        if missing := [name for name in names if not _find(records, name)]:
            raise NotFoundError(f"no undo record has the id {missing[0][:50]!r}; see 'vfs log'")
        found = {_find(records, name) for name in names}
        chosen = [record for record in records if record in found]
    else:
        records = read_until(fs, _in_effect)
        if not (chosen := _in_effect(records)[:1]):
            raise NotFoundError("there is no change left to undo")
    return chosen


def is_change(fs: Filesystem, text: str) -> bool:
    """Whether `text` is the id of an undo record."""
    name = text.strip().lower()
    if not re.fullmatch("[0-9a-f]{8,}", name):
        return False
    return _find(read_until(fs, lambda some: _find(some, name)), name) is not None


def newest_run(fs: Filesystem) -> str:
    """Return the short name of the newest run that has a change in effect."""

    def runs(some: list[UndoRecord]) -> list[str]:
        return [run for record in _in_effect(some) if (run := run_of(record))]

    for run in runs(read_until(fs, runs)):
        return run
    raise NotFoundError("there is no draft or run to review")


def _find(records: Iterable[UndoRecord], name: str) -> UndoRecord | None:
    return next((r for r in records if len(name) >= SHORT_ID and r.id.endswith(name)), None)


def _of_run(records: Sequence[UndoRecord], run: str, tenant: str | None) -> list[UndoRecord]:
    own = [record for record in records if is_of_run(record, run, tenant)]
    if not own:
        raise NotFoundError(f"there is no run {run[:50]!r}; see 'vfs log'")
    if len({r.group for r in own if r.group and run_id_in(r.group) == run}) > 1:
        raise ConfigError("several tenants have a run of that name; use its id from 'vfs log'")
    if not (chosen := _in_effect(own)):
        raise NotFoundError("every change of that run has been undone")
    return chosen


def touches(record: UndoRecord, path: str) -> bool:
    return any(paths.is_within(changed, path) for changed in record.paths)


def through_moves(fs: Filesystem, newest_first: list[UndoRecord], path: str) -> list[UndoRecord]:
    """Return the records that changed `path`, or the same file under its earlier names."""
    found: list[UndoRecord] = []
    start = 0
    while own := [record for record in newest_first[start:] if touches(record, path)]:
        found += own
        first = own[-1]
        start = newest_first.index(first) + 1
        if path not in first.paths or len(first.paths) < 2 or start == len(newest_first):
            break
        # A record lists both ends of a move, but only its effect tells which is which.
        sources = []
        with suppress(VFSError):
            sources = [old for old, new in fs.effect_of(first.id).moves.items() if new == path]
        if not sources:
            break
        path = sources[0]
    return found


class _HistoryRoot(NamedTuple):
    fs: Filesystem
    #: The root's path within its disk, bucket or named filesystem.
    directory: str
    text: str


class Undoable(ExitStack):
    """Records a command's changes, once per history root. If the block raises, all are put back."""

    def __init__(self, session: Session, label: str, is_wanted: bool) -> None:
        super().__init__()
        self._session, self._label, self._is_wanted = session, label, is_wanted
        self._roots: dict[str, _HistoryRoot | None] = {}
        self._recordings: dict[str, Recording] = {}

    def root_of(self, location: Location, *, removing: bool = False) -> _HistoryRoot | None:
        """Return the nearest root with a history. If `removing`, skip `location` itself."""
        if (top := self._store_prefix(location.text)) is None:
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
        """Return `location` inside its root's recording, or unchanged if it has no root."""
        if (root := self.root_of(location, removing=removing)) is None:
            return location
        path = paths.relative(location.path, root.directory)
        return self._session.remember(Location(self._recording(root), path, location.text))

    def recorded_root(self, text: str) -> Filesystem:
        """As `Session.root` with `create`, but inside a recording if the directory has a root."""
        if self._store_prefix(text) and (
            root := self.root_of(location := self._session.locate(text))
        ):
            return self._recording(root).scoped(paths.relative(location.path, root.directory))
        return self._session.root(text, create=True)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._is_wanted and isinstance(error, VFSError) and error.about_history:
            error.reason += " (see --no-undo)"
        super().__exit__(kind, error, traceback)
        for text, recording in self._recordings.items():
            if error is None and recording.paths and not self._session.json:
                note(f"To take this back, undo {short_id(recording.undo_id)} in {text}")

    def _recording(self, root: _HistoryRoot) -> Recording:
        if root.text not in self._recordings:
            self._recordings[root.text] = self.enter_context(
                root.fs.recording(self._label, actor=self._session.user, max_bytes=_MAX_SAVED_BYTES)
            )
        return self._recordings[root.text]

    def _store_prefix(self, text: str) -> str | None:
        """Return the store's `/`, `s3://bucket/` or `name:`, or `None` if nothing is recorded."""
        return address_of(text, follow_link=False).top if self._is_wanted else None

    def _root_at(self, text: str, directory: str) -> _HistoryRoot | None:
        is_local = address_of(text).folder is not None
        # Anyone can start a history in a shared parent folder, and it would get the deleted files.
        if is_local and not is_own(os.path.join(text, paths.STATE_DIRECTORY)):
            return None
        # Credentials often reach only part of a bucket.
        with suppress(AccessDeniedError):
            fs = self._session.root(text, create=not is_local)
            if fs.supports("revisions") and is_root(fs, text):
                return _HistoryRoot(fs, directory, text)
        return None
