"""The extended attributes that are kept: ACLs and `user.*`. They are on Linux and Windows."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from vfs_core.adapters.local.descriptors import open_in
from vfs_core.adapters.local.platforms import system
from vfs_core.adapters.local.root import READING, RETRIES, TRAVERSAL, Root, kept_changing, split
from vfs_core.entries import Extras
from vfs_core.metadata import HEADER, META, is_one_line, only

if sys.platform == "win32":
    from vfs_core.adapters.local.windows import xattrs as windows

ACL = "system.posix_acl_access"
DEFAULT_ACL = "system.posix_acl_default"
USER = "user."
#: The prefix of a file's content type, metadata and headers, which go when its content is replaced.
OURS = "user.vfs."
_CONTENT_TYPE = "content-type"

_UNSUPPORTED = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}
_REFUSED = {*_UNSUPPORTED, errno.EPERM, errno.EACCES, errno.EINVAL, errno.E2BIG, errno.ERANGE}
#: The free space above which `ENOSPC` means a value too large for the disk's format.
_ROOM_BYTES = 2**20


def names(file: int | bytes) -> Sequence[str]:
    """Return the names of the kept attributes of a descriptor, or of a path's last name."""
    if sys.platform != "linux":
        return ()
    try:
        found = os.listxattr(file, follow_symlinks=isinstance(file, int))
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return ()
    return found and [key for key in found if key in (ACL, DEFAULT_ACL) or key.startswith(USER)]


def read(file: int | bytes) -> dict[str, bytes]:
    """Return the attributes in `names(file)`, without any `user.*` that may not be read."""
    if sys.platform == "win32":
        assert isinstance(file, int)
        return windows.read(file)
    values = {}
    if sys.platform == "linux":
        for key in names(file):
            try:
                values[key] = os.getxattr(file, key, follow_symlinks=isinstance(file, int))
            except OSError as error:
                if not (key.startswith(USER) and error.errno in (errno.EACCES, errno.ENODATA)):
                    raise
    return values


def read_in(directory: int, name: bytes) -> dict[str, bytes]:
    """As `read`, for a name in an open directory. An ACL that cannot be read is given as `b""`."""
    if sys.platform == "win32":
        return windows.read_in(directory, name)
    if sys.platform != "linux":
        return {}
    # Going through /proc needs no permission to read the file, and does not open it.
    with suppress(OSError):
        return read(b"/proc/self/fd/%d/%b" % (directory, name))
    try:
        with open_in(directory, name, READING | system.O_NOFOLLOW) as descriptor:
            return read(descriptor)
    except (PermissionError, FileNotFoundError):
        return {ACL: b""}
    except OSError as error:
        if error.errno not in (errno.ELOOP, errno.ENODATA):
            raise
        return {ACL: b""}


def look_up(root: Root, path: str) -> tuple[os.stat_result, Mapping[str, bytes]]:
    """Return the status and the attributes of `path`, both of one inode."""
    parent, name = split(path)
    name = name or b"."
    with root.open(parent, TRAVERSAL) as directory:
        for _ in range(RETRIES):
            status = system.lstat(name, dir_fd=directory)
            if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                is_styled = sys.platform == "win32" and stat.S_ISLNK(status.st_mode)
                return status, read_in(directory, name) if is_styled else {}
            values = read_in(directory, name)
            # One file's mode with another's ACL could be wider than either.
            after = system.lstat(name, dir_fd=directory)
            if after.st_ino == status.st_ino and after.st_mode == status.st_mode:
                return after, values
    raise kept_changing()


def for_metadata(content_type: str | None, extras: Extras) -> dict[str, bytes]:
    """Return the attributes that store `content_type`, and the metadata and headers in `extras`."""
    texts = [*only(extras), *([(_CONTENT_TYPE, content_type)] if content_type else ())]
    return {OURS + name: text.encode() for name, text in texts if is_one_line(name + text)}


def take_metadata(values: Mapping[str, bytes]) -> tuple[str | None, Extras, dict[str, bytes]]:
    """Split `values` into the content type, the extras for metadata and headers, and the rest."""
    texts, rest = {}, {}
    for key, value in values.items():
        name, text = key.removeprefix(OURS), value.decode(errors="surrogateescape")
        is_ours = name.startswith((META, HEADER)) or (name == _CONTENT_TYPE and text.isascii())
        # Any program can set an attribute, and a service will send this text as a header.
        if is_ours and text and is_one_line(name + text):
            texts[name] = text
        else:
            rest[key] = value
    return texts.pop(_CONTENT_TYPE, None), tuple(sorted(texts.items())), rest


def put(descriptor: int, key: str, value: bytes) -> bool:
    """Set one attribute. Return `False` if this disk or this user cannot."""
    if sys.platform == "win32":
        return windows.put(descriptor, key, value)
    if sys.platform != "linux":
        return False
    try:
        os.setxattr(descriptor, key, value)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            disk = os.fstatvfs(descriptor)
            if disk.f_bavail * disk.f_frsize < _ROOM_BYTES:
                raise
        elif error.errno not in _REFUSED:
            raise
        return False
    return True


def set_on_link(directory: int, name: bytes, values: Mapping[str, bytes]) -> None:
    """Give a link the attributes that `look_up` found on one. Only on Windows are there any."""
    if sys.platform == "win32":
        windows.set_on_link(directory, name, values)


def remove(descriptor: int, key: str) -> bool:
    """Remove one attribute. Return `False` if this disk or this user cannot."""
    if sys.platform == "win32":
        return windows.remove(descriptor, key)
    if sys.platform == "linux":
        try:
            os.removexattr(descriptor, key)
        except OSError as error:
            if error.errno not in (*_REFUSED, errno.ENODATA):
                raise
            return error.errno == errno.ENODATA
    return True
