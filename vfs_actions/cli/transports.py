"""Running an MCP server until its client leaves or a signal comes."""

from __future__ import annotations

import asyncio
import gc
import os
import signal
import socket
from typing import TYPE_CHECKING, Any

from vfs_actions.cli.terminal import note
from vfs_actions.integrations.mcp import serve_stdio
from vfs_actions.runtime.toolkit import Toolkit
from vfs_actions.runtime.waiting import drain
from vfs_core import ConfigError

if TYPE_CHECKING:
    from mcp.server import Server
    from starlette.applications import Starlette


def _begin_collecting() -> None:
    """Turn the garbage collector on again, but not for what starting has made."""
    gc.freeze()
    gc.enable()


def run_stdio(server: Server[Any], toolkit: Toolkit) -> None:
    async def serve() -> None:
        loop = asyncio.get_running_loop()
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda got, _: loop.call_soon_threadsafe(signals.put_nowait, got))
        stopped = asyncio.ensure_future(signals.get())
        serving = asyncio.ensure_future(serve_stdio(server))
        await asyncio.wait((serving, stopped), return_when=asyncio.FIRST_COMPLETED)
        if serving.done():
            return serving.result()
        # Let running changes finish, then exit at once. A read from a terminal cannot be
        # cancelled, so a normal exit would wait for one more line.
        toolkit.close()
        await asyncio.to_thread(drain)
        os._exit(128 + stopped.result())

    _begin_collecting()
    try:
        asyncio.run(serve())
    except* ConnectionError:
        pass  # The client has disconnected, which is a normal way to stop.


def run_http(app: Starlette, host: str, port: int) -> None:
    import uvicorn

    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise ConfigError(f"cannot listen on {host}:{port}: {reason}") from None
    with listener:
        # asyncio does not set this on a socket that it is given. Without it, each call waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        note(f"Serving MCP at http://{host}:{listener.getsockname()[1]}/mcp")
        # No access log: a client may put its token in the query string.
        config = uvicorn.Config(
            app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=10
        )
        _begin_collecting()
        asyncio.run(uvicorn.Server(config).serve([listener]))
