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
    """One try at a task. A correction is a new request for the task's next revision."""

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
    """Subclass it to add fields, each with a default. Any status but `working` is terminal."""

    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True)

    status: Literal["working", "completed", "failed", "cancelled"] = "working"
    #: The `text` and the `data` of the last action that succeeded.
    last_answer: str | None = None
    data: dict[str, Any] = {}
    error: str | None = None


class Report(BaseModel):
    """What a result mapper makes of a terminal state. It has no room for an identity."""

    model_config = ConfigDict(extra="forbid", frozen=True, revalidate_instances="always")

    status: Literal["completed", "failed", "cancelled"]
    facts: dict[str, JsonValue] = {}
    summary: str | None = None

    @classmethod
    def of(cls, state: AgentState) -> Report:
        """The plain mapper: the last action's data, and its answer or its error."""
        summary = state.error or state.last_answer
        return cls.model_validate({"status": state.status, "facts": state.data, "summary": summary})


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a request ended. Only `facts`, `summary` and a reported status come from the mapper."""

    request_id: str
    task_id: str
    task_revision: int
    #: The name of the agent.
    provider: str
    status: Status
    facts: dict[str, Any] = field(default_factory=dict)
    summary: str | None = None
    error: str | None = None
    #: Whether the request's changes are in the filesystem. Only `uncertain` can leave it unknown.
    files: Files = "none"
    undo_id: str | None = None
    #: False once a correction has taken this request's place.
    current: bool = True
    #: Whether this was read from the record that another backend left for the same request id.
    replayed: bool = False


def encoded_input(value: object) -> str:
    """As JSON, from which each reader gets a copy of its own."""
    try:
        encoded = json.dumps(value)
    except (TypeError, ValueError, RecursionError):
        raise ConfigError("a request's input must be made of JSON values") from None
    if len(encoded) > _MAX_INPUT_CHARACTERS:
        raise LimitError(f"a request's input is over {_MAX_INPUT_CHARACTERS:,} characters as JSON")
    return encoded
