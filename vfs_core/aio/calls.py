"""One blocking operation on a thread, awaited from a loop, and what cancelling it means."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, Literal, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from vfs_core.aio.threads import STALL_SECONDS, THREADS
from vfs_core.errors import LimitError

_Result = TypeVar("_Result")
_Reply: TypeAlias = SimpleQueue[tuple[Any, BaseException | None]]

#: What cancelling does to a call that has started. One that has not is dropped, unless "finish".
#: "abandon": raise at once, and let it end unseen. "wait" and "finish": raise once it has ended, so
#: that nothing changes behind the caller's back.
OnCancel: TypeAlias = Literal["abandon", "wait", "finish"]


class _Mailbox:
    """Wakes a loop once for any number of calls that end.

    A loop reads its wake-ups until there are none, so one for each call would keep it from its
    other work for as long as calls kept ending.
    """

    def __init__(self) -> None:
        self._callbacks: deque[Callable[[], None]] = deque()
        self._is_scheduled = False

    def post(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        if not self._is_scheduled or loop.is_closed():
            self._is_scheduled = True
            loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._is_scheduled = False
        for _ in range(len(self._callbacks)):
            self._callbacks.popleft()()


# Only calls in progress keep one, so that it never keeps a loop.
_mailboxes: WeakValueDictionary[int, _Mailbox] = WeakValueDictionary()


class ThreadCall(Generic[_Result]):
    """`clean_up` is given a result that its caller is no longer there to take."""

    _result: _Result

    def __init__(
        self, on_cancel: OnCancel = "wait", clean_up: Callable[[_Result], object] | None = None
    ) -> None:
        self._on_cancel = on_cancel
        self._clean_up = clean_up
        self._loop = asyncio.get_running_loop()
        self._mailbox = _mailboxes.setdefault(id(self._loop), _Mailbox())
        self._requests: deque[tuple[Callable[[], Any], _Reply]] = deque()
        self._wake_up: asyncio.Future[None] | None = None
        self._error: BaseException | None = None
        self._has_ended = self._is_cancelled = self._is_abandoned = False

    # On the loop.

    def start(self, work: Callable[[], _Result]) -> None:
        self._context, self._work = contextvars.copy_context(), work
        THREADS.submit(self)

    async def run(self, work: Callable[[], _Result]) -> _Result:
        self.start(work)
        try:
            while not self._has_ended:
                if self._requests:
                    await self._serve_request()
                else:
                    self._wake_up = self._loop.create_future()
                    await self._wake_up
        except asyncio.CancelledError:
            await self._cancel()
            raise
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            self._error = None

    async def _serve_request(self) -> None:
        """In the caller's own task, so with its context, its timeouts and its cancellation."""
        function, reply = self._requests[0]
        timer: asyncio.TimerHandle

        def watch() -> None:
            nonlocal timer
            THREADS.release_slots_if_stalled()
            timer = self._loop.call_later(STALL_SECONDS, watch)

        timer = self._loop.call_later(STALL_SECONDS, watch)
        try:
            answer = function()
            reply.put((await answer if inspect.isawaitable(answer) else answer, None))
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            reply.put((None, error))
            if isinstance(error, GeneratorExit):
                raise
        finally:
            timer.cancel()
        self._requests.popleft()

    async def _cancel(self) -> None:
        self._is_cancelled = True
        if self._on_cancel != "finish" and THREADS.withdraw(self):
            return
        self._cancel_requests()
        if self._on_cancel == "abandon":
            self._is_abandoned = True
            if self._has_ended:
                self._end()
            return
        while not self._has_ended:
            self._wake_up = self._loop.create_future()
            with suppress(asyncio.CancelledError):
                await self._wake_up
        self._error, failed = None, self._error is not None
        if self._clean_up and not failed:
            await finish(partial(self._clean_up, self._result))

    def _cancel_requests(self) -> None:
        while self._requests:
            self._requests.popleft()[1].put((None, asyncio.CancelledError()))

    def _add_request(self, function: Callable[[], Any], reply: _Reply) -> None:
        self._requests.append((function, reply))
        if self._is_cancelled:
            self._cancel_requests()
        self._wake()

    def _end(self) -> None:
        self._has_ended = True
        if self._is_abandoned and self._clean_up and self._error is None:
            ThreadCall[object]().start(partial(self._clean_up, self._result))
        self._wake()

    def _wake(self) -> None:
        if self._wake_up is not None and not self._wake_up.done():
            self._wake_up.set_result(None)

    # On the thread.

    def execute(self) -> Callable[[], object]:
        try:
            self._result = self._context.run(self._work)
        except BaseException as error:
            self._error = error
        del self._work
        return self._notify

    def refuse(self, error: Exception) -> None:
        self._error = LimitError(f"too many calls at once: {error}")
        self._notify()

    def _notify(self) -> None:
        try:
            self._mailbox.post(self._loop, self._end)
        except RuntimeError:  # The loop has closed.
            if self._clean_up and self._error is None:
                with suppress(Exception):
                    self._clean_up(self._result)

    def release_slot(self) -> None:
        """Say that this call may wait for others, and so must not keep them from starting."""
        THREADS.release_slot(self)

    def stop_if_cancelled(self) -> None:
        if self._is_cancelled or self._loop.is_closed():
            raise asyncio.CancelledError

    def run_in_task(self, function: Callable[[], object]) -> Any:
        """Have the caller's task call `function`, and await its result if need be."""
        self.stop_if_cancelled()
        self.release_slot()
        reply: _Reply = SimpleQueue()
        self._mailbox.post(self._loop, partial(self._add_request, function, reply))
        while True:
            try:
                answer, error = reply.get(timeout=1)
            except Empty:
                self.stop_if_cancelled()
                continue
            if error is not None:
                raise error
            self.stop_if_cancelled()
            return answer


async def look(work: Callable[[], _Result]) -> _Result:
    """Run what changes nothing."""
    return await ThreadCall[_Result]("abandon").run(work)


async def change(work: Callable[[], _Result]) -> _Result:
    return await ThreadCall[_Result]("wait").run(work)


async def finish(work: Callable[[], _Result]) -> _Result:
    """Run what closes something, and so must happen whether or not it is cancelled."""
    return await ThreadCall[_Result]("finish").run(work)
