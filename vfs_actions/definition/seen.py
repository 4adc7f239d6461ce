"""What a model has seen of a file: which version, which content and which lines."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeAlias

from vfs_core import Filesystem, VFSError

#: Sorted, disjoint, half-open ranges of line numbers.
Lines: TypeAlias = tuple[tuple[int, int], ...]
END = sys.maxsize
ALL_LINES: Lines = ((1, END),)

#: A larger file is not read just to hash it, so any new version of it counts as a change.
_MAX_BYTES_HASHED = 4 << 20
_MAX_RANGES = 64


class Seen(str):
    """A version that the model has seen. `digest` and `lines` are lost if it is stored as a `str`.

    Without `digest`, a mere `touch` counts as a change. Without `lines`, all count as read.
    """

    #: The size and hash of the content, if known.
    digest = ""
    lines: Lines = ALL_LINES

    @staticmethod
    def of(version: str, digest: str = "", lines: Iterable[Iterable[int]] = ALL_LINES) -> Seen:
        seen = Seen(version)
        seen.digest, seen.lines = digest, ALL_LINES if lines is ALL_LINES else _merged(lines)
        return seen

    def at(self, version: str) -> Seen:
        """Return this note for another version with the same content."""
        return Seen.of(version, self.digest, self.lines)

    def current_version(self, fs: Filesystem, path: str) -> str:
        """Return the file's version if it still has the content that was seen, or else this one."""
        with suppress(VFSError):
            if self.digest and (entry := fs.stat(path)).version != self:
                is_same_size = self.digest.startswith(f"{entry.size}:")
                if is_same_size and self.digest == digest_of(
                    fs.read(path, if_version=entry.version)
                ):
                    return entry.version
        return str(self)


def as_seen(version: str) -> Seen:
    return version if isinstance(version, Seen) else Seen(version)


def digest_of(content: bytes) -> str:
    return f"{len(content)}:{hashlib.sha256(content).hexdigest()[:32]}"


def digest_if_cheap(fs: Filesystem, path: str, version: str, size: int) -> str:
    """Return the digest of one version of a file, or `""` if it is large, remote or has changed."""
    if size <= _MAX_BYTES_HASHED and not fs.supports("remote"):
        with suppress(VFSError):
            return digest_of(fs.read(path, if_version=version))
    return ""


def unread(lines: Lines, total: int) -> int:
    """Count those of a file's `total` lines that are not among `lines`."""
    return total - sum(max(min(stop, total + 1) - start, 0) for start, stop in lines)


def shifted(lines: Lines, first: int, added: int) -> Lines:
    """Renumber `lines` after the model has added lines at line `first`, or removed some there."""

    def moved(line: int) -> int:
        return line if line <= first or line == END else max(line + added, first)

    return (*((moved(start), moved(stop)) for start, stop in lines), (first, first + added))


def _merged(lines: Iterable[Iterable[int]]) -> Lines:
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(map(tuple, lines)):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], stop)
        elif start < stop:
            merged.append((start, stop))
    return tuple(merged[:_MAX_RANGES])
