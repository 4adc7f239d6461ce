"""Each tenant's share of the worker threads, so that one tenant cannot starve the others."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.results import Result
from vfs_actions.runtime.call import Call, Pause
from vfs_actions.runtime.waiting import on_thread
from vfs_core._support.arguments import count

_Step = TypeVar("_Step")

#: A tenant may have this many open calls for each one that it may run.
_OPEN_PER_RUNNING = 8


class Shares:
    """Runs up to `size` calls of each tenant at once. More wait, and past a limit are refused."""

    def __init__(self, size: int) -> None:
        self._size = count("calls_per_tenant", size, 1)
        self._shares: WeakValueDictionary[object, _Share] = WeakValueDictionary()

    async def run(self, call: Call, pause: Pause | None) -> Result:
        who = call.context
        key = (who.tenant, who.actor if who.tenant is None else None)
        share = self._shares.setdefault(key, _Share(self._size))
        if share.open >= self._size * _OPEN_PER_RUNNING:
            message = (
                f"You already have {share.open} calls in progress, so this one was not run."
                " Wait for some to finish, then repeat it."
            )
            return call._fail(ActionError("limit", message))
        # Only the steps on a thread count as running, and not a wait for the user's answer.
        call._run_step = share.run_step
        share.open += 1
        try:
            return await call.arun(pause=pause)
        finally:
            share.open -= 1


class _Share:
    def __init__(self, size: int) -> None:
        self.open = 0
        self._threads = asyncio.Semaphore(size)

    async def run_step(self, work: Callable[[], _Step], mutates: bool) -> _Step:
        if mutates:
            async with self._threads:
                return await on_thread(work, mutates)
        # A cancelled read keeps its thread until it ends, so it must keep its place too.
        await self._threads.acquire()
        reading = asyncio.ensure_future(on_thread(work, mutates))
        reading.add_done_callback(lambda _: self._threads.release())
        return await asyncio.shield(reading)
