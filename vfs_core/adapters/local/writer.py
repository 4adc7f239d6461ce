"""Atomic writes, which keep the owner and permissions of the file they replace, and moves."""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
from contextlib import ExitStack, suppress
from itertools import takewhile

from vfs_core import paths
from vfs_core._support.concurrency import new_lock
from vfs_core.adapter import Adapter, WriteOptions, require_replaceable
from vfs_core.adapters.local import syscalls
from vfs_core.adapters.local.directories import Closing, Locked, flush, lstat_or_none
from vfs_core.adapters.local.failures import NOT_A_FILE, Landed, Translating
from vfs_core.adapters.local.reader import LocalEntry
from vfs_core.adapters.local.root import (
    DIRECTORY,
    READING,
    RETRIES,
    Root,
    check_names,
    kept_changing,
    split,
)
from vfs_core.adapters.local.temporary import Sweeper, TemporaryFile
from vfs_core.entries import mode_with
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotFoundError,
    UnsupportedError,
)

#: The resolutions that a disk's timestamps may have, up to FAT's two seconds.
_CLOCK_STEPS_NS = (1, 1_000, 10_000_000, 1_000_000_000, 2_000_000_000)
_FAR_FUTURE_NS = 3600 * 1_000_000_000
_ACL = "system.posix_acl_access"
_ONTO_ITSELF = "cannot move something onto or into itself"
_umask_lock = new_lock()


