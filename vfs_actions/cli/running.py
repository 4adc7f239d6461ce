"""The commands that make another program's changes undoable: `run` and `capture`."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence

import click

from vfs_actions.cli.addresses import address_of
from vfs_actions.cli.history import root_argument
from vfs_actions.cli.records import SHORT_ID
from vfs_actions.cli.roots import Root, find_root
from vfs_actions.cli.session import Session, with_session
from vfs_actions.cli.terminal import note
from vfs_actions.definition.errors import listed
from vfs_actions.definition.runs import group_of
from vfs_actions.replies.wording import counted
from vfs_core import Change, VFSError

_COMMAND = "vfs.command"
_NOT_RUNNABLE, _NOT_FOUND = 126, 127

_run = click.option("--run", "run_id", metavar="RUN", help="Count it as a change of this run.")
_label = click.option("-m", "--label", help="What the log calls it.")
_key = click.option("--id", "key", default="hook", help="Tells captures that overlap apart.")


class _TakingCommand(click.Command):
    """Keeps what follows `--` apart, so that ROOT can be left out."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command(cls=_TakingCommand)
@root_argument
@_run
@_label
@click.option("--ignored", is_flag=True, help="From a temporary copy, land git-ignored files too.")
@with_session
def run(
    session: Session, root: str | None, run_id: str | None, label: str | None, ignored: bool
) -> None:
    """Run the command that follows --, and record what it changes for undo.

    \b
    vfs run . -- sed -i s/old/new/ notes.txt

    It is not confined. For a URL or a name it runs in a temporary copy, whose changes then land.
    """
    context = click.get_current_context()
    if not (command := context.meta[_COMMAND]):
        raise click.UsageError("Give the command after --, as in 'vfs run . -- make'.")
    found = find_root(session, root)
    # Arguments can hold secrets, so only the program's name goes into the history.
    label = label or f"run: {os.path.basename(command[0])}"
    group = run_id and group_of(session.tenant, run_id)
    if (folder := address_of(root or ".").folder) is None:
        status = _in_checkout(session, found, command, label, group, ignored)
    else:
        with found.fs.capture(label, actor=session.user, group=group) as captured:
            status = _status_of(command, folder)
        _report(session, captured.changes, captured.undo_id)
    context.exit(status)


def _in_checkout(
    session: Session,
    found: Root,
    command: Sequence[str],
    label: str,
    group: str | None,
    ignored: bool,
) -> int:
    with found.fs.checkout() as folder:
        if folder.left_out:
            missing = listed(sorted(folder.left_out))
            note(f"The command will not see these, which could not be read or copied: {missing}")
        status = _status_of(command, folder.path / found.place)
        undo_id = ""
        try:
            if changes := folder.changes(ignored=ignored):
                with found.fs.recording(label, actor=session.user, group=group) as tracked:
                    undo_id = folder.apply(into=tracked, ignored=ignored)
        except VFSError:
            kept = folder.path.rename(os.path.join(tempfile.mkdtemp(prefix="vfs-run-"), "files"))
            note(f"Nothing has landed. The command's files are in {kept}")
            raise
        if not (ignored or session.json) and (dropped := len(folder.changes(ignored=True))):
            note(f"Dropped {counted(dropped, 'change')} to ignored files; --ignored lands them.")
        if not session.json and folder.staying:
            note(f"Dropped, as hidden or impossible to store: {listed(folder.staying)}")
    _report(session, changes, undo_id)
    return status


def _status_of(command: Sequence[str], folder: str | os.PathLike[str]) -> int:
    """Run `command` to its end, whatever signal arrives, and return its status as a shell would."""
    early: list[int] = []
    started: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, _: object) -> None:
        if not started:
            early.append(number)
        elif number != signal.SIGINT:  # The terminal sends Ctrl-C to the command itself.
            started[0].send_signal(number)

    numbers = {signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}
    handled = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    usual = {number: signal.signal(number, pass_on) for number in handled}
    try:
        started.append(subprocess.Popen(command, cwd=folder))
        for number in early:
            started[0].send_signal(number)
        status = started[0].wait()
    except OSError as error:
        note(f"vfs: cannot run {command[0]} there: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _report(session: Session, changes: Sequence[Change], undo_id: str) -> None:
    """Report on standard error, since standard output is the command's, or is read by an agent."""
    if session.json:
        result = {"undo_id": undo_id or None, "changes": [each._asdict() for each in changes]}
        print(json.dumps(result), file=sys.stderr)
    elif undo_id:
        note(f"Recorded {counted(len(changes), 'change')}. To undo, undo {undo_id[-SHORT_ID:]}.")


@click.group()
def capture() -> None:
    """Record what changes between two calls, such as an agent's hooks."""


@capture.command()
@root_argument
@_key
@with_session
def begin(session: Session, root: str | None, key: str) -> None:
    """Save the files as they are, before a command runs."""
    find_root(session, root).fs.capture("capture", key=key, actor=session.user).begin()


@capture.command()
@root_argument
@_key
@_run
@_label
@with_session
def end(
    session: Session, root: str | None, key: str, run_id: str | None, label: str | None
) -> None:
    """Record what has changed since begin, as one change that undo takes back."""
    fs, group = find_root(session, root).fs, run_id and group_of(session.tenant, run_id)
    captured = fs.capture(label or "capture", key=key, actor=session.user, group=group)
    _report(session, captured.changes if captured.end() else [], captured.undo_id)
