"""Awaiting blocking work on the threads of `fs.aio`, with its rules for cancellation."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from vfs_core._support.thread_calls import ThreadCall, look
from vfs_core._support.threads import STALL_SECONDS, THREADS

__all__ = ["ask_host", "drain", "is_cancelled", "look", "on_thread", "watching_for_stalls"]

_Result = TypeVar("_Result")

drain = THREADS.drain
_running: ContextVar[ThreadCall[Any]] = ContextVar("running")


async def on_thread(work: Callable[[], _Result], mutates: bool) -> _Result:
    """Run `work`. If it `mutates` and has started, cancellation raises only once it has ended."""
    call = ThreadCall[_Result]("wait" if mutates else "abandon")

    def noted() -> _Result:
        _running.set(call)
        return work()

    return await call.run(noted)


def is_cancelled() -> bool:
    """Whether this code runs in `on_thread`, for a task that has been cancelled."""
    try:
        if (call := _running.get(None)) is not None:
            call.stop_if_cancelled()
    except asyncio.CancelledError:
        return True
    return False


async def ask_host(function: Callable[[], _Result]) -> _Result:
    """Call a host's function, which may wait for a person. Cancellation raises at once."""
    call = ThreadCall[_Result]("abandon")

    def work() -> _Result:
        call.release_slot()
        return function()

    return await call.run(work)


@contextmanager
def watching_for_stalls() -> Iterator[None]:
    """Keep the pool moving while a host's action runs: it may wait for a call that is queued."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def watch() -> None:
        nonlocal timer
        THREADS.release_slots_if_stalled()
        timer = loop.call_later(STALL_SECONDS, watch)

    timer = loop.call_later(STALL_SECONDS, watch)
    try:
        yield
    finally:
        timer.cancel()
