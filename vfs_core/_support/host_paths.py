"""Paths on this machine, spelled with forward slashes on every platform."""

from __future__ import annotations

import sys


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
