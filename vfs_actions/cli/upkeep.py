"""The commands that look after a history: `tag`, `prune`, `purge` and `verify`."""

from __future__ import annotations

import re
from collections.abc import Sequence

import click

from vfs_actions.cli.history import dry_run_option, path_option, print_log, root_argument
from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.records import SHORT_ID, has_history
from vfs_actions.cli.roots import (
    Root,
    find_root,
    is_bare,
    is_revision,
    is_there_or_known,
    revision_named,
    root_and_names,
)
from vfs_actions.cli.session import Session, with_session, yes_option
from vfs_actions.cli.terminal import Printer, local_time, note
from vfs_actions.replies.wording import counted
from vfs_core import AlreadyExistsError, ConfigError, Filesystem, NotFoundError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@click.command()
@click.argument("words", metavar="[ROOT] [NAME [REVISION]]", nargs=-1)
@click.option("-d", "--delete", is_flag=True, help="Delete the tag. Its revision stays.")
@click.option("--overwrite", is_flag=True, help="Take the tag from another revision.")
@with_session
def tag(session: Session, words: Sequence[str], delete: bool, overwrite: bool) -> None:
    """Name a revision, by default the newest, so that it is never pruned.

    Without NAME, list the tags.
    """

    def is_name(fs: Filesystem, word: str) -> bool:
        if len(words) == 1:
            # Any word can be a new tag, so one that looks like a location must be a known tag.
            return word in fs.list_tags() or (is_bare(word) and not _is_filesystem(session, word))
        return len(words) == 2 and not delete and is_revision(fs, words[1])

    if len(words) > 3:
        raise click.UsageError("Give at most ROOT, NAME and REVISION.")
    found, names = root_and_names(session, words, "tag", is_name, changes=True)
    name, revision = (*names, None, None)[:2]
    if name is None and (delete or overwrite):
        raise click.UsageError("Give the NAME of the tag, after any ROOT.")
    if delete and (revision is not None or overwrite):
        raise click.UsageError("--delete takes no REVISION or --overwrite.")
    fs, out = found.fs, Printer(session.json)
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


def _is_filesystem(session: Session, word: str) -> bool:
    """Whether `word` is a name in the config, typed without its colon."""
    return session.has_config and word in session.registry.names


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
@dry_run_option
@yes_option
@with_session
def prune(
    session: Session,
    root: str | None,
    keep_last: int | None,
    older_than: int | None,
    erase_history: bool,
    private: bool,
    dry_run: bool,
) -> None:
    """Drop old revisions and expired undo records.

    A revision goes only if it meets every bound given, so without one all revisions stay.
    """
    if erase_history and (keep_last is not None or older_than is not None):
        raise click.UsageError("--erase-history keeps nothing, so it takes no bound.")
    if private and not erase_history:
        raise click.UsageError("--private goes with --erase-history.")
    found, out = _root_to_prune(session, root), Printer(session.json)
    fs = found.fs
    if dry_run and erase_history:
        _show_erasure(out, fs, private)
        return
    if dry_run:
        doomed = fs.list_prunable(keep_last=keep_last, older_than=older_than)
        print_log(out, doomed)
        if not session.json:
            note(f"{counted(len(doomed), 'revision')} would be dropped.")
        return
    is_bounded = keep_last is not None or older_than is not None
    if found.place and (erase_history or is_bounded) and not (session.asks or session.yes):
        raise ConfigError(f"the history here is that of {found.text}; name it, or pass --yes")
    if session.asks and is_bounded and fs.list_prunable(keep_last=keep_last, older_than=older_than):
        session.confirm(f"Drop old revisions of {found.text}")
    if erase_history:
        what = "revision, undo record and private file" if private else "revision and undo record"
        done = "Erased the history."
        if fs.supports("git"):
            what = what.removeprefix("revision, ").removeprefix("revision and ")
            done = "Erased the undo records; git's commits stay."
        session.confirm(f"Erase every {what} of {found.text}")
        with progress_bar("Erasing"):
            fs.delete_history(private=private)
        out.result({"erased": True}, f"{done} The files are as they were.")
        return
    with progress_bar("Pruning"):
        dropped = fs.prune(keep_last=keep_last, older_than=older_than)
    out.result({"dropped": dropped}, f"Dropped {counted(dropped, 'revision')}.")


def _show_erasure(out: Printer, fs: Filesystem, private: bool) -> None:
    # Git's commits are never erased.
    revisions, changes = [] if fs.supports("git") else fs.list_revisions(), fs.list_undo_records()
    print_log(out, sorted([*revisions, *changes], key=lambda each: each.timestamp, reverse=True))
    if not out.as_json:
        counts = f"{counted(len(revisions), 'revision')} and {counted(len(changes), 'undo record')}"
        others = ", saved drafts and programs' own state" * private
        note(f"{counts} would be erased, with any histories of scopes{others}.")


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
@root_argument
@path_option
@yes_option
@with_session
def purge(session: Session, root: str | None, path: str) -> None:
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
