"""The commands on history: `log`, `commit`, `diff`, `rollback`, `undo`, `prune` and `verify`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import click

from vfs_actions.cli import records
from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.records import SHORT_ID, has_history, run_of, short_id
from vfs_actions.cli.roots import Root, find_root, touches
from vfs_actions.cli.session import Location, Session, with_session, yes_option
from vfs_actions.cli.terminal import Printer, listed, local_time, note
from vfs_actions.replies.wording import counted
from vfs_core import (
    ConfigError,
    ConflictError,
    Filesystem,
    NotFoundError,
    Revision,
    UndoRecord,
    UnsupportedError,
)
from vfs_core.paths import is_within

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}

_root = click.argument("root", required=False)
_path = click.option("-p", "--path", default="", help="Only this file or directory in ROOT.")
_run = click.option("--run", metavar="RUN", help="Every change of one run, as log names it.")
_dry_run = click.option("-n", "--dry-run", is_flag=True, help="Only show what would change.")


def _root_and_path(session: Session, root: str | None, path: str = "") -> tuple[Filesystem, str]:
    found = find_root(session, root, may_be_gone=True)
    return found.fs, found.narrowed(path)


@click.command()
@_root
@_path
@_run
@click.option("-n", "--limit", type=click.IntRange(1), default=50, help="At most this many (50).")
@click.option("--all", "is_whole", is_flag=True, help="No limit.")
@with_session
def log(
    session: Session, root: str | None, path: str, run: str | None, limit: int, is_whole: bool
) -> None:
    """List revisions and undoable changes, newest first."""
    fs, path = _root_and_path(session, root, path)
    wanted = None if is_whole else limit + 1

    def matching(some: Iterable[UndoRecord]) -> list[UndoRecord]:
        return [
            record
            for record in some
            if (run is None or records.is_of_run(record, run, session.tenant))
            and touches(record, path)
        ]

    with progress_bar("Reading the history"):
        read = records.read_until(fs, lambda some: wanted and len(matching(some)) >= wanted)
        revisions = fs.list_revisions(path, limit=wanted) if run is None else []
    events: list[Revision | UndoRecord] = [*revisions, *matching(read)]
    events.sort(key=lambda event: event.timestamp, reverse=True)
    shown = events if is_whole else events[:limit]
    out = Printer(session.json)
    if session.json:
        out.json_list(map(_as_data, shown))
    else:
        _print_log(out, shown)
    if len(shown) < len(events):
        note(f"These are the newest {limit:,}; --all shows the rest.")
    elif not events and not session.json:
        note("Nothing in the history matches." if path or run else "There is no history here yet.")


def _as_data(event: Revision | UndoRecord) -> dict[str, Any]:
    if isinstance(event, Revision):
        return {"kind": "revision", **event._asdict()}
    return {"kind": "change", **event._asdict(), "run": run_of(event)}


def _print_log(out: Printer, events: Sequence[Revision | UndoRecord]) -> None:
    people = [(e.author if isinstance(e, Revision) else e.actor) or "-" for e in events]
    width = min(max(map(len, people), default=0), 20)
    for event, person in zip(events, people, strict=True):
        when_and_who = f"  {local_time(event.timestamp)}  {person:<{width}}  "
        if isinstance(event, Revision):
            subject = event.message.strip().partition("\n")[0].strip()
            kind = "revision      ", "yellow"
            out.line((event.id[:SHORT_ID], "yellow"), when_and_who, kind, subject)
            continue
        run = run_of(event)
        # The marks come first, since a label or a path could be crafted to look like a mark.
        out.line(
            (short_id(event.id), "cyan"),
            when_and_who,
            (f"run {run}  " if run else "change        ", "cyan"),
            ("[interrupted] " * event.interrupted, "red"),
            ("[undone] " * event.undone, "magenta"),
            f"{event.label}  {listed(event.paths)}",
        )


@click.command()
@_root
@click.option("-m", "--message", default="", help="What this revision is.")
@click.option("--author", help="Who made it, if not you.")
@click.option("--init", is_flag=True, help="Start a history here, even if empty or in another.")
@with_session
def commit(
    session: Session, root: str | None, message: str, author: str | None, init: bool
) -> None:
    """Save all files of the root as a revision."""
    text = "." if root is None else root
    found = Root(session.root(text), text) if init else find_root(session, root)
    fs = found.fs
    with progress_bar("Committing"):
        before = fs.list_revisions(limit=1)
        revision = fs.commit(message, author=session.user if author is None else author)
    if found.place and not Location(fs.at(revision), found.place, text).kind(follow_links=False):
        reason = f"the revisions of {found.text} leave this out; --init gives it its own history"
        raise UnsupportedError(reason, path=text)
    is_new = revision not in before
    done = "Saved" if is_new else "Nothing has changed since"
    Printer(session.json).result(
        revision._asdict() | {"new": is_new}, f"{done} revision {revision.id[:SHORT_ID]}."
    )


@click.command()
@_root
@click.argument("ids", metavar="[ID]...", nargs=-1)
@_path
@_run
@click.option("--name-only", is_flag=True, help="List the paths, without their contents.")
@with_session
def diff(
    session: Session,
    root: str | None,
    ids: Sequence[str],
    path: str,
    run: str | None,
    name_only: bool,
) -> None:
    """Show what changed.

    \b
    vfs diff ROOT                     since the newest revision
    vfs diff ROOT REVISION            since that revision
    vfs diff ROOT REVISION REVISION   from one to the other
    vfs diff ROOT CHANGE...           what those changes did
    vfs diff ROOT --run RUN           what a whole run did
    """
    fs, path = _root_and_path(session, root, path)
    mixed: Sequence[str] = ()
    with progress_bar("Comparing"):
        if run is None and (not ids or _is_revision(fs, ids[0])):
            if len(ids) > 2:
                raise click.UsageError("Give at most two revisions.")
            names = ids or [_newest_revision(fs)]
            old, new = fs.at(names[0]), fs.at(names[1]) if len(names) > 1 else fs
            changes = fs.diff(*names, path=path)
        else:
            selection = records.select(fs, ids, run, session.tenant)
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
@_path
@_dry_run
@with_session
def rollback(session: Session, root: str, revision: str, path: str, dry_run: bool) -> None:
    """Restore the files of a revision.

    The present state is saved as a revision first, so a rollback can be rolled back.
    """
    fs, path = _root_and_path(session, root, path)
    out = Printer(session.json)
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
@_root
@click.argument("ids", metavar="[ID]...", nargs=-1)
@_run
@click.option("--interrupted", is_flag=True, help="Put back all that crashes left half done.")
@click.option("--force", is_flag=True, help="Overwrite later changes too; the undo keeps them.")
@_dry_run
@with_session
def undo(
    session: Session,
    root: str | None,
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
    fs, path = _root_and_path(session, root)
    out = Printer(session.json)
    if path and not (ids or run or interrupted):
        ids = [_newest_change(fs, path).id]
    draft = session.enter_context(fs.draft()) if dry_run else None
    with progress_bar("Undoing"):
        if interrupted:
            undone, undo_id = (draft or fs).recover(), None
        else:
            selection = records.select(fs, ids, run, session.tenant)
            undone = selection.records
            undo_id = _undo(draft or fs, selection, force, session.user)
    if draft is not None:
        out.diff(fs, draft, draft.changes())
        return
    paths = sorted({path for record in undone for path in record.paths})
    what = undone[0].label if len(undone) == 1 else counted(len(undone), "change")
    text = f"Undid {what}: {listed(paths)}." if undone else "Nothing was left half done."
    out.result(
        {"undo_id": undo_id, "undone": [record.id for record in undone], "paths": paths},
        text + (f" To redo, undo {short_id(undo_id)}." if undo_id else ""),
    )


def _newest_change(fs: Filesystem, path: str) -> UndoRecord:
    def standing(some: list[UndoRecord]) -> list[UndoRecord]:
        return [each for each in some if touches(each, path) and not (each.undoes or each.undone)]

    for record in standing(records.read_until(fs, standing)):
        return record
    raise NotFoundError("there is no change left to undo", path=path)


def _undo(fs: Filesystem, selection: records.Selection, force: bool, actor: str | None) -> str:
    if not force and (again := [r for r in selection.records if r.undone]):
        raise ConflictError(f"{short_id(again[0].id)} has been undone already")
    try:
        return fs.undo(selection.ids, force=force, actor=actor)
    except ConflictError as conflict:
        if conflict.paths and not force:
            conflict.reason = "nothing was undone, because of later changes (see --force)"
        raise


def _age(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (age := re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", text)):
        raise click.BadParameter("give a number and s, m, h, d or w, such as 30d.")
    return int(age[1]) * _SECONDS[age[2]]


@click.command()
@_root
@click.option("--keep-last", type=click.IntRange(0), metavar="N", help="Keep the newest N.")
@click.option("--older-than", metavar="AGE", callback=_age, help="Only older, as in 12h or 30d.")
@click.option("--erase-history", is_flag=True, help="Erase every revision and undo record.")
@yes_option
@with_session
def prune(
    session: Session,
    root: str | None,
    keep_last: int | None,
    older_than: int | None,
    erase_history: bool,
) -> None:
    """Drop old revisions and expired undo records.

    A revision goes only if it meets every bound given, so without one all revisions stay.
    """
    if erase_history and (keep_last is not None or older_than is not None):
        raise click.UsageError("--erase-history keeps nothing, so it takes no bound.")
    found, out = _root_to_prune(session, root), Printer(session.json)
    fs, spared = found.fs, max(keep_last or 0, 1)
    is_bounded = keep_last is not None or older_than is not None
    if found.place and (erase_history or is_bounded) and not (session.asks or session.yes):
        raise ConfigError(f"the history here is that of {found.text}; name it, or pass --yes")
    if is_bounded and session.asks and len(fs.list_revisions(limit=spared + 1)) > spared:
        session.confirm(f"Drop old revisions of {found.text}")
    if erase_history:
        session.confirm(f"Erase every revision and undo record of {found.text}")
        with progress_bar("Erasing"):
            fs.delete_history()
        out.result({"erased": True}, "Erased the history. The files are as they were.")
        return
    with progress_bar("Pruning"):
        dropped = fs.prune(keep_last=keep_last, older_than=older_than)
    out.result({"dropped": dropped}, f"Dropped {counted(dropped, 'revision')}.")


def _root_to_prune(session: Session, text: str | None) -> Root:
    """As `find_root`, but stop at a place that keeps anything, such as only expired records."""
    found, text = find_root(session, text), "." if text is None else text
    if found.place and found.fs.stat(found.place).kind == "directory":
        own = session.root(text)
        if own.usage().history_bytes:
            session.found_root = None
            return Root(own, text)
    return found


@click.command()
@_root
@with_session
def verify(session: Session, root: str | None) -> None:
    """Check every hash in the history."""
    found = find_root(session, root)
    with progress_bar("Verifying"):
        found.fs.verify()
        # A history that has vanished must not pass for a sound one.
        if not has_history(found.fs):
            raise NotFoundError("there is no history to check", path=found.text)
    Printer(session.json).result({"ok": True, "empty": False}, "The history is sound.")


COMMANDS = (log, commit, diff, rollback, undo, prune, verify)
