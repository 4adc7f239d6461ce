"""The commands on history: `log`, `commit`, `diff`, `rollback` and `undo`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import click

from vfs_actions.cli import records
from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.records import SHORT_ID, run_of, short_id, touches
from vfs_actions.cli.roots import Root, find_root, is_revision, revision_named, root_and_names
from vfs_actions.cli.session import Location, Session, with_session
from vfs_actions.cli.terminal import Printer, listed, local_time, note
from vfs_actions.replies.wording import counted
from vfs_core import (
    ConflictError,
    Filesystem,
    NotFoundError,
    Revision,
    UndoRecord,
    UnsupportedError,
)
from vfs_core.paths import is_within

root_argument = click.argument("root", required=False)
path_option = click.option("-p", "--path", default="", help="Only this file or directory in ROOT.")
_run = click.option(
    "--run", metavar="RUN", help="Every change of one run, as log names it, or by its run_id."
)
_root_and_ids = click.argument("words", metavar="[ROOT] [ID]...", nargs=-1)
_author = click.option("--author", help="Who made it, if not you.")
dry_run_option = click.option("-n", "--dry-run", is_flag=True, help="Only show what would change.")


@click.command()
@root_argument
@path_option
@_run
@click.option("-n", "--limit", type=click.IntRange(1), default=50, help="At most this many (50).")
@click.option("--all", "is_whole", is_flag=True, help="No limit.")
@with_session
def log(
    session: Session, root: str | None, path: str, run: str | None, limit: int, is_whole: bool
) -> None:
    """List revisions and undoable changes, newest first."""
    found = find_root(session, root, may_be_gone=True)
    fs, path = found.fs, found.narrowed(path)
    wanted = None if is_whole else limit + 1

    def of_run(some: Iterable[UndoRecord]) -> list[UndoRecord]:
        return [r for r in some if run is None or records.is_of_run(r, run, session.tenant)]

    def is_enough(some: list[UndoRecord]) -> bool:
        return wanted is not None and sum(touches(r, path) for r in of_run(some)) >= wanted

    with progress_bar("Reading the history"):
        read = records.read_until(fs, is_enough)
        if is_enough(read):
            changes = [record for record in read if touches(record, path)]
        else:
            changes = records.through_moves(fs, read, path)
        revisions = fs.list_revisions(path, limit=wanted) if run is None else []
    events: list[Revision | UndoRecord] = [*revisions, *of_run(changes)]
    events.sort(key=lambda event: event.timestamp, reverse=True)
    shown = events if is_whole else events[:limit]
    print_log(Printer(session.json), shown)
    if len(shown) < len(events):
        note(f"These are the newest {limit:,}; --all shows the rest.")
    elif not events and not session.json:
        note("Nothing in the history matches." if path or run else "There is no history here yet.")


def _as_data(event: Revision | UndoRecord) -> dict[str, Any]:
    if isinstance(event, Revision):
        return {"kind": "revision", **event._asdict(), "tags": list(event.tags)}
    return {"kind": "change", **event._asdict(), "run": run_of(event)}


def print_log(out: Printer, events: Sequence[Revision | UndoRecord]) -> None:
    if out.as_json:
        out.json_list(map(_as_data, events))
        return
    people = [(e.author if isinstance(e, Revision) else e.actor) or "-" for e in events]
    width = min(max(map(len, people), default=0), 20)
    for event, person in zip(events, people, strict=True):
        when_and_who = f"  {local_time(event.timestamp)}  {person:<{width}}  "
        if isinstance(event, Revision):
            subject = event.message.strip().partition("\n")[0].strip()
            kind = "revision      ", "yellow"
            names = "".join(f"[tag {name}] " for name in event.tags), "green"
            out.line((event.id[:SHORT_ID], "yellow"), when_and_who, kind, names, subject)
            continue
        run = run_of(event)
        # The marks come first, since a label or a path could be crafted to look like a mark.
        out.line(
            (short_id(event.id), "cyan"),
            when_and_who,
            (f"run {run}  " if run else "change        ", "cyan"),
            ("[interrupted] " * event.interrupted, "red"),
            ("[undone] " * event.undone, "magenta"),
            ("[partly undone] " * (event.remaining not in ((), event.paths)), "magenta"),
            f"{event.label}  {listed(event.paths)}",
        )


@click.command()
@root_argument
@click.option("-m", "--message", default="", help="What this revision is.")
@click.option("-p", "--path", "paths", multiple=True, help="Only this file or directory in ROOT.")
@_author
@click.option("--init", is_flag=True, help="Start a history here, even if empty or in another.")
@with_session
def commit(
    session: Session,
    root: str | None,
    message: str,
    paths: Sequence[str],
    author: str | None,
    init: bool,
) -> None:
    """Save the files of the root as a revision: all of them, or each --path."""
    text = "." if root is None else root
    found = Root(session.root(text), text) if init else find_root(session, root)
    fs, author = found.fs, session.user if author is None else author
    within = [found.narrowed(path or ".") for path in paths] or None
    with progress_bar("Committing"):
        before = fs.list_revisions(limit=1)
        revision = session.partly(lambda: fs.commit(message, author=author, paths=within))
    is_expected = found.place and not paths and session.incomplete is None
    if is_expected and not Location(fs.at(revision), found.place, text).kind(follow_links=False):
        reason = f"the revisions of {found.text} leave this out; --init gives it its own history"
        raise UnsupportedError(reason, path=text)
    is_new = revision not in before
    done = "Saved" if is_new else "Nothing has changed since"
    Printer(session.json).result(
        revision._asdict() | {"new": is_new}, f"{done} revision {revision.id[:SHORT_ID]}."
    )


@click.command()
@_root_and_ids
@path_option
@_run
@click.option("--name-only", is_flag=True, help="List the paths, without their contents.")
@with_session
def diff(
    session: Session, words: Sequence[str], path: str, run: str | None, name_only: bool
) -> None:
    """Show what changed.

    \b
    vfs diff                     since the newest revision
    vfs diff REVISION            since that revision
    vfs diff REVISION REVISION   from one to the other
    vfs diff CHANGE...           what those changes did
    vfs diff --run RUN           what a whole run did

    Put ROOT first for another root, or a file or directory for only that. A REVISION is an id, a
    tag, HEAD~2 or a time.
    """
    found, ids = root_and_names(session, words, "revision or change", _is_known, changes=False)
    fs, path = found.fs, found.narrowed(path)
    mixed: Sequence[str] = ()
    with progress_bar("Comparing"):
        if run is None and (not ids or _means_revision(fs, ids[0])):
            if len(ids) > 2:
                raise click.UsageError("Give at most two revisions.")
            names = [revision_named(fs, each) for each in ids] or [_newest_revision(fs)]
            old, new = fs.at(names[0]), fs.at(names[1]) if len(names) > 1 else fs
            changes = fs.diff(*names, path=path)
            if [(change.path, change.kind) for change in changes] == [(path, "added")]:
                # As in `log`, a file that was moved here has a past.
                earlier = fs.diff(*names, path=fs.path_at(path, names[0]))
                changes = [change for change in earlier if change.kind == "deleted"] + changes
        else:
            chosen = records.select(fs, ids, run, session.tenant)
            old, new, changes, _, mixed = fs.effect_of([record.id for record in chosen])
            changes = [change for change in changes if is_within(change.path, path)]
    if name_only:
        Printer(session.json).changes(changes)
    else:
        Printer(session.json).diff(old, new, changes)
    if mixed:
        note(f"Note: this includes what others have changed since in {listed(mixed)}.")


def _is_known(fs: Filesystem, name: str) -> bool:
    return is_revision(fs, name) or records.is_change(fs, name)


def _means_revision(fs: Filesystem, name: str) -> bool:
    # No undo record has any other id, so then let an error be about a revision.
    return not re.fullmatch("[0-9a-f]+", name.strip().lower()) or is_revision(fs, name)


def _newest_revision(fs: Filesystem) -> str:
    for revision in fs.list_revisions(limit=1):
        return revision.id
    raise NotFoundError("there is no revision to compare with; commit, or give an id from the log")


@click.command()
@click.argument("words", metavar="[ROOT] REVISION", nargs=-1, required=True)
@path_option
@_author
@dry_run_option
@with_session
def rollback(
    session: Session, words: Sequence[str], path: str, author: str | None, dry_run: bool
) -> None:
    """Restore the files of a revision.

    REVISION is an id, a tag, HEAD~2 or a time. The present state is saved as a revision first,
    and undo takes a rollback back.
    """
    if len(words) > 2:
        raise click.UsageError("Give one REVISION, after any ROOT.")
    if len(words) == 2:
        found, names = find_root(session, words[0], may_be_gone=True), words[1:]
    else:
        found, names = root_and_names(session, words, "revision", is_revision, changes=True)
    if not names:
        raise click.UsageError(f"{words[0]} is taken as ROOT, so give a REVISION after it.")
    fs, path, out = found.fs, found.narrowed(path), Printer(session.json)
    target, author = revision_named(fs, names[0]), session.user if author is None else author
    if dry_run:
        with fs.draft() as draft:
            with progress_bar("Comparing"):
                session.partly(lambda: draft.rollback(target, path=path))
            out.diff(fs, draft, draft.changes())
        return
    with progress_bar("Rolling back"):
        differs = fs.diff(target, path=path)
        result = session.partly(lambda: fs.rollback(target, path=path, author=author))
    missed = session.incomplete.paths if session.incomplete else ()
    files = "the other files" if missed else "all files"
    if result.parent is None or all(any(is_within(c.path, p) for p in missed) for c in differs):
        text = "No file was restored." if missed else "The files are as in that revision already."
        out.result(result._asdict(), text)
    else:
        way_back = f"The state before is revision {result.parent[:SHORT_ID]}."
        out.result(result._asdict(), f"Restored {path or files}. {way_back}")


@click.command()
@_root_and_ids
@_run
@click.option("--interrupted", is_flag=True, help="Put back all that crashes left half done.")
@click.option("--merge", is_flag=True, help="Keep later changes to other lines of a file.")
@click.option("--force", is_flag=True, help="Overwrite later changes too; the undo keeps them.")
@dry_run_option
@with_session
def undo(
    session: Session,
    words: Sequence[str],
    run: str | None,
    interrupted: bool,
    merge: bool,
    force: bool,
    dry_run: bool,
) -> None:
    """Take back a change, or a whole run.

    Without an ID, the newest change that still stands. Other files are left alone, and an undo
    can itself be undone.
    """
    found, ids = root_and_names(session, words, "change", records.is_change, changes=True)
    if interrupted and (ids or run or merge or force):
        raise click.UsageError("--interrupted takes no ID, --run, --merge or --force.")
    fs, path, out = found.fs, found.narrowed(), Printer(session.json)
    if path and not (ids or run or interrupted):
        ids = [_newest_change(fs, path).id]
    draft = session.enter_context(fs.draft()) if dry_run else None
    with progress_bar("Undoing"):
        if interrupted:
            undone, undo_id = (draft or fs).recover(), None
        else:
            undone = records.select(fs, ids, run, session.tenant)
            undo_id = session.partly(lambda: _undo(draft or fs, undone, merge, force, session.user))
    if draft is not None:
        out.diff(fs, draft, draft.changes())
        return
    missed = session.incomplete.paths if session.incomplete else ()
    paths = sorted({p for each in undone for p in each.remaining or each.paths}.difference(missed))
    what = undone[0].label if len(undone) == 1 else counted(len(undone), "change")
    text = f"Undid {what}: {listed(paths)}." if undone else "Nothing was left half done."
    out.result(
        {"undo_id": undo_id, "undone": [record.id for record in undone], "paths": paths},
        text + (f" To redo, undo {short_id(undo_id)}." if undo_id else ""),
    )


def _newest_change(fs: Filesystem, path: str) -> UndoRecord:
    def standing(some: list[UndoRecord]) -> list[UndoRecord]:
        return [r for r in some if not r.undoes and any(is_within(p, path) for p in r.remaining)]

    for record in standing(records.read_until(fs, standing)):
        return record
    raise NotFoundError("there is no change left to undo", path=path)


def _undo(
    fs: Filesystem, chosen: Sequence[UndoRecord], merge: bool, force: bool, actor: str | None
) -> str:
    if not force and (again := [r for r in chosen if r.undone]):
        raise ConflictError(f"{short_id(again[0].id)} has been undone already")
    try:
        return fs.undo([record.id for record in chosen], merge=merge, force=force, actor=actor)
    except ConflictError as conflict:
        if conflict.paths and not force:
            option = "--merge" if conflict.mergeable else "--force"
            conflict.reason = f"nothing was undone, because of later changes (see {option})"
        raise
