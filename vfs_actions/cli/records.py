"""Finding undo records by what `vfs log` shows of them, and working out what they changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import NamedTuple

from vfs_core import Change, ConfigError, ConflictError, Filesystem, NotFoundError, UndoRecord
from vfs_core.paths import all_ancestors

SHORT_ID = 8


class Selection(NamedTuple):
    #: Newest first, as are `later`.
    records: list[UndoRecord]
    later: list[UndoRecord]

    @property
    def ids(self) -> list[str]:
        return [record.id for record in self.records]


class Effect(NamedTuple):
    before: Filesystem
    after: Filesystem
    changes: list[Change]
    #: Paths where `after` also holds someone else's changes.
    mixed: tuple[str, ...]


def has_history(fs: Filesystem) -> bool:
    return bool(fs.list_undo_records(limit=1) or fs.list_revisions(limit=1))


def short_id(record: UndoRecord) -> str:
    """Its end: records of the same day all start alike."""
    return record.id[-SHORT_ID:]


def run_of(record: UndoRecord) -> str | None:
    """A short name for the record's group, which may be any text."""
    group = record.group
    return group and sha256(group.encode("utf-8", "surrogatepass")).hexdigest()[:SHORT_ID]


def in_effect(newest_first: Sequence[UndoRecord]) -> list[UndoRecord]:
    """The changes, other than undos, that still stand."""
    return [r for r in newest_first if r.paths and not r.undoes and not r.undone]


def read_until(fs: Filesystem, is_enough: Callable[[list[UndoRecord]], object]) -> list[UndoRecord]:
    """The newest records. Each costs a read, and the wanted ones are nearly always recent."""
    limit = 32
    while len(records := fs.list_undo_records(limit=limit)) == limit and not is_enough(records):
        limit *= 8
    return records


def select(fs: Filesystem, ids: Sequence[str], run: str | None) -> Selection:
    """The records with these ids, or a run's changes that still stand, or else the newest such."""
    if run is not None:
        if ids:
            raise ConfigError("give either ids or --run, not both")
        records = fs.list_undo_records()
        chosen = _of_run(records, run.lower())
    elif ids:
        names = [name.strip().lower() for name in ids]
        records = read_until(fs, lambda some: all(_find(some, name) for name in names))
        if missing := [name for name in names if not _find(records, name)]:
            raise NotFoundError(f"no undo record has the id {missing[0][:50]!r}; see 'vfs log'")
        found = {_find(records, name) for name in names}
        chosen = [record for record in records if record in found]
    else:
        records = read_until(fs, in_effect)
        if not (chosen := in_effect(records)[:1]):
            raise NotFoundError("there is no change left to undo")
    return Selection(chosen, records[: records.index(chosen[0])])


def _find(records: Iterable[UndoRecord], name: str) -> UndoRecord | None:
    return next((r for r in records if len(name) >= SHORT_ID and r.id.endswith(name)), None)


def _of_run(records: Sequence[UndoRecord], run: str) -> list[UndoRecord]:
    own = {record.id for record in records if run_of(record) == run}
    if not own:
        raise NotFoundError(f"there is no run {run[:50]!r}; see 'vfs log'")
    if not (chosen := [record for record in in_effect(records) if record.id in own]):
        raise NotFoundError("every change of that run has been undone")
    return chosen


@contextmanager
def effect_of(fs: Filesystem, selection: Selection) -> Iterator[Effect]:
    """Wind a draft back to just after the records, and a draft of that to just before them."""
    touched = {path for record in selection.records for path in record.paths}
    on_the_way = touched.union(all_ancestors(touched))
    in_the_way = [
        record.id
        for record in selection.later
        if not on_the_way.isdisjoint(record.paths)
        or not touched.isdisjoint(all_ancestors(record.paths))
    ]
    with fs.draft() as after:
        if in_the_way:
            after.undo(in_the_way, force=True)
        with after.draft() as before:
            mixed: tuple[str, ...] = ()
            try:
                before.undo(selection.ids)
            except ConflictError as conflict:
                mixed = conflict.paths
                before.undo(selection.ids, force=True)
            yield Effect(before, after, [_reversed(each) for each in before.changes()], mixed)


def _reversed(change: Change) -> Change:
    if change.kind == "modified":
        return change
    return change._replace(kind="added" if change.kind == "deleted" else "deleted")
