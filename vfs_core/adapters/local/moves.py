"""Renaming a file, link or tree."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import ExitStack

from vfs_core import paths
from vfs_core.adapters.local import spelling, syscalls
from vfs_core.adapters.local.directories import Locked, flush, lstat_or_none
from vfs_core.adapters.local.failures import BAD_NAME, Landed, Translating, refuse_if_mounted
from vfs_core.adapters.local.platforms import patiently, system
from vfs_core.adapters.local.root import DIRECTORY, RETRIES, Root, check_names, kept_changing, split
from vfs_core.adapters.local.versions import HardLinks
from vfs_core.errors import AlreadyExistsError, InvalidPathError, NotFoundError

_ONTO_ITSELF = "cannot move something onto or into itself"


def move(
    root: Root, source: str, path: str, overwrite: bool, durable: bool, links: HardLinks
) -> bool:
    if paths.is_within(path, source):
        raise InvalidPathError(_ONTO_ITSELF, path=path)
    if not path:
        return False
    source_parent, source_name = split(source)
    parent = paths.parent(path)
    with Translating(source), root.open(source_parent, DIRECTORY) as origin:
        device = system.lstat(source_name, dir_fd=origin).st_dev
        with Translating(path):
            check_names(path)
            with root.open_nearest(parent)[1] as nearest:
                if system.fstat(nearest).st_dev != device:
                    return False
            for _ in range(RETRIES):
                with root.open_or_make(parent, durable) as destination:
                    try:
                        return _rename(
                            root, origin, source_name, destination, path, overwrite, durable, links
                        )
                    except FileNotFoundError:
                        # If the source is still there, someone removed the new parent: retry.
                        if lstat_or_none(origin, source_name) is None:
                            raise NotFoundError(path=source) from None
            raise kept_changing()


@patiently
def _rename(
    root: Root,
    origin: int,
    source: bytes,
    destination: int,
    path: str,
    overwrite: bool,
    durable: bool,
    links: HardLinks,
) -> bool:
    name = split(path)[1]
    directories = {_identity(system.fstat(each)): each for each in (destination, origin)}
    with ExitStack() as locks:
        # Lock in a fixed order, so that two opposite moves cannot deadlock.
        for _, directory in sorted(directories.items()):
            locks.enter_context(Locked(directory, conditional=not overwrite))
        moved, found = system.lstat(source, dir_fd=origin), lstat_or_none(destination, name)
        same = found is not None and _identity(found) == _identity(moved)
        if found is not None and len(directories) == 1:
            # On a case-insensitive disk, two different paths can name one directory entry.
            if source == name:
                raise InvalidPathError(_ONTO_ITSELF, path=path)
            if spelling.is_one_entry(origin, source, name):
                same, found, overwrite = False, None, True
        if found is not None and not overwrite:
            raise AlreadyExistsError()
        if found is not None and stat.S_ISDIR(found.st_mode) and stat.S_ISDIR(moved.st_mode):
            return False
        locks.enter_context(links.changing(origin, source, moved))
        locks.enter_context(links.changing(destination, name, None if same else found))
        try:
            if same and moved.st_nlink > 1:
                # Between two hard links, `rename` succeeds and leaves both.
                system.unlink(source, dir_fd=origin)
            else:
                syscalls.rename(origin, source, destination, name, replace=overwrite)
        except OSError as error:
            if error.errno == errno.EXDEV:
                return False
            refuse_if_mounted(error, origin, source)
            refuse_if_mounted(error, destination, name)
            if lstat_or_none(origin, source) and root.refuses_name(
                error, paths.parent(path), destination
            ):
                raise InvalidPathError(BAD_NAME, path=path) from None
            raise
    if durable:
        with Landed(path):
            for directory in directories.values():
                flush(directory)
    return True


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
