"""Actions that save the tree, and take changes back."""

from __future__ import annotations

from contextlib import suppress

from pydantic import Field

from vfs_actions.actions import runs
from vfs_actions.actions.changes import keeping_current
from vfs_actions.definition.action import Action, action
from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.models import Input, Output, VirtualPath
from vfs_actions.replies.wording import LISTED_IN_DATA, SHORT_ID, counted, listed
from vfs_core import ConflictError, Draft, Recording

_CALLS_AT_ONCE = 64


class Commit(Input):
    message: str


class Committed(Output):
    revision: str


@action(mutates=True, destructive=False, idempotent=True, writes_history=True, paged=False)
def commit(params: Commit, context: ActionContext) -> Committed:
    """Save all files as a revision in this filesystem's own history. This is not git."""
    before = [revision.id for revision in context.fs.list_revisions(limit=1)]
    revision = context.fs.commit(params.message, author=context.actor)
    done = "Nothing has changed since" if revision.id in before else "Saved"
    return Committed(text=f"{done} revision {revision.id[:SHORT_ID]}.", revision=revision.id)


class Rollback(Input):
    revision: str = Field(min_length=1)
    path: VirtualPath = ""


@action(mutates=True, idempotent=True, writes_history=True, paged=False)
def rollback(params: Rollback, context: ActionContext) -> Committed:
    """Restore all files, or one path, to a revision from list_revisions. The present state is
    saved as a revision first."""
    with keeping_current(context, context.known_paths(params.path)):
        revision = context.fs.rollback(params.revision, path=params.path)
    what = quoted(params.path) if params.path else "all files"
    return Committed(
        text=f"Restored {what} to revision {params.revision[:SHORT_ID]}."
        f" The result is revision {revision.id[:SHORT_ID]}.",
        revision=revision.id,
    )


class Undo(Input):
    undo_id: str | None = None


class Undone(Output):
    #: The undo ids of the changes taken back. In a long run, only the newest are listed.
    undone: list[str]
    paths: list[str]


@action(mutates=True, writes_history=True, paged=False)
def undo(params: Undo, context: ActionContext) -> Undone:
    """Take back one of your own changes: by default the newest not yet undone.
    undo_id="?" lists the others."""
    wanted, group = params.undo_id, context.undo_group
    step = runs.newest(context, group, lambda step: step.id == wanted if wanted else step.in_effect)
    if step is None:
        if not wanted:
            raise ActionError("not_found", "You have no change left to undo.")
        steps = runs.steps(context, group)
        recent = [str(step) for step in steps if step.in_effect][:5]
        raise ActionError(
            "not_found",
            f"None of your changes has the undo_id {quoted(wanted, 60)}. "
            + (f"The newest are {', '.join(recent)}." if recent else "You have none left to undo."),
        )
    if step.undone:
        raise ActionError("conflict", f"That {step.action} has already been undone.")
    try:
        return _take_back(context, [step], step.action)
    except ActionError as error:
        if wanted or len(step.records) > 1:
            raise
        # Of calls made at once, the last to begin need not be the last to have landed.
        for rival in runs.steps(context, group, _CALLS_AT_ONCE):
            if rival.in_effect and rival.id != step.id and rival.only_changed(error.paths):
                with suppress(ActionError):
                    return _take_back(context, [rival], rival.action)
        raise


@action(mutates=True, writes_history=True, paged=False)
def undo_all(params: Input, context: ActionContext) -> Undone:
    """Take back every change of this run."""
    if context.fs.supports("write") and not isinstance(context.fs, Recording):
        raise ActionError("unsupported", "Undo is turned off, so no change was recorded.")
    steps = [step for step in runs.steps(context, context.undo_group) if step.in_effect]
    return _take_back(context, steps, counted(len(steps), "change"))


def _take_back(context: ActionContext, steps: list[runs.Step], what: str) -> Undone:
    restored: dict[str, None] = {}
    for name in (DEFAULT_FILESYSTEM, *context.filesystems):
        records = [step.records[name] for step in steps if name in step.records]
        if not records:
            continue
        prefix = "" if name == DEFAULT_FILESYSTEM else f"{name}:"
        touched = sorted({path for record in records for path in record.paths})
        try:
            with keeping_current(context, () if prefix else touched):
                context.named(name, writing=True).undo([record.id for record in records])
        except ConflictError as error:
            clashes = [prefix + path for path in error.paths]
            raise ActionError(
                "conflict",
                f"Nothing was undone, because of later changes to {listed(clashes)}."
                " Undo those first if they are yours; otherwise edit the files.",
                clashes,
            ) from None
        restored.update(dict.fromkeys(prefix + path for path in touched))
    context.note_paths(restored)
    return Undone(
        text=f"Undid {what}: {listed(restored)}." if restored else "There was no file to put back.",
        undone=[step.id for step in steps[:LISTED_IN_DATA]],
        paths=list(restored)[:LISTED_IN_DATA],
    )


def applying(draft: Draft, name: str) -> Action:
    """The action behind `Toolkit.apply`."""

    @action(name=name, mutates=True, paged=False)
    def apply(params: Input, context: ActionContext) -> Output:
        """Land a draft."""
        changed = [change.path for change in draft.changes()]
        context.note_paths(changed)
        draft.apply(name, into=context.fs if isinstance(context.fs, Recording) else None)
        return Output(text=f"Changed {listed(changed)}." if changed else "No file was changed.")

    return apply
