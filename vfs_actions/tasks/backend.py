"""`AgentBackend` and `Handle`: queueing requests, timing them out, and giving each one outcome."""

from __future__ import annotations

import asyncio
import inspect
import json
import os
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self, TypeAlias

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.runs import fingerprint
from vfs_actions.tasks.agent import Agent
from vfs_actions.tasks.landing import Gate
from vfs_actions.tasks.messages import REQUEST_SIGNAL, Outcome, Request, Signal, encoded_input
from vfs_actions.tasks.work import RequestRunner, Setup, logger
from vfs_core import ConfigError, ConflictError, LimitError, StorageError
from vfs_core._support import arguments

_MAX_ID_CHARACTERS = 256
_LONGEST_WAIT = 365 * 86_400
_SCHEMA = "PRAGMA cache_size = -256; CREATE TABLE ids (id BLOB PRIMARY KEY) WITHOUT ROWID"

#: The result of `Handle.cancel`. None of these confirms that the work has stopped.
Cancellation: TypeAlias = Literal["requested", "unsupported", "too_late", "timed_out", "failed"]


class Handle:
    """A submitted request. `await handle` gives its `Outcome`.

    Attributes:
        request: The request.
        outcome: `None` until the request has ended. It never changes afterwards.
    """

    def __init__(self, backend: AgentBackend, work: RequestRunner) -> None:
        self.request: Request = work.request
        self.outcome: Outcome | None = None
        self._backend = backend
        self._work = work
        self._successor: Handle | None = None
        self._settled = asyncio.Event()

    async def result(self) -> Outcome:
        """Wait for the outcome. Cancelling this wait does not affect the request."""
        await self._settled.wait()
        assert self.outcome is not None
        return self.outcome

    def __await__(self) -> Generator[Any, None, Outcome]:
        return self.result().__await__()

    async def cancel(self, reason: str | None = None) -> Cancellation:
        """Ask the agent to stop. Only an outcome whose status is `cancelled` confirms that it has.

        Args:
            reason: Why, for the backend's `cancel_signal` mapper.

        Returns:
            `"requested"` if the agent has the signal. Otherwise `"too_late"`, `"unsupported"` (no
            `cancel_signal`), `"timed_out"` (in that mapper) or `"failed"` (it or the action).
        """
        return await self._backend._cancel(self, arguments.optional_note("reason", reason))

    def send(self, signal: Signal) -> None:
        """Queue another `signal` for an agent that is still `working`. Thread-safe.

        Raises:
            ConflictError: The request has ended.
            LimitError: 1,000 signals are already waiting.
        """
        if self._work.instance.ended.is_set():
            raise ConflictError("this request has ended")
        self._work.instance.send(signal)

    def __repr__(self) -> str:
        status = "open" if self.outcome is None else self.outcome.status
        return f"<Handle {self.request.request_id!r} {status}>"


