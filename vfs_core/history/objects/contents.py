"""Storing a file's bytes as objects, and reading them back.

A small file is one object. A larger one is cut where its content says, so that an edit changes only
the pieces that it touches. The list of those pieces is stored as if it were a file itself.
"""

from __future__ import annotations

import io
import struct
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import sha256
from itertools import accumulate
from typing import Any, BinaryIO, cast

from vfs_core._support.readers import SizedReader, in_blocks
from vfs_core.adapter import Adapter
from vfs_core.history import migration
from vfs_core.history.frames import damaged, parsing, require
from vfs_core.history.objects.packs import PackReader, Place
from vfs_core.operations.content import ContentHasher, content_id

# The roles of objects.
BYTES, POINTER, DIRECTORY = b"b", b"p", b"d"

#: A file up to this size is not cut.
WHOLE_FILE = 64 * 1024
_MOST_LIST_BYTES = 2**27
#: A piece's content id and size.
_PIECE = struct.Struct(">32sI")
#: A file's content id, then the content id and the size of its list of pieces.
_POINTER = struct.Struct(">32s32sQ")


def directory_digest(data: bytes) -> bytes:
    return sha256(DIRECTORY + data).digest()


@cache
def _cutter(average: int) -> Any:
    from pyfastcdc import FastCDC

    return FastCDC(average, min_size=average // 4, max_size=average * 4)


def _cut(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    # Larger files get larger pieces, so that the index of them stays small.
    cutter = _cutter(2**14 if size < 2**24 else 2**16 if size < 2**32 else 2**19)
    last = b""
    for block in in_blocks(chunks, 4 * 2**20):
        # The last piece ended only because the block did, so it is cut again with the next.
        *pieces, last = [bytes(piece.data) for piece in cutter.cut_buf(last + block)]
        yield from pieces
    if last:
        yield last


class ObjectWriter:
    """Turns files into objects. It calls `add` with each one for which `has` is false."""

    def __init__(
        self, has: Callable[[bytes], bool], add: Callable[[bytes, bytes, bytes], None]
    ) -> None:
        self._has = has
        self._add = add

    def put(self, data: bytes) -> bytes:
        """Store `data`, and return its content id."""
        digest = content_id(data)
        if not self._has(digest):
            if len(data) <= WHOLE_FILE:
                self._add(digest, BYTES, data)
            else:
                self._point(digest, self._put_pieces([data], len(data)))
        return digest

    def put_stream(self, chunks: Iterable[bytes], expected_size: int) -> tuple[bytes, int]:
        """Store the bytes of `chunks`, and return their content id and size."""
        hasher = ContentHasher()
        listed = self._put_pieces(hasher.passing(chunks), expected_size)
        if not hasher.size:
            return self.put(b""), 0
        self._point(digest := hasher.digest(), listed)
        return digest, hasher.size

    def _put_pieces(self, chunks: Iterable[bytes], size: int) -> bytes:
        listed = []
        for piece in _cut(chunks, size):
            if not self._has(digest := content_id(piece)):
                self._add(digest, BYTES, piece)
            listed.append(_PIECE.pack(digest, len(piece)))
        return b"".join(listed)

    def _point(self, digest: bytes, listed: bytes) -> None:
        # A file that turned out to be a single piece is already stored under its own id.
        if not self._has(digest):
            fields = _POINTER.pack(digest, self.put(listed), len(listed))
            self._add(digest, POINTER, fields + sha256(fields).digest())


class Objects(ABC):
    """Reads stored objects, and never returns bytes that do not match their digest."""

    def __init__(self, state: Adapter) -> None:
        self.packs = PackReader(state)

    @abstractmethod
    def locate(self, digest: bytes) -> Place | None: ...

    @abstractmethod
    def _look_again(self, digest: bytes, place: Place | None) -> None:
        """Prepare to locate an object that was not at `place`, or raise if it has gone."""

    def get(self, digest: bytes) -> tuple[bytes, bytes]:
        """Return an object's role and bytes."""
        while True:
            place = self.locate(digest)
            data = None if place is None else self.packs.read(place)
            if place is None or data is None:
                self._look_again(digest, place)
            elif role := _role_if_sound(digest, place.role, data):
                return role, data
            else:
                raise damaged(place.file, "fails its checksum")

    def _parts(self, role: bytes, data: bytes, size: int) -> list[tuple[bytes, int]]:
        """Return the id and the size of each piece of a file of `size` bytes that is not whole."""
        with parsing("a list of pieces"):
            if role == POINTER:
                _, listed, length = _POINTER.unpack_from(data)
                require(length <= min(size // 16, _MOST_LIST_BYTES))
                pieces = list(_PIECE.iter_unpack(b"".join(self.chunks(listed, length))))
            else:
                pieces = migration.blocks(role, data, size)
            lengths = [length for _, length in pieces]
            require(sum(lengths) == size and 0 < min(lengths) <= max(lengths) < size)
            require(max(lengths) <= 4 * 2**20)
        return pieces

    def chunks(self, content: bytes, size: int, depth: int = 0) -> Iterator[bytes]:
        """Yield the `size` bytes whose id is `content`."""
        role, data = self.get(content)
        if role == BYTES and len(data) == size:
            yield data
            return
        if depth > 8:
            raise damaged("a list of pieces", "is malformed")
        for piece in self._parts(role, data, size):
            yield from self.chunks(*piece, depth + 1)

    def open(self, content: bytes, size: int) -> BinaryIO:
        role, data = self.get(content)
        if role == BYTES and len(data) == size:
            return io.BytesIO(data)
        return cast(BinaryIO, _PieceReader(self, self._parts(role, data, size)))

    def needs(self, content: bytes, size: int, seen: set[bytes]) -> Iterator[bytes]:
        """Yield the digest of each object that a file needs and `seen` lacks, and add it there."""
        waiting = [(content, size)]
        while waiting:
            digest, size = waiting.pop()
            if digest in seen:
                continue
            seen.add(digest)
            yield digest
            place = self.locate(digest)
            if place is None or not (place.role == BYTES or migration.is_block(place.role, size)):
                role, data = self.get(digest)
                if role != BYTES:
                    waiting += reversed(self._parts(role, data, size))
                if role == POINTER:
                    waiting.append(_POINTER.unpack_from(data)[1:])


def _role_if_sound(digest: bytes, role: bytes, data: bytes) -> bytes | None:
    if role == BYTES:
        return role if content_id(data) == digest else None
    if role == DIRECTORY:
        return role if directory_digest(data) == digest else None
    if role == POINTER:
        return role if data[:32] == digest and sha256(data[:-32]).digest() == data[-32:] else None
    return migration.role_of(digest, data)


class _PieceReader(SizedReader):
    def __init__(self, objects: Objects, pieces: list[tuple[bytes, int]]) -> None:
        self._objects = objects
        self._pieces = pieces
        self._starts = [0, *accumulate(size for _, size in pieces)]
        self._size = self._starts[-1]
        self._held = -1, b""

    def _take(self, count: int) -> bytes:
        parts = []
        number = bisect_right(self._starts, self._position) - 1
        skip = self._position - self._starts[number]
        while count:
            if self._held[0] != number:
                self._held = number, b"".join(self._objects.chunks(*self._pieces[number]))
            parts.append(self._held[1][skip : skip + count])
            number, skip, count = number + 1, 0, count - len(parts[-1])
        return b"".join(parts)
