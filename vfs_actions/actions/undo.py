"""Actions that commit, roll back, undo and apply a draft."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import Field

from vfs_actions.actions.changes import keeping_current
from vfs_actions.actions.run_changes import (
    RunChange,
    by_filesystem,
    changes_in,
    changes_in_effect,
    newest_change,
    records_gone,
    require_records,
    require_undo,
    saved_draft,
    undo_groups,
)
from vfs_actions.definition.action import Action, action
from vfs_actions.definition.context import DEFAULT_FILESYSTEM, prefix_of
from vfs_actions.definition.errors import ActionError, listed, quoted
from vfs_actions.definition.models import Input, Output, Page, VirtualPath
from vfs_actions.definition.running import RunningContext
from vfs_actions.replies.hints import with_causes
from vfs_actions.replies.pages import decode_cursor, encode_cursor, fill_page
from vfs_actions.replies.wording import LISTED_IN_DATA, SHORT_ID, counted
from vfs_core import (
    AccessDeniedError,
    ConflictError,
    Draft,
    IncompleteError,
    Recording,
)

if TYPE_CHECKING:
    from vfs_core import Revision

_MAX_CONCURRENT_CALLS = 64


class CommitInput(Input):
    message: str
    paths: list[VirtualPath] = Field(default=[], description="Only these")


class Committed(Output):
    revision: str
    #: The paths that could not be read or written. All others were handled.
    left_out: list[str] = Field(default_factory=list)


@action(mutates=True, destructive=False, idempotent=True, writes_history=True, paged=False)
def commit(params: CommitInput, context: RunningContext) -> Committed:
    """Save all files as a revision. This is not git, unless the store is a git branch."""
    fs, paths = context.fs, params.paths or None
    before = [revision.id for revision in fs.list_revisions(limit=1)]
    revision, gaps = _partly(lambda: fs.commit(params.message, author=context.actor, paths=paths))
    done = "Nothing has changed since" if revision.id in before else "Saved"
    caveat = " In this draft, a restart forgets revisions." if saved_draft(context) else ""
    return _committed(f"{done} revision {revision.id[:SHORT_ID]}.{caveat}", revision, gaps)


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
    merge: bool = False
    cursor: str | None = None

    @property
    def _only_reads(self) -> bool:
        return self.undo_id == "?" or bool(self.cursor)


class Listed(Page):
    changes: list[dict[str, str]]


class Undone(Output):
    #: The undo ids of the changes that were undone. In a long run, only the newest are listed.
    undone: list[str]
    paths: list[str]


@action(mutates=True, writes_history=True, paged=False)
def undo(params: Undo, context: RunningContext) -> Undone | Listed:
    """Take back one of your own changes: by default the newest not yet undone.
    undo_id="?" lists the others."""
    if params._only_reads:
        return _list_changes(context, params.cursor)
    wanted, groups = params.undo_id, undo_groups(context)
    change = newest_change(
        context, groups, lambda change: change.id == wanted if wanted else change.in_effect
    )
    if not wanted:
        require_records(context, groups, newer_than=change)
        _require_drafted_here(context, [change] if change else [])
    elif change is None and any(each.record_id == wanted for each in context._ledger):
        raise records_gone("that change")
    if change is None:
        if not wanted:
            raise ActionError("not_found", "You have no change left to undo.")
        changes = changes_in(context, groups)
        recent = [str(change) for change in changes if change.in_effect][:5]
        raise ActionError(
            "not_found",
            f"None of your changes has the undo_id {quoted(wanted, 60)}. "
            + (f"The newest are {', '.join(recent)}." if recent else "You have none left to undo."),
        )
    if change.undone:
        raise ActionError("conflict", f"That {change.action} has already been undone.")
    try:
        return _undo_changes(context, [change], change.action, params.merge)
    except ActionError as error:
        if wanted or len(change.records) > 1:
            raise
        # Among concurrent calls, the last to start may not be the last to land, so try the others.
        for other in changes_in(context, groups, _MAX_CONCURRENT_CALLS):
            if other.in_effect and other.id != change.id and other.only_changed(error.paths):
                with suppress(ActionError):
                    return _undo_changes(context, [other], other.action, params.merge)
        raise


def _list_changes(context: RunningContext, cursor: str | None) -> Listed:
    changes = [each for each in changes_in(context, undo_groups(context)) if each.in_effect]
    if cursor:
        # A position in time, since the change that ended the last page may have been undone.
        moment, last = decode_cursor(cursor, "undo", str, str)
        ids = [change.id for change in changes]
        older = [each for each in changes if each.timestamp.isoformat() < moment]
        changes = changes[ids.index(last) + 1 :] if last in ids else older
    taken, text, cursor = fill_page(
        ((change, str(change)) for change in changes),
        lambda change: encode_cursor("undo", change.timestamp.isoformat(), change.id),
        context.max_chars,
    )
    return Listed(
        text=text or "You have no change left to undo.",
        changes=[{"undo_id": change.id, "action": change.action} for change in taken],
        next_cursor=cursor,
    )


class UndoAll(Input):
    paths: list[str] | None = None
    after: str | None = None
    merge: bool = False


@action(mutates=True, writes_history=True, paged=False)
def undo_all(params: UndoAll, context: RunningContext) -> Undone:
    """Take back every change of this run."""
    require_undo(context)
    changes = changes_in_effect(context, params.after)
    if is_whole := params.paths is None and params.after is None:
        _require_drafted_here(context, changes)
    within: dict[str, list[str]] | None = None if params.paths is None else {}
    changed = by_filesystem(context, changes)
    for given in params.paths or ():
        name, colon, path = given.partition(":")
        if not (colon and name in context.filesystems):
            name, path = DEFAULT_FILESYSTEM, given
        if within is None or name not in changed:
            message = f"There is no change to undo at this path: {quoted(given)}."
            raise ActionError("not_found", message, [given])
        within.setdefault(name, []).append(path)
    undone = _undo_changes(context, changes, counted(len(changes), "change"), params.merge, within)
    if is_whole and (staged := _staged_paths(context)):
        text = f"{undone.text} The draft keeps its other changes, to {listed(staged)}."
        return undone.model_copy(update={"text": text})
    return undone


def _staged_paths(context: RunningContext) -> list[str]:
    """Return the paths that the context's saved draft changes, less those that are hidden."""
    draft, paths = saved_draft(context), []
    for change in draft.changes() if draft else ():
        with suppress(AccessDeniedError):
            context.fs.exists(change.path)
            paths.append(change.path)
    return paths


