"""`commit`, `diff`, `rollback` and `undo`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from vfs_actions.cli import records
from vfs_actions.cli.options import path_option, root_argument, run_option, with_session
from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.records import SHORT_ID, short_id
from vfs_actions.cli.session import Session
from vfs_actions.cli.terminal import Printer, counted, listed, note
from vfs_core import (
    ConflictError,
    Filesystem,
    NotFoundError,
    normalize_path,
)
from vfs_core.paths import is_within

_dry_run = click.option("-n", "--dry-run", is_flag=True, help="Only show what would change.")


@click.command()
@root_argument
@click.option("-m", "--message", default="", help="What this revision is.")
@click.option("--author", help="Who made it, if not you.")
@with_session
def commit(session: Session, root: str, message: str, author: str | None) -> None:
    """Save all files as a revision."""
    fs = session.root(root)
    with progress_bar("Committing"):
        before = fs.list_revisions(limit=1)
        revision = fs.commit(message, author=session.user if author is None else author)
    is_new = revision not in before
    done = "Saved" if is_new else "Nothing has changed since"
    Printer(session.json).result(
        revision._asdict() | {"new": is_new}, f"{done} revision {revision.id[:SHORT_ID]}."
    )


@click.command()
@root_argument
@click.argument("ids", metavar="[ID]...", nargs=-1)
@path_option
@run_option
@click.option("--name-only", is_flag=True, help="List the paths, without their contents.")
@with_session
def diff(
    session: Session, root: str, ids: Sequence[str], path: str, run: str | None, name_only: bool
) -> None:
    """Show what changed.

    \b
    vfs diff ROOT                     since the newest revision
    vfs diff ROOT REVISION            since that revision
    vfs diff ROOT REVISION REVISION   from one to the other
    vfs diff ROOT CHANGE...           what those changes did
    vfs diff ROOT --run RUN           what a whole run did
    """
    fs, path = session.root(root), normalize_path(path)
    mixed: Sequence[str] = ()
    with progress_bar("Comparing"):
        if run is None and (not ids or _is_revision(fs, ids[0])):
            if len(ids) > 2:
                raise click.UsageError("Give at most two revisions.")
            names = ids or [_newest_revision(fs)]
            old, new = fs.at(names[0]), fs.at(names[1]) if len(names) > 1 else fs
            changes = fs.diff(*names, path=path)
        else:
            selection = records.select(fs, ids, run)
            old, new, changes, mixed = session.enter_context(records.effect_of(fs, selection))
            changes = [change for change in changes if is_within(change.path, path)]
    if name_only:
        Printer(session.json).changes(changes)
    else:
        Printer(session.json).diff(old, new, changes)
    if mixed:
        note(f"Note: this includes what others have changed since in {listed(mixed)}.")


def _is_revision(fs: Filesystem, name: str) -> bool:
    try:
        fs.at(name)
    except NotFoundError:
        return False
    return True


def _newest_revision(fs: Filesystem) -> str:
    for revision in fs.list_revisions(limit=1):
        return revision.id
    raise NotFoundError("there is no revision to compare with; commit, or give an id from the log")


@click.command()
@click.argument("root")
@click.argument("revision")
@path_option
@_dry_run
@with_session
def rollback(session: Session, root: str, revision: str, path: str, dry_run: bool) -> None:
    """Restore the files of a revision.

    The present state is saved as a revision first, so a rollback can be rolled back.
    """
    fs, out = session.root(root), Printer(session.json)
    if dry_run:
        with fs.draft() as draft:
            with progress_bar("Comparing"):
                draft.rollback(revision, path=path)
            out.diff(fs, draft, draft.changes())
        return
    with progress_bar("Rolling back"):
        differs = fs.diff(revision, path=path)
        result = fs.rollback(revision, path=path)
    if not differs or result.parent is None:
        out.result(result._asdict(), "The files are as in that revision already.")
    else:
        way_back = f"The state before is revision {result.parent[:SHORT_ID]}."
        out.result(result._asdict(), f"Restored {path or 'all files'}. {way_back}")


@click.command()
@root_argument
@click.argument("ids", metavar="[ID]...", nargs=-1)
@run_option
@click.option("--interrupted", is_flag=True, help="Put back all that crashes left half done.")
@click.option("--force", is_flag=True, help="Overwrite later changes too; the undo keeps them.")
@_dry_run
@with_session
def undo(
    session: Session,
    root: str,
    ids: Sequence[str],
    run: str | None,
    interrupted: bool,
    force: bool,
    dry_run: bool,
) -> None:
    """Take back a change, or a whole run.

    Without an ID, the newest change that still stands. Other files are left alone, and an undo
    can itself be undone.
    """
    if interrupted and (ids or run or force):
        raise click.UsageError("--interrupted takes no ID, --run or --force.")
    fs, out = session.root(root), Printer(session.json)
    draft = session.enter_context(fs.draft()) if dry_run else None
    with progress_bar("Undoing"):
        if interrupted:
            undone, undo_id = (draft or fs).recover(), None
        else:
            selection = records.select(fs, ids, run)
            undone, undo_id = (
                selection.records,
                _take_back(draft or fs, selection, force, session.user),
            )
    if draft is not None:
        out.diff(fs, draft, draft.changes())
        return
    paths = sorted({path for record in undone for path in record.paths})
    what = undone[0].label if len(undone) == 1 else counted(len(undone), "change")
    text = f"Undid {what}: {listed(paths)}." if undone else "Nothing was left half done."
    out.result(
        {"undo_id": undo_id, "undone": [record.id for record in undone], "paths": paths},
        text + (f" To redo, undo {undo_id[-SHORT_ID:]}." if undo_id else ""),
    )


def _take_back(fs: Filesystem, selection: records.Selection, force: bool, actor: str | None) -> str:
    if not force and (again := [r for r in selection.records if r.undone]):
        raise ConflictError(f"{short_id(again[0])} has been undone already")
    try:
        return fs.undo(selection.ids, force=force, actor=actor)
    except ConflictError as conflict:
        if conflict.paths and not force:
            conflict.reason = "nothing was undone, because of later changes (see --force)"
        raise


COMMANDS = (commit, diff, rollback, undo)
