"""Paths on this machine, which on Windows have drives, backslashes and no letter case."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress

from vfs_core.errors import ConfigError

URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)(?:://|::(?=.*://))(.*)", re.DOTALL)
_EXTENDED = "\\\\?\\"


def with_slashes(path: str) -> str:
    r"""Return `path` with `/` between its names, and on Windows without a `\\?\` in front."""
    if sys.platform != "win32":
        return path
    path = path.replace("\\", "/")
    return "/" + path[7:] if path.startswith("//?/UNC/") else path.removeprefix("//?/")


def in_one_case(path: str) -> str:
    """Return a form of `path`, of the same length, that its other spellings on Windows share."""
    if sys.platform != "win32":
        return path
    return "".join(each if len(upper := each.upper()) > 1 else upper for each in path)


def has_drive(path: str) -> bool:
    """Whether this is Windows, and `path` starts at the top of a drive or names a share."""
    return sys.platform == "win32" and (path[1:3] in (":/", ":\\") or path[:2] in ("//", "\\\\"))


def folder_in_url(rest: str) -> str:
    """Return the folder that a file URL names, given the text after `file://`."""
    from urllib.parse import unquote

    host, slash, path = rest.partition("/")
    if host in ("", "localhost"):
        folder = unquote(slash + path, errors="surrogateescape")
        return folder[1:] if has_drive(folder[1:]) else folder
    if host in (".", "..") or has_drive(rest):
        return unquote(rest, errors="surrogateescape")
    raise ConfigError("a file URL takes three slashes, as in file:///srv/data")


def split_top(path: str) -> tuple[str, str]:
    """Split an absolute path into its top directory, such as `/` or `C:/`, and the rest."""
    drive, rest = os.path.splitdrive(with_slashes(path))
    return drive + "/", rest


def extended(path: str) -> str:
    r"""Return an absolute Windows path in the `\\?\` form, which may exceed 260 characters."""
    path = path.replace("/", "\\")
    if path.startswith((_EXTENDED, "\\\\.\\")):
        return _EXTENDED + path[4:]
    return _EXTENDED + ("UNC" + path[1:] if path.startswith("\\\\") else path)


def native(path: str) -> str:
    """Return an absolute Windows path in the form that the native API takes."""
    return "\\??\\" + extended(path)[4:]


def is_link(path: str) -> bool:
    """Whether `path` is a symbolic link or a junction."""
    if sys.platform == "win32":
        with suppress(OSError):
            name_surrogate = 0x20000000
            return bool(os.lstat(extended(path)).st_reparse_tag & name_surrogate)
    return os.path.islink(path)


def is_own(path: str) -> bool:
    """Whether the absolute `path` exists and this user owns it."""
    with suppress(OSError):
        if sys.platform == "win32":
            from vfs_core._support import nt

            with nt.create(None, native(path), nt.READ_CONTROL) as handle:
                ours = None, nt.current_user(), nt.current_user(as_owner=True)
                return nt.owner_of(handle) in ours
        else:
            return os.lstat(path).st_uid == os.geteuid()
    return False
