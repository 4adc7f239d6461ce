"""What a `ContextPolicy` reads, and what it may decide."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from vfs_actions.tasks.handle import Handle
from vfs_actions.tasks.messages import Outcome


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
