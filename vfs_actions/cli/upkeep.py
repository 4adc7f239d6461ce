"""`prune` and `verify`."""

from __future__ import annotations

import re

import click

from vfs_actions.cli.options import root_argument, with_session
from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.records import has_history
from vfs_actions.cli.session import Session
from vfs_actions.cli.terminal import Printer, counted

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _age(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (age := re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", text)):
        raise click.BadParameter("give a number and s, m, h, d or w, such as 30d.")
    return int(age[1]) * _SECONDS[age[2]]


@click.command()
@root_argument
@click.option("--keep-last", type=click.IntRange(0), metavar="N", help="Keep the newest N.")
@click.option("--older-than", metavar="AGE", callback=_age, help="Only older, as in 12h or 30d.")
@click.option("--erase-history", is_flag=True, help="Erase every revision and undo record.")
@with_session
def prune(
    session: Session, root: str, keep_last: int | None, older_than: int | None, erase_history: bool
) -> None:
    """Drop old revisions and expired undo records.

    A revision goes only if it meets every bound given, so without one all revisions stay.
    """
    if erase_history and (keep_last is not None or older_than is not None):
        raise click.UsageError("--erase-history keeps nothing, so it takes no bound.")
    fs, out = session.root(root), Printer(session.json)
    if erase_history:
        with progress_bar("Erasing"):
            fs.delete_history()
        out.result({"erased": True}, "Erased the history. The files are as they were.")
        return
    with progress_bar("Pruning"):
        dropped = fs.prune(keep_last=keep_last, older_than=older_than)
    out.result({"dropped": dropped}, f"Dropped {counted(dropped, 'revision')}.")


@click.command()
@root_argument
@with_session
def verify(session: Session, root: str) -> None:
    """Check every hash in the history."""
    fs = session.root(root)
    with progress_bar("Verifying"):
        fs.verify()
        # So that a mistyped ROOT, which has no history, does not pass for a sound one.
        is_empty = not has_history(fs)
    text = f"{root} has no history to check." if is_empty else "The history is sound."
    Printer(session.json).result({"ok": True, "empty": is_empty}, text)


COMMANDS = (prune, verify)
