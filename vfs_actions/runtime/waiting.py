"""Waiting for blocking work on the threads of `fs.aio`, and for a host's own functions."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from vfs_actions.definition.errors import logger
from vfs_core._support.thread_calls import ThreadCall, look, watching_for_stalls
from vfs_core._support.threads import THREADS

__all__ = [
    "ask_host",
    "call_safely",
    "drain",
    "is_cancelled",
    "look",
    "on_thread",
    "result_of",
    "wait_for",
    "watching_for_stalls",
]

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


def call_safely(name: str, function: Callable[..., object], *arguments: object) -> object:
    """Call a host's function, sync or async. If it raises, log that and answer `False`."""

    async def wait(answer: Awaitable[object]) -> object:
        try:
            return await answer
        except Exception:
            logger.exception("%s failed", name)
            return False

    try:
        answer = function(*arguments)
    except Exception:
        logger.exception("%s failed", name)
        return False
    return wait(answer) if inspect.isawaitable(answer) else answer


def wait_for(answer: Awaitable[object]) -> object:
    """Await `answer` on a thread of its own, since this one may be running an event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, result_of(answer)).result()


async def result_of(answer: Awaitable[object]) -> object:
    """Wrap any awaitable in a coroutine, which is all that asyncio's runners take."""
    return await answer
