"""Virtual paths: relative, `/`-separated and otherwise literal. The root is `""`."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable, Iterator
from typing import TypeAlias

from vfs_core.errors import InvalidPathError

PathLike: TypeAlias = "str | os.PathLike[str]"

MAX_PATH_BYTES = 4096
STATE_DIRECTORY = ".vfs"
#: Where a history lies in the store that was given as `history=`.
SEPARATE_STATE_DIRECTORY = "vfs-history"
#: Where a history on disk lies, within its state directory.
HISTORY_HOME = ".git/vfs/history"
_TEMPORARY_PREFIX = ".vfs-"
_TEMPORARY_SUFFIX = ".tmp"
_TEMPORARY_LENGTH = len(_TEMPORARY_PREFIX) + 24 + len(_TEMPORARY_SUFFIX)


def normalize(path: PathLike) -> str:
    """Return the canonical form of `path`, with `.`, `..` and extra slashes resolved.

    The root is `""`. Everything else is literal, including backslashes and `%20`.

    Raises:
        InvalidPathError: The path is absolute, climbs above the root, is over 4,096 bytes, or has
            a NUL, invalid Unicode or a reserved name such as `.vfs`.

    Example:
        >>> normalize_path("./a//b/../c/")
        'a/c'
    """
    if type(path) is not str:
        path = _as_text(path)
    if (
        0 < len(path) <= MAX_PATH_BYTES
        and path.isascii()
        and path[0] not in "./"
        and path[-1] != "/"
        and "/." not in path
        and "//" not in path
        and "\0" not in path
    ):
        return path
    return _normalize_unusual(path)


def _as_text(path: object) -> str:
    if isinstance(path, os.PathLike):
        path = path.as_posix() if hasattr(path, "as_posix") else os.fspath(path)
    if not isinstance(path, str):
        raise InvalidPathError(f"a path must be a str or a PurePath, not {type(path).__name__}")
    return str.__str__(path)


def _normalize_unusual(path: str) -> str:
    try:
        encoded = encode(path[: MAX_PATH_BYTES + 1])
    except UnicodeEncodeError:
        raise InvalidPathError("the path is not valid Unicode", path=path) from None
    require_length(path[: MAX_PATH_BYTES + 1])
    if "\0" in path:
        raise InvalidPathError("the path holds a NUL character", path=path)
    if path.startswith("/"):
        raise InvalidPathError("the path must be relative to the root", path=path)
    names: list[str] = []
    # The round trip turns surrogate escapes that form valid UTF-8 into the characters that they
    # encode. Otherwise two different strings could name one file.
    for name in decode(encoded).split("/"):
        if name == "..":
            if not names:
                raise InvalidPathError("the path climbs above the root", path=path)
            names.pop()
        elif is_reserved(name):
            raise InvalidPathError(f"the name {name!r} is reserved", path=path)
        elif name not in ("", "."):
            names.append(name)
    return "/".join(names)


def require_length(path: str) -> None:
    # A character is at most four bytes, so a short path need not be encoded to be measured.
    if len(path) > MAX_PATH_BYTES // 4 and len(encode(path)) > MAX_PATH_BYTES:
        raise InvalidPathError(f"the path is over {MAX_PATH_BYTES:,} bytes", path=path)


def encode(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def is_reserved(name: str) -> bool:
    """Whether the library reserves this name: `.vfs` or a temporary file's, in any letter case."""
    if name[:1] != ".":
        return False
    folded = name.casefold()
    return folded == STATE_DIRECTORY or is_temporary(folded)


def is_temporary(name: str) -> bool:
    return (
        len(name) == _TEMPORARY_LENGTH
        and name.startswith(_TEMPORARY_PREFIX)
        and name.endswith(_TEMPORARY_SUFFIX)
    )


def temporary_name() -> str:
    return _TEMPORARY_PREFIX + os.urandom(12).hex() + _TEMPORARY_SUFFIX


def join(directory: str, path: str) -> str:
    return f"{directory}/{path}" if directory and path else directory or path


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def ancestors(path: str) -> Iterator[str]:
    """Yield the directories above `path`, nearest first, without the root."""
    while path := parent(path):
        yield path


def all_ancestors(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while (path := parent(path)) and path not in found:
            found.add(path)
    return found


def is_within(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or lies below it."""
    return not directory or path == directory or path.startswith(directory + "/")


def is_within_any(path: str, tops: Container[str]) -> bool:
    """Whether `path` is at or below one of `tops`."""
    return "" in tops or path in tops or any(above in tops for above in ancestors(path))


def relative(path: str, directory: str) -> str:
    """Return `path` relative to `directory`, which it must be within."""
    return path[len(directory) + 1 :] if directory else path


def rebase(path: str, old: str, new: str) -> str:
    """Return where `path` would be if the directory `old` were moved to `new`."""
    return join(new, relative(path, old))