class AgentBackend:
    """Runs each request on a fresh instance of `agent`, in a draft of the files of `context`.

    The draft lands only if the request completes before it is superseded, cancelled or timed out.
    Use a backend from one event loop, with `async with`. The three mappers may be sync or async.

    Args:
        result: Maps a terminal state to a `Report`, or a dict of its fields. `Report.of` is one.
        signal: Maps a `Request` to its first `Signal`, in place of `"vfs.request"`.
        cancel_signal: Maps a `Request` and the `reason` given to `Handle.cancel` to the `Signal`
            that asks the agent to stop. It may take the request alone.
        timeout: Seconds from `submit` to the outcome, including time in the queue.
        cancel_timeout: The most seconds that `Handle.cancel` takes.
        max_running: How many requests run at once, each on a thread.
        max_queued: How many more may wait for a thread.
        max_remembered: How many ended requests keep their handles, for a repeated `request_id`.

    Raises:
        ConfigError: An argument is invalid, or the agent has no route for the default signal.
    """

    def __init__(
        self,
        agent: Agent,
        context: ActionContext,
        *,
        result: Callable[[Any], object],
        signal: Callable[[Request], object] | None = None,
        cancel_signal: Callable[[Request, str | None], object]
        | Callable[[Request], object]
        | None = None,
        timeout: float = 60.0,
        cancel_timeout: float = 2.0,
        max_running: int = 8,
        max_queued: int = 64,
        max_remembered: int = 256,
    ) -> None:
        if not isinstance(agent, Agent) or not isinstance(context, ActionContext):
            raise ConfigError("a backend takes an Agent and an ActionContext")
        if signal is None and REQUEST_SIGNAL not in agent.routes:
            raise ConfigError(f"give the agent a route for {REQUEST_SIGNAL!r}, or pass signal=")
        self._setup = Setup(
            agent,
            context,
            arguments.function("result", result),
            None if signal is None else arguments.function("signal", signal),
            None if cancel_signal is None else _taking_reason(cancel_signal),
        )
        self._timeout = seconds("timeout", timeout)
        self._cancel_timeout = seconds("cancel_timeout", cancel_timeout)
        self._max_running = arguments.count("max_running", max_running, minimum=1)
        self._max_queued = arguments.count("max_queued", max_queued)
        self._requests = _RequestIndex(arguments.count("max_remembered", max_remembered))
        self._workers = ThreadPoolExecutor(max_running, "vfs-request")
        self._cancellers = ThreadPoolExecutor(max_running, "vfs-cancel")
        #: The open request of each task's newest revision.
        self._current: dict[str, Handle] = {}
        self._queued: dict[Handle, Context] = {}
        #: Requests that occupy a thread. An action can keep running after its request has ended.
        self._running: set[Handle] = set()
        self._timers: dict[Handle, asyncio.TimerHandle] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_closed = False

    def submit(
        self,
        input: Any = None,
        *,
        request_id: str | None = None,
        task_id: str | None = None,
        task_revision: int = 1,
        timeout: float | None = None,
    ) -> Handle:
        """Queue a request for `input`, any JSON value, and return its handle at once.

        Args:
            request_id: Random by default. Repeating one returns the first handle.
            task_id: The same for a request and its corrections. By default, the `request_id`.
            task_revision: The next revision of an open task supersedes that task's request.
            timeout: Seconds, in place of the backend's.

        Raises:
            ConfigError: An argument is invalid, or the backend is closed.
            ConflictError: The revision is not the next, or the task has ended. Or `request_id` was
                used for a different request, or for one whose handle is no longer kept.
            LimitError: The queue is full, or the input or an id is too long.
        """
        loop = self._own_loop()
        if self._is_closed:
            raise ConfigError("this backend is closed")
        encoded = encoded_input(input)
        arguments.count("task_revision", task_revision, minimum=1)
        wait = self._timeout if timeout is None else seconds("timeout", timeout)
        is_named = request_id is not None
        request_id = _checked_id("request_id", request_id) if is_named else os.urandom(16).hex()
        task_id = request_id if task_id is None else _checked_id("task_id", task_id)
        request = Request(json.loads(encoded), request_id, task_id, task_revision)
        content = json.dumps(request.input, sort_keys=True)
        digest = fingerprint(self._setup.agent.name, task_id, task_revision, content)
        if is_named and (first := self._requests.find(request_id)):
            if first._work.digest != digest:
                raise ConflictError("this request id was already used for a different request")
            return first

        earlier = self._replaced_by(request)
        waiting = len(self._queued) - (earlier in self._queued)
        if len(self._running) + waiting >= self._max_running + self._max_queued:
            raise LimitError("too many requests are running and queued; try again later")
        self._requests.evict()
        gate = Gate(time.monotonic() + wait, earlier._work.gate if earlier else None)
        handle = Handle(self, RequestRunner(self._setup, request, digest, gate, is_named))
        if earlier is not None:
            self._supersede(earlier, handle)
        self._requests.open[request_id] = self._current[task_id] = handle
        self._timers[handle] = loop.call_later(wait, self._give_up, handle, "missed its deadline")
        self._queued[handle] = copy_context()
        self._start_queued()
        return handle

    async def close(self, *, grace: float = 0.0) -> list[Outcome]:
        """Stop accepting requests, and wait up to `grace` seconds for the open ones.

        After that, queued requests end as `cancelled` and running ones as `uncertain`.

        Returns:
            Every `uncertain` outcome that the backend still keeps.
        """
        self._own_loop()
        wait = arguments.age("grace", grace).total_seconds()
        self._is_closed = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    for handle in list(self._requests.open.values()):
                        await handle
        finally:
            for handle in list(self._queued):
                self._withdraw(handle, "The backend closed before the request started.")
            for handle in list(self._requests.open.values()):
                self._give_up(handle, "was still running when the backend closed")
            self._workers.shutdown(wait=False)
            self._cancellers.shutdown(wait=False)
            self._requests.close()
        known = dict.fromkeys([*self._requests.ended.values(), *self._running])
        return [h.outcome for h in known if h.outcome and h.outcome.status == "uncertain"]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if not self._is_closed and (uncertain := await self.close()):
            logger.warning("Closed with uncertain requests: %r", [o.request_id for o in uncertain])

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        with suppress(RuntimeError):
            loop = asyncio.get_running_loop()
            if self._loop in (None, loop):
                self._loop = loop
                return loop
        raise ConfigError("use a backend inside a running event loop, and always the same one")

    # Corrections.

    def _replaced_by(self, request: Request) -> Handle | None:
        earlier = self._current.get(request.task_id)
        if earlier is None and request.task_revision > 1:
            raise ConflictError("this task has ended, so it cannot be corrected")
        if earlier is not None and request.task_revision != earlier.request.task_revision + 1:
            raise ConflictError(f"this task is at revision {earlier.request.task_revision}")
        return earlier

    def _supersede(self, handle: Handle, successor: Handle) -> None:
        work = handle._work
        if not work.gate.shut():
            raise ConflictError("this task has completed, so it cannot be corrected")
        handle._successor = successor
        # A request that is writing is settled later, when its thread has tried to put files back.
        if work.gate.phase == "open":
            self._settle(handle, work.outcome("superseded"))

    # Running.

    def _start_queued(self) -> None:
        while self._queued and len(self._running) < self._max_running:
            handle = next(iter(self._queued))
            self._running.add(handle)
            self._workers.submit(self._queued.pop(handle).run, self._run, handle)

    def _run(self, handle: Handle) -> None:
        self._on_loop(self._on_finished, handle, handle._work.run())

    def _on_finished(self, handle: Handle, outcome: Outcome | None) -> None:
        self._running.discard(handle)
        if outcome is not None:
            self._settle(handle, outcome)
        self._start_queued()

    def _on_loop(self, callback: Callable[..., object], *values: object) -> None:
        assert self._loop is not None
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(callback, *values)

    # Ending.

    def _give_up(self, handle: Handle, reason: str) -> None:
        work = handle._work
        work.gate.shut()
        files = "none" if work.gate.phase == "open" else "unknown"
        self._settle(handle, work.outcome("uncertain", error=f"The request {reason}.", files=files))

    def _withdraw(self, handle: Handle, reason: str) -> None:
        self._settle(handle, handle._work.outcome("cancelled", summary=reason))

    def _settle(self, handle: Handle, outcome: Outcome) -> None:
        if handle.outcome is not None:
            return
        work = handle._work
        if handle._successor is None:
            del self._current[handle.request.task_id]
        elif outcome.files == "none":
            outcome = work.outcome("superseded", current=False)
        else:
            outcome = replace(outcome, current=False)
            logger.warning("The superseded request %r may have left files", outcome.request_id)
        work.gate.shut()
        work.end()
        self._timers.pop(handle).cancel()
        self._queued.pop(handle, None)
        self._requests.end(handle.request.request_id)
        handle.outcome = outcome
        handle._settled.set()

    async def _cancel(self, handle: Handle, reason: str | None) -> Cancellation:
        loop, work = self._own_loop(), handle._work
        if self._setup.cancel_signal is None:
            return "unsupported"
        if work.instance.ended.is_set():
            return "too_late"
        if handle in self._queued:
            summary = "Cancelled before it started"
            self._withdraw(handle, f"{summary}: {reason}" if reason else f"{summary}.")
            return "requested"
        answer: Cancellation = "timed_out"
        try:
            async with asyncio.timeout(self._cancel_timeout):
                # Map and deliver separately, so that a signal mapped after the timeout is dropped.
                mapping = partial(work.cancel_signal, reason, self._cancel_timeout)
                signal = await loop.run_in_executor(self._cancellers, copy_context().run, mapping)
                if work.instance.ended.is_set():
                    return "too_late"
                answer = "requested"
                delivery = loop.run_in_executor(
                    self._cancellers, copy_context().run, self._deliver, handle, signal
                )
                return "requested" if await asyncio.shield(delivery) else "failed"
        except TimeoutError:
            return answer
        except Exception:
            if work.instance.ended.is_set():
                return "too_late"
            logger.exception("Cancelling %r failed", handle.request.request_id)
            return "failed"

    def _deliver(self, handle: Handle, signal: Signal) -> bool:
        answer = handle._work.ask_to_cancel(signal)
        if isinstance(answer, Outcome):
            self._on_loop(self._settle, handle, answer)
        return bool(answer)


