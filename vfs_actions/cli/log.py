"""`log`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from vfs_actions.cli import records
from vfs_actions.cli.locations import folder_of
from vfs_actions.cli.options import path_option, root_argument, run_option, with_session
from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.records import SHORT_ID, run_of, short_id
from vfs_actions.cli.session import Session
from vfs_actions.cli.terminal import Printer, listed, local_time, note
from vfs_core import (
    Revision,
    UndoRecord,
    normalize_path,
)
from vfs_core.paths import STATE_DIRECTORY, is_within


@click.command()
@root_argument
@path_option
@run_option
@click.option("-n", "--limit", type=click.IntRange(1), default=50, help="At most this many (50).")
@click.option("--all", "is_whole", is_flag=True, help="No limit.")
@with_session
def log(
    session: Session, root: str, path: str, run: str | None, limit: int, is_whole: bool
) -> None:
    """List revisions and undoable changes, newest first."""
    fs, path = session.root(root), normalize_path(path)
    wanted = None if is_whole else limit + 1

    def matching(some: Iterable[UndoRecord]) -> list[UndoRecord]:
        return [
            record
            for record in some
            if (run is None or run_of(record) == run.lower())
            and any(is_within(changed, path) for changed in record.paths)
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
        note("Nothing in the history matches." if path or run else _no_history(root))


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
        # The marks come before the label and paths, which could be written to look like one.
        out.line(
            (short_id(event), "cyan"),
            when_and_who,
            (f"run {run}  " if run else "change        ", "cyan"),
            ("[interrupted] " * event.interrupted, "red"),
            ("[undone] " * event.undone, "magenta"),
            f"{event.label}  {listed(event.paths)}",
        )


def _no_history(root: str) -> str:
    folder = folder_of(root)
    for above in Path(folder).resolve().parents if folder else ():
        if (above / STATE_DIRECTORY).is_dir():
            return f"{root} has no history of its own, but {above} has: give that as ROOT."
    return f"{root} has no history yet."
