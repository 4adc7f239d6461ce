"""Packs: files of objects, compressed a group at a time, whose header lists what they hold."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from vfs_core.adapter import Adapter
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, IsDirectoryError
from vfs_core.history import frames
from vfs_core.history.frames import (
    BODY_OFFSET,
    FAST,
    compress,
    damaged,
    decompress,
    natural,
    parsing,
)

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

#: An index knows an object by this many bytes of its digest. A read checks all of them.
KEY_SIZE = 20
#: A pack is written once it holds this many bytes, before compression.
PACK_SIZE = 16 * 2**20
#: Objects are compressed together in groups of about this size, as each alone compresses badly.
_GROUP_SIZE = 2**20
_FIRST_READ = 2**18
_LISTED = struct.Struct(f">{KEY_SIZE}scI")


class Place(NamedTuple):
    """Where an object is: in which file, in which group's bytes there, and where in that group."""

    file: str
    group_offset: int
    #: 0 in format 1, where `offset` is from the start of the file and nothing is compressed.
    group_length: int
    offset: int
    length: int
    role: bytes


class PackBuilder:
    """Collects objects for one pack, and compresses full groups on other threads meanwhile."""

    def __init__(self, level: int = FAST) -> None:
        #: The role of each object, by its key.
        self.keys: dict[bytes, bytes] = {}
        self.size = 0
        self._level = level
        self._groups: list[tuple[Future[bytes], bytes]] = []
        self._parts: list[bytes] = []
        self._listed: list[bytes] = []
        self._group_start = 0
        self._pool: ThreadPoolExecutor | None = None

    def add(self, digest: bytes, role: bytes, data: bytes) -> None:
        self.keys[key := digest[:KEY_SIZE]] = role
        self._listed.append(_LISTED.pack(key, role, len(data)))
        self._parts.append(data)
        self.size += len(data)
        if self.size - self._group_start >= _GROUP_SIZE:
            self._end_group()

    def _end_group(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._pool = self._pool or ThreadPoolExecutor(2, thread_name_prefix="vfs")
        compressing = self._pool.submit(compress, b"".join(self._parts), self._level)
        self._groups.append((compressing, b"".join(self._listed)))
        self._parts, self._listed, self._group_start = [], [], self.size

    def build(self, header: dict[str, Any]) -> bytes:
        """Return the pack's bytes, and add the list of its objects to `header`."""
        # A group of empty objects would compress to nothing, which is how format 1 is marked.
        last = compress(b"".join(self._parts) or b"\0", self._level) if self._parts else None
        groups = [(compressing.result(), listed) for compressing, listed in self._groups]
        groups += [] if last is None else [(last, b"".join(self._listed))]
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None
        header["groups"] = [[len(data), listed.hex()] for data, listed in groups]
        return frames.frame(header, *(data for data, _ in groups))


def places_in(file: str, header: dict[str, Any]) -> Iterator[tuple[bytes, Place]]:
    """Yield the key and the place of each object that a pack's `header` lists."""
    start = BODY_OFFSET
    with parsing(file):
        for length, listed in header.get("groups", ()):
            offset = 0
            for key, role, size in _LISTED.iter_unpack(bytes.fromhex(listed)):
                yield key, Place(file, start, natural(length), offset, size, role)
                offset += size
            start += length


class PackReader:
    """Reads objects by their places, and keeps the groups that it has read last."""

    def __init__(self, state: Adapter) -> None:
        self._state = state
        self._group = lru_cache(16)(self._read_group)
        self._small_files: dict[str, bytes] = {}

    def header(self, file: str) -> tuple[Entry, dict[str, Any]] | None:
        """Return the entry and the header of a pack, or `None` if it is missing."""
        try:
            entry, start = self._state.read(file, 0, _FIRST_READ)
            if len(start) == entry.size:
                if len(self._small_files) < 64:
                    self._small_files[file] = start
                return entry, frames.unframe(start, file).header
            version, offset = frames.header_offset(start, file)
            return entry, frames.parse_header(version, self._state.read(file, offset)[1], file)
        except (*ABSENT, IsDirectoryError):
            return None

    def read(self, place: Place) -> bytes | None:
        """Return the object's bytes, unchecked, or `None` if its pack is missing."""
        file, start, length, offset, size, _ = place
        try:
            if not length:
                return self._state.read(file, offset, size)[1]
            return self._group(file, start, length)[offset : offset + size]
        except (*ABSENT, IsDirectoryError):
            return None

    def _read_group(self, file: str, start: int, length: int) -> bytes:
        whole = self._small_files.get(file)
        stored = (
            whole[start : start + length] if whole else self._state.read(file, start, length)[1]
        )
        try:
            return decompress(stored)
        except ValueError:
            raise damaged(file, "fails its checksum") from None


def in_stored_order(places: Iterable[tuple[bytes, Place]]) -> list[tuple[bytes, Place]]:
    """Sort pairs of digest and place so that reading them decompresses each group once."""
    return sorted(places, key=lambda each: each[1])