def seconds(name: str, value: float) -> float:
    return min(arguments.duration(name, value).total_seconds(), _LONGEST_WAIT)


def _taking_reason(mapper: Callable[..., object]) -> Callable[[Request, str | None], object]:
    """Return `mapper` as a function of a request and a reason, even if it takes only the first."""
    arguments.function("cancel_signal", mapper)
    try:
        others = list(inspect.signature(mapper).parameters.values())[1:]
    except ValueError:
        others = []
    if any(p.name == "reason" and p.kind is not p.POSITIONAL_ONLY for p in others):
        return lambda request, reason: mapper(request, reason=reason)
    if any(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in others):
        return mapper
    return lambda request, reason: mapper(request)


def _checked_id(name: str, value: object) -> str:
    checked = arguments.text(name, value)
    if len(checked) > _MAX_ID_CHARACTERS:
        raise LimitError(f"{name} is over {_MAX_ID_CHARACTERS} characters")
    return checked


class _RequestIndex:
    """Keeps the handles of open requests, and of the last `size` that have ended.

    For older requests it keeps only a digest of the id, in a temporary SQLite database that spills
    to disk once it outgrows its cache.
    """

    def __init__(self, size: int) -> None:
        self.open: dict[str, Handle] = {}
        self.ended: OrderedDict[str, Handle] = OrderedDict()
        self._size = size
        self._older: sqlite3.Connection | None = None

    def find(self, request_id: str) -> Handle | None:
        """Return the handle, or `None` for a new id. Raise if the handle has been evicted."""
        handle = self.open.get(request_id) or self.ended.get(request_id)
        may_be_older = handle is None and self._older is not None
        if may_be_older and self._execute("SELECT 1 FROM ids WHERE id = ?", request_id):
            raise ConflictError("this request id has run, and its outcome is no longer kept")
        return handle

    def end(self, request_id: str) -> None:
        self.ended[request_id] = self.open.pop(request_id)

    def evict(self) -> None:
        while len(self.ended) > self._size:
            oldest = next(iter(self.ended))
            self._execute("INSERT INTO ids VALUES (?)", oldest)
            del self.ended[oldest]

    def close(self) -> None:
        if self._older is not None:
            self._older.close()
            self._older = None

    def _execute(self, statement: str, request_id: str) -> object:
        try:
            if self._older is None:
                self._older = sqlite3.connect("", isolation_level=None)
                self._older.executescript(_SCHEMA)
            key = bytes.fromhex(fingerprint(request_id))
            return self._older.execute(statement, (key,)).fetchone()
        except sqlite3.Error as error:
            raise StorageError(f"cannot keep past request ids: {error}") from None
