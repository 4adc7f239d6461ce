"""The bytes of a draft's files, and the `Spool` that holds them in memory or a temporary file."""

from __future__ import annotations

import io
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO, NamedTuple, Protocol, cast

from vfs_core._support.concurrency import Lock
from vfs_core._support.readers import SizedReader, in_blocks, open_blocks, read_fully
from vfs_core.adapter import Adapter
from vfs_core.entries import Entry
from vfs_core.errors import ConflictError, StorageError
from vfs_core.operations import files

_PAGE_SIZE = 2**20
_MEMORY_BUDGET = 16 * 2**20
#: An append always takes in a last piece up to the first size, and never one over the second.
_SMALL_PIECE, _LARGE_PIECE = 2**14, 2**24


class Bytes(Protocol):
    """The content of a staged file, wherever it is kept."""

    @property
    def size(self) -> int: ...

    def open(self) -> BinaryIO: ...


def chunks_in(content: Bytes, path: str = "") -> Iterator[bytes]:
    return files.stream(Entry(path, "file", content.size), content.open())


class Joined(NamedTuple):
    """Content that has been appended to, and so lies in several pieces."""

    pieces: tuple[Bytes, ...]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    def open(self) -> BinaryIO:
        return cast(BinaryIO, _JoinedReader(self.pieces))


class _JoinedReader(SizedReader):
    def __init__(self, pieces: Sequence[Bytes]) -> None:
        self._readers = [(piece.size, piece.open()) for piece in pieces]
        self._size = sum(piece.size for piece in pieces)

    def _take(self, count: int) -> bytes:
        parts, skip = [], self._position
        for size, reader in self._readers:
            if count and skip < size:
                reader.seek(skip)
                parts.append(read_fully(reader, min(count, size - skip)))
                count -= len(parts[-1])
            skip = max(skip - size, 0)
        return b"".join(parts)


def pieces_of(content: Bytes) -> tuple[Bytes, ...]:
    return content.pieces if isinstance(content, Joined) else (content,)


def joined(pieces: Sequence[Bytes]) -> Bytes:
    return pieces[0] if len(pieces) == 1 else Joined(tuple(pieces))


def with_appended(content: Bytes | None, data: bytes, spool: Spool) -> Bytes:
    """Return `content` and then `data`.

    Each piece is kept over twice as large as the next. So n appends leave about log n pieces, and
    copy each byte about log n times.
    """
    kept = list(pieces_of(content)) if content else []
    merged: list[Bytes] = []
    size = len(data)
    while kept and kept[-1].size <= min(max(2 * size, _SMALL_PIECE), _LARGE_PIECE):
        merged.insert(0, kept.pop())
        size += merged[0].size
    return joined([*kept, spool.hold(chain(*map(chunks_in, merged), [data]))])


class Extended(NamedTuple):
    """The content of a file that is the base's file `start`, with the bytes `added` after it."""

    base: Adapter
    start: Entry
    added: Bytes

    @property
    def size(self) -> int:
        return self.start.size + self.added.size

    def added_chunks(self) -> Iterator[bytes]:
        return chunks_in(self.added, self.start.path)

    def open(self) -> BinaryIO:
        return Joined((_InBase(self.base, self.start), self.added)).open()


class _InBase(NamedTuple):
    base: Adapter
    entry: Entry

    @property
    def size(self) -> int:
        return self.entry.size

    def open(self) -> BinaryIO:
        return open_blocks(self.size, _PAGE_SIZE, self._block)

    def _block(self, number: int) -> bytes:
        length = min(self.size - (offset := number * _PAGE_SIZE), _PAGE_SIZE)
        if len(data := self.base.read(self.entry.path, offset, length)[1]) < length:
            raise ConflictError("changed since the draft first saw it", path=self.entry.path)
        return data


class Held:
    """The content of one file in a spool. Its space is reused once it is garbage-collected."""

    def __init__(self, data: bytes = b"", pages: _Pages | None = None) -> None:
        self.size = len(data)
        self.page_numbers: list[int] = []
        self._data = data
        self._pages = pages

    def open(self) -> BinaryIO:
        if (pages := self._pages) is None:
            return io.BytesIO(self._data)

        def page(index: int) -> bytes:
            return pages.read(
                self.page_numbers[index], min(_PAGE_SIZE, self.size - index * _PAGE_SIZE)
            )

        return open_blocks(self.size, _PAGE_SIZE, page)


class Spool:
    def __init__(self) -> None:
        self._lock = Lock()
        self._in_memory = 0
        self._pages: _Pages | None = None

    def hold(self, chunks: Iterable[bytes]) -> Held:
        blocks = in_blocks(chunks, _PAGE_SIZE)
        first = next(blocks, b"")
        with self._lock:
            if len(first) < _PAGE_SIZE and self._in_memory + len(first) <= _MEMORY_BUDGET:
                self._in_memory += len(first)
                held = Held(first)
                weakref.finalize(held, self._forget, len(first)).atexit = False
                return held
            # A forked child needs its own file, or it would allocate the same pages as its parent.
            if self._pages is None or self._pages.owner != os.getpid():
                self._pages = _Pages()
            pages = self._pages
        held = Held(pages=pages)
        weakref.finalize(held, pages.free.extend, held.page_numbers).atexit = False
        for block in chain([first], blocks):
            held.page_numbers.append(pages.write(block))
            held.size += len(block)
        return held

    def _forget(self, size: int) -> None:
        with self._lock:
            self._in_memory -= size


class _Pages:
    """A sparse file of fixed-size pages. It is anonymous, so a crash leaves nothing behind."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.free: list[int] = []
        self._count = 0
        self._lock = Lock()
        self._file: BinaryIO | None = None

    def write(self, block: bytes) -> int:
        from tempfile import TemporaryFile

        with self._lock:
            try:
                if self._file is None:
                    self._file = TemporaryFile()  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                number = self.free.pop() if self.free else self._count
                self._count = max(self._count, number + 1)
                self._file.seek(number * _PAGE_SIZE)
                self._file.write(block)
                self._file.flush()
            except OSError as error:
                raise StorageError(f"the draft cannot spill to disk: {error.strerror}") from None
        return number

    def read(self, number: int, size: int) -> bytes:
        assert self._file is not None
        if hasattr(os, "pread"):
            # `pread` does not use the file position, which is shared with forked processes.
            return os.pread(self._file.fileno(), size, number * _PAGE_SIZE)
        with self._lock:
            self._file.seek(number * _PAGE_SIZE)
            return self._file.read(size)
