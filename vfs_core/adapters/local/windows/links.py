"""Symbolic links and junctions, which are reparse points that hold another name.

A target is given with forward slashes. An absolute one has the form `//?/C:/folder`, which Windows
accepts too, and which starts with a slash as the rest of the library expects.
"""

from __future__ import annotations

import errno
import re
import stat
import struct
from contextlib import suppress

from vfs_core import paths
from vfs_core._support import nt
from vfs_core._support.host_paths import native
from vfs_core.adapters.local.windows import names, opening, renames, status
from vfs_core.errors import UnsupportedError

#: A `REPARSE_DATA_BUFFER`: tag and length, then where the real and the displayed names are.
_HEADER, _NAMES = struct.Struct("<IH2x"), struct.Struct("<4H")
_MOST_BYTES = 16 * 1024
_SYMLINK_FLAG_RELATIVE = 1
_ON_A_DRIVE = re.compile(r"//\?/[A-Za-z]:/")
#: What Windows needs to know of a link besides its target.
STYLES = FILE, DIRECTORY, JUNCTION = b"file", b"directory", b"junction"


def target_of(handle: int) -> str:
    """Return the target of an open link. Anything else is `EINVAL`."""
    if (tag := status.tag_of(handle)) not in (status.SYMLINK, status.JUNCTION):
        raise nt.error(errno.EINVAL)
    data = nt.control(handle, nt.FSCTL_GET_REPARSE_POINT, size=_MOST_BYTES)[_HEADER.size :]
    start, length, _, _ = _NAMES.unpack_from(data)
    is_relative = tag == status.SYMLINK and data[_NAMES.size] & _SYMLINK_FLAG_RELATIVE
    start += _NAMES.size + (4 if tag == status.SYMLINK else 0)
    target = nt.narrow(data[start : start + length]).replace("\\", "/")
    if is_relative:
        return target
    return "//?/" + (target[4:] if target.startswith("/??/") else "GLOBALROOT" + target)


def style_of(handle: int) -> bytes:
    if status.tag_of(handle) == status.JUNCTION:
        return JUNCTION
    return DIRECTORY if status.attributes_of(handle) & stat.FILE_ATTRIBUTE_DIRECTORY else FILE


def checked(raw: bytes) -> str:
    """Return a target as text, unless it would lead elsewhere on Windows than the views think."""
    target = names.decoded(raw)
    if "\\" in target or target[1:2] == ":":
        raise names.BadName("a link's target on Windows cannot hold '\\' or start with a drive")
    return target


def make(directory: int, name: bytes, target: str, style: bytes, *, replace: bool = False) -> None:
    """Make a link under a temporary name, so that `name` is never an empty file, and rename it."""
    names.checked(name)
    data = _reparse_data(target, style)
    temporary = paths.temporary_name().encode()
    options = 0 if style == FILE else nt.FILE_DIRECTORY_FILE
    nt.enable_symbolic_links()
    try:
        access = nt.FILE_WRITE_DATA | nt.FILE_WRITE_ATTRIBUTES
        with opening.new(directory, temporary, access, options, None) as handle:
            nt.control(handle, nt.FSCTL_SET_REPARSE_POINT, data)
            if not status.tag_of(handle):
                raise nt.error(errno.ENOSYS)
        nt.patiently(renames.rename)(directory, temporary, directory, name, replace=replace)
    except BaseException as error:
        for is_directory in (False, True):
            with suppress(OSError):
                renames.remove(directory, temporary, is_directory=is_directory)
        if isinstance(error, OSError) and error.errno == errno.ENOSYS:
            raise UnsupportedError("this disk cannot hold a symbolic link") from None
        if not (isinstance(error, OSError) and error.errno == errno.EPERM):
            raise
        if style == JUNCTION or not _ON_A_DRIVE.match(target):
            reason = "Windows makes a symbolic link only in Developer Mode or for an administrator"
            raise UnsupportedError(reason) from None
        # Anyone may make a junction.
        make(directory, name, target, JUNCTION, replace=replace)


def restyle(directory: int, name: bytes, style: bytes | None) -> None:
    """Make the link `name` one of this `style`, if that is a style and this user may."""
    with opening.entry(directory, name) as handle:
        target, present = target_of(handle), style_of(handle)
    if style in STYLES and style != present and (style != JUNCTION or target.startswith("//?/")):
        with suppress(UnsupportedError):
            make(directory, name, target, style, replace=True)


def _reparse_data(target: str, style: bytes) -> bytes:
    shown = real = target.replace("/", "\\")
    is_absolute = target.startswith("//")
    if is_absolute:
        real = native(shown)
        shown = re.sub(r"^UNC(?=\\)", r"\\", real[4:])
    one, two = nt.wide(real), nt.wide(shown)
    if len(one) + len(two) + 24 > _MOST_BYTES:
        raise names.BadName("the link's target is too long for this disk")
    body = _NAMES.pack(0, len(one), len(one) + 2, len(two))
    if style != JUNCTION:
        body += struct.pack("<I", 0 if is_absolute else _SYMLINK_FLAG_RELATIVE)
    body += one + bytes(2) + two + bytes(2)
    return _HEADER.pack(status.JUNCTION if style == JUNCTION else status.SYMLINK, len(body)) + body
