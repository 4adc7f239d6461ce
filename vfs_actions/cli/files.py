"""`ls` and `cat`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from vfs_actions.cli.options import with_session
from vfs_actions.cli.progress import is_file, progress_bar
from vfs_actions.cli.session import Session
from vfs_actions.cli.terminal import Printer, local_time
from vfs_core import Entry, Filesystem, UnsupportedError

_KIND_COLOURS = {"directory": "blue", "symlink": "cyan"}


@click.command()
@click.argument("location", default=".")
@click.option("-l", "--long", is_flag=True, help="Show sizes and times.")
@click.option("-r", "-R", "--recursive", is_flag=True, help="Everything below, too.")
@with_session
def ls(session: Session, location: str, long: bool, recursive: bool) -> None:
    """List a directory."""
    found = session.locate(location)
    is_directory = found.kind() == "directory"
    fs, path, _ = found if is_directory else session.locate(location, follow_link=False)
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
@with_session
def cat(session: Session, locations: Sequence[str]) -> None:
    """Write files to standard output.

    A pipe or a file gets the exact bytes. A terminal gets text, with control characters escaped.
    """
    with progress_bar("Reading", is_wanted=is_file(sys.stdout)):
        for fs, path, _ in map(session.locate, locations):
            if sys.stdout.isatty():
                _show_text(fs, path)
            else:
                sys.stdout.buffer.writelines(fs.read_stream(path))


def _show_text(fs: Filesystem, path: str) -> None:
    from vfs_actions.text.blocks import TextFile

    out = Printer(as_json=False)
    with fs.open(path) as reader:
        file = TextFile(reader, reader.entry.size)
        if file.is_binary:
            raise UnsupportedError("a binary file; send it to a file or a pipe", path=path)
        for block in file.blocks():
            out.text(block.text())


COMMANDS = (ls, cat)