class PendingWrite:
    """A temporary file that `publish` renames to `path`. Always call `close`, published or not.

    If the parent directory does not exist yet, the file is created in the nearest ancestor that
    does, so that a failed write leaves no new directories.
    """

    def __init__(
        self,
        adapter: Adapter,
        root: Root,
        path: str,
        options: WriteOptions,
        durable: bool,
        sweeper: Sweeper,
    ) -> None:
        if not path:
            raise IsDirectoryError()
        self._adapter = adapter
        self._root = root
        self._path = path
        self._options = options
        self._durable = durable
        self._parent, self._name = split(path)
        for _ in range(RETRIES):
            self._temporary_parent, self._directory = self._open_directory()
            try:
                in_place = self._temporary_parent == self._parent
                self._found = self._check(self._directory) if in_place else None
                sweeper.visit(self._temporary_parent, self._directory)
                self.file = TemporaryFile(self._directory, self._initial_mode())
                return
            except BaseException as error:
                os.close(self._directory)
                # Retry if the directory was empty and someone has just removed it.
                if not isinstance(error, FileNotFoundError):
                    raise
        raise kept_changing()

    def _open_directory(self) -> tuple[str, int]:
        try:
            return self._parent, self._root.open(self._parent, DIRECTORY)
        except FileNotFoundError:
            check_names(self._path)
        if self._options.if_version is not None:
            raise ConflictError()
        if self._options.parent_mode is None:
            return self._root.open_nearest(self._parent)
        # The parents' mode may be what keeps the file private, so create them before the file.
        return self._parent, self._open_or_make_parent()

    def _open_or_make_parent(self) -> int:
        mode = self._options.parent_mode
        return self._root.open_or_make(self._parent, self._durable, mode=mode, parent_mode=mode)

    def _initial_mode(self) -> int:
        """Return an owner-only mode, unless this is a new file that just follows the umask."""
        options = self._options
        ordinary = self._found is None and options.mode is None and options.visibility != "private"
        return 0o666 if ordinary else 0o600

    def _check(self, directory: int) -> os.stat_result | None:
        """Raise unless the write may go ahead. Return the status of the file to replace, if any."""
        found = lstat_or_none(directory, self._name)
        entry = None if found is None else LocalEntry(self._path, found)
        require_replaceable(self._adapter, self._path, entry, self._options)
        if found is None:
            return None
        if not stat.S_ISREG(found.st_mode):
            raise UnsupportedError(NOT_A_FILE)
        # A write with a mode is a restore or a copy. Like `cp -f`, it may replace a read-only file.
        if self._options.mode is None and not _may_write(directory, self._name, found):
            raise AccessDeniedError("the file is read-only")
        return found

    def publish(self, *, streamed: bool, flush_directory: bool) -> LocalEntry:
        """Flush the file if the write is durable, and rename it into place.

        A `streamed` write may have taken a long time, so its parent directory is opened again.
        """
        if not streamed:
            self._set_permissions(self._directory, self._found)
        if self._durable:
            flush(self.file.descriptor)
        for attempt in range(RETRIES):
            try:
                if self._temporary_parent == self._parent and not streamed and not attempt:
                    return self._rename_into_place(self._directory, True, flush_directory)
                with Closing(self._reopen_parent()) as directory:
                    return self._rename_into_place(directory, not streamed, flush_directory)
            except FileNotFoundError as error:
                if not self.file.exists():
                    raise ConflictError("the directory was removed during the write") from None
                if isinstance(error, NotFoundError):
                    raise
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    self._remove_new_parents()
                raise
        raise kept_changing()

    def _remove_new_parents(self) -> None:
        for path in takewhile(self._temporary_parent.__ne__, paths.ancestors(self._path)):
            parent, name = split(path)
            with suppress(OSError), Closing(self._root.open(parent, DIRECTORY)) as directory:
                os.rmdir(name, dir_fd=directory)

    def _reopen_parent(self) -> int:
        if self._options.if_version is None and self.file.exists():
            return self._open_or_make_parent()
        try:
            return self._root.open(self._parent, DIRECTORY)
        except FileNotFoundError:
            raise ConflictError() from None

    def _set_permissions(self, directory: int, replaced: os.stat_result | None) -> None:
        """Apply the write's mode and visibility. Copy other permissions from `replaced`."""
        options, descriptor = self._options, self.file.descriptor
        if replaced is None and options.mode is None and options.visibility is None:
            return
        current = os.fstat(descriptor)
        mode = stat.S_IMODE((replaced or current).st_mode)
        if options.mode is not None:
            mode = options.mode & 0o777
        mode = mode_with(mode, options.visibility)
        if replaced is not None:
            if (replaced.st_uid, replaced.st_gid) != (current.st_uid, current.st_gid):
                mode = _copy_owner(descriptor, replaced, mode)
            _copy_attributes(descriptor, directory, self._name, with_acl=bool(mode & 0o077))
        if replaced is not None or mode != stat.S_IMODE(current.st_mode):
            # FAT and some network disks refuse, or ignore, a change of mode.
            with suppress(PermissionError):
                os.fchmod(descriptor, mode)
        if options.visibility == "private" and os.fstat(descriptor).st_mode & 0o077:
            raise UnsupportedError("this disk cannot keep a file private")

    def _rename_into_place(
        self, directory: int, has_permissions: bool, flush_directory: bool
    ) -> LocalEntry:
        """Under the directory's lock, check the write's conditions again and rename the file."""
        options, descriptor = self._options, self.file.descriptor
        with Locked(directory, conditional=options.is_conditional):
            found = self._check(directory)
            late = not has_permissions or (found and not _same_permissions(found, self._found))
            if late:
                self._set_permissions(directory, found or self._found)
            _advance_mtime(descriptor, found)
            self.file.rename(directory, self._name, replace=options.overwrite)
            with Landed(self._path):
                # Renaming changes ctime, and so the version.
                entry = LocalEntry(self._path, os.fstat(descriptor))
        if self._durable:
            with Landed(self._path):
                if late and not _same_permissions(os.fstat(descriptor), self.file.status):
                    flush(descriptor)
                if flush_directory:
                    flush(directory)
        return entry

    def close(self) -> None:
        with Landed(self._path), Closing(self._directory):
            self.file.close()


def _advance_mtime(descriptor: int, replaced: os.stat_result | None) -> None:
    """Set an mtime that no earlier file at this path had.

    The kernel's file clock ticks only every few milliseconds. An inode number can be reused within
    one tick, which would give different content the same version.
    """
    now = time.time_ns()
    last = 0 if replaced is None else replaced.st_mtime_ns
    if last > now + _FAR_FUTURE_NS:
        last = 0
    with suppress(PermissionError):
        for step in _CLOCK_STEPS_NS:
            stamp = max(now, last + step)
            os.utime(descriptor, ns=(stamp, stamp))
            if stamp - last >= _CLOCK_STEPS_NS[-1] or os.fstat(descriptor).st_mtime_ns > last:
                return


def umask() -> int:
    with suppress(OSError, IndexError), open("/proc/self/status", "rb") as status:
        return int(status.read().split(b"\nUmask:")[1].split()[0], 8)
    # Without /proc, reading the umask means setting it. A file created meanwhile is private.
    with _umask_lock:
        mask = os.umask(0o077)
        os.umask(mask)
    return mask


