"""Running one blocking operation on a worker thread, awaiting it, and handling cancellation."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, Literal, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from vfs_core._support.threads import STALL_SECONDS, THREADS
from vfs_core.errors import LimitError

_Result = TypeVar("_Result")
_Reply: TypeAlias = SimpleQueue[tuple[Any, BaseException | None]]

#: What happens to a call when the task that awaits it is cancelled.
#: "abandon": raise at once. If the call has started, it ends in the background.
#: "wait": if the call has started, raise only when it has ended, so that nothing changes later.
#: "finish": as "wait", but run the call even if it is still queued. The other two drop it.
OnCancel: TypeAlias = Literal["abandon", "wait", "finish"]


class _Mailbox:
    """Passes callbacks from threads to one event loop, with one wake-up for a whole batch.

    A loop drains its wake-up socket until it is empty. With one wake-up for each finished call, a
    steady stream of calls would starve the loop's other work.
    """

    def __init__(self) -> None:
        self._callbacks: deque[Callable[[], None]] = deque()
        self._is_scheduled = False

    def post(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        # On a closed loop, schedule again to get the `RuntimeError` that tells the caller so.
        if not self._is_scheduled or loop.is_closed():
            self._is_scheduled = True
            loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._is_scheduled = False
        for _ in range(len(self._callbacks)):
            self._callbacks.popleft()()


# By the loop's id. Only calls in progress hold a mailbox, so this never keeps a loop alive.
_mailboxes: WeakValueDictionary[int, _Mailbox] = WeakValueDictionary()


class ThreadCall(Generic[_Result]):
    """One blocking call on a worker thread, which can call back into the task that awaits it.

    If the call succeeds but the task was cancelled or its loop has closed, `clean_up` is called
    with the result, for example to close a file that nobody will receive.
    """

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

    # Called on the event loop.

    def start(self, work: Callable[[], _Result]) -> None:
        """Queue `work` without waiting for it."""
        self._context, self._work = contextvars.copy_context(), work
        THREADS.submit(self)

    async def run(self, work: Callable[[], _Result]) -> _Result:
        """Run `work` on a thread, serve its `run_in_task` calls, and return its result."""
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
        """Run the oldest request in this task, so that its context and its timeouts apply."""
        function, reply = self._requests[0]
        try:
            with watching_for_stalls():
                answer = function()
                reply.put((await answer if inspect.isawaitable(answer) else answer, None))
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            reply.put((None, error))
            if isinstance(error, GeneratorExit):
                raise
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

    # Called by the pool, or by the work on its thread.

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
        """Stop counting this call as running, because it may wait for calls that are queued."""
        THREADS.release_slot(self)

    def stop_if_cancelled(self) -> None:
        if self._is_cancelled or self._loop.is_closed():
            raise asyncio.CancelledError

    def run_in_task(self, function: Callable[[], object]) -> Any:
        """Call `function` in the awaiting task, await it if need be, and return its result."""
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


@contextmanager
def watching_for_stalls() -> Iterator[None]:
    """Keep the pool from deadlocking while a user's function runs.

    It may wait for a call that is queued behind others, which wait for a lock that it holds.
    """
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


async def look(work: Callable[[], _Result]) -> _Result:
    """Run `work`, which changes nothing, on a thread. Cancellation raises at once."""
    return await ThreadCall[_Result]("abandon").run(work)


async def change(work: Callable[[], _Result]) -> _Result:
    """Run `work` on a thread. If it has started, cancellation raises only once it has ended."""
    return await ThreadCall[_Result]("wait").run(work)


async def finish(work: Callable[[], _Result]) -> _Result:
    """Run `work`, which closes something, on a thread. It runs to its end even if cancelled."""
    return await ThreadCall[_Result]("finish").run(work)
