"""`ActionError`, and helpers that quote names in its messages."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

#: For details that the host needs and the model must not see, such as tracebacks.
logger = logging.getLogger("vfs_actions")

_LISTED_IN_TEXT = 10


class ActionError(Exception):
    """A failure to report to the model. An action raises it, and it becomes `Result.error`.

    Attributes:
        code: The kind of failure, for programs, such as `"not_found"` or `"invalid_arguments"`.
        message: The text for the model. It should say how to fix the next call.
        paths: The files that the failure concerns.
        mergeable: For a conflict of an undo or an apply, whether `merge=True` would succeed.
    """

    def __init__(
        self, code: str, message: str, paths: Iterable[str] = (), mergeable: bool = False
    ) -> None:
        self.code = code
        self.message = message
        self.paths = tuple(paths)
        self.mergeable = mergeable
        super().__init__(message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message, self.paths, self.mergeable)

    def __repr__(self) -> str:
        return f"ActionError({self.code!r}, {self.message!r})"


def quoted(name: str, limit: int = 200) -> str:
    """Quote untrusted text for a message, cutting out its middle if it is over `limit`."""
    if len(name) > limit:
        name = f"{name[: limit // 2]}...{name[-(limit // 2) :]}"
    return repr(name or ".")


def listed(names: Iterable[str]) -> str:
    """Quote the first few `names`, and count the rest."""
    names = list(names)
    others = len(names) - _LISTED_IN_TEXT
    first = ", ".join(map(quoted, names[:_LISTED_IN_TEXT]))
    return f"{first} and {others:,} more" if others > 0 else first
