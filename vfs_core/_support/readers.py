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
    """The base of raw readers. A subclass implements `read` and `seek`."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


class SizedReader(SeekableReader):
    """A reader of `_size` bytes that keeps its own position. A subclass implements `_take`."""

    _size: int
    _position = 0

    def _take(self, count: int) -> bytes:
        """Return the `count` bytes at `_position`. They are all within the file."""
        raise NotImplementedError

    def tell(self) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        bases = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}
        if whence not in bases or bases[whence] + offset < 0:
            raise ConfigError("cannot seek before the start of a file")
        self._position = bases[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start, data = self.tell(), b""
        left = self._size - start
        count = left if size is None or size < 0 else min(size, left)
        try:
            data = self._take(count) if count > 0 else b""
        finally:
            # After a failure the position is unchanged, so that a retry skips nothing.
            self._position = start + len(data)
        return data

    def readall(self) -> bytes:
        return self.read()


class _BlockReader(SizedReader):
    def __init__(self, size: int, block_size: int, fetch: Callable[[int], bytes]) -> None:
        self._size = size
        self._block_size = block_size
        self._fetch = fetch
        self._held = (-1, b"")

    def _take(self, count: int) -> bytes:
        parts = []
        first, skip = divmod(self._position, self._block_size)
        for number in range(first, (self._position + count - 1) // self._block_size + 1):
            if self._held[0] != number:
                self._held = number, self._fetch(number)
            parts.append(self._held[1][skip : skip + count])
            skip, count = 0, count - len(parts[-1])
        return b"".join(parts)
