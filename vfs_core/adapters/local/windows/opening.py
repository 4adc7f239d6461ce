"""Opening one name in an open directory, never through a link and never by an alias."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from vfs_core._support import nt
from vfs_core._support.host_paths import native
from vfs_core.adapters.local.windows import acl, names, status

#: `RECALL_ON_DATA_ACCESS` and `RECALL_ON_OPEN`. Most programs are not shown a cloud file's tag.
_IS_ELSEWHERE = 0x400000 | 0x40000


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
        attributes = status.attributes_of(handle)
        tag = status.tag_of(handle) if attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT else 0
    except BaseException:
        nt.close(handle)
        raise
    if not (tag or attributes & _IS_ELSEWHERE):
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


def mode_to_replace(directory: int, name: bytes) -> acl.Exactly | None:
    """Return the mode that gives a new file the very access control list of `name`, if it can."""
    with suppress(PermissionError, FileNotFoundError):
        # A file that this user cannot delete must not get a temporary one that cannot be either.
        with suppress(nt.InUse):
            nt.close(entry(directory, name, nt.DELETE))
        with entry(directory, name) as handle:
            if nt.volume_has(handle, nt.FILE_PERSISTENT_ACLS):
                return acl.Exactly(nt.query_security(handle))
    return None
