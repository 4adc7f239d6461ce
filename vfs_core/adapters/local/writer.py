"""Atomic writes, which keep the owner and permissions of the file they replace."""

from __future__ import annotations

import errno
import os
import stat
import sys
from contextlib import suppress
from itertools import takewhile

from vfs_core import paths
from vfs_core.adapter import (
    PLAIN_WRITE,
    Adapter,
    Content,
    WriteOptions,
    chunks_of,
    require_replaceable,
)
from vfs_core.adapters.local import permissions, versions, xattrs
from vfs_core.adapters.local.descriptors import Descriptor
from vfs_core.adapters.local.directories import Locked, flush, lstat_or_none
from vfs_core.adapters.local.entry import LocalEntry
from vfs_core.adapters.local.failures import (
    BAD_NAME,
    NOT_A_FILE,
    NOT_PRIVATE,
    READ_ONLY,
    Landed,
    Translating,
    refuse_if_mounted,
)
from vfs_core.adapters.local.permissions import UNCHANGED, Permissions
from vfs_core.adapters.local.platforms import patiently, system
from vfs_core.adapters.local.root import (
    DIRECTORY,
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
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotFoundError,
    UnsupportedError,
)

if sys.platform == "win32":
    from vfs_core.adapters.local.windows.opening import mode_to_replace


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
        links: versions.HardLinks,
    ) -> None:
        if not path:
            raise IsDirectoryError()
        self._adapter = adapter
        self._root = root
        self._path = path
        self._options = options
        self._durable = durable
        self._links = links
        self._is_streamed = False
        self._given: Permissions | None = None
        self._metadata: dict[str, bytes] = {}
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
                self._directory.close()
                # Retry if the directory was empty and someone has just removed it.
                if not isinstance(error, FileNotFoundError):
                    raise
        raise kept_changing()

    def _open_directory(self) -> tuple[str, Descriptor]:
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

    def _open_or_make_parent(self) -> Descriptor:
        mode = self._options.parent_mode
        return self._root.open_or_make(self._parent, self._durable, mode=mode, parent_mode=mode)

    def _initial_mode(self) -> int:
        """Return an owner-only mode, unless this is a new file that just follows the umask."""
        options = self._options
        ordinary = self._found is None and options.mode is None and options.extras is None
        if sys.platform == "win32" and not ordinary:
            # It takes a right of its own to change an ACL, so do not make one only to remove it.
            wanted = self._permissions(self._directory, self._found)
            if self._keeps_access(wanted) and (
                same := mode_to_replace(self._directory, self._name)
            ):
                return same
            ordinary = bool(wanted.mode & 0o004) and xattrs.ACL not in wanted.xattrs
        return 0o666 if ordinary and options.visibility != "private" else 0o600

    def _keeps_access(self, wanted: Permissions) -> bool:
        """Whether `wanted` lets in just those whom the file that is replaced does."""
        return (
            self._found is not None
            and self._options.visibility != "private"
            and wanted.mode == stat.S_IMODE(self._found.st_mode)
            and wanted.xattrs.get(xattrs.ACL)
            == xattrs.read_in(self._directory, self._name).get(xattrs.ACL)
        )

    def _check(self, directory: int) -> os.stat_result | None:
        """Raise unless the write may go ahead. Return the status of the file to replace, if any."""
        found = lstat_or_none(directory, self._name)
        options = self._options
        if found and options is PLAIN_WRITE and _is_own_file(found):
            return found
        entry = None if found is None else LocalEntry(self._path, found)
        if found and options.if_version and self._links.matches(options.if_version, found):
            options = options._replace(if_version=None)
        require_replaceable(self._adapter, self._path, entry, options)
        if found is None:
            return None
        if not stat.S_ISREG(found.st_mode):
            raise UnsupportedError(NOT_A_FILE)
        # A write with a mode is a restore or a copy. Like `cp -f`, it may replace a read-only file.
        if self._options.mode is None and not _may_write(directory, self._name, found):
            raise AccessDeniedError(READ_ONLY)
        return found

    def fill(self, content: Content) -> None:
        """Give the file its bytes and attributes, and flush it if the write is durable."""
        write = self.file.write if self._options.extras is None else self.file.write_sparse
        translating = Translating(self._path)
        # An error from the caller's chunks must pass through unchanged.
        for chunk in chunks_of(content):
            with translating:
                write(chunk)
        self._is_streamed = not isinstance(content, bytes)
        with translating:
            self._finish()

    def _finish(self) -> None:
        self._root.hand_over(self._path, self.file.descriptor)
        if self._options is not PLAIN_WRITE:
            self._set_metadata()
        if not self._is_streamed:
            self._set_permissions(self._directory, self._found)
        if self._options.modified_ns is not None:
            versions.set_mtime(self.file.descriptor, self._options.modified_ns)
        if self._durable:
            flush(self.file.descriptor)

    def publish(self, *, flush_directory: bool = False) -> LocalEntry:
        """Rename the filled file into place."""
        with Translating(self._path):
            return self._publish(flush_directory)

    def _publish(self, flush_directory: bool) -> LocalEntry:
        # A stream may have taken a long time, so its parent directory is opened again.
        streamed = self._is_streamed
        for attempt in range(RETRIES):
            try:
                if self._temporary_parent == self._parent and not streamed and not attempt:
                    return self._rename_into_place(self._directory, True, flush_directory)
                with self._reopen_parent() as directory:
                    return self._rename_into_place(directory, not streamed, flush_directory)
            except InvalidPathError:
                self._remove_new_parents()
                raise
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

    def _set_metadata(self) -> None:
        """Store the content type, metadata and headers. A copy may arrive without them."""
        options = self._options
        required = xattrs.for_metadata(None, options.metadata if options.extras is None else ())
        wanted = xattrs.for_metadata(options.content_type, options.extras_over(()))
        for key, value in wanted.items():
            if xattrs.put(self.file.descriptor, key, value):
                self._metadata[key] = value
            elif key in required:
                raise UnsupportedError("this disk has no room for metadata in extended attributes")

    def _remove_new_parents(self) -> None:
        for path in takewhile(self._temporary_parent.__ne__, paths.ancestors(self._path)):
            parent, name = split(path)
            with suppress(OSError), self._root.open(parent, DIRECTORY) as directory:
                system.rmdir(name, dir_fd=directory)

    def _reopen_parent(self) -> Descriptor:
        if self._options.if_version is None and self.file.exists():
            return self._open_or_make_parent()
        try:
            return self._root.open(self._parent, DIRECTORY)
        except FileNotFoundError:
            raise ConflictError() from None

    def _set_permissions(self, directory: int, replaced: os.stat_result | None) -> bool:
        """Give the file what the options ask for, and the rest from `replaced`.

        Returns:
            Whether anything may have changed.
        """
        options, descriptor = self._options, self.file.descriptor
        # FAT and some network disks refuse, or ignore, a change of mode.
        with suppress(PermissionError):
            if replaced is not None or options.extras is not None:
                wanted = self._permissions(directory, replaced)
                if wanted == self._given:
                    return False
                self._given = wanted
                permissions.give(descriptor, wanted)
            else:
                current = stat.S_IMODE(self.file.status.st_mode)
                mode = current if options.mode is None else options.mode & 0o777
                if (mode := mode_with(mode, options.visibility)) != current:
                    system.fchmod(descriptor, mode)
        if options.visibility == "private" and system.fstat(descriptor).st_mode & 0o077:
            raise UnsupportedError(NOT_PRIVATE)
        return True

    def _permissions(self, directory: int, replaced: os.stat_result | None) -> Permissions:
        options = self._options
        mode = None if options.mode is None else options.mode & 0o777
        owner = group = UNCHANGED
        old: dict[str, bytes] = {}
        if replaced is not None and (options.extras is None or mode is None):
            old = xattrs.read_in(directory, self._name)
        if options.extras is None:
            values = xattrs.take_metadata(old)[2] if old else old
            if options.visibility == "private":
                values.pop(xattrs.ACL, None)
        else:
            owner, group, values = permissions.parse(options.extras, is_directory=False)
        if mode is None:
            mode = (
                stat.S_IMODE(replaced.st_mode) if replaced else permissions.new_file_mode(directory)
            )
            if options.extras is not None:
                mode = permissions.mode_after(
                    mode & 0o777, old.get(xattrs.ACL), values.get(xattrs.ACL)
                )
        if replaced is not None:
            owner = replaced.st_uid if owner == UNCHANGED else owner
            group = replaced.st_gid if group == UNCHANGED else group
        return Permissions(
            mode_with(mode, options.visibility), owner, group, values | self._metadata
        )

    @patiently
    def _rename_into_place(
        self, directory: int, has_permissions: bool, flush_directory: bool
    ) -> LocalEntry:
        """Under the directory's lock, check the write's conditions again and rename the file."""
        options, descriptor = self._options, self.file.descriptor
        with Locked(directory, conditional=options.is_conditional):
            found = self._check(directory)
            late = not has_permissions or (found and not _is_untouched(found, self._found))
            if late:
                late = self._set_permissions(directory, found or self._found)
            if options.modified_ns is None:
                versions.advance_mtime(descriptor, found)
            elif found is not None:
                versions.advance_ctime(descriptor, system.fstat(descriptor), found)
            with self._links.changing(directory, self._name, found):
                self._rename(directory)
            with Landed(self._path):
                # Renaming changes ctime, and so the version.
                described = (
                    xattrs.take_metadata(self._metadata)[:2] if self._metadata else (None, ())
                )
                entry = LocalEntry(self._path, system.fstat(descriptor), described)
        if options.modified_ns is not None:
            versions.remember_dated(entry._status)
        if self._durable:
            with Landed(self._path):
                has_xattrs = self._given is not None and self._given.xattrs
                if late and (has_xattrs or not _same_permissions(entry._status, self.file.status)):
                    flush(descriptor)
                if flush_directory:
                    flush(directory)
        return entry

    def _rename(self, directory: int) -> None:
        try:
            self.file.rename(directory, self._name, replace=self._options.overwrite)
        except OSError as error:
            refuse_if_mounted(error, directory, self._name)
            if self._root.refuses_name(error, self._parent, directory) and self.file.exists():
                raise InvalidPathError(BAD_NAME, path=self._path) from None
            raise

    def close(self) -> None:
        with Landed(self._path), self._directory:
            self.file.close()


def _is_own_file(found: os.stat_result) -> bool:
    """Whether it is a regular file that this user owns and may write."""
    is_writable_file = found.st_mode & 0o170200 == stat.S_IFREG | stat.S_IWUSR
    return sys.platform != "win32" and is_writable_file and found.st_uid == os.geteuid()


def _may_write(directory: int, name: bytes, found: os.stat_result) -> bool:
    """Whether `open(name, "w")` would be allowed. A rename does not check that."""
    if _is_own_file(found) or system.access(name, os.W_OK, dir_fd=directory, effective_ids=True):
        return True
    return not system.access(name, os.F_OK, dir_fd=directory, effective_ids=True)


def _is_untouched(now: os.stat_result, then: os.stat_result | None) -> bool:
    return then is not None and now.st_ctime_ns == then.st_ctime_ns and _same_permissions(now, then)


def _same_permissions(one: os.stat_result, other: os.stat_result) -> bool:
    return (
        one.st_mode == other.st_mode and one.st_uid == other.st_uid and one.st_gid == other.st_gid
    )
