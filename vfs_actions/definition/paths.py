"""Validating and normalising the paths that a model sends."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress

from vfs_actions.definition.errors import ActionError, quoted
from vfs_core import Entry, Filesystem, InvalidPathError, VFSError
from vfs_core._support.host_paths import has_drive, in_one_case, with_slashes
from vfs_core.errors import ABSENT
from vfs_core.paths import join, normalize

_ROLES = ("file", "dir", "source", "destination", "src", "dst", "target", "input", "output")
#: In a host's action, a plain `str` argument with one of these names is treated as a path.
PATH_NAMES = frozenset(
    ("path", "paths", "directory", "folder", "filename", "old_path", "new_path")
).union(f"{role}_{noun}" for role in _ROLES for noun in ("path", "paths"))

_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_ODD_NAME = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029\udc80-\udcff][^/]*|^~(?![^/])")
# Answers show an undecodable byte in a name as `\udcXX`, and a real backslash before `udc` as
# `\u005c`.
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f]|005c(?=udc))")
_MAX_LEVELS_RESPELLED = 64


class PathArguments:
    """Collects the paths among one call's arguments while they are validated."""

    __slots__ = ("_absolute_root", "_given", "_stored", "found")

    def __init__(self, absolute_root: str | None, stored: Mapping[str, str] | None = None) -> None:
        self._stored = stored or {}
        self._absolute_root = absolute_root
        self._given: list[str] = []
        #: The paths for the audit event: the arguments, and any that the action adds.
        self.found: list[str] = []

    def take(self, given: str) -> str:
        """Normalise a path argument, record it and return it."""
        path = relative_path(given, self._absolute_root)
        path = self._stored.get(path, path)
        self._given.append(path)
        self.found.append(path)
        return path

    def respelled(self, filesystems: Callable[[], list[Filesystem]]) -> PathArguments | None:
        """If a path is stored in another Unicode form, return a collector that gives that form."""
        if all(map(str.isascii, self._given)):
            return None
        stored = {}
        for path in (path for path in self._given if len(spellings(path)) > 1):
            found = [stored_spelling(fs, path) for fs in filesystems()]
            other = next((each for each in found if each != path), None)
            # A call that names both spellings means two names, as when it renames one to the other.
            if other is None or other in self._given:
                continue
            if not any(_exists(fs, path) for fs in filesystems()):
                stored[path] = other
        self.found[:] = [stored.get(path, path) for path in self.found]
        return PathArguments(self._absolute_root, stored) if stored else None

    def refuse_odd_new_names(self, exists: Callable[[str], bool]) -> None:
        """Raise if a path would create a name that is probably a mistake. Existing ones pass."""
        for path in dict.fromkeys(self._given):
            odd = list(_ODD_NAME.finditer(path))
            if odd and not exists(path[: odd[-1].end()]):
                raise ActionError(
                    "invalid_path",
                    f"Cannot use {quoted(path)}: a new name cannot be ~, or hold a backslash or"
                    " control character. Give a path from the root, separated with /.",
                )


def relative_path(path: str, absolute_root: str | None = None) -> str:
    """Normalise a model's path. `/` and `absolute_root` both mean the root."""
    if absolute_root is not None and has_drive(path):
        prefix, whole = with_slashes(absolute_root).rstrip("/") + "/", with_slashes(path) + "/"
        if in_one_case(whole[: len(prefix)]) == in_one_case(prefix):
            path = whole[len(prefix) : -1].lstrip("/")
    elif path[:1] == "/" and absolute_root is not None:
        prefix = absolute_root.rstrip("/") + "/"
        if (path + "/").startswith(prefix):
            path = path[len(prefix) :].lstrip("/")
    if path == "/":
        return ""
    if path[:1] == "/" or (path[1:2] == ":" and _WINDOWS_DRIVE.match(path)):
        suggestion = path.lstrip("/") if path[0] == "/" else path[3:].replace("\\", "/")
        raise ActionError(
            "invalid_path",
            f"Paths are relative to the root, not absolute. Try {quoted(suggestion)}.",
        )
    if "\\" in path:
        path = _ESCAPED_BYTE.sub(lambda escape: chr(int(escape[1], 16)), path)
    try:
        return normalize(path)
    except InvalidPathError as error:
        raise ActionError("invalid_path", f"Cannot use {quoted(path)}: {error.reason}.") from None


def spellings(name: str) -> list[str]:
    """Return `name`, and then the other names that a model would see as the same.

    A Mac stores `é` as two characters. An undecodable byte is shown as an escape, which a name may
    also hold as it is.
    """
    if name.isascii():
        return [name]
    forms = unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    return list(dict.fromkeys((name, *forms, name.encode("utf-8", "backslashreplace").decode())))


def stored_spelling(fs: Filesystem, path: str) -> str:
    """Return `path` with each name that is missing replaced by a spelling of it that exists."""
    if len(spellings(path)) == 1 or _exists(fs, path):
        return path
    reached = ""
    for name in path.split("/", _MAX_LEVELS_RESPELLED):
        choices = [join(reached, each) for each in spellings(name)]
        existing = (each for each in choices if len(choices) > 1 and _exists(fs, each))
        reached = next(existing, choices[0])
    return reached


def _exists(fs: Filesystem, path: str) -> bool:
    with suppress(VFSError):
        return bool(fs.stat(path, follow_links=False))
    return False


def with_last_slash(path: str, given: str) -> str:
    """Return `path` with a trailing `/` if `given` has one: the model means a directory."""
    return path + "/" if path and given.endswith("/") else path


def entry_at(fs: Filesystem, path: str, *, follow_links: bool = True) -> Entry | None:
    try:
        return fs.stat(path, follow_links=follow_links)
    except ABSENT:
        return None
