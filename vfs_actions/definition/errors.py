"""How an action says no."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

#: For what the host must know and the model must not.
logger = logging.getLogger("vfs_actions")

_LISTED_IN_TEXT = 10


class ActionError(Exception):
    """A failure to report to the model. `message` says how to fix the next call.

    Raise one in an action; a failed `Result` holds one as `error`.
    """

    def __init__(self, code: str, message: str, paths: Iterable[str] = ()) -> None:
        self.code = code
        self.message = message
        self.paths = tuple(paths)
        super().__init__(message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message, self.paths)

    def __repr__(self) -> str:
        return f"ActionError({self.code!r}, {self.message!r})"


def quoted(name: str, limit: int = 200) -> str:
    """A path or other text from outside, safe to put in a message and of bounded length."""
    if len(name) > limit:
        name = f"{name[: limit // 2]}...{name[-(limit // 2) :]}"
    return repr(name or ".")


def listed(names: Iterable[str]) -> str:
    """Quote the first few `names`, and count the rest."""
    names = list(names)
    others = len(names) - _LISTED_IN_TEXT
    first = ", ".join(map(quoted, names[:_LISTED_IN_TEXT]))
    return f"{first} and {others:,} more" if others > 0 else first
