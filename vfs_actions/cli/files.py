"""The commands on files: `ls`, `cat`, `cp`, `mv`, `rm` and `mirror`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

import vfs_core
from vfs_actions.cli.addresses import address_of
from vfs_actions.cli.progress import is_file, progress_bar
from vfs_actions.cli.records import Undoable
from vfs_actions.cli.roots import locating
from vfs_actions.cli.session import Location, Session, with_session, yes_option
from vfs_actions.cli.terminal import Printer, listed, local_time, note
from vfs_actions.replies.wording import counted
from vfs_core import (
    AlreadyExistsError,
    Change,
    Entry,
    Filesystem,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)
from vfs_core._support.host_paths import with_slashes
from vfs_core.paths import name_of

_KIND_COLOURS = {"directory": "blue", "symlink": "cyan"}
_STANDARD_INPUT = "-"

_at = click.option("--at", metavar="REVISION", help="Read the files as they were in this revision.")
_overwrite = click.option("--overwrite", is_flag=True, help="Replace files that are there.")
_no_undo = click.option("--no-undo", is_flag=True, help="Keep no undo record in the history.")


@click.command()
@click.argument("location", default=".")
@click.option("-l", "--long", is_flag=True, help="Show sizes and times.")
@click.option("-r", "-R", "--recursive", is_flag=True, help="Everything below, too.")
@_at
@with_session
def ls(session: Session, location: str, long: bool, recursive: bool, at: str | None) -> None:
    """List a directory."""
    locate = locating(session, at)
    found = locate(location)
    is_directory = found.kind() == "directory"
    fs, path, _ = found if is_directory else locate(location, follow_link=False)
    out = Printer(session.json)
    top = fs.stat(path, follow_links=is_directory)
    if top.kind == "directory":
        entries = fs.list_contents(path, recursive=recursive, details=long or session.json)
        skip = len(path) + 1 if path else 0
    else:
        entries, skip = iter([top]), len(path) - len(top.name)
    with progress_bar("Listing", is_wanted=is_file(sys.stdout)):
        if session.json:
            out.json_list(
                {"path": e.path[skip:], "kind": e.kind, "size": e.size, "modified": e.modified}
                for e in entries
            )
            return
        for entry in entries:
            name = entry.sort_key[skip:], _KIND_COLOURS.get(entry.kind)
            out.line(*(_size_and_time(entry), name) if long else (name,))


def _size_and_time(entry: Entry) -> str:
    size = f"{entry.size:,}" if entry.kind == "file" else "-"
    return f"{size:>14}  {local_time(entry.modified):<19}  "


@click.command()
@click.argument("locations", metavar="LOCATION...", nargs=-1, required=True)
@_at
@with_session
def cat(session: Session, locations: Sequence[str], at: str | None) -> None:
    """Write files to standard output.

    A pipe or a file gets the exact bytes. A terminal gets text, with control characters escaped.
    """
    with progress_bar("Reading", is_wanted=is_file(sys.stdout)):
        for fs, path, _ in map(locating(session, at), locations):
            if sys.stdout.isatty():
                _show_text(fs, path)
            else:
                sys.stdout.buffer.writelines(fs.read_stream(path))


def _show_text(fs: Filesystem, path: str) -> None:
    from vfs_actions.text.excerpts import TextFile

    out = Printer(as_json=False)
    with fs.open(path) as reader:
        file = TextFile(reader, reader.entry.size)
        if file.is_binary:
            raise UnsupportedError("a binary file; send it to a file or a pipe", path=path)
        guesses: dict[str, None] = {}
        for block in file.blocks():
            out.text(block.text())
            if (encoding := block.decoded.encoding).is_guess:
                guesses[str(encoding)] = None
    for guess in guesses:
        note(f"Note: {name_of(path)} was read as {guess}.")


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("destination")
@_overwrite
@click.option("-r", "-R", is_flag=True, hidden=True, expose_value=False)
@_at
@_no_undo
@with_session
def cp(
    session: Session,
    sources: Sequence[str],
    destination: str,
    overwrite: bool,
    at: str | None,
    no_undo: bool,
) -> None:
    """Copy files and directories, within a store or between two.

    Sources go into DESTINATION if it is a directory or ends in /. The source - is standard input.
    """
    if destination == _STANDARD_INPUT:
        raise click.UsageError("For standard output use cat; for a file named - write ./-")
    undoable = Undoable(session, "cp", overwrite and not no_undo)
    if list(sources) == [_STANDARD_INPUT]:
        if at is not None:
            raise click.UsageError("Standard input has no revisions, so it takes no --at.")
        target = session.locate(destination, follow_link=overwrite)
        if with_slashes(destination).endswith("/"):
            raise IsDirectoryError("give the name of the file", path=target.path)
        with undoable, progress_bar("Copying", is_wanted=not sys.stdin.isatty()):
            fs, path, _ = undoable.recorded(target)
            fs.write_stream(path, sys.stdin.buffer, overwrite=overwrite)
        _report(session, [(Location(target.fs, "", _STANDARD_INPUT), target)])
        return
    pairs = _pairs(session, sources, destination, overwrite, follow_link=True, at=at)
    with undoable, progress_bar("Copying") as progress:
        for source, target in pairs:
            vfs_core.copy_between_filesystems(
                *source[:2], *undoable.recorded(target)[:2], overwrite=overwrite, progress=progress
            )
    _report(session, pairs)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("destination")
@_overwrite
@_no_undo
@with_session
def mv(
    session: Session, sources: Sequence[str], destination: str, overwrite: bool, no_undo: bool
) -> None:
    """Move files and directories, within a store or between two.

    Sources go into DESTINATION if it is a directory or ends in /.
    """
    pairs = _pairs(session, sources, destination, overwrite, follow_link=False)
    for source, _ in pairs:
        _require_removable(source)
    with Undoable(session, "mv", overwrite and not no_undo) as undoable, progress_bar("Moving"):
        for source, target in [_recorded_move(undoable, *pair) for pair in pairs]:
            if source.fs is target.fs:
                source.fs.move(source.path, target.path, overwrite=overwrite)
            else:
                _move_between(source, target, overwrite)
    _report(session, pairs)


def _recorded_move(
    undoable: Undoable, source: Location, target: Location
) -> tuple[Location, Location]:
    """Route a move through the undo recording if it replaces something. Others lose no data."""
    if (root := undoable.root_of(target)) is None or not target.kind(follow_links=False):
        return source, target
    if undoable.root_of(source, removing=True) is not root:
        # Undoing only the destination's side would delete the only copy of the source.
        raise UnsupportedError(
            "a move from outside this root cannot be undone; use cp --overwrite, or --no-undo",
            path=target.path,
        )
    return undoable.recorded(source, removing=True), undoable.recorded(target)


def _move_between(source: Location, target: Location, overwrite: bool) -> None:
    """Move between stores through a mount, which deletes only the versions that it has copied."""
    both = vfs_core.mount({"from": source.fs, "to": target.fs})
    try:
        both.move(f"from/{source.path}", f"to/{target.path}", overwrite=overwrite)
    except VFSError as error:
        error.path = error.path and error.path.partition("/")[2]
        raise


def _pairs(
    session: Session,
    sources: Sequence[str],
    destination: str,
    overwrite: bool,
    follow_link: bool,
    at: str | None = None,
) -> list[tuple[Location, Location]]:
    """Pair each source with its destination, validating all of them before anything changes."""
    locate = locating(session, at)
    found = [locate(text, follow_link=follow_link) for text in sources]
    for source in found:
        source.fs.stat(source.path, follow_links=follow_link)
    target = session.locate(destination)
    if with_slashes(destination).endswith("/") or target.kind() == "directory":
        # A link keeps its own name, not its target's. `dir/.` means the contents of `dir`.
        names = (name_of(session.locate(text, follow_link=False).path) for text in sources)
        targets = [
            target.below("" if _ends_in_dots(text) else name)
            for text, name in zip(sources, names, strict=True)
        ]
    elif len(found) > 1:
        raise NotDirectoryError("several sources need a directory, or a final /", path=target.path)
    else:
        targets = [session.locate(destination, follow_link=follow_link and overwrite)]
    taken = set()
    for each in targets:
        if each.path in taken:
            raise AlreadyExistsError("two sources would get the same name", path=each.path)
        taken.add(each.path)
        if not overwrite and each.path and each.kind(follow_links=False) is not None:
            raise AlreadyExistsError("already exists (--overwrite replaces it)", path=each.path)
    return list(zip(found, targets, strict=True))


def _ends_in_dots(text: str) -> bool:
    return name_of(with_slashes(text).rstrip("/")) in (".", "..")


def _require_removable(location: Location) -> None:
    if not location.path or _ends_in_dots(location.text):
        raise InvalidPathError("a root, '.' and '..' cannot be removed", path=location.text)


def _report(session: Session, pairs: Sequence[tuple[Location, Location]]) -> None:
    if session.json:
        Printer(True).json_list({"source": a.text, "destination": b.text} for a, b in pairs)


@click.command()
@click.argument("locations", metavar="LOCATION...", nargs=-1, required=True)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Directories too, with all they hold.")
@click.option("-f", "--missing-ok", is_flag=True, help="Pass over what is missing; never ask.")
@_no_undo
@yes_option
@with_session
def rm(
    session: Session, locations: Sequence[str], recursive: bool, missing_ok: bool, no_undo: bool
) -> None:
    """Delete files, and with -r directories."""
    targets = []
    for location in (session.locate(text, follow_link=False) for text in locations):
        _require_removable(location)
        kind = location.kind(follow_links=False)
        if kind is None and not missing_ok:
            raise NotFoundError(path=location.path)
        if kind == "directory" and not recursive:
            raise IsDirectoryError("is a directory (-r deletes it)", path=location.path)
        if kind is not None:
            targets.append((location, kind))
    undoable = Undoable(session, "rm", not no_undo)
    if session.asks and not missing_ok:
        # Inside the block, an error about the history names the way past it.
        with undoable:
            trees = (location for location, kind in targets if kind == "directory")
            lost = [each.text for each in trees if not undoable.root_of(each, removing=True)]
        if lost:
            session.confirm(f"Delete everything in {listed(lost)}")
    with undoable, progress_bar("Deleting"):
        for location, kind in targets:
            fs, path, _ = undoable.recorded(location, removing=True)
            if kind == "directory":
                fs.delete_directory(path, recursive=True, missing_ok=True)
            else:
                fs.delete(path, missing_ok=True)
    if session.json:
        Printer(True).json_list({"deleted": location.text} for location, _ in targets)


@click.command()
@click.argument("source")
@click.argument("destination")
@click.option("--delete", is_flag=True, help="Also remove what SOURCE lacks.")
@click.option("--allow-empty", is_flag=True, help="Let an empty SOURCE empty DESTINATION.")
@click.option(
    "--exclude", metavar="PATTERN", multiple=True, help="A gitignore line to leave alone."
)
@click.option("--history", is_flag=True, help="Copy revisions, tags and undo records too.")
@click.option("-n", "--dry-run", is_flag=True, help="Only list what would change.")
@_no_undo
@yes_option
@with_session
def mirror(
    session: Session,
    source: str,
    destination: str,
    delete: bool,
    allow_empty: bool,
    exclude: Sequence[str],
    history: bool,
    dry_run: bool,
    no_undo: bool,
) -> None:
    """Make one directory match another, copying only what differs."""
    # With --history the destination's history is a copy, and takes no records of its own.
    undoable = Undoable(session, "mirror", not (no_undo or dry_run or history))
    origin = session.root(source)
    # A prefix with no keys opens like an empty directory, but is more likely a typing error.
    may_be_missing = origin.supports("implicit_directories") and address_of(source).top
    is_suspect = may_be_missing and not allow_empty and not any(origin.list_contents(details=False))
    if is_suspect and session.locate(source).kind() is None:
        raise NotFoundError("no such directory (see --allow-empty)", path=source)

    def run(target: Filesystem, dry_run: bool) -> list[Change]:
        try:
            with progress_bar("Mirroring") as progress:
                return session.partly(
                    lambda: vfs_core.mirror(
                        origin,
                        target,
                        delete=delete,
                        dry_run=dry_run,
                        progress=progress,
                        allow_empty=allow_empty,
                        exclude=exclude,
                        history=history,
                    )
                )
        except VFSError as error:
            error.path = destination if error.path == "" else error.path
            raise

    with undoable:
        target = undoable.recorded_root(destination)
        if delete and not dry_run and session.asks:
            is_recorded = address_of(destination).top and undoable.root_of(
                session.locate(destination)
            )
            planned = [] if is_recorded else run(target, dry_run=True)
            if lost := [change.path for change in planned if change.kind == "deleted"]:
                session.confirm(f"Delete {listed(lost)} from {destination}")
        changes = run(target, dry_run)
    Printer(session.json).changes(changes)
    if not session.json:
        note(f"{counted(len(changes), 'change')}{' would be made' * dry_run}.")
