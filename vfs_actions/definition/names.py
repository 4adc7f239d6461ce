"""Advice that names an action. A toolkit may have renamed that action, or left it out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextvars import ContextVar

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
