"""Listing directories in order, without holding a descriptor between entries."""

from __future__ import annotations

import os
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from stat import S_ISDIR
from typing import TYPE_CHECKING, TypeAlias

from vfs_core import paths
from vfs_core.adapter import LinkMet, ScanOptions
from vfs_core.adapters.local import syscalls
from vfs_core.adapters.local.entry import LocalEntry, is_settled
from vfs_core.adapters.local.failures import translated
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.root import DIRECTORY, Root
from vfs_core.entries import Entry, Kind
from vfs_core.errors import ABSENT, InvalidPathError

if TYPE_CHECKING:
    from vfs_core.adapters.local.watching import Tracker

#: The sorted names, with `/` after each directory's, and the kinds of links and special files.
_Names: TypeAlias = tuple[Sequence[str], Mapping[str, Kind]]

#: Entries to `lstat` at a time, so that one page of a huge directory does not pay for all of it.
_BATCH = 256
#: Whether `os` gives names as paths spell them. On Windows it differs for an unpaired surrogate.
_NAMES_ARE_UTF8 = sys.getfilesystemencoding() == "utf-8" and sys.platform != "win32"
#: A directory with more names than this is not read again for each page of a listing.
_HUGE = 2000
_MOST_PAGED = 4

#: The names in the huge directories that are being paged through, by device, inode and ctime.
_paged: dict[tuple[int, int, int], _Names] = {}


def scan(root: Root, path: str, options: ScanOptions, tracker: Tracker | None) -> Iterator[Entry]:
    recursive, after, descend, _, everything = options
    levels = [entries_in(root, path, options, tracker)]
    while levels:
        for entry in levels[-1]:
            if entry._kind != "directory":
                if after is None or entry._path > after:
                    yield entry
                continue
            inner = entry._path
            if after is None or inner + "/" > after:
                yield entry
            if (
                recursive
                and not (everything and paths.is_reserved(entry.name))
                and (descend is None or descend(inner))
            ):
                try:
                    levels.append(entries_in(root, inner, options, tracker))
                except (*ABSENT, LinkMet):
                    continue
                break
        else:
            levels.pop()


def entries_in(
    root: Root, path: str, options: ScanOptions, tracker: Tracker | None = None
) -> Iterator[Entry]:
    """Return one directory's entries in order, from the one that is or holds `options.after`."""
    prefix = path + "/" if path else ""
    if tracker:
        tracker.before_listing(path)
    try:
        directory = root.open(path, DIRECTORY)
        try:
            if options.after is None or options.everything:
                keys, unusual = _read_names(directory, options.everything)
            else:
                keys, unusual = _names_for_page(directory)
            if options.after is not None:
                keys = _keys_from(keys, prefix, options.after)
            if not options.details:
                return (
                    Entry(prefix + key[:-1], "directory")
                    if key[-1] == "/"
                    else Entry(prefix + key, unusual.get(key, "file"))
                    for key in keys
                )
            if len(keys) <= _BATCH:
                return iter(_stat_batch(root, directory, prefix, keys))
            first = _stat_batch(root, directory, prefix, keys[:_BATCH])
        finally:
            directory.close()
    except OSError as error:
        if root.is_not_made_yet(path, error):
            return iter(())
        raise translated(error, path) from None
    return chain(first, _later_batches(root, path, prefix, keys))


def _keys_from(keys: Sequence[str], prefix: str, after: str) -> Sequence[str]:
    if not after.startswith(prefix):
        return keys if prefix > after else []
    name, slash, _ = after[len(prefix) :].partition("/")
    return keys[bisect_left(keys, name + slash) :]


def _stat_batch(root: Root, directory: int, prefix: str, keys: Sequence[str]) -> list[Entry]:
    entries: list[Entry] = []
    for key in keys:
        name = key.rstrip("/")
        try:
            status = system.lstat(name if _NAMES_ARE_UTF8 else paths.encode(name), dir_fd=directory)
        except FileNotFoundError:
            continue
        except InvalidPathError:
            # Some programs can give a file on Windows a name such as `nul`, which no path reaches.
            entries.append(Entry(prefix + name, "other"))
            continue
        # Skip a name that has just become or stopped being a directory: its sort key has changed.
        if S_ISDIR(status.st_mode) == (name != key):
            entries.append(LocalEntry(prefix + name, status, root))
    return entries


def _later_batches(root: Root, path: str, prefix: str, keys: Sequence[str]) -> Iterator[Entry]:
    for start in range(_BATCH, len(keys), _BATCH):
        try:
            directory = root.open(path, DIRECTORY)
            try:
                batch = _stat_batch(root, directory, prefix, keys[start : start + _BATCH])
            finally:
                directory.close()
        except (FileNotFoundError, NotADirectoryError, LinkMet):
            return
        except OSError as error:
            raise translated(error, path) from None
        yield from batch


def _names_for_page(directory: int) -> _Names:
    """As `_read_names`. Reading a huge directory for every page would take quadratic time."""
    now, status = time.time(), system.fstat(directory)
    identity = status.st_dev, status.st_ino, status.st_ctime_ns
    if (names := _paged.get(identity)) is None:
        names = _read_names(directory)
        if len(names[0]) > _HUGE and is_settled(status, now) and syscalls.is_local(directory):
            if len(_paged) >= _MOST_PAGED:
                _paged.clear()
            _paged[identity] = names
    return names


def _read_names(directory: int, with_state: bool = False) -> _Names:
    """Read the names in `directory` from the disk. Include `.vfs` only if `with_state`."""
    keys = []
    unusual: dict[str, Kind] = {}
    with system.scandir(directory) as found:
        for item in found:
            name = item.name if _NAMES_ARE_UTF8 else paths.decode(os.fsencode(item.name))
            if (
                name[0] == "."
                and paths.is_reserved(name)
                and (not with_state or paths.is_temporary(name))
            ):
                continue
            if item.is_file(follow_symlinks=False):
                keys.append(name)
            elif item.is_dir(follow_symlinks=False):
                keys.append(name + "/")
            else:
                keys.append(name)
                unusual[name] = "symlink" if item.is_symlink() else "other"
    keys.sort()
    return keys, unusual
