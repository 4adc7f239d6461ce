"""The file objects of `AsyncFilesystem.open`."""

from __future__ import annotations

import asyncio
import io
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, AnyStr, Generic, Self, TypeVar, cast

from vfs_core._support.thread_calls import ThreadCall, change, finish
from vfs_core.entries import Entry
from vfs_core.errors import StorageError

_Result = TypeVar("_Result")
_File = TypeVar("_File", bound="_AsyncFile")

#: How much is read ahead for `async for`, and how much of small writes is buffered.
_BUFFER_SIZE = 2**17


class _AsyncFile:
    """Wraps a blocking file object. It is for one task at a time."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._empty: Any = "" if isinstance(file, io.TextIOBase) else b""

    @property
    def name(self) -> str:
        """The file's path."""
        return str(self._file.name)

    @property
    def mode(self) -> str:
        """The mode that the file was opened in, such as `"rb"`."""
        return str(self._file.mode)

    @property
    def closed(self) -> bool:
        """Whether the file is closed."""
        return bool(self._file.closed)

    async def __aenter__(self) -> Self:
        self._file.__enter__()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        await finish(partial(self._file.__exit__, kind, *details))


class AsyncReader(_AsyncFile, Generic[AnyStr]):
    """Reads one version of a file, for one task at a time. `async for` yields its lines.

    If a read is cancelled and its data is lost, the reader is closed.

    Attributes:
        entry: The `Entry` of the version being read.
    """

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.entry: Entry = file.entry
        #: The lines that `async for` has read ahead.
        self._ahead: deque[AnyStr] = deque()

    async def read(self, size: int | None = -1, /) -> AnyStr:
        """Return up to `size` bytes or characters, by default all that remain."""
        return await self._advance(self._read, -1 if size is None else size)

    async def readline(self) -> AnyStr:
        """Return the next line with its line end, or an empty value at the end of the file."""
        if self._ahead and not self.closed:
            return self._ahead.popleft()
        return await self._advance(self._file.readline)

    async def readlines(self) -> list[AnyStr]:
        """Return all the remaining lines."""
        return [line async for line in self]

    async def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Move to `offset` from `whence`, as `io` objects do, and return the new position."""
        return await change(partial(self._seek, offset, whence))

    async def tell(self) -> int:
        """Return the position. A text file raises `io.UnsupportedOperation` during `async for`."""
        return await change(self._tell)

    async def close(self) -> None:
        """Close the file."""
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
        # Data read for a cancelled caller is lost. Close the file, or the next read would skip it.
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
    """Writes a file, for one task at a time. Publishes on `close` or a clean `async with` exit.

    Once one of its calls has been cancelled, it cannot publish. Small writes are buffered, so an
    encoding error may come from a later call, and then nothing is published.
    """

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._pending: list[Any] = []
        self._pending_size = 0
        self._has_lost_data = False
        # A writer opened while a cancellation is handled, say to save state, must still publish.
        self._opened_during = sys.exception()

    @property
    def entry(self) -> Entry | None:
        """The file's `Entry` once it is published, and until then `None`."""
        entry: Entry | None = self._file.entry
        return entry

    async def write(self, data: AnyStr, /) -> int:
        """Write `data`, and return its length."""
        fits = type(data) is type(self._empty) and self._pending_size + len(data) < _BUFFER_SIZE
        if not fits or self.closed:
            return int(await self._send(partial(self._file.write, data)))
        self._pending.append(data)
        self._pending_size += len(data) + 1  # So that empty writes fill the buffer too.
        return len(data)

    async def writelines(self, lines: Iterable[AnyStr], /) -> None:
        """Write each of `lines`, without adding line ends."""
        await self._send(partial(self._file.writelines, lines))

    async def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Move to `offset` from `whence`, as `io` objects do, and return the new position."""
        return int(await self._send(partial(self._file.seek, offset, whence)))

    async def tell(self) -> int:
        """Return the position."""
        return int(await self._send(self._file.tell))

    async def truncate(self, size: int | None = None, /) -> int:
        """Cut or zero-fill the file to `size` bytes, by default the position. Return the size."""
        return int(await self._send(partial(self._file.truncate, size)))

    async def flush(self) -> None:
        """Pass on the buffered writes, so that any error in them is raised.

        It publishes them only in mode "a", outside `async with`.
        """
        await self._send(self._file.flush)

    async def close(self) -> None:
        """Publish and close. In a `finally` or `except` that handles a cancellation, discard.

        Raises as `Filesystem.write` does, and `StorageError` if an earlier write was lost.
        """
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


class AsyncEditor(AsyncWriter[AnyStr]):
    """An `AsyncWriter` that also reads, from mode "r+". `async for` yields its lines."""

    async def read(self, size: int | None = -1, /) -> AnyStr:
        """Return up to `size` bytes or characters, by default all that remain."""
        return cast(AnyStr, await self._send(partial(self._file.read, size)))

    async def readline(self) -> AnyStr:
        """Return the next line with its line end, or an empty value at the end of the file."""
        return cast(AnyStr, await self._send(self._file.readline))

    async def readlines(self) -> list[AnyStr]:
        """Return all the remaining lines."""
        return cast(list[AnyStr], await self._send(self._file.readlines))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyStr:
        if line := await self.readline():
            return line
        raise StopAsyncIteration


class Opening(Generic[_File]):
    """What `AsyncFilesystem.open` returns. `await` it, or use `async with`, to open the file."""

    def __init__(self, open_blocking: Callable[[], Any]) -> None:
        self._open_blocking = open_blocking

    async def _open(self) -> _File:
        file = await ThreadCall[Any]("abandon", _close_unpublished).run(self._open_blocking)
        if not file.writable():
            return cast(_File, AsyncReader(file))
        return cast(_File, AsyncEditor(file) if file.readable() else AsyncWriter(file))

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
