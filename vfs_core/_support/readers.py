"""Helpers for binary readers and for streams of chunks."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO, cast

from vfs_core.errors import ConfigError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


def read_fully(reader: BinaryIO, size: int) -> bytes:
    """Read `size` bytes, continuing after short reads. Return fewer only at the end of the file."""
    parts = []
    while size > 0 and (part := reader.read(size)):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def metered(chunks: Iterable[bytes], grow_to: Callable[[int], None]) -> Iterator[bytes]:
    """Yield `chunks`. Before each one, call `grow_to` with the total size including that chunk."""
    size = 0
    for chunk in chunks:
        size += len(chunk)
        grow_to(size)
        yield chunk


def in_blocks(chunks: Iterable[bytes], block_size: int) -> Iterator[bytes]:
    """Yield the bytes of `chunks` in blocks of `block_size`. Only the last may be shorter."""
    parts: list[memoryview] = []
    room = block_size
    for chunk in chunks:
        rest = memoryview(chunk)
        while len(rest) >= room:
            yield b"".join([*parts, rest[:room]])
            parts, rest, room = [], rest[room:], block_size
        if rest:
            parts.append(rest)
            room -= len(rest)
    if parts:
        yield b"".join(parts)


def open_blocks(size: int, block_size: int, fetch: Callable[[int], bytes]) -> BinaryIO:
    """Return a seekable reader of `size` bytes, which calls `fetch` with a block's number."""
    return cast(BinaryIO, _BlockReader(size, block_size, fetch))


class SeekableReader(io.RawIOBase):
    """The base of the stores' raw readers. A subclass implements `read` and `seek`."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


class _BlockReader(SeekableReader):
    def __init__(self, size: int, block_size: int, fetch: Callable[[int], bytes]) -> None:
        self._size = size
        self._block_size = block_size
        self._fetch = fetch
        self._position = 0
        self._held = (-1, b"")

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise ConfigError("cannot seek before the start of a file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return self.readall()
        if self._position >= self._size:
            return b""
        number, start = divmod(self._position, self._block_size)
        if self._held[0] != number:
            self._held = number, self._fetch(number)
        data = self._held[1][start : start + size]
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(self._block_size), b""))
