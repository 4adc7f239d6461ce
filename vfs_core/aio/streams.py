"""Blocking iterators as async ones, and the reverse. Items change threads in batches, for speed."""

from __future__ import annotations

import inspect
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar

from vfs_core._support import arguments
from vfs_core._support.arguments import Data
from vfs_core._support.thread_calls import ThreadCall, finish, look

_Item = TypeVar("_Item")

_BATCH_BYTES = 2**20
_FIRST_BATCH_ITEMS, _BATCH_ITEMS = 64, 2048
#: A partial batch is passed on after this long (four times as long when reading from a store), so
#: that the items of a slow source are not delayed.
_BATCH_SECONDS = 0.005


class AsyncReadable(Protocol):
    async def read(self, size: int, /) -> bytes: ...


class _Batches(Generic[_Item]):
    """Reads a blocking iterator a batch at a time. Its methods run on worker threads."""

    def __init__(self, start: Callable[[], Iterator[_Item]]) -> None:
        self._start = start
        self._items: Iterator[_Item] | None = None
        self._limit = _FIRST_BATCH_ITEMS
        self._lock = threading.Lock()
        self.has_ended = False
        #: Raised only after the items that came before it have been yielded.
        self.error: Exception | None = None

    def take(self) -> list[_Item]:
        batch: list[_Item] = []
        with self._lock:
            if not self.has_ended:
                try:
                    self.has_ended = self._fill(batch)
                except Exception as error:
                    self.has_ended, self.error = True, error
        return batch

    def _fill(self, batch: list[_Item]) -> bool:
        """Add items to `batch` until it is full or due, and return whether the iterator ended."""
        if self._items is None:
            self._items = self._start()
        limit, self._limit = self._limit, min(4 * self._limit, _BATCH_ITEMS)
        size, due = 0, time.monotonic() + 4 * _BATCH_SECONDS
        for item in self._items:
            batch.append(item)
            size += len(item) if isinstance(item, bytes) else 0
            if len(batch) >= limit or size >= _BATCH_BYTES or time.monotonic() > due:
                return False
        return True

    def close(self) -> None:
        with self._lock:
            items, self._items, self.has_ended = self._items, None, True
            if inspect.isgenerator(items):
                items.close()


async def iterate(start: Callable[[], Iterator[_Item]]) -> AsyncGenerator[_Item, None]:
    """Yield the items of the iterator that `start` returns. Threads open, read and close it."""
    batches = _Batches(start)
    is_taking = False
    try:
        while not batches.has_ended:
            is_taking = True
            batch = await look(batches.take)
            is_taking = False
            for item in batch:
                yield item
    finally:
        if is_taking:
            # Cancelled during a read, which may hang. Close in the background when the read ends.
            ThreadCall[None]().start(batches.close)
        elif not batches.has_ended:
            await finish(batches.close)
    if batches.error is not None:
        raise batches.error


class Feed:
    """Turns the source given to `write_stream`, async or not, into chunks for the writing thread.

    Once the call is cancelled, the iterator raises, so that the file is not published.
    """

    def __init__(self, call: ThreadCall[Any], source: Any) -> None:
        self._call = call
        self._source = source
        self._chunks: AsyncIterator[Data] | None = None
        self._has_ended = False

    def chunks(self) -> Iterator[bytes]:
        if _has_async_read(self._source) or isinstance(self._source, AsyncIterable):
            return self._from_loop()
        return self._until_cancelled(arguments.as_chunks(self._source))

    def _until_cancelled(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._call.stop_if_cancelled()
            yield chunk
        self._call.stop_if_cancelled()

    def _from_loop(self) -> Iterator[bytes]:
        while not self._has_ended:
            yield self._call.run_in_task(self._take)
        self._call.stop_if_cancelled()

    async def _take(self) -> bytes:
        if self._chunks is None:
            # Prefer `read`: iterating over a file gives lines, which may be of any length.
            source = self._source
            self._chunks = _read_through(source) if _has_async_read(source) else aiter(source)
        batch, size, due = [], 0, time.monotonic() + _BATCH_SECONDS
        async for chunk in _Resumed(self._chunks):
            batch.append(chunk if type(chunk) is bytes else arguments.as_bytes(chunk))
            size += len(batch[-1])
            if size >= _BATCH_BYTES or time.monotonic() > due:
                break
        else:
            self._has_ended = True
        return b"".join(batch)

    async def close(self) -> None:
        """Close an async generator that was left half read. One never started is the caller's."""
        if inspect.isasyncgen(self._chunks):
            await self._chunks.aclose()


class _Resumed:
    """Lets `async for` continue an iterator whose `__aiter__` is missing, or would restart it."""

    def __init__(self, chunks: AsyncIterator[Data]) -> None:
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[Data]:
        return self._chunks


def _has_async_read(source: object) -> bool:
    return inspect.iscoroutinefunction(getattr(source, "read", None))


async def _read_through(file: AsyncReadable) -> AsyncIterator[bytes]:
    while chunk := arguments.as_bytes(await file.read(_BATCH_BYTES)):
        yield chunk
