"""Walking a tree in order, with no descriptor left open while the caller has the turn."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain
from stat import S_ISDIR

from vfs_core import paths
from vfs_core.adapter import LinkMet, ScanOptions
from vfs_core.adapters.local import names
from vfs_core.adapters.local.entry import LocalEntry
from vfs_core.adapters.local.failures import translated
from vfs_core.adapters.local.root import DIRECTORY, Root
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT

# Entries described at a time, so that one page of a huge directory does not pay for all of it.
_BATCH = 256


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
            if options.everything:
                keys, unusual = names.read_names(directory, with_state=True)
            else:
                keys, unusual = names.names_in(directory, (root.location, path))
            if options.after is not None:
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


def _from(keys: Sequence[str], prefix: str, after: str) -> Sequence[str]:
    if not after.startswith(prefix):
        return keys if prefix > after else []
    name, slash, _ = after[len(prefix) :].partition("/")
    return keys[bisect_left(keys, name + slash) :]


def _described(directory: int, prefix: str, keys: Sequence[str]) -> list[Entry]:
    entries: list[Entry] = []
    for key in keys:
        name = key.rstrip("/")
        try:
            status = os.lstat(name if names.ARE_UTF8 else paths.encode(name), dir_fd=directory)
        except FileNotFoundError:
            continue
        # What has just become a directory, or stopped being one, has lost its place in the order.
        if S_ISDIR(status.st_mode) == (name != key):
            entries.append(LocalEntry(prefix + name, status))
    return entries


def _later_batches(root: Root, path: str, prefix: str, keys: Sequence[str]) -> Iterator[Entry]:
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
