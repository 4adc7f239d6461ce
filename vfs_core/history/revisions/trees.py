"""Stored directories, and the differences between two of them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple, TypeAlias

from vfs_core import paths
from vfs_core.entries import Kind
from vfs_core.history.frames import damaged, parsing, require

MAX_ENTRIES = 5_000_000
#: A file is stored, checked and read in blocks of this size.
BLOCK_SIZE = 4 * 2**20

# Roles. One is hashed with each object, so that file content cannot pose as a tree or block list.
BLOCK, BLOCK_LIST, TREE = b"b", b"l", b"t"

_ROW = struct.Struct(">cHQ32s")
_NO_MODE = 0xFFFF
_LETTERS: dict[Kind, bytes] = {"file": b"f", "directory": b"d", "symlink": b"s"}
_KINDS = {letter: kind for kind, letter in _LETTERS.items()}


def digest_of(role: bytes, data: bytes) -> bytes:
    hasher = sha256(role)
    hasher.update(data)
    return hasher.digest()


class Node(NamedTuple):
    kind: Kind
    mode: int | None
    #: Bytes; for a directory, the number of entries anywhere below it.
    size: int
    digest: bytes

    def same_as(self, other: Node) -> bool:
        """Whether two nodes are equal, ignoring a directory's contents and any missing mode."""
        if self.kind != other.kind or (self.kind != "directory" and self.digest != other.digest):
            return False
        return self.mode == other.mode or self.mode is None or other.mode is None


#: A function that returns a directory's nodes by name.
Children: TypeAlias = Callable[[Node], Mapping[str, Node]]


class Difference(NamedTuple):
    path: str
    old: Node | None
    new: Node | None

    @property
    def is_change(self) -> bool:
        """Whether the path itself changed, and not just the contents of a directory."""
        return not (self.old and self.new and self.old.same_as(self.new))


def encode_row(name: str, kind: Kind, mode: int | None, size: int, digest: bytes) -> bytes:
    if mode is None or kind == "symlink":
        mode = _NO_MODE
    elif kind == "file":
        mode &= 0o777
    row = _ROW.pack(_LETTERS[kind], mode, size, digest)
    return row + name.encode("utf-8", "surrogateescape") + b"\0"


def decode(data: bytes, entries: int) -> dict[str, Node]:
    """Parse a directory. Reject unsafe names, or a total count other than `entries`."""
    nodes: dict[str, Node] = {}
    position = 0
    with parsing("a directory"):
        while position < len(data):
            letter, mode, size, digest = _ROW.unpack_from(data, position)
            end = data.index(b"\0", position + _ROW.size)
            name = paths.decode(data[position + _ROW.size : end])
            require(name not in ("", ".", "..") and "/" not in name and name not in nodes)
            require(not paths.is_reserved(name) and (mode <= 0o7777 or mode == _NO_MODE))
            nodes[name] = Node(_KINDS[letter], None if mode == _NO_MODE else mode, size, digest)
            entries -= 1 + size * (letter == b"d")
            position = end + 1
        require(entries == 0)
    return nodes


def differences(
    children: Children,
    old: Node | None,
    new: Node | None,
    within: str,
    skip: Callable[[str, bool], bool],
) -> Iterator[Difference]:
    """Yield each path at, below or above `within` whose nodes differ, parents first.

    Only directories that differ are read. `skip(path, is_directory)` leaves a path out with all
    that is below it.
    """
    waiting = [("", old, new)]
    while waiting:
        directory, old, new = waiting.pop()
        before = children(old) if old and old.kind == "directory" else {}
        after = children(new) if new and new.kind == "directory" else {}
        if paths.is_within(directory, within):
            names = [*before, *(name for name in after if name not in before)]
        else:
            names = [paths.relative(within, directory).partition("/")[0]]
        for name in names:
            old, new = before.get(name), after.get(name)
            if old == new:
                continue
            path = child_path(directory, name)
            kinds = {node.kind == "directory" for node in (old, new) if node}
            if any(skip(path, is_directory) for is_directory in kinds):
                continue
            yield Difference(path, old, new)
            if True in kinds and not (old and new and old.digest == new.digest):
                waiting.append((path, old, new))


def child_path(directory: str, name: str) -> str:
    path = paths.join(directory, name)
    if len(path) > paths.MAX_PATH_BYTES:
        raise damaged("a directory", "holds a path that is too long")
    return path
