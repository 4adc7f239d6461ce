"""The file objects that `AsyncFilesystem.open` gives."""

from __future__ import annotations

import asyncio
import io
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, AnyStr, Generic, Self, TypeVar, cast

from vfs_core.aio.calls import ThreadCall, change, finish
from vfs_core.entries import Entry
from vfs_core.errors import StorageError

_Result = TypeVar("_Result")
_File = TypeVar("_File", bound="_AsyncFile")

#: Lines are read, and small writes are sent, this much at a time.
_BUFFER_SIZE = 2**17


class _AsyncFile:
    """Like any file object, it is for one task at a time."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._empty: Any = "" if isinstance(file, io.TextIOBase) else b""

    @property
    def closed(self) -> bool:
        return bool(self._file.closed)

    async def __aenter__(self) -> Self:
        self._file.__enter__()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        await finish(partial(self._file.__exit__, kind, *details))


class AsyncReader(_AsyncFile, Generic[AnyStr]):
    """One version of a file. `async for` gives its lines."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.entry: Entry = file.entry
        #: The lines that `async for` has read ahead.
        self._ahead: deque[AnyStr] = deque()

    async def read(self, size: int | None = -1, /) -> AnyStr:
        return await self._advance(self._read, -1 if size is None else size)

    async def readline(self) -> AnyStr:
        if self._ahead and not self.closed:
            return self._ahead.popleft()
        return await self._advance(self._file.readline)

    async def readlines(self) -> list[AnyStr]:
        return [line async for line in self]

    async def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return await change(partial(self._seek, offset, whence))

    async def tell(self) -> int:
        return await change(self._tell)

    async def close(self) -> None:
        await finish(self._file.close)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyStr:
        if not self._ahead or self.closed:
            await change(lambda: self._ahead.extend(self._file.readlines(_BUFFER_SIZE)))
        if self._ahead:
            return self._ahead.popleft()
        raise StopAsyncIteration

    async def _advance(self, read: Callable[..., AnyStr], *arguments: int) -> AnyStr:
        # Data that was read for a cancelled caller is gone, so nobody may read on past the gap.
        call = ThreadCall[AnyStr]("wait", lambda _: self._file.close())
        return await call.run(partial(read, *arguments))

    def _read(self, size: int) -> AnyStr:
        parts: list[AnyStr] = []
        while self._ahead and size and not self.closed:
            line = self._ahead.popleft()
            if 0 < size < len(line):
                self._ahead.appendleft(line[size:])
                line = line[:size]
            parts.append(line)
            size -= len(line) if size > 0 else 0
        data: AnyStr = self._empty.join([*parts, self._file.read(size)])
        return data

    def _tell(self) -> int:
        if self._ahead and isinstance(self._empty, str):
            raise io.UnsupportedOperation("a text file has no position during `async for`")
        return int(self._file.tell()) - sum(map(len, self._ahead))

    def _seek(self, offset: int, whence: int) -> int:
        if whence == io.SEEK_CUR and self._ahead:
            offset, whence = self._tell() + offset, io.SEEK_SET
        position: int = self._file.seek(offset, whence)
        self._ahead.clear()
        return position


class AsyncWriter(_AsyncFile, Generic[AnyStr]):
    """Publishes on `close`, or inside `async with` on a clean exit. Never once cancelled."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._pending: list[Any] = []
        self._pending_size = 0
        self._has_lost_data = False
        # A writer may be opened while a cancellation is being handled, to save some state.
        self._opened_during = sys.exception()

    @property
    def entry(self) -> Entry | None:
        """The file, once it is published."""
        entry: Entry | None = self._file.entry
        return entry

    async def write(self, data: AnyStr, /) -> int:
        fits = type(data) is type(self._empty) and self._pending_size + len(data) < _BUFFER_SIZE
        if not fits or self.closed:
            return int(await self._send(partial(self._file.write, data)))
        self._pending.append(data)
        self._pending_size += len(data) + 1
        return len(data)

    async def writelines(self, lines: Iterable[AnyStr], /) -> None:
        await self._send(partial(self._file.writelines, lines))

    async def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return int(await self._send(partial(self._file.seek, offset, whence)))

    async def tell(self) -> int:
        return int(await self._send(self._file.tell))

    async def truncate(self, size: int | None = None, /) -> int:
        return int(await self._send(partial(self._file.truncate, size)))

    async def flush(self) -> None:
        await self._send(self._file.flush)

    async def close(self) -> None:
        """Publish, unless this is a `finally` that a cancellation is passing through."""
        handled = sys.exception()
        if isinstance(handled, asyncio.CancelledError) and handled is not self._opened_during:
            await self.discard()
        else:
            await finish(partial(self._publish_with, self._file.close))

    async def discard(self) -> None:
        """Close without publishing."""
        self._pending, self._has_lost_data = [], False
        await finish(self._file.discard)

    async def __aexit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind is None:
            await finish(partial(self._publish_with, partial(self._file.__exit__, None)))
        else:
            await self.discard()

    async def _send(self, work: Callable[[], _Result]) -> _Result:
        try:
            return await change(partial(self._after_pending, work))
        except asyncio.CancelledError:
            self._has_lost_data = True
            raise

    def _after_pending(self, work: Callable[[], _Result]) -> _Result:
        if pending := self._pending:
            self._pending, self._pending_size = [], 0
            try:
                self._file.write(self._empty.join(pending))
            except BaseException:
                self._has_lost_data = True
                raise
        return work()

    def _publish_with(self, publish: Callable[[], object]) -> None:
        try:
            if self._has_lost_data:
                raise StorageError("a write failed or was cancelled, so nothing was published")
            self._after_pending(publish)
        except BaseException:
            self._file.discard()
            raise


class Opening(Generic[_File]):
    """A file to `await`, or to enter with `async with`."""

    def __init__(self, open_blocking: Callable[[], Any]) -> None:
        self._open_blocking = open_blocking

    async def _open(self) -> _File:
        file = await ThreadCall[Any]("abandon", _close_unpublished).run(self._open_blocking)
        return cast(_File, AsyncWriter(file) if file.writable() else AsyncReader(file))

    def __await__(self) -> Generator[Any, None, _File]:
        return self._open().__await__()

    async def __aenter__(self) -> _File:
        self._file = await self._open()
        return await self._file.__aenter__()

    async def __aexit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        await self._file.__aexit__(kind, *details)


def _close_unpublished(file: Any) -> None:
    if file.writable():
        file.discard()
    else:
        file.close()
