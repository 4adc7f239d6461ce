"""Asking a disk whether it takes two spellings of a name, such as `a` and `A`, for one name."""

from __future__ import annotations

import os
import unicodedata
from contextlib import suppress

from vfs_core import paths
from vfs_core.adapter import LinkMet
from vfs_core.adapters.local import syscalls
from vfs_core.adapters.local.descriptors import Descriptor, open_in
from vfs_core.adapters.local.directories import lstat_or_none
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.root import DIRECTORY, Root
from vfs_core.adapters.local.temporary import probe_directory


def is_same_name(root: Root, path: str, other: str) -> bool:
    names, others = path.split("/"), other.split("/")
    return len(names) == len(others) and all(
        name == twin or _is_same_in(root, "/".join(names[:depth]), name, twin)
        for depth, (name, twin) in enumerate(zip(names, others, strict=True))
    )


def is_one_entry(directory: int, name: bytes, other: bytes) -> bool:
    """Whether two names that both exist in `directory` are spellings of one entry.

    Inode numbers cannot tell: hard links share one, and FUSE gives each spelling its own.
    """
    if _folded(paths.decode(name)) != _folded(paths.decode(other)):
        return False
    listed = list(map(os.fsencode, system.listdir(directory)))
    if name in listed and other in listed:
        return False
    # A disk may ignore only one of case and form, and so hold two entries that fold alike.
    alike = [each for each in listed if _folded(paths.decode(each)) == _folded(paths.decode(name))]
    return len(alike) == 1 or os.path.samestat(
        system.lstat(name, dir_fd=directory), system.lstat(other, dir_fd=directory)
    )


def _is_same_in(root: Root, parent: str, name: str, other: str) -> bool:
    reached, directory = _open_nearest(root, parent)
    with directory:
        if syscalls.compares_bytes(directory):
            return False
        one, two = paths.encode(name), paths.encode(other)
        found = [lstat_or_none(directory, each) is not None for each in (one, two)]
        if any(found) and (reached or not all(found)):
            return all(found) and is_one_entry(directory, one, two)
        if _differ_in_ascii_case(name, other):
            answer = _ignores_ascii_case(directory)
            if answer is not None:
                return answer
        # Disks differ in which other letters they fold, so try these very names.
        with suppress(OSError), probe_directory(directory) as probe:
            system.mkdir(one, 0o700, dir_fd=probe)
            return lstat_or_none(probe, two) is not None
        return bool(_ignores_ascii_case(directory)) and name.lower() == other.lower()


def _open_nearest(root: Root, path: str) -> tuple[bool, Descriptor]:
    """Open `path`, or the directory whose rules it would inherit. Say whether it is `path`."""
    for candidate in (path, *paths.ancestors(path), ""):
        with suppress(FileNotFoundError, NotADirectoryError, LinkMet):
            return candidate == path, root.open(candidate, DIRECTORY)
    above = os.path.dirname(root.location)
    while not os.path.isdir(above):
        above = os.path.dirname(above)
    return False, open_in(None, above, DIRECTORY)


def _differ_in_ascii_case(name: str, other: str) -> bool:
    return paths.encode(name).lower() == paths.encode(other).lower()


def _ignores_ascii_case(directory: int) -> bool | None:
    """Judge by a name that `directory` already holds. Return `None` if none has a letter."""
    listed = set(map(os.fsencode, system.listdir(directory)))
    for name in listed:
        if (swapped := name.swapcase()) in listed and swapped != name:
            return False
        if swapped != name:
            answer = lstat_or_none(directory, swapped) is not None
            if answer or lstat_or_none(directory, name) is not None:
                return answer
    return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())
