"""Walking a tree in order, with no descriptor left open while the caller has the turn."""

from __future__ import annotations

import os
import sys
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from itertools import chain
from stat import S_ISDIR

from vfs_core import paths
from vfs_core.adapter import LinkMet, ScanOptions
from vfs_core.adapters.local.entry import LocalEntry, version_of
from vfs_core.adapters.local.failures import translated
from vfs_core.adapters.local.root import DIRECTORY, Root
from vfs_core.entries import Entry, Kind
from vfs_core.errors import ABSENT

# Entries described at a time, so that one page of a huge directory does not pay for all of it.
_BATCH = 256
_LARGE = 2000
_KEPT_SECONDS = 5
_large_directories: deque[tuple[object, tuple[list[str], dict[str, Kind]]]] = deque(maxlen=4)
_NAMES_ARE_UTF8 = sys.getfilesystemencoding() == "utf-8"


def scan(root: Root, path: str, options: ScanOptions) -> Iterator[Entry]:
    recursive, after, descend, _, everything = options
    levels = [entries_in(root, path, options)]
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
                    levels.append(entries_in(root, inner, options))
                except (*ABSENT, LinkMet):
                    continue
                break
        else:
            levels.pop()


def entries_in(root: Root, path: str, options: ScanOptions) -> Iterator[Entry]:
    """One directory in order, from the entry that `options.after` is or lies in."""
    prefix = path + "/" if path else ""
    try:
        directory = root.open(path, DIRECTORY)
        try:
            if options.after is None:
                keys, unusual = _names_in(directory, options.everything)
            else:
                keys, unusual = _names_to_resume(directory, options.everything)
                keys = _from(keys, prefix, options.after)
            if not options.details:
                return (
                    Entry(prefix + key[:-1], "directory")
                    if key[-1] == "/"
                    else Entry(prefix + key, unusual.get(key, "file"))
                    for key in keys
                )
            first = _described(directory, prefix, keys[:_BATCH])
        finally:
            os.close(directory)
    except OSError as error:
        if not path and root.made_on_write and isinstance(error, FileNotFoundError):
            return iter(())
        raise translated(error, path) from None
    if len(keys) <= _BATCH:
        return iter(first)
    return chain(first, _later_batches(root, path, prefix, keys))


def _names_to_resume(directory: int, everything: bool) -> tuple[list[str], dict[str, Kind]]:
    """`_names_in`, kept for a large directory until it changes, so that paging is not quadratic."""
    started, status = time.time(), os.fstat(directory)
    # The period bounds the harm where a network disk does not keep a directory's times.
    version = status.st_dev, version_of(status), everything, started // _KEPT_SECONDS
    for known, names in tuple(_large_directories):
        if known == version:
            return names
    names = _names_in(directory, everything)
    if len(names[0]) > _LARGE and LocalEntry("", status).is_settled(started):
        _large_directories.append((version, names))
    return names


def _names_in(directory: int, everything: bool) -> tuple[list[str], dict[str, Kind]]:
    """Sorted names, a directory's ending in `/`; and the kinds of what is neither that nor file."""
    keys = []
    unusual: dict[str, Kind] = {}
    with os.scandir(directory) as found:
        for item in found:
            name = item.name if _NAMES_ARE_UTF8 else paths.decode(os.fsencode(item.name))
            if (
                name[0] == "."
                and paths.is_reserved(name)
                and (not everything or paths.is_temporary(name))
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


def _from(keys: list[str], prefix: str, after: str) -> list[str]:
    if not after.startswith(prefix):
        return keys if prefix > after else []
    name, slash, _ = after[len(prefix) :].partition("/")
    return keys[bisect_left(keys, name + slash) :]


def _described(directory: int, prefix: str, keys: list[str]) -> list[Entry]:
    entries: list[Entry] = []
    for key in keys:
        name = key.rstrip("/")
        try:
            status = os.lstat(name if _NAMES_ARE_UTF8 else paths.encode(name), dir_fd=directory)
        except FileNotFoundError:
            continue
        # What has just become a directory, or stopped being one, has lost its place in the order.
        if S_ISDIR(status.st_mode) == (name != key):
            entries.append(LocalEntry(prefix + name, status))
    return entries


def _later_batches(root: Root, path: str, prefix: str, keys: list[str]) -> Iterator[Entry]:
    for start in range(_BATCH, len(keys), _BATCH):
        try:
            directory = root.open(path, DIRECTORY)
            try:
                batch = _described(directory, prefix, keys[start : start + _BATCH])
            finally:
                os.close(directory)
        except (FileNotFoundError, NotADirectoryError, LinkMet):
            return
        except OSError as error:
            raise translated(error, path) from None
        yield from batch
