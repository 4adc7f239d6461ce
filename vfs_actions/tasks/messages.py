"""What goes into a request, and what comes out."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, JsonValue

from vfs_core import ConfigError, LimitError

REQUEST_SIGNAL = "vfs.request"
_MAX_INPUT_CHARACTERS = 1 << 20

Status: TypeAlias = Literal["completed", "failed", "cancelled", "superseded", "uncertain"]
Files: TypeAlias = Literal["applied", "none", "unknown"]


@dataclass(frozen=True, slots=True)
class Request:
    """One attempt at a task, with its JSON `input` and its own `request_id`.

    A correction is a new request with the same `task_id` and the next `task_revision`.
    """

    input: Any
    request_id: str
    task_id: str
    task_revision: int


@dataclass(frozen=True, slots=True)
class Signal:
    """A message to an agent: `type` picks the action, and `data` is its arguments."""

    type: str
    data: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.type, str) or not isinstance(self.data, Mapping):
            raise ConfigError("a Signal takes a type, which is a str, and a mapping of arguments")


class AgentState(BaseModel):
    """An agent's state during one request. Subclass it to add fields, each with a default.

    Attributes:
        status: Any but `"working"` is terminal.
        last_answer, data: The `text` and the `data` of the last action that succeeded.
        error: The message of the action that failed, if one did.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True)

    status: Literal["working", "completed", "failed", "cancelled"] = "working"
    last_answer: str | None = None
    data: dict[str, Any] = {}
    error: str | None = None


class Report(BaseModel):
    """What a result mapper returns. The backend adds the request's ids, so a mapper cannot.

    Attributes:
        status: The terminal state's own status, or `"failed"`.
        facts, summary: JSON values for the host, and text for the caller.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, revalidate_instances="always")

    status: Literal["completed", "failed", "cancelled"]
    facts: dict[str, JsonValue] = {}
    summary: str | None = None

    @classmethod
    def of(cls, state: AgentState) -> Report:
        """Report the data of `state` as the facts, and its error or last answer as the summary."""
        summary = state.error or state.last_answer
        return cls.model_validate({"status": state.status, "facts": state.data, "summary": summary})


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a request ended.

    Attributes:
        request_id, task_id, task_revision: As in the `Request`.
        provider: The name of the agent.
        status: The report's, or `"superseded"` by a correction. It is `"uncertain"` after a missed
            deadline, a broken mapper, a store failure during the writing, or `close`.
        facts, summary: As in the `Report`.
        error: Why it failed or is uncertain.
        files: Whether its changes are in the filesystem. Only `uncertain` can leave it `"unknown"`.
        undo_id: The undo record of those changes, for `Filesystem.undo`.
        current: False if a correction has replaced this request.
        replayed: Whether this is the stored outcome from another backend that ran the same id.
    """

    request_id: str
    task_id: str
    task_revision: int
    provider: str
    status: Status
    facts: dict[str, Any] = field(default_factory=dict)
    summary: str | None = None
    error: str | None = None
    files: Files = "none"
    undo_id: str | None = None
    current: bool = True
    replayed: bool = False


def encoded_input(value: object) -> str:
    """Validate a request's input, and return it as JSON."""
    try:
        encoded = json.dumps(value)
    except (TypeError, ValueError, RecursionError):
        raise ConfigError("a request's input must be made of JSON values") from None
    if len(encoded) > _MAX_INPUT_CHARACTERS:
        raise LimitError(f"a request's input is over {_MAX_INPUT_CHARACTERS:,} characters as JSON")
    return encoded
