"""Serving on standard input and output.

The SDK hands each read, write and flush to a thread, which costs more than most actions. So when
the streams are pipes, as they are under any client, it is given asyncio streams instead.
"""

from __future__ import annotations

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from typing import Any, BinaryIO, cast

from mcp.server import Server
from mcp.server.stdio import stdio_server

_STDIN, _STDOUT, _STDERR = range(3)


async def serve_stdio(server: Server[Any]) -> None:
    """Run `server` until its client closes standard input. Stray prints go to standard error."""
    async with AsyncExitStack() as opened:
        # All that the SDK asks of a file is to iterate, `write` and `flush`.
        pipes = cast(Any, await opened.enter_async_context(_pipes()) if _are_pipes() else None)
        incoming, outgoing = await opened.enter_async_context(stdio_server(pipes, pipes))
        await server.run(incoming, outgoing, server.create_initialization_options())


class _Pipes:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()


def _are_pipes() -> bool:
    """Whether stdin and stdout are pipes or sockets, and no two standard streams are the same.

    asyncio makes a stream non-blocking and polls it, which would break another that shares it.
    """
    if sys.platform == "win32":
        return False
    streams = [os.fstat(number) for number in (_STDIN, _STDOUT, _STDERR)]
    are_apart = len({(each.st_dev, each.st_ino) for each in streams}) == len(streams)
    return are_apart and all(
        stat.S_ISFIFO(each.st_mode) or stat.S_ISSOCK(each.st_mode) for each in streams[:_STDERR]
    )


@asynccontextmanager
async def _pipes() -> AsyncIterator[_Pipes]:
    loop = asyncio.get_running_loop()
    with ExitStack() as claimed, open(os.devnull, "rb") as nothing:
        source = _claim(claimed, _STDIN, "rb", nothing.fileno())
        sink = _claim(claimed, _STDOUT, "wb", _STDERR)
        reader = asyncio.StreamReader(limit=sys.maxsize)
        reading, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), source
        )
        claimed.callback(reading.close)
        writing, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sink
        )
        claimed.callback(writing.close)
        writing.set_write_buffer_limits(0)
        yield _Pipes(reader, asyncio.StreamWriter(writing, protocol, None, loop))


def _claim(claimed: ExitStack, number: int, mode: str, stand_in: int) -> BinaryIO:
    """Return a private copy of descriptor `number`, and redirect it until `claimed` closes."""
    original = os.dup(number)
    claimed.callback(os.close, original)
    claimed.callback(os.set_blocking, original, os.get_blocking(original))
    claimed.callback(os.dup2, original, number)
    claimed.callback(sys.stdout.flush)
    os.dup2(stand_in, number)
    return cast(BinaryIO, os.fdopen(os.dup(original), mode, buffering=0))