def _may_write(directory: int, name: bytes, found: os.stat_result) -> bool:
    """Whether `open(name, "w")` would be allowed. A rename does not check that."""
    if found.st_mode & stat.S_IWUSR and found.st_uid == os.geteuid():
        return True
    if os.access(name, os.W_OK, dir_fd=directory, effective_ids=True):
        return True
    return not os.access(name, os.F_OK, dir_fd=directory, effective_ids=True)


def _same_permissions(one: os.stat_result, other: os.stat_result | None) -> bool:
    return (
        other is not None
        and one.st_mode == other.st_mode
        and one.st_uid == other.st_uid
        and one.st_gid == other.st_gid
    )


def _copy_owner(descriptor: int, replaced: os.stat_result, mode: int) -> int:
    """Copy the owner and group where permitted. Return `mode`, less any bits that became unsafe."""
    with suppress(OSError):
        os.fchown(descriptor, replaced.st_uid, replaced.st_gid)
        return mode
    mode &= 0o777
    with suppress(OSError):
        os.fchown(descriptor, -1, replaced.st_gid)
        return mode
    # The file has a different group, which must get no more access than others had.
    return mode & (0o707 | (mode & 0o007) << 3)


def _copy_attributes(descriptor: int, directory: int, name: bytes, *, with_acl: bool) -> None:
    """Copy the `user.*` attributes and the ACL. Without its ACL, a mode can grant more access."""
    if sys.platform != "linux":
        return
    try:
        with Closing(os.open(name, READING | os.O_NOFOLLOW, dir_fd=directory)) as old:
            kept = {
                key: os.getxattr(old, key)
                for key in os.listxattr(old)
                if key.startswith("user.") or (with_acl and key == _ACL)
            }
    except OSError:
        return
    acl = kept.pop(_ACL, None)
    for key, value in kept.items():
        with suppress(PermissionError):
            os.setxattr(descriptor, key, value)
    if acl is not None:
        os.setxattr(descriptor, _ACL, acl)
    elif _ACL in os.listxattr(descriptor):
        # The new file inherited this ACL from the directory, and must not keep it.
        os.removexattr(descriptor, _ACL)


def move(root: Root, source: str, path: str, overwrite: bool, durable: bool) -> bool:
    if paths.is_within(path, source):
        raise InvalidPathError(_ONTO_ITSELF, path=path)
    if not path:
        return False
    source_parent, source_name = split(source)
    parent = paths.parent(path)
    with Translating(source), Closing(root.open(source_parent, DIRECTORY)) as origin:
        device = os.lstat(source_name, dir_fd=origin).st_dev
        with Translating(path):
            check_names(path)
            with Closing(root.open_nearest(parent)[1]) as nearest:
                if os.fstat(nearest).st_dev != device:
                    return False
            for _ in range(RETRIES):
                with Closing(root.open_or_make(parent, durable)) as destination:
                    try:
                        return _rename(origin, source_name, destination, path, overwrite, durable)
                    except FileNotFoundError:
                        # If the source is still there, someone removed the new parent: retry.
                        if lstat_or_none(origin, source_name) is None:
                            raise NotFoundError(path=source) from None
            raise kept_changing()


def _rename(
    origin: int, source: bytes, destination: int, path: str, overwrite: bool, durable: bool
) -> bool:
    name = split(path)[1]
    directories = {_identity(os.fstat(each)): each for each in (destination, origin)}
    with ExitStack() as locks:
        # Lock in a fixed order, so that two opposite moves cannot deadlock.
        for _, directory in sorted(directories.items()):
            locks.enter_context(Locked(directory, conditional=not overwrite))
        moved, found = os.lstat(source, dir_fd=origin), lstat_or_none(destination, name)
        same = found is not None and _identity(found) == _identity(moved)
        if same and len(directories) == 1:
            # On a case-insensitive disk, two different paths can name one directory entry.
            if source == name:
                raise InvalidPathError(_ONTO_ITSELF)
            if not {source, name} <= set(map(os.fsencode, os.listdir(origin))):
                same, found, overwrite = False, None, True
        if found is not None and not overwrite:
            raise AlreadyExistsError()
        if found is not None and stat.S_ISDIR(found.st_mode) and stat.S_ISDIR(moved.st_mode):
            return False
        try:
            if same and moved.st_nlink > 1:
                # Between two hard links, `rename` succeeds and leaves both.
                os.unlink(source, dir_fd=origin)
            else:
                syscalls.rename(origin, source, destination, name, replace=overwrite)
        except OSError as error:
            if error.errno == errno.EXDEV:
                return False
            raise
    if durable:
        with Landed(path):
            for directory in directories.values():
                flush(directory)
    return True


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
