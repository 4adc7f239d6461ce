"""The commands that exchange commits with a git server: `push` and `pull`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.records import SHORT_ID
from vfs_actions.cli.session import Session, with_session
from vfs_actions.cli.terminal import Printer
from vfs_core import Filesystem


@click.command()
@click.argument("root")
@click.option("--tag", "tags", metavar="NAME", multiple=True, help="Push this tag too.")
@with_session
def push(session: Session, root: str, tags: Sequence[str]) -> None:
    """Send a git branch's commits to its server. It is never forced."""
    fs = session.root(root)
    with progress_bar("Pushing"):
        fs.push(tags=tags)
    _report(session, fs, "Pushed")


@click.command()
@click.argument("root")
@with_session
def pull(session: Session, root: str) -> None:
    """Add the commits on a git branch's server to it, merging them if need be."""
    fs = session.root(root)
    with progress_bar("Pulling"):
        fs.pull(author=session.user)
    _report(session, fs, "Pulled")


def _report(session: Session, fs: Filesystem, done: str) -> None:
    newest = next((revision.id for revision in fs.list_revisions(limit=1)), None)
    where = f"is at {newest[:SHORT_ID]}" if newest else "has no commit"
    Printer(session.json).result({"id": newest}, f"{done}. The branch {where}.")
