"""`Conversation`: what a `ContextPolicy` reads, what it may decide, and carrying that out."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections import deque
from collections.abc import Awaitable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, Protocol, TypeAlias

from vfs_actions.runtime.waiting import ask_host
from vfs_actions.tasks.backend import AgentBackend, Cancellation, Handle, seconds
from vfs_actions.tasks.messages import Outcome, encoded_input
from vfs_core import ConfigError, ConflictError, LimitError, NotFoundError
from vfs_core._support import arguments

_MAX_UTTERANCES = 1000
_MAX_PENDING_DELEGATIONS = 100
_MAX_ENDED_TASKS = 100


@dataclass(frozen=True, slots=True)
class Utterance:
    """The `text` that a `speaker` said, from `Conversation.hear`."""

    text: str
    speaker: str


@dataclass(frozen=True, slots=True)
class Delegation:
    """The front end's call for work, with any `hint`. The task that claims it takes its `id`."""

    id: str
    hint: Any = None


@dataclass(frozen=True, slots=True)
class ContextChange:
    """The `names` of the application values that `Conversation.update` has set."""

    names: tuple[str, ...]


Trigger: TypeAlias = Utterance | Delegation | ContextChange


@dataclass(frozen=True, slots=True)
class Task:
    """A task's `id`, and its newest `revision`, `input` and `outcome` (`None` while it is open)."""

    id: str
    revision: int
    input: Any
    outcome: Outcome | None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A conversation at one moment. Each sequence has its oldest item first.

    Attributes:
        transcripts: The last 1,000 utterances.
        application: The host's own values, as `Conversation.update` has set them.
        delegations: Those that are pending: neither claimed by a task nor declined.
        tasks: The open tasks, and about the last 100 that have ended.
    """

    transcripts: tuple[Utterance, ...]
    application: Mapping[str, Any]
    delegations: tuple[Delegation, ...]
    tasks: tuple[Task, ...]

    @property
    def open_tasks(self) -> tuple[Task, ...]:
        """The tasks that have no outcome yet."""
        return tuple(task for task in self.tasks if task.outcome is None)


# Decisions are named as verbs, and are classes so that a host can `match` on them.


@dataclass(frozen=True, slots=True)
class start_task:
    """Claim the pending `delegation_id`, and submit `input` as the first revision of its task."""

    delegation_id: str
    input: Any = None


@dataclass(frozen=True, slots=True)
class supersede_task:
    """Replace the request at `revision` of the open task `task_id` with one for `input`."""

    task_id: str
    revision: int
    input: Any = None


@dataclass(frozen=True, slots=True)
class request_clarification:
    """Have the host ask the caller `question`. Any `delegation_id` it is about stays pending."""

    question: str
    delegation_id: str | None = None


@dataclass(frozen=True, slots=True)
class no_action:
    """Do nothing, except decline the pending `delegation_id` if one is given."""

    delegation_id: str | None = None


Decision: TypeAlias = start_task | supersede_task | request_clarification | no_action
Rejection: TypeAlias = Literal["not_pending", "unknown_task", "stale", "too_late", "overloaded"]


@dataclass(frozen=True, slots=True)
class Verdict:
    """The result of carrying out a `decision`.

    Attributes:
        rejection: Why it was rejected, in which case it changed nothing. Otherwise `None`.
        handle: The request that it submitted, if any.
    """

    decision: Decision
    rejection: Rejection | None = None
    handle: Handle | None = None

    @property
    def accepted(self) -> bool:
        """Whether the decision was carried out."""
        return self.rejection is None


class ContextPolicy(Protocol):
    """Turns a conversation into decisions. They authorise nothing: that is up to the actions."""

    def interpret(
        self, snapshot: Snapshot, trigger: Trigger
    ) -> Iterable[Decision] | Awaitable[Iterable[Decision]]:
        """Return the decisions for `trigger`, the event that has just happened. It may be async.

        `snapshot` can go stale meanwhile. A decision that no longer applies is then rejected.
        """


class Conversation:
    """Tracks one caller's conversation. `policy` decides on tasks, and `backend` runs them.

    `hear`, `delegate` and `update` each record an event, ask the policy, and return a `Verdict` for
    each of its decisions. The policy is asked about one event at a time. If it raises or times out,
    the error comes out of that call, and none of its decisions is carried out.

    Args:
        application: The host's own values at the start, for the policy to read.
        timeout: The most seconds that the policy may take for one event.
    """

    def __init__(
        self,
        backend: AgentBackend,
        policy: ContextPolicy,
        *,
        application: Mapping[str, Any] | None = None,
        timeout: float = 30.0,
    ) -> None:
        if not isinstance(backend, AgentBackend) or not hasattr(policy, "interpret"):
            raise ConfigError("a conversation takes an AgentBackend and a ContextPolicy")
        self._backend = backend
        self._policy = policy
        self._timeout = seconds("timeout", timeout)
        self._application = dict(application or {})
        self._transcripts: deque[Utterance] = deque(maxlen=_MAX_UTTERANCES)
        self._pending: dict[str, Delegation] = {}
        #: The handle of each task's newest revision.
        self._tasks: dict[str, Handle] = {}
        self._policy_lock = asyncio.Lock()

    async def hear(self, text: str, *, speaker: str = "caller") -> list[Verdict]:
        """Record that `speaker` said `text`, and return the verdicts on the policy's decisions."""
        utterance = Utterance(arguments.note("text", text), arguments.text("speaker", speaker))
        self._transcripts.append(utterance)
        return await self._interpret(utterance)

    async def delegate(self, hint: Any = None) -> list[Verdict]:
        """Add a pending delegation with `hint`, which one task can claim, and return the verdicts.

        Raises:
            LimitError: 100 delegations are already pending.
        """
        if len(self._pending) >= _MAX_PENDING_DELEGATIONS:
            raise LimitError(f"{_MAX_PENDING_DELEGATIONS} delegations are already pending")
        delegation = Delegation(os.urandom(16).hex(), hint)
        self._pending[delegation.id] = delegation
        return await self._interpret(delegation)

    async def update(self, **application: Any) -> list[Verdict]:
        """Set the given `application` values, and return the verdicts on the policy's decisions."""
        self._application |= application
        return await self._interpret(ContextChange(tuple(application)))

    def snapshot(self) -> Snapshot:
        """Return the conversation as it is now."""
        tasks = (
            Task(task_id, h.request.task_revision, deepcopy(h.request.input), h.outcome)
            for task_id, h in self._tasks.items()
        )
        application = MappingProxyType(dict(self._application))
        pending = tuple(self._pending.values())
        return Snapshot(tuple(self._transcripts), application, pending, tuple(tasks))

    def decide(self, decision: Decision) -> Verdict:
        """Carry out `decision` without asking the policy, or reject it, and return the verdict."""
        _check(decision)
        if isinstance(decision, supersede_task):
            if (handle := self._tasks.get(decision.task_id)) is None:
                return Verdict(decision, "unknown_task")
            if decision.revision != handle.request.task_revision:
                return Verdict(decision, "stale")
            return self._submit(decision, decision.task_id, handle.request.task_revision + 1)
        if decision.delegation_id is not None and decision.delegation_id not in self._pending:
            return Verdict(decision, "not_pending")
        if isinstance(decision, start_task):
            return self._submit(decision, decision.delegation_id, 1)
        if isinstance(decision, no_action) and decision.delegation_id is not None:
            del self._pending[decision.delegation_id]
        return Verdict(decision)

    async def result(self, task_id: str) -> Outcome:
        """Wait for the outcome of the task `task_id`, following any corrections to the last one.

        Raises:
            NotFoundError: The conversation has no such task, or no longer keeps it.
        """
        handle = self._handle(task_id)
        outcome = await handle
        while handle._successor is not None:
            handle = handle._successor
            outcome = await handle
        return outcome

    async def cancel(self, task_id: str, reason: str | None = None) -> Cancellation:
        """As `Handle.cancel`, with `reason`, for the newest request of `task_id`.

        It raises as `result` does.
        """
        return await self._handle(task_id).cancel(reason)

    def _handle(self, task_id: str) -> Handle:
        if task_id not in self._tasks:
            raise NotFoundError("this conversation has no such task")
        return self._tasks[task_id]

    async def _interpret(self, trigger: Trigger) -> list[Verdict]:
        async with self._policy_lock:
            async with asyncio.timeout(self._timeout):
                decisions = await self._ask(self.snapshot(), trigger)
            if not isinstance(decisions, Iterable):
                raise ConfigError("interpret must return a list of decisions")
            # Validate all first: raising halfway would lose the verdicts on those carried out.
            return [self.decide(decision) for decision in [_check(each) for each in decisions]]

    async def _ask(self, snapshot: Snapshot, trigger: Trigger) -> object:
        def ask() -> object:
            answer = self._policy.interpret(snapshot, trigger)
            return list(answer) if inspect.isgenerator(answer) else answer

        answer = await ask_host(ask)
        return await answer if inspect.isawaitable(answer) else answer

    def _submit(
        self, decision: start_task | supersede_task, task_id: str, revision: int
    ) -> Verdict:
        try:
            handle = self._backend.submit(decision.input, task_id=task_id, task_revision=revision)
        except ConflictError:
            return Verdict(decision, "too_late")
        except LimitError:
            return Verdict(decision, "overloaded")
        self._pending.pop(task_id, None)
        self._tasks[task_id] = handle
        ended = [key for key, each in self._tasks.items() if each.outcome is not None]
        for key in ended[:-_MAX_ENDED_TASKS]:
            del self._tasks[key]
        return Verdict(decision, handle=handle)


def _check(decision: object) -> Decision:
    if not isinstance(decision, Decision):
        raise ConfigError(f"not a decision: {type(decision).__name__}")
    if isinstance(decision, supersede_task):
        arguments.text("task_id", decision.task_id)
    elif isinstance(decision, start_task) or decision.delegation_id is not None:
        arguments.text("delegation_id", decision.delegation_id)
    if isinstance(decision, start_task | supersede_task):
        encoded_input(decision.input)
    return decision
