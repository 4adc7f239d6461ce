"""Renaming and deleting, which on Windows depend on who else has the file open.

NTFS can replace or delete an open file, as POSIX does, if each program that has it open allows
that. Other disks cannot. Either way the refusal is `InUse`, and is not retried here: the program
may be changing the file, so the caller has to check its conditions again.
"""

from __future__ import annotations

import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vfs_core import paths
from vfs_core._support import nt
from vfs_core.adapters.local.windows import names, opening, status

_RENAME_REPLACE, _RENAME_POSIX, _RENAME_IGNORE_READONLY = 0x1, 0x2, 0x40
#: `DELETE`, `POSIX_SEMANTICS`, `FORCE_IMAGE_SECTION_CHECK` and `IGNORE_READONLY_ATTRIBUTE`.
_DELETE_NOW = struct.pack("<I", 0x1 | 0x2 | 0x4 | 0x10)
_READ_ONLY = stat.FILE_ATTRIBUTE_READONLY


def replaces_open_files(handle: int) -> bool:
    return nt.volume_has(handle, nt.FILE_SUPPORTS_POSIX_UNLINK_RENAME)


def rename(source_dir: int, source: bytes, directory: int, raw: bytes, *, replace: bool) -> None:
    name = names.checked(raw)
    with opening.entry(source_dir, source, nt.DELETE) as moved:
        present = names.stored(directory, name)
        if present is None:
            # Without leave to replace, it cannot hit an alias that has appeared since.
            _rename_to_new(moved, directory, name, replace)
        elif not names.is_same(name, present):
            raise names.taken()
        elif not replace:
            raise nt.error(errno.EEXIST)
        elif status.identity(source_dir) == status.identity(directory) and present == names.stored(
            directory, names.decoded(source)
        ):
            _change_case(moved, directory, present, name)
        else:
            _replace(moved, directory, present)


def _rename_to_new(moved: int, directory: int, name: str, may_replace: bool) -> None:
    try:
        _set_name(moved, nt.RENAME, 0, directory, name)
    except FileExistsError:
        if may_replace:
            raise nt.InUse.error() from None
        raise


def _change_case(moved: int, directory: int, present: str, name: str) -> None:
    _rename_to_new(moved, directory, name, True)
    if names.stored(directory, name) == present != name:
        # Some disks take that for a rename to the same name, and do nothing.
        with _set_aside(moved, directory, present):
            _set_name(moved, nt.RENAME, 0, directory, name)


@contextmanager
def _set_aside(handle: int, directory: int, name: str) -> Iterator[str]:
    """Give an entry another name, which a crash would leave in sight. Undo that on failure."""
    aside = f"moving-{os.urandom(6).hex()}"
    _set_name(handle, nt.RENAME, 0, directory, aside)
    try:
        yield aside
    except BaseException:
        _set_name(handle, nt.RENAME, 0, directory, name)
        raise


def _replace(moved: int, directory: int, name: str) -> None:
    """Replace `name`, which is spelled as it is on the disk so that it keeps its letter case."""
    try:
        # This is also where a program that has not allowed it is noticed.
        with opening.entry(directory, name, nt.DELETE) as target:
            attributes = status.attributes_of(target)
            is_directory, was_directory = _is_directory(moved), _is_directory(target)
    except FileNotFoundError:
        raise nt.InUse.error() from None  # It is about to go, once its last handle closes.
    if is_directory != was_directory:
        raise nt.error(errno.EISDIR if was_directory else errno.ENOTDIR)
    if (attributes | status.attributes_of(moved)) & stat.FILE_ATTRIBUTE_DIRECTORY:
        _replace_in_two_steps(moved, directory, name)
        return
    if replaces_open_files(directory):
        flags = _RENAME_REPLACE | _RENAME_POSIX | _RENAME_IGNORE_READONLY
        with _unless_unsupported():
            _set_name(moved, nt.RENAME_EX, flags, directory, name)
            return
    with _writable(directory, name, attributes):
        _set_name(moved, nt.RENAME, _RENAME_REPLACE, directory, name)


def _replace_in_two_steps(moved: int, directory: int, name: str) -> None:
    """A link to a directory is a directory to Windows, which never replaces one by a rename."""
    with (
        opening.entry(directory, name, nt.DELETE) as target,
        _set_aside(target, directory, name) as aside,
    ):
        _set_name(moved, nt.RENAME, 0, directory, name)
    with suppress(OSError):
        remove(directory, aside, is_directory=False)


def _set_name(moved: int, kind: int, flags: int, directory: int, name: str) -> None:
    def set_to(above: int, raw: bytes) -> None:
        nt.set_information(moved, kind, struct.pack("IPI", flags, above, len(raw)) + raw + bytes(4))

    try:
        with _unless_unsupported():
            set_to(directory, nt.wide(name))
            return
        if kind == nt.RENAME_EX:
            raise nt.error(errno.ENOSYS)
        # A network share may refuse a name that is relative to a handle.
        set_to(0, nt.wide(nt.path_of(directory).rstrip("\\") + "\\" + name))
    except PermissionError:
        # Windows also says "access denied" when the target, or a file in a moved tree, is open.
        right = nt.FILE_APPEND_DATA if _is_directory(moved) else nt.FILE_WRITE_DATA
        nt.close(
            nt.create(directory, "", right, nt.FILE_DIRECTORY_FILE | nt.FILE_OPEN_REPARSE_POINT)
        )
        raise nt.InUse.error() from None


def remove(directory: int, raw: bytes | str, *, is_directory: bool) -> None:
    """Delete an empty directory, or else a file or a link of any kind."""
    is_posix = replaces_open_files(directory)
    # Elsewhere an open file keeps its name until it is closed, so wait until nobody has it open.
    is_shared = is_posix or paths.is_temporary(names.decoded(raw))
    share = nt.FILE_SHARE_ALL if is_shared else nt.FILE_SHARE_DELETE
    try:
        handle = opening.entry(directory, raw, nt.DELETE, share=share)
    except nt.InUse:
        if is_directory:
            _require_empty(directory, raw)
        raise
    with handle:
        if _is_directory(handle) != is_directory:
            raise nt.error(errno.ENOTDIR if is_directory else errno.EISDIR)
        try:
            if is_posix:
                with _unless_unsupported():
                    nt.set_information(handle, nt.DISPOSITION_EX, _DELETE_NOW)
                    return
            with _writable(directory, raw, status.attributes_of(handle)):
                nt.set_information(handle, nt.DISPOSITION, b"\1")
        except PermissionError as error:
            # The right to delete was granted, so this is a running program or a mapped file.
            raise nt.InUse.error() if error.errno == errno.EPERM else error from None


def _require_empty(directory: int, raw: bytes | str) -> None:
    with opening.contents(directory, raw, 0, nt.FILE_DIRECTORY_FILE) as inner:
        if {*map(names.name_in, nt.query_directory(inner))} - {".", ".."}:
            raise nt.error(errno.ENOTEMPTY)


def _is_directory(handle: int) -> bool:
    return status.kind_of(status.attributes_of(handle), status.tag_of(handle)) == stat.S_IFDIR


@contextmanager
def _writable(directory: int, name: bytes | str, attributes: int) -> Iterator[None]:
    """Take the read-only attribute off for a block that removes the file. Restore it on failure."""

    def set_read_only(wanted: int) -> None:
        if attributes & _READ_ONLY:
            with opening.entry(directory, name) as handle:
                status.set_attributes(handle, _READ_ONLY, wanted)

    set_read_only(0)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            set_read_only(_READ_ONLY)
        raise


@contextmanager
def _unless_unsupported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
