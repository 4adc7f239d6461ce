"""What git refuses to hold. A commit with any of it would fail `git fsck --strict`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from vfs_core import paths
from vfs_core.entries import Kind
from vfs_core.errors import InvalidPathError, LimitError, UnsupportedError

BRANCHES, TAGS = "refs/heads/", "refs/tags/"

_MOST_NAME_BYTES = 255
_MOST_DEPTH = 256
_MOST_ATTRIBUTES_LINE, _MOST_ATTRIBUTES_BYTES = 2047, 100 * 2**20

#: A short ASCII path with no name that could be one of git's, or of ours.
_is_ordinary = re.compile(r"(?!\.|.*/\.)[ -\[\]-}]{1,255}").fullmatch
#: The characters that macOS leaves out when it compares names.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
#: Git's own files, with the stem of the hashed short name that Windows gives to each.
_HASHED = {
    ".gitmodules": "gi7eba",
    ".gitattributes": "gi7d29",
    ".gitignore": "gi250a",
    ".mailmap": "maba30",
}


def _meanings(name: str) -> set[str]:
    """Return which of git's own names `name` stands for on Linux, macOS or Windows."""
    found: set[str] = set()
    if name.isascii() and name[:1] != "." and "~" not in name and "\\" not in name:
        return found
    # Windows takes `\` for `/` and `:` for the start of a stream, and drops dots and spaces.
    for part in _INVISIBLE.sub("", name).lower().split("\\"):
        # Git stops reading a name at the first thing in it that is not a valid character.
        part = re.split("[:\ud800-\udfff\ufffe\uffff]", part)[0].rstrip(". ")
        if part in (".git", "git~1"):
            found.add(".git")
        short = re.fullmatch("(.{0,6})~[1-9][0-9]*", part) if len(part) == 8 else None
        for own, hashed in _HASHED.items():
            is_short = short and (hashed.startswith(short[1]) or short[1] == own[1:7])
            if part == own or is_short:
                found.add(own)
    return found


def is_safe(name: str) -> bool:
    """Whether a name in someone else's commit may be shown, and so be copied to a disk."""
    is_plain = name not in ("", ".", "..") and "/" not in name and not paths.is_reserved(name)
    return is_plain and ".git" not in _meanings(name)


def require_storable(path: str, kind: Kind) -> None:
    if kind != "other" and _is_ordinary(path):
        return
    names = path.split("/")
    if len(names) > _MOST_DEPTH:
        raise InvalidPathError(f"a path in git has at most {_MOST_DEPTH} names", path=path)
    if kind == "other":
        raise UnsupportedError("a submodule can be changed only with git", path=path)
    for depth, name in enumerate(names, 1):
        if len(paths.encode(name)) > _MOST_NAME_BYTES:
            raise InvalidPathError(f"a name is over {_MOST_NAME_BYTES} bytes", path=path)
        if paths.is_reserved(name):
            reason = "a branch cannot hold a history; open it without a View, or pass history="
            raise UnsupportedError(reason, path=path)
        if not (meanings := _meanings(name)):
            continue
        if ".git" in meanings:
            raise InvalidPathError("git forbids the name '.git' in any spelling", path=path)
        if ".gitmodules" in meanings:
            raise UnsupportedError("'.gitmodules' can be changed only with git", path=path)
        is_directory = depth < len(names) or kind == "directory"
        if ".gitattributes" in meanings if is_directory else kind == "symlink":
            raise InvalidPathError(f"git needs {min(meanings)!r} to be a file", path=path)


def checked_content(path: str, chunks: Iterable[bytes]) -> Iterable[bytes]:
    """Return `chunks`, which raise if they make a `.gitattributes` that is too large for git."""

    def checking() -> Iterator[bytes]:
        size, line = 0, b""
        for chunk in chunks:
            size += len(chunk)
            *_, line = lines = (line + chunk).split(b"\n")
            if size > _MOST_ATTRIBUTES_BYTES or max(map(len, lines)) > _MOST_ATTRIBUTES_LINE:
                reason = "git takes up to 100 MiB of attributes, in lines of up to 2,047 bytes"
                raise LimitError(reason, path=path)
            yield chunk

    return checking() if ".gitattributes" in _meanings(paths.name_of(path)) else chunks
