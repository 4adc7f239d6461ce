"""The commands that sum up a place: `status` and `du`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from vfs_actions.cli.history import root_argument
from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.records import SHORT_ID, short_id
from vfs_actions.cli.roots import find_root
from vfs_actions.cli.session import Session, with_session
from vfs_actions.cli.terminal import Printer, listed, local_time
from vfs_actions.replies.wording import counted
from vfs_core import Usage


@click.command()
@root_argument
@with_session
def status(session: Session, root: str | None) -> None:
    """Show what is uncommitted, in a draft or half done."""
    found, out = find_root(session, root, may_be_gone=True), Printer(session.json)
    fs = found.fs
    with progress_bar("Comparing"):
        newest = next(iter(fs.list_revisions(limit=1)), None)
        changes = fs.diff(newest, path=found.narrowed())
        interrupted = [each for each in fs.list_undo_records(interrupted=True) if each.remaining]
        drafts = fs.list_drafts()
    if session.json:
        data = {
            "root": found.text,
            "revision": newest and newest._asdict(),
            "changes": [change._asdict() for change in changes],
            "drafts": drafts,
            "interrupted": [record.id for record in interrupted],
        }
        out.result(data, "")
        return
    if newest is None:
        out.line("There is no revision yet; commit saves one.")
    else:
        amount = counted(len(changes), "change") if changes else "No changes"
        name, when = (newest.id[:SHORT_ID], "yellow"), local_time(newest.timestamp)
        out.line(f"{amount} since revision ", name, f" of {when}.")
    out.changes(changes)
    if drafts:
        out.line(f"{counted(len(drafts), 'draft')} to review: {listed(drafts)}")
    if interrupted:
        ids = listed([short_id(record.id) for record in interrupted])
        out.line((f"Left half done by a crash: {ids} (see undo --interrupted)", "red"))


@click.command()
@click.argument("locations", metavar="[LOCATION]...", nargs=-1)
@with_session
def du(session: Session, locations: Sequence[str]) -> None:
    """Show the size of the files, and of a root's history."""
    with progress_bar("Measuring"):
        measured = [(text, _usage(session, text)) for text in locations or ["."]]
    out = Printer(session.json)
    if session.json:
        out.json_list({"location": text, **usage._asdict()} for text, usage in measured)
        return
    out.line((f"{'bytes':>15}  {'files':>9}  {'history bytes':>15}", "bold"))
    for text, (size, files, history) in measured:
        out.line(f"{size:>15,}  {files:>9,}  {history:>15,}  {text}")


def _usage(session: Session, text: str) -> Usage:
    fs, path, _ = session.locate(text)
    if (entry := fs.stat(path)).kind == "directory":
        return session.root(text).usage()
    return Usage(entry.size, 1, 0)
