"""Finding the changes that a run has made, in the undo records of its filesystems."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, prefix_of
from vfs_actions.definition.errors import ActionError, advice, quoted
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.runs import LedgerEntry, groups_of, standing
from vfs_actions.replies.wording import counted
from vfs_core import (
    Draft,
    Filesystem,
)

if TYPE_CHECKING:
    from vfs_core import UndoRecord


@dataclass
class RunChange:
    """One call that landed, with its undo record in each filesystem that it changed."""

    id: str
    action: str
    timestamp: datetime
    is_undo: bool = False
    undone: bool = False
    #: Those that are still in effect, at least in part.
    records: dict[str, UndoRecord] = field(default_factory=dict)
    #: The ids of all its records, those without a path too.
    ids: set[str] = field(default_factory=set)

    @property
    def in_effect(self) -> bool:
        """Whether it changed files, has not been undone, and is not itself an undo."""
        return bool(self.records) and not self.undone and not self.is_undo

    def only_changed(self, paths: Collection[str]) -> bool:
        return all(
            name == DEFAULT_FILESYSTEM and set(record.remaining).issubset(paths)
            for name, record in self.records.items()
        )

    def has_any_of(self, paths: Collection[str]) -> bool:
        records = self.records.items()
        return any(prefix_of(n) + path in paths for n, each in records for path in each.remaining)

    def __str__(self) -> str:
        paths = [path for record in self.records.values() for path in record.remaining]
        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        return f"{self.id} ({' '.join([self.action, *map(quoted, paths[:1])])}{more})"


def undo_groups(context: RunningContext) -> Sequence[str]:
    """Return each group in which the run of `context` may have undo records."""
    if context.run_id is None:
        return [context.undo_group]
    return groups_of(context.tenant, context.run_id)


def newest_change(
    context: RunningContext, groups: Sequence[str], matches: Callable[[RunChange], bool]
) -> RunChange | None:
    """Return the newest change that `matches`, reading older records only as needed."""
    for limit in (None,) if context.filesystems else (8, 256, None):
        found = changes_in(context, groups, limit)
        change = next(filter(matches, found), None)
        if change is not None or limit is None or len(found) < limit:
            break
    return change


def changes_in(
    context: RunningContext, groups: Sequence[str], limit: int | None = None
) -> list[RunChange]:
    """Return the changes in the undo groups `groups`, newest first."""
    found: dict[str, RunChange] = {}
    seen: set[str] = set()
    for name in context._filesystem_names:
        fs = context.named(name)
        if not fs.supports("revisions"):
            continue
        for record in _records_in(fs, groups, limit):
            if record.id in seen:
                continue
            seen.add(record.id)
            undo_id = record.part_of or record.id
            change = found.setdefault(undo_id, RunChange(undo_id, record.label, record.timestamp))
            change.ids.add(record.id)
            change.is_undo |= bool(record.undoes)
            if record.remaining:
                change.records[name] = record
            change.undone = (change.undone or record.undone) and not change.records
    ordered = list(found.values())
    if context.filesystems:
        ordered.sort(key=lambda change: change.timestamp, reverse=True)
    return ordered


def _records_in(fs: Filesystem, groups: Sequence[str], limit: int | None) -> list[UndoRecord]:
    lists = [some for group in groups if (some := fs.list_undo_records(group=group, limit=limit))]
    if len(lists) < 2:
        return lists[0] if lists else []
    # An undo in one group may have reversed a record of the other, which only a full list shows.
    return [each for each in fs.list_undo_records(limit=None) if each.group in groups][:limit]


def saved_draft(context: RunningContext) -> Draft | None:
    fs = context._transaction.context.resolve()
    return fs if isinstance(fs, Draft) and fs.name is not None else None


def require_undo(context: RunningContext) -> None:
    transaction = context._transaction
    if transaction.current(DEFAULT_FILESYSTEM).supports("write") and not transaction.is_undoable:
        raise ActionError("unsupported", "Undo is turned off, so no change was recorded.")


def changes_in_effect(context: RunningContext, after: str | None = None) -> list[RunChange]:
    """Return what the run has changed, or has changed since the call `after`, newest first."""
    # Read first, so that a change which lands during the listing is not taken for a lost one.
    ledger = list(context._ledger)
    recorded = changes_in(context, undo_groups(context))
    if after is None:
        _require_recorded(ledger, recorded)
        return [change for change in recorded if change.in_effect]
    place = next((n for n, change in enumerate(recorded) if after in change.ids), None)
    if place is None:
        raise ActionError("not_found", f"No change of this run has the id {quoted(after, 60)}.")
    _require_recorded([e for e in ledger if e.timestamp >= recorded[place].timestamp], recorded)
    earlier = {record_id for change in recorded[place:] for record_id in change.ids}
    labels = "undo", advice("{undo}")  # A record has the name that the toolkit gives the action.

    def took_back_an_earlier_one(change: RunChange) -> bool:
        # An `undo` by the model is reversed like its other calls. An `undo_all` by the host is not.
        undoes = (each for record in change.records.values() for each in record.undoes)
        return change.action in labels and not earlier.isdisjoint(undoes)

    return [each for each in recorded[:place] if each.in_effect or took_back_an_earlier_one(each)]


def by_filesystem(
    context: RunningContext, changes: Sequence[RunChange]
) -> dict[str, list[UndoRecord]]:
    names = context._filesystem_names
    found = ((name, [c.records[name] for c in changes if name in c.records]) for name in names)
    return {name: records for name, records in found if records}


def require_records(
    context: RunningContext, groups: Sequence[str], newer_than: RunChange | None
) -> None:
    """Raise if the history has lost the record of a change that was made after `newer_than`."""
    ledger = list(context._ledger)
    if newer_than is not None:
        ledger = [
            each
            for each in ledger
            if each.timestamp >= newer_than.timestamp and each.record_id not in newer_than.ids
        ]
    if standing(ledger):
        _require_recorded(ledger, changes_in(context, groups))


def _require_recorded(ledger: Sequence[LedgerEntry], recorded: Sequence[RunChange]) -> None:
    """Raise if a change in `ledger` is still in effect, and is not among those `recorded`."""
    kept = {record_id for change in recorded for record_id in change.ids}
    undos = (r for change in recorded if not change.undone for r in change.records.values())
    undone = (earlier for record in undos for earlier in record.undoes)
    if lost := [each for each in standing(ledger, undone) if each.record_id not in kept]:
        raise records_gone(f"{counted(len(lost), 'change')} (the newest is {lost[0].action})")


def records_gone(what: str) -> ActionError:
    return ActionError(
        "not_found",
        f"Nothing was done: the history no longer holds {what}. It has been erased or damaged,"
        " or the record has expired. The files are still changed; edit them instead.",
    )
