"""Storage for a draft's file contents: memory at first, then one anonymous temporary file."""

from __future__ import annotations

import io
import os
import weakref
from collections.abc import Iterable
from itertools import chain
from typing import BinaryIO

from vfs_core._support.concurrency import new_lock
from vfs_core._support.readers import in_blocks, open_blocks
from vfs_core.errors import StorageError

_PAGE_SIZE = 2**20
_MEMORY_BUDGET = 16 * 2**20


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
        self._lock = new_lock()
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
        self._lock = new_lock()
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
