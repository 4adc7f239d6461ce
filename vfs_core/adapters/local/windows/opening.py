"""Opening one name in an open directory, never through a link and never by an alias."""

from __future__ import annotations

import errno
import os
import stat

from vfs_core._support import nt
from vfs_core._support.host_paths import native
from vfs_core.adapters.local.windows import names, status


def entry(
    directory: int | None,
    raw: bytes | str,
    access: int = 0,
    options: int = 0,
    share: int = nt.FILE_SHARE_ALL,
) -> nt.Handle:
    """Open an entry itself, even if it is a link. Without `directory`, `raw` is a host path.

    An 8.3 alias counts as missing. The views above know a file only by its long name, so the alias
    would get past them, and an error of its own would show that a hidden file exists.
    """
    options |= nt.FILE_OPEN_REPARSE_POINT
    if directory is None:
        return _open(None, native(os.fsdecode(raw)), access, options, share)
    if raw == b".":
        return _open(directory, "", access, options, share)
    name = names.checked(raw)
    if names.may_be_short(name):
        _require_long(directory, name)
    handle = _open(directory, name, access, options, share)
    try:
        if names.may_be_short(name, handle):
            _require_long(directory, name)
    except BaseException:
        nt.close(handle)
        raise
    return handle


def _open(directory: int | None, name: str, access: int, options: int, share: int) -> nt.Handle:
    try:
        return nt.create(directory, name, access | nt.READ_CONTROL, options, share=share)
    except PermissionError:
        return nt.create(directory, name, access, options, share=share)


def _require_long(directory: int, name: str) -> None:
    if not names.is_same(name, names.stored(directory, name)):
        raise nt.error(errno.ENOENT)


@nt.patiently
def contents(directory: int | None, raw: bytes | str, access: int, options: int) -> nt.Handle:
    """Open a file or directory to use what is in it. A link is `ELOOP`, as with `O_NOFOLLOW`."""
    handle = entry(directory, raw, access, options)
    try:
        tag = status.tag_of(handle)
    except BaseException:
        nt.close(handle)
        raise
    if not tag:
        return handle
    with handle:
        kind = status.kind_of(stat.FILE_ATTRIBUTE_REPARSE_POINT, tag)
        if kind != stat.S_IFREG:
            is_directory = options & nt.FILE_DIRECTORY_FILE
            other = errno.ENOTDIR if is_directory else errno.ENXIO
            raise nt.error(errno.ELOOP if kind == stat.S_IFLNK else other)
        # A driver supplies the data, as for OneDrive, and only to an open that lets it take part.
        return _open(handle, "", access, options, nt.FILE_SHARE_ALL)


def new(
    directory: int, raw: bytes | str, access: int, options: int, security: bytes | None
) -> nt.Handle:
    """Create a file or directory, or raise `FileExistsError`."""
    name = names.checked(raw)
    options |= nt.FILE_OPEN_REPARSE_POINT
    access |= nt.READ_CONTROL
    try:
        return nt.create(directory, name, access, options, nt.FILE_CREATE, security=security)
    except FileExistsError:
        if not names.is_same(name, names.stored(directory, name) or name):
            raise names.taken() from None
        raise
