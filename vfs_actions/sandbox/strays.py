"""What a command made that a checkout would leave behind in silence: some links, hidden files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from vfs_core import Filesystem, VFSError

#: What happens in directories of these names is never a change.
_GENERATED = frozenset({".venv", "node_modules", "__pycache__"})


def settle(
    fs: Filesystem, top: str, within: list[str], place: str, since: int
) -> tuple[list[str], set[str]]:
    """Return the paths, made in `top` from the time `since`, that cannot land, and all of them.

    Only the paths `within` it, and what is below them, are searched.
    A new link to an absolute path in `place`, where the command saw `top`, is made relative.
    """
    strays, hidden = [], fs._stack.hidden
    touched = dict(_new_entries(top, within, since))
    for path, entry in touched.items():
        with suppress(OSError):
            if hidden.matches(path, entry.is_dir(follow_symlinks=False)):
                strays.append(path)
            elif entry.is_symlink() and os.readlink(entry) != _stored_link(fs, path):
                parent, target = os.path.dirname(f"{place}/{path}"), os.readlink(entry)
                inside = os.path.relpath(os.path.join(parent, target), place)
                if inside.split("/")[0] == ".." or hidden.matches(inside, False):
                    strays.append(path)
                elif os.path.isabs(target) and ".." not in target.split("/"):
                    os.unlink(entry)
                    os.symlink(os.path.relpath(target, parent), entry)
                elif os.path.isabs(target):
                    strays.append(path)
    return sorted(strays), set(touched)


def _stored_link(fs: Filesystem, path: str) -> str | None:
    with suppress(VFSError):
        return fs.read_link(path)
    return None


def _new_entries(top: str, within: list[str], since: int) -> Iterator[tuple[str, os.DirEntry[str]]]:
    wanted: dict[str, set[str]] = {}
    for path in within:
        parent, slash, name = path.rpartition("/")
        if _GENERATED.isdisjoint(above := parent.split("/")) and ".git" not in above:
            wanted.setdefault(parent + slash, set()).add(name)
    # Each directory, and which of its names to look at. An empty name stands for all.
    pending = list(wanted.items())
    for directory, names in pending:
        with suppress(OSError):
            has_changed = os.stat(f"{top}/{directory}").st_ctime_ns >= since
            for entry in list(os.scandir(f"{top}/{directory}")):
                if entry.name in _GENERATED or not ("" in names or entry.name in names):
                    continue
                # A new repository is named, or the model would take its commits for saved.
                if entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                    pending.append((f"{directory}{entry.name}/", {""}))
                if has_changed and entry.stat(follow_symlinks=False).st_ctime_ns >= since:
                    yield directory + entry.name, entry
