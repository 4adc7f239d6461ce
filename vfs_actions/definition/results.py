"""What a toolkit gives its host: `Preview`, `Result` and `Event`."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.models import Image
from vfs_actions.definition.moves import summarised
from vfs_core import Change

_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring = 1, 100


@dataclass(frozen=True, slots=True)
class Preview:
    """What a call would change.

    Attributes:
        action: The name of the action.
        arguments: The arguments that were given, validated and as JSON values.
        changes: Each changed path. One in another of the context's filesystems is `name:path`.
            A moved directory has a change for each path in it, and `text` shows them as one.
        diff: The unified diff, cut at 1,000,000 characters.
        digest: Identifies exactly this change, on any replica. Pass it as `if_preview`.
        has_run: False for a command that runs only once it is approved. Its changes are not known.
    """

    action: str
    arguments: dict[str, Any]
    changes: list[Change]
    diff: str
    digest: str
    has_run: bool = True

    @property
    def text(self) -> str:
        """The call, its changes and their diff, for a person, with control characters escaped."""
        lines = [
            _printable(f"  {kind} {path}" if to is None else f"  {kind} {path} to {to}")
            for path, kind, _, to in summarised(self.changes)
        ]
        # Any part of a command may be the part that matters.
        shown = (
            f"{name}={repr(value) if name == 'command' else _BRIEF.repr(value)}"
            for name, value in self.arguments.items()
        )
        call = _printable(f"{self.action}({', '.join(shown)})")
        if not self.has_run:
            return f"{call} has not run yet. What it does outside the files cannot be undone."
        heading = f"{call} would change:" if lines else f"{call} changes no file."
        diff = [_printable(line.removesuffix("\r")) for line in self.diff.split("\n")]
        return "\n".join([heading, *lines, "", *diff]).rstrip("\n")


@dataclass(slots=True)
class Result:
    """The outcome of one call.

    Attributes:
        text: The answer or the error message, for the model. It is never over `max_chars`.
        data: The answer as JSON values, for programs. `data["next_cursor"]` continues a cut one.
        error: Why the call failed, or `None`.
        undo_id: The id of the undo record, if the call was a recorded change.
        preview: What a dry run or an approver was shown.
        image: An image for the model, if the action returned one.
        replayed: Whether this is the stored result of an earlier call with the same `request_id`.
        output: What the action returned, before it was fitted to the budget. A replay has none.
    """

    text: str
    data: dict[str, Any] = field(default_factory=dict)
    error: ActionError | None = None
    undo_id: str | None = None
    preview: Preview | None = None
    image: Image | None = None
    replayed: bool = False
    output: BaseModel | str | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether the call succeeded."""
        return self.error is None


@dataclass(frozen=True, slots=True)
class Event:
    """One call, for an audit trail. It never holds file contents.

    `tenant`, `actor` and `run_id` come from the context, `request_id` from the call, and `undo_id`
    from the result, unless the change was made on a draft.

    Attributes:
        action: The name of the action.
        paths: The call's path arguments and those that the action noted, or else those it changed.
        outcome: `"ok"`, `"dry_run"`, `"replayed"`, `"drafted"` (made on a draft), `"nested"` (made
            as a part of another action's change) or an error code.
        duration: How long the call took, in seconds.
    """

    tenant: str | None
    actor: str | None
    run_id: str | None
    action: str
    paths: tuple[str, ...]
    outcome: str
    duration: float
    undo_id: str | None
    request_id: str | None


def _printable(text: str) -> str:
    """Escape the characters that could control a terminal or disguise a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)
