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

from vfs_actions.tasks.backend import AgentBackend, Cancellation, Handle, seconds
from vfs_actions.tasks.messages import Outcome, encoded_input
from vfs_core import ConfigError, ConflictError, LimitError, NotFoundError
from vfs_core._support import arguments

_MAX_UTTERANCES = 1000
_MAX_PENDING_DELEGATIONS = 100
_MAX_ENDED_TASKS = 100


@dataclass(frozen=True, slots=True)
class Utterance:
    text: str
    speaker: str


@dataclass(frozen=True, slots=True)
class Delegation:
    """The front end's wish that some work be done. A task claims it, and takes its `id`."""

    id: str
    hint: Any = None


@dataclass(frozen=True, slots=True)
class ContextChange:
    names: tuple[str, ...]


Trigger: TypeAlias = Utterance | Delegation | ContextChange


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    revision: int
    input: Any
    #: `None` while it is open.
    outcome: Outcome | None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A conversation at one moment. Each sequence has its oldest item first."""

    transcripts: tuple[Utterance, ...]
    application: Mapping[str, Any]
    #: Those that no task has claimed.
    delegations: tuple[Delegation, ...]
    tasks: tuple[Task, ...]

    @property
    def open_tasks(self) -> tuple[Task, ...]:
        return tuple(task for task in self.tasks if task.outcome is None)


# Decisions are named as verbs, and are classes so that a host can `match` on them.


@dataclass(frozen=True, slots=True)
class start_task:
    """Claim a pending delegation, and submit `input` as the first revision of its task."""

    delegation_id: str
    input: Any = None


@dataclass(frozen=True, slots=True)
class supersede_task:
    """Replace the request of an open task. `revision` is the one that is being replaced."""

    task_id: str
    revision: int
    input: Any = None


@dataclass(frozen=True, slots=True)
class request_clarification:
    """A question for the host to put to the caller. The delegation it is about stays pending."""

    question: str
    delegation_id: str | None = None


@dataclass(frozen=True, slots=True)
class no_action:
    """Do nothing. Naming a pending delegation declines it."""

    delegation_id: str | None = None


Decision: TypeAlias = start_task | supersede_task | request_clarification | no_action
Rejection: TypeAlias = Literal["not_pending", "unknown_task", "stale", "too_late", "overloaded"]


@dataclass(frozen=True, slots=True)
class Verdict:
    """What became of a decision. A rejected one has changed nothing."""

    decision: Decision
    rejection: Rejection | None = None
    #: The request that it submitted.
    handle: Handle | None = None

    @property
    def accepted(self) -> bool:
        return self.rejection is None


class ContextPolicy(Protocol):
    """Turns a conversation into decisions. They authorise nothing: that is up to the actions."""

    def interpret(
        self, snapshot: Snapshot, trigger: Trigger
    ) -> Iterable[Decision] | Awaitable[Iterable[Decision]]:
        """Sync or async. The conversation may move on meanwhile."""


class Conversation:
    """One caller's transcripts, application context and tasks.

    `hear`, `delegate` and `update` each note something, ask the policy, and return the verdicts
    on its decisions. The policy is asked about one thing at a time, for up to `timeout` seconds.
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
        utterance = Utterance(arguments.note("text", text), arguments.text("speaker", speaker))
        self._transcripts.append(utterance)
        return await self._interpret(utterance)

    async def delegate(self, hint: Any = None) -> list[Verdict]:
        """Add a pending delegation, which one task can claim."""
        if len(self._pending) >= _MAX_PENDING_DELEGATIONS:
            raise LimitError(f"{_MAX_PENDING_DELEGATIONS} delegations are already pending")
        delegation = Delegation(os.urandom(16).hex(), hint)
        self._pending[delegation.id] = delegation
        return await self._interpret(delegation)

    async def update(self, **application: Any) -> list[Verdict]:
        """Change the application context."""
        self._application |= application
        return await self._interpret(ContextChange(tuple(application)))

    def snapshot(self) -> Snapshot:
        tasks = (
            Task(task_id, h.request.task_revision, deepcopy(h.request.input), h.outcome)
            for task_id, h in self._tasks.items()
        )
        application = MappingProxyType(dict(self._application))
        pending = tuple(self._pending.values())
        return Snapshot(tuple(self._transcripts), application, pending, tuple(tasks))

    def decide(self, decision: Decision) -> Verdict:
        """Carry out one decision, unless the conversation has moved past it."""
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
        """The outcome of a task's last revision, however often it is corrected meanwhile."""
        handle = self._handle(task_id)
        outcome = await handle
        while handle._successor is not None:
            handle = handle._successor
            outcome = await handle
        return outcome

    async def cancel(self, task_id: str) -> Cancellation:
        return await self._handle(task_id).cancel()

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
            # All are checked first, so that a bad one cannot lose the verdicts on the others.
            return [self.decide(decision) for decision in [_check(each) for each in decisions]]

    async def _ask(self, snapshot: Snapshot, trigger: Trigger) -> object:
        def ask() -> object:
            answer = self._policy.interpret(snapshot, trigger)
            return list(answer) if inspect.isgenerator(answer) else answer

        answer = await asyncio.to_thread(ask)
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
