"""Running one request on a worker thread, from its first signal to its outcome."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from math import inf
from queue import Empty
from typing import Any

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.results import Preview, Result
from vfs_actions.definition.transaction import run_callbacks
from vfs_actions.runtime.call import Approver
from vfs_actions.runtime.previews import has_own_revision
from vfs_actions.runtime.waiting import result_of
from vfs_actions.tasks.agent import ActionEffects, Agent, AgentContext, Instance
from vfs_actions.tasks.landing import Gate, Landing
from vfs_actions.tasks.messages import REQUEST_SIGNAL, Outcome, Report, Request, Signal, Status
from vfs_core import Draft, Filesystem, VFSError

logger = logging.getLogger("vfs_actions.tasks")


@dataclass(frozen=True, slots=True)
class Setup:
    """What the requests of one backend share."""

    agent: Agent
    context: ActionContext
    result: Callable[[Any], object]
    signal: Callable[[Request], object] | None
    cancel_signal: Callable[[Request, str | None], object] | None
    #: Cached across requests, since a toolkit rebuilds its policy's views for each new filesystem.
    read_only: Callable[[Filesystem], Filesystem] = field(
        default_factory=lambda: lru_cache(1)(Filesystem.read_only)
    )


class RequestRunner:
    """Runs one request. A method returns `None` if the request was ended from outside."""

    def __init__(
        self, setup: Setup, request: Request, digest: str, gate: Gate, may_be_repeat: bool
    ) -> None:
        self.request = request
        self.digest = digest
        self.gate = gate
        self.instance = Instance(setup.agent, request)
        self._setup = setup
        self._may_be_repeat = may_be_repeat
        self._landing = Landing(setup.agent.toolkit, setup.context, request.request_id, digest)
        self._loop = asyncio.get_running_loop()
        self._callbacks: list[Callable[[], object]] = []
        self._waiting_on: set[Future[object]] = set()

    def outcome(self, status: Status, **details: Any) -> Outcome:
        request = self.request
        identities = request.request_id, request.task_id, request.task_revision
        return Outcome(*identities, self._setup.agent.name, status, **details)

    def end(self) -> None:
        """Wake the request's thread if it waits for a signal, or for an async host function."""
        self.instance.end()
        for future in list(self._waiting_on):
            future.cancel()

    def run(self) -> Outcome | None:
        try:
            # Wait for the task's previous revision, which may still be putting its files back.
            if not self.gate.task_lock.acquire(timeout=self._seconds_left):
                return None
            self.gate.task_lock.release()
            base = self._setup.context.resolve()
            if not self._setup.agent.mutates:
                return self._drive(self._setup.read_only(base), None)
            if self._may_be_repeat and (earlier := self._landing.earlier_result()):
                return self._refused_or_replayed(earlier)
            with base.draft() as draft:
                return self._drive(draft, draft)
        except BaseException as error:
            # A storage error before any writing is a plain failure. Anything else is uncertain.
            is_clean = isinstance(error, VFSError) and self.gate.phase == "open"
            return self._log_failure("The request", error, "failed" if is_clean else "uncertain")

    def _drive(self, fs: Filesystem, draft: Draft | None) -> Outcome | None:
        instance = self.instance
        try:
            signal: Signal | None = self._first_signal()
        except Exception as error:
            return self._log_failure("The signal mapper", error)
        context = self._confined(fs)
        while signal is not None and not instance.ended.is_set():
            result, effects = self._act(signal, context)
            if result.ok:
                self._callbacks += effects.callbacks
                status = "working" if effects.signals else "completed"
                fields = {"status": status, "last_answer": result.text, "data": result.data}
                fields |= effects.fields
            else:
                fields = {"status": "failed", "error": result.text}
            if instance.advance(fields):
                return self._conclude(draft)
            for following in effects.signals:
                instance.send(following)
            try:
                signal = instance.signals.get(timeout=self._seconds_left)
            except Empty:
                break
        return None

    def _first_signal(self) -> Signal:
        if self._setup.signal is not None:
            return self._mapped_signal(self._setup.signal)
        wanted = self._setup.agent.routes[REQUEST_SIGNAL].input_schema["properties"]
        names = (name for name in Request.__slots__ if name in wanted)
        return Signal(REQUEST_SIGNAL, {name: getattr(self.request, name) for name in names})

    def _mapped_signal(self, mapper: Callable[[Request], object], seconds: float = inf) -> Signal:
        signal = self._awaited(mapper(self.request), seconds)
        if not isinstance(signal, Signal):
            raise TypeError(f"the mapper must return a Signal, not {type(signal).__name__}")
        return signal

    def _confined(self, fs: Filesystem) -> ActionContext:
        """Return the host's context with `fs` as its files, and the rest read-only."""
        host = self._setup.context
        return ActionContext(
            fs,
            filesystems={name: host.resolve(name).read_only() for name in host.filesystems},
            tenant=host.tenant,
            actor=host.actor,
            run_id=host.run_id,
            deps=host.deps,
            absolute_root=host.absolute_root,
        )

    def _act(self, signal: Signal, context: ActionContext) -> tuple[Result, ActionEffects]:
        effects, agent = ActionEffects(), self._setup.agent
        if (action := agent.routes.get(signal.type)) is None:
            message = f"The agent has no route for the signal {quoted(signal.type, 60)}."
            return Result(message, error=ActionError("unknown_action", message)), effects
        context._new_running_context = partial(AgentContext, self.instance, effects)
        call = agent.toolkit.call(action, signal.data, context)
        if call.approve is not None:
            call.approve = partial(self._call_approver, call.approve)
        return call.run(), effects

    def _call_approver(self, approve: Approver, preview: Preview) -> object:
        """Call `approve`. An async one runs on the host's loop, and ends when the request does."""
        try:
            return not self.instance.ended.is_set() and self._awaited(approve(preview))
        except Exception:
            if self._is_over:
                return False
            raise

    # Cancelling, on a thread beside the one that runs the request.

    def cancel_signal(self, reason: str | None, seconds: float) -> Signal:
        mapper = self._setup.cancel_signal
        assert mapper is not None
        return self._mapped_signal(lambda request: mapper(request, reason), seconds)

    def ask_to_cancel(self, signal: Signal) -> Outcome | bool:
        """Run the cancel action. Return the outcome if it cancelled, else whether it succeeded.

        The request's thread is using the draft, so this action gets the host's files, read-only.
        """
        context = self._confined(self._setup.read_only(self._setup.context.resolve()))
        result, effects = self._act(signal, context)
        if not result.ok:
            return False
        if effects.fields.get("status") == "cancelled":
            effects.fields = {"last_answer": result.text, "data": result.data} | effects.fields
        else:
            # Ignore any other status: completing from here would land half-done work.
            effects.fields.pop("status", None)
        has_cancelled = self.instance.advance(effects.fields)
        for following in effects.signals:
            self.instance.send(following)
        run_callbacks(effects.callbacks)
        return (has_cancelled and self._conclude(None)) or True

    # From a terminal state to an outcome.

    def _conclude(self, draft: Draft | None) -> Outcome | None:
        state = self.instance.state
        try:
            mapped = self._awaited(self._setup.result(state))
            report = Report.model_validate(dict(mapped) if isinstance(mapped, Mapping) else mapped)
            if report.status not in (state.status, "failed"):
                raise ValueError(f"a state that is {state.status} was mapped to {report.status}")
        except Exception as error:
            return self._log_failure("The result mapper", error)
        outcome = self.outcome(
            report.status, facts=report.facts, summary=report.summary, error=state.error
        )
        if report.status != "completed":
            return outcome
        if draft is not None and has_own_revision(draft, self._setup.context.resolve()):
            error_text = "An action made a revision, which would end with the request's draft."
            return self.outcome("failed", error=error_text)
        if draft is not None and draft.changes():
            return self._land(draft, report)
        if not self.gate.advance("committed"):
            return None
        run_callbacks(self._callbacks)
        return outcome

    def _land(self, draft: Draft, report: Report) -> Outcome | None:
        with self.gate.task_lock:
            if not self.gate.advance("writing"):
                return None
            result = self._landing.land(draft, self.gate, report)
        if result.error is None and not result.replayed:
            run_callbacks(self._callbacks)
            details = {"facts": report.facts, "summary": report.summary}
            return self.outcome("completed", **details, files="applied", undo_id=result.undo_id)
        if result.error is not None and not self._landing.left_nothing(result.error):
            error = f"Some of the request's files may be in the store. {result.text}"
            return self.outcome("uncertain", error=error, files="unknown")
        return self._refused_or_replayed(result)

    def _refused_or_replayed(self, result: Result) -> Outcome:
        if result.error is not None:
            if self._seconds_left == 0:
                return self.outcome("uncertain", error="The request missed its deadline.")
            return self.outcome("failed", error=result.text)
        # A purge erases the stored report.
        report = result.data.get("report") or {"facts": {}, "summary": result.text}
        outcome = self.outcome(
            "completed",
            facts=report["facts"],
            summary=report["summary"],
            files="none" if result.data.get("undone") else "applied",
            undo_id=result.undo_id,
            replayed=True,
        )
        if self.gate.advance("committed"):
            return outcome
        return replace(outcome, status="uncertain", error="This request id had already landed.")

    def _log_failure(
        self, what: str, cause: BaseException, status: Status = "uncertain"
    ) -> Outcome | None:
        is_open = self.gate.phase == "open"
        if is_open and self._is_over:
            return None
        # The exception's message may hold a secret, so it goes to the log and not the outcome.
        logger.error("%s failed for %r", what, self.request.request_id, exc_info=cause)
        error = f"{what} failed ({type(cause).__name__})."
        return self.outcome(status, error=error, files="none" if is_open else "unknown")

    # Waiting.

    @property
    def _seconds_left(self) -> float:
        return max(0.0, self.gate.deadline - time.monotonic())

    @property
    def _is_over(self) -> bool:
        return self.gate.is_shut or self._seconds_left == 0

    def _awaited(self, value: object, seconds: float = inf) -> object:
        """Return `value`, first awaiting it on the host's event loop if it is awaitable."""
        if not inspect.isawaitable(value):
            return value
        future = asyncio.run_coroutine_threadsafe(result_of(value), self._loop)
        self._waiting_on.add(future)
        try:
            return future.result(0 if self._is_over else min(seconds, self._seconds_left))
        finally:
            self._waiting_on.discard(future)
            with suppress(RuntimeError):  # The loop has closed.
                future.cancel()
