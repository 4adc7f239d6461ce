"""The commands that look after a history: `tag`, `prune`, `purge` and `verify`."""

from __future__ import annotations

import re

import click

from vfs_actions.cli.history import path_option, revision_named, root_argument
from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.records import SHORT_ID, has_history
from vfs_actions.cli.roots import Root, find_root, is_there_or_known
from vfs_actions.cli.session import Session, with_session, yes_option
from vfs_actions.cli.terminal import Printer, local_time
from vfs_actions.replies.wording import counted
from vfs_core import AlreadyExistsError, ConfigError, NotFoundError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@click.command()
@root_argument
@click.argument("name", required=False)
@click.argument("revision", required=False)
@click.option("-d", "--delete", is_flag=True, help="Delete the tag. Its revision stays.")
@click.option("--overwrite", is_flag=True, help="Take the tag from another revision.")
@with_session
def tag(
    session: Session,
    root: str | None,
    name: str | None,
    revision: str | None,
    delete: bool,
    overwrite: bool,
) -> None:
    """Name a revision, by default the newest, so that it is never pruned.

    Without NAME, list the tags.
    """
    if name is None and (delete or overwrite):
        raise click.UsageError("Give ROOT, and then the NAME of the tag.")
    if delete and (revision is not None or overwrite):
        raise click.UsageError("--delete takes no REVISION or --overwrite.")
    fs, out = find_root(session, root).fs, Printer(session.json)
    if name is None and session.json:
        out.json_list({"tag": each, **tagged._asdict()} for each, tagged in fs.list_tags().items())
    elif name is None:
        for each, tagged in fs.list_tags().items():
            out.line((tagged.id[:SHORT_ID], "yellow"), f"  {local_time(tagged.timestamp)}  {each}")
    elif delete:
        fs.delete_tag(name)
        out.result({"deleted": name}, f"Deleted the tag {name}.")
    else:
        try:
            tagged = fs.tag(name, revision and revision_named(fs, revision), overwrite=overwrite)
        except AlreadyExistsError as error:
            error.reason += " (--overwrite moves it)"
            raise
        text = f"Revision {tagged.id[:SHORT_ID]} has the tag {name}."
        out.result({"tag": name, **tagged._asdict()}, text)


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
@click.option("--private", is_flag=True, help="With --erase-history, programs' own state too.")
@yes_option
@with_session
def prune(
    session: Session,
    root: str | None,
    keep_last: int | None,
    older_than: int | None,
    erase_history: bool,
    private: bool,
) -> None:
    """Drop old revisions and expired undo records.

    A revision goes only if it meets every bound given, so without one all revisions stay.
    """
    if erase_history and (keep_last is not None or older_than is not None):
        raise click.UsageError("--erase-history keeps nothing, so it takes no bound.")
    if private and not erase_history:
        raise click.UsageError("--private goes with --erase-history.")
    found, out = _root_to_prune(session, root), Printer(session.json)
    fs, spared = found.fs, max(keep_last or 0, 1)
    is_bounded = keep_last is not None or older_than is not None
    if found.place and (erase_history or is_bounded) and not (session.asks or session.yes):
        raise ConfigError(f"the history here is that of {found.text}; name it, or pass --yes")
    if is_bounded and session.asks and len(fs.list_revisions(limit=spared + 1)) > spared:
        session.confirm(f"Drop old revisions of {found.text}")
    if erase_history:
        what = "revision, undo record and private file" if private else "revision and undo record"
        session.confirm(f"Erase every {what} of {found.text}")
        with progress_bar("Erasing"):
            fs.delete_history(private=private)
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
@click.argument("root")
@path_option
@yes_option
@with_session
def purge(session: Session, root: str, path: str) -> None:
    """Erase the past of a file or directory from all revisions and undo records.

    Name it as ROOT, or with --path. The live file stays.
    """
    found = find_root(session, root, may_be_gone=True)
    if not (path := found.narrowed(path)):
        raise click.UsageError("Name a path in the root. prune --erase-history erases everything.")
    # A mistyped path must not pass for an erased secret.
    if not has_history(found.fs):
        raise NotFoundError("there is no history to erase from", path=found.text)
    if not is_there_or_known(found.fs, path):
        raise NotFoundError("neither there nor in the history", path=path)
    session.confirm(f"Erase the past of {path} from the history of {found.text}")
    with progress_bar("Purging"):
        found.fs.purge(path)
    Printer(session.json).result({"purged": path}, f"Erased the past of {path}.")


@click.command()
@root_argument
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


COMMANDS = (tag, prune, purge, verify)
