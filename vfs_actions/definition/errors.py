"""`ActionError`, and helpers for its messages: quoting names, and advice that names an action."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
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


_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_current: ContextVar[Mapping[str, str] | None] = ContextVar("action_names", default=None)


class Naming:
    """Make `advice` use `names`: what the model calls each built-in action that it has.

    With `None`, the names stay as they are. It is a class because every call enters one, and a
    `contextmanager` costs three times as much.
    """

    def __init__(self, names: Mapping[str, str] | None) -> None:
        self._names = names

    def __enter__(self) -> None:
        self._token = _current.set(_current.get() if self._names is None else self._names)

    def __exit__(self, *_error: object) -> None:
        _current.reset(self._token)


def advice(*templates: str) -> str:
    """Return the first template whose actions the model has, with their names filled in, or `""`.

    A template is fixed text, such as `" Use {delete_file}."`. Never put a user's text in one.
    """
    names = _current.get()
    for template in templates:
        if names is None or all(name in names for name in _PLACEHOLDER.findall(template)):
            return _PLACEHOLDER.sub(lambda found: names[found[1]] if names else found[1], template)
    return ""
