"""Actions that commit, roll back, undo and apply a draft, and the lookup of a run's changes."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import Field

from vfs_actions.actions.changes import keeping_current
from vfs_actions.definition.action import Action, action
from vfs_actions.definition.context import DEFAULT_FILESYSTEM
from vfs_actions.definition.errors import ActionError, listed, quoted
from vfs_actions.definition.ledger import Landed, standing
from vfs_actions.definition.models import Input, Output, VirtualPath
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.runs import groups_of
from vfs_actions.replies.hints import with_causes
from vfs_actions.replies.wording import LISTED_IN_DATA, SHORT_ID, counted
from vfs_core import ConflictError, Draft, Filesystem, IncompleteError, Revision, UndoRecord

_MAX_CONCURRENT_CALLS = 64


class Commit(Input):
    message: str
    paths: list[VirtualPath] = Field(default=[], description="Only these")


class Committed(Output):
    revision: str
    #: The paths that could not be read or written. All others were handled.
    left_out: list[str] = Field(default_factory=list)


@action(mutates=True, destructive=False, idempotent=True, writes_history=True, paged=False)
def commit(params: Commit, context: RunningContext) -> Committed:
    """Save all files as a revision in this filesystem's own history. This is not git."""
    fs, paths = context.fs, params.paths or None
    before = [revision.id for revision in fs.list_revisions(limit=1)]
    revision, gaps = _partly(lambda: fs.commit(params.message, author=context.actor, paths=paths))
    done = "Nothing has changed since" if revision.id in before else "Saved"
    return _committed(f"{done} revision {revision.id[:SHORT_ID]}.", revision, gaps)


def _partly(step: Callable[[], Revision]) -> tuple[Revision, IncompleteError | None]:
    """Return the revision and any paths left out. Raising would put back what has been done."""
    try:
        return step(), None
    except IncompleteError as error:
        return error.result, error


def _committed(text: str, revision: Revision, gaps: IncompleteError | None) -> Committed:
    if gaps is None:
        return Committed(text=text, revision=revision.id)
    return Committed(
        text=f"{text} Incomplete: it left out {with_causes(gaps)}.",
        revision=revision.id,
        left_out=list(gaps.paths[:LISTED_IN_DATA]),
    )


class Rollback(Input):
    revision: str = Field(min_length=1)
    path: VirtualPath = ""


@action(mutates=True, idempotent=True, writes_history=True, paged=False)
def rollback(params: Rollback, context: RunningContext) -> Committed:
    """Restore all files, or one path, to a revision. The present state is saved as a revision
    first. list_revisions gives their ids."""
    with keeping_current(context, context.known_paths(params.path)):
        revision, gaps = _partly(
            lambda: context.fs.rollback(params.revision, path=params.path, author=context.actor)
        )
    what = quoted(params.path) if params.path else "the other files" if gaps else "all files"
    is_id = re.fullmatch("[0-9a-fA-F]+", params.revision)
    target = params.revision[:SHORT_ID] if is_id else quoted(params.revision, 80)
    text = f"Restored {what} to revision {target}. The result is revision {revision.id[:SHORT_ID]}."
    return _committed(text, revision, gaps)


class Undo(Input):
    undo_id: str | None = None


class Undone(Output):
    #: The undo ids of the changes that were undone. In a long run, only the newest are listed.
    undone: list[str]
    paths: list[str]


@action(mutates=True, writes_history=True, paged=False)
def undo(params: Undo, context: RunningContext) -> Undone:
    """Take back one of your own changes: by default the newest not yet undone.
    undo_id="?" lists the others."""
    wanted, groups = params.undo_id, undo_groups(context)
    change = newest_change(
        context, groups, lambda change: change.id == wanted if wanted else change.in_effect
    )
    if not wanted:
        _require_records(context, groups, newer_than=change)
    elif change is None and any(each.record_id == wanted for each in context._ledger):
        raise _records_gone("that change")
    if change is None:
        if not wanted:
            raise ActionError("not_found", "You have no change left to undo.")
        changes = _changes_in(context, groups)
        recent = [str(change) for change in changes if change.in_effect][:5]
        raise ActionError(
            "not_found",
            f"None of your changes has the undo_id {quoted(wanted, 60)}. "
            + (f"The newest are {', '.join(recent)}." if recent else "You have none left to undo."),
        )
    if change.undone:
        raise ActionError("conflict", f"That {change.action} has already been undone.")
    try:
        return _undo_changes(context, [change], change.action)
    except ActionError as error:
        if wanted or len(change.records) > 1:
            raise
        # Among concurrent calls, the last to start may not be the last to land, so try the others.
        for other in _changes_in(context, groups, _MAX_CONCURRENT_CALLS):
            if other.in_effect and other.id != change.id and other.only_changed(error.paths):
                with suppress(ActionError):
                    return _undo_changes(context, [other], other.action)
        raise


@action(mutates=True, writes_history=True, paged=False)
def undo_all(params: Input, context: RunningContext) -> Undone:
    """Take back every change of this run."""
    if context.fs.supports("write") and not context._transaction.is_undoable:
        raise ActionError("unsupported", "Undo is turned off, so no change was recorded.")
    # Read first, so that a change which lands during the listing is not taken for a lost one.
    ledger = list(context._ledger)
    recorded = _changes_in(context, undo_groups(context))
    _require_recorded(ledger, recorded)
    changes = [change for change in recorded if change.in_effect]
    return _undo_changes(context, changes, counted(len(changes), "change"))