def _require_drafted_here(context: RunningContext, newest: Sequence[RunChange]) -> None:
    """Raise if a saved draft has changes but no undo records, which a restart does not keep."""
    staged = dict.fromkeys(_staged_paths(context))
    if not staged or any(change.has_any_of(staged) for change in newest):
        return
    if not any(change.has_any_of(staged) for change in changes_in_effect(context)):
        raise ActionError(
            "not_found",
            f"Nothing was undone: the draft's changes to {listed(staged)} were made before a"
            " restart, or by someone else. Edit the files, or have those changes discarded.",
        )


def _undo_changes(
    context: RunningContext,
    changes: list[RunChange],
    what: str,
    merge: bool,
    within: dict[str, list[str]] | None = None,
) -> Undone:
    """Undo `changes`, or only their paths in `within`, which has a list for each filesystem."""
    restored: dict[str, None] = {}
    conflicts: list[str] = []
    mergeable = True
    for name, records in by_filesystem(context, changes).items():
        if within is not None and name not in within:
            continue
        chosen = None if within is None else within[name]
        touched = sorted({path for record in records for path in record.remaining})
        fs = context.named(name, writing=True)
        try:
            with keeping_current(context, touched if name == DEFAULT_FILESYSTEM else ()):
                fs.undo([record.id for record in records], paths=chosen, merge=merge)
        except ConflictError as error:
            conflicts += (prefix_of(name) + path for path in error.paths)
            mergeable &= error.mergeable
            if not error.paths:
                raise
            continue
        if chosen is None:
            context._transaction.undoes += (record.id for record in records)
        elif isinstance(fs, Recording):
            touched = list(fs.paths)
        restored.update(dict.fromkeys(prefix_of(name) + path for path in touched))
    if conflicts:
        advice = "Undo those first if they are yours; otherwise edit the files."
        if mergeable:
            advice = "They do not overlap with this, so merging would succeed: pass merge=true."
        message = f"Nothing was undone, because of later changes to {listed(conflicts)}. {advice}"
        raise ActionError("conflict", message, conflicts, mergeable=mergeable)
    context.note_paths(restored)
    if within is not None:
        changes = [change for change in changes if change.has_any_of(restored)]
        what = f"a part of {counted(len(changes), 'change')}"
    return Undone(
        text=f"Undid {what}: {listed(restored)}." if restored else "There was no file to put back.",
        undone=[change.id for change in changes[:LISTED_IN_DATA]],
        paths=list(restored)[:LISTED_IN_DATA],
    )


def applying(draft: Draft, chosen: list[str] | None, merge: bool) -> Action:
    """Build the action that `Toolkit.apply` runs."""

    @action(mutates=True, paged=False)
    def apply(params: Input, context: RunningContext) -> Output:
        """Land a draft."""
        changed = [change.path for change in draft.changes()]
        context.note_paths(changed if chosen is None else chosen)
        transaction = context._transaction
        draft.apply(transaction.label, into=transaction.recording, paths=chosen, merge=merge)
        left = {change.path for change in draft.changes()} if chosen is not None else ()
        changed = [path for path in changed if path not in left]
        return Output(text=f"Changed {listed(changed)}." if changed else "No file was changed.")

    return apply
