"""What the toolkit hands to a host."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.models import Image
from vfs_core import Change

_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring = 1, 100


@dataclass(frozen=True, slots=True)
class Preview:
    """What a call would change. `digest` names exactly this change, on any replica.

    A path in one of the context's other filesystems is shown as `name:path`.
    """

    action: str
    arguments: dict[str, Any]
    changes: list[Change]
    diff: str
    digest: str

    @property
    def text(self) -> str:
        """The action, its changes and their diff, for a person. Control characters are escaped."""
        lines = [f"  {change.kind} {printable(change.path)}" for change in self.changes]
        shown = (f"{name}={_BRIEF.repr(value)}" for name, value in self.arguments.items())
        call = printable(f"{self.action}({', '.join(shown)})")
        heading = f"{call} would change:" if lines else f"{call} changes no file."
        diff = [printable(line.removesuffix("\r")) for line in self.diff.split("\n")]
        return "\n".join([heading, *lines, "", *diff]).rstrip("\n")


@dataclass(slots=True)
class Result:
    """The outcome of one call: `text` and `image` for the model, `data` for programs."""

    text: str
    data: dict[str, Any] = field(default_factory=dict)
    error: ActionError | None = None
    undo_id: str | None = None
    preview: Preview | None = None
    image: Image | None = None
    #: Whether this is the stored result of an earlier call with the same `request_id`.
    replayed: bool = False
    #: What the action returned, before any budget. A replay has none.
    output: BaseModel | str | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return self.error is None


@dataclass(frozen=True, slots=True)
class Event:
    """One call, for an audit trail. It never holds file contents."""

    tenant: str | None
    actor: str | None
    run_id: str | None
    action: str
    paths: tuple[str, ...]
    #: `"ok"`, `"dry_run"`, `"replayed"`, `"drafted"` (made on a draft), or the error's code.
    outcome: str
    #: In seconds.
    duration: float
    undo_id: str | None
    request_id: str | None


def printable(text: str) -> str:
    """`text` with whatever could drive a terminal, or disguise a line, written as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)