def _require_records(
    context: RunningContext, groups: Sequence[str], newer_than: RunChange | None
) -> None:
    """Raise if the change to undo only seems the newest because a later one has lost its record."""
    ledger = list(context._ledger)
    if newer_than is not None:
        ledger = [
            each
            for each in ledger
            if each.timestamp >= newer_than.timestamp and each.record_id not in newer_than.ids
        ]
    if standing(ledger):
        _require_recorded(ledger, _changes_in(context, groups))


def _require_recorded(ledger: Sequence[Landed], recorded: Sequence[RunChange]) -> None:
    """Raise if a change in `ledger` is still in effect, and is not among those `recorded`."""
    kept = {record_id for change in recorded for record_id in change.ids}
    undos = (r for change in recorded if not change.undone for r in change.records.values())
    undone = (earlier for record in undos for earlier in record.undoes)
    if lost := [each for each in standing(ledger, undone) if each.record_id not in kept]:
        raise _records_gone(f"{counted(len(lost), 'change')} (the newest is {lost[0].action})")


def _records_gone(what: str) -> ActionError:
    return ActionError(
        "not_found",
        f"Nothing was undone: the history no longer holds {what}. It has been erased or damaged,"
        " or the record has expired. The files are still changed; edit them instead.",
    )


def _undo_changes(context: RunningContext, changes: list[RunChange], what: str) -> Undone:
    restored: dict[str, None] = {}
    for name in (DEFAULT_FILESYSTEM, *context.filesystems):
        records = [change.records[name] for change in changes if name in change.records]
        if not records:
            continue
        prefix = "" if name == DEFAULT_FILESYSTEM else f"{name}:"
        touched = sorted({path for record in records for path in record.paths})
        try:
            with keeping_current(context, () if prefix else touched):
                context.named(name, writing=True).undo([record.id for record in records])
        except ConflictError as error:
            conflicts = [prefix + path for path in error.paths]
            raise ActionError(
                "conflict",
                f"Nothing was undone, because of later changes to {listed(conflicts)}."
                " Undo those first if they are yours; otherwise edit the files.",
                conflicts,
            ) from None
        context._transaction.undoes += (record.id for record in records)
        restored.update(dict.fromkeys(prefix + path for path in touched))
    context.note_paths(restored)
    return Undone(
        text=f"Undid {what}: {listed(restored)}." if restored else "There was no file to put back.",
        undone=[change.id for change in changes[:LISTED_IN_DATA]],
        paths=list(restored)[:LISTED_IN_DATA],
    )


def applying(draft: Draft) -> Action:
    """Build the action that `Toolkit.apply` runs."""

    @action(mutates=True, paged=False)
    def apply(params: Input, context: RunningContext) -> Output:
        """Land a draft."""
        changed = [change.path for change in draft.changes()]
        context.note_paths(changed)
        draft.apply(context._transaction.label, into=context._transaction.recording)
        return Output(text=f"Changed {listed(changed)}." if changed else "No file was changed.")

    return apply


@dataclass
class RunChange:
    """One call that landed, with its undo record in each filesystem that it changed."""

    id: str
    action: str
    timestamp: datetime
    is_undo: bool = False
    undone: bool = False
    records: dict[str, UndoRecord] = field(default_factory=dict)
    #: The ids of all its records, those without a path too.
    ids: set[str] = field(default_factory=set)

    @property
    def in_effect(self) -> bool:
        """Whether it changed files, has not been undone, and is not itself an undo."""
        return bool(self.records) and not self.undone and not self.is_undo

    def only_changed(self, paths: Collection[str]) -> bool:
        return all(
            name == DEFAULT_FILESYSTEM and set(record.paths).issubset(paths)
            for name, record in self.records.items()
        )

    def __str__(self) -> str:
        paths = [path for record in self.records.values() for path in record.paths]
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
        found = _changes_in(context, groups, limit)
        change = next(filter(matches, found), None)
        if change is not None or limit is None or len(found) < limit:
            break
    return change


def _changes_in(
    context: RunningContext, groups: Sequence[str], limit: int | None = None
) -> list[RunChange]:
    """Return the changes in the undo groups `groups`, newest first."""
    found: dict[str, RunChange] = {}
    seen: set[str] = set()
    for name in (DEFAULT_FILESYSTEM, *context.filesystems):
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
            change.undone |= record.undone
            if record.paths:
                change.records[name] = record
    ordered = list(found.values())
    if context.filesystems:
        ordered.sort(key=lambda change: change.timestamp, reverse=True)
    return ordered


def _records_in(fs: Filesystem, groups: Sequence[str], limit: int | None) -> list[UndoRecord]:
    lists = [some for group in groups if (some := fs.list_undo_records(group=group, limit=limit))]
    if len(lists) < 2:
        return lists[0] if lists else []
    # An undo in one group may have reversed a record of the other.
    undone: dict[str, bool] = {}
    records = []
    for found in heapq.merge(*lists, key=lambda record: record.timestamp, reverse=True):
        records.append(record := found._replace(undone=undone.get(found.id, found.undone)))
        for earlier in record.undoes:
            undone[earlier] = undone.get(earlier, False) or not record.undone
    return records[:limit]
